//! What a run has gathered and not yet sent.

use super::Context;
use crate::{
    Error, Result, lock,
    protocol::{Effects, Progress},
};

#[derive(Default)]
pub(super) struct Pending {
    /// To be committed with the run's success.
    effects: Option<Box<Effects>>,
    /// Each key of the state that the run has read, with its version.
    pub versions_read: Vec<(String, i64)>,
    pub progress: Option<Progress>,
    pub in_workflow: bool,
}

impl Context {
    /// Changes what is committed with this run's success.
    pub(super) fn attach(&self, change: impl FnOnce(&mut Effects)) -> Result<()> {
        let mut pending = lock(&self.0.pending);
        if pending.in_workflow {
            return Err(Error::permanent("a workflow has no one outcome to attach to; use `flow.enqueue` or a step"));
        }
        if self.chunk().is_some() {
            return Err(Error::new("a chunk has an outcome for each job; attach this to one of `ctx.jobs()`"));
        }
        change(pending.effects.get_or_insert_default());
        Ok(())
    }

    pub(crate) fn take_effects(&self) -> Option<Box<Effects>> {
        let mut pending = lock(&self.0.pending);
        let mut effects = pending.effects.take()?;
        let was_read = |key: &str, version| pending.versions_read.iter().any(|read| read.0 == key && read.1 == version);
        effects.fresh = effects.writes.iter().all(|write| write.expect.is_none_or(|v| was_read(&write.key, v)));
        Some(effects)
    }
}

//! Jobs that are dead from the start. They fail in the transaction that adds them, so no claim ever sees them.

use std::collections::BTreeMap;

use workrole_plugin::{__private::protocol::Job, Enqueued};

use super::{
    Tx, locks,
    transitions::{self, Change},
};
use crate::{Result, store::types::Failure};

/// Takes jobs with what came of their enqueue. The holder of a key that was taken is left alone.
pub(in crate::store) fn fail<'a>(tx: &mut Tx, jobs: impl Iterator<Item = (&'a Job, &'a Enqueued)>) -> Result<()> {
    let mut failures = BTreeMap::new();
    for (job, added) in jobs.filter(|(_, added)| added.created) {
        if let Some(error) = job.options().dead.clone() {
            failures.insert(added.id, Failure { error, retry_in: None, own_process: false, compensate: None });
        }
    }
    if failures.is_empty() {
        return Ok(());
    }
    let jobs = locks::read(tx, failures.keys().copied())?;
    let changes = jobs.into_iter().map(|job| {
        let failure = &failures[&job.id];
        (job, Change::Failed(failure))
    });
    transitions::apply(tx, changes)
}

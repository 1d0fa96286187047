//! The works that sleep until their chunks are full, or have waited long enough.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::engine::types::{EngineContext, WorkId};

/// However busy the store is, a chunk that is short is looked at again no sooner than this. A look reads each job that
/// waits and holds up the claims of other works, so a large chunk gets fewer.
const LOOK_AGAIN: Duration = Duration::from_millis(10);
const LOOK_AGAIN_PER_JOB: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(super) struct Filling(BTreeMap<WorkId, Wait>);

struct Wait {
    next_look: Instant,
    may_have_new_jobs: bool,
}

impl Filling {
    pub fn add(&mut self, work: WorkId, size: usize, now: Instant) {
        let next_look = now + LOOK_AGAIN.max(LOOK_AGAIN_PER_JOB * size as u32);
        self.0.insert(work, Wait { next_look, may_have_new_jobs: false });
    }

    pub fn remove(&mut self, work: WorkId) {
        self.0.remove(&work);
    }

    pub fn notified(&mut self) {
        for wait in self.0.values_mut() {
            wait.may_have_new_jobs = true;
        }
    }

    pub fn all(&self) -> Vec<WorkId> {
        self.0.keys().copied().collect()
    }

    /// Those that are worth another look.
    pub fn due(&self, cx: &mut EngineContext) -> Vec<WorkId> {
        self.0.iter().filter(|(_, wait)| wait.may_have_new_jobs && cx.due(wait.next_look)).map(|(id, _)| *id).collect()
    }
}

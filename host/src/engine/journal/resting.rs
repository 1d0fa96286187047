//! Runs whose instances wait, and whose functions are kept where they stand, so that the next wake needs no replay.
//!
//! To the store such an instance waits like any other, and any host may take it. So dropping one loses nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use workrole_plugin::{__private::protocol::RunId, JobId};

use super::replay::Replay;
use crate::{
    engine::types::{Cx, ProcessId},
    plugins::Spec,
};

const MOST_RUNS: usize = 500;
const MOST_BYTES: usize = 64 << 20;
/// A run is kept for this long, and longer by each step that a replay would go through.
const KEEP: Duration = Duration::from_secs(1);
const KEEP_FOR_A_STEP: Duration = Duration::from_millis(5);

pub(super) struct Rest {
    pub run: RunId,
    pub process: ProcessId,
    pub spec: Arc<Spec>,
    pub replay: Box<Replay>,
    /// The store has said that it has the run's last save.
    pub is_saved: bool,
}

#[derive(Default)]
pub(super) struct Resting {
    all: BTreeMap<JobId, (Instant, Rest)>,
    by_end: BTreeSet<(Instant, JobId)>,
    bytes: usize,
}

impl Resting {
    /// Gives the one that it replaces.
    pub fn add(&mut self, now: Instant, job: JobId, rest: Rest) -> Option<Rest> {
        let (replaced, end) = (self.take(job), now + KEEP + KEEP_FOR_A_STEP * rest.replay.steps() as u32);
        self.bytes += rest.replay.bytes();
        self.by_end.insert((end, job));
        self.all.insert(job, (end, rest));
        replaced
    }

    pub fn get(&self, job: JobId) -> Option<&Rest> {
        self.all.get(&job).map(|(_, rest)| rest)
    }

    pub fn confirm(&mut self, job: JobId, save: i64) {
        if let Some((_, rest)) = self.all.get_mut(&job) {
            rest.is_saved |= rest.replay.version().last_save == save;
        }
    }

    pub fn take(&mut self, job: JobId) -> Option<Rest> {
        let (end, rest) = self.all.remove(&job)?;
        self.by_end.remove(&(end, job));
        self.bytes -= rest.replay.bytes();
        Some(rest)
    }

    /// One whose time is up, or for which there is no room.
    pub fn take_spent(&mut self, cx: &mut Cx) -> Option<Rest> {
        let &(end, job) = self.by_end.first()?;
        (self.all.len() > MOST_RUNS || self.bytes > MOST_BYTES || cx.due(end)).then(|| self.take(job))?
    }

    pub fn take_where(&mut self, test: impl Fn(&Rest) -> bool) -> Vec<Rest> {
        let jobs = Vec::from_iter(self.all.iter().filter(|(_, (_, rest))| test(rest)).map(|(job, _)| *job));
        jobs.into_iter().filter_map(|job| self.take(job)).collect()
    }
}

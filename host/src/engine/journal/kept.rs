//! Runs whose instances wait, and whose functions are kept where they stand, so that the next wake needs no replay.
//!
//! To the store such an instance waits like any other, and any host may take it. So dropping one loses nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use workrole_plugin::{__private::protocol::RunId, JobId};

use super::{replay::Replay, replies};
use crate::{
    engine::types::{EngineContext, ProcessId},
    plugins::Spec,
};

const MOST_RUNS: usize = 500;
const MOST_BYTES: usize = 64 << 20;
/// A run is kept for this long, and longer by each step that a replay would go through.
const KEEP: Duration = Duration::from_secs(1);
const KEEP_FOR_A_STEP: Duration = Duration::from_millis(5);

pub(super) struct KeptRun {
    pub run: RunId,
    pub process: ProcessId,
    pub spec: Arc<Spec>,
    pub replay: Box<Replay>,
    /// The store has said that it has the run's last save.
    pub is_saved: bool,
}

impl KeptRun {
    /// Has the plugin drop the function.
    pub fn stop(mut self, cx: &mut EngineContext) {
        self.replay.abandon();
        replies::send(cx, self.process, None, self.replay.replies());
    }
}

#[derive(Default)]
pub(super) struct KeptRuns {
    all: BTreeMap<JobId, (Instant, KeptRun)>,
    by_expiry: BTreeSet<(Instant, JobId)>,
    bytes: usize,
}

impl KeptRuns {
    /// Gives the one that it replaces.
    pub fn add(&mut self, now: Instant, job: JobId, kept: KeptRun) -> Option<KeptRun> {
        let replaced = self.take(job);
        let expiry = now + KEEP + KEEP_FOR_A_STEP * kept.replay.steps() as u32;
        self.bytes += kept.replay.bytes();
        self.by_expiry.insert((expiry, job));
        self.all.insert(job, (expiry, kept));
        replaced
    }

    pub fn get(&self, job: JobId) -> Option<&KeptRun> {
        self.all.get(&job).map(|(_, kept)| kept)
    }

    pub fn confirm(&mut self, job: JobId, save: i64) {
        if let Some((_, kept)) = self.all.get_mut(&job) {
            kept.is_saved |= kept.replay.version().last_save == save;
        }
    }

    pub fn take(&mut self, job: JobId) -> Option<KeptRun> {
        let (expiry, kept) = self.all.remove(&job)?;
        self.by_expiry.remove(&(expiry, job));
        self.bytes -= kept.replay.bytes();
        Some(kept)
    }

    /// One whose time is up, or for which there is no room.
    pub fn take_expired(&mut self, cx: &mut EngineContext) -> Option<KeptRun> {
        let &(expiry, job) = self.by_expiry.first()?;
        let is_full = self.all.len() > MOST_RUNS || self.bytes > MOST_BYTES;
        if is_full || cx.due(expiry) { self.take(job) } else { None }
    }

    pub fn take_where(&mut self, test: impl Fn(&KeptRun) -> bool) -> Vec<KeptRun> {
        let jobs = Vec::from_iter(self.all.iter().filter(|(_, (_, kept))| test(kept)).map(|(job, _)| *job));
        jobs.into_iter().filter_map(|job| self.take(job)).collect()
    }
}

//! Works that take many jobs in a run. The store makes their chunks; here they are started and split.

use std::collections::VecDeque;

use super::work::{Suspect, Work};
use crate::{
    engine::types::{EngineContext, Task},
    store::types::Claimed,
};

/// A chunk that has hung or crashed is split into this many. So the guilty job of 64 is alone after two more tries.
const PARTS: usize = 8;

impl Work {
    /// The next run of the jobs that it has claimed.
    pub fn next_run(&mut self) -> Option<Task> {
        let first = self.jobs.pop_front()?.job;
        Some(match self.spec.info.chunk {
            Some(size) => chunk_of(first, size, &mut self.jobs, 0),
            None => Task::Job(first),
        })
    }

    /// The run of a suspect that has just been taken from this index.
    pub fn run_of_suspect(&mut self, first: Claimed, index: usize) -> Task {
        match self.spec.info.chunk {
            Some(size) => chunk_of(first, size, &mut self.suspects, index),
            None => Task::Job(first),
        }
    }

    /// The jobs of a chunk run again in parts. After a crash each part gets its own process, so that the next crash
    /// points to one of them.
    pub fn split(&mut self, cx: &mut EngineContext, jobs: Vec<Claimed>, crashed: bool) {
        let part_size = jobs.len().div_ceil(PARTS);
        let mut jobs = jobs.into_iter().peekable();
        while jobs.peek().is_some() {
            let chunk = Some(cx.random_id());
            let cohort = if crashed && self.isolated { Some(cx.id()) } else { None };
            for job in jobs.by_ref().take(part_size) {
                self.suspects.push_back(Suspect { job: Claimed { chunk, ..job }, cohort });
            }
        }
    }

    /// The store counts a chunk as one run, also once it is split. So under a global concurrency its parts take turns.
    pub fn awaits_other_parts(&self) -> bool {
        let is_limited = self.spec.info.chunk.is_some() && self.limits.concurrency.is_some();
        is_limited && self.running > 0 && (self.has_started_suspect || !self.suspects.is_empty())
    }

    /// Its claim has spent one start of the rate, and each part is one more.
    pub fn suspect_needs_permit(&self) -> bool {
        self.spec.info.chunk.is_some() && self.limits.rate.is_some() && self.permit.is_none()
    }
}

/// Takes the jobs that run with `first` from this index on. A reload may have changed the size since they were claimed.
fn chunk_of<T>(first: Claimed, size: u32, others: &mut VecDeque<T>, index: usize) -> Task
where
    T: AsRef<Claimed> + Into<Claimed>,
{
    let candidates = others.range(index..).take(size as usize - 1);
    let count = candidates.take_while(|other| other.as_ref().shares_run(&first)).count();
    let rest = others.drain(index..index + count).map(Into::into);
    Task::Chunk([first].into_iter().chain(rest).collect())
}

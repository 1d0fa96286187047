//! The promises of chunks: each is full or has waited, and a rate and a global concurrency count their runs.
//!
//! That every job keeps its own outcome, and that none is charged for another, follows from the promises of any job.

use std::collections::BTreeSet;

use super::{
    plugins::Run,
    promises::Checked,
    works::{CHUNK, CHUNK_WAIT},
};
use crate::store::types::{Claimed, OwnerId};

#[derive(Default)]
pub struct Chunks {
    /// The starts that the store has counted towards the rate, and that have not led to a run.
    pub starts_left: usize,
}

impl Chunks {
    /// `now` is the store's time.
    pub fn claimed(&mut self, jobs: &[Claimed], now: i64, has_clock_stepped: bool) -> Checked {
        self.starts_left += 1;
        let has_waited = jobs.iter().any(|job| job.created.is_some_and(|at| now - at >= CHUNK_WAIT));
        if jobs.len() > CHUNK || !(jobs.len() == CHUNK || has_waited || has_clock_stepped) {
            return Err(format!("the chunk {jobs:?} is too large, or has not waited to fill"));
        }
        Ok(())
    }

    /// `live` is all that really runs, with the new run.
    pub fn started<'a>(
        &mut self,
        run: &Run,
        live: impl Iterator<Item = &'a Run>,
        rescued: &BTreeSet<OwnerId>,
    ) -> Checked {
        if run.chunk.is_none() || !run.is_first_of_run() {
            return Ok(());
        }
        self.starts_left = self.starts_left.checked_sub(1).ok_or_else(|| format!("no rate has counted {run:?}"))?;
        match live.filter(|it| it.chunk.is_some() && it.is_first_of_run() && !rescued.contains(&it.owner)).count() {
            ..=2 => Ok(()),
            _ => Err(format!("{run:?} is over the global concurrency of its work")),
        }
    }
}

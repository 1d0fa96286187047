//! Claiming jobs in chunks.

use workrole_plugin::__private::limits::VALUE_BYTES;

use super::{Tx, claims::TakenJob, turns};
use crate::{
    Result,
    store::{
        db::CLAIM_BYTES,
        rules::chunks::{self, Fill},
        types::Chunk,
    },
};

/// A claim has no more jobs than this, unless they are one chunk.
const CLAIM_JOBS: usize = 2000;

/// How many jobs to take for up to `runs` chunks. `None` while another claim decides that, since two claims at once
/// would get half a chunk each.
pub(super) fn lock_fill(tx: &mut Tx, queue: &str, chunk: Chunk, runs: usize) -> Result<Option<Fill>> {
    if !tx.try_lock(queue)? {
        return Ok(None);
    }
    if chunk.wait > 0 {
        turns::fold_all(tx, queue)?;
    }
    chunks::fill(tx, queue, chunk, runs.min((CLAIM_JOBS / chunk.size).max(1))).map(Some)
}

/// Marks the jobs of up to `runs` chunks, and takes out those that are left over. Together a chunk's payloads have the
/// limit of one.
pub(super) fn pack(tx: &mut Tx, jobs: &mut Vec<TakenJob>, size: usize, runs: usize) -> Vec<TakenJob> {
    let mut ends = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (place, it) in jobs.iter().enumerate() {
        if place - start == size || (place > start && bytes + it.job.payload.len() > VALUE_BYTES) {
            ends.push(place);
            start = place;
            bytes = 0;
        }
        bytes += it.job.payload.len();
    }
    // The claim's own limit on bytes may have cut the last one short, which the next claim can fill.
    let was_cut = jobs.iter().map(|it| it.job.payload.len()).sum::<usize>() >= CLAIM_BYTES;
    if ends.is_empty() || !was_cut || jobs.len() - start == size {
        ends.push(jobs.len());
    }
    ends.truncate(runs);
    let mut start = 0;
    for end in ends {
        let chunk = Some(tx.random_id());
        for it in &mut jobs[start..end] {
            it.job.chunk = chunk;
        }
        start = end;
    }
    jobs.split_off(start)
}

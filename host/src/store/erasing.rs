//! Removing finished jobs with all that belongs to them, for retention and on demand.

use workrole_plugin::JobId;

use super::{driver::INLINE_BYTES, row::params, tx::Tx};
use crate::{JobState, Result};

/// A locked row of `finished`: its id, queue, state and size.
pub(super) type Finished = (JobId, String, JobState, u64);

pub(super) fn remove(tx: &mut Tx, jobs: &[Finished]) -> Result<()> {
    jobs.iter().for_each(|(_, queue, state, _)| tx.moved(queue, Some(*state), None, 1));
    let ids: Vec<_> = jobs.iter().map(|(id, ..)| *id).collect();
    let large: Vec<_> = jobs.iter().filter(|(.., size)| *size > INLINE_BYTES as u64).map(|(id, ..)| *id).collect();
    tx.execute_for("DELETE FROM finished WHERE id = ANY($1)", &ids)?;
    tx.execute_for("DELETE FROM payloads WHERE job = ANY($1)", &large)?;
    tx.execute_for("DELETE FROM errors WHERE job = ANY($1)", &ids)?;
    tx.execute_for("DELETE FROM logs WHERE job = ANY($1)", &ids)?;
    tx.execute_for("DELETE FROM workflow_jobs WHERE job = ANY($1)", &ids)?;
    ids.iter().max().map_or(Ok(()), |last| tx.db.retire(*last))
}

/// Has the commit followed by what clears the old bytes from the store's files. Once for each erasure, since it costs.
pub(crate) fn clear_traces(tx: &mut Tx) {
    tx.db.note_erasure();
}

/// Empties `ids`, and gives the number of those that had finished. A reply that waits to be collected goes too.
pub(crate) fn delete_all(tx: &mut Tx, ids: &mut Vec<JobId>) -> Result<usize> {
    let sql = "SELECT id, queue, state, size FROM finished WHERE id = ANY($1) FOR UPDATE";
    let jobs: Vec<Finished> = tx.all(sql, params![&std::mem::take(ids)])?;
    let ids: Vec<_> = jobs.iter().map(|(id, ..)| *id).collect();
    tx.execute_for("DELETE FROM replies WHERE job = ANY($1) AND caller + 0 = 0", &ids)?;
    remove(tx, &jobs).map(|()| jobs.len())
}

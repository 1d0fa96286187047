//! What becomes of a key as its job moves. Enqueueing takes it.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use super::{
    Tx,
    locks::{self, LockedJob},
    transitions::{self, Change, Move},
};
use crate::{
    JobState, Result,
    store::db::{params, sql},
};

/// A queue and a key in it.
pub(in crate::store) type QueueKey<'a> = (&'a str, &'a str);

impl LockedJob {
    pub fn queue_and_key(&self) -> Option<QueueKey<'_>> {
        Some((&self.queue, self.key.as_deref()?))
    }
}

pub(super) fn update(tx: &mut Tx, moves: &[Move], stopped: &[&LockedJob]) -> Result<()> {
    let now = tx.now;
    let mut freed = Vec::new();
    let mut kept = Vec::new();
    let mut taken = Vec::new();
    for Move { job, change, to, .. } in moves {
        let Some((queue, key)) = job.queue_and_key() else { continue };
        tx.unsettled.has_freed_keys |= job.state == JobState::Running || to.is_finished();
        match (change, job.keep_key) {
            (_, Some(keep)) if *to == JobState::Done || (to.is_finished() && keep.always) => {
                kept.push(params![queue, key, job.id, now, now.saturating_add(keep.time)]);
            }
            (Change::Revived, _) => {
                // It may have kept the key.
                freed.push(params![queue, key, job.id]);
                taken.push(params![queue, key, job.id]);
            }
            _ if to.is_finished() => freed.push(params![queue, key, job.id]),
            _ => {}
        }
    }
    tx.db.change_jobs(|sql| sql.free_keys, freed)?;
    tx.db.change_jobs(|sql| sql.keep_keys, kept)?;
    // If another transaction is first, the driver reports `Busy`.
    tx.execute_each(sql!("INSERT INTO keys (queue, key, is_successor, job) VALUES ($1, $2, 0, $3)"), taken)?;
    let stopping = stopped.iter().filter_map(|job| job.queue_and_key()).map(|(queue, key)| params![queue, key]);
    tx.execute_each(
        sql!("UPDATE keys SET is_stopping = 1 WHERE key = $2 AND queue = $1 AND is_successor = 0"),
        stopping,
    )
}

/// The job that has each of these keys, or is to have it next. A key that has been kept for long enough is freed.
pub(in crate::store) fn holders<'a>(
    tx: &mut Tx,
    keys: impl Iterator<Item = QueueKey<'a>> + Clone,
) -> Result<BTreeMap<(String, String), JobId>> {
    let now = tx.now;
    let free = sql!("DELETE FROM keys WHERE key = $2 AND queue = $1 AND is_successor = 0 AND free_at + 0 <= $3");
    tx.execute_each(free, keys.clone().map(|(queue, key)| params![queue, key, now]))?;
    let sql = sql!("SELECT queue, key, job FROM keys WHERE key = $2 AND queue = $1 ORDER BY is_successor DESC LIMIT 1");
    let found = tx.query_each(sql, keys.map(|(queue, key)| params![queue, key]), |row| {
        Ok(((row.get("queue")?, row.get("key")?), row.get("job")?))
    })?;
    Ok(BTreeMap::from_iter(found))
}

/// Cancels the key's holder and its successor, and gives those that were unfinished and not yet asked to stop.
pub(in crate::store) fn cancel(tx: &mut Tx, (queue, key): QueueKey) -> Result<Vec<JobId>> {
    let sql = sql!("SELECT job FROM keys WHERE key = $2 AND queue = $1 AND free_at IS NULL");
    let ids: Vec<JobId> = tx.query(sql, &params![queue, key], |row| row.get("job"))?;
    let changes = Vec::from_iter(locks::lock_unfinished(tx, &ids)?.into_iter().filter_map(|job| job.cancel(None)));
    let cancelled = changes.iter().map(|(job, _)| job.id).collect();
    transitions::apply(tx, changes)?;
    Ok(cancelled)
}

/// Frees up to `most` keys that have been kept for long enough, and passes on those whose successors were committed
/// after their holders' ends. Says whether more may be left.
pub(in crate::store) fn sweep(tx: &mut Tx, most: usize) -> Result<bool> {
    tx.unsettled.has_freed_keys = true;
    let sql = sql!("SELECT queue, key, job FROM keys WHERE free_at <= $1 LIMIT $2"; "FOR UPDATE SKIP LOCKED");
    let now = tx.now;
    let lapsed: Vec<(String, String, JobId)> =
        tx.query(sql, &params![now, most], |row| Ok((row.get("queue")?, row.get("key")?, row.get("job")?)))?;
    tx.db.change_jobs(|sql| sql.free_keys, lapsed.iter().map(|(queue, key, job)| params![queue, key, *job]))?;
    Ok(lapsed.len() == most)
}

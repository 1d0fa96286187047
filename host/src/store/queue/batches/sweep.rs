//! What no single transaction can do for batches: folding their counts, cancelling their jobs, and forgetting them.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use super::ENDING_BYTES;
use crate::{
    JobState, Result,
    store::{
        db::{FromRow, params, sql},
        queue::{Tx, locks, transitions},
        types::Retention,
    },
};

/// The most rows that one step takes on.
const STEP: usize = 2000;
/// How long the removal of a batch is put off when it must still stay.
const LOOK_AGAIN: i64 = 3_600_000;

/// Says whether more is left.
pub(in crate::store) fn sweep(tx: &mut Tx, keep: Retention) -> Result<bool> {
    let mut more = cancel_members(tx)?;
    more |= fold(tx)?;
    more |= find_complete(tx)?;
    more |= forget_old(tx, keep)?;
    Ok(more)
}

fn cancel_members(tx: &mut Tx) -> Result<bool> {
    let sql = sql!("SELECT id FROM batches WHERE state = 'closed' AND is_cancelled = 1 ORDER BY name LIMIT $1");
    let batches: Vec<i64> = tx.all(sql, &params![STEP])?;
    if batches.is_empty() {
        return Ok(false);
    }
    let share = STEP.div_ceil(batches.len());
    let rows = || batches.iter().map(|batch| params![*batch, share]);
    let mut waiting = Vec::new();
    for sql in [
        sql!("SELECT job FROM ready WHERE batch = $1 LIMIT $2"; "FOR UPDATE SKIP LOCKED"),
        sql!("SELECT job FROM scheduled WHERE batch = $1 LIMIT $2"; "FOR UPDATE SKIP LOCKED"),
    ] {
        waiting.extend(tx.query_each(sql, rows(), JobId::from_row)?);
    }
    let mut jobs = locks::read(tx, waiting.iter().copied())?;
    jobs.extend(locks::lock_running_if(tx, |job| job.batch.is_some_and(|batch| batches.contains(&batch)))?);
    transitions::apply(tx, jobs.into_iter().filter_map(|job| job.cancel(Some("its batch was cancelled"))))?;

    // The jobs that they await are not theirs, and go on.
    let sql = sql!("SELECT job, batch FROM batch_waits WHERE batch = $1 LIMIT $2"; "FOR UPDATE SKIP LOCKED");
    let waits: Vec<(JobId, i64)> = tx.query_each(sql, rows(), |row| Ok((row.get("job")?, row.get("batch")?)))?;
    for (_, batch) in &waits {
        tx.unsettled.batches.entry(*batch).or_default().add(JobState::Cancelled, 1);
    }
    let sql = sql!("DELETE FROM batch_waits WHERE job = $1 AND batch = $2");
    tx.execute_each(sql, waits.iter().map(|(job, batch)| params![*job, *batch]))?;
    Ok(waiting.len().max(waits.len()) >= share)
}

/// Of one batch's rows of `batch_changes`.
#[derive(Default)]
struct Sum {
    total: i64,
    done: i64,
    dead: i64,
    cancelled: i64,
}

/// Takes the oldest rows out of `batch_changes`, and adds them to their batches' own counts.
fn fold(tx: &mut Tx) -> Result<bool> {
    let sql = sql!("SELECT id, batch FROM batch_changes ORDER BY id LIMIT $1");
    let oldest: Vec<(i64, i64)> = tx.query(sql, &params![STEP], |row| Ok((row.get("batch")?, row.get("id")?)))?;
    let last_changes = BTreeMap::from_iter(oldest.iter().copied());
    // Whoever has a batch's lock folds it. The changes of one that is forgotten are only removed.
    let sql = sql!("SELECT id FROM batches WHERE id = $1"; "FOR NO KEY UPDATE SKIP LOCKED");
    let mut batches = tx.query_each(sql, last_changes.keys().map(|batch| params![*batch]), i64::from_row)?;
    let sql = sql!("SELECT CAST($1 AS BIGINT) AS id WHERE (SELECT 1 FROM batches WHERE id = $1) IS NULL");
    let others = last_changes.keys().filter(|batch| batches.binary_search(batch).is_err()).map(|batch| params![*batch]);
    let forgotten = tx.query_each(sql, others, i64::from_row)?;
    batches.extend(forgotten);

    let sql = sql!(
        "DELETE FROM batch_changes WHERE batch = $1 AND id + 0 <= $2 RETURNING batch, total, done, dead, cancelled"
    );
    let mut sums = BTreeMap::<i64, Sum>::new();
    tx.query_each(sql, batches.iter().map(|batch| params![*batch, last_changes[batch]]), |row| {
        let sum = sums.entry(row.get("batch")?).or_default();
        sum.total += row.get::<i64>("total")?;
        sum.done += row.get::<i64>("done")?;
        sum.dead += row.get::<i64>("dead")?;
        sum.cancelled += row.get::<i64>("cancelled")?;
        Ok(())
    })?;
    let sql = sql!(
        "UPDATE batches
         SET total = total + $2, done = done + $3, dead = dead + $4, cancelled = cancelled + $5, changed_at = $6
         WHERE id = $1"
    );
    let now = tx.now;
    let rows = sums.iter().map(|(id, sum)| params![*id, sum.total, sum.done, sum.dead, sum.cancelled, now]);
    tx.execute_each(sql, rows)?;
    Ok(oldest.len() == STEP && !batches.is_empty())
}

/// Has the operation end the batches that no single transaction saw complete, or that one had no room for.
fn find_complete(tx: &mut Tx) -> Result<bool> {
    let sql = sql!(
        "SELECT id, coalesce(octet_length(last_job), 0) AS bytes FROM batches
         WHERE state = 'closed' AND total = done + dead + cancelled ORDER BY name LIMIT $1"
    );
    let complete: Vec<(i64, usize)> = tx.query(sql, &params![STEP], |row| Ok((row.get("id")?, row.get("bytes")?)))?;
    for (batch, _) in &complete {
        tx.unsettled.batches.entry(*batch).or_default();
    }
    Ok(complete.len() == STEP || complete.iter().map(|(_, bytes)| bytes).sum::<usize>() > ENDING_BYTES)
}

/// A batch with dead jobs stays for as long as they do by default, since they could be retried.
fn forget_old(tx: &mut Tx, keep: Retention) -> Result<bool> {
    let now = tx.now;
    let sql = sql!(
        "SELECT id,
             CASE WHEN (SELECT unfinished FROM batch_counts WHERE id = batches.id) = 0 AND (dead = 0 OR created_at <= $3)
             THEN 1 ELSE 0 END AS is_due
         FROM batches WHERE state = 'ended' AND changed_at <= $1 ORDER BY changed_at LIMIT $2";
        "FOR UPDATE SKIP LOCKED"
    );
    let mut due = Vec::new();
    let mut kept = Vec::new();
    tx.query(sql, &params![now - keep.done, STEP, now - keep.dead - keep.done], |row| {
        let id: i64 = row.get("id")?;
        if row.get::<bool>("is_due")? {
            due.push(id);
        } else {
            kept.push(id);
        }
        Ok(())
    })?;
    tx.execute_each(sql!("DELETE FROM batches WHERE id = $1"), due.iter().map(|id| params![*id]))?;
    let look_later = sql!("UPDATE batches SET changed_at = $2 WHERE id = $1");
    tx.execute_each(look_later, kept.iter().map(|id| params![*id, now + LOOK_AGAIN]))?;
    Ok(due.len() + kept.len() == STEP)
}

//! What time brings about: ticks of schedules, expiry, and retention.

use workrole_plugin::__private::protocol;

use super::{
    NEVER, Tx, claims,
    driver::params,
    jobs::{self, Tie},
    status, workflows,
};
use crate::{JobState, Result, schedule::Schedule};

/// The most rows that one pass removes, so that it never holds the store for long.
const SWEEP: i64 = 2000;
const KEEP_HOSTS: i64 = 3_600_000;
/// A transaction that stalled after it read the clock must still find the starts that count at that time.
const KEEP_PERMITS: i64 = 15_000;

/// How long finished things are kept, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub done: i64,
    pub dead: i64,
    pub workflows: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Swept {
    pub more: bool,
    pub warnings: Vec<String>,
}

pub(crate) fn sweep(tx: &mut Tx, keep: Retention) -> Result<Swept> {
    let mut budget = SWEEP;
    for queue in status::counts(tx)? {
        let finished =
            [(JobState::Done, queue.done), (JobState::Dead, queue.dead), (JobState::Cancelled, queue.cancelled)];
        for (state, _) in finished.into_iter().filter(|(_, count)| *count > 0) {
            let keep = if state == JobState::Dead { keep.dead } else { keep.done };
            if budget > 0 {
                budget -= prune(tx, &queue.name, state, tx.now - keep, budget)?;
            }
        }
    }
    let sql = "SELECT id FROM jobs WHERE expires_at IS NOT NULL AND state < 2 AND expires_at <= $1 LIMIT 200
               FOR UPDATE SKIP LOCKED";
    let expired = tx.ints(sql, params![tx.now])?;
    expired.iter().try_for_each(|id| claims::expire(tx, *id))?;
    let more = budget <= 0 || expired.len() == 200;
    let more = workflows::prune(tx, tx.now - keep.workflows)? || more;
    for (sql, before) in [
        ("DELETE FROM replies WHERE job IN (SELECT job FROM replies WHERE expires_at < $1 FOR UPDATE SKIP LOCKED)", 0),
        (
            "DELETE FROM permits WHERE id IN (SELECT id FROM permits WHERE owner IS NULL AND free_at < $1 FOR UPDATE SKIP LOCKED)",
            KEEP_PERMITS,
        ),
        (
            "DELETE FROM hosts WHERE id IN (SELECT id FROM hosts WHERE live = 0 AND (name IS NULL OR beat_at < $1) FOR UPDATE SKIP LOCKED)",
            KEEP_HOSTS,
        ),
    ] {
        tx.execute(sql, params![tx.now - before])?;
    }
    Ok(Swept { more, warnings: tx.db.upkeep()? })
}

fn prune(tx: &mut Tx, queue: &str, state: JobState, before: i64, most: i64) -> Result<i64> {
    let sql = "SELECT id FROM jobs WHERE state >= 3 AND queue = $1 AND state = $2 AND finished_at <= $3
               ORDER BY finished_at LIMIT $4 FOR UPDATE SKIP LOCKED";
    let ids = tx.ints(sql, params![queue, state, before, most])?;
    if let Some(&last) = ids.iter().max() {
        tx.execute("DELETE FROM jobs WHERE id = ANY($1)", params![&ids])?;
        tx.execute("DELETE FROM errors WHERE job = ANY($1)", params![&ids])?;
        tx.db.retire(last)?;
        tx.moved(queue, Some(state), None, ids.len() as i64);
    }
    Ok(ids.len() as i64)
}

/// Enqueues the schedule's job if a tick is due, and gives the time of the next.
///
/// Any number of missed ticks make one job. Its key skips a tick while the job of an earlier one is unfinished.
pub(crate) fn tick(tx: &mut Tx, work: &str, spelt: &str, schedule: &Schedule) -> Result<i64> {
    let sql = "INSERT INTO schedules (work, schedule, next_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    tx.execute(sql, params![work, spelt, schedule.next(tx.now, tx.now).unwrap_or(NEVER)])?;
    let sql = "SELECT next_at FROM schedules WHERE work = $1 AND schedule = $2 FOR UPDATE";
    let due = tx.int(sql, params![work, spelt])?.unwrap_or(NEVER);
    if due > tx.now {
        return Ok(due);
    }
    let job = protocol::Job { key: Some(format!("schedule {spelt}")), ..protocol::Job::new(work, Box::default()) };
    jobs::enqueue_one(tx, &job, Tie::default())?;
    let next = schedule.next(due, tx.now).unwrap_or(NEVER);
    tx.execute("UPDATE schedules SET next_at = $3 WHERE work = $1 AND schedule = $2", params![work, spelt, next])?;
    Ok(next)
}

/// Moves the store's clock, for tests. Leases move with it, so that no live host is taken for dead.
pub(crate) fn move_clock(tx: &mut Tx, by: i64) -> Result<()> {
    tx.wake.jobs = true;
    tx.now += by;
    tx.execute("UPDATE hosts SET beat_at = beat_at + $1 WHERE live = 1", params![by])?;
    tx.execute("UPDATE meta SET value = value + $1 WHERE name = 'clock_offset'", params![by]).map(drop)
}

/// The first time after `after` at which a job, a tick or a share of a rate is due.
pub(crate) fn next_event(tx: &mut Tx, after: i64) -> Result<Option<i64>> {
    let sql = "SELECT min(at) FROM (
                   SELECT min(run_at) AS at FROM jobs WHERE state = 0 AND run_at > $1
                   UNION ALL SELECT min(next_at) FROM schedules WHERE next_at > $1
                   UNION ALL SELECT min(free_at) FROM permits WHERE free_at > $1) AS events";
    Ok(tx.int(sql, params![after])?.filter(|at| *at != NEVER))
}

//! The store's clock: what to do when it has run fast, and moving it for tests.

use std::collections::BTreeSet;

use workrole_plugin::JobId;

use super::STEP;
use crate::{
    Result,
    store::{
        db::{CLOCK_SLACK, EARLIEST_CLOCK, NEVER, NO_GROUP, Reader, params, sql},
        history::kind,
        queue::Tx,
        schedules,
    },
};

/// A delay that began in the future was timed by a clock that has since been put right. It begins again now, so nothing
/// waits longer than its delay. Says whether more is left.
pub(super) fn correct(tx: &mut Tx) -> Result<bool> {
    // This transaction may have stalled since it read the clock.
    let now = tx.read_clock()?;
    let is_anything_ahead = sql!(
        "SELECT 1
         WHERE EXISTS (SELECT 1 FROM scheduled WHERE timed_at > $1)
             OR EXISTS (SELECT 1 FROM keys WHERE kept_at > $1)
             OR EXISTS (SELECT 1 FROM holds WHERE timed_at > $1)
             OR EXISTS (SELECT 1 FROM jobs WHERE expires_at IS NOT NULL AND caller IS NULL AND created_at > $1)
             OR EXISTS (SELECT 1 FROM user_schedules WHERE timed_at > $1)"
    );
    if now < EARLIEST_CLOCK || !tx.exists(is_anything_ahead, &params![now + CLOCK_SLACK])? {
        return Ok(false);
    }
    let mut more = correct_delays(tx, now)?;
    more |= correct_keys(tx, now)?;
    more |= correct_holds(tx, now)?;
    more |= correct_expiries(tx, now)?;
    more |= schedules::correct(tx, now)?;
    Ok(more)
}

fn correct_delays(tx: &mut Tx, now: i64) -> Result<bool> {
    let sql = sql!(
        "SELECT job, run_at, timed_at, (SELECT workflow FROM jobs WHERE id = job) AS workflow
         FROM scheduled WHERE timed_at > $1 ORDER BY timed_at LIMIT $2";
        "FOR UPDATE SKIP LOCKED"
    );
    let mut instances = BTreeSet::<i64>::new();
    let jobs = tx.query(sql, &params![now + CLOCK_SLACK, STEP], |row| {
        let job: JobId = row.get("job")?;
        let run_at: i64 = row.get("run_at")?;
        let timed_at: i64 = row.get("timed_at")?;
        instances.extend(row.get::<Option<i64>>("workflow")?);
        Ok(params![job, if run_at == NEVER { NEVER } else { run_at - timed_at + now }, now])
    })?;
    if !jobs.is_empty() {
        tracing::warn!(jobs = jobs.len(), "the store's clock has stepped back; delays that it timed begin again now");
        tx.wake.jobs = true;
    }
    tx.execute_each(sql!("UPDATE scheduled SET run_at = $2, timed_at = $3 WHERE job = $1"), jobs.iter().copied())?;
    let sql = sql!("INSERT INTO attempts (job, run_at) VALUES ($1, $2) ON CONFLICT (job) DO UPDATE SET run_at = $2");
    tx.execute_each(sql, jobs.iter().map(|[job, run_at, _]| [*job, *run_at]))?;

    let sql = sql!(
        "UPDATE history SET until = until - at + $2, deadline = deadline - at + $2, at = $2
         WHERE workflow = $1 AND at > $2 AND live + 0 = 1 AND coalesce(kind, '') <> $3"
    );
    tx.execute_each(sql, instances.iter().map(|id| params![*id, now, kind::SLEEP_UNTIL]))?;
    let sql = sql!("UPDATE inbox SET at = $2 WHERE workflow = $1 AND at > $2");
    tx.execute_each(sql, instances.iter().map(|id| params![*id, now]))?;
    Ok(jobs.len() == STEP)
}

fn correct_keys(tx: &mut Tx, now: i64) -> Result<bool> {
    let sql =
        sql!("SELECT key, queue FROM keys WHERE kept_at > $1 ORDER BY kept_at LIMIT $2"; "FOR UPDATE SKIP LOCKED");
    let keys: Vec<(String, String)> =
        tx.query(sql, &params![now + CLOCK_SLACK, STEP], |row| Ok((row.get("key")?, row.get("queue")?)))?;
    let sql = sql!(
        "UPDATE keys SET free_at = free_at - kept_at + $3, kept_at = $3 WHERE key = $1 AND queue = $2 AND is_successor = 0"
    );
    tx.execute_each(sql, keys.iter().map(|(key, queue)| params![key, queue, now]))?;
    Ok(keys.len() == STEP)
}

fn correct_holds(tx: &mut Tx, now: i64) -> Result<bool> {
    let sql =
        sql!("SELECT grp, work FROM holds WHERE timed_at > $1 ORDER BY timed_at LIMIT $2"; "FOR UPDATE SKIP LOCKED");
    let holds: Vec<(String, String)> =
        tx.query(sql, &params![now + CLOCK_SLACK, STEP], |row| Ok((row.get("grp")?, row.get("work")?)))?;
    let sql = sql!("UPDATE holds SET ends_at = ends_at - timed_at + $3, timed_at = $3 WHERE grp = $1 AND work = $2");
    tx.execute_each(sql, holds.iter().map(|(group, work)| params![group, work, now]))?;
    for (group, work) in holds.iter().filter(|(group, _)| group != NO_GROUP) {
        tx.group_changed(&work.as_str().into(), group);
    }
    Ok(holds.len() == STEP)
}

fn correct_expiries(tx: &mut Tx, now: i64) -> Result<bool> {
    let sql = sql!(
        "SELECT id FROM jobs WHERE expires_at IS NOT NULL AND caller IS NULL AND created_at > $1
         ORDER BY created_at LIMIT $2";
        "FOR UPDATE SKIP LOCKED"
    );
    let jobs: Vec<JobId> = tx.all(sql, &params![now + CLOCK_SLACK, STEP])?;
    let sql = sql!("UPDATE jobs SET expires_at = expires_at - created_at + $2, created_at = $2 WHERE id = $1");
    tx.execute_each(sql, jobs.iter().map(|id| params![*id, now]))?;
    for sql in [
        sql!("UPDATE scheduled SET expires_at = (SELECT expires_at FROM jobs WHERE id = $1) WHERE job = $1"),
        sql!(
            "UPDATE ready SET expires_at = (SELECT expires_at FROM jobs WHERE id = $1)
             WHERE (queue, grp, priority, job) = (SELECT queue, grp, priority, id FROM jobs WHERE id = $1)"
        ),
    ] {
        tx.execute_each(sql, jobs.iter().map(|id| params![*id]))?;
    }
    Ok(jobs.len() == STEP)
}

/// Moves the store's clock, for tests. Leases move with it, so that no live host is taken for dead.
pub(crate) fn move_clock(tx: &mut Tx, by: i64) -> Result<()> {
    tx.wake.jobs = true;
    tx.now += by;
    tx.execute(sql!("UPDATE hosts SET beat_at = beat_at + $1 WHERE live = 1"), &params![by])?;
    let sql = sql!(
        "INSERT INTO properties (name, value) VALUES ('clock_offset', $1)
         ON CONFLICT (name) DO UPDATE SET value = properties.value + $1"
    );
    tx.execute(sql, &params![by])
}

/// The first time after `after` at which a job, a tick, an expiry, the end of a hold or a share of a rate is due.
pub(crate) fn next_event(tx: &mut Reader, after: i64) -> Result<Option<i64>> {
    let sql = sql!(
        "SELECT min(at) AS at FROM (
             SELECT min(run_at) AS at FROM scheduled WHERE run_at > $1
             UNION ALL SELECT min(expires_at) FROM scheduled WHERE expires_at > $1
             UNION ALL SELECT min(expires_at) FROM ready WHERE expires_at > $1
             UNION ALL SELECT min(next_at) FROM schedules WHERE next_at > $1
             UNION ALL SELECT min(next_at) FROM user_schedules WHERE next_at > $1
             UNION ALL SELECT min(free_at) FROM permits WHERE free_at > $1
             UNION ALL SELECT min(ends_at) FROM holds WHERE ends_at > $1
         ) AS events"
    );
    Ok(tx.first::<Option<i64>>(sql, &params![after])?.flatten().filter(|at| *at != NEVER))
}

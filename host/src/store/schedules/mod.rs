//! Ticks: of works' schedules, which hosts bring, and of those that are made at run time and kept here.
//!
//! Any number of missed ticks make one job. Its key skips a tick while the job of an earlier one is unfinished, unless
//! that only waits to be retried.

mod declared;
mod stored;

use workrole_plugin::{__private::protocol, Enqueued, JobId};

use crate::{
    Result,
    schedule::Schedule,
    store::{
        db::{EARLIEST_CLOCK, FromRow, params, sql},
        queue::{Tx, enqueue::enqueue, locks},
    },
};
pub(super) use declared::tick;
pub(super) use stored::{correct, fire_due};
pub(crate) use stored::{list, remove, set};

/// The same for every spelling, so that a schedule which is changed does not overlap its old self.
const KEY: &str = "schedule";

/// A stored time that a fast clock has put so far off that more than one tick would be lost is brought forward. One tick
/// is not made up for: the fast clock has had it.
fn corrected(schedule: &Schedule, stored: i64, now: i64) -> i64 {
    if now >= EARLIEST_CLOCK
        && let Some(next) = schedule.next(now, now)
        && let Some(after_next) = schedule.next(next, next)
        && after_next < stored
    {
        return next;
    }
    stored
}

/// The first of a row of skips is logged, and then ever fewer.
fn log_skip(name: &str, job: i64, skipped: u64) {
    if skipped < 4 || skipped.is_power_of_two() {
        tracing::warn!(schedule = name, job, skipped, "a tick was skipped, as the job of an earlier one is unfinished");
    }
}

/// Says for each job whether its tick has had an effect. A retry that still waits is due at once, as the tick's job. It
/// keeps its attempts, or a schedule that always fails would never have a dead job to tell of that.
fn fire(tx: &mut Tx, mut jobs: Vec<protocol::Job>) -> Result<Vec<Enqueued>> {
    let sql = sql!(
        "SELECT job FROM scheduled
         WHERE job = (SELECT job FROM keys WHERE key = $2 AND keys.queue = $1 AND is_successor = 0) AND run_at + 0 > $3
             AND (SELECT used FROM attempts WHERE attempts.job = scheduled.job) > 0";
        "FOR UPDATE SKIP LOCKED"
    );
    let now = tx.now;
    let retries = tx.query_each(sql, jobs.iter().map(|job| params![&job.queue, &job.key, now]), JobId::from_row)?;
    let retries = locks::read(tx, retries)?;
    for job in &mut jobs {
        if retries.iter().any(|retry| *retry.queue == job.queue && retry.key == job.key) {
            job.options_mut().replace = true;
        }
    }
    let fired = enqueue(tx, &jobs)?.into_iter().zip(&jobs);
    let fired = fired.map(|(it, job)| Enqueued::new(it.id, it.created || job.options().replace)).collect();
    let sql = sql!("UPDATE attempts SET used = $2 WHERE job = $1");
    tx.execute_each(sql, retries.iter().map(|job| params![job.id, job.attempts.used]))?;
    Ok(fired)
}

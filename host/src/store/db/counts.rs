//! The table `counts`: how many jobs each queue has in each state, and its totals.

use super::{FromRow, Param, Reader, Row, params, sql};
use crate::{JobState, Result};

/// A queue's row of `counts`, or what a transaction adds to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::store) struct Counts {
    pub scheduled: i64,
    pub ready: i64,
    pub running: i64,
    pub done: i64,
    pub dead: i64,
    pub cancelled: i64,
    pub successes: i64,
    pub failures: i64,
    pub claims: i64,
    pub waited: i64,
    pub expired: i64,
    pub deaths: i64,
}

impl Counts {
    pub fn of(&mut self, state: JobState) -> &mut i64 {
        match state {
            JobState::Scheduled => &mut self.scheduled,
            JobState::Ready => &mut self.ready,
            JobState::Running => &mut self.running,
            JobState::Done => &mut self.done,
            JobState::Dead => &mut self.dead,
            JobState::Cancelled => &mut self.cancelled,
        }
    }

    pub fn jobs(&self) -> i64 {
        self.scheduled + self.ready + self.running + self.done + self.dead + self.cancelled
    }

    /// For `add_counts`.
    pub fn params<'a>(&self, queue: &'a str) -> [Param<'a>; 13] {
        let Self { scheduled, ready, running, done, dead, cancelled, .. } = *self;
        let Self { successes, failures, claims, waited, expired, deaths, .. } = *self;
        params![
            queue, scheduled, ready, running, done, dead, cancelled, successes, failures, claims, waited, expired,
            deaths
        ]
    }

    /// How many of a queue's jobs are ready or scheduled.
    pub fn waiting(tx: &mut Reader, queue: &str) -> Result<i64> {
        let sql = sql!("SELECT ready + scheduled AS jobs FROM queue_counts WHERE queue = $1");
        let jobs: Vec<i64> = tx.query(sql, &params![queue], |row| row.get("jobs"))?;
        Ok(jobs.first().map_or(0, |jobs| 0.max(*jobs)))
    }

    /// Those of every queue, by name.
    pub fn list(tx: &mut Reader) -> Result<Vec<(String, Self)>> {
        let sql = sql!("SELECT * FROM queue_counts ORDER BY queue");
        tx.query(sql, &[], |row| Ok((row.get("queue")?, Self::from_row(row)?)))
    }
}

impl FromRow for Counts {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            scheduled: row.get("scheduled")?,
            ready: row.get("ready")?,
            running: row.get("running")?,
            done: row.get("done")?,
            dead: row.get("dead")?,
            cancelled: row.get("cancelled")?,
            successes: row.get("successes")?,
            failures: row.get("failures")?,
            claims: row.get("claims")?,
            waited: row.get("waited")?,
            expired: row.get("expired")?,
            deaths: row.get("deaths")?,
        })
    }
}

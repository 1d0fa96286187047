use std::collections::BTreeMap;

use super::{
    Wake,
    driver::{Driver, Param, Row},
};
use crate::{JobState, Result};

/// The columns of `counts`: first the jobs in each state, in the order of `JobState`, then the totals.
pub(super) const COUNTS: [&str; 10] =
    ["scheduled", "ready", "running", "done", "dead", "cancelled", "successes", "failures", "claims", "waited"];

#[derive(Clone, Copy)]
pub(super) enum Total {
    Successes = 6,
    Failures,
    Claims,
    Waited,
}

/// What a transaction adds to each queue's counts.
pub(super) type Counts = BTreeMap<String, [i64; COUNTS.len()]>;

/// An open transaction, shared by the operations of one batch.
pub(crate) struct Tx<'a> {
    pub(super) db: &'a mut dyn Driver,
    /// The store's clock, in milliseconds.
    pub now: i64,
    pub(super) counts: Counts,
    pub(super) wake: Wake,
}

impl Tx<'_> {
    pub(super) fn rows(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>> {
        self.db.query(sql, params)
    }

    pub(super) fn row(&mut self, sql: &str, params: &[Param]) -> Result<Option<Row>> {
        Ok(self.db.query(sql, params)?.into_iter().next())
    }

    /// The first column of the first row.
    pub(super) fn int(&mut self, sql: &str, params: &[Param]) -> Result<Option<i64>> {
        Ok(self.row(sql, params)?.and_then(|mut row| row.maybe_int()))
    }

    pub(super) fn ints(&mut self, sql: &str, params: &[Param]) -> Result<Vec<i64>> {
        Ok(self.rows(sql, params)?.iter_mut().map(Row::int).collect())
    }

    pub(super) fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64> {
        self.db.execute(sql, params)
    }

    /// Every change of a job's state comes through here, which keeps the counts true and wakes whom it concerns.
    pub(super) fn moved(&mut self, queue: &str, from: Option<JobState>, to: Option<JobState>, jobs: i64) {
        from.into_iter().for_each(|from| self.add(queue, from as usize, -jobs));
        to.into_iter().for_each(|to| self.add(queue, to as usize, jobs));
        self.wake.jobs |= jobs > 0 && matches!(to, Some(JobState::Scheduled | JobState::Ready));
    }

    pub(super) fn total(&mut self, queue: &str, total: Total, amount: i64) {
        self.add(queue, total as usize, amount);
    }

    fn add(&mut self, queue: &str, column: usize, amount: i64) {
        match self.counts.get_mut(queue) {
            Some(counts) => counts[column] += amount,
            None if amount == 0 => {}
            None => self.counts.entry(queue.into()).or_default()[column] = amount,
        }
    }

    /// The state of a job that is due at `run_at`.
    pub(super) fn state_at(&self, run_at: i64) -> JobState {
        if run_at > self.now { JobState::Scheduled } else { JobState::Ready }
    }
}

impl Row {
    pub(super) fn state(&mut self) -> JobState {
        JobState::ALL.get(self.int() as usize).copied().unwrap_or(JobState::Dead)
    }
}

impl From<JobState> for Param<'_> {
    fn from(state: JobState) -> Self {
        Self::Int(Some(state as i64))
    }
}

/// For the columns that hold JSON of our own types, which always serialise.
pub(super) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

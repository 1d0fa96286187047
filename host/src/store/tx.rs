//! An open transaction, shared by the operations of one batch.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    driver::{Batch, Counts, Driver, Move},
    notifier::Wake,
    row::{FromRow, Param, Row},
};
use crate::{JobState, Result};

/// The totals' places among a queue's counts.
#[derive(Clone, Copy)]
pub(super) enum Total {
    Successes = 6,
    Failures,
    Claims,
    Waited,
    Expired,
}

/// `counts` has no column for the total of a queue's deaths. They are the failures of a row that has this before the
/// queue's name, as no queue can.
pub(super) const DEATHS_OF: &str = "deaths of ";

/// What an operation leaves for `completion::settle`, which does it once for all its jobs.
#[derive(Default)]
pub(super) struct Unsettled {
    /// The groups that may be able to start a job, each after its queue.
    pub groups: BTreeSet<(String, String)>,
    /// The queue, group and priority of each job that was handed back, in order.
    pub returned: Vec<(Arc<str>, String, i64)>,
    /// What each batch has gained: jobs, and those that are done, dead and cancelled.
    pub batches: BTreeMap<String, [i64; 4]>,
    /// A successor may be free to take its key.
    pub keys: bool,
    /// The jobs that have died, and those of workflows that have timed out.
    pub dead: Vec<i64>,
}

impl Unsettled {
    /// The job is new with no `from`.
    pub fn count(&mut self, batch: &str, from: Option<JobState>, to: JobState) {
        let column = |state: JobState| state.is_finished().then(|| state as usize - JobState::Running as usize);
        let changes = [(from.map_or(Some(0), column), if from.is_some() { -1 } else { 1 }), (column(to), 1)];
        for (column, amount) in changes.into_iter().filter_map(|(column, amount)| Some((column?, amount))) {
            match self.batches.get_mut(batch) {
                Some(counts) => counts[column] += amount,
                None => self.batches.entry(batch.into()).or_default()[column] = amount,
            }
        }
    }
}

pub(crate) struct Tx<'a> {
    pub(super) db: &'a mut dyn Driver,
    /// The store's clock, in milliseconds.
    pub now: i64,
    pub(super) counts: Counts,
    pub(super) wake: Wake,
    pub(super) unsettled: Unsettled,
    /// After this, what can be left for another transaction is.
    pub(super) deadline: Option<Instant>,
    random: fastrand::Rng,
}

impl<'a> Tx<'a> {
    pub(super) fn new(db: &'a mut dyn Driver, now: i64, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self {
            db,
            now,
            counts: Counts::new(),
            wake: Wake::default(),
            unsettled: Unsettled::default(),
            deadline: None,
            random,
        }
    }

    pub(super) fn commit(self) -> Result<Wake> {
        self.db.commit(&self.counts, self.wake).map(|()| self.wake)
    }

    pub(super) fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    /// JavaScript can hold it.
    pub(super) fn random_id(&mut self) -> i64 {
        self.random.i64(1..1 << 53)
    }

    pub(super) fn all<T: FromRow>(&mut self, sql: &str, params: &[Param]) -> Result<Vec<T>> {
        typed(sql, self.db.query(sql, params)?)
    }

    pub(super) fn first<T: FromRow>(&mut self, sql: &str, params: &[Param]) -> Result<Option<T>> {
        Ok(self.all(sql, params)?.into_iter().next())
    }

    pub(super) fn exists(&mut self, sql: &str, params: &[Param]) -> Result<bool> {
        Ok(!self.db.query(sql, params)?.is_empty())
    }

    pub(super) fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64> {
        self.db.execute(sql, params)
    }

    /// For a statement whose only parameter is a list, and which an empty list makes needless.
    pub(super) fn execute_for(&mut self, sql: &str, ids: &[i64]) -> Result<()> {
        if ids.is_empty() { Ok(()) } else { self.execute(sql, &[ids.into()]).map(drop) }
    }

    /// See [`Driver::query_each`].
    pub(super) fn query_each<'p, T: FromRow, const N: usize>(
        &mut self,
        sql: &str,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
        most: usize,
    ) -> Result<Vec<T>> {
        match Vec::from_iter(rows).as_flattened() {
            [] => Ok(Vec::new()),
            params => typed(sql, self.db.query_each(sql, Batch { params, width: N }, most)?),
        }
    }

    /// See [`Driver::execute_each`].
    pub(super) fn execute_each<'p, const N: usize>(
        &mut self,
        sql: &str,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
    ) -> Result<()> {
        match Vec::from_iter(rows).as_flattened() {
            [] => Ok(()),
            params => self.db.execute_each(sql, Batch { params, width: N }),
        }
    }

    /// See [`Driver::move_each`].
    pub(super) fn move_each<'p, const N: usize>(
        &mut self,
        how: &Move,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
    ) -> Result<Vec<bool>> {
        match Vec::from_iter(rows).as_flattened() {
            [] => Ok(Vec::new()),
            params => self.db.move_each(how, Batch { params, width: N }),
        }
    }

    /// What this transaction has added to the number of a queue's jobs in this state.
    pub(super) fn added(&self, queue: &str, state: JobState) -> i64 {
        self.counts.get(queue).map_or(0, |counts| counts[state as usize])
    }

    /// Every change of a job's state comes through here, which keeps the counts true and wakes whom it concerns.
    pub(super) fn moved(&mut self, queue: &str, from: Option<JobState>, to: Option<JobState>, jobs: i64) {
        from.into_iter().for_each(|from| self.add(queue, from as usize, -jobs));
        to.into_iter().for_each(|to| self.add(queue, to as usize, jobs));
        if to == Some(JobState::Dead) {
            self.total(&format!("{DEATHS_OF}{queue}"), Total::Failures, jobs);
        }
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

/// An error says where the value that does not fit was found.
pub(super) fn typed<T: FromRow>(sql: &str, rows: Vec<Row>) -> Result<Vec<T>> {
    let source = || sql.split_whitespace().take_while(|word| *word != "WHERE").collect::<Vec<_>>().join(" ");
    let read = |mut row: Row| T::from_row(&mut row).map_err(|error| error.reworded(format!("{error} of {}", source())));
    rows.into_iter().map(read).collect()
}

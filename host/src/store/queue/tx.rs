//! An open transaction that writes, shared by the operations that are committed together.

use std::{
    collections::{BTreeMap, HashMap},
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
    time::Instant,
};

use workrole_plugin::JobId;

use super::batches::BatchCounts;
use crate::{
    JobState, Result,
    store::db::{
        Bulk, ClaimRecord, Counts, Cursors, Driver, Param, Reader, RunStatements, Sql, Wake, Writer, sealing::Sealer,
    },
};

pub(crate) struct Tx<'a> {
    pub(super) db: Writer<'a>,
    counts: BTreeMap<String, Counts>,
    /// The claims that it has locked, by their tokens, as they now are.
    pub(super) claims: HashMap<i64, ClaimRecord>,
    pub(super) unsettled: Unsettled,
    pub(in crate::store) for_workflows: Vec<ForWorkflow>,
    pub(in crate::store) wake: Wake,
    /// After this, what can be left for another transaction is.
    pub(in crate::store) deadline: Option<Instant>,
    random: fastrand::Rng,
}

/// What an operation leaves for `settle`, which does it once for all its jobs.
#[derive(Default)]
pub(super) struct Unsettled {
    /// By queue.
    pub groups: BTreeMap<Arc<str>, ChangedGroups>,
    pub batches: BTreeMap<i64, BatchCounts>,
    /// A successor may be free to take its key.
    pub has_freed_keys: bool,
    /// The jobs that have died, and those of workflows that have timed out.
    pub dead: Vec<JobId>,
    /// The jobs to make ready, if they are scheduled.
    pub woken: Vec<JobId>,
}

/// A name may come more than once.
#[derive(Default)]
pub(super) struct ChangedGroups {
    /// Those that may be able to start a job.
    pub names: Vec<String>,
    /// Those whose jobs were handed back, in order.
    pub returned: Vec<String>,
}

/// What an instance has yet to hear of.
pub(in crate::store) enum ForWorkflow {
    JobEnded {
        instance: i64,
        job: JobId,
        end: JobEnd,
    },
    /// The end of a step's batch or child.
    Answer {
        instance: i64,
        step: String,
        data: String,
        error: Option<String>,
    },
}

pub(in crate::store) enum JobEnd {
    Done { result: String },
    Dead { error: String },
    Cancelled,
    Expired,
}

impl<'a> Deref for Tx<'a> {
    type Target = Reader<'a>;

    fn deref(&self) -> &Self::Target {
        &self.db
    }
}

impl DerefMut for Tx<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.db
    }
}

impl<'a> Tx<'a> {
    /// The transaction has begun.
    pub(in crate::store) fn new(
        db: &'a mut dyn Driver,
        cursors: &'a Mutex<Cursors>,
        sealer: Arc<Sealer>,
        now: i64,
        seed: u64,
    ) -> Self {
        Self {
            db: Writer::new(db, cursors, sealer, now),
            counts: BTreeMap::new(),
            claims: HashMap::new(),
            unsettled: Unsettled::default(),
            for_workflows: Vec::new(),
            wake: Wake::default(),
            deadline: None,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Finds out whether a statement that is still queued fails.
    pub(in crate::store) fn flush(&mut self) -> Result<()> {
        self.db.driver().flush()
    }

    pub(in crate::store) fn commit(mut self) -> Result<Wake> {
        let changed = self.counts.iter().filter(|(_, counts)| **counts != Counts::default());
        self.db.change_jobs(|sql| sql.add_counts, changed.map(|(queue, counts)| counts.params(queue)))?;
        self.db.driver().commit(self.wake)?;
        Ok(self.wake)
    }

    pub(in crate::store) fn execute(&mut self, sql: Sql, params: &[Param]) -> Result<()> {
        self.db.execute(sql, params)
    }

    /// Runs the statement with each row of parameters. It adds no round trip.
    pub(in crate::store) fn execute_each<'p, const N: usize>(
        &mut self,
        sql: Sql,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
    ) -> Result<()> {
        self.db.execute_each(sql, rows)
    }

    /// The same, for rows of this width that stand one after another.
    pub(in crate::store) fn execute_rows(&mut self, sql: Sql, rows: &[Param], width: usize) -> Result<()> {
        self.db.execute_rows(sql, rows, width)
    }

    pub(in crate::store) fn execute_bulk<'p, const N: usize>(
        &mut self,
        statement: fn(&RunStatements) -> Bulk<N>,
        rows: impl IntoIterator<Item = [Param<'p>; N]>,
    ) -> Result<()> {
        self.db.execute_bulk(statement, rows)
    }

    /// Outside `queue`, only tests may pass the typed statements by.
    #[cfg(test)]
    pub(in crate::store) fn driver(&mut self) -> &mut dyn Driver {
        self.db.driver()
    }

    /// See [`Driver::clock`].
    pub(in crate::store) fn read_clock(&mut self) -> Result<i64> {
        self.db.driver().clock()
    }

    /// See [`Driver::try_lock`].
    pub(in crate::store) fn try_lock(&mut self, name: &str) -> Result<bool> {
        self.db.driver().try_lock(name)
    }

    /// See [`Driver::maintain`].
    pub(in crate::store) fn maintain(&mut self) -> Result<crate::store::types::Swept> {
        self.db.driver().maintain()
    }

    pub(in crate::store) fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    /// JavaScript can hold it, also with the number of a claim's groups added.
    pub(in crate::store) fn random_id(&mut self) -> i64 {
        self.random.i64(1..1 << 52)
    }

    /// What this transaction adds to a queue's counts.
    pub(super) fn counts(&mut self, queue: &str) -> &mut Counts {
        if !self.counts.contains_key(queue) {
            self.counts.insert(queue.into(), Counts::default());
        }
        self.counts.get_mut(queue).expect("it was just added")
    }

    /// Every change of a job's state comes through here, which keeps the counts true and wakes whom it concerns.
    pub(super) fn count_move(&mut self, queue: &str, from: JobState, to: JobState, jobs: i64) {
        let counts = self.counts(queue);
        *counts.of(from) -= jobs;
        *counts.of(to) += jobs;
        self.wake.jobs |= jobs > 0 && matches!(to, JobState::Scheduled | JobState::Ready);
    }

    /// Notes that a group may now be able to start a job, or may have none left.
    pub(in crate::store) fn group_changed(&mut self, queue: &Arc<str>, group: &str) {
        let names = &mut self.unsettled.groups.entry(queue.clone()).or_default().names;
        if names.last().is_none_or(|last| last != group) {
            names.push(group.into());
        }
    }

    /// The state of a job that is due at `run_at`.
    pub(in crate::store) fn state_at(&self, run_at: i64) -> JobState {
        if run_at > self.now { JobState::Scheduled } else { JobState::Ready }
    }
}

//! One instance's row, history and inbox.

use serde_json::json;
use workrole_plugin::{
    __private::protocol::{
        self,
        workflow::{Entry, Watcher, event},
    },
    JobId,
};

use crate::{
    Error, InstanceState, JobState, Json, Result,
    store::{
        db::{FromRow, Links, Row, instance_error, no_such_instance, params, sql, to_json},
        queue::{
            Tx,
            enqueue::{enqueue, enqueue_linked},
            locks::{self, LockedJob},
            promotion,
            transitions::{self, Change},
        },
    },
};

/// The events that watchers are not told of.
const QUIET: [&str; 6] =
    [event::CREATED, event::RESTARTED, event::STARTED, event::RETRYING, event::SIGNALLED, event::COMPENSATING];
/// The events that are no progress.
const IDLE: [&str; 5] = [event::REMINDED, event::RETRYING, event::REJECTED, event::SIGNALLED, event::PARKED];

/// An instance's row, locked. Changes reach the store with `store`.
pub(super) struct Flow {
    pub id: i64,
    pub name: String,
    pub key: String,
    pub state: InstanceState,
    pub ending: Option<InstanceState>,
    pub job: JobId,
    pub undoing: Option<JobId>,
    pub entries: i64,
    /// The number of the latest message that its inbox has had.
    pub received: i64,
    moved_at: i64,
    watchers: Vec<Watcher>,
    pub error: Option<String>,
    /// The step whose failure its code has returned.
    pub failed_step: Option<String>,
    /// Which of its compensations have failed, in words.
    pub undo_errors: Option<String>,
    pub parent: Option<i64>,
    pub parent_step: Option<String>,
    pub depth: i64,
    priority: i32,
    meta: protocol::JobMeta,
}

macro_rules! select_flow {
    () => {
        "SELECT id, name, key, state, ending, job, undoing, entries, received, moved_at, watchers, error, undo_errors,
             failed_step, parent, parent_step, depth, priority, meta
         FROM workflows "
    };
}

impl FromRow for Flow {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            name: row.get("name")?,
            key: row.get("key")?,
            state: row.get("state")?,
            ending: row.get("ending")?,
            job: row.get("job")?,
            undoing: row.get("undoing")?,
            entries: row.get("entries")?,
            received: row.get("received")?,
            moved_at: row.get("moved_at")?,
            watchers: row.json("watchers")?.unwrap_or_default(),
            error: row.get("error")?,
            failed_step: row.get("failed_step")?,
            undo_errors: row.get("undo_errors")?,
            parent: row.get("parent")?,
            parent_step: row.get("parent_step")?,
            depth: row.get("depth")?,
            priority: row.get("priority")?,
            meta: row.json("meta")?.unwrap_or_default(),
        })
    }
}

impl Flow {
    pub fn by_id(tx: &mut Tx, id: i64) -> Result<Option<Self>> {
        tx.first(sql!(select_flow!(), "WHERE id = $1"; "FOR UPDATE"), &params![id])
    }

    pub fn by_key(tx: &mut Tx, name: &str, key: &str) -> Result<Self> {
        Self::by_keys(tx, [(name, key)])?.pop().ok_or_else(|| no_such_instance(name, key))
    }

    /// Those that exist. Takes names and keys.
    pub fn by_keys<'a>(tx: &mut Tx, keys: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Vec<Self>> {
        let sql = sql!(select_flow!(), "WHERE name = $1 AND key = $2"; "FOR UPDATE");
        tx.query_each(sql, keys.into_iter().map(|(name, key)| params![name, key]), Self::from_row)
    }

    pub fn store(&self, tx: &mut Tx) -> Result<()> {
        let sql = sql!(
            "UPDATE workflows
             SET state = $2, ending = $3, job = $4, undoing = $5, entries = $6, received = $7, moved_at = $8, watchers = $9,
                 error = $10, undo_errors = $11, finished_at = $12, failed_step = $13
             WHERE id = $1"
        );
        let watchers = to_json(&self.watchers);
        let params = params![
            self.id,
            self.state.as_str(),
            self.ending.map(InstanceState::as_str),
            self.job,
            self.undoing,
            self.entries,
            self.received,
            self.moved_at,
            &watchers,
            &self.error,
            &self.undo_errors,
            self.state.is_finished().then_some(tx.now),
            &self.failed_step
        ];
        tx.execute(sql, &params)
    }

    pub fn whole_error(&self) -> Option<String> {
        instance_error(self.error.as_deref(), self.undo_errors.as_deref())
    }

    pub fn refusal(&self, rule: &str) -> Error {
        Error::conflict(format!("the instance {:?} of {:?} is {}; {rule}", self.key, self.name, self.state))
    }

    /// It runs again, as if it had never ended.
    pub fn reopen(&mut self) {
        self.state = InstanceState::Running;
        self.ending = None;
        self.error = None;
        self.failed_step = None;
        self.undo_errors = None;
    }

    /// Adds to the history, and enqueues the notices. Replay reads only the entries that are `live`.
    pub fn record(&mut self, tx: &mut Tx, entry: &Entry, live: bool, job: Option<JobId>) -> Result<()> {
        let Entry { event, step, kind, until, deadline, data, error, .. } = entry;
        self.entries += 1;
        if !IDLE.contains(&event.as_str()) {
            self.moved_at = tx.now;
        }
        let sql = sql!(
            "INSERT INTO history (workflow, number, live, at, event, step, kind, until, deadline, job, undo, data, error)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)"
        );
        let undo = entry.undo.as_ref().map(to_json);
        let params =
            params![self.id, self.entries, live, tx.now, event, step, kind, *until, *deadline, job, &undo, data, error];
        tx.execute(sql, &params)?;
        if QUIET.contains(&event.as_str()) {
            return Ok(());
        }
        enqueue(tx, &Vec::from_iter(self.watchers.iter().map(|watcher| self.notice(watcher, entry)))).map(drop)
    }

    /// Records what the store itself did, which replay has no use for.
    pub fn note(
        &mut self,
        tx: &mut Tx,
        event: &str,
        step: Option<&str>,
        error: Option<&str>,
        job: Option<JobId>,
    ) -> Result<()> {
        let entry =
            Entry { event: event.into(), step: step.map(Into::into), error: error.map(Into::into), ..Entry::default() };
        self.record(tx, &entry, false, job)
    }

    /// Watchers are only added, since a run that parks or is cancelled may not get as far as naming them all.
    pub fn watch<'a>(&mut self, watchers: impl IntoIterator<Item = &'a Watcher>) {
        for new in watchers {
            if !self.watchers.iter().any(|old| old.queue == new.queue && old.to == new.to) {
                self.watchers.push(new.clone());
            }
        }
    }

    /// Hides a step from replay, which then runs it again.
    pub fn forget(&self, tx: &mut Tx, step: &str) -> Result<()> {
        tx.execute(
            sql!("UPDATE history SET live = 0 WHERE workflow = $1 AND live = 1 AND step = $2"),
            &params![self.id, step],
        )
    }

    /// Its payload is a `workrole_plugin::Notice`.
    fn notice(&self, watcher: &Watcher, Entry { event, step, error, .. }: &Entry) -> protocol::Job {
        // "decision rejected" would read as an answer.
        let words = if event == event::REJECTED { "could not be read" } else { event };
        let subject = format!(
            "{} {}: {}{words}",
            self.name,
            self.key,
            step.as_ref().map_or(String::new(), |step| format!("{step} "))
        );
        let body = error.as_ref().map_or(subject.clone(), |error| format!("{subject}\n\n{error}"));
        let notice = json!({
            "to": watcher.to, "subject": subject, "body": body,
            "workflow": self.name, "key": self.key, "event": event, "step": step,
        });
        let mut job = protocol::Job::new(&watcher.queue, Json::stored(notice.to_string()).0);
        job.inherit(&self.meta);
        job
    }

    /// Enqueues a job of whose end the instance hears.
    pub fn enqueue(&self, tx: &mut Tx, job: &protocol::Job) -> Result<JobId> {
        let job = protocol::Job { key: None, ..job.clone() };
        Ok(enqueue_linked(tx, [(&job, Links { workflow: Some(self.id), ..Links::default() })])?[0].id)
    }

    /// Gives the instance a new job in place of one that has finished.
    pub fn restart(&mut self, tx: &mut Tx) -> Result<()> {
        let input = tx.first::<Json>(sql!("SELECT input FROM workflows WHERE id = $1"), &params![self.id])?;
        let input = input.ok_or_else(|| no_such_instance(&self.name, &self.key))?;
        let mut job = protocol::Job { priority: self.priority, ..protocol::Job::new(&self.name, input.0) };
        job.inherit(&self.meta);
        self.job = self.enqueue(tx, &job)?;
        Ok(())
    }

    /// Empties the history, and forgets the children. The signals that wait stay.
    pub fn begin_again(&mut self, tx: &mut Tx, input: &str) -> Result<()> {
        self.withdraw(tx, None)?;
        self.drop_answers(tx, None)?;
        tx.execute(sql!("UPDATE workflows SET parent = NULL WHERE parent = $1"), &params![self.id])?;
        tx.execute(sql!("DELETE FROM history WHERE workflow = $1"), &params![self.id])?;
        let sql = sql!("UPDATE workflows SET input = $2, result = NULL, open = NULL WHERE id = $1");
        tx.execute(sql, &params![self.id, input])?;
        self.reopen();
        self.entries = 0;
        self.watchers.clear();
        self.note(tx, event::RESTARTED, None, None, None)
    }

    pub fn deliver(&mut self, tx: &mut Tx, name: &str, is_answer: bool, data: &str, error: Option<&str>) -> Result<()> {
        self.received += 1;
        let sql = sql!(
            "INSERT INTO inbox (workflow, number, at, name, is_answer, data, error) VALUES ($1, $2, $3, $4, $5, $6, $7)"
        );
        tx.execute(sql, &params![self.id, self.received, tx.now, name, is_answer, data, error])?;
        if self.state == InstanceState::Waiting {
            self.state = InstanceState::Running;
            promotion::wake_soon(tx, self.job);
        }
        Ok(())
    }

    /// Cancels the calls, children and batches of one step, or of all, and sees that no answer comes.
    pub fn withdraw(&self, tx: &mut Tx, step: Option<&str>) -> Result<()> {
        self.withdraw_children(tx, step)?;
        let sql = sql!(
            "UPDATE batches SET state = 'closed', is_cancelled = 1, workflow = NULL
             WHERE workflow = $1 AND step = coalesce($2, step)"
        );
        tx.execute(sql, &params![self.id, step])?;
        let ids = match step {
            Some(step) => tx.all(
                sql!("SELECT job FROM history WHERE workflow = $1 AND live = 1 AND job + 0 IS NOT NULL AND step = $2"),
                &params![self.id, step],
            )?,
            None => tx.all(
                sql!("SELECT job FROM history WHERE workflow = $1 AND live = 1 AND job + 0 IS NOT NULL"),
                &params![self.id],
            )?,
        };
        let mut calls = locks::lock_unfinished(tx, &ids)?;
        calls.retain(|job| job.workflow == Some(self.id));
        transitions::leave_workflow(tx, &mut calls)?;
        transitions::apply(
            tx,
            calls.into_iter().filter_map(|job| job.cancel(Some("its workflow no longer waits for it"))),
        )
    }

    /// Each child ends in a run of its own, so that a large family takes no long transaction.
    fn withdraw_children(&self, tx: &mut Tx, step: Option<&str>) -> Result<()> {
        let sql = sql!(
            "UPDATE workflows SET awaited = 0
             WHERE parent = $1 AND awaited = 1 AND parent_step = coalesce($2, parent_step)
             RETURNING id, job, CASE WHEN detached = 0 AND ending IS NULL THEN 1 ELSE 0 END AS is_cancelled"
        );
        let children = tx.query(sql, &params![self.id, step], |row| {
            let child: (i64, JobId) = (row.get("id")?, row.get("job")?);
            Ok(row.get::<bool>("is_cancelled")?.then_some(child))
        })?;
        let (ids, jobs): (Vec<_>, Vec<_>) = children.into_iter().flatten().unzip();
        let sql = sql!("UPDATE workflows SET state = 'compensating', ending = 'cancelled', error = NULL WHERE id = $1");
        tx.execute_each(sql, ids.into_iter().map(|id| params![id]))?;
        let (jobs, now) = (locks::lock_unfinished(tx, &jobs)?, tx.now);
        let change = |job: LockedJob| match job.state {
            JobState::Running => job.cancel(None),
            _ => Some((job, Change::Due(now))),
        };
        transitions::apply(tx, jobs.into_iter().filter_map(change))
    }

    /// Those of one step, or of all.
    pub fn drop_answers(&self, tx: &mut Tx, step: Option<&str>) -> Result<()> {
        let sql = sql!("DELETE FROM inbox WHERE workflow = $1 AND is_answer = 1 AND name = coalesce($2, name)");
        tx.execute(sql, &params![self.id, step])
    }
}

/// Tells a step of the end of its child or its batch.
pub(super) fn answer(tx: &mut Tx, instance: i64, step: &str, data: &str, error: Option<&str>) -> Result<()> {
    let Some(mut flow) = Flow::by_id(tx, instance)?.filter(|flow| flow.ending.is_none()) else { return Ok(()) };
    flow.deliver(tx, step, true, data, error)?;
    flow.store(tx)
}

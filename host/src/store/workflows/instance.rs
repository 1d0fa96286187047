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
        driver::JobLinks,
        enqueue::{enqueue, enqueue_linked},
        row::{Decoded, FromRow, Param, Row, params, to_json, values},
        transitions::{self, Change, Locked},
        tx::Tx,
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
    pub parent: Option<i64>,
    pub parent_step: Option<String>,
    pub depth: i64,
}

impl FromRow for Flow {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: row.get()?,
            name: row.get()?,
            key: row.get()?,
            state: row.get()?,
            ending: row.get()?,
            job: row.get()?,
            undoing: row.get()?,
            entries: row.get()?,
            received: row.get()?,
            moved_at: row.get()?,
            watchers: row.get::<Option<Decoded<_>>>()?.unwrap_or_default().0,
            error: row.get()?,
            parent: row.get()?,
            parent_step: row.get()?,
            depth: row.get()?,
        })
    }
}

impl Flow {
    pub fn by_id(tx: &mut Tx, id: i64) -> Result<Option<Self>> {
        Self::select(tx, "id = $1", params![id])
    }

    pub fn by_key(tx: &mut Tx, name: &str, key: &str) -> Result<Self> {
        Self::select(tx, "name = $1 AND key = $2", params![name, key])?.ok_or_else(|| missing(name, key))
    }

    fn select(tx: &mut Tx, condition: &str, params: &[Param]) -> Result<Option<Self>> {
        let sql = format!(
            "SELECT id, name, key, state, ending, job, undoing, entries, received, moved_at, watchers, error, parent,
                 parent_step, depth FROM workflows WHERE {condition} FOR UPDATE"
        );
        tx.first(&sql, params)
    }

    pub fn store(&self, tx: &mut Tx) -> Result<()> {
        let sql = "UPDATE workflows SET state = $2, ending = $3, job = $4, undoing = $5, entries = $6, received = $7,
                   moved_at = $8, watchers = $9, error = $10, finished_at = $11 WHERE id = $1";
        let (state, ending) = (self.state.as_str(), self.ending.map(InstanceState::as_str));
        let (watchers, finished_at) = (to_json(&self.watchers), self.state.is_finished().then_some(tx.now));
        let Self { id, job, undoing, entries, received, moved_at, .. } = *self;
        let values =
            params![id, state, ending, job, undoing, entries, received, moved_at, &watchers, &self.error, finished_at];
        tx.execute(sql, values).map(drop)
    }

    /// Adds to the history, and enqueues the notices. Replay reads only the entries that are `live`.
    pub fn record(&mut self, tx: &mut Tx, entry: &Entry, live: bool, job: Option<JobId>) -> Result<()> {
        let Entry { event, step, kind, until, deadline, data, error, .. } = entry;
        self.entries += 1;
        if !IDLE.contains(&event.as_str()) {
            self.moved_at = tx.now;
        }
        let sql = "INSERT INTO history (workflow, number, live, at, event, step, kind, until, deadline, job, undo, data, error)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)";
        let undo = entry.undo.as_ref().map(to_json);
        let values =
            params![self.id, self.entries, live, tx.now, event, step, kind, *until, *deadline, job, &undo, data, error];
        tx.execute(sql, values)?;
        if self.watchers.is_empty() || QUIET.contains(&event.as_str()) {
            return Ok(());
        }
        let (mut notices, meta) =
            (Vec::from_iter(self.watchers.iter().map(|it| self.notice(it, entry))), self.meta(tx)?);
        notices.iter_mut().for_each(|notice| notice.inherit(&meta));
        enqueue(tx, &notices).map(drop)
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
        tx.execute("UPDATE history SET live = 0 WHERE workflow = $1 AND live = 1 AND step = $2", params![self.id, step])
            .map(drop)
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
        protocol::Job::new(&watcher.queue, Json::stored(notice.to_string()).0)
    }

    /// Enqueues a job whose end comes back to `jobs_ended`.
    pub fn enqueue(&self, tx: &mut Tx, job: &protocol::Job) -> Result<JobId> {
        let job = protocol::Job { key: None, ..job.clone() };
        Ok(enqueue_linked(tx, [(&job, JobLinks { workflow: Some(self.id), ..JobLinks::default() })])?[0].id)
    }

    fn meta(&self, tx: &mut Tx) -> Result<protocol::JobMeta> {
        let meta = tx.first::<Option<Decoded<_>>>("SELECT meta FROM workflows WHERE id = $1", params![self.id])?;
        Ok(meta.flatten().unwrap_or_default().0)
    }

    /// Gives the instance a new job in place of one that has finished.
    pub fn restart(&mut self, tx: &mut Tx) -> Result<()> {
        let start = tx.first::<(Json, i32)>("SELECT input, priority FROM workflows WHERE id = $1", params![self.id])?;
        let (input, priority) = start.ok_or_else(|| missing(&self.name, &self.key))?;
        let mut job = protocol::Job { priority, ..protocol::Job::new(&self.name, input.0) };
        job.inherit(&self.meta(tx)?);
        self.job = self.enqueue(tx, &job)?;
        Ok(())
    }

    /// Empties the history, and forgets the children. The signals that wait stay.
    pub fn begin_again(&mut self, tx: &mut Tx, input: &str) -> Result<()> {
        self.withdraw(tx, None)?;
        self.drop_answers(tx, None)?;
        tx.execute("UPDATE workflows SET parent = NULL WHERE parent = $1", params![self.id])?;
        tx.execute("DELETE FROM history WHERE workflow = $1", params![self.id])?;
        tx.execute(
            "UPDATE workflows SET input = $2, result = NULL, open = NULL WHERE id = $1",
            params![self.id, input],
        )?;
        (self.state, self.ending, self.error, self.entries) = (InstanceState::Running, None, None, 0);
        self.watchers.clear();
        self.note(tx, event::RESTARTED, None, None, None)
    }

    pub fn deliver(&mut self, tx: &mut Tx, name: &str, is_answer: bool, data: &str, error: Option<&str>) -> Result<()> {
        self.received += 1;
        let sql = "INSERT INTO inbox (workflow, number, at, name, is_answer, data, error) VALUES ($1, $2, $3, $4, $5, $6, $7)";
        tx.execute(sql, params![self.id, self.received, tx.now, name, is_answer, data, error])?;
        if self.state == InstanceState::Waiting {
            self.state = InstanceState::Running;
            self.wake(tx)?;
        }
        Ok(())
    }

    pub fn wake(&self, tx: &mut Tx) -> Result<()> {
        let sql = "UPDATE waiting SET state = READY, run_at = $2 WHERE id = $1 AND state + 0 = SCHEDULED";
        let woken = tx.execute(sql, params![self.job, tx.now])?;
        tx.moved(&self.name, Some(JobState::Scheduled), Some(JobState::Ready), woken as i64);
        Ok(())
    }

    /// Cancels the calls, children and batches of one step, or of all, and sees that no answer comes.
    pub fn withdraw(&self, tx: &mut Tx, step: Option<&str>) -> Result<()> {
        self.withdraw_children(tx, step.unwrap_or_default())?;
        let sql = "UPDATE batches SET state = 'closed', is_cancelled = 1, workflow = NULL
                   WHERE workflow = $1 AND ($2 = '' OR step = $2)";
        tx.execute(sql, params![self.id, step.unwrap_or_default()])?;
        let sql = "SELECT job FROM history WHERE workflow = $1 AND live = 1 AND job + 0 IS NOT NULL";
        let ids = match step {
            Some(step) => tx.all(&format!("{sql} AND step = $2"), params![self.id, step])?,
            None => tx.all(sql, params![self.id])?,
        };
        let mut calls = transitions::lock_unfinished(tx, &ids)?;
        calls.retain(|job| job.workflow == Some(self.id));
        transitions::set_link(tx, &calls, "workflow", None)?;
        self.remember(tx, calls.iter().map(|job| job.id))?;
        let calls = calls.into_iter();
        let changes: Vec<_> = calls.filter_map(|job| job.cancel(Some("its workflow no longer waits for it"))).collect();
        // Nobody has a stake in them any more, so nothing follows from their ends.
        transitions::apply(tx, &changes).map(drop)
    }

    /// For its jobs whose rows do not name it, so that they are erased with it.
    pub fn remember(&self, tx: &mut Tx, jobs: impl Iterator<Item = JobId>) -> Result<()> {
        let sql = "INSERT INTO workflow_jobs (job, workflow) SELECT $1, $2 FOR EACH";
        tx.execute_each(sql, jobs.map(|job| values![job, self.id]))
    }

    /// Each child ends in a run of its own, so that a large family takes no long transaction.
    fn withdraw_children(&self, tx: &mut Tx, step: &str) -> Result<()> {
        let sql = "UPDATE workflows SET awaited = 0 WHERE parent = $1 AND awaited = 1 AND ($2 = '' OR parent_step = $2)
                   RETURNING id, job, CASE WHEN detached = 0 AND ending IS NULL THEN 1 ELSE 0 END";
        let mut children: Vec<(i64, JobId, bool)> = tx.all(sql, params![self.id, step])?;
        children.retain(|(.., is_cancelled)| *is_cancelled);
        let (ids, jobs): (Vec<_>, Vec<_>) = children.into_iter().map(|(id, job, _)| (id, job)).unzip();
        let sql = "UPDATE workflows SET state = 'compensating', ending = 'cancelled', error = NULL WHERE id = ANY($1)";
        tx.execute_for(sql, &ids)?;
        let (jobs, now) = (transitions::lock_unfinished(tx, &jobs)?, tx.now);
        let change = |job: Locked| match job.state {
            JobState::Running => job.cancel(None),
            _ => Some((job, Change::Due(now))),
        };
        transitions::apply(tx, &Vec::from_iter(jobs.into_iter().filter_map(change))).map(drop)
    }

    pub fn drop_answers(&self, tx: &mut Tx, step: Option<&str>) -> Result<()> {
        let sql = "DELETE FROM inbox WHERE workflow = $1 AND is_answer = 1 AND ($2 = '' OR name = $2)";
        tx.execute(sql, params![self.id, step.unwrap_or_default()]).map(drop)
    }
}

/// Tells a step of the end of its child or its batch.
pub(in crate::store) fn answer(tx: &mut Tx, instance: i64, step: &str, data: &str, error: Option<&str>) -> Result<()> {
    let Some(mut flow) = Flow::by_id(tx, instance)?.filter(|flow| flow.ending.is_none()) else { return Ok(()) };
    flow.deliver(tx, step, true, data, error)?;
    flow.store(tx)
}

pub(super) fn missing(name: &str, key: &str) -> Error {
    Error::not_found(format!(
        "the workflow {name:?} has no instance with the key {key:?}; `workflow list` shows those it has"
    ))
}

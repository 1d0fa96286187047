//! One instance's row, history and inbox.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use workrole_plugin::{__private::protocol, JobId};

use crate::{
    Error, InstanceState, Json, Result,
    store::{
        db::{FromRow, Links, Row, instance_error, no_such_instance, params, secret, sql, to_json},
        history::{Entry, Message, Open, Watcher, event, kind},
        queue::{
            Tx,
            enqueue::{enqueue, enqueue_linked},
            promotion,
        },
    },
};

/// The events that watchers are not told of.
const WITHOUT_NOTICE: [&str; 7] = [
    event::CREATED,
    event::FORKED,
    event::RESTARTED,
    event::STARTED,
    event::RETRYING,
    event::SIGNALLED,
    event::COMPENSATING,
];
/// The events that are no progress.
const WITHOUT_PROGRESS: [&str; 5] =
    [event::REMINDED, event::RETRYING, event::REJECTED, event::SIGNALLED, event::PARKED];

/// An instance's row, locked. Changes, entries and messages reach the store with `store`.
pub(super) struct LockedInstance {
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
    pub last_save: i64,
    /// Applications may have saved steps of its job in their own transactions.
    pub has_steps: bool,
    /// The hosts whose code cannot replay it, each between spaces.
    pub refused_by: Option<String>,
    moved_at: i64,
    watchers: Vec<Watcher>,
    /// A list of [`Open`], which is seldom read.
    pub open: Option<String>,
    pub error: Option<String>,
    /// The step whose failure its code has returned.
    pub failed_step: Option<String>,
    /// Which of its compensations have failed, in words.
    pub undo_errors: Option<String>,
    pub parent: Option<i64>,
    pub parent_step: Option<String>,
    /// Its parent has yet to hear of its end.
    pub is_awaited: bool,
    pub depth: i64,
    pub priority: i32,
    pub meta: protocol::JobMeta,
    /// Only if this transaction has set it.
    pub result: Option<String>,
    pending: PendingRows,
}

#[derive(Default)]
struct PendingRows {
    history: Vec<NewEntry>,
    inbox: Vec<Message>,
    notices: Vec<protocol::Job>,
}

struct NewEntry {
    number: i64,
    is_live: bool,
    job: Option<JobId>,
    undo: Option<String>,
    entry: Entry,
}

impl FromRow for LockedInstance {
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
            last_save: row.get("last_save")?,
            has_steps: row.get("has_steps")?,
            refused_by: row.get("refused_by")?,
            moved_at: row.get("moved_at")?,
            watchers: row.json("watchers")?.unwrap_or_default(),
            open: row.get("open")?,
            error: row.get("error")?,
            undo_errors: row.get("undo_errors")?,
            failed_step: row.get("failed_step")?,
            parent: row.get("parent")?,
            parent_step: row.get("parent_step")?,
            is_awaited: row.get("awaited")?,
            depth: row.get("depth")?,
            priority: row.get("priority")?,
            meta: row.json("meta")?.unwrap_or_default(),
            result: None,
            pending: PendingRows::default(),
        })
    }
}

/// Locked instances, by their ids.
pub(super) type LockedInstances = BTreeMap<i64, LockedInstance>;

/// Those that exist.
pub(super) fn lock(tx: &mut Tx, ids: impl IntoIterator<Item = i64>) -> Result<LockedInstances> {
    let ids = BTreeSet::from_iter(ids).into_iter().map(|id| params![id]);
    let flows = tx.query_bulk(|sql| sql.lock_instances, ids, LockedInstance::from_row)?;
    Ok(flows.into_iter().map(|flow| (flow.id, flow)).collect())
}

/// Writes the entries, the messages and the notices that the instances hold in memory, so that queries find them.
pub(super) fn write_pending<'a>(tx: &mut Tx, flows: impl IntoIterator<Item = &'a mut LockedInstance>) -> Result<()> {
    let all = Vec::from_iter(flows.into_iter().map(|flow| (flow.id, std::mem::take(&mut flow.pending))));
    let mut history = Vec::new();
    let mut inbox = Vec::new();
    let now = tx.now;
    for (id, pending) in &all {
        for NewEntry { number, is_live, job, undo, entry } in &pending.history {
            let Entry { event, step, kind, until, deadline, data, error, .. } = entry;
            history.push(params![
                *id,
                *number,
                *is_live,
                now,
                event,
                step,
                kind,
                *until,
                *deadline,
                *job,
                secret(undo),
                secret(data),
                secret(error)
            ]);
        }
        for Message { number, at, name, is_answer, data, error } in &pending.inbox {
            inbox.push(params![*id, *number, *at, name, *is_answer, secret(data), secret(error)]);
        }
    }
    tx.execute_bulk(|sql| sql.add_history, history)?;
    tx.execute_bulk(|sql| sql.add_messages, inbox)?;
    enqueue(tx, all.iter().flat_map(|(_, pending)| &pending.notices))?;
    Ok(())
}

pub(super) fn store_all<'a>(tx: &mut Tx, flows: impl IntoIterator<Item = &'a mut LockedInstance>) -> Result<()> {
    let mut flows = Vec::from_iter(flows);
    write_pending(tx, flows.iter_mut().map(|flow| &mut **flow))?;
    let watchers = Vec::from_iter(
        flows.iter().map(|flow| if flow.watchers.is_empty() { None } else { Some(to_json(&flow.watchers)) }),
    );
    let now = tx.now;
    let rows = flows.iter().zip(&watchers).map(|(flow, watchers)| {
        params![
            flow.id,
            flow.state.as_str(),
            flow.ending.map(InstanceState::as_str),
            flow.job,
            flow.undoing,
            flow.entries,
            flow.received,
            flow.last_save,
            flow.has_steps,
            &flow.refused_by,
            flow.moved_at,
            if flow.state.is_finished() { Some(now) } else { None },
            secret(watchers),
            &flow.open,
            secret(&flow.error),
            secret(&flow.undo_errors),
            &flow.failed_step,
            secret(&flow.result)
        ]
    });
    tx.execute_bulk(|sql| sql.save_instances, rows)
}

/// Gives each instance a new job in place of one that has finished.
pub(super) fn renew_jobs(tx: &mut Tx, flows: &mut [&mut LockedInstance]) -> Result<()> {
    let ids = flows.iter().map(|flow| params![flow.id]);
    let inputs = tx.query_each(sql!("SELECT input FROM workflows WHERE id = $1"), ids, Json::from_row)?;
    let jobs = Vec::from_iter(flows.iter().zip(inputs).map(|(flow, input)| {
        let mut job = protocol::Job { priority: flow.priority, ..protocol::Job::new(&flow.name, input.0) };
        job.inherit(&flow.meta);
        (job, flow.links())
    }));
    let enqueued = enqueue_linked(tx, jobs.iter().map(|(job, links)| (job, *links)))?;
    for (flow, job) in flows.iter_mut().zip(enqueued) {
        flow.job = job.id;
        flow.has_steps = false;
    }
    Ok(())
}

impl LockedInstance {
    pub fn by_id(tx: &mut Tx, id: i64) -> Result<Option<Self>> {
        Ok(lock(tx, [id])?.remove(&id))
    }

    pub fn by_key(tx: &mut Tx, name: &str, key: &str) -> Result<Self> {
        Self::by_keys(tx, [(name, key)])?.pop().ok_or_else(|| no_such_instance(name, key))
    }

    /// Those that exist. Takes names and keys.
    pub fn by_keys<'a>(tx: &mut Tx, keys: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Vec<Self>> {
        let sql = sql!(
            "SELECT id, name, key, state, ending, job, undoing, entries, received, last_save, has_steps, refused_by,
                 moved_at, watchers, open, error, undo_errors, failed_step, parent, parent_step, awaited,
                 depth, priority, meta
             FROM workflows WHERE name = $1 AND key = $2";
            "FOR UPDATE"
        );
        tx.query_each(sql, keys.into_iter().map(|(name, key)| params![name, key]), Self::from_row)
    }

    pub fn store(&mut self, tx: &mut Tx) -> Result<()> {
        store_all(tx, [self])
    }

    pub fn whole_error(&self) -> Option<String> {
        instance_error(self.error.as_deref(), self.undo_errors.as_deref())
    }

    pub fn refusal(&self, rule: &str) -> Error {
        super::summary::refusal(&self.name, &self.key, self.state, rule)
    }

    /// Whether it may be waiting for a call, a child or a batch.
    pub fn awaits_jobs(&self) -> bool {
        let Some(open) = &self.open else { return false };
        let Ok(open) = serde_json::from_str::<Vec<Open>>(open) else { return true };
        open.iter().any(|step| kind::awaits_jobs(&step.kind))
    }

    /// An instance that is cancelled takes them until its run is over, since it must still compensate what has
    /// succeeded by then.
    pub fn takes_answers(&self) -> bool {
        !self.state.is_finished() && self.undoing.is_none()
    }

    /// It runs again, as if it had never ended.
    pub fn reopen(&mut self) {
        self.state = InstanceState::Running;
        self.ending = None;
        self.error = None;
        self.failed_step = None;
        self.undo_errors = None;
        self.refused_by = None;
    }

    /// Adds to the history, and makes the notices. Replay reads only the entries that are live.
    pub fn record(&mut self, now: i64, entry: &Entry, is_live: bool, job: Option<JobId>) {
        self.entries += 1;
        if !WITHOUT_PROGRESS.contains(&entry.event.as_str()) {
            self.moved_at = now;
        }
        if !WITHOUT_NOTICE.contains(&entry.event.as_str()) && entry.kind.as_deref() != Some(kind::PATCH) {
            let notices = Vec::from_iter(self.watchers.iter().map(|watcher| self.notice(watcher, entry)));
            self.pending.notices.extend(notices);
        }
        let Entry { event, step, kind, data, error, until, deadline, undo, .. } = entry;
        let entry = Entry {
            kind: kind.clone(),
            data: data.clone(),
            error: error.clone(),
            until: *until,
            deadline: *deadline,
            ..Entry::new(event, step.as_deref())
        };
        let undo = undo.as_ref().map(to_json);
        self.pending.history.push(NewEntry { number: self.entries, is_live, job, undo, entry });
    }

    /// Records what the store itself did, which replay has no use for.
    pub fn note(&mut self, now: i64, event: &str, step: Option<&str>, error: Option<&str>, job: Option<JobId>) {
        self.record(now, &Entry { error: error.map(Into::into), ..Entry::new(event, step) }, false, job);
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

    /// For a job of whose end the instance hears.
    pub fn links(&self) -> Links<'static> {
        Links { workflow: Some(self.id), ..Links::default() }
    }

    pub fn input(&self, tx: &mut Tx) -> Result<Json> {
        let input = tx.first(sql!("SELECT input FROM workflows WHERE id = $1"), &params![self.id])?;
        input.ok_or_else(|| no_such_instance(&self.name, &self.key))
    }

    /// Begins a new history, with no watchers. `forget_past` must follow, once the instance is stored.
    pub fn begin_again(&mut self, now: i64) {
        self.reopen();
        self.open = None;
        self.watchers.clear();
        // It is live, so that a run which a host has kept in memory finds out.
        self.record(now, &Entry::new(event::RESTARTED, None), true, None);
    }

    /// Removes all that came before the latest entry, and forgets the children. The signals that wait stay.
    pub fn forget_past(&self, tx: &mut Tx, input: &str) -> Result<()> {
        self.drop_answers(tx, None)?;
        tx.execute(sql!("UPDATE workflows SET parent = NULL WHERE parent = $1"), &params![self.id])?;
        tx.execute(sql!("DELETE FROM history WHERE workflow = $1 AND number < $2"), &params![self.id, self.entries])?;
        tx.execute(
            sql!("UPDATE workflows SET input = $2, result = NULL WHERE id = $1"),
            &params![self.id, secret(input)],
        )
    }

    /// The end of a step's call, child or batch.
    pub fn deliver_answer(&mut self, tx: &mut Tx, step: &str, data: &str, error: Option<&str>) {
        self.deliver(tx, step, true, data, error);
    }

    pub fn deliver_signal(&mut self, tx: &mut Tx, name: &str, data: &str) {
        self.deliver(tx, name, false, data, None);
    }

    fn deliver(&mut self, tx: &mut Tx, name: &str, is_answer: bool, data: &str, error: Option<&str>) {
        self.received += 1;
        let name = name.into();
        let data = data.into();
        let error = error.map(Into::into);
        self.pending.inbox.push(Message { number: self.received, at: tx.now, name, is_answer, data, error });
        if self.state == InstanceState::Waiting {
            self.state = InstanceState::Running;
            promotion::wake_soon(tx, self.job);
        }
    }

    /// Those of one step, or of all.
    pub fn drop_answers(&self, tx: &mut Tx, step: Option<&str>) -> Result<()> {
        let sql = sql!("DELETE FROM inbox WHERE workflow = $1 AND is_answer = 1 AND name = coalesce($2, name)");
        tx.execute(sql, &params![self.id, step])
    }
}

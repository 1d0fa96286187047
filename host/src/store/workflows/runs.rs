//! What a run of an instance reads and saves.

use workrole_plugin::__private::protocol::workflow::{Entry, Halt, Journal, Mail, Save, event};

use super::{children, instance::Flow};
use crate::{
    Error, InstanceState, JobId, Json, Result, WorkInfo,
    store::{
        db::{FromRow, NEVER, Row, params, sql, to_json},
        queue::{
            Tx, alerts,
            locks::LockedJob,
            transitions::{self, Change},
        },
        types::Failure,
    },
};

impl FromRow for Entry {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            at: row.get("at")?,
            event: row.get("event")?,
            step: row.get("step")?,
            kind: row.get("kind")?,
            until: row.get("until")?,
            deadline: row.get("deadline")?,
            data: row.get("data")?,
            error: row.get("error")?,
            ..Self::default()
        })
    }
}

impl FromRow for Mail {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            number: row.get("number")?,
            at: row.get("at")?,
            name: row.get("name")?,
            is_answer: row.get("is_answer")?,
            data: row.get::<Json>("data")?.0,
            error: row.get("error")?,
        })
    }
}

/// Of the instance that this job runs. A call or a compensation is tied to an instance too, and must not be mistaken
/// for it.
pub(in crate::store) fn journal(tx: &mut Tx, job: JobId, work: &WorkInfo) -> Result<Journal> {
    // The count is read first: a message that comes after it wakes the instance again, whether or not it is seen below.
    let sql = sql!(
        "SELECT id, key, received, ending FROM workflows
               WHERE id = (SELECT workflow FROM jobs WHERE id = $1) AND job = $1"
    );
    let stray =
        || Error::conflict(format!("{:?} is a workflow and takes no jobs or calls; use `workflow start`", work.name));
    let mut found = tx.query(sql, &params![job], |row| {
        Ok((row.get("id")?, row.get("key")?, row.get("received")?, row.get("ending")?))
    })?;
    let (instance, key, mails, ending): (i64, _, i64, Option<InstanceState>) = found.pop().ok_or_else(stray)?;
    let sql = sql!(
        "SELECT at, event, step, kind, until, deadline, data, error FROM history
               WHERE workflow = $1 AND live = 1 ORDER BY number"
    );
    let history = tx.all(sql, &params![instance])?;
    let sql = sql!(
        "SELECT number, at, name, is_answer, data, error FROM inbox WHERE workflow = $1 AND number <= $2
               ORDER BY number"
    );
    let (inbox, closing) = (tx.all(sql, &params![instance, mails])?, ending.is_some());
    Ok(Journal { key, now: tx.now, attempts: work.attempts, backoff: work.backoff_ms, history, inbox, mails, closing })
}

pub(in crate::store) fn save(tx: &mut Tx, instance: i64, save: &Save) -> Result<()> {
    let Some(mut flow) = Flow::by_id(tx, instance)? else { return Ok(()) };
    if flow.received > save.mails {
        refuse_to_drop_answers(tx, instance, save)?;
    }
    if save.is_progress() && save.halt.is_none() {
        tx.execute(sql!("UPDATE attempts SET used = 0 WHERE job = $1 AND used > 0"), &params![flow.job])?;
    }
    for (index, entry) in save.entries.iter().enumerate() {
        flow.watch(save.watchers.iter().filter(|watcher| watcher.skip <= index));
        match entry.event.as_str() {
            // Replay must not slow down as these pile up. It needs a step's first entry, its failures and its latest.
            event::REMINDED | event::RETRYING => {
                let sql = sql!("UPDATE history SET live = 0 WHERE workflow = $1 AND live = 1 AND step = $2 AND error IS NULL
                           AND number > (SELECT min(number) FROM history WHERE workflow = $1 AND live = 1 AND step = $2)");
                tx.execute(sql, &params![flow.id, &entry.step])?;
            }
            // A step fails with its kind only where its batch could not be filled.
            event::FAILED if entry.kind.is_some() => flow.withdraw(tx, entry.step.as_deref())?,
            event::TIMED_OUT | event::CANCELLED if entry.step.is_some() => {
                flow.withdraw(tx, entry.step.as_deref())?;
                flow.drop_answers(tx, entry.step.as_deref())?;
            }
            _ => {}
        }
        let job = entry.call.as_ref().map(|call| flow.enqueue(tx, call)).transpose()?;
        flow.record(tx, entry, entry.event != event::REJECTED, job)?;
        let step = entry.step.as_deref().unwrap_or_default();
        entry.child.iter().try_for_each(|child| children::start(tx, &mut flow, step, child))?;
        entry.members.iter().try_for_each(|jobs| children::add_members(tx, &flow, step, &entry.event, jobs))?;
    }
    flow.watch(&save.watchers);
    let sql = sql!("DELETE FROM inbox WHERE workflow = $1 AND number = $2");
    tx.execute_each(sql, save.consumed.iter().map(|number| params![flow.id, *number]))?;
    tx.execute(sql!("UPDATE workflows SET open = $2 WHERE id = $1"), &params![flow.id, &to_json(&save.open)])?;
    if flow.ending.is_none() && save.halt.is_none() {
        (flow.state, flow.error) = (InstanceState::Running, None);
    }
    flow.store(tx)
}

/// Only the workflow's code knows how to compensate a call, so it must have seen a success before it gives the call up.
fn refuse_to_drop_answers(tx: &mut Tx, instance: i64, save: &Save) -> Result<()> {
    let ends_all = matches!(save.halt, Some(Halt::TimedOut { .. } | Halt::Failed { .. }));
    let cut = save.entries.iter().filter(|entry| [event::TIMED_OUT, event::CANCELLED].contains(&entry.event.as_str()));
    let sql = sql!("SELECT name FROM inbox WHERE workflow = $1 AND number > $2 AND is_answer = 1 AND error IS NULL");
    for step in tx.all::<Option<String>>(sql, &params![instance, save.mails])? {
        if ends_all || cut.clone().any(|entry| entry.step == step) {
            return Err(Error::conflict("a call was answered during this run"));
        }
    }
    Ok(())
}

/// Ends a run whose last save is made: the job waits, or ends and takes the instance with it.
pub(in crate::store) fn halt(tx: &mut Tx, job: LockedJob, save: &Save, result: &str) -> Result<()> {
    let flow = job.workflow.map(|instance| Flow::by_id(tx, instance)).transpose()?.flatten();
    let flow = flow.filter(|flow| flow.ending.is_none());
    let (Some(mut flow), Some(halt), false) = (flow, &save.halt, job.is_stopping()) else {
        return transitions::apply(tx, [(job, Change::Cancelled(None))]);
    };
    let until = match halt {
        Halt::Done => return transitions::apply(tx, [(job, Change::Done(result))]),
        Halt::Failed { error, step } => {
            flow.failed_step.clone_from(step);
            flow.store(tx)?;
            let failure = Failure { error: error.clone(), retry_in: None, own_process: false, compensate: None };
            return transitions::apply(tx, [(job, Change::Failed(&failure))]);
        }
        Halt::TimedOut { error } => {
            (flow.ending, flow.error) = (Some(InstanceState::TimedOut), Some(error.clone()));
            flow.store(tx)?;
            alerts::note_timeout(tx, job.id);
            return transitions::apply(tx, [(job, Change::Cancelled(Some(error)))]);
        }
        // The same job goes on, so that nothing piles up.
        Halt::Restart { input } => {
            let input = input.get();
            flow.begin_again(tx, input)?;
            tx.execute(
                sql!("UPDATE jobs SET size = $2, payload = $3 WHERE id = $1"),
                &params![job.id, input.len(), input],
            )?;
            tx.execute(sql!("DELETE FROM errors WHERE job = $1"), &params![job.id])?;
            tx.now
        }
        Halt::Parked { error } => {
            if flow.error.as_ref() != Some(error) {
                flow.note(tx, event::PARKED, None, Some(error), None)?;
            }
            (flow.state, flow.error) = (InstanceState::Parked, Some(error.clone()));
            NEVER
        }
        Halt::Waiting { until, mails } => {
            let until = if flow.received > *mails { tx.now } else { until.unwrap_or(NEVER) };
            (flow.state, flow.error) =
                (if until > tx.now { InstanceState::Waiting } else { InstanceState::Running }, None);
            until.max(tx.now)
        }
    };
    flow.store(tx)?;
    transitions::apply(tx, [(job, Change::Suspended(until))])
}

//! What a run of an instance reads and saves.

use workrole_plugin::__private::protocol::{
    Effects,
    workflow::{Entry, Halt, Journal, Mail, Save, event},
};

use super::Locked;
use crate::{
    Error, InstanceState, JobId, Json, Result, WorkInfo,
    store::{
        NEVER, Tx,
        driver::{Row, params},
        jobs,
        outcomes::{self, Ending, Failure},
        tx::to_json,
    },
};

/// The instance that a job of the workflow `name` runs. A call or a compensation is tied to an instance too, and must
/// not be mistaken for it.
pub(crate) fn run_by(tx: &mut Tx, job: JobId, name: &str) -> Result<i64> {
    let sql = "SELECT id FROM workflows WHERE id = (SELECT workflow FROM jobs WHERE id = $1) AND job = $1";
    let stray = || Error::conflict(format!("{name:?} is a workflow and takes no jobs or calls; use `workflow start`"));
    tx.int(sql, params![job])?.ok_or_else(stray)
}

pub(crate) fn journal(tx: &mut Tx, instance: i64, work: &WorkInfo) -> Result<Journal> {
    // The count is read first: mail that comes after it wakes the instance again, whether or not it is seen below.
    let row = tx.row("SELECT key, mails, ending FROM workflows WHERE id = $1", params![instance])?;
    let mut row = row.ok_or_else(|| Error::not_found("the workflow instance is gone"))?;
    let (key, mails, closing) = (row.text(), row.int(), row.maybe_text().is_some());
    let sql = "SELECT at, event, step, kind, until, deadline, data, error FROM history
               WHERE workflow = $1 AND live = 1 ORDER BY number";
    let entry = |mut row: Row| Entry {
        at: row.int(),
        event: row.text(),
        step: row.maybe_text(),
        kind: row.maybe_text(),
        until: row.maybe_int(),
        deadline: row.maybe_int(),
        data: row.maybe_text(),
        error: row.maybe_text(),
        ..Entry::default()
    };
    let history = tx.rows(sql, params![instance])?.into_iter().map(entry).collect();
    let sql = "SELECT number, at, name, is_answer, data, error FROM mail WHERE workflow = $1 AND number <= $2 ORDER BY number";
    let mail = |mut row: Row| Mail {
        number: row.int(),
        at: row.int(),
        name: row.text(),
        is_answer: row.flag(),
        data: Json::stored(row.text()).0,
        error: row.maybe_text(),
    };
    let inbox = tx.rows(sql, params![instance, mails])?.into_iter().map(mail).collect();
    Ok(Journal { key, now: tx.now, attempts: work.attempts, backoff: work.backoff_ms, history, inbox, mails, closing })
}

pub(in crate::store) fn save(tx: &mut Tx, instance: i64, save: &Save) -> Result<()> {
    let Some(mut flow) = Locked::by_id(tx, instance)? else { return Ok(()) };
    if flow.mails > save.mails {
        refuse_to_drop_answers(tx, instance, save)?;
    }
    if save.is_progress() && save.halt.is_none() {
        tx.execute("UPDATE jobs SET attempts = 0 WHERE id = $1 AND attempts > 0", params![flow.job])?;
    }
    for (index, entry) in save.entries.iter().enumerate() {
        flow.watch(save.watchers.iter().filter(|watcher| watcher.skip <= index));
        match entry.event.as_str() {
            // Replay must not slow down as these pile up. It needs a step's first entry, its failures and its latest.
            event::REMINDED | event::RETRYING => {
                let sql = "UPDATE history SET live = 0 WHERE workflow = $1 AND live = 1 AND step = $2 AND error IS NULL
                           AND number > (SELECT min(number) FROM history WHERE workflow = $1 AND live = 1 AND step = $2)";
                tx.execute(sql, params![flow.id, &entry.step])?;
            }
            event::TIMED_OUT | event::CANCELLED if entry.step.is_some() => {
                flow.withdraw(tx, entry.step.as_deref())?;
                flow.drop_answers(tx, entry.step.as_deref())?;
            }
            _ => {}
        }
        let job = entry.call.as_ref().map(|call| flow.enqueue(tx, call)).transpose()?;
        flow.record(tx, entry, entry.event != event::REJECTED, job)?;
    }
    flow.watch(&save.watchers);
    if !save.consumed.is_empty() {
        tx.execute("DELETE FROM mail WHERE workflow = $1 AND number = ANY($2)", params![flow.id, &save.consumed])?;
    }
    tx.execute("UPDATE workflows SET open = $2 WHERE id = $1", params![flow.id, &to_json(&save.open)])?;
    if flow.ending.is_none() && save.halt.is_none() {
        (flow.state, flow.error) = (InstanceState::Running, None);
    }
    flow.store(tx)
}

/// Only the workflow's code knows how to compensate a call, so it must have seen a success before it gives the call up.
fn refuse_to_drop_answers(tx: &mut Tx, instance: i64, save: &Save) -> Result<()> {
    let ends_all = matches!(save.halt, Some(Halt::TimedOut { .. } | Halt::Failed { .. }));
    let cut = save.entries.iter().filter(|entry| [event::TIMED_OUT, event::CANCELLED].contains(&entry.event.as_str()));
    let sql = "SELECT name FROM mail WHERE workflow = $1 AND number > $2 AND is_answer = 1 AND error IS NULL";
    for step in tx.rows(sql, params![instance, save.mails])?.iter_mut().map(Row::maybe_text) {
        if ends_all || cut.clone().any(|entry| entry.step == step) {
            return Err(Error::conflict("a call was answered during this run"));
        }
    }
    Ok(())
}

/// Ends a run whose last save is made: the job waits, or ends and takes the instance with it.
pub(in crate::store) fn halt(tx: &mut Tx, job: &jobs::Locked, effects: &Effects, result: &str) -> Result<()> {
    let flow = job.workflow.map(|instance| Locked::by_id(tx, instance)).transpose()?.flatten();
    let flow = flow.filter(|flow| flow.ending.is_none());
    let halt = effects.workflow.as_ref().and_then(|save| save.halt.as_ref());
    let (Some(mut flow), Some(halt), false) = (flow, halt, job.stop) else {
        return outcomes::end(tx, job, Ending::Cancelled(None));
    };
    let until = match halt {
        Halt::Done => return outcomes::end(tx, job, Ending::Done(result)),
        Halt::Failed { error } => {
            let failure = Failure { error: error.clone(), retry_in: None, apart: false, compensate: None };
            return outcomes::fail(tx, job, &failure);
        }
        Halt::TimedOut { error } => {
            (flow.ending, flow.error) = (Some(InstanceState::TimedOut), Some(error.clone()));
            flow.store(tx)?;
            return outcomes::end(tx, job, Ending::Cancelled(Some(error)));
        }
        Halt::Parked { error } => {
            if flow.error.as_ref() != Some(error) {
                flow.note(tx, event::PARKED, None, Some(error), None)?;
            }
            (flow.state, flow.error) = (InstanceState::Parked, Some(error.clone()));
            NEVER
        }
        Halt::Waiting { until, mails } => {
            let until = if flow.mails > *mails { tx.now } else { until.unwrap_or(NEVER) };
            (flow.state, flow.error) =
                (if until > tx.now { InstanceState::Waiting } else { InstanceState::Running }, None);
            until.max(tx.now)
        }
    };
    flow.store(tx)?;
    tx.execute(
        "UPDATE jobs SET attempts = 0, interruptions = 0, strikes = 0, error = NULL WHERE id = $1",
        params![job.id],
    )?;
    jobs::reschedule(tx, job, until)
}

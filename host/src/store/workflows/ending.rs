//! How an instance ends. Compensations are saved jobs, so they run even for a parked instance.

use workrole_plugin::{
    __private::{
        limits,
        protocol::{self, workflow::event},
    },
    JobId,
};

use super::instance::{Flow, answer};
use crate::{
    Error, InstanceState, Result,
    store::{
        db::{params, sql, unreadable},
        queue::{ForWorkflow, JobEnd, Tx},
    },
};

/// Tells instances of their jobs and batches that have ended in this transaction.
pub(in crate::store) fn hear_of_ends(tx: &mut Tx) -> Result<()> {
    while !tx.for_workflows.is_empty() {
        for news in std::mem::take(&mut tx.for_workflows) {
            match news {
                ForWorkflow::JobEnded { instance, job, end } => job_ended(tx, instance, job, &end)?,
                ForWorkflow::BatchEnded { instance, step, counts } => answer(tx, instance, &step, &counts, None)?,
            }
        }
    }
    Ok(())
}

/// One of the instance's jobs has finished: its own, a compensation, or a call.
fn job_ended(tx: &mut Tx, instance: i64, job: JobId, end: &JobEnd) -> Result<()> {
    let Some(mut flow) = Flow::by_id(tx, instance)? else { return Ok(()) };
    let (state, result, error) = match end {
        JobEnd::Done { result } => (InstanceState::Done, Some(&**result), None),
        JobEnd::Dead { error } => (InstanceState::Failed, None, Some(&**error)),
        JobEnd::Expired => (InstanceState::Cancelled, None, Some("the job has expired")),
        JobEnd::Cancelled => (InstanceState::Cancelled, None, Some("the job was cancelled")),
    };
    if job == flow.job {
        flow.withdraw(tx, None)?;
        tx.execute(sql!("UPDATE workflows SET result = $2, open = NULL WHERE id = $1"), &params![flow.id, result])?;
        if flow.ending.is_none() {
            flow.ending = Some(state);
            flow.error = error.filter(|_| state == InstanceState::Failed).map(Into::into);
        }
        if needs_last_run(tx, &flow)? {
            flow.restart(tx)?;
            flow.state = InstanceState::Compensating;
            flow.undoing = Some(flow.job);
        } else {
            flow.drop_answers(tx, None)?;
            unwind(tx, &mut flow, i64::MAX)?;
        }
        return flow.store(tx);
    }
    let sql = sql!("SELECT step FROM history WHERE workflow = $1 AND job = $2");
    let Some(step) = tx.first::<String>(sql, &params![flow.id, job])? else { return Ok(()) };
    if flow.undoing == Some(job) || is_compensation(tx, &flow, job)? {
        compensation_ended(tx, &mut flow, job, &step, error)?;
    } else if flow.ending.is_none() {
        flow.deliver(tx, &step, true, result.unwrap_or("null"), error)?;
    }
    flow.store(tx)
}

fn is_compensation(tx: &mut Tx, flow: &Flow, job: JobId) -> Result<bool> {
    let sql = sql!("SELECT 1 FROM history WHERE workflow = $1 AND job = $2 AND event = $3");
    Ok(flow.ending.is_some() && tx.exists(sql, &params![flow.id, job, event::COMPENSATING])?)
}

fn compensation_ended(tx: &mut Tx, flow: &mut Flow, job: JobId, step: &str, error: Option<&str>) -> Result<()> {
    let sql = sql!("SELECT number FROM history WHERE workflow = $1 AND live = 1 AND step = $2 AND undo IS NOT NULL");
    let undone = tx.first(sql, &params![flow.id, step])?;
    let undone = undone.ok_or_else(|| Error::failed(format!("the history has lost the step {step:?}; restore it")))?;
    let event = if error.is_some() { event::COMPENSATION_FAILED } else { event::COMPENSATED };
    flow.note(tx, event, Some(step), error, Some(job))?;
    if error.is_none() {
        // The step's effect is gone, so a retry must run it again.
        flow.forget(tx, step)?;
    }
    if error.is_some() || flow.undo_errors.is_some() {
        flow.undo_errors = undo_errors(tx, flow)?;
    }
    if flow.undoing == Some(job) {
        unwind(tx, flow, undone)?;
    }
    Ok(())
}

/// Names each step that is still in effect, and whose compensation has failed when it last ended.
fn undo_errors(tx: &mut Tx, flow: &Flow) -> Result<Option<String>> {
    let sql = sql!(
        "SELECT step, error FROM history AS failure
         WHERE workflow = $1 AND job IS NOT NULL AND event = $2
             AND EXISTS (SELECT 1 FROM history WHERE workflow = $1 AND live = 1 AND step = failure.step
                         AND undo IS NOT NULL AND number < failure.number)
         ORDER BY number + 0"
    );
    let mut failures = Vec::<(String, String)>::new();
    tx.query(sql, &params![flow.id, event::COMPENSATION_FAILED], |row| {
        let step = row.get("step")?;
        failures.retain(|(earlier, _)| *earlier != step);
        failures.push((step, row.get("error")?));
        Ok(())
    })?;
    let notes =
        Vec::from_iter(failures.iter().map(|(step, error)| format!("the compensation of {step:?} failed: {error}")));
    Ok((!notes.is_empty()).then(|| notes.join("; ")))
}

/// Of the finished jobs of an instance, only a compensation that is still needed can be run again by itself.
pub(in crate::store) fn allow_retry(tx: &mut Tx, instance: i64, job: JobId) -> Result<()> {
    let sql = sql!(
        "SELECT 1 FROM history AS failure
         WHERE workflow = $1 AND job = $2 AND event = $3
             AND EXISTS (SELECT 1 FROM history WHERE workflow = $1 AND live = 1 AND step = failure.step
                         AND undo IS NOT NULL AND number < failure.number)
             AND NOT EXISTS (SELECT 1 FROM history WHERE workflow = $1 AND number > failure.number AND job <> $2
                             AND step = failure.step)"
    );
    let has_ended = Flow::by_id(tx, instance)?.is_some_and(|flow| flow.state.is_finished());
    if has_ended && tx.exists(sql, &params![instance, job, event::COMPENSATION_FAILED])? {
        return Ok(());
    }
    Err(Error::conflict(format!("job {job} belongs to a workflow; use `workflow retry` on its instance")))
}

/// A call that succeeded just before a cancel must be compensated too, and only the workflow's code knows how.
fn needs_last_run(tx: &mut Tx, flow: &Flow) -> Result<bool> {
    let sql = sql!("SELECT 1 FROM inbox WHERE workflow = $1 AND is_answer = 1 AND error IS NULL LIMIT 1");
    let is_first_end = flow.ending == Some(InstanceState::Cancelled) && flow.undoing.is_none();
    Ok(is_first_end && tx.exists(sql, &params![flow.id])?)
}

/// Starts the latest compensation before this entry of the history, or else ends the instance.
pub(super) fn unwind(tx: &mut Tx, flow: &mut Flow, before: i64) -> Result<()> {
    let ending = flow.ending.unwrap_or(InstanceState::Failed);
    let sql = sql!(
        "SELECT step, undo FROM history WHERE workflow = $1 AND live = 1 AND undo IS NOT NULL AND number < $2
         ORDER BY number DESC LIMIT 1"
    );
    let mut next: Vec<(String, protocol::Job)> = Vec::new();
    if ending != InstanceState::Done {
        next = tx.query(sql, &params![flow.id, before], |row| {
            Ok((row.get("step")?, row.json("undo")?.ok_or_else(|| unreadable("undo"))?))
        })?;
    }
    if let Some((step, undo)) = next.pop() {
        flow.state = InstanceState::Compensating;
        flow.undoing = Some(flow.enqueue(tx, &undo)?);
        return flow.note(tx, event::COMPENSATING, Some(&step), None, flow.undoing);
    }
    flow.state = ending;
    flow.undoing = None;
    let error = flow.whole_error();
    flow.note(tx, ending.as_str(), None, error.as_deref(), None)?;
    tell_parent(tx, flow)
}

/// Once, however often the child is retried by hand.
fn tell_parent(tx: &mut Tx, flow: &Flow) -> Result<()> {
    let Some((parent, step)) = flow.parent.zip(flow.parent_step.as_ref()) else { return Ok(()) };
    let sql = sql!("UPDATE workflows SET awaited = 0 WHERE id = $1 AND awaited = 1 RETURNING result");
    let Some(result) = tx.first::<Option<String>>(sql, &params![flow.id])? else { return Ok(()) };
    let error = flow.whole_error().map_or(String::new(), |error| format!(": {error}"));
    let error =
        (flow.state != InstanceState::Done).then(|| format!("the child {:?} ended {}{error}", flow.key, flow.state));
    answer(tx, parent, step, result.as_deref().unwrap_or("null"), error.as_deref().map(limits::storable).as_deref())
}

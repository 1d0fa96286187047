//! What a client does to jobs once they are enqueued: cancel, retry and delete.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use super::audit::Actor;
pub(crate) use crate::store::queue::removal::clear_traces;
use crate::{
    Error, JobState, Result,
    store::{
        db::{no_such_job, params, sql},
        queue::{
            Tx, keys,
            locks::{self, LockedJob},
            removal,
            transitions::{self, Change},
        },
        rules::retries::{self, JobRefusal},
        workflows,
    },
};

fn lock(tx: &mut Tx, id: JobId) -> Result<LockedJob> {
    locks::lock(tx, &[id])?.pop().ok_or_else(|| no_such_job(id))
}

/// Locks a job, and gives its state. It refuses one that has left the state for which an action was meant.
pub(crate) fn expect(tx: &mut Tx, id: JobId, expected: Option<JobState>) -> Result<JobState> {
    let job = lock(tx, id)?;
    let state = if job.state == JobState::Scheduled { tx.state_at(job.attempts.run_at) } else { job.state };
    match expected.filter(|expected| *expected != state) {
        Some(expected) => {
            Err(Error::conflict(format!("job {id} is {state} now, and not {expected}, so nothing was done")))
        }
        None => Ok(state),
    }
}

/// False if it was cancelled already, or asked to stop.
pub(crate) fn cancel(tx: &mut Tx, id: JobId) -> Result<bool> {
    let job = lock(tx, id)?;
    if matches!(job.state, JobState::Done | JobState::Dead) {
        return Err(Error::conflict(format!("job {id} is {}; only an unfinished job can be cancelled", job.state)));
    }
    let change = job.cancel(None);
    let has_changed = change.is_some();
    transitions::apply(tx, change)?;
    Ok(has_changed)
}

/// For jobs that this transaction has cancelled.
pub(crate) fn name_canceller(tx: &mut Tx, jobs: impl IntoIterator<Item = JobId>, actor: Option<&Actor>) -> Result<()> {
    let Some(actor) = actor else { return Ok(()) };
    let sql = sql!(
        "INSERT INTO attempts (job, cancelled_by) VALUES ($1, $2) ON CONFLICT (job) DO UPDATE SET cancelled_by = $2"
    );
    tx.execute_each(sql, jobs.into_iter().map(|job| params![job, &actor.who]))
}

/// Gives the number of jobs that it has cancelled or asked to stop.
pub(crate) fn cancel_by_key(tx: &mut Tx, queue: &str, key: &str, actor: Option<&Actor>) -> Result<usize> {
    let jobs = keys::cancel(tx, (queue, key))?;
    name_canceller(tx, jobs.iter().copied(), actor)?;
    Ok(jobs.len())
}

/// Takes the jobs that it has dealt with out of `ids`, and gives the number that it has cancelled or asked to stop.
pub(crate) fn cancel_all(tx: &mut Tx, ids: &mut Vec<JobId>, actor: Option<&Actor>) -> Result<usize> {
    let changes = locks::lock_unfinished(tx, &std::mem::take(ids))?.into_iter().filter_map(|job| job.cancel(None));
    // Each job of a workflow takes round trips of its own.
    let (mut linked, plain): (Vec<_>, Vec<_>) = changes.partition(|(job, _)| job.workflow.is_some());
    let mut cancelled = Vec::from_iter(plain.iter().map(|(job, _)| job.id));
    transitions::apply(tx, plain)?;
    while let Some((job, _)) = linked.pop() {
        // The end of another may have changed it.
        let change = locks::lock_unfinished(tx, &[job.id])?.pop().and_then(|job| job.cancel(None));
        transitions::apply(tx, change)?;
        workflows::notify_instances(tx)?;
        cancelled.push(job.id);
        if tx.is_late() {
            break;
        }
    }
    ids.extend(linked.iter().map(|(job, _)| job.id));
    let count = cancelled.len();
    name_canceller(tx, cancelled, actor)?;
    Ok(count)
}

/// Empties `ids`, and gives the number of those that had finished.
pub(crate) fn delete_all(tx: &mut Tx, ids: &mut Vec<JobId>) -> Result<usize> {
    removal::erase(tx, &std::mem::take(ids))
}

/// Makes a job ready now. A finished one gets its attempts back, and keeps its errors.
pub(crate) fn retry(tx: &mut Tx, id: JobId) -> Result<()> {
    retry_each(tx, &[id])?.pop().ok_or_else(|| no_such_job(id))??;
    Ok(())
}

/// The same, without the steps that it has saved.
pub(crate) fn retry_afresh(tx: &mut Tx, id: JobId) -> Result<()> {
    if let Some(instance) = lock(tx, id)?.workflow
        && workflows::runs_instance(tx, instance, id)?
    {
        return Err(Error::conflict(format!("job {id} runs an instance; `workflow fork` runs that again from a step")));
    }
    retry(tx, id)?;
    workflows::drop_steps(tx, &[id])
}

/// Empties `ids`, and gives the number of jobs that it has made ready.
pub(crate) fn retry_all(tx: &mut Tx, ids: &mut Vec<JobId>) -> Result<usize> {
    Ok(retry_each(tx, &std::mem::take(ids))?.iter().filter(|retried| matches!(retried, Ok(true))).count())
}

/// Says for each job that exists whether it was changed, or why it may not be.
fn retry_each(tx: &mut Tx, ids: &[JobId]) -> Result<Vec<Result<bool>>> {
    let jobs = locks::lock(tx, ids)?;
    let finished = jobs.iter().filter(|job| job.state.is_finished());
    let mut holders = keys::holders(tx, finished.clone().filter_map(LockedJob::queue_and_key))?;
    workflows::lock_instances(tx, finished.filter_map(|job| job.workflow))?;
    let idle = jobs.iter().filter(|job| retries::applies_to(job.state));
    let bars = retries::bars(tx, &Vec::from_iter(idle.map(|job| (job.id, job.state))))?;
    let mut decisions = Vec::new();
    let mut changes = Vec::new();
    // The newest gets a key that they share.
    for job in jobs.into_iter().rev() {
        match decide_retry(tx.now, &job, bars.get(&job.id), &mut holders) {
            Ok(change) => {
                decisions.push(Ok(change.is_some()));
                if let Some(change) = change {
                    changes.push((job, change));
                }
            }
            Err(refusal) => decisions.push(Err(refusal)),
        }
    }
    let cancelled = changes.iter().filter(|(job, _)| job.state == JobState::Cancelled).map(|(job, _)| params![job.id]);
    tx.execute_each(sql!("UPDATE attempts SET cancelled_by = NULL WHERE job = $1"), cancelled)?;
    transitions::apply(tx, changes)?;
    Ok(decisions)
}

/// `holders` gains the key of a job that is revived, so that no other in the same commit gets it.
fn decide_retry(
    now: i64,
    job: &LockedJob,
    refusal: Option<&JobRefusal>,
    holders: &mut BTreeMap<(String, String), JobId>,
) -> Result<Option<Change<'static>>> {
    let LockedJob { id, state, .. } = *job;
    let key_taken = |holder| format!("job {holder} now has the key of job {id}; let it finish or cancel it");
    let rule = match (refusal, state) {
        (Some(JobRefusal::Successor), _) => {
            format!("job {id} waits for the running job that has its key; cancel that one")
        }
        (Some(JobRefusal::InstanceWaits), _) => {
            format!("job {id} runs an instance that waits, and would only wait again; send it a signal")
        }
        (Some(JobRefusal::OfWorkflow), _) => {
            format!("job {id} belongs to a workflow; use `workflow retry` on its instance")
        }
        (Some(JobRefusal::KeyTaken(holder)), _) => key_taken(*holder),
        (None, JobState::Ready) => return Ok(None),
        (None, JobState::Scheduled) => return Ok(Some(Change::Due(now))),
        (None, JobState::Running | JobState::Done) => {
            format!("job {id} is {state}; only a dead, cancelled or scheduled job can be retried")
        }
        (None, JobState::Dead | JobState::Cancelled) => {
            let holder = match &job.key {
                Some(key) => *holders.entry((job.queue.to_string(), key.clone())).or_insert(id),
                None => id,
            };
            if holder == id {
                return Ok(Some(Change::Revived));
            }
            key_taken(holder)
        }
    };
    Err(Error::conflict(rule))
}

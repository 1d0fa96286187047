//! What a client does to jobs once they are enqueued: cancel, retry and delete.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

pub(crate) use crate::store::queue::removal::clear_traces;
use crate::{
    Error, JobState, Result,
    store::{
        db::{NEVER, no_such_job},
        queue::{
            Tx, keys,
            locks::{self, LockedJob},
            removal,
            transitions::{self, Change},
        },
        workflows,
    },
};

fn lock(tx: &mut Tx, id: JobId) -> Result<LockedJob> {
    locks::lock(tx, &[id])?.pop().ok_or_else(|| no_such_job(id))
}

/// Locks a job, and gives its state. It refuses one that has left the state for which an action was meant.
pub(crate) fn expect(tx: &mut Tx, id: JobId, meant: Option<JobState>) -> Result<JobState> {
    let job = lock(tx, id)?;
    let state = if job.state == JobState::Scheduled { tx.state_at(job.attempts.run_at) } else { job.state };
    match meant.filter(|meant| *meant != state) {
        Some(meant) => Err(Error::conflict(format!("job {id} is {state} now, and not {meant}, so nothing was done"))),
        None => Ok(state),
    }
}

pub(crate) fn cancel(tx: &mut Tx, id: JobId) -> Result<()> {
    let job = lock(tx, id)?;
    if matches!(job.state, JobState::Done | JobState::Dead) {
        return Err(Error::conflict(format!("job {id} is {}; only an unfinished job can be cancelled", job.state)));
    }
    transitions::apply(tx, job.cancel(None))
}

/// Gives the number of jobs that it has cancelled or asked to stop.
pub(crate) fn cancel_by_key(tx: &mut Tx, queue: &str, key: &str) -> Result<usize> {
    keys::cancel(tx, (queue, key)).map(|jobs| jobs.len())
}

/// Takes the jobs that it has dealt with out of `ids`, and gives the number that it has cancelled or asked to stop.
pub(crate) fn cancel_all(tx: &mut Tx, ids: &mut Vec<JobId>) -> Result<usize> {
    let changes = locks::lock_unfinished(tx, &std::mem::take(ids))?.into_iter().filter_map(|job| job.cancel(None));
    // Each job of a workflow takes round trips of its own.
    let (mut linked, plain): (Vec<_>, Vec<_>) = changes.partition(|(job, _)| job.workflow.is_some());
    let mut count = plain.len();
    transitions::apply(tx, plain)?;
    while let Some((job, _)) = linked.pop() {
        // The end of another may have changed it.
        let change = locks::lock_unfinished(tx, &[job.id])?.pop().and_then(|job| job.cancel(None));
        transitions::apply(tx, change)?;
        workflows::hear_of_ends(tx)?;
        count += 1;
        if tx.is_late() {
            break;
        }
    }
    ids.extend(linked.iter().map(|(job, _)| job.id));
    Ok(count)
}

/// Empties `ids`, and gives the number of those that had finished.
pub(crate) fn delete_all(tx: &mut Tx, ids: &mut Vec<JobId>) -> Result<usize> {
    removal::erase(tx, &std::mem::take(ids))
}

/// Makes a job ready now. A finished one gets its attempts back, and keeps its errors.
pub(crate) fn retry(tx: &mut Tx, id: JobId) -> Result<()> {
    retry_each(tx, &[id])?.pop().ok_or_else(|| no_such_job(id))?.map(drop)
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
    let mut holders = keys::holders(tx, finished.filter_map(LockedJob::queue_and_key))?;
    let idle = jobs.iter().filter(|job| job.state == JobState::Scheduled && job.attempts.used == 0);
    let idle = workflows::waiting_jobs(tx, &Vec::from_iter(idle.filter_map(|job| job.workflow)))?;
    let (mut decisions, mut changes) = (Vec::new(), Vec::new());
    // The newest gets a key that they share.
    for job in jobs.into_iter().rev() {
        match decide_retry(tx, &job, &idle, &mut holders) {
            Ok(change) => {
                decisions.push(Ok(change.is_some()));
                changes.extend(change.map(|change| (job, change)));
            }
            Err(error) if error.is_refusal() => decisions.push(Err(error)),
            Err(error) => return Err(error),
        }
    }
    transitions::apply(tx, changes).map(|()| decisions)
}

/// `idle` are the jobs that run instances which wait.
fn decide_retry(
    tx: &mut Tx,
    job: &LockedJob,
    idle: &[JobId],
    holders: &mut BTreeMap<(String, String), JobId>,
) -> Result<Option<Change<'static>>> {
    let LockedJob { id, state, .. } = *job;
    let rule = match state {
        JobState::Ready => return Ok(None),
        JobState::Scheduled if job.attempts.run_at == NEVER && job.key.is_some() => {
            format!("job {id} waits for the running job that has its key; cancel that one")
        }
        JobState::Scheduled if idle.contains(&id) => {
            format!("job {id} runs an instance that waits, and would only wait again; send it a signal")
        }
        JobState::Scheduled => return Ok(Some(Change::Due(tx.now))),
        JobState::Running | JobState::Done => {
            format!("job {id} is {state}; only a dead, cancelled or scheduled job can be retried")
        }
        JobState::Dead | JobState::Cancelled => {
            if let Some(instance) = job.workflow {
                workflows::allow_retry(tx, instance, id)?;
            }
            let holder = job.key.clone().map_or(id, |key| *holders.entry((job.queue.to_string(), key)).or_insert(id));
            if holder == id {
                return Ok(Some(Change::Revived));
            }
            format!("job {holder} now has the key of job {id}; let it finish or cancel it")
        }
    };
    Err(Error::conflict(rule))
}

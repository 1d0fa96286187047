//! Every way in which a job leaves its state, other than by falling due or being claimed.
//!
//! One function serves any number of jobs and any mix of changes, in a fixed number of statements.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use super::{
    Tx, batches, follow_ups, keys,
    locks::{Attempts, LockedJob},
};
use crate::{
    JobState, Result,
    store::{
        db::{Param, params, secret, sql, to_json},
        types::Failure,
    },
};

#[derive(Clone, Copy)]
pub(in crate::store) enum Change<'a> {
    Done(&'a str),
    Failed(&'a Failure),
    /// With the reason, if there is more to say than that someone asked.
    Cancelled(Option<&'a str>),
    /// No attempt could start in time.
    Expired,
    /// Asks its run to stop.
    Stop,
    /// Due at this time, with no attempt used.
    Due(i64),
    /// The same, with its attempts given back and its latest error forgotten: a workflow that waits.
    Suspended(i64),
    /// Ready as it was before its claim.
    HandedBack,
    /// The same, after its owner has died.
    Rescued,
    /// A finished job is ready again, with its attempts given back.
    Revived,
}

pub(in crate::store) type JobChange<'a> = (LockedJob, Change<'a>);

impl LockedJob {
    /// A running job keeps its claim, its key and its permits until its run has really ended.
    pub fn cancel(self, why: Option<&str>) -> Option<JobChange<'_>> {
        if self.state.is_finished() || self.is_stopping() {
            return None;
        }
        let change = if self.state == JobState::Running { Change::Stop } else { Change::Cancelled(why) };
        Some((self, change))
    }

    /// What becomes of a job whose run is over: a cancel beats any other change.
    pub fn unless_stopped(self, change: Change<'_>) -> JobChange<'_> {
        let change = if self.is_stopping() { Change::Cancelled(None) } else { change };
        (self, change)
    }
}

impl<'a> Change<'a> {
    /// Why the job is cancelled.
    pub(super) fn reason(self, job: &LockedJob) -> Option<&'a str> {
        match self {
            Self::Cancelled(why) => why,
            Self::Expired if job.caller.is_some() => Some("the request did not start before its caller's timeout"),
            Self::Expired => Some("it expired before an attempt could start"),
            _ => None,
        }
    }
}

/// A job with its change, and what it becomes.
pub(super) struct Move<'a> {
    pub job: &'a LockedJob,
    pub change: Change<'a>,
    pub to: JobState,
    attempts: Attempts,
}

impl Move<'_> {
    /// A call that nobody waits for any more has not expired, but been given up.
    pub fn has_expired(&self) -> bool {
        matches!(self.change, Change::Expired) && self.job.caller.is_none()
    }
}

/// Makes the changes, and all that follows from them. Each job may come once.
pub(in crate::store) fn apply<'a>(tx: &mut Tx, changes: impl IntoIterator<Item = JobChange<'a>>) -> Result<()> {
    let changes = Vec::from_iter(changes);
    let moves = Vec::from_iter(changes.iter().filter_map(|(job, change)| decide(tx, job, *change)));
    let stopped = changes.iter().filter(|(_, change)| matches!(change, Change::Stop));
    let stopped = Vec::from_iter(stopped.map(|(job, _)| job));
    tx.wake.jobs |= !stopped.is_empty();

    update_claims(tx, &moves, &stopped)?;
    remove_old_rows(tx, &moves)?;
    record_attempts(tx, &moves)?;
    add_new_rows(tx, &moves)?;
    for one in &moves {
        count(tx, one);
    }
    // A key's lock keeps a batch from beginning to await a job that ends, so the keys come first.
    keys::update(tx, &moves, &stopped)?;
    batches::count_awaited(tx, &moves)?;
    follow_ups::make(tx, &moves)
}

/// None for a job that stays where it is.
fn decide<'a>(tx: &Tx, job: &'a LockedJob, change: Change<'a>) -> Option<Move<'a>> {
    let mut attempts = job.attempts;
    if let Some(run) = job.run
        && !matches!(change, Change::HandedBack | Change::Expired)
    {
        attempts.started_at = Some(run.started_at);
    }
    let fresh = Attempts { used: 0, interruptions: 0, strikes: 0, ..attempts };
    let to = match change {
        Change::Stop => return None,
        Change::Done(_) => JobState::Done,
        Change::Cancelled(_) | Change::Expired => JobState::Cancelled,
        Change::HandedBack => JobState::Ready,
        Change::Failed(failure) => {
            let failures = attempts.failures + 1;
            let used = attempts.used.saturating_add(1);
            attempts = Attempts { used, failures, error: Some(failures), own_process: failure.own_process, ..fresh };
            match failure.retry_in {
                Some(delay) => {
                    attempts.run_at = tx.now.saturating_add(delay);
                    tx.state_at(attempts.run_at)
                }
                None => JobState::Dead,
            }
        }
        Change::Due(run_at) => {
            attempts.run_at = run_at;
            tx.state_at(run_at)
        }
        Change::Suspended(run_at) => {
            attempts = Attempts { run_at, error: None, ..fresh };
            tx.state_at(run_at)
        }
        Change::Rescued => {
            attempts.interruptions = attempts.interruptions.saturating_add(1);
            attempts.strikes += u32::from(job.is_sole_suspect());
            JobState::Ready
        }
        Change::Revived => {
            attempts = Attempts { run_at: tx.now, ..fresh };
            JobState::Ready
        }
    };
    Some(Move { job, change, to, attempts })
}

/// Takes the jobs that move out of their claims, and marks those that are to stop.
fn update_claims(tx: &mut Tx, moves: &[Move], stopped: &[&LockedJob]) -> Result<()> {
    let mut leaving = BTreeMap::<i64, Vec<JobId>>::new();
    for Move { job, .. } in moves {
        if let Some(run) = job.run {
            leaving.entry(run.token).or_default().push(job.id);
        }
    }
    for job in stopped {
        if let Some(claim) = job.run.and_then(|run| tx.claims.get_mut(&run.token)) {
            claim.stopping.push(job.id);
            leaving.entry(claim.token).or_default();
        }
    }

    let mut emptied = Vec::new();
    let mut changed = Vec::new();
    for (token, mut jobs) in leaving {
        let Some(claim) = tx.claims.get_mut(&token) else { continue };
        jobs.sort_unstable();
        claim.jobs.retain(|job| jobs.binary_search(job).is_err());
        claim.stopping.retain(|job| jobs.binary_search(job).is_err());
        if claim.jobs.is_empty() {
            emptied.push(params![token]);
        } else {
            let stopping = if claim.stopping.is_empty() { None } else { Some(to_json(&claim.stopping)) };
            changed.push((token, claim.jobs.len(), to_json(&claim.jobs), stopping));
        }
    }
    tx.db.change_jobs(|sql| sql.remove_claims, emptied)?;
    let changed = changed.iter().map(|(token, size, jobs, stopping)| params![*token, *size, jobs, stopping]);
    tx.db.change_jobs(|sql| sql.update_claims, changed)
}

/// Removes the tickets and outcomes that the jobs have had.
fn remove_old_rows(tx: &mut Tx, moves: &[Move]) -> Result<()> {
    let from = |is_there: fn(JobState) -> bool| moves.iter().map(|one| one.job).filter(move |job| is_there(job.state));
    let scheduled = from(|state| state == JobState::Scheduled).map(|job| params![job.id]);
    tx.db.change_jobs(|sql| sql.remove_scheduled, scheduled)?;
    tx.db.change_jobs(|sql| sql.remove_ready, from(|state| state == JobState::Ready).map(LockedJob::ticket))?;
    tx.db.change_jobs(|sql| sql.remove_outcomes, from(JobState::is_finished).map(|job| params![job.id, job.id]))?;
    let unlink = sql!(
        "UPDATE jobs SET caller = NULL, expires_at = NULL, max_attempts = NULL
         WHERE id = $1 AND (caller IS NOT NULL OR expires_at IS NOT NULL)"
    );
    tx.execute_each(unlink, from(JobState::is_finished).map(|job| params![job.id]))
}

fn record_attempts(tx: &mut Tx, moves: &[Move]) -> Result<()> {
    let now = tx.now;
    let mut attempts = Vec::new();
    let mut errors = Vec::new();
    for Move { job, change, attempts: new, .. } in moves {
        if matches!(change, Change::Done(_) | Change::Cancelled(_) | Change::Expired | Change::HandedBack) {
            continue;
        }
        let Attempts { used, interruptions, strikes, own_process, run_at, started_at, failures, error, .. } = *new;
        attempts.push(params![job.id, used, interruptions, strikes, own_process, run_at, started_at, failures, error]);
        if let Change::Failed(failure) = change {
            errors.push(params![job.id, failures, used, now, secret(&failure.error)]);
        }
    }
    tx.db.change_jobs(|sql| sql.save_attempts, attempts)?;
    // The followers of a job that was cancelled have had that as its next event, so its number is not used again.
    let revived = moves.iter().filter(|one| one.job.state == JobState::Cancelled).map(|one| params![one.job.id]);
    tx.execute_each(sql!("UPDATE attempts SET reports = reports + 1 WHERE job = $1"), revived)?;
    tx.db.change_jobs(|sql| sql.add_errors, errors)
}

/// Gives the jobs their new tickets and outcomes.
fn add_new_rows(tx: &mut Tx, moves: &[Move]) -> Result<()> {
    let now = tx.now;
    let mut ready = Vec::new();
    let mut scheduled = Vec::new();
    let mut outcomes = Vec::<[Param; 7]>::new();
    for Move { job, change, to, attempts } in moves {
        match to {
            JobState::Ready => ready.push(params![job.id]),
            JobState::Scheduled => scheduled.push(params![job.id, attempts.run_at, now]),
            _ => {
                let result = if let Change::Done(result) = change { Some(*result) } else { None };
                outcomes.push(params![
                    job.id,
                    &job.queue,
                    *to,
                    attempts.started_at,
                    now,
                    secret(result),
                    secret(change.reason(job))
                ]);
            }
        }
    }
    tx.db.change_jobs(|sql| sql.add_ready, ready)?;
    tx.db.change_jobs(|sql| sql.add_scheduled, scheduled)?;
    tx.db.change_jobs(|sql| sql.add_outcomes, outcomes)
}

/// Counts the move in its queue and its batch, and notes that its group has changed.
fn count(tx: &mut Tx, one: &Move) {
    let Move { job, change, to, .. } = *one;
    tx.count_move(&job.queue, job.state, to, 1);
    let counts = tx.counts(&job.queue);
    counts.successes += i64::from(to == JobState::Done);
    counts.failures += i64::from(matches!(change, Change::Failed(_)));
    counts.expired += i64::from(one.has_expired());
    counts.deaths += i64::from(to == JobState::Dead);
    if to == JobState::Dead {
        tx.unsettled.dead.push(job.id);
    }
    if let Some(batch) = job.batch {
        tx.unsettled.batches.entry(batch).or_default().count_move(job.state, to);
    }
    if let Some(group) = &job.group {
        tx.group_changed(&job.queue, group);
    }
    if matches!(change, Change::HandedBack) {
        tx.unsettled.groups.entry(job.queue.clone()).or_default().returned.push(job.group_name().into());
    }
}

/// Sends the replies of unfinished jobs to another caller, or to none.
pub(in crate::store) fn set_caller(tx: &mut Tx, jobs: &mut [LockedJob], caller: Option<i64>) -> Result<()> {
    tx.execute_each(sql!("UPDATE jobs SET caller = $2 WHERE id = $1"), jobs.iter().map(|job| params![job.id, caller]))?;
    for job in jobs {
        job.caller = caller;
    }
    Ok(())
}

/// Their instances will not hear of these unfinished jobs' ends.
pub(in crate::store) fn leave_workflow(tx: &mut Tx, jobs: &mut [LockedJob]) -> Result<()> {
    let sql = sql!("UPDATE jobs SET erased_with = workflow, workflow = NULL WHERE id = $1");
    tx.execute_each(sql, jobs.iter().map(|job| params![job.id]))?;
    for job in jobs {
        job.workflow = None;
    }
    Ok(())
}

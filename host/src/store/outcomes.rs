//! Recording how a run ended, with all that follows from it, in one transaction.

use serde_json::json;
use workrole_plugin::{
    __private::protocol::{self, Effects},
    JobId,
};

use super::{
    Tx, calls,
    claims::{self, Claim},
    driver::params,
    hosts,
    jobs::{self, Locked},
    state,
    tx::Total,
    workflows,
};
use crate::{ErrorKind, JobState, Json, Result};

/// The common outcome, which has a batched statement to itself: done, with nothing attached.
#[derive(Clone, Debug)]
pub(crate) struct Success {
    pub claim: Claim,
    pub result: Option<protocol::Json>,
    pub is_call: bool,
}

impl Success {
    pub fn result(&self) -> &str {
        self.result.as_ref().map_or("null", |result| result.get())
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Done {
        result: Option<protocol::Json>,
        effects: Option<Box<Effects>>,
    },
    Failed(Failure),
    /// Runs again after this many milliseconds, with no attempt used.
    Later(i64),
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub error: String,
    /// `None` makes the job dead.
    pub retry_in: Option<i64>,
    /// Whether it crashed its process.
    pub apart: bool,
    pub compensate: Option<String>,
}

pub(super) enum Ending<'a> {
    Done(&'a str),
    Dead { error: &'a str, compensate: Option<&'a str> },
    Cancelled(Option<&'a str>),
}

/// Gives the jobs whose claims were void.
pub(super) fn succeed(tx: &mut Tx, successes: &[Success]) -> Result<Vec<JobId>> {
    let (mut calls, mut void) = (Vec::new(), Vec::new());
    if successes.is_empty() {
        return Ok(void);
    }
    for (success, recorded) in successes.iter().zip(tx.db.succeed(successes, tx.now)?) {
        let Claim { id, token, queue } = &success.claim;
        if recorded {
            tx.moved(queue, Some(JobState::Running), Some(JobState::Done), 1);
            tx.total(queue, Total::Successes, 1);
            calls.extend(success.is_call.then_some(*id));
            continue;
        }
        match settle(tx, *id, *token, &Outcome::Done { result: success.result.clone(), effects: None }) {
            Err(error) if error.kind() == ErrorKind::NotFound => void.push(*id),
            settled => settled?,
        }
    }
    calls::reply(tx, &calls)?;
    Ok(void)
}

/// Fails with `NotFound` if the claim is void, and with `Conflict` if a version check does; nothing is written then.
pub(crate) fn settle(tx: &mut Tx, id: JobId, token: i64, outcome: &Outcome) -> Result<()> {
    let job = claims::fence(tx, id, token)?;
    match outcome {
        Outcome::Done { effects: Some(effects), result } if effects.workflow.is_some() => {
            apply(tx, Some(&job), effects)?;
            workflows::halt(tx, &job, effects, result.as_ref().map_or("null", |result| result.get()))
        }
        _ if job.stop => end(tx, &job, Ending::Cancelled(None)),
        Outcome::Done { result, effects } => {
            effects.iter().try_for_each(|effects| apply(tx, Some(&job), effects).map(drop))?;
            end(tx, &job, Ending::Done(result.as_ref().map_or("null", |result| result.get())))
        }
        Outcome::Failed(failure) => fail(tx, &job, failure),
        Outcome::Later(delay) => jobs::reschedule(tx, &job, tx.now.saturating_add(*delay)),
    }
}

pub(super) fn fail(tx: &mut Tx, job: &Locked, failure: &Failure) -> Result<()> {
    let Failure { error, retry_in, apart, compensate } = failure;
    tx.total(&job.queue, Total::Failures, 1);
    let sql =
        "UPDATE jobs SET attempts = attempts + 1, interruptions = 0, strikes = 0, apart = $2, error = $3 WHERE id = $1";
    tx.execute(sql, params![job.id, *apart, error])?;
    let sql = "INSERT INTO errors (job, token, attempt, at, error) VALUES ($1, $2, $3, $4, $5)";
    tx.execute(sql, params![job.id, job.token, job.attempts + 1, tx.now, error])?;
    match retry_in {
        Some(delay) => jobs::reschedule(tx, job, tx.now.saturating_add(*delay)),
        None => end(tx, job, Ending::Dead { error, compensate: compensate.as_deref() }),
    }
}

/// Finishes a job, and tells whoever has a stake in it.
pub(super) fn end(tx: &mut Tx, job: &Locked, ending: Ending) -> Result<()> {
    let (state, result, error) = match ending {
        Ending::Done(result) => (JobState::Done, Some(result), None),
        Ending::Dead { error, .. } => (JobState::Dead, None, Some(error)),
        Ending::Cancelled(why) => (JobState::Cancelled, None, why),
    };
    let sql = "UPDATE jobs SET state = $2, finished_at = $3, result = $4, error = coalesce($5, error),
               attempts = attempts + $6, stop = 0, alone = 0 WHERE id = $1";
    tx.execute(sql, params![job.id, state, tx.now, result, error, result.is_some()])?;
    tx.moved(&job.queue, Some(job.state), Some(state), 1);
    tx.total(&job.queue, Total::Successes, result.is_some().into());
    if let Ending::Dead { error, compensate: Some(queue) } = ending {
        compensate(tx, job, error, queue)?;
    }
    if job.caller.is_some() {
        calls::reply(tx, &[job.id])?;
    }
    job.workflow.map_or(Ok(()), |instance| workflows::job_ended(tx, instance, job.id, &ending))
}

fn compensate(tx: &mut Tx, job: &Locked, error: &str, queue: &str) -> Result<()> {
    let payload = tx.row("SELECT payload FROM jobs WHERE id = $1", params![job.id])?.map(|mut row| row.text());
    let payload = Json::stored(payload.unwrap_or_default());
    // Written out, because a `Value` would round the payload's long numbers.
    let dead =
        format!(r#"{{"id":{},"queue":{},"payload":{payload},"error":{}}}"#, job.id, json!(job.queue), json!(error));
    jobs::enqueue(tx, &[protocol::Job::new(queue, Json::stored(dead).0)]).map(drop)
}

/// On whose behalf a run writes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fence {
    Job {
        id: JobId,
        token: i64,
    },
    /// A `Work` or one-time work, whose writes count while its host does.
    Host(i64),
}

impl Fence {
    pub(super) fn check(self, tx: &mut Tx) -> Result<Option<Locked>> {
        match self {
            Self::Job { id, token } => claims::fence(tx, id, token).map(Some),
            Self::Host(owner) => hosts::fence(tx, owner).map(|()| None),
        }
    }
}

/// What a run writes before it ends, or a `Work` as it ends.
pub(crate) fn write(tx: &mut Tx, fence: Fence, effects: &Effects) -> Result<Vec<JobId>> {
    let job = fence.check(tx)?;
    apply(tx, job.as_ref(), effects)
}

fn apply(tx: &mut Tx, job: Option<&Locked>, effects: &Effects) -> Result<Vec<JobId>> {
    state::write(tx, &effects.writes)?;
    if let (Some(instance), Some(save)) = (job.and_then(|job| job.workflow), &effects.workflow) {
        workflows::save(tx, instance, save)?;
    }
    jobs::enqueue(tx, &effects.jobs)
}

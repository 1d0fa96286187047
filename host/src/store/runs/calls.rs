//! Requests and their replies. A request is a job with a caller; its reply is written by the commit that ends it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use workrole_plugin::{__private::protocol, JobId};

use super::{fences::Fences, receipts};
use crate::{
    Error, Result,
    store::{
        db::{FromRow, Links, Reader, Row, params, sql},
        queue::{
            Tx,
            enqueue::{check_expiry, enqueue_linked},
            locks::{self, LockedJob},
            transitions,
        },
        types::Fence,
        with_refusals,
    },
};

/// The caller of a reply that waits to be collected.
pub(crate) const DETACHED: i64 = 0;
const REPLIES: usize = 2000;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub job: protocol::Job,
    pub attempts: u32,
    pub timeout: i64,
    /// The run that sends it, if one does.
    pub fence: Option<Fence>,
}

pub(crate) struct Reply {
    pub job: JobId,
    pub answer: Result<String>,
}

impl FromRow for Reply {
    fn from_row(row: &mut Row) -> Result<Self> {
        let job = row.get("job")?;
        // One that cannot be opened fails only its own call.
        let answer = match row.get("result") {
            Ok(Some(result)) => Ok(result),
            Ok(None) => row.get::<String>("error").and_then(|error| Err(Error::failed(error))),
            Err(error) => Err(error),
        };
        Ok(Self { job, answer })
    }
}

/// Why a request was not stored. Requests share a transaction, which one must not fail for all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Refusal {
    ClaimLost,
    Invalid(String),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::ClaimLost => Self::not_found("the run that calls has lost its claim"),
            Refusal::Invalid(why) => Self::invalid(why),
        }
    }
}

/// Gives each request's id.
pub(crate) fn send(tx: &mut Tx, caller: i64, requests: &[Request]) -> Result<Vec<Result<JobId, Refusal>>> {
    let fences = Fences::lock(tx, requests.iter().filter_map(|request| request.fence))?;
    let check = |request: &Request| match request.fence {
        Some(fence) if fences.check(tx, fence).is_err() => Err(Refusal::ClaimLost),
        _ => check_expiry(tx.now, &request.job).map_err(|error| Refusal::Invalid(error.to_string())),
    };
    let checks = Vec::from_iter(requests.iter().map(check));
    let linked = requests.iter().zip(&checks).filter(|(_, check)| check.is_ok()).map(|(request, _)| {
        let max_attempts = Some(request.attempts);
        let timeout = Some(request.timeout);
        (&request.job, Links { max_attempts, timeout, caller: Some(caller), ..Links::default() })
    });
    let jobs = enqueue_linked(tx, linked)?;
    Ok(with_refusals(checks, jobs.iter().map(|job| job.id)))
}

/// Like `send`. A repeat with the same receipt gets the first answers.
pub(crate) fn send_once(
    tx: &mut Tx,
    caller: i64,
    requests: &[Request],
    receipt: i64,
) -> Result<Vec<Result<JobId, Refusal>>> {
    if let Some(answers) = receipts::find(tx, [receipt].into_iter())?.remove(&receipt) {
        return Ok(answers);
    }
    let answers = send(tx, caller, requests)?;
    receipts::keep(tx, [(receipt, &*answers)])?;
    Ok(answers)
}

pub(crate) struct ReplyPage {
    pub replies: Vec<Reply>,
    /// More may wait.
    pub more: bool,
}

/// Reads a page of replies. They stay until `forget`, so a lost commit loses none.
pub(crate) fn replies(tx: &mut Reader, caller: i64) -> Result<ReplyPage> {
    let replies =
        tx.all(sql!("SELECT job, result, error FROM replies WHERE caller = $1 LIMIT $2"), &params![caller, REPLIES])?;
    let more = replies.len() == REPLIES;
    Ok(ReplyPage { replies, more })
}

pub(crate) fn forget(tx: &mut Tx, caller: i64, ids: &[JobId]) -> Result<()> {
    tx.execute_bulk(|sql| sql.remove_replies, ids.iter().map(|id| params![*id, caller]))
}

/// Those of the requests that are unfinished and this caller's. After a failover, the id of one that was lost may be
/// another's. The locks wait for a commit that is about to write a reply.
fn lock_own(tx: &mut Tx, caller: i64, ids: &[JobId]) -> Result<Vec<LockedJob>> {
    let mut jobs = locks::lock_unfinished(tx, ids)?;
    jobs.retain(|job| job.caller == Some(caller));
    Ok(jobs)
}

/// Takes requests back: they do not start, or are asked to stop, and leave no reply.
pub(crate) fn abandon(tx: &mut Tx, caller: i64, ids: &[JobId]) -> Result<()> {
    let mut jobs = lock_own(tx, caller, ids)?;
    transitions::set_caller(tx, &mut jobs, None)?;
    transitions::apply(tx, jobs.into_iter().filter_map(|job| job.cancel(Some("the caller gave up"))))?;
    forget(tx, caller, ids)
}

/// Leaves the replies to be collected by anyone.
pub(crate) fn detach(tx: &mut Tx, caller: i64, ids: &[JobId]) -> Result<()> {
    let mut jobs = lock_own(tx, caller, ids)?;
    transitions::set_caller(tx, &mut jobs, Some(DETACHED))?;
    let sql = sql!("UPDATE replies SET caller = $3 WHERE job = $1 AND caller + 0 = $2");
    tx.execute_each(sql, ids.iter().map(|id| params![*id, caller, DETACHED]))
}

/// Sends requests' replies to `caller`, and gives the requests that have one, or will.
pub(crate) fn redirect(tx: &mut Tx, ids: &[JobId], caller: i64) -> Result<BTreeSet<JobId>> {
    // The jobs come first: their locks wait for a commit that is about to write a reply.
    let mut jobs = locks::lock_unfinished(tx, ids)?;
    jobs.retain(|job| job.caller.is_some());
    transitions::set_caller(tx, &mut jobs, Some(caller))?;
    let sql = sql!("UPDATE replies SET caller = $2 WHERE job = $1 RETURNING job");
    let replied = tx.query_each(sql, ids.iter().map(|id| params![*id, caller]), JobId::from_row)?;
    Ok(jobs.iter().map(|job| job.id).chain(replied).collect())
}

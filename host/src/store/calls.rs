//! Requests and their replies. A request is a job with a caller; its reply is written by the commit that ends it.

use std::collections::BTreeSet;

use workrole_plugin::{__private::protocol, JobId};

use super::{
    claims::Fences,
    completion,
    driver::JobLinks,
    enqueue::enqueue_linked,
    receipts,
    row::{FromRow, Row, params, values},
    transitions,
    tx::Tx,
    types::Fence,
};
use crate::Result;

/// The caller of a reply that waits to be collected.
pub(crate) const DETACHED: i64 = 0;
const REPLIES: i64 = 2000;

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
    pub answer: Result<String, String>,
}

impl FromRow for Reply {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (job, result) = (row.get()?, row.get::<Option<String>>()?);
        Ok(Self { job, answer: if let Some(result) = result { Ok(result) } else { Err(row.get()?) } })
    }
}

/// Gives each request's id, or `None` if its run may no longer write.
pub(crate) fn send(tx: &mut Tx, caller: i64, requests: &[Request]) -> Result<Vec<Option<JobId>>> {
    let (fences, now) = (Fences::lock(tx, requests.iter().filter_map(|request| request.fence))?, tx.now);
    let is_allowed = |request: &Request| request.fence.is_none_or(|fence| fences.check(fence).is_ok());
    let linked = requests.iter().filter(|request| is_allowed(request)).map(|request| {
        let (max_attempts, expires_at) = (Some(request.attempts.into()), Some(now + request.timeout));
        (&request.job, JobLinks { max_attempts, caller: Some(caller), expires_at, workflow: None })
    });
    let mut ids = enqueue_linked(tx, linked)?.into_iter();
    Ok(requests.iter().map(|request| if is_allowed(request) { ids.next().map(|job| job.id) } else { None }).collect())
}

/// Like `send`. A repeat with the same receipt gets the first answer.
pub(crate) fn send_once(tx: &mut Tx, caller: i64, requests: &[Request], receipt: i64) -> Result<Vec<Option<JobId>>> {
    // No job has the id 0.
    if let Some(ids) = receipts::find::<JobId>(tx, &[receipt])?.remove(&receipt) {
        return Ok(ids.into_iter().map(|id| (id > 0).then_some(id)).collect());
    }
    let ids = send(tx, caller, requests)?;
    receipts::keep(tx, [(receipt, &*Vec::from_iter(ids.iter().map(|id| id.unwrap_or(0))))]).map(|()| ids)
}

/// Reads a batch of replies, and says whether more may wait. They stay until `forget`, so a lost commit loses none.
pub(crate) fn replies(tx: &mut Tx, caller: i64) -> Result<(Vec<Reply>, bool)> {
    let replies =
        tx.all("SELECT job, result, error FROM replies WHERE caller = $1 LIMIT $2", params![caller, REPLIES])?;
    let more = replies.len() as i64 == REPLIES;
    Ok((replies, more))
}

pub(crate) fn forget(tx: &mut Tx, caller: i64, ids: &[JobId]) -> Result<()> {
    let sql = "DELETE FROM replies FOR EACH WHERE job == $1 AND caller + 0 = $2";
    tx.execute_each(sql, ids.iter().map(|id| values![*id, caller]))
}

/// Those of the requests that are this caller's. After a failover, the id of one that was lost may be another's.
fn own(tx: &mut Tx, caller: i64, ids: &[JobId]) -> Result<Vec<JobId>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let sql = "SELECT id FROM jobs WHERE id = ANY($1) AND caller + 0 = $2 AND finished_at IS NULL
               UNION SELECT job FROM replies WHERE job = ANY($1) AND caller + 0 = $2";
    tx.all(sql, params![ids, caller])
}

/// Leaves the replies to be collected by anyone.
pub(crate) fn detach(tx: &mut Tx, caller: i64, ids: &[JobId]) -> Result<()> {
    let ids = own(tx, caller, ids)?;
    redirect(tx, &ids, DETACHED).map(drop)
}

/// Takes requests back: they do not start, or are asked to stop, and leave no reply.
pub(crate) fn abandon(tx: &mut Tx, caller: i64, ids: &[JobId]) -> Result<()> {
    let ids = own(tx, caller, ids)?;
    let jobs = transitions::lock_unfinished(tx, &ids)?;
    transitions::set_link(tx, &jobs, "caller", None)?;
    completion::change(tx, jobs.into_iter().filter_map(|job| job.cancel(Some("the caller gave up"))))?;
    forget(tx, caller, &ids)
}

/// Sends requests' replies to `caller`, and gives the requests that have one, or will.
pub(crate) fn redirect(tx: &mut Tx, ids: &[JobId], caller: i64) -> Result<BTreeSet<JobId>> {
    if ids.is_empty() {
        return Ok(BTreeSet::new());
    }
    // The jobs come first: their locks wait for a commit that is about to write a reply.
    let mut jobs = transitions::lock_unfinished(tx, ids)?;
    jobs.retain(|job| job.is_call);
    transitions::set_link(tx, &jobs, "caller", Some(caller))?;
    let replied = tx.all("UPDATE replies SET caller = $2 WHERE job = ANY($1) RETURNING job", params![ids, caller])?;
    Ok(jobs.iter().map(|job| job.id).chain(replied).collect())
}

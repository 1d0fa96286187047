//! Requests and their replies. A request is a job with a caller; its reply is written by the commit that ends it.

use workrole_plugin::{__private::protocol, JobId};

use super::{
    Tx,
    driver::params,
    jobs::{self, Tie},
    outcomes::Fence,
};
use crate::{ErrorKind, Result};

/// The caller of a reply that waits to be collected.
pub(crate) const DETACHED: i64 = 0;
/// How long a reply outlives its caller's timeout.
const SLACK: i64 = 60_000;
const REPLIES: i64 = 2000;

#[derive(Debug)]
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

/// Gives each request's id, or `None` if its run may no longer write.
pub(crate) fn send(tx: &mut Tx, caller: i64, requests: &[Request]) -> Result<Vec<Option<JobId>>> {
    let mut allowed = Vec::with_capacity(requests.len());
    for request in requests {
        allowed.push(match request.fence.map(|fence| fence.check(tx)) {
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => false,
            checked => checked.transpose().map(|_| true)?,
        });
    }
    let now = tx.now;
    let tied = requests.iter().zip(&allowed).filter(|(_, allowed)| **allowed).map(|(request, _)| {
        let (max_attempts, expires_at) = (Some(request.attempts.into()), Some(now + request.timeout));
        (&request.job, Tie { max_attempts, caller: Some(caller), expires_at, workflow: None })
    });
    let mut ids = jobs::enqueue_tied(tx, tied)?.into_iter();
    Ok(allowed.into_iter().map(|allowed| if allowed { ids.next() } else { None }).collect())
}

/// Writes the replies of jobs that have just finished.
pub(super) fn reply(tx: &mut Tx, ids: &[JobId]) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    tx.wake.replies = true;
    let sql = "INSERT INTO replies (job, caller, expires_at, result, error)
               SELECT id, caller, CASE WHEN expires_at > $2 THEN expires_at ELSE $2 END + $3, result,
                      CASE state WHEN 4 THEN error WHEN 5 THEN coalesce(error, 'the request was cancelled') END
               FROM jobs WHERE id = ANY($1) AND caller IS NOT NULL";
    tx.execute(sql, params![ids, tx.now, SLACK]).map(drop)
}

/// Reads a batch of replies, and says whether more may wait. They stay until `forget`, so a lost commit loses none.
pub(crate) fn replies(tx: &mut Tx, caller: i64) -> Result<(Vec<Reply>, bool)> {
    let rows =
        tx.rows("SELECT job, result, error FROM replies WHERE caller = $1 LIMIT $2", params![caller, REPLIES])?;
    let more = rows.len() as i64 == REPLIES;
    let replies = rows.into_iter().map(|mut row| Reply { job: row.int(), answer: row.maybe_text().ok_or(row.text()) });
    Ok((replies.collect(), more))
}

pub(crate) fn forget(tx: &mut Tx, ids: &[JobId]) -> Result<()> {
    if !ids.is_empty() {
        tx.execute("DELETE FROM replies WHERE job = ANY($1)", params![ids])?;
    }
    Ok(())
}

/// Takes requests back: they do not start, or are asked to stop, and leave no reply.
pub(crate) fn abandon(tx: &mut Tx, ids: &[JobId]) -> Result<()> {
    for &id in ids {
        tx.execute("UPDATE jobs SET caller = NULL WHERE id = $1", params![id])?;
        if let Some(job) = jobs::lock(tx, id)? {
            jobs::stop(tx, &job, Some("the caller gave up"))?;
        }
    }
    forget(tx, ids)
}

/// Sends a request's reply to `caller`, and says whether there is one, or will be.
pub(crate) fn redirect(tx: &mut Tx, id: JobId, caller: i64) -> Result<bool> {
    // The job comes first: its lock waits for a commit that is about to write the reply.
    let sql = "UPDATE jobs SET caller = $2 WHERE id = $1 AND caller IS NOT NULL AND state < 3";
    Ok(tx.execute(sql, params![id, caller])?
        + tx.execute("UPDATE replies SET caller = $2 WHERE job = $1", params![id, caller])?
        > 0)
}

//! Taking jobs, holding them, and handing them back.

use std::sync::Arc;

use workrole_plugin::{__private::protocol::Progress, JobId};

use super::{
    Tx,
    driver::{Take, params},
    jobs::{self, Locked},
    outcomes::{self, Ending},
    permits::{self, Limits},
    tx::{Total, to_json},
};
use crate::{Error, JobState, Result};

/// Keeps a host's memory flat however large the payloads are.
const CLAIM_BYTES: usize = 2 << 20;
const PROMOTIONS: i64 = 2000;

/// The right to write on a job's behalf, until the job is rescued.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub id: JobId,
    pub token: i64,
    pub queue: Arc<str>,
}

#[derive(Clone, Debug)]
pub(crate) struct Claimed {
    pub id: JobId,
    pub token: i64,
    pub priority: i32,
    pub run_at: i64,
    pub attempts: u32,
    pub max_attempts: Option<u32>,
    pub interruptions: u32,
    pub apart: bool,
    pub is_call: bool,
    pub expires_at: Option<i64>,
    pub workflow: Option<i64>,
    pub payload: String,
}

#[derive(Debug, Default)]
pub(crate) struct Taken {
    pub jobs: Vec<Claimed>,
    /// Set if the queue gave nothing although it may hold ready jobs: when its rate allows more, or 0 if unknown.
    pub blocked_until: Option<i64>,
}

pub(crate) fn take(tx: &mut Tx, owner: i64, queue: &str, most: usize, limits: Limits) -> Result<Taken> {
    let most = match permits::room(tx, queue, limits)? {
        Ok(room) => most.min(room),
        Err(until) => return Ok(Taken { jobs: Vec::new(), blocked_until: Some(until) }),
    };
    let mut jobs = tx.db.claim(&Take { queue, owner, most, bytes: CLAIM_BYTES }, tx.now)?;
    let (now, blocked_until) = (tx.now, jobs.is_empty().then_some(0));
    tx.moved(queue, Some(JobState::Ready), Some(JobState::Running), jobs.len() as i64);
    for job in jobs.extract_if(.., |job| job.expires_at.is_some_and(|expiry| expiry <= now)).collect::<Vec<_>>() {
        expire(tx, job.id)?;
    }
    tx.total(queue, Total::Claims, jobs.len() as i64);
    tx.total(queue, Total::Waited, jobs.iter().map(|job| (now - job.run_at).max(0)).sum());
    permits::spend(tx, queue, limits, jobs.len())?;
    Ok(Taken { jobs, blocked_until })
}

/// Ends a request whose caller has given up.
pub(super) fn expire(tx: &mut Tx, id: JobId) -> Result<()> {
    let Some(job) = jobs::lock(tx, id)? else { return Ok(()) };
    outcomes::end(tx, &job, Ending::Cancelled(Some("the request did not start before its caller's timeout")))
}

/// Makes due jobs ready, a batch at a time.
pub(crate) fn promote(tx: &mut Tx) -> Result<()> {
    let sql = "SELECT id FROM jobs WHERE state = 0 AND run_at <= $1 ORDER BY run_at LIMIT $2 FOR UPDATE SKIP LOCKED";
    let due = tx.ints(sql, params![tx.now, PROMOTIONS])?;
    if !due.is_empty() {
        for mut row in tx.rows("UPDATE jobs SET state = 1 WHERE id = ANY($1) RETURNING queue", params![&due])? {
            tx.moved(&row.text(), Some(JobState::Scheduled), Some(JobState::Ready), 1);
        }
    }
    Ok(())
}

/// Hands jobs back as they were, with no attempt used.
pub(super) fn release(tx: &mut Tx, owner: i64, ids: &[JobId]) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let sql = "UPDATE jobs SET state = 1, alone = 0 WHERE id = ANY($1) AND owner = $2 AND state + 0 = 2 AND stop = 0
               RETURNING queue";
    let released = tx.rows(sql, params![ids, owner])?;
    let all = released.len() == ids.len();
    for mut row in released {
        tx.moved(&row.text(), Some(JobState::Running), Some(JobState::Ready), 1);
    }
    if !all {
        for id in tx.ints("SELECT id FROM jobs WHERE stop = 1 AND owner = $2 AND id = ANY($1)", params![ids, owner])? {
            if let Some(job) = jobs::lock(tx, id)? {
                outcomes::end(tx, &job, Ending::Cancelled(None))?;
            }
        }
    }
    Ok(())
}

/// Releases what the store thinks that `owner` holds, beyond what it really does.
pub(super) fn release_all_but(tx: &mut Tx, owner: i64, held: &[JobId]) -> Result<()> {
    let sql = "SELECT id FROM jobs WHERE state = 2 AND owner = $1 AND NOT (id = ANY($2))";
    let ids = tx.ints(sql, params![owner, held])?;
    release(tx, owner, &ids)
}

/// Locks the job if the claim still holds.
pub(super) fn fence(tx: &mut Tx, id: JobId, token: i64) -> Result<Locked> {
    let job = jobs::lock(tx, id)?.filter(|job| job.state == JobState::Running && job.token == token);
    job.ok_or_else(|| Error::not_found(format!("the claim on job {id} is void: the job has ended, or was rescued")))
}

pub(super) fn report(tx: &mut Tx, claim: &Claim, progress: &Progress) -> Result<()> {
    let sql = "UPDATE jobs SET progress = $3 WHERE id = $1 AND token = $2 AND state + 0 = 2";
    tx.execute(sql, params![claim.id, claim.token, &to_json(progress)]).map(drop)
}

/// Records that the job is about to have its host to itself, so that a death of the host is held against it.
pub(crate) fn mark_alone(tx: &mut Tx, claim: &Claim) -> Result<()> {
    let sql = "UPDATE jobs SET alone = 1 WHERE id = $1 AND token = $2 AND state + 0 = 2";
    tx.execute(sql, params![claim.id, claim.token]).map(drop)
}

//! Claims by workers that are not hosts. Each claim has an owner and a lease of its own, under the same fencing.

use std::sync::Arc;

use workrole_plugin::{
    __private::{limits, protocol},
    JobId,
};

use super::{
    claims, completion, promotion,
    row::{params, to_json, values},
    status,
    transitions::{self, Change, Locked},
    tx::Tx,
    types::{ClaimRequest, Claimed, Failure, OwnerId},
};
use crate::{Error, Result, WorkInfo};

/// Whether a claim is worth trying.
pub(crate) fn is_due(tx: &mut Tx, queue: &str) -> Result<bool> {
    let sql = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM pauses WHERE work IN ('', $1))
                 AND (EXISTS (SELECT 1 FROM waiting WHERE state = READY AND grp IS NULL AND queue = $1)
                   OR EXISTS (SELECT 1 FROM turns WHERE queue = $1 AND due_at IS NULL)
                   OR EXISTS (SELECT 1 FROM turns WHERE due_at <= $2)
                   OR EXISTS (SELECT 1 FROM user_schedules WHERE next_at <= $2)
                   OR EXISTS (SELECT 1 FROM waiting WHERE state = SCHEDULED AND run_at <= $2))";
    tx.exists(sql, params![queue, tx.now])
}

/// Each claim gets one of the `owners`, so that its lease is its own.
pub(crate) fn claim(tx: &mut Tx, owners: &[OwnerId], queue: &str, lease: i64) -> Result<Vec<Claimed>> {
    let work = status::work(tx, queue)?;
    if work.as_ref().is_some_and(|work| work.kind != crate::Kind::Queue) {
        return Err(Error::conflict(format!("{queue:?} is not a queue work, so only a host can run it")));
    }
    promotion::promote(tx)?;
    if tx.exists("SELECT work FROM pauses WHERE work IN ('', $1)", params![queue])? {
        return Ok(Vec::new());
    }
    let limits = super::limits::in_force(tx, queue, work.as_ref())?;
    let request = ClaimRequest { queue: queue.into(), room: owners.len(), ahead: 0, limits };
    let mut jobs = claims::take(tx, owners[0], &request)?.jobs;
    // A job whose claimer has fallen silent before goes alone. So only then is silence held against it.
    let kept = jobs.iter().position(|job| job.interruptions > 0).map_or(jobs.len(), |place| place.max(1));
    claims::hand_back(tx, jobs.drain(kept..).map(|job| (job.claim.id, job.claim.token)).collect())?;
    let (now, is_alone) = (tx.now, jobs.len() == 1);
    let sql =
        "INSERT INTO hosts (id, live, state, lease, started_at, beat_at) SELECT $1, 1, 'starting', $2, $3, $3 FOR EACH";
    tx.execute_each(sql, owners[..kept].iter().map(|owner| values![*owner, lease, now]))?;
    let sql = "UPDATE running SET owner = $2, accused = $3 FOR EACH WHERE id == $1";
    tx.execute_each(sql, jobs.iter().zip(owners).map(|(job, owner)| values![job.claim.id, *owner, is_alone]))?;
    Ok(jobs)
}

/// Undoes the claims that their claimer never heard of.
pub(crate) fn hand_back(tx: &mut Tx, owners: &[OwnerId]) -> Result<()> {
    if tx.execute("DELETE FROM hosts WHERE id = ANY($1)", params![owners])? > 0 {
        let claims = tx.all("SELECT id, token FROM running WHERE id > 0 AND owner = ANY($1)", params![owners])?;
        claims::hand_back(tx, claims.into_iter().collect())?;
    }
    Ok(())
}

/// Renews the lease, and says whether the job is asked to stop.
pub(crate) fn extend(tx: &mut Tx, id: JobId, token: i64, lease: i64) -> Result<bool> {
    let (job, owner) = held(tx, id, token)?;
    tx.execute("UPDATE hosts SET beat_at = $2, lease = $3 WHERE id = $1", params![owner, tx.now, lease])?;
    Ok(job.stop)
}

pub(crate) fn report(tx: &mut Tx, id: JobId, token: i64, progress: &protocol::Progress) -> Result<bool> {
    let (job, _) = held(tx, id, token)?;
    tx.execute("UPDATE running SET progress = $2 WHERE id = $1", params![id, &to_json(progress)]).map(|_| job.stop)
}

/// How a claimer ends its claim.
#[derive(Clone)]
pub(crate) enum Ending {
    Done(protocol::Json),
    Failed { error: String, retry: bool },
    Later(i64),
}

/// For the log and the metrics.
pub(crate) struct Ended {
    pub work: Arc<str>,
    pub attempt: u32,
    pub took_ms: i64,
    pub was_cancelled: bool,
    pub is_dead: bool,
}

/// A failed job is retried by its work's rules, or by the defaults if no host has declared one.
pub(crate) fn end(tx: &mut Tx, id: JobId, token: i64, ending: &Ending) -> Result<Ended> {
    let (job, owner) = held(tx, id, token)?;
    let sql = "SELECT max_attempts, started_at FROM running WHERE id = $1";
    let (own_limit, started_at): (Option<u32>, i64) = tx.first(sql, params![id])?.unwrap_or_default();
    let (work, attempt) = (job.queue.clone(), job.attempts.saturating_add(1));
    let mut ended =
        Ended { work, attempt, took_ms: (tx.now - started_at).max(0), was_cancelled: job.stop, is_dead: false };
    let failure;
    let change = match ending {
        Ending::Done(result) => Change::Done(result.get()),
        Ending::Later(delay) => Change::Due(tx.now + delay),
        Ending::Failed { error, retry } => {
            let (attempts, backoff, compensate) = match status::work(tx, &job.queue)? {
                Some(work) => (work.attempts, work.backoff_ms, work.compensate),
                None => (WorkInfo::ATTEMPTS, WorkInfo::BACKOFF_MS, None),
            };
            let retry_in =
                (*retry && attempt < own_limit.unwrap_or(attempts)).then(|| limits::backoff(backoff, attempt));
            failure = Failure { error: error.clone(), retry_in, own_process: false, compensate };
            ended.is_dead = retry_in.is_none();
            Change::Failed(&failure)
        }
    };
    completion::change(tx, [job.unless_stopped(change)])?;
    tx.execute("DELETE FROM hosts WHERE id = $1", params![owner]).map(|_| ended)
}

/// A token can be guessed, so it must not reach a job that a host is running.
fn held(tx: &mut Tx, id: JobId, token: i64) -> Result<(Locked, OwnerId)> {
    let void = || Error::conflict(claims::void(id));
    let sql = "SELECT id FROM hosts WHERE name IS NULL AND live = 1
               AND id = (SELECT owner FROM running WHERE id = $1 AND token = $2) FOR UPDATE";
    let owner = tx.first(sql, params![id, token])?.ok_or_else(void)?;
    let job = transitions::lock_running(tx, &[id])?.pop().filter(|job| job.is_claimed_with(token));
    Ok((job.ok_or_else(void)?, owner))
}

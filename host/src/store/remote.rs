//! Claims by workers that are not hosts. Each claim has an owner and a lease of its own, under the same fencing.

use workrole_plugin::{
    __private::{limits, protocol},
    JobId,
};

use super::{
    Tx,
    claims::{self, Claimed},
    driver::params,
    hosts,
    outcomes::{self, Failure, Outcome},
    permits::Limits,
    status,
};
use crate::{Error, Result, WorkInfo};

/// Whether a claim is worth trying.
pub(crate) fn is_due(tx: &mut Tx, queue: &str) -> Result<bool> {
    let sql = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM pauses WHERE work IN ('', $1))
                 AND (EXISTS (SELECT 1 FROM jobs WHERE state = 1 AND queue = $1)
                   OR EXISTS (SELECT 1 FROM jobs WHERE state = 0 AND run_at <= $2))";
    Ok(tx.row(sql, params![queue, tx.now])?.is_some())
}

pub(crate) fn claim(tx: &mut Tx, owner: i64, queue: &str, lease: i64) -> Result<Option<Claimed>> {
    let work = status::work(tx, queue)?;
    if work.as_ref().is_some_and(|work| work.kind != crate::Kind::Queue) {
        return Err(Error::conflict(format!("{queue:?} is not a queue work, so only a host can run it")));
    }
    if tx.row("SELECT work FROM pauses WHERE work IN ('', $1)", params![queue])?.is_some() {
        return Ok(None);
    }
    let job = claims::take(tx, owner, queue, 1, work.as_ref().map(Limits::of).unwrap_or_default())?.jobs.pop();
    if let Some(job) = &job {
        hosts::join(tx, owner, None, lease)?;
        // The claimer has no other job to blame for its silence.
        tx.execute("UPDATE jobs SET alone = 1 WHERE id = $1", params![job.id])?;
    }
    Ok(job)
}

/// Undoes a claim that its claimer never heard of.
pub(crate) fn hand_back(tx: &mut Tx, owner: i64) -> Result<()> {
    if tx.execute("DELETE FROM hosts WHERE id = $1", params![owner])? > 0 {
        claims::release_all_but(tx, owner, &[])?;
    }
    Ok(())
}

/// Renews the lease, and says whether the job is asked to stop.
pub(crate) fn extend(tx: &mut Tx, id: JobId, token: i64, lease: i64) -> Result<bool> {
    let (job, owner) = held(tx, id, token)?;
    tx.execute("UPDATE hosts SET beat_at = $2, lease = $3 WHERE id = $1", params![owner, tx.now, lease])?;
    Ok(job.stop)
}

pub(crate) fn complete(tx: &mut Tx, id: JobId, token: i64, result: protocol::Json) -> Result<()> {
    let (_, owner) = held(tx, id, token)?;
    settle(tx, id, token, owner, &Outcome::Done { result: Some(result), effects: None })
}

/// The job is retried by its work's rules, or by the defaults if no host has declared one.
pub(crate) fn fail(tx: &mut Tx, id: JobId, token: i64, error: &str, retry: bool) -> Result<()> {
    let (job, owner) = held(tx, id, token)?;
    let (attempts, backoff, compensate) = match status::work(tx, &job.queue)? {
        Some(work) => (work.attempts, work.backoff_ms, work.compensate),
        None => (WorkInfo::ATTEMPTS, WorkInfo::BACKOFF_MS, None),
    };
    let attempts = tx.int("SELECT max_attempts FROM jobs WHERE id = $1", params![id])?.unwrap_or(attempts.into());
    let retry_in = (retry && job.attempts + 1 < attempts).then(|| limits::backoff(backoff, job.attempts as u32 + 1));
    let failure = Failure { error: limits::storable(error), retry_in, apart: false, compensate };
    settle(tx, id, token, owner, &Outcome::Failed(failure))
}

fn settle(tx: &mut Tx, id: JobId, token: i64, owner: i64, outcome: &Outcome) -> Result<()> {
    outcomes::settle(tx, id, token, outcome)?;
    tx.execute("DELETE FROM hosts WHERE id = $1", params![owner]).map(drop)
}

/// A token is easy to guess, so it must not reach a job that a host is running.
fn held(tx: &mut Tx, id: JobId, token: i64) -> Result<(super::jobs::Locked, i64)> {
    let void = || Error::conflict(format!("the claim on job {id} is void: the job has ended, or was rescued"));
    let job = claims::fence(tx, id, token).map_err(|error| if error.is_transient() { error } else { void() })?;
    let sql = "SELECT id FROM hosts WHERE name IS NULL AND live = 1 AND id = (SELECT owner FROM jobs WHERE id = $1)";
    Ok((job, tx.int(sql, params![id])?.ok_or_else(void)?))
}

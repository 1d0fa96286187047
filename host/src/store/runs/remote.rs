//! Claims by workers that are not hosts. Each claim has an owner and a lease of its own, under the same fencing.

use std::sync::Arc;

use workrole_plugin::{
    __private::{limits, protocol},
    JobId,
};

use crate::{
    Error, Kind, Result, WorkInfo,
    store::{
        db::{FromRow, Reader, params, secret, sql, to_json},
        queue::{
            Tx, claims, holds,
            locks::{self, LockedJob},
            promotion,
            transitions::{self, Change},
        },
        rules::{self, works},
        schedules,
        streams::Appender,
        types::{ClaimRequest, Claimed, Emit, Failure, NewHold, OwnerId},
    },
};

/// Whether a claim is worth trying.
pub(crate) fn is_due(tx: &mut Reader, queue: &str) -> Result<bool> {
    let sql = sql!(
        "SELECT 1
         WHERE NOT EXISTS (SELECT 1 FROM pauses WHERE work IN ('', $1))
             AND NOT EXISTS (SELECT 1 FROM holds WHERE grp = '' AND work = $1 AND ends_at + 0 > $2)
             AND (EXISTS (SELECT 1 FROM ready WHERE queue = $1 AND grp = '')
                 OR EXISTS (SELECT 1 FROM group_changes WHERE queue = $1)
                 OR EXISTS (SELECT 1 FROM turns WHERE queue = $1 AND due_at IS NULL)
                 OR EXISTS (SELECT 1 FROM turns WHERE due_at <= $2)
                 OR EXISTS (SELECT 1 FROM user_schedules WHERE next_at <= $2)
                 OR EXISTS (SELECT 1 FROM scheduled WHERE run_at <= $2))"
    );
    tx.exists(sql, &params![queue, tx.now])
}

/// Each claim gets one of the `owners`, so that its lease is its own.
pub(crate) fn claim(tx: &mut Tx, owners: &[OwnerId], queue: &str, lease: i64) -> Result<Vec<Claimed>> {
    let work = works::one(tx, queue)?;
    if work.as_ref().is_some_and(|work| work.kind != Kind::Queue) {
        return Err(Error::conflict(format!("{queue:?} is not a queue work, so only a host can run it")));
    }
    schedules::fire_due(tx)?;
    promotion::promote(tx)?;
    if rules::obstacles::pause(tx, queue)?.is_some() {
        return Ok(Vec::new());
    }
    let limits = rules::limits::in_force(tx, queue, work.as_ref())?;
    let request = ClaimRequest { queue: queue.into(), room: owners.len(), ahead: 0, limits, chunk: None };
    let mut jobs = claims::take(tx, owners[0], &request)?.jobs;
    // A job whose claimer has fallen silent before goes alone. So only then is silence held against it.
    let kept = match jobs.iter().position(|job| job.interruptions > 0) {
        Some(0) => 1,
        Some(place) => place,
        None => jobs.len(),
    };
    claims::hand_back(tx, &Vec::from_iter(jobs.drain(kept..).map(|job| (job.claim.id, job.claim.token))))?;
    claims::split(tx, queue, &mut jobs, owners)?;
    if let [job] = &jobs[..] {
        claims::mark_sole_suspects(tx, &[(job.claim.id, job.claim.token)])?;
    }
    let now = tx.now;
    let sql =
        sql!("INSERT INTO hosts (id, live, state, lease, started_at, beat_at) VALUES ($1, 1, 'starting', $2, $3, $3)");
    tx.execute_each(sql, owners[..kept].iter().map(|owner| params![*owner, lease, now]))?;
    Ok(jobs)
}

/// Undoes the claims that their claimer never heard of.
pub(crate) fn hand_back(tx: &mut Tx, owners: &[OwnerId]) -> Result<()> {
    let sql = sql!("DELETE FROM hosts WHERE id = $1 RETURNING id");
    let removed = tx.query_each(sql, owners.iter().map(|owner| params![*owner]), OwnerId::from_row)?;
    if removed.is_empty() { Ok(()) } else { claims::hand_back_all_but(tx, &removed, &[]) }
}

/// Renews the lease, and says whether the job is asked to stop.
pub(crate) fn extend(tx: &mut Tx, id: JobId, token: i64, lease: i64) -> Result<bool> {
    let (job, owner) = lock_claim(tx, id, token)?;
    let sql =
        sql!("UPDATE hosts SET beat_at = CASE WHEN beat_at < $2 THEN $2 ELSE beat_at END, lease = $3 WHERE id = $1");
    tx.execute(sql, &params![owner, tx.now, lease])?;
    Ok(job.is_stopping())
}

pub(crate) fn report(tx: &mut Tx, id: JobId, token: i64, progress: &protocol::Progress) -> Result<bool> {
    let (job, _) = lock_claim(tx, id, token)?;
    tx.wake.streams = true;
    tx.execute_bulk(|sql| sql.save_progress, [params![id, secret(&to_json(progress))]])?;
    Ok(job.is_stopping())
}

pub(crate) fn emit(tx: &mut Tx, id: JobId, token: i64, value: &str) -> Result<bool> {
    let (job, _) = lock_claim(tx, id, token)?;
    let values = vec![value.into()];
    let emit = Emit { id: tx.random_id(), stream: id, run: token, is_first: true, step: None, values };
    let mut appender = Appender::read(tx, [(id, None)])?;
    appender.add(&emit)?;
    appender.flush(tx)?;
    Ok(job.is_stopping())
}

/// How a claimer ends its claim.
#[derive(Clone)]
pub(crate) enum RemoteOutcome {
    Done(protocol::Json),
    Failed { error: String, retry: bool },
    Later(i64, Option<protocol::Hold>),
}

/// For the log and the metrics.
pub(crate) struct RemoteRun {
    pub work: Arc<str>,
    pub attempt: u32,
    pub took_ms: i64,
    pub was_cancelled: bool,
    pub is_dead: bool,
}

/// A failed job is retried by its work's rules, or by the defaults if no host has declared one.
pub(crate) fn end(tx: &mut Tx, id: JobId, token: i64, ending: &RemoteOutcome) -> Result<RemoteRun> {
    let (job, owner) = lock_claim(tx, id, token)?;
    let attempt = job.attempts.used.saturating_add(1);
    let took_ms = job.run.map_or(0, |run| (tx.now - run.started_at).max(0));
    let mut ended =
        RemoteRun { work: job.queue.clone(), attempt, took_ms, was_cancelled: job.is_stopping(), is_dead: false };
    let failure;
    let change = match ending {
        RemoteOutcome::Done(result) => Change::Done(result.get()),
        RemoteOutcome::Later(delay, hold) => {
            let hold = hold.and_then(|hold| NewHold::of(hold, &job.queue, job.group.as_deref(), *delay));
            holds::place(tx, &hold)?;
            Change::Due(tx.now + delay)
        }
        RemoteOutcome::Failed { error, retry } => {
            let (attempts, backoff, compensate) = match works::one(tx, &job.queue)? {
                Some(work) => (work.attempts, work.backoff_ms, work.compensate),
                None => (WorkInfo::ATTEMPTS, WorkInfo::BACKOFF_MS, None),
            };
            let own_limit = tx.first(sql!("SELECT max_attempts FROM jobs WHERE id = $1"), &params![id])?.flatten();
            let is_retried = *retry && attempt < own_limit.unwrap_or(attempts);
            let retry_in = if is_retried { Some(limits::backoff(backoff, attempt)) } else { None };
            failure = Failure { error: error.clone(), retry_in, own_process: false, compensate };
            ended.is_dead = retry_in.is_none();
            Change::Failed(&failure)
        }
    };
    transitions::apply(tx, [job.unless_stopped(change)])?;
    tx.execute(sql!("DELETE FROM hosts WHERE id = $1"), &params![owner])?;
    Ok(ended)
}

/// No token reaches a job that a host is running.
fn lock_claim(tx: &mut Tx, id: JobId, token: i64) -> Result<(LockedJob, OwnerId)> {
    let void = || Error::conflict(claims::void_claim(id));
    let sql = sql!(
        "SELECT id FROM hosts WHERE name IS NULL AND live = 1 AND id = (SELECT owner FROM claims WHERE token = $1)";
        "FOR UPDATE"
    );
    let owner = tx.first(sql, &params![token])?.ok_or_else(void)?;
    Ok((locks::lock_claimed(tx, &[(id, token)])?.pop().ok_or_else(void)?, owner))
}

//! Locking jobs. Whoever changes one holds its ticket, its claim or its outcome, whichever it has.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use workrole_plugin::JobId;

use super::Tx;
use crate::{
    Error, ErrorKind, JobState, Result,
    store::{
        db::{ClaimRecord, FromRow, NO_GROUP, Param, Row, params, sql},
        types::{Claim, KeepKey},
    },
};

/// How often a job is sought again that has changed its state just before it could be locked.
const TRIES: usize = 3;

/// A job that no other transaction can change until this one ends.
#[derive(Clone)]
pub(in crate::store) struct LockedJob {
    pub id: JobId,
    pub queue: Arc<str>,
    pub group: Option<String>,
    pub priority: i64,
    pub key: Option<String>,
    pub keep_key: Option<KeepKey>,
    pub batch: Option<i64>,
    pub caller: Option<i64>,
    pub workflow: Option<i64>,
    pub size: usize,
    pub state: JobState,
    /// While it runs.
    pub run: Option<Run>,
    pub attempts: Attempts,
}

/// A job's part in its claim.
#[derive(Clone, Copy)]
pub(in crate::store) struct Run {
    pub token: i64,
    pub started_at: i64,
    /// It is cancelled, and over once its run is.
    pub is_stopping: bool,
}

/// A job's row of `attempts`, or what stands for one that has none.
#[derive(Clone, Copy, Default)]
pub(in crate::store) struct Attempts {
    pub used: u32,
    pub interruptions: u32,
    pub strikes: u32,
    pub own_process: bool,
    pub run_at: i64,
    pub started_at: Option<i64>,
    pub failures: i64,
    pub error: Option<i64>,
    pub suspect_in: Option<i64>,
}

impl FromRow for Attempts {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            run_at: row.get("run_at")?,
            started_at: row.get("started_at")?,
            used: row.get("used")?,
            interruptions: row.get("interruptions")?,
            strikes: row.get("strikes")?,
            own_process: row.get("own_process")?,
            failures: row.get("failures")?,
            error: row.get("error_number")?,
            suspect_in: row.get("suspect_in")?,
        })
    }
}

impl FromRow for LockedJob {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            queue: row.get("queue")?,
            group: row.group()?,
            priority: row.get("priority")?,
            key: row.get("key")?,
            keep_key: KeepKey::read(row)?,
            batch: row.get("batch")?,
            caller: row.get("caller")?,
            workflow: row.get("workflow")?,
            size: row.get("size")?,
            state: row.get("state")?,
            run: None,
            attempts: Attempts::from_row(row)?,
        })
    }
}

impl Run {
    fn of(claim: &ClaimRecord, job: JobId) -> Self {
        Self { token: claim.token, started_at: claim.started_at, is_stopping: claim.stopping.contains(&job) }
    }
}

impl LockedJob {
    /// The job as its host remembers it, which is all that a success or a hand-back needs. A retry needs its `attempts`.
    pub fn remembered(claim: &Claim, run: Run, attempts: Attempts) -> Self {
        Self {
            id: claim.id,
            queue: claim.queue.clone(),
            group: claim.group.clone(),
            priority: 0,
            key: claim.key.clone(),
            keep_key: claim.keep_key,
            batch: claim.batch_id,
            caller: claim.caller,
            workflow: claim.workflow,
            size: 0,
            state: JobState::Running,
            run: Some(run),
            attempts,
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.run.is_some_and(|run| run.is_stopping)
    }

    /// Whether a death of its owner would be held against it.
    pub fn is_sole_suspect(&self) -> bool {
        self.run.is_some_and(|run| self.attempts.suspect_in == Some(run.token))
    }

    pub fn group_name(&self) -> &str {
        self.group.as_deref().unwrap_or(NO_GROUP)
    }

    /// The key of its row in `ready`.
    pub(super) fn ticket(&self) -> [Param<'_>; 4] {
        params![&self.queue, self.group_name(), self.priority, self.id]
    }
}

/// Locks those of the claims that exist.
pub(in crate::store) fn lock_claims(tx: &mut Tx, tokens: impl IntoIterator<Item = i64>) -> Result<()> {
    let tokens = BTreeSet::from_iter(tokens.into_iter().filter(|token| !tx.claims.contains_key(token)));
    let rows = tokens.into_iter().map(|token| params![token]);
    for claim in tx.db.query_jobs(|sql| sql.lock_claims, rows, ClaimRecord::from_row)? {
        tx.claims.insert(claim.token, claim);
    }
    Ok(())
}

/// After `lock_claims`. With none, the claim is void.
pub(in crate::store) fn run_of(tx: &Tx, job: JobId, token: i64) -> Option<Run> {
    tx.claims.get(&token).filter(|claim| claim.has(job)).map(|claim| Run::of(claim, job))
}

/// Those of the jobs that are still claimed with their tokens, by id.
pub(in crate::store) fn lock_claimed(tx: &mut Tx, claims: &[(JobId, i64)]) -> Result<Vec<LockedJob>> {
    lock_claims(tx, claims.iter().map(|(_, token)| *token))?;
    let runs = BTreeMap::from_iter(claims.iter().filter_map(|&(job, token)| Some((job, run_of(tx, job, token)?))));
    let mut jobs = read(tx, runs.keys().copied())?;
    for job in &mut jobs {
        job.run = runs.get(&job.id).copied();
    }
    Ok(jobs)
}

/// By id. It locks nothing, so it is for jobs whose tickets are locked already, or for finding out what to lock.
pub(in crate::store) fn read(tx: &mut Tx, ids: impl IntoIterator<Item = JobId>) -> Result<Vec<LockedJob>> {
    let rows = BTreeSet::from_iter(ids).into_iter().map(|id| params![id]);
    let mut jobs = tx.db.query_jobs(|sql| sql.read_jobs, rows, LockedJob::from_row)?;
    jobs.sort_unstable_by_key(|job| job.id);
    Ok(jobs)
}

/// Of those jobs that have such a row, for a change that gives them a new due time. Their claims must be locked.
pub(in crate::store) fn read_attempts(
    tx: &mut Tx,
    ids: impl IntoIterator<Item = JobId>,
) -> Result<HashMap<JobId, Attempts>> {
    let rows = ids.into_iter().map(|id| params![id]);
    let found =
        tx.db.query_jobs(|sql| sql.read_attempts, rows, |row| Ok((row.get("job")?, Attempts::from_row(row)?)))?;
    Ok(HashMap::from_iter(found))
}

/// Those of the jobs that exist, by id.
pub(in crate::store) fn lock(tx: &mut Tx, ids: &[JobId]) -> Result<Vec<LockedJob>> {
    lock_if(tx, ids, |_| true)
}

/// Those of the jobs that have not finished, by id.
pub(in crate::store) fn lock_unfinished(tx: &mut Tx, ids: &[JobId]) -> Result<Vec<LockedJob>> {
    lock_if(tx, ids, |state| !state.is_finished())
}

/// Those of the jobs that have finished, by id.
pub(super) fn lock_finished(tx: &mut Tx, ids: &[JobId]) -> Result<Vec<LockedJob>> {
    lock_if(tx, ids, JobState::is_finished)
}

fn lock_if(tx: &mut Tx, ids: &[JobId], is_wanted: fn(JobState) -> bool) -> Result<Vec<LockedJob>> {
    let mut locked = HashMap::new();
    for _ in 0..=TRIES {
        // Read again after each lock: the job may have been elsewhere, and come back, in between.
        let mut jobs = read(tx, ids.iter().copied())?;
        jobs.retain(|job| is_wanted(job.state));
        let unlocked = Vec::from_iter(jobs.iter().filter(|job| !locked.contains_key(&job.id)));
        if unlocked.is_empty() {
            for job in &mut jobs {
                job.run = locked[&job.id];
            }
            return Ok(jobs);
        }
        locked.extend(lock_where_found(tx, &unlocked)?);
    }
    Err(Error::new(ErrorKind::Busy, "another transaction keeps changing the job's state"))
}

/// Gives those that were still there.
fn lock_where_found(tx: &mut Tx, jobs: &[&LockedJob]) -> Result<Vec<(JobId, Option<Run>)>> {
    let of = |is_there: fn(JobState) -> bool| jobs.iter().filter(move |job| is_there(job.state));
    let id = |row: &mut Row| Ok((row.get("job")?, None));
    let scheduled = of(|state| state == JobState::Scheduled).map(|job| params![job.id]);
    let mut locked = tx.db.query_jobs(|sql| sql.lock_scheduled, scheduled, id)?;
    let ready = of(|state| state == JobState::Ready).map(|job| job.ticket());
    locked.extend(tx.db.query_jobs(|sql| sql.lock_ready, ready, id)?);
    let finished = of(JobState::is_finished).map(|job| params![job.id]);
    locked.extend(tx.db.query_jobs(|sql| sql.lock_outcomes, finished, id)?);

    let running = of(|state| state == JobState::Running).map(|job| (&*job.queue, job.group_name(), job.id));
    let tokens = ClaimRecord::of_jobs(tx, running)?;
    lock_claims(tx, tokens.values().map(|claim| claim.token))?;
    for (job, claim) in tokens {
        if let Some(run) = run_of(tx, job, claim.token) {
            locked.push((job, Some(run)));
        }
    }
    Ok(locked)
}

/// Those of the jobs that wait and that no other transaction has locked, by id. It waits for nothing.
pub(super) fn lock_idle(tx: &mut Tx, ids: impl IntoIterator<Item = JobId>) -> Result<Vec<LockedJob>> {
    let jobs = read(tx, ids)?;
    let of = |state: JobState| jobs.iter().filter(move |job| job.state == state);
    let scheduled = sql!("SELECT job FROM scheduled WHERE job = $1"; "FOR UPDATE SKIP LOCKED");
    let mut locked = tx.query_each(scheduled, of(JobState::Scheduled).map(|job| params![job.id]), JobId::from_row)?;
    let ready = sql!(
        "SELECT job FROM ready WHERE queue = $1 AND grp = $2 AND priority = $3 AND job = $4";
        "FOR UPDATE SKIP LOCKED"
    );
    locked.extend(tx.query_each(ready, of(JobState::Ready).map(LockedJob::ticket), JobId::from_row)?);
    read(tx, locked)
}

/// The jobs of these claims, as far as no other transaction has locked them, by id. It waits for nothing.
pub(in crate::store) fn lock_free_claims(
    tx: &mut Tx,
    tokens: impl IntoIterator<Item = i64>,
    is_wanted: impl Fn(JobId) -> bool,
) -> Result<Vec<LockedJob>> {
    let sql = sql!("SELECT * FROM claims WHERE token = $1"; "FOR UPDATE SKIP LOCKED");
    let mut jobs = Vec::new();
    for claim in tx.query_each(sql, tokens.into_iter().map(|token| params![token]), ClaimRecord::from_row)? {
        jobs.extend(claim.jobs.iter().filter(|job| is_wanted(**job)).map(|job| (*job, claim.token)));
        tx.claims.insert(claim.token, claim);
    }
    lock_claimed(tx, &jobs)
}

/// The same for the running jobs that are not yet asked to stop, and are wanted. It reads them all.
pub(in crate::store) fn lock_running_if(tx: &mut Tx, is_wanted: impl Fn(&LockedJob) -> bool) -> Result<Vec<LockedJob>> {
    let claims = ClaimRecord::list(tx, None)?;
    let running = read(tx, claims.iter().flat_map(ClaimRecord::unstopped))?;
    let wanted = BTreeSet::from_iter(running.iter().filter(|job| is_wanted(job)).map(|job| job.id));
    let claims = claims.iter().filter(|claim| claim.jobs.iter().any(|job| wanted.contains(job)));
    lock_free_claims(tx, claims.map(|claim| claim.token), |job| wanted.contains(&job))
}

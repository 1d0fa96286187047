//! Jobs as people see them.

use std::{cmp::Reverse, collections::BTreeMap};

use workrole_plugin::JobId;

use super::{listing, sealed_search};
use crate::{
    Attempt, Error, Job, JobFilter, JobLog, JobState, Json, Result, SavedStep, Time,
    store::{
        db::{ClaimRecord, FromRow, NEVER, NO_GROUP, Reader, Row, Sql, no_such_job, params, sql},
        rules::holds,
        types::OwnerId,
    },
    text,
};

/// As much as the statement for a brief list gives of a plain payload.
const PAYLOAD_START: usize = 600;

pub(crate) fn show(tx: &mut Reader, id: JobId) -> Result<Job> {
    let mut job = read_whole(tx, &[id], |_, error| Err(error))?.pop().ok_or_else(|| no_such_job(id))?;
    let sql = sql!("SELECT attempt, at, error FROM errors WHERE job = $1 ORDER BY number");
    job.errors = tx.query(sql, &params![id], |row| {
        Ok(Attempt { attempt: row.get("attempt")?, at: row.get("at")?, error: row.get("error")? })
    })?;
    let sql = sql!("SELECT name, at FROM steps WHERE job = $1 ORDER BY at, name");
    job.steps = tx.query(sql, &params![id], |row| Ok(SavedStep { name: row.get("name")?, at: row.get("at")? }))?;
    if job.cancelling || job.state == JobState::Cancelled {
        job.cancelled_by = canceller(tx, id)?;
    }
    if matches!(job.state, JobState::Ready | JobState::Scheduled) {
        job.held_until = holds::end_for_job(tx, &job.queue, job.group.as_deref())?.map(Time);
    }
    let sql = sql!("SELECT id, name, key, state FROM workflows WHERE id = (SELECT workflow FROM jobs WHERE id = $1)");
    Ok(Job { workflow: tx.first(sql, &params![id])?, ..job })
}

/// Also of a job whose key is missing.
pub(crate) fn state(tx: &mut Reader, id: JobId) -> Result<JobState> {
    let job = read_whole(tx, &[id], redact)?.pop().ok_or_else(|| no_such_job(id))?;
    Ok(job.state)
}

/// The person who has cancelled it, if one has.
pub(crate) fn canceller(tx: &mut Reader, id: JobId) -> Result<Option<String>> {
    Ok(tx.first::<Option<String>>(sql!("SELECT cancelled_by FROM attempts WHERE job = $1"), &params![id])?.flatten())
}

/// The newest matches first.
pub(crate) fn list(tx: &mut Reader, filter: &JobFilter, limit: usize) -> Result<Vec<Job>> {
    let ids = listing::ids(tx, filter, JobState::ALL, limit)?;
    if filter.is_brief {
        return read_briefly(tx, &ids);
    }
    let sql = sql!("SELECT size + coalesce(octet_length(result), 0) AS bytes FROM job_states WHERE id = $1");
    check_size(tx, sql, &ids, filter.most_bytes)?;
    read_whole(tx, &ids, redact)
}

/// Refuses a page whose inputs and results are over `most` bytes. `sql` gives those of one id.
pub(super) fn check_size(tx: &mut Reader, sql: Sql, ids: &[i64], most: Option<i64>) -> Result<()> {
    let Some(most) = most else { return Ok(()) };
    let sizes = tx.query_each(sql, ids.iter().map(|id| params![*id]), i64::from_row)?;
    let mut bytes = 0;
    for (fitting, size) in sizes.into_iter().enumerate() {
        bytes += size;
        if bytes > most {
            let rule = format!("this page is over the limit of {} MiB; ask for {fitting} at most", most >> 20);
            return Err(Error::invalid(rule));
        }
    }
    Ok(())
}

/// A list goes on past a job whose key is missing, and gives that as the job's error.
fn redact(job: &mut Job, error: Error) -> Result<()> {
    if !error.is_missing_key() {
        return Err(error);
    }
    job.error = Some(error.to_string());
    job.redacted = true;
    Ok(())
}

/// `if_unreadable` gets each job whose values cannot be read.
fn read_whole(tx: &mut Reader, ids: &[JobId], if_unreadable: fn(&mut Job, Error) -> Result<()>) -> Result<Vec<Job>> {
    let add_values = |job: &mut Job, row: &mut Row| {
        add_error_progress_and_meta(job, row)?;
        job.payload = row.get("payload")?;
        job.result = row.get("result")?;
        Ok(())
    };
    let read = |row: &mut Row| {
        let mut job = without_values(row)?;
        if let Err(error) = add_values(&mut job, row) {
            if_unreadable(&mut job, error)?;
        }
        Ok(job)
    };
    let jobs = tx.query_bulk(|sql| sql.show_jobs, ids.iter().map(|id| params![*id]), read)?;
    complete(tx, jobs)
}

fn read_briefly(tx: &mut Reader, ids: &[JobId]) -> Result<Vec<Job>> {
    let add_values = |job: &mut Job, row: &mut Row| {
        add_error_progress_and_meta(job, row)?;
        job.error = job.error.as_deref().map(text::summary);
        let start = String::from_iter(row.get::<String>("payload")?.chars().take(PAYLOAD_START));
        job.payload_start = Some(text::unescaped(&start));
        Ok(())
    };
    let read = |row: &mut Row| {
        let mut job = without_values(row)?;
        if let Err(error) = add_values(&mut job, row) {
            redact(&mut job, error)?;
        }
        Ok(job)
    };
    // A sealed payload can only be opened whole.
    let pages = if tx.sealer().is_on() { sealed_search::pages(tx, ids)? } else { vec![ids] };
    let mut jobs = Vec::new();
    for page in pages {
        jobs.extend(tx.query_bulk(|sql| sql.show_jobs_briefly, page.iter().map(|id| params![*id]), read)?);
    }
    complete(tx, jobs)
}

fn add_error_progress_and_meta(job: &mut Job, row: &mut Row) -> Result<()> {
    job.error = row.get::<Option<_>>("error")?.filter(|_| job.state != JobState::Done);
    job.progress = row.json("progress")?;
    job.meta = row.json("meta")?.unwrap_or_default();
    Ok(())
}

fn without_values(row: &mut Row) -> Result<Job> {
    let id = row.get("id")?;
    let queue = row.get("queue")?;
    let state = row.get("state")?;
    let is_done = state == JobState::Done;
    Ok(Job {
        id,
        queue,
        state,
        run_at: Some(row.get::<Time>("run_at")?).filter(|at| at.0 != NEVER),
        priority: row.get("priority")?,
        key: row.get("key")?,
        attempts: row.get::<u32>("used")?.saturating_add(is_done.into()),
        interruptions: row.get("interruptions")?,
        error: None,
        progress: None,
        held_until: None,
        created_at: row.get("created_at")?,
        started_at: row.get("started_at")?,
        finished_at: row.get("finished_at")?,
        group: row.group()?,
        batch: row.get("batch_name")?,
        expires_at: row.get("expires_at")?,
        meta: BTreeMap::new(),
        errors: Vec::new(),
        steps: Vec::new(),
        cancelling: false,
        cancelled_by: None,
        payload: Json::default(),
        result: None,
        payload_start: None,
        workflow: None,
        redacted: false,
    })
}

fn claims_of<'a>(
    tx: &mut Reader,
    jobs: impl Iterator<Item = &'a Job>,
) -> Result<BTreeMap<JobId, std::rc::Rc<ClaimRecord>>> {
    let running = jobs.filter(|job| job.state == JobState::Running);
    ClaimRecord::of_jobs(tx, running.map(|job| (&*job.queue, job.group.as_deref().unwrap_or(NO_GROUP), job.id)))
}

/// Adds what the claims and the clock know, and puts the newest first.
fn complete(tx: &mut Reader, mut jobs: Vec<Job>) -> Result<Vec<Job>> {
    let claims = claims_of(tx, jobs.iter())?;
    for job in &mut jobs {
        if let Some(claim) = claims.get(&job.id) {
            job.started_at = Some(Time(claim.started_at));
            job.cancelling = claim.stopping.contains(&job.id);
        }
        if job.state == JobState::Scheduled && job.run_at.is_some_and(|at| at.0 <= tx.now) {
            job.state = JobState::Ready;
        }
    }
    jobs.sort_unstable_by_key(|job| Reverse(job.id));
    Ok(jobs)
}

/// Of a job that runs.
pub(crate) fn owner(tx: &mut Reader, job: &Job) -> Result<Option<OwnerId>> {
    Ok(claims_of(tx, [job].into_iter())?.get(&job.id).map(|claim| claim.owner))
}

/// Whether a run has set the time at which the job is due. A replace gives it a time of its own again.
pub(crate) fn is_timed_by_run(tx: &mut Reader, job: JobId) -> Result<bool> {
    tx.exists(sql!("SELECT 1 FROM attempts WHERE job = $1 AND run_at IS NOT NULL"), &params![job])
}

/// A job that waits for the end of the one that has its key.
pub(crate) struct KeyWait {
    /// `None` if that has just ended.
    pub holder: Option<JobId>,
}

pub(crate) fn key_wait(tx: &mut Reader, job: JobId) -> Result<Option<KeyWait>> {
    let sql = sql!(
        "SELECT (SELECT job FROM keys AS holder
                 WHERE holder.key = keys.key AND holder.queue = keys.queue AND holder.is_successor = 0) AS holder
         FROM keys WHERE is_successor = 1 AND job = $1"
    );
    Ok(tx.query(sql, &params![job], |row| Ok(KeyWait { holder: row.get("holder")? }))?.pop())
}

pub(crate) fn logs(tx: &mut Reader, id: JobId) -> Result<Vec<JobLog>> {
    if !tx.exists(sql!("SELECT 1 FROM jobs WHERE id = $1"), &params![id])? {
        return Err(no_such_job(id));
    }
    tx.query(sql!("SELECT attempt, at, cut, text FROM logs WHERE job = $1 ORDER BY number"), &params![id], |row| {
        Ok(JobLog { attempt: row.get("attempt")?, at: row.get("at")?, cut: row.get("cut")?, text: row.get("text")? })
    })
}

//! What a client does to jobs: enqueue, cancel and retry.

use workrole_plugin::{__private::protocol, JobId};

use super::{
    Tx,
    driver::params,
    outcomes::{self, Ending},
};
use crate::{Error, ErrorKind, JobState, Result};

/// Who, beside the queue, has a stake in a job.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tie {
    pub max_attempts: Option<i64>,
    pub caller: Option<i64>,
    pub expires_at: Option<i64>,
    pub workflow: Option<i64>,
}

pub(super) struct Insert<'a> {
    pub job: &'a protocol::Job,
    pub state: JobState,
    pub run_at: i64,
    pub tie: Tie,
}

pub(crate) fn enqueue(tx: &mut Tx, jobs: &[protocol::Job]) -> Result<Vec<JobId>> {
    enqueue_tied(tx, jobs.iter().map(|job| (job, Tie::default())))
}

pub(super) fn enqueue_one(tx: &mut Tx, job: &protocol::Job, tie: Tie) -> Result<JobId> {
    Ok(enqueue_tied(tx, [(job, tie)])?[0])
}

pub(super) fn enqueue_tied<'a>(
    tx: &mut Tx,
    jobs: impl IntoIterator<Item = (&'a protocol::Job, Tie)>,
) -> Result<Vec<JobId>> {
    let insert = |(job, tie): (&'a protocol::Job, Tie)| {
        let run_at = job.at.unwrap_or(tx.now.saturating_add(job.delay)).max(tx.now);
        Insert { job, state: tx.state_at(run_at), run_at, tie }
    };
    let jobs: Vec<_> = jobs.into_iter().map(insert).collect();
    let mut ids = Vec::with_capacity(jobs.len());
    for jobs in jobs.chunks(5000) {
        for (insert, id) in jobs.iter().zip(tx.db.insert(jobs, tx.now)?) {
            tx.moved(&insert.job.queue, None, Some(insert.state), id.is_some().into());
            let id = match id {
                Some(id) => Some(id),
                None => holder(tx, &insert.job.queue, &insert.job.key)?,
            };
            ids.push(id.ok_or_else(|| Error::new(ErrorKind::Busy, "the job with this key finished meanwhile"))?);
        }
    }
    Ok(ids)
}

/// The unfinished job that has this key.
fn holder(tx: &mut Tx, queue: &str, key: &Option<String>) -> Result<Option<JobId>> {
    tx.int("SELECT id FROM jobs WHERE queue = $1 AND key = $2 AND key IS NOT NULL AND state < 3", params![queue, key])
}

/// A job's row, locked for the rest of the transaction.
pub(super) struct Locked {
    pub id: JobId,
    pub queue: String,
    pub state: JobState,
    pub token: i64,
    pub stop: bool,
    pub attempts: i64,
    pub key: Option<String>,
    pub caller: Option<i64>,
    pub workflow: Option<i64>,
}

pub(super) fn lock(tx: &mut Tx, id: JobId) -> Result<Option<Locked>> {
    let sql = "SELECT queue, state, token, stop, attempts, key, caller, workflow FROM jobs WHERE id = $1 FOR UPDATE";
    Ok(tx.row(sql, params![id])?.map(|mut row| Locked {
        id,
        queue: row.text(),
        state: row.state(),
        token: row.int(),
        stop: row.flag(),
        attempts: row.int(),
        key: row.maybe_text(),
        caller: row.maybe_int(),
        workflow: row.maybe_int(),
    }))
}

pub(crate) fn missing(id: JobId) -> Error {
    Error::not_found(format!("there is no job {id}; finished jobs are removed after `keep_done` or `keep_dead`"))
}

pub(crate) fn cancel(tx: &mut Tx, id: JobId) -> Result<()> {
    let job = lock(tx, id)?.ok_or_else(|| missing(id))?;
    match job.state {
        JobState::Cancelled => Ok(()),
        JobState::Done | JobState::Dead => {
            Err(Error::conflict(format!("job {id} is {}; only an unfinished job can be cancelled", job.state)))
        }
        _ => stop(tx, &job, None),
    }
}

/// A running job keeps its claim, its key and its permits until its run has really ended.
pub(super) fn stop(tx: &mut Tx, job: &Locked, why: Option<&str>) -> Result<()> {
    match job.state {
        JobState::Running => {
            tx.wake.jobs = true;
            tx.execute("UPDATE jobs SET stop = 1 WHERE id = $1", params![job.id]).map(drop)
        }
        JobState::Scheduled | JobState::Ready => outcomes::end(tx, job, Ending::Cancelled(why)),
        _ => Ok(()),
    }
}

/// Makes a job ready now. A finished one gets its attempts back, and keeps its errors.
pub(crate) fn retry(tx: &mut Tx, id: JobId) -> Result<()> {
    let job = lock(tx, id)?.ok_or_else(|| missing(id))?;
    match job.state {
        JobState::Ready => Ok(()),
        JobState::Scheduled => reschedule(tx, &job, tx.now),
        JobState::Running | JobState::Done => Err(Error::conflict(format!(
            "job {id} is {}; only a dead, cancelled or scheduled job can be retried",
            job.state
        ))),
        _ if job.workflow.is_some() => {
            Err(Error::conflict(format!("job {id} belongs to a workflow; use `workflow retry` on its instance")))
        }
        _ => {
            if let Some(other) = holder(tx, &job.queue, &job.key)? {
                return Err(Error::conflict(format!(
                    "job {other} now has the key of job {id}; let it finish or cancel it"
                )));
            }
            let sql = "UPDATE jobs SET attempts = 0, interruptions = 0, strikes = 0, finished_at = NULL, caller = NULL,
                       expires_at = NULL, max_attempts = NULL WHERE id = $1";
            tx.execute(sql, params![id])?;
            reschedule(tx, &job, tx.now)
        }
    }
}

pub(super) fn reschedule(tx: &mut Tx, job: &Locked, run_at: i64) -> Result<()> {
    let state = tx.state_at(run_at);
    tx.moved(&job.queue, Some(job.state), Some(state), 1);
    tx.execute("UPDATE jobs SET state = $2, run_at = $3, alone = 0 WHERE id = $1", params![job.id, state, run_at])
        .map(drop)
}

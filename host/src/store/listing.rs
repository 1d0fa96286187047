//! Finding and showing jobs.

use workrole_plugin::JobId;

use super::{
    NEVER, Tx,
    driver::{Row, params},
    jobs, status,
};
use crate::{Attempt, Error, Job, JobFilter, JobState, Json, Result, Time};

const COLUMNS: &str = "id, queue, state, run_at, priority, key, attempts, interruptions, payload, result, error,
                       progress, stop, created_at, started_at, finished_at";
/// Up to this many matches are fetched by their state's index and sorted. More are common enough to meet soon on a
/// walk down from the newest job.
const FEW: u64 = 20_000;

pub(crate) fn job(tx: &mut Tx, id: JobId) -> Result<Job> {
    let row = tx.row(&format!("SELECT {COLUMNS} FROM jobs WHERE id = $1"), params![id])?;
    let mut job = read(row.ok_or_else(|| jobs::missing(id))?, tx.now);
    let errors = tx.rows("SELECT attempt, at, error FROM errors WHERE job = $1 ORDER BY token", params![id])?;
    let attempt = |mut row: Row| Attempt { attempt: row.int() as u32, at: Time(row.int()), error: row.text() };
    job.errors = errors.into_iter().map(attempt).collect();
    Ok(job)
}

/// The id of the workflow instance that a job runs, answers or compensates.
pub(crate) fn instance_id(tx: &mut Tx, job: JobId) -> Result<Option<i64>> {
    tx.int("SELECT workflow FROM jobs WHERE id = $1 AND workflow IS NOT NULL", params![job])
}

/// The newest matches first.
pub(crate) fn jobs(tx: &mut Tx, filter: &JobFilter, limit: usize) -> Result<Vec<Job>> {
    let ids = ids(tx, filter, limit)?;
    check_size(tx, "jobs", "payload", &ids, filter.most_bytes)?;
    let rows = tx.rows(&format!("SELECT {COLUMNS} FROM jobs WHERE id = ANY($1) ORDER BY id DESC"), params![&ids])?;
    Ok(rows.into_iter().map(|row| read(row, tx.now)).collect())
}

/// Refuses a page whose inputs and results are over `most` bytes.
pub(super) fn check_size(tx: &mut Tx, table: &str, input: &str, ids: &[i64], most: Option<i64>) -> Result<()> {
    let Some(most) = most else { return Ok(()) };
    let sql = format!(
        "SELECT CAST(octet_length({input}) + coalesce(octet_length(result), 0) AS BIGINT) FROM {table}
         WHERE id = ANY($1) ORDER BY id DESC"
    );
    let mut bytes = 0;
    for (fitting, size) in tx.ints(&sql, params![ids])?.into_iter().enumerate() {
        bytes += size;
        if bytes > most {
            let rule = format!("this page is over the limit of {} MiB; ask for {fitting} at most", most >> 20);
            return Err(Error::invalid(rule));
        }
    }
    Ok(())
}

pub(crate) fn ids(tx: &mut Tx, filter: &JobFilter, limit: usize) -> Result<Vec<JobId>> {
    let mut stored = [0; 6];
    for queue in status::counts(tx)?.iter().filter(|queue| filter.queue.as_ref().is_none_or(|name| *name == queue.name))
    {
        let counts = [queue.scheduled, queue.ready, queue.running, queue.done, queue.dead, queue.cancelled];
        stored.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    }
    // `+ 0` hides a column from the planner, to choose between a state's index and the ids.
    let (mut sources, mut common) = (Vec::new(), Vec::new());
    for (index, count) in stored.into_iter().enumerate().filter(|(_, count)| *count > 0) {
        let due = match (index, filter.state) {
            (0, Some(JobState::Scheduled)) => " AND run_at > $1",
            (0, Some(JobState::Ready)) => " AND run_at <= $1",
            (_, Some(state)) if state as usize != index => continue,
            _ => "",
        };
        match index {
            _ if count > FEW && !due.contains("<=") => common.push(format!("state + 0 = {index}{due}")),
            3.. => sources.push((format!("state >= 3 AND state = {index}"), "id + 0")),
            _ => sources.push((format!("state = {index}{due}"), "id + 0")),
        }
    }
    // One walk serves all the common states, so a search reads the table once.
    sources.extend((!common.is_empty()).then(|| (format!("({})", common.join(" OR ")), "id")));

    let queue = if filter.queue.is_some() { "queue = $2" } else { "queue IN (SELECT queue FROM counts)" };
    let (before, search) = (filter.before.unwrap_or(i64::MAX), filter.search.as_deref().unwrap_or_default());
    let mut ids = Vec::new();
    for (state, id) in sources {
        let sql = format!(
            "SELECT id FROM jobs WHERE {state} AND {queue} AND {id} < $3 AND ($4 = '' OR CAST(id AS TEXT) = $4
                 OR strpos(payload, $4) > 0 OR strpos(key, $4) > 0 OR strpos(error, $4) > 0)
             ORDER BY {id} DESC LIMIT $5"
        );
        ids.extend(tx.ints(&sql, params![tx.now, &filter.queue, before, search, limit as i64])?);
    }
    ids.sort_unstable_by(|a, b| b.cmp(a));
    ids.truncate(limit);
    Ok(ids)
}

fn read(mut row: Row, now: i64) -> Job {
    let (id, queue, state, run_at) = (row.int(), row.text(), row.state(), row.int());
    Job {
        id,
        queue,
        state: if state == JobState::Scheduled && run_at <= now { JobState::Ready } else { state },
        run_at: (run_at != NEVER).then_some(Time(run_at)),
        priority: row.int() as i32,
        key: row.maybe_text(),
        attempts: row.int() as u32,
        interruptions: row.int() as u32,
        payload: Json::stored(row.text()),
        result: row.maybe_text().map(Json::stored),
        error: row.maybe_text().filter(|_| state != JobState::Done),
        errors: Vec::new(),
        progress: row.json(),
        cancelling: row.flag(),
        created_at: Time(row.int()),
        started_at: row.maybe_int().map(Time),
        finished_at: row.maybe_int().map(Time),
    }
}

//! Batches: counting jobs, and knowing when the last has ended.
//!
//! Whoever adds a job shares a lock on its batch's row until the commit, and whoever ends the batch needs that lock
//! alone. So it never ends while a transaction that adds to it is open.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::{
    __private::protocol::{self, Close},
    JobId,
};

use super::{
    row::{Decoded, FromRow, Row, params, to_json, values},
    tx::Tx,
    types::Retention,
};
use crate::{Batch, BatchState, Error, ErrorKind, JobState, Result};

/// The most rows that one step of maintenance takes on.
const STEP: i64 = 2000;
const COUNTS: [&str; 4] = ["total", "done", "dead", "cancelled"];

struct Standing {
    state: BatchState,
    is_cancelled: bool,
    last_job: Option<String>,
}

/// The batches that some writes concern, locked, for deciding each write in memory.
pub(super) struct Gate(BTreeMap<String, Standing>);

impl Gate {
    pub fn lock<'a>(
        tx: &mut Tx,
        jobs: impl IntoIterator<Item = &'a protocol::Job>,
        closes: impl IntoIterator<Item = &'a Close>,
    ) -> Result<Self> {
        let mut found = lock(tx, jobs.into_iter().filter_map(|job| job.options().batch.as_deref()), "KEY SHARE")?;
        found.extend(lock(tx, closes.into_iter().map(|close| &*close.batch), "NO KEY UPDATE")?);
        Ok(Self(found))
    }

    /// `own` is the batch of the job that adds them.
    pub fn check_jobs(&self, jobs: &[protocol::Job], own: Option<&str>) -> Result<()> {
        for (name, batch) in jobs.iter().filter_map(|job| self.0.get_key_value(job.options().batch.as_ref()?)) {
            let is_member = own == Some(name) && batch.state == BatchState::Closed && !batch.is_cancelled;
            if batch.state != BatchState::Open && !is_member {
                let state = if batch.is_cancelled { "cancelled" } else { batch.state.as_str() };
                return Err(Error::conflict(format!(
                    "the batch {name:?} is {state}, and takes no more jobs; use another name"
                )));
            }
        }
        Ok(())
    }

    /// Closing again in the same way changes nothing, and is no error.
    pub fn check_close(&self, Close { batch: name, then }: &Close) -> Result<()> {
        match self.0.get(name).filter(|batch| batch.state != BatchState::Open) {
            Some(Standing { state, last_job, .. }) if !is_same_job(last_job.as_deref(), then.as_ref()) => {
                Err(Error::conflict(format!(
                    "the batch {name:?} is {state} already, with another last job; use another name"
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn note_close(&mut self, close: &Close) {
        let closed =
            Standing { state: BatchState::Closed, is_cancelled: false, last_job: close.then.as_ref().map(to_json) };
        if self.0.get(&close.batch).is_none_or(|batch| batch.state == BatchState::Open) {
            self.0.insert(close.batch.clone(), closed);
        }
    }
}

/// Meta is left out, since it comes from whoever closes: each run has a trace of its own.
fn is_same_job(stored: Option<&str>, given: Option<&protocol::Job>) -> bool {
    let without_meta = |mut job: protocol::Job| {
        job.options_mut().meta.clear();
        to_json(&job)
    };
    match (stored, given) {
        (Some(stored), Some(given)) => {
            serde_json::from_str(stored).is_ok_and(|stored| without_meta(stored) == without_meta(given.clone()))
        }
        _ => stored.is_none() && given.is_none(),
    }
}

fn lock<'a>(tx: &mut Tx, names: impl Iterator<Item = &'a str>, how: &str) -> Result<BTreeMap<String, Standing>> {
    let sql = format!("SELECT name, state, is_cancelled, last_job FROM batches WHERE name = $1 FOR {how}");
    let rows = tx.query_each(&sql, BTreeSet::from_iter(names).into_iter().map(|name| values![name]), usize::MAX)?;
    Ok(rows
        .into_iter()
        .map(|(name, state, is_cancelled, last_job)| (name, Standing { state, is_cancelled, last_job }))
        .collect())
}

fn open<'a>(tx: &mut Tx, names: impl Iterator<Item = &'a str>) -> Result<()> {
    let (sql, now) =
        ("INSERT INTO batches (name, state, created_at, changed_at) SELECT $1, 'open', $2, $2 FOR EACH", tx.now);
    tx.execute_each(sql, names.map(|name| values![name, now]))
}

/// For a batch that was not there at the gate, and has been opened and closed since. The next try is refused.
fn overtaken() -> Error {
    Error::new(ErrorKind::Busy, "another transaction keeps changing the batch")
}

/// Before jobs are added, which have passed the gate. It opens the batches that are new.
pub(super) fn join<'a>(tx: &mut Tx, names: impl Iterator<Item = &'a str>) -> Result<()> {
    let names = BTreeSet::from_iter(names);
    let found = lock(tx, names.iter().copied(), "KEY SHARE")?;
    if found.values().any(|batch| batch.state == BatchState::Ended) {
        return Err(overtaken());
    }
    open(tx, names.into_iter().filter(|name| !found.contains_key(*name)))
}

/// Has each batch count a job that is not its own. The jobs are unfinished and locked, and the batches are joined.
pub(super) fn await_jobs(tx: &mut Tx, mut waits: BTreeSet<(JobId, &str)>) -> Result<()> {
    let sql = "SELECT job, batch FROM batch_waits WHERE job = $1 AND batch = $2 LIMIT 1";
    let known: Vec<(JobId, String)> =
        tx.query_each(sql, waits.iter().map(|(job, batch)| values![*job, *batch]), usize::MAX)?;
    let known = BTreeSet::from_iter(known.iter().map(|(job, batch)| (*job, &**batch)));
    waits.retain(|wait| !known.contains(wait));
    for (_, batch) in &waits {
        tx.unsettled.count(batch, None, JobState::Ready);
    }
    let sql = "INSERT INTO batch_waits (job, batch) SELECT $1, $2 FOR EACH";
    tx.execute_each(sql, waits.iter().map(|(job, batch)| values![*job, *batch]))
}

/// Counts the ends of jobs with keys in the batches that await them.
pub(super) fn awaited_ended(tx: &mut Tx, ends: &BTreeMap<JobId, JobState>) -> Result<()> {
    if ends.is_empty() {
        return Ok(());
    }
    let sql = "DELETE FROM batch_waits WHERE job = ANY($1) RETURNING job, batch";
    for (job, batch) in tx.all::<(JobId, String)>(sql, params![&Vec::from_iter(ends.keys().copied())])? {
        tx.unsettled.count(&batch, Some(JobState::Ready), ends[&job]);
    }
    Ok(())
}

/// For batches that are cancelled. The jobs are not theirs, and go on. Says whether more may be left.
pub(super) fn stop_awaiting(tx: &mut Tx, names: &[String]) -> Result<bool> {
    let sql = "SELECT job, batch FROM batch_waits WHERE batch = $1 LIMIT $2 FOR UPDATE SKIP LOCKED";
    let waits: Vec<(JobId, String)> =
        tx.query_each(sql, names.iter().map(|name| values![name, STEP]), STEP as usize)?;
    for (_, batch) in &waits {
        tx.unsettled.count(batch, Some(JobState::Ready), JobState::Cancelled);
    }
    let sql = "DELETE FROM batch_waits FOR EACH WHERE job == $1 AND batch == $2";
    tx.execute_each(sql, waits.iter().map(|(job, batch)| values![*job, batch]))?;
    Ok(waits.len() as i64 == STEP)
}

/// They have passed the gate.
pub(super) fn close_all<'a>(tx: &mut Tx, closes: impl Iterator<Item = &'a Close>) -> Result<()> {
    let closes: BTreeMap<_, _> = closes.map(|close| (&*close.batch, close)).collect();
    let gate = Gate::lock(tx, [], closes.values().copied())?;
    closes.values().try_for_each(|close| gate.check_close(close)).map_err(|_| overtaken())?;
    open(tx, closes.keys().copied().filter(|name| !gate.0.contains_key(*name)))?;
    let (jobs, now) = (Vec::from_iter(closes.values().map(|close| close.then.as_ref().map(to_json))), tx.now);
    let sql = "UPDATE batches SET state = 'closed', last_job = $2, changed_at = $3 FOR EACH
               WHERE name == $1 AND state || '' = 'open'";
    tx.execute_each(sql, closes.keys().zip(&jobs).map(|(name, job)| values![*name, job, now]))?;
    closes.keys().for_each(|name| _ = tx.unsettled.batches.entry((*name).into()).or_default());
    Ok(())
}

/// Closes it, even to its own jobs. Hosts cancel those that the caller does not.
pub(crate) fn cancel(tx: &mut Tx, name: &str) -> Result<bool> {
    if lock(tx, [name].into_iter(), "NO KEY UPDATE")?.is_empty() {
        return Err(missing(name));
    }
    tx.unsettled.batches.entry(name.into()).or_default();
    let sql = "UPDATE batches SET state = 'closed', is_cancelled = 1 WHERE name = $1 AND state <> 'ended'";
    tx.execute(sql, params![name]).map(|rows| rows > 0)
}

pub(super) fn cancelled(tx: &mut Tx) -> Result<Vec<String>> {
    tx.all("SELECT name FROM batches WHERE state = 'closed' AND is_cancelled = 1 ORDER BY name LIMIT $1", params![STEP])
}

/// A batch that has just ended.
pub(super) struct Ended {
    pub batch: Batch,
    pub last_job: Option<protocol::Job>,
    /// The instance that awaits it, and in which step.
    pub step: Option<(i64, String)>,
}

impl FromRow for Ended {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (batch, last_job) = (Batch::from_row(row)?, row.get::<Option<Decoded<_>>>()?.map(|job| job.0));
        Ok(Self { batch, last_job, step: row.get::<Option<_>>()?.zip(row.get()?) })
    }
}

impl FromRow for Batch {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (name, state, created_at) = FromRow::from_row(row)?;
        let mut count = || row.get::<i64>().map(|count| count.max(0) as u64);
        let [total, done, dead, cancelled] = [count()?, count()?, count()?, count()?];
        let unfinished = total.saturating_sub(done + dead + cancelled);
        Ok(Self { name, state, total, unfinished, done, dead, cancelled, created_at })
    }
}

/// With the changes that are not yet folded.
fn sum(of: &str) -> String {
    format!("{of} + (SELECT CAST(coalesce(sum({of}), 0) AS BIGINT) FROM batch_changes WHERE batch = name)")
}

fn columns() -> String {
    format!("name, state, created_at, {}", COUNTS.map(sum).join(", "))
}

/// Writes what the transaction has counted, and ends the batches that this completes.
pub(super) fn settle(tx: &mut Tx) -> Result<Vec<Ended>> {
    let (changes, now) = (std::mem::take(&mut tx.unsettled.batches), tx.now);
    let sql = "INSERT INTO batch_changes (batch, total, done, dead, cancelled) SELECT $1, $2, $3, $4, $5 FOR EACH";
    let changed = changes.iter().filter(|(_, counts)| **counts != [0; 4]);
    tx.execute_each(sql, changed.map(|(name, [a, b, c, d])| values![name, *a, *b, *c, *d]))?;

    let is_complete = format!("state || '' = 'closed' AND {} = 0", sum("total - done - dead - cancelled"));
    let sql = format!("SELECT name FROM batches WHERE name = $1 AND {is_complete} FOR UPDATE SKIP LOCKED");
    let locked: Vec<String> = tx.query_each(&sql, changes.keys().map(|name| values![name]), usize::MAX)?;
    // Read again: a transaction may have added a job, and committed, between the count and the lock.
    let sql = format!(
        "SELECT {}, last_job, workflow, step FROM batches WHERE name = $1 AND {is_complete} LIMIT 1",
        columns()
    );
    let ended: Vec<Ended> = tx.query_each(&sql, locked.iter().map(|name| values![name]), usize::MAX)?;
    let sql = "UPDATE batches SET state = 'ended', changed_at = $2, workflow = NULL FOR EACH WHERE name == $1";
    tx.execute_each(sql, ended.iter().map(|it| values![&it.batch.name, now])).map(|()| ended)
}

/// Folds changes, finds the batches that no single transaction saw complete, and forgets old ones. Says whether more
/// is left.
pub(super) fn sweep(tx: &mut Tx, keep: Retention) -> Result<bool> {
    let (sql, now) = ("SELECT id, batch FROM batch_changes ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED", tx.now);
    let changes: Vec<(i64, String)> = tx.all(sql, params![STEP])?;
    let names = BTreeSet::from_iter(changes.iter().map(|(_, name)| &**name));
    let locked = lock(tx, names.iter().copied(), "NO KEY UPDATE SKIP LOCKED")?;
    let skipped = names.iter().filter(|name| !locked.contains_key(**name)).map(|name| values![*name]);
    let busy: Vec<String> = tx.query_each("SELECT name FROM batches WHERE name = $1 LIMIT 1", skipped, usize::MAX)?;
    let ids: Vec<_> = changes.iter().filter(|(_, name)| !busy.contains(name)).map(|(id, _)| *id).collect();
    if !ids.is_empty() {
        let mut sums = BTreeMap::<String, [i64; 4]>::new();
        let sql = "DELETE FROM batch_changes WHERE id = ANY($1) RETURNING batch, total, done, dead, cancelled";
        for (name, a, b, c, d) in tx.all::<(String, i64, i64, i64, i64)>(sql, params![&ids])? {
            sums.entry(name).or_default().iter_mut().zip([a, b, c, d]).for_each(|(sum, change)| *sum += change);
        }
        let sql =
            "UPDATE batches SET total = total + $2, done = done + $3, dead = dead + $4, cancelled = cancelled + $5,
                   changed_at = $6 FOR EACH WHERE name == $1";
        tx.execute_each(sql, sums.iter().map(|(name, [a, b, c, d])| values![name, *a, *b, *c, *d, now]))?;
    }
    let sql =
        "SELECT name FROM batches WHERE state = 'closed' AND total = done + dead + cancelled ORDER BY name LIMIT $1";
    for name in tx.all::<String>(sql, params![STEP])? {
        tx.unsettled.batches.entry(name).or_default();
    }

    Ok(forget_old(tx, keep)? || ids.len() as i64 == STEP)
}

/// A batch with dead jobs stays for as long as they do by default, since they could be retried. Says whether more is left.
fn forget_old(tx: &mut Tx, keep: Retention) -> Result<bool> {
    let now = tx.now;
    let sql = "SELECT name, CASE WHEN total = done + dead + cancelled AND (dead = 0 OR created_at <= $3) THEN 1 ELSE 0 END
               FROM batches WHERE state = 'ended' AND changed_at <= $1 ORDER BY changed_at LIMIT $2 FOR UPDATE SKIP LOCKED";
    let old: Vec<(String, bool)> = tx.all(sql, params![now - keep.done, STEP, now - keep.dead - keep.done])?;
    let (gone, kept): (Vec<_>, Vec<_>) = old.iter().partition(|(_, is_due)| *is_due);
    let sql = "UPDATE batches SET changed_at = $2 FOR EACH WHERE name == $1";
    tx.execute_each(sql, kept.iter().map(|(name, _)| values![name, now + 3_600_000]))?;

    // No job may keep the name, or the next batch to have it would count that job's retry.
    let sql = "SELECT id FROM finished WHERE batch = $1 LIMIT $2 FOR UPDATE SKIP LOCKED";
    let jobs: Vec<JobId> = tx.query_each(sql, gone.iter().map(|(name, _)| values![name, STEP]), STEP as usize)?;
    tx.execute_for("UPDATE finished SET batch = NULL WHERE id = ANY($1)", &jobs)?;
    // A job that has been retried since the counts were folded has left a change.
    let sql = "DELETE FROM batches FOR EACH WHERE name == $1
               AND (SELECT id FROM finished WHERE finished.batch = $1 LIMIT 1) IS NULL
               AND (SELECT id FROM batch_changes WHERE batch_changes.batch = $1 LIMIT 1) IS NULL";
    tx.execute_each(sql, gone.iter().map(|(name, _)| values![name]))?;
    Ok(jobs.len().max(old.len()) as i64 == STEP)
}

fn missing(name: &str) -> Error {
    Error::not_found(format!("there is no batch {name:?}; `batch list` shows those that there are"))
}

pub(crate) fn show(tx: &mut Tx, name: &str) -> Result<Batch> {
    tx.first(&format!("SELECT {} FROM batches WHERE name = $1", columns()), params![name])?.ok_or_else(|| missing(name))
}

/// The newest first.
pub(crate) fn list(tx: &mut Tx, state: Option<BatchState>, before: Option<&str>, limit: usize) -> Result<Vec<Batch>> {
    let until = before.map_or(Ok(i64::MAX), |name| show(tx, name).map(|batch| batch.created_at.0))?;
    let sql = format!(
        "SELECT {} FROM batches WHERE ($1 = '' OR state = $1) AND created_at <= $3 AND (created_at < $3 OR name < $4)
         ORDER BY created_at DESC, name DESC LIMIT $2",
        columns()
    );
    tx.all(&sql, params![state.map_or("", BatchState::as_str), limit as i64, until, before.unwrap_or_default()])
}

/// How many are open, and how many are closed and have not ended.
pub(super) fn unended(tx: &mut Tx) -> Result<(u64, u64)> {
    let sql = "SELECT (SELECT count(*) FROM batches WHERE state = 'open'), (SELECT count(*) FROM batches WHERE state = 'closed')";
    Ok(tx.first(sql, &[])?.unwrap_or_default())
}

//! Opening, closing and cancelling batches, and whom they let in.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::__private::protocol::{self, Close};

use crate::{
    BatchState, Error, ErrorKind, Result,
    store::{
        db::{Sql, params, secret, sql, to_json},
        queue::{Tx, enqueue::check_expiry, missing_keys},
    },
};

struct BatchRow {
    /// None for one that a write which is yet to be made opens.
    id: Option<i64>,
    state: BatchState,
    is_cancelled: bool,
    last_job: Option<String>,
}

/// Decides whether jobs may join batches, and whether batches may be closed. It locks their rows once, for many writes.
pub(in crate::store) struct BatchChecker {
    batches: BTreeMap<String, BatchRow>,
    now: i64,
}

const TO_JOIN: Sql = sql!(
    "SELECT id, name, state, is_cancelled, CAST(NULL AS TEXT) AS last_job FROM batches WHERE name = $1";
    "FOR KEY SHARE"
);
const TO_CLOSE: Sql =
    sql!("SELECT id, name, state, is_cancelled, last_job FROM batches WHERE name = $1"; "FOR NO KEY UPDATE");
const TO_CANCEL: Sql = sql!(
    "SELECT id, name, state, is_cancelled, CAST(NULL AS TEXT) AS last_job FROM batches WHERE name = $1";
    "FOR NO KEY UPDATE"
);

fn lock<'a>(tx: &mut Tx, sql: Sql, names: impl Iterator<Item = &'a str>) -> Result<BTreeMap<String, BatchRow>> {
    let found = tx.query_each(sql, BTreeSet::from_iter(names).into_iter().map(|name| params![name]), |row| {
        let id = row.get("id")?;
        let name = row.get("name")?;
        let state = row.get("state")?;
        let is_cancelled = row.get("is_cancelled")?;
        Ok((name, BatchRow { id, state, is_cancelled, last_job: row.get("last_job")? }))
    })?;
    Ok(BTreeMap::from_iter(found))
}

impl BatchChecker {
    pub fn lock<'a>(
        tx: &mut Tx,
        jobs: impl IntoIterator<Item = &'a protocol::Job>,
        closes: impl IntoIterator<Item = &'a Close>,
    ) -> Result<Self> {
        let mut found = lock(tx, TO_JOIN, jobs.into_iter().filter_map(|job| job.options().batch.as_deref()))?;
        found.extend(lock(tx, TO_CLOSE, closes.into_iter().map(|close| &*close.batch))?);
        Ok(Self { batches: found, now: tx.now })
    }

    /// `own` is the batch of the job that adds them.
    pub fn check_jobs(&self, jobs: &[protocol::Job], own: Option<i64>) -> Result<()> {
        for job in jobs {
            check_expiry(self.now, job)?;
        }
        for (name, batch) in jobs.iter().filter_map(|job| self.batches.get_key_value(job.options().batch.as_ref()?)) {
            let is_member =
                own.is_some() && own == batch.id && batch.state == BatchState::Closed && !batch.is_cancelled;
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
        if let Some(BatchRow { state, last_job, .. }) = self.batches.get(name)
            && *state != BatchState::Open
        {
            if is_same_job(last_job.as_deref(), then.as_ref()) {
                return Ok(());
            }
            return Err(Error::conflict(format!(
                "the batch {name:?} is {state} already, with another last job; use another name"
            )));
        }
        // The batch may end at once. If it ends later, the job's expiry is later too.
        match then {
            Some(job) => check_expiry(self.now, job),
            None => Ok(()),
        }
    }

    pub fn note_close(&mut self, close: &Close) {
        let new = BatchRow { id: None, state: BatchState::Open, is_cancelled: false, last_job: None };
        let batch = self.batches.entry(close.batch.clone()).or_insert(new);
        if batch.state == BatchState::Open {
            batch.state = BatchState::Closed;
            batch.last_job = close.then.as_ref().map(to_json);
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

/// For a batch that was not there at the check, and has been opened and closed since. The next try is refused.
fn changed_meanwhile() -> Error {
    Error::new(ErrorKind::Busy, "another transaction keeps changing the batch")
}

/// Gives the ids of all these batches, and opens those that were not `found`. If another transaction is first, the driver
/// reports `Busy`.
fn open_missing(
    tx: &mut Tx,
    names: BTreeSet<&str>,
    found: &BTreeMap<String, BatchRow>,
) -> Result<BTreeMap<String, i64>> {
    let now = tx.now;
    let sql = sql!(
        "INSERT INTO batches (name, state, created_at, changed_at) VALUES ($1, 'open', $2, $2) RETURNING name, id"
    );
    let missing = names.into_iter().filter(|name| !found.contains_key(*name)).map(|name| params![name, now]);
    let mut ids = BTreeMap::from_iter(tx.query_each(sql, missing, |row| Ok((row.get("name")?, row.get("id")?)))?);
    ids.extend(found.iter().filter_map(|(name, batch)| Some((name.clone(), batch.id?))));
    Ok(ids)
}

/// Before jobs are added, which have passed the check. Gives the batches' ids.
pub(in crate::store::queue) fn join<'a>(
    tx: &mut Tx,
    names: impl Iterator<Item = &'a str>,
) -> Result<BTreeMap<String, i64>> {
    let names = BTreeSet::from_iter(names);
    let found = lock(tx, TO_JOIN, names.iter().copied())?;
    if found.values().any(|batch| batch.state == BatchState::Ended) {
        return Err(changed_meanwhile());
    }
    open_missing(tx, names, &found)
}

/// They have passed the check.
pub(in crate::store) fn close_all<'a>(tx: &mut Tx, closes: impl Iterator<Item = &'a Close>) -> Result<()> {
    let closes = BTreeMap::from_iter(closes.map(|close| (&*close.batch, close)));
    let checker = BatchChecker::lock(tx, [], closes.values().copied())?;
    if closes.values().any(|close| checker.check_close(close).is_err()) {
        return Err(changed_meanwhile());
    }
    let now = tx.now;
    for (name, id) in open_missing(tx, closes.keys().copied().collect(), &checker.batches)? {
        let sql = sql!(
            "UPDATE batches SET state = 'closed', last_queue = $2, last_job = $3, changed_at = $4
             WHERE id = $1 AND state || '' = 'open'"
        );
        let last = closes[&*name].then.as_ref();
        tx.execute(sql, &params![id, last.map(|job| job.queue.as_str()), secret(&last.map(to_json)), now])?;
        tx.unsettled.batches.entry(id).or_default();
    }
    Ok(())
}

/// Closes it, even to its own jobs. Hosts cancel those that the caller does not. Says whether it had yet to end.
pub(crate) fn cancel(tx: &mut Tx, name: &str) -> Result<bool> {
    let found = lock(tx, TO_CANCEL, [name].into_iter())?.remove(name);
    let Some(BatchRow { id: Some(id), state, .. }) = found else { return Err(crate::store::db::no_such_batch(name)) };
    if state == BatchState::Ended {
        return Ok(false);
    }
    tx.unsettled.batches.entry(id).or_default();
    tx.execute(sql!("UPDATE batches SET state = 'closed', is_cancelled = 1 WHERE id = $1"), &params![id])?;
    drop_lost_last_job(tx, id)?;
    Ok(true)
}

/// A batch could never end with a last job whose encryption key is lost for good.
fn drop_lost_last_job(tx: &mut Tx, batch: i64) -> Result<()> {
    let sql = sql!("SELECT substr(last_job, 1, 32) AS head FROM batches WHERE id = $1 AND last_job IS NOT NULL");
    let head: Option<String> = tx.first(sql, &params![batch])?;
    if head.is_some_and(|head| missing_keys::has_lost_key(tx, &head)) {
        tx.execute(sql!("UPDATE batches SET last_queue = NULL, last_job = NULL WHERE id = $1"), &params![batch])?;
        tracing::warn!("the batch's last job is dropped, since its encryption key is lost");
    }
    Ok(())
}

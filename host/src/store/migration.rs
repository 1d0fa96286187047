//! What both drivers do to bring a store from an earlier format to the present one.

use std::time::{Duration, Instant};

use super::driver::INLINE_BYTES;
use crate::{Error, Result};

/// Stands in a driver's script between the making of the tables and that of their indexes.
const MARK: &str = "-- The jobs are moved here.";
const PAGE: i64 = 20_000;

/// A connection that takes SQL as it is.
pub(super) trait Scripts {
    fn run(&mut self, sql: &str) -> Result<()>;
    /// The first column of the one row, or nothing for a null.
    fn value(&mut self, sql: &str) -> Result<String>;

    fn number(&mut self, sql: &str) -> Result<i64> {
        self.value(sql)?.parse().map_err(|_| Error::failed(format!("the store gives no number for {sql}")))
    }
}

/// Fails while a host of the format that was `found` holds a lease. `clock` is the SQL for the time without the store's offset, and `join`
/// the function that joins texts.
pub(super) fn refuse_live_hosts(db: &mut dyn Scripts, found: i64, clock: &str, join: &str) -> Result<()> {
    let properties = if found == 1 { "meta" } else { "properties" };
    let sql = format!(
        "SELECT {join}(name, ', ') FROM hosts WHERE name IS NOT NULL AND live = 1
         AND beat_at + lease >= {clock} + (SELECT value FROM {properties} WHERE name = 'clock_offset')"
    );
    match db.value(&sql)?.as_str() {
        "" => Ok(()),
        hosts => Err(Error::old_hosts(format!(
            "the store has format {found}, and cannot be upgraded while hosts of an earlier release use it; stop them, or \
             wait out the lease of any that was killed: {hosts}"
        ))),
    }
}

/// Fails if `sql` names something of the user's that would go with the old table of jobs.
pub(super) fn refuse_attached(db: &mut dyn Scripts, sql: &str) -> Result<()> {
    match db.value(sql)?.as_str() {
        "" => Ok(()),
        names => Err(Error::config(format!(
            "the upgrade to format 2 replaces the table `jobs`, and cannot keep what is attached to it; remove this \
             first: {names}"
        ))),
    }
}

/// Runs a driver's script, inside its transaction. The jobs go page by page, so that no statement takes long.
pub(super) fn to_format_2(db: &mut dyn Scripts, script: &str) -> Result<()> {
    let (tables, indexes) = script.split_once(MARK).expect("each script has the mark");
    db.run(tables)?;
    let total =
        db.number("SELECT coalesce(sum(scheduled + ready + running + done + dead + cancelled), 0) FROM counts")?;
    let (mut after, mut moved, mut told) = (0, 0, Instant::now());
    if total > PAGE {
        tracing::info!(jobs = total, "upgrading the store to format 2");
    }
    loop {
        let page = format!("SELECT id FROM format_1_jobs WHERE id > {after} ORDER BY id LIMIT {PAGE}");
        let last = db.number(&format!("SELECT coalesce(max(id), 0) FROM ({page}) page"))?;
        if last == 0 {
            return db.run(indexes);
        }
        db.run(&move_jobs(after, last))?;
        (after, moved) = (last, total.min(moved + PAGE));
        if told.elapsed() > Duration::from_secs(1) {
            tracing::info!("upgrading the store: {moved} of {total} jobs are moved");
            told = Instant::now();
        }
    }
}

fn move_jobs(after: i64, last: i64) -> String {
    let page = format!("FROM format_1_jobs WHERE id > {after} AND id <= {last}");
    let common = format!(
        "id, queue, priority, key, created_at, run_at, started_at, token, attempts, max_attempts, interruptions,
         strikes, apart, caller, expires_at, workflow, octet_length(payload),
         CASE WHEN octet_length(payload) <= {INLINE_BYTES} THEN payload END, error, progress,
         NULL, NULL, CAST(NULL AS BIGINT), NULL"
    );
    format!(
        "INSERT INTO waiting SELECT {common}, state, CASE WHEN workflow IS NULL THEN started_at END {page} AND state + 0 < 2;
         INSERT INTO running SELECT {common}, owner, stop, alone {page} AND state + 0 = 2;
         INSERT INTO finished SELECT {common}, state, finished_at, result {page} AND state + 0 > 2;
         INSERT INTO payloads SELECT id, payload {page} AND octet_length(payload) > {INLINE_BYTES};
         INSERT INTO keys (key, queue, is_next, job) SELECT key, queue, 0, id {page} AND state + 0 < 3 AND key IS NOT NULL"
    )
}

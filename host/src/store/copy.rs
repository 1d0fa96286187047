//! Moves everything from one store into an empty one, of either kind.

use workrole_plugin::JobId;

use super::{
    driver::{COUNTS, Counts, Driver, Table},
    location::Location,
    notifier::{Notifier, Wake},
    row::{Cell, Param, params},
    tx::typed,
};
use crate::{Error, Result};

/// A page ends at either limit, so memory stays flat however large the store is.
const PAGE_ROWS: i64 = 2000;
const PAGE_BYTES: i64 = 8 << 20;

/// Every table but `properties` and `counts`: its name, its key, which is its first columns, and its columns that can
/// be long.
pub(super) const TABLES: [(&str, &str, &[&str]); 34] = [
    ("waiting", "id", &["error", "progress"]),
    ("running", "id", &["error", "progress"]),
    ("finished", "id", &["result", "error", "progress"]),
    ("payloads", "job", &["payload"]),
    ("keys", "key, queue, is_next", &[]),
    ("turns", "id", &[]),
    ("limits", "grp, work", &[]),
    ("batches", "name", &["last_job"]),
    ("batch_changes", "id", &[]),
    ("user_schedules", "name", &["payload"]),
    ("receipts", "id", &["jobs"]),
    ("unused", "name", &[]),
    ("errors", "job, token", &["error"]),
    ("replies", "job", &["result", "error"]),
    ("state", "key", &["value"]),
    ("hosts", "id", &["report"]),
    ("works", "name", &[]),
    ("pauses", "work", &[]),
    ("schedules", "work, schedule", &[]),
    ("onces", "work, version", &[]),
    ("permits", "id", &[]),
    ("workflows", "id", &["input", "result", "error", "open"]),
    ("history", "workflow, number", &["undo", "data", "error"]),
    ("inbox", "workflow, number", &["data", "error"]),
    ("logs", "job, token", &["text"]),
    ("audit", "id", &[]),
    ("sign_outs", "id", &[]),
    ("alerts", "host", &[]),
    ("reloads", "host", &[]),
    ("samples", "step, at", &[]),
    ("retentions", "work, host", &[]),
    ("declarations", "work, host", &[]),
    ("batch_waits", "job, batch", &[]),
    ("workflow_jobs", "job", &[]),
];

/// What must be the same in the copy, and in the source once it is made.
#[derive(PartialEq)]
struct Census {
    rows: Vec<(&'static str, i64)>,
    jobs: Vec<Vec<Cell>>,
}

/// Gives each table's number of rows. It blocks. The source is only read, and the target gets all or nothing.
pub(crate) fn copy(from: &Location, to: &Location) -> Result<Vec<(&'static str, i64)>> {
    if from == to {
        return Err(Error::config(format!("{to} is the store itself; copy it to another")));
    }
    if matches!(from, Location::File(path) if !path.exists()) {
        return Err(Error::config(format!("there is no store at {from}; name the one to copy with --store")));
    }
    let (mut source, mut target) = (from.connect(&Notifier::default())?, to.connect(&Notifier::default())?);
    let (source, target) = (&mut *source, &mut *target);
    let last = begin_unused(source, from)?;
    let expected = census(source)?;
    target.begin(true)?;
    if let Some((table, rows)) = summary(census(target)?.rows).into_iter().find(|(_, rows)| *rows > 0) {
        return Err(Error::conflict(format!("{to} is not empty ({table}: {rows}); copy into a new store")));
    }
    TABLES.into_iter().try_for_each(|(table, key, long)| copy_table(source, target, table, key, long))?;
    for name in ["clock_offset", "last_format_1_job"] {
        let value = int(source, &format!("SELECT value FROM properties WHERE name = '{name}'"))?;
        target.execute("UPDATE properties SET value = $2 WHERE name = $1", params![name, value])?;
    }
    target.skip_ids(last)?;
    let counts = counts(source)?;
    source.rollback();

    if census(target)? != expected {
        return Err(Error::failed(format!("the counts in {to} differ from the source's, so nothing was kept")));
    }
    // A table at a time, since the target's transaction may not be left idle for long.
    let mut changed = begin_unused(source, from)? != last || self::counts(source)? != counts;
    for (table, rows) in &expected.rows {
        changed |= count(source, table)? != *rows;
        int(target, "SELECT 1")?;
    }
    if changed {
        return Err(Error::conflict(format!(
            "{from} was written to during the copy, so nothing was kept; stop its producers and copy again"
        )));
    }
    target.commit(&counts, Wake::ALL)?;
    Ok(summary(expected.rows))
}

/// The rows of the tables that mean something to people.
fn summary(rows: Vec<(&'static str, i64)>) -> Vec<(&'static str, i64)> {
    let (jobs, rest) = rows.split_at(Table::ALL.len());
    let inner = ["payloads", "keys", "receipts", "unused", "turns", "batch_changes", "sign_outs", "alerts", "reloads"];
    let links = ["declarations", "batch_waits", "workflow_jobs"];
    let known = rest.iter().filter(|(table, _)| !inner.contains(table) && !links.contains(table)).copied();
    [("jobs", jobs.iter().map(|(_, rows)| rows).sum())].into_iter().chain(known).collect()
}

/// Takes a snapshot of a store that no host is using, and gives its last id.
fn begin_unused(db: &mut dyn Driver, location: &Location) -> Result<JobId> {
    let now = db.begin(false)?;
    let sql = "SELECT coalesce(name, 'an HTTP claimer') FROM hosts WHERE live = 1 AND beat_at + lease >= $1 ORDER BY 1";
    match typed::<String>(sql, db.query(sql, params![now])?)?.join(", ").as_str() {
        "" => db.last_id(),
        hosts => Err(Error::conflict(format!(
            "{location} has live hosts ({hosts}); stop them, or wait out the lease of any that was killed"
        ))),
    }
}

fn copy_table(source: &mut dyn Driver, target: &mut dyn Driver, table: &str, key: &str, long: &[&str]) -> Result<()> {
    let size: String = long.iter().map(|column| format!(" + coalesce(octet_length({column}), 0)")).collect();
    let mut last = Vec::new();
    loop {
        let places = (2..last.len() + 2).map(|place| format!("${place}")).collect::<Vec<_>>().join(", ");
        let after = if last.is_empty() { String::new() } else { format!("WHERE ({key}) > ({places})") };
        let mut page = |columns: &str, rows: i64| {
            let params: Vec<_> = [rows.into()].into_iter().chain(last.iter().map(param)).collect();
            source.query(&format!("SELECT {columns} FROM {table} {after} ORDER BY {key} LIMIT $1"), &params)
        };
        let (mut bytes, mut fitting) = (0, 0);
        for mut row in page(&format!("0{size}"), PAGE_ROWS)? {
            fitting += i64::from(bytes < PAGE_BYTES);
            bytes += row.get::<i64>()?;
        }
        let rows = page("*", fitting)?;
        let Some(end) = rows.last() else { return Ok(()) };
        target.load(
            table,
            &rows.iter().map(|row| row.cells.as_slice().iter().map(param).collect()).collect::<Vec<_>>(),
        )?;
        last = end.cells.as_slice()[..key.split(',').count()].to_vec();
    }
}

fn param(cell: &Cell) -> Param<'_> {
    match cell {
        Cell::Null => Param::Int(None),
        Cell::Int(value) => (*value).into(),
        Cell::Text(text) => text.into(),
        Cell::Bytes(bytes) => bytes.as_slice().into(),
    }
}

fn int(db: &mut dyn Driver, sql: &str) -> Result<i64> {
    typed(sql, db.query(sql, &[])?)?.pop().ok_or_else(|| Error::failed(format!("the store gives no row for {sql}")))
}

fn count(db: &mut dyn Driver, table: &str) -> Result<i64> {
    int(db, &format!("SELECT count(*) FROM {table}"))
}

fn census(db: &mut dyn Driver) -> Result<Census> {
    let rows = TABLES.into_iter().map(|(table, ..)| Ok((table, count(db, table)?))).collect::<Result<_>>()?;
    let sql = "SELECT queue, state, count(*), CAST(sum(size) AS BIGINT) FROM jobs
               GROUP BY queue, state ORDER BY queue, state";
    Ok(Census { rows, jobs: db.query(sql, &[])?.into_iter().map(|row| row.cells.collect()).collect() })
}

fn counts(db: &mut dyn Driver) -> Result<Counts> {
    let sums = COUNTS.map(|column| format!("CAST(sum({column}) AS BIGINT)")).join(", ");
    let rows = db.query(&format!("SELECT queue, {sums} FROM counts GROUP BY queue"), &[])?;
    let mut counts = Counts::new();
    for mut row in rows {
        counts.entry(row.get()?).or_default().iter_mut().try_for_each(|count| row.get().map(|sum| *count = sum))?;
    }
    Ok(counts)
}

//! Moves everything from one store into an empty one, of either kind.

use workrole_plugin::JobId;

use crate::{
    Error, Result,
    store::db::{
        self, Access, Cell, Driver, FromRow, Location, Notifier, OldStore, Param, REVISION, Rows, Wake, params,
    },
};

/// A page ends at either limit, so memory stays flat however large the store is.
const PAGE_ROWS: i64 = 2000;
const PAGE_BYTES: i64 = 8 << 20;

pub(in crate::store) struct Table {
    pub name: &'static str,
    /// Columns that an index has in this order, and that no two rows share.
    pub key: &'static [&'static str],
    /// Its columns that can be long.
    long: &'static [&'static str],
    /// Whether its rows mean something to people.
    is_shown: bool,
}

const fn shown(name: &'static str, key: &'static [&'static str], long: &'static [&'static str]) -> Table {
    Table { name, key, long, is_shown: true }
}

const fn inner(name: &'static str, key: &'static [&'static str], long: &'static [&'static str]) -> Table {
    Table { name, key, long, is_shown: false }
}

/// Every table but `properties`, `revisions`, `counts` and `ready`.
pub(in crate::store) const TABLES: &[Table] = &[
    inner("encryption", &["id"], &[]),
    shown("jobs", &["id"], &["payload"]),
    inner("scheduled", &["job"], &[]),
    inner("claims", &["token"], &["jobs"]),
    inner("outcomes", &["job"], &["result", "reason"]),
    inner("attempts", &["job"], &["progress"]),
    shown("errors", &["job", "number"], &["error"]),
    shown("logs", &["job", "token"], &["text"]),
    shown("streams", &["stream", "number"], &["data"]),
    shown("steps", &["job", "name"], &["result", "undo"]),
    shown("replies", &["job"], &["result", "error"]),
    inner("keys", &["key", "queue", "is_successor"], &[]),
    inner("group_changes", &["queue", "id"], &["names"]),
    inner("turns", &["grp", "queue"], &[]),
    shown("limits", &["grp", "work"], &[]),
    shown("pauses", &["work"], &[]),
    inner("holds", &["grp", "work"], &[]),
    shown("permits", &["id"], &[]),
    shown("batches", &["id"], &["last_job"]),
    inner("batch_changes", &["id"], &[]),
    inner("batch_waits", &["job", "batch"], &[]),
    shown("schedules", &["work", "schedule"], &[]),
    shown("user_schedules", &["name"], &["payload"]),
    shown("state", &["key"], &["value"]),
    inner("receipts", &["id"], &["jobs"]),
    shown("one_time_runs", &["work", "version"], &[]),
    shown("workflows", &["id"], &["input", "result", "error", "open"]),
    shown("history", &["workflow", "number"], &["undo", "data", "error"]),
    shown("inbox", &["workflow", "number"], &["data", "error"]),
    shown("hosts", &["id"], &["report"]),
    inner("alerts", &["host"], &[]),
    inner("reloads", &["host"], &[]),
    inner("declarations", &["work", "host"], &[]),
    shown("works", &["name"], &[]),
    shown("retentions", &["work", "host"], &[]),
    inner("unused", &["name"], &[]),
    shown("audit", &["id"], &[]),
    inner("sign_outs", &["id"], &[]),
    inner("token_secrets", &["token"], &[]),
    shown("samples", &["step", "at"], &[]),
];

/// What must be the same in the copy, and in the source once it is made.
#[derive(PartialEq)]
struct RowCounts {
    rows: Vec<i64>,
    counts: Rows,
}

/// Gives each table's number of rows. It blocks. The source is only read, and the target gets all or nothing.
pub(crate) fn copy(from: &Location, to: &Location) -> Result<Vec<(&'static str, i64)>> {
    if from == to {
        return Err(Error::config(format!("{to} is the store itself; copy it to another")));
    }
    db::existing_format(from)?;
    let mut source = db::connect(from, OldStore::Refuse, &Notifier::default())?;
    let mut target = db::connect(to, OldStore::Refuse, &Notifier::default())?;
    let source = &mut *source;
    let target = &mut *target;
    let last = begin_unused(source, from)?;
    let expected = count_rows(source, None)?;
    let jobs = jobs_by_state(source)?;
    target.begin(Access::WRITE)?;
    if let Some((table, rows)) = summary(&count_rows(target, None)?).into_iter().find(|(_, rows)| *rows > 0) {
        return Err(Error::conflict(format!("{to} is not empty ({table}: {rows}); copy into a new store")));
    }

    // An empty store may have been opened with keys. The values are copied as they are, so the source's hold.
    target.query_text("DELETE FROM encryption", &[])?;
    for table in TABLES {
        copy_table(source, target, table)?;
    }
    copy_ready(source, target)?;
    if expected.counts.len() > 0 {
        target.load("counts", &expected.counts)?;
    }
    let offset = source.query_text("SELECT name, value FROM properties WHERE name = 'clock_offset'", &[])?;
    target.query_text("DELETE FROM properties WHERE name = 'clock_offset'", &[])?;
    if offset.len() > 0 {
        target.load("properties", &offset)?;
    }
    target.skip_ids(last)?;
    source.rollback();

    if count_rows(target, None)? != expected || jobs_by_state(target)? != jobs {
        return Err(Error::failed(format!("the counts in {to} differ from the source's, so nothing was kept")));
    }
    if begin_unused(source, from)? != last || count_rows(source, Some(target))? != expected {
        return Err(Error::conflict(format!(
            "{from} was written to during the copy, so nothing was kept; stop its producers and copy again"
        )));
    }
    target.commit(Wake::ALL)?;
    Ok(summary(&expected))
}

fn summary(counts: &RowCounts) -> Vec<(&'static str, i64)> {
    TABLES
        .iter()
        .zip(&counts.rows)
        .filter(|(table, _)| table.is_shown)
        .map(|(table, rows)| (table.name, *rows))
        .collect()
}

/// Takes a snapshot of a store that no host is using, and gives its last id.
fn begin_unused(db: &mut dyn Driver, location: &Location) -> Result<JobId> {
    let now = db.begin(Access::Read)?;
    if number(db, "SELECT coalesce(max(revision), 0) FROM revisions")? > REVISION {
        return Err(Error::config(format!(
            "a later release has added to {location}, which this one would leave out; copy it with that release"
        )));
    }
    let sql = "SELECT coalesce(name, 'an HTTP claimer') FROM hosts WHERE live = 1 AND beat_at + lease >= $1 ORDER BY 1";
    let hosts = db.query_text(sql, &params![now])?.decode(String::from_row)?;
    if !hosts.is_empty() {
        return Err(Error::conflict(format!(
            "{location} has live hosts ({}); stop them, or wait out the lease of any that was killed",
            hosts.join(", ")
        )));
    }
    db.last_id()
}

fn copy_table(source: &mut dyn Driver, target: &mut dyn Driver, table: &Table) -> Result<()> {
    let name = table.name;
    let key = table.key.join(", ");
    let size = String::from_iter(table.long.iter().map(|column| format!(" + coalesce(octet_length({column}), 0)")));
    let mut last: Vec<Cell> = Vec::new();
    loop {
        let places = Vec::from_iter((2..last.len() + 2).map(|place| format!("${place}"))).join(", ");
        let after = if last.is_empty() { String::new() } else { format!("WHERE ({key}) > ({places})") };
        let mut page = |columns: &str, rows: i64| {
            let params = Vec::from_iter([Param::from(rows)].into_iter().chain(last.iter().map(Cell::as_param)));
            source.query_text(&format!("SELECT {columns} FROM {name} {after} ORDER BY {key} LIMIT $1"), &params)
        };
        let mut bytes = 0;
        let mut fitting = 0;
        for size in page(&format!("0{size} AS bytes"), PAGE_ROWS)?.decode(i64::from_row)? {
            if bytes < PAGE_BYTES {
                fitting += 1;
            }
            bytes += size;
        }
        let rows = page("*", fitting)?;
        let Some(end) = rows.iter().last() else { return Ok(()) };
        let cell = |column: &&str| rows.columns.iter().position(|own| own == column).map(|place| end[place].clone());
        last = table.key.iter().filter_map(cell).collect();
        target.load(name, &rows)?;
    }
}

/// Its index runs in two directions, so it is read in the order of its jobs.
fn copy_ready(source: &mut dyn Driver, target: &mut dyn Driver) -> Result<()> {
    let last_of_page = "SELECT max(id) AS id FROM (SELECT id FROM jobs WHERE id > $1 ORDER BY id LIMIT $2) AS page";
    let tickets = "SELECT id AS job, queue, grp, priority, size, expires_at, batch, caller FROM job_states
                   WHERE id > $1 AND id <= $2 AND state = 'ready'";
    let mut after = 0;
    while let [Some(last)] =
        source.query_text(last_of_page, &params![after, PAGE_ROWS])?.decode(Option::<i64>::from_row)?[..]
    {
        let rows = source.query_text(tickets, &params![after, last])?;
        // A statement also keeps the target's transaction from being idle for too long.
        if rows.len() > 0 {
            target.load("ready", &rows)?;
        } else {
            number(target, "SELECT 1")?;
        }
        after = last;
    }
    Ok(())
}

fn number(db: &mut dyn Driver, sql: &str) -> Result<i64> {
    let number = db.query_text(sql, &[])?.decode(i64::from_row)?.pop();
    number.ok_or_else(|| Error::failed(format!("the store gives no row for {sql}")))
}

/// `waiting` has a transaction that may not be left idle for long, and is spoken to after each table.
fn count_rows(db: &mut dyn Driver, mut waiting: Option<&mut dyn Driver>) -> Result<RowCounts> {
    let mut rows = Vec::new();
    for table in TABLES {
        rows.push(number(db, &format!("SELECT count(*) FROM {}", table.name))?);
        if let Some(waiting) = &mut waiting {
            number(*waiting, "SELECT 1")?;
        }
    }
    Ok(RowCounts { rows, counts: db.query_text("SELECT * FROM queue_counts ORDER BY queue", &[])? })
}

fn jobs_by_state(db: &mut dyn Driver) -> Result<Rows> {
    let sql = "SELECT queue, state, count(*) AS jobs, CAST(sum(size) AS BIGINT) AS bytes FROM job_states
               GROUP BY queue, state ORDER BY queue, state";
    db.query_text(sql, &[])
}

//! The SQLite driver: one file in WAL mode, with every commit synced.

mod neighbours;
mod open;
mod scrubbing;

use std::{
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use rusqlite::{
    CachedStatement, Connection,
    types::{ToSqlOutput, ValueRef},
};
use workrole_plugin::JobId;

use super::{
    driver::{
        Batch, CLAIM, CLAIM_BYTES, CLAIMED, COUNTS, Counts, Driver, HAS_TURN, Insert, Move, PAYLOAD, TOKEN, Table,
        Take, Translations, Which, check_format, token,
    },
    notifier::Wake,
    row::{Cell, Param, Row, to_json},
    types::Swept,
};
use crate::{Error, ErrorKind, Result};
use neighbours::Neighbours;
pub(super) use neighbours::watch;
use scrubbing::Scrubber;

/// How many free pages a file may keep, and how many it gives back at a time.
const SPARE_PAGES: i64 = 1000;

pub(super) struct Sqlite {
    connection: Connection,
    neighbours: Option<Neighbours>,
    scrubber: Scrubber,
    translations: Translations,
    add_counts: String,
}

/// Kept from `Error`'s public face, where it would tie users to our version of rusqlite.
trait OrStore<T> {
    fn or_store(self) -> Result<T>;
}

impl<T> OrStore<T> for rusqlite::Result<T> {
    fn or_store(self) -> Result<T> {
        use rusqlite::ErrorCode::{ConstraintViolation, TooBig, TypeMismatch};
        self.map_err(|error| {
            // What the data causes would come again, however often it were tried.
            let is_data = matches!(error.sqlite_error_code(), Some(ConstraintViolation | TooBig | TypeMismatch));
            Error::new(if is_data { ErrorKind::Failed } else { ErrorKind::Store }, format!("SQLite: {error}"))
        })
    }
}

impl Sqlite {
    /// With no path, the store is in memory.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let sums = COUNTS.map(|column| format!("{column} = {column} + excluded.{column}")).join(", ");
        Ok(Self {
            connection: open::open(path)?,
            neighbours: path.map(Neighbours::new),
            scrubber: Scrubber::new(),
            translations: Translations::default(),
            add_counts: format!(
                "INSERT INTO counts VALUES (?{}) ON CONFLICT DO UPDATE SET {sums}",
                ", ?".repeat(COUNTS.len())
            ),
        })
    }

    fn run(&self, sql: &str) -> rusqlite::Result<usize> {
        self.connection.prepare_cached(sql)?.execute([])
    }

    fn int(&self, sql: &str) -> rusqlite::Result<i64> {
        self.connection.prepare_cached(sql)?.query_row([], |row| row.get(0))
    }

    /// Ids mostly come in runs, and a run costs half of what its rows do one by one.
    fn delete(&mut self, table: Table, mut ids: Vec<JobId>) -> Result<()> {
        ids.sort_unstable();
        let runs = ids.chunk_by(|a, b| a + 1 == *b).flat_map(|run| [run[0].into(), run[run.len() - 1].into()]);
        let sql = format!("DELETE FROM {table} WHERE id BETWEEN $1 AND $2");
        self.execute_each(&sql, Batch { params: &Vec::from_iter(runs), width: 2 })
    }

    fn prepare(&mut self, sql: &str) -> Result<CachedStatement<'_>> {
        self.connection.prepare_cached(&self.translations.get(sql, translate)).or_store()
    }
}

fn bind(statement: &mut CachedStatement, params: &[Param]) -> rusqlite::Result<()> {
    for (index, param) in params.iter().enumerate().take(statement.parameter_count()) {
        let value = match *param {
            Param::Int(value) => value.map_or(ValueRef::Null, ValueRef::Integer),
            Param::Text(value) => value.map_or(ValueRef::Null, ValueRef::from),
            Param::Bytes(value) => value.map_or(ValueRef::Null, ValueRef::Blob),
            Param::Ints(values) => {
                statement.raw_bind_parameter(index + 1, to_json(&values))?;
                continue;
            }
        };
        statement.raw_bind_parameter(index + 1, ToSqlOutput::Borrowed(value))?;
    }
    Ok(())
}

/// Adds rows to `found` for as long as it `wants` more.
fn fetch(
    statement: &mut CachedStatement,
    params: &[Param],
    found: &mut Vec<Row>,
    mut wants: impl FnMut(&[Row]) -> bool,
) -> rusqlite::Result<()> {
    let cell = |value: ValueRef| match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(value) => Cell::Int(value),
        // No column holds one, so it must fit none.
        ValueRef::Real(value) => Cell::Bytes(value.to_be_bytes().into()),
        ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Blob(bytes) => Cell::Bytes(bytes.into()),
    };
    bind(statement, params)?;
    let (columns, mut rows) = (statement.column_count(), statement.raw_query());
    while wants(found)
        && let Some(row) = rows.next()?
    {
        let mut cells = Vec::with_capacity(columns);
        (0..columns).try_for_each(|index| row.get_ref(index).map(|value| cells.push(cell(value))))?;
        found.push(Row::new(cells));
    }
    Ok(())
}

/// The one writer needs no row locks, and a list is bound as JSON. `OR FAIL` and `VALUES` spare SQLite a journal for
/// each statement; an error rolls back the whole transaction anyway.
fn translate(sql: String) -> String {
    let sql = match sql.split_once(" FOR EACH").and_then(|(head, tail)| Some((head.split_once("SELECT ")?, tail))) {
        Some(((insert, values), tail)) if insert.starts_with("INSERT") => format!("{insert}VALUES ({values}){tail}"),
        _ => sql,
    };
    let needless = [" SKIP LOCKED", " FOR UPDATE", " FOR NO KEY UPDATE", " FOR KEY SHARE", " FOR EACH"];
    let sql = needless.iter().fold(sql, |sql, words| sql.replace(words, ""));
    let sql = sql
        .replace("strpos(", "instr(")
        .replace(" ~ ", " REGEXP ")
        .replace('$', "?")
        .replace("INSERT INTO", "INSERT OR FAIL INTO");
    let sql = sql.strip_prefix("UPDATE").map_or_else(|| sql.clone(), |rest| format!("UPDATE OR FAIL{rest}"));
    let mut parts = sql.split("= ANY(");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |sql, part| sql + "IN (SELECT value FROM json_each(" + &part.replacen(')', "))", 1))
}

/// The statement with its parameters read from so many rows, which stand in place of `BATCH` and that number.
fn over_values(sql: String, rows: usize, width: usize) -> String {
    let sql = (1..=width).rev().fold(sql, |sql, place| sql.replace(&format!("${place}"), &format!("column{place}")));
    let row = format!("({})", vec!["?"; width].join(", "));
    translate(sql.replace(&format!("BATCH{rows}"), &format!("(VALUES {})", vec![row; rows].join(", "))))
}

impl Driver for Sqlite {
    fn begin(&mut self, writes: bool) -> Result<i64> {
        self.neighbours.iter().filter(|_| writes).try_for_each(Neighbours::check_file)?;
        let turn = self.neighbours.as_ref().filter(|_| writes).map(Neighbours::take_turn);
        self.run(if writes { "BEGIN IMMEDIATE" } else { "BEGIN" }).or_store()?;
        drop(turn);
        check_format(self.int("PRAGMA user_version").or_store()?)?;
        let offset = self.int("SELECT value FROM properties WHERE name = 'clock_offset'").or_store()?;
        Ok(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64 + offset)
    }

    fn commit(&mut self, counts: &Counts, wake: Wake) -> Result<()> {
        for (queue, counts) in counts {
            let values = std::iter::once(ValueRef::from(queue.as_str())).chain(counts.map(ValueRef::Integer));
            let values = rusqlite::params_from_iter(values.map(ToSqlOutput::Borrowed));
            self.connection.prepare_cached(&self.add_counts).and_then(|mut add| add.execute(values)).or_store()?;
        }
        self.run("COMMIT").map_err(|error| {
            let full = error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull);
            Error::new(if full { ErrorKind::Store } else { ErrorKind::Uncertain }, format!("SQLite: {error}"))
        })?;
        if let Some(neighbours) = self.neighbours.as_ref().filter(|_| wake.any()) {
            neighbours.ring();
        }
        if let Some(neighbours) = &self.neighbours {
            self.scrubber.after_commit(&mut self.connection, neighbours);
        }
        Ok(())
    }

    fn rollback(&mut self) -> bool {
        self.connection.is_autocommit() || self.run("ROLLBACK").is_ok()
    }

    fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>> {
        let mut found = Vec::new();
        fetch(&mut self.prepare(sql)?, params, &mut found, |_| true).or_store().map(|()| found)
    }

    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64> {
        let mut statement = self.prepare(sql)?;
        bind(&mut statement, params).and_then(|()| statement.raw_execute()).map(|rows| rows as u64).or_store()
    }

    fn query_each(&mut self, sql: &str, batch: Batch, most: usize) -> Result<Vec<Row>> {
        let (mut statement, mut found) = (self.prepare(sql)?, Vec::new());
        for params in batch.params.chunks(batch.width) {
            fetch(&mut statement, params, &mut found, |found| found.len() < most).or_store()?;
        }
        Ok(found)
    }

    fn execute_each(&mut self, sql: &str, batch: Batch) -> Result<()> {
        let mut statement = self.prepare(sql)?;
        let each = |params| bind(&mut statement, params).and_then(|()| statement.raw_execute()).map(drop);
        batch.params.chunks(batch.width).try_for_each(each).or_store()
    }

    /// An `INSERT` from a `SELECT` copies each page that it touches to a journal, so one statement takes many rows.
    fn move_each(&mut self, how: &Move, Batch { params, width }: Batch) -> Result<Vec<bool>> {
        let Move { from, condition, .. } = how;
        let (mut moved, mut rest) = (Vec::new(), params);
        for size in [64, 8, 1].into_iter().filter(|size| size * width <= params.len()) {
            let sql = format!("{} FROM BATCH{size} CROSS JOIN {from} WHERE id = $1 AND {condition}", how.insert());
            let sql = self.translations.get(&sql, |sql| over_values(sql, size, width));
            while let Some((rows, after)) = rest.split_at_checked(size * width) {
                let mut statement = self.connection.prepare_cached(&sql).or_store()?;
                let count = bind(&mut statement, rows).and_then(|()| statement.raw_execute()).or_store()?;
                drop(statement);
                for row in rows.chunks(width) {
                    let sql = || format!("SELECT 1 FROM {from} WHERE id = $1 AND {condition}");
                    moved.push(count == size || !self.query(&sql(), row)?.is_empty());
                }
                rest = after;
            }
        }
        let id = |(row, moved): (&[Param], &bool)| if let (Param::Int(id), true) = (row[0], moved) { id } else { None };
        self.delete(*from, params.chunks(width).zip(&moved).filter_map(id).collect()).map(|()| moved)
    }

    fn insert(&mut self, jobs: &[Insert], now: i64) -> Result<Vec<JobId>> {
        let first = self.last_id()? + 1;
        let sql = format!("INSERT OR FAIL INTO waiting ({}, id) VALUES ({}?)", Insert::COLUMNS, "?, ".repeat(17));
        let mut insert = self.connection.prepare_cached(&sql).or_store()?;
        let each = |(id, new): (JobId, &Insert)| {
            bind(&mut insert, &new.values(now))?;
            insert.raw_bind_parameter(18, id)?;
            insert.raw_execute().map(|_| id)
        };
        (first..).zip(jobs).map(each).collect::<rusqlite::Result<_>>().or_store()
    }

    fn claim(&mut self, take: &Take, now: i64) -> Result<Vec<Row>> {
        let (rest, param, most) = match take.which {
            Which::Next(..) if !self.query(&format!("SELECT 1 WHERE {HAS_TURN}"), &[take.queue.into()])?.is_empty() => {
                return Ok(Vec::new());
            }
            Which::Next(most, _) => (
                "INDEXED BY waiting_ready WHERE state = READY AND grp IS NULL AND queue = $1 ORDER BY priority DESC, id",
                take.queue.into(),
                most,
            ),
            Which::Chosen(ids) => ("WHERE id = ANY($1)", ids.into(), usize::MAX),
        };
        let sql = format!("SELECT id, {TOKEN}, {CLAIMED}, {PAYLOAD} FROM waiting {rest}");
        let params = [param, take.owner.into(), now.into(), token(now, 0).into()];
        let (mut jobs, mut ids, mut bytes) = (Vec::new(), Vec::new(), 0);
        let wants = |jobs: &[Row]| {
            if let Some([Cell::Int(id), .., payload]) = jobs.last().map(|job| job.cells.as_slice()) {
                ids.push(*id);
                bytes += if let Cell::Text(payload) = payload { payload.len() } else { 0 };
            }
            most == usize::MAX || (jobs.len() < most && bytes < CLAIM_BYTES)
        };
        fetch(&mut self.prepare(&sql)?, &params, &mut jobs, wants).or_store()?;
        if !ids.is_empty() {
            let sql = format!("{} FROM waiting WHERE id = ANY($1)", CLAIM.insert());
            self.execute(&sql, &[Param::Ints(&ids), take.owner.into(), now.into(), token(now, 0).into()])?;
            self.delete(Table::Waiting, ids)?;
        }
        Ok(jobs)
    }

    /// Gives pages back to the file system while more than a quarter are free. The rest are soon used again.
    fn maintain(&mut self) -> Result<Swept> {
        self.scrubber.note_sweep();
        let (free, all) = (self.int("PRAGMA freelist_count").or_store()?, self.int("PRAGMA page_count").or_store()?);
        if free <= SPARE_PAGES.max(all / 4) {
            return Ok(Swept::default());
        }
        // Each row is a page.
        let freed = self.query(&format!("PRAGMA incremental_vacuum({SPARE_PAGES})"), &[])?;
        Ok(Swept { more: !freed.is_empty(), ..Swept::default() })
    }

    fn retire(&mut self, id: JobId) -> Result<()> {
        let sql = "UPDATE properties SET value = max(value, $1) WHERE name = 'last_job'";
        self.execute(sql, &[id.into()]).map(drop)
    }

    fn note_erasure(&mut self) {
        self.scrubber.note_erasure();
    }

    fn last_id(&mut self) -> Result<JobId> {
        // AUTOINCREMENT would write one more page with every commit.
        let sql =
            "SELECT max(value, coalesce((SELECT max(id) FROM waiting), 0), coalesce((SELECT max(id) FROM running), 0),
                       coalesce((SELECT max(id) FROM finished), 0)) FROM properties WHERE name = 'last_job'";
        self.int(sql).or_store()
    }

    fn skip_ids(&mut self, last: JobId) -> Result<()> {
        self.retire(last)
    }

    fn load(&mut self, table: &str, rows: &[Vec<Param>]) -> Result<()> {
        let sql = format!("INSERT INTO {table} VALUES ({})", vec!["?"; rows.first().map_or(0, Vec::len)].join(", "));
        rows.iter().try_for_each(|row| self.execute(&sql, row).map(drop))
    }
}

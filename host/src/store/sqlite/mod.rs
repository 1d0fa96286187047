//! The SQLite driver: one file in WAL mode, with every commit synced.

mod neighbours;
mod open;

use std::{
    collections::HashMap,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use rusqlite::{
    CachedStatement, Connection, params,
    types::{ToSqlOutput, ValueRef},
};
use workrole_plugin::JobId;

use super::{
    Wake,
    claims::Claimed,
    driver::{Cell, Driver, Param, Row, Take},
    jobs::Insert,
    outcomes::Success,
    tx::{COUNTS, Counts, to_json},
};
use crate::{Error, ErrorKind, Result};
use neighbours::Neighbours;
pub(super) use neighbours::watch;

pub(super) struct Sqlite {
    connection: Connection,
    neighbours: Option<Neighbours>,
    /// Shared SQL as SQLite spells it.
    translated: HashMap<String, String>,
    add_counts: String,
}

/// Kept from `Error`'s public face, where it would tie users to our version of rusqlite.
trait OrStore<T> {
    fn or_store(self) -> Result<T>;
}

impl<T> OrStore<T> for rusqlite::Result<T> {
    fn or_store(self) -> Result<T> {
        self.map_err(|error| Error::store(format!("SQLite: {error}")))
    }
}

impl Sqlite {
    /// With no path, the store is in memory.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let sums = COUNTS.map(|column| format!("{column} = {column} + excluded.{column}")).join(", ");
        Ok(Self {
            connection: open::open(path)?,
            neighbours: path.map(Neighbours::new),
            translated: HashMap::new(),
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

    fn bound(&mut self, sql: &str, params: &[Param]) -> rusqlite::Result<CachedStatement<'_>> {
        if !self.translated.contains_key(sql) {
            self.translated.insert(sql.into(), translate(sql));
        }
        let mut statement = self.connection.prepare_cached(&self.translated[sql])?;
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
        Ok(statement)
    }
}

/// The one writer needs no row locks, and a list is bound as JSON.
fn translate(sql: &str) -> String {
    let sql = sql.replace(" SKIP LOCKED", "").replace(" FOR UPDATE", "").replace("strpos(", "instr(").replace('$', "?");
    let mut parts = sql.split("= ANY(");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |sql, part| sql + "IN (SELECT value FROM json_each(" + &part.replacen(')', "))", 1))
}

impl Driver for Sqlite {
    fn begin(&mut self, writes: bool) -> Result<i64> {
        self.neighbours.iter().filter(|_| writes).try_for_each(Neighbours::check_file)?;
        let turn = self.neighbours.as_ref().filter(|_| writes).map(Neighbours::take_turn);
        self.run(if writes { "BEGIN IMMEDIATE" } else { "BEGIN" }).or_store()?;
        drop(turn);
        let offset = self.int("SELECT value FROM meta WHERE name = 'clock_offset'").or_store()?;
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
        Ok(())
    }

    fn rollback(&mut self) -> bool {
        self.connection.is_autocommit() || self.run("ROLLBACK").is_ok()
    }

    fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>> {
        let mut statement = self.bound(sql, params).or_store()?;
        let columns = statement.column_count();
        let cell = |value: ValueRef| match value {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(value) => Cell::Int(value),
            ValueRef::Real(value) => Cell::Int(value as i64),
            ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into()),
            ValueRef::Blob(bytes) => Cell::Bytes(bytes.into()),
        };
        let row = |row: &rusqlite::Row| (0..columns).map(|index| row.get_ref(index).map(cell)).collect();
        statement.raw_query().mapped(row).map(|cells| cells.map(Vec::into_iter).map(Row).or_store()).collect()
    }

    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64> {
        self.bound(sql, params).and_then(|mut statement| statement.raw_execute()).map(|rows| rows as u64).or_store()
    }

    fn insert(&mut self, jobs: &[Insert], now: i64) -> Result<Vec<Option<JobId>>> {
        let mut last = self.last_id()?;
        let sql = "INSERT OR IGNORE INTO jobs (id, queue, state, priority, key, created_at, run_at, payload,
                       max_attempts, caller, expires_at, workflow) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let mut insert = self.connection.prepare_cached(sql).or_store()?;
        let each = |Insert { job, state, run_at, tie }: &Insert| {
            let (state, payload) = (*state as i64, job.payload.get());
            let values = params![
                last + 1,
                job.queue,
                state,
                job.priority,
                job.key,
                now,
                run_at,
                payload,
                tie.max_attempts,
                tie.caller,
                tie.expires_at,
                tie.workflow
            ];
            let inserted = insert.execute(values).or_store()? == 1;
            last += i64::from(inserted);
            Ok(inserted.then_some(last))
        };
        jobs.iter().map(each).collect()
    }

    fn claim(&mut self, take: &Take, now: i64) -> Result<Vec<Claimed>> {
        let claim = || {
            let mut select = self.connection.prepare_cached(
                "SELECT id, token + 1, priority, run_at, attempts, max_attempts, interruptions, apart, caller,
                        expires_at, workflow, payload
                 FROM jobs INDEXED BY jobs_ready WHERE state = 1 AND queue = ? ORDER BY priority DESC, id",
            )?;
            let (mut rows, mut jobs, mut bytes) = (select.query([take.queue])?, Vec::new(), 0);
            while jobs.len() < take.most
                && bytes < take.bytes
                && let Some(row) = rows.next()?
            {
                let job = Claimed {
                    id: row.get(0)?,
                    token: row.get(1)?,
                    priority: row.get(2)?,
                    run_at: row.get(3)?,
                    attempts: row.get(4)?,
                    max_attempts: row.get(5)?,
                    interruptions: row.get(6)?,
                    apart: row.get(7)?,
                    is_call: row.get::<_, Option<i64>>(8)?.is_some(),
                    expires_at: row.get(9)?,
                    workflow: row.get(10)?,
                    payload: String::from_utf8_lossy(row.get_ref(11)?.as_bytes()?).into(),
                };
                bytes += job.payload.len();
                jobs.push(job);
            }
            Ok(jobs)
        };
        let jobs = claim().or_store()?;
        let sql =
            "UPDATE OR FAIL jobs SET state = 2, owner = $2, token = token + 1, started_at = $3 WHERE id = ANY($1)";
        let ids: Vec<_> = jobs.iter().map(|job| job.id).collect();
        self.execute(sql, &[Param::Ints(&ids), take.owner.into(), now.into()])?;
        Ok(jobs)
    }

    fn retire(&mut self, id: JobId) -> Result<()> {
        let sql = "UPDATE meta SET value = max(value, $1) WHERE name = 'last_job'";
        self.execute(sql, &[id.into()]).map(drop)
    }

    fn last_id(&mut self) -> Result<JobId> {
        // AUTOINCREMENT would write one more page with every commit.
        let sql = "SELECT max(value, coalesce((SELECT max(id) FROM jobs), 0)) FROM meta WHERE name = 'last_job'";
        self.int(sql).or_store()
    }

    fn skip_ids(&mut self, last: JobId) -> Result<()> {
        self.retire(last)
    }

    fn load(&mut self, table: &str, rows: &[Vec<Param>]) -> Result<()> {
        let sql = format!("INSERT INTO {table} VALUES ({})", vec!["?"; rows.first().map_or(0, Vec::len)].join(", "));
        rows.iter().try_for_each(|row| self.execute(&sql, row).map(drop))
    }

    fn succeed(&mut self, jobs: &[Success], now: i64) -> Result<Vec<bool>> {
        // OR FAIL spares SQLite a journal for each statement; an error rolls back the whole batch anyway.
        let sql = "UPDATE OR FAIL jobs SET state = 3, attempts = attempts + 1, finished_at = ?, result = ?
                   WHERE id = ? AND token = ? AND state = 2 AND stop = 0";
        let mut update = self.connection.prepare_cached(sql).or_store()?;
        let each = |job: &Success| update.execute(params![now, job.result(), job.claim.id, job.claim.token]);
        jobs.iter().map(each).map(|changed| changed.map(|rows| rows == 1).or_store()).collect()
    }
}

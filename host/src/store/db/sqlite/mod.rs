//! The SQLite driver: one file in WAL mode, with every commit synced.

mod enqueue;
mod errors;
mod open;
mod prepared;
mod scrubbing;
mod side_files;
mod statements;
mod tickets;
mod unused_space;

use std::{
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use rusqlite::{Connection, OptionalExtension, types::FromSql};
use workrole_plugin::{Enqueued, JobId};

use super::{
    Access, Cell, Driver, OpenTransaction, Param, ParamRows, Rows, Sql, Statements, TicketRanges, Wake, check_format,
    params, sealing::StoredJob,
};
use crate::{
    Error, ErrorKind, Result,
    store::types::{Heartbeat, HeartbeatReply, Join, Swept},
};
pub(super) use errors::OrStore;
pub(super) use open::{OpenError, open};
use prepared::Prepared;
use scrubbing::Scrubber;
use side_files::SideFiles;
pub(super) use side_files::watch;
#[cfg(any(test, fuzzing))]
pub(crate) use unused_space::check_page;

/// The present format.
pub(super) const SCHEMA: &str = include_str!("schema.sql");

/// How many free pages a file may keep, and how many it gives back at a time.
const SPARE_PAGES: i64 = 1000;

pub(in crate::store) struct Sqlite {
    connection: Connection,
    side_files: Option<SideFiles>,
    scrubber: Scrubber,
    begun_at: i64,
    known_keys: Option<String>,
    /// In place of the machine's time, for the simulator.
    pub fixed_time: Option<i64>,
}

impl Sqlite {
    /// The store has the present format. With no path, it is in memory.
    pub fn new(connection: Connection, path: Option<&Path>) -> Result<Self> {
        // Only now: what a migration puts aside is as large as the store.
        connection.execute_batch("PRAGMA temp_store = MEMORY").or_store()?;
        Ok(Self {
            connection,
            side_files: path.map(SideFiles::new),
            scrubber: Scrubber::new(),
            begun_at: 0,
            known_keys: None,
            fixed_time: None,
        })
    }

    fn prepare(&self, text: &str) -> Result<Prepared<'_>> {
        Prepared::new(&self.connection, text)
    }

    fn run(&self, text: &str, params: &[Param]) -> Result<usize> {
        self.prepare(text)?.execute(params)
    }

    /// For a query of at most one row.
    fn value<T: FromSql>(&self, text: &str, column: &str) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(text).or_store()?;
        statement.query_row([], |row| row.get(column)).optional().or_store()
    }

    fn number(&self, text: &str, column: &str) -> Result<i64> {
        Ok(self.value(text, column)?.unwrap_or(0))
    }

    fn free_pages(&self) -> Result<i64> {
        self.number("PRAGMA freelist_count", "freelist_count")
    }

    fn find<'p>(&self, text: &str, rows: impl Iterator<Item = &'p [Param<'p>]>, most: usize) -> Result<Rows> {
        let mut statement = self.prepare(text)?;
        let mut found = Rows::default();
        for params in rows {
            statement.fetch(params, &mut found, |found| found.len() < most)?;
            if found.len() >= most {
                break;
            }
        }
        Ok(found)
    }

    fn run_each<'r, 'p: 'r>(&self, text: &str, rows: impl Iterator<Item = &'r [Param<'p>]>) -> Result<()> {
        let mut statement = self.prepare(text)?;
        for params in rows {
            statement.execute(params)?;
        }
        Ok(())
    }

    fn query_one(&self, text: &str, params: &[Param]) -> Result<Rows> {
        self.find(text, [params].into_iter(), usize::MAX)
    }
}

impl Driver for Sqlite {
    fn begin(&mut self, access: Access) -> Result<i64> {
        match (access, &self.side_files) {
            (Access::Read, _) => self.run("BEGIN", &[])?,
            (Access::Write { .. }, None) => self.run("BEGIN IMMEDIATE", &[])?,
            (Access::Write { .. }, Some(side_files)) => {
                side_files.check_file()?;
                let _turn = side_files.take_turn();
                self.run("BEGIN IMMEDIATE", &[])?
            }
        };
        let oldest_release =
            || self.connection.query_row(super::OLDEST_RELEASE, [], |row| row.get("oldest_release")).ok();
        check_format(self.number("PRAGMA user_version", "user_version")?, oldest_release)?;
        let offset = self.number("SELECT value FROM properties WHERE name = 'clock_offset'", "value")?;
        let machine = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        self.begun_at = self.fixed_time.unwrap_or(machine + offset);
        self.known_keys = self.value("SELECT keys FROM encryption", "keys")?;
        Ok(self.begun_at)
    }

    fn known_keys(&self) -> Option<&str> {
        self.known_keys.as_deref()
    }

    /// It holds nothing.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self, wake: Wake) -> Result<()> {
        self.connection.prepare_cached("COMMIT").and_then(|mut commit| commit.execute([])).map_err(|error| {
            let full = error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull);
            Error::new(if full { ErrorKind::Store } else { ErrorKind::Uncertain }, format!("SQLite: {error}"))
        })?;
        if let Some(side_files) = &self.side_files {
            if wake.any() {
                side_files.wake_others();
            }
            self.scrubber.after_commit(&mut self.connection, side_files);
        }
        Ok(())
    }

    fn rollback(&mut self) -> bool {
        self.connection.is_autocommit() || self.run("ROLLBACK", &[]).is_ok()
    }

    fn query(&mut self, sql: Sql, rows: &mut dyn Iterator<Item = &[Param]>) -> Result<Rows> {
        let mut statement = self.prepare(sql.text)?;
        let mut found = Rows::default();
        for params in rows {
            statement.fetch(params, &mut found, |_| true)?;
        }
        Ok(found)
    }

    fn query_several(&mut self, queries: &[(Sql, &[Param])]) -> Result<Vec<Rows>> {
        queries.iter().map(|(sql, params)| self.query_one(sql.text, params)).collect()
    }

    fn execute(&mut self, sql: Sql, rows: &mut dyn Iterator<Item = &[Param]>) -> Result<()> {
        self.run_each(sql.text, rows)
    }

    fn statements(&self) -> &'static Statements {
        &statements::STATEMENTS
    }

    fn query_bulk(&mut self, text: &'static str, rows: ParamRows, most: usize) -> Result<Rows> {
        self.find(text, rows.iter(), most)
    }

    fn execute_bulk(&mut self, text: &'static str, rows: ParamRows) -> Result<()> {
        self.run_each(text, rows.iter())
    }

    fn enqueue(&mut self, jobs: &[StoredJob], now: i64) -> Result<Vec<Enqueued>> {
        let last_id = self.last_id()?;
        enqueue::add_jobs(self, jobs, last_id, now)
    }

    fn take_ready(&mut self, spans: TicketRanges) -> Result<Rows> {
        tickets::take(self, spans)
    }

    fn commit_heartbeat(&mut self, beat: &Heartbeat, report: Option<&str>) -> Result<HeartbeatReply> {
        let now = self.begin(Access::WRITE)?;
        if let Some(Join { name, lease }) = &beat.join {
            let join = "INSERT INTO hosts (id, name, live, state, lease, started_at, beat_at)
                        VALUES ($1, $2, 1, 'starting', $3, $4, coalesce((SELECT max(beat_at) FROM hosts WHERE live = 1), $4))
                        ON CONFLICT DO NOTHING";
            self.run(join, &params![beat.owner, name, *lease, now])?;
        }
        let renew = "UPDATE hosts SET beat_at = max(beat_at, $2), state = $3, report = coalesce($4, report)
                     WHERE id = $1 AND live = 1";
        let renewed = self.run(renew, &params![beat.owner, now, beat.state.as_str(), report])?;
        self.commit(Wake::default())?;
        Ok(HeartbeatReply { now, lost: renewed == 0 })
    }

    /// There are no round trips to save.
    fn commit_enqueue(&mut self, _: &StoredJob, _: Option<&str>) -> Result<Option<Enqueued>> {
        Ok(None)
    }

    /// No other commit can have come since the one writer began.
    fn clock(&mut self) -> Result<i64> {
        Ok(self.begun_at)
    }

    /// The one writer has every lock.
    fn try_lock(&mut self, _name: &str) -> Result<bool> {
        Ok(true)
    }

    /// A writer reads the keys once it is the only one.
    fn other_transactions(&mut self) -> Result<Vec<OpenTransaction>> {
        Ok(Vec::new())
    }

    /// Gives pages back to the file system while more than a quarter are free. The rest are soon used again.
    fn maintain(&mut self) -> Result<Swept> {
        self.scrubber.note_sweep();
        let free = self.free_pages()?;
        let all = self.number("PRAGMA page_count", "page_count")?;
        if free <= SPARE_PAGES.max(all / 4) {
            return Ok(Swept::default());
        }
        // Each step frees a page.
        self.query_one(&format!("PRAGMA incremental_vacuum({SPARE_PAGES})"), &[])?;
        Ok(Swept { more: self.free_pages()? < free, ..Swept::default() })
    }

    fn scrub(&mut self) {
        self.scrubber.note_erasure();
    }

    fn last_id(&mut self) -> Result<JobId> {
        // AUTOINCREMENT would write one more page with every commit.
        self.number(
            "SELECT max(coalesce((SELECT max(id) FROM jobs), 0),
                        coalesce((SELECT value FROM properties WHERE name = 'last_job'), 0)) AS id",
            "id",
        )
    }

    fn skip_ids(&mut self, last: JobId) -> Result<()> {
        let text = "INSERT INTO properties (name, value) VALUES ('last_job', $1)
                    ON CONFLICT (name) DO UPDATE SET value = max(value, $1)";
        self.run(text, &params![last])?;
        Ok(())
    }

    fn query_text(&mut self, text: &str, params: &[Param]) -> Result<Rows> {
        self.query_one(text, params)
    }

    fn load(&mut self, table: &str, rows: &Rows) -> Result<()> {
        let columns = rows.columns.join(", ");
        let values = vec!["?"; rows.columns.len()].join(", ");
        let mut insert = self.prepare(&format!("INSERT INTO {table} ({columns}) VALUES ({values})"))?;
        for row in rows.iter() {
            insert.execute(&Vec::from_iter(row.iter().map(Cell::as_param)))?;
        }
        Ok(())
    }
}

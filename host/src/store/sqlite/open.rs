//! Opens a file, and brings it to the present format.

use std::{
    fs::{DirBuilder, OpenOptions},
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

use rusqlite::{Connection, ErrorCode, OpenFlags, functions::FunctionFlags, types::Value};

use super::OrStore;
use crate::{
    Error, Result,
    store::{
        driver::{FORMAT, check_format},
        migration::{self, Scripts},
        row::to_json,
    },
};

/// "work", in the file's header.
const APPLICATION: i64 = 0x776f_726b;
const ADVICE: &str = "give `store` the path of a writable store, or a new one";

pub(super) fn open(path: Option<&Path>) -> Result<Connection> {
    let (started, name) = (Instant::now(), path.unwrap_or(Path::new(":memory:")));
    if let Some(path) = path {
        create(path)?;
    }
    loop {
        let error = match connect(name) {
            Ok(opened) => return opened.map_err(|error| error.reworded(format!("{}: {error}", name.display()))),
            Err(error) => error,
        };
        let message = format!("cannot open the store {}: {error}", name.display());
        match error.sqlite_error_code() {
            // The change to WAL does not wait for others, so processes that start together must try again.
            Some(ErrorCode::DatabaseBusy) if started.elapsed() < Duration::from_secs(30) => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
            }
            Some(ErrorCode::NotADatabase | ErrorCode::CannotOpen | ErrorCode::ReadOnly) => {
                return Err(Error::config(format!("{message}; {ADVICE}")));
            }
            _ => return Err(Error::store(message)),
        }
    }
}

/// Creates what is missing, for this user alone. The files beside a store take its mode.
fn create(path: &Path) -> Result<()> {
    // Closing a file drops every lock that the process has on it, so no connection may open it meanwhile.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = crate::lock(&CREATING);
    if path.exists() {
        return Ok(());
    }
    let (mut folders, mut file) = (DirBuilder::new(), OpenOptions::new());
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        folders.mode(0o700);
        file.mode(0o600);
    }
    if let Some(folder) = path.parent() {
        folders.recursive(true).create(folder).map_err(|error| {
            Error::config(format!("cannot create the store's folder {}: {error}", folder.display()))
        })?;
    }
    file.append(true)
        .create(true)
        .open(path)
        .map(drop)
        .map_err(|error| Error::config(format!("cannot open the store {}: {error}; {ADVICE}", path.display())))
}

/// The inner error is a file that is not ours to change.
fn connect(path: &Path) -> rusqlite::Result<Result<Connection>> {
    let mut connection = Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?;
    connection.busy_handler(Some(wait))?;
    connection.set_prepared_statement_cache_capacity(256);
    let found = match format(&connection)? {
        Ok(found) => found,
        Err(error) => return Ok(Err(error)),
    };
    if found == 0 {
        // Only a file with no page yet takes this without being rewritten.
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    // A job's row moves between tables, so any delete could leave a copy of what is later erased.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = ON",
    )?;
    if found < FORMAT {
        connection.execute_batch("BEGIN IMMEDIATE")?;
        // Another process may have got there first. After an error, closing the connection rolls back.
        if let Err(error) = format(&connection)?.and_then(|found| migrate(&connection, found)) {
            return Ok(Err(error));
        }
    }
    // Only now: what a migration puts aside is as large as the store.
    connection.execute_batch("PRAGMA temp_store = MEMORY")?;
    connection.create_scalar_function("regexp", 2, FunctionFlags::SQLITE_DETERMINISTIC, |call| {
        let pattern = call.get_or_create_aux(0, |text| -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            Ok(regex::bytes::Regex::new(text.as_str()?)?)
        })?;
        Ok(call.get_raw(1).as_bytes().is_ok_and(|text| pattern.is_match(text)))
    })?;
    Ok(Ok(connection))
}

impl Scripts for &Connection {
    fn run(&mut self, sql: &str) -> Result<()> {
        self.execute_batch(sql).or_store()
    }

    fn value(&mut self, sql: &str) -> Result<String> {
        Ok(match self.query_row(sql, [], |row| row.get(0)).or_store()? {
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => text,
            _ => String::new(),
        })
    }
}

/// Ends the transaction that has found this format.
fn migrate(mut db: &Connection, found: i64) -> Result<()> {
    match found {
        0 => db.run(include_str!("1.sql"))?,
        1 => {
            let attached = "SELECT group_concat(type || ' ' || name, ', ') FROM sqlite_schema
                            WHERE type IN ('view', 'trigger') AND lower(sql) || ' ' GLOB '*[^a-z0-9_]jobs[^a-z0-9_]*'";
            migration::refuse_attached(&mut db, attached)?;
        }
        2 => {}
        _ => return db.run("COMMIT"),
    }
    if found > 0 {
        migration::refuse_live_hosts(&mut db, found, "unixepoch('subsec') * 1000", "group_concat")?;
    }
    if found < 2 {
        migration::to_format_2(&mut db, include_str!("2.sql"))?;
    }
    db.run(include_str!("3.sql"))?;
    db.run(&format!("PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}; COMMIT"))?;
    // The rewrite also drops the bytes of what earlier formats have deleted.
    if found > 0
        && let Err(error) = db.run("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    {
        tracing::warn!(%error, "the store is upgraded, but its file will not shrink; see the manual on upgrading");
    }
    Ok(())
}

fn format(connection: &Connection) -> rusqlite::Result<Result<i64>> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    Ok(match connection.query_row(sql, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(0),
        (APPLICATION, found @ 1.., _) => check_format(found).map(|()| found),
        (0, 0, _) if let Some(found) = format_of_dump(connection)? => match check_format(found) {
            Ok(()) => Ok(restore_header(connection, found).map(|()| found)?),
            refused => refused.map(|()| found),
        },
        _ => Err(Error::config("this is another program's database; give workrole a file of its own")),
    })
}

/// A `.dump` that was loaded again has our tables, and not our header.
fn format_of_dump(connection: &Connection) -> rusqlite::Result<Option<i64>> {
    let has = |names: &[&str]| {
        let sql = "SELECT count(*) FROM sqlite_schema WHERE name IN (SELECT value FROM json_each(?))";
        connection.query_row(sql, [to_json(&names)], |row| Ok(row.get::<_, i64>(0)? == names.len() as i64))
    };
    if has(&["meta", "onces", "permits", "format_of_schema"])? {
        return connection.query_row("SELECT * FROM format_of_schema", [], |row| row.get(0));
    }
    Ok(has(&["meta", "onces", "permits", "jobs_ready", "mail"])?.then_some(1))
}

/// A `.schema` also leaves out the rows that every store has.
fn restore_header(connection: &Connection, format: i64) -> rusqlite::Result<()> {
    let (table, more) =
        if format == 1 { ("meta", "") } else { ("properties", ", ('tidied_at', 0), ('last_format_1_job', 0)") };
    connection.execute_batch(&format!(
        "SAVEPOINT restore; INSERT OR IGNORE INTO {table} VALUES ('clock_offset', 0), ('last_job', 0){more};
         PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {format}; RELEASE restore;
         PRAGMA auto_vacuum = INCREMENTAL"
    ))?;
    // Only a rewrite lets the file shrink later. That it fails costs no more than this.
    _ = connection.execute_batch("VACUUM");
    Ok(())
}

/// Waits about 30 seconds for the write lock. SQLite's own steps are too coarse for batches of a few milliseconds.
pub(super) fn wait(tries: i32) -> bool {
    if tries == 600 {
        tracing::warn!("a write has waited 2s for another process's lock on the store, and goes on waiting");
    }
    std::thread::sleep(Duration::from_micros(if tries < 200 { 100 } else { 5000 }));
    tries < 6000
}

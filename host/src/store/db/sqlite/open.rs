//! Opens a file, and sets a connection up.

use std::{
    fs::{DirBuilder, OpenOptions},
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig, functions::FunctionFlags};

use crate::{Error, Result};

const ADVICE: &str = "give `store` the path of a writable store, or a new one";

pub(in crate::store::db) enum OpenError {
    Sqlite(rusqlite::Error),
    /// The file is not ours to change.
    Refused(Error),
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

/// `inspect` sees the file before anything is written to it. With no path, the store is in memory.
pub(in crate::store::db) fn open<T>(
    path: Option<&Path>,
    inspect: impl Fn(&Connection) -> Result<T, OpenError>,
) -> Result<(Connection, T)> {
    let started = Instant::now();
    let name = path.unwrap_or(Path::new(":memory:"));
    if let Some(path) = path {
        create(path)?;
    }
    loop {
        let error = match connect(name, &inspect) {
            Ok(opened) => return Ok(opened),
            Err(OpenError::Refused(error)) => return Err(error.reworded(format!("{}: {error}", name.display()))),
            Err(OpenError::Sqlite(error)) => error,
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
    let mut folders = DirBuilder::new();
    let mut file = OpenOptions::new();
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

fn connect<T>(
    path: &Path,
    inspect: impl Fn(&Connection) -> Result<T, OpenError>,
) -> Result<(Connection, T), OpenError> {
    let mut connection = Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?;
    connection.busy_handler(Some(wait))?;
    connection.set_prepared_statement_cache_capacity(256);
    // Or a statement with a `LIMIT` or a partial index is planned anew whenever its parameters are bound.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    let found = inspect(&connection)?;
    // Without this and `secure_delete`, what is erased would stay in the file.
    super::unused_space::clear_on_write(&connection);
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = ON",
    )?;
    add_functions(&connection)?;
    Ok((connection, found))
}

/// Those of PostgreSQL's that the shared statements use.
fn add_functions(connection: &Connection) -> rusqlite::Result<()> {
    type Failure = Box<dyn std::error::Error + Send + Sync>;
    connection.create_scalar_function("textregexeq", 2, FunctionFlags::SQLITE_DETERMINISTIC, |call| {
        let (Ok(text), Ok(_)) = (call.get_raw(0).as_bytes(), call.get_raw(1).as_str()) else { return Ok(None) };
        let pattern =
            call.get_or_create_aux(1, |pattern| Ok::<_, Failure>(regex::bytes::Regex::new(pattern.as_str()?)?))?;
        Ok(Some(pattern.is_match(text)))
    })?;
    connection.create_scalar_function("strpos", 2, FunctionFlags::SQLITE_DETERMINISTIC, |call| {
        let (Ok(text), Ok(part)) = (call.get_raw(0).as_str(), call.get_raw(1).as_str()) else { return Ok(None) };
        Ok(Some(text.find(part).map_or(0, |start| text[..start].chars().count() as i64 + 1)))
    })
}

/// Waits about 30 seconds for the write lock. SQLite's own steps are too coarse for batches of a few milliseconds.
pub(super) fn wait(tries: i32) -> bool {
    if tries == 600 {
        tracing::warn!("a write has waited 2s for another process's lock on the store, and goes on waiting");
    }
    std::thread::sleep(Duration::from_micros(if tries < 200 { 100 } else { 5000 }));
    tries < 6000
}

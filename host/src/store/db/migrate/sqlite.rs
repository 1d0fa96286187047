//! Finding out what a SQLite file holds, and bringing it to the present format.

use std::path::Path;

use rusqlite::{Connection, types::Value};

use super::{OLD_NAMES, OldStore, Scripts};
use crate::{
    Error, Result,
    store::db::{
        FORMAT, OLDEST_RELEASE, check_format,
        sqlite::{self, OpenError, OrStore, SCHEMA, Sqlite},
    },
};

/// "work", in the file's header.
const APPLICATION: i64 = 0x776f_726b;

/// With no path, the store is in memory.
pub(in crate::store) fn connect(path: Option<&Path>, old: OldStore) -> Result<Sqlite> {
    let inspect = |connection: &Connection| -> Result<_, OpenError> {
        let found = format(connection)?;
        match found {
            Some(found) => super::allow_upgrade(old, found).map_err(OpenError::Refused)?,
            // Only a file with no page yet takes this without being rewritten.
            None => connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?,
        }
        Ok(found)
    };
    let (connection, found) = sqlite::open(path, inspect)?;
    if found != Some(FORMAT) {
        let name = path.unwrap_or(Path::new(":memory:")).display();
        // After an error, closing the connection rolls back.
        migrate(&connection).map_err(|error| error.reworded(format!("{name}: {error}")))?;
    }
    Sqlite::new(connection, path)
}

/// `None` if it holds nothing.
pub(super) fn format_at(path: &Path) -> Result<Option<i64>> {
    sqlite::open(Some(path), format).map(|(_, found)| found)
}

impl Scripts for &Connection {
    fn run(&mut self, script: &str) -> Result<()> {
        self.execute_batch(script).or_store()
    }

    fn run_with(&mut self, statement: &str, first: i64, second: i64) -> Result<()> {
        self.execute(statement, &[("$1", &first), ("$2", &second)]).map(drop).or_store()
    }

    fn value(&mut self, query: &str) -> Result<Option<String>> {
        Ok(match self.query_row(query, [], |row| row.get("value")).or_store()? {
            Value::Integer(number) => Some(number.to_string()),
            Value::Text(text) => Some(text),
            _ => None,
        })
    }
}

fn migrate(mut db: &Connection) -> Result<()> {
    db.run("BEGIN IMMEDIATE")?;
    // Another process may have got there first.
    let found = format(db).or_store()?;
    match found {
        Some(FORMAT) => return db.run("COMMIT"),
        Some(old) => upgrade(db, old)?,
        None => db.run(SCHEMA)?,
    }
    super::record_revision(&mut db)?;
    db.run(&format!("PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}; COMMIT"))?;
    // The rewrite also drops the bytes of what earlier formats have deleted.
    if found.is_some()
        && let Err(error) = db.run("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    {
        tracing::warn!(%error, "the store is upgraded, but its file was not rewritten; see the manual on upgrading");
    }
    Ok(())
}

fn upgrade(mut db: &Connection, found: i64) -> Result<()> {
    super::refuse_attached(db.value(&format!(
        "SELECT string_agg(type || ' ' || name, ', ') AS value FROM sqlite_schema AS own
         WHERE type IN ('view', 'trigger') AND name NOT IN ({OLD_NAMES}) AND EXISTS (
             SELECT 1 FROM sqlite_schema AS ours WHERE ours.name IN ({OLD_NAMES})
             AND lower(own.sql) || ' ' GLOB '*[^a-z0-9_]' || ours.name || '[^a-z0-9_]*')"
    ))?)?;
    super::refuse_live_hosts(&mut db, found, "unixepoch('subsec') * 1000")?;
    let set_aside = db.required(&format!(
        "SELECT string_agg(
             CASE type WHEN 'table' THEN format('ALTER TABLE %s RENAME TO old_%s', name, name)
             ELSE format('DROP %s \"%w\"', type, name) END, ';' ORDER BY type = 'table') AS value
         FROM sqlite_schema WHERE tbl_name IN ({OLD_NAMES}) AND sql IS NOT NULL"
    ))?;
    db.run(&set_aside)?;
    db.run(SCHEMA)?;
    super::copy_rows(&mut db, found)?;
    let drop_old = db.required(&format!(
        "SELECT string_agg('DROP TABLE ' || name, ';') AS value FROM sqlite_schema
         WHERE type = 'table' AND name GLOB 'old_*' AND substr(name, 5) IN ({OLD_NAMES})"
    ))?;
    db.run(&drop_old)
}

/// `None` for a file with nothing in it.
fn format(connection: &Connection) -> Result<Option<i64>, OpenError> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) AS objects
               FROM pragma_application_id, pragma_user_version";
    let (application, version, objects): (i64, i64, i64) = connection
        .query_row(sql, [], |row| Ok((row.get("application_id")?, row.get("user_version")?, row.get("objects")?)))?;
    let has_header = application != 0 || version != 0;
    if !has_header && objects == 0 {
        return Ok(None);
    }
    let found = match (application, version) {
        (APPLICATION, 1..) => version,
        _ if !has_header && let Some(found) = format_of_dump(connection)? => found,
        _ => {
            let error = Error::config("this is another program's database; give workrole a file of its own");
            return Err(OpenError::Refused(error));
        }
    };
    let oldest_release = || connection.query_row(OLDEST_RELEASE, [], |row| row.get("oldest_release")).ok();
    check_format(found, oldest_release).map_err(OpenError::Refused)?;
    if !has_header {
        restore_header(connection, found)?;
    }
    Ok(Some(found))
}

/// A `.dump` that was loaded again has our tables, and not our header.
fn format_of_dump(connection: &Connection) -> rusqlite::Result<Option<i64>> {
    let mut exists = connection.prepare("SELECT 1 FROM sqlite_schema WHERE name = ?")?;
    let mut has_all = |names: &[&str]| -> rusqlite::Result<bool> {
        for name in names {
            if !exists.exists([name])? {
                return Ok(false);
            }
        }
        Ok(true)
    };
    if has_all(&["meta", "permits", "format_of_schema"])? {
        // The view gives its one column no name.
        let sql = "WITH stored (format) AS (SELECT * FROM format_of_schema) SELECT format FROM stored";
        return connection.query_row(sql, [], |row| row.get("format"));
    }
    if has_all(&["meta", "onces", "permits", "jobs_ready", "mail"])? {
        return Ok(Some(1));
    }
    Ok(None)
}

fn restore_header(connection: &Connection, format: i64) -> rusqlite::Result<()> {
    connection.execute_batch(&format!(
        "SAVEPOINT restore; PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {format}; RELEASE restore;
         PRAGMA auto_vacuum = INCREMENTAL"
    ))?;
    // Only a rewrite lets the file shrink later. That it fails costs no more than this.
    _ = connection.execute_batch("VACUUM");
    Ok(())
}

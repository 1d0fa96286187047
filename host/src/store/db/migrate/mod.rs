//! Opening a store: creating it, or bringing it to the present format, whole or not at all.
//!
//! This is the only code that names an old table. A migration renames each to `old_*`, creates the present schema as a
//! new store gets it, copies the rows, and drops the old tables.

#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;

use std::time::{Duration, Instant};

use super::{Driver, FORMAT, Location, Notifier, REVISION};
use crate::{Error, Result};
#[cfg(test)]
pub(in crate::store) use sqlite::connect as connect_sqlite;

/// The first release that can use a store as this one leaves it.
const FIRST_RELEASE: &str = "0.2.0";
const PAGE: i64 = 20_000;

/// The tables and views of formats 1 and 2, as a list in SQL.
const OLD_NAMES: &str = "
    'alerts', 'audit', 'batch_changes', 'batches', 'counts', 'errors', 'finished', 'format_of_schema', 'history', 'hosts',
    'inbox', 'jobs', 'keys', 'limits', 'logs', 'mail', 'meta', 'onces', 'pauses', 'payloads', 'permits', 'properties',
    'receipts', 'reloads', 'replies', 'retentions', 'running', 'samples', 'schedules', 'sign_outs', 'state', 'turns',
    'unused', 'user_schedules', 'waiting', 'workflows', 'works'";

/// What becomes of a store of an earlier format.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OldStore {
    Upgrade,
    /// For whoever only reads, and so must not lock the earlier release out.
    Refuse,
}

#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub(in crate::store) fn connect(location: &Location, old: OldStore, notifier: &Notifier) -> Result<Box<dyn Driver>> {
    match location {
        Location::File(path) => Ok(Box::new(sqlite::connect(Some(path), old)?)),
        Location::Memory => Ok(Box::new(sqlite::connect(None, old)?)),
        #[cfg(feature = "postgres")]
        Location::Postgres { url, schema } => Ok(Box::new(postgres::connect(url, schema, old, notifier.id)?)),
        #[cfg(not(feature = "postgres"))]
        Location::Postgres { .. } => Err(no_postgres()),
    }
}

/// For a command that would take a new, empty store for the one that was meant. It blocks, and creates nothing.
pub(crate) fn existing_format(location: &Location) -> Result<i64> {
    let found = match location {
        Location::File(path) if !path.metadata().is_ok_and(|file| file.len() > 0) => None,
        Location::File(path) => sqlite::format_at(path)?,
        Location::Memory => None,
        #[cfg(feature = "postgres")]
        Location::Postgres { url, schema } => postgres::format_at(url, schema)?,
        #[cfg(not(feature = "postgres"))]
        Location::Postgres { .. } => return Err(no_postgres()),
    };
    let flags = if location.is_postgres() { "--store and --schema" } else { "--store" };
    found.ok_or_else(|| Error::config(format!("there is no store at {location}; name one that exists with {flags}")))
}

#[cfg(not(feature = "postgres"))]
fn no_postgres() -> Error {
    Error::config("this build has no PostgreSQL; build it with the feature `postgres`")
}

/// A connection that takes SQL as it is.
trait Scripts {
    fn run(&mut self, script: &str) -> Result<()>;
    /// One statement, with `$1` and `$2`.
    fn run_with(&mut self, statement: &str, first: i64, second: i64) -> Result<()>;
    /// The column `value` of the one row.
    fn value(&mut self, query: &str) -> Result<Option<String>>;

    fn required(&mut self, query: &str) -> Result<String> {
        self.value(query)?.ok_or_else(|| Error::failed(format!("the store gives no value for {query}")))
    }

    fn number(&mut self, query: &str) -> Result<i64> {
        self.required(query)?.parse().map_err(|_| Error::failed(format!("the store gives no number for {query}")))
    }
}

fn record_revision(db: &mut dyn Scripts) -> Result<()> {
    db.run(&format!("INSERT INTO revisions (revision, oldest_release) VALUES ({REVISION}, '{FIRST_RELEASE}')"))
}

fn allow_upgrade(old: OldStore, found: i64) -> Result<()> {
    if old == OldStore::Refuse && found < FORMAT {
        return Err(Error::conflict(format!(
            "the store has format {found}, and this command changes nothing; stop the hosts of the earlier release, take \
             a backup, and run `workrole store upgrade`"
        )));
    }
    Ok(())
}

/// `clock` is the SQL for the time without the store's offset.
fn refuse_live_hosts(db: &mut dyn Scripts, found: i64, clock: &str) -> Result<()> {
    let properties = if found == 1 { "meta" } else { "properties" };
    let hosts = db.value(&format!(
        "SELECT string_agg(name, ', ') AS value FROM hosts WHERE name IS NOT NULL AND live = 1
         AND beat_at + lease >= {clock} + (SELECT value FROM {properties} WHERE name = 'clock_offset')"
    ))?;
    let Some(hosts) = hosts else { return Ok(()) };
    Err(Error::old_hosts(format!(
        "the store has format {found}, and cannot be upgraded while hosts of an earlier release use it; stop them, or \
         wait out the lease of any that was killed: {hosts}"
    )))
}

/// `names` are things of the user's that would go with the old tables.
fn refuse_attached(names: Option<String>) -> Result<()> {
    let Some(names) = names else { return Ok(()) };
    Err(Error::config(format!(
        "the upgrade to format {FORMAT} replaces the store's tables, and cannot keep what is attached to them; remove \
         this first: {names}"
    )))
}

/// The jobs go page by page, so that no statement takes long.
fn copy_rows(db: &mut dyn Scripts, found: i64) -> Result<()> {
    let total = db.number(
        "SELECT coalesce(sum(scheduled + ready + running + done + dead + cancelled), 0) AS value FROM old_counts",
    )?;
    if total > PAGE {
        tracing::info!(jobs = total, "upgrading the store to format {FORMAT}");
    }
    db.run(if found == 1 { include_str!("from_1.sql") } else { include_str!("from_2.sql") })?;
    let mut after = 0;
    let mut copied = 0;
    let mut logged_at = Instant::now();
    loop {
        let page = format!("SELECT id FROM old_job_rows WHERE id > {after} ORDER BY id LIMIT {PAGE}");
        let last = db.number(&format!("SELECT coalesce(max(id), 0) AS value FROM ({page}) AS page"))?;
        if last == 0 {
            return db.run(include_str!("rest.sql"));
        }
        for statement in include_str!("jobs.sql").split_terminator(";\n") {
            db.run_with(statement, after, last)?;
        }
        after = last;
        copied = total.min(copied + PAGE);
        if logged_at.elapsed() > Duration::from_secs(1) {
            tracing::info!("upgrading the store: {copied} of {total} jobs are copied");
            logged_at = Instant::now();
        }
    }
}

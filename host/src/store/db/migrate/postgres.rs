//! Finding out what a schema of PostgreSQL holds, and bringing it to the present format.

use std::{
    sync::Once,
    time::{Duration, Instant},
};

use super::{OLD_NAMES, OldStore, Scripts};
use crate::{
    Error, ErrorKind, Result,
    store::db::{
        FORMAT, Location, OLDEST_RELEASE, check_format,
        postgres::{Link, Postgres, SCHEMA, Url},
    },
};

/// "workrole", as the key of an advisory lock. Earlier releases take it too, and know only the default schema.
const LOCK: i64 = 0x776f_726b_726f_6c65;
/// How long a migration waits for other transactions to leave its tables.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Those of format 2 that applications do not call.
const OLD_FUNCTIONS: &str = "add_job, admit, check_name, check_text, checked_duration, checked_enqueue, checked_payload, \
                             checked_time, clock, count_job, format_of_schema, join_batch, refuse, replace_job, submit";

impl Scripts for Link {
    fn run(&mut self, script: &str) -> Result<()> {
        self.run_script(script)
    }

    fn run_with(&mut self, statement: &str, first: i64, second: i64) -> Result<()> {
        self.run(&format!(
            "PREPARE page (bigint, bigint) AS {statement}; EXECUTE page ({first}, {second}); DEALLOCATE page"
        ))
    }

    fn value(&mut self, query: &str) -> Result<Option<String>> {
        let Some(row) = self.query_script(query)? else { return Ok(None) };
        Ok(row.text("value")?.map(String::from))
    }
}

/// What stands under the name of the store's schema.
#[derive(Clone, Copy)]
enum Schema {
    Missing,
    Empty,
    Store { format: i64 },
}

pub(super) fn connect(url: &str, schema: &str, old: OldStore, notifier: i64) -> Result<Postgres> {
    let url = Url::parse(url)?;
    let mut link = Link::open(&url, drop)?;
    migrate(&mut link, schema, old).map_err(|error| error.reworded(format!("{url}: {error}")))?;
    Ok(Postgres::new(link, url, schema, notifier))
}

/// `None` if the schema is missing or empty.
pub(super) fn format_at(url: &str, schema: &str) -> Result<Option<i64>> {
    let url = Url::parse(url)?;
    match inspect(&mut Link::open(&url, drop)?, schema) {
        Ok(Schema::Store { format }) => Ok(Some(format)),
        Ok(Schema::Missing | Schema::Empty) => Ok(None),
        Err(error) => Err(error.reworded(format!("{url}: {error}"))),
    }
}

fn migrate(link: &mut Link, schema: &str, old: OldStore) -> Result<()> {
    match inspect(link, schema)? {
        Schema::Store { format: FORMAT } => return Ok(()),
        Schema::Store { format } => super::allow_upgrade(old, format)?,
        Schema::Missing | Schema::Empty => {}
    }
    // Another process may be migrating millions of jobs.
    link.wire.limit = Duration::from_secs(3600);
    let started = Instant::now();
    loop {
        match begin(link, schema)? {
            Schema::Store { format: FORMAT } => return link.run("COMMIT"),
            // Not IF NOT EXISTS, which needs the right to create schemas even where an administrator has made this one.
            Schema::Missing => link.run(&format!("CREATE SCHEMA \"{schema}\"; {SCHEMA}"))?,
            Schema::Empty => link.run(SCHEMA)?,
            Schema::Store { format } if lock_old_tables(link, format)? => upgrade(link, format)?,
            Schema::Store { .. } => {
                link.run("ROLLBACK")?;
                let wait =
                    format!("the upgrade of the store waits for an open transaction that has used the schema {schema}");
                if started.elapsed() > LOCK_TIMEOUT {
                    return Err(Error::new(ErrorKind::Busy, format!("{wait}; end that, and try again")));
                }
                tracing::warn!("{wait}");
                std::thread::sleep(Duration::from_secs(2));
                continue;
            }
        }
        super::record_revision(link)?;
        return link.run(&format!("INSERT INTO properties (name, value) VALUES ('format', {FORMAT}); COMMIT"));
    }
}

/// Begins a transaction that no other migration of the schema runs beside, and looks at the schema again.
fn begin(link: &mut Link, schema: &str) -> Result<Schema> {
    let lock = match schema {
        Location::DEFAULT_SCHEMA => LOCK.to_string(),
        _ => format!("hashtext('workrole'), hashtext('{schema}')"),
    };
    link.run(&format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0;
         SET LOCAL search_path = \"{schema}\", pg_temp; SET LOCAL idle_in_transaction_session_timeout = '10s';
         SET LOCAL jit = off; SELECT pg_advisory_xact_lock({lock})"
    ))?;
    inspect(link, schema)
}

/// The tables and views of the old format, as a condition on `pg_class`.
fn is_old() -> String {
    format!(
        "relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'hosts'::regclass) AND relname IN ({OLD_NAMES})"
    )
}

/// False if another transaction is in the way.
fn lock_old_tables(link: &mut Link, found: i64) -> Result<bool> {
    // Or what an administrator's command creates would be out of the hosts' reach.
    link.run("SELECT set_config('role', pg_get_userbyid(relowner), true) FROM pg_class WHERE oid = 'hosts'::regclass")?;
    refuse_obstacles(link, found)?;
    let tables =
        link.required(&format!("SELECT string_agg(relname, ', ') AS value FROM pg_class WHERE {}", is_old()))?;
    // The first lock only has autovacuum give way. Every enqueue queues behind the second, so its wait is short. To wait
    // for the third would be a deadlock with a transaction that has read a table, and then enqueues.
    match link.run(&format!(
        "SET LOCAL lock_timeout = '3s'; LOCK {tables} IN SHARE UPDATE EXCLUSIVE MODE; LOCK meta; LOCK {tables} NOWAIT"
    )) {
        Err(error) if error.kind() == ErrorKind::Busy => Ok(false),
        Err(error) => Err(error),
        Ok(()) => {
            refuse_obstacles(link, found)?;
            Ok(true)
        }
    }
}

fn refuse_obstacles(link: &mut Link, found: i64) -> Result<()> {
    // To drop a policy and keep the grants would show rows that it has hidden.
    super::refuse_attached(link.value(&format!(
        "WITH ours AS (SELECT oid, relrowsecurity FROM pg_class WHERE {})
         SELECT string_agg(name, ', ' ORDER BY name) AS value FROM (
             SELECT pg_describe_object(classid, objid, 0) AS name FROM pg_depend
             WHERE refclassid = 'pg_class'::regclass AND refobjid IN (SELECT oid FROM ours)
                 AND classid IN ('pg_rewrite'::regclass, 'pg_policy'::regclass, 'pg_trigger'::regclass)
                 AND NOT (classid = 'pg_rewrite'::regclass AND objid IN (
                     SELECT oid FROM pg_rewrite WHERE rulename = '_RETURN' AND ev_class IN (SELECT oid FROM ours)))
             UNION SELECT pg_describe_object(tableoid, oid, 0) FROM pg_constraint WHERE confrelid IN (SELECT oid FROM ours)
             UNION SELECT 'row-level security' FROM ours WHERE relrowsecurity) AS attached",
        is_old()
    ))?)?;
    super::refuse_live_hosts(link, found, "date_part('epoch', clock_timestamp()) * 1000")
}

fn upgrade(link: &mut Link, found: i64) -> Result<()> {
    // Indexes and sequences too, since the new ones have the same names.
    let set_aside = link.required(&format!(
        "WITH ours AS (SELECT oid FROM pg_class WHERE {})
         SELECT string_agg(format('ALTER TABLE %s RENAME TO %I', oid::regclass, 'old_' || relname), ';') AS value
         FROM pg_class
         WHERE oid IN (SELECT oid FROM ours) OR oid = 'job_ids'::regclass
             OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid IN (SELECT oid FROM ours))
             OR relkind = 'S' AND oid IN (SELECT objid FROM pg_depend WHERE refobjid IN (SELECT oid FROM ours))",
        is_old()
    ))?;
    link.run(&format!(
        "{set_aside};
         CREATE TABLE old_callers AS
         SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
         FROM pg_proc, aclexplode(proacl)
         WHERE proname = 'enqueue' AND pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema());
         DROP FUNCTION IF EXISTS {OLD_FUNCTIONS};
         DROP FUNCTION IF EXISTS refuse_format_1 CASCADE;
         {SCHEMA}"
    ))?;
    super::copy_rows(link, found)?;
    link.run(include_str!("grants.sql"))?;
    let old_tables = link.required(&format!(
        "SELECT string_agg(relname, ', ') AS value FROM pg_class
         WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'hosts'::regclass)
             AND relkind = 'r' AND starts_with(relname, 'old_') AND substr(relname, 5) IN ({OLD_NAMES})"
    ))?;
    link.run(&format!("DROP TABLE {old_tables} CASCADE"))
}

fn inspect(link: &mut Link, schema: &str) -> Result<Schema> {
    let foreign =
        || Error::config(format!("the schema {schema:?} holds another program's tables; set `schema` to another name"));
    let found = link.query_script(&format!(
        "SELECT current_setting('server_encoding') AS encoding,
             count(n.oid) > 0 AS has_schema,
             count(c.oid) > 0 AS has_tables,
             count(*) FILTER (WHERE c.relname IN ('meta', 'job_ids')) = 2 AS has_store,
             count(*) FILTER (WHERE c.relname = 'properties') > 0 AS has_properties
         FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid WHERE n.nspname = '{schema}'"
    ))?;
    let found = found.ok_or_else(foreign)?;
    let has_store = found.flag("has_store")?;
    check_encoding(found.text("encoding")?.unwrap_or_default(), has_store)?;
    if !found.flag("has_schema")? {
        return Ok(Schema::Missing);
    }
    if !found.flag("has_tables")? {
        return Ok(Schema::Empty);
    }
    if !has_store {
        return Err(foreign());
    }
    let format = match link.value(&format!("SELECT value FROM \"{schema}\".meta WHERE name = 'format'"))? {
        Some(stored) => stored.parse().map_err(|_| foreign())?,
        None => restore_format(link, schema, found.flag("has_properties")?)?,
    };
    check_format(format, || oldest_release(link, schema))?;
    if format < 1 { Err(foreign()) } else { Ok(Schema::Store { format }) }
}

fn oldest_release(link: &mut Link, schema: &str) -> Option<String> {
    let query = OLDEST_RELEASE.replace("revisions", &format!("\"{schema}\".revisions"));
    let row = link.query_script(&query).ok()??;
    row.text("oldest_release").ok()?.map(String::from)
}

/// SQL_ASCII takes any bytes from an application, and then cannot give them out. A store that is there still opens.
fn check_encoding(encoding: &str, has_store: bool) -> Result<()> {
    static WARNING: Once = Once::new();
    const SQL_ASCII: &str = "the database's encoding is SQL_ASCII, in which one byte that is not UTF-8 blocks a queue; \
                             create one with ENCODING 'UTF8'";
    match encoding {
        "UTF8" => Ok(()),
        "SQL_ASCII" if has_store => {
            WARNING.call_once(|| tracing::warn!("{SQL_ASCII}, and move there with `workrole store copy`"));
            Ok(())
        }
        "SQL_ASCII" => Err(Error::config(SQL_ASCII)),
        _ => Err(Error::config(format!(
            "the database's encoding is {encoding}, which cannot hold every payload; create one with ENCODING 'UTF8'"
        ))),
    }
}

/// A dump of the schema alone leaves out the row that has the format.
fn restore_format(link: &mut Link, schema: &str, is_after_format_1: bool) -> Result<i64> {
    let found =
        if is_after_format_1 { link.number(&format!("SELECT \"{schema}\".format_of_schema() AS value"))? } else { 1 };
    check_format(found, || None)?;
    let table = if is_after_format_1 { "properties" } else { "meta" };
    link.run(&format!("INSERT INTO \"{schema}\".{table} VALUES ('format', {found}) ON CONFLICT DO NOTHING"))?;
    Ok(found)
}

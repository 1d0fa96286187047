//! Creates the schema, or brings it to the present format, whole or not at all.

use std::time::{Duration, Instant};

use super::link::Link;
use crate::{
    Error, ErrorKind, Result,
    store::{
        driver::{FORMAT, check_format},
        migration::{self, Scripts},
    },
};

/// "workrole", as the key of an advisory lock.
const LOCK: i64 = 0x776f_726b_726f_6c65;
/// How long a migration waits for other transactions to leave its tables.
const PATIENCE: Duration = Duration::from_secs(60);
const CLOCK: &str = "date_part('epoch', clock_timestamp()) * 1000";

impl Scripts for Link {
    fn run(&mut self, sql: &str) -> Result<()> {
        self.script(sql).map(drop)
    }

    fn value(&mut self, sql: &str) -> Result<String> {
        Ok(self.script(sql)?.into_iter().next().unwrap_or_default())
    }
}

pub(super) fn migrate(link: &mut Link) -> Result<()> {
    if format(link)? == Some(FORMAT) {
        return Ok(());
    }
    // Another process may be migrating millions of jobs.
    link.wire.limit = Duration::from_secs(3600);
    let found = begin(link)?;
    match found {
        Some(FORMAT) => return link.run("COMMIT"),
        Some(1) => refuse_obstacles(link)?,
        Some(2) => {
            migration::refuse_live_hosts(link, 2, CLOCK, "string_agg")?;
            // Every function for applications begins with a lock on this.
            link.run("SET LOCAL lock_timeout = '3s'; LOCK meta")?;
            return finish(link);
        }
        // Not IF NOT EXISTS, which needs the right to create schemas even where an administrator has made this one.
        None => link.run(concat!("CREATE SCHEMA workrole;", include_str!("1.sql")))?,
        Some(_) => link.run(include_str!("1.sql"))?,
    }
    link.run(include_str!("2-before.sql"))?;
    if found == Some(1) {
        link.run("COMMIT")?;
        await_older_transactions(link)?;
        if !begin_alone(link)? {
            return link.run("COMMIT");
        }
        refuse_obstacles(link)?;
    }
    migration::to_format_2(link, include_str!("2.sql"))?;
    link.run(include_str!("2-functions.sql"))?;
    finish(link)
}

/// From format 2.
fn finish(link: &mut Link) -> Result<()> {
    link.run(include_str!("3.sql"))?;
    link.run(&format!("UPDATE properties SET value = {FORMAT} WHERE name = 'format'; COMMIT"))
}

/// Begins a transaction that no other migration runs beside, and gives the format, which one may have changed.
fn begin(link: &mut Link) -> Result<Option<i64>> {
    link.run(&format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0;
         SET LOCAL search_path = workrole, pg_temp; SET LOCAL idle_in_transaction_session_timeout = '10s';
         SELECT pg_advisory_xact_lock({LOCK})"
    ))?;
    let found = format(link)?;
    if matches!(found, Some(1 | 2)) {
        // Or what an administrator's command creates would be out of the hosts' reach.
        link.run(
            "SELECT set_config('role', pg_get_userbyid(relowner), true) FROM pg_class WHERE oid = 'jobs'::regclass",
        )?;
    }
    Ok(found)
}

/// Like `begin`, with the tables locked. False if another process has migrated meanwhile.
fn begin_alone(link: &mut Link) -> Result<bool> {
    let started = Instant::now();
    while begin(link)? == Some(1) {
        // The first lock only has autovacuum give way. Every enqueue queues behind the second, so its wait is short. To
        // wait for the third would be a deadlock with a transaction that has read a table, and then enqueues.
        let tables = "jobs, counts, replies, workflows, history, mail, schedules, permits";
        match link.run(&format!(
            "SET LOCAL lock_timeout = '3s'; LOCK meta, {tables} IN SHARE UPDATE EXCLUSIVE MODE; LOCK meta; LOCK {tables} NOWAIT"
        )) {
            Err(error) if error.kind() == ErrorKind::Busy => link.run("ROLLBACK")?,
            locked => return locked.map(|()| true),
        }
        let wait = "the upgrade of the store waits for an open transaction that has used the schema workrole";
        if started.elapsed() > PATIENCE {
            return Err(Error::new(ErrorKind::Busy, format!("{wait}; end that, and try again")));
        }
        tracing::warn!("{wait}");
        std::thread::sleep(Duration::from_secs(2));
    }
    Ok(false)
}

/// One that began before `enqueue` was replaced may still call its old body, which format 2 would refuse.
fn await_older_transactions(link: &mut Link) -> Result<()> {
    // Autovacuum has no user, and other migrations are known by their lock.
    let open = format!(
        "FROM pg_locks JOIN pg_stat_activity USING (pid)
         WHERE locktype = 'virtualxid' AND datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL
         AND pid NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND pid IS NOT NULL
                         AND classid::bigint << 32 | objid::bigint = {LOCK})"
    );
    let (older, started) = (link.value(&format!("SELECT string_agg(virtualxid, ',') {open}"))?, Instant::now());
    let left = format!(
        "SELECT string_agg(DISTINCT pid::text, ', ') {open} AND virtualxid = ANY(string_to_array('{older}', ','))"
    );
    for round in 1.. {
        let pids = link.value(&left)?;
        if pids.is_empty() {
            break;
        }
        let wait =
            format!("the upgrade of the store waits for the open transactions of these server processes: {pids}");
        if started.elapsed() > PATIENCE {
            return Err(Error::new(ErrorKind::Busy, format!("{wait}; end them, and try again")));
        }
        if round == 50 {
            tracing::warn!("{wait}");
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// What a user has attached to `jobs`. To drop a policy and keep the grants would show rows that it has hidden.
const ATTACHED: &str = "
    SELECT string_agg(name, ', ' ORDER BY name) FROM (
        SELECT pg_describe_object(classid, objid, 0) AS name FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = 'jobs'::regclass
            AND classid IN ('pg_rewrite'::regclass, 'pg_policy'::regclass, 'pg_trigger'::regclass)
        UNION SELECT pg_describe_object(tableoid, oid, 0) FROM pg_constraint WHERE confrelid = 'jobs'::regclass
        UNION SELECT 'row-level security' FROM pg_class WHERE oid = 'jobs'::regclass AND relrowsecurity) attached";

fn refuse_obstacles(link: &mut Link) -> Result<()> {
    migration::refuse_attached(link, ATTACHED)?;
    migration::refuse_live_hosts(link, 1, CLOCK, "string_agg")
}

/// `None` if there is no schema, and 0 if it is empty.
fn format(link: &mut Link) -> Result<Option<i64>> {
    let found = link.script(
        "SELECT current_setting('server_encoding'), count(n.oid) > 0, count(c.oid) > 0,
                count(*) FILTER (WHERE c.relname IN ('meta', 'job_ids')) = 2,
                count(*) FILTER (WHERE c.relname = 'properties') > 0
         FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid WHERE n.nspname = 'workrole'",
    )?;
    let foreign = || Error::config("the schema \"workrole\" holds another program's tables; use another database");
    match found.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [encoding, ..] if !["UTF8", "SQL_ASCII"].contains(&encoding) => Err(Error::config(format!(
            "the database's encoding is {encoding}, which cannot hold every payload; create one with ENCODING 'UTF8'"
        ))),
        [_, "f", ..] => Ok(None),
        [_, _, "f", ..] => Ok(Some(0)),
        [.., "t", is_later] => {
            let stored = link.script("SELECT value FROM workrole.meta WHERE name = 'format'")?.pop();
            match stored
                .map_or_else(|| restore_rows(link, is_later == "t"), |format| Ok(format.parse().unwrap_or(0)))?
            {
                found @ 1.. => check_format(found).map(|()| Some(found)),
                _ => Err(foreign()),
            }
        }
        _ => Err(foreign()),
    }
}

/// A dump of the schema alone leaves out the rows that every store has. Gives the format.
fn restore_rows(link: &mut Link, is_after_format_1: bool) -> Result<i64> {
    let found = if is_after_format_1 { link.number("SELECT workrole.format_of_schema()")? } else { 1 };
    check_format(found)?;
    let (table, more) =
        if is_after_format_1 { ("properties", ", ('tidied_at', 0), ('last_format_1_job', 0)") } else { ("meta", "") };
    let rows = format!("('format', {found}), ('clock_offset', 0){more}");
    link.run(&format!("INSERT INTO workrole.{table} VALUES {rows} ON CONFLICT DO NOTHING")).map(|()| found)
}

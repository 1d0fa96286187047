//! The PostgreSQL driver: the schema `workrole` in a database that any number of machines share.
//!
//! Nothing relies on the session, so that a pooler may hand each transaction to another server process.

mod batches;
mod connect;
mod link;
mod listen;
mod migrate;
mod tls;
mod url;

use std::time::{Duration, Instant};

use tokio_postgres::{
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};
use workrole_plugin::{__private::protocol, JobId};

use super::{
    driver::{
        Batch, COUNTS, Counts, Cursors, Driver, FORMAT, Insert, LOCK_WAIT, Move, Take, Translations, Which,
        check_format, token,
    },
    notifier::{Wake, random_id},
    row::{Cell, FromRow, Param, Row, params, to_json},
    types::{Heartbeat, HeartbeatReply, Swept},
};
use crate::{Error, ErrorKind, Result};
use batches::arrays;
use link::{Link, PROMPT, Value};
pub(super) use listen::watch;
pub(super) use url::Url;
#[cfg(any(test, fuzzing))]
pub(crate) use url::check_url;

/// The limits for one statement. A search may read every job, and holds up no other process meanwhile.
const WRITE: Duration = Duration::from_secs(20);
const READ: Duration = Duration::from_secs(60);

/// A lone job of up to this size is enqueued in one round trip, on a connection that has answered this recently.
const SCRIPT_BYTES: usize = 16 << 10;
const FRESH: Duration = Duration::from_secs(1);

/// What every transaction starts with.
///
/// The idle limit frees the rows of a host that froze. The planner is kept to indexes, because a queue's statistics are
/// always stale; bitmap scans would also never mark dead entries as such. Durability is raised, and never lowered.
const SETTINGS: &str = "
    SET LOCAL search_path = workrole, pg_temp; SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off;
    SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL max_parallel_workers_per_gather = 0;
    SELECT CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";
const STORED_FORMAT: &str = "(SELECT value FROM properties WHERE name = 'format')";

/// The process with the oldest snapshot, if dead rows have piled up.
const OLDEST: &str = "
    SELECT pid, CAST(coalesce(backend_xmin, backend_xid) AS TEXT) FROM pg_stat_activity
    WHERE pg_stat_get_dead_tuples('waiting'::regclass) + pg_stat_get_dead_tuples('running'::regclass) > 50000
        AND coalesce(datname = current_database(), true) AND usesysid IS NOT NULL
        AND pid <> pg_backend_pid() AND coalesce(backend_xmin, backend_xid) IS NOT NULL
    ORDER BY greatest(age(backend_xmin), age(backend_xid)) DESC, pid LIMIT 1";
/// How long a snapshot must stay the oldest to be blamed.
const OLD: Duration = Duration::from_secs(10);

pub(super) struct Postgres {
    link: Link,
    /// Signs notifications, so that the store which sent one is not woken twice.
    notifier: i64,
    translations: Translations,
    lock_wait: Duration,
    cursors: Cursors,
    /// When the server last answered the start of a transaction.
    answered_at: Instant,
    /// The oldest snapshot's process and horizon, and when it was first seen.
    oldest: Option<((i64, String), Instant)>,
}

impl Postgres {
    pub fn open(url: &str, notifier: i64) -> Result<Self> {
        let url = Url::parse(url)?;
        let mut link = Link::open(&url, drop)?;
        migrate::migrate(&mut link).map_err(|error| error.reworded(format!("{url}: {error}")))?;
        Ok(Self {
            link,
            notifier,
            translations: Translations::default(),
            lock_wait: LOCK_WAIT,
            cursors: Cursors::default(),
            answered_at: Instant::now(),
            oldest: None,
        })
    }

    fn opening(&self, writes: bool) -> String {
        let (mode, lock, limit) = match writes {
            true => ("READ COMMITTED READ WRITE", self.lock_wait.as_millis(), WRITE.as_millis()),
            false => ("REPEATABLE READ READ ONLY", 5000, READ.as_millis()),
        };
        format!(
            "BEGIN ISOLATION LEVEL {mode}; SET LOCAL lock_timeout = {lock}; SET LOCAL statement_timeout = {limit}; {SETTINGS}"
        )
    }

    fn closing(&self, wake: Wake) -> String {
        if !wake.any() {
            return "COMMIT".into();
        }
        // Inside the transaction, NOTIFY would hold a lock on the whole server while the commit is synced.
        let (jobs, replies) = (if wake.jobs { "jobs" } else { "" }, if wake.replies { "replies" } else { "" });
        format!("COMMIT; NOTIFY workrole, '{jobs} {replies} {}'", self.notifier)
    }

    /// Sends a script whose last row holds the format, the server's process and then numbers, and gives those.
    fn checked<const N: usize>(&mut self, script: &str) -> Result<[i64; N]> {
        self.link.wire.limit = PROMPT;
        let row = self.link.script(script)?;
        self.answered_at = Instant::now();
        self.link.backend.take_if(|backend| Some(&*backend) != row.get(1));
        let damaged = || Error::failed("the table workrole.properties has lost its format or clock_offset; restore it");
        let number = |text: &String| text.parse::<i64>().map_err(|_| damaged());
        check_format(number(row.first().ok_or_else(damaged)?)?)?;
        row.iter().skip(2).map(number).collect::<Result<Vec<_>>>()?.try_into().map_err(|_| damaged())
    }

    /// Sums the rows of `counts` that no other host is summing.
    fn fold_counts(&mut self) -> Result<u64> {
        let sums = COUNTS.map(|column| format!("sum({column})")).join(", ");
        let sql = format!(
            "WITH folded AS (DELETE FROM counts WHERE ctid = ANY(ARRAY(
                 SELECT ctid FROM counts WHERE queue = ANY(ARRAY(SELECT queue FROM counts GROUP BY 1 HAVING count(*) > 1))
                 LIMIT 50000 FOR UPDATE SKIP LOCKED)) RETURNING *)
             INSERT INTO counts SELECT queue, {sums} FROM folded GROUP BY queue"
        );
        self.link.execute(&sql, &[])
    }
}

fn values<'a>(params: &'a [Param]) -> Vec<Value<'a>> {
    let value = |param: &'a Param| -> Value<'a> {
        match param {
            Param::Int(value) => (value, Type::INT8),
            Param::Text(value) => (value, Type::TEXT),
            Param::Bytes(value) => (value, Type::BYTEA),
            Param::Ints(values) => (values, Type::INT8_ARRAY),
        }
    };
    params.iter().map(value).collect()
}

fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

fn rows(rows: Vec<tokio_postgres::Row>) -> Result<Vec<Row>> {
    rows.iter().map(|row| (0..row.len()).map(|at| cell(row, at)).collect::<Result<_>>().map(Row::new)).collect()
}

fn cell(row: &tokio_postgres::Row, at: usize) -> Result<Cell> {
    let cell = match *row.columns()[at].type_() {
        Type::INT8 => row.try_get(at).map(|value: Option<_>| value.map(Cell::Int)),
        Type::INT4 => row.try_get(at).map(|value: Option<i32>| value.map(|value| Cell::Int(value.into()))),
        Type::BYTEA => row.try_get(at).map(|value: Option<_>| value.map(Cell::Bytes)),
        _ => row.try_get(at).map(|value: Option<_>| value.map(Cell::Text)),
    };
    Ok(cell.map_err(|error| Error::failed(format!("PostgreSQL: {}", link::explain(&error))))?.unwrap_or(Cell::Null))
}

impl Driver for Postgres {
    fn begin(&mut self, writes: bool) -> Result<i64> {
        let [now] =
            self.checked(&format!("{}; SELECT {STORED_FORMAT}, pg_backend_pid(), clock()", self.opening(writes)))?;
        self.link.wire.limit = if writes { WRITE } else { READ };
        Ok(now)
    }

    fn set_lock_wait(&mut self, wait: Duration) {
        self.lock_wait = wait;
    }

    fn clock(&mut self, begun: i64) -> Result<i64> {
        self.query("SELECT clock()", &[])?.pop().map_or(Ok(begun), |mut row| row.get())
    }

    /// The host holds its row for no longer than the server takes, even if it freezes.
    fn heartbeat(&mut self, beat: &Heartbeat) -> Option<Result<HeartbeatReply>> {
        let (owner, state) = (beat.owner, beat.state.as_str());
        let report = beat.report.as_ref().map_or("report".into(), |report| literal(&to_json(report)));
        let is_ours = format!("{STORED_FORMAT} = {}", FORMAT);
        let join = beat.join.as_ref().map_or(String::new(), |(name, lease)| {
            format!(
                "INSERT INTO hosts (id, name, live, state, lease, started_at, beat_at)
                 SELECT {owner}, {}, 1, 'starting', {lease}, clock(), clock() WHERE {is_ours} ON CONFLICT DO NOTHING;",
                literal(name)
            )
        });
        let script = format!(
            "{}; {join} WITH renewed AS (
                 UPDATE hosts SET beat_at = clock(), state = '{state}', report = {report}
                 WHERE id = {owner} AND live = 1 AND {is_ours} RETURNING beat_at)
             SELECT {STORED_FORMAT}, pg_backend_pid(), coalesce(max(beat_at), clock()), count(*) FROM renewed; COMMIT",
            self.opening(true)
        );
        Some(self.checked(&script).map(|[now, renewed]| HeartbeatReply { now, lost: renewed == 0 }))
    }

    fn enqueue(&mut self, job: &protocol::Job) -> Option<Result<JobId>> {
        // A connection that has died while it was idle must be found out by something that can be tried again.
        let is_plain = job.options.is_none() && job.payload.get().len() <= SCRIPT_BYTES;
        if !is_plain || self.answered_at.elapsed() > FRESH || self.link.has_closed() {
            return None;
        }
        let (queue, payload) = (literal(&job.queue), literal(job.payload.get()));
        let due = job.at.map_or_else(|| format!("clock + {}", job.delay), |at| at.to_string());
        let script = format!(
            "{}; SELECT format, pg_backend_pid(),
                 CASE format WHEN {FORMAT} THEN add_job(nextval('job_ids'), {queue}, {payload}, {}, clock, {due}, {}) END
             FROM {STORED_FORMAT} stored (format), clock() clock; {}",
            self.opening(true),
            job.priority,
            job.at.is_none(),
            self.closing(Wake::JOBS)
        );
        let uncertain = |error: Error| {
            if error.kind() == ErrorKind::Store { Error::new(ErrorKind::Uncertain, error) } else { error }
        };
        Some(self.checked(&script).map(|[id]| id).map_err(uncertain))
    }

    fn commit(&mut self, counts: &Counts, wake: Wake) -> Result<()> {
        let row = |(queue, counts): (&String, &[i64; COUNTS.len()])| {
            format!("({}, {})", literal(queue), counts.map(|count| count.to_string()).join(", "))
        };
        let mut sql = String::new();
        if !counts.is_empty() {
            let rows = counts.iter().map(row).collect::<Vec<_>>().join(", ");
            sql = format!("SET LOCAL lock_timeout = 0; INSERT INTO counts VALUES {rows}; ");
        }
        sql += &self.closing(wake);
        self.link.script(&sql).map(drop).map_err(|error| Error::new(ErrorKind::Uncertain, error))
    }

    fn rollback(&mut self) -> bool {
        self.link.wire.limit = PROMPT;
        !self.link.wire.broken && self.link.script("ROLLBACK").is_ok()
    }

    fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>> {
        rows(self.link.query(&self.translations.get(sql, |sql| sql), &values(params))?)
    }

    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64> {
        self.link.execute(&self.translations.get(sql, |sql| sql), &values(params))
    }

    fn query_each(&mut self, sql: &str, batch: Batch, most: usize) -> Result<Vec<Row>> {
        let (sql, mut found) = (self.translations.get(sql, |sql| batches::query_each(sql, batch.width)), Vec::new());
        for (_, columns) in batches::columns(batch) {
            let left = i64::try_from(most - found.len()).unwrap_or(i64::MAX);
            let values = [arrays(&columns), vec![(&left, Type::INT8)]].concat();
            found.extend(rows(self.link.query(&sql, &values)?)?);
        }
        Ok(found)
    }

    fn execute_each(&mut self, sql: &str, batch: Batch) -> Result<()> {
        let sql = self.translations.get(sql, |sql| batches::execute_each(sql, batch.width));
        batches::columns(batch).iter().try_for_each(|(_, columns)| self.link.execute(&sql, &arrays(columns)).map(drop))
    }

    fn move_each(&mut self, how: &Move, batch: Batch) -> Result<Vec<bool>> {
        let sql = self.translations.get(&batches::move_each(how), |sql| batches::execute_each(sql, batch.width));
        let mut moved = Vec::new();
        for (count, columns) in batches::columns(batch) {
            let first = moved.len();
            moved.resize(first + count, false);
            for place in self.link.query(&sql, &arrays(&columns))?[0].get::<_, Vec<i64>>(0) {
                moved[first + place as usize - 1] = true;
            }
        }
        Ok(moved)
    }

    fn insert(&mut self, jobs: &[Insert], now: i64) -> Result<Vec<JobId>> {
        batches::insert(&mut self.link, jobs, now)
    }

    fn claim(&mut self, take: &Take, now: i64) -> Result<Vec<Row>> {
        let token = token(now, random_id());
        match take.which {
            Which::Next(most, stretches) => {
                let [top, bottom, floor] = [0, 1, 2].map(|at| Vec::from_iter(stretches.iter().map(|it| it[at])));
                self.query(
                    &batches::claim_next(),
                    params![take.queue, take.owner, now, token, most as i64, &top, &bottom, &floor],
                )
            }
            Which::Chosen(ids) => self.query(&batches::claim_chosen(), params![ids, take.owner, now, token]),
        }
    }

    fn try_lock(&mut self, name: &str) -> Result<bool> {
        // The first half of the key is "work", which keeps it apart from an application's.
        let sql = "SELECT 1 WHERE pg_try_advisory_xact_lock(2003792491, hashtext($1))";
        Ok(!self.query(sql, params![name])?.is_empty())
    }

    fn cursors(&mut self) -> Option<&mut Cursors> {
        Some(&mut self.cursors)
    }

    fn maintain(&mut self) -> Result<Swept> {
        self.fold_counts()?;
        let oldest = self.query(OLDEST, &[])?.pop().map(|mut row| FromRow::from_row(&mut row)).transpose()?;
        let known = self.oldest.take().filter(|(known, _)| Some(known) == oldest.as_ref());
        self.oldest = known.or(oldest.map(|oldest| (oldest, Instant::now())));
        let warn = |((pid, _), _): &((i64, String), Instant)| {
            format!(
                "PostgreSQL process {pid} holds an old snapshot, so vacuum cannot clear finished claims and the \
                 tables grow; end its transaction"
            )
        };
        let warnings: Vec<_> = self.oldest.iter().filter(|(_, since)| since.elapsed() > OLD).map(warn).collect();
        Ok(Swept { is_pinned: !warnings.is_empty(), warnings, ..Swept::default() })
    }

    fn last_id(&mut self) -> Result<JobId> {
        let sql = "SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM job_ids";
        self.query(sql, &[])?.pop().map_or(Ok(0), |mut row| row.get())
    }

    fn skip_ids(&mut self, last: JobId) -> Result<()> {
        self.query("SELECT setval('job_ids', $1) FROM job_ids WHERE last_value <= $1", &[last.into()]).map(drop)
    }

    fn load(&mut self, table: &str, rows: &[Vec<Param>]) -> Result<()> {
        let Link { client, wire, .. } = &mut self.link;
        let columns = wire.wait(client.prepare(&format!("SELECT * FROM {table}")))?;
        let types: Vec<_> = columns.columns().iter().map(|column| column.type_().clone()).collect();
        wire.wait(async {
            let sink = client.copy_in(&format!("COPY {table} FROM STDIN (FORMAT binary)")).await?;
            let mut writer = std::pin::pin!(BinaryCopyInWriter::new(sink, &types));
            for row in rows {
                let typed = |((param, (value, _)), kind)| -> &(dyn ToSql + Sync) {
                    match (param, kind) {
                        (&Param::Int(None), &Type::TEXT) => &None::<&str>,
                        _ => value,
                    }
                };
                writer.as_mut().write_raw(row.iter().zip(values(row)).zip(&types).map(typed)).await?;
            }
            writer.finish().await.map(drop)
        })?;
        if ["turns", "batch_changes"].contains(&table) {
            self.query(&format!("SELECT setval('{table}_id_seq', greatest(max(id), 1)) FROM {table}"), &[])?;
        }
        Ok(())
    }
}

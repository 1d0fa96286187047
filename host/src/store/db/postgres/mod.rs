//! The PostgreSQL driver: a schema in a database that any number of machines share.
//!
//! Nothing relies on the session, so that a pooler may hand each transaction to another server process.

mod connect;
mod link;
mod listen;
mod statements;
mod tls;
mod url;
mod vacuum;
mod values;

use std::time::{Duration, Instant};

use tokio_postgres::{
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};
use workrole_plugin::{Enqueued, JobId};

use super::{
    Access, CLAIM_BYTES, Driver, FORMAT, NewJob, Param, ParamRows, Rows, Spans, Sql, Statements, Wake, params,
    sealing::StoredJob,
};
use crate::{
    Error, ErrorKind, Result,
    store::types::{Heartbeat, HeartbeatReply, Swept},
};
pub(in crate::store) use link::Link;
use link::{PROMPT, Step};
pub(super) use listen::watch;
pub(in crate::store) use url::Url;
#[cfg(any(test, fuzzing))]
pub(crate) use url::check_url;
use vacuum::Vacuum;
use values::Encoded;

/// The present format, in the order in which it is created.
pub(in crate::store) const SCHEMA: &str = concat!(
    include_str!("schema.sql"),
    include_str!("enqueue.sql"),
    include_str!("checks.sql"),
    include_str!("applications.sql"),
    include_str!("autoscaling.sql")
);

/// The limits for one round trip. A search may read every job, and holds up no other process meanwhile.
const WRITE: Duration = Duration::from_secs(20);
const READ: Duration = Duration::from_secs(60);
/// A connection that has answered this recently is trusted with a whole transaction at once.
const FRESH: Duration = Duration::from_secs(1);
/// Statements are held until they have this many bytes, or are this many.
const MOST_HELD_BYTES: usize = 8 << 20;
const MOST_STEPS: usize = 5000;
/// How long a snapshot must stay the oldest to be blamed.
const OLD: Duration = Duration::from_secs(10);

/// What every transaction starts with.
///
/// The idle limit frees the rows of a host that froze. The planner is kept to indexes, because a queue's statistics are
/// always stale; bitmap scans would also never mark dead entries as such. Durability is raised, and never lowered.
const SETTINGS: &str = "
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off;
    SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL max_parallel_workers_per_gather = 0;
    SELECT CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";

pub(in crate::store) struct Postgres {
    link: Link,
    /// It needs no escaping. The store's notifications have a channel of this name.
    schema: String,
    /// Signs notifications, so that the store which sent one is not woken twice.
    notifier: i64,
    /// What goes with the next round trip.
    held: Vec<Step>,
    held_bytes: usize,
    /// When the server last answered the start of a transaction.
    answered_at: Instant,
    known_keys: Option<String>,
    oldest: Option<Snapshot>,
    vacuum: Vacuum,
}

struct Snapshot {
    process: i64,
    horizon: String,
    first_seen: Instant,
}

impl Postgres {
    /// The schema has the present format.
    pub fn new(link: Link, url: Url, schema: &str, notifier: i64) -> Self {
        Self {
            link,
            schema: schema.into(),
            notifier,
            held: Vec::new(),
            held_bytes: 0,
            answered_at: Instant::now(),
            known_keys: None,
            oldest: None,
            vacuum: Vacuum::new(url),
        }
    }

    /// Its last row has the server's process, the clock, and the keys that the store knows.
    fn opening(&self, access: Access) -> String {
        let (mode, lock_wait, limit) = match access {
            Access::Write { lock_wait } => ("READ COMMITTED READ WRITE", lock_wait, WRITE),
            Access::Read => ("REPEATABLE READ READ ONLY", Duration::from_secs(5), READ),
        };
        format!(
            "BEGIN ISOLATION LEVEL {mode}; SET LOCAL search_path = \"{}\", pg_temp; SET LOCAL lock_timeout = {};
             SET LOCAL statement_timeout = {}; {SETTINGS}; SELECT pg_backend_pid(), require_format({FORMAT}), encryption_keys()",
            self.schema,
            lock_wait.as_millis(),
            limit.as_millis()
        )
    }

    fn closing(&self, wake: Wake) -> String {
        if !wake.any() {
            return "COMMIT".into();
        }
        // Inside the transaction, NOTIFY would hold a lock on the whole server while the commit is synced.
        let jobs = if wake.jobs { "jobs" } else { "" };
        let replies = if wake.replies { "replies" } else { "" };
        let streams = if wake.streams { "streams" } else { "" };
        format!("COMMIT; NOTIFY \"{}\", '{jobs} {replies} {streams} {}'", self.schema, self.notifier)
    }

    fn hold(&mut self, text: &'static str, values: Vec<Encoded>) -> Result<()> {
        self.held_bytes += values.iter().map(Encoded::size).sum::<usize>();
        self.held.push(Step::Statement(text, values));
        if self.held_bytes >= MOST_HELD_BYTES || self.held.len() >= MOST_STEPS { self.flush() } else { Ok(()) }
    }

    fn take_held(&mut self) -> Vec<Step> {
        self.held_bytes = 0;
        std::mem::take(&mut self.held)
    }

    /// Sends what is held and then the queries, and gives the rows of each of these.
    fn ask_each(&mut self, queries: impl IntoIterator<Item = Step>) -> Result<Vec<Vec<tokio_postgres::Row>>> {
        let mut steps = self.take_held();
        let held = steps.len();
        steps.extend(queries);
        Ok(self.link.send(&steps).map_err(|failure| failure.error)?.split_off(held))
    }

    fn ask(&mut self, queries: impl IntoIterator<Item = Step>) -> Result<Vec<tokio_postgres::Row>> {
        Ok(self.ask_each(queries)?.into_iter().flatten().collect())
    }

    fn ask_one(&mut self, text: &'static str, values: Vec<Encoded>) -> Result<Rows> {
        decoded(&self.ask([Step::Statement(text, values)])?)
    }

    /// Sends what is held with the commit, and gives the rows of the last statement.
    fn close(&mut self, wake: Wake) -> Result<Vec<tokio_postgres::Row>> {
        let mut steps = self.take_held();
        let commit = steps.len();
        steps.push(Step::Script(self.closing(wake)));
        match self.link.send(&steps) {
            Ok(answers) => Ok(answers.into_iter().nth_back(1).unwrap_or_default()),
            // After an error, the commit only rolls back.
            Err(failure) if failure.refused.is_some_and(|place| place < commit) => Err(failure.error),
            Err(failure) => Err(Error::new(ErrorKind::Uncertain, failure.error)),
        }
    }

    fn enqueue_piece(&self, jobs: &[&[Param]], now: Option<i64>, known_keys: Option<&str>) -> Step {
        let mut values = vec![Encoded::of(&now.into())];
        values.extend(Encoded::columns(jobs));
        values.push(Encoded::of(&known_keys.into()));
        Step::Statement(statements::ENQUEUE, values)
    }

    fn warn_of_old_snapshot(&mut self) -> Result<Option<String>> {
        let oldest = self.ask_one(statements::OLDEST_SNAPSHOT, Vec::new())?.decode(|row| {
            Ok(Snapshot { process: row.get("pid")?, horizon: row.get("horizon")?, first_seen: Instant::now() })
        });
        self.oldest = match (self.oldest.take(), oldest?.pop()) {
            (Some(known), Some(found)) if (known.process, &known.horizon) == (found.process, &found.horizon) => {
                Some(known)
            }
            (_, found) => found,
        };
        let old = self.oldest.as_ref().filter(|oldest| oldest.first_seen.elapsed() > OLD);
        Ok(old.map(|Snapshot { process, .. }| {
            format!(
                "PostgreSQL process {process} holds an old snapshot, so vacuum cannot clear finished claims and the \
                 tables grow; end its transaction"
            )
        }))
    }

    fn number(&mut self, text: &'static str, params: &[Param]) -> Result<i64> {
        let rows = self.ask_one(text, params.iter().map(Encoded::of).collect())?;
        Ok(rows.decode(|row| row.get("number"))?.pop().unwrap_or(0))
    }
}

fn decoded(rows: &[tokio_postgres::Row]) -> Result<Rows> {
    let mut found = Rows::default();
    values::append(&mut found, rows).map(|()| found)
}

/// For `ENQUEUE`.
fn job_params<'a>(StoredJob { new, payload, meta }: &'a StoredJob) -> [Param<'a>; 18] {
    let NewJob { job, batch, links } = new;
    params![
        job.priority,
        job.delay,
        job.at,
        new.expires(),
        new.keep_key(),
        *batch,
        links.max_attempts,
        links.caller,
        links.workflow,
        links.erased_with,
        job.options().replace,
        &job.queue,
        new.group(),
        &job.key,
        links.compensated,
        meta,
        &**payload,
        new.keep_always()
    ]
}

/// `ENQUEUE` gives one row, since sending a row costs the server a third of what writing one does.
fn enqueued(rows: &[tokio_postgres::Row]) -> Result<Vec<Enqueued>> {
    let mut all = Vec::new();
    for row in rows {
        let ids: Vec<JobId> = row.try_get("ids").map_err(values::unreadable)?;
        let created: Vec<bool> = row.try_get("created").map_err(values::unreadable)?;
        all.extend(ids.into_iter().zip(created).map(|(id, created)| Enqueued::new(id, created)));
    }
    Ok(all)
}

impl Driver for Postgres {
    fn begin(&mut self, access: Access) -> Result<i64> {
        self.link.wire.limit = PROMPT;
        let row = self.link.script(&self.opening(access))?;
        self.answered_at = Instant::now();
        self.link.backend.take_if(|backend| Some(&*backend) != row.first());
        self.link.wire.limit = if matches!(access, Access::Read) { READ } else { WRITE };
        self.known_keys = row.get(2).filter(|keys| !keys.is_empty()).cloned();
        row.get(1).and_then(|now| now.parse().ok()).ok_or_else(|| Error::failed("the store's clock gives no time"))
    }

    fn known_keys(&self) -> Option<&str> {
        self.known_keys.as_deref()
    }

    fn flush(&mut self) -> Result<()> {
        self.ask([]).map(drop)
    }

    fn commit(&mut self, wake: Wake) -> Result<()> {
        self.close(wake).map(drop)
    }

    fn rollback(&mut self) -> bool {
        self.take_held();
        self.link.wire.limit = PROMPT;
        !self.link.wire.broken && self.link.script("ROLLBACK").is_ok()
    }

    fn query(&mut self, sql: Sql, rows: &mut dyn Iterator<Item = &[Param]>) -> Result<Rows> {
        let mut found = Rows::default();
        for rows in Vec::from_iter(rows).chunks(MOST_STEPS) {
            let steps = rows.iter().map(|row| Step::Statement(sql.locking_text, row.iter().map(Encoded::of).collect()));
            values::append(&mut found, &self.ask(steps)?)?;
        }
        Ok(found)
    }

    fn query_several(&mut self, queries: &[(Sql, &[Param])]) -> Result<Vec<Rows>> {
        let steps =
            queries.iter().map(|(sql, row)| Step::Statement(sql.locking_text, row.iter().map(Encoded::of).collect()));
        self.ask_each(steps)?.iter().map(|rows| decoded(rows)).collect()
    }

    fn execute(&mut self, sql: Sql, rows: &mut dyn Iterator<Item = &[Param]>) -> Result<()> {
        for row in rows {
            self.hold(sql.text, row.iter().map(Encoded::of).collect())?;
        }
        Ok(())
    }

    fn statements(&self) -> &'static Statements {
        &statements::STATEMENTS
    }

    fn query_bulk(&mut self, text: &'static str, rows: ParamRows, most: usize) -> Result<Rows> {
        let mut found = Rows::default();
        for piece in values::pieces(&Vec::from_iter(rows.iter())) {
            if found.len() < most {
                values::append(&mut found, &self.ask([Step::Statement(text, Encoded::columns(piece))])?)?;
            }
        }
        Ok(found)
    }

    fn execute_bulk(&mut self, text: &'static str, rows: ParamRows) -> Result<()> {
        values::pieces(&Vec::from_iter(rows.iter())).try_for_each(|piece| self.hold(text, Encoded::columns(piece)))
    }

    fn enqueue(&mut self, jobs: &[StoredJob], now: i64) -> Result<Vec<Enqueued>> {
        let rows = Vec::from_iter(jobs.iter().map(job_params));
        let mut all = Vec::with_capacity(jobs.len());
        for piece in values::pieces(&Vec::from_iter(ParamRows::new(&rows).iter())) {
            let step = self.enqueue_piece(piece, Some(now), None);
            all.extend(enqueued(&self.ask([step])?)?);
        }
        Ok(all)
    }

    fn take_ready(&mut self, Spans { queue, spans, most, yields_to_groups }: Spans) -> Result<Rows> {
        let spans = Vec::from_iter(spans.iter().map(|span| {
            let most = span.most.min(most);
            params![span.group, span.highest_priority, span.lowest_priority, span.first_job, span.last_job, most]
        }));
        let mut values = Vec::from(params![queue, most, CLAIM_BYTES, yields_to_groups].map(|it| Encoded::of(&it)));
        values.extend(Encoded::columns(&Vec::from_iter(ParamRows::new(&spans).iter())));
        self.ask_one(statements::TAKE_READY, values)
    }

    fn commit_heartbeat(&mut self, beat: &Heartbeat, report: Option<&str>) -> Result<HeartbeatReply> {
        let name = beat.join.as_ref().map(|join| join.name.as_str());
        let lease = beat.join.as_ref().map(|join| join.lease);
        let values = params![beat.owner, beat.state.as_str(), report, name, lease].map(|it| Encoded::of(&it));
        self.held =
            vec![Step::Script(self.opening(Access::WRITE)), Step::Statement(statements::HEARTBEAT, values.into())];
        self.link.wire.limit = PROMPT;
        let reply = decoded(&self.close(Wake::default())?)?
            .decode(|row| Ok(HeartbeatReply { now: row.get("now")?, lost: row.get::<i64>("beats")? == 0 }))?;
        reply.first().copied().ok_or_else(|| Error::failed("the store gives no answer to a heartbeat"))
    }

    fn commit_enqueue(&mut self, job: &StoredJob, known_keys: Option<&str>) -> Result<Option<Enqueued>> {
        // A connection that has died while it was idle must be found out by something that can be tried again.
        if self.answered_at.elapsed() >= FRESH || self.link.has_closed() {
            return Ok(None);
        }
        let step = self.enqueue_piece(&[&job_params(job)], None, known_keys);
        self.held = vec![Step::Script(self.opening(Access::WRITE)), step];
        self.link.wire.limit = WRITE;
        let rows = self.close(Wake::JOBS)?;
        self.answered_at = Instant::now();
        Ok(enqueued(&rows)?.pop())
    }

    fn clock(&mut self) -> Result<i64> {
        self.number("SELECT clock() AS number", &[])
    }

    fn try_lock(&mut self, name: &str) -> Result<bool> {
        // The first half of the key keeps it apart from an application's, and from those of other stores.
        let text =
            "SELECT pg_try_advisory_xact_lock(hashtext('workrole ' || current_schema()), hashtext($1))::int AS number";
        Ok(self.number(text, &params![name])? == 1)
    }

    fn other_transactions(&mut self) -> Result<Vec<(i64, String)>> {
        self.ask_one(statements::OTHER_TRANSACTIONS, Vec::new())?.decode(|row| Ok((row.get("pid")?, row.get("id")?)))
    }

    fn maintain(&mut self) -> Result<Swept> {
        self.hold(statements::FOLD_COUNTS, Vec::new())?;
        let warning = self.warn_of_old_snapshot()?;
        if warning.is_none() && self.vacuum.is_due() {
            let tables = self.ask_one(vacuum::BLOATED, Vec::new())?.decode(|row| row.get("name"))?;
            self.vacuum.start(&self.schema, &tables);
        }
        Ok(Swept { is_pinned: warning.is_some(), warnings: Vec::from_iter(warning), ..Swept::default() })
    }

    /// Only a vacuum can.
    fn scrub(&mut self) {}

    fn last_id(&mut self) -> Result<JobId> {
        self.number("SELECT CASE WHEN is_called THEN last_value ELSE 0 END AS number FROM job_ids", &[])
    }

    fn skip_ids(&mut self, last: JobId) -> Result<()> {
        self.hold(
            "SELECT setval('job_ids', $1) FROM job_ids WHERE last_value < $1 OR NOT is_called AND $1 > 0",
            vec![Encoded::of(&last.into())],
        )
    }

    fn query_text(&mut self, text: &str, params: &[Param]) -> Result<Rows> {
        self.flush()?;
        let values = Vec::from_iter(params.iter().map(Encoded::of));
        let typed = Vec::from_iter(values.iter().map(|value| (value as &(dyn ToSql + Sync), value.kind.clone())));
        decoded(&self.link.wire.wait(self.link.client.query_typed(text, &typed))?)
    }

    #[cfg(test)]
    fn validate(&mut self, text: &str) -> Result<()> {
        self.link.wire.wait(self.link.client.prepare(text)).map(drop)
    }

    fn load(&mut self, table: &str, rows: &Rows) -> Result<()> {
        self.flush()?;
        let columns = rows.columns.join(", ");
        let Link { client, wire, .. } = &mut self.link;
        // In the binary form, a value is sent without its type.
        let types = vec![Type::BYTEA; rows.columns.len()];
        wire.wait(async {
            let sink = client.copy_in(&format!("COPY {table} ({columns}) FROM STDIN (FORMAT binary)")).await?;
            let mut writer = std::pin::pin!(BinaryCopyInWriter::new(sink, &types));
            for row in rows.iter() {
                writer.as_mut().write_raw(row.iter().map(|cell| Encoded::of(&cell.as_param()))).await?;
            }
            writer.finish().await.map(drop)
        })?;
        let first = &rows.columns[0];
        let next_id = format!(
            "SELECT setval(sequence, (SELECT greatest(max({first}), 1) FROM {table}))
             FROM pg_get_serial_sequence('{table}', '{first}') AS sequence"
        );
        if ["batch_changes", "batches", "group_changes", "turns"].contains(&table) {
            self.query_text(&next_id, &[])?;
        }
        Ok(())
    }
}

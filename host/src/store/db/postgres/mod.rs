//! The PostgreSQL driver: a schema in a database that any number of machines share.
//!
//! Nothing relies on the session, so that a pooler may hand each transaction to another server process.

mod enqueue;
mod libpq;
mod link;
mod listen;
mod load;
mod pipeline;
mod scripts;
mod snapshots;
mod statements;
mod vacuum;
mod values;

use std::time::{Duration, Instant};

use tokio_postgres::types::ToSql;
use workrole_plugin::{Enqueued, JobId};

use super::{
    Access, CLAIM_BYTES, Driver, OpenTransaction, Param, ParamRows, Rows, Sql, Statements, TicketRanges, Wake, params,
    sealing::StoredJob,
};
use crate::{
    Error, Result,
    store::types::{Heartbeat, HeartbeatReply, Swept},
};
pub(super) use libpq::Url;
#[cfg(any(test, fuzzing))]
pub(crate) use libpq::{check_libpq_files, check_url};
pub(super) use link::Link;
use link::{SHORT_TIMEOUT, Step};
pub(super) use listen::watch;
use pipeline::{MOST_STEPS, Pipeline};
use snapshots::SnapshotWatch;
use vacuum::Vacuum;
use values::{Encoded, decoded};

/// The present format, in the order in which it is created.
pub(super) const SCHEMA: &str = concat!(
    include_str!("schema.sql"),
    include_str!("enqueue.sql"),
    include_str!("checks.sql"),
    include_str!("applications.sql"),
    include_str!("autoscaling.sql")
);

/// A connection that has answered this recently is trusted with a whole transaction at once.
const RECENTLY: Duration = Duration::from_secs(1);

pub(super) struct Postgres {
    pipeline: Pipeline,
    /// It needs no escaping. The store's notifications have a channel of this name.
    schema: String,
    /// The id that its notifications are signed with.
    notifier: i64,
    /// When the server last answered the start of a transaction.
    answered_at: Instant,
    known_keys: Option<String>,
    snapshots: SnapshotWatch,
    vacuum: Vacuum,
}

impl Postgres {
    /// The schema has the present format.
    pub fn new(link: Link, url: Url, schema: &str, notifier: i64) -> Self {
        Self {
            pipeline: Pipeline::new(link),
            schema: schema.into(),
            notifier,
            answered_at: Instant::now(),
            known_keys: None,
            snapshots: SnapshotWatch::default(),
            vacuum: Vacuum::new(url),
        }
    }

    /// Begins, runs one statement and commits, all in one round trip, and gives the statement's rows.
    fn commit_at_once(&mut self, step: Step, timeout: Duration, wake: Wake) -> Result<Vec<tokio_postgres::Row>> {
        self.pipeline.link.wire.limit = timeout;
        let begin = Step::Script(scripts::begin(&self.schema, Access::WRITE));
        self.pipeline.commit([begin, step], scripts::commit(&self.schema, self.notifier, wake))
    }

    fn number(&mut self, text: &'static str, params: &[Param]) -> Result<i64> {
        let rows = self.pipeline.query_one(text, params.iter().map(Encoded::of).collect())?;
        Ok(rows.decode(|row| row.get("number"))?.pop().unwrap_or(0))
    }
}

impl Driver for Postgres {
    fn begin(&mut self, access: Access) -> Result<i64> {
        let no_time = || Error::failed("the store's clock gives no time");
        let link = &mut self.pipeline.link;
        link.wire.limit = SHORT_TIMEOUT;
        let row = link.query_script(&scripts::begin(&self.schema, access))?.ok_or_else(no_time)?;
        link.wire.limit = scripts::timeout(access);
        self.answered_at = Instant::now();
        if link.backend.as_deref() != row.text("process")? {
            link.backend = None;
        }
        self.known_keys = row.text("known_keys")?.map(String::from);
        row.text("now")?.and_then(|now| now.parse().ok()).ok_or_else(no_time)
    }

    fn known_keys(&self) -> Option<&str> {
        self.known_keys.as_deref()
    }

    fn flush(&mut self) -> Result<()> {
        self.pipeline.flush()
    }

    fn commit(&mut self, wake: Wake) -> Result<()> {
        self.pipeline.commit([], scripts::commit(&self.schema, self.notifier, wake))?;
        Ok(())
    }

    fn rollback(&mut self) -> bool {
        self.pipeline.take_queued();
        let link = &mut self.pipeline.link;
        link.wire.limit = SHORT_TIMEOUT;
        !link.wire.broken && link.run_script("ROLLBACK").is_ok()
    }

    fn query(&mut self, sql: Sql, rows: &mut dyn Iterator<Item = &[Param]>) -> Result<Rows> {
        let mut found = Rows::default();
        for rows in Vec::from_iter(rows).chunks(MOST_STEPS) {
            let steps = rows.iter().map(|row| Step::Statement(sql.locking_text, row.iter().map(Encoded::of).collect()));
            values::append(&mut found, &self.pipeline.query(steps)?)?;
        }
        Ok(found)
    }

    fn query_several(&mut self, queries: &[(Sql, &[Param])]) -> Result<Vec<Rows>> {
        let steps =
            queries.iter().map(|(sql, row)| Step::Statement(sql.locking_text, row.iter().map(Encoded::of).collect()));
        self.pipeline.query_each(steps)?.iter().map(|rows| decoded(rows)).collect()
    }

    fn execute(&mut self, sql: Sql, rows: &mut dyn Iterator<Item = &[Param]>) -> Result<()> {
        for row in rows {
            self.pipeline.queue(sql.text, row.iter().map(Encoded::of).collect())?;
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
                values::append(&mut found, &self.pipeline.query([Step::Statement(text, Encoded::columns(piece))])?)?;
            }
        }
        Ok(found)
    }

    fn execute_bulk(&mut self, text: &'static str, rows: ParamRows) -> Result<()> {
        for piece in values::pieces(&Vec::from_iter(rows.iter())) {
            self.pipeline.queue(text, Encoded::columns(piece))?;
        }
        Ok(())
    }

    fn enqueue(&mut self, jobs: &[StoredJob], now: i64) -> Result<Vec<Enqueued>> {
        let rows = Vec::from_iter(jobs.iter().map(enqueue::job_params));
        let mut all = Vec::with_capacity(jobs.len());
        for piece in values::pieces(&Vec::from_iter(ParamRows::new(&rows).iter())) {
            let step = enqueue::step(piece, Some(now), None);
            all.extend(enqueue::answer(&self.pipeline.query([step])?)?);
        }
        Ok(all)
    }

    fn take_ready(&mut self, TicketRanges { queue, spans, most, yields_to_groups }: TicketRanges) -> Result<Rows> {
        let spans = Vec::from_iter(spans.iter().map(|span| {
            let most = span.most.min(most);
            params![span.group, span.highest_priority, span.lowest_priority, span.first_job, span.last_job, most]
        }));
        let mut values = Vec::from(params![queue, most, CLAIM_BYTES, yields_to_groups].map(|it| Encoded::of(&it)));
        values.extend(Encoded::columns(&Vec::from_iter(ParamRows::new(&spans).iter())));
        self.pipeline.query_one(statements::TAKE_READY, values)
    }

    fn commit_heartbeat(&mut self, beat: &Heartbeat, report: Option<&str>) -> Result<HeartbeatReply> {
        let name = beat.join.as_ref().map(|join| join.name.as_str());
        let lease = beat.join.as_ref().map(|join| join.lease);
        let values = params![beat.owner, beat.state.as_str(), report, name, lease].map(|it| Encoded::of(&it));
        let step = Step::Statement(statements::HEARTBEAT, values.into());
        let reply = decoded(&self.commit_at_once(step, SHORT_TIMEOUT, Wake::default())?)?
            .decode(|row| Ok(HeartbeatReply { now: row.get("now")?, lost: row.get::<i64>("beats")? == 0 }))?;
        reply.first().copied().ok_or_else(|| Error::failed("the store gives no answer to a heartbeat"))
    }

    fn commit_enqueue(&mut self, job: &StoredJob, known_keys: Option<&str>) -> Result<Option<Enqueued>> {
        // A connection that has died while it was idle must be found out by something that can be tried again.
        if self.answered_at.elapsed() >= RECENTLY || self.pipeline.link.has_closed() {
            return Ok(None);
        }
        let step = enqueue::step(&[&enqueue::job_params(job)], None, known_keys);
        let rows = self.commit_at_once(step, scripts::WRITE_TIMEOUT, Wake::JOBS)?;
        self.answered_at = Instant::now();
        Ok(enqueue::answer(&rows)?.pop())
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

    fn other_transactions(&mut self) -> Result<Vec<OpenTransaction>> {
        self.pipeline
            .query_one(statements::OTHER_TRANSACTIONS, Vec::new())?
            .decode(|row| Ok(OpenTransaction { process: row.get("pid")?, id: row.get("id")? }))
    }

    fn maintain(&mut self) -> Result<Swept> {
        self.pipeline.queue(statements::FOLD_COUNTS, Vec::new())?;
        let warning = self.snapshots.check(&mut self.pipeline)?;
        if warning.is_none() && self.vacuum.is_due() {
            let tables = self.pipeline.query_one(vacuum::BLOATED, Vec::new())?.decode(|row| row.get("name"))?;
            self.vacuum.start(&self.schema, &tables);
        }
        Ok(Swept { has_old_snapshot: warning.is_some(), warnings: Vec::from_iter(warning), ..Swept::default() })
    }

    /// Only a vacuum can.
    fn scrub(&mut self) {}

    fn last_id(&mut self) -> Result<JobId> {
        self.number("SELECT CASE WHEN is_called THEN last_value ELSE 0 END AS number FROM job_ids", &[])
    }

    fn skip_ids(&mut self, last: JobId) -> Result<()> {
        self.pipeline.queue(
            "SELECT setval('job_ids', $1) FROM job_ids WHERE last_value < $1 OR NOT is_called AND $1 > 0",
            vec![Encoded::of(&last.into())],
        )
    }

    fn query_text(&mut self, text: &str, params: &[Param]) -> Result<Rows> {
        self.flush()?;
        let values = Vec::from_iter(params.iter().map(Encoded::of));
        let typed = Vec::from_iter(values.iter().map(|value| (value as &(dyn ToSql + Sync), value.kind.clone())));
        let link = &mut self.pipeline.link;
        decoded(&link.wire.wait(link.client.query_typed(text, &typed))?)
    }

    fn load(&mut self, table: &str, rows: &Rows) -> Result<()> {
        self.flush()?;
        load::load(&mut self.pipeline.link, table, rows)
    }
}

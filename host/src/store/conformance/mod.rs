//! What every store must do. Each test is written once and runs on both; afterwards, the counts must match the rows.

mod batches;
mod chunks;
mod claims;
mod counting;
mod formats;
#[cfg(all(unix, feature = "postgres"))]
mod functions;
mod groups;
mod holds;
mod jobs;
mod keys;
#[cfg(all(unix, feature = "postgres"))]
mod postgres;
mod sealing;
#[cfg(all(unix, feature = "postgres"))]
#[allow(dead_code)]
#[path = "../../../../tests/src/postgres.rs"]
mod server;
mod startable;
mod statements;
mod streams;
mod time;
#[cfg(all(unix, feature = "postgres"))]
#[allow(dead_code)]
#[path = "../../../../tests/src/wait.rs"]
mod wait;
mod writes;

use std::collections::BTreeMap;

use serde_json::json;
use tempfile::TempDir;
use workrole_plugin::{__private::protocol, Enqueued, JobId};

use super::{
    Location, OldStore, Store, Tx,
    admin::{self, jobs as changes},
    db::{Access, Cell, Driver, FromRow, Notifier, Wake},
    hosts,
    pool::execute,
    queue::{self, enqueue::submit},
    runs::{calls, remote, state},
    schedules,
    types::*,
    upkeep::clock,
    views::{self, instances, status},
    workflows,
};
use crate::{ErrorKind, HostState, Job, Json, Result, WorkInfo};

/// Long, so that only a test's moves of the clock end it.
const LEASE: i64 = 3_600_000;

macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::Fixture::sqlite().test(super::$test) })*
        }
        #[cfg(all(unix, feature = "postgres"))]
        mod postgres {
            $(#[test] fn $test() { super::Fixture::postgres().test(super::$test) })*
        }
    };
}
use on_both_stores;

/// Sends a request that must succeed, and gives the reply of its name.
macro_rules! reply {
    ($store:expr, $name:ident, $($field:expr),*) => {
        match $store.ask(Request::$name($($field),*)).unwrap() {
            Reply::$name(reply) => reply,
            other => panic!("{other:?}"),
        }
    };
}
use reply;

/// All that a run of this job would read.
fn journal(store: &Fixture, job: JobId) -> super::history::Journal {
    reply!(store, Journals, vec![super::history::Query { job, wants: super::history::JournalPart::Instance }])
        .remove(0)
        .unwrap()
}

/// A store that does not exist until it is first used.
struct Fixture {
    store: Store,
    _folder: Option<TempDir>,
}

impl Fixture {
    fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        Self { store: lazy(Location::File(folder.path().join("store.db"))), _folder: Some(folder) }
    }

    #[cfg(all(unix, feature = "postgres"))]
    fn postgres() -> Self {
        Self { store: lazy(Location::postgres(server::Postgres::shared().database())), _folder: None }
    }

    /// The same store, as another process has it.
    fn another(&self) -> Self {
        Self { store: lazy(self.store.location().clone()), _folder: None }
    }

    fn connect(&self) -> Box<dyn Driver> {
        super::db::connect(self.store.location(), OldStore::Upgrade, &Notifier::default()).unwrap()
    }

    fn test(self, test: fn(&Self)) {
        test(&self);
        self.check_counts();
    }

    fn check_counts(&self) {
        let mut counted = BTreeMap::new();
        for queue in self.counts() {
            let states = [queue.scheduled, queue.ready, queue.running, queue.done, queue.dead, queue.cancelled];
            let states = crate::JobState::ALL.iter().zip(states).filter(|(_, jobs)| *jobs > 0);
            counted.extend(states.map(|(state, jobs)| (format!("{} {state}", queue.name), jobs as i64)));
        }
        let sql = "SELECT queue || ' ' || state AS name, count(*) AS jobs FROM job_states GROUP BY queue, state";
        let rows =
            self.ok(|tx| tx.driver().query_text(sql, &[])?.decode(|row| Ok((row.get("name")?, row.get("jobs")?))));
        assert_eq!(counted, BTreeMap::from_iter(rows));

        let places =
            "SELECT (SELECT count(*) FROM scheduled) + (SELECT count(*) FROM ready) + (SELECT count(*) FROM outcomes)
                          + (SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM claims)";
        assert_eq!(self.number(places), counted.values().sum::<i64>(), "a job is in two places, or in none");
    }

    fn counts(&self) -> Vec<crate::QueueStatus> {
        self.ok(|tx| status::counts(tx))
    }

    fn status(&self) -> crate::Status {
        self.ok(|tx| status::status(tx))
    }

    fn number(&self, sql: &'static str) -> i64 {
        self.ok(|tx| number(tx, sql))
    }

    fn run<T: Send + 'static>(&self, op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static) -> Result<T, ErrorKind> {
        self.store.write(op).wait().map_err(|error| error.kind())
    }

    #[track_caller]
    fn ok<T: Send + 'static>(&self, op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static) -> T {
        self.store.write(op).wait().unwrap()
    }

    fn rows(&self, sql: &str) -> Vec<Vec<Cell>> {
        let sql = sql.to_owned();
        self.ok(move |tx| Ok(tx.driver().query_text(&sql, &[])?.iter().map(Vec::from).collect()))
    }

    fn add(&self, job: protocol::Job) -> JobId {
        self.add_all(vec![job])[0]
    }

    fn add_all(&self, jobs: Vec<protocol::Job>) -> Vec<JobId> {
        self.store.enqueue(jobs).wait().unwrap().iter().map(|job| job.id).collect()
    }

    fn client(&self) -> crate::Client {
        crate::Client::new(self.store.clone())
    }

    fn submit(&self, job: crate::NewJob) -> (JobId, bool) {
        block_on(self.client().submit(job)).map(|job| (job.id, job.created)).unwrap()
    }

    /// Makes what is due ready, and gives the queues that may have something to claim.
    fn promote(&self) -> Vec<String> {
        self.fetch(FetchRequest { promote: true, ..FetchRequest::default() }).ready
    }

    /// The payloads of up to this many jobs of the queue `q`, which stay claimed.
    fn next(&self, most: usize) -> String {
        Vec::from_iter(self.take(1, most).iter().map(|claim| self.job(claim.id).payload.to_string().replace('"', "")))
            .join(" ")
    }

    fn payloads(&self, queue: &str) -> Vec<serde_json::Value> {
        let jobs = block_on(self.client().jobs(&crate::JobFilter::default().queue(queue), 1000)).unwrap();
        jobs.iter().rev().map(|job| job.payload.decode().unwrap()).collect()
    }

    fn job(&self, id: JobId) -> Job {
        self.ok(move |tx| views::jobs::show(tx, id))
    }

    /// Submits the requests together, and gives their answers in order.
    fn ask_all(&self, requests: Vec<Request>) -> Vec<Result<Reply>> {
        let (answers, mut answered) = tokio::sync::mpsc::unbounded_channel();
        self.store.submit((0..).zip(requests).collect(), &answers);
        drop(answers);
        BTreeMap::from_iter(std::iter::from_fn(|| answered.blocking_recv())).into_values().collect()
    }

    fn ask(&self, request: Request) -> Result<Reply> {
        self.ask_all(vec![request]).remove(0)
    }

    /// Joins if need be, and says whether the host is lost.
    fn beat(&self, owner: OwnerId) -> bool {
        reply!(self, Heartbeat, heartbeat(owner)).lost
    }

    fn join(&self, host: OwnerId) {
        assert!(!self.beat(host));
    }

    /// Makes a host's lease run out.
    fn silence(&self, host: i64) {
        self.rows(&format!("UPDATE hosts SET beat_at = beat_at - lease - 1 WHERE id = {host}"));
    }

    fn rescue(&self) -> usize {
        self.rescue_after(LEASE, i64::MAX)
    }

    fn rescue_after(&self, steady: i64, writable_at: i64) -> usize {
        let Ok(Reply::Rescue(Rescued { jobs, more: false })) =
            self.ask(Request::Rescue(Rescue { rescuer: 0, steady, writable_at, skips_search: false }))
        else {
            panic!()
        };
        jobs
    }

    fn advance(&self, millis: i64) {
        self.ok(move |tx| clock::move_clock(tx, millis));
    }

    fn fetch(&self, request: FetchRequest) -> FetchReply {
        reply!(self, Fetch, request)
    }

    /// Claims from the queue `q`.
    fn take(&self, host: i64, most: usize) -> Vec<Claim> {
        self.take_within(host, most, Limits::default())
    }

    fn take_within(&self, host: i64, most: usize, limits: Limits) -> Vec<Claim> {
        let taken = self.ok(move |tx| take(tx, host, most, limits));
        taken.jobs.into_iter().map(|job| job.claim).collect()
    }

    fn write(&self, writes: Vec<Write>) -> Vec<Result<Vec<JobId>, ErrorKind>> {
        let ids = |jobs: Vec<Enqueued>| jobs.iter().map(|job| job.id).collect();
        reply!(self, Write, write_batch(writes))
            .into_iter()
            .map(|it| it.map(ids).map_err(|error| error.kind()))
            .collect()
    }

    /// Each job's result is its token. Gives the jobs whose claims were void.
    fn succeed(&self, claims: &[Claim]) -> Vec<JobId> {
        let written = self.write(claims.iter().map(success).collect());
        claims.iter().zip(written).filter(|(_, written)| written.is_err()).map(|(claim, _)| claim.id).collect()
    }

    fn end_run(&self, claim: &Claim, outcome: Outcome) -> Result<(), ErrorKind> {
        self.write(vec![Write::Outcome(claim.clone(), outcome)]).remove(0).map(drop)
    }

    fn sweep(&self, done: i64) -> Vec<String> {
        reply!(
            self,
            Sweep,
            Sweep {
                keep: Retention { done, dead: LEASE, workflows: LEASE, audit: LEASE },
                polled: PolledRuns::default()
            }
        )
        .warnings
    }

    /// Declares the work `q`, with these fields.
    fn declare(&self, fields: serde_json::Value) -> WorkInfo {
        let mut work = json!({"name": "q", "kind": "queue", "priority": 0, "origin": "", "timeout_ms": 1,
                              "attempts": 2, "backoff_ms": 0, "poll_ms": 1});
        work.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let work: WorkInfo = serde_json::from_value(work).unwrap();
        self.ask(Request::Declare(0, vec![work.clone()], None)).unwrap();
        work
    }
}

fn lazy(location: Location) -> Store {
    Store::lazy(location, OldStore::Upgrade, Default::default())
}

fn number(tx: &mut Tx, sql: &str) -> Result<i64> {
    Ok(tx.driver().query_text(sql, &[])?.decode(i64::from_row)?[0])
}

fn job(payload: impl ToString) -> protocol::Job {
    protocol::Job::new("q", Json::parse(&payload.to_string()).unwrap().0)
}

fn new(payload: &str) -> crate::NewJob {
    crate::NewJob::new("q", payload)
}

fn take(tx: &mut Tx, host: OwnerId, room: usize, limits: Limits) -> Result<Taken> {
    queue::claims::take(tx, host, &ClaimRequest { queue: "q".into(), room, ahead: 0, limits, chunk: None })
}

fn start(tx: &mut Tx, key: &str, job: &protocol::Job) -> Result<i64> {
    let start = protocol::workflow::Start { key: key.into(), job: job.clone(), detached: false };
    workflows::start_all(tx, &[&start]).map(|started| started[0].id)
}

fn signal(tx: &mut Tx, workflow: &str, key: &str, name: &str, data: &str) -> Result<()> {
    let (workflow, key, name, data) = (workflow.into(), key.into(), name.into(), Json::parse(data)?.0);
    workflows::signal_each(tx, &[&protocol::workflow::Signal { workflow, key, name, data }])?.remove(0).map(drop)
}

fn keyed(key: &str) -> protocol::Job {
    protocol::Job { key: Some(key.into()), ..job(0) }
}

fn ids(claims: &[Claim]) -> Vec<JobId> {
    claims.iter().map(|claim| claim.id).collect()
}

fn write(key: &str, expect: Option<i64>) -> protocol::Write {
    protocol::Write { key: key.into(), value: Some(protocol::Bytes(vec![0, 255])), expect }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn heartbeat(owner: OwnerId) -> Heartbeat {
    Heartbeat {
        owner,
        join: Some(Join { name: "it's \\ a host".into(), lease: LEASE }),
        state: HostState::Running,
        report: None,
    }
}

fn hourly(work: &str) -> Tick {
    Tick { work: work.into(), text: "1h".into(), schedule: crate::schedule::Schedule::parse("every 1h", None).unwrap() }
}

fn write_batch(writes: Vec<Write>) -> WriteBatch {
    WriteBatch { writes: writes.into(), ..WriteBatch::default() }
}

fn success(claim: &Claim) -> Write {
    Write::Outcome(
        claim.clone(),
        Outcome::Done { result: Some(Json::stored(claim.token.to_string()).0), effects: None },
    )
}

fn effects(jobs: Vec<protocol::Job>, writes: Vec<protocol::Write>) -> Box<protocol::Effects> {
    protocol::Effects { jobs, writes, ..Default::default() }.into()
}

fn done_with(jobs: Vec<protocol::Job>, writes: Vec<protocol::Write>) -> Outcome {
    Outcome::Done { result: None, effects: Some(effects(jobs, writes)) }
}

fn fence(claim: &Claim) -> Fence {
    Fence::Job { id: claim.id, token: claim.token }
}

/// A run enqueues one job at once.
fn follow_up(id: i64, fence: Fence) -> Write {
    Write::Effects { id, fence, effects: effects(vec![job(1)], vec![]), once: None }
}

fn failure(retry_in: Option<i64>) -> Outcome {
    let compensate = Some("undo".into());
    Outcome::Failed(Failure { error: "it's \\ broken".into(), retry_in, own_process: false, compensate })
}

fn claim_remotely(tx: &mut Tx, owner: i64) -> Result<Option<Claimed>> {
    Ok(remote::claim(tx, &[owner], "q", LEASE)?.pop())
}

//! What every store must do. Each test is written once and runs on both; afterwards, the counts must match the rows.

mod claims;
mod formats;
mod jobs;
#[cfg(all(unix, feature = "postgres"))]
mod postgres;
#[cfg(all(unix, feature = "postgres"))]
#[allow(dead_code)]
#[path = "../../../../tests/src/postgres.rs"]
mod server;
#[cfg(all(unix, feature = "postgres"))]
#[allow(dead_code)]
#[path = "../../../../tests/src/wait.rs"]
mod wait;

use std::collections::BTreeMap;

use serde_json::json;
use tempfile::TempDir;
use workrole_plugin::{__private::protocol, JobId};

use super::{
    Location, Store, Tx,
    claims::Claim,
    driver::Cell,
    hosts, listing,
    outcomes::{self, Outcome, Success},
    permits::Limits,
    status,
    turn::{Seen, Turn},
    upkeep::{self, Retention},
};
use crate::{ErrorKind, Job, Json, Result, WorkInfo};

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

/// A store that does not exist until it is first used.
struct Fixture {
    store: Store,
    _folder: Option<TempDir>,
}

impl Fixture {
    fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        Self { store: Store::lazy(Location::File(folder.path().join("store.db"))).unwrap(), _folder: Some(folder) }
    }

    #[cfg(all(unix, feature = "postgres"))]
    fn postgres() -> Self {
        Self { store: Store::lazy(Location::Postgres(server::Postgres::shared().database())).unwrap(), _folder: None }
    }

    /// The same store, as another process has it.
    fn another(&self) -> Self {
        Self { store: Store::lazy(self.store.location().clone()).unwrap(), _folder: None }
    }

    fn test(self, test: fn(&Self)) {
        test(&self);
        self.check_counts();
    }

    fn check_counts(&self) {
        let mut counted = BTreeMap::new();
        for queue in self.ok(status::counts) {
            let states = [queue.scheduled, queue.ready, queue.running, queue.done, queue.dead, queue.cancelled];
            let states = (0..).zip(states).filter(|(_, jobs)| *jobs > 0);
            counted.extend(states.map(|(state, jobs)| ((queue.name.clone(), state), jobs as i64)));
        }
        let rows = self.ok(|tx| tx.rows("SELECT queue, state, count(*) FROM jobs GROUP BY queue, state", &[]));
        assert_eq!(counted, rows.into_iter().map(|mut row| ((row.text(), row.int()), row.int())).collect());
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
        self.ok(move |tx| tx.rows(&sql, &[])).into_iter().map(|row| row.0.collect()).collect()
    }

    fn add(&self, job: protocol::Job) -> JobId {
        self.add_all(vec![job])[0]
    }

    fn add_all(&self, jobs: Vec<protocol::Job>) -> Vec<JobId> {
        self.store.enqueue(jobs).wait().unwrap()
    }

    fn job(&self, id: JobId) -> Job {
        self.ok(move |tx| listing::job(tx, id))
    }

    fn join(&self, host: i64) {
        self.ok(move |tx| hosts::join(tx, host, Some("host"), LEASE));
    }

    /// Makes a host's lease run out.
    fn silence(&self, host: i64) {
        self.rows(&format!("UPDATE hosts SET beat_at = beat_at - lease - 1 WHERE id = {host}"));
    }

    fn rescue(&self) -> usize {
        self.ok(|tx| hosts::rescue(tx, 0, LEASE))
    }

    fn advance(&self, millis: i64) {
        self.ok(move |tx| upkeep::move_clock(tx, millis));
    }

    fn turn(&self, turn: Turn) -> Seen {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(std::sync::Arc::new(turn).submit(self.store.clone())).0.unwrap()
    }

    /// Claims from the queue `q`.
    fn take(&self, host: i64, most: usize) -> Vec<Claim> {
        self.take_within(host, most, Limits::default())
    }

    fn take_within(&self, host: i64, most: usize, limits: Limits) -> Vec<Claim> {
        let taken = self.ok(move |tx| super::claims::take(tx, host, "q", most, limits));
        taken.jobs.iter().map(|job| Claim { id: job.id, token: job.token, queue: "q".into() }).collect()
    }

    /// Each job's result is its token. Gives the jobs whose claims were void.
    fn succeed(&self, claims: &[Claim]) -> Vec<JobId> {
        let success = |claim: &Claim| Success {
            claim: claim.clone(),
            result: Some(Json::stored(claim.token.to_string()).0),
            is_call: true,
        };
        let successes: Vec<_> = claims.iter().map(success).collect();
        self.ok(move |tx| outcomes::succeed(tx, &successes))
    }

    fn settle(&self, claim: &Claim, outcome: Outcome) -> Result<(), ErrorKind> {
        let Claim { id, token, .. } = *claim;
        self.run(move |tx| outcomes::settle(tx, id, token, &outcome))
    }

    fn sweep(&self, done: i64) -> Vec<String> {
        self.ok(move |tx| upkeep::sweep(tx, Retention { done, dead: LEASE, workflows: LEASE })).warnings
    }

    /// Declares the work `q`, with these fields.
    fn declare(&self, fields: serde_json::Value) -> WorkInfo {
        let mut work = json!({"name": "q", "kind": "queue", "priority": 0, "origin": "", "timeout_ms": 1,
                              "attempts": 2, "backoff_ms": 0, "poll_ms": 1});
        work.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let work: WorkInfo = serde_json::from_value(work).unwrap();
        let works = [work.clone()];
        self.ok(move |tx| hosts::declare(tx, 0, &works));
        work
    }
}

fn job(payload: impl ToString) -> protocol::Job {
    protocol::Job::new("q", Json::parse(&payload.to_string()).unwrap().0)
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

fn failure(retry_in: Option<i64>) -> Outcome {
    let compensate = Some("undo".into());
    Outcome::Failed(outcomes::Failure { error: "it's \\ broken".into(), retry_in, apart: false, compensate })
}

//! Every way in which a job leaves its state, other than by falling due or being claimed.
//!
//! One function serves any number of jobs and any mix of changes, in a fixed number of statements.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use workrole_plugin::JobId;

use super::{
    batches,
    driver::{Move, Table},
    keys::{self, Key},
    row::{FromRow, Param, Row, params, values},
    tx::{Total, Tx},
    types::{Claim, Failure},
};
use crate::{Error, ErrorKind, JobState, Result};

pub(super) const EXPIRED: &str = "it expired before an attempt could start";

/// A job's row, locked for the rest of the transaction.
#[derive(Clone)]
pub(super) struct Locked {
    pub id: JobId,
    pub queue: Arc<str>,
    pub state: JobState,
    pub token: i64,
    pub is_call: bool,
    pub workflow: Option<i64>,
    pub key: Option<String>,
    pub keep_key: Option<i64>,
    pub group: Option<String>,
    pub batch: Option<String>,
    pub priority: i64,
    pub run_at: i64,
    /// It runs, and is asked to stop.
    pub stop: bool,
    pub attempts: u32,
    pub interruptions: u32,
    pub strikes: u32,
    /// A death of its host would be held against it.
    pub accused: bool,
    pub own_process: bool,
}

impl FromRow for Locked {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: row.get()?,
            queue: row.get::<String>()?.into(),
            state: row.get()?,
            token: row.get()?,
            is_call: row.get::<Option<i64>>()?.is_some(),
            workflow: row.get()?,
            key: row.get()?,
            keep_key: row.get()?,
            group: row.get()?,
            batch: row.get()?,
            priority: row.get()?,
            run_at: row.get()?,
            stop: row.get()?,
            attempts: row.get()?,
            interruptions: row.get()?,
            strikes: row.get()?,
            accused: row.get()?,
            own_process: row.get()?,
        })
    }
}

impl Locked {
    /// The row as a claim expects it to be, for `Change::Done` alone: that statement checks what is assumed here.
    pub fn assumed(claim: &Claim) -> Self {
        let (Claim { id, token, queue, key, keep_key, group, batch, is_call, workflow }, state) =
            (claim.clone(), JobState::Running);
        let (priority, run_at, stop, attempts, interruptions, strikes, accused, own_process) = Default::default();
        Self {
            id,
            queue,
            state,
            token,
            is_call,
            workflow,
            key,
            keep_key,
            group,
            batch,
            priority,
            run_at,
            stop,
            attempts,
            interruptions,
            strikes,
            accused,
            own_process,
        }
    }

    pub fn is_claimed_with(&self, token: i64) -> bool {
        self.state == JobState::Running && self.token == token
    }

    pub fn key(&self) -> Option<Key<'_>> {
        Some((&self.queue, self.key.as_deref()?))
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.state, JobState::Done | JobState::Dead | JobState::Cancelled)
    }

    /// A running job keeps its claim, its key and its permits until its run has really ended.
    pub fn cancel(self, why: Option<&str>) -> Option<(Self, Change<'_>)> {
        let change = if self.state == JobState::Running { Change::Stop } else { Change::Cancelled(why) };
        (!self.is_finished() && !self.stop).then_some((self, change))
    }

    pub fn expire(self) -> (Self, Change<'static>) {
        let why = match self.is_call {
            true => "the request did not start before its caller's timeout",
            false => EXPIRED,
        };
        (self, Change::Cancelled(Some(why)))
    }

    /// What becomes of a job whose run is over: a cancel beats any other change.
    pub fn unless_stopped(self, change: Change<'_>) -> (Self, Change<'_>) {
        let change = if self.stop { Change::Cancelled(None) } else { change };
        (self, change)
    }
}

/// `rest` follows the `WHERE`, and says how to lock.
pub(super) fn lock_where(tx: &mut Tx, table: Table, rest: &str, params: &[Param]) -> Result<Vec<Locked>> {
    let (state, stop, accused) =
        if table == Table::Running { ("RUNNING", "stop", "accused") } else { ("state", "0", "0") };
    let sql = format!(
        "SELECT id, queue, {state}, token, caller, workflow, key, keep_key, grp, batch, priority, run_at, {stop},
                attempts, interruptions, strikes, {accused}, own_process FROM {table} WHERE {rest}"
    );
    tx.all(&sql, params)
}

fn lock_in(tx: &mut Tx, table: Table, ids: &[JobId]) -> Result<Vec<Locked>> {
    if ids.is_empty() { Ok(Vec::new()) } else { lock_where(tx, table, "id = ANY($1) FOR UPDATE", params![ids]) }
}

/// Those of the jobs that run. One that leaves this table meanwhile has lost its claim, and is not missed.
pub(super) fn lock_running(tx: &mut Tx, ids: &[JobId]) -> Result<Vec<Locked>> {
    lock_in(tx, Table::Running, ids)
}

/// Those of the jobs that have not finished, by id.
pub(super) fn lock_unfinished(tx: &mut Tx, ids: &[JobId]) -> Result<Vec<Locked>> {
    lock_among(tx, &[Table::Waiting, Table::Running], ids)
}

/// Those of the jobs that exist, by id.
pub(super) fn lock(tx: &mut Tx, ids: &[JobId]) -> Result<Vec<Locked>> {
    lock_among(tx, &Table::ALL, ids)
}

/// Follows the jobs through the tables in the order of their lives. One that goes the other way meanwhile slips past,
/// which is `Busy`.
fn lock_among(tx: &mut Tx, tables: &[Table], ids: &[JobId]) -> Result<Vec<Locked>> {
    let (mut left, mut jobs) = (ids.to_vec(), Vec::new());
    for table in tables {
        let found = lock_in(tx, *table, &left)?;
        let found_ids = BTreeSet::from_iter(found.iter().map(|job| job.id));
        left.retain(|id| !found_ids.contains(id));
        jobs.extend(found);
    }
    if !left.is_empty() {
        let states: Vec<JobState> = tx.all("SELECT state FROM jobs WHERE id = ANY($1)", params![&left])?;
        if states.into_iter().any(|state| tables.contains(&Table::of(state))) {
            return Err(Error::new(ErrorKind::Busy, "another transaction keeps changing the job's state"));
        }
    }
    jobs.sort_unstable_by_key(|job| job.id);
    Ok(jobs)
}

/// Sets the caller or the workflow of jobs that have not finished.
pub(super) fn set_link(tx: &mut Tx, jobs: &[Locked], column: &str, value: Option<i64>) -> Result<()> {
    [Table::Waiting, Table::Running].into_iter().try_for_each(|table| {
        let jobs = jobs.iter().filter(|job| Table::of(job.state) == table).map(|job| values![job.id, value]);
        tx.execute_each(&format!("UPDATE {table} SET {column} = $2 FOR EACH WHERE id == $1"), jobs)
    })
}

#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Done(&'a str),
    Failed(&'a Failure),
    Cancelled(Option<&'a str>),
    /// Asks its run to stop.
    Stop,
    /// Due at this time, with no attempt used.
    Due(i64),
    /// The same, with its attempts given back and its latest error forgotten: a workflow that waits.
    Suspended(i64),
    /// Ready as it was before its claim.
    HandedBack,
    /// The same, after its owner has died.
    Rescued,
    /// A finished job is ready again, with its attempts given back.
    Revived,
}

/// A job that has finished, and that someone has a stake in.
pub(super) struct Ended<'a> {
    pub id: JobId,
    pub is_call: bool,
    pub workflow: Option<i64>,
    pub ending: Ending<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Ending<'a> {
    Done(&'a str),
    Dead(&'a Failure),
    Cancelled { has_expired: bool },
}

#[must_use]
pub(super) struct Applied<'a> {
    pub ended: Vec<Ended<'a>>,
    /// The places of the changes whose rows were not as assumed, and were left alone.
    pub missed: Vec<usize>,
}

const SUCCEED: Move = Move {
    from: Table::Running,
    to: Table::Finished,
    set: &[("state", "DONE"), ("attempts", "attempts + 1"), ("finished_at", "$3"), ("result", "$4")],
    condition: "token = $2 AND stop = 0",
};
/// What any other change sets, from the parameters that `changed` gives.
const CHANGED: [(&str, &str); 7] = [
    ("state", "$2"),
    ("run_at", "$3"),
    ("attempts", "$4"),
    ("interruptions", "$5"),
    ("strikes", "$6"),
    ("own_process", "$7"),
    ("error", "CASE WHEN $8 = 1 THEN $9 ELSE error END"),
];

/// Each job may come once.
pub(super) fn apply<'a>(tx: &mut Tx, changes: &[(Locked, Change<'a>)]) -> Result<Applied<'a>> {
    let now = tx.now;
    let successes = changes.iter().filter_map(|(job, change)| match *change {
        Change::Done(result) => Some(values![job.id, job.token, now, result]),
        _ => None,
    });
    let mut succeeded = tx.move_each(&SUCCEED, successes)?.into_iter();
    let (mut applied, mut moves) = (Applied { ended: Vec::new(), missed: Vec::new() }, Vec::new());
    let (mut stopped, mut keyed_ends) = (Vec::new(), BTreeMap::new());
    let (mut errors, mut freed, mut kept, mut taken) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (place, (job, change)) in changes.iter().enumerate() {
        let state = match *change {
            Change::Done(_) if succeeded.next() == Some(true) => JobState::Done,
            Change::Done(_) => {
                applied.missed.push(place);
                continue;
            }
            Change::Stop => {
                stopped.push(job.id);
                continue;
            }
            change => {
                let (state, row) = changed(tx, job, change);
                moves.push((Table::of(job.state), Table::of(state), row));
                state
            }
        };
        tx.moved(&job.queue, Some(job.state), Some(state), 1);
        job.batch.iter().for_each(|batch| tx.unsettled.count(batch, Some(job.state), state));
        tx.unsettled.groups.extend(job.group.clone().map(|group| (job.queue.to_string(), group)));
        tx.unsettled.keys |= job.key.is_some() && job.state == JobState::Running;
        if job.key.is_some() && state.is_finished() {
            keyed_ends.insert(job.id, state);
        }
        let mut ending = None;
        match *change {
            Change::Done(result) => {
                tx.total(&job.queue, Total::Successes, 1);
                ending = Some(Ending::Done(result));
            }
            Change::Failed(failure) => {
                tx.total(&job.queue, Total::Failures, 1);
                errors.push(values![job.id, job.token, job.attempts.saturating_add(1), now, &failure.error]);
                ending = failure.retry_in.is_none().then_some(Ending::Dead(failure));
                tx.unsettled.dead.extend(ending.map(|_| job.id));
            }
            Change::Cancelled(why) => {
                tx.total(&job.queue, Total::Expired, (why == Some(EXPIRED)).into());
                ending = Some(Ending::Cancelled { has_expired: why == Some(EXPIRED) });
            }
            Change::HandedBack => {
                tx.unsettled.returned.push((job.queue.clone(), job.group.clone().unwrap_or_default(), job.priority));
            }
            Change::Revived => taken.extend(job.key().map(|key| (key, job.id, None))),
            _ => {}
        }
        match (ending.and(job.key()), job.keep_key.filter(|_| state == JobState::Done)) {
            (Some(key), Some(time)) => kept.push((key, job.id, now.saturating_add(time))),
            (key, _) => freed.extend(key.map(|key| (key, job.id))),
        }
        let Locked { id, is_call, workflow, .. } = *job;
        let may_compensate = matches!(ending, Some(Ending::Dead(_) | Ending::Cancelled { has_expired: true }));
        let ending = ending.filter(|_| is_call || workflow.is_some() || may_compensate);
        applied.ended.extend(ending.map(|ending| Ended { id, is_call, workflow, ending }));
    }
    write(tx, &moves)?;
    tx.wake.jobs |= !stopped.is_empty();
    tx.execute_for("UPDATE running SET stop = 1 WHERE id = ANY($1)", &stopped)?;
    tx.execute_each("INSERT INTO errors (job, token, attempt, at, error) SELECT $1, $2, $3, $4, $5 FOR EACH", errors)?;
    batches::awaited_ended(tx, &keyed_ends)?;
    keys::free(tx, freed)?;
    keys::keep(tx, kept)?;
    keys::take(tx, taken).map(|()| applied)
}

/// One statement for each way between two tables.
fn write(tx: &mut Tx, moves: &[(Table, Table, [Param; 10])]) -> Result<()> {
    use Table::*;
    let rows = |way| moves.iter().filter(move |(from, to, _)| (*from, *to) == way).map(|(.., row)| *row);
    let (ends, revives) =
        ([("finished_at", "$10")], ["caller", "expires_at", "max_attempts"].map(|link| (link, "NULL")));
    for (from, to, also) in [
        (Running, Waiting, &[("timed_at", "$10")][..]),
        (Running, Finished, &ends),
        (Waiting, Finished, &ends),
        (Finished, Waiting, &revives),
    ] {
        tx.move_each(&Move { from, to, set: &[&CHANGED, also].concat(), condition: "true" }, rows((from, to)))?;
    }
    let due = rows((Waiting, Waiting)).map(|[id, state, run_at, .., now]| [id, state, run_at, now]);
    tx.execute_each("UPDATE waiting SET state = $2, run_at = $3, timed_at = $4 FOR EACH WHERE id == $1", due)
}

/// The job's new state, and its parameters for `CHANGED`.
fn changed<'a>(tx: &Tx, job: &Locked, change: Change<'a>) -> (JobState, [Param<'a>; 10]) {
    let Locked { mut run_at, mut attempts, mut interruptions, mut strikes, mut own_process, .. } = *job;
    // What the error becomes, if it changes.
    let mut error = None;
    let state = match change {
        Change::Done(_) | Change::Stop => unreachable!("these have statements of their own"),
        Change::Failed(failure) => {
            (attempts, interruptions, strikes) = (attempts.saturating_add(1), 0, 0);
            (own_process, error) = (failure.own_process, Some(Some(&*failure.error)));
            run_at = failure.retry_in.map_or(run_at, |delay| tx.now.saturating_add(delay));
            if failure.retry_in.is_some() { tx.state_at(run_at) } else { JobState::Dead }
        }
        Change::Cancelled(why) => {
            error = why.map(Some);
            JobState::Cancelled
        }
        Change::Due(at) => {
            run_at = at;
            tx.state_at(at)
        }
        Change::Suspended(at) => {
            (run_at, attempts, interruptions, strikes, error) = (at, 0, 0, 0, Some(None));
            tx.state_at(at)
        }
        Change::HandedBack => JobState::Ready,
        Change::Rescued => {
            (interruptions, strikes) = (interruptions.saturating_add(1), strikes + u32::from(job.accused));
            JobState::Ready
        }
        Change::Revived => {
            (run_at, attempts, interruptions, strikes) = (tx.now, 0, 0, 0);
            JobState::Ready
        }
    };
    (
        state,
        values![
            job.id,
            state,
            run_at,
            attempts,
            interruptions,
            strikes,
            own_process,
            error.is_some(),
            error.flatten(),
            tx.now
        ],
    )
}

//! Taking jobs, holding them, and handing them back.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use workrole_plugin::JobId;

use super::{
    completion, cursors,
    driver::{Move, Table, Take, Which},
    permits,
    row::{Cell, Decoded, FromRow, Row, params, values},
    transitions::{self, Change, Locked},
    turns::{self, Round},
    tx::{Total, Tx},
    types::{Claim, ClaimRequest, Claimed, Fence, OwnerId, Taken},
};
use crate::{Error, JobState, Result};

/// A claimed job, as a driver gives it.
struct Found {
    job: Claimed,
    run_at: i64,
    expires_at: Option<i64>,
}

impl Found {
    fn read(row: &mut Row, queue: &Arc<str>) -> Result<Self> {
        let ((id, token), (key, keep_key, group, batch)) = (FromRow::from_row(row)?, FromRow::from_row(row)?);
        let (caller, workflow) = (row.get::<Option<i64>>()?, row.get()?);
        let is_call = caller.is_some();
        let claim = Claim { id, token, queue: queue.clone(), key, keep_key, group, batch, is_call, workflow };
        let (priority, attempts, max_attempts) = FromRow::from_row(row)?;
        let (interruptions, strikes, own_process) = FromRow::from_row(row)?;
        let meta = row.get::<Option<Decoded<_>>>()?.unwrap_or_default().0;
        let (created, run_at, expires_at, payload) = FromRow::from_row(row)?;
        let job = Claimed {
            claim,
            priority,
            attempts,
            max_attempts,
            interruptions,
            strikes,
            own_process,
            caller,
            meta,
            created,
            payload,
        };
        Ok(Self { job, run_at, expires_at })
    }
}

/// Takes up to `room` jobs for now and `ahead` more, in the order to start them.
pub(super) fn take(tx: &mut Tx, owner: OwnerId, request: &ClaimRequest) -> Result<Taken> {
    let ClaimRequest { queue, room, ahead, limits } = request;
    let most = match permits::room(tx, queue, *limits)? {
        Ok(allowed) => allowed.min(room + ahead),
        Err(until) => return Ok(Taken { jobs: Vec::new(), blocked_until: Some(until) }),
    };
    turns::settle(tx)?;
    let stretches = cursors::stretches(tx, queue);
    let mut found = claim(tx, owner, queue, Which::Next(most, &stretches))?;
    found.sort_unstable_by_key(|it| (Reverse(it.job.priority), it.job.claim.id));
    cursors::move_to(tx, queue, found.iter().map(|it| (it.job.priority.into(), it.job.claim.id + 1)));
    if found.is_empty()
        && let Some(mut round) = Round::begin(tx, queue)?
    {
        let ids = round.choose(tx, most, most.min(*room))?;
        if !ids.is_empty() {
            found = claim(tx, owner, queue, Which::Chosen(&ids))?;
            let order = BTreeMap::from_iter(ids.into_iter().zip(0..));
            found.sort_by_cached_key(|it| order[&it.job.claim.id]);
        }
        round.end(tx)?;
    }
    record(tx, request, found)
}

/// Like `take`, for only the calls that the owner's own runs have made, wherever they stand in the queue.
pub(super) fn take_own_calls(tx: &mut Tx, owner: OwnerId, request: &ClaimRequest) -> Result<Taken> {
    let ClaimRequest { queue, room, limits, .. } = request;
    let most = match permits::room(tx, queue, *limits)? {
        Ok(allowed) => allowed.min(*room),
        Err(until) => return Ok(Taken { jobs: Vec::new(), blocked_until: Some(until) }),
    };
    turns::settle(tx)?;
    // Every call has an expiry, and that index leaves out the rest of the backlog.
    let sql = "SELECT id, grp, priority FROM waiting
               WHERE expires_at > 0 AND caller = $1 AND state + 0 = READY AND queue || '' = $2 FOR UPDATE SKIP LOCKED";
    let mut calls: Vec<(JobId, Option<String>, i64)> = tx.all(sql, params![owner, &**queue])?;
    calls.sort_unstable_by_key(|(id, _, priority)| (Reverse(*priority), *id));
    let grouped = Vec::from_iter(calls.iter().filter_map(|(id, group, _)| Some((*id, group.as_deref()?))));
    let mut ids = Vec::new();
    if !grouped.is_empty()
        && let Some(round) = Round::begin(tx, queue)?
    {
        ids = round.admit(tx, &grouped, most)?;
    }
    ids.extend(calls.iter().filter(|(_, group, _)| group.is_none()).map(|(id, ..)| *id).take(most - ids.len()));
    let found = if ids.is_empty() { Vec::new() } else { claim(tx, owner, queue, Which::Chosen(&ids))? };
    record(tx, request, found)
}

/// Counts the claimed jobs, and cancels those that have expired.
fn record(tx: &mut Tx, ClaimRequest { queue, limits, .. }: &ClaimRequest, mut found: Vec<Found>) -> Result<Taken> {
    let (now, blocked_until) = (tx.now, found.is_empty().then_some(0));
    tx.moved(queue, Some(JobState::Ready), Some(JobState::Running), found.len() as i64);
    let expired = found.extract_if(.., |job| job.expires_at.is_some_and(|expiry| expiry <= now));
    let expired = transitions::lock_running(tx, &Vec::from_iter(expired.map(|it| it.job.claim.id)))?;
    completion::change(tx, expired.into_iter().map(Locked::expire))?;
    tx.total(queue, Total::Claims, found.len() as i64);
    tx.total(queue, Total::Waited, found.iter().map(|job| (now - job.run_at).max(0)).sum());
    permits::spend(tx, limits.rate.map(|rate| (&**queue, rate, found.len())))?;
    Ok(Taken { jobs: found.into_iter().map(|it| it.job).collect(), blocked_until })
}

fn claim(tx: &mut Tx, owner: OwnerId, queue: &Arc<str>, which: Which) -> Result<Vec<Found>> {
    let rows = tx.db.claim(&Take { queue, owner, which }, tx.now)?;
    let mut found = Vec::with_capacity(rows.len());
    for mut row in rows {
        let id = if let [Cell::Int(id), ..] = row.cells.as_slice() { *id } else { 0 };
        match Found::read(&mut row, queue) {
            Ok(job) => found.push(job),
            Err(error) => set_aside(tx, queue, id, &error.to_string())?,
        }
    }
    Ok(found)
}

/// A row that someone has damaged is tried again in an hour, and holds up no other meanwhile.
fn set_aside(tx: &mut Tx, queue: &str, id: JobId, error: &str) -> Result<()> {
    tracing::error!(
        work = queue,
        job = id,
        "{error} of its claim; it stands in the table waiting, and is put off for an hour"
    );
    let set = &[("state", "SCHEDULED"), ("run_at", "$2"), ("error", "$3")];
    tx.moved(queue, Some(JobState::Ready), Some(JobState::Scheduled), 1);
    let back = Move { from: Table::Running, to: Table::Waiting, set, condition: "true" };
    tx.move_each(&back, [values![id, tx.now + 3_600_000, error]]).map(drop)
}

/// Hands back what the store thinks that `owner` holds, beyond the claims that it really does.
pub(super) fn hand_back_all_but(tx: &mut Tx, owner: OwnerId, held: &[(JobId, i64)]) -> Result<()> {
    let held = BTreeSet::from_iter(held);
    let claims: Vec<(JobId, i64)> =
        tx.all("SELECT id, token FROM running WHERE id > 0 AND owner = $1", params![owner])?;
    hand_back(tx, claims.into_iter().filter(|claim| !held.contains(claim)).collect())
}

/// Takes each job's token.
pub(super) fn hand_back(tx: &mut Tx, claims: BTreeMap<JobId, i64>) -> Result<()> {
    let jobs = transitions::lock_running(tx, &Vec::from_iter(claims.keys().copied()))?;
    let jobs = jobs.into_iter().filter(|job| job.is_claimed_with(claims[&job.id]));
    completion::change(tx, jobs.map(|job| job.unless_stopped(Change::HandedBack)))
}

pub(super) fn void(id: JobId) -> Error {
    Error::not_found(format!("the claim on job {id} is void: the job has ended, or was rescued"))
}

/// The rows that decide whether runs may write, locked so that no rescue comes between the check and the commit.
pub(super) struct Fences {
    jobs: BTreeMap<JobId, Locked>,
    live: Vec<OwnerId>,
}

impl Fences {
    pub fn lock(tx: &mut Tx, fences: impl IntoIterator<Item = Fence>) -> Result<Self> {
        let (mut jobs, mut hosts) = (Vec::new(), Vec::new());
        for fence in fences {
            match fence {
                Fence::Job { id, .. } => jobs.push(id),
                Fence::Host(owner) => hosts.push(owner),
            }
        }
        // This lock keeps a rescuer out, and lets the host's heartbeat in.
        let sql = "SELECT id FROM hosts WHERE id = ANY($1) AND live = 1 FOR KEY SHARE";
        let live = if hosts.is_empty() { hosts } else { tx.all(sql, params![&hosts])? };
        Ok(Self { jobs: transitions::lock_running(tx, &jobs)?.into_iter().map(|job| (job.id, job)).collect(), live })
    }

    /// Gives the job, for a fence that has one.
    pub fn check(&self, fence: Fence) -> Result<Option<&Locked>> {
        match fence {
            Fence::Job { id, token } => {
                self.jobs.get(&id).filter(|job| job.is_claimed_with(token)).map(Some).ok_or_else(|| void(id))
            }
            Fence::Host(owner) if self.live.contains(&owner) => Ok(None),
            Fence::Host(_) => Err(Error::not_found("this host was taken for dead, so its runs can write nothing")),
        }
    }

    /// Ends a claim.
    pub fn take(&mut self, id: JobId) -> Option<Locked> {
        self.jobs.remove(&id)
    }
}

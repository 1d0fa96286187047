//! Taking jobs, and handing them back.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use workrole_plugin::JobId;

use super::{
    Tx, chunks, locks, missing_keys, permits,
    transitions::{self, Change},
    turns,
};
use crate::{
    Error, JobState, Result,
    store::{
        db::{ClaimRecord, LookBack, NO_GROUP, Row, TicketRange, TicketRanges, params, secret, sql, to_json},
        rules::{chunks::Fill, room::Room},
        types::{Blocked, Chunk, Claim, ClaimRequest, Claimed, KeepKey, OwnerId, Taken},
    },
    trace_context,
};

/// A row that someone has damaged is tried again after this long, and holds up no other meanwhile.
const SET_ASIDE: i64 = 3_600_000;

/// One claim from one queue, as it gathers its jobs.
pub(super) struct Claimer<'a> {
    pub queue: &'a Arc<str>,
    owner: OwnerId,
    /// In the order to start them.
    pub jobs: Vec<TakenJob>,
}

/// A job whose ticket this claim has taken.
pub(super) struct TakenJob {
    pub job: Claimed,
    run_at: i64,
    expires_at: Option<i64>,
}

impl TakenJob {
    pub fn group(&self) -> &str {
        self.job.claim.group.as_deref().unwrap_or(NO_GROUP)
    }

    fn read(row: &mut Row, id: JobId, group: Option<String>, queue: &Arc<str>) -> Result<Self> {
        let claim = Claim {
            id,
            token: 0,
            queue: queue.clone(),
            group,
            key: row.get("key")?,
            keep_key: KeepKey::read(row)?,
            batch_id: row.get("batch")?,
            batch: row.get("batch_name")?,
            caller: row.get("caller")?,
            workflow: row.get("workflow")?,
        };
        let priority = row.get("priority")?;
        let max_attempts = row.get("max_attempts")?;
        let mut meta = row.json("meta")?.unwrap_or_default();
        trace_context::clean(&mut meta);
        let created = row.get("created_at")?;
        let run_at = row.get("run_at")?;
        let expires_at = row.get("expires_at")?;
        let job = Claimed {
            claim,
            priority,
            max_attempts,
            meta,
            created,
            chunk: None,
            attempts: row.get::<Option<_>>("used")?.unwrap_or(0),
            interruptions: row.get::<Option<_>>("interruptions")?.unwrap_or(0),
            strikes: row.get::<Option<_>>("strikes")?.unwrap_or(0),
            own_process: row.get::<Option<_>>("own_process")?.unwrap_or(false),
            payload: row.get("payload")?,
        };
        Ok(Self { job, run_at, expires_at })
    }
}

impl Claimer<'_> {
    /// Claims the jobs of these spans. Gives them by priority and then age, for the caller to add to `jobs`.
    pub fn take(&self, tx: &mut Tx, spans: &[TicketRange], most: usize) -> Result<Vec<TakenJob>> {
        self.take_spans(tx, TicketRanges { queue: self.queue, spans, most, yields_to_groups: false })
    }

    fn take_spans(&self, tx: &mut Tx, spans: TicketRanges) -> Result<Vec<TakenJob>> {
        if spans.spans.is_empty() {
            return Ok(Vec::new());
        }
        // A process that could not seal the results claims nothing.
        tx.sealer().sealing_key()?;
        let mut found = Vec::new();
        let mut without_key = Vec::new();
        let mut damaged = Vec::new();
        tx.db.take_ready(spans, |row| {
            let id = row.get("id")?;
            let group = row.group()?;
            match TakenJob::read(row, id, group.clone(), self.queue) {
                Ok(job) => found.push(job),
                Err(error) if error.is_missing_key() => without_key.push((id, group)),
                Err(error) => damaged.push((id, error)),
            }
            Ok(())
        })?;
        for (id, error) in damaged {
            set_aside(tx, self.queue, id, &error)?;
        }
        let unopenable =
            missing_keys::unopenable_jobs(tx, found.iter().map(|it| (it.job.claim.id, it.job.claim.workflow)))?;
        let is_unopenable = |it: &mut TakenJob| unopenable.contains(&it.job.claim.id);
        without_key.extend(found.extract_if(.., is_unopenable).map(|it| (it.job.claim.id, it.job.claim.group)));
        missing_keys::put_off(tx, self.queue, &without_key)?;
        found.sort_unstable_by_key(|it| (Reverse(it.job.priority), it.job.claim.id));
        tx.count_move(self.queue, JobState::Ready, JobState::Running, found.len() as i64);

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for it in &mut found {
            groups.entry(it.job.claim.group.clone()).or_default().push(&mut it.job.claim);
        }
        let claims = groups.into_values().map(|claims| (self.owner, claims));
        record(tx, self.queue, claims)?;
        Ok(found)
    }

    /// Counts the claimed jobs, which make up to `runs` runs, and cancels those that have expired.
    fn finish(mut self, tx: &mut Tx, request: &ClaimRequest, runs: usize) -> Result<Taken> {
        let now = tx.now;
        let blocked = if self.jobs.is_empty() { Some(Blocked::Indefinitely) } else { None };
        let expired = self.jobs.extract_if(.., |it| it.expires_at.is_some_and(|expiry| expiry <= now));
        let expired = Vec::from_iter(expired.map(|it| (it.job.claim.id, it.job.claim.token)));
        let expired = locks::lock_claimed(tx, &expired)?;
        transitions::apply(tx, expired.into_iter().map(|job| (job, Change::Expired)))?;
        if let Some(chunk) = request.chunk {
            let left_over = chunks::pack(tx, &mut self.jobs, chunk.size, runs);
            hand_back(tx, &Vec::from_iter(left_over.iter().map(|it| (it.job.claim.id, it.job.claim.token))))?;
            if request.limits.concurrency.is_some() {
                self.record_chunks(tx)?;
            }
        }

        let counts = tx.counts(self.queue);
        counts.claims += self.jobs.len() as i64;
        counts.waited += self.jobs.iter().map(|it| (now - it.run_at).max(0)).sum::<i64>();
        let taken = Taken { jobs: self.jobs.into_iter().map(|it| it.job).collect(), blocked };
        if let Some(rate) = request.limits.rate {
            permits::spend(tx, self.queue, [permits::Spending { group: NO_GROUP, rate, starts: taken.runs() }])?;
        }
        Ok(taken)
    }

    /// Gives each chunk rows of its own, so that it counts as one run towards a global concurrency.
    fn record_chunks(&mut self, tx: &mut Tx) -> Result<()> {
        remove(tx, self.jobs.iter().map(|it| it.job.claim.token))?;
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for TakenJob { job, .. } in &mut self.jobs {
            rows.entry((job.chunk, job.claim.group.clone())).or_default().push(&mut job.claim);
        }
        let owner = self.owner;
        record(tx, self.queue, rows.into_values().map(|claims| (owner, claims)))?;
        let chunks = BTreeMap::from_iter(self.jobs.iter().map(|it| (it.job.claim.token, it.job.chunk)));
        let sql = sql!("UPDATE claims SET chunk = $2 WHERE token = $1");
        tx.execute_each(sql, chunks.into_iter().map(|(token, chunk)| params![token, chunk]))
    }
}

/// A row of `claims`, about to be written.
struct NewClaim {
    token: i64,
    owner: OwnerId,
    group: Option<String>,
    /// Sorted.
    ids: Vec<JobId>,
    /// The same as JSON.
    list: String,
}

/// Writes a row for each owner and its jobs of one group, and gives the jobs its token.
fn record<'a>(tx: &mut Tx, queue: &str, claims: impl Iterator<Item = (OwnerId, Vec<&'a mut Claim>)>) -> Result<()> {
    let mut rows = Vec::new();
    // Tokens that follow each other keep the rows of one claim on the same pages.
    for (token, (owner, mut jobs)) in (tx.random_id()..).zip(claims) {
        for job in &mut jobs {
            job.token = token;
        }
        let mut ids = Vec::from_iter(jobs.iter().map(|job| job.id));
        ids.sort_unstable();
        rows.push(NewClaim { token, owner, group: jobs[0].group.clone(), list: to_json(&ids), ids });
    }
    let now = tx.now;
    let rows = rows.iter().map(|NewClaim { token, owner, group, ids, list }| {
        let group = group.as_deref().unwrap_or(NO_GROUP);
        params![*token, *owner, queue, group, now, ids.len(), ids[0], ids[ids.len() - 1], list]
    });
    tx.db.change_jobs(|sql| sql.add_claims, rows)
}

/// For the claims of this transaction whose jobs are to be recorded anew.
fn remove(tx: &mut Tx, tokens: impl Iterator<Item = i64>) -> Result<()> {
    let tokens = BTreeSet::from_iter(tokens);
    tx.claims.retain(|token, _| !tokens.contains(token));
    tx.db.change_jobs(|sql| sql.remove_claims, tokens.into_iter().map(|token| params![token]))
}

fn set_aside(tx: &mut Tx, queue: &str, id: JobId, error: &Error) -> Result<()> {
    tracing::error!(work = queue, job = id, "{error} of the table jobs or attempts; the job is put off for an hour");
    tx.count_move(queue, JobState::Ready, JobState::Scheduled, 1);
    let run_at = tx.now + SET_ASIDE;
    let put_off = sql!(
        "INSERT INTO attempts (job, run_at, failures, error) VALUES ($1, $2, 1, 1)
         ON CONFLICT (job) DO UPDATE SET run_at = $2, failures = attempts.failures + 1, error = attempts.failures + 1"
    );
    tx.execute(put_off, &params![id, run_at])?;
    let say_why = sql!(
        "INSERT INTO errors (job, number, attempt, at, error, reports)
         SELECT job, failures, 0, $2, $3, reports FROM attempts WHERE job = $1"
    );
    tx.execute(say_why, &params![id, tx.now, secret(&error.to_string())])?;
    let ticket = params![id, run_at, tx.now];
    tx.db.change_jobs(|sql| sql.add_scheduled, [ticket])
}

/// Claims under the limits of the whole work. `gather` is given the most jobs to take, and how many of those can start
/// at once.
fn claim(
    tx: &mut Tx,
    owner: OwnerId,
    request: &ClaimRequest,
    gather: impl FnOnce(&mut Tx, &mut Claimer, usize, usize) -> Result<()>,
) -> Result<Taken> {
    let runs = match permits::lock_room(tx, &request.queue, request.limits)? {
        Room::Free(allowed) => allowed.min(request.room + request.ahead),
        Room::Full => return Ok(Taken::blocked(Blocked::Indefinitely)),
        Room::Until(at) => return Ok(Taken::blocked(Blocked::Until(at))),
    };
    turns::settle(tx)?;
    let (most, room) = match request.chunk {
        None => (runs, request.room),
        Some(chunk) => match chunks::lock_fill(tx, &request.queue, chunk, runs)? {
            Some(Fill::Enough(jobs)) => (jobs, request.room * chunk.size),
            Some(Fill::Short(short)) => return Ok(Taken::blocked(Blocked::FillingUntil(short.until))),
            None => return Ok(Taken::blocked(Blocked::Indefinitely)),
        },
    };
    let mut claimer = Claimer { queue: &request.queue, owner, jobs: Vec::new() };
    gather(tx, &mut claimer, most, room)?;
    claimer.finish(tx, request, runs)
}

/// Takes the jobs of up to `room` runs for now and `ahead` more, in the order to start them.
pub(in crate::store) fn take(tx: &mut Tx, owner: OwnerId, request: &ClaimRequest) -> Result<Taken> {
    claim(tx, owner, request, |tx, claimer, most, room| {
        let spans = tx.cursors().spans(claimer.queue, LookBack::No);
        claimer.jobs = claimer
            .take_spans(tx, TicketRanges { queue: claimer.queue, spans: &spans, most, yields_to_groups: true })?;
        let floors = claimer.jobs.iter().map(|it| (it.job.priority.into(), it.job.claim.id + 1));
        tx.cursors().move_to(claimer.queue, floors);
        if claimer.jobs.is_empty() {
            turns::serve(tx, claimer, most, room)?;
        }
        Ok(())
    })
}

/// Like `take`, for only the calls that the owner's own runs have made, wherever they stand in the queue.
pub(in crate::store) fn take_own_calls(tx: &mut Tx, owner: OwnerId, request: &ClaimRequest) -> Result<Taken> {
    // The host is stopping, so no chunk waits to fill.
    let request = ClaimRequest { chunk: request.chunk.map(|chunk| Chunk { wait: 0, ..chunk }), ..request.clone() };
    claim(tx, owner, &request, |tx, claimer, most, room| {
        // Every call has an expiry, and that index leaves out the rest of the backlog.
        let sql =
            sql!("SELECT grp, priority, job FROM ready WHERE expires_at > 0 AND caller = $1 AND queue || '' = $2");
        let mut calls: Vec<(String, i64, JobId)> = tx.query(sql, &params![owner, claimer.queue], |row| {
            Ok((row.get("grp")?, row.get("priority")?, row.get("job")?))
        })?;
        calls.sort_unstable_by_key(|(_, priority, job)| (Reverse(*priority), *job));
        let calls = Vec::from_iter(calls.iter().map(|(group, priority, job)| TicketRange::one(group, *priority, *job)));
        turns::serve_out_of_turn(tx, claimer, calls, most.min(room))
    })
}

/// Gives each job a claim and an owner of its own. They are all the jobs of claims that this transaction has made.
pub(in crate::store) fn split(tx: &mut Tx, queue: &str, jobs: &mut [Claimed], owners: &[OwnerId]) -> Result<()> {
    remove(tx, jobs.iter().map(|job| job.claim.token))?;
    record(tx, queue, owners.iter().zip(jobs).map(|(owner, job)| (*owner, vec![&mut job.claim])))
}

/// Each job is about to be its owner's only suspect, so a death of the owner is held against it. Takes ids and tokens.
pub(in crate::store) fn mark_sole_suspects(tx: &mut Tx, claims: &[(JobId, i64)]) -> Result<()> {
    let sql =
        sql!("INSERT INTO attempts (job, suspect_in) VALUES ($1, $2) ON CONFLICT (job) DO UPDATE SET suspect_in = $2");
    tx.execute_each(sql, claims.iter().map(|(job, token)| params![*job, *token]))
}

/// Hands back what the store thinks that the owners hold, beyond the claims that they really do.
pub(in crate::store) fn hand_back_all_but(tx: &mut Tx, owners: &[OwnerId], held: &[(JobId, i64)]) -> Result<()> {
    let held = BTreeSet::from_iter(held);
    let sql = sql!("SELECT * FROM claims WHERE token > 0 AND owner + 0 = $1");
    let claims = match owners {
        [owner] => tx.all(sql, &params![*owner])?,
        _ => ClaimRecord::list(tx, None)?,
    };
    let claims = claims.iter().filter(|claim| owners.contains(&claim.owner));
    let jobs = claims.flat_map(|claim| claim.jobs.iter().map(|job| (*job, claim.token)));
    hand_back(tx, &Vec::from_iter(jobs.filter(|job| !held.contains(job))))
}

/// Takes ids and tokens.
pub(in crate::store) fn hand_back(tx: &mut Tx, claims: &[(JobId, i64)]) -> Result<()> {
    let jobs = locks::lock_claimed(tx, claims)?;
    transitions::apply(tx, jobs.into_iter().map(|job| job.unless_stopped(Change::HandedBack)))
}

pub(in crate::store) fn void_claim(id: JobId) -> Error {
    Error::not_found(format!("the claim on job {id} is void: the job has ended, or was rescued"))
}

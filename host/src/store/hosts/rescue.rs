//! Freeing what an owner held once its lease has run out.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::JobId;

use crate::{
    Result,
    store::{
        db::{FromRow, params, sql},
        queue::{
            Tx,
            locks::{self, LockedJob},
            missing_keys, permits,
            transitions::{self, Change},
        },
        rules::works,
        types::{Failure, OwnerId, Rescue, Rescued, STRIKES},
    },
};

/// The most owners, and about the most jobs, that one rescue takes on.
const STEP: usize = 2000;

/// A claim whose owner is not live.
struct Orphan {
    token: i64,
    owner: OwnerId,
    size: usize,
}

pub(in crate::store) fn rescue(tx: &mut Tx, rescue: Rescue) -> Result<Rescued> {
    pull_back_heartbeats(tx, rescue)?;
    let sql = sql!(
        "SELECT id FROM hosts
         WHERE live = 1 AND beat_at + lease < $1 AND lease / 2 <= $2 AND beat_at + lease / 2 <= $3 AND id <> $4
         LIMIT $5";
        "FOR UPDATE SKIP LOCKED"
    );
    let now = tx.now;
    let lost: Vec<OwnerId> = tx.all(sql, &params![now, rescue.steady, rescue.writable_at, rescue.rescuer, STEP])?;
    let sql = sql!("UPDATE hosts SET live = 0, state = 'lost' WHERE id = $1");
    tx.execute_each(sql, lost.iter().map(|owner| params![*owner]))?;
    permits::release_all_of(tx, &lost)?;
    if rescue.skips_search && lost.is_empty() {
        return Ok(Rescued::default());
    }

    // Sought apart from the above, because rows that a frozen owner had locked are skipped until they come free.
    // `token > 0` has PostgreSQL read the index, and not the pages that a past burst has left empty.
    let sql = sql!(
        "SELECT token, owner, size FROM claims
         WHERE token > 0 AND owner NOT IN (SELECT id FROM hosts WHERE live = 1)
         LIMIT $1"
    );
    let orphans = tx.query(sql, &params![STEP], |row| {
        Ok(Orphan { token: row.get("token")?, owner: row.get("owner")?, size: row.get("size")? })
    })?;
    // Before the jobs are freed, or each call in a chain would run again and build the rest of the chain anew.
    if cancel_calls_of(tx, lost.iter().copied().chain(orphans.iter().map(|claim| claim.owner)).collect())? {
        return Ok(Rescued { jobs: 0, more: true });
    }
    let mut tokens = Vec::new();
    let mut size = 0;
    for claim in &orphans {
        if size < STEP {
            tokens.push(claim.token);
            size += claim.size;
        }
    }
    let mut jobs = locks::lock_free_claims(tx, tokens, |_| true)?;
    let opened = jobs.iter().filter(|job| needs_key(job));
    let unopenable = missing_keys::unopenable_jobs(tx, opened.map(|job| (job.id, job.workflow)))?;
    jobs.retain(|job| !unopenable.contains(&job.id));
    let freed = jobs.len();
    free(tx, jobs)?;
    Ok(Rescued { jobs: freed, more: freed.max(lost.len()) >= STEP })
}

/// Whether freeing it opens values. A death opens the job's own, and a cancel only those of its instance.
fn needs_key(job: &LockedJob) -> bool {
    if job.is_stopping() { job.workflow.is_some() } else { has_last_strike(job) }
}

/// A job is dead once enough owners have died while it was the sole suspect.
fn has_last_strike(job: &LockedJob) -> bool {
    job.attempts.strikes + u32::from(job.is_sole_suspect()) >= STRIKES
}

fn free(tx: &mut Tx, jobs: Vec<LockedJob>) -> Result<()> {
    let works = works::named(tx, jobs.iter().filter(|job| has_last_strike(job)).map(|job| &*job.queue))?;
    let failure = |job: &LockedJob| {
        // A host's job is interrupted a few times before it is the only suspect. A claimer's gets a strike every time.
        let error = if job.attempts.interruptions == job.attempts.strikes {
            format!(
                "its HTTP claim expired {STRIKES} times in a row; claim it with a longer `lease`, or extend that in time"
            )
        } else {
            format!("its host died or fell silent {STRIKES} times while running this job alone")
        };
        let compensate = works.get(&*job.queue).and_then(|work| work.compensate.clone());
        Failure { error, retry_in: None, own_process: false, compensate }
    };
    let last_strikes = jobs.iter().filter(|job| has_last_strike(job));
    let failures = BTreeMap::from_iter(last_strikes.map(|job| (job.id, failure(job))));
    let changes = jobs.into_iter().map(|job| match failures.get(&job.id) {
        Some(failure) => job.unless_stopped(Change::Failed(failure)),
        None => job.unless_stopped(Change::Rescued),
    });
    transitions::apply(tx, changes)
}

/// Cancels the calls that runs of these dead owners have made, and says whether more may be left.
fn cancel_calls_of(tx: &mut Tx, owners: BTreeSet<OwnerId>) -> Result<bool> {
    // An HTTP claimer has no name, and makes no calls.
    let sql = sql!("SELECT id FROM hosts WHERE id = $1 AND name IS NOT NULL");
    let hosts = tx.query_each(sql, owners.into_iter().map(|owner| params![owner]), OwnerId::from_row)?;
    if hosts.is_empty() {
        return Ok(false);
    }
    let mut waiting = Vec::new();
    // Every call has an expiry, and those indexes leave out the rest of the backlog.
    for sql in [
        sql!("SELECT job FROM ready WHERE expires_at > 0 AND caller = $1 LIMIT $2"; "FOR UPDATE SKIP LOCKED"),
        sql!("SELECT job FROM scheduled WHERE expires_at > 0 AND caller = $1 LIMIT $2"; "FOR UPDATE SKIP LOCKED"),
    ] {
        waiting.extend(tx.query_each(sql, hosts.iter().map(|host| params![*host, STEP]), JobId::from_row)?);
    }
    let mut calls = locks::read(tx, waiting.iter().copied())?;
    calls.extend(locks::lock_running_if(tx, |job| job.caller.is_some_and(|caller| hosts.contains(&caller)))?);
    transitions::apply(tx, calls.into_iter().filter_map(|call| call.cancel(Some("its caller's host has died"))))?;
    Ok(waiting.len() >= STEP)
}

/// After the clock has stepped back, a dead owner's lease would last until it had caught up.
///
/// Nothing else moves a heartbeat back, and this waits until the rescuer has seen the new clock for half a lease. If the
/// clock stepped forward again sooner, a host that had seen neither step would take the early heartbeat for silence.
fn pull_back_heartbeats(tx: &mut Tx, rescue: Rescue) -> Result<()> {
    let begun = tx.now;
    if rescue.writable_at > begun {
        return Ok(());
    }
    let sql = sql!("SELECT id, beat_at FROM hosts WHERE live = 1 AND beat_at > $1 AND lease / 2 <= $2");
    let ahead: Vec<(OwnerId, i64)> =
        tx.query(sql, &params![begun, rescue.steady], |row| Ok((row.get("id")?, row.get("beat_at")?)))?;
    if ahead.is_empty() {
        return Ok(());
    }
    // A heartbeat that has come since this transaction began is not in the future.
    let now = tx.read_clock()?;
    let ahead = ahead.into_iter().filter(|(_, at)| *at > now).map(|(id, at)| params![id, at, now]);
    tx.execute_each(sql!("UPDATE hosts SET beat_at = $3 WHERE id = $1 AND beat_at = $2"), ahead)
}

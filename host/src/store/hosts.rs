//! The owners of claims: their leases, what they declare, and the rescue of what a dead one held.

use std::collections::BTreeMap;

use super::{
    claims, completion, declarations,
    driver::Table,
    reloads, retention,
    row::{params, to_json, values},
    status,
    transitions::{self, Change, Locked},
    tx::Tx,
    types::{Failure, Heartbeat, HeartbeatReply, OwnerId, Rescue, STRIKES},
    workflows,
};
use crate::{Kind, Result, WorkInfo, model::HostReport};

/// The most owners and jobs that one rescue takes on.
const RESCUE: i64 = 2000;

/// Renews the lease, also one that has run out, unless another host has acted on that.
pub(super) fn heartbeat(tx: &mut Tx, beat: &Heartbeat) -> Result<HeartbeatReply> {
    if let Some((name, lease)) = &beat.join {
        let sql = "INSERT INTO hosts (id, name, live, state, lease, started_at, beat_at)
                   VALUES ($1, $2, 1, 'starting', $3, $4, $4) ON CONFLICT DO NOTHING";
        tx.execute(sql, params![beat.owner, name, *lease, tx.now])?;
    }
    let sql = "UPDATE hosts SET beat_at = $2, state = $3, report = coalesce($4, report) WHERE id = $1 AND live = 1";
    let renewed =
        tx.execute(sql, params![beat.owner, tx.now, beat.state.as_str(), &beat.report.as_ref().map(to_json)])?;
    Ok(HeartbeatReply { now: tx.now, lost: renewed == 0 })
}

/// Hands back all that the host holds. One that failed stays listed, with its report.
pub(super) fn leave(tx: &mut Tx, id: OwnerId, failure: Option<&HostReport>) -> Result<()> {
    claims::hand_back_all_but(tx, id, &[])?;
    tx.execute("UPDATE permits SET owner = NULL WHERE owner = $1", params![id])?;
    let left = match failure {
        Some(report) => {
            let sql = "UPDATE hosts SET live = 0, state = 'failed', beat_at = $2, report = $3 WHERE id = $1";
            tx.execute(sql, params![id, tx.now, &to_json(report)])
        }
        None => tx.execute("DELETE FROM hosts WHERE id = $1", params![id]),
    };
    left?;
    declarations::host_left(tx, id)
}

/// Records some of a host's works, and lets parked instances try the new code.
/// Says where other hosts have other limits.
pub(super) fn declare(tx: &mut Tx, host: OwnerId, works: &[WorkInfo]) -> Result<Vec<String>> {
    tx.execute_each("DELETE FROM unused FOR EACH WHERE name == $1", works.iter().map(|work| values![&work.name]))?;
    declarations::add(tx, host, works)?;
    let by_name: BTreeMap<_, _> = works.iter().map(|work| (&work.name, work)).collect();
    retention::declare(tx, host, by_name.values().copied())?;
    let flows = by_name.values().filter(|work| work.kind == Kind::Workflow);
    workflows::wake_parked(tx, flows.map(|work| &*work.name))?;

    let mut others = reloads::live(tx)?;
    others.remove(&host);
    let mut own = HostReport::default();
    by_name.values().for_each(|work| own.add(work));
    Ok(others.values().flat_map(|(name, other)| own.disagreements(name, other)).collect())
}

/// Frees the jobs of owners whose leases have run out. Gives their number, and whether more may wait.
pub(super) fn rescue(tx: &mut Tx, rescue: Rescue) -> Result<(usize, bool)> {
    pull_back_heartbeats(tx)?;
    let sql = "SELECT id FROM hosts
               WHERE live = 1 AND beat_at + lease < $1 AND lease / 2 <= $2 AND beat_at + lease / 2 <= $3 AND id <> $4
               LIMIT $5 FOR UPDATE SKIP LOCKED";
    let lost = tx.all(sql, params![tx.now, rescue.steady, rescue.witnessed, rescue.rescuer, RESCUE])?;
    tx.execute_for("UPDATE hosts SET live = 0, state = 'lost' WHERE id = ANY($1)", &lost)?;
    tx.execute_for("UPDATE permits SET owner = NULL WHERE owner = ANY($1)", &lost)?;
    if rescue.is_brief && lost.is_empty() {
        return Ok((0, false));
    }

    // Sought apart from the above, because rows that a frozen owner had locked are skipped until they come free.
    // `id > 0` has PostgreSQL read the index, and not the pages that a past burst has left empty.
    let sql = "SELECT DISTINCT owner FROM running WHERE id > 0
               AND owner NOT IN (SELECT id FROM hosts WHERE live = 1) LIMIT $1";
    let owners: Vec<OwnerId> = tx.all(sql, params![RESCUE])?;
    // Before the jobs are freed, or each call in a chain would run again and build the rest of the chain anew.
    if cancel_calls_of(tx, &[&lost[..], &owners].concat())? {
        return Ok((0, true));
    }
    if owners.is_empty() {
        return Ok((0, lost.len() as i64 == RESCUE));
    }
    let rest = "id > 0 AND owner = ANY($1) LIMIT $2 FOR UPDATE SKIP LOCKED";
    let jobs = transitions::lock_where(tx, Table::Running, rest, params![&owners, RESCUE])?;
    let is_guilty = |job: &Locked| job.strikes + u32::from(job.accused) >= STRIKES;
    let works = if jobs.iter().any(is_guilty) { status::works(tx)? } else { BTreeMap::new() };
    // A host's job is narrowed down for longer than it is accused. A claimer's is accused at once, and every time.
    let error = |job: &Locked| match job.interruptions == job.strikes {
        true => format!(
            "its HTTP claim expired {STRIKES} times in a row; claim it with a longer `lease`, or extend that in time"
        ),
        false => format!("its host died or fell silent {STRIKES} times while running this job alone"),
    };
    let verdict = |job: &Locked| Failure {
        error: error(job),
        retry_in: None,
        own_process: false,
        compensate: works.get(&*job.queue).and_then(|work| work.compensate.clone()),
    };
    let verdicts: Vec<_> = jobs.iter().map(|job| is_guilty(job).then(|| verdict(job))).collect();
    let changes = verdicts.iter().map(|verdict| verdict.as_ref().map_or(Change::Rescued, Change::Failed));
    completion::change(tx, jobs.into_iter().zip(changes).map(|(job, change)| job.unless_stopped(change)))?;
    Ok((verdicts.len(), verdicts.len().max(lost.len()) as i64 == RESCUE))
}

/// Cancels the calls that runs of these dead owners have made, and says whether more may be left.
fn cancel_calls_of(tx: &mut Tx, owners: &[OwnerId]) -> Result<bool> {
    if owners.is_empty() {
        return Ok(false);
    }
    // An HTTP claimer has no name, and makes no calls.
    let hosts: Vec<OwnerId> =
        tx.all("SELECT id FROM hosts WHERE id = ANY($1) AND name IS NOT NULL", params![owners])?;
    if hosts.is_empty() {
        return Ok(false);
    }
    let mut calls = Vec::new();
    for (table, condition) in [(Table::Waiting, "expires_at > 0"), (Table::Running, "id > 0 AND stop = 0")] {
        let rest = format!("{condition} AND caller = ANY($1) LIMIT $2 FOR UPDATE SKIP LOCKED");
        calls.extend(transitions::lock_where(tx, table, &rest, params![&hosts, RESCUE])?);
    }
    let more = calls.len() as i64 >= RESCUE;
    completion::change(tx, calls.into_iter().filter_map(|call| call.cancel(Some("its caller's host has died"))))?;
    Ok(more)
}

/// After the clock has stepped back, a dead owner's lease would last until it had caught up.
fn pull_back_heartbeats(tx: &mut Tx) -> Result<()> {
    let ahead: Vec<(OwnerId, i64)> =
        tx.all("SELECT id, beat_at FROM hosts WHERE live = 1 AND beat_at > $1", params![tx.now])?;
    if ahead.is_empty() {
        return Ok(());
    }
    // A heartbeat that has come since this transaction began is not in the future.
    let now = tx.db.clock(tx.now)?;
    let ahead = ahead.into_iter().filter(|(_, at)| *at > now).map(|(id, at)| values![id, at, now]);
    tx.execute_each("UPDATE hosts SET beat_at = $3 FOR EACH WHERE id == $1 AND beat_at = $2", ahead)
}

/// `None` stands for everything. That pause and those of single works are set and lifted apart. Says whether it
/// has changed.
pub(crate) fn set_paused(tx: &mut Tx, work: Option<&str>, paused: bool) -> Result<bool> {
    tx.wake.jobs = true;
    let sql = match paused {
        true => "INSERT INTO pauses (work) VALUES ($1) ON CONFLICT DO NOTHING",
        false => "DELETE FROM pauses WHERE work = $1",
    };
    tx.execute(sql, params![work.unwrap_or_default()]).map(|rows| rows > 0)
}

/// The empty name stands for everything.
pub(crate) fn pauses(tx: &mut Tx) -> Result<Vec<String>> {
    tx.all("SELECT work FROM pauses ORDER BY work", &[])
}

pub(crate) fn is_alive(tx: &mut Tx, owner: Option<OwnerId>) -> Result<bool> {
    tx.exists("SELECT id FROM hosts WHERE id = $1 AND live = 1 AND beat_at + lease >= $2", params![owner, tx.now])
}

/// The owner of a job that runs.
pub(crate) fn owner(tx: &mut Tx, job: i64) -> Result<Option<OwnerId>> {
    tx.first("SELECT owner FROM running WHERE id = $1", params![job])
}

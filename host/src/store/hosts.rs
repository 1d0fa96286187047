//! The owners of claims: their leases, what they declare, and the rescue of what a dead one held.

use super::{
    Tx, claims,
    driver::params,
    jobs,
    outcomes::{self, Ending, Failure},
    status,
    tx::to_json,
    workflows,
};
use crate::{Error, HostState, Result, WorkInfo, model::HostReport};

/// A job is dead once this many hosts have died while it had them to itself.
const STRIKES: i64 = 3;

#[derive(Clone, Debug)]
pub(crate) struct Beat {
    pub state: HostState,
    /// Left out while it has not changed.
    pub report: Option<HostReport>,
}

/// An HTTP claimer has no name.
pub(crate) fn join(tx: &mut Tx, id: i64, name: Option<&str>, lease: i64) -> Result<()> {
    let sql = "INSERT INTO hosts (id, name, live, state, lease, started_at, beat_at)
               VALUES ($1, $2, 1, 'starting', $3, $4, $4) ON CONFLICT DO NOTHING";
    tx.execute(sql, params![id, name, lease, tx.now]).map(drop)
}

/// Renews the lease, also one that has run out, unless another host has acted on that.
pub(super) fn beat(tx: &mut Tx, id: i64, beat: &Beat) -> Result<()> {
    let sql = "UPDATE hosts SET beat_at = $2, state = $3, report = coalesce($4, report) WHERE id = $1 AND live = 1";
    tx.execute(sql, params![id, tx.now, beat.state.as_str(), &beat.report.as_ref().map(to_json)]).map(drop)
}

pub(super) fn fence(tx: &mut Tx, id: i64) -> Result<()> {
    let live = tx.row("SELECT id FROM hosts WHERE id = $1 AND live = 1 FOR UPDATE", params![id])?;
    live.map(drop).ok_or_else(|| Error::not_found("this host was taken for dead, so its runs can write nothing"))
}

/// Hands back all that the host holds. One that failed stays listed, with its report.
pub(crate) fn leave(tx: &mut Tx, id: i64, failure: Option<&HostReport>) -> Result<()> {
    claims::release_all_but(tx, id, &[])?;
    tx.execute("UPDATE permits SET owner = NULL WHERE owner = $1", params![id])?;
    let left = match failure {
        Some(report) => {
            let sql = "UPDATE hosts SET live = 0, state = 'failed', beat_at = $2, report = $3 WHERE id = $1";
            tx.execute(sql, params![id, tx.now, &to_json(report)])
        }
        None => tx.execute("DELETE FROM hosts WHERE id = $1", params![id]),
    };
    left.map(drop)
}

/// Records a host's works, drops schedules that no host has any more, and lets parked instances try the new code.
pub(crate) fn declare(tx: &mut Tx, host: i64, works: &[WorkInfo]) -> Result<()> {
    let known = status::works(tx)?;
    let others = tx.rows("SELECT report FROM hosts WHERE live = 1 AND id <> $1", params![host])?;
    let others: Vec<HostReport> = others.into_iter().filter_map(|mut row| row.json()).collect();
    for work in works.iter().filter(|work| known.get(&work.name) != Some(work)) {
        let sql =
            "INSERT INTO works (name, info) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET info = excluded.info";
        tx.execute(sql, params![&work.name, &to_json(work)])?;
    }
    for mut row in tx.rows("SELECT work, schedule FROM schedules", &[])? {
        let (name, schedule) = (row.text(), Some(row.text()));
        let replaced = works.iter().any(|work| work.name == name && work.schedule != schedule);
        if replaced && !others.iter().any(|other| other.schedules.get(&name) == schedule.as_ref()) {
            tx.execute("DELETE FROM schedules WHERE work = $1 AND schedule = $2", params![&name, &schedule])?;
        }
    }
    let mut flows = works.iter().filter(|work| work.kind == crate::Kind::Workflow);
    flows.try_for_each(|work| workflows::wake_parked(tx, &work.name))
}

/// Frees the jobs of owners whose leases have run out, and gives their number.
///
/// `steady` is how long the rescuer has had unbroken access to the store. After an outage every lease has run out,
/// and the owners get half a lease to show that they live.
pub(crate) fn rescue(tx: &mut Tx, rescuer: i64, steady: i64) -> Result<usize> {
    let sql = "SELECT id FROM hosts WHERE live = 1 AND beat_at + lease < $1 AND lease / 2 <= $2 AND id <> $3
               FOR UPDATE SKIP LOCKED";
    for id in tx.ints(sql, params![tx.now, steady, rescuer])? {
        tx.execute("UPDATE hosts SET live = 0, state = 'lost' WHERE id = $1", params![id])?;
        tx.execute("UPDATE permits SET owner = NULL WHERE owner = $1", params![id])?;
    }
    // Sought apart from the above, because rows that a frozen owner had locked are skipped until they come free.
    let sql = "SELECT DISTINCT owner FROM jobs WHERE state = 2 AND owner NOT IN (SELECT id FROM hosts WHERE live = 1)";
    let mut rescued = 0;
    for owner in tx.ints(sql, &[])? {
        let sql = "SELECT id, strikes + alone FROM jobs WHERE state = 2 AND owner = $1 FOR UPDATE SKIP LOCKED";
        let mut innocent = Vec::new();
        for mut row in tx.rows(sql, params![owner])? {
            rescued += 1;
            match (row.int(), row.int()) {
                (id, STRIKES..) => condemn(tx, id)?,
                (id, _) => innocent.push(id),
            }
        }
        let sql = "UPDATE jobs SET interruptions = interruptions + 1, strikes = strikes + alone WHERE id = ANY($1)";
        tx.execute(sql, params![&innocent])?;
        claims::release(tx, owner, &innocent)?;
    }
    Ok(rescued)
}

fn condemn(tx: &mut Tx, id: i64) -> Result<()> {
    let Some(job) = jobs::lock(tx, id)? else { return Ok(()) };
    if job.stop {
        return outcomes::end(tx, &job, Ending::Cancelled(None));
    }
    let error = format!("its host died or fell silent {STRIKES} times while running this job alone");
    let compensate = status::work(tx, &job.queue)?.and_then(|work| work.compensate);
    outcomes::fail(tx, &job, &Failure { error, retry_in: None, apart: false, compensate })
}

/// `None` stands for everything. That pause and those of single works are set and lifted apart.
pub(crate) fn set_paused(tx: &mut Tx, work: Option<&str>, paused: bool) -> Result<()> {
    tx.wake.jobs = true;
    let sql = match paused {
        true => "INSERT INTO pauses (work) VALUES ($1) ON CONFLICT DO NOTHING",
        false => "DELETE FROM pauses WHERE work = $1",
    };
    tx.execute(sql, params![work.unwrap_or_default()]).map(drop)
}

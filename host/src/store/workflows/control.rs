//! What a client does to instances.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::__private::protocol::{
    self,
    workflow::{BYTES, Entry, event},
};

use super::Locked;
use crate::{
    Error, InstanceState, Result,
    store::{
        Tx,
        driver::params,
        jobs::{self, Tie},
    },
};

/// The most signals that an instance keeps for waits that have not come.
const INBOX: i64 = 1000;

/// Gives the instance's id. `job` names the workflow and holds the input.
pub(crate) fn start(tx: &mut Tx, key: &str, job: &protocol::Job) -> Result<i64> {
    if let Some(id) = tx.int("SELECT id FROM workflows WHERE name = $1 AND key = $2", params![&job.queue, key])? {
        return Ok(id);
    }
    let id = jobs::enqueue_one(tx, job, Tie::default())?;
    tx.execute("UPDATE jobs SET workflow = id WHERE id = $1", params![id])?;
    let sql = "INSERT INTO workflows (id, name, key, state, job, entries, created_at, moved_at, input)
               VALUES ($1, $2, $3, 'running', $1, 1, $4, $4, $5)";
    tx.execute(sql, params![id, &job.queue, key, tx.now, job.payload.get()])?;
    let sql = "INSERT INTO history (workflow, number, live, at, event) VALUES ($1, 1, 0, $2, $3)";
    tx.execute(sql, params![id, tx.now, event::CREATED])?;
    Ok(id)
}

pub(crate) fn signal(tx: &mut Tx, name: &str, key: &str, signal: &str, data: &str) -> Result<()> {
    let mut flow = Locked::by_key(tx, name, key)?;
    if flow.ending.is_some() {
        return Err(refusal(&flow, "it takes no more signals"));
    }
    let sql =
        "SELECT count(*), CAST(sum(octet_length(data)) AS BIGINT) FROM mail WHERE workflow = $1 AND is_answer = 0";
    let full = |mut row: crate::store::driver::Row| row.int() >= INBOX || row.int() as usize + data.len() > BYTES;
    if tx.row(sql, params![flow.id])?.is_some_and(full) {
        return Err(refusal(&flow, "it holds its limit of 1,000 signals or 32 MiB that no wait has taken"));
    }
    let entry = Entry {
        event: event::SIGNALLED.into(),
        step: Some(signal.into()),
        data: Some(data.into()),
        ..Entry::default()
    };
    flow.record(tx, &entry, false, None)?;
    flow.deliver(tx, signal, false, data, None)?;
    flow.store(tx)
}

pub(crate) fn cancel(tx: &mut Tx, name: &str, key: &str) -> Result<()> {
    let mut flow = Locked::by_key(tx, name, key)?;
    match flow.ending {
        Some(InstanceState::Cancelled) => return Ok(()),
        Some(_) => return Err(refusal(&flow, "only one that is running, waiting or parked can be cancelled")),
        None => {
            (flow.state, flow.ending, flow.error) = (InstanceState::Compensating, Some(InstanceState::Cancelled), None)
        }
    }
    flow.store(tx)?;
    jobs::lock(tx, flow.job)?.map_or(Ok(()), |job| jobs::stop(tx, &job, None))
}

pub(crate) fn retry(tx: &mut Tx, name: &str, key: &str) -> Result<()> {
    let mut flow = Locked::by_key(tx, name, key)?;
    match flow.state {
        InstanceState::Parked => flow.wake(tx)?,
        InstanceState::Failed | InstanceState::TimedOut => {
            reopen(tx, &flow)?;
            flow.restart(tx)?;
        }
        _ => return Err(refusal(&flow, "only one that has failed, timed out or is parked can be retried")),
    }
    (flow.state, flow.ending, flow.error) = (InstanceState::Running, None, None);
    flow.note(tx, event::RETRIED, None, None, None)?;
    flow.store(tx)
}

/// Makes replay forget the steps that never ended, and those whose failure ended the instance. A failure that the
/// workflow handled and went on from stays, or replay would take another path than the one it has saved.
fn reopen(tx: &mut Tx, flow: &Locked) -> Result<()> {
    let sql = "SELECT step, event, kind FROM history WHERE workflow = $1 AND live = 1 ORDER BY number";
    let (mut latest, mut blamed, mut unhandled) = (BTreeMap::new(), Vec::new(), Vec::new());
    for mut row in tx.rows(sql, params![flow.id])? {
        let (step, event, kind) = (row.text(), row.text(), row.maybe_text());
        // Telling someone of a failure is not going on from it.
        if kind.is_some_and(|kind| kind != "enqueue") {
            unhandled.clear();
        }
        if [event::FAILED, event::TIMED_OUT].contains(&event.as_str()) {
            let named = flow.error.as_ref().is_some_and(|error| error.contains(&format!("{step:?}")));
            if named { blamed.push(step.clone()) } else { unhandled.push(step.clone()) }
        }
        latest.insert(step, event);
    }
    let failed: BTreeSet<_> = blamed.iter().chain(&unhandled).map(String::as_str).collect();
    // A race that a failure won is run afresh, or its winner would go again with no rival to limit it.
    let undecided: BTreeSet<_> = failed.iter().flat_map(|step| enclosing(step)).collect();
    for (step, event) in &latest {
        let lost = event == event::CANCELLED && enclosing(step).any(|race| undecided.contains(race));
        if !event::ends(event) || lost || failed.contains(step.as_str()) || undecided.contains(step.as_str()) {
            flow.forget(tx, step)?;
        }
    }
    Ok(())
}

/// The races and sets that a step stands in: `a` and `a/0/b` for `a/0/b/1/c`.
fn enclosing(step: &str) -> impl Iterator<Item = &str> {
    step.match_indices('/').step_by(2).map(|(end, _)| &step[..end])
}

/// New code may be able to replay what the old could not.
pub(in crate::store) fn wake_parked(tx: &mut Tx, name: &str) -> Result<()> {
    for id in tx.ints("SELECT id FROM workflows WHERE state = 'parked' AND name = $1", params![name])? {
        Locked::by_id(tx, id)?.iter().try_for_each(|flow| flow.wake(tx))?;
    }
    Ok(())
}

fn refusal(flow: &Locked, rule: &str) -> Error {
    Error::conflict(format!("the instance {:?} of {:?} is {}; {rule}", flow.key, flow.name, flow.state))
}

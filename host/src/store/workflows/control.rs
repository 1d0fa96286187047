//! What a client does to instances.

use std::collections::BTreeMap;

use workrole_plugin::__private::protocol::{
    self,
    workflow::{BYTES, Entry, event},
};

use super::Locked;
use crate::{
    Error, InstanceState, Json, Result,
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
            let input =
                tx.row("SELECT input FROM workflows WHERE id = $1", params![flow.id])?.map(|mut row| row.text());
            flow.job = flow.enqueue(tx, &protocol::Job::new(name, Json::stored(input.unwrap_or_default()).0))?;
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
    let sql = "SELECT step, event, error, kind FROM history WHERE workflow = $1 AND live = 1 ORDER BY number";
    let (mut again, mut unhandled) = (BTreeMap::new(), Vec::new());
    for mut row in tx.rows(sql, params![flow.id])? {
        let (step, event, error, begins) = (row.text(), row.text(), row.maybe_text(), row.maybe_text().is_some());
        if begins {
            unhandled.clear();
        }
        let failed = event::ends(&event) && error.is_some();
        let blamed = failed && flow.error.as_ref().is_some_and(|error| error.contains(&format!("{step:?}")));
        unhandled.extend(failed.then(|| step.clone()));
        again.insert(step, blamed || !event::ends(&event));
    }
    for step in again.into_iter().filter_map(|(step, again)| again.then_some(step)).chain(unhandled) {
        tx.execute("UPDATE history SET live = 0 WHERE workflow = $1 AND step = $2", params![flow.id, &step])?;
    }
    Ok(())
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

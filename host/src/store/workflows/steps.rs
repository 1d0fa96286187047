//! The table `steps`: what plain jobs have saved, and what applications have in their own transactions.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use super::instance::LockedInstance;
use crate::{
    Result,
    store::{
        db::{Reader, Row, params, secret, sql},
        history::{Entry, event},
        queue::Tx,
    },
};

pub(in crate::store) struct NewStep<'a> {
    pub job: JobId,
    pub name: &'a str,
    pub result: &'a str,
}

/// A repeat changes nothing.
pub(in crate::store) fn save_steps(tx: &mut Tx, steps: &[NewStep]) -> Result<()> {
    let now = tx.now;
    tx.execute_bulk(
        |sql| sql.add_steps,
        steps.iter().map(|step| params![step.job, step.name, now, secret(step.result)]),
    )
}

pub(in crate::store) fn drop_steps(tx: &mut Tx, jobs: &[JobId]) -> Result<()> {
    tx.execute_each(sql!("DELETE FROM steps WHERE job = $1"), jobs.iter().map(|job| params![*job]))
}

/// The steps of these jobs that no history has taken over, as entries, oldest first.
pub(super) fn read(tx: &mut Reader, jobs: impl Iterator<Item = JobId>) -> Result<BTreeMap<JobId, Vec<Entry>>> {
    let mut found = BTreeMap::<JobId, Vec<Entry>>::new();
    let add = |row: &mut Row| {
        let entry = Entry {
            step: row.get("name")?,
            at: row.get("at")?,
            data: row.get("result")?,
            undo: row.json("undo")?,
            ..Entry::new(event::DONE, None)
        };
        found.entry(row.get("job")?).or_default().push(entry);
        Ok(())
    };
    tx.query_bulk(|sql| sql.read_steps, jobs.map(|job| params![job]), add)?;
    for entries in found.values_mut() {
        entries.sort_by(|a, b| (a.at, &a.step).cmp(&(b.at, &b.step)));
    }
    Ok(found)
}

/// Copies the steps that applications have committed into the histories, where they are compensated like any other.
/// The rows stay, since their keys are what refuses a second run.
pub(super) fn take_over<'a>(tx: &mut Tx, flows: impl Iterator<Item = &'a mut LockedInstance>) -> Result<()> {
    let flows = Vec::from_iter(flows.filter(|flow| flow.has_steps));
    let mut found = read(tx, flows.iter().map(|flow| flow.job))?;
    for flow in flows {
        for entry in found.remove(&flow.job).unwrap_or_default() {
            let sql = sql!("UPDATE steps SET is_new = 0, result = $3, undo = NULL WHERE job = $1 AND name = $2");
            tx.execute(sql, &params![flow.job, &entry.step, secret("null")])?;
            flow.record(tx.now, &entry, true, None);
        }
    }
    Ok(())
}

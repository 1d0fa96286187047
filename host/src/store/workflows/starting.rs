//! Starting instances, any number at once.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::{__private::protocol::workflow::Start, Enqueued};

use crate::{
    Error, Kind, Result, WorkInfo,
    store::{
        db::{Row, params, secret, to_json},
        history::event,
        queue::{
            Tx,
            enqueue::{check_expiry, enqueue},
        },
        rules::works,
        with_refusals,
    },
};

/// Decides whether instances may be started. A name that no host has declared may yet be a workflow.
pub(in crate::store) struct StartChecker {
    works: BTreeMap<String, WorkInfo>,
    now: i64,
}

impl StartChecker {
    pub fn read<'a>(tx: &mut Tx, starts: impl IntoIterator<Item = &'a Start>) -> Result<Self> {
        Ok(Self { works: works::named(tx, starts.into_iter().map(|start| &*start.job.queue))?, now: tx.now })
    }

    pub fn check(&self, start: &Start) -> Result<()> {
        match self.works.get(&start.job.queue).filter(|work| work.kind != Kind::Workflow) {
            Some(WorkInfo { name, kind, .. }) => {
                Err(Error::invalid(format!("{name:?} is not a workflow, but {}", crate::text::kind(*kind))))
            }
            None => check_expiry(self.now, &start.job),
        }
    }
}

pub(crate) fn start(tx: &mut Tx, start: &Start) -> Result<Enqueued> {
    StartChecker::read(tx, [start])?.check(start)?;
    Ok(start_all(tx, &[start])?[0])
}

/// Starts those that are not refused.
pub(in crate::store) fn start_each(tx: &mut Tx, starts: &[Start]) -> Result<Vec<Result<Enqueued>>> {
    let startable = StartChecker::read(tx, starts)?;
    let checks = Vec::from_iter(starts.iter().map(|start| startable.check(start)));
    let allowed = starts.iter().zip(&checks).filter(|(_, checked)| checked.is_ok()).map(|(start, _)| start);
    let started = start_all(tx, &Vec::from_iter(allowed))?;
    Ok(with_refusals(checks, started))
}

/// Gives each instance's id, or that of the one which has its key.
pub(in crate::store) fn start_all(tx: &mut Tx, starts: &[&Start]) -> Result<Vec<Enqueued>> {
    let address = |start: &Start| (start.job.queue.clone(), start.key.clone());
    let keys = starts.iter().map(|start| params![&start.job.queue, &start.key]);
    let read = |row: &mut Row| Ok(((row.get("name")?, row.get("key")?), row.get("id")?));
    let found = tx.query_bulk(|sql| sql.find_instance_keys, keys, read)?;
    let mut ids: BTreeMap<(String, String), i64> = found.into_iter().collect();
    let mut seen = BTreeSet::new();
    let is_new =
        Vec::from_iter(starts.iter().map(|start| !ids.contains_key(&address(start)) && seen.insert(address(start))));
    let new = Vec::from_iter(starts.iter().zip(&is_new).filter(|(_, is_new)| **is_new).map(|(start, _)| *start));

    let jobs = enqueue(tx, new.iter().map(|start| &start.job))?;
    let now = tx.now;
    let metas = Vec::from_iter(new.iter().map(|start| to_json(&start.job.options().meta)));
    let mut instances = Vec::new();
    let mut history = Vec::new();
    let no_text = None::<&str>;
    let no_number = None::<i64>;
    for ((Enqueued { id, .. }, start), meta) in jobs.iter().zip(new).zip(&metas) {
        let Start { job, key, .. } = start;
        instances.push(params![*id, &job.queue, key, now, secret(job.payload.get()), job.priority, secret(meta)]);
        history.push(params![
            *id,
            1,
            false,
            now,
            event::CREATED,
            no_text,
            no_text,
            no_number,
            no_number,
            no_number,
            no_text,
            no_text,
            no_text
        ]);
        ids.insert(address(start), *id);
    }
    tx.execute_bulk(|sql| sql.link_first_jobs, jobs.iter().map(|job| params![job.id]))?;
    tx.execute_bulk(|sql| sql.add_instances, instances)?;
    tx.execute_bulk(|sql| sql.add_history, history)?;
    Ok(starts.iter().zip(is_new).map(|(start, is_new)| Enqueued::new(ids[&address(start)], is_new)).collect())
}

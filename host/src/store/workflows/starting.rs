//! Starting instances, any number at once.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::{
    __private::protocol::workflow::{Start, event},
    Enqueued,
};

use crate::{
    Error, Kind, Result, WorkInfo,
    store::{
        db::{params, sql, to_json},
        queue::{
            Tx,
            enqueue::{check_expiry, enqueue},
        },
        rules::works,
    },
};

/// The works that some starts name. One that no host has had may yet be a workflow.
pub(in crate::store) struct Startable {
    works: BTreeMap<String, WorkInfo>,
    now: i64,
}

impl Startable {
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
    Startable::read(tx, [start])?.check(start)?;
    Ok(start_all(tx, &[start])?[0])
}

/// Gives each instance's id, or that of the one which has its key.
pub(in crate::store) fn start_all(tx: &mut Tx, starts: &[&Start]) -> Result<Vec<Enqueued>> {
    let address = |start: &Start| (start.job.queue.clone(), start.key.clone());
    let sql = sql!("SELECT name, key, id FROM workflows WHERE name = $1 AND key = $2");
    let found = tx.query_each(sql, starts.iter().map(|start| params![&start.job.queue, &start.key]), |row| {
        Ok(((row.get("name")?, row.get("key")?), row.get("id")?))
    })?;
    let mut ids: BTreeMap<(String, String), i64> = found.into_iter().collect();
    let mut seen = BTreeSet::new();
    let is_new =
        Vec::from_iter(starts.iter().map(|start| !ids.contains_key(&address(start)) && seen.insert(address(start))));
    let new = Vec::from_iter(starts.iter().zip(&is_new).filter(|(_, is_new)| **is_new).map(|(start, _)| *start));

    let jobs = enqueue(tx, new.iter().map(|start| &start.job))?;
    let now = tx.now;
    for (Enqueued { id, .. }, start) in jobs.into_iter().zip(new) {
        let Start { job, key, .. } = start;
        tx.execute(sql!("UPDATE jobs SET workflow = id WHERE id = $1"), &params![id])?;
        let sql = sql!(
            "INSERT INTO workflows (id, name, key, state, job, entries, created_at, moved_at, input, priority, meta)
             VALUES ($1, $2, $3, 'running', $1, 1, $4, $4, $5, $6, $7)"
        );
        let meta = to_json(&job.options().meta);
        tx.execute(sql, &params![id, &job.queue, key, now, job.payload.get(), job.priority, &meta])?;
        let sql = sql!("INSERT INTO history (workflow, number, live, at, event) VALUES ($1, 1, 0, $2, $3)");
        tx.execute(sql, &params![id, now, event::CREATED])?;
        ids.insert(address(start), id);
    }
    Ok(starts.iter().zip(is_new).map(|(start, is_new)| Enqueued::new(ids[&address(start)], is_new)).collect())
}

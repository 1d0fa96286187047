//! Starting instances, any number at once.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::{
    __private::protocol::workflow::{Start, event},
    Enqueued,
};

use crate::{
    Error, Kind, Result, WorkInfo,
    store::{
        enqueue::enqueue,
        row::{Decoded, to_json, values},
        tx::Tx,
    },
};

/// The kinds of the works that some starts name. One that no host has had may yet be a workflow.
pub(in crate::store) struct Startable(BTreeMap<String, Kind>);

impl Startable {
    pub fn read<'a>(tx: &mut Tx, starts: impl IntoIterator<Item = &'a Start>) -> Result<Self> {
        let names = BTreeSet::from_iter(starts.into_iter().map(|start| &start.job.queue));
        let sql = "SELECT info FROM works WHERE name = $1 LIMIT 1";
        let works: Vec<Decoded<WorkInfo>> =
            tx.query_each(sql, names.into_iter().map(|name| values![name]), usize::MAX)?;
        Ok(Self(works.into_iter().map(|Decoded(work)| (work.name, work.kind)).collect()))
    }

    pub fn check(&self, start: &Start) -> Result<()> {
        match self.0.get_key_value(&start.job.queue).filter(|(_, kind)| **kind != Kind::Workflow) {
            Some((name, kind)) => {
                Err(Error::invalid(format!("{name:?} is not a workflow, but {}", crate::text::kind(*kind))))
            }
            None => Ok(()),
        }
    }
}

pub(crate) fn start(tx: &mut Tx, start: &Start) -> Result<Enqueued> {
    Startable::read(tx, [start])?.check(start)?;
    Ok(start_all(tx, &[start])?[0])
}

/// Gives each instance's id, or that of the one which has its key.
pub(in crate::store) fn start_all(tx: &mut Tx, starts: &[&Start]) -> Result<Vec<Enqueued>> {
    let key = |start: &Start| (start.job.queue.clone(), start.key.clone());
    let sql = "SELECT name, key, id FROM workflows WHERE name = $1 AND key = $2 LIMIT 1";
    let found = tx.query_each(sql, starts.iter().map(|start| values![&start.job.queue, &start.key]), usize::MAX)?;
    let mut ids: BTreeMap<_, _> = found.into_iter().map(|(name, key, id)| ((name, key), id)).collect();
    let is_new: Vec<_> =
        starts.iter().map(|start| !ids.contains_key(&key(start)) && ids.insert(key(start), 0).is_none()).collect();
    let new: Vec<_> = starts.iter().zip(&is_new).filter(|(_, is_new)| **is_new).map(|(start, _)| *start).collect();

    let (jobs, now): (Vec<_>, _) =
        (enqueue(tx, new.iter().map(|start| &start.job))?.iter().map(|job| job.id).collect(), tx.now);
    tx.execute_for("UPDATE waiting SET workflow = id WHERE id = ANY($1)", &jobs)?;
    let sql = "INSERT INTO workflows (id, name, key, state, job, entries, created_at, moved_at, input, priority, meta)
               SELECT $1, $2, $3, 'running', $1, 1, $4, $4, $5, $6, $7 FOR EACH";
    let metas = Vec::from_iter(new.iter().map(|start| to_json(&start.job.options().meta)));
    let rows = jobs.iter().zip(&new).zip(&metas).map(|((id, Start { job, key, .. }), meta)| {
        values![*id, &job.queue, key, now, job.payload.get(), i64::from(job.priority), meta]
    });
    tx.execute_each(sql, rows)?;
    let sql = "INSERT INTO history (workflow, number, live, at, event) SELECT $1, 1, 0, $2, $3 FOR EACH";
    tx.execute_each(sql, jobs.iter().map(|id| values![*id, now, event::CREATED]))?;
    ids.extend(new.iter().map(|start| key(start)).zip(jobs));
    Ok(starts.iter().zip(is_new).map(|(start, is_new)| Enqueued::new(ids[&key(start)], is_new)).collect())
}

//! What a step sets going beside a call: a child, or a batch. The end of either comes back as an answer.

use std::collections::BTreeMap;

use workrole_plugin::{
    __private::protocol::{Close, workflow::Start},
    Enqueued,
};

use super::{
    control,
    instance::{self, LockedInstance, LockedInstances},
    starting::{StartChecker, start_all},
};
use crate::{
    Error, InstanceState, Result,
    store::{
        db::{Links, params, sql},
        history::{Save, Starts, event},
        queue::{Tx, batches, enqueue::enqueue_linked},
        with_refusals,
    },
};

/// How many ancestors an instance may have.
const MOST_DEPTH: i64 = 32;

/// An entry that starts something.
struct StartingEntry<'a> {
    instance: i64,
    step: &'a str,
    event: &'a str,
    starts: &'a Starts,
}

fn starting_entries<'a>(saves: impl Iterator<Item = (i64, &'a Save)>) -> Vec<StartingEntry<'a>> {
    let mut found = Vec::new();
    for (instance, save) in saves {
        for entry in &save.entries {
            if let Some(step) = &entry.step
                && let Some(starts) = &entry.starts
            {
                found.push(StartingEntry { instance, step, event: &entry.event, starts });
            }
        }
    }
    found
}

/// A child that cannot be started answers at once, with the reason.
pub(super) fn start<'a>(
    tx: &mut Tx,
    parents: &mut LockedInstances,
    saves: impl Iterator<Item = (i64, &'a Save)>,
) -> Result<()> {
    let children = Vec::from_iter(starting_entries(saves).into_iter().filter_map(|entry| match entry.starts {
        Starts::Child(start) => Some((entry.instance, entry.step, start)),
        _ => None,
    }));
    let startable = StartChecker::read(tx, children.iter().map(|(.., start)| *start))?;
    let check = |parent: &LockedInstance, start| match parent.depth {
        ..MOST_DEPTH => startable.check(start),
        _ => Err(Error::invalid(format!(
            "children are nested over the limit of {MOST_DEPTH} deep; use `flow.restart` to repeat"
        ))),
    };
    let checks = Vec::from_iter(children.iter().map(|(parent, _, start)| check(&parents[parent], start)));
    let allowed = children.iter().zip(&checks).filter(|(_, checked)| checked.is_ok());
    let started = start_all(tx, &Vec::from_iter(allowed.map(|((.., start), _)| *start)))?;
    for ((parent, step, start), child) in children.into_iter().zip(with_refusals(checks, started)) {
        let Some(parent) = parents.get_mut(&parent) else { continue };
        match child.and_then(|child| attach(tx, parent, step, start, child)) {
            Err(error) if error.is_refusal() => parent.deliver_answer(tx, step, "null", Some(&error.to_string())),
            attached => attached?,
        }
    }
    Ok(())
}

fn attach(tx: &mut Tx, parent: &LockedInstance, step: &str, start: &Start, child: Enqueued) -> Result<()> {
    if !child.created {
        restart_own_child(tx, parent, step, start, child.id)?;
    }
    let sql = sql!(
        "UPDATE workflows SET parent = $2, parent_step = $3, depth = $4, awaited = 1, detached = $5 WHERE id = $1"
    );
    tx.execute(sql, &params![child.id, parent.id, step, parent.depth + 1, start.detached])
}

/// For a child whose key is taken. Only a retry of the parent meets a child of its own.
fn restart_own_child(tx: &mut Tx, parent: &LockedInstance, step: &str, start: &Start, id: i64) -> Result<()> {
    let name = &start.job.queue;
    let key = &start.key;
    let is_own = |child: &LockedInstance| child.parent == Some(parent.id) && child.parent_step.as_deref() == Some(step);
    let Some(mut child) = LockedInstance::by_id(tx, id)?.filter(is_own) else {
        let error = format!("{name:?} has another instance with the key {key:?}; give each child a key of its own");
        return Err(Error::conflict(error));
    };
    match child.state {
        InstanceState::Failed | InstanceState::TimedOut => control::retry(tx, name, key),
        InstanceState::Done | InstanceState::Cancelled => {
            child.begin_again(tx.now);
            child.forget_past(tx, start.job.payload.get())?;
            instance::renew_jobs(tx, &mut [&mut child])?;
            child.store(tx)
        }
        InstanceState::Compensating => {
            let error = format!("the instance {key:?} of {name:?} is still compensating; retry once it has ended");
            Err(Error::conflict(error))
        }
        InstanceState::Running | InstanceState::Waiting | InstanceState::Parked => Ok(()),
    }
}

/// Adds to the steps' batches, which the event `waiting` closes.
pub(super) fn add_members<'a>(tx: &mut Tx, saves: impl Iterator<Item = (i64, &'a Save)>) -> Result<()> {
    let mut parts = starting_entries(saves);
    parts.retain(|part| matches!(part.starts, Starts::Members { .. }));
    let sql = sql!("SELECT workflow, step, name FROM batches WHERE workflow = $1 AND step = $2");
    let names = tx.query_each(sql, parts.iter().map(|part| params![part.instance, part.step]), |row| {
        Ok(((row.get("workflow")?, row.get("step")?), row.get("name")?))
    })?;
    let mut names: BTreeMap<(i64, String), String> = names.into_iter().collect();
    let mut members = Vec::new();
    let mut closes = Vec::new();
    for StartingEntry { instance, step, event, starts } in parts {
        let Starts::Members { jobs, fails_fast } = starts else { continue };
        let address = (instance, step.to_owned());
        if !names.contains_key(&address) {
            let name = format!("workflow-{instance}-{:x}", tx.random_id());
            let sql = sql!(
                "INSERT INTO batches (name, state, created_at, changed_at, workflow, step, fails_fast)
                 VALUES ($1, 'open', $2, $2, $3, $4, $5)"
            );
            tx.execute(sql, &params![&name, tx.now, instance, step, *fails_fast])?;
            names.insert(address.clone(), name);
        }
        let batch = &names[&address];
        for job in jobs {
            let mut job = job.clone();
            job.options_mut().batch = Some(batch.clone());
            members.push((job, Links { erased_with: Some(instance), ..Links::default() }));
        }
        if event == event::WAITING {
            closes.push(Close { batch: batch.clone(), then: None });
        }
    }
    enqueue_linked(tx, members.iter().map(|(job, links)| (job, *links)))?;
    batches::close_all(tx, closes.iter())
}

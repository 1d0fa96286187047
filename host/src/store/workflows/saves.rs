//! What runs of instances save, and how they end.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    children,
    instance::{self, LockedInstance, LockedInstances},
    parking::CapableHosts,
    steps,
    withdrawal::{Withdrawal, withdraw},
};
use crate::{
    Error, InstanceState, Result,
    store::{
        db::{NEVER, params, secret, sql, to_json},
        history::{Halt, Save, Starts, event},
        queue::{
            Tx, alerts,
            batches::BatchChecker,
            enqueue::{check_expiry, enqueue, enqueue_linked},
            locks::LockedJob,
            transitions::{self, Change},
        },
        types::Failure,
    },
};

/// One run's save, with its job, whose claim holds.
pub(in crate::store) struct RunSave<'a> {
    pub job: LockedJob,
    pub save: &'a Save,
    /// If the run ends with it.
    pub halt: Option<&'a Halt>,
}

impl RunSave<'_> {
    fn instance(&self) -> i64 {
        self.job.workflow.unwrap_or_default()
    }

    fn ends_instance(&self) -> bool {
        matches!(self.halt, Some(Halt::Failed { .. } | Halt::TimedOut(_)))
    }
}

/// Each is of another instance. Says of each why it was refused, if it was; it has then changed nothing.
pub(in crate::store) fn save_all(tx: &mut Tx, saves: Vec<RunSave>) -> Result<Vec<Result<()>>> {
    let mut flows = instance::lock(tx, saves.iter().map(RunSave::instance))?;
    let checker = BatchChecker::lock(tx, saves.iter().flat_map(|it| &it.save.jobs), [])?;
    let unseen = unseen_answers(tx, &flows, &saves)?;
    let mut answers = Vec::with_capacity(saves.len());
    let mut accepted = Vec::new();
    for saving in saves {
        let answer = match flows.get(&saving.instance()) {
            // A repeat of what is saved already.
            Some(flow) if flow.last_save == saving.save.id => Ok(()),
            Some(flow) => {
                let checked = check(tx.now, flow, &saving, &checker, &unseen);
                if checked.is_ok() {
                    accepted.push(saving);
                }
                checked
            }
            None => Err(Error::invalid("the job's instance is gone")),
        };
        answers.push(answer);
    }
    let ids = BTreeSet::from_iter(accepted.iter().map(RunSave::instance));
    flows.retain(|id, _| ids.contains(id));

    steps::take_over(tx, flows.values_mut())?;
    record(tx, &mut flows, &accepted)?;
    children::start(tx, &mut flows, accepted.iter().map(|it| (it.instance(), it.save)))?;
    children::add_members(tx, accepted.iter().map(|it| (it.instance(), it.save)))?;
    finish(tx, flows, &accepted)?;
    Ok(answers)
}

/// The calls and children that have succeeded since a run that gives some up has read its inbox.
fn unseen_answers(tx: &mut Tx, flows: &LockedInstances, saves: &[RunSave]) -> Result<BTreeSet<(i64, String)>> {
    let gives_up = |it: &&RunSave| it.ends_instance() || !it.save.withdrawn.is_empty();
    let is_behind = |it: &&RunSave| flows.get(&it.instance()).is_some_and(|flow| flow.received > it.save.received);
    let rows = saves.iter().filter(gives_up).filter(is_behind).map(|it| params![it.instance(), it.save.received]);
    let sql = sql!(
        "SELECT workflow, name FROM inbox WHERE workflow = $1 AND number > $2 AND is_answer = 1 AND error IS NULL"
    );
    tx.query_each(sql, rows, |row| Ok((row.get("workflow")?, row.get("name")?))).map(BTreeSet::from_iter)
}

fn check(
    now: i64,
    flow: &LockedInstance,
    saving: &RunSave,
    checker: &BatchChecker,
    unseen: &BTreeSet<(i64, String)>,
) -> Result<()> {
    let save = saving.save;
    if flow.last_save != save.after {
        return Err(Error::conflict("the run's earlier steps were not saved"));
    }
    // Only the workflow's code knows how to compensate a call, so it must have seen a success before it gives that up.
    let mut answered = unseen.range((flow.id, String::new())..(flow.id + 1, String::new()));
    if answered.any(|(_, step)| saving.ends_instance() || save.withdrawn.contains(step)) {
        return Err(Error::conflict("a call was answered during this run"));
    }
    checker.check_jobs(&save.jobs, saving.job.batch).map_err(Error::invalid)?;
    for entry in &save.entries {
        for job in entry.jobs().iter().chain(entry.undo.as_deref()) {
            check_expiry(now, job)?;
        }
    }
    Ok(())
}

fn record(tx: &mut Tx, flows: &mut LockedInstances, saves: &[RunSave]) -> Result<()> {
    let calls = saves.iter().flat_map(|saving| {
        let links = flows[&saving.instance()].links();
        saving.save.entries.iter().filter_map(move |entry| match entry.starts.as_deref()? {
            Starts::Call(job) => Some((job, links)),
            _ => None,
        })
    });
    let mut calls = enqueue_linked(tx, calls)?.into_iter();
    enqueue(tx, saves.iter().flat_map(|it| &it.save.jobs))?;

    let mut consumed = Vec::new();
    for saving @ RunSave { save, .. } in saves {
        let Some(flow) = flows.get_mut(&saving.instance()) else { continue };
        for (index, entry) in save.entries.iter().enumerate() {
            flow.watch(save.watchers.iter().filter(|watcher| watcher.skip <= index));
            if [event::REMINDED, event::RETRYING].contains(&entry.event.as_str()) {
                // Replay must not slow down as these pile up. It needs a step's first entry, its failures and its latest.
                let sql = sql!(
                    "UPDATE history SET live = 0 WHERE workflow = $1 AND live = 1 AND step = $2 AND error IS NULL
                         AND number > (SELECT min(number) FROM history WHERE workflow = $1 AND live = 1 AND step = $2)"
                );
                tx.execute(sql, &params![flow.id, &entry.step])?;
            }
            let is_call = matches!(entry.starts.as_deref(), Some(Starts::Call(_)));
            let job = if is_call { calls.next().map(|call| call.id) } else { None };
            flow.record(tx.now, entry, entry.event != event::REJECTED, job);
        }
        flow.watch(&save.watchers);
        flow.last_save = save.id;
        flow.has_steps |= save.expects_steps;
        flow.open = if save.open.is_empty() { None } else { Some(to_json(&save.open)) };
        consumed.extend(save.consumed.iter().map(|number| params![flow.id, *number]));
        if save.ends_rehearsal {
            let sql = sql!("UPDATE history SET live = 0 WHERE workflow = $1 AND live = 1 AND event IN ($2, $3)");
            tx.execute(sql, &params![flow.id, event::RETRIED, event::FORKED])?;
        }
        if save.resets_attempts {
            tx.execute(sql!("UPDATE attempts SET used = 0 WHERE job = $1"), &params![flow.job])?;
        }
    }
    tx.execute_bulk(|sql| sql.remove_messages, consumed)
}

/// Stores the instances, moves the jobs of the runs that end, and withdraws what is given up.
fn finish(tx: &mut Tx, mut flows: LockedInstances, saves: &[RunSave]) -> Result<()> {
    let parked = saves.iter().filter(|it| matches!(it.halt, Some(Halt::Parked(_))));
    let hosts = CapableHosts::read(tx, parked.map(|it| &*it.job.queue))?;
    let failures = BTreeMap::from_iter(saves.iter().filter_map(|it| {
        let Halt::Failed { error, .. } = it.halt? else { return None };
        Some((it.job.id, Failure { error: error.clone(), retry_in: None, own_process: false, compensate: None }))
    }));
    let mut changes = Vec::new();
    let mut withdrawn = Vec::<Withdrawal>::new();
    let mut restarted = Vec::new();
    for saving @ RunSave { job, save, halt } in saves {
        let Some(flow) = flows.get_mut(&saving.instance()) else { continue };
        let is_cancelled = flow.ending.is_some() || job.is_stopping();
        // Now, and not as the instance hears of its end: a child may be ending in this same commit.
        let gives_up_all = saving.ends_instance() || matches!(halt, Some(Halt::Restart(_)));
        if (gives_up_all || halt.is_some() && is_cancelled) && flow.awaits_jobs() {
            withdrawn.push(Withdrawal::all(flow.id));
        }
        withdrawn
            .extend(save.withdrawn.iter().map(|step| Withdrawal { instance: saving.instance(), step: Some(step) }));
        if !is_cancelled && !matches!(halt, Some(Halt::Parked(_))) {
            flow.state = InstanceState::Running;
            flow.error = None;
            flow.refused_by = None;
        }
        let change = match halt {
            None => continue,
            Some(_) if is_cancelled => Change::Cancelled(None),
            Some(Halt::Done(result)) => Change::Done(result.as_ref().map_or("null", |result| result.get())),
            Some(Halt::Failed { step, .. }) => {
                flow.failed_step.clone_from(step);
                Change::Failed(&failures[&job.id])
            }
            Some(Halt::TimedOut(error)) => {
                flow.ending = Some(InstanceState::TimedOut);
                flow.error = Some(error.clone());
                alerts::note_timeout(tx, job.id);
                Change::Cancelled(Some(error))
            }
            // The same job goes on, so that nothing piles up.
            Some(Halt::Restart(input)) => {
                flow.begin_again(tx.now);
                restarted.push((flow.id, input.get()));
                Change::Suspended(tx.now)
            }
            Some(Halt::Parked(parked)) => Change::Suspended(hosts.refuse(tx.now, flow, parked)),
            Some(Halt::Waiting(until)) => {
                let until = if flow.received > save.received { tx.now } else { until.unwrap_or(NEVER) };
                if until > tx.now {
                    flow.state = InstanceState::Waiting;
                }
                Change::Suspended(until.max(tx.now))
            }
        };
        changes.push((job.clone(), change));
    }
    instance::store_all(tx, flows.values_mut())?;
    // Before the jobs move, since a ticket has the size of its payload.
    for (id, input) in &restarted {
        let job = flows[id].job;
        tx.execute(
            sql!("UPDATE jobs SET size = $2, payload = $3 WHERE id = $1"),
            &params![job, input.len(), secret(*input)],
        )?;
        tx.execute(sql!("DELETE FROM errors WHERE job = $1"), &params![job])?;
        steps::drop_steps(tx, &[job])?;
    }
    transitions::apply(tx, changes)?;
    withdraw(tx, &withdrawn)?;
    for withdrawal in withdrawn.iter().filter(|it| it.step.is_some()) {
        flows[&withdrawal.instance].drop_answers(tx, withdrawal.step)?;
    }
    for (id, input) in restarted {
        flows[&id].forget_past(tx, input)?;
    }
    Ok(())
}

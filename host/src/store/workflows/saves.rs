//! What runs of instances save, and how they end.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    children,
    instance::{self, Flow, Flows},
    parking::Servers,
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
            batches::Gate,
            enqueue::{check_expiry, enqueue, enqueue_linked},
            locks::LockedJob,
            transitions::{self, Change},
        },
        types::Failure,
    },
};

/// One run's save, with its job, whose claim holds.
pub(in crate::store) struct Saving<'a> {
    pub job: LockedJob,
    pub save: &'a Save,
    /// If the run ends with it.
    pub halt: Option<&'a Halt>,
}

impl Saving<'_> {
    fn instance(&self) -> i64 {
        self.job.workflow.unwrap_or_default()
    }

    fn ends_instance(&self) -> bool {
        matches!(self.halt, Some(Halt::Failed { .. } | Halt::TimedOut(_)))
    }
}

/// Each is of another instance. Says of each why it was refused, if it was; it has then changed nothing.
pub(in crate::store) fn save_all(tx: &mut Tx, savings: Vec<Saving>) -> Result<Vec<Result<()>>> {
    let mut flows = instance::lock(tx, savings.iter().map(Saving::instance))?;
    let gate = Gate::lock(tx, savings.iter().flat_map(|it| &it.save.jobs), [])?;
    let unseen = unseen_answers(tx, &flows, &savings)?;
    let (mut answers, mut accepted) = (Vec::with_capacity(savings.len()), Vec::new());
    for saving in savings {
        let answer = match flows.get(&saving.instance()) {
            Some(flow) if flow.last_save == saving.save.id => Ok(()),
            Some(flow) => check(tx.now, flow, &saving, &gate, &unseen).map(|()| accepted.push(saving)),
            None => Err(Error::invalid("the job's instance is gone")),
        };
        answers.push(answer);
    }
    let ids = BTreeSet::from_iter(accepted.iter().map(Saving::instance));
    flows.retain(|id, _| ids.contains(id));

    steps::take_over(tx, flows.values_mut())?;
    record(tx, &mut flows, &accepted)?;
    children::start(tx, &mut flows, accepted.iter().map(|it| (it.instance(), it.save)))?;
    children::add_members(tx, accepted.iter().map(|it| (it.instance(), it.save)))?;
    finish(tx, flows, &accepted).map(|()| answers)
}

/// The calls and children that have succeeded since a run that gives some up has read its inbox.
fn unseen_answers(tx: &mut Tx, flows: &Flows, savings: &[Saving]) -> Result<BTreeSet<(i64, String)>> {
    let gives_up = |it: &&Saving| it.ends_instance() || !it.save.withdrawn.is_empty();
    let is_behind = |it: &&Saving| flows.get(&it.instance()).is_some_and(|flow| flow.received > it.save.received);
    let rows = savings.iter().filter(gives_up).filter(is_behind).map(|it| params![it.instance(), it.save.received]);
    let sql = sql!(
        "SELECT workflow, name FROM inbox WHERE workflow = $1 AND number > $2 AND is_answer = 1 AND error IS NULL"
    );
    tx.query_each(sql, rows, |row| Ok((row.get("workflow")?, row.get("name")?))).map(BTreeSet::from_iter)
}

fn check(now: i64, flow: &Flow, saving: &Saving, gate: &Gate, unseen: &BTreeSet<(i64, String)>) -> Result<()> {
    let save = saving.save;
    if flow.last_save != save.after {
        return Err(Error::conflict("the run's earlier steps were not saved"));
    }
    // Only the workflow's code knows how to compensate a call, so it must have seen a success before it gives that up.
    let mut answered = unseen.range((flow.id, String::new())..(flow.id + 1, String::new()));
    if answered.any(|(_, step)| saving.ends_instance() || save.withdrawn.contains(step)) {
        return Err(Error::conflict("a call was answered during this run"));
    }
    gate.check_jobs(&save.jobs, saving.job.batch).map_err(Error::invalid)?;
    let mut jobs = save.entries.iter().flat_map(|entry| entry.jobs().iter().chain(entry.undo.as_deref()));
    jobs.try_for_each(|job| check_expiry(now, job))
}

fn record(tx: &mut Tx, flows: &mut Flows, savings: &[Saving]) -> Result<()> {
    let calls = savings.iter().flat_map(|saving| {
        let links = flows[&saving.instance()].links();
        saving.save.entries.iter().filter_map(move |entry| match entry.starts.as_deref()? {
            Starts::Call(job) => Some((job, links)),
            _ => None,
        })
    });
    let mut calls = enqueue_linked(tx, calls)?.into_iter();
    enqueue(tx, savings.iter().flat_map(|it| &it.save.jobs))?;

    let mut consumed = Vec::new();
    for saving @ Saving { save, .. } in savings {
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
        flow.open = (!save.open.is_empty()).then(|| to_json(&save.open));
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
fn finish(tx: &mut Tx, mut flows: Flows, savings: &[Saving]) -> Result<()> {
    let parked = savings.iter().filter(|it| matches!(it.halt, Some(Halt::Parked(_))));
    let servers = Servers::read(tx, parked.map(|it| &*it.job.queue))?;
    let failures = BTreeMap::from_iter(savings.iter().filter_map(|it| {
        let Halt::Failed { error, .. } = it.halt? else { return None };
        Some((it.job.id, Failure { error: error.clone(), retry_in: None, own_process: false, compensate: None }))
    }));
    let (mut changes, mut withdrawn, mut restarted) = (Vec::new(), Vec::<Withdrawal>::new(), Vec::new());
    for saving @ Saving { job, save, halt } in savings {
        let Some(flow) = flows.get_mut(&saving.instance()) else { continue };
        let is_cancelled = flow.ending.is_some() || job.is_stopping();
        // Now, and not as the instance hears of its end: a child may be ending in this same commit.
        let gives_up_all = saving.ends_instance() || matches!(halt, Some(Halt::Restart(_)));
        if (gives_up_all || halt.is_some() && is_cancelled) && flow.awaits_jobs() {
            withdrawn.push((flow.id, None));
        }
        withdrawn.extend(save.withdrawn.iter().map(|step| (saving.instance(), Some(step.as_str()))));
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
            Some(Halt::Parked(parked)) => Change::Suspended(servers.refuse(tx.now, flow, parked)),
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
    for (id, step) in withdrawn.iter().filter(|(_, step)| step.is_some()) {
        flows[id].drop_answers(tx, *step)?;
    }
    restarted.into_iter().try_for_each(|(id, input)| flows[&id].forget_past(tx, input))
}

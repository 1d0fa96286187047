//! How an instance ends. Compensations are saved jobs, so they run even for a parked instance.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::{
    __private::{limits, protocol},
    JobId,
};

use super::{
    instance::{self, LockedInstance, LockedInstances},
    steps,
    withdrawal::{Withdrawal, withdraw},
};
use crate::{
    Error, InstanceState, Result,
    store::{
        db::{FromRow, Row, params, sql, unreadable},
        history::event,
        queue::{ForWorkflow, JobEnd, Tx, enqueue::enqueue_linked},
    },
};

/// The instances that go on to their next compensation, each with the entry of its history before which that stands.
pub(super) type Unwinding = BTreeMap<i64, i64>;
/// It comes after every entry, so that the compensations begin with the latest step.
pub(super) const WHOLE_HISTORY: i64 = i64::MAX;

/// Tells instances of their jobs, children and batches that have ended in this transaction.
pub(in crate::store) fn notify_instances(tx: &mut Tx) -> Result<()> {
    while !tx.for_workflows.is_empty() {
        let messages = std::mem::take(&mut tx.for_workflows);
        deliver(tx, &messages)?;
    }
    Ok(())
}

fn deliver(tx: &mut Tx, messages: &[ForWorkflow]) -> Result<()> {
    let instance_of = |message: &ForWorkflow| match message {
        ForWorkflow::JobEnded { instance, .. } | ForWorkflow::Answer { instance, .. } => *instance,
    };
    let mut flows = instance::lock(tx, messages.iter().map(instance_of))?;
    let mut own = BTreeMap::new();
    let mut others = Vec::new();
    for message in messages {
        let Some(flow) = flows.get_mut(&instance_of(message)) else { continue };
        match message {
            ForWorkflow::JobEnded { job, end, .. } if *job == flow.job => _ = own.insert(flow.id, end),
            ForWorkflow::JobEnded { job, end, .. } => others.push((flow.id, *job, end)),
            ForWorkflow::Answer { step, data, error, .. } if flow.takes_answers() => {
                flow.deliver_answer(tx, step, data, error.as_deref());
            }
            ForWorkflow::Answer { .. } => {}
        }
    }
    // The answers come first, so that an instance which ends in the same commit still compensates them.
    let mut unwinding = Unwinding::new();
    other_jobs_ended(tx, &mut flows, &others, &mut unwinding)?;
    let awaiting = Vec::from_iter(own.keys().filter(|id| flows[id].awaits_jobs()).map(|id| Withdrawal::all(*id)));
    own_jobs_ended(tx, &mut flows, &own, &mut unwinding)?;
    unwind(tx, &mut flows, &unwinding)?;
    instance::store_all(tx, flows.values_mut())?;
    withdraw(tx, &awaiting)
}

impl JobEnd {
    fn result(&self) -> Option<&str> {
        if let Self::Done { result } = self { Some(result) } else { None }
    }

    fn error(&self) -> Option<&str> {
        match self {
            Self::Done { .. } => None,
            Self::Dead { error } => Some(error),
            Self::Expired => Some("the job has expired"),
            Self::Cancelled => Some("the job was cancelled"),
        }
    }
}

fn own_jobs_ended(
    tx: &mut Tx,
    flows: &mut LockedInstances,
    ends: &BTreeMap<i64, &JobEnd>,
    unwinding: &mut Unwinding,
) -> Result<()> {
    let mut ended = Vec::from_iter(flows.values_mut().filter(|flow| ends.contains_key(&flow.id)));
    steps::take_over(tx, ended.iter_mut().map(|flow| &mut **flow))?;
    for flow in &mut ended {
        let end = ends[&flow.id];
        flow.result = end.result().map(Into::into);
        if flow.ending.is_none() {
            flow.ending = Some(match end {
                JobEnd::Done { .. } => InstanceState::Done,
                JobEnd::Dead { .. } => InstanceState::Failed,
                JobEnd::Expired | JobEnd::Cancelled => InstanceState::Cancelled,
            });
            flow.error = if let JobEnd::Dead { error } = end { Some(error.clone()) } else { None };
        }
    }
    instance::write_pending(tx, ended.iter_mut().map(|flow| &mut **flow))?;

    // A call that succeeded just before a cancel must be compensated too, and only the workflow's code knows how.
    let sql = sql!("SELECT workflow FROM inbox WHERE workflow = $1 AND is_answer = 1 AND error IS NULL LIMIT 1");
    let cancelled = ended.iter().filter(|flow| flow.ending == Some(InstanceState::Cancelled) && flow.undoing.is_none());
    let need_last_run = tx.query_each(sql, cancelled.map(|flow| params![flow.id]), i64::from_row)?;
    let mut renewed = Vec::new();
    for flow in ended {
        let may_have_answers = flow.awaits_jobs() || flow.ending != Some(InstanceState::Done);
        flow.open = None;
        if need_last_run.contains(&flow.id) {
            renewed.push(flow);
            continue;
        }
        if may_have_answers {
            flow.drop_answers(tx, None)?;
        }
        unwinding.insert(flow.id, WHOLE_HISTORY);
    }
    instance::renew_jobs(tx, &mut renewed)?;
    for flow in renewed {
        flow.state = InstanceState::Compensating;
        flow.undoing = Some(flow.job);
    }
    Ok(())
}

/// Takes the instance, the job and the end of each call and compensation.
fn other_jobs_ended(
    tx: &mut Tx,
    flows: &mut LockedInstances,
    ends: &[(i64, JobId, &JobEnd)],
    unwinding: &mut Unwinding,
) -> Result<()> {
    let read = |row: &mut Row| -> Result<(JobId, (String, String))> {
        Ok((row.get("job")?, (row.get("step")?, row.get("event")?)))
    };
    let jobs = ends.iter().map(|(instance, job, _)| params![*instance, *job]);
    let steps = BTreeMap::from_iter(tx.query_bulk(|sql| sql.find_job_steps, jobs, read)?);
    let mut compensations = Vec::new();
    for &(instance, job, end) in ends {
        let (Some(flow), Some((step, event))) = (flows.get_mut(&instance), steps.get(&job)) else { continue };
        if event != event::WAITING {
            compensations.push((instance, job, step, end.error()));
        } else if flow.takes_answers() {
            flow.deliver_answer(tx, step, end.result().unwrap_or("null"), end.error());
        }
    }

    let sql = sql!(
        "SELECT workflow, step, number FROM history WHERE workflow = $1 AND live = 1 AND step = $2 AND undo IS NOT NULL"
    );
    let rows = compensations.iter().map(|(instance, _, step, _)| params![*instance, *step]);
    let undone = tx.query_each(sql, rows, |row| Ok(((row.get("workflow")?, row.get("step")?), row.get("number")?)))?;
    let undone: BTreeMap<(i64, String), i64> = undone.into_iter().collect();
    let mut with_errors = BTreeSet::new();
    for (instance, job, step, error) in compensations {
        let Some(flow) = flows.get_mut(&instance) else { continue };
        let lost = || Error::failed(format!("the history has lost the step {step:?}; restore it"));
        let number = *undone.get(&(instance, step.clone())).ok_or_else(lost)?;
        let event = if error.is_some() { event::COMPENSATION_FAILED } else { event::COMPENSATED };
        flow.note(tx.now, event, Some(step), error, Some(job));
        if error.is_none() {
            // The step's effect is gone, so a retry must run it again.
            flow.forget(tx, step)?;
        }
        if error.is_some() || flow.undo_errors.is_some() {
            with_errors.insert(instance);
        }
        if flow.undoing == Some(job) {
            unwinding.insert(instance, number);
        }
    }
    name_undo_errors(tx, flows.values_mut().filter(|flow| with_errors.contains(&flow.id)).collect())
}

/// Names each step that is still in effect, and whose compensation has failed when it last ended.
fn name_undo_errors(tx: &mut Tx, mut flows: Vec<&mut LockedInstance>) -> Result<()> {
    instance::write_pending(tx, flows.iter_mut().map(|flow| &mut **flow))?;
    let sql = sql!(
        "SELECT workflow, step, error FROM history AS failure
         WHERE workflow = $1 AND job IS NOT NULL AND event = $2
             AND EXISTS (SELECT 1 FROM history WHERE workflow = $1 AND live = 1 AND step = failure.step
                         AND undo IS NOT NULL AND number < failure.number)
         ORDER BY number + 0"
    );
    let mut failures = BTreeMap::<i64, Vec<(String, String)>>::new();
    tx.query_each(sql, flows.iter().map(|flow| params![flow.id, event::COMPENSATION_FAILED]), |row| {
        let failures = failures.entry(row.get("workflow")?).or_default();
        let step = row.get::<String>("step")?;
        failures.retain(|(earlier, _)| *earlier != step);
        failures.push((step, row.get("error")?));
        Ok(())
    })?;
    let note = |(step, error): &(String, String)| format!("the compensation of {step:?} failed: {error}");
    for flow in flows {
        flow.undo_errors = failures.get(&flow.id).map(|failures| Vec::from_iter(failures.iter().map(note)).join("; "));
    }
    Ok(())
}

/// Starts each instance's next compensation, or else ends the instance.
pub(super) fn unwind(tx: &mut Tx, flows: &mut LockedInstances, unwinding: &Unwinding) -> Result<()> {
    let sql = sql!(
        "SELECT workflow, step, undo FROM history WHERE workflow = $1 AND live = 1 AND undo IS NOT NULL AND number < $2
         ORDER BY number DESC LIMIT 1"
    );
    let unsuccessful = unwinding.iter().filter(|(id, _)| flows[id].ending != Some(InstanceState::Done));
    let next = tx.query_each(sql, unsuccessful.map(|(id, before)| params![*id, *before]), |row| {
        let undo: protocol::Job = row.json("undo")?.ok_or_else(|| unreadable("undo"))?;
        Ok((row.get::<i64>("workflow")?, row.get::<String>("step")?, protocol::Job { key: None, ..undo }))
    })?;
    let jobs = enqueue_linked(tx, next.iter().map(|(id, _, undo)| (undo, flows[id].links())))?;
    let next = BTreeMap::from_iter(next.iter().zip(jobs).map(|((id, step, _), job)| (*id, (step, job.id))));
    for flow in flows.values_mut().filter(|flow| unwinding.contains_key(&flow.id)) {
        if let Some((step, job)) = next.get(&flow.id) {
            flow.state = InstanceState::Compensating;
            flow.undoing = Some(*job);
            flow.note(tx.now, event::COMPENSATING, Some(step), None, flow.undoing);
            continue;
        }
        flow.state = flow.ending.unwrap_or(InstanceState::Failed);
        flow.undoing = None;
        flow.note(tx.now, flow.state.as_str(), None, flow.whole_error().as_deref(), None);
        tell_parent(tx, flow)?;
    }
    Ok(())
}

/// Once, however often the child is retried by hand.
fn tell_parent(tx: &mut Tx, flow: &LockedInstance) -> Result<()> {
    if !flow.is_awaited {
        return Ok(());
    }
    let (Some(instance), Some(step)) = (flow.parent, flow.parent_step.clone()) else { return Ok(()) };
    let error = if flow.state == InstanceState::Done {
        None
    } else {
        let cause = flow.whole_error().map_or(String::new(), |error| format!(": {error}"));
        Some(limits::storable(&format!("the child {:?} ended {}{cause}", flow.key, flow.state)))
    };
    let data = flow.result.clone().unwrap_or_else(|| "null".into());
    tx.for_workflows.push(ForWorkflow::Answer { instance, step, data, error });
    tx.execute(sql!("UPDATE workflows SET awaited = 0 WHERE id = $1"), &params![flow.id])
}

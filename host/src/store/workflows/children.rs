//! What a step sets going beside a call: a child, or a batch. The end of either comes back as an answer.

use workrole_plugin::__private::protocol::{
    Close, Job,
    workflow::{Start, event},
};

use super::{control, instance::Flow, starting};
use crate::{
    Error, InstanceState, Result,
    store::{
        db::{Links, params, sql},
        queue::{Tx, batches, enqueue::enqueue_linked},
    },
};

/// How many forebears an instance may have.
const DEPTH: i64 = 32;

/// A child that cannot be started answers at once, with the reason.
pub(super) fn start(tx: &mut Tx, parent: &mut Flow, step: &str, start: &Start) -> Result<()> {
    match try_start(tx, parent, step, start) {
        Err(error) if error.is_refusal() => parent.deliver(tx, step, true, "null", Some(&error.to_string())),
        started => started,
    }
}

fn try_start(tx: &mut Tx, parent: &Flow, step: &str, start: &Start) -> Result<()> {
    let (name, key) = (&start.job.queue, &start.key);
    if parent.depth >= DEPTH {
        let error = format!("children are nested over the limit of {DEPTH} deep; use `flow.restart` to repeat");
        return Err(Error::invalid(error));
    }
    let child = starting::start(tx, start)?;
    if !child.created {
        // Only a retry of the parent meets a child of its own.
        let own = Flow::by_id(tx, child.id)?
            .filter(|it| it.parent == Some(parent.id) && it.parent_step.as_deref() == Some(step));
        match own.map(|own| (own.state, own)) {
            Some((InstanceState::Failed | InstanceState::TimedOut, _)) => control::retry(tx, name, key)?,
            Some((InstanceState::Done | InstanceState::Cancelled, mut own)) => {
                own.begin_again(tx, start.job.payload.get())?;
                own.restart(tx)?;
                own.store(tx)?;
            }
            Some((state, _)) if state != InstanceState::Compensating => {}
            Some(_) => {
                let error = format!("the instance {key:?} of {name:?} is still compensating; retry once it has ended");
                return Err(Error::conflict(error));
            }
            None => {
                let error =
                    format!("{name:?} has another instance with the key {key:?}; give each child a key of its own");
                return Err(Error::conflict(error));
            }
        }
    }
    let sql = sql!(
        "UPDATE workflows SET parent = $2, parent_step = $3, depth = $4, awaited = 1, detached = $5 WHERE id = $1"
    );
    tx.execute(sql, &params![child.id, parent.id, step, parent.depth + 1, start.detached])
}

/// Adds to the step's batch, which the event `waiting` closes.
pub(super) fn add_members(tx: &mut Tx, flow: &Flow, step: &str, event: &str, jobs: &[Job]) -> Result<()> {
    let sql = sql!("SELECT name FROM batches WHERE workflow = $1 AND step = $2");
    let batch = match tx.first(sql, &params![flow.id, step])? {
        Some(name) => name,
        None => {
            let name = format!("workflow-{}-{:x}", flow.id, tx.random_id());
            let sql = sql!(
                "INSERT INTO batches (name, state, created_at, changed_at, workflow, step) VALUES ($1, 'open', $2, $2, $3, $4)"
            );
            tx.execute(sql, &params![&name, tx.now, flow.id, step]).map(|()| name)?
        }
    };
    let mut jobs = jobs.to_vec();
    for job in &mut jobs {
        job.key = None;
        job.options_mut().batch = Some(batch.clone());
    }
    enqueue_linked(tx, jobs.iter().map(|job| (job, Links { erased_with: Some(flow.id), ..Links::default() })))?;
    batches::close_all(tx, (event == event::WAITING).then_some(Close { batch, then: None }).iter())
}

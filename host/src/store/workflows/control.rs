//! What a client does to instances.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::JobId;

use super::{
    ending::{self, Unwinding, WHOLE_HISTORY},
    instance::{self, LockedInstance, LockedInstances},
    summary::Summary,
};
use crate::{
    InstanceState, Result,
    store::{
        db::{FromRow, Row, params, sql},
        history::{Entry, event, kind},
        queue::{Tx, locks, promotion, transitions},
        rules::instances::{self, InstanceRefusal},
        streams,
    },
};

/// Locks an instance, and gives its state. It refuses one that has left the state for which an action was meant.
pub(crate) fn expect(tx: &mut Tx, name: &str, key: &str, expected: ExpectedInstance) -> Result<InstanceState> {
    let flow = Summary::lock(tx, name, key)?;
    let other = match expected {
        ExpectedInstance { id: Some(id), .. } if id != flow.id => "an earlier one with that key".into(),
        ExpectedInstance { state: Some(state), .. } if state != flow.state => format!("one that is {state}"),
        _ => return Ok(flow.state),
    };
    Err(flow.refusal(&format!("this was meant for {other}, so nothing was done")))
}

/// The instance that an action is meant for. Any other is left alone, which is a conflict.
#[derive(Clone, Copy, Default, serde::Deserialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct ExpectedInstance {
    /// Its id, since a key that is deleted can be used again.
    pub id: Option<i64>,
    /// Its state.
    pub state: Option<InstanceState>,
}

/// Keeps them as they are until the commit.
pub(in crate::store) fn lock_instances(tx: &mut Tx, instances: impl Iterator<Item = i64>) -> Result<()> {
    instance::lock(tx, instances)?;
    Ok(())
}

/// A call and a compensation belong to an instance too.
pub(in crate::store) fn runs_instance(tx: &mut Tx, instance: i64, job: JobId) -> Result<bool> {
    tx.exists(sql!("SELECT 1 FROM workflows WHERE id = $1 AND job = $2"), &params![instance, job])
}

pub(crate) fn cancel(tx: &mut Tx, name: &str, key: &str) -> Result<()> {
    let mut flow = LockedInstance::by_key(tx, name, key)?;
    match flow.ending {
        // One that its parent has cancelled may wait for a run that no host can give it.
        Some(InstanceState::Cancelled) if flow.undoing.is_none() && !flow.state.is_finished() => {}
        Some(InstanceState::Cancelled) => return Ok(()),
        Some(_) => return Err(flow.refusal("only one that is running, waiting or parked can be cancelled")),
        None => {
            flow.state = InstanceState::Compensating;
            flow.ending = Some(InstanceState::Cancelled);
            flow.error = None;
        }
    }
    flow.store(tx)?;
    let change = locks::lock_unfinished(tx, &[flow.job])?.pop().and_then(|job| job.cancel(None));
    transitions::apply(tx, change)?;
    ending::notify_instances(tx)
}

pub(crate) fn retry(tx: &mut Tx, name: &str, key: &str) -> Result<()> {
    let mut flow = LockedInstance::by_key(tx, name, key)?;
    match instances::retry_bar(tx, flow.id, flow.state)? {
        Some(InstanceRefusal::Compensating(job)) => {
            return Err(flow.refusal(&format!("job {job} is compensating a step, so wait for its end")));
        }
        Some(InstanceRefusal::NothingFailed) => {
            return Err(flow.refusal(
                "only one that has failed, timed out or is parked can be retried, or one with a failed compensation",
            ));
        }
        None => {}
    }
    let mut needs_rehearsal = false;
    match flow.state {
        InstanceState::Cancelled => {
            streams::reopen(tx, flow.id, None)?;
            flow.note(tx.now, event::RETRIED, None, None, None);
            let unwinding = Unwinding::from([(flow.id, WHOLE_HISTORY)]);
            let mut flows = LockedInstances::from([(flow.id, flow)]);
            ending::unwind(tx, &mut flows, &unwinding)?;
            return instance::store_all(tx, flows.values_mut());
        }
        InstanceState::Parked => promotion::wake_soon(tx, flow.job),
        _ => {
            streams::reopen(tx, flow.id, flow.whole_error().as_deref())?;
            forget_failures(tx, &flow)?;
            needs_rehearsal = mark_loose(tx, &flow)?;
            instance::renew_jobs(tx, &mut [&mut flow])?;
        }
    }
    flow.reopen();
    flow.record(tx.now, &Entry::new(event::RETRIED, None), needs_rehearsal, None);
    flow.store(tx)
}

/// A live entry of the history.
struct LiveEntry {
    step: String,
    event: String,
    kind: Option<String>,
    error: Option<String>,
}

impl FromRow for LiveEntry {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { step: row.get("step")?, event: row.get("event")?, kind: row.get("kind")?, error: row.get("error")? })
    }
}

/// The steps whose failure ended the instance: those after which nothing was begun, the one whose failure the workflow
/// returned, and a wait whose timeout terminated it. Only such a timeout has an error.
fn causes<'a>(history: &'a [LiveEntry], returned: Option<&str>) -> BTreeSet<&'a str> {
    // Telling someone of a failure is not going on from it.
    let last_begun = history
        .iter()
        .rposition(|entry| entry.kind.as_ref().is_some_and(|it| ![kind::ENQUEUE, kind::PATCH].contains(&it.as_str())));
    let is_cause = |(index, entry): &(usize, &LiveEntry)| {
        let is_last = *index >= last_begun.unwrap_or(0);
        match entry.event.as_str() {
            event::FAILED => is_last || returned == Some(&entry.step),
            event::TIMED_OUT => is_last || entry.error.is_some(),
            _ => false,
        }
    };
    history.iter().enumerate().filter(is_cause).map(|(_, entry)| &*entry.step).collect()
}

/// Makes replay forget the steps that never ended, and those whose failure ended the instance. A failure that the
/// workflow handled and went on from stays, or replay would take another path than the one it has saved.
fn forget_failures(tx: &mut Tx, flow: &LockedInstance) -> Result<()> {
    let sql = sql!(
        "SELECT step, event, kind, error FROM history WHERE workflow = $1 AND live = 1 AND step IS NOT NULL
               ORDER BY number"
    );
    let history: Vec<LiveEntry> = tx.all(sql, &params![flow.id])?;
    let failed = causes(&history, flow.failed_step.as_deref());
    let latest: BTreeMap<_, _> = history.iter().map(|entry| (&*entry.step, &*entry.event)).collect();
    // A race that a failure won is run afresh, or its winner would go again with no rival to limit it.
    let undecided: BTreeSet<_> = failed.iter().flat_map(|step| enclosing(step)).collect();
    let is_forgotten = |(step, event): &(&str, &str)| {
        let lost = *event == event::CANCELLED && enclosing(step).any(|race| undecided.contains(race));
        !event::ends(event) || lost || failed.contains(step) || undecided.contains(step)
    };
    for (step, _) in latest.into_iter().filter(is_forgotten) {
        flow.forget(tx, step)?;
    }
    Ok(())
}

/// The races and sets that a step stands in: `a` and `a/0/b` for `a/0/b/1/c`.
fn enclosing(step: &str) -> impl Iterator<Item = &str> {
    step.match_indices('/').step_by(2).map(|(end, _)| &step[..end])
}

/// A step that runs again may end otherwise, so the code need not come to the later ones as it did before. Says
/// whether there are any such.
fn mark_loose(tx: &mut Tx, flow: &LockedInstance) -> Result<bool> {
    let sql = sql!(
        "UPDATE history SET loose = 1
         WHERE workflow = $1 AND live = 1 AND number > (
             SELECT min(number) FROM history AS forgotten
             WHERE workflow = $1 AND live = 0 AND kind IS NOT NULL
                 AND NOT EXISTS (SELECT 1 FROM history WHERE workflow = $1 AND live = 1 AND step = forgotten.step))"
    );
    tx.execute(sql, &params![flow.id])?;
    tx.exists(sql!("SELECT 1 FROM history WHERE workflow = $1 AND live = 1 AND loose = 1 LIMIT 1"), &params![flow.id])
}

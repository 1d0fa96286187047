//! All that runs write: outcomes, effects and progress, in any mix.
//!
//! The rows that decide are locked first, each write is then decided in memory, in order, and what they add up to is
//! written with one statement for each kind. Only what concerns a workflow takes statements of its own.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::{
    __private::protocol::{self, Effects, workflow::Save},
    Enqueued, JobId,
};

use super::{
    batches::{self, Gate},
    claims::{Fences, void},
    completion,
    enqueue::{check_expiry, enqueue},
    logs, permits, receipts,
    row::{to_json, values},
    state,
    transitions::{self, Change, Ended, Locked},
    tx::Tx,
    types::{Claim, Fence, Outcome, PermitId, Write},
    workflows,
};
use crate::{Error, ErrorKind, Result};

/// The jobs and the instances that a write has added, or why it changed nothing.
type Written = Result<Vec<Enqueued>>;

pub(super) fn write(tx: &mut Tx, writes: &[Write]) -> Result<Vec<Written>> {
    logs::write(tx, writes)?;
    let mut written = Vec::with_capacity(writes.len());
    // A workflow may change its other jobs, so what came before must be written, and what follows read anew.
    for writes in writes.chunk_by(|a, b| !a.involves_workflow() && !b.involves_workflow()) {
        written.extend(write_together(tx, writes)?);
        if tx.is_late() {
            break;
        }
    }
    written.resize_with(writes.len(), || Err(Error::new(ErrorKind::Busy, "the transaction had no time left")));
    Ok(written)
}

impl Write {
    fn effects(&self) -> Option<&Effects> {
        match self {
            Self::Outcome(_, Outcome::Done { effects, .. }) => effects.as_deref(),
            Self::Effects { effects, .. } => Some(effects),
            _ => None,
        }
    }

    fn saves_workflow(&self) -> bool {
        self.effects().is_some_and(|effects| effects.workflow.is_some())
    }

    /// If so, it takes round trips of its own.
    pub(super) fn involves_workflow(&self) -> bool {
        self.saves_workflow()
            || self.effects().is_some_and(|effects| !effects.signals.is_empty())
            || matches!(self, Self::Outcome(claim, _) if claim.workflow.is_some())
    }

    fn fence(&self) -> Option<Fence> {
        match self {
            Self::Outcome(claim, _) | Self::Progress(claim, _) | Self::Accuse(claim) => {
                Some(Fence::Job { id: claim.id, token: claim.token })
            }
            Self::Effects { fence, .. } => Some(*fence),
            Self::ReturnPermit { .. } | Self::Log(..) => None,
        }
    }

    fn receipt(&self) -> Option<i64> {
        if let Self::Effects { id, .. } = self { Some(*id) } else { None }
    }

    fn plain_success(&self) -> Option<(&Claim, &str)> {
        match self {
            Self::Outcome(claim, Outcome::Done { result, effects: None }) if claim.workflow.is_none() => {
                Some((claim, text(result)))
            }
            _ => None,
        }
    }
}

fn text(result: &Option<protocol::Json>) -> &str {
    result.as_ref().map_or("null", |result| result.get())
}

fn write_together(tx: &mut Tx, writes: &[Write]) -> Result<Vec<Written>> {
    let (mut ended, rest) = succeed(tx, writes)?;
    let others = || rest.iter().map(|place| &writes[*place]);
    let mut plan = Plan {
        fences: Fences::lock(tx, others().filter_map(Write::fence))?,
        state: state::Staged::lock(tx, others().filter_map(Write::effects).flat_map(|effects| &effects.writes))?,
        batches: {
            let effects = || others().filter_map(Write::effects);
            Gate::lock(tx, effects().flat_map(|it| &it.jobs), effects().flat_map(|it| &it.closes))?
        },
        starts: workflows::Startable::read(tx, others().filter_map(Write::effects).flat_map(|it| &it.starts))?,
        changes: Vec::new(),
        halt: None,
        progress: BTreeMap::new(),
        accused: Vec::new(),
        permits: Vec::new(),
        onces: Vec::new(),
    };
    // Read after the locks are taken, which waits for a first attempt that is still being committed.
    let mut known = receipts::find(tx, &Vec::from_iter(others().filter_map(Write::receipt)))?;
    let (mut written, mut accepted) = (vec![Ok(Vec::new()); writes.len()], Vec::new());
    for &place in &rest {
        if let Some(jobs) = writes[place].receipt().and_then(|id| known.remove(&id)) {
            written[place] = Ok(jobs);
            continue;
        }
        match plan.add(tx, &writes[place]) {
            Ok(effects) => accepted.extend(effects.map(|effects| (place, effects))),
            Err(error) if error.is_refusal() => written[place] = Err(error),
            Err(error) => return Err(error),
        }
    }
    let halt = plan.halt.take();
    ended.extend(plan.flush(tx)?);

    // After the ends, so that no follow-up yields its key to a job that this very commit finishes.
    let effects = || accepted.iter().map(|(_, effects)| *effects);
    let mut jobs = enqueue(tx, effects().flat_map(|it| &it.jobs))?.into_iter();
    batches::close_all(tx, effects().flat_map(|it| &it.closes))?;
    let mut instances = workflows::start_all(tx, &Vec::from_iter(effects().flat_map(|it| &it.starts)))?.into_iter();
    effects().flat_map(|it| &it.signals).try_for_each(|signal| workflows::deliver_signal(tx, signal).map(drop))?;
    for (place, effects) in &accepted {
        let (jobs, instances) = (jobs.by_ref().take(effects.jobs.len()), instances.by_ref().take(effects.starts.len()));
        written[*place] = Ok(jobs.chain(instances).collect());
    }
    let receipt = |(place, _): &(usize, _)| Some((writes[*place].receipt()?, written[*place].as_deref().ok()?));
    receipts::keep(tx, accepted.iter().filter_map(receipt))?;
    halt.map_or(Ok(()), |(job, save, result)| workflows::halt(tx, job, save, result))?;
    completion::follow_up(tx, &ended).map(|()| written)
}

/// The commonest write needs no lock beforehand. Gives what has ended, and the places of the writes that are left.
fn succeed<'a>(tx: &mut Tx, writes: &'a [Write]) -> Result<(Vec<Ended<'a>>, Vec<usize>)> {
    let (mut places, mut rest, mut spoken_for) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (place, write) in writes.iter().enumerate() {
        match (write.plain_success(), write.fence()) {
            (Some((claim, result)), _) if !spoken_for.contains(&claim.id) => {
                places.push((claim.id, place, claim, result));
                continue;
            }
            (_, Some(Fence::Job { id, .. })) => _ = spoken_for.insert(id),
            _ => {}
        }
        rest.push(place);
    }
    // Rows that come in the order of their ids are appended, and not sought. A job's second outcome is for the slow way.
    places.sort_unstable_by_key(|(id, place, ..)| (*id, *place));
    places.dedup_by(|later, earlier| (later.0 == earlier.0).then(|| rest.push(later.1)).is_some());
    let changes =
        Vec::from_iter(places.iter().map(|(.., claim, result)| (Locked::assumed(claim), Change::Done(result))));
    let applied = transitions::apply(tx, &changes)?;
    rest.extend(applied.missed.iter().map(|missed| places[*missed].1));
    rest.sort_unstable();
    Ok((applied.ended, rest))
}

struct Plan<'a> {
    fences: Fences,
    state: state::Staged<'a>,
    batches: Gate,
    starts: workflows::Startable,
    changes: Vec<(Locked, Change<'a>)>,
    /// A workflow's run that ends, with its result.
    halt: Option<(Locked, &'a Save, &'a str)>,
    progress: BTreeMap<JobId, String>,
    accused: Vec<JobId>,
    permits: Vec<(PermitId, bool)>,
    onces: Vec<(&'a str, &'a str)>,
}

impl<'a> Plan<'a> {
    /// Gives the effects that are left to make. One that is refused leaves the plan as it was.
    fn add(&mut self, tx: &mut Tx, write: &'a Write) -> Result<Option<&'a Effects>> {
        let job = write.fence().map(|fence| self.fences.check(fence)).transpose()?.flatten();
        let (instance, stop) = (job.and_then(|job| job.workflow), job.is_some_and(|job| job.stop));
        // A cancelled workflow must still learn what it has to compensate.
        let is_dropped = stop && matches!(write, Write::Outcome(..)) && !write.saves_workflow();
        let effects = write.effects().filter(|_| !is_dropped);
        if let Some(effects) = effects {
            self.state.check(&effects.writes)?;
            let own = job.and_then(|job| job.batch.as_deref());
            let checked = (self.batches.check_jobs(&effects.jobs, own))
                .and_then(|()| effects.jobs.iter().try_for_each(|job| check_expiry(tx.now, job)))
                .and_then(|()| effects.closes.iter().try_for_each(|close| self.batches.check_close(close)))
                .and_then(|()| effects.starts.iter().try_for_each(|start| self.starts.check(start)))
                .and_then(|()| workflows::check_signals(tx, &effects.signals, &effects.starts));
            // Neither a void claim nor a lost race, for which the other kinds stand.
            checked.map_err(|error| if error.is_refusal() { Error::invalid(error) } else { error })?;
            if let (Some(instance), Some(save)) = (instance, &effects.workflow) {
                workflows::save(tx, instance, save)?;
            }
            self.state.add(tx, &effects.writes);
            effects.closes.iter().for_each(|close| self.batches.note_close(close));
        }
        match write {
            Write::Outcome(claim, outcome) => {
                let mut job = self.fences.take(claim.id).ok_or_else(|| void(claim.id))?;
                // A job that reschedules itself passes its key on.
                let is_own = |next: &protocol::Job| *next.queue == *job.queue && next.key == job.key;
                if effects.is_some_and(|effects| effects.jobs.iter().any(is_own)) {
                    job.keep_key = None;
                }
                let change = match (outcome, effects.and_then(|effects| effects.workflow.as_ref())) {
                    (Outcome::Done { result, .. }, Some(save)) => {
                        self.halt = Some((job, save, text(result)));
                        return Ok(effects);
                    }
                    (Outcome::Done { result, .. }, None) => Change::Done(text(result)),
                    (Outcome::Failed(failure), _) => Change::Failed(failure),
                    (Outcome::Later(delay), _) => Change::Due(tx.now.saturating_add(*delay)),
                    (Outcome::HandBack, _) => Change::HandedBack,
                };
                self.changes.push(job.unless_stopped(change));
            }
            Write::Effects { once, .. } => self.onces.extend(once.iter().map(|(work, version)| (&**work, &**version))),
            Write::Progress(claim, progress) => _ = self.progress.insert(claim.id, to_json(progress)),
            Write::Log(..) => {}
            Write::Accuse(claim) => self.accused.push(claim.id),
            Write::ReturnPermit { id, used } => self.permits.push((*id, *used)),
        }
        Ok(effects)
    }

    fn flush(self, tx: &mut Tx) -> Result<Vec<Ended<'a>>> {
        self.state.flush(tx)?;
        let progress = self.progress.iter().map(|(id, progress)| values![*id, progress]);
        tx.execute_each("UPDATE running SET progress = $2 FOR EACH WHERE id == $1", progress)?;
        tx.execute_for("UPDATE running SET accused = 1 WHERE id = ANY($1)", &self.accused)?;
        permits::release(tx, &self.permits)?;
        permits::mark_done(tx, &self.onces)?;
        Ok(transitions::apply(tx, &self.changes)?.ended)
    }
}

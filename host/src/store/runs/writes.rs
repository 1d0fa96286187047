//! All that runs write: outcomes, effects, values, progress and logs, in any mix.
//!
//! The rows that decide are locked first, each write is then decided in memory, in order, and what they add up to is
//! written with one statement for each kind.

use std::collections::{BTreeMap, HashMap, HashSet};

use workrole_plugin::{
    __private::protocol::{self, Effects},
    Enqueued, JobId,
};

use super::{fences::Fences, receipts, saves::save_instances, state};
use crate::{
    Error, Result,
    store::{
        db::{params, secret, to_json},
        queue::{
            Tx,
            batches::{self, BatchChecker},
            claims, dead_on_arrival,
            enqueue::enqueue,
            holds, keys,
            locks::{self, Attempts, LockedJob, Run},
            permits,
            transitions::{self, Change, JobChange},
        },
        streams::Appender,
        types::{Claim, Failure, Fence, NewHold, Outcome, Write},
        workflows::{self, NewStep, SignalChecker, StartChecker},
    },
};

/// Of a job that is claimed again and again, as a workflow's is, only this many logs are kept.
const LOGS: i64 = 25;

/// The jobs and the instances that a write has added and the jobs that it has cancelled, or why it changed nothing.
pub(super) type WriteResult = Result<Vec<Enqueued>>;

pub(in crate::store) fn write(tx: &mut Tx, writes: &[Write]) -> Result<Vec<WriteResult>> {
    let fences = Fences::lock(tx, writes.iter().filter_map(Write::fence))?;
    save_logs(tx, writes)?;
    // Instances come last, so that a run which gives a call up finds that call's outcome of the same batch.
    let mut results = write_together(tx, &fences, writes)?;
    save_instances(tx, writes, &mut results)?;
    Ok(results)
}

/// The log of a void claim is dropped.
fn save_logs(tx: &mut Tx, writes: &[Write]) -> Result<()> {
    let mut logs = BTreeMap::new();
    for write in writes {
        if let Write::Log(claim, log) = write
            && locks::run_of(tx, claim.id, claim.token).is_some()
        {
            logs.insert(claim.id, (claim.token, log));
        }
    }
    let now = tx.now;
    let rows =
        logs.iter().map(|(job, (token, log))| params![*job, *token, log.attempt, now, log.cut, secret(&log.text)]);
    tx.execute_bulk(|sql| sql.save_logs, rows)?;
    tx.execute_bulk(|sql| sql.trim_logs, logs.keys().map(|job| params![*job, LOGS]))
}

impl Write {
    fn effects(&self) -> Option<&Effects> {
        match self {
            Self::Outcome(_, Outcome::Done { effects, .. }) => effects.as_deref(),
            Self::Effects { effects, .. } => Some(effects),
            _ => None,
        }
    }

    fn fence(&self) -> Option<Fence> {
        match self {
            Self::Outcome(claim, _)
            | Self::Save(claim, _)
            | Self::Step(claim, ..)
            | Self::Emit(claim, _)
            | Self::Progress(claim, _)
            | Self::MarkSoleSuspect(claim)
            | Self::Log(claim, _) => Some(Fence::Job { id: claim.id, token: claim.token }),
            Self::Effects { fence, .. } => Some(*fence),
            Self::Hold(_) | Self::ReturnPermit { .. } => None,
        }
    }

    /// The job, where what its host remembers of it is not enough.
    fn job_to_read(&self) -> Option<JobId> {
        match self {
            Self::Outcome(_, Outcome::Done { .. } | Outcome::HandBack | Outcome::Halted(..)) => None,
            Self::Outcome(..) if self.job_to_retry().is_some() => None,
            Self::Outcome(claim, _) => Some(claim.id),
            Self::Effects { fence: Fence::Job { id, .. }, .. } => Some(*id),
            _ => None,
        }
    }

    /// The job, where its row of `attempts` is all that must be read.
    fn job_to_retry(&self) -> Option<JobId> {
        let Self::Outcome(claim, outcome) = self else { return None };
        let runs_again = matches!(outcome, Outcome::Later(_) | Outcome::Failed(Failure { retry_in: Some(_), .. }));
        if runs_again && claim.workflow.is_none() { Some(claim.id) } else { None }
    }

    /// The stream that it adds to, and the step that emits.
    fn stream(&self) -> Option<(i64, Option<&str>)> {
        if let Self::Emit(_, emit) = self { Some((emit.stream, emit.step.as_deref())) } else { None }
    }

    fn receipt(&self) -> Option<i64> {
        if let Self::Effects { id, .. } = self { Some(*id) } else { None }
    }
}

fn text(result: &Option<protocol::Json>) -> &str {
    result.as_ref().map_or("null", |result| result.get())
}

fn write_together(tx: &mut Tx, fences: &Fences, writes: &[Write]) -> Result<Vec<WriteResult>> {
    let mut plan = Plan::lock(tx, fences, writes)?;
    // Read after the locks are taken, which waits for a first attempt that is still being committed.
    let mut known = receipts::find(tx, writes.iter().filter_map(Write::receipt))?;
    let mut results = vec![Ok(Vec::new()); writes.len()];
    let mut accepted = Vec::new();
    for (place, write) in writes.iter().enumerate().filter(|(_, write)| !write.saves_instance()) {
        if let Some(jobs) = write.receipt().and_then(|id| known.remove(&id)) {
            results[place] = Ok(jobs);
            continue;
        }
        match plan.add(tx, write) {
            Ok(Some(effects)) => accepted.push((place, effects)),
            Ok(None) => {}
            Err(error) if error.is_refusal() => results[place] = Err(error),
            Err(error) => return Err(error),
        }
    }
    plan.flush(tx)?;

    // After the ends, so that no follow-up yields its key to a job that this very commit finishes.
    let effects = || accepted.iter().map(|(_, effects)| *effects);
    let mut holders = Vec::new();
    for cancel in effects().flat_map(|it| &it.cancels) {
        let job = keys::cancel(tx, (&cancel.queue, &cancel.key))?.pop();
        holders.push(job.map(|job| Enqueued::new(job, false)));
    }
    let mut holders = holders.into_iter();
    let jobs = enqueue(tx, effects().flat_map(|it| &it.jobs))?;
    dead_on_arrival::fail(tx, effects().flat_map(|it| &it.jobs).zip(&jobs))?;
    let mut jobs = jobs.into_iter();
    batches::close_all(tx, effects().flat_map(|it| &it.closes))?;
    let mut instances = workflows::start_all(tx, &Vec::from_iter(effects().flat_map(|it| &it.starts)))?.into_iter();
    workflows::deliver_signals(tx, &Vec::from_iter(effects().flat_map(|it| &it.signals)))?;
    for (place, effects) in &accepted {
        let jobs = jobs.by_ref().take(effects.jobs.len());
        let instances = instances.by_ref().take(effects.starts.len());
        let cancelled = holders.by_ref().take(effects.cancels.len()).flatten();
        results[*place] = Ok(jobs.chain(instances).chain(cancelled).collect());
    }
    let receipt = |(place, _): &(usize, _)| Some((writes[*place].receipt()?, results[*place].as_deref().ok()?));
    receipts::keep(tx, accepted.iter().filter_map(receipt))?;
    workflows::notify_instances(tx)?;
    Ok(results)
}

/// The rows that decide the writes, and then what the accepted ones add up to.
struct Plan<'a> {
    fences: &'a Fences,
    jobs: HashMap<JobId, LockedJob>,
    attempts: HashMap<JobId, Attempts>,
    state: state::StateWrites<'a>,
    batches: BatchChecker,
    starts: StartChecker,
    signals: SignalChecker,
    streams: Appender<'a>,

    /// The jobs whose outcomes it has, and whose claims are void from then on.
    ended: HashSet<JobId>,
    changes: Vec<JobChange<'a>>,
    steps: Vec<NewStep<'a>>,
    progress: BTreeMap<JobId, String>,
    sole_suspects: Vec<(JobId, i64)>,
    holds: Vec<&'a NewHold>,
    permits: Vec<permits::Release>,
    one_time_runs: Vec<(&'a str, &'a str)>,
}

impl<'a> Plan<'a> {
    fn lock(tx: &mut Tx, fences: &'a Fences, writes: &'a [Write]) -> Result<Self> {
        let effects = || writes.iter().filter_map(Write::effects);
        let jobs = locks::read(tx, writes.iter().filter_map(Write::job_to_read))?;
        Ok(Self {
            fences,
            jobs: jobs.into_iter().map(|job| (job.id, job)).collect(),
            attempts: locks::read_attempts(tx, writes.iter().filter_map(Write::job_to_retry))?,
            state: state::StateWrites::lock(tx, effects().flat_map(|it| &it.writes))?,
            batches: BatchChecker::lock(tx, effects().flat_map(|it| &it.jobs), effects().flat_map(|it| &it.closes))?,
            starts: StartChecker::read(tx, effects().flat_map(|it| &it.starts))?,
            signals: SignalChecker::lock(tx, effects().flat_map(|it| &it.signals))?,
            streams: Appender::read(tx, writes.iter().filter_map(Write::stream))?,
            ended: HashSet::with_capacity(writes.len()),
            changes: Vec::with_capacity(writes.len()),
            steps: Vec::new(),
            progress: BTreeMap::new(),
            sole_suspects: Vec::new(),
            holds: Vec::new(),
            permits: Vec::new(),
            one_time_runs: Vec::new(),
        })
    }

    fn check_fence(&self, tx: &Tx, fence: Fence) -> Result<Option<Run>> {
        match fence {
            Fence::Job { id, .. } if self.ended.contains(&id) => Err(claims::void_claim(id)),
            _ => self.fences.check(tx, fence),
        }
    }

    /// Gives the effects that are left to make. One that is refused leaves the plan as it was.
    fn add(&mut self, tx: &mut Tx, write: &'a Write) -> Result<Option<&'a Effects>> {
        let run = match write.fence() {
            Some(fence) if !matches!(write, Write::Log(..)) => self.check_fence(tx, fence)?,
            _ => None,
        };
        match write {
            Write::Outcome(claim, outcome) => {
                let run = run.ok_or_else(|| claims::void_claim(claim.id))?;
                let effects = write.effects().filter(|_| !run.is_stopping);
                self.add_outcome(tx, claim, run, outcome, effects)?;
                return Ok(effects);
            }
            Write::Effects { effects, once, .. } => {
                let job = write.job_to_read().and_then(|id| self.jobs.get(&id));
                self.add_effects(tx, effects, job.and_then(|job| job.batch))?;
                if let Some((work, version)) = once {
                    self.one_time_runs.push((work, version));
                }
            }
            Write::Emit(_, emit) => self.streams.add(emit)?,
            Write::Progress(claim, progress) => _ = self.progress.insert(claim.id, to_json(progress)),
            Write::MarkSoleSuspect(claim) => self.sole_suspects.push((claim.id, claim.token)),
            Write::Hold(hold) => self.holds.push(hold),
            Write::ReturnPermit { id, used } => self.permits.push(permits::Release { id: *id, used: *used }),
            Write::Step(claim, name, result) => self.steps.push(NewStep { job: claim.id, name, result }),
            Write::Log(..) | Write::Save(..) => {}
        }
        Ok(write.effects())
    }

    /// `batch` is that of the job whose run has them.
    fn add_effects(&mut self, tx: &mut Tx, effects: &'a Effects, batch: Option<i64>) -> Result<()> {
        self.state.check(&effects.writes)?;
        // To the host, `NotFound` would mean a void claim, and `Conflict` a failed version check.
        self.check_effects(effects, batch).map_err(Error::invalid)?;
        self.state.add(tx, &effects.writes);
        self.signals.add(&effects.signals, &effects.starts);
        for close in &effects.closes {
            self.batches.note_close(close);
        }
        Ok(())
    }

    fn check_effects(&self, effects: &Effects, batch: Option<i64>) -> Result<()> {
        self.batches.check_jobs(&effects.jobs, batch)?;
        for close in &effects.closes {
            self.batches.check_close(close)?;
        }
        for start in &effects.starts {
            self.starts.check(start)?;
        }
        self.signals.check(&effects.signals, &effects.starts)
    }

    fn add_outcome(
        &mut self,
        tx: &mut Tx,
        claim: &Claim,
        run: Run,
        outcome: &'a Outcome,
        effects: Option<&'a Effects>,
    ) -> Result<()> {
        let mut job = match self.jobs.get(&claim.id) {
            Some(job) => LockedJob { run: Some(run), ..job.clone() },
            None => LockedJob::remembered(claim, run, self.attempts.get(&claim.id).copied().unwrap_or_default()),
        };
        if let Some(effects) = effects {
            self.add_effects(tx, effects, job.batch)?;
            // A job that reschedules itself passes its key on.
            if effects.jobs.iter().any(|next| *next.queue == *job.queue && next.key == job.key) {
                job.keep_key = None;
            }
        }
        self.ended.insert(claim.id);
        let change = match outcome {
            Outcome::Done { result, .. } => Change::Done(text(result)),
            Outcome::Failed(failure) => Change::Failed(failure),
            Outcome::Later(delay) => Change::Due(tx.now.saturating_add(*delay)),
            Outcome::HandBack => Change::HandedBack,
            Outcome::Halted(..) => return Err(Error::failed("a halt is saved with its instance")),
        };
        self.changes.push(job.unless_stopped(change));
        Ok(())
    }

    fn flush(mut self, tx: &mut Tx) -> Result<()> {
        self.state.flush(tx)?;
        workflows::save_steps(tx, &self.steps)?;
        self.streams.flush(tx)?;
        tx.wake.streams |= !self.progress.is_empty();
        tx.execute_bulk(
            |sql| sql.save_progress,
            self.progress.iter().map(|(id, progress)| params![*id, secret(progress)]),
        )?;
        claims::mark_sole_suspects(tx, &self.sole_suspects)?;
        holds::place(tx, self.holds)?;
        permits::release(tx, &self.permits)?;
        permits::mark_done(tx, &self.one_time_runs)?;
        // Outcomes that come in the order of their ids are appended, and not sought. The others keep their order.
        self.changes.sort_by_cached_key(|(job, change)| match change {
            Change::Done(_) => Some(job.id),
            _ => None,
        });
        transitions::apply(tx, self.changes)
    }
}

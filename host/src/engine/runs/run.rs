//! One thing that a plugin has been asked to do: a constructor, a `has_work`, or a run.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use workrole_plugin::__private::{
    limits,
    protocol::{self, Effects, End, Hold, How, RunId, ToPlugin},
};

use super::chunks::number_of_job;
use crate::{
    Json, Kind, Result,
    commands::Enqueue,
    config::redact,
    engine::types::{EngineContext, Event, Place, RERUN_WAIT, Start, Task, Verdict},
    store::types::{Claimed, Fence, NewHold},
    text,
    traces::Span,
};

/// A constructor gets the work's `timeout` within these bounds, and `has_work` at most the upper one.
const SHORTEST_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_LIMIT: Duration = Duration::from_secs(30);
/// What a plugin knows a one-time work by. Only one runs at a time.
const ONE_TIME_WORK: usize = u32::MAX as usize;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// Another run is constructing its work in this process. The plugin does not know of this one yet.
    Queued,
    /// Its work is being constructed, under this run's id.
    Constructing,
    Running,
}

#[derive(Clone, Copy)]
pub(super) struct Cancellation {
    pub cause: Cause,
    pub at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Timeout,
    /// For a user, a stop, the loss of its claim, or a store that kept it waiting. None of these is the run's fault.
    Host,
}

pub(super) struct Run {
    pub start: Start,
    pub place: Place,
    pub fence: Fence,
    pub phase: Phase,
    pub has_slot: bool,
    /// Of its present phase.
    pub started: Instant,
    /// Of the timeout, and once it is cancelled, of the next step against it.
    pub deadline: Instant,
    pub cancellation: Option<Cancellation>,
    /// The host has cancelled it, also if that came after its timeout. Its claim may be void, so it must not run again on that.
    pub is_unwanted: bool,
    /// For how long its plugin could not have run it, as the plugin has said when it was cancelled.
    pub stalled: Option<Duration>,
    /// Held back while something that it has started goes on.
    pub withheld_verdict: Option<Verdict>,
    /// The host has failed it, so its own failure would not be its fault.
    pub host_at_fault: bool,
    /// It has asked for something that is sealed with a key which this host has not.
    pub lacks_key: bool,
    pub awaits_store_since: Option<Instant>,
    /// Somebody is stepping through it, so nothing in its process times out.
    pub is_debugged: bool,
    pub calls: Option<Box<Calls>>,
    /// One for each job, or for a run that has none.
    pub spans: Vec<Span>,
}

/// While a run has any, it holds no slot.
#[derive(Default)]
pub(super) struct Calls {
    /// Each one's queue, by the number of the request.
    pub open: BTreeMap<u64, String>,
    /// The store has been away since the run last had no call open.
    pub has_met_outage: bool,
    /// Held until the run has a slot again.
    pub replies: Vec<(u64, Result<protocol::Json>)>,
}

impl Run {
    pub fn new(start: Start, place: Place, fence: Fence, now: Instant) -> Self {
        Self {
            has_slot: start.task.is_run(),
            start,
            place,
            fence,
            phase: Phase::Queued,
            started: now,
            deadline: now,
            cancellation: None,
            is_unwanted: false,
            stalled: None,
            withheld_verdict: None,
            host_at_fault: false,
            lacks_key: false,
            awaits_store_since: None,
            is_debugged: false,
            calls: None,
            spans: Vec::new(),
        }
    }

    pub fn has_timed_out(&self) -> bool {
        self.cancellation.is_some_and(|cancellation| cancellation.cause == Cause::Timeout)
    }

    pub fn is_running_job(&self) -> bool {
        self.phase == Phase::Running && !self.start.task.jobs().is_empty()
    }

    pub fn is_workflow(&self) -> bool {
        self.is_running_job() && self.start.spec.info.kind == Kind::Workflow
    }

    /// Whether its plugin has shown a sign of life since it was cancelled.
    pub fn has_answered(&self) -> bool {
        self.stalled.is_some() || self.withheld_verdict.is_some()
    }

    /// On whose behalf it writes, for this job of it or for itself.
    pub fn fence_of(&self, job: Option<&Claimed>) -> Fence {
        job.map_or(self.fence, |job| Fence::Job { id: job.claim.id, token: job.claim.token })
    }

    pub fn time_limit(&self) -> Duration {
        let timeout = Duration::from_millis(self.start.spec.info.timeout_ms as u64);
        match (self.phase, &self.start.task) {
            (Phase::Queued, _) => limits::LONGEST,
            (Phase::Constructing, _) => timeout.clamp(SHORTEST_LIMIT, LONGEST_LIMIT) + self.start.spec.start_timeout,
            (_, Task::Probe) => timeout.min(LONGEST_LIMIT),
            _ => timeout,
        }
    }

    /// What begins its present phase.
    pub fn message(&self, id: RunId) -> Option<ToPlugin> {
        let Start { spec, work, task, .. } = &self.start;
        let work = work.unwrap_or(ONE_TIME_WORK);
        Some(match (self.phase, task) {
            (Phase::Queued, _) => return None,
            (Phase::Constructing, _) => ToPlugin::Prepare {
                id,
                work,
                name: spec.info.name.clone(),
                uses: spec.uses().into(),
                settings: spec.settings.clone(),
            },
            (_, Task::Probe) => ToPlugin::HasWork { id, work },
            (_, Task::Chunk(jobs)) => {
                let each = jobs
                    .iter()
                    .enumerate()
                    .map(|(index, job)| self.run_message(number_of_job(id, index), work, Some(job)));
                let chunk = Vec::from_iter(each);
                let (attempt, of) = chunk.iter().map(|job| (job.attempt, job.of)).max().unwrap_or((1, 1));
                ToPlugin::Run(protocol::Run { attempt, of, chunk, ..self.run_message(id, work, None) })
            }
            _ => ToPlugin::Run(self.run_message(id, work, task.job())),
        })
    }

    fn run_message(&self, id: RunId, work: usize, job: Option<&Claimed>) -> protocol::Run {
        let spec = &self.start.spec;
        protocol::Run {
            id,
            work,
            job: job.map(|job| job.claim.id),
            attempt: job.map_or(1, Claimed::attempt),
            of: job.map_or(1, |job| job.max_attempts.unwrap_or(spec.info.attempts)),
            payload: job.map(|job| Json::stored(job.payload.clone()).0).unwrap_or_default(),
            created: job.and_then(|job| job.created),
            group: job.and_then(|job| job.claim.group.clone()),
            batch: job.and_then(|job| job.claim.batch.clone()),
            meta: job.map(|job| job.meta.clone()).unwrap_or_default(),
            key: None,
            chunk: Vec::new(),
        }
    }

    /// What an end asks of the host beyond these jobs: to stop, or to put a hold on others.
    pub fn pass_on_demands(&self, cx: &mut EngineContext, end: &End, jobs: &[Claimed]) {
        let delay = end.delay.unwrap_or(0);
        match (end.how, end.hold) {
            (How::Fatal, _) => {
                let work = &self.start.spec.name;
                cx.emit(Event::Fail(format!("the work {work:?} reported a fatal error: {}", error_of(end))));
            }
            (How::Later, Some(Hold::Group)) if jobs.len() > 1 => {
                let mut groups = BTreeSet::new();
                for job in jobs.iter().filter(|job| groups.insert(job.claim.group.clone())) {
                    self.hold(cx, Hold::Group, Some(job), delay);
                }
            }
            (How::Later, Some(hold)) => self.hold(cx, hold, jobs.first(), delay),
            _ => {}
        }
    }

    /// Passes on what comes with a `later` of this job, or of a run that has none.
    pub fn hold(&self, cx: &mut EngineContext, hold: Hold, job: Option<&Claimed>, delay: i64) {
        let (Some(id), Phase::Running) = (self.start.work, self.phase) else { return };
        let work = &self.start.spec.name;
        let group = job.and_then(|job| job.claim.group.as_deref());
        let job = job.map(|job| job.claim.id);
        match NewHold::of(hold, work, group, delay) {
            Some(hold) => {
                tracing::info!(work = &**work, job, group = hold.group.as_deref(), delay_ms = delay, "held");
                cx.emit(Event::Hold(id, hold));
            }
            None if delay > 0 => tracing::warn!(work = &**work, job, "it has no group to hold, so it waits alone"),
            None => {}
        }
    }

    /// By the plugin's own word.
    pub fn verdict(&self, job: Option<&Claimed>, end: End, error: String) -> Verdict {
        match end.how {
            How::Cancelled | How::Suspended if self.cancellation.is_some() => self.verdict_of_cancellation(),
            How::Done => {
                success(job, end).unwrap_or_else(|error| Verdict::Failed { error, permanent: true, crashed: false })
            }
            _ if self.phase != Phase::Running => Verdict::failed(format!("its constructor failed: {error}")),
            How::Later => Verdict::Later(end.delay.unwrap_or(0).clamp(0, limits::millis(limits::LONGEST))),
            _ if self.host_at_fault => self.blameless(),
            How::Unavailable if !self.start.task.jobs().is_empty() => Verdict::Unavailable(error),
            how => Verdict::Failed { error, permanent: how == How::Permanent, crashed: false },
        }
    }

    /// It uses no attempt. A key will still be missing in a moment, so that has it wait.
    fn blameless(&self) -> Verdict {
        if self.lacks_key { Verdict::Later(RERUN_WAIT) } else { Verdict::Interrupted }
    }

    pub fn verdict_of_cancellation(&self) -> Verdict {
        if !self.has_timed_out() {
            return self.blameless();
        }
        let what = match (self.phase, &self.start.task) {
            (Phase::Constructing, _) => "its constructor ",
            (_, Task::Probe) => "has_work ",
            _ => "",
        };
        Verdict::failed(format!("{what}timed out after {}", text::duration(limits::millis(self.time_limit()))))
    }
}

/// As it may be stored. A success has none.
pub(super) fn error_of(end: &End) -> String {
    match (&end.error, end.how) {
        (Some(error), _) => limits::storable(&redact(error)),
        (None, How::Done) => String::new(),
        (None, _) => "the plugin gave neither success nor an error; its `how` may be wrong".into(),
    }
}

/// Unless the result or the effects break a limit.
fn success(job: Option<&Claimed>, End { result, mut effects, .. }: End) -> Result<Verdict, String> {
    if let Some(effects) = &mut effects {
        prepare_effects(job, effects)?;
    }
    if let Some(result) = &result {
        limits::json("result", result.get())?;
    }
    Ok(Verdict::Done { result, effects })
}

/// Checks what a run asks of the store, and passes its job's `meta` on to it.
pub(super) fn prepare_effects(job: Option<&Claimed>, effects: &mut Effects) -> limits::Check {
    effects.jobs_mut().try_for_each(Enqueue::read_written)?;
    if let Some(job) = job.filter(|job| !job.meta.is_empty()) {
        effects.inherit(&job.meta);
    }
    effects.check()
}

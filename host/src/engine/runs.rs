//! Starting things in a plugin: a constructor, a `has_work`, or a run.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use workrole_plugin::__private::protocol::{self, RunId, ToPlugin};

use super::{Engine, asks::Calls, processes::ProcessId};
use crate::{
    Json,
    plugins::Spec,
    store::{
        claims::{Claim, Claimed},
        outcomes::Fence,
        permits::{self, Grant},
        random_id,
    },
};

/// How long a work's slots are kept from lower works while it answers, and while it is constructed.
const ANSWER: Duration = Duration::from_millis(100);
const FIRST_ANSWER: Duration = Duration::from_secs(1);
/// A constructor gets the work's `timeout` within these bounds, and `has_work` at most the upper one.
const PREPARE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(30)];
/// How soon a work that is at its global concurrency looks again.
pub(super) const AT_LIMIT: Duration = Duration::from_millis(50);

pub(super) enum Task {
    Prepare,
    /// With the epoch in which it was asked.
    Ask(u64),
    Work,
    OneTime,
    Job(Claimed),
}

impl Task {
    /// Whether it counts towards the slots and its work's limit.
    pub fn is_run(&self) -> bool {
        !matches!(self, Self::Prepare | Self::Ask(_))
    }
}

/// Why a run was cancelled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    Timeout,
    /// By a user, a stop, the loss of its claim, or a store that kept it waiting. None of these is its fault.
    Asked,
}

pub(super) struct Run {
    pub spec: Arc<Spec>,
    /// One-time works have no entry in `works`.
    pub work: Option<usize>,
    pub process: ProcessId,
    pub task: Task,
    pub fence: Fence,
    pub permit: Option<i64>,
    /// Its work is still being constructed in this process, under the run's own id.
    pub preparing: bool,
    pub has_slot: bool,
    pub started: Instant,
    /// Of the timeout, and once it is stopped, of the next step against it.
    pub deadline: Instant,
    pub stop: Option<(Stop, Instant)>,
    /// The host has failed it, so its own failure would not be its fault.
    pub excused: bool,
    /// Since when it has been waiting for the store to answer a request.
    pub asked: Option<Instant>,
    pub calls: Option<Box<Calls>>,
}

impl Run {
    pub fn job(&self) -> Option<&Claimed> {
        if let Task::Job(job) = &self.task { Some(job) } else { None }
    }

    pub fn limit(&self) -> Duration {
        let timeout = Duration::from_millis(self.spec.info.timeout_ms as u64);
        match self.task {
            _ if self.preparing => timeout.clamp(PREPARE[0], PREPARE[1]),
            Task::Ask(_) => timeout.min(PREPARE[1]),
            _ => timeout,
        }
    }

    /// What the plugin knows its work by.
    pub fn number(&self) -> usize {
        self.work.unwrap_or(u32::MAX as usize)
    }

    fn message(&self, id: RunId) -> ToPlugin {
        let (spec, work, job) = (&self.spec, self.number(), self.job());
        match self.task {
            _ if self.preparing => ToPlugin::Prepare {
                id,
                work,
                name: spec.info.name.clone(),
                uses: spec.uses().into(),
                settings: spec.settings.clone(),
            },
            Task::Ask(_) => ToPlugin::HasWork { id, work },
            _ => ToPlugin::Run(protocol::Run {
                id,
                work,
                job: job.map(|job| job.id),
                attempt: job.map_or(1, |job| job.attempts.saturating_add(1)),
                of: job.map_or(1, |job| job.max_attempts.unwrap_or(spec.info.attempts)),
                payload: job.map(|job| Json::stored(job.payload.clone()).0).unwrap_or_default(),
            }),
        }
    }
}

impl Engine {
    pub(super) fn claim_of(&self, index: usize, job: &Claimed) -> Claim {
        Claim { id: job.id, token: job.token, queue: self.works[index].spec.name.clone() }
    }

    pub(super) fn is_prepared(&self, index: usize) -> bool {
        self.process_of(index).is_some_and(|process| self.processes[&process].prepared.contains(&index))
    }

    pub(super) fn prepare(&mut self, index: usize) {
        self.works[index].pending = Some(self.now + FIRST_ANSWER);
        self.start(index, Task::Prepare);
    }

    /// Asks a `Work` whether it is ready, and says until when its slots are kept.
    pub(super) fn ask(&mut self, index: usize) -> Instant {
        let work = &mut self.works[index];
        let until = self.now + if work.last_turn == 0 && work.idle_in.is_none() { FIRST_ANSWER } else { ANSWER };
        work.pending = Some(until);
        if work.permit.is_some() || !work.spec.limits.any() {
            self.start(index, Task::Ask(self.life.epoch));
            return until;
        }
        // The permit comes first, so that `has_work` cannot race with another host's run.
        let (id, owner, spec, epoch) = (random_id(), self.turns.owner, work.spec.clone(), self.life.epoch);
        self.persist(
            move |tx| permits::acquire(tx, id, owner, &spec.info),
            move |engine, grant| match grant {
                Ok(Grant::Granted) => {
                    engine.works[index].permit = Some(id);
                    engine.start(index, Task::Ask(epoch));
                }
                denied => {
                    let rest = if let Ok(Grant::Denied(until @ 1..)) = denied {
                        engine.turns.until(until, engine.now)
                    } else {
                        ANSWER
                    };
                    (engine.works[index].pending, engine.works[index].idle_in) = (None, Some(epoch));
                    engine.works.rest(index, engine.now, rest);
                }
            },
        );
        until
    }

    /// Gives `None`, and hands the job back, if the work has no process.
    pub(super) fn start(&mut self, index: usize, task: Task) -> Option<RunId> {
        let apart = matches!(&task, Task::Job(job) if job.apart) && self.can_set_apart(index);
        let Some(process) = (if apart { self.set_apart(index) } else { self.process_of(index) }) else {
            match task {
                Task::Job(job) => self.turns.release(job.id),
                _ => self.works[index].pending = None,
            }
            return None;
        };
        let work = &mut self.works[index];
        let permit = work.permit.take_if(|_| task.is_run());
        if task.is_run() {
            self.slots.starts += 1;
            (work.running, work.last_turn, work.ready_since) = (work.running + 1, self.slots.starts, self.now);
            self.turns.note_start(index);
        }
        let spec = work.spec.clone();
        Some(self.launch(spec, Some(index), process, task, permit))
    }

    pub(super) fn launch(
        &mut self,
        spec: Arc<Spec>,
        work: Option<usize>,
        process: ProcessId,
        task: Task,
        permit: Option<i64>,
    ) -> RunId {
        let (id, now, has_slot) = (self.new_id(), self.now, task.is_run());
        let fence = match &task {
            Task::Job(job) => Fence::Job { id: job.id, token: job.token },
            _ => Fence::Host(self.turns.owner),
        };
        let peer = self.processes.get_mut(&process).expect("a run starts in a live process");
        let preparing = matches!(task, Task::Prepare) || !work.is_some_and(|index| peer.prepared.contains(&index));
        peer.runs += 1;
        self.slots.taken += usize::from(has_slot);
        let (stop, excused, asked, calls) = (None, false, None, None);
        let run = Run {
            spec,
            work,
            process,
            task,
            fence,
            permit,
            preparing,
            has_slot,
            started: now,
            deadline: now,
            stop,
            excused,
            asked,
            calls,
        };
        self.dispatch(id, run);
        id
    }

    /// Sends the run's next message, and starts its clock.
    pub(super) fn dispatch(&mut self, id: RunId, mut run: Run) {
        if run.task.is_run() && !run.preparing {
            let (job, attempt) = run.job().map(|job| (job.id, job.attempts.saturating_add(1))).unzip();
            tracing::info!(work = &*run.spec.name, job, attempt, "started");
        }
        (run.started, run.deadline) = (self.now, self.now + run.limit());
        self.note_deadline(run.deadline);
        self.send(run.process, &run.message(id));
        self.runs.insert(id, run);
    }

    pub(super) fn return_permit(&mut self, permit: Option<i64>, used: bool) {
        if let Some(id) = permit {
            self.persist(move |tx| permits::release(tx, id, used), |_, _| {});
        }
    }

    /// A work that said yes and was then outranked must not keep other hosts from it.
    pub(super) fn return_unused_permits(&mut self) {
        for index in self.works.indices() {
            let work = &mut self.works[index];
            if work.permit.is_some() && work.pending.is_none() && work.yes.is_none_or(|at| self.now - at > ANSWER) {
                work.yes = None;
                let permit = work.permit.take();
                self.return_permit(permit, false);
            }
        }
    }
}

//! A host's life: what it has been asked to do, and how it stops. A stop is drain, cancel, kill, leave.
//!
//! A run in the host's own process cannot be killed, and its job must not start elsewhere while it goes on. So such a
//! **straggler** keeps its claim. The host then ends for its callers without leaving the store, and renews its lease until
//! the run returns or the process exits.

mod reload;
mod set_up;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use super::types::{EngineContext, Event, Goal, GoalId, OVERDUE, Output, Purpose};
use crate::{
    Config, Result,
    model::HostReport,
    store::types::{PolledRuns, Request, Retention, Sweep},
};
pub(super) use reload::{Reload, StagedConfig};
pub(super) use set_up::SetUp;

/// How long a host that has ended its runs waits for the store to take what they did.
const LAST_WRITE: Duration = Duration::from_secs(5);
const LAST_WRITE_IN_HASTE: Duration = Duration::from_secs(2);
/// Hosts that only ever run briefly must keep to the retention too, so each sweeps up to this often as it leaves.
const LAST_SWEEPS: u32 = 100;
const UNWRITTEN: &str = "the store did not take the last outcomes in time; those jobs will run again";

pub(super) struct Lifecycle {
    grace: Duration,
    retention: Retention,
    goals: Vec<(GoalId, Goal)>,
    /// Those whose goals are reached hear of it once the host has left the store.
    reached: Vec<GoalId>,
    presence: Presence,
    stop: Option<Stop>,
    failure: Option<String>,
    /// Its callers wait no longer, though stragglers go on.
    has_ended_early: bool,
    is_over: bool,
}

/// What a stop waits for.
#[derive(Clone, Copy)]
pub(super) struct Unfinished {
    pub runs: usize,
    /// Those of the runs that have a claim or a permit, and cannot be killed.
    pub unkillable: usize,
    /// The store or a failure hook has yet to hear of something.
    pub has_writes: bool,
}

/// How far the host has come towards its goals.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub is_set_up: bool,
    pub is_idle: bool,
    /// Nothing runs, and all that has finished is written.
    pub is_settled: bool,
}

/// A host is in the store only while it has a goal, so one that ran just its one-time works is not listed for ever.
#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Absent,
    Active,
    /// It waits for its last requests, so that none of them can bring it back.
    AboutToLeave,
    Leaving,
    /// With how many sweeps it has sent.
    Sweeping(u32),
}

#[derive(Clone, Copy)]
struct Stop {
    phase: Phase,
    /// It waits neither for `grace`, nor for a cancelled run that can be killed.
    is_hurried: bool,
    give_up_at: Instant,
}

/// From `overdue_at` on, a run is ignoring its cancellation.
#[derive(Clone, Copy)]
enum Phase {
    Draining { until: Instant },
    Cancelling { overdue_at: Instant },
    Killing { overdue_at: Instant },
}

impl Lifecycle {
    pub fn new(config: &Config) -> Self {
        Self {
            grace: config.grace,
            retention: config.retention(),
            presence: Presence::Absent,
            goals: Vec::new(),
            reached: Vec::new(),
            stop: None,
            failure: None,
            has_ended_early: false,
            is_over: false,
        }
    }

    pub fn reconfigure(&mut self, config: &Config) {
        self.grace = config.grace;
        self.retention = config.retention();
    }

    pub fn is_active(&self) -> bool {
        self.presence == Presence::Active
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    /// How the host did, once its callers are to know.
    pub fn end(&self) -> Option<Result<(), &String>> {
        if !self.is_over && !self.has_ended_early {
            return None;
        }
        Some(self.failure.as_ref().map_or(Ok(()), Err))
    }

    /// Whether the loop has nothing left to do.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn wants(&self, goal: Goal) -> bool {
        self.goals.iter().any(|(_, wanted)| *wanted == goal)
    }

    /// A stop that drains still starts what running work waits for.
    pub fn may_start(&self) -> bool {
        let has_cancelled = self.stop.is_some_and(|stop| !matches!(stop.phase, Phase::Draining { .. }));
        (self.wants(Goal::Idle) || self.wants(Goal::Stopped)) && !has_cancelled
    }

    pub fn pursue(&mut self, id: GoalId, goal: Goal) {
        self.goals.push((id, goal));
    }

    pub fn abandon(&mut self, id: GoalId) {
        self.goals.retain(|(other, _)| *other != id);
    }

    pub fn stop(&mut self, cx: &mut EngineContext, running: usize) {
        if self.stop.is_none() {
            tracing::info!(running, "stopping");
            let until = cx.now + self.grace;
            let give_up_at = until + OVERDUE + LAST_WRITE;
            self.stop = Some(Stop { phase: Phase::Draining { until }, is_hurried: false, give_up_at });
            cx.emit(Event::ReportChanged);
        }
    }

    /// Makes a stop wait only for the store, and for the clean-up of what cannot be killed.
    pub fn hurry(&mut self, now: Instant) {
        if let Some(stop) = &mut self.stop {
            stop.is_hurried = true;
            stop.give_up_at = stop.give_up_at.min(now + LAST_WRITE_IN_HASTE);
        }
    }

    pub fn fail(&mut self, cx: &mut EngineContext, reason: String, running: usize) {
        if self.failure.is_none() {
            tracing::error!(reason, "the host is failing");
            self.failure = Some(reason);
        }
        self.stop(cx, running);
    }

    pub fn give_up(&mut self) {
        self.is_over = true;
    }

    /// Says whether the host now enters the store.
    pub fn enter(&mut self) -> bool {
        let enters = self.stop.is_none() && self.presence == Presence::Absent && !self.goals.is_empty();
        if enters {
            self.presence = Presence::Active;
        }
        enters
    }

    pub fn advance_stop(&mut self, cx: &mut EngineContext, unfinished: Unfinished) {
        let Some(stop) = &mut self.stop else { return };
        // Constructors and `has_work` are not waited for.
        let skips_wait = unfinished.runs == 0 || stop.is_hurried;
        if let Phase::Draining { until } = stop.phase
            && (skips_wait || cx.due(until))
        {
            // From now and not from `until`, which a host that was frozen has missed.
            let overdue_at = cx.now + OVERDUE;
            stop.phase = Phase::Cancelling { overdue_at };
            if !stop.is_hurried {
                stop.give_up_at = stop.give_up_at.max(overdue_at + LAST_WRITE);
            }
            cx.emit(Event::CancelAll);
        }
        if let Phase::Cancelling { overdue_at } = stop.phase
            && (skips_wait || cx.due(overdue_at))
        {
            stop.phase = Phase::Killing { overdue_at };
            cx.emit(Event::KillAll);
        }
        if let Phase::Killing { overdue_at } = stop.phase
            && unfinished.unkillable > 0
        {
            // Whenever the last one returns, there is time to hand its job back.
            stop.give_up_at = stop.give_up_at.max(cx.now + LAST_WRITE_IN_HASTE);
            self.end_beside_stragglers(cx, overdue_at, unfinished);
            return;
        }
        let gives_up = cx.due(stop.give_up_at);
        if gives_up && !matches!(self.presence, Presence::Absent | Presence::Sweeping(_)) {
            self.failure.get_or_insert(UNWRITTEN.into());
        }
        self.is_over |= gives_up || self.presence == Presence::Absent;
    }

    fn end_beside_stragglers(&mut self, cx: &mut EngineContext, overdue_at: Instant, unfinished: Unfinished) {
        if self.has_ended_early || !cx.due(overdue_at) {
            return;
        }
        if unfinished.runs > unfinished.unkillable || unfinished.has_writes {
            if !cx.due(overdue_at + LAST_WRITE) {
                return;
            }
            self.failure.get_or_insert(UNWRITTEN.into());
        }
        tracing::warn!(
            runs = unfinished.unkillable,
            "cancelled runs go on in the host's own process, so their jobs stay claimed until they return, or for a \
             lease after this process has exited"
        );
        self.has_ended_early = true;
        cx.emit(Event::UnloadIsolated);
    }

    pub fn check_goals(&mut self, cx: &mut EngineContext, progress: Progress) {
        let reached = self.goals.extract_if(.., |(_, goal)| match goal {
            Goal::OneTime => progress.is_set_up,
            Goal::Idle => progress.is_idle,
            Goal::Stopped => false,
        });
        self.reached.extend(reached.map(|(id, _)| id));
        if !self.goals.is_empty() && !self.is_stopping() {
            cx.outputs.extend(self.reached.drain(..).map(Output::Reached));
        } else if progress.is_settled {
            self.presence = Presence::AboutToLeave;
        }
    }

    pub fn is_about_to_leave(&self) -> bool {
        self.presence == Presence::AboutToLeave
    }

    pub fn leave(&mut self, cx: &mut EngineContext, report: HostReport) {
        self.presence = Presence::Leaving;
        let failure = self.failure.clone().map(|reason| HostReport { warnings: vec![reason], ..report });
        cx.emit(Event::Request(Purpose::Leave, Request::Leave(cx.owner, failure)));
    }

    /// The store has answered the leave or a sweep after it. `more` says that a sweep may find something.
    pub fn left(&mut self, cx: &mut EngineContext, more: bool) {
        let sweeps = if let Presence::Sweeping(sweeps) = self.presence { sweeps } else { 0 };
        if more && sweeps < LAST_SWEEPS {
            self.presence = Presence::Sweeping(sweeps + 1);
            let sweep = Sweep { keep: self.retention, polled: PolledRuns::default() };
            cx.emit(Event::Request(Purpose::LastSweep, Request::Sweep(sweep)));
            return;
        }
        self.presence = Presence::Absent;
        cx.outputs.extend(self.reached.drain(..).map(Output::Reached));
    }
}

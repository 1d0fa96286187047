//! A host's life: what it has been asked to do, and how it stops. A stop is drain, cancel, kill, leave.

mod reload;
mod set_up;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use super::types::{Cx, Event, Goal, GoalId, OVERDUE, Output, Purpose};
use crate::{
    Config, Result,
    model::HostReport,
    store::types::{PolledRuns, Request, Retention, Sweep},
};
pub(super) use reload::{Reload, Staged};
pub(super) use set_up::SetUp;

/// How long a host that has ended its runs waits for the store to take what they did.
const LAST_WRITE: Duration = Duration::from_secs(5);
const LAST_WRITE_IN_HASTE: Duration = Duration::from_secs(2);
/// Hosts that only ever run briefly must keep to the retention too, so each sweeps up to this often as it leaves.
const LAST_SWEEPS: u32 = 100;

pub(super) struct Lifecycle {
    grace: Duration,
    retention: Retention,
    goals: Vec<(GoalId, Goal)>,
    /// Those whose goals are reached hear of it once the host has left the store.
    served: Vec<GoalId>,
    presence: Presence,
    stop: Option<Stop>,
    failure: Option<String>,
    over: bool,
}

/// A host is in the store only while it has a goal, so one that ran just its one-time works is not listed for ever.
#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Absent,
    Engaged,
    /// It waits for its last requests, so that none of them can bring it back.
    Parting,
    Leaving,
    Sweeping(u32),
}

#[derive(Clone, Copy)]
struct Stop {
    phase: Phase,
    cancel_at: Instant,
    kill_at: Instant,
    give_up_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Draining,
    Cancelling,
    Killing,
}

impl Lifecycle {
    pub fn new(config: &Config) -> Self {
        let (grace, retention, presence) = (config.grace, config.retention(), Presence::Absent);
        Self {
            grace,
            retention,
            presence,
            goals: Vec::new(),
            served: Vec::new(),
            stop: None,
            failure: None,
            over: false,
        }
    }

    pub fn reconfigure(&mut self, config: &Config) {
        (self.grace, self.retention) = (config.grace, config.retention());
    }

    pub fn is_engaged(&self) -> bool {
        self.presence == Presence::Engaged
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    /// How the host did, once it is over.
    pub fn end(&self) -> Option<Result<(), &String>> {
        self.over.then(|| self.failure.as_ref().map_or(Ok(()), Err))
    }

    pub fn wants(&self, goal: Goal) -> bool {
        self.goals.iter().any(|(_, wanted)| *wanted == goal)
    }

    /// A stop that drains still starts what running work waits for.
    pub fn may_start(&self) -> bool {
        (self.wants(Goal::Idle) || self.wants(Goal::Stopped)) && self.stop.is_none_or(|it| it.phase == Phase::Draining)
    }

    pub fn pursue(&mut self, id: GoalId, goal: Goal) {
        self.goals.push((id, goal));
    }

    pub fn abandon(&mut self, id: GoalId) {
        self.goals.retain(|(other, _)| *other != id);
    }

    pub fn stop(&mut self, cx: &mut Cx, running: usize) {
        if self.stop.is_none() {
            tracing::info!(running, "stopping");
            let (cancel_at, kill_at) = (cx.now + self.grace, cx.now + self.grace + OVERDUE);
            self.stop = Some(Stop { phase: Phase::Draining, cancel_at, kill_at, give_up_at: kill_at + LAST_WRITE });
            cx.emit(Event::ReportChanged);
        }
    }

    /// Makes a stop wait for nothing but the store.
    pub fn hurry(&mut self, now: Instant) {
        if let Some(stop) = &mut self.stop {
            (stop.cancel_at, stop.kill_at, stop.give_up_at) =
                (now, now, stop.give_up_at.min(now + LAST_WRITE_IN_HASTE));
        }
    }

    pub fn fail(&mut self, cx: &mut Cx, reason: String, running: usize) {
        if self.failure.is_none() {
            tracing::error!(reason, "the host is failing");
            self.failure = Some(reason);
        }
        self.stop(cx, running);
    }

    pub fn give_up(&mut self) {
        self.over = true;
    }

    /// Says whether the host now enters the store.
    pub fn advance(&mut self, cx: &mut Cx, running: usize) -> bool {
        let Some(stop) = &mut self.stop else {
            let enters = self.presence == Presence::Absent && !self.goals.is_empty();
            self.presence = if enters { Presence::Engaged } else { self.presence };
            return enters;
        };
        // Constructors and `has_work` are not waited for.
        if stop.phase == Phase::Draining && (running == 0 || cx.due(stop.cancel_at)) {
            stop.phase = Phase::Cancelling;
            cx.emit(Event::CancelAll);
        }
        if stop.phase == Phase::Cancelling && (running == 0 || cx.due(stop.kill_at)) {
            stop.phase = Phase::Killing;
            cx.emit(Event::KillAll);
        }
        if cx.due(stop.give_up_at) && !matches!(self.presence, Presence::Absent | Presence::Sweeping(_)) {
            let why = "the store did not take the last outcomes in time; those jobs will run again";
            self.failure.get_or_insert(why.into());
        }
        self.over |= self.presence == Presence::Absent || stop.give_up_at <= cx.now;
        false
    }

    /// `settled` says that nothing runs, and that all which has ended is written.
    pub fn check_goals(&mut self, cx: &mut Cx, set_up: bool, idle: bool, settled: bool) {
        let reached = self.goals.extract_if(.., |(_, goal)| match goal {
            Goal::OneTime => set_up,
            Goal::Idle => idle,
            Goal::Stopped => false,
        });
        self.served.extend(reached.map(|(id, _)| id));
        if !self.goals.is_empty() && !self.is_stopping() {
            cx.outputs.extend(self.served.drain(..).map(Output::Reached));
        } else if settled {
            self.presence = Presence::Parting;
        }
    }

    pub fn is_parting(&self) -> bool {
        self.presence == Presence::Parting
    }

    pub fn leave(&mut self, cx: &mut Cx, report: HostReport) {
        self.presence = Presence::Leaving;
        let failure = self.failure.clone().map(|reason| HostReport { warnings: vec![reason], ..report });
        cx.emit(Event::Request(Purpose::Leave, Request::Leave(cx.owner, failure)));
    }

    /// The store has answered the leave or a sweep after it. `more` says that a sweep may find something.
    pub fn left(&mut self, cx: &mut Cx, more: bool) {
        let sweeps = if let Presence::Sweeping(sweeps) = self.presence { sweeps } else { 0 };
        if more && sweeps < LAST_SWEEPS {
            self.presence = Presence::Sweeping(sweeps + 1);
            return cx.emit(Event::Request(
                Purpose::LastSweep,
                Request::Sweep(Sweep { keep: self.retention, polled: PolledRuns::default() }),
            ));
        }
        self.presence = Presence::Absent;
        cx.outputs.extend(self.served.drain(..).map(Output::Reached));
    }
}

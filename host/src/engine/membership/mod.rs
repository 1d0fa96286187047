//! The host's standing in the store: its incarnation, its lease, its declared works, the store's clock, and outages.

mod outage;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use workrole_plugin::__private::limits;

use super::types::{Clock, EngineContext, Event, Purpose, TICK};
use crate::{
    Config, Error, HostState, Result, WorkInfo,
    model::HostReport,
    store::types::{Heartbeat, HeartbeatReply, Join, OwnerId, Request, Rescue},
};
use outage::OutageWatch;

/// Of those that one declaration brings, so many are logged.
const MOST_WARNINGS: usize = 10;

pub(super) struct Membership {
    name: String,
    /// It is declared with the works.
    pub on_dead: Option<String>,
    lease: Duration,
    /// When the latest heartbeat that the store took was sent. The lease lasts at least from then.
    renewed_at: Option<Instant>,
    open_beat: Option<OpenBeat>,
    /// How long the latest heartbeat took, which says how far away the store is.
    round_trip: Duration,
    next_beat: Instant,
    /// What the store has. A heartbeat leaves it out while it stays the same.
    last_report: Option<HostReport>,
    streak: Option<Streak>,
    /// When to tell the store of the host's works, if they have changed.
    declare_at: Option<Instant>,
    has_open_declaration: bool,
    has_declared: bool,
    outage: OutageWatch,
}

struct OpenBeat {
    owner: OwnerId,
    sent_at: Instant,
}

/// An unbroken row of heartbeats, by the store's times.
#[derive(Clone, Copy)]
struct Streak {
    first: i64,
    before_last: Option<i64>,
    last: i64,
}

impl Membership {
    pub fn new(config: &Config, name: String, now: Instant) -> Self {
        Self {
            name,
            on_dead: config.on_dead.clone(),
            lease: config.lease,
            renewed_at: None,
            open_beat: None,
            round_trip: Duration::ZERO,
            next_beat: now,
            last_report: None,
            streak: None,
            declare_at: None,
            has_open_declaration: false,
            has_declared: false,
            outage: OutageWatch::new(config.store_outage),
        }
    }

    /// So a claim from before can never be taken for its own.
    pub fn new_incarnation(&mut self, cx: &mut EngineContext) {
        cx.owner = cx.random_id();
        self.renewed_at = None;
        self.last_report = None;
        self.streak = None;
        self.next_beat = cx.now;
        self.has_declared = false;
        self.declare_at = Some(cx.now);
    }

    pub fn has_joined(&self) -> bool {
        self.renewed_at.is_some() && self.has_declared
    }

    /// If not, what the host holds may have been rescued, and must not be started.
    pub fn has_lease(&self, now: Instant) -> bool {
        self.renewed_at.is_some_and(|at| now < at + self.lease)
    }

    fn interval(&self) -> Duration {
        (self.lease / 6).min(Duration::from_secs(1))
    }

    /// Between two heartbeats of a streak.
    fn longest_gap(&self) -> Duration {
        self.interval() + self.lease / 3
    }

    pub fn beat_soon(&mut self, now: Instant) {
        self.next_beat = self.next_beat.min(now + Duration::from_millis(10));
    }

    pub fn is_beat_due(&self, cx: &mut EngineContext) -> bool {
        self.open_beat.is_none() && cx.due(self.next_beat)
    }

    pub fn beat(&mut self, cx: &mut EngineContext, state: HostState, report: HostReport) {
        self.open_beat = Some(OpenBeat { owner: cx.owner, sent_at: cx.now });
        self.next_beat = cx.now + self.interval();
        let mut beat = Heartbeat { owner: cx.owner, join: None, state, report: None };
        if self.renewed_at.is_none() {
            beat.join = Some(Join { name: self.name.clone(), lease: limits::millis(self.lease) });
        }
        if self.last_report.as_ref() != Some(&report) {
            self.last_report = Some(report.clone());
            beat.report = Some(report);
        }
        cx.emit(Event::Request(Purpose::Heartbeat, Request::Heartbeat(beat)));
    }

    pub fn heartbeat_answered(&mut self, cx: &mut EngineContext, reply: Result<HeartbeatReply>) {
        let Some(beat) = self.open_beat.take() else { return };
        if beat.owner != cx.owner {
            return;
        }
        let Ok(HeartbeatReply { now, lost }) = reply else {
            self.last_report = None;
            self.streak = None;
            self.next_beat = cx.now + TICK.min(self.interval());
            return;
        };
        // By the store's clock, so that a jump of it is a break too.
        let gaps = 0..=limits::millis(self.longest_gap());
        self.streak = Some(match self.streak {
            Some(Streak { first, last, .. }) if gaps.contains(&(now - last)) => {
                Streak { first, before_last: Some(last), last: now }
            }
            _ => Streak { first: now, before_last: None, last: now },
        });
        self.renewed_at = Some(beat.sent_at);
        self.round_trip = cx.now - beat.sent_at;
        self.observe(cx, now, lost);
    }

    /// Takes what an answer says of the store's clock and of this incarnation's lease.
    pub fn observe(&mut self, cx: &mut EngineContext, now: i64, lost: bool) {
        cx.clock = Clock(now, cx.now);
        if lost {
            tracing::warn!(
                "this host was silent past its lease and has lost its claims; it cancels its runs and joins anew"
            );
            self.new_incarnation(cx);
            cx.emit(Event::LeaseLost);
        }
    }

    /// What this host has seen of the store, by which it may judge the silence of others.
    pub fn evidence(&self, cx: &EngineContext) -> Rescue {
        let mut evidence = Rescue { rescuer: cx.owner, steady: 0, writable_at: 0, skips_search: false };
        // The store's clock may have stepped while this host was frozen.
        let is_fresh = self.renewed_at.is_some_and(|at| cx.now <= at + self.longest_gap());
        if is_fresh && let Some(Streak { first, before_last: Some(before_last), last }) = self.streak {
            evidence.steady = last - first;
            evidence.writable_at = before_last;
        }
        evidence
    }

    pub fn redeclare(&mut self, now: Instant) {
        self.declare_at = Some(now);
    }

    pub fn is_declaring(&self) -> bool {
        self.has_open_declaration || self.declare_at.is_some()
    }

    /// One at a time, so that an older list cannot overtake a newer. Not before the first heartbeat, since the store
    /// drops what an unknown host has declared.
    pub fn declare(&mut self, cx: &mut EngineContext, works: impl Iterator<Item = WorkInfo>) {
        if self.renewed_at.is_none() || self.has_open_declaration || !self.declare_at.is_some_and(|at| cx.due(at)) {
            return;
        }
        self.declare_at = None;
        self.has_open_declaration = true;
        let mut works: Vec<_> = works.collect();
        // In one order on every host, so that two cannot deadlock.
        works.sort_by(|a, b| a.name.cmp(&b.name));
        cx.emit(Event::Request(Purpose::Declare, Request::Declare(cx.owner, works, self.on_dead.clone())));
    }

    pub fn declared(&mut self, now: Instant, warnings: Result<Vec<String>>) {
        self.has_open_declaration = false;
        let Ok(warnings) = warnings else {
            self.declare_at.get_or_insert(now + TICK);
            return;
        };
        self.has_declared = true;
        for warning in warnings.iter().take(MOST_WARNINGS) {
            tracing::warn!("{warning}");
        }
    }

    /// Why the store cannot be reached.
    pub fn outage(&self) -> Option<&String> {
        self.outage.error()
    }

    pub fn note_sent(&mut self, purpose: Purpose, now: Instant) {
        self.outage.note_sent(purpose, now);
    }

    pub fn note_answer(&mut self, cx: &mut EngineContext, purpose: Purpose, error: Option<&Error>) {
        match error {
            Some(error) if error.is_too_new() => cx.emit(Event::Abort(error.to_string())),
            _ => self.outage.note_answer(cx.now, purpose, error),
        }
    }

    pub fn watch_store(&mut self, cx: &mut EngineContext) {
        self.outage.advance(cx, self.round_trip);
    }
}

//! The host's standing in the store: its incarnation, its lease, its declared works, the store's clock, and outages.

use std::time::{Duration, Instant};

use workrole_plugin::__private::limits;

use super::types::{Clock, Cx, Event, Purpose, TICK};
use crate::{
    Config, Error, ErrorKind, HostState, Result, WorkInfo,
    model::HostReport,
    store::types::{Heartbeat, HeartbeatReply, Join, OwnerId, Request, Rescue},
    text,
};

/// A heartbeat that takes this long counts as an outage. It is one round trip, and other requests get `TRIPS` more.
const SLOW: Duration = Duration::from_secs(3);
const TRIPS: u32 = 200;
/// The requests that a host cannot do without. Each is sent again until it succeeds.
const VITAL: [Purpose; 4] = [Purpose::Heartbeat, Purpose::Declare, Purpose::Fetch, Purpose::Write];

pub(super) struct Membership {
    name: String,
    /// It is declared with the works.
    pub on_dead: Option<String>,
    lease: Duration,
    store_outage: Duration,
    /// When the latest heartbeat that the store took was sent. The lease lasts at least from then.
    renewed: Option<Instant>,
    beating: Option<(OwnerId, Instant)>,
    /// How long the latest heartbeat took, which says how far away the store is.
    round_trip: Duration,
    next_beat: Instant,
    reported: Option<HostReport>,
    /// The store's times at the first, the last but one and the last of an unbroken row of heartbeats.
    steady: Option<[i64; 3]>,
    /// When to tell the store of the host's works, if they have changed.
    declare_at: Option<Instant>,
    declaring: bool,
    declared: bool,
    /// For each of `VITAL`: since when it is under way, and since when it has been failing, and why.
    sent: [Option<Instant>; VITAL.len()],
    failing: [Option<(Instant, String)>; VITAL.len()],
    given_up: bool,
}

impl Membership {
    pub fn new(config: &Config, name: String, now: Instant) -> Self {
        Self {
            name,
            on_dead: config.on_dead.clone(),
            lease: config.lease,
            store_outage: config.store_outage,
            renewed: None,
            beating: None,
            round_trip: Duration::ZERO,
            next_beat: now,
            reported: None,
            steady: None,
            declare_at: None,
            declaring: false,
            declared: false,
            sent: Default::default(),
            failing: Default::default(),
            given_up: false,
        }
    }

    /// Becomes a new incarnation, so that a claim from before can never be taken for its own.
    pub fn renew(&mut self, cx: &mut Cx) {
        cx.owner = cx.random_id();
        (self.renewed, self.reported, self.steady, self.next_beat) = (None, None, None, cx.now);
        (self.declared, self.declare_at) = (false, Some(cx.now));
    }

    pub fn has_joined(&self) -> bool {
        self.renewed.is_some() && self.declared
    }

    /// If not, what the host holds may have been rescued, and must not be started.
    pub fn has_lease(&self, now: Instant) -> bool {
        self.renewed.is_some_and(|at| now < at + self.lease)
    }

    pub fn outage(&self) -> Option<&String> {
        self.failing.iter().flatten().next().map(|(_, error)| error)
    }

    fn interval(&self) -> Duration {
        (self.lease / 6).min(Duration::from_secs(1))
    }

    /// Between two heartbeats of an unbroken row.
    fn longest_gap(&self) -> Duration {
        self.interval() + self.lease / 3
    }

    pub fn beat_soon(&mut self, now: Instant) {
        self.next_beat = self.next_beat.min(now + Duration::from_millis(10));
    }

    pub fn is_beat_due(&self, cx: &mut Cx) -> bool {
        self.beating.is_none() && cx.due(self.next_beat)
    }

    pub fn beat(&mut self, cx: &mut Cx, state: HostState, report: HostReport) {
        (self.beating, self.next_beat) = (Some((cx.owner, cx.now)), cx.now + self.interval());
        let join = self.renewed.is_none().then(|| Join { name: self.name.clone(), lease: limits::millis(self.lease) });
        let report = Some(report).filter(|report| self.reported.replace(report.clone()).as_ref() != Some(report));
        let beat = Heartbeat { owner: cx.owner, join, state, report };
        cx.emit(Event::Request(Purpose::Heartbeat, Request::Heartbeat(beat)));
    }

    pub fn beaten(&mut self, cx: &mut Cx, reply: Result<HeartbeatReply>) {
        let Some((_, sent)) = self.beating.take().filter(|(owner, _)| *owner == cx.owner) else { return };
        let Ok(HeartbeatReply { now, lost }) = reply else {
            (self.reported, self.steady, self.next_beat) = (None, None, cx.now + TICK.min(self.interval()));
            return;
        };
        // By the store's clock, so that a jump of it is a break too.
        let gaps = 0..=limits::millis(self.longest_gap());
        self.steady = match self.steady {
            Some([first, _, last]) if gaps.contains(&(now - last)) => Some([first, last, now]),
            _ => Some([now, 0, now]),
        };
        self.renewed = Some(sent);
        self.round_trip = cx.now - sent;
        self.observe(cx, now, lost);
    }

    /// Takes what an answer says of the store's clock and of this incarnation's lease.
    pub fn observe(&mut self, cx: &mut Cx, now: i64, lost: bool) {
        cx.clock = Clock(now, cx.now);
        if lost {
            tracing::warn!(
                "this host was silent past its lease and has lost its claims; it cancels its runs and joins anew"
            );
            self.renew(cx);
            cx.emit(Event::LeaseLost);
        }
    }

    /// What this host has seen of the store, by which it may judge the silence of others.
    pub fn evidence(&self, cx: &Cx) -> Rescue {
        // The store's clock may have stepped while this host was frozen.
        let is_fresh = self.renewed.is_some_and(|at| cx.now <= at + self.longest_gap());
        let [first, writable_at, last] = self.steady.filter(|_| is_fresh).unwrap_or_default();
        Rescue { rescuer: cx.owner, steady: last - first, writable_at, is_brief: false }
    }

    pub fn redeclare(&mut self, now: Instant) {
        self.declare_at = Some(now);
    }

    pub fn is_declaring(&self) -> bool {
        self.declaring || self.declare_at.is_some()
    }

    /// One at a time, so that an older list cannot overtake a newer. Not before the first heartbeat, since the store
    /// drops what an unknown host has declared.
    pub fn declare(&mut self, cx: &mut Cx, works: impl Iterator<Item = WorkInfo>) {
        if self.renewed.is_some() && !self.declaring && self.declare_at.take_if(|at| cx.due(*at)).is_some() {
            let mut works: Vec<_> = works.collect();
            // In one order on every host, so that two cannot deadlock.
            works.sort_by(|a, b| a.name.cmp(&b.name));
            self.declaring = true;
            cx.emit(Event::Request(Purpose::Declare, Request::Declare(cx.owner, works, self.on_dead.clone())));
        }
    }

    pub fn declared(&mut self, now: Instant, warnings: Result<Vec<String>>) {
        let succeeded = warnings.map(|all| all.iter().take(10).for_each(|warning| tracing::warn!("{warning}"))).is_ok();
        (self.declaring, self.declared) = (false, self.declared || succeeded);
        self.declare_at = self.declare_at.or((!succeeded).then_some(now + TICK));
    }

    pub fn note_sent(&mut self, purpose: Purpose, now: Instant) {
        if let Some(lane) = VITAL.iter().position(|vital| *vital == purpose) {
            self.sent[lane].get_or_insert(now);
        }
    }

    pub fn note_answer(&mut self, cx: &mut Cx, purpose: Purpose, error: Option<&Error>) {
        if let Some(error) = error.filter(|error| error.is_too_new()) {
            return cx.emit(Event::Abort(error.to_string()));
        }
        let Some(lane) = VITAL.iter().position(|vital| *vital == purpose) else { return };
        // A store that says a row is locked does answer. Its repeats count as one request, which may become overdue.
        if purpose != Purpose::Write && error.is_some_and(|error| error.kind() == ErrorKind::Busy) {
            return;
        }
        self.sent[lane] = None;
        // The completer finds the write that met a lock or was refused, and the others go on.
        match error.filter(|error| purpose != Purpose::Write || error.is_outage()) {
            Some(error) => self.note_failure(lane, cx.now, error.to_string()),
            None if self.failing[lane].take().is_some() && self.outage().is_none() => {
                tracing::info!("the store is back");
            }
            None => {}
        }
    }

    fn note_failure(&mut self, lane: usize, now: Instant, error: String) {
        if self.outage().is_none() {
            tracing::warn!(error, "degraded: the store is unreachable; finished work is held until it is back");
        }
        self.failing[lane] = Some((self.failing[lane].take().map_or(now, |(since, _)| since), error));
    }

    pub fn watch_store(&mut self, cx: &mut Cx) {
        for (lane, purpose) in VITAL.into_iter().enumerate() {
            let patience = if purpose == Purpose::Heartbeat { SLOW } else { SLOW + TRIPS * self.round_trip };
            if self.failing[lane].is_none() && self.sent[lane].is_some_and(|sent| cx.now - sent > patience) {
                // Not from when it was sent: the host itself may have been frozen meanwhile.
                self.note_failure(lane, cx.now - SLOW, "it is locked, or does not answer".into());
            }
        }
        let hopeless = self.failing.iter().flatten().find(|(since, _)| cx.now - *since > self.store_outage);
        if let Some((_, error)) = hopeless.filter(|_| !self.given_up) {
            let limit = text::duration(limits::millis(self.store_outage));
            cx.emit(Event::Abort(format!(
                "the store has been unreachable for longer than store_outage ({limit}): {error}"
            )));
            self.given_up = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testkit::{cx, events};

    const SECOND: Duration = Duration::from_secs(1);

    fn member(cx: &mut Cx) -> Membership {
        let mut member = Membership::new(&Config::default().lease(6 * SECOND), "host".into(), cx.now);
        member.renew(cx);
        member
    }

    /// A heartbeat, a second after the last, that the store answers at this time of its own.
    fn beat(member: &mut Membership, cx: &mut Cx, now: i64, lost: bool) {
        cx.now += SECOND;
        assert!(member.is_beat_due(cx));
        member.beat(cx, HostState::Running, HostReport::default());
        member.beaten(cx, Ok(HeartbeatReply { now, lost }));
    }

    #[test]
    fn the_lease_counts_from_when_the_heartbeat_was_sent() {
        let (cx, sent) = (&mut cx(), Instant::now());
        let mut member = member(cx);
        cx.now = sent;
        member.beat(cx, HostState::Running, HostReport::default());
        cx.now += 5 * SECOND;
        assert!(!member.is_beat_due(cx) && !member.has_lease(cx.now));
        member.beaten(cx, Ok(HeartbeatReply { now: 1, lost: false }));
        assert_eq!([5, 6].map(|seconds| member.has_lease(sent + seconds * SECOND)), [true, false]);
    }

    #[test]
    fn a_stall_or_a_step_of_the_clock_wipes_the_evidence() {
        for next in [9_000, 2_999] {
            let cx = &mut cx();
            let mut member = member(cx);
            [1000, 2000, 3000].into_iter().for_each(|now| beat(&mut member, cx, now, false));
            assert!(matches!(member.evidence(cx), Rescue { steady: 2000, writable_at: 2000, .. }));
            beat(&mut member, cx, next, false);
            assert!(matches!(member.evidence(cx), Rescue { steady: 0, writable_at: 0, .. }));
        }
    }

    #[test]
    fn a_host_that_thaws_has_no_evidence() {
        let cx = &mut cx();
        let mut member = member(cx);
        [1000, 2000, 3000].into_iter().for_each(|now| beat(&mut member, cx, now, false));
        for steady in [2000, 0] {
            cx.now += 2 * SECOND;
            assert_eq!(member.evidence(cx).steady, steady);
        }
    }

    #[test]
    fn a_lost_lease_makes_a_new_incarnation_which_joins_again() {
        let mut cx = cx();
        let mut member = member(&mut cx);
        let old = cx.owner;
        beat(&mut member, &mut cx, 1000, false);
        beat(&mut member, &mut cx, 2000, true);
        assert!(events!(cx, Event::LeaseLost => ()).len() == 1 && cx.owner != old && !member.has_lease(cx.now));
        beat(&mut member, &mut cx, 3000, false);
        let sent = events!(cx, Event::Request(_, Request::Heartbeat(beat)) => (beat.owner, beat.join.is_some(), beat.report.is_some()));
        assert_eq!(sent, [(cx.owner, true, true)]);
    }

    #[test]
    fn an_outage_lasts_until_what_failed_succeeds_and_has_an_end() {
        let mut cx = cx();
        let mut member = member(&mut cx);
        member.note_answer(&mut cx, Purpose::Declare, Some(&Error::failed("no")));
        member.note_answer(&mut cx, Purpose::Heartbeat, None);
        assert_eq!(member.outage().unwrap(), "no");
        for (seconds, aborts) in [(300, 0), (1, 1), (1, 0)] {
            cx.now += seconds * SECOND;
            member.watch_store(&mut cx);
            assert_eq!(events!(cx, Event::Abort(_) => ()).len(), aborts);
        }
        member.note_answer(&mut cx, Purpose::Declare, None);
        assert_eq!(member.outage(), None);
    }

    #[test]
    fn a_request_is_overdue_only_after_as_long_as_the_stores_distance_explains() {
        use Purpose::{Fetch, Heartbeat};
        for (purpose, round_trip, seconds, is_outage) in
            [(Fetch, 1, 4, true), (Fetch, 150, 20, false), (Fetch, 150, 40, true), (Heartbeat, 150, 4, true)]
        {
            let cx = &mut cx();
            let mut member = member(cx);
            member.beat(cx, HostState::Running, HostReport::default());
            cx.now += Duration::from_millis(round_trip);
            member.beaten(cx, Ok(HeartbeatReply { now: 1, lost: false }));
            member.note_sent(purpose, cx.now);
            cx.now += seconds * SECOND;
            member.watch_store(cx);
            assert_eq!(member.outage().is_some(), is_outage, "{purpose:?} for {seconds} s, {round_trip} ms away");
        }
    }

    #[test]
    fn a_lock_is_an_outage_only_once_it_has_lasted() {
        let cx = &mut cx();
        let mut member = member(cx);
        for is_outage in [false, true] {
            member.note_sent(Purpose::Fetch, cx.now);
            cx.now += 2 * SECOND;
            member.note_answer(cx, Purpose::Fetch, Some(&Error::new(ErrorKind::Busy, "locked")));
            member.watch_store(cx);
            assert_eq!(member.outage().is_some(), is_outage);
        }
        member.note_answer(cx, Purpose::Fetch, None);
        assert_eq!(member.outage(), None);
    }

    #[test]
    fn a_store_that_has_become_too_new_ends_the_host_at_once() {
        let mut cx = cx();
        member(&mut cx).note_answer(&mut cx, Purpose::Sweep, Some(&Error::too_new("format 9")));
        assert_eq!(events!(cx, Event::Abort(why) => why), ["format 9"]);
    }
}

//! What every host does for the store as time passes: ticks of schedules, rescue, and retention. Each is a small
//! operation of its own, which says whether more is left.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::types::{Cx, Event, Purpose, TICK};
use crate::{
    Result,
    plugins::Spec,
    store::types::{PolledRuns, Request, Rescue, Rescued, Retention, Sweep, Swept, Tick},
};

const MOST_TICKS: usize = 200;
/// In milliseconds. Answers that overtake one another look like smaller steps.
const STEP_BACK: i64 = 2000;

pub(super) struct Maintenance {
    pub retention: Retention,
    /// Since the last sweep was sent.
    polled: PolledRuns,
    /// Sent with a sweep, and not yet counted in a sample.
    polled_sent: PolledRuns,
    schedules: Vec<Tick>,
    /// When each schedule next ticks by the store's clock, or an earlier time.
    ticks: BTreeSet<(i64, usize)>,
    /// The schedules whose ticks are under way. It is emptied if they are replaced meanwhile.
    ticking: Option<Vec<usize>>,
    rescue: Chore,
    has_rescued: bool,
    /// Until when a rescue is brief, and whether the one under way is.
    next_search: Instant,
    is_brief: bool,
    sweep: Chore,
    has_swept: bool,
    next_sweep: Instant,
    is_pinned: bool,
    /// The store's clock when it was last seen.
    clock: i64,
    /// From ticks, rescue and retention, in that order.
    warnings: [Vec<String>; 3],
}

#[derive(Default)]
struct Chore {
    is_due: bool,
    sent: Option<Instant>,
}

impl Chore {
    fn begin(&mut self, now: Instant) -> bool {
        let begins = self.is_due && self.sent.is_none();
        if begins {
            *self = Self { is_due: false, sent: Some(now) };
        }
        begins
    }
}

impl Maintenance {
    pub fn new(retention: Retention, now: Instant) -> Self {
        let (schedules, ticks, rescue, sweep, warnings) = Default::default();
        Self {
            retention,
            polled: PolledRuns::default(),
            polled_sent: PolledRuns::default(),
            schedules,
            ticks,
            ticking: None,
            rescue,
            has_rescued: false,
            next_search: now,
            is_brief: false,
            has_swept: false,
            is_pinned: false,
            clock: 0,
            sweep,
            next_sweep: now,
            warnings,
        }
    }

    pub fn set_works<'a>(&mut self, works: impl Iterator<Item = &'a Arc<Spec>>) {
        let tick = |spec: &Arc<Spec>| {
            Some(Tick { work: spec.name.clone(), text: spec.info.schedule.clone()?, schedule: spec.schedule.clone()? })
        };
        self.schedules = works.filter_map(tick).collect();
        self.ticks = (0..self.schedules.len()).map(|index| (0, index)).collect();
        self.ticking.iter_mut().for_each(Vec::clear);
    }

    /// A heartbeat has brought fresh evidence of who is silent.
    pub fn begin_round(&mut self, now: Instant) {
        (self.rescue.is_due, self.sweep.is_due) = (true, self.sweep.is_due || self.next_sweep <= now);
    }

    /// A caller waits for the host to be idle, and time may have brought something about since it last was.
    pub fn catch_up(&mut self) {
        (self.has_swept, self.sweep.is_due) = (false, true);
    }

    pub fn count_polled(&mut self, failed: bool) {
        if failed {
            self.polled.failed += 1;
        } else {
            self.polled.done += 1;
        }
    }

    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    /// Whether jobs may be about to appear. Only the first rescue and sweep are waited for, since there is always a next.
    pub fn is_busy(&self) -> bool {
        self.ticking.is_some() || !self.has_rescued || !self.has_swept
    }

    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.warnings.iter().flatten()
    }

    pub fn rescue(&mut self, cx: &mut Cx, evidence: Rescue) {
        if self.rescue.begin(cx.now) {
            self.is_brief = self.is_pinned && cx.now < self.next_search;
            cx.emit(Event::Request(Purpose::Rescue, Request::Rescue(Rescue { is_brief: self.is_brief, ..evidence })));
        }
    }

    /// Ticks and retention.
    pub fn advance(&mut self, cx: &mut Cx) {
        // The times that a fast clock has set may be far off, and the store corrects them.
        if std::mem::replace(&mut self.clock, cx.clock.0) > cx.clock.0 + STEP_BACK {
            self.ticks = std::mem::take(&mut self.ticks).into_iter().map(|(_, index)| (0, index)).collect();
        }
        if self.ticking.is_none() && self.ticks.first().is_some_and(|(at, _)| cx.due(cx.clock.instant(*at))) {
            let due = self.ticks.extract_if(..=(cx.clock.at(cx.now), usize::MAX), |_| true);
            let due: Vec<_> = due.take(MOST_TICKS).map(|(_, index)| index).collect();
            let ticks = due.iter().map(|index| self.schedules[*index].clone()).collect();
            cx.emit(Event::Request(Purpose::Tick, Request::Tick(ticks)));
            self.ticking = Some(due);
        }
        if self.sweep.begin(cx.now) {
            let unsent = std::mem::take(&mut self.polled);
            self.polled_sent.done += unsent.done;
            self.polled_sent.failed += unsent.failed;
            let polled = self.polled_sent;
            cx.emit(Event::Request(Purpose::Sweep, Request::Sweep(Sweep { keep: self.retention, polled })));
        }
    }

    pub fn ticked(&mut self, cx: &Cx, next: Result<Vec<i64>>) {
        let (due, retry) = (self.ticking.take().unwrap_or_default(), cx.clock.at(cx.now + TICK));
        let next = self.unless_failed(0, "schedules", next).unwrap_or_else(|| vec![retry; due.len()]);
        self.ticks.extend(next.into_iter().zip(due));
    }

    pub fn rescued(&mut self, now: Instant, rescued: Result<Rescued>) {
        if let Some(sent) = self.rescue.sent.take().filter(|_| !self.is_brief) {
            self.next_search = now + 40 * (now - sent);
        }
        self.has_rescued = true;
        if let Some(Rescued { jobs, more }) = self.unless_failed(1, "rescue", rescued) {
            self.rescue.is_due |= more;
            self.next_search = if more { now } else { self.next_search };
            if jobs > 0 {
                tracing::warn!(jobs, "rescued the jobs of a host or claimer that has fallen silent");
            }
        }
    }

    pub fn swept(&mut self, now: Instant, swept: Result<Swept>) {
        let took = self.sweep.sent.take().map_or(Duration::ZERO, |sent| now - sent);
        // After an error they are dropped, since they may have been counted.
        if !matches!(swept, Ok(Swept { has_sampled: false, .. })) {
            self.polled_sent = PolledRuns::default();
        }
        // A sweep that is slow, as with thousands of queues, comes less often.
        self.next_sweep = now + (20 * took).min(Duration::from_secs(5));
        self.sweep.is_due = swept.as_ref().is_ok_and(|swept| swept.more);
        (self.has_swept, self.is_pinned) = (true, swept.as_ref().map_or(self.is_pinned, |swept| swept.is_pinned));
        self.warn(2, swept.map_or_else(|error| vec![format!("retention failed: {error}")], |swept| swept.warnings));
    }

    fn unless_failed<T>(&mut self, source: usize, what: &str, result: Result<T>) -> Option<T> {
        self.warn(source, result.as_ref().err().map(|error| format!("{what} failed: {error}")).into_iter().collect());
        result.ok()
    }

    fn warn(&mut self, source: usize, warnings: Vec<String>) {
        if self.warnings[source].is_empty() {
            warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        self.warnings[source] = warnings;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        Config, Error,
        engine::testkit::{cx, events, spec},
    };

    fn sent(maintenance: &mut Maintenance, cx: &mut Cx) -> Vec<String> {
        maintenance.rescue(cx, Rescue { rescuer: 1, steady: 0, writable_at: 0, is_brief: false });
        maintenance.advance(cx);
        let name = |purpose, request| match request {
            Request::Tick(ticks) => format!("{} ticks", ticks.len()),
            _ => format!("{purpose:?}"),
        };
        events!(*cx, Event::Request(purpose, request) => name(purpose, request))
    }

    #[test]
    fn ticks_go_in_bounded_batches_and_then_wait_for_their_time() {
        let (cx, schedule) = (&mut cx(), json!({"schedule": "1h"}));
        let mut maintenance = Maintenance::new(Config::default().retention(), cx.now);
        maintenance
            .set_works(Vec::from_iter((0..201).map(|n| spec(&format!("w{n}"), "queue", schedule.clone()))).iter());
        assert_eq!([sent(&mut maintenance, cx), sent(&mut maintenance, cx)].concat(), ["200 ticks"]);
        maintenance.ticked(cx, Ok(vec![5000; 200]));
        assert_eq!(sent(&mut maintenance, cx), ["1 ticks"]);
        maintenance.ticked(cx, Err(Error::store("down")));
        assert!(sent(&mut maintenance, cx).is_empty() && maintenance.warnings().eq(["schedules failed: down"]));
        cx.now += TICK;
        assert_eq!(sent(&mut maintenance, cx), ["1 ticks"]);
    }

    #[test]
    fn a_chore_goes_on_while_more_is_left_and_a_slow_sweep_comes_less_often() {
        let cx = &mut cx();
        let mut maintenance = Maintenance::new(Config::default().retention(), cx.now);
        maintenance.begin_round(cx.now);
        assert_eq!(sent(&mut maintenance, cx), ["Rescue", "Sweep"]);
        maintenance.rescued(cx.now, Ok(Rescued::default()));
        maintenance.swept(cx.now, Ok(Swept { more: true, ..Swept::default() }));
        assert_eq!(sent(&mut maintenance, cx), ["Sweep"]);
        cx.now += TICK;
        maintenance.swept(cx.now, Ok(Swept::default()));
        maintenance.begin_round(cx.now + 19 * TICK);
        assert_eq!(sent(&mut maintenance, cx), ["Rescue"]);
    }
}

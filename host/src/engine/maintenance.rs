//! What every host does for the store as time passes: ticks of schedules, rescue, and retention. Each is a small
//! operation of its own, which says whether more is left.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::types::{EngineContext, Event, Purpose, TICK, Verdict};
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
    /// When each schedule next ticks, or an earlier time.
    ticks: BTreeSet<NextTick>,
    /// The schedules whose ticks are under way. It is emptied if they are replaced meanwhile.
    ticking: Option<Vec<usize>>,
    tick_warnings: Warnings,
    /// The store's clock when it was last seen.
    clock: i64,

    rescue: Recurring,
    /// Until then a rescue skips the search for jobs without a live owner, which an old snapshot makes dear.
    next_search: Instant,
    /// Whether the rescue under way does.
    skips_search: bool,

    sweep: Recurring,
    next_sweep: Instant,
    writes: Writes,
    has_old_snapshot: bool,
}

/// Whether a sweep has seen all that this host has written.
#[derive(Clone, Copy, PartialEq)]
enum Writes {
    Unswept,
    BeingSwept,
    Swept,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NextTick {
    /// By the store's clock. `None` is at once.
    at: Option<i64>,
    schedule: usize,
}

/// A request that is sent again and again, one at a time.
#[derive(Default)]
struct Recurring {
    is_due: bool,
    sent_at: Option<Instant>,
    has_been_answered: bool,
    warnings: Warnings,
}

impl Recurring {
    /// Says whether it is to be sent now.
    fn begin(&mut self, now: Instant) -> bool {
        if !self.is_due || self.sent_at.is_some() {
            return false;
        }
        self.is_due = false;
        self.sent_at = Some(now);
        true
    }

    /// Gives how long it took.
    fn answered(&mut self, now: Instant) -> Duration {
        self.has_been_answered = true;
        self.sent_at.take().map_or(Duration::ZERO, |sent_at| now - sent_at)
    }
}

/// Those of the latest answer. While there are any, later ones are not logged.
#[derive(Default)]
struct Warnings(Vec<String>);

impl Warnings {
    fn set(&mut self, warnings: Vec<String>) {
        if self.0.is_empty() {
            for warning in &warnings {
                tracing::warn!("{warning}");
            }
        }
        self.0 = warnings;
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

impl Maintenance {
    pub fn new(retention: Retention, now: Instant) -> Self {
        Self {
            retention,
            polled: PolledRuns::default(),
            polled_sent: PolledRuns::default(),
            schedules: Vec::new(),
            ticks: BTreeSet::new(),
            ticking: None,
            tick_warnings: Warnings::default(),
            clock: 0,
            rescue: Recurring::default(),
            next_search: now,
            skips_search: false,
            sweep: Recurring::default(),
            next_sweep: now,
            writes: Writes::Swept,
            has_old_snapshot: false,
        }
    }

    pub fn set_works<'a>(&mut self, works: impl Iterator<Item = &'a Arc<Spec>>) {
        let tick = |spec: &Arc<Spec>| {
            Some(Tick { work: spec.name.clone(), text: spec.info.schedule.clone()?, schedule: spec.schedule.clone()? })
        };
        self.schedules = works.filter_map(tick).collect();
        self.ticks = (0..self.schedules.len()).map(|schedule| NextTick { at: None, schedule }).collect();
        if let Some(ticking) = &mut self.ticking {
            ticking.clear();
        }
    }

    /// A heartbeat has brought fresh evidence of who is silent.
    pub fn begin_round(&mut self, now: Instant) {
        self.rescue.is_due = true;
        self.sweep.is_due |= self.next_sweep <= now;
    }

    /// A caller waits for the host to be idle, and time may have brought something about since it last was.
    pub fn catch_up(&mut self) {
        self.sweep.has_been_answered = false;
        self.sweep.is_due = true;
    }

    pub fn note_write(&mut self) {
        self.writes = Writes::Unswept;
    }

    /// Whether a sweep has followed the last write. If not, one is asked for. A host is not idle before that, since an
    /// outcome that finds its batch locked leaves it to a sweep to end the batch, and to add its last job.
    pub fn has_swept_writes(&mut self, cx: &mut EngineContext) -> bool {
        if self.writes == Writes::Unswept && !self.sweep.is_due {
            self.sweep.is_due = true;
            cx.wake = cx.now;
        }
        self.writes == Writes::Swept
    }

    pub fn count_polled(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Done { .. } => self.polled.done += 1,
            Verdict::Failed { .. } => self.polled.failed += 1,
            _ => {}
        }
    }

    pub fn has_old_snapshot(&self) -> bool {
        self.has_old_snapshot
    }

    /// Whether jobs may be about to appear. Only the first rescue and sweep are waited for, since there is always a next.
    pub fn is_busy(&self) -> bool {
        self.ticking.is_some() || !self.rescue.has_been_answered || !self.sweep.has_been_answered
    }

    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.tick_warnings.0.iter().chain(&self.rescue.warnings.0).chain(&self.sweep.warnings.0)
    }

    pub fn rescue(&mut self, cx: &mut EngineContext, evidence: Rescue) {
        if self.rescue.begin(cx.now) {
            self.skips_search = self.has_old_snapshot && cx.now < self.next_search;
            cx.emit(Event::Request(
                Purpose::Rescue,
                Request::Rescue(Rescue { skips_search: self.skips_search, ..evidence }),
            ));
        }
    }

    /// Ticks and retention.
    pub fn advance(&mut self, cx: &mut EngineContext) {
        // The times that a fast clock has set may be far off, and the store corrects them.
        if cx.clock.last_read() + STEP_BACK < self.clock {
            self.ticks = self.ticks.iter().map(|tick| NextTick { at: None, schedule: tick.schedule }).collect();
        }
        self.clock = cx.clock.last_read();
        self.send_ticks(cx);
        if self.sweep.begin(cx.now) {
            if self.writes == Writes::Unswept {
                self.writes = Writes::BeingSwept;
            }
            let unsent = std::mem::take(&mut self.polled);
            self.polled_sent.done += unsent.done;
            self.polled_sent.failed += unsent.failed;
            let sweep = Sweep { keep: self.retention, polled: self.polled_sent };
            cx.emit(Event::Request(Purpose::Sweep, Request::Sweep(sweep)));
        }
    }

    fn send_ticks(&mut self, cx: &mut EngineContext) {
        let Some(first) = self.ticks.first() else { return };
        if self.ticking.is_some() || first.at.is_some_and(|at| !cx.due(cx.clock.instant(at))) {
            return;
        }
        let last = NextTick { at: Some(cx.clock.at(cx.now)), schedule: usize::MAX };
        let due: Vec<_> = self.ticks.extract_if(..=last, |_| true).take(MOST_TICKS).map(|tick| tick.schedule).collect();
        let ticks = due.iter().map(|index| self.schedules[*index].clone()).collect();
        cx.emit(Event::Request(Purpose::Tick, Request::Tick(ticks)));
        self.ticking = Some(due);
    }

    pub fn ticked(&mut self, cx: &EngineContext, next_times: Result<Vec<i64>>) {
        let schedules = self.ticking.take().unwrap_or_default();
        let next_times = match next_times {
            Ok(times) => {
                self.tick_warnings.clear();
                times
            }
            Err(error) => {
                self.tick_warnings.set(vec![format!("schedules failed: {error}")]);
                vec![cx.clock.at(cx.now + TICK); schedules.len()]
            }
        };
        for (schedule, at) in schedules.into_iter().zip(next_times) {
            self.ticks.insert(NextTick { at: Some(at), schedule });
        }
    }

    pub fn rescued(&mut self, now: Instant, rescued: Result<Rescued>) {
        let took = self.rescue.answered(now);
        if !self.skips_search {
            self.next_search = now + 40 * took;
        }
        let Rescued { jobs, more } = match rescued {
            Ok(rescued) => rescued,
            Err(error) => {
                self.rescue.warnings.set(vec![format!("rescue failed: {error}")]);
                return;
            }
        };
        self.rescue.warnings.clear();
        if more {
            self.rescue.is_due = true;
            self.next_search = now;
        }
        if jobs > 0 {
            tracing::warn!(jobs, "rescued the jobs of a host or claimer that has fallen silent");
        }
    }

    pub fn swept(&mut self, now: Instant, swept: Result<Swept>) {
        if self.writes == Writes::BeingSwept {
            self.writes = Writes::Swept;
        }
        // A sweep that is slow, as with thousands of queues, comes less often.
        let took = self.sweep.answered(now);
        self.next_sweep = now + (20 * took).min(Duration::from_secs(5));
        match swept {
            Ok(swept) => {
                if swept.has_sampled {
                    self.polled_sent = PolledRuns::default();
                }
                self.has_old_snapshot = swept.has_old_snapshot;
                self.sweep.is_due = swept.more;
                self.sweep.warnings.set(swept.warnings);
            }
            Err(error) => {
                // They may have been counted.
                self.polled_sent = PolledRuns::default();
                self.sweep.is_due = false;
                self.sweep.warnings.set(vec![format!("retention failed: {error}")]);
            }
        }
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

    fn sent(maintenance: &mut Maintenance, cx: &mut EngineContext) -> Vec<String> {
        maintenance.rescue(cx, Rescue { rescuer: 1, steady: 0, writable_at: 0, skips_search: false });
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
    fn a_write_counts_as_swept_only_by_a_sweep_that_was_sent_after_it() {
        let cx = &mut cx();
        let mut maintenance = Maintenance::new(Config::default().retention(), cx.now);
        maintenance.catch_up();
        assert_eq!(sent(&mut maintenance, cx), ["Sweep"]);
        maintenance.note_write();
        assert!(!maintenance.has_swept_writes(cx));
        maintenance.swept(cx.now, Ok(Swept::default()));
        assert!(!maintenance.has_swept_writes(cx));
        assert_eq!(sent(&mut maintenance, cx), ["Sweep"]);
        assert!(!maintenance.has_swept_writes(cx));
        maintenance.swept(cx.now, Ok(Swept::default()));
        assert!(maintenance.has_swept_writes(cx) && sent(&mut maintenance, cx).is_empty());
    }

    #[test]
    fn a_sweep_goes_on_while_more_is_left_and_a_slow_one_comes_less_often() {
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

//! What the host knows of each work.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap, HashMap, VecDeque},
    ops::{Index, IndexMut},
    sync::Arc,
    time::{Duration, Instant},
};

use workrole_plugin::__private::limits;

use super::libraries::LibraryId;
use crate::{plugins::Spec, store::claims::Claimed};

/// The longest that a failing work is left alone, unless its first backoff is longer.
const LONGEST_BACKOFF: i64 = 60_000;

pub(super) struct Work {
    pub spec: Arc<Spec>,
    /// `None` once its library is gone. The entry stays, since runs of the old code still count towards its limit.
    pub library: Option<LibraryId>,
    pub paused: bool,
    /// Its runs, and how many of them wait for a call and so hold no slot.
    pub running: usize,
    pub waiting: usize,
    /// The calls to it that runs on this host wait for, and how many of them are its own.
    pub awaited: usize,
    pub awaited_by_itself: usize,
    /// It is being constructed or asked, and keeps its slots from lower works until then.
    pub pending: Option<Instant>,
    /// It is backed off, at a limit, or has said no, until then.
    pub resting: Option<Instant>,
    pub failures: u32,
    pub error: Option<String>,
    pub ready_since: Instant,
    pub last_turn: u64,

    /// Whether the store has ready jobs for it.
    pub backlog: bool,
    /// Claimed and not started, in the order to start them, each with the time of its claim.
    pub jobs: VecDeque<(Claimed, Instant)>,
    /// How long its recent runs took, in seconds, which says how far to claim ahead.
    pub pace: Option<f64>,
    pub next_tick: i64,

    /// When `has_work` last said yes, unless a run has used that up.
    pub yes: Option<Instant>,
    /// The epoch in which it was last asked and had nothing, or was denied a permit.
    pub idle_in: Option<u64>,
    /// The leave of a work with global limits to be asked and to run once.
    pub permit: Option<i64>,
}

impl Work {
    /// A claim under a limit across hosts would use up a share that another host could.
    pub fn may_claim_ahead(&self) -> bool {
        !self.paused && self.resting.is_none() && self.library.is_some() && !self.spec.limits.any()
    }
}

#[derive(Default)]
pub(super) struct Works {
    all: Vec<Work>,
    by_name: HashMap<Arc<str>, usize>,
    /// The only ones that a pick looks at, so that idle works cost it nothing.
    pub maybe_ready: BTreeSet<usize>,
    timers: BinaryHeap<Reverse<(Instant, usize)>>,
}

impl Index<usize> for Works {
    type Output = Work;

    fn index(&self, index: usize) -> &Work {
        &self.all[index]
    }
}

impl IndexMut<usize> for Works {
    fn index_mut(&mut self, index: usize) -> &mut Work {
        &mut self.all[index]
    }
}

impl Works {
    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn indices(&self) -> std::ops::Range<usize> {
        0..self.all.len()
    }

    pub fn loaded(&self) -> impl Iterator<Item = (usize, &Work)> {
        self.all.iter().enumerate().filter(|(_, work)| work.library.is_some())
    }

    /// Adds a work, or gives one new code and a fresh start.
    pub fn install(&mut self, spec: &Arc<Spec>, library: LibraryId, now: Instant) {
        let index = *self.by_name.entry(spec.name.clone()).or_insert(self.all.len());
        if index == self.all.len() {
            self.all.push(Work {
                spec: spec.clone(),
                library: None,
                paused: false,
                running: 0,
                waiting: 0,
                awaited: 0,
                awaited_by_itself: 0,
                pending: None,
                resting: None,
                failures: 0,
                error: None,
                ready_since: now,
                last_turn: 0,
                backlog: false,
                jobs: VecDeque::new(),
                pace: None,
                next_tick: 0,
                yes: None,
                idle_in: None,
                permit: None,
            });
        }
        let work = &mut self.all[index];
        (work.spec, work.library, work.resting, work.yes) = (spec.clone(), Some(library), None, None);
        (work.failures, work.error, work.next_tick, work.idle_in) = (0, None, 0, None);
        self.review(index, now);
    }

    /// Keeps `maybe_ready` true to a change.
    pub fn review(&mut self, index: usize, now: Instant) {
        let work = &mut self.all[index];
        let ready = match work.spec.info.has_queue() {
            true => !work.jobs.is_empty() || (work.backlog && work.resting.is_none()),
            false => work.resting.is_none(),
        };
        if !ready || work.library.is_none() {
            self.maybe_ready.remove(&index);
        } else if self.maybe_ready.insert(index) {
            work.ready_since = now;
        }
    }

    pub fn rest(&mut self, index: usize, now: Instant, duration: Duration) {
        self.all[index].resting = Some(now + duration);
        self.timers.push(Reverse((now + duration, index)));
        self.review(index, now);
    }

    pub fn rouse(&mut self, index: usize, now: Instant) {
        self.all[index].resting = None;
        self.review(index, now);
    }

    pub fn back_off(&mut self, index: usize, now: Instant, error: String) {
        let work = &mut self.all[index];
        // A queue work's own backoff is meant for its jobs.
        let first = if work.spec.info.has_queue() { 1000 } else { work.spec.info.backoff_ms.max(20) };
        work.failures = work.failures.saturating_add(1);
        let delay = limits::backoff(first, work.failures).min(first.max(LONGEST_BACKOFF));
        tracing::warn!(work = &*work.spec.name, error, delay_ms = delay, "backing off");
        (work.error, work.yes) = (Some(error), None);
        self.rest(index, now, Duration::from_millis(delay as u64));
    }

    pub fn recover(&mut self, index: usize) {
        (self.all[index].failures, self.all[index].error) = (0, None);
    }

    pub fn wake_due(&mut self, now: Instant) {
        while let Some(&Reverse((at, index))) = self.timers.peek().filter(|timer| timer.0.0 <= now) {
            self.timers.pop();
            if self.all[index].resting == Some(at) {
                self.rouse(index, now);
            }
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.peek().map(|timer| timer.0.0)
    }
}

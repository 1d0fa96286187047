//! Where claims resume under someone's old snapshot.
//!
//! On PostgreSQL, every job that was claimed since that snapshot is still in the index of ready jobs, in front of those
//! that are. So claims resume where they left off. A job can come in behind that point, and a look back finds it: a short
//! one often, and a whole one as often as takes a twentieth of the time.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use workrole_plugin::JobId;

use super::{NO_GROUP, TicketRange};

const MOST_PRIORITIES: usize = 32;
/// In ids.
const SHORT_LOOK: JobId = 20_000;
const BETWEEN_SHORT_LOOKS: Duration = Duration::from_millis(100);
const BETWEEN_WHOLE_LOOKS: Duration = Duration::from_secs(1);

/// How far behind the cursors a search begins.
#[derive(Clone, Copy)]
pub(in crate::store) enum LookBack {
    No,
    Short,
    Whole,
}

/// A store's connections share them. They are only for jobs without a group.
#[derive(Default)]
pub(in crate::store) struct Cursors {
    is_on: bool,
    /// For each queue and priority, the id from which to look.
    floors: BTreeMap<String, BTreeMap<i64, JobId>>,
    next_short_look: Option<Instant>,
    next_whole_look: Option<Instant>,
}

impl Cursors {
    pub fn switch(&mut self, is_on: bool) {
        if self.is_on != is_on {
            *self = Self { is_on, ..Self::default() };
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn queues(&self) -> Vec<String> {
        self.floors.keys().cloned().collect()
    }

    pub fn floor(&self, queue: &str, priority: i64) -> JobId {
        self.floors.get(queue).and_then(|floors| floors.get(&priority)).copied().unwrap_or(0)
    }

    /// All of a queue's order, less what lies further behind its cursors than `back`.
    pub fn spans(&self, queue: &str, back: LookBack) -> Vec<TicketRange<'static>> {
        let mut spans = Vec::new();
        let mut rest = TicketRange::whole(NO_GROUP);
        for (&priority, floor) in self.floors.get(queue).into_iter().flatten().rev() {
            if rest.highest_priority > priority {
                spans.push(TicketRange { lowest_priority: priority + 1, ..rest });
            }
            let first_job = match back {
                LookBack::No => *floor,
                LookBack::Short => (floor - SHORT_LOOK).max(0),
                LookBack::Whole => 0,
            };
            spans.push(TicketRange { highest_priority: priority, lowest_priority: priority, first_job, ..rest });
            rest.highest_priority = priority - 1;
        }
        spans.push(rest);
        spans
    }

    /// Takes priorities, each with the id from which to look.
    pub fn move_to(&mut self, queue: &str, floors: impl IntoIterator<Item = (i64, JobId)>) {
        if !self.is_on {
            return;
        }
        let known = self.floors.entry(queue.into()).or_default();
        for (priority, floor) in floors {
            if known.len() < MOST_PRIORITIES || known.contains_key(&priority) {
                known.insert(priority, floor);
            }
        }
    }

    /// The look that is due.
    pub fn look_back(&self, now: Instant) -> LookBack {
        let is_due = |at: Option<Instant>| at.is_none_or(|at| at <= now);
        if is_due(self.next_whole_look) {
            LookBack::Whole
        } else if is_due(self.next_short_look) {
            LookBack::Short
        } else {
            LookBack::No
        }
    }

    pub fn looked_back(&mut self, back: LookBack, took: Duration) {
        let after = |least: Duration| Some(Instant::now() + least.max(20 * took));
        match back {
            LookBack::No => {}
            LookBack::Short => self.next_short_look = after(BETWEEN_SHORT_LOOKS),
            LookBack::Whole => self.next_whole_look = after(BETWEEN_WHOLE_LOOKS),
        }
    }
}

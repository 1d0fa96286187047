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

use super::Span;

const MOST_PRIORITIES: usize = 32;
const SHORT_LOOK: JobId = 20_000;
const BETWEEN_SHORT_LOOKS: Duration = Duration::from_millis(100);
const BETWEEN_WHOLE_LOOKS: Duration = Duration::from_secs(1);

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

    /// All of a queue's order, less what lies more than `back` ids behind its cursors.
    pub fn spans(&self, queue: &str, back: JobId) -> Vec<Span<'static>> {
        let mut spans = Vec::new();
        let mut rest = Span::whole("");
        for (&priority, floor) in self.floors.get(queue).into_iter().flatten().rev() {
            if rest.highest_priority > priority {
                spans.push(Span { lowest_priority: priority + 1, ..rest });
            }
            let first_job = floor.saturating_sub(back).max(0);
            spans.push(Span { highest_priority: priority, lowest_priority: priority, first_job, ..rest });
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

    /// How many ids behind the cursors it is time to look.
    pub fn look_back(&self, now: Instant) -> JobId {
        let is_due = |at: Option<Instant>| at.is_none_or(|at| at <= now);
        if is_due(self.next_whole_look) {
            JobId::MAX
        } else if is_due(self.next_short_look) {
            SHORT_LOOK
        } else {
            0
        }
    }

    pub fn looked_back(&mut self, back: JobId, took: Duration) {
        let after = |least: Duration| Some(Instant::now() + least.max(20 * took));
        match back {
            0 => {}
            SHORT_LOOK => self.next_short_look = after(BETWEEN_SHORT_LOOKS),
            _ => self.next_whole_look = after(BETWEEN_WHOLE_LOOKS),
        }
    }
}

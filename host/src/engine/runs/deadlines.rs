//! Runs that do not end by themselves: they are cancelled, and then their processes are killed.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Runs,
    run::{Cause, Phase, Run},
};
use crate::engine::types::{EngineContext, Event, OVERDUE, ProcessId, Task};

/// How long the neighbours of a run that will not stop get to finish before the process is killed under them.
pub(super) const NEIGHBOURS: Duration = Duration::from_secs(10);
/// A run whose time ends when the store has kept it waiting for this long is not to blame.
const KEPT_WAITING: Duration = Duration::from_secs(1);
/// How often the log tells of a run that cannot be killed.
const REMINDER: Duration = Duration::from_secs(600);

/// A process in which runs ignore their cancellation.
struct Overdue {
    /// Of the earliest.
    cancelled_at: Instant,
    work: Arc<str>,
}

impl Runs {
    pub fn enforce_deadlines(&mut self, cx: &mut EngineContext) {
        let now = cx.now;
        if !self.next_deadline.is_some_and(|deadline| cx.due(deadline)) {
            return;
        }
        self.next_deadline = self.all.values().map(|run| run.deadline).filter(|deadline| *deadline > now).min();
        let mut overdue = BTreeMap::new();
        let debugged = Vec::from_iter(self.all.values().filter(|run| run.is_debugged).map(|run| run.place.process));
        for id in self.select(|run| run.deadline <= now) {
            let Some(run) = self.all.get_mut(&id) else { continue };
            match run.cancellation {
                None if debugged.contains(&run.place.process) => {
                    let deadline = now + run.time_limit();
                    run.deadline = deadline;
                    self.note_deadline(deadline);
                }
                None => {
                    let waits_since = run.awaits_store_since.or(self.journals.waits_for_store_since(id));
                    let was_kept_waiting = waits_since.is_some_and(|since| now - since > KEPT_WAITING)
                        || run.calls.as_ref().is_some_and(|calls| calls.has_met_outage);
                    self.cancel(cx, id, if was_kept_waiting { Cause::Host } else { Cause::Timeout });
                }
                Some(cancellation) if run.place.killable => {
                    let own = Overdue { cancelled_at: cancellation.at, work: run.start.spec.name.clone() };
                    let earliest = overdue.entry(run.place.process).or_insert(own);
                    earliest.cancelled_at = earliest.cancelled_at.min(cancellation.at);
                }
                Some(_) => {
                    let work = &*run.start.spec.name;
                    tracing::warn!(work, "a cancelled run goes on, and cannot be killed in the host's own process");
                    run.deadline = now + REMINDER;
                    self.note_deadline(now + REMINDER);
                }
            }
        }
        self.has_overdue = !overdue.is_empty();
        for (process, Overdue { cancelled_at, work }) in overdue {
            cx.emit(Event::Retire(process, work));
            let end = cancelled_at + OVERDUE + NEIGHBOURS;
            if !self.waits_for_neighbours(process, now, end) {
                cx.emit(Event::Kill(process));
            } else if end > now {
                self.note_deadline(end);
            }
        }
    }

    /// A job that is killed for its neighbour runs again apart. A polled work cannot, since it lives in its library's
    /// first process, so its next run is waited for instead, as long as the process still answers.
    fn waits_for_neighbours(&self, process: ProcessId, now: Instant, end: Instant) -> bool {
        let present = || self.all.values().filter(|run| run.place.process == process && run.phase != Phase::Queued);
        let mut neighbours = present().filter(|run| run.deadline > now);
        if now < end {
            return neighbours.next().is_some();
        }
        let answers = present().all(|run| run.deadline > now || run.has_answered());
        let was_displaced = |run: &Run| run.start.work.is_some_and(|work| self.displaced.contains(&work));
        answers && neighbours.any(|run| matches!(run.start.task, Task::Work) && was_displaced(run))
    }
}

//! What a run is doing, by which its session decides when to save, to read and to halt.

use super::{Replay, Request, Stage};
use crate::store::history::{Halt, kind};

/// How often the inbox is read while a step runs beside a wait.
const INBOX_POLL: i64 = 250;

impl Replay {
    pub(super) fn is_running_steps(&self) -> bool {
        self.requests().any(|(_, request)| matches!(request.stage, Stage::Running))
    }

    /// Whether anything goes on beside waiting: a step, or a commit that the code waits for.
    fn is_busy(&self) -> bool {
        let is_active = |(_, it): (_, &Request)| matches!(it.stage, Stage::Running | Stage::Starting(_));
        // The function cannot end before a stray step has, so what it has begun meanwhile must not wait for that.
        let is_held_up = !self.strays.is_empty() && !self.unsaved.is_committed(self.unsaved.urgent());
        is_held_up || self.requests().any(is_active) || self.next_outcome(None).is_some()
    }

    /// After `advance`: the run can only wait.
    pub fn is_idle(&self) -> bool {
        !self.is_over() && !self.awaits_code() && !self.is_busy()
    }

    /// For an idle run.
    pub fn waiting(&self) -> Halt {
        Halt::Waiting(self.next_timer())
    }

    /// Whether the code of an idle run could go on from where it stands, and a replay would cost more than keeping it.
    pub fn is_worth_keeping(&self) -> bool {
        const LONG: usize = 16;
        let awaits_jobs =
            |(_, it): (_, &Request)| self.history.get(&it.step).is_some_and(|it| kind::awaits_jobs(&it.kind));
        let can_go_on = self.strays.is_empty() && !self.requests().any(|(_, it)| matches!(it.stage, Stage::Retrying));
        can_go_on && !self.is_closing && (self.history.count() >= LONG || self.requests().any(awaits_jobs))
    }

    pub fn steps(&self) -> usize {
        self.history.count()
    }

    pub fn bytes(&self) -> usize {
        self.history.bytes() + self.inbox.bytes
    }

    pub fn has_progressed(&self) -> bool {
        self.unsaved.has_progressed
    }

    /// When what it has recorded should be saved, while the run goes on.
    pub fn save_due(&self) -> Option<i64> {
        if self.exit.is_some() || self.ending.is_some() {
            return None;
        }
        if self.is_busy() { self.unsaved.due() } else { self.unsaved.values_due() }
    }

    /// When the inbox should be read again, while a step runs beside a wait.
    pub fn inbox_read_due(&self) -> Option<i64> {
        let waits = self.requests().any(|(_, request)| matches!(request.stage, Stage::Waiting));
        if !waits || self.is_over() || !self.is_running_steps() {
            return None;
        }
        let poll = self.known_until + INBOX_POLL;
        match self.next_timer() {
            Some(timer) if timer > self.known_until => Some(timer.min(poll)),
            _ => Some(poll),
        }
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.next.entries.is_empty()
    }
}

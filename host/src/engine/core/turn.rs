//! One turn of the loop: each component acts on what has changed, in a fixed order.

use std::time::Instant;

use super::Core;
use crate::engine::{
    dispatcher::Gates,
    lifecycle::{Progress, Unfinished},
    types::{Goal, TICK},
};

/// After so many passes, the outputs are carried out before the next.
const MOST_PASSES: usize = 8;

impl Core {
    /// Acts on all that has changed, and says when to be called again if no input comes sooner.
    pub fn advance(&mut self, now: Instant) -> Instant {
        self.cx.now = now;
        // One component's events may give another, whose turn is past, something to do or a new timer.
        for _ in 0..MOST_PASSES {
            self.cx.wake = now + TICK;
            let mut had_events = false;
            for step in [Self::run_timers, Self::advance_set_up, Self::dispatch, Self::send_requests, Self::check_goals]
            {
                step(self);
                had_events |= self.route();
            }
            if !had_events {
                return self.cx.wake;
            }
        }
        now
    }

    fn run_timers(&mut self) {
        let cx = &mut self.cx;
        self.supervisor.advance(cx);
        self.requests.advance(cx);
        if self.membership.outage().is_some() {
            self.runs.note_outage();
        }
        self.runs.enforce_deadlines(cx);
        self.runs.resume_callers(cx, self.slots);
        self.runs.advance_journals(cx);
        self.runs.save_logs(cx);
        self.advance_reload();
        self.membership.watch_store(&mut self.cx);
        self.advance_lifecycle();
    }

    fn advance_reload(&mut self) {
        let cx = &mut self.cx;
        if !self.membership.is_declaring() {
            self.reload.publish(cx);
        }
        if self.reload.is_outdated() {
            self.supervisor.abandon_reload(cx, "a later reload has taken its place".into());
        }
        if !self.reload.is_due() {
            return;
        }
        if self.lifecycle.is_stopping() {
            self.reload.refuse(cx, "the host is stopping");
        } else if self.set_up.is_finished() && !self.supervisor.is_changing() {
            self.reload.begin(cx);
            self.supervisor.begin_reload();
        }
    }

    fn advance_lifecycle(&mut self) {
        if self.lifecycle.enter() {
            self.membership.new_incarnation(&mut self.cx);
        }
        if self.lifecycle.is_stopping() {
            let unfinished = Unfinished {
                runs: self.runs.running(),
                unkillable: self.runs.unkillable(),
                has_writes: self.has_writes(),
            };
            self.lifecycle.advance_stop(&mut self.cx, unfinished);
        }
    }

    fn has_writes(&self) -> bool {
        !self.completer.is_empty() || self.supervisor.has_reports()
    }

    fn has_joined(&self) -> bool {
        self.lifecycle.is_active() && self.membership.has_joined() && self.dispatcher.has_fetched(&self.cx)
    }

    fn is_working(&self) -> bool {
        self.has_joined() && self.lifecycle.may_start() && self.set_up.is_finished()
    }

    fn gates(&self) -> Gates {
        Gates {
            may_start: self.is_working() && !self.completer.is_full() && !self.runs.is_full(),
            stopping: self.lifecycle.is_stopping(),
            has_store: self.membership.outage().is_none(),
            has_lease: self.membership.has_lease(self.cx.now),
            slots: self.slots,
            taken: self.runs.slots(),
        }
    }

    fn advance_set_up(&mut self) {
        if self.has_joined() && self.membership.has_lease(self.cx.now) && !self.lifecycle.is_stopping() {
            self.set_up.advance(&mut self.cx, self.runs.slots() < self.slots);
        } else {
            self.set_up.return_unused_permit(&mut self.cx);
        }
    }

    fn dispatch(&mut self) {
        let gates = self.gates();
        self.dispatcher.advance(&mut self.cx, gates);
    }

    fn send_requests(&mut self) {
        let gates = self.gates();
        if self.lifecycle.is_active() && self.membership.is_beat_due(&mut self.cx) {
            let state = self.state();
            let report = self.report();
            self.membership.beat(&mut self.cx, state, report);
        }
        self.runs.journals.send_reads(&mut self.cx);
        self.completer.send_contended(&mut self.cx);
        if !self.lifecycle.is_active() {
            self.completer.send(&mut self.cx);
            self.dispatcher.stand_down(&mut self.cx);
            return;
        }
        self.membership.declare(&mut self.cx, self.supervisor.works().map(|spec| spec.info.clone()));
        // Also during set-up, which may wait for a one-time work that a dead host holds.
        if self.has_joined() && gates.has_store && !gates.stopping {
            let evidence = self.membership.evidence(&self.cx);
            self.maintenance.rescue(&mut self.cx, evidence);
            if self.is_working() {
                self.maintenance.advance(&mut self.cx);
            }
        }
        self.write_and_fetch(gates);
    }

    fn write_and_fetch(&mut self, gates: Gates) {
        let cx = &mut self.cx;
        let has_one_writer = self.surroundings.has_one_writer;
        // A flush of the disk costs as much as many jobs, so outcomes wait for the fetch that will soon be needed.
        if has_one_writer && self.dispatcher.has_plenty_claimed(cx) && self.completer.has_only_outcomes() {
            return;
        }
        // These two keep in step, so that the store can make one commit of them, unless it makes two anyway.
        let commits_apart = !has_one_writer && self.completer.batch_size() >= self.surroundings.bulk_writes;
        if !commits_apart && (self.completer.is_sending() || self.dispatcher.is_fetching()) {
            return;
        }
        self.completer.send(cx);
        // The store takes the rules for a work's groups from what was declared.
        if !self.membership.has_joined() || self.membership.is_declaring() {
            return;
        }
        let other_claims = || {
            let running = self.runs.iter().flat_map(|run| run.start.task.jobs()).map(|job| &job.claim);
            running.chain(self.completer.claims()).map(|claim| (claim.id, claim.token)).collect()
        };
        self.dispatcher.fetch(cx, gates, self.completer.has_hand_backs(), other_claims);
    }

    fn check_goals(&mut self) {
        if self.lifecycle.is_about_to_leave() && self.requests.is_empty() {
            let report = self.report();
            self.lifecycle.leave(&mut self.cx, report);
        }
        if !self.lifecycle.is_active() {
            return;
        }
        let gates = self.gates();
        let is_settled = self.runs.running() == 0 && !self.has_writes();
        let may_be_idle = is_settled && self.lifecycle.wants(Goal::Idle) && !gates.stopping && !self.is_busy();
        let is_idle = may_be_idle
            && self.dispatcher.is_idle(&mut self.cx, gates, self.runs.iter())
            && self.maintenance.has_swept_writes(&mut self.cx);
        // So a test that runs a host until it is idle also tests that its workflows replay.
        if is_idle || gates.stopping {
            self.runs.journals.drop_kept(&mut self.cx, |_| true);
        }
        let progress = Progress { is_set_up: self.set_up.is_finished(), is_idle, is_settled };
        self.lifecycle.check_goals(&mut self.cx, progress);
    }

    /// Whether something is under way that may bring jobs or works.
    fn is_busy(&self) -> bool {
        self.maintenance.is_busy()
            || self.membership.is_declaring()
            || self.set_up.is_busy()
            || self.supervisor.is_changing()
    }
}

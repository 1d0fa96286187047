//! Forking into branches, joining them, and ending the losers of a race.

use workrole_plugin::__private::protocol::journal::{Answer, Is};

use super::{
    Exit, ROOT_SCOPE, Replay, Reply,
    branch::{Branch, BranchId, Fork, Parent, Request, Stage},
};
use crate::{
    engine::journal::{replies::value, requests::RequestKind},
    store::history::{Entry, event, kind},
};

impl Replay {
    pub(super) fn fork(&mut self, id: BranchId, step: String, branches: usize, is_race: bool) {
        let is_recorded = self.history.get(&step).is_some_and(|saved| !is_race || saved.kind == kind::RACE);
        if !is_recorded && !self.is_lost(id) {
            let expected = self.expected(id).cloned();
            if is_race {
                if let Some(expected) = expected
                    && self.history.get(&step).is_none()
                {
                    return self.park_mismatch(expected, step);
                }
                self.begin(id, Entry::new(event::STARTED, Some(&step)), kind::RACE);
            } else if expected.is_none() {
                // An `all` leaves no entry. So where the history has another step next, only a step in it is a change.
                self.history.add(&step, false);
                self.pass_to(id, &step);
            }
        }
        if let Some(winner) = self.recorded_winner(&step).filter(|winner| *winner >= branches) {
            let why = format!("branch {winner} won {step:?}, but the code no longer has it");
            return self.park_at(step, why);
        }
        let first = self.next_branch;
        self.next_branch += branches as BranchId;
        for (index, child) in (first..self.next_branch).enumerate() {
            self.branches.insert(child, Branch::new(Some(Parent { id, index }), format!("{step}/{index}/")));
        }
        self.finish(id, value(first));
        if let Some(branch) = self.branches.get_mut(&id) {
            branch.fork = Some(Fork { step, is_race, live: (first..self.next_branch).collect(), winner: None });
        }
    }

    fn recorded_winner(&self, step: &str) -> Option<usize> {
        self.history.end(step)?.data.as_ref()?.parse().ok()
    }

    /// Whether the history has another as the winner of a race that the branch is in. It then replays what it did, and no more.
    pub(super) fn is_lost(&self, id: BranchId) -> bool {
        let mut branch = &self.branches[&id];
        while let Some(parent) = branch.parent {
            branch = &self.branches[&parent.id];
            if let Some(fork) = &branch.fork
                && self.recorded_winner(&fork.step).is_some_and(|winner| winner != parent.index)
            {
                return true;
            }
        }
        false
    }

    pub(super) fn ask_to_join(&mut self, id: BranchId, number: u64) {
        let Some(Branch { fork: Some(fork), request, .. }) = self.branches.get_mut(&id) else {
            return self.replies.push(Reply::refusal(number, "there are no branches to join"));
        };
        let wanted = RequestKind::Fork { branches: 0, is_race: fork.is_race };
        *request = Some(Request { ask: number, step: fork.step.clone(), wanted, stage: Stage::Joining, late: None });
    }

    pub(super) fn end_branch(&mut self, id: BranchId, number: u64) {
        self.replies.push(Reply::done(number));
        let Branch { parent: Some(Parent { id: parent, index }), is_after_transaction, .. } = self.branches[&id] else {
            return;
        };
        // Else it would win a race by leaving out its wait.
        if let Some(left) = self.history.first_unreached(&self.branches[&id].scope).cloned() {
            self.park_unreached(left);
        }
        let race = self.branches[&parent].open_step().unwrap_or_default();
        let may_win = self.recorded_winner(&race).is_none_or(|winner| winner == index);
        self.branches.remove(&id);
        if let Some(Branch { fork: Some(fork), is_after_transaction: of_parent, .. }) = self.branches.get_mut(&parent) {
            *of_parent |= is_after_transaction;
            fork.live.remove(&id);
            if fork.is_race && may_win {
                fork.winner.get_or_insert(index);
            }
        }
    }

    /// Answers one `join`, or comes nearer to that.
    pub(super) fn join(&mut self) -> bool {
        let is_over = |fork: &&Fork| if fork.is_race { fork.winner.is_some() } else { fork.live.is_empty() };
        let found = self.branches.iter().find_map(|(id, branch)| Some((*id, branch.fork.as_ref().filter(is_over)?)));
        let Some((id, Fork { step, winner, .. })) = found else { return false };
        let step = step.clone();
        let winner = *winner;
        if let Some(winner) = winner {
            let scope = format!("{step}/");
            let is_decided = self.has_outcome(&step) || self.is_lost(id);
            if !is_decided && self.offer_late(&scope) {
                return true;
            }
            self.stop_losers(&scope);
            if !is_decided {
                self.cancel_under(&scope);
                self.record(Entry { data: Some(winner.to_string()), ..Entry::new(event::DONE, Some(&step)) });
            }
        }
        if let Some(branch) = self.branches.get_mut(&id) {
            branch.fork = None;
        }
        self.finish(id, winner.map_or_else(|| Answer::of(Is::Value), value));
        true
    }

    fn stop_losers(&mut self, scope: &str) {
        self.record_late(scope);
        let losers = self.branches.iter().rev().filter(|(_, branch)| branch.scope.starts_with(scope));
        for id in Vec::from_iter(losers.map(|(id, _)| *id)) {
            self.stop_if_waiting(id);
            if let Some(Branch { request: Some(running), .. }) = self.branches.remove(&id) {
                self.strays.insert(id, running);
            }
        }
    }

    /// The store withdraws their calls in the same commit.
    fn cancel_under(&mut self, scope: &str) {
        for step in self.history.open_under(scope) {
            self.cut_short(Entry::new(event::CANCELLED, Some(&step)));
        }
    }

    /// Ends a step that may have set something going.
    pub(super) fn cut_short(&mut self, entry: Entry) {
        let step = entry.step.clone().unwrap_or_default();
        self.record(entry);
        if self.history.get(&step).is_some_and(|saved| kind::awaits_jobs(&saved.kind)) {
            self.unsaved.next.withdrawn.push(step);
        }
    }

    /// Halts, once the code has said how to compensate each call that has succeeded.
    pub(super) fn halt_after_late_answers(&mut self) -> bool {
        if !self.offer_late(ROOT_SCOPE) {
            self.record_late(ROOT_SCOPE);
            if let Some(halt) = self.ending.take() {
                self.exit(Exit::Halt(halt));
            }
        }
        true
    }
}

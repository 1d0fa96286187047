//! Matching the code with the history, and giving out what is saved.
//!
//! The recorded steps of a branch must come in their order, though the code may pass some over. Nothing new may begin while
//! one of them is neither reached nor passed over.

use std::collections::HashMap;

use workrole_plugin::__private::protocol::journal::{Answer, Is};

use super::{BranchId, ROOT_SCOPE, Replay, Request, Stage};
use crate::{
    engine::journal::{
        history::{End, Step, name_and_number},
        replies::value,
        requests::op_of,
    },
    store::history::{Halt, event, kind},
};

/// The most that goes ahead with one answer.
const MOST_AHEAD: usize = 1000;
const AHEAD_BYTES: usize = 1 << 20;

/// The saved outcome that is the next to be given out.
pub(super) struct NextOutcome {
    pub branch: BranchId,
    order: usize,
    pub is_committed: bool,
}

impl Replay {
    /// Gives the whole name of the step that the code has come to, and parks if the history has that otherwise.
    pub(super) fn reach(&mut self, id: BranchId, name: &str, was: Option<&str>, asked_kind: &str) -> String {
        let step = self.count_name(id, name, was);
        let saved = if self.is_lost(id) { None } else { self.history.get(&step) };
        let Some(saved) = saved else {
            self.pass_to(id, &step);
            return step;
        };
        let branch = &self.branches[&id];
        // A retry has forgotten the race, and kept steps of its branches.
        let is_forgotten_race = saved.place.is_none() && saved.kind == kind::ALL && asked_kind == kind::RACE;
        if saved.kind != asked_kind && !is_forgotten_race {
            let why = format!("{step:?} was saved as {:?}, but the code now makes it {asked_kind:?}", saved.kind);
            self.park_at(step.clone(), why);
        } else if saved.place.is_some_and(|place| place < branch.cursor) {
            let later = self.history.scope(&branch.scope)[branch.cursor - 1].clone();
            let why = format!("{step:?} was saved before {later:?}, but the code now comes to it after that");
            self.park(why, Some(step.clone()), Some(later));
        } else if saved.end.as_ref().is_some_and(|end| end.event == event::CANCELLED) {
            self.park_at(step.clone(), format!("{step:?} had lost its race, but the code now waits for it"));
        } else {
            self.pass_to(id, &step);
        }
        step
    }

    /// Counts that the branch has come to a name, and gives the step's whole name. That is made of `was` if the history
    /// has the step only under its old name.
    fn count_name(&mut self, id: BranchId, name: &str, was: Option<&str>) -> String {
        let Some(branch) = self.branches.get_mut(&id) else { return name.into() };
        let whole_name = |name: &str| match branch.counts.get(name) {
            None => format!("{}{name}", branch.scope),
            Some(count) => format!("{}{name}#{}", branch.scope, count + 1),
        };
        let mut step = whole_name(name);
        if let Some(was) = was
            && self.history.get(&step).is_none()
        {
            let old = whole_name(was);
            if self.history.get(&old).is_some() {
                step = old;
                *branch.counts.entry(was.into()).or_default() += 1;
            }
        }
        *branch.counts.entry(name.into()).or_default() += 1;
        step
    }

    /// Moves the branch behind a recorded step.
    pub(super) fn pass_to(&mut self, id: BranchId, step: &str) {
        if let Some(rehearsal) = &mut self.rehearsal {
            rehearsal.reach(step);
        }
        let (Some(branch), Some(saved)) = (self.branches.get_mut(&id), self.history.get(step)) else { return };
        let end = saved.place.map_or(0, |place| place + 1).max(branch.cursor);
        let passed = &self.history.scope(&branch.scope)[branch.cursor..end];
        // Its code was cut short, or its transaction rolled back, and nothing waits for it.
        let is_unsaved =
            |it: &&String| self.history.get(it).is_some_and(|it| it.kind == kind::STEP && it.end.is_none());
        let unsaved = Vec::from_iter(passed.iter().filter(is_unsaved).filter(|it| *it != step).cloned());
        branch.cursor = end;
        self.history.reach(step);
        for step in unsaved {
            self.history.reach(&step);
            self.history.leave(&step);
        }
    }

    /// The recorded step that the branch, or one that it stands in, has yet to come to.
    pub(super) fn expected(&self, id: BranchId) -> Option<&String> {
        let mut branch = self.branches.get(&id)?;
        loop {
            if let Some(step) = self.history.scope(&branch.scope).get(branch.cursor) {
                return Some(step);
            }
            branch = self.branches.get(&branch.parent?.id)?;
        }
    }

    /// Parks, if these branches have asked for what the history rules out.
    pub(super) fn has_code_changed(&mut self, asked: &[BranchId]) -> bool {
        let mut first_new = None;
        let mut may_catch_up = false;
        for &id in asked {
            let Some(request) = &self.branches[&id].request else { continue };
            let is_new = self.history.get(&request.step).is_none();
            match self.expected(id) {
                Some(expected) if is_new => {
                    self.park_mismatch(expected.clone(), request.step.clone());
                    return true;
                }
                // An open step with others behind it runs again first, and the code comes to the rest afterwards.
                Some(_) => may_catch_up = true,
                None if is_new && first_new.is_none() => first_new = Some(&request.step),
                None => {}
            }
        }
        if may_catch_up {
            return false;
        }
        let Some(unreached) = self.history.first_unreached(ROOT_SCOPE).cloned() else { return false };
        match first_new.cloned() {
            Some(met) => self.park_mismatch(unreached, met),
            None => self.park_unreached(unreached),
        }
        true
    }

    pub(super) fn has_outcome(&self, step: &str) -> bool {
        self.history.end(step).is_some()
    }

    fn outcome_of(&self, request: &Request) -> Option<&End> {
        let can_end = matches!(request.stage, Stage::Asked | Stage::Waiting);
        self.history.end(&request.step).filter(|end| can_end && end.event != event::CANCELLED)
    }

    pub(super) fn next_outcome(&self, except: Option<BranchId>) -> Option<NextOutcome> {
        let others = self.requests().filter(|(id, _)| Some(*id) != except);
        let outcomes = others.filter_map(|(id, request)| Some((id, self.outcome_of(request)?)));
        let (id, end) = outcomes.min_by_key(|(_, end)| end.order)?;
        Some(NextOutcome { branch: id, order: end.order, is_committed: self.unsaved.is_committed(end.needs_committed) })
    }

    pub(super) fn release(&mut self, id: BranchId) {
        let Some(step) = self.branches[&id].open_step() else { return };
        let Some(end) = self.history.end(&step) else { return };
        let Some(answer) = answer(&step, end) else {
            self.ending = Some(Halt::TimedOut(end.error.clone().unwrap_or_default()));
            return;
        };
        let ahead = self.ahead(id);
        if let Some(branch) = self.branches.get_mut(&id) {
            branch.ahead = ahead.len();
        }
        self.finish(id, Answer { ahead: if ahead.is_empty() { None } else { Some(ahead) }, ..answer });
    }

    /// The outcomes that the branch would get next, one after another, if it asked for what it did before.
    fn ahead(&self, id: BranchId) -> Vec<Answer> {
        let branch = &self.branches[&id];
        let later = &self.history.scope(&branch.scope)[branch.cursor..];
        if later.is_empty() {
            return Vec::new();
        }
        let next_of_others = self.next_outcome(Some(id));
        let mut ahead = Vec::new();
        let mut counts = HashMap::new();
        let mut bytes = 0;
        for step in later.iter().take(branch.window) {
            let Some(Step { kind, end: Some(end), .. }) = self.history.get(step) else { break };
            if end.event == event::CANCELLED || next_of_others.as_ref().is_some_and(|other| other.order <= end.order) {
                break;
            }
            let Some((op, queue)) = op_of(kind) else { break };
            let (name, number) = name_and_number(step);
            let count = counts.entry(name).or_insert_with(|| branch.counts.get(name).copied().unwrap_or(0));
            *count += 1;
            bytes += end.data.as_ref().or(end.error.as_ref()).map_or(0, String::len);
            if *count != number || bytes > AHEAD_BYTES {
                break;
            }
            let Some(answer) = answer(step, end) else { break };
            ahead.push(Answer { op: Some(op), name: Some(name.into()), queue: queue.map(Into::into), ..answer });
        }
        ahead
    }

    /// The code has taken so many of the outcomes that were sent ahead.
    pub(super) fn take_replayed(&mut self, id: BranchId, replayed: usize) {
        let Some(branch) = self.branches.get_mut(&id).filter(|branch| branch.ahead > 0) else { return };
        let replayed = replayed.min(std::mem::take(&mut branch.ahead));
        for step in &self.history.scope(&branch.scope)[branch.cursor..][..replayed] {
            *branch.counts.entry(name_and_number(step).0.into()).or_default() += 1;
            branch.last_step.clone_from(step);
            branch.emitted = 0;
        }
        branch.cursor += replayed;
        // Code that keeps leaving the list must not be sent long ones.
        branch.window = MOST_AHEAD.min(4 * replayed + 4);
    }
}

/// None for a timeout that terminates the instance.
fn answer(step: &str, end: &End) -> Option<Answer> {
    let answer = match (&*end.event, &end.error) {
        (event::TIMED_OUT, Some(_)) => return None,
        (event::TIMED_OUT, None) => Answer::of(Is::Timeout),
        (_, Some(error)) => Answer { error: Some(format!("{step:?} failed: {error}")), ..Answer::of(Is::Error) },
        (_, None) => value(end.data.as_deref().unwrap_or("null")),
    };
    Some(Answer { step: Some(step.into()), ..answer })
}

//! What a workflow emits between its steps.
//!
//! Such a value is saved with the entries around it, so a branch that has recorded steps before it has emitted it
//! already. After a branch's last recorded step, the store knows a repeat by its place. A value is no step, and so adding
//! or removing one parks nothing.

use workrole_plugin::__private::{limits, protocol::journal::Ask};

use super::{BranchId, Replay, Reply, Stage};
use crate::store::history::PlacedValue;

impl Replay {
    /// The step whose own code is asking. A thread that such code has started does not know its branch.
    pub fn running_step(&self, branch: Option<BranchId>) -> Option<String> {
        if let Some(stray) = branch.and_then(|id| self.strays.get(&id)) {
            return Some(stray.step.clone());
        }
        let own = branch.and_then(|id| self.branches.get(&id)).filter(|own| own.fork.is_none());
        let request = match own {
            Some(own) => own.request.as_ref(),
            None => self.requests().map(|(_, request)| request).find(|it| matches!(it.stage, Stage::Running)),
        };
        request.filter(|request| matches!(request.stage, Stage::Running)).map(|request| request.step.clone())
    }

    pub(super) fn emit(&mut self, id: BranchId, number: u64, ask: Ask) {
        self.take_replayed(id, ask.replayed.unwrap_or(0));
        let value = ask.value.unwrap_or_default();
        if let Err(rule) = limits::emitted(value.get()).and(self.unsaved.check_room_to_emit(value.get())) {
            return self.replies.push(Reply::refusal(number, rule));
        }
        let is_replayed = self.rehearsal.is_some() || self.expected(id).is_some() || self.is_lost(id);
        let Some(branch) = self.branches.get_mut(&id) else { return self.stop(number) };
        branch.emitted += 1;
        if !is_replayed {
            let place = format!("{}+{}", branch.last_step, branch.emitted);
            self.unsaved.add_value(self.now, PlacedValue { place, value: Box::<str>::from(value).into() });
        }
        self.replies.push(Reply::done(number));
    }
}

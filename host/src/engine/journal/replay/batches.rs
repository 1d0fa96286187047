//! A step that is a batch, whose jobs the code gives in parts.

use workrole_plugin::__private::protocol::journal::{Answer, Ask, Is};

use super::{BranchId, Replay, Reply, Request, Stage};
use crate::{
    engine::journal::{
        replies::value,
        requests::{self, RequestKind},
    },
    store::history::{Entry, Starts, event, kind},
};

impl Replay {
    pub(super) fn begin_batch(&mut self, id: BranchId, step: &str) {
        if !self.history.get(step).is_some_and(|saved| saved.is_closed) {
            self.set_stage(id, Stage::Starting(0));
        }
    }

    pub(super) fn ask_for_members(&mut self, id: BranchId) {
        let saved = self.branches[&id].open_step().and_then(|step| Some(self.history.get(&step)?.members));
        self.prompt(id, Answer { is: Is::Members, ..value(saved.unwrap_or(0)) }, Stage::Filling);
    }

    pub(super) fn add_members(&mut self, id: BranchId, number: u64, ask: Ask) {
        let Some(request @ Request { stage: Stage::Filling, .. }) = self.request_mut(id) else {
            return self.replies.push(Reply::refusal(number, "no batch has asked for jobs"));
        };
        request.ask = number;
        request.stage = Stage::Waiting;
        let step = request.step.clone();
        let fails_fast = matches!(request.wanted, RequestKind::Batch { fails_fast: true });
        let own = |job| requests::own_job(job, "a step's job", &self.rules.meta);
        let jobs: Vec<_> = match ask.jobs.unwrap_or_default().into_iter().map(own).collect() {
            Ok(jobs) => jobs,
            Err(rule) => return self.fail_batch(id, &step, rule),
        };
        let count = self.history.get(&step).map_or(0, |saved| saved.members) + jobs.len();
        let is_last = ask.last == Some(true);
        let entry = Entry {
            data: Some(count.to_string()),
            starts: Some(Starts::Members { jobs, fails_fast }.into()),
            ..Entry::new(if is_last { event::WAITING } else { event::STARTED }, Some(&step))
        };
        let entry = self.begin(id, entry, kind::BATCH);
        if !is_last {
            self.set_stage(id, Stage::Starting(entry));
        }
    }

    /// If the branch was asked for a batch's jobs, its code has gone on without giving them.
    pub(super) fn give_up_batch(&mut self, id: BranchId) {
        let filling = |it: &mut Request| matches!(it.stage, Stage::Filling);
        if let Some(request) = self.branches.get_mut(&id).and_then(|branch| branch.request.take_if(filling)) {
            self.fail_batch(id, &request.step, "its jobs could not be made".into());
        }
    }

    /// The store cancels the parts that it has.
    pub(super) fn fail_batch(&mut self, id: BranchId, step: &str, error: String) {
        self.begin(id, Entry { error: Some(error), ..Entry::new(event::FAILED, Some(step)) }, kind::BATCH);
        self.unsaved.next.withdrawn.push(step.into());
    }
}

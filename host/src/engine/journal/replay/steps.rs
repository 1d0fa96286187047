//! Steps that run code.

use workrole_plugin::__private::{
    limits,
    protocol::{
        How,
        journal::{Answer, Ask, Is},
    },
};

use super::{BranchId, Exit, Release, Replay, Request, Stage};
use crate::{
    config::redact,
    engine::journal::{
        replies::value,
        requests::{self, RequestKind},
    },
    store::history::{Entry, StepTicket, event, kind},
};

pub(super) fn error_of(ask: &Ask) -> String {
    limits::storable(&redact(ask.error.as_deref().unwrap_or("it gave no error")))
}

impl Replay {
    pub(super) fn begin_step(&mut self, id: BranchId, step: &str) {
        self.begin(id, Entry::new(event::STARTED, Some(step)), kind::STEP);
        if matches!(self.request_mut(id), Some(Request { wanted: RequestKind::Step { is_in_transaction: true }, .. })) {
            self.unsaved.next.expects_steps = true;
            self.unsaved.make_urgent();
        }
        // What has led to the step must be saved before it has an effect.
        self.set_stage(id, Stage::Starting(self.unsaved.urgent()));
    }

    /// Lets the steps run, and the batches take more, that have waited for a commit.
    pub(super) fn start_steps(&mut self) -> bool {
        let may_start = |it: &Request| matches!(it.stage, Stage::Starting(entry) if self.unsaved.is_committed(entry));
        let ready = self.requests().filter(|(_, request)| may_start(request));
        let ready = Vec::from_iter(ready.map(|(id, it)| (id, matches!(it.wanted, RequestKind::Batch { .. }))));
        for &(id, is_batch) in &ready {
            if is_batch {
                self.ask_for_members(id);
                break;
            }
            self.prompt(id, Answer::of(Is::Run), Stage::Running);
        }
        !ready.is_empty()
    }

    /// Takes a `step_end`. A success counts even if nobody waits for it any more, since its effect is there.
    pub(super) fn end_step(&mut self, id: BranchId, number: u64, ask: Ask) {
        if let Some(Request { step, wanted, .. }) = self.strays.remove(&id) {
            // Without a ticket, a step in a transaction is rolled back.
            if let (Some(How::Done), RequestKind::Step { is_in_transaction: false }) = (ask.how, wanted)
                && let Ok(entry @ Entry { undo: Some(_), .. }) = self.success(&step, ask)
            {
                self.unsaved.note_success(&step);
                self.record(entry);
            }
            return self.stop(number);
        }
        let Some(request) = self.request_mut(id).filter(|it| it.stage.is_answered()) else { return self.stop(number) };
        request.ask = number;
        let step = request.step.clone();
        let stage = std::mem::replace(&mut request.stage, Stage::Waiting);
        let is_in_transaction = matches!(request.wanted, RequestKind::Step { is_in_transaction: true });
        match stage {
            Stage::Filling => self.fail_batch(id, &step, error_of(&ask)),
            Stage::Offered { message, is_late } => self.end_offer(id, &step, message, is_late, ask),
            _ if ask.how == Some(How::Done) => self.step_succeeded(id, &step, is_in_transaction, ask),
            _ => self.step_failed(id, &step, &ask),
        }
    }

    fn step_succeeded(&mut self, id: BranchId, step: &str, is_in_transaction: bool, ask: Ask) {
        match self.success(step, ask) {
            // Without a ticket, the application rolls it back.
            Ok(_) if is_in_transaction && self.is_over() => {}
            Ok(entry) if is_in_transaction => self.give_ticket(id, step, entry),
            Ok(entry) => {
                self.unsaved.note_success(step);
                self.record_with(entry, Release::AfterCommit);
            }
            Err(rule) => self.record_failure(step, rule),
        }
    }

    fn step_failed(&mut self, id: BranchId, step: &str, ask: &Ask) {
        if self.is_over() {
            return;
        }
        let error = error_of(ask);
        let failures = self.history.get(step).map_or(0, |saved| saved.failures) + 1;
        match ask.how {
            Some(How::Fatal) => self.exit(Exit::Fatal(error)),
            Some(How::Unavailable) => self.exit(Exit::Unavailable(error)),
            Some(How::Later) => match requests::duration("delay", &ask.delay) {
                Ok(delay) => self.retry(id, step, delay.unwrap_or(0), None),
                Err(rule) => self.record_failure(step, rule),
            },
            how if how == Some(How::Permanent) || failures >= self.rules.attempts => self.record_failure(step, error),
            _ => {
                let delay = limits::backoff_with(&mut self.rng, self.rules.backoff, failures);
                self.retry(id, step, delay, Some(error));
            }
        }
    }

    fn record_failure(&mut self, step: &str, error: String) {
        self.record_with(Entry { error: Some(error), ..Entry::new(event::FAILED, Some(step)) }, Release::AfterCommit);
    }

    fn success(&self, step: &str, ask: Ask) -> Result<Entry, String> {
        let data = Some(requests::result(&ask)?);
        let undo = requests::compensation(ask.compensate, &self.rules.meta)?;
        Ok(Entry { data, undo, ..Entry::new(event::DONE, Some(step)) })
    }

    /// In Rust a step's code is used up, so in every language the next attempt belongs to the next run.
    fn retry(&mut self, id: BranchId, step: &str, delay: i64, error: Option<String>) {
        self.record(Entry { error, until: Some(self.now + delay), ..Entry::new(event::RETRYING, Some(step)) });
        self.set_stage(id, Stage::Retrying);
    }

    fn give_ticket(&mut self, id: BranchId, step: &str, entry: Entry) {
        let result = entry.data.unwrap_or_default();
        let undo = entry.undo.and_then(|job| serde_json::to_string(&job).ok());
        let ticket = StepTicket {
            job: self.rules.job,
            token: self.rules.token,
            name: step.into(),
            result: result.as_str().into(),
            undo,
        };
        self.history.leave(step);
        self.finish(
            id,
            Answer { ticket: serde_json::to_string(&ticket).ok(), step: Some(step.into()), ..value(&result) },
        );
        if let Some(branch) = self.branches.get_mut(&id) {
            branch.is_after_transaction = true;
        }
    }
}

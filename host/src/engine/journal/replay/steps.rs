//! Steps that run code, and batches.

use workrole_plugin::__private::{
    limits,
    protocol::{
        How,
        journal::{Answer, Ask, Is},
    },
};

use super::{BranchId, Exit, Replay, Request, Stage, value};
use crate::{
    config::redact,
    engine::journal::requests::{self, Wanted},
    store::history::{Entry, Starts, Ticket, event, kind},
};

pub(super) fn error_of(ask: &Ask) -> String {
    limits::storable(&redact(ask.error.as_deref().unwrap_or("it gave no error")))
}

impl Replay {
    pub(super) fn begin_step(&mut self, id: BranchId, step: &str) {
        self.begin(id, Entry::new(event::STARTED, Some(step)), kind::STEP, false);
        if matches!(self.request_mut(id), Some(Request { wanted: Wanted::Step { is_in_transaction: true }, .. })) {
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
        let ready = Vec::from_iter(ready.map(|(id, it)| (id, matches!(it.wanted, Wanted::Batch { .. }))));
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
            if let (Some(How::Done), Wanted::Step { is_in_transaction: false }) = (ask.how, wanted)
                && let Ok(entry @ Entry { undo: Some(_), .. }) = self.success(&step, ask)
            {
                self.unsaved.note_success(&step);
                self.record(entry, false);
            }
            return self.stop(number);
        }
        let awaits_end =
            |it: &&mut Request| matches!(it.stage, Stage::Running | Stage::Offered { .. } | Stage::Filling);
        let Some(request) = self.request_mut(id).filter(awaits_end) else { return self.stop(number) };
        request.ask = number;
        let (step, stage) = (request.step.clone(), std::mem::replace(&mut request.stage, Stage::Waiting));
        let is_in_transaction = matches!(request.wanted, Wanted::Step { is_in_transaction: true });
        if let Stage::Filling = stage {
            return self.fail_batch(id, &step, error_of(&ask));
        }
        if let Stage::Offered { message, is_late } = stage {
            return self.end_offer(id, &step, message, is_late, ask);
        }
        let is_over = self.exit.is_some() || self.is_cancelled;
        let (how, error, delay) = (ask.how, error_of(&ask), requests::duration("delay", &ask.delay));
        let failed = |error| Entry { error: Some(error), ..Entry::new(event::FAILED, Some(&step)) };
        let failures = self.history.get(&step).map_or(0, |saved| saved.failures) + 1;
        let entry = match (how, delay) {
            (Some(How::Done), _) => match self.success(&step, ask) {
                Ok(_) if is_in_transaction && is_over => return,
                Ok(entry) if is_in_transaction => return self.give_ticket(id, &step, entry),
                Ok(entry) => {
                    self.unsaved.note_success(&step);
                    entry
                }
                Err(rule) => failed(rule),
            },
            _ if is_over => return,
            (Some(How::Fatal), _) => return self.exit(Exit::Fatal(error)),
            (Some(How::Unavailable), _) => return self.exit(Exit::Unavailable(error)),
            (Some(How::Later), Ok(delay)) => return self.retry(id, &step, delay.unwrap_or(0), None),
            (Some(How::Later), Err(rule)) => failed(rule),
            (how, _) if how != Some(How::Permanent) && failures < self.rules.attempts => {
                let delay = limits::backoff_with(&mut self.rng, self.rules.backoff, failures);
                return self.retry(id, &step, delay, Some(error));
            }
            _ => failed(error),
        };
        self.record(entry, true);
    }

    fn success(&self, step: &str, ask: Ask) -> Result<Entry, String> {
        let data = Some(requests::result(&ask)?);
        let undo = requests::compensation(ask.compensate, &self.rules.meta)?;
        Ok(Entry { data, undo, ..Entry::new(event::DONE, Some(step)) })
    }

    /// In Rust a step's code is used up, so in every language the next attempt belongs to the next run.
    fn retry(&mut self, id: BranchId, step: &str, delay: i64, error: Option<String>) {
        self.record(Entry { error, until: Some(self.now + delay), ..Entry::new(event::RETRYING, Some(step)) }, false);
        self.set_stage(id, Stage::Retrying);
    }

    fn give_ticket(&mut self, id: BranchId, step: &str, entry: Entry) {
        let result = entry.data.unwrap_or_default();
        let undo = entry.undo.and_then(|job| serde_json::to_string(&job).ok());
        let ticket = Ticket {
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

    pub(super) fn begin_batch(&mut self, id: BranchId, step: &str) {
        if !self.history.get(step).is_some_and(|saved| saved.is_closed) {
            self.set_stage(id, Stage::Starting(0));
        }
    }

    fn ask_for_members(&mut self, id: BranchId) {
        let saved = self.branches[&id].open_step().and_then(|step| Some(self.history.get(&step)?.members));
        self.prompt(id, Answer { is: Is::Members, ..value(saved.unwrap_or(0)) }, Stage::Filling);
    }

    pub(super) fn add_members(&mut self, id: BranchId, number: u64, ask: Ask) {
        let Some(request @ Request { stage: Stage::Filling, .. }) = self.request_mut(id) else {
            return self.replies.push((number, Err("no batch has asked for jobs".into())));
        };
        request.ask = number;
        request.stage = Stage::Waiting;
        let (step, fails_fast) = (request.step.clone(), matches!(request.wanted, Wanted::Batch { fails_fast: true }));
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
        let entry = self.begin(id, entry, kind::BATCH, false);
        if !is_last {
            self.set_stage(id, Stage::Starting(entry));
        }
    }

    /// If the branch was asked for a batch's jobs, its code has gone on without giving them.
    pub(super) fn give_up_batch(&mut self, id: BranchId, error: String) {
        let filling = |it: &mut Request| matches!(it.stage, Stage::Filling);
        if let Some(request) = self.branches.get_mut(&id).and_then(|branch| branch.request.take_if(filling)) {
            self.fail_batch(id, &request.step, error);
        }
    }

    /// The store cancels the parts that it has.
    fn fail_batch(&mut self, id: BranchId, step: &str, error: String) {
        self.begin(id, Entry { error: Some(error), ..Entry::new(event::FAILED, Some(step)) }, kind::BATCH, false);
        self.unsaved.next.withdrawn.push(step.into());
    }
}

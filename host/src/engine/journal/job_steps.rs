//! The steps of a plain job. They are matched by name alone, and only a success is saved.

use std::collections::HashMap;

use workrole_plugin::__private::{
    limits,
    protocol::{
        How,
        journal::{Answer, Ask, Is, Op},
    },
};

use super::{
    replies::{Reply, value},
    requests::{self, out_of_turn},
};
use crate::store::{
    history::{BYTES, Journal, STEPS, StepTicket},
    types::{Claim, Write},
};

#[derive(Default)]
pub(super) struct JobSteps {
    /// Each step's result, once they are read.
    saved: Option<HashMap<String, String>>,
    bytes: usize,
    /// How often the run has come through each name.
    counts: HashMap<String, usize>,
    open: Option<OpenStep>,
    pub is_cancelled: bool,
    pub replies: Vec<Reply>,
    /// A step and its result, to be written.
    unsaved: Option<(String, String)>,
}

struct OpenStep {
    ask: u64,
    name: String,
    was: Option<String>,
    is_in_transaction: bool,
    stage: Stage,
}

enum Stage {
    Asked,
    Running,
    /// With its result.
    Saving(String),
}

impl JobSteps {
    pub fn ask(&mut self, number: u64, ask: Ask, claim: &Claim) {
        let taken = match ask.op {
            Op::Step => self.begin(number, ask),
            Op::StepEnd => self.end(number, ask, claim),
            _ => Err("a job has only steps; to wait, call or branch, make it a workflow".into()),
        };
        if let Err(rule) = taken {
            self.replies.push(Reply::refusal(number, rule));
        }
    }

    pub fn take_write(&mut self, claim: &Claim) -> Option<Write> {
        let (step, result) = self.unsaved.take()?;
        Some(Write::Step(claim.clone(), step, result))
    }

    pub fn read(&mut self, journal: Journal) {
        let steps = journal.history.into_iter().filter_map(|entry| entry.step.zip(entry.data));
        let saved = self.saved.insert(steps.collect());
        self.bytes = saved.values().map(String::len).sum();
        self.answer_open();
    }

    fn numbered(&self, name: &str) -> String {
        match self.counts.get(name) {
            Some(count) => format!("{name}#{}", count + 1),
            None => name.into(),
        }
    }

    fn begin(&mut self, number: u64, ask: Ask) -> limits::Check {
        let name = ask.name.unwrap_or_default();
        limits::name(&name).map_err(|rule| format!("the step {rule}"))?;
        if let Some(open) = &self.open {
            return Err(out_of_turn(&name, &open.name, ask.inside == Some(true), "await one step at a time"));
        }
        let is_in_transaction = ask.transaction == Some(true);
        self.open = Some(OpenStep { ask: number, name, was: ask.was, is_in_transaction, stage: Stage::Asked });
        self.answer_open();
        Ok(())
    }

    fn answer_open(&mut self) {
        let (Some(saved), Some(open @ OpenStep { stage: Stage::Asked, .. })) = (&self.saved, &self.open) else {
            return;
        };
        let answer_as = |name: &str| {
            let (step, result) = saved.get_key_value(&self.numbered(name))?;
            Some(Answer { step: Some(step.clone()), ..value(result) })
        };
        if let Some(answer) = answer_as(&open.name) {
            return self.succeed(answer);
        }
        if let Some(was) = &open.was
            && let Some(answer) = answer_as(was)
        {
            *self.counts.entry(was.clone()).or_default() += 1;
            return self.succeed(answer);
        }

        let is_full = saved.len() >= STEPS || self.bytes > BYTES;
        let Some(open) = self.open.take() else { return };
        if self.is_cancelled {
            self.replies.push(Reply::stop(open.ask));
        } else if is_full {
            let rule = "the job is at its limit of 10,000 steps or 32 MiB; enqueue the rest as another job";
            self.replies.push(Reply::refusal(open.ask, rule));
        } else {
            self.replies.push(Reply::new(open.ask, Answer::of(Is::Run)));
            self.open = Some(OpenStep { stage: Stage::Running, ..open });
        }
    }

    fn end(&mut self, number: u64, ask: Ask, claim: &Claim) -> limits::Check {
        let open = self.open.take_if(|open| matches!(open.stage, Stage::Running)).ok_or("no step is running")?;
        let step = self.numbered(&open.name);
        if ask.how != Some(How::Done) {
            self.replies
                .push(Reply::new(number, Answer { error: ask.error, step: Some(step), ..Answer::of(Is::Error) }));
            return Ok(());
        }
        if ask.compensate.is_some() {
            let fix = "give the work a `compensate` queue, or make it a workflow";
            return Err(format!("the step {step:?} of a job cannot be compensated; {fix}"));
        }
        let result = requests::result(&ask)?;
        if open.is_in_transaction {
            let ticket = StepTicket {
                job: claim.id,
                token: claim.token,
                name: step.as_str().into(),
                result: result.as_str().into(),
                undo: None,
            };
            let ticket = serde_json::to_string(&ticket).ok();
            let answer = Answer { ticket, step: Some(step.clone()), ..value(&result) };
            self.count_saved(step, result.len());
            self.open = Some(OpenStep { ask: number, ..open });
            self.succeed(answer);
            return Ok(());
        }
        self.unsaved = Some((step, result.clone()));
        self.open = Some(OpenStep { ask: number, stage: Stage::Saving(result), ..open });
        Ok(())
    }

    pub fn saved(&mut self) {
        let Some(OpenStep { name, stage: Stage::Saving(result), .. }) = &self.open else { return };
        let step = self.numbered(name);
        let answer = Answer { step: Some(step.clone()), ..value(result) };
        self.count_saved(step, result.len());
        self.succeed(answer);
    }

    /// For the limits. This run does not come to the step again, and so needs no copy of its result.
    fn count_saved(&mut self, step: String, bytes: usize) {
        self.bytes += bytes;
        self.saved.get_or_insert_default().insert(step, String::new());
    }

    /// The store has failed the step that is open, so the run cannot go on.
    pub fn stop(&mut self) {
        self.is_cancelled = true;
        self.saved.get_or_insert_default();
        if let Some(open) = self.open.take() {
            self.replies.push(Reply::stop(open.ask));
        }
    }

    fn succeed(&mut self, answer: Answer) {
        if let Some(open) = self.open.take() {
            *self.counts.entry(open.name).or_default() += 1;
            self.replies.push(Reply::new(open.ask, answer));
        }
    }
}

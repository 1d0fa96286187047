//! Asking the host's journal, which decides everything about steps and waits.

use std::{
    collections::{BTreeMap, VecDeque},
    future::pending,
    sync::MutexGuard,
};

use serde::de::DeserializeOwned;

use crate::{
    Context, Error, Result,
    json::decode,
    protocol::{
        Request,
        journal::{Answer, Ask, Is, Op},
    },
};

/// Where a run's code stands, as far as the host cannot know it.
#[derive(Default)]
pub(crate) struct Position {
    /// The branch that is being polled, and whether that is in a step's own code.
    pub branch: u32,
    pub is_inside: bool,
    ahead: BTreeMap<u32, Ahead>,
    is_stopped: bool,
}

#[derive(Default)]
struct Ahead {
    answers: VecDeque<Answer>,
    taken: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Journal<'a> {
    pub ctx: &'a Context,
    /// If not, these are the steps of a plain job.
    pub is_workflow: bool,
}

impl<'a> Journal<'a> {
    pub fn position(self) -> MutexGuard<'a, Position> {
        self.ctx.position()
    }

    /// Whether the host wants the whole function dropped.
    pub fn is_stopped(self) -> bool {
        self.position().is_stopped
    }

    /// In a workflow, a `stop` makes this wait for ever, and so nothing can catch it.
    pub async fn ask(self, mut ask: Ask) -> Result<Answer> {
        let branch = {
            let mut position = self.position();
            let branch = position.branch;
            let is_inside = position.is_inside;
            if !is_inside
                && let Some(ahead) = position.ahead.get_mut(&branch)
                && let Some(answer) = ahead.answers.pop_front_if(|answer| answer.is_for(&ask))
            {
                ahead.taken += 1;
                return Ok(answer);
            }
            ask.replayed = position.ahead.remove(&branch).map(|ahead| ahead.taken);
            ask.inside = is_inside.then_some(true);
            branch
        };
        ask.branch = Some(branch);
        let mut answer: Answer = self.ctx.ask(&Request::Journal(ask.into())).await.map_err(Error::permanent)?;
        if answer.is == Is::Stop {
            if !self.is_workflow {
                return Err(Error::new("cancelled"));
            }
            self.position().is_stopped |= branch == 0;
            return pending().await;
        }
        if let Some(answers) = answer.ahead.take() {
            self.position().ahead.insert(branch, Ahead { answers: answers.into(), taken: 0 });
        }
        Ok(answer)
    }

    /// For a request whose answer does not matter.
    pub fn tell(self, ask: Ask) {
        self.ctx.tell(&Request::Journal(ask.into()));
    }

    pub fn end_branch(self, branch: u32) {
        let replayed = self.position().ahead.remove(&branch).map(|ahead| ahead.taken);
        self.tell(Ask { branch: Some(branch), replayed, ..Ask::of(Op::BranchEnd) });
    }

    /// What a step or a wait gives.
    pub async fn outcome<T: DeserializeOwned>(self, answer: Answer) -> Result<T> {
        if answer.is == Is::Error {
            let error = Error::permanent(answer.error.unwrap_or_default());
            return Err(Error { step: answer.step.map(Into::into), ..error });
        }
        let error = match decode("saved result", &answer.value.unwrap_or_default()) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        self.unfit(answer.step, error).await
    }

    /// The input, or what this step has saved, is not what the code expects.
    pub async fn unfit<T>(self, step: Option<String>, error: Error) -> Result<T> {
        if !self.is_workflow {
            let step = step.unwrap_or_default();
            let fix = "`jobs retry --fresh` drops the job's saved steps";
            return Err(Error::new(format!("in {step:?}, {error}; {fix}")));
        }
        self.ask(Ask { step, error: Some(error.to_string()), ..Ask::of(Op::Unfit) }).await?;
        Err(error)
    }
}

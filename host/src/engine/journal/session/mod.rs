//! One run that has steps, from its first read to its end.

mod ending;

use std::{sync::Arc, time::Instant};

use workrole_plugin::__private::protocol::{self, How, ToPlugin, journal::Ask};

use super::{
    job_steps::JobSteps,
    kept::KeptRun,
    replay::{Exit, Replay, Rules},
    replies,
    tickets::Tickets,
};
use crate::{
    Error, ErrorKind, Result,
    engine::types::{Asker, Clock, EngineContext, Output, ProcessId, Verdict},
    plugins::Spec,
    store::{
        history::{Journal, JournalPart, Query, Save},
        types::{Claim, Claimed, KEY_WAIT, Write},
    },
};

pub(super) struct Session {
    process: ProcessId,
    pub claim: Claim,
    spec: Arc<Spec>,
    pub state: State,
    /// The store's clock, as its last read has shown it.
    clock: Clock,
    pub timer: Option<Instant>,
    pub is_reading: bool,
    pub waits_for_store_since: Option<Instant>,
    has_used_attempts: bool,
    /// Its instance waits, and its function is to be kept.
    is_to_be_kept: bool,
    pub returned: Option<Returned>,
    /// The store has failed it, so its own end says nothing.
    store_verdict: Option<Verdict>,
}

pub(super) enum State {
    /// The plugin does not know of the run yet.
    Unread(Rules, Box<protocol::Run>),
    /// Its function stands where an earlier run has left it.
    Woken(Rules, KeptRun),
    Instance(Box<Replay>),
    Job(Box<JobSteps>),
}

/// How a function has ended by itself.
pub(super) struct Returned {
    pub how: How,
    /// The step whose error it has returned.
    pub step: Option<String>,
}

/// What a run that goes on needs next.
#[derive(Default)]
pub(super) struct Needs {
    pub write: Option<Write>,
    pub reads_inbox: bool,
    pub timer: Option<Instant>,
}

impl Session {
    pub fn new(cx: &EngineContext, process: ProcessId, job: &Claimed, spec: &Arc<Spec>, state: State) -> Self {
        Self {
            process,
            claim: job.claim.clone(),
            spec: spec.clone(),
            state,
            clock: cx.clock,
            timer: None,
            is_reading: false,
            waits_for_store_since: None,
            has_used_attempts: job.attempts > 0,
            is_to_be_kept: false,
            returned: None,
            store_verdict: None,
        }
    }

    pub fn query(&self) -> Query {
        let wants = match &self.state {
            State::Unread(..) => JournalPart::Instance,
            State::Woken(_, kept) => JournalPart::Since(kept.replay.version()),
            State::Instance(replay) => JournalPart::Messages(replay.version().received),
            State::Job(_) => JournalPart::Steps,
        };
        Query { job: self.claim.id, wants }
    }

    pub fn ask(&mut self, cx: &mut EngineContext, asker: Asker, ask: Ask) {
        match &mut self.state {
            State::Instance(replay) => {
                replay.set_clock(self.clock.at(cx.now));
                replay.ask(asker.ask, ask);
            }
            State::Job(steps) => steps.ask(asker.ask, ask, &self.claim),
            State::Unread(..) | State::Woken(..) => replies::stop(cx, asker),
        }
    }

    /// Takes the answer to its query.
    pub fn read(mut self, cx: &mut EngineContext, answer: Result<Option<Journal>>) -> Self {
        self.is_reading = false;
        self.waits_for_store_since = None;
        match answer {
            Ok(Some(journal)) => {
                self.clock = Clock(journal.now, cx.now);
                self.state = self.state.with_journal(cx, self.process, journal);
            }
            Ok(None) => {
                let error =
                    format!("{:?} is a workflow and takes no jobs or calls; use `workflow start`", self.spec.name);
                self.fail(Verdict::Failed { error, permanent: true, crashed: false });
            }
            Err(error) => self.fail(verdict_on(&error)),
        }
        self
    }

    /// Takes the answer to its save.
    pub fn written(&mut self, answer: Result<()>) {
        self.waits_for_store_since = None;
        match (&mut self.state, answer) {
            (State::Instance(replay), Ok(())) => replay.saved(),
            (State::Job(steps), Ok(())) => steps.saved(),
            (State::Instance(replay), Err(error)) => replay.refused(match error.kind() {
                // An answer has come meanwhile, which the next run will see, or the claim is void.
                ErrorKind::Conflict | ErrorKind::NotFound => Exit::Again,
                _ => Exit::Failed(error.to_string()),
            }),
            (State::Job(_), Err(error)) => self.fail(verdict_on(&error)),
            (State::Unread(..) | State::Woken(..), _) => {}
        }
    }

    /// Sends the plugin all that can be answered now. Gives `None` if the run ends without a word from the plugin.
    pub fn advance(&mut self, cx: &mut EngineContext, tickets: Option<&Tickets>) -> Option<Needs> {
        let replay = match &mut self.state {
            State::Unread(..) | State::Woken(..) if self.store_verdict.is_some() => return None,
            State::Unread(..) | State::Woken(..) => return Some(Needs::default()),
            State::Job(steps) => {
                replies::send(cx, self.process, tickets, steps.replies.drain(..));
                return Some(Needs { write: steps.take_write(&self.claim), ..Needs::default() });
            }
            State::Instance(replay) => replay,
        };
        let now = self.clock.at(cx.now);
        replay.advance(now);
        if replay.is_idle() {
            if !replay.is_worth_keeping() {
                replay.exit(Exit::Halt(replay.waiting()));
                replay.advance(now);
            } else if !self.is_reading {
                self.is_to_be_kept = true;
            }
        }
        replies::send(cx, self.process, tickets, replay.replies());
        if self.is_to_be_kept {
            return None;
        }

        let save_at = replay.save_due();
        let read_at = if self.is_reading { None } else { replay.inbox_read_due() };
        let timer = [save_at, read_at].into_iter().flatten().filter(|at| *at > now).min();
        let mut write = None;
        if save_at.is_some_and(|at| at <= now) {
            write = Some(Write::Save(self.claim.clone(), take_save(cx, replay, self.has_used_attempts)));
        }
        Some(Needs {
            write,
            reads_inbox: read_at.is_some_and(|at| at <= now),
            timer: timer.map(|at| self.clock.instant(at)),
        })
    }

    fn fail(&mut self, verdict: Verdict) {
        self.store_verdict.get_or_insert(verdict);
        match &mut self.state {
            State::Instance(replay) => replay.exit(Exit::Again),
            State::Job(steps) => steps.stop(),
            State::Unread(..) | State::Woken(..) => {}
        }
    }
}

impl State {
    fn with_journal(self, cx: &mut EngineContext, process: ProcessId, journal: Journal) -> Self {
        match self {
            Self::Unread(rules, run) => {
                let run = protocol::Run { key: Some(journal.key.clone()), ..*run };
                cx.output(Output::Send(process, ToPlugin::Run(run)));
                Self::Instance(Replay::new(rules, journal).into())
            }
            Self::Woken(rules, KeptRun { mut replay, is_saved, .. }) => {
                replay.resume(rules, journal, is_saved);
                Self::Instance(replay)
            }
            Self::Instance(mut replay) => {
                replay.read_messages(journal);
                Self::Instance(replay)
            }
            Self::Job(mut steps) => {
                steps.read(journal);
                Self::Job(steps)
            }
        }
    }
}

fn verdict_on(error: &Error) -> Verdict {
    if error.is_missing_key() {
        Verdict::Later(KEY_WAIT)
    } else if error.is_transient() || error.kind() == ErrorKind::NotFound {
        Verdict::Interrupted
    } else {
        Verdict::Failed { error: error.to_string(), permanent: false, crashed: false }
    }
}

/// A save that has a success gives the job back the attempts that it has used.
fn take_save(cx: &mut EngineContext, replay: &mut Replay, has_used_attempts: bool) -> Box<Save> {
    let mut save = Box::new(replay.take_save(cx.random_id()));
    save.resets_attempts = has_used_attempts && save.is_progress();
    save
}

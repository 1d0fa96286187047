//! Durable functions: the journal of each run that has steps, between its plugin and the store.
//!
//! [`Replay`] has all the rules for an instance, and `JobSteps` those for a plain job. This carries their answers to the
//! plugins and their saves to the completer, reads for all of them in one request, and keeps their timers.

mod history;
mod inbox;
mod job_steps;
mod replay;
mod requests;
mod resting;
#[cfg(test)]
mod tests;
mod tickets;
mod unsaved;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque, btree_map::Entry},
    sync::Arc,
    time::Instant,
};

use workrole_plugin::{
    __private::protocol::{
        self, How, Refusal, RunId, ToPlugin,
        journal::{Answer, Ask, Is},
    },
    JobId,
};

use super::types::{Asker, Clock, Cx, Event, Output, ProcessId, Purpose, Then, Verdict};
use crate::{
    Error, ErrorKind, Result,
    plugins::Spec,
    store::{
        history::{Halt, Journal, Query, Save, Wants},
        types::{Claim, Claimed, KEY_WAIT, Request, Write},
    },
};
use job_steps::JobSteps;
pub(crate) use replay::{Exit, Replay, Reply, Rules};
use resting::{Rest, Resting};
pub(crate) use tickets::Tickets;

/// Of one request to the store.
const MOST_QUERIES: usize = 1000;

#[derive(Default)]
pub(super) struct Journals {
    sessions: BTreeMap<RunId, Session>,
    resting: Resting,
    /// The runs that have had news since their last turn.
    stirred: BTreeSet<RunId>,
    timers: BTreeSet<(Instant, RunId)>,
    /// The runs that want to read, and those for which a request is under way.
    readers: VecDeque<RunId>,
    reading: Vec<RunId>,
    /// So many of `readers` go one by one, since one of them has made a request fail.
    suspects: usize,
    /// How many saves of each job are under way. A new run of it must not read before they have ended.
    saving: BTreeMap<JobId, usize>,
    tickets: Option<Tickets>,
}

struct Session {
    process: ProcessId,
    claim: Claim,
    spec: Arc<Spec>,
    state: State,
    /// The store's clock, as its last read has shown it.
    clock: Clock,
    timer: Option<Instant>,
    is_reading: bool,
    /// Since when it has been waiting for the store.
    asked: Option<Instant>,
    has_used_attempts: bool,
    /// It waits, and its function is to be kept.
    rests: bool,
    /// How its function has ended, if that was by itself, and whose error it has returned.
    returned: Option<(How, Option<String>)>,
    /// The store has failed it, so its own end says nothing.
    verdict: Option<Verdict>,
}

enum State {
    /// The plugin does not know of the run yet.
    Unread(Rules, Box<protocol::Run>),
    /// Its function stands where an earlier run has left it.
    Woken(Rules, Rest),
    Instance(Box<Replay>),
    Job(Box<JobSteps>),
}

impl Session {
    fn new(cx: &Cx, process: ProcessId, job: &Claimed, spec: &Arc<Spec>, state: State) -> Self {
        Self {
            process,
            claim: job.claim.clone(),
            spec: spec.clone(),
            state,
            clock: cx.clock,
            timer: None,
            is_reading: false,
            asked: None,
            has_used_attempts: job.attempts > 0,
            rests: false,
            returned: None,
            verdict: None,
        }
    }

    fn query(&self) -> Query {
        let wants = match &self.state {
            State::Unread(..) => Wants::Instance,
            State::Woken(_, rest) => Wants::Since(rest.replay.version()),
            State::Instance(replay) => Wants::Messages(replay.version().received),
            State::Job(_) => Wants::Steps,
        };
        Query { job: self.claim.id, wants }
    }
}

impl Journals {
    pub fn new(tickets: Option<Tickets>) -> Self {
        Self { tickets, ..Self::default() }
    }

    /// Where the job's function is kept, if it is.
    pub fn resting_in(&self, job: JobId) -> Option<ProcessId> {
        self.resting.get(job).map(|rest| rest.process)
    }

    /// The number of the run whose function the job goes on with, if that is in this process and still its work's code.
    pub fn resting_run(&mut self, cx: &mut Cx, job: JobId, process: ProcessId, spec: &Arc<Spec>) -> Option<RunId> {
        let rest = self.resting.get(job)?;
        if rest.process == process && Arc::ptr_eq(&rest.spec, spec) {
            return Some(rest.run);
        }
        drop_rest(cx, self.resting.take(job)?);
        None
    }

    /// Takes the run of an instance, whose message it sends once the instance is read.
    pub fn begin(&mut self, cx: &mut Cx, process: ProcessId, job: &Claimed, spec: &Arc<Spec>, run: protocol::Run) {
        let rules = Rules {
            job: job.claim.id,
            token: job.claim.token,
            attempts: spec.info.attempts,
            backoff: spec.info.backoff_ms,
            meta: job.meta.clone(),
            seed: cx.random_id() as u64,
            is_check: false,
        };
        let id = run.id;
        let state = match self.resting.take(job.claim.id) {
            Some(rest) if rest.run == id => State::Woken(rules, rest),
            Some(rest) => {
                drop_rest(cx, rest);
                State::Unread(rules, run.into())
            }
            None => State::Unread(rules, run.into()),
        };
        self.sessions.insert(id, Session::new(cx, process, job, spec, state));
        self.read_soon(cx, id);
    }

    fn read_soon(&mut self, cx: &Cx, id: RunId) {
        if let Some(session) = self.sessions.get_mut(&id).filter(|session| !session.is_reading) {
            session.is_reading = true;
            session.asked.get_or_insert(cx.now);
            self.readers.push_back(id);
        }
    }

    pub fn ask(
        &mut self,
        cx: &mut Cx,
        asker: Asker,
        job: &Claimed,
        spec: &Arc<Spec>,
        ask: Ask,
        is_cancelled: bool,
    ) -> Result<()> {
        if ask.transaction == Some(true) && self.tickets.is_none() {
            return Err(Error::invalid(
                "a step in a transaction needs a store on PostgreSQL, in the application's database",
            ));
        }
        if let Entry::Vacant(entry) = self.sessions.entry(asker.run) {
            let mut steps = Box::<JobSteps>::default();
            steps.is_cancelled = is_cancelled;
            entry.insert(Session::new(cx, asker.process, job, spec, State::Job(steps)));
            self.read_soon(cx, asker.run);
        }
        let Some(session) = self.sessions.get_mut(&asker.run) else { return Ok(()) };
        match &mut session.state {
            State::Instance(replay) => {
                replay.set_clock(session.clock.at(cx.now));
                replay.ask(asker.ask, ask);
            }
            State::Job(steps) => steps.ask(asker.ask, ask, &session.claim),
            State::Unread(..) | State::Woken(..) => stop(cx, asker),
        }
        self.stirred.insert(asker.run);
        Ok(())
    }

    /// False if the plugin does not know of the run, and so will not end it.
    pub fn cancel(&mut self, id: RunId) -> bool {
        let Some(session) = self.sessions.get_mut(&id) else { return true };
        match &mut session.state {
            State::Unread(..) | State::Woken(..) => return false,
            State::Instance(replay) => replay.cancel(),
            State::Job(steps) => steps.is_cancelled = true,
        }
        self.stirred.insert(id);
        true
    }

    /// The step of a workflow whose code is asking.
    pub fn running_step(&self, id: RunId, branch: Option<u32>) -> Option<String> {
        let State::Instance(replay) = &self.sessions.get(&id)?.state else { return None };
        replay.running_step(branch)
    }

    pub fn waits_for_store_since(&self, id: RunId) -> Option<Instant> {
        self.sessions.get(&id)?.asked
    }

    pub fn read(&mut self, cx: &mut Cx, answer: Result<Vec<Option<Journal>>>) {
        let ids = std::mem::take(&mut self.reading);
        match answer {
            Ok(journals) => ids.into_iter().zip(journals).for_each(|(id, journal)| self.read_one(cx, id, Ok(journal))),
            Err(error) if ids.len() > 1 && !error.is_transient() => {
                self.suspects = ids.len();
                ids.into_iter().rev().for_each(|id| self.readers.push_front(id));
            }
            Err(error) => ids.into_iter().for_each(|id| self.read_one(cx, id, Err(error.clone()))),
        }
    }

    fn read_one(&mut self, cx: &mut Cx, id: RunId, answer: Result<Option<Journal>>) {
        let Some(mut session) = self.sessions.remove(&id) else { return };
        session.is_reading = false;
        session.asked = None;
        match answer {
            Ok(Some(journal)) => {
                session.clock = Clock(journal.now, cx.now);
                session.state = open(cx, session.process, session.state, journal);
            }
            Ok(None) => {
                let error =
                    format!("{:?} is a workflow and takes no jobs or calls; use `workflow start`", session.spec.name);
                session.fail(Verdict::Failed { error, permanent: true, crashed: false });
            }
            Err(error) => session.fail(verdict_on(&error)),
        }
        self.sessions.insert(id, session);
        self.stirred.insert(id);
    }

    /// The store's answer to a save.
    pub fn written(&mut self, job: JobId, id: RunId, answer: Result<()>) {
        self.saving.entry(job).and_modify(|saves| *saves -= 1);
        self.saving.extract_if(job..=job, |_, saves| *saves == 0).for_each(drop);
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.asked = None;
        match (&mut session.state, answer) {
            (State::Instance(replay), Ok(())) => replay.saved(),
            (State::Job(steps), Ok(())) => steps.saved(),
            (State::Instance(replay), Err(error)) => replay.refused(match error.kind() {
                // An answer has come meanwhile, which the next run will see, or the claim is void.
                ErrorKind::Conflict | ErrorKind::NotFound => Exit::Again,
                _ => Exit::Failed(error.to_string()),
            }),
            (State::Job(_), Err(error)) => session.fail(verdict_on(&error)),
            (State::Unread(..) | State::Woken(..), _) => {}
        }
        self.stirred.insert(id);
    }

    /// The store has the save with which a run of this job has ended.
    pub fn halted(&mut self, job: JobId, save: i64) {
        self.resting.confirm(job, save);
    }

    /// Gives the runs that end without a word from their plugins.
    pub fn advance(&mut self, cx: &mut Cx) -> Vec<RunId> {
        while let Some(&(at, id)) = self.timers.first()
            && cx.due(at)
        {
            self.timers.remove(&(at, id));
            self.stirred.insert(id);
        }
        let mut ended = Vec::new();
        while let Some(id) = self.stirred.pop_first() {
            if self.take_turn(cx, id) {
                ended.push(id);
            }
        }
        // One that was just set needs a pass too.
        if let Some(&(at, _)) = self.timers.first() {
            cx.due(at);
        }
        while let Some(rest) = self.resting.take_spent(cx) {
            drop_rest(cx, rest);
        }
        ended
    }

    /// Says whether the run is over.
    fn take_turn(&mut self, cx: &mut Cx, id: RunId) -> bool {
        let Some(session) = self.sessions.get_mut(&id) else { return false };
        let (job, now) = (session.claim.id, session.clock.at(cx.now));
        let complete = |(ask, answer): Reply| match (answer, &self.tickets) {
            (Ok(answer), Some(tickets)) => (ask, tickets.complete(answer).map_err(|error| error.to_string())),
            (answer, _) => (ask, answer),
        };
        let mut looks = false;
        let write = match &mut session.state {
            State::Unread(..) | State::Woken(..) => return session.verdict.is_some(),
            State::Job(steps) => {
                send(cx, session.process, steps.replies.drain(..).map(complete));
                steps.unsaved.take().map(|(step, result)| Write::Step(session.claim.clone(), step, result))
            }
            State::Instance(replay) => {
                replay.advance(now);
                let is_idle = replay.is_idle();
                if is_idle && !replay.is_worth_keeping() {
                    replay.exit(Exit::Halt(replay.waiting()));
                    replay.advance(now);
                } else if is_idle && !session.is_reading {
                    session.rests = true;
                }
                send(cx, session.process, replay.replies().map(complete));
                if session.rests {
                    return true;
                }
                let (save_at, look_at) = (replay.save_due(), replay.look_due().filter(|_| !session.is_reading));
                looks = look_at.is_some_and(|at| at <= now);
                let timer = save_at.into_iter().chain(look_at).filter(|at| *at > now).min();
                let timer = timer.map(|at| session.clock.instant(at));
                if let Some(old) = std::mem::replace(&mut session.timer, timer) {
                    self.timers.remove(&(old, id));
                }
                self.timers.extend(timer.map(|at| (at, id)));
                let save = save_at.filter(|at| *at <= now).map(|_| take_save(cx, replay, session.has_used_attempts));
                save.map(|save| Write::Save(session.claim.clone(), save))
            }
        };
        if let Some(write) = write {
            session.asked.get_or_insert(cx.now);
            self.save(cx, job, id, write);
        }
        if looks {
            self.read_soon(cx, id);
        }
        false
    }

    fn save(&mut self, cx: &mut Cx, job: JobId, run: RunId, write: Write) {
        *self.saving.entry(job).or_default() += 1;
        cx.emit(Event::Write(write, Then::Saved(job, run)));
    }

    /// Reads for all the runs that have come to want it since the last time.
    pub fn send_reads(&mut self, cx: &mut Cx) {
        if !self.reading.is_empty() || self.readers.is_empty() {
            return;
        }
        let (mut queries, mut jobs, mut later) = (Vec::new(), BTreeSet::new(), Vec::new());
        let most = if self.suspects > 0 { 1 } else { MOST_QUERIES };
        self.suspects = self.suspects.saturating_sub(1);
        while queries.len() < most
            && let Some(id) = self.readers.pop_front()
        {
            let Some(query) = self.sessions.get(&id).filter(|it| it.is_reading).map(Session::query) else { continue };
            let is_behind = self.saving.contains_key(&query.job) && !matches!(query.wants, Wants::Messages(_));
            if is_behind || !jobs.insert(query.job) {
                later.push(id);
                continue;
            }
            self.reading.push(id);
            queries.push(query);
        }
        self.readers.extend(later);
        if !queries.is_empty() {
            cx.emit(Event::Request(Purpose::Journals, Request::Journals(queries)));
        }
    }

    /// The plugin's function has ended, and not because it was cancelled.
    pub fn returned(&mut self, id: RunId, how: How, step: Option<String>) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.returned = Some((how, step));
        }
    }

    /// The run is over. Gives its real verdict, and whether it has saved a success, which gives its job the attempts back.
    pub fn end(&mut self, cx: &mut Cx, id: RunId, verdict: Verdict) -> (Verdict, bool) {
        let Some(session) = self.sessions.remove(&id) else { return (verdict, false) };
        let Session { process, claim, spec, state, timer, has_used_attempts, rests, returned, verdict: own, .. } =
            session;
        if let Some(at) = timer {
            self.timers.remove(&(at, id));
        }
        let mut replay = match state {
            State::Instance(replay) => replay,
            State::Job(mut steps) => {
                if let Some((step, result)) = steps.unsaved.take() {
                    self.save(cx, claim.id, id, Write::Step(claim.clone(), step, result));
                }
                send(cx, process, steps.replies.drain(..));
                return (own.unwrap_or(verdict), false);
            }
            State::Woken(_, rest) => {
                drop_rest(cx, rest);
                return (own.unwrap_or(verdict), false);
            }
            State::Unread(..) => return (own.unwrap_or(verdict), false),
        };
        if rests {
            let (halt, save) = (replay.waiting(), take_save(cx, &mut replay, false));
            let rest = Rest { run: id, process, spec, replay, is_saved: false };
            if let Some(replaced) = self.resting.add(cx.now, claim.id, rest) {
                drop_rest(cx, replaced);
            }
            return (Verdict::Halted(save, halt), false);
        }
        let verdict = note_return(&mut replay, verdict, returned);
        let exit = replay.take_exit();
        // The requests that are still open must not keep their threads or tasks for ever.
        replay.exit(Exit::Again);
        replay.advance(0);
        send(cx, process, replay.replies());
        let failed = |error| Verdict::Failed { error, permanent: false, crashed: false };
        let verdict = match (own, exit) {
            (Some(own), _) => own,
            (_, Some(Exit::Halt(mut halt))) => {
                if let Halt::Parked(parked) = &mut halt {
                    parked.host = cx.owner;
                }
                return (Verdict::Halted(take_save(cx, &mut replay, false), halt), false);
            }
            (_, Some(Exit::Failed(error))) => failed(error),
            (_, Some(Exit::Again)) => Verdict::Later(0),
            (_, Some(Exit::Unavailable(error))) => Verdict::Unavailable(error),
            (_, Some(Exit::Fatal(error))) => {
                cx.emit(Event::Fail(format!("the work {:?} reported a fatal error: {error}", spec.name)));
                failed(error)
            }
            (_, None) => verdict,
        };
        let mut has_progressed = replay.has_progressed();
        if replay.has_unsaved() {
            let save = take_save(cx, &mut replay, has_used_attempts);
            has_progressed |= save.is_progress();
            self.save(cx, claim.id, id, Write::Save(claim, save));
        }
        (verdict, has_progressed)
    }

    /// Drops the functions that are kept in these processes.
    pub fn drop_resting(&mut self, cx: &mut Cx, is_hit: impl Fn(ProcessId) -> bool) {
        for rest in self.resting.take_where(|rest| is_hit(rest.process)) {
            drop_rest(cx, rest);
        }
    }
}

impl Session {
    fn fail(&mut self, verdict: Verdict) {
        self.verdict.get_or_insert(verdict);
        match &mut self.state {
            State::Instance(replay) => replay.exit(Exit::Again),
            State::Job(steps) => steps.stop(),
            State::Unread(..) | State::Woken(..) => {}
        }
    }
}

/// What a session becomes with what it has read.
fn open(cx: &mut Cx, process: ProcessId, state: State, journal: Journal) -> State {
    match state {
        State::Unread(rules, run) => {
            cx.output(Output::Send(process, ToPlugin::Run(protocol::Run { key: Some(journal.key.clone()), ..*run })));
            State::Instance(Replay::new(rules, journal).into())
        }
        State::Woken(rules, Rest { mut replay, is_saved, .. }) => {
            replay.resume(rules, journal, is_saved);
            State::Instance(replay)
        }
        State::Instance(mut replay) => {
            replay.read_messages(journal);
            State::Instance(replay)
        }
        State::Job(mut steps) => {
            steps.read(journal);
            State::Job(steps)
        }
    }
}

/// A function's own result or error ends its instance. Gives the verdict for the case that it does not.
fn note_return(replay: &mut Replay, verdict: Verdict, returned: Option<(How, Option<String>)>) -> Verdict {
    let (halt, is_retryable) = match (verdict, returned) {
        (Verdict::Done { effects: Some(_), .. }, _) => {
            let error = "a workflow has no one outcome to attach to; use `flow.enqueue` or a step".into();
            (Halt::Failed { error, step: None }, false)
        }
        (Verdict::Done { result, .. }, _) => (Halt::Done(result), false),
        (Verdict::Failed { error, permanent, .. }, Some((How::Done | How::Failed | How::Permanent, step))) => {
            (Halt::Failed { error, step }, !permanent)
        }
        (verdict, _) => return verdict,
    };
    replay.returned(halt, is_retryable);
    Verdict::Interrupted
}

fn verdict_on(error: &Error) -> Verdict {
    if error.is_missing_key() {
        return Verdict::Later(KEY_WAIT);
    }
    match error.is_transient() || error.kind() == ErrorKind::NotFound {
        true => Verdict::Interrupted,
        false => Verdict::Failed { error: error.to_string(), permanent: false, crashed: false },
    }
}

fn take_save(cx: &mut Cx, replay: &mut Replay, has_used_attempts: bool) -> Box<Save> {
    let mut save = Box::new(replay.take_save(cx.random_id()));
    save.resets_attempts = has_used_attempts && save.is_progress();
    save
}

fn drop_rest(cx: &mut Cx, Rest { process, mut replay, .. }: Rest) {
    replay.exit(Exit::Again);
    replay.advance(0);
    send(cx, process, replay.replies());
}

/// For a request of a run that is over.
pub(super) fn stop(cx: &mut Cx, asker: Asker) {
    send(cx, asker.process, std::iter::once((asker.ask, Ok(Answer::of(Is::Stop)))));
}

fn send(cx: &mut Cx, process: ProcessId, replies: impl Iterator<Item = Reply>) {
    cx.outputs.extend(replies.map(|reply| Output::Send(process, message(reply))));
}

pub(crate) fn message((ask, answer): Reply) -> ToPlugin {
    let json = answer.and_then(|answer| serde_json::value::to_raw_value(&answer).map_err(|error| error.to_string()));
    ToPlugin::Answer { ask, answer: json.map_err(|message| Refusal { message, conflict: false }) }
}

//! Durable functions: the journal of each run that has steps, between its plugin and the store.
//!
//! [`Replay`] has all the rules for an instance, and `JobSteps` those for a plain job. A `Session` joins either to one
//! run. This routes to the sessions, keeps their timers, and passes their reads and saves on to the store.

mod history;
mod inbox;
mod job_steps;
mod kept;
mod reads;
mod replay;
mod replies;
mod requests;
mod session;
#[cfg(test)]
mod tests;
mod tickets;
mod unsaved;

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
    time::Instant,
};

use workrole_plugin::{
    __private::protocol::{self, How, RunId, journal::Ask},
    JobId,
};

use super::types::{Asker, EngineContext, Event, ProcessId, Purpose, Verdict, Waiter};
use crate::{
    Error, Result,
    plugins::Spec,
    store::{
        history::Journal,
        types::{Claimed, Request, Write},
    },
};
use job_steps::JobSteps;
use kept::KeptRuns;
use reads::Reads;
pub(crate) use replay::{Exit, Replay, Rules};
pub(super) use replies::stop;
use session::{Returned, Session, State};
pub(crate) use tickets::Tickets;

/// How a run has really ended, which its journal may know better than its plugin.
pub(super) struct JournalVerdict {
    pub verdict: Verdict,
    /// It has saved a success, which gives its job the attempts back.
    pub has_progressed: bool,
}

#[derive(Default)]
pub(super) struct Journals {
    sessions: BTreeMap<RunId, Session>,
    kept: KeptRuns,
    /// The runs to which something has happened since they were last advanced.
    changed: BTreeSet<RunId>,
    timers: BTreeSet<(Instant, RunId)>,
    reads: Reads,
    tickets: Option<Tickets>,
}

impl Journals {
    pub fn new(tickets: Option<Tickets>) -> Self {
        Self { tickets, ..Self::default() }
    }

    /// Where the job's function is kept, if it is.
    pub fn kept_in(&self, job: JobId) -> Option<ProcessId> {
        self.kept.get(job).map(|kept| kept.process)
    }

    /// The number of the run whose function the job goes on with, if that is in this process and still its work's code.
    pub fn kept_run(
        &mut self,
        cx: &mut EngineContext,
        job: JobId,
        process: ProcessId,
        spec: &Arc<Spec>,
    ) -> Option<RunId> {
        let kept = self.kept.get(job)?;
        if kept.process == process && Arc::ptr_eq(&kept.spec, spec) {
            return Some(kept.run);
        }
        self.kept.take(job)?.stop(cx);
        None
    }

    /// Takes the run of an instance, whose message it sends once the instance is read.
    pub fn begin(
        &mut self,
        cx: &mut EngineContext,
        process: ProcessId,
        job: &Claimed,
        spec: &Arc<Spec>,
        run: protocol::Run,
    ) {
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
        let state = match self.kept.take(job.claim.id) {
            Some(kept) if kept.run == id => State::Woken(rules, kept),
            Some(kept) => {
                kept.stop(cx);
                State::Unread(rules, run.into())
            }
            None => State::Unread(rules, run.into()),
        };
        self.sessions.insert(id, Session::new(cx, process, job, spec, state));
        self.read_soon(cx, id);
    }

    fn read_soon(&mut self, cx: &EngineContext, id: RunId) {
        if let Some(session) = self.sessions.get_mut(&id)
            && !session.is_reading
        {
            session.is_reading = true;
            session.waits_for_store_since.get_or_insert(cx.now);
            self.reads.add(id);
        }
    }

    pub fn ask(
        &mut self,
        cx: &mut EngineContext,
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
        if let Some(session) = self.sessions.get_mut(&asker.run) {
            session.ask(cx, asker, ask);
            self.changed.insert(asker.run);
        }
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
        self.changed.insert(id);
        true
    }

    /// The step of a workflow whose code is asking.
    pub fn running_step(&self, id: RunId, branch: Option<u32>) -> Option<String> {
        let State::Instance(replay) = &self.sessions.get(&id)?.state else { return None };
        replay.running_step(branch)
    }

    pub fn waits_for_store_since(&self, id: RunId) -> Option<Instant> {
        self.sessions.get(&id)?.waits_for_store_since
    }

    /// The store's answer to a request for journals.
    pub fn read(&mut self, cx: &mut EngineContext, answer: Result<Vec<Option<Journal>>>) {
        let ids = self.reads.take_in_flight();
        match answer {
            Ok(journals) => {
                for (id, journal) in ids.into_iter().zip(journals) {
                    self.read_one(cx, id, Ok(journal));
                }
            }
            Err(error) if ids.len() > 1 && !error.is_transient() => self.reads.retry_one_by_one(ids),
            Err(error) => {
                for id in ids {
                    self.read_one(cx, id, Err(error.clone()));
                }
            }
        }
    }

    fn read_one(&mut self, cx: &mut EngineContext, id: RunId, answer: Result<Option<Journal>>) {
        let Some(session) = self.sessions.remove(&id) else { return };
        self.sessions.insert(id, session.read(cx, answer));
        self.changed.insert(id);
    }

    /// The store's answer to a save.
    pub fn written(&mut self, job: JobId, id: RunId, answer: Result<()>) {
        self.reads.save_ended(job);
        if let Some(session) = self.sessions.get_mut(&id) {
            session.written(answer);
            self.changed.insert(id);
        }
    }

    /// The store has the save with which a run of this job has ended.
    pub fn halted(&mut self, job: JobId, save: i64) {
        self.kept.confirm(job, save);
    }

    /// Gives the runs that end without a word from their plugins.
    pub fn advance(&mut self, cx: &mut EngineContext) -> Vec<RunId> {
        while let Some(&(at, id)) = self.timers.first()
            && cx.due(at)
        {
            self.timers.remove(&(at, id));
            self.changed.insert(id);
        }
        let mut ended = Vec::new();
        while let Some(id) = self.changed.pop_first() {
            if self.advance_one(cx, id) {
                ended.push(id);
            }
        }
        // So that the loop also wakes for a timer that was just set.
        if let Some(&(at, _)) = self.timers.first() {
            cx.due(at);
        }
        while let Some(kept) = self.kept.take_expired(cx) {
            kept.stop(cx);
        }
        ended
    }

    /// Says whether the run is over.
    fn advance_one(&mut self, cx: &mut EngineContext, id: RunId) -> bool {
        let Some(session) = self.sessions.get_mut(&id) else { return false };
        let Some(needs) = session.advance(cx, self.tickets.as_ref()) else { return true };
        if let Some(at) = session.timer {
            self.timers.remove(&(at, id));
        }
        session.timer = needs.timer;
        if let Some(at) = needs.timer {
            self.timers.insert((at, id));
        }
        if let Some(write) = needs.write {
            session.waits_for_store_since.get_or_insert(cx.now);
            let job = session.claim.id;
            self.save(cx, job, id, write);
        }
        if needs.reads_inbox {
            self.read_soon(cx, id);
        }
        false
    }

    fn save(&mut self, cx: &mut EngineContext, job: JobId, run: RunId, write: Write) {
        self.reads.save_began(job);
        cx.emit(Event::Write(write, Waiter::Saved(job, run)));
    }

    /// Reads for all the runs that have come to want it since the last time.
    pub fn send_reads(&mut self, cx: &mut EngineContext) {
        let query_of = |id| self.sessions.get(&id).filter(|session| session.is_reading).map(Session::query);
        let queries = self.reads.next_request(query_of);
        if !queries.is_empty() {
            cx.emit(Event::Request(Purpose::Journals, Request::Journals(queries)));
        }
    }

    /// The plugin's function has ended, and not because it was cancelled.
    pub fn returned(&mut self, id: RunId, how: How, step: Option<String>) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.returned = Some(Returned { how, step });
        }
    }

    /// The run is over.
    pub fn end(&mut self, cx: &mut EngineContext, id: RunId, verdict: Verdict) -> JournalVerdict {
        let Some(session) = self.sessions.remove(&id) else { return JournalVerdict { verdict, has_progressed: false } };
        if let Some(at) = session.timer {
            self.timers.remove(&(at, id));
        }
        let job = session.claim.id;
        let ending = session.end(cx, id, self.tickets.as_ref(), verdict);
        if let Some(write) = ending.write {
            self.save(cx, job, id, write);
        }
        if let Some(kept) = ending.kept
            && let Some(replaced) = self.kept.add(cx.now, job, kept)
        {
            replaced.stop(cx);
        }
        JournalVerdict { verdict: ending.verdict, has_progressed: ending.has_progressed }
    }

    /// Drops the functions that are kept in these processes.
    pub fn drop_kept(&mut self, cx: &mut EngineContext, is_affected: impl Fn(ProcessId) -> bool) {
        for kept in self.kept.take_where(|kept| is_affected(kept.process)) {
            kept.stop(cx);
        }
    }
}

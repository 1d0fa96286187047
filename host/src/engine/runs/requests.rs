//! What runs ask of the host while they go on, and the answers.

use workrole_plugin::__private::{
    limits,
    protocol::{
        self, Effects, Json, Refusal, RunId, ToPlugin,
        journal::{Ask, Op},
    },
};

use super::{
    Runs, emitting,
    run::{Cause, Phase, prepare_effects},
};
use crate::{
    Error, ErrorKind, JobId, Result,
    config::redact,
    engine::{
        journal,
        types::{Asker, EngineContext, Event, Output, Purpose, Task, Waiter},
    },
    store::types::{Fence, Request, Write},
};

impl Runs {
    /// `index` is that of the job in a chunk that asks.
    pub(super) fn receive_request(
        &mut self,
        cx: &mut EngineContext,
        asker: Asker,
        index: Option<usize>,
        request: &Json,
    ) {
        if let Err(error) = self.serve(cx, asker, index, request) {
            answer(cx, asker, Err(error));
        }
    }

    fn serve(&mut self, cx: &mut EngineContext, asker: Asker, index: Option<usize>, request: &Json) -> Result<()> {
        let request = parse(request)?;
        let Some(run) = self.all.get_mut(&asker.run) else {
            if matches!(request, protocol::Request::Journal(_)) {
                journal::stop(cx, asker);
                return Ok(());
            }
            return Err(Error::invalid("this context's run has ended"));
        };
        let fence = run.fence_of(run.job(index));
        let event = match request {
            protocol::Request::Commit(mut effects) => {
                prepare_effects(run.job(index), &mut effects).map_err(Error::invalid)?;
                commit(cx, fence, effects, Waiter::Answer(asker))
            }
            protocol::Request::Dead { job, error } => {
                let mut effects = Effects { jobs: vec![job], ..Effects::default() };
                prepare_effects(run.job(index), &mut effects).map_err(Error::invalid)?;
                effects.jobs[0].options_mut().dead = Some(limits::storable(&redact(&error)));
                commit(cx, fence, effects, Waiter::Answer(asker))
            }
            protocol::Request::Cancel(cancel) => {
                cancel.check().map_err(Error::invalid)?;
                commit(cx, fence, Effects { cancels: vec![cancel], ..Effects::default() }, Waiter::AnswerCancel(asker))
            }
            protocol::Request::Waiting { queue } => {
                limits::name(&queue).map_err(Error::invalid)?;
                Event::Request(Purpose::Run(asker), Request::Waiting(queue))
            }
            protocol::Request::Read { key } => {
                limits::key(&key).map_err(Error::invalid)?;
                Event::Request(Purpose::Run(asker), Request::Read(key))
            }
            protocol::Request::ReadLine {} => {
                run.is_debugged = true;
                cx.output(Output::ReadLine(asker));
                return Ok(());
            }
            protocol::Request::Call { job, timeout } => return self.open_call(cx, asker, index, job, timeout),
            protocol::Request::Emit { value } => return self.emit(cx, asker, index, None, value),
            protocol::Request::Journal(ask) => return self.ask_journal(cx, asker, index, *ask),
        };
        run.awaits_store_since.get_or_insert(cx.now);
        cx.emit(event);
        Ok(())
    }

    fn ask_journal(&mut self, cx: &mut EngineContext, asker: Asker, index: Option<usize>, ask: Ask) -> Result<()> {
        if ask.op == Op::Emit && self.journals.running_step(asker.run, ask.branch).is_some() {
            return self.emit(cx, asker, index, ask.branch, ask.value.unwrap_or_default());
        }
        let Some(run) = self.all.get(&asker.run) else { return Ok(()) };
        let job = match &run.start.task {
            Task::Job(job) if run.phase == Phase::Running => job,
            Task::Chunk(_) => {
                return Err(Error::invalid(
                    "a chunk cannot save steps, since its jobs are retried apart; enqueue a job for that",
                ));
            }
            _ => return Err(Error::invalid("only a job can save steps; keep what this work has done in state")),
        };
        // A job's step passes its error on to the job, and a workflow's does not.
        if run.is_workflow()
            && let (Some(hold), Some(delay)) = (ask.hold, &ask.delay)
        {
            run.hold(cx, hold, None, delay.millis().unwrap_or(0));
        }
        self.journals.ask(cx, asker, job, &run.start.spec, ask, run.cancellation.is_some())
    }

    /// For a job, or for the code of a workflow's step.
    fn emit(
        &mut self,
        cx: &mut EngineContext,
        asker: Asker,
        index: Option<usize>,
        branch: Option<u32>,
        value: Json,
    ) -> Result<()> {
        let Some(run) = self.all.get_mut(&asker.run) else { return Ok(()) };
        if index.is_none() && matches!(run.start.task, Task::Chunk(_)) {
            return Err(Error::invalid("a chunk has a stream for each job; emit on one of `ctx.jobs`"));
        }
        let (Some(job), Phase::Running) = (run.job(index), run.phase) else {
            return Err(Error::invalid("only a job has a stream; log the value, or keep it in state"));
        };
        let step = self.journals.running_step(asker.run, branch);
        if run.is_workflow() && step.is_none() {
            return Err(Error::invalid("between its steps a workflow emits through its journal; use `flow.emit`"));
        }
        if self.emitters.add(cx, asker, &job.claim, step, value)? {
            run.awaits_store_since.get_or_insert(cx.now);
        } else {
            answer(cx, asker, encode(Ok(emitting::taken())));
        }
        Ok(())
    }

    /// The store's answer to a value that the run waits for.
    pub fn emitted(&mut self, cx: &mut EngineContext, asker: Asker, job: JobId, written: Result<()>) {
        if written.is_err() {
            self.emitters.refused(asker.run, job);
        }
        self.answered(cx, asker, written.map(|()| emitting::taken()));
    }

    pub fn line_read(&mut self, cx: &mut EngineContext, asker: Asker, line: Result<String>) {
        if let Some(run) = self.all.get_mut(&asker.run) {
            run.is_debugged = line.is_ok();
        }
        answer(cx, asker, encode(line));
    }

    /// Passes on the store's answer.
    pub fn answered(&mut self, cx: &mut EngineContext, asker: Asker, reply: Result<impl serde::Serialize>) {
        if let Some(run) = self.all.get_mut(&asker.run) {
            run.awaits_store_since = None;
            run.host_at_fault |= reply.as_ref().is_err_and(Error::is_transient);
        }
        if reply.as_ref().is_err_and(Error::is_missing_key) {
            self.cancel_for_missing_key(cx, asker.run);
        }
        answer(cx, asker, encode(reply));
    }

    /// It gives up its slot and its job, which a host with the key can then run.
    pub(super) fn cancel_for_missing_key(&mut self, cx: &mut EngineContext, id: RunId) {
        let Some(run) = self.all.get_mut(&id) else { return };
        run.host_at_fault = true;
        run.lacks_key = true;
        self.cancel(cx, id, Cause::Host);
    }
}

fn parse(request: &Json) -> Result<protocol::Request> {
    // The parser's own words could quote a payload.
    serde_json::from_str(request.get()).map_err(|_| match protocol::bad_duration(request.get()) {
        Some(rule) => Error::invalid(rule),
        None => Error::invalid("this host cannot read the request; if the plugin is the newer, upgrade workrole"),
    })
}

fn commit(cx: &mut EngineContext, fence: Fence, effects: Effects, waiter: Waiter) -> Event {
    Event::Write(Write::Effects { id: cx.random_id(), fence, effects: effects.into(), once: None }, waiter)
}

fn encode(reply: Result<impl serde::Serialize>) -> Result<Json> {
    serde_json::value::to_raw_value(&reply?).map_err(Error::failed)
}

pub(super) fn answer(cx: &mut EngineContext, asker: Asker, answer: Result<Json>) {
    let refusal = |error: Error| Refusal { message: error.to_string(), conflict: error.kind() == ErrorKind::Conflict };
    cx.output(Output::Send(asker.process, ToPlugin::Answer { ask: asker.ask, answer: answer.map_err(refusal) }));
}

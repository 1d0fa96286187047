//! What a plugin says while a run goes on, and the answers.

use serde::Serialize;
use tokio::task::AbortHandle;
use workrole_plugin::__private::{
    limits,
    protocol::{self, Refusal, Request, RunId, ToHost, ToPlugin},
};

use super::{
    Engine,
    processes::ProcessId,
    runs::{Run, Task},
};
use crate::{
    Error, ErrorKind, Result,
    config::redact,
    store::{Tx, outcomes, state, workflows},
};

/// Bounds what one run can make the host hold.
const MOST_CALLS: usize = 10_000;

type Answer = Result<protocol::Json>;

/// A run's calls. While it has any, it holds no slot.
#[derive(Default)]
pub(super) struct Calls {
    /// By the number of the request, with the callee if it is a work of this host.
    open: std::collections::HashMap<u64, (Option<usize>, AbortHandle)>,
    /// Held until the run has a slot again.
    answered: Vec<(u64, Answer)>,
}

fn json(value: &impl Serialize) -> Answer {
    serde_json::value::to_raw_value(value).map_err(Error::failed)
}

impl Engine {
    pub(super) fn hear(&mut self, process: ProcessId, message: ToHost) {
        match message {
            ToHost::End(end) => self.ended(end),
            ToHost::Ask { id, ask, request } => {
                if let Err(error) = self.serve_request(id, ask, &request) {
                    self.answer(process, ask, Err(error));
                }
            }
            ToHost::Forget { id, ask } => self.call_ended(id, ask, None),
            ToHost::Progress { id, progress } => {
                if let Some((run, job)) = self.runs.get(&id).and_then(|run| run.work.zip(run.job())) {
                    let claim = self.claim_of(run, job);
                    self.turns.report(
                        claim,
                        protocol::Progress { message: limits::storable(&redact(&progress.message)), ..progress },
                    );
                }
            }
            _ => {}
        }
    }

    fn serve_request(&mut self, id: RunId, ask: u64, request: &protocol::Json) -> Result<()> {
        let run = self.runs.get_mut(&id).ok_or_else(|| Error::invalid("this context's run has ended"))?;
        let unknown = |_| Error::invalid("this host does not know the request; upgrade workrole");
        let (fence, process) = (run.fence, run.process);
        let op: Box<dyn Fn(&mut Tx) -> Answer + Send + Sync> =
            match serde_json::from_str(request.get()).map_err(unknown)? {
                Request::Call { job, timeout } => return self.call(id, ask, job, timeout),
                Request::Apply(effects) => {
                    effects.check().map_err(Error::invalid)?;
                    if let (Task::Job(job), Some(save)) = (&mut run.task, &effects.workflow) {
                        job.attempts = if save.is_progress() { 0 } else { job.attempts };
                    }
                    Box::new(move |tx| json(&outcomes::write(tx, fence, &effects)?))
                }
                Request::Read { key } => {
                    limits::key(&key).map_err(Error::invalid)?;
                    Box::new(move |tx| json(&state::read(tx, &key)?))
                }
                Request::Journal => {
                    let (job, spec) = (run.job().map_or(0, |job| job.id), run.spec.clone());
                    Box::new(move |tx| {
                        let instance = workflows::run_by(tx, job, &spec.name)?;
                        json(&workflows::journal(tx, instance, &spec.info)?)
                    })
                }
            };
        self.runs.entry(id).and_modify(|run| _ = run.asked.get_or_insert(self.now));
        // Repeating a write that may have happened could enqueue twice, so that is left to the job's next run.
        self.persist_unless(
            |error| error.kind() == ErrorKind::Uncertain,
            op,
            move |engine, answer| {
                if let Some(run) = engine.runs.get_mut(&id) {
                    run.asked = None;
                    run.excused |= answer.as_ref().is_err_and(Error::is_transient);
                }
                engine.answer(process, ask, answer);
            },
        );
        Ok(())
    }

    fn answer(&mut self, process: ProcessId, ask: u64, answer: Answer) {
        let refusal =
            |error: Error| Refusal { message: error.to_string(), conflict: error.kind() == ErrorKind::Conflict };
        self.send(process, &ToPlugin::Answer { ask, answer: answer.map_err(refusal) });
    }

    fn call(&mut self, id: RunId, ask: u64, mut job: protocol::Job, timeout: i64) -> Result<()> {
        let (run, callee, client) = (&self.runs[&id], self.works.find(&job.queue), self.client.clone());
        if run.calls.as_ref().is_some_and(|calls| calls.open.len() >= MOST_CALLS) {
            return Err(Error::invalid(format!("a run may have {MOST_CALLS} calls in flight; await some first")));
        }
        // Deeper calls go first, so that callers finish and do not pile up.
        job.priority = job.priority.max(run.job().map_or(0, |job| job.priority).saturating_add(1));
        let (fence, caller) = (run.fence, run.work);
        let reply = async move { client.call_for_run(job, timeout, fence).await.map(|reply| reply.0) };
        let handle = self.when(reply, move |engine, reply| engine.call_ended(id, ask, Some(reply)));
        self.count_call(caller, callee, 1);
        if let Some(run) = self.runs.get_mut(&id) {
            run.calls.get_or_insert_default().open.insert(ask, (callee, handle));
        }
        self.set_slot(id, false);
        Ok(())
    }

    fn count_call(&mut self, caller: Option<usize>, callee: Option<usize>, change: isize) {
        if let Some(index) = callee {
            let work = &mut self.works[index];
            work.awaited = work.awaited.saturating_add_signed(change);
            work.awaited_by_itself =
                work.awaited_by_itself.saturating_add_signed(if caller == callee { change } else { 0 });
        }
    }

    /// With no reply, the run has dropped the call and is going on.
    fn call_ended(&mut self, id: RunId, ask: u64, reply: Option<Answer>) {
        let stopping = self.life.is_stopping();
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Some(calls) = &mut run.calls else { return };
        let Some((callee, handle)) = calls.open.remove(&ask) else { return };
        handle.abort();
        let blameless = |error: &Error| error.is_transient() || (stopping && error.kind() == ErrorKind::Timeout);
        run.excused |= reply.as_ref().is_some_and(|reply| reply.as_ref().is_err_and(blameless));
        calls.answered.extend(reply.map(|reply| (ask, reply)));
        let caller = run.work;
        self.count_call(caller, callee, -1);
        self.slots.resuming.push_back(id);
    }

    /// A caller whose answer has come goes before any new run.
    pub(super) fn resume_callers(&mut self) {
        while self.free() > 0
            && let Some(id) = self.slots.resuming.pop_front()
        {
            let Some((process, Some(calls))) = self.runs.get_mut(&id).map(|run| (run.process, &mut run.calls)) else {
                continue;
            };
            let (answered, is_last) = (std::mem::take(&mut calls.answered), calls.open.is_empty());
            self.set_slot(id, is_last);
            answered.into_iter().for_each(|(ask, answer)| self.answer(process, ask, answer));
        }
    }

    fn set_slot(&mut self, id: RunId, has_slot: bool) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.task.is_run() && run.has_slot != has_slot) else {
            return;
        };
        run.has_slot = has_slot;
        let change = if has_slot { 1 } else { -1 };
        self.slots.taken = self.slots.taken.saturating_add_signed(change);
        if let Some(waiting) = run.work.map(|index| &mut self.works[index].waiting) {
            *waiting = waiting.saturating_add_signed(-change);
        }
    }

    /// Dropping a call withdraws its request.
    pub(super) fn drop_calls(&mut self, run: &mut Run) {
        for (callee, handle) in run.calls.take().into_iter().flat_map(|calls| calls.open.into_values()) {
            handle.abort();
            self.count_call(run.work, callee, -1);
        }
    }
}

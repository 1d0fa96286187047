//! All that plugins are doing: each run's phase, deadline and requests, and the verdict on its end.

mod chunks;
mod emitting;
mod endings;
mod failures;
mod log;
mod run;
mod sharing;
mod tails;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use workrole_plugin::__private::{
    limits,
    protocol::{self, End, How, Json, Progress, Refusal, RunId, ToHost, ToPlugin, journal::Op},
};

use super::{
    journal::{self, Journals},
    types::{Asker, Cx, Ended, Event, OVERDUE, Output, Place, ProcessId, Purpose, Start, Task, Then, Verdict, WorkId},
};
use crate::{
    Error, ErrorKind, JobId, Result,
    commands::Enqueue,
    config::redact,
    store::types::{Fence, Request, Write},
    traces::Traces,
};
use emitting::Emitters;
pub(super) use failures::failure_of;
use run::{Phase, Run, Stop, adopt};
use sharing::Sharing;
use tails::Tails;

/// Bounds what one run can make the host hold.
const MOST_CALLS: usize = 10_000;
/// Of the payloads of the runs that hold a slot. Past it, nothing starts.
const MOST_BYTES: usize = 512 << 20;
/// A run whose time ends when the store has kept it waiting for this long is not to blame.
const KEPT_WAITING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Runs {
    all: BTreeMap<RunId, Box<Run>>,
    /// How many of them are runs proper, how many of those hold a slot, and the size of these ones' payloads.
    running: usize,
    slots: usize,
    bytes: usize,
    /// The earliest deadline of any run, or an earlier time. So a job costs no timer.
    next_deadline: Option<Instant>,
    has_overdue: bool,
    /// Runs whose calls are answered, and that need a slot to go on.
    resuming: VecDeque<RunId>,
    /// The works in all but their libraries' first processes, and whether each one's constructor has finished.
    constructed: BTreeMap<(ProcessId, Option<WorkId>), bool>,
    sharing: Sharing,
    /// The polled works whose last run was killed for a neighbour.
    displaced: BTreeSet<WorkId>,
    tails: Tails,
    emitters: Emitters,
    /// A run with steps ends as its journal says.
    pub journals: Journals,
    /// Like the log, it only takes note, and waits for nothing.
    traces: Option<Traces>,
}

impl Runs {
    pub fn new(traces: Option<Traces>, tickets: Option<super::journal::Tickets>) -> Self {
        Self { traces, journals: Journals::new(tickets), ..Self::default() }
    }

    pub fn save_logs(&mut self, cx: &mut Cx) {
        self.tails.save_due(cx, |id| self.all.get(&id).map_or(&[], |run| run.start.task.jobs()));
    }

    pub fn advance_journals(&mut self, cx: &mut Cx) {
        for id in self.journals.advance(cx) {
            if let Some(run) = self.all.remove(&id) {
                self.finish(cx, id, run, Verdict::Interrupted);
            }
        }
    }

    pub fn running(&self) -> usize {
        self.running
    }

    pub fn slots(&self) -> usize {
        self.slots
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MOST_BYTES
    }

    /// Each with whether it holds a slot.
    pub fn iter(&self) -> impl Iterator<Item = (RunId, &Start, bool)> {
        self.all.iter().map(|(id, run)| (*id, &run.start, run.has_slot))
    }

    pub fn start(&mut self, cx: &mut Cx, start: Start, place: Result<Place, Option<String>>) {
        let numbers = if let Task::Chunk(jobs) = &start.task { 1 + jobs.len() } else { 1 };
        let (id, has_slot, now) = (cx.ids(numbers), start.task.is_run(), cx.now);
        let claim = start.task.job().map(|job| &job.claim);
        let fence = claim.map_or(Fence::Host(cx.owner), |claim| Fence::Job { id: claim.id, token: claim.token });
        let place = match place {
            Ok(place) => place,
            Err(why) => {
                let failed = |error| Verdict::Failed { error, permanent: false, crashed: false };
                let (verdict, had_slot) = (why.map_or(Verdict::Interrupted, failed), has_slot);
                return cx.emit(Event::Ended(Ended { id, start, process: None, fence, took: None, had_slot, verdict }));
            }
        };
        let phase = match start.task {
            Task::Prepare | Task::OneTime => Phase::Constructing,
            _ if place.is_first => Phase::Running,
            _ => match self.constructed.get(&(place.process, start.work)) {
                Some(true) => Phase::Running,
                Some(false) => Phase::Queued,
                None => {
                    self.constructed.insert((place.process, start.work), false);
                    Phase::Constructing
                }
            },
        };
        // A workflow's function that is kept goes on under the number that it has.
        let job = claim.filter(|_| phase == Phase::Running).map(|claim| claim.id);
        let id = job.and_then(|job| self.journals.resting_run(cx, job, place.process, &start.spec)).unwrap_or(id);
        (self.running, self.slots) = (self.running + usize::from(has_slot), self.slots + usize::from(has_slot));
        self.bytes += start.task.bytes();
        let (stop, host_at_fault, asked, calls) = (None, false, None, None);
        let run = Run {
            start,
            place,
            fence,
            phase,
            has_slot,
            started: now,
            deadline: now,
            stop,
            is_unwanted: false,
            stalled: None,
            outcome: None,
            host_at_fault,
            lacks_key: false,
            asked,
            is_debugged: false,
            calls,
            spans: Vec::new(),
        };
        self.enter(cx, id, Box::new(run), phase);
    }

    fn enter(&mut self, cx: &mut Cx, id: RunId, mut run: Box<Run>, phase: Phase) {
        run.phase = phase;
        if phase == Phase::Running && run.place.killable {
            self.sharing.enter(run.place.process);
        }
        if phase == Phase::Running && run.start.task.is_run() {
            log::started(&run.start);
            if let Some(job) = run.start.task.job() {
                self.tails.begin(id, job);
            }
            if let Some(traces) = &self.traces {
                run.spans = log::begin_spans(traces, &mut run.start);
            }
        }
        (run.started, run.deadline) = (cx.now, cx.now + run.limit());
        self.note_deadline(run.deadline);
        match (run.message(id), run.start.task.job()) {
            (Some(ToPlugin::Run(message)), Some(job)) if run.is_workflow() => {
                self.journals.begin(cx, run.place.process, job, &run.start.spec, message);
            }
            (message, _) => cx.outputs.extend(message.map(|message| Output::Send(run.place.process, message))),
        }
        self.all.insert(id, run);
    }

    fn select(&self, test: impl Fn(&Run) -> bool) -> Vec<RunId> {
        self.all.iter().filter(|(_, run)| test(run)).map(|(id, _)| *id).collect()
    }

    pub fn receive(&mut self, cx: &mut Cx, process: ProcessId, message: ToHost) {
        match message {
            ToHost::End(end) => self.ended(cx, process, end),
            ToHost::Ask { id, ask, request } => {
                let (run, place) = self.resolve(id);
                let asker = Asker { process, run, ask };
                self.serve(cx, asker, place, &request).unwrap_or_else(|error| answer(cx, asker, Err(error)));
            }
            ToHost::Forget { id, ask } => {
                self.call_ended(cx, Asker { process, run: self.resolve(id).0, ask }, None, false)
            }
            ToHost::Progress { id, progress } => {
                let (id, place) = self.resolve(id);
                let jobs = self.all.get(&id).map_or(&[][..], |run| run.start.task.jobs());
                let progress = Progress { message: limits::storable(&redact(&progress.message)), ..progress };
                for job in place.map_or(jobs, |place| &jobs[place..=place]) {
                    cx.emit(Event::Progress(job.claim.clone(), progress.clone()));
                }
            }
            ToHost::Cancelling { id, stalled } => {
                if let Some(run) = self.all.get_mut(&id) {
                    run.stalled = Some(Duration::from_millis(stalled));
                }
            }
            ToHost::Settled { id } => self.settled(cx, process, id),
            ToHost::Heard { id } => cx.emit(Event::Heard(id)),
            ToHost::Log(line) if line.chunk.is_none_or(|run| self.all.contains_key(&run)) => self.tails.add(cx, line),
            _ => {}
        }
    }

    fn ended(&mut self, cx: &mut Cx, process: ProcessId, mut end: End) {
        let id = end.id;
        let Some((_, run)) = self.all.extract_if(id..=id, |_, run| run.place.process == process).next() else { return };
        let lingers = end.lingers && end.how != How::Done && run.phase == Phase::Running && run.place.killable;
        let is_chunk = matches!(run.start.task, Task::Chunk(_)) && run.phase == Phase::Running;
        let error = if is_chunk { String::new() } else { run.hear(cx, &end, run.start.task.jobs()) };
        if run.is_workflow() {
            match run.stop {
                None => self.journals.returned(id, end.how, end.step.take()),
                // What the function makes of being stopped must not fail its instance.
                Some(_) if end.how != How::Done => end.how = How::Cancelled,
                Some(_) => {}
            }
        }
        let verdict =
            if is_chunk { run.verdict_of_chunk(cx, end) } else { run.verdict(run.start.task.job(), end, error) };
        if let (Task::Work, Some(work)) = (&run.start.task, run.start.work) {
            self.displaced.remove(&work);
        }
        if lingers {
            return self.linger(cx, id, run, verdict);
        }
        if run.phase == Phase::Running || !run.start.task.is_run() {
            let verdict = self.excuse(cx, &run, verdict, true);
            return self.finish(cx, id, run, verdict);
        }
        let (is_built, key) = (matches!(verdict, Verdict::Done { .. }), (process, run.start.work));
        if self.constructed.remove(&key).is_some() && is_built {
            self.constructed.insert(key, true);
        }
        let queued =
            self.select(|other| other.phase == Phase::Queued && (other.place.process, other.start.work) == key);
        match verdict {
            _ if is_built && run.stop.is_none() => self.enter(cx, id, run, Phase::Running),
            verdict => self.finish(cx, id, run, if is_built { Verdict::Interrupted } else { verdict }),
        }
        for id in queued {
            match self.all.remove(&id) {
                Some(run) if is_built => self.enter(cx, id, run, Phase::Running),
                Some(run) => self.finish(cx, id, run, Verdict::Interrupted),
                None => {}
            }
        }
    }

    /// Frees what the run held. It has left `all`.
    fn finish(&mut self, cx: &mut Cx, id: RunId, mut run: Box<Run>, verdict: Verdict) {
        self.emitters.end(id);
        let (verdict, has_progressed) = self.journals.end(cx, id, verdict);
        if let (true, Task::Job(job)) = (has_progressed, &mut run.start.task) {
            job.attempts = 0;
        }
        let verdict = run.conclude(verdict);
        run.report_failures(cx, id, &verdict);
        let Run { start, place: Place { process, .. }, fence, phase, has_slot, started, calls, spans, .. } = *run;
        for (ask, queue) in calls.into_iter().flat_map(|calls| calls.open) {
            cx.output(Output::Withdraw(Asker { process, run: id, ask }));
            cx.emit(Event::Calling(start.work, queue, false));
        }
        (self.running, self.slots) =
            (self.running - usize::from(start.task.is_run()), self.slots - usize::from(has_slot));
        self.bytes -= if has_slot { start.task.bytes() } else { 0 };
        if self.has_overdue {
            // What is left in its process may be only runs that are overdue.
            self.note_deadline(cx.now + Duration::from_millis(20));
        }
        let took = (phase == Phase::Running).then(|| cx.now - started);
        if let Some(took) = took.filter(|_| start.task.is_run()) {
            log::ended(cx, &start, took, &verdict);
            self.tails.end(cx, id, &start.task);
            for (place, span) in spans.into_iter().enumerate() {
                log::end_span(span, verdict.of_job(place));
            }
        }
        cx.emit(Event::Ended(Ended { id, start, process: Some(process), fence, took, had_slot: has_slot, verdict }));
    }

    pub fn has_jobs_in(&self, process: ProcessId) -> bool {
        self.all.values().any(|run| run.place.process == process && run.is_running_job())
    }

    fn note_deadline(&mut self, deadline: Instant) {
        self.next_deadline = Some(self.next_deadline.map_or(deadline, |sooner| sooner.min(deadline)));
    }

    pub fn cancel_where(&mut self, cx: &mut Cx, test: impl Fn(&Start, ProcessId) -> bool) {
        self.select(|run| test(&run.start, run.place.process))
            .into_iter()
            .for_each(|id| self.cancel(cx, id, Stop::Asked));
    }

    /// The run keeps its slot, its claim and its permit until it has really ended.
    fn cancel(&mut self, cx: &mut Cx, id: RunId, why: Stop) {
        let is_known = self.journals.cancel(id);
        if let Some((_, run)) = self.all.extract_if(id..=id, |_, run| run.phase == Phase::Queued || !is_known).next() {
            self.finish(cx, id, run, Verdict::Interrupted);
        } else if let Some(run) = self.all.get_mut(&id) {
            run.is_unwanted |= why == Stop::Asked;
            if run.stop.is_some() {
                return;
            }
            (run.stop, run.deadline) = (Some((why, cx.now)), cx.now + OVERDUE);
            cx.output(Output::Send(run.place.process, ToPlugin::Cancel { id }));
            self.note_deadline(cx.now + OVERDUE);
        }
    }

    /// The host's claims and permits are void, and so are its other runs' writes.
    pub fn lose_lease(&mut self, cx: &mut Cx) {
        self.all.values_mut().for_each(|run| run.host_at_fault = true);
        self.cancel_where(cx, |start, _| start.is_leased());
    }

    /// How many runs have a claim or a permit, and cannot be killed.
    pub fn unkillable(&self) -> usize {
        self.all.values().filter(|run| !run.place.killable && run.start.is_leased()).count()
    }

    /// What runs in the host's own process cannot be killed. It is forgotten, unless another host could then do the same
    /// beside it.
    pub fn kill_all(&mut self, cx: &mut Cx) {
        let forgotten = Vec::from_iter(self.all.extract_if(.., |_, run| !run.place.killable && !run.start.is_leased()));
        for (id, run) in forgotten {
            self.finish(cx, id, run, Verdict::Interrupted);
        }
        let busy: BTreeSet<_> =
            self.all.values().filter(|run| run.place.killable).map(|run| run.place.process).collect();
        cx.events.extend(busy.into_iter().map(Event::Kill));
    }

    /// `place` is that of the job in a chunk that asks.
    fn serve(&mut self, cx: &mut Cx, asker: Asker, place: Option<usize>, request: &Json) -> Result<()> {
        // The parser's own words could quote a payload.
        let unknown = |_| match protocol::bad_duration(request.get()) {
            Some(rule) => Error::invalid(rule),
            None => Error::invalid("this host cannot read the request; if the plugin is the newer, upgrade workrole"),
        };
        let request = serde_json::from_str(request.get()).map_err(unknown)?;
        let run = match (self.all.get_mut(&asker.run), &request) {
            (Some(run), _) => run,
            (None, protocol::Request::Journal(_)) => {
                journal::stop(cx, asker);
                return Ok(());
            }
            (None, _) => return Err(Error::invalid("this context's run has ended")),
        };
        let fence = run.fence_of(run.job(place));
        let event = match request {
            protocol::Request::Call { mut job, timeout } => {
                Enqueue::read_written(&mut job).map_err(Error::invalid)?;
                return self.call(cx, asker, place, job, timeout);
            }
            protocol::Request::Commit(mut effects) => {
                adopt(run.job(place), &mut effects).map_err(Error::invalid)?;
                let write = Write::Effects { id: cx.random_id(), fence, effects: effects.into(), once: None };
                Event::Write(write, Then::Answer(asker))
            }
            protocol::Request::Dead { job, error } => {
                let mut effects = Box::new(protocol::Effects { jobs: vec![job], ..protocol::Effects::default() });
                adopt(run.job(place), &mut effects).map_err(Error::invalid)?;
                effects.jobs[0].options_mut().dead = Some(limits::storable(&redact(&error)));
                let write = Write::Effects { id: cx.random_id(), fence, effects, once: None };
                Event::Write(write, Then::Answer(asker))
            }
            protocol::Request::Waiting { queue } => {
                limits::name(&queue).map_err(Error::invalid)?;
                Event::Request(Purpose::Run(asker), Request::Waiting(queue))
            }
            protocol::Request::Cancel(cancel) => {
                cancel.check().map_err(Error::invalid)?;
                let effects = protocol::Effects { cancels: vec![cancel], ..Default::default() };
                let write = Write::Effects { id: cx.random_id(), fence, effects: effects.into(), once: None };
                Event::Write(write, Then::AnswerCancel(asker))
            }
            protocol::Request::ReadLine {} => {
                run.is_debugged = true;
                cx.output(Output::ReadLine(asker));
                return Ok(());
            }
            protocol::Request::Read { key } => {
                limits::key(&key).map_err(Error::invalid)?;
                Event::Request(Purpose::Run(asker), Request::Read(key))
            }
            protocol::Request::Emit { value } => return self.emit(cx, asker, place, None, value),
            protocol::Request::Journal(ask)
                if ask.op == Op::Emit && self.journals.running_step(asker.run, ask.branch).is_some() =>
            {
                return self.emit(cx, asker, place, ask.branch, ask.value.unwrap_or_default());
            }
            protocol::Request::Journal(_) if matches!(run.start.task, Task::Chunk(_)) => {
                return Err(Error::invalid(
                    "a chunk cannot save steps, since its jobs are retried apart; enqueue a job for that",
                ));
            }
            protocol::Request::Journal(ask) => {
                let job = run.start.task.job().filter(|_| run.phase == Phase::Running);
                let job = job.ok_or_else(|| {
                    Error::invalid("only a job can save steps; keep what this work has done in state")
                })?;
                // A job's step passes its error on to the job, and a workflow's does not.
                if let (Some(hold), Some(delay), true) = (ask.hold, &ask.delay, run.is_workflow()) {
                    run.hold(cx, hold, None, delay.millis().unwrap_or(0));
                }
                return self.journals.ask(cx, asker, job, &run.start.spec, *ask, run.stop.is_some());
            }
        };
        run.asked.get_or_insert(cx.now);
        cx.emit(event);
        Ok(())
    }

    /// For a job, or for the code of a workflow's step.
    fn emit(
        &mut self,
        cx: &mut Cx,
        asker: Asker,
        place: Option<usize>,
        branch: Option<u32>,
        value: Json,
    ) -> Result<()> {
        let Some(run) = self.all.get_mut(&asker.run) else { return Ok(()) };
        if place.is_none() && matches!(run.start.task, Task::Chunk(_)) {
            return Err(Error::invalid("a chunk has a stream for each job; emit on one of `ctx.jobs`"));
        }
        let job = run.job(place).filter(|_| run.phase == Phase::Running);
        let job = job.ok_or_else(|| Error::invalid("only a job has a stream; log the value, or keep it in state"))?;
        let step = self.journals.running_step(asker.run, branch);
        if run.is_workflow() && step.is_none() {
            return Err(Error::invalid("between its steps a workflow emits through its journal; use `flow.emit`"));
        }
        if self.emitters.add(cx, asker, &job.claim, step, value)? {
            run.asked.get_or_insert(cx.now);
        } else {
            answer(cx, asker, serde_json::value::to_raw_value(&emitting::taken()).map_err(Error::failed));
        }
        Ok(())
    }

    /// The store's answer to a value that the run waits for.
    pub fn emitted(&mut self, cx: &mut Cx, asker: Asker, job: JobId, written: Result<()>) {
        self.emitters.written(asker.run, job, written.is_ok());
        self.answered(cx, asker, written.map(|()| emitting::taken()));
    }

    pub fn line_read(&mut self, cx: &mut Cx, asker: Asker, line: Result<String>) {
        if let Some(run) = self.all.get_mut(&asker.run) {
            run.is_debugged = line.is_ok();
        }
        answer(cx, asker, line.and_then(|line| serde_json::value::to_raw_value(&line).map_err(Error::failed)));
    }

    /// Passes on the store's answer.
    pub fn answered(&mut self, cx: &mut Cx, asker: Asker, reply: Result<impl serde::Serialize>) {
        if let Some(run) = self.all.get_mut(&asker.run) {
            (run.asked, run.host_at_fault) =
                (None, run.host_at_fault || reply.as_ref().is_err_and(Error::is_transient));
        }
        if reply.as_ref().is_err_and(Error::is_missing_key) {
            self.stop_for_key(cx, asker.run);
        }
        answer(cx, asker, reply.and_then(|reply| serde_json::value::to_raw_value(&reply).map_err(Error::failed)));
    }

    /// It gives up its slot and its job, which a host with the key can then run.
    fn stop_for_key(&mut self, cx: &mut Cx, id: RunId) {
        let Some(run) = self.all.get_mut(&id) else { return };
        (run.host_at_fault, run.lacks_key) = (true, true);
        self.cancel(cx, id, Stop::Asked);
    }

    fn call(
        &mut self,
        cx: &mut Cx,
        asker: Asker,
        place: Option<usize>,
        mut job: protocol::Job,
        timeout: i64,
    ) -> Result<()> {
        let Some(run) = self.all.get_mut(&asker.run) else { return Ok(()) };
        let open = &mut run.calls.get_or_insert_default().open;
        if open.len() >= MOST_CALLS {
            return Err(Error::invalid(format!("a run may have {MOST_CALLS} calls in flight; await some first")));
        }
        open.insert(asker.ask, job.queue.clone());
        if let Some(caller) = run.job(place) {
            job.inherit(&caller.meta);
        }
        // Deeper calls go first, so that callers finish and do not pile up.
        let own = run.start.task.jobs().iter().map(|job| job.priority).max();
        job.priority = job.priority.max(own.unwrap_or(0).saturating_add(1));
        cx.emit(Event::Calling(run.start.work, job.queue.clone(), true));
        cx.output(Output::Call { asker, job, timeout, fence: run.fence_of(run.job(place)) });
        self.set_slot(cx, asker.run, false);
        Ok(())
    }

    /// The store is away, so no call that is open now is to blame for being late.
    pub fn note_outage(&mut self) {
        for calls in self.all.values_mut().filter_map(|run| run.calls.as_mut()) {
            calls.has_met_outage |= !calls.open.is_empty();
        }
    }

    /// With no reply, the run has dropped the call and is going on.
    pub fn call_ended(&mut self, cx: &mut Cx, asker: Asker, reply: Option<Result<Json>>, stopping: bool) {
        let Some(run) = self.all.get_mut(&asker.run) else { return };
        let Some(calls) = &mut run.calls else { return };
        let Some(queue) = calls.open.remove(&asker.ask) else { return };
        let was_held_up = stopping || calls.has_met_outage;
        calls.has_met_outage &= !calls.open.is_empty();
        let blameless = |error: &Error| error.is_transient() || (was_held_up && error.kind() == ErrorKind::Timeout);
        let lacks_key = reply.as_ref().is_some_and(|reply| reply.as_ref().is_err_and(Error::is_missing_key));
        run.host_at_fault |= reply.as_ref().is_some_and(|reply| reply.as_ref().is_err_and(blameless));
        calls.answered.extend(reply.map(|reply| (asker.ask, reply)));
        cx.output(Output::Withdraw(asker));
        cx.emit(Event::Calling(run.start.work, queue, false));
        self.resuming.push_back(asker.run);
        if lacks_key {
            self.stop_for_key(cx, asker.run);
        }
    }

    /// A caller whose answer has come goes before any new run.
    pub fn resume_callers(&mut self, cx: &mut Cx, slots: usize) {
        while self.slots < slots
            && let Some(id) = self.resuming.pop_front()
        {
            let Some(Run { place, calls: Some(calls), .. }) = self.all.get_mut(&id).map(Box::as_mut) else { continue };
            let (process, is_last) = (place.process, calls.open.is_empty());
            calls.answered.drain(..).for_each(|(ask, reply)| answer(cx, Asker { process, run: id, ask }, reply));
            self.set_slot(cx, id, is_last);
        }
    }

    fn set_slot(&mut self, cx: &mut Cx, id: RunId, has_slot: bool) {
        if let Some(run) = self.all.get_mut(&id).filter(|run| run.start.task.is_run() && run.has_slot != has_slot) {
            run.has_slot = has_slot;
            let bytes = run.start.task.bytes();
            (self.slots, self.bytes) =
                if has_slot { (self.slots + 1, self.bytes + bytes) } else { (self.slots - 1, self.bytes - bytes) };
            cx.events.extend(run.start.work.map(|work| Event::Waiting(work, !has_slot)));
        }
    }
}

fn answer(cx: &mut Cx, asker: Asker, answer: Result<Json>) {
    let refusal = |error: Error| Refusal { message: error.to_string(), conflict: error.kind() == ErrorKind::Conflict };
    cx.output(Output::Send(asker.process, ToPlugin::Answer { ask: asker.ask, answer: answer.map_err(refusal) }));
}

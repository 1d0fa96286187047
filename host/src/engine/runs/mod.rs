//! All that plugins are doing: each run's phase, deadline and requests, and the verdict on its end.

mod blame;
mod calls;
mod chunks;
mod deadlines;
mod emitting;
mod failures;
mod log;
mod messages;
mod requests;
mod run;
mod sharing;
mod tails;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use workrole_plugin::__private::protocol::{RunId, ToPlugin};

use super::{
    journal::{JournalVerdict, Journals, Tickets},
    types::{
        Asker, EngineContext, Event, FinishedRun, NoPlace, OVERDUE, OpenRun, Output, Place, ProcessId, Start, Task,
        Verdict, WorkId,
    },
};
use crate::{store::types::Fence, traces::Traces};
use emitting::Emitters;
pub(super) use failures::failure_of;
use run::{Cancellation, Cause, Phase, Run};
use sharing::Sharing;
use tails::Tails;

/// Of the payloads of the runs that hold a slot. Past it, nothing starts.
const MOST_BYTES: usize = 512 << 20;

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
    /// The works in all but their libraries' first processes.
    constructors: BTreeMap<(ProcessId, Option<WorkId>), Constructor>,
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

enum Constructor {
    Running,
    Done,
}

impl Runs {
    pub fn new(traces: Option<Traces>, tickets: Option<Tickets>) -> Self {
        Self { traces, journals: Journals::new(tickets), ..Self::default() }
    }

    pub fn save_logs(&mut self, cx: &mut EngineContext) {
        self.tails.save_due(cx, |id| self.all.get(&id).map_or(&[], |run| run.start.task.jobs()));
    }

    pub fn advance_journals(&mut self, cx: &mut EngineContext) {
        for id in self.journals.advance(cx) {
            self.interrupt(cx, id);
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

    pub fn has_jobs_in(&self, process: ProcessId) -> bool {
        self.all.values().any(|run| run.place.process == process && run.is_running_job())
    }

    /// How many runs have a claim or a permit, and cannot be killed.
    pub fn unkillable(&self) -> usize {
        self.all.values().filter(|run| !run.place.killable && run.start.is_leased()).count()
    }

    pub fn iter(&self) -> impl Iterator<Item = OpenRun<'_>> {
        self.all.iter().map(|(id, run)| OpenRun { id: *id, start: &run.start, has_slot: run.has_slot })
    }

    fn select(&self, test: impl Fn(&Run) -> bool) -> Vec<RunId> {
        self.all.iter().filter(|(_, run)| test(run)).map(|(id, _)| *id).collect()
    }

    pub fn start(&mut self, cx: &mut EngineContext, start: Start, place: Result<Place, NoPlace>) {
        let mut id = match &start.task {
            Task::Chunk(jobs) => cx.ids(1 + jobs.len()),
            _ => cx.id(),
        };
        let fence = match start.task.job() {
            Some(job) => Fence::Job { id: job.claim.id, token: job.claim.token },
            None => Fence::Host(cx.owner),
        };
        let place = match place {
            Ok(place) => place,
            Err(why) => {
                let verdict = match why {
                    NoPlace::Outdated => Verdict::Interrupted,
                    NoPlace::Down(error) => Verdict::failed(error),
                };
                let had_slot = start.task.is_run();
                let run = FinishedRun { id, start, process: None, fence, took: None, had_slot, verdict };
                cx.emit(Event::RunFinished(run));
                return;
            }
        };
        let phase = self.first_phase(&start, place);
        // A workflow's function that is kept goes on under the number that it has.
        if phase == Phase::Running
            && let Some(job) = start.task.job()
            && let Some(kept) = self.journals.kept_run(cx, job.claim.id, place.process, &start.spec)
        {
            id = kept;
        }
        if start.task.is_run() {
            self.running += 1;
            self.slots += 1;
            self.bytes += start.task.bytes();
        }
        self.enter_phase(cx, id, Box::new(Run::new(start, place, fence, cx.now)), phase);
    }

    /// In a further process, the first run of a work constructs it, and the others wait for that.
    fn first_phase(&mut self, start: &Start, place: Place) -> Phase {
        if matches!(start.task, Task::Prepare | Task::OneTime) {
            return Phase::Constructing;
        }
        if place.is_first {
            return Phase::Running;
        }
        match self.constructors.get(&(place.process, start.work)) {
            Some(Constructor::Done) => Phase::Running,
            Some(Constructor::Running) => Phase::Queued,
            None => {
                self.constructors.insert((place.process, start.work), Constructor::Running);
                Phase::Constructing
            }
        }
    }

    /// Puts the run into `all`.
    fn enter_phase(&mut self, cx: &mut EngineContext, id: RunId, mut run: Box<Run>, phase: Phase) {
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
        run.started = cx.now;
        run.deadline = cx.now + run.time_limit();
        self.note_deadline(run.deadline);
        match (run.message(id), run.start.task.job()) {
            (Some(ToPlugin::Run(message)), Some(job)) if run.is_workflow() => {
                self.journals.begin(cx, run.place.process, job, &run.start.spec, message);
            }
            (Some(message), _) => cx.output(Output::Send(run.place.process, message)),
            (None, _) => {}
        }
        self.all.insert(id, run);
    }

    /// Finishes a run with no word from its plugin.
    fn interrupt(&mut self, cx: &mut EngineContext, id: RunId) {
        if let Some(run) = self.all.remove(&id) {
            self.finish(cx, id, run, Verdict::Interrupted);
        }
    }

    /// Frees what the run held. It has left `all`.
    fn finish(&mut self, cx: &mut EngineContext, id: RunId, mut run: Box<Run>, verdict: Verdict) {
        self.emitters.end(id);
        let JournalVerdict { verdict, has_progressed } = self.journals.end(cx, id, verdict);
        if has_progressed && let Task::Job(job) = &mut run.start.task {
            job.attempts = 0;
        }
        let verdict = run.spread_over_chunk(verdict);
        run.report_failures(cx, id, &verdict);
        let Run { start, place: Place { process, .. }, fence, phase, has_slot, started, calls, spans, .. } = *run;
        if let Some(calls) = calls {
            for (ask, queue) in calls.open {
                cx.output(Output::Withdraw(Asker { process, run: id, ask }));
                cx.emit(Event::CallClosed { caller: start.work, queue });
            }
        }
        if start.task.is_run() {
            self.running -= 1;
        }
        if has_slot {
            self.slots -= 1;
            self.bytes -= start.task.bytes();
        }
        if self.has_overdue {
            // What is left in its process may be only runs that are overdue.
            self.note_deadline(cx.now + Duration::from_millis(20));
        }
        let took = if phase == Phase::Running { Some(cx.now - started) } else { None };
        if let Some(took) = took
            && start.task.is_run()
        {
            log::finished(cx, &start, took, &verdict);
            self.tails.end(cx, id, &start.task);
            for (index, span) in spans.into_iter().enumerate() {
                log::end_span(span, verdict.of_job(index));
            }
        }
        let run = FinishedRun { id, start, process: Some(process), fence, took, had_slot: has_slot, verdict };
        cx.emit(Event::RunFinished(run));
    }

    fn note_deadline(&mut self, deadline: Instant) {
        self.next_deadline = Some(self.next_deadline.map_or(deadline, |sooner| sooner.min(deadline)));
    }

    pub fn cancel_where(&mut self, cx: &mut EngineContext, test: impl Fn(&Start, ProcessId) -> bool) {
        for id in self.select(|run| test(&run.start, run.place.process)) {
            self.cancel(cx, id, Cause::Host);
        }
    }

    /// The run keeps its slot, its claim and its permit until it has really ended.
    fn cancel(&mut self, cx: &mut EngineContext, id: RunId, cause: Cause) {
        let is_known_to_plugin = self.journals.cancel(id);
        let Some(run) = self.all.get_mut(&id) else { return };
        if run.phase == Phase::Queued || !is_known_to_plugin {
            self.interrupt(cx, id);
            return;
        }
        run.is_unwanted |= cause == Cause::Host;
        if run.cancellation.is_none() {
            run.cancellation = Some(Cancellation { cause, at: cx.now });
            run.deadline = cx.now + OVERDUE;
            cx.output(Output::Send(run.place.process, ToPlugin::Cancel { id }));
            self.note_deadline(cx.now + OVERDUE);
        }
    }

    /// The host's claims and permits are void, and so are its other runs' writes.
    pub fn lose_lease(&mut self, cx: &mut EngineContext) {
        for run in self.all.values_mut() {
            run.host_at_fault = true;
        }
        self.cancel_where(cx, |start, _| start.is_leased());
    }

    /// What runs in the host's own process cannot be killed. It is forgotten, unless another host could then do the same
    /// beside it.
    pub fn kill_all(&mut self, cx: &mut EngineContext) {
        for id in self.select(|run| !run.place.killable && !run.start.is_leased()) {
            self.interrupt(cx, id);
        }
        let killable = self.all.values().filter(|run| run.place.killable);
        for process in BTreeSet::from_iter(killable.map(|run| run.place.process)) {
            cx.emit(Event::Kill(process));
        }
    }
}

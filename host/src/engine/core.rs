//! Routes inputs and events to the components, and gives each its turn. It decides nothing of its own.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use super::{
    completer::Completer,
    dispatcher::{Dispatcher, Gates},
    lifecycle::{Lifecycle, Reload, SetUp, Staged, Unfinished},
    maintenance::Maintenance,
    membership::Membership,
    requests::Requests,
    runs::{Runs, failure_of},
    supervisor::Supervisor,
    types::{Code, Cx, Event, Goal, Input, LibraryId, Metric, NewConfig, Output, Purpose, TICK, Task, Then, Verdict},
};
use crate::{
    Config, Error, HostState, Result,
    config::SchedulerName,
    model::{HostReport, ProcessStatus},
    plugins::Refusal,
    store::types::{Grant, OwnerId, Reply, Rescued, Tag},
    traces::Traces,
};

/// How often the engine is restarted within `RESTART_WINDOW` before the host gives up.
const RESTARTS: usize = 3;
const RESTART_WINDOW: Duration = Duration::from_secs(600);

/// What the core cannot find out by itself.
#[derive(Default)]
pub(super) struct Surroundings {
    pub seed: u64,
    pub machine: String,
    pub pid: u32,
    pub has_one_writer: bool,
    /// How many writes the store gives a commit of their own.
    pub bulk_writes: usize,
    pub tickets: Option<super::journal::Tickets>,
    /// The configured works that no plugin offered at the start or the last reload, each with its warning.
    pub unmatched: Vec<(String, String)>,
    pub traces: Option<Traces>,
    /// Why there are none, though they are asked for.
    pub traces_error: Option<String>,
}

pub(super) struct Core {
    cx: Cx,
    slots: usize,
    scheduler: SchedulerName,
    surroundings: Surroundings,
    listen_error: Option<String>,
    panics: Vec<Instant>,

    membership: Membership,
    requests: Requests,
    dispatcher: Dispatcher,
    runs: Runs,
    completer: Completer,
    supervisor: Supervisor,
    lifecycle: Lifecycle,
    set_up: SetUp,
    reload: Reload,
    maintenance: Maintenance,
}

/// The store's answer, as the kind that its request was.
macro_rules! reply {
    ($answer:expr, $($kind:pat => $value:expr),+) => {
        $answer.and_then(|reply| match reply {
            $($kind => Ok($value),)+
            other => Err(Error::failed(format!("the store gave an answer of the wrong kind: {other:?}"))),
        })
    };
}

impl Core {
    pub fn new(config: &Config, surroundings: Surroundings, now: Instant) -> Self {
        Self {
            cx: Cx::new(now, surroundings.seed),
            slots: config.concurrency,
            scheduler: config.scheduler,
            listen_error: None,
            panics: Vec::new(),
            membership: Membership::new(config, config.name.clone().unwrap_or(surroundings.machine.clone()), now),
            requests: Requests::new(config.store_outage),
            dispatcher: Dispatcher::new(config.scheduler, surroundings.has_one_writer, now),
            runs: Runs::new(surroundings.traces.clone(), surroundings.tickets.clone()),
            completer: Completer::default(),
            supervisor: Supervisor::default(),
            lifecycle: Lifecycle::new(config),
            set_up: SetUp::default(),
            reload: Reload::default(),
            maintenance: Maintenance::new(config.retention(), now),
            surroundings,
        }
    }

    pub fn new_id(&mut self) -> LibraryId {
        self.cx.id()
    }

    /// Takes a library that the host starts with.
    pub fn adopt(&mut self, id: LibraryId, file: Option<PathBuf>, code: Code) {
        self.supervisor.adopt(&mut self.cx, id, file, code);
    }

    pub fn refuse(&mut self, file: PathBuf, refusal: Refusal) {
        self.supervisor.refuse(&mut self.cx, file, refusal);
    }

    pub fn handle(&mut self, now: Instant, input: Input) {
        self.cx.now = now;
        let cx = &mut self.cx;
        match input {
            Input::Pursue(id, Goal::OneTime) if self.set_up.is_finished() => cx.output(Output::Reached(id)),
            Input::Pursue(id, goal) => {
                self.lifecycle.pursue(id, goal);
                self.dispatcher.stir();
                self.maintenance.catch_up();
            }
            Input::Abandon(id) => self.lifecycle.abandon(id),
            Input::Stop => self.lifecycle.stop(cx, self.runs.running()),
            Input::StopNow => {
                self.lifecycle.stop(cx, self.runs.running());
                self.lifecycle.hurry(now);
            }
            Input::Fail(reason) => cx.emit(Event::Fail(reason)),
            Input::Scheduler(scheduler) => self.dispatcher.set_scheduler(scheduler),
            Input::ClockMoved(by) => self.dispatcher.shorten_backoffs(now, by),
            Input::Answer(tag, answer) => self.answered(tag, answer),
            Input::Notified => self.dispatcher.notified(),
            Input::ListenError(error) => self.listen_error = error,
            Input::Replied(asker, reply) => self.runs.call_ended(cx, asker, Some(reply), self.lifecycle.is_stopping()),
            Input::Line(asker, line) => self.runs.line_read(cx, asker, line),
            Input::Messages(process, messages) => {
                messages.into_iter().for_each(|it| self.runs.receive(cx, process, it))
            }
            Input::Memory(process, bytes) => self.supervisor.measured(cx, process, bytes),
            Input::Exited(process, how) => {
                let had_jobs = self.runs.has_jobs_in(process);
                let killed = self.supervisor.exited(cx, process, &format!("its process {how}"), had_jobs);
                self.runs.exited(cx, process, &how, killed);
            }
            Input::File(change) => self.supervisor.file_changed(cx, change),
            Input::Loaded(library, code) => self.supervisor.loaded(cx, library, code),
            Input::Reread(Err(error)) => self.supervisor.abandon_reload(cx, error.to_string()),
            Input::Reread(Ok(new)) => {
                let NewConfig { config, libraries, refused, unmatched, needs_restart } = *new;
                let files =
                    refused.iter().map(|(file, why)| format!("{} is refused: {}", file.display(), why.reason()));
                let warnings = unmatched.iter().map(|(_, warning)| warning.clone()).chain(files).take(20).collect();
                self.reload.stage(Staged { config, unmatched, needs_restart, warnings });
                self.supervisor.stage_all(cx, libraries, refused);
            }
        }
        self.route();
    }

    fn answered(&mut self, tag: Tag, answer: Result<Reply>) {
        let cx = &mut self.cx;
        let Some(purpose) = self.requests.answered(cx.now, tag, &answer) else { return };
        self.membership.note_answer(cx, purpose, answer.as_ref().err());
        match purpose {
            Purpose::Heartbeat => {
                self.membership.beaten(cx, reply!(answer, Reply::Heartbeat(reply) => reply));
                self.maintenance.begin_round(cx.now);
            }
            Purpose::Declare => {
                self.membership.declared(cx.now, reply!(answer, Reply::Declare(warnings) => warnings));
                self.dispatcher.stir();
            }
            Purpose::Fetch | Purpose::StandBy => {
                let reply = reply!(answer, Reply::Fetch(reply) => Some(reply), Reply::Nothing => None);
                if let Ok(Some(reply)) = &reply {
                    if self.dispatcher.awaits_fetch(cx) {
                        self.reload.asked(cx.owner, reply.reloads);
                    }
                    self.membership.observe(cx, reply.now, reply.lost && self.dispatcher.awaits_fetch(cx));
                }
                self.dispatcher.fetched(cx, reply);
            }
            Purpose::Write | Purpose::ContendedWrite => {
                let answers = reply!(answer, Reply::Write(answers) => answers);
                self.completer.answered(cx, purpose == Purpose::ContendedWrite, answers);
                self.dispatcher.store_changed();
            }
            Purpose::Run(asker) => match answer {
                Ok(Reply::Waiting(jobs)) => self.runs.answered(cx, asker, Ok(jobs)),
                answer => self.runs.answered(cx, asker, reply!(answer, Reply::Read(stored) => stored)),
            },
            Purpose::Journals => self.runs.journals.read(cx, reply!(answer, Reply::Journals(journals) => journals)),
            Purpose::Permit(work, permit, owner) => {
                // An earlier incarnation's permit ended with it.
                let grant = reply!(answer, Reply::Acquire(grant) => if owner == cx.owner { grant } else { Grant::Denied(None) });
                match work {
                    Some(work) => self.dispatcher.granted(cx, work, permit, grant),
                    None => self.set_up.granted(cx, permit, grant),
                }
            }
            Purpose::Tick => {
                self.maintenance.ticked(cx, reply!(answer, Reply::Tick(next) => next));
                self.dispatcher.store_changed();
            }
            Purpose::Rescue => {
                if matches!(answer, Ok(Reply::Rescue(Rescued { jobs: 1.., .. }))) {
                    self.dispatcher.store_changed();
                }
                self.maintenance.rescued(cx.now, reply!(answer, Reply::Rescue(rescued) => rescued));
            }
            Purpose::Sweep => {
                self.maintenance.swept(cx.now, reply!(answer, Reply::Sweep(swept) => swept));
                self.dispatcher.swept(self.maintenance.is_pinned());
            }
            Purpose::Leave => {
                let error = answer.err().map(|error| format!("the host could not leave the store: {error}"));
                self.lifecycle.left(cx, error.is_none());
                cx.events.extend(error.map(Event::Abort));
            }
            Purpose::LastSweep => self.lifecycle.left(cx, matches!(answer, Ok(Reply::Sweep(swept)) if swept.more)),
        }
    }

    /// Says whether there were any events.
    fn route(&mut self) -> bool {
        let any = !self.cx.events.is_empty();
        while let Some(event) = self.cx.events.pop_front() {
            self.deliver(event);
        }
        any
    }

    fn deliver(&mut self, event: Event) {
        let cx = &mut self.cx;
        match event {
            Event::Request(purpose, request) => {
                self.membership.note_sent(purpose, cx.now);
                self.requests.send(cx, purpose, request);
            }
            Event::LeaseLost => {
                self.dispatcher.lose_lease(cx, self.runs.iter());
                self.runs.lose_lease(cx);
                self.set_up.hold(cx);
            }
            Event::ReportChanged => self.membership.beat_soon(cx.now),

            Event::Start(start) => {
                let job = start.task.job().map(|job| job.claim.id);
                let resting_in = job.and_then(|job| self.runs.journals.resting_in(job));
                let place =
                    self.supervisor.enter(cx, start.library, start.cohort, !start.task.jobs().is_empty(), resting_in);
                if let (Ok(place), true) = (&place, start.task.is_run()) {
                    self.supervisor.count_run(cx, place.process);
                }
                self.runs.start(cx, start, place);
            }
            Event::Ended(ended) => {
                ended.process.into_iter().for_each(|process| self.supervisor.leave(cx, process));
                if let (Task::Work, Verdict::Done { .. } | Verdict::Failed { .. }) = (&ended.start.task, &ended.verdict)
                {
                    self.maintenance.count_polled(matches!(ended.verdict, Verdict::Failed { .. }));
                }
                match ended.start.work {
                    Some(work) => self.dispatcher.ended(cx, work, ended),
                    None => {
                        self.set_up.ended(cx, ended);
                        self.dispatcher.stir();
                    }
                }
            }
            Event::Failed(failure, process) => self.supervisor.report(cx, failure, process),
            Event::Heard(id) => self.supervisor.heard(cx, id),
            Event::Hold(work, hold) => self.dispatcher.hold(cx, work, hold),
            Event::Waiting(work, begins) => self.dispatcher.waiting(work, begins),
            Event::Calling(caller, queue, begins) => self.dispatcher.calling(caller, &queue, begins),
            Event::Stopping(jobs) => {
                // A chunk goes on while any of its jobs is wanted. The store drops the outcomes of the others.
                self.runs.cancel_where(cx, |start, _| {
                    !start.task.jobs().is_empty() && start.task.jobs().iter().all(|job| jobs.contains(&job.claim.id))
                });
            }

            Event::Finish(job, spec, verdict) => {
                if spec.reports_failures && matches!(verdict, Verdict::Done { effects: Some(_), .. }) {
                    self.completer.report_refusal(job.claim.id, failure_of(&spec, Some(&job)));
                }
                self.completer.finish(cx, job, &spec.info, verdict);
            }
            Event::Write(write, then) => self.completer.push(write, then),
            Event::Progress(claim, progress) => self.completer.report(claim, progress),
            Event::Log(claim, log) => self.completer.log(claim, log),
            Event::Written(Then::Answer(asker), answer) => self.runs.answered(cx, asker, answer),
            Event::Written(Then::AnswerCancel(asker), answer) => {
                self.runs.answered(cx, asker, answer.map(|cancelled| !cancelled.is_empty()));
            }
            Event::Written(Then::AnswerEmit(asker, job), answer) => self.runs.emitted(cx, asker, job, answer.map(drop)),
            Event::Written(Then::Saved(job, run), answer) => self.runs.journals.written(job, run, answer.map(drop)),
            Event::Halted(job, save) => self.runs.journals.halted(job, save),
            Event::Written(Then::OneTime, answer) => self.set_up.written(cx, answer.map(drop)),
            Event::Written(then, answer) => self.dispatcher.written(cx, then, answer.map(drop)),
            Event::Recorded => self.dispatcher.stir(),

            Event::Staged(library, works) => self.set_up.add(library, works),
            Event::Activate(library) => self.supervisor.activate(cx, library),
            Event::SetUpFailed(library, reason) => self.supervisor.set_up_failed(cx, library, reason),
            Event::Installed { library, works, isolated } => {
                self.dispatcher.install(cx.now, library, works, isolated);
                self.works_changed();
            }
            Event::Removed(library, served_by) => {
                // The old code's answers are of no use any more, and its replacement must not wait for them.
                self.runs.cancel_where(cx, |start, process| Some(process) == served_by && !start.task.is_run());
                self.dispatcher.remove(cx, library);
                self.set_up.remove(library);
                self.works_changed();
            }
            Event::Serving(library, process) => self.dispatcher.serve(cx.now, library, process),
            Event::Retire(process, work) => self.supervisor.retire(cx, process, &work),
            Event::Kill(process) => self.supervisor.kill(cx, process),
            Event::Reloaded(result) => self.reload.ended(result).into_iter().for_each(|new| self.reconfigure(new)),

            Event::Fail(reason) => self.lifecycle.fail(cx, reason, self.runs.running()),
            Event::Abort(reason) => {
                self.lifecycle.fail(cx, reason, self.runs.running());
                self.lifecycle.hurry(cx.now);
            }
            Event::CancelAll => self.runs.cancel_where(cx, |_, _| true),
            Event::KillAll => {
                self.supervisor.drop_reports(cx);
                self.runs.kill_all(cx);
            }
            Event::UnloadIsolated => self.supervisor.unload_isolated(cx),
        }
    }

    fn reconfigure(&mut self, Staged { config, unmatched, .. }: Staged) {
        (self.slots, self.surroundings.unmatched) = (config.concurrency, unmatched);
        (self.membership.on_dead, self.maintenance.retention) = (config.on_dead.clone(), config.retention());
        self.lifecycle.reconfigure(&config);
        // An application's own stays as long as the key does.
        if std::mem::replace(&mut self.scheduler, config.scheduler) != config.scheduler {
            self.dispatcher.use_scheduler(config.scheduler);
        }
    }

    fn works_changed(&mut self) {
        self.membership.redeclare(self.cx.now);
        self.maintenance.set_works(self.supervisor.works().map(|(spec, _)| spec));
    }

    /// Acts on all that has changed, and says when to be called again if no input comes sooner.
    pub fn advance(&mut self, now: Instant) -> Instant {
        self.cx.now = now;
        // One component's events may give another, whose turn is past, something to do or a new timer.
        for _ in 0..8 {
            self.cx.wake = now + TICK;
            let mut had_events = false;
            for step in [Self::tend, Self::set_up, Self::dispatch, Self::exchange, Self::check_goals] {
                step(self);
                had_events |= self.route();
            }
            if !had_events {
                return self.cx.wake;
            }
        }
        now
    }

    pub fn outputs(&mut self) -> std::vec::Drain<'_, Output> {
        self.cx.outputs.drain(..)
    }

    fn tend(&mut self) {
        let cx = &mut self.cx;
        self.supervisor.advance(cx);
        self.requests.advance(cx);
        if self.membership.outage().is_some() {
            self.runs.note_outage();
        }
        self.runs.enforce_deadlines(cx);
        self.runs.resume_callers(cx, self.slots);
        self.runs.advance_journals(cx);
        self.runs.save_logs(cx);
        if !self.membership.is_declaring() {
            self.reload.publish(cx);
        }
        if self.reload.is_outdated() {
            self.supervisor.abandon_reload(cx, "a later reload has taken its place".into());
        }
        if self
            .reload
            .begin(cx, self.lifecycle.is_stopping(), || self.set_up.is_finished() && !self.supervisor.is_changing())
        {
            self.supervisor.begin_reload();
        }
        self.membership.watch_store(cx);
        if self.lifecycle.enter() {
            self.membership.renew(cx);
        }
        if self.lifecycle.is_stopping() {
            let unfinished = Unfinished {
                runs: self.runs.running(),
                unkillable: self.runs.unkillable(),
                has_writes: !self.completer.is_empty() || self.supervisor.has_reports(),
            };
            self.lifecycle.advance_stop(cx, unfinished);
        }
    }

    fn has_joined(&self) -> bool {
        self.lifecycle.is_engaged() && self.membership.has_joined() && self.dispatcher.has_fetched(&self.cx)
    }

    fn set_up(&mut self) {
        match self.has_joined() && self.membership.has_lease(self.cx.now) && !self.lifecycle.is_stopping() {
            true => self.set_up.advance(&mut self.cx, self.runs.slots() < self.slots),
            false => self.set_up.hold(&mut self.cx),
        }
    }

    fn is_working(&self) -> bool {
        self.has_joined() && self.lifecycle.may_start() && self.set_up.is_finished()
    }

    fn gates(&self) -> Gates {
        Gates {
            may_start: self.is_working() && !self.completer.is_full() && !self.runs.is_full(),
            stopping: self.lifecycle.is_stopping(),
            has_store: self.membership.outage().is_none(),
            has_lease: self.membership.has_lease(self.cx.now),
            slots: self.slots,
            taken: self.runs.slots(),
        }
    }

    fn dispatch(&mut self) {
        let gates = self.gates();
        self.dispatcher.advance(&mut self.cx, gates);
    }

    fn exchange(&mut self) {
        let (gates, engaged) = (self.gates(), self.lifecycle.is_engaged());
        let (has_joined, is_working) = (self.has_joined(), self.is_working());
        if engaged && self.membership.is_beat_due(&mut self.cx) {
            let (state, report) = (self.state(), self.report());
            self.membership.beat(&mut self.cx, state, report);
        }
        let cx = &mut self.cx;
        self.runs.journals.send_reads(cx);
        self.completer.send_contended(cx);
        if !engaged {
            self.completer.send(cx);
            return self.dispatcher.stand_down(cx);
        }
        self.membership.declare(cx, self.supervisor.works().map(|(spec, _)| spec.info.clone()));
        // Also during set-up, which may wait for a one-time work that a dead host holds.
        if has_joined && gates.has_store && !gates.stopping {
            self.maintenance.rescue(cx, self.membership.evidence(cx));
            if is_working {
                self.maintenance.advance(cx);
            }
        }
        // A flush of the disk costs as much as many jobs, so outcomes wait for the fetch that will soon be needed.
        if self.surroundings.has_one_writer && self.dispatcher.is_stocked(cx) && self.completer.has_only_outcomes() {
            return;
        }
        // These two keep in step, so that the store can make one commit of them, unless it makes two anyway.
        let is_apart =
            !self.surroundings.has_one_writer && self.completer.batch_size() >= self.surroundings.bulk_writes;
        if is_apart || !(self.completer.is_sending() || self.dispatcher.is_fetching()) {
            self.completer.send(cx);
            let held = || {
                let running = self.runs.iter().flat_map(|(_, start, _)| start.task.jobs()).map(|job| &job.claim);
                running.chain(self.completer.claims()).map(|claim| (claim.id, claim.token)).collect()
            };
            // The store takes the rules for a work's groups from what was declared.
            if self.membership.has_joined() && !self.membership.is_declaring() {
                self.dispatcher.fetch(cx, gates, self.completer.has_hand_backs(), held);
            }
        }
    }

    fn check_goals(&mut self) {
        if self.lifecycle.is_parting() && self.requests.is_empty() {
            let report = self.report();
            self.lifecycle.leave(&mut self.cx, report);
        }
        if !self.lifecycle.is_engaged() {
            return;
        }
        let (gates, cx) = (self.gates(), &mut self.cx);
        let settled = self.runs.running() == 0 && self.completer.is_empty() && !self.supervisor.has_reports();
        let is_busy = || {
            self.maintenance.is_busy()
                || self.membership.is_declaring()
                || self.set_up.is_busy()
                || self.supervisor.is_changing()
        };
        let may_be_idle = settled && self.lifecycle.wants(Goal::Idle) && !gates.stopping && !is_busy();
        let idle = may_be_idle && self.dispatcher.is_idle(cx, gates, self.runs.iter().map(|(_, start, _)| start));
        // So a test that runs a host until it is idle also tests that its workflows replay.
        if idle || gates.stopping {
            self.runs.journals.drop_resting(cx, |_| true);
        }
        self.lifecycle.check_goals(cx, self.set_up.is_finished(), idle, settled);
    }

    /// After a panic, as in an application's scheduler. The runs go on undisturbed.
    pub fn recover(&mut self, why: &str) {
        let now = self.cx.now;
        self.panics.retain(|at| now - *at < RESTART_WINDOW);
        self.panics.push(now);
        self.cx.output(Output::Count(Metric::EngineRestart));
        match self.panics.len() {
            ..=RESTARTS => tracing::error!(why, "the engine failed and was restarted"),
            failures if failures > 2 * RESTARTS => return self.lifecycle.give_up(),
            failures => {
                self.cx
                    .emit(Event::Abort(format!("the engine failed {failures} times in ten minutes, last with: {why}")));
            }
        }
        self.route();
        self.dispatcher.recount(now, self.runs.iter());
    }

    pub fn state(&self) -> HostState {
        match () {
            () if self.lifecycle.is_stopping() => HostState::Draining,
            () if !self.set_up.is_finished() => HostState::Starting,
            () if self.dispatcher.is_all_paused() => HostState::Paused,
            () => HostState::Running,
        }
    }

    /// The present incarnation.
    pub fn owner(&self) -> OwnerId {
        self.cx.owner
    }

    pub fn is_set_up(&self) -> bool {
        self.set_up.is_finished()
    }

    /// Why the store cannot be reached, while the host waits for it.
    pub fn outage(&self) -> Option<&String> {
        self.membership.outage()
    }

    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.listen_error.iter().chain(&self.surroundings.traces_error).chain(self.maintenance.warnings())
    }

    /// How the host did, once its callers are to know.
    pub fn end(&self) -> Option<Result<()>> {
        self.lifecycle.end().map(|end| end.map_err(Error::failed))
    }

    /// Later than the end, if runs go on that cannot be killed.
    pub fn is_over(&self) -> bool {
        self.lifecycle.is_over()
    }

    pub fn processes(&self) -> Vec<ProcessStatus> {
        self.supervisor.usage()
    }

    pub fn report(&self) -> HostReport {
        let unmatched = self.surroundings.unmatched.iter().filter(|(name, _)| self.dispatcher.describe(name).is_none());
        let mut report = HostReport {
            version: env!("CARGO_PKG_VERSION").into(),
            machine: self.surroundings.machine.clone(),
            pid: self.surroundings.pid,
            reloaded: self.reload.answer(self.cx.owner).into(),
            concurrency: self.slots as u32,
            refused: self.supervisor.refused(),
            processes: self.processes(),
            warnings: self
                .warnings()
                .chain(unmatched.map(|(_, warning)| warning))
                .cloned()
                .chain(self.reload.warning())
                .collect(),
            ..HostReport::default()
        };
        for (spec, down) in self.supervisor.works() {
            let name = &spec.info.name;
            let (running, error) = self.dispatcher.describe(name).unwrap_or_default();
            report.add(&spec.info);
            report.running.extend((running > 0).then(|| (name.clone(), running as u32)));
            report.errors.extend(down.or(error).map(|error| (name.clone(), error.clone())));
        }
        report
    }
}

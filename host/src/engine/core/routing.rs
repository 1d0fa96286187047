//! Takes each input and each event to the components that it concerns.

use std::time::Instant;

use super::Core;
use crate::engine::{
    lifecycle::StagedConfig,
    runs::failure_of,
    types::{Event, FinishedRun, Goal, Input, NewConfig, Output, Start, Task, Verdict, Waiter},
};

/// Of the answer to a reload.
const MOST_WARNINGS: usize = 20;

impl Core {
    pub fn handle(&mut self, now: Instant, input: Input) {
        self.cx.now = now;
        let cx = &mut self.cx;
        match input {
            Input::Pursue(id, Goal::OneTime) if self.set_up.is_finished() => cx.output(Output::Reached(id)),
            Input::Pursue(id, goal) => {
                self.lifecycle.pursue(id, goal);
                self.dispatcher.note_activity();
                self.maintenance.catch_up();
            }
            Input::Abandon(id) => self.lifecycle.abandon(id),
            Input::Stop => self.lifecycle.stop(cx, self.runs.running()),
            Input::StopNow => {
                self.lifecycle.stop(cx, self.runs.running());
                self.lifecycle.hurry(now);
            }
            Input::Fail(reason) => cx.emit(Event::Fail(reason)),
            Input::Scheduler(scheduler) => self.dispatcher.use_custom_scheduler(scheduler),
            Input::ClockMoved(by) => self.dispatcher.shorten_backoffs(now, by),
            Input::Answer(tag, answer) => self.answered(tag, answer),
            Input::Notified => self.dispatcher.notified(),
            Input::ListenError(error) => self.listen_error = error,
            Input::Replied(asker, reply) => self.runs.call_replied(cx, asker, reply, self.lifecycle.is_stopping()),
            Input::Line(asker, line) => self.runs.line_read(cx, asker, line),
            Input::Messages(process, messages) => {
                for message in messages {
                    self.runs.receive(cx, process, message);
                }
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
            Input::Reread(Ok(new)) => self.stage_config(*new),
        }
        self.route();
    }

    /// Says whether there were any events.
    pub(super) fn route(&mut self) -> bool {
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
                self.set_up.return_unused_permit(cx);
            }
            Event::ReportChanged => self.membership.beat_soon(cx.now),

            Event::Start(start) => self.start(start),
            Event::RunFinished(run) => self.run_finished(run),
            Event::ReportFailure(failure, process) => self.supervisor.report(cx, failure, process),
            Event::FailureHandled(id) => self.supervisor.close_report(cx, id),
            Event::Hold(work, hold) => self.dispatcher.hold(cx, work, hold),
            Event::SlotReleased(work) => self.dispatcher.slot_released(work),
            Event::SlotRegained(work) => self.dispatcher.slot_regained(work),
            Event::CallOpened { caller, queue } => self.dispatcher.call_opened(caller, &queue),
            Event::CallClosed { caller, queue } => self.dispatcher.call_closed(caller, &queue),
            Event::Stopping(jobs) => {
                // A chunk goes on while any of its jobs is wanted. The store drops the outcomes of the others.
                self.runs.cancel_where(cx, |start, _| {
                    !start.task.jobs().is_empty() && start.task.jobs().iter().all(|job| jobs.contains(&job.claim.id))
                });
            }

            Event::JobFinished(job, spec, verdict) => {
                if spec.reports_failures && matches!(verdict, Verdict::Done { effects: Some(_), .. }) {
                    self.completer.report_if_refused(job.claim.id, failure_of(&spec, Some(&job)));
                }
                self.completer.finish(cx, job, &spec.info, verdict);
            }
            Event::Write(write, waiter) => self.completer.push(write, waiter),
            Event::Progress(claim, progress) => self.completer.set_progress(claim, progress),
            Event::Log(claim, log) => self.completer.set_log(claim, log),
            Event::Written(Waiter::Answer(asker), answer) => self.runs.answered(cx, asker, answer),
            Event::Written(Waiter::AnswerCancel(asker), answer) => {
                self.runs.answered(cx, asker, answer.map(|cancelled| !cancelled.is_empty()));
            }
            Event::Written(Waiter::AnswerEmit(asker, job), answer) => {
                self.runs.emitted(cx, asker, job, answer.map(drop))
            }
            Event::Written(Waiter::Saved(job, run), answer) => self.runs.journals.written(job, run, answer.map(drop)),
            Event::Written(Waiter::OneTime, answer) => self.set_up.written(cx, answer.map(drop)),
            Event::Written(waiter, answer) => self.dispatcher.written(cx, waiter, answer.map(drop)),
            Event::Halted(job, save) => self.runs.journals.halted(job, save),
            Event::Recorded => self.dispatcher.note_activity(),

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
            Event::Serving(library, process) => self.dispatcher.set_process(cx.now, library, process),
            Event::Retire(process, work) => self.supervisor.retire(cx, process, &work),
            Event::Kill(process) => self.supervisor.kill(cx, process),
            Event::Reloaded(Ok(())) => {
                if let Some(staged) = self.reload.succeeded() {
                    self.apply_config(staged);
                }
            }
            Event::Reloaded(Err(failure)) => self.reload.failed(failure),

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

    fn start(&mut self, start: Start) {
        let cx = &mut self.cx;
        let preferred = start.task.job().and_then(|job| self.runs.journals.kept_in(job.claim.id));
        let is_job = !start.task.jobs().is_empty();
        let place = self.supervisor.enter(cx, start.library, start.cohort, is_job, preferred);
        if let Ok(place) = &place
            && start.task.is_run()
        {
            self.supervisor.count_run(cx, place.process);
        }
        self.runs.start(cx, start, place);
    }

    fn run_finished(&mut self, run: FinishedRun) {
        let cx = &mut self.cx;
        if let Some(process) = run.process {
            self.supervisor.leave(cx, process);
        }
        if matches!(run.start.task, Task::Work) {
            self.maintenance.count_polled(&run.verdict);
        }
        match run.start.work {
            Some(work) => self.dispatcher.run_finished(cx, work, run),
            None => {
                self.set_up.run_finished(cx, run);
                self.dispatcher.note_activity();
            }
        }
    }

    fn stage_config(&mut self, new: NewConfig) {
        let NewConfig { config, libraries, refused, unmatched, needs_restart } = new;
        let of_works = unmatched.iter().map(|(_, warning)| warning.clone());
        let of_files = refused.iter().map(|(file, why)| format!("{} is refused: {}", file.display(), why.reason()));
        let warnings = of_works.chain(of_files).take(MOST_WARNINGS).collect();
        self.reload.stage(StagedConfig { config, unmatched, needs_restart, warnings });
        self.supervisor.stage_all(&mut self.cx, libraries, refused);
    }

    fn apply_config(&mut self, StagedConfig { config, unmatched, .. }: StagedConfig) {
        self.slots = config.concurrency;
        self.surroundings.unmatched = unmatched;
        self.membership.on_dead = config.on_dead.clone();
        self.maintenance.retention = config.retention();
        self.lifecycle.reconfigure(&config);
        // An application's own scheduler stays as long as the key does.
        if self.scheduler != config.scheduler {
            self.scheduler = config.scheduler;
            self.dispatcher.use_named_scheduler(config.scheduler);
        }
    }

    fn works_changed(&mut self) {
        self.membership.redeclare(self.cx.now);
        self.maintenance.set_works(self.supervisor.works());
    }
}

//! What plugins say of their runs.

use std::time::Duration;

use workrole_plugin::__private::{
    limits,
    protocol::{End, How, Progress, RunId, ToHost},
};

use super::{
    Constructor, Runs,
    run::{Cancellation, Cause, Phase, Run, error_of},
};
use crate::{
    config::redact,
    engine::types::{Asker, EngineContext, Event, OVERDUE, ProcessId, Task, Verdict},
};

impl Runs {
    pub fn receive(&mut self, cx: &mut EngineContext, process: ProcessId, message: ToHost) {
        match message {
            ToHost::End(end) => self.receive_end(cx, process, end),
            ToHost::Ask { id, ask, request } => {
                let (run, index) = self.resolve(id);
                self.receive_request(cx, Asker { process, run, ask }, index, &request);
            }
            ToHost::Forget { id, ask } => {
                let (run, _) = self.resolve(id);
                self.close_call(cx, Asker { process, run, ask });
            }
            ToHost::Progress { id, progress } => self.receive_progress(cx, id, progress),
            ToHost::Cancelling { id, stalled } => {
                if let Some(run) = self.all.get_mut(&id) {
                    run.stalled = Some(Duration::from_millis(stalled));
                }
            }
            ToHost::Settled { id } => self.settled(cx, process, id),
            ToHost::Heard { id } => cx.emit(Event::FailureHandled(id)),
            ToHost::Log(line) if line.chunk.is_none_or(|run| self.all.contains_key(&run)) => self.tails.add(cx, line),
            _ => {}
        }
    }

    fn receive_progress(&self, cx: &mut EngineContext, id: RunId, progress: Progress) {
        let (id, index) = self.resolve(id);
        let Some(run) = self.all.get(&id) else { return };
        let progress = Progress { message: limits::storable(&redact(&progress.message)), ..progress };
        let jobs = match index {
            Some(index) => &run.start.task.jobs()[index..=index],
            None => run.start.task.jobs(),
        };
        for job in jobs {
            cx.emit(Event::Progress(job.claim.clone(), progress.clone()));
        }
    }

    fn receive_end(&mut self, cx: &mut EngineContext, process: ProcessId, end: End) {
        let id = end.id;
        let Some((_, run)) = self.all.extract_if(id..=id, |_, run| run.place.process == process).next() else { return };
        let lingers = end.lingers && end.how != How::Done && run.phase == Phase::Running && run.place.killable;
        let verdict = self.verdict_of_end(cx, &run, end);
        if let (Task::Work, Some(work)) = (&run.start.task, run.start.work) {
            self.displaced.remove(&work);
        }
        if lingers {
            self.linger(cx, id, run, verdict);
        } else if run.phase == Phase::Running || !run.start.task.is_run() {
            let verdict = self.excuse_stall(cx, &run, verdict, true);
            self.finish(cx, id, run, verdict);
        } else {
            self.constructor_ended(cx, id, run, verdict);
        }
    }

    fn verdict_of_end(&mut self, cx: &mut EngineContext, run: &Run, mut end: End) -> Verdict {
        if matches!(run.start.task, Task::Chunk(_)) && run.phase == Phase::Running {
            return run.verdict_of_chunk(cx, end);
        }
        run.pass_on_demands(cx, &end, run.start.task.jobs());
        let error = error_of(&end);
        if run.is_workflow() {
            if run.cancellation.is_none() {
                self.journals.returned(end.id, end.how, end.step.take());
            } else if end.how != How::Done {
                // What the function makes of being stopped must not fail its instance.
                end.how = How::Cancelled;
            }
        }
        run.verdict(run.start.task.job(), end, error)
    }

    /// The run has only constructed its work so far, and others may have been queued behind it.
    fn constructor_ended(&mut self, cx: &mut EngineContext, id: RunId, run: Box<Run>, verdict: Verdict) {
        let has_succeeded = matches!(verdict, Verdict::Done { .. });
        let key = (run.place.process, run.start.work);
        if self.constructors.remove(&key).is_some() && has_succeeded {
            self.constructors.insert(key, Constructor::Done);
        }
        let queued =
            self.select(|other| other.phase == Phase::Queued && (other.place.process, other.start.work) == key);
        if !has_succeeded {
            self.finish(cx, id, run, verdict);
        } else if run.cancellation.is_some() {
            self.finish(cx, id, run, Verdict::Interrupted);
        } else {
            self.enter_phase(cx, id, run, Phase::Running);
        }
        for id in queued {
            if !has_succeeded {
                self.interrupt(cx, id);
            } else if let Some(run) = self.all.remove(&id) {
                self.enter_phase(cx, id, run, Phase::Running);
            }
        }
    }

    /// The run's own code has ended, and a thread or program that it started has not. It keeps its claim meanwhile, as
    /// one that ignores its cancellation does.
    fn linger(&mut self, cx: &EngineContext, id: RunId, mut run: Box<Run>, verdict: Verdict) {
        if run.cancellation.is_none() {
            run.cancellation = Some(Cancellation { cause: Cause::Host, at: cx.now });
            run.deadline = cx.now + OVERDUE;
            self.note_deadline(run.deadline);
        }
        run.withheld_verdict = Some(verdict);
        self.all.insert(id, run);
    }

    /// What the run had left going on has ended too.
    fn settled(&mut self, cx: &mut EngineContext, process: ProcessId, id: RunId) {
        if let Some(run) = self.all.get_mut(&id)
            && run.place.process == process
            && let Some(verdict) = run.withheld_verdict.take()
            && let Some(run) = self.all.remove(&id)
        {
            let verdict = self.excuse_stall(cx, &run, verdict, true);
            self.finish(cx, id, run, verdict);
        }
    }
}

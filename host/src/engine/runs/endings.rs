//! Runs that do not end by themselves: deadlines, what a run leaves going on, and who is to blame for a process's end.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use workrole_plugin::__private::protocol::RunId;

use super::{
    KEPT_WAITING, Runs,
    run::{Phase, Run, Stop},
};
use crate::engine::types::{Cx, Event, OVERDUE, ProcessId, Task, Verdict};

/// How long the neighbours of a run that will not stop get to finish before the process is killed under them.
pub(super) const NEIGHBOURS: Duration = Duration::from_secs(10);

impl Runs {
    pub fn enforce_deadlines(&mut self, cx: &mut Cx) {
        let now = cx.now;
        if !self.next_deadline.is_some_and(|deadline| cx.due(deadline)) {
            return;
        }
        self.next_deadline = self.all.values().map(|run| run.deadline).filter(|deadline| *deadline > now).min();
        let mut overdue = BTreeMap::new();
        let debugged = Vec::from_iter(self.all.values().filter(|run| run.is_debugged).map(|run| run.place.process));
        for id in self.select(|run| run.deadline <= now) {
            let Some(run) = self.all.get_mut(&id) else { continue };
            let asked = run.asked.or(self.journals.waits_for_store_since(id));
            match run.stop {
                None if debugged.contains(&run.place.process) => {
                    let deadline = now + run.limit();
                    run.deadline = deadline;
                    self.note_deadline(deadline);
                }
                None if asked.is_some_and(|at| now - at > KEPT_WAITING) => self.cancel(cx, id, Stop::Asked),
                None if run.calls.as_ref().is_some_and(|calls| calls.has_met_outage) => {
                    self.cancel(cx, id, Stop::Asked)
                }
                None => self.cancel(cx, id, Stop::Timeout),
                Some((_, since)) if run.place.killable => {
                    let (first, _) = overdue.entry(run.place.process).or_insert((since, run.start.spec.name.clone()));
                    *first = since.min(*first);
                }
                Some(_) => {
                    let work = &*run.start.spec.name;
                    tracing::warn!(work, "a cancelled run goes on, and cannot be killed in the host's own process");
                    run.deadline = now + Duration::from_secs(600);
                    self.note_deadline(now + Duration::from_secs(600));
                }
            }
        }
        self.has_overdue = !overdue.is_empty();
        for (process, (since, work)) in overdue {
            cx.emit(Event::Retire(process, work));
            let end = since + OVERDUE + NEIGHBOURS;
            if !self.waits_for_neighbours(process, now, end) {
                cx.emit(Event::Kill(process));
            } else if end > now {
                self.note_deadline(end);
            }
        }
    }

    /// A job that is killed for its neighbour runs again apart. A polled work cannot, since it lives in its library's
    /// first process, so its next run is waited for instead, as long as the process still answers.
    fn waits_for_neighbours(&self, process: ProcessId, now: Instant, end: Instant) -> bool {
        let present = || self.all.values().filter(|run| run.place.process == process && run.phase != Phase::Queued);
        let mut neighbours = present().filter(|run| run.deadline > now);
        if now < end {
            return neighbours.next().is_some();
        }
        let answers = present().all(|run| run.deadline > now || run.has_answered());
        let was_displaced = |run: &Run| run.start.work.is_some_and(|work| self.displaced.contains(&work));
        answers && neighbours.any(|run| matches!(run.start.task, Task::Work) && was_displaced(run))
    }

    /// The run's own code has ended, and a thread or program that it started has not. It keeps its claim meanwhile, as
    /// one that ignores its cancellation does.
    pub(super) fn linger(&mut self, cx: &mut Cx, id: RunId, mut run: Box<Run>, verdict: Verdict) {
        if run.stop.is_none() {
            run.stop = Some((Stop::Asked, cx.now));
            run.deadline = cx.now + OVERDUE;
            self.note_deadline(run.deadline);
        }
        run.outcome = Some(verdict);
        self.all.insert(id, run);
    }

    /// What the run had left going on has ended too.
    pub(super) fn settled(&mut self, cx: &mut Cx, process: ProcessId, id: RunId) {
        let outcome = self.all.get_mut(&id).filter(|run| run.place.process == process).and_then(|it| it.outcome.take());
        if let Some(verdict) = outcome
            && let Some(run) = self.all.remove(&id)
        {
            let verdict = self.excuse(cx, &run, verdict, true);
            self.finish(cx, id, run, verdict);
        }
    }

    /// A job that timed out in a stalled process may have been kept from running by another. It runs again with fewer
    /// neighbours, and the timeout counts once it has none.
    pub(super) fn excuse(&mut self, cx: &mut Cx, run: &Run, verdict: Verdict, has_answered: bool) -> Verdict {
        let is_job_timeout = run.is_running_job() && matches!(run.stop, Some((Stop::Timeout, _)));
        if !is_job_timeout || !matches!(verdict, Verdict::Failed { .. }) {
            return verdict;
        }
        let was_stalled = run.stalled.map_or(!has_answered, |stalled| stalled >= run.limit() / 10);
        if !was_stalled || !self.sharing.is_shared(run.place.process) {
            return verdict;
        }
        if run.is_unwanted {
            return Verdict::Interrupted;
        }
        let (work, job) = (&*run.start.spec.name, run.start.task.job().map(|job| job.claim.id));
        tracing::warn!(work, job, "timed out while the process that it shared was blocked, so it runs again apart");
        self.suspect(cx, run, "was blocked")
    }

    fn suspect(&mut self, cx: &mut Cx, run: &Run, how: &str) -> Verdict {
        Verdict::Suspect(format!("a process that it shared {how}"), self.sharing.next_cohort(cx, run.place.process))
    }

    /// A crash is held against a job only if no other has ever run in the process.
    pub fn exited(&mut self, cx: &mut Cx, process: ProcessId, how: &str, killed: bool) {
        self.constructed.retain(|(other, _), _| *other != process);
        self.journals.drop_resting(cx, |other| other == process);
        let runs: Vec<_> = self.all.extract_if(.., |_, run| run.place.process == process).collect();
        let present = runs.iter().filter(|(_, run)| run.phase != Phase::Queued).count();
        let had_overdue = runs.iter().any(|(_, run)| run.stop.is_some() && run.deadline <= cx.now);
        for (id, mut run) in runs {
            let verdict = if run.stop.is_some() || run.phase == Phase::Queued {
                let has_answered = run.has_answered();
                let mut verdict = run.outcome.take().unwrap_or_else(|| run.verdict_of_stop());
                if let Verdict::Failed { crashed, .. } = &mut verdict {
                    // Its retry would take its neighbours down again.
                    *crashed = true;
                }
                self.excuse(cx, &run, verdict, has_answered)
            } else if killed && had_overdue && run.is_running_job() {
                // Back among new jobs, the next one that hangs would cut it short again.
                self.suspect(cx, &run, "was killed")
            } else if killed {
                if matches!(run.start.task, Task::Work) {
                    self.displaced.extend(run.start.work);
                }
                Verdict::Interrupted
            } else if present > 1 || (run.is_running_job() && self.sharing.is_shared(process)) {
                self.suspect(cx, &run, how)
            } else {
                Verdict::Failed { error: format!("its process {how}"), permanent: false, crashed: true }
            };
            self.finish(cx, id, run, verdict);
        }
        self.sharing.forget(process);
    }
}

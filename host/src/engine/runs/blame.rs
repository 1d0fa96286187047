//! Who is to blame when a process ends or stalls. It counts against a job only if no other has ever run there.

use super::{
    Runs,
    run::{Phase, Run},
};
use crate::engine::types::{EngineContext, ProcessId, Task, Verdict};

impl Runs {
    /// `killed` says that the host has ended the process.
    pub fn exited(&mut self, cx: &mut EngineContext, process: ProcessId, how: &str, killed: bool) {
        self.constructors.retain(|(other, _), _| *other != process);
        self.journals.drop_kept(cx, |other| other == process);
        let runs: Vec<_> = self.all.extract_if(.., |_, run| run.place.process == process).collect();
        let present = runs.iter().filter(|(_, run)| run.phase != Phase::Queued).count();
        let had_overdue = runs.iter().any(|(_, run)| run.cancellation.is_some() && run.deadline <= cx.now);
        for (id, mut run) in runs {
            let verdict = if run.cancellation.is_some() || run.phase == Phase::Queued {
                let has_answered = run.has_answered();
                let mut verdict = run.withheld_verdict.take().unwrap_or_else(|| run.verdict_of_cancellation());
                if let Verdict::Failed { crashed, .. } = &mut verdict {
                    // Its retry would take its neighbours down again.
                    *crashed = true;
                }
                self.excuse_stall(cx, &run, verdict, has_answered)
            } else if killed && had_overdue && run.is_running_job() {
                // Back among new jobs, the next one that hangs would cut it short again.
                self.suspect(cx, &run, "was killed")
            } else if killed {
                if let (Task::Work, Some(work)) = (&run.start.task, run.start.work) {
                    self.displaced.insert(work);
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

    /// A job that timed out in a stalled process may have been kept from running by another. It runs again with fewer
    /// neighbours, and the timeout counts once it has none.
    pub(super) fn excuse_stall(
        &mut self,
        cx: &mut EngineContext,
        run: &Run,
        verdict: Verdict,
        has_answered: bool,
    ) -> Verdict {
        if !run.is_running_job() || !run.has_timed_out() || !matches!(verdict, Verdict::Failed { .. }) {
            return verdict;
        }
        let was_stalled = match run.stalled {
            Some(stalled) => stalled >= run.time_limit() / 10,
            None => !has_answered,
        };
        if !was_stalled || !self.sharing.is_shared(run.place.process) {
            return verdict;
        }
        if run.is_unwanted {
            return Verdict::Interrupted;
        }
        let work = &*run.start.spec.name;
        let job = run.start.task.job().map(|job| job.claim.id);
        tracing::warn!(work, job, "timed out while the process that it shared was blocked, so it runs again apart");
        self.suspect(cx, run, "was blocked")
    }

    fn suspect(&mut self, cx: &mut EngineContext, run: &Run, how: &str) -> Verdict {
        Verdict::Suspect(format!("a process that it shared {how}"), self.sharing.next_cohort(cx, run.place.process))
    }
}

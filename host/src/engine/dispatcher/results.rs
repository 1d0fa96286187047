//! What follows for a work from the end of its runs, and from the store's answers to its permits and writes.

use std::{sync::Arc, time::Duration};

use super::{
    Dispatcher,
    holds::GroupCheck,
    work::{Idle, RESERVATION, Suspect},
};
use crate::{
    ErrorKind, JobId, Result,
    engine::types::{EngineContext, Event, FinishedRun, Start, Task, Verdict, Waiter, WorkId},
    plugins::Spec,
    store::types::{Claimed, Grant, PermitId, Write},
};

impl Dispatcher {
    pub fn run_finished(&mut self, cx: &mut EngineContext, id: WorkId, run: FinishedRun) {
        self.quarantine.run_finished(run.id, &run.start);
        let FinishedRun { start: Start { spec, task, permit, .. }, process, fence, took, had_slot, verdict, .. } = run;
        if task.is_run() {
            self.works[id].run_finished(took, had_slot);
            self.note_activity();
        } else {
            self.works[id].is_asking = false;
        }
        // Old code's word says nothing of its replacement.
        let is_current = Arc::ptr_eq(&self.works[id].spec, &spec);
        let has_run = took.is_some();
        match (task, verdict) {
            (task @ (Task::Job(_) | Task::Chunk(_)), Verdict::Suspect(_, cohort)) if has_run => {
                for job in self.keep_for_rerun(cx, id, task.into_jobs()) {
                    self.works[id].suspects.push_back(Suspect { job, cohort: Some(cohort) });
                }
                self.works.with_claims.insert(id);
                self.works.update_rank(id, cx.now);
            }
            (Task::Chunk(jobs), Verdict::Split { error, crashed }) => {
                let work = &*spec.name;
                tracing::warn!(work, jobs = jobs.len(), error, "the chunk is split, to find the job at fault");
                let jobs = self.keep_for_rerun(cx, id, jobs);
                self.works[id].split(cx, jobs, crashed);
                self.works.with_claims.insert(id);
                self.works.update_rank(id, cx.now);
            }
            (Task::Chunk(jobs), Verdict::Each(verdicts)) => {
                for (job, verdict) in jobs.into_iter().zip(verdicts) {
                    self.job_finished(cx, id, spec.clone(), job, verdict, has_run);
                }
            }
            (Task::Chunk(jobs), Verdict::Interrupted) => {
                for job in jobs {
                    cx.hand_back(job);
                }
            }
            (Task::Job(job), verdict) if has_run || matches!(verdict, Verdict::Interrupted) => {
                self.job_finished(cx, id, spec, job, verdict, has_run);
            }
            // The work has failed, and no job: a polled run, its `has_work`, or a constructor.
            (task, Verdict::Failed { error, .. } | Verdict::Suspect(error, _)) => {
                for job in task.into_jobs() {
                    cx.hand_back(job);
                }
                if is_current {
                    self.works.back_off(cx, id, error);
                }
            }
            (_, Verdict::Later(delay)) => {
                self.works[id].idle = Some(Idle::PutOff);
                self.works.sleep(id, cx.now, Duration::from_millis(delay.max(20) as u64));
            }
            (Task::Prepare, Verdict::Done { .. }) if process == self.works[id].process => {
                if spec.info.has_queue() {
                    self.works[id].clear_backoff();
                }
                self.works.prepared.insert(id);
            }
            (Task::Probe, Verdict::Done { result, .. }) if is_current => {
                self.probed(cx, id, result.is_some_and(|yes| yes.get() == "true"));
            }
            (Task::Work, Verdict::Done { effects: Some(effects), .. }) => {
                // The permit is kept until they are written, or another host would find the same thing to do.
                let waiter = Waiter::Work { work: id, permit, fresh: effects.fresh };
                let write = Write::Effects { id: cx.random_id(), fence, effects, once: None };
                self.works.write(cx, id, write, waiter);
                return;
            }
            (Task::Work, Verdict::Done { .. }) => self.works[id].clear_backoff(),
            _ => {}
        }
        self.works.return_used_permit(cx, id, permit);
    }

    /// Hands back those of a broken run's jobs that were cancelled or held while it went on, and gives the others.
    fn keep_for_rerun(&mut self, cx: &mut EngineContext, id: WorkId, jobs: Vec<Claimed>) -> Vec<Claimed> {
        let mut kept = Vec::new();
        for job in jobs {
            if self.fetcher.is_cancelled(job.claim.id) || self.works.new_holds.has_group_of(id, &job) {
                cx.hand_back(job);
            } else {
                kept.push(job);
            }
        }
        if kept.iter().any(|job| job.claim.group.is_some()) {
            self.works[id].group_check = GroupCheck::Needed;
            self.fetcher.fetch_soon();
        }
        kept
    }

    /// Draws from a job's verdict what it says of its work, and passes it on.
    fn job_finished(
        &mut self,
        cx: &mut EngineContext,
        id: WorkId,
        spec: Arc<Spec>,
        job: Claimed,
        verdict: Verdict,
        has_run: bool,
    ) {
        let verdict = match verdict {
            Verdict::Unavailable(error) if Arc::ptr_eq(&self.works[id].spec, &spec) => {
                self.found_unavailable(cx, id, job.claim.id, error)
            }
            Verdict::Done { .. } | Verdict::Halted(..) => {
                self.works[id].unavailability.succeeded(job.claim.id);
                verdict
            }
            _ => verdict,
        };
        if self.works[id].limits.concurrency.is_some() && self.works[id].error.is_none() {
            self.works.wake(id, cx.now);
        }
        if has_run && self.works[id].asleep_until.is_none() {
            self.works[id].clear_backoff();
        }
        cx.emit(Event::JobFinished(job, spec, verdict));
    }

    /// Backs the work off, and says what becomes of the job.
    fn found_unavailable(&mut self, cx: &mut EngineContext, id: WorkId, job: JobId, error: String) -> Verdict {
        let work = &mut self.works[id];
        let complaint = work.unavailability.note_complaint(job, cx.now);
        if complaint.is_refuted() {
            tracing::warn!(work = &*work.spec.name, job, error, "failed, as other jobs find the work available");
            return Verdict::failed(error);
        }
        // The runs that were under way together count as one failure.
        if work.error.is_none() || work.asleep_until.is_none() {
            work.unavailability.has_other_jobs = work.backlog || !work.jobs.is_empty();
            self.works.back_off(cx, id, error);
        }
        let work = &mut self.works[id];
        let backoff = work.asleep_until.map_or(Duration::ZERO, |until| until.saturating_duration_since(cx.now));
        work.unavailability.verdict(complaint, cx.now, backoff, work.failures)
    }

    fn probed(&mut self, cx: &mut EngineContext, id: WorkId, is_ready: bool) {
        let work = &mut self.works[id];
        if is_ready {
            work.probed_ready_at = Some(cx.now);
            work.idle = None;
            return;
        }
        let poll = Duration::from_millis(work.spec.info.poll_ms as u64);
        work.idle = Some(Idle::InEpoch(work.asked_in_epoch));
        work.clear_backoff();
        self.works.hand_back(cx, id);
        self.works.sleep(id, cx.now, poll);
    }

    pub fn permit_answered(&mut self, cx: &mut EngineContext, id: WorkId, permit: PermitId, grant: Result<Grant>) {
        let work = &mut self.works[id];
        work.is_asking = false;
        let delay = match grant {
            Ok(Grant::Granted) => {
                work.permit = Some(permit);
                work.reserved_until = cx.now;
                self.works.with_claims.insert(id);
                return;
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                self.works.back_off(cx, id, error.to_string());
                return;
            }
            Ok(Grant::Denied(Some(until))) => cx.clock.instant(until).saturating_duration_since(cx.now),
            _ => RESERVATION,
        };
        work.idle = Some(Idle::InEpoch(work.asked_in_epoch));
        self.works.sleep(id, cx.now, delay);
    }

    pub fn written(&mut self, cx: &mut EngineContext, waiter: Waiter, answer: Result<()>) {
        match waiter {
            Waiter::SoleSuspect(job) => self.quarantine.sole_suspect_written(job),
            Waiter::Hold(id, group) => {
                self.works.new_holds.written(id, group);
                self.fetcher.fetch_soon();
            }
            Waiter::PermitReturned(id) => self.works[id].pending_writes -= 1,
            Waiter::Work { work: id, permit, fresh } => {
                self.works[id].pending_writes -= 1;
                self.works.return_used_permit(cx, id, permit);
                let is_blameless = |kind| kind == ErrorKind::NotFound || (kind == ErrorKind::Conflict && fresh);
                match answer {
                    Err(error) if !is_blameless(error.kind()) => self.works.back_off(cx, id, error.to_string()),
                    _ => self.works[id].clear_backoff(),
                }
            }
            _ => {}
        }
    }
}

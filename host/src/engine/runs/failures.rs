//! What a plugin's failure hook is told of a run.

use workrole_plugin::__private::protocol::{Failure, FailureKind, RunId};

use super::{
    chunks::number_of_job,
    run::{Phase, Run},
};
use crate::{
    engine::types::{EngineContext, Event, Verdict},
    plugins::Spec,
    store::{history::Halt, types::Claimed},
};

/// What a failure costs its job.
enum Cost {
    Nothing,
    OneAttempt,
    AllAttempts,
}

impl Run {
    pub fn report_failures(&self, cx: &mut EngineContext, id: RunId, verdict: &Verdict) {
        if !self.start.spec.reports_failures {
            return;
        }
        let Verdict::Each(verdicts) = verdict else {
            self.report_failure(cx, id, self.start.task.job(), verdict);
            return;
        };
        for (index, (job, verdict)) in self.start.task.jobs().iter().zip(verdicts).enumerate() {
            self.report_failure(cx, number_of_job(id, index), Some(job), verdict);
        }
    }

    fn report_failure(&self, cx: &mut EngineContext, id: RunId, job: Option<&Claimed>, verdict: &Verdict) {
        let (error, kind, cost) = match verdict {
            Verdict::Failed { error, permanent, crashed } => {
                // A run that was cancelled has not brought down the process that was killed under it.
                let kind =
                    if *crashed && self.cancellation.is_none() { FailureKind::Crash } else { FailureKind::Error };
                (error, kind, if *permanent { Cost::AllAttempts } else { Cost::OneAttempt })
            }
            Verdict::Halted(_, Halt::Failed { error, .. } | Halt::TimedOut(error)) => {
                (error, FailureKind::Error, Cost::AllAttempts)
            }
            Verdict::Suspect(error, _) | Verdict::Split { error, .. } => (error, FailureKind::Crash, Cost::Nothing),
            Verdict::Unavailable(error) => (error, FailureKind::Unavailable, Cost::Nothing),
            _ => return,
        };
        let mut failure = failure_of(&self.start.spec, job);
        failure.run = id;
        failure.error.clone_from(error);
        failure.kind = match self.phase {
            Phase::Constructing => FailureKind::Setup,
            _ if self.has_timed_out() => FailureKind::Timeout,
            _ => kind,
        };
        failure.retries = match cost {
            Cost::OneAttempt if self.is_running_job() => failure.retries,
            Cost::AllAttempts if self.is_running_job() => false,
            _ => true,
        };
        cx.emit(Event::ReportFailure(failure, Some(self.place.process)));
    }
}

/// That of an attempt which counts, still without its error.
pub(in crate::engine) fn failure_of(spec: &Spec, job: Option<&Claimed>) -> Box<Failure> {
    Box::new(Failure {
        id: 0,
        run: 0,
        work: spec.info.name.clone(),
        job: job.map(|job| job.claim.id),
        attempt: job.map_or(1, Claimed::attempt),
        of: job.map_or(1, |job| job.max_attempts.unwrap_or(spec.info.attempts)),
        kind: FailureKind::Error,
        error: String::new(),
        retries: job.is_none_or(|job| !job.is_last_attempt(&spec.info)),
        group: job.and_then(|job| job.claim.group.clone()),
        batch: job.and_then(|job| job.claim.batch.clone()),
        meta: job.map(|job| job.meta.clone()).unwrap_or_default(),
    })
}

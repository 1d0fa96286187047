//! What the log, the metrics and the traces say of a run.

use std::time::Duration;

use crate::{
    config::redact,
    engine::types::{Cx, Metric, Output, Start, Verdict},
    store::history::Halt,
    traces::Span,
};

pub(super) fn started(start: &Start) {
    let (job, attempt) = start.task.job().map(|job| (job.claim.id, job.attempt())).unzip();
    tracing::info!(work = &*start.spec.name, job, attempt, "started");
}

pub(super) fn ended(cx: &mut Cx, start: &Start, took: Duration, verdict: &Verdict) {
    let (work, seconds) = (&*start.spec.name, took.as_secs_f64());
    let (job, attempt) = start.task.job().map(|job| (job.claim.id, job.attempt())).unzip();
    let duration_ms = (seconds * 1e5).round() / 100.0;
    let mut succeeded = false;
    match verdict {
        Verdict::Halted(_, Halt::Failed { error, .. } | Halt::TimedOut(error)) => {
            tracing::error!(work, job, duration_ms, error = &*redact(error), "failed for good");
        }
        Verdict::Halted(_, Halt::Parked(parked)) => {
            return tracing::warn!(work, job, duration_ms, error = &*redact(&parked.error), "parked");
        }
        Verdict::Done { .. } | Verdict::Halted(..) => {
            succeeded = true;
            let how = match verdict {
                Verdict::Halted(_, Halt::Waiting(_)) => "waiting",
                Verdict::Halted(_, Halt::Restart(_)) => "restarted",
                _ => "finished",
            };
            tracing::info!(work, job, duration_ms, "{how}");
        }
        Verdict::Failed { error, permanent, .. } => {
            match start.task.job().is_some_and(|job| *permanent || job.is_last_attempt(&start.spec.info)) {
                true => tracing::error!(work, job, duration_ms, error, attempt, "failed for good"),
                false => tracing::warn!(work, job, duration_ms, error, attempt, "failed"),
            }
        }
        Verdict::Later(delay_ms) => return tracing::info!(work, job, duration_ms, delay_ms, "put off"),
        Verdict::Unavailable(error) => return tracing::info!(work, job, duration_ms, error, "unavailable"),
        Verdict::Interrupted | Verdict::Suspect(..) => return tracing::info!(work, job, duration_ms, "interrupted"),
    }
    cx.output(Output::Count(Metric::Run { work: start.spec.name.clone(), succeeded, seconds }));
}

pub(super) fn end_span(span: Span, verdict: &Verdict) {
    match verdict {
        Verdict::Halted(_, Halt::Failed { .. }) => span.end("failed", true),
        Verdict::Halted(_, Halt::TimedOut(_)) => span.end("timed-out", true),
        Verdict::Halted(_, Halt::Parked(_)) => span.end("parked", true),
        Verdict::Halted(_, Halt::Waiting(_)) => span.end("waiting", false),
        Verdict::Done { .. } | Verdict::Halted(..) => span.end("done", false),
        Verdict::Failed { crashed: true, .. } => span.end("crashed", true),
        Verdict::Failed { .. } => span.end("failed", true),
        Verdict::Later(_) => span.end("later", false),
        Verdict::Unavailable(_) => span.end("unavailable", true),
        Verdict::Interrupted | Verdict::Suspect(..) => span.end("interrupted", false),
    }
}

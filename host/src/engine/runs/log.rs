//! What the log, the metrics and the traces say of a run.

use std::time::Duration;

use workrole_plugin::__private::protocol::workflow::Halt;

use crate::{
    config::redact,
    engine::types::{Cx, Metric, Output, Start, Verdict},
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
        // A workflow's run is done whatever has become of its instance.
        Verdict::Done { effects, .. } => match effects.as_ref().and_then(|it| it.workflow.as_ref()?.halt.as_ref()) {
            Some(Halt::Failed { error, .. } | Halt::TimedOut { error }) => {
                tracing::error!(work, job, duration_ms, error = &*redact(error), "failed for good");
            }
            Some(Halt::Parked { error }) => {
                return tracing::warn!(work, job, duration_ms, error = &*redact(error), "parked");
            }
            halt => {
                succeeded = true;
                let how = match halt {
                    Some(Halt::Waiting { .. }) => "waiting",
                    Some(Halt::Restart { .. }) => "restarted",
                    _ => "finished",
                };
                tracing::info!(work, job, duration_ms, "{how}");
            }
        },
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
        Verdict::Done { effects, .. } => match effects.as_ref().and_then(|it| it.workflow.as_ref()?.halt.as_ref()) {
            Some(Halt::Failed { .. }) => span.end("failed", true),
            Some(Halt::TimedOut { .. }) => span.end("timed-out", true),
            Some(Halt::Parked { .. }) => span.end("parked", true),
            Some(Halt::Waiting { .. }) => span.end("waiting", false),
            _ => span.end("done", false),
        },
        Verdict::Failed { crashed: true, .. } => span.end("crashed", true),
        Verdict::Failed { .. } => span.end("failed", true),
        Verdict::Later(_) => span.end("later", false),
        Verdict::Unavailable(_) => span.end("unavailable", true),
        Verdict::Interrupted | Verdict::Suspect(..) => span.end("interrupted", false),
    }
}

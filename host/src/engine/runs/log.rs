//! What the log, the metrics and the traces say of a run.

use std::time::Duration;

use crate::{
    config::redact,
    engine::types::{EngineContext, Metric, Output, Start, Task, Verdict},
    store::{history::Halt, types::Claimed},
    traces::{Span, Traces},
};

pub(super) fn started(start: &Start) {
    let work = &*start.spec.name;
    if let Task::Chunk(jobs) = &start.task {
        for job in jobs {
            tracing::info!(work, job = job.claim.id, attempt = job.attempt(), jobs = jobs.len(), "started");
        }
        return;
    }
    let (job, attempt) = start.task.job().map(|job| (job.claim.id, job.attempt())).unzip();
    tracing::info!(work, job, attempt, "started");
}

/// A chunk has a line for each job. To the metrics it is one run, which has succeeded if any job has.
pub(super) fn finished(cx: &mut EngineContext, start: &Start, took: Duration, verdict: &Verdict) {
    let mut best = Count::Neither;
    if let Task::Chunk(jobs) = &start.task {
        for (index, job) in jobs.iter().enumerate() {
            best = best.max(write_line(start, Some(job), took, verdict.of_job(index)));
        }
    } else {
        best = write_line(start, start.task.job(), took, verdict);
    }
    if best != Count::Neither {
        let succeeded = best == Count::Succeeded;
        cx.output(Output::Count(Metric::Run { work: start.spec.name.clone(), succeeded, seconds: took.as_secs_f64() }));
    }
}

/// What a run is to the metrics.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Count {
    Neither,
    Failed,
    Succeeded,
}

fn write_line(start: &Start, claimed: Option<&Claimed>, took: Duration, verdict: &Verdict) -> Count {
    let work = &*start.spec.name;
    let job = claimed.map(|job| job.claim.id);
    let attempt = claimed.map(Claimed::attempt);
    let duration_ms = (took.as_secs_f64() * 1e5).round() / 100.0;
    match verdict {
        Verdict::Halted(_, Halt::Failed { error, .. } | Halt::TimedOut(error)) => {
            tracing::error!(work, job, duration_ms, error = &*redact(error), "failed for good");
            return Count::Failed;
        }
        Verdict::Halted(_, Halt::Parked(parked)) => {
            tracing::warn!(work, job, duration_ms, error = &*redact(&parked.error), "parked");
        }
        Verdict::Done { .. } | Verdict::Halted(..) => {
            let how = match verdict {
                Verdict::Halted(_, Halt::Waiting(_)) => "waiting",
                Verdict::Halted(_, Halt::Restart(_)) => "restarted",
                _ => "finished",
            };
            tracing::info!(work, job, duration_ms, "{how}");
            return Count::Succeeded;
        }
        Verdict::Failed { error, permanent, .. } => {
            if claimed.is_some_and(|job| *permanent || job.is_last_attempt(&start.spec.info)) {
                tracing::error!(work, job, duration_ms, error, attempt, "failed for good");
            } else {
                tracing::warn!(work, job, duration_ms, error, attempt, "failed");
            }
            return Count::Failed;
        }
        Verdict::Later(delay_ms) => tracing::info!(work, job, duration_ms, delay_ms, "put off"),
        Verdict::Unavailable(error) => tracing::info!(work, job, duration_ms, error, "unavailable"),
        Verdict::Interrupted | Verdict::Suspect(..) | Verdict::Split { .. } | Verdict::Each(_) => {
            tracing::info!(work, job, duration_ms, "interrupted")
        }
    }
    Count::Neither
}

/// Each job of a chunk has one, in its own trace.
pub(super) fn begin_spans(traces: &Traces, Start { spec, task, .. }: &mut Start) -> Vec<Span> {
    match task.jobs_mut() {
        [] => vec![traces.begin(&spec.name, None)],
        jobs => jobs.iter_mut().map(|job| traces.begin(&spec.name, Some(job))).collect(),
    }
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
        Verdict::Interrupted | Verdict::Suspect(..) | Verdict::Split { .. } | Verdict::Each(_) => {
            span.end("interrupted", false)
        }
    }
}

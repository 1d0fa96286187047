//! One job, and its log, for a person.

use workrole_plugin::__private::limits::excerpt;

use crate::{
    Job, JobLog,
    cli::output::{fields, first_and_rest, indented, line, optional, readable, sections, table},
    text,
};

pub(super) fn job(job: &Job) -> String {
    let progress = job.progress.as_ref().map(|it| format!("{:.0}% {}", it.fraction * 100.0, it.message));
    let summary = fields([
        ("id", job.id.to_string()),
        ("queue", job.queue.clone()),
        ("state", format!("{}{}", job.state, if job.cancelling { ", asked to stop" } else { "" })),
        ("workflow", optional(job.workflow.as_ref().map(|it| format!("{} {:?}", it.name, it.key)))),
        ("priority", job.priority.to_string()),
        ("key", optional(job.key.as_ref())),
        ("group", optional(job.group.as_ref())),
        ("batch", optional(job.batch.as_ref())),
        ("attempts", job.attempts.to_string()),
        ("interruptions", if job.interruptions > 0 { job.interruptions.to_string() } else { String::new() }),
        ("created", job.created_at.to_string()),
        ("due", optional(job.run_at)),
        ("expires", optional(job.expires_at)),
        ("started", optional(job.started_at)),
        ("finished", optional(job.finished_at)),
        ("progress", optional(progress)),
        ("saved steps", excerpt(&Vec::from_iter(job.steps.iter().map(|step| &*step.name)).join(", "))),
        ("meta", Vec::from_iter(job.meta.iter().map(|(name, value)| format!("{name}={value}"))).join(", ")),
        ("payload", readable(&job.payload)),
        ("result", optional(job.result.as_ref().map(readable))),
        ("error", optional(job.error.as_deref().map(text::summary))),
    ]);
    sections([summary, attempts(job)], "")
}

/// A row for each failure, with its traceback under it.
fn attempts(job: &Job) -> String {
    let mut rows = Vec::new();
    let mut below = vec![String::new()];
    for it in &job.errors {
        let (first, rest) = first_and_rest(&it.error);
        rows.push([it.attempt.to_string(), it.at.to_string(), first]);
        below.push(rest);
    }
    let table = table(["ATTEMPT", "FAILED AT", "ERROR"], rows);
    table.split_inclusive('\n').zip(&below).flat_map(|(row, rest)| [row, rest.as_str()]).collect()
}

pub(super) fn log(it: &JobLog) -> String {
    let heading =
        format!("Attempt {}, as of {}{}:", it.attempt, it.at, if it.cut { ", without its start" } else { "" });
    line(heading) + &indented(&it.text)
}

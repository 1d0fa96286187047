//! `workrole status`.

use workrole_plugin::__private::limits::excerpt;

use super::output::{Format, count, line, optional, relative, sections, table};
use crate::{Client, HostState, HostStatus, Result, Status, Time, WorkStatus};

pub(super) async fn show(format: Format, client: &Client) -> Result<()> {
    let mut status = client.status().await?;
    status.degraded = client.degraded(status.now, &status.hosts).await;
    if let Some(cause) = &status.degraded {
        let warning = format!("degraded, if it still runs: the store takes no writes, not even heartbeats: {cause}");
        for host in &mut status.hosts {
            if host.state.is_live() || host.state == HostState::Lost {
                host.warnings.push(warning.clone());
            }
        }
    }
    format.print(&status, describe)
}

fn describe(status: &Status) -> String {
    let mut parts = Vec::new();
    if status.paused {
        parts.push(line("Everything is paused; `workrole resume` lifts that."));
    }
    parts.push(queues(status));
    if status.open_batches + status.closed_batches > 0 {
        let open = status.open_batches;
        let closed = status.closed_batches;
        parts.push(line(format!("Batches: {open} open, {closed} closed and unfinished.")));
    }
    parts.extend([works(status), hosts(status), processes(status), status.hosts.iter().flat_map(notes).collect()]);
    if status.degraded.is_none() && !status.hosts.iter().any(|host| host.state.is_live()) {
        parts.push(line("No host is running; `workrole run` starts one."));
    }
    sections(parts, "")
}

fn queues(status: &Status) -> String {
    let rows = status.queues.iter().map(|it| {
        let [scheduled, ready, running, done, dead, cancelled] =
            [it.scheduled, it.ready, it.running, it.done, it.dead, it.cancelled].map(|count| count.to_string());
        let expired = (it.total_expired > 0).then(|| format!("{} expired", it.total_expired));
        let groups = (it.held_groups > 0).then(|| format!("{} held", count(it.held_groups as usize, "group")));
        let note = note([
            it.paused.then(|| "paused".into()),
            hold(status, it.held_until),
            groups,
            limited(status, &it.name),
            expired,
        ]);
        [it.name.clone(), scheduled, ready, running, done, dead, cancelled, note]
    });
    table(["QUEUE", "SCHEDULED", "READY", "RUNNING", "DONE", "DEAD", "CANCELLED", "NOTE"], rows)
}

fn works(status: &Status) -> String {
    // One that the running hosts no longer have is of interest only while it has jobs that need somebody.
    let is_served = status.hosts.iter().any(|host| host.state.is_live());
    let is_needed = |name: &String| {
        status.queues.iter().any(|it| it.name == *name && it.scheduled + it.ready + it.running + it.dead > 0)
    };
    let rows =
        status.works.iter().filter(|work| work.hosts > 0 || !is_served || is_needed(&work.info.name)).map(|work| {
            [
                work.info.name.clone(),
                work.info.kind.to_string(),
                work.info.priority.to_string(),
                work.hosts.to_string(),
                work.running.to_string(),
                optional(work.next_run.map(|time| format!("{time} ({})", relative(time, status.now)))),
                work_note(status, work),
            ]
        });
    table(["WORK", "KIND", "PRIORITY", "HOSTS", "RUNNING", "NEXT RUN", "NOTE"], rows)
}

fn work_note(status: &Status, work: &WorkStatus) -> String {
    let error = work.error.as_ref().map(|error| format!("backed off: {}", error.trim()));
    let chunk = work.info.chunk.map(|jobs| format!("chunks of {jobs}"));
    let skipped = (work.skipped_ticks > 0).then(|| format!("{} skipped", count(work.skipped_ticks as usize, "tick")));
    note([
        work.paused.then(|| "paused".into()),
        hold(status, work.held_until),
        limited(status, &work.info.name),
        chunk,
        skipped,
        error,
    ])
}

fn hold(status: &Status, until: Option<Time>) -> Option<String> {
    until.map(|time| format!("held until {time} ({})", relative(time, status.now)))
}

fn limited(status: &Status, work: &str) -> Option<String> {
    Some(format!("limited to {}", status.limits.iter().find(|limit| limit.work == work)?.describe()?))
}

fn note(parts: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(parts.into_iter().flatten()).join("; ")
}

fn hosts(status: &Status) -> String {
    let rows = status.hosts.iter().map(|host| {
        [
            host.name.clone(),
            host.pid.to_string(),
            host.version.clone(),
            format!("{}{}", host.state, if host.silent { ", but silent" } else { "" }),
            format!("{}/{}", host.running.values().sum::<u32>(), host.concurrency),
            relative(host.started_at, status.now),
            relative(host.heartbeat, status.now),
            excerpt(&host.works.join(", ")),
        ]
    });
    table(["HOST", "PID", "VERSION", "STATE", "SLOTS", "STARTED", "HEARTBEAT", "WORKS"], rows)
}

fn processes(status: &Status) -> String {
    let mut rows = Vec::new();
    for host in status.hosts.iter().filter(|host| host.state.is_live()) {
        for process in &host.processes {
            let memory = process.memory_bytes.map(|bytes| format!("{} MB", bytes.div_ceil(1_000_000)));
            let host = format!("{} ({})", host.name, host.pid);
            rows.push([process.plugin.clone(), host, optional(memory), process.runs.to_string()]);
        }
    }
    table(["PROCESS OF", "HOST", "MEMORY", "RUNS"], rows)
}

fn notes(host: &HostStatus) -> impl Iterator<Item = String> {
    let refused = host.refused.iter().map(|refused| format!("refused {}: {}", refused.file, refused.reason));
    refused.chain(host.warnings.iter().cloned()).map(|note| line(format!("{} ({}): {note}", host.name, host.pid)))
}

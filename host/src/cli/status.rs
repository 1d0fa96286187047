//! `workrole status`, `pause` and `resume`.

use std::time::Duration;

use workrole_plugin::__private::limits::excerpt;

use super::{
    output::{Format, line, optional, relative, say, sections, table},
    warn_if_unknown,
};
use crate::{Client, HostState, HostStatus, Result, Status, WorkStatus, store};

/// Hosts beat every second, so one that has been silent for this long has a reason.
const SILENCE_MS: i64 = 3000;
/// A store that takes no write for this long is locked, and not merely busy.
const LOCKED: Duration = Duration::from_secs(2);

pub(super) async fn show(format: Format, client: &Client) -> Result<()> {
    let mut status = client.status().await?;
    let degraded = explain_silence(&mut status, client).await;
    format.print(&status, |status| {
        let paused = status.paused.then(|| line("Everything is paused; `workrole resume` lifts that."));
        let idle = !degraded && !status.hosts.iter().any(|host| host.state.is_live());
        let idle = idle.then(|| line("No host is running; `workrole run` starts one."));
        let notes = status.hosts.iter().flat_map(notes).collect();
        sections([optional(paused), queues(status), works(status), hosts(status), notes, optional(idle)], "")
    })
}

/// A host cannot write down that it cannot write. So when all are silent, this tries the store itself, and says
/// whether that is the cause.
async fn explain_silence(status: &mut Status, client: &Client) -> bool {
    let may_run = |host: &&mut HostStatus| host.state.is_live() || host.state == HostState::Lost;
    let hosts: Vec<_> = status.hosts.iter_mut().filter(may_run).collect();
    if hosts.is_empty() || hosts.iter().any(|host| status.now.0 - host.heartbeat.0 < SILENCE_MS) {
        return false;
    }
    let cause = match tokio::time::timeout(LOCKED, client.store.write(store::status::probe)).await {
        Ok(Ok(())) => return false,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is locked, or does not answer".into(),
    };
    let warning = format!("degraded, if it still runs: the store takes no writes, not even heartbeats: {cause}");
    hosts.into_iter().for_each(|host| host.warnings.push(warning.clone()));
    true
}

fn queues(status: &Status) -> String {
    let rows = status.queues.iter().map(|it| {
        let [scheduled, ready, running, done, dead, cancelled] =
            [it.scheduled, it.ready, it.running, it.done, it.dead, it.cancelled].map(|count| count.to_string());
        [it.name.clone(), scheduled, ready, running, done, dead, cancelled, optional(it.paused.then_some("paused"))]
    });
    table(["QUEUE", "SCHEDULED", "READY", "RUNNING", "DONE", "DEAD", "CANCELLED", "NOTE"], rows)
}

fn works(status: &Status) -> String {
    let rows = status.works.iter().map(|work| {
        [
            work.info.name.clone(),
            work.info.kind.to_string(),
            work.info.priority.to_string(),
            work.hosts.to_string(),
            work.running.to_string(),
            optional(work.next_run.map(|time| format!("{time} ({})", relative(time, status.now)))),
            held_back(work),
        ]
    });
    table(["WORK", "KIND", "PRIORITY", "HOSTS", "RUNNING", "NEXT RUN", "NOTE"], rows)
}

fn held_back(work: &WorkStatus) -> String {
    let error = work.error.as_ref().map(|error| format!("backed off: {}", error.trim()));
    work.paused.then(|| "paused".into()).into_iter().chain(error).collect::<Vec<_>>().join("; ")
}

fn hosts(status: &Status) -> String {
    let rows = status.hosts.iter().map(|host| {
        [
            host.name.clone(),
            host.pid.to_string(),
            host.version.clone(),
            host.state.to_string(),
            format!("{}/{}", host.running.values().sum::<u32>(), host.concurrency),
            relative(host.started_at, status.now),
            relative(host.heartbeat, status.now),
            excerpt(&host.works.join(", ")),
        ]
    });
    table(["HOST", "PID", "VERSION", "STATE", "SLOTS", "STARTED", "HEARTBEAT", "WORKS"], rows)
}

fn notes(host: &HostStatus) -> impl Iterator<Item = String> {
    let refused = host.refused.iter().map(|refused| format!("refused {}: {}", refused.file, refused.reason));
    refused.chain(host.warnings.iter().cloned()).map(|note| line(format!("{} ({}): {note}", host.name, host.pid)))
}

pub(super) async fn pause(work: Option<&str>, client: &Client) -> Result<()> {
    client.pause(work).await?;
    if let Some(work) = work {
        warn_if_unknown(client, work).await;
    }
    say(format!("Paused {}.", work.unwrap_or("everything")))
}

pub(super) async fn resume(work: Option<&str>, client: &Client) -> Result<()> {
    client.resume(work).await?;
    let status = client.status().await?;
    match work {
        Some(_) if status.paused => tracing::warn!("everything is still paused; `workrole resume` lifts that"),
        Some(work) => warn_if_unknown(client, work).await,
        None => {
            for name in status.works.iter().filter(|work| work.paused).map(|work| &work.info.name) {
                tracing::warn!("{name:?} is still paused; `workrole resume {name}` lifts that");
            }
        }
    }
    say(format!("Resumed {}.", work.unwrap_or("everything")))
}

//! What keeps a ready job from starting, in words. The store's rules say what holds it, and heartbeats say the rest.

use workrole_plugin::__private::limits;

use super::words::{quote, silence, until};
use crate::{
    HostState, HostStatus, Job, QueueStatus, Result, Status, Time, WorkInfo, WorkStatus,
    model::{HostReport, Rate, Redact},
    store::{
        Reader,
        rules::{
            chunks::ShortChunk,
            groups::{self, GroupRules},
            limits as stored,
            obstacles::{self, FullLimit, Obstacle},
        },
        types::Limits,
        views::{jobs, status},
    },
    text,
};

pub(super) fn obstacle(tx: &mut Reader, job: &Job) -> Result<Option<String>> {
    let name = &job.queue;
    let mut status = status::status(tx)?;
    if job.redacted {
        status.redact();
    }
    let work = status.works.iter().find(|work| work.info.name == *name);
    let info = work.map(|work| &work.info);
    if let Some(info) = info.filter(|info| !info.has_queue() && !status.paused) {
        return Ok(Some(format!("{name:?} is {}, which takes no jobs", text::kind(info.kind))));
    }
    if let Some(words) = in_store(tx, job, info)? {
        return Ok(Some(words));
    }
    let is_claimed_over_http = match info {
        Some(info) => info.is_remote(),
        None => queue(&status, name).is_some_and(|queue| queue.total_claimed > 0),
    };
    if is_claimed_over_http {
        return Ok(Some("no HTTP claimer has asked for it".into()));
    }
    let Some(work) = work else {
        let mut reason = format!("no host has the work {name:?}");
        if let Some(nearest) = text::nearest(name, status.works.iter().map(|work| work.info.name.as_str())) {
            reason += &format!("; the nearest is {nearest:?}");
        }
        return Ok(Some(reason));
    };
    match own_limits(&status, work) {
        Some(limits) => Ok(Some(limits)),
        None => on_host(tx, &status, work),
    }
}

/// It is told of the host that is most likely to run the job.
fn on_host(tx: &mut Reader, status: &Status, work: &WorkStatus) -> Result<Option<String>> {
    let name = &work.info.name;
    let rank = |host: &&HostStatus| {
        (
            host.silent,
            host.state != HostState::Running,
            host.errors.contains_key(name),
            reached_host_limit(status, host, name).is_some(),
        )
    };
    let Some(host) = serving(status, name).min_by_key(rank) else {
        return Ok(Some(format!("no host that is running has the work {name:?}")));
    };
    if host.silent {
        return Ok(Some(format!("its host is {}", silence(tx.now, host))));
    }
    if host.state != HostState::Running {
        return Ok(Some(format!("its host {} is {}", host.name, host.state)));
    }
    if let Some(error) = host.errors.get(name) {
        return Ok(Some(format!("{name:?} is backing off after: {}", quote(Some(error)))));
    }
    for rival in status.works.iter().filter(|other| other.info.priority > work.info.priority) {
        if competes(status, host, rival) && obstacles::has_job_to_start(tx, &rival.info.name, Some(&rival.info))? {
            let theirs = rival.info.priority;
            let ours = work.info.priority;
            return Ok(Some(format!("it is outranked by {:?} (priority {theirs} over {ours})", rival.info.name)));
        }
    }
    let peers = serving(status, name).filter(|other| rank(other) == rank(&host));
    let reasons: Vec<_> = peers.filter_map(|host| reached_host_limit(status, host, name)).take(5).collect();
    Ok((!reasons.is_empty()).then(|| reasons.join(", and ")))
}

/// What has kept a host that has the job's work from starting it.
pub(super) fn left_by(tx: &mut Reader, job: &Job, host: &HostReport) -> Result<String> {
    let status = status::status(tx)?;
    let name = &job.queue;
    let work = status.works.iter().find(|work| work.info.name == *name);
    let Some(work) = work.filter(|work| work.info.has_queue() && !work.info.is_remote() && !status.paused) else {
        return Ok(obstacle(tx, job)?.unwrap_or_else(|| "it only waits for its turn".into()));
    };
    if let Some(error) = host.errors.get(name).filter(|_| !work.paused) {
        return Ok(format!("{name:?} was backing off after: {}", quote(Some(error))));
    }
    if let Some(words) = in_store(tx, job, Some(&work.info))?.or_else(|| own_limits(&status, work)) {
        return Ok(words);
    }
    // A limit may have had no room a moment ago.
    let limits = limits_on(tx, job, &work.info)?;
    if limits.is_empty() {
        return Ok("it became so only as the host left".into());
    }
    Ok(format!("{name:?} has {}, and the host does not wait for room under a limit", limits.join(" and ")))
}

fn in_store(tx: &mut Reader, job: &Job, work: Option<&WorkInfo>) -> Result<Option<String>> {
    let found = obstacles::of_job(tx, &job.queue, job.group.as_deref(), job.id, work)?;
    found.map(|obstacle| in_words(tx, job, work, obstacle)).transpose()
}

/// With the command that lifts it.
pub(super) fn in_words(tx: &mut Reader, job: &Job, work: Option<&WorkInfo>, obstacle: Obstacle) -> Result<String> {
    let name = &job.queue;
    let group = job.group.as_deref().unwrap_or_default();
    // Any other name would need a shell's quotes.
    let word = if limits::name(group).is_ok() { group } else { "GROUP" };
    Ok(match obstacle {
        Obstacle::AllPaused => "everything is paused; `workrole resume` lifts that".into(),
        Obstacle::WorkPaused => format!("{name:?} is paused; `workrole resume {name}` lifts that"),
        Obstacle::GroupPaused => {
            format!("its group {group:?} is paused; `workrole resume {name} --group {word}` lifts that")
        }
        Obstacle::WorkHeld(at) => {
            format!(
                "{name:?} is held {}, as a run has asked; `workrole resume {name}` lifts that",
                until(tx.now, Time(at))
            )
        }
        Obstacle::GroupHeld(at) => format!(
            "its group {group:?} is held {}, as a run has asked; `workrole resume {name} --group {word}` lifts that",
            until(tx.now, Time(at))
        ),
        Obstacle::Filling(ShortChunk { jobs, until: at }) => {
            let size = work.and_then(|work| work.chunk).unwrap_or_default();
            format!("its chunk has {jobs} of {size} jobs, and waits for more {}", until(tx.now, Time(at)))
        }
        Obstacle::Behind(first) => {
            let state = jobs::show(tx, first)?.state;
            format!("its group {group:?} runs in order, and job {first}, which is {state}, is ahead of it")
        }
        Obstacle::Group(FullLimit::Concurrency(most)) => {
            format!("its group {group:?} is at its concurrency limit of {most}")
        }
        Obstacle::Group(FullLimit::Rate(rate, at)) => {
            let rate = as_written(tx, rate, name, Some(group), work)?;
            format!("its group {group:?} is at its rate limit of {rate} {}", until(tx.now, Time(at)))
        }
        Obstacle::Work(FullLimit::Concurrency(most)) => {
            match stored::stored(tx, name, None)?.and_then(|it| it.concurrency) {
                Some(_) => format!("{name:?} is at the concurrency of {most} that `workrole limit` has set"),
                None => format!("{name:?} is at its global_concurrency limit of {most}"),
            }
        }
        Obstacle::Work(FullLimit::Rate(rate, at)) => {
            let rate = as_written(tx, rate, name, None, work)?;
            format!("{name:?} is at its rate limit of {rate} {}", until(tx.now, Time(at)))
        }
    })
}

/// The limits over all hosts that apply to a job, in words.
fn limits_on(tx: &mut Reader, job: &Job, work: &WorkInfo) -> Result<Vec<String>> {
    let mut scopes = vec![(None, stored::in_force(tx, &job.queue, Some(work))?)];
    if let Some(group) = job.group.as_deref() {
        let limits = groups::states(tx, &job.queue, GroupRules::of(Some(work)), &[group])?[0].limits;
        let concurrency = if work.ordered { Some(1) } else { limits.concurrency };
        scopes.push((Some(group), Limits { concurrency, ..limits }));
    }
    let mut found = Vec::new();
    for (group, Limits { concurrency, rate }) in scopes {
        let scope = if group.is_some() { " for the job's group" } else { "" };
        if let Some(most) = concurrency {
            found.push(format!("a concurrency limit of {most}{scope}"));
        }
        if let Some(rate) = rate {
            found.push(format!("a rate limit of {}{scope}", as_written(tx, rate, &job.queue, group, Some(work))?));
        }
    }
    Ok(found)
}

/// A rate that is in force, in the words of whoever has set it.
fn as_written(tx: &mut Reader, rate: Rate, name: &str, group: Option<&str>, work: Option<&WorkInfo>) -> Result<String> {
    let stored = stored::stored(tx, name, group)?.and_then(|limit| limit.rate);
    let declared = work.and_then(|work| if group.is_some() { work.group_rate.clone() } else { work.rate.clone() });
    Ok(stored.or(declared).filter(|text| Rate::parse(text) == Ok(rate)).unwrap_or_else(|| rate.to_string()))
}

fn serving<'a>(status: &'a Status, name: &'a String) -> impl Iterator<Item = &'a HostStatus> {
    status.hosts.iter().filter(move |host| host.state.is_live() && host.works.contains(name))
}

/// The limit of its own that keeps a host from starting one more run of this work.
fn reached_host_limit(status: &Status, host: &HostStatus, work: &str) -> Option<String> {
    let name = &host.name;
    let slots = host.concurrency;
    if host.running.values().sum::<u32>() >= slots {
        let running = status.works.iter().map(|work| &work.info).filter(|info| host.running.contains_key(&info.name));
        let busy: Vec<_> = running.map(|info| format!("{:?} (priority {})", info.name, info.priority)).collect();
        let busy = limits::excerpt(&busy.join(", "));
        return Some(format!("its host {name} is at its concurrency limit of {slots}, busy with {busy}"));
    }
    reached_concurrency(host, work).map(|most| format!("{work:?} is at its concurrency limit of {most} on {name}"))
}

fn reached_concurrency(host: &HostStatus, work: &str) -> Option<u32> {
    host.work_concurrency.get(work).copied().filter(|most| host.running.get(work) >= Some(most))
}

/// If the work runs as often as the `concurrency` on each of its hosts allows. The queue's count is exact.
fn own_limits(status: &Status, work: &WorkStatus) -> Option<String> {
    let name = &work.info.name;
    let running = queue(status, name).map_or(work.running.into(), |queue| queue.running);
    let own = |host: &HostStatus| Some((*host.work_concurrency.get(name)?, host.name.clone()));
    let own: Vec<_> = serving(status, name).map(own).collect::<Option<_>>()?;
    let (first, _) = own.first()?;
    if running < own.iter().map(|(most, _)| u64::from(*most)).sum() {
        return None;
    }
    if own.iter().all(|(most, _)| most == first) {
        return Some(format!("{name:?} is at its concurrency limit of {first}"));
    }
    let each = Vec::from_iter(own.iter().take(5).map(|(most, host)| format!("{most} on {host}")));
    Some(format!("{name:?} is at its concurrency limits of {}", each.join(" and ")))
}

/// Whether the host would give its next free slot to a job of this work. What `has_work` would say is not in the store.
fn competes(status: &Status, host: &HostStatus, work: &WorkStatus) -> bool {
    let name = &work.info.name;
    let has_jobs = queue(status, name).is_some_and(|queue| queue.ready > 0);
    let is_run_here = work.info.has_queue() && !work.info.is_remote() && host.works.contains(name);
    let has_room = reached_concurrency(host, name).is_none() && own_limits(status, work).is_none();
    has_jobs && is_run_here && has_room && !host.errors.contains_key(name)
}

fn queue<'a>(status: &'a Status, name: &str) -> Option<&'a QueueStatus> {
    status.queues.iter().find(|queue| queue.name == name)
}

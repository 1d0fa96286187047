//! Why a job is not running.

use super::Client;
use crate::{
    HostState, HostStatus, Job, JobId, JobState, Result, Status, Time, WorkStatus,
    store::{
        listing,
        permits::{self, Limits},
        status,
    },
    text,
};

impl Client {
    /// Why this job is not running, in a sentence.
    pub async fn why(&self, id: JobId) -> Result<String> {
        self.store
            .read(move |tx| {
                let (job, status) = (listing::job(tx, id)?, status::status(tx)?);
                let work = status.works.iter().find(|work| work.info.name == job.queue);
                let room = permits::unlocked_room(
                    tx,
                    &job.queue,
                    work.map(|work| Limits::of(&work.info)).unwrap_or_default(),
                )?;
                Ok(text::one_line(&format!("Job {id} {}.", reason(&job, &status, work, room.err()))).into())
            })
            .await
    }
}

fn reason(job: &Job, status: &Status, work: Option<&WorkStatus>, limited_until: Option<i64>) -> String {
    let until = |time: Time| format!("until {time} (in {})", text::duration(time.0 - status.now.0));
    let error = job.error.as_deref().unwrap_or_default().trim();
    match (job.state, job.run_at) {
        (JobState::Running, _) if job.cancelling => "is running, and has been asked to stop".into(),
        (JobState::Running, _) => "is running".into(),
        (JobState::Done, _) => "is done".into(),
        (JobState::Cancelled, _) => "was cancelled".into(),
        (JobState::Dead, _) => format!("is dead after attempt {} failed with: {error}", job.attempts),
        (JobState::Scheduled, None) => {
            "runs a workflow instance, which waits for a signal or an answer, or is parked".into()
        }
        (JobState::Scheduled, Some(at)) if job.attempts > 0 => {
            format!("is backing off {} after attempt {} failed with: {error}", until(at), job.attempts)
        }
        (JobState::Scheduled, Some(at)) => format!("is not due {}", until(at)),
        (JobState::Ready, _) => format!(
            "is ready, but {}",
            match (work, limited_until) {
                _ if status.paused => "everything is paused; `workrole resume` lifts that".into(),
                (None, _) => {
                    let nearest = text::suggestion(&job.queue, status.works.iter().map(|work| work.info.name.as_str()));
                    format!(
                        "no host has the work {:?}{}",
                        job.queue,
                        nearest.replace("did you mean", "the nearest is").trim_end_matches('?')
                    )
                }
                (Some(work), _) if work.paused =>
                    format!("{0:?} is paused; `workrole resume {0}` lifts that", job.queue),
                (Some(work), _) if !work.info.has_queue() =>
                    format!("{:?} is of the kind {}, which takes no jobs", job.queue, work.info.kind),
                (Some(work), _) if work.hosts == 0 => format!("no host that is running has the work {:?}", job.queue),
                (Some(work), Some(0)) => {
                    format!(
                        "{:?} is at its global_concurrency limit of {}",
                        job.queue,
                        work.info.global_concurrency.unwrap_or(0)
                    )
                }
                (Some(work), Some(at)) => {
                    format!(
                        "{:?} is at its rate limit of {} {}",
                        job.queue,
                        work.info.rate.as_deref().unwrap_or_default(),
                        until(Time(at))
                    )
                }
                (Some(work), None) => on_hosts(status, work),
            }
        ),
    }
}

/// What holds the work back on the hosts that have it, by their last heartbeats.
fn on_hosts(status: &Status, work: &WorkStatus) -> String {
    let name = &work.info.name;
    let serving = status.hosts.iter().filter(|host| host.state.is_live() && host.works.contains(name));
    let Some(host) = serving.min_by_key(|host| (host.state != HostState::Running, host.errors.contains_key(name)))
    else {
        return format!("no host that is running has the work {name:?}");
    };
    let busy = |host: &HostStatus| host.running.values().sum::<u32>();
    let is_ready =
        |other: &&WorkStatus| status.queues.iter().any(|queue| queue.name == other.info.name && queue.ready > 0);
    let has_room = |other: &&WorkStatus| other.info.concurrency.is_none_or(|most| other.running < most * other.hosts);
    let higher = status.works.iter().filter(|other| other.info.priority > work.info.priority && !other.paused);
    let rival = higher.filter(|other| host.works.contains(&other.info.name)).filter(is_ready).find(has_room);
    match (host.errors.get(name), work.info.concurrency, rival) {
        _ if host.state != HostState::Running => format!("its host {} is {}", host.name, host.state),
        (Some(error), ..) => format!("{name:?} is backing off after: {error}"),
        (_, Some(most), _) if work.running >= most * work.hosts => {
            format!("{name:?} is at its concurrency limit of {most}")
        }
        (_, _, Some(rival)) => {
            format!(
                "it is outranked by {:?} (priority {} over {})",
                rival.info.name, rival.info.priority, work.info.priority
            )
        }
        _ if busy(host) >= host.concurrency => {
            format!("all {} slots of its host {} are busy, the concurrency limit", host.concurrency, host.name)
        }
        _ => "it waits for its turn, which nothing holds back".into(),
    }
}

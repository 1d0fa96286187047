//! Why a job is not running.

use workrole_plugin::__private::limits;

use super::Client;
use crate::{
    HostState, HostStatus, Instance, InstanceState, Job, JobId, JobState, QueueStatus, Result, Status, Time, WorkInfo,
    WorkStatus,
    model::{HostReport, Rate, Redact},
    store::{
        Reader,
        rules::{
            groups::{self, GroupRules, Oldest, Standing},
            limits as stored,
            room::{self, Room},
        },
        types::Limits,
        views::{instances, jobs, status},
    },
    text,
};

impl Client {
    /// Why this job is not running, in a sentence.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client, id: JobId) -> Result<()> {
    /// println!("{}\n{}", client.why(id).await?, client.why_workflow("refund", "order-17").await?);
    /// # Ok(()) }
    /// ```
    pub async fn why(&self, id: JobId) -> Result<String> {
        self.why_given(id, None).await
    }

    /// Why this instance is not moving, in a sentence.
    pub async fn why_workflow(&self, name: &str, key: &str) -> Result<String> {
        self.why_workflow_given(name, key, None).await
    }

    /// `degraded` is what the asker's own host knows of the store.
    pub(crate) async fn why_given(&self, id: JobId, degraded: Option<String>) -> Result<String> {
        Ok(format!("Job {id} {}.", self.reason(id, degraded).await?))
    }

    pub(crate) async fn why_workflow_given(&self, name: &str, key: &str, degraded: Option<String>) -> Result<String> {
        let it = self.read_instance(name, key, instances::brief_by_key).await?;
        let job = it.undoing.unwrap_or(it.job);
        let role = match it.state {
            state if state.is_finished() => return Ok(format!("The instance is {state}.")),
            InstanceState::Compensating if job != it.job => format!("It compensates a step with job {job}, which"),
            InstanceState::Compensating => format!("It ends once its job {job} has, which"),
            _ => format!("Its job {job}"),
        };
        Ok(format!("{role} {}.", self.reason(job, degraded).await?))
    }

    /// Why a host that has found itself idle, and gone, has not run this job.
    pub(crate) async fn why_left(&self, id: JobId, host: HostReport) -> Result<String> {
        let read = move |tx: &mut Reader| {
            let job = jobs::show(tx, id)?;
            let is_own = job.state == JobState::Ready && host.works.contains(&job.queue);
            if is_own { left_by(tx, &job, &host).map(|why| Some(format!("is ready, but {why}"))) } else { Ok(None) }
        };
        match self.store.read(read).await? {
            Some(reason) => Ok(format!("Job {id} {}.", text::one_line(reason.trim_end_matches('.')))),
            None => self.why(id).await,
        }
    }

    async fn reason(&self, id: JobId, degraded: Option<String>) -> Result<String> {
        let is_blind = self.is_blind;
        let read = move |tx: &mut Reader| {
            let mut job = jobs::show(tx, id)?;
            is_blind.then(|| job.redact());
            Ok((job.state, reason(tx, &job)?, Time(tx.now), status::hosts(tx)?))
        };
        let (state, mut reason, now, hosts) = self.store.read(read).await?;
        if matches!(state, JobState::Ready | JobState::Running)
            && let Some(cause) = if degraded.is_some() { degraded } else { self.degraded(now, &hosts).await }
        {
            reason = format!("is {state}, but the store takes no writes: {cause}");
        }
        Ok(text::one_line(reason.trim_end_matches('.')).into())
    }
}

/// What it quotes of other things is as hidden as the job's own data.
fn reason(tx: &mut Reader, job: &Job) -> Result<String> {
    let (id, failure) = (job.id, format!("attempt {} failed with: {}", job.attempts, quote(job.error.as_deref())));
    Ok(match job.state {
        JobState::Running => {
            let (owner, hosts) = (jobs::owner(tx, job)?, status::hosts(tx)?);
            let stopping = if job.cancelling { ", and has been asked to stop" } else { "" };
            match hosts.iter().find(|host| Some(host.id) == owner) {
                Some(host) if host.silent || !host.state.is_live() => format!(
                    "was running on {}{stopping}; once that host's lease is over, a host that runs frees the job",
                    silence(tx.now, host)
                ),
                Some(host) => format!("is running on {}{stopping}", host.name),
                None if status::is_alive(tx, owner)? => format!("is running for an HTTP claimer{stopping}"),
                None => format!("was claimed by a host or claimer that is gone{stopping}; a host that runs frees it"),
            }
        }
        JobState::Done => "is done".into(),
        JobState::Cancelled if job.error.is_some() && job.errors.last().map(|it| &it.error) != job.error.as_ref() => {
            format!("was cancelled: {}", quote(job.error.as_deref()))
        }
        JobState::Cancelled => "was cancelled".into(),
        JobState::Scheduled if let Some(holder) = jobs::predecessor(tx, id)? => {
            format!(
                "waits for the end of {}, which has its key",
                holder.map_or("a job".into(), |id| format!("job {id}"))
            )
        }
        JobState::Dead => format!("is dead after {failure}"),
        JobState::Scheduled => match (instance(tx, job)?, job.run_at) {
            (Some(instance), _) if instance.state != InstanceState::Running => {
                let pause = stored::pauses(tx)?.into_iter().find(|name| name.is_empty() || *name == job.queue);
                let pause = pause.map_or(String::new(), |name| format!("; besides, {}", paused(&name)));
                suspended(tx.now, &instance, job.run_at) + &pause
            }
            (None, Some(at)) if job.started_at > job.errors.last().map(|failure| failure.at) => {
                let words = job.progress.as_ref().map(|it| format!(", which last said: {}", quote(Some(&it.message))));
                format!("is put off {} by its work{}", until(tx.now, at), words.unwrap_or_default())
            }
            (_, Some(at)) if job.attempts > 0 => format!("is backing off {} after {failure}", until(tx.now, at)),
            (_, Some(at)) => format!("is not due {}", until(tx.now, at)),
            (_, None) => "waits for its workflow instance to be woken".into(),
        },
        JobState::Ready => match obstacle(tx, job)? {
            Some(obstacle) => format!("is ready, but {obstacle}"),
            None => "is ready, and only waits for its turn".into(),
        },
    })
}

fn silence(now: i64, host: &HostStatus) -> String {
    let lost = if host.state.is_live() { String::new() } else { format!("is {} and ", host.state) };
    format!("{}, which {lost}has been silent for {}", host.name, text::roughly((now - host.heartbeat.0) / 1000))
}

fn until(now: i64, time: Time) -> String {
    format!("until {time} (in {})", text::roughly((time.0 - now + 999) / 1000))
}

fn quote(error: Option<&str>) -> String {
    text::summary(error.unwrap_or_default())
}

/// The instance that this job runs, without its history.
fn instance(tx: &mut Reader, job: &Job) -> Result<Option<Instance>> {
    let Some(link) = &job.workflow else { return Ok(None) };
    let mut found = instances::brief(tx, &[link.id])?;
    job.redacted.then(|| found.redact());
    Ok(found.pop().filter(|instance| instance.job == job.id))
}

fn suspended(now: i64, instance: &Instance, timer: Option<Time>) -> String {
    let subject = format!("runs the instance {:?} of {:?}, which", instance.key, instance.name);
    if instance.state == InstanceState::Parked {
        return format!("{subject} is parked: {}", quote(instance.error.as_deref()));
    }
    let waits = instance.at.iter().filter(|open| open.kind != "race").map(|open| match &open.signal {
        Some(signal) => format!(" for the signal {signal:?}"),
        None => format!(" at the {} {:?}", open.kind, open.step),
    });
    let effect = instance.at.iter().find(|open| open.until == timer).and_then(|open| open.timer_effect());
    let effect = effect.map_or(String::new(), |effect| format!(", when it {effect}"));
    let timer = timer.map_or(String::new(), |at| format!(", and is not due {}{effect}", until(now, at)));
    format!("{subject} waits{}{timer}", waits.take(3).collect::<Vec<_>>().join(" and"))
}

/// What keeps a ready job from starting.
fn obstacle(tx: &mut Reader, job: &Job) -> Result<Option<String>> {
    let (mut status, name) = (status::status(tx)?, &job.queue);
    job.redacted.then(|| status.redact());
    if status.paused {
        return Ok(Some(paused("")));
    }
    let Some(work) = status.works.iter().find(|work| work.info.name == *name) else {
        match queue(&status, name) {
            Some(queue) if queue.paused => return Ok(Some(paused(name))),
            _ if let Some(hold) = limit_hold(tx, name, None)?.or(group_hold(tx, job, None)?) => return Ok(Some(hold)),
            Some(queue) if queue.total_claimed > 0 => return Ok(Some("no HTTP claimer has asked for it".into())),
            _ => {}
        }
        let hint = text::suggestion(name, status.works.iter().map(|work| work.info.name.as_str()));
        let hint = hint.replace("did you mean", "the nearest is");
        return Ok(Some(format!("no host has the work {name:?}{}", hint.trim_end_matches('?'))));
    };
    if !work.info.has_queue() {
        return Ok(Some(format!("{name:?} is {}, which takes no jobs", text::kind(work.info.kind))));
    }
    if let Some(hold) = hold(tx, &status, work)?.or(group_hold(tx, job, Some(&work.info))?) {
        return Ok(Some(hold));
    }

    if work.info.is_remote() {
        return Ok(Some("no HTTP claimer has asked for it".into()));
    }

    // The rest is known from heartbeats, and told of the host that is most likely to run the job.
    let rank = |host: &&HostStatus| {
        (
            host.silent,
            host.state != HostState::Running,
            host.errors.contains_key(name),
            fullness(&status, host, name).is_some(),
        )
    };
    let Some(host) = serving(&status, name).min_by_key(rank) else {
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
        if competes(&status, host, rival) && hold(tx, &status, rival)?.is_none() {
            let (theirs, ours) = (rival.info.priority, work.info.priority);
            return Ok(Some(format!("it is outranked by {:?} (priority {theirs} over {ours})", rival.info.name)));
        }
    }
    let peers = serving(&status, name).filter(|other| rank(other) == rank(&host));
    let reasons: Vec<_> = peers.filter_map(|host| fullness(&status, host, name)).take(5).collect();
    Ok((!reasons.is_empty()).then(|| reasons.join(", and ")))
}

/// What has kept a host that has the job's work from starting it.
fn left_by(tx: &mut Reader, job: &Job, host: &HostReport) -> Result<String> {
    let (status, name) = (status::status(tx)?, &job.queue);
    let work = status.works.iter().find(|work| work.info.name == *name);
    let Some(work) = work.filter(|work| work.info.has_queue() && !work.info.is_remote() && !status.paused) else {
        return Ok(obstacle(tx, job)?.unwrap_or_else(|| "it only waits for its turn".into()));
    };
    if let Some(error) = host.errors.get(name).filter(|_| !work.paused) {
        return Ok(format!("{name:?} was backing off after: {}", quote(Some(error))));
    }
    if let Some(hold) = hold(tx, &status, work)?.or(group_hold(tx, job, Some(&work.info))?) {
        return Ok(hold);
    }
    // A limit may have had no room a moment ago.
    let limits = limits_on(tx, job, &work.info)?;
    Ok(match limits.is_empty() {
        true => "it became so only as the host left".into(),
        false => format!("{name:?} has {}, and the host does not wait for room under a limit", limits.join(" and ")),
    })
}

/// The limits over all hosts that apply to a job, in words.
fn limits_on(tx: &mut Reader, job: &Job, work: &WorkInfo) -> Result<Vec<String>> {
    let mut scopes = vec![(None, stored::in_force(tx, &job.queue, Some(work))?)];
    if let Some(group) = &job.group {
        let limits = standing(tx, &job.queue, group, Some(work))?.limits;
        let concurrency = if work.ordered { Some(1) } else { limits.concurrency };
        scopes.push((Some(group.as_str()), Limits { concurrency, ..limits }));
    }
    let mut found = Vec::new();
    for (group, Limits { concurrency, rate }) in scopes {
        let scope = if group.is_some() { " for the job's group" } else { "" };
        let rate = rate.map(|rate| as_written(tx, rate, &job.queue, group, Some(work))).transpose()?;
        found.extend(concurrency.map(|most| format!("a concurrency limit of {most}{scope}")));
        found.extend(rate.map(|rate| format!("a rate limit of {rate}{scope}")));
    }
    Ok(found)
}

/// A rate that is in force, in the words of whoever has set it.
fn as_written(tx: &mut Reader, rate: Rate, name: &str, group: Option<&str>, work: Option<&WorkInfo>) -> Result<String> {
    let stored = stored::stored(tx, name, group)?.and_then(|limit| limit.rate);
    let declared = work.and_then(|work| if group.is_some() { work.group_rate.clone() } else { work.rate.clone() });
    Ok(stored.or(declared).filter(|text| Rate::parse(text) == Ok(rate)).unwrap_or_else(|| rate.to_string()))
}

fn standing(tx: &mut Reader, queue: &str, group: &str, work: Option<&WorkInfo>) -> Result<Standing> {
    Ok(groups::standings(tx, queue, GroupRules::of(work), &[group])?[0])
}

fn serving<'a>(status: &'a Status, name: &'a String) -> impl Iterator<Item = &'a HostStatus> {
    status.hosts.iter().filter(move |host| host.state.is_live() && host.works.contains(name))
}

/// The limit of its own that keeps a host from starting one more run of this work.
fn fullness(status: &Status, host: &HostStatus, work: &str) -> Option<String> {
    let (name, slots) = (&host.name, host.concurrency);
    if host.running.values().sum::<u32>() >= slots {
        let running = status.works.iter().map(|work| &work.info).filter(|info| host.running.contains_key(&info.name));
        let busy: Vec<_> = running.map(|info| format!("{:?} (priority {})", info.name, info.priority)).collect();
        let busy = limits::excerpt(&busy.join(", "));
        return Some(format!("its host {name} is at its concurrency limit of {slots}, busy with {busy}"));
    }
    let most = host.work_concurrency.get(work).filter(|most| host.running.get(work) >= Some(most))?;
    Some(format!("{work:?} is at its concurrency limit of {most} on {name}"))
}

/// The pause or the limit that keeps a work from starting anywhere.
fn hold(tx: &mut Reader, status: &Status, work: &WorkStatus) -> Result<Option<String>> {
    let (info, name) = (&work.info, &work.info.name);
    if work.paused {
        return Ok(Some(paused(name)));
    }
    let running = queue(status, name).map_or(work.running.into(), |queue| queue.running);
    let own = |host: &HostStatus| Some((*host.work_concurrency.get(name)?, host.name.clone()));
    let own: Vec<_> = serving(status, name).map(own).collect::<Option<_>>().unwrap_or_default();
    let is_reached = running >= own.iter().map(|(most, _)| u64::from(*most)).sum();
    let local = own.first().filter(|_| is_reached).map(|(first, _)| match own.iter().all(|(most, _)| most == first) {
        true => format!("{name:?} is at its concurrency limit of {first}"),
        false => {
            let each = Vec::from_iter(own.iter().take(5).map(|(most, host)| format!("{most} on {host}")));
            format!("{name:?} is at its concurrency limits of {}", each.join(" and "))
        }
    });
    Ok(limit_hold(tx, name, Some(info))?.or(local))
}

fn limit_hold(tx: &mut Reader, name: &str, work: Option<&WorkInfo>) -> Result<Option<String>> {
    let (stored, limits) = (stored::stored(tx, name, None)?, stored::in_force(tx, name, work)?);
    Ok(match room::of_work(tx, name, limits)? {
        Room::Full if let Some(most) = stored.and_then(|limit| limit.concurrency) => {
            Some(format!("{name:?} is at the concurrency of {most} that `workrole limit` has set"))
        }
        Room::Full => limits.concurrency.map(|most| format!("{name:?} is at its global_concurrency limit of {most}")),
        Room::Until(at) if let Some(rate) = limits.rate => {
            let rate = as_written(tx, rate, name, None, work)?;
            Some(format!("{name:?} is at its rate limit of {rate} {}", until(tx.now, Time(at))))
        }
        _ => None,
    })
}

/// The pause or the limit of a job's group, or the job ahead of it.
fn group_hold(tx: &mut Reader, job: &Job, work: Option<&WorkInfo>) -> Result<Option<String>> {
    let (name, Some(group)) = (&job.queue, &job.group) else { return Ok(None) };
    let (standing, subject) = (standing(tx, name, group, work)?, format!("its group {group:?}"));
    if standing.is_paused {
        // Any other name would need a shell's quotes.
        let word = if limits::name(group).is_ok() { group } else { "GROUP" };
        return Ok(Some(format!("{subject} is paused; `workrole resume {name} --group {word}` lifts that")));
    }
    if work.is_some_and(|work| work.ordered) {
        let first = groups::running_jobs(tx, name, group)?.first().copied().or(standing.oldest.map(Oldest::job));
        if let Some(id) = first.filter(|id| *id != job.id) {
            let state = jobs::show(tx, id)?.state;
            return Ok(Some(format!("{subject} runs in order, and job {id}, which is {state}, is ahead of it")));
        }
    }
    let Limits { concurrency, rate } = standing.limits;
    Ok(match standing.room() {
        Room::Full => concurrency.map(|most| format!("{subject} is at its concurrency limit of {most}")),
        Room::Until(at) if let Some(rate) = rate => {
            let rate = as_written(tx, rate, name, Some(group), work)?;
            Some(format!("{subject} is at its rate limit of {rate} {}", until(tx.now, Time(at))))
        }
        _ => None,
    })
}

/// The empty name stands for everything.
fn paused(name: &str) -> String {
    match name {
        "" => "everything is paused; `workrole resume` lifts that".into(),
        _ => format!("{name:?} is paused; `workrole resume {name}` lifts that"),
    }
}

/// Whether this work has jobs for the host's next free slot. What `has_work` would say is not in the store.
fn competes(status: &Status, host: &HostStatus, work: &WorkStatus) -> bool {
    let name = &work.info.name;
    let is_ready = work.info.has_queue() && queue(status, name).is_some_and(|queue| queue.ready > 0);
    is_ready && host.works.contains(name) && !host.errors.contains_key(name)
}

fn queue<'a>(status: &'a Status, name: &str) -> Option<&'a QueueStatus> {
    status.queues.iter().find(|queue| queue.name == name)
}

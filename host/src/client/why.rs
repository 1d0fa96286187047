//! Why a job is not running.

mod obstacles;
mod words;

use super::Client;
use crate::{
    Instance, InstanceState, Job, JobId, JobState, Result, Time,
    model::{HostReport, Redact},
    store::{
        Reader, rules,
        views::{instances, jobs, status},
    },
};
use obstacles::{in_words, left_by, obstacle};
use words::{moment, quote, sentence, silence, until};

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
        Ok(sentence(&format!("Job {id} {}", self.reason(id, degraded).await?)))
    }

    pub(crate) async fn why_workflow_given(&self, name: &str, key: &str, degraded: Option<String>) -> Result<String> {
        let it = self.read_instance(name, key, instances::brief_by_key).await?;
        let job = it.undoing.unwrap_or(it.job);
        if it.state == InstanceState::Cancelled
            && let Some(who) = self.store.look_up(move |tx| jobs::canceller(tx, job)).await?
        {
            return Ok(sentence(&format!("The instance was cancelled by {who}")));
        }
        let role = match it.state {
            state if state.is_finished() => return Ok(format!("The instance is {state}.")),
            InstanceState::Compensating if job != it.job => format!("It compensates a step with job {job}, which"),
            InstanceState::Compensating => format!("It ends once its job {job} has, which"),
            _ => format!("Its job {job}"),
        };
        Ok(sentence(&format!("{role} {}", self.reason(job, degraded).await?)))
    }

    /// Why a host that has found itself idle, and gone, has not run this job.
    pub(crate) async fn why_left(&self, id: JobId, host: HostReport) -> Result<String> {
        let read = move |tx: &mut Reader| {
            let job = jobs::show(tx, id)?;
            let is_own = job.state == JobState::Ready && host.works.contains(&job.queue);
            if is_own { left_by(tx, &job, &host).map(|why| Some(format!("is ready, but {why}"))) } else { Ok(None) }
        };
        match self.store.read(read).await? {
            Some(reason) => Ok(sentence(&format!("Job {id} {reason}"))),
            None => self.why(id).await,
        }
    }

    async fn reason(&self, id: JobId, degraded: Option<String>) -> Result<String> {
        let hides_payloads = self.hides_payloads;
        let read = move |tx: &mut Reader| {
            let mut job = jobs::show(tx, id)?;
            if hides_payloads {
                job.redact();
            }
            Ok((job.state, reason(tx, &job)?, Time(tx.now), status::hosts(tx)?))
        };
        let (state, mut reason, now, hosts) = self.store.read(read).await?;
        if matches!(state, JobState::Ready | JobState::Running)
            && let Some(cause) = if degraded.is_some() { degraded } else { self.degraded(now, &hosts).await }
        {
            reason = format!("is {state}, but the store takes no writes: {cause}");
        }
        Ok(reason)
    }
}

/// What it quotes of other things is as hidden as the job's own data.
fn reason(tx: &mut Reader, job: &Job) -> Result<String> {
    let failure = format!("attempt {} failed with: {}", job.attempts, quote(job.error.as_deref()));
    Ok(match job.state {
        JobState::Running => {
            let owner = jobs::owner(tx, job)?;
            let hosts = status::hosts(tx)?;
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
        JobState::Cancelled if let Some(who) = &job.cancelled_by => format!("was cancelled by {who}"),
        JobState::Cancelled if job.error.is_some() && job.errors.last().map(|it| &it.error) != job.error.as_ref() => {
            format!("was cancelled: {}", quote(job.error.as_deref()))
        }
        JobState::Cancelled => "was cancelled".into(),
        JobState::Scheduled if let Some(jobs::KeyWait { holder }) = jobs::key_wait(tx, job.id)? => {
            format!(
                "waits for the end of {}, which has its key",
                holder.map_or("a job".into(), |id| format!("job {id}"))
            )
        }
        JobState::Dead => format!("is dead after {failure}"),
        JobState::Scheduled => match (instance(tx, job)?, job.run_at) {
            (Some(instance), _) if instance.state != InstanceState::Running => {
                let mut words = suspended(tx.now, &instance, job.run_at);
                if let Some(pause) = rules::obstacles::pause(tx, &job.queue)? {
                    words += &format!("; besides, {}", in_words(tx, job, None, pause)?);
                }
                words
            }
            (_, Some(at)) if let Some(expiry) = job.expires_at.filter(|expiry| *expiry <= at) => {
                let cause = if job.attempts > 0 { format!(", since {failure}") } else { String::new() };
                format!("expires first, at {}: it is not due {}{cause}", moment(tx.now, expiry), until(tx.now, at))
            }
            (None, Some(at)) if is_put_off(tx, job)? => {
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

/// Whether the latest run of a scheduled job has ended in `Later`, and nothing has replaced the job since.
fn is_put_off(tx: &mut Reader, job: &Job) -> Result<bool> {
    Ok(job.started_at > job.errors.last().map(|failure| failure.at) && jobs::is_timed_by_run(tx, job.id)?)
}

/// The instance that this job runs, without its history.
fn instance(tx: &mut Reader, job: &Job) -> Result<Option<Instance>> {
    let Some(link) = &job.workflow else { return Ok(None) };
    let mut found = instances::brief(tx, &[link.id])?;
    if job.redacted {
        found.redact();
    }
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
    let mut words = format!("{subject} waits{}", waits.take(3).collect::<Vec<_>>().join(" and"));
    if let Some(at) = timer {
        words += &format!(", and is not due {}", until(now, at));
        if let Some(open) = instance.at.iter().find(|open| open.until == timer)
            && let Some(effect) = open.timer_effect()
        {
            words += &format!(", when it {effect}");
        }
    }
    words
}

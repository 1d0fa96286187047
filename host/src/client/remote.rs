//! Answering a queue's jobs without being a host, as the HTTP API lets any system do.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Serialize;
use tokio::{sync::Notify, time::Instant};
use workrole_plugin::__private::{limits, protocol::Progress};

use super::{Client, checked};
use crate::{
    Error, JobId, Json, NewJob, Result,
    store::{
        Store, random_id,
        runs::remote::{self, RemoteOutcome, RemoteRun},
        types::{Claim, Claimed},
    },
};

const POLL: Duration = Duration::from_millis(250);
/// Between looks, so that waiters cost a busy store little.
const PAUSE: Duration = Duration::from_millis(10);

/// A job that [`Client::claim`] has taken.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RemoteClaim {
    /// The job.
    #[cfg_attr(feature = "web", schema(value_type = i64))]
    pub id: JobId,
    /// Shows that the claim is this one. It is void once the job is rescued.
    pub token: i64,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// The job's input.
    pub payload: Json,
    /// Whose job it is.
    pub group: Option<String>,
    /// The batch that counts it.
    pub batch: Option<String>,
    /// The strings beside its payload.
    pub meta: BTreeMap<String, String>,
}

/// A queued write cannot be withdrawn. So if the claimer's future is dropped meanwhile, this hands its jobs back.
struct HandBackOnDrop<'a> {
    store: &'a Store,
    owners: Option<Vec<i64>>,
}

impl Drop for HandBackOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(owners) = self.owners.take() {
            drop(self.store.write(move |tx| remote::hand_back(tx, &owners)));
        }
    }
}

fn lease_millis(lease: Duration) -> Result<i64> {
    match limits::millis(lease) {
        millis @ 500..=3_600_000 => Ok(millis),
        _ => Err(Error::invalid(format!("a lease of {lease:?} is not from 500ms to 1h; extend a short one instead"))),
    }
}

impl Client {
    /// Takes the queue's next job, waiting up to `wait` for one. Unless the claim is extended, completed or failed
    /// within `lease`, a host rescues the job. Pauses and global limits hold. Dropping the future takes no job.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let lease = Duration::from_secs(30);
    /// while let Some(job) = client.claim("sqrt", lease, Duration::from_secs(20)).await? {
    ///     client.extend(job.id, job.token, lease).await?;
    ///     client.progress(job.id, job.token, 0.5, "half way").await?;
    ///     match job.payload.decode::<f64>() {
    ///         Ok(n) => client.complete(job.id, job.token, &n.sqrt()).await?,
    ///         Err(error) => client.fail(job.id, job.token, &error.to_string(), false).await?,
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn claim(&self, queue: &str, lease: Duration, wait: Duration) -> Result<Option<RemoteClaim>> {
        Ok(self.claim_up_to(1, queue, lease, wait).await?.pop())
    }

    /// Like [`claim`](Self::claim), for up to 1,000 jobs. It gives those that are ready, as soon as any is.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let jobs = client.claim_up_to(100, "sqrt", Duration::from_secs(30), Duration::ZERO).await?;
    /// # Ok(()) }
    /// ```
    pub async fn claim_up_to(
        &self,
        most: usize,
        queue: &str,
        lease: Duration,
        wait: Duration,
    ) -> Result<Vec<RemoteClaim>> {
        if !(1..=1000).contains(&most) {
            return Err(Error::invalid(format!("a claim of {most} jobs is not from 1 to 1,000; claim again for more")));
        }
        limits::name(queue).map_err(Error::invalid)?;
        let lease = lease_millis(lease)?;
        let deadline = Instant::now() + wait.min(limits::LONGEST);
        let woken = Arc::new(Notify::new());
        let waker = woken.clone();
        let _listener = self.store.listen(move |wake| {
            if wake.jobs {
                waker.notify_one();
            }
        });
        loop {
            let jobs = self.claim_now(most, queue, lease).await?;
            if !jobs.is_empty() {
                let hand_over = |job: Claimed| {
                    let attempt = job.attempt();
                    let payload = Json::stored(job.payload);
                    let Claim { id, token, group, batch, .. } = job.claim;
                    tracing::info!(work = queue, job = id, attempt, "started");
                    RemoteClaim { id, token, attempt, payload, group, batch, meta: job.meta }
                };
                return Ok(jobs.into_iter().map(hand_over).collect());
            }
            // Every queue's jobs wake it, so a waiter only reads until its own has one.
            loop {
                if Instant::now() >= deadline {
                    return Ok(Vec::new());
                }
                tokio::time::sleep(PAUSE).await;
                _ = tokio::time::timeout_at(deadline.min(Instant::now() + POLL), woken.notified()).await;
                let queue = queue.to_owned();
                if self.store.look_up(move |tx| remote::is_due(tx, &queue)).await? {
                    break;
                }
            }
        }
    }

    async fn claim_now(&self, most: usize, queue: &str, lease: i64) -> Result<Vec<Claimed>> {
        let queue = queue.to_owned();
        let owners = Vec::from_iter((0..most).map(|_| random_id()));
        let mut guard = HandBackOnDrop { store: &self.store, owners: Some(owners.clone()) };
        let claims = self.store.write(move |tx| remote::claim(tx, &owners, &queue, lease)).await;
        guard.owners = None;
        claims
    }

    /// Renews a claim for `lease` from now, and says whether the job has been asked to stop.
    pub async fn extend(&self, id: JobId, token: i64, lease: Duration) -> Result<bool> {
        let lease = lease_millis(lease)?;
        self.store.write(move |tx| remote::extend(tx, id, token, lease)).await
    }

    /// Shows how far a claimed job has come, from 0 to 1, and says whether it has been asked to stop.
    pub async fn progress(&self, id: JobId, token: i64, fraction: f64, message: &str) -> Result<bool> {
        let fraction = if fraction.is_nan() { 0.0 } else { fraction.clamp(0.0, 1.0) };
        let progress = Progress { fraction, message: limits::storable(message) };
        self.store.write(move |tx| remote::report(tx, id, token, &progress)).await
    }

    /// Appends a value to a claimed job's stream, and says whether the job has been asked to stop.
    pub async fn emit(&self, id: JobId, token: i64, value: &(impl Serialize + ?Sized)) -> Result<bool> {
        let value = checked(NewJob::new("value", value))?.payload;
        limits::emitted(value.get()).map_err(Error::invalid)?;
        self.store.write(move |tx| remote::emit(tx, id, token, value.get())).await
    }

    /// Records a claimed job's result. A void claim is an [`ErrorKind::Conflict`](crate::ErrorKind::Conflict).
    pub async fn complete(&self, id: JobId, token: i64, result: &(impl Serialize + ?Sized)) -> Result<()> {
        let result = checked(NewJob::new("result", result))?.payload;
        self.end_claim(id, token, RemoteOutcome::Done(result)).await.map(drop)
    }

    /// Records a failed attempt. Without `retry`, the job is dead at once.
    pub async fn fail(&self, id: JobId, token: i64, error: &str, retry: bool) -> Result<()> {
        self.end_claim(id, token, RemoteOutcome::Failed { error: limits::storable(error), retry }).await.map(drop)
    }

    /// Gives a claimed job back, to run again after `delay` with no attempt used.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client, job: RemoteClaim) -> Result<()> {
    /// client.later(job.id, job.token, Duration::from_secs(60)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn later(&self, id: JobId, token: i64, delay: Duration) -> Result<()> {
        self.end_claim(id, token, RemoteOutcome::Later(limits::millis(delay), None)).await.map(drop)
    }

    /// Logs the lines of a host's own runs. Gives the run and whether it succeeded, if it counts as one.
    pub(crate) async fn end_claim(
        &self,
        job: JobId,
        token: i64,
        ending: RemoteOutcome,
    ) -> Result<Option<(RemoteRun, bool)>> {
        let (ended, ending) =
            self.store.write(move |tx| Ok((remote::end(tx, job, token, &ending)?, ending.clone()))).await?;
        let work = &*ended.work;
        let attempt = ended.attempt;
        let duration_ms = ended.took_ms;
        match &ending {
            _ if ended.was_cancelled => tracing::info!(work, job, duration_ms, "interrupted"),
            RemoteOutcome::Later(delay_ms, _) => tracing::info!(work, job, duration_ms, delay_ms, "put off"),
            RemoteOutcome::Done(_) => tracing::info!(work, job, duration_ms, "finished"),
            RemoteOutcome::Failed { error, .. } if ended.is_dead => {
                tracing::error!(work, job, duration_ms, error, attempt, "failed for good");
            }
            RemoteOutcome::Failed { error, .. } => tracing::warn!(work, job, duration_ms, error, attempt, "failed"),
        }
        if ended.was_cancelled || matches!(ending, RemoteOutcome::Later(..)) {
            return Ok(None);
        }
        Ok(Some((ended, matches!(ending, RemoteOutcome::Done(_)))))
    }
}

//! Request and reply, as a caller sees it.

use std::time::Duration;

use once_cell::sync::OnceCell;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Semaphore;
use workrole_plugin::__private::{limits, protocol};

use super::{Client, checked, router::ReplyRouter};
use crate::{
    Error, ErrorKind, JobId, Json, NewJob, Result,
    store::{
        random_id,
        runs::calls::{self, Request},
        types::{Fence, OwnerId},
    },
    text,
};

pub(super) const IN_FLIGHT: usize = 10_000;
const TIMEOUT: Duration = Duration::from_secs(60);
const DETACHED_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);

/// A request, with more said than [`Client::call`] takes.
///
/// ```
/// # use {std::time::Duration, workrole::*};
/// # async fn f(client: Client) -> Result<()> {
/// let call = Call::new(NewJob::new("sqrt", &2.0)).timeout(Duration::from_secs(5)).attempts(3);
/// let root: f64 = client.call_with(call).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    job: NewJob,
    timeout: Option<Duration>,
    attempts: u32,
}

impl Call {
    /// A request made of a job, which may have any option but a key or a batch.
    pub fn new(job: NewJob) -> Self {
        Self { job, timeout: None, attempts: 1 }
    }

    /// How long the reply is wanted, from when the request is sent: a minute by default, a week if detached.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How often the work may fail before its error is the reply. The default is once.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: attempts.max(1), ..self }
    }

    fn request(self, timeout: Duration) -> Result<Request> {
        request(checked(self.job)?, self.attempts, limits::millis(self.timeout.unwrap_or(timeout)), None)
    }
}

fn request(job: protocol::Job, attempts: u32, timeout: i64, fence: Option<Fence>) -> Result<Request> {
    job.check_tied("a request").map_err(Error::invalid)?;
    if job.key.is_some() {
        return Err(Error::invalid("a request cannot have a key, since each caller gets a reply of its own"));
    }
    Ok(Request { job, attempts, timeout, fence })
}

impl Client {
    /// Sends a request to a queue work and waits up to a minute for its reply. The work's error is an
    /// [`ErrorKind::Failed`]. Dropping the future withdraws the request.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let client = client.max_in_flight(100);
    /// let root: f64 = client.call("sqrt", &2.0).await?;
    /// client.flush().await;
    /// # Ok(()) }
    /// ```
    pub async fn call<R: DeserializeOwned>(&self, queue: &str, request: &(impl Serialize + ?Sized)) -> Result<R> {
        self.call_with(Call::new(NewJob::new(queue, request))).await
    }

    /// Like [`call`](Self::call), with a timeout, attempts or a priority.
    pub async fn call_with<R: DeserializeOwned>(&self, call: Call) -> Result<R> {
        let request = call.request(TIMEOUT)?;
        let _permit = self.in_flight.acquire().await;
        self.send(request).await?.decode()
    }

    /// Gives this handle and its later clones their own bound on calls in flight; more wait their turn. The default
    /// is 10,000.
    #[must_use]
    pub fn max_in_flight(self, calls: usize) -> Self {
        Self { in_flight: Semaphore::new(calls.clamp(1, Semaphore::MAX_PERMITS)).into(), ..self }
    }

    /// Sends a request whose reply is kept until it is [collected](Self::collect), by any client, or its timeout.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let id = client.call_detached(Call::new(NewJob::new("sqrt", &2.0))).await?;
    /// let root: f64 = client.collect(id, Duration::from_secs(60)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn call_detached(&self, call: Call) -> Result<JobId> {
        let request = [call.request(DETACHED_TIMEOUT)?];
        let mut answers = self.store.write(move |tx| calls::send(tx, calls::DETACHED, &request)).await?;
        Ok(answers.remove(0)?)
    }

    /// Waits up to `timeout` for a detached call's reply, and takes it. Giving up leaves it to be collected later.
    pub async fn collect<R: DeserializeOwned>(&self, id: JobId, timeout: Duration) -> Result<R> {
        let _permit = self.in_flight.acquire().await;
        let router = self.router()?;
        let mut waiter = router.collect(id);
        // A reply that is already there is found however short the timeout.
        router.flush().await;
        let late = |_| Error::new(ErrorKind::Timeout, format!("request {id} has no reply yet; collect it again later"));
        let reply = tokio::time::timeout(timeout, waiter.reply()).await.map_err(late)?;
        router.flush().await;
        reply?.decode()
    }

    /// Waits until the requests of dropped calls are withdrawn from the store. Without it, those of a process that
    /// exits at once stay until their timeouts.
    pub async fn flush(&self) {
        if let Some(router) = self.router.get() {
            router.flush().await;
        }
    }

    /// A client whose calls the store knows as this host's. So a stop can claim just those, and a rescue cancel them.
    pub(crate) fn for_host(&self, host: OwnerId) -> Result<Self> {
        let router = OnceCell::with_value(ReplyRouter::start(self.store.clone(), host)?);
        Ok(Self { router: router.into(), ..self.clone() })
    }

    /// For `ctx.call`, which the slots already bound.
    pub(crate) async fn call_for_run(&self, job: protocol::Job, timeout: i64, fence: Fence) -> Result<Json> {
        job.check().map_err(Error::invalid)?;
        self.send(request(job, 1, timeout.clamp(0, limits::millis(limits::LONGEST)), Some(fence))?).await
    }

    async fn send(&self, request: Request) -> Result<Json> {
        let queue = request.job.queue.clone();
        let timeout = request.timeout;
        let mut waiter = self.router()?.call(request);
        if let Ok(reply) = tokio::time::timeout(Duration::from_millis(timeout as u64), waiter.reply()).await {
            return reply;
        }
        drop(waiter);
        // So that the request cannot start after its caller has heard of the timeout, unless the store is stuck.
        _ = tokio::time::timeout(Duration::from_secs(1), self.flush()).await;
        let message = format!("timed out after {}, with no reply from {queue:?}", text::duration(timeout));
        Err(Error::new(ErrorKind::Timeout, message))
    }

    fn router(&self) -> Result<&ReplyRouter> {
        self.router.get_or_try_init(|| ReplyRouter::start(self.store.clone(), random_id()))
    }
}

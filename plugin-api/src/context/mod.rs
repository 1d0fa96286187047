//! A run's view of the host and the store. Here is what a run knows of itself; the modules have what it can do.

mod calls;
mod cancellation;
mod jobs;
mod pending;
mod state;
mod workflows;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Enqueued, Error, JobId, Result,
    chunk::Chunk,
    json::{decode, encode},
    limits, lock,
    protocol::{Effects, Log, Progress, Request, Run, RunId, ToHost},
    runner::Link,
    workflow::Position,
};
use cancellation::Cancellation;
use pending::Pending;
pub(crate) use workflows::checked_start;

/// A run's view of the host and the store. Clones belong to the same run, and can do nothing once it has ended.
///
/// ```
/// use workrole_plugin::prelude::*;
///
/// #[work(name = "charge")]
/// async fn charge(ctx: &Context, cents: u64) -> Result<()> {
///     tracing::info!(work = ctx.work(), job = ctx.job_id(), attempt = ctx.attempt(), last = ctx.is_last_attempt());
///     tracing::info!(tenant = ctx.group(), batch = ctx.batch(), user = ctx.meta("user"), "charging {cents}");
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    link: Arc<Link>,
    work: Arc<str>,
    /// Without its payload.
    run: Run,
    cancellation: Cancellation,
    pending: Mutex<Pending>,
    position: Mutex<Position>,
    chunk: Option<Box<Chunk>>,
}

impl Context {
    /// The name of the running work. For a template, it is the name that the configuration gave.
    pub fn work(&self) -> &str {
        &self.0.work
    }

    /// The job's id, or `None` in a [`Work`](crate::Work), a [`OneTimeWork`](crate::OneTimeWork) or a chunk.
    pub fn job_id(&self) -> Option<JobId> {
        self.0.run.job
    }

    /// In a [chunk](crate::ChunkWork), a context for each payload's job, in the same order. Otherwise there are none.
    ///
    /// ```
    /// use workrole_plugin::prelude::*;
    ///
    /// #[work(name = "insert", chunk = 500)]
    /// async fn insert(ctx: &Context, rows: Vec<String>) -> Result<Vec<Result<()>>> {
    ///     let follow_up = |(job, row): (&Context, String)| job.enqueue_on_success(NewJob::new("index", &row));
    ///     Ok(ctx.jobs().iter().zip(rows).map(follow_up).collect())
    /// }
    /// ```
    pub fn jobs(&self) -> &[Context] {
        self.chunk().and_then(|chunk| chunk.jobs.get()).map_or(&[], Vec::as_slice)
    }

    /// The job's [group](crate::NewJob::group). Follow-ups do not inherit it.
    pub fn group(&self) -> Option<&str> {
        self.0.run.group.as_deref()
    }

    /// The job's [batch](crate::NewJob::batch). It may add jobs to that, also once it is closed.
    pub fn batch(&self) -> Option<&str> {
        self.0.run.batch.as_deref()
    }

    /// One string of the job's [meta](crate::NewJob::meta).
    pub fn meta(&self, name: &str) -> Option<&str> {
        self.0.run.meta.get(name).map(String::as_str)
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.run.attempt
    }

    /// Whether the job is dead if this attempt fails.
    pub fn is_last_attempt(&self) -> bool {
        self.0.run.attempt >= self.0.run.of
    }

    /// Shows how far the job is, from 0.0 to 1.0. It is cheap: only the latest is stored, a few times a second.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// for page in 1..=40 {
    ///     ctx.progress(f64::from(page) / 40.0, format!("page {page} of 40"));
    /// }
    /// # Ok(()) }
    /// ```
    pub fn progress(&self, fraction: f64, message: impl Into<String>) {
        let fraction = if fraction.is_nan() { 0.0 } else { fraction.clamp(0.0, 1.0) };
        if lock(&self.0.pending).progress.replace(Progress { fraction, message: message.into() }).is_none() {
            let ctx = self.clone();
            self.0.link.runtime.spawn(async move {
                tokio::time::sleep(Duration::from_millis(100)).await;
                ctx.send_progress();
            });
        }
    }

    /// Appends a value to the job's stream, for whoever follows the job. In a workflow it is the instance's stream.
    ///
    /// It seldom waits for the store, and all that a run has emitted is stored before its end is. A value may have up to
    /// 1 MiB, and a stream 100,000 values and 32 MiB.
    ///
    /// ```
    /// # use {std::time::*, workrole_plugin::prelude::*};
    /// # async fn f(ctx: &Context) -> Result<()> {
    /// for word in ["once", "upon", "a", "time"] {
    ///     ctx.emit(word).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn emit(&self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        let value = encode("emitted value", value)?;
        limits::emitted(value.get()).map_err(Error::permanent)?;
        if self.is_in_workflow() {
            return crate::workflow::emit(self, value).await;
        }
        self.0.link.ask(self.0.run.id, &Request::Emit { value }).await.map(drop)
    }

    /// Waits for a future, such as [`enqueue`](Self::enqueue), in a work that is a plain `fn`.
    ///
    /// ```
    /// use workrole_plugin::prelude::*;
    ///
    /// #[work(name = "split")]
    /// fn split(ctx: &Context, path: String) -> Result<()> {
    ///     for line in std::fs::read_to_string(path)?.lines() {
    ///         ctx.block_on(ctx.enqueue("line", line))?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        tokio::task::block_in_place(|| self.0.link.runtime.block_on(future))
    }

    /// When the job was enqueued. With its id, that tells it from the jobs of other stores.
    #[doc(hidden)]
    pub fn created(&self) -> Option<i64> {
        self.0.run.created
    }

    /// Adds a program's output to the job's log.
    #[doc(hidden)]
    pub fn log_output(&self, message: String) {
        self.0.link.outbox.send(&ToHost::Log(Log {
            level: String::new(),
            target: String::new(),
            message,
            work: None,
            job: self.job_id(),
            chunk: self.chunk_id(),
            quiet: true,
        }));
    }

    pub(crate) fn new(link: Arc<Link>, work: Arc<str>, mut run: Run) -> Self {
        let jobs = std::mem::take(&mut run.chunk);
        let chunk = if jobs.is_empty() { None } else { Some(Box::new(Chunk::new(jobs))) };
        Self(Arc::new(Inner {
            link,
            work,
            run,
            cancellation: Cancellation::default(),
            pending: Mutex::default(),
            position: Mutex::default(),
            chunk,
        }))
    }

    /// For one job of this run's chunk.
    pub(crate) fn for_job(&self, job: Run) -> Self {
        Self::new(self.0.link.clone(), self.0.work.clone(), job)
    }

    pub(crate) fn run_id(&self) -> RunId {
        self.0.run.id
    }

    pub(crate) fn chunk(&self) -> Option<&Chunk> {
        self.0.chunk.as_deref()
    }

    pub(crate) fn chunk_id(&self) -> Option<RunId> {
        self.chunk().map(|_| self.run_id())
    }

    async fn commit(&self, effects: Effects) -> Result<Vec<Enqueued>> {
        effects.check().map_err(Error::permanent)?;
        self.ask(&Request::Commit(effects)).await
    }

    async fn commit_one(&self, effects: Effects) -> Result<Enqueued> {
        self.commit(effects).await?.pop().ok_or_else(|| Error::new("the host gave no id"))
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        decode("reply", &self.0.link.ask(self.0.run.id, request).await?).map_err(Error::new)
    }

    pub(crate) fn send_progress(&self) {
        let progress = lock(&self.0.pending).progress.take();
        if let Some(mut progress) = progress {
            progress.message = limits::storable(&progress.message);
            self.0.link.outbox.send(&ToHost::Progress { id: self.0.run.id, progress });
        }
    }

    pub(crate) fn enter_workflow(&self) {
        lock(&self.0.pending).in_workflow = true;
    }

    pub(crate) fn is_in_workflow(&self) -> bool {
        lock(&self.0.pending).in_workflow
    }

    pub(crate) fn instance_key(&self) -> &str {
        self.0.run.key.as_deref().unwrap_or_default()
    }

    pub(crate) fn position(&self) -> MutexGuard<'_, Position> {
        lock(&self.0.position)
    }

    pub(crate) fn tell(&self, request: &Request) {
        self.0.link.tell(self.0.run.id, request);
    }
}

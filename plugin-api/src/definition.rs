//! A work's metadata and constructor, with its type erased.

use std::{sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::{
    ChunkWork, Kind, NoSettings, OneTimeWork, QueueWork, Result, Work,
    chunk::Chunks,
    dyn_work::{Boxed, DynWork, OneTime, Polled, Queue},
    json::{SETTINGS, decode},
    limits,
    protocol::{Meta, Options},
};

type Constructor = dyn Fn(&RawValue) -> Result<Boxed<'static, Box<dyn DynWork>>> + Send + Sync;

/// A work that an application registers from a factory, to hand it a pool or a test double.
///
/// The factory is called when the work is first needed, and again only if it failed, or after a reload. The methods that set metadata
/// are also the keys of `#[work(...)]`; the configuration overrides them.
///
/// ```
/// use {std::time::Duration, workrole_plugin::{Definition, prelude::*}};
/// # #[derive(Clone)] struct Pool;
/// # let pool = Pool;
///
/// struct Charge(Pool);
///
/// impl QueueWork for Charge {
///     type Input = u64;
///     type Output = ();
///
///     async fn run(&self, _ctx: &Context, _cents: u64) -> Result<()> {
///         Ok(())
///     }
/// }
///
/// let charge = Definition::queue("charge", move || std::future::ready(Ok(Charge(pool.clone()))))
///     .priority(10)
///     .concurrency(4)
///     .timeout(Duration::from_secs(30))
///     .attempts(5)
///     .backoff(Duration::from_secs(10))
///     .compensate("refund");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Definition {
    pub(crate) meta: Meta,
    /// Reads the settings at once. The work is built only when the future is awaited.
    pub(crate) construct: Arc<Constructor>,
}

impl Definition {
    /// A queue work.
    pub fn queue<W: QueueWork, F>(name: &str, factory: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<W>> + Send + 'static,
    {
        Self::new(name, Kind::Queue, move |_: NoSettings| factory(), Queue)
    }

    /// A queue work whose runs get up to `chunk` jobs each.
    ///
    /// ```
    /// # use {std::time::Duration, workrole_plugin::{Definition, prelude::*}};
    /// # fn f<W: ChunkWork + Default>() {
    /// let embed = Definition::chunks("embed", 64, || async { Ok(W::default()) }).chunk_wait(Duration::from_millis(200));
    /// # }
    /// ```
    pub fn chunks<W: ChunkWork, F>(name: &str, chunk: u32, factory: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<W>> + Send + 'static,
    {
        Self::new(name, Kind::Queue, move |_: NoSettings| factory(), Chunks).chunk(chunk)
    }

    /// A [`Work`].
    ///
    /// ```
    /// # use {std::time::Duration, workrole_plugin::{Definition, prelude::*}};
    /// # fn f<W: Work + Default>() {
    /// let inbox = Definition::work("inbox", || async { Ok(W::default()) }).poll(Duration::from_secs(5));
    /// # }
    /// ```
    pub fn work<W: Work, F>(name: &str, factory: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<W>> + Send + 'static,
    {
        Self::new(name, Kind::Work, move |_: NoSettings| factory(), Polled)
    }

    /// A [`OneTimeWork`].
    ///
    /// ```
    /// # use {std::time::Duration, workrole_plugin::{Definition, prelude::*}};
    /// # fn f<W: OneTimeWork + Default>() {
    /// let tables = Definition::one_time("tables", || async { Ok(W::default()) }).once_per_store("3");
    /// # }
    /// ```
    pub fn one_time<W: OneTimeWork, F>(name: &str, factory: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<W>> + Send + 'static,
    {
        Self::new(name, Kind::OneTime, move |_: NoSettings| factory(), OneTime)
    }

    pub(crate) fn new<S, W: 'static, F, I>(
        name: &str,
        kind: Kind,
        factory: impl Fn(S) -> F + Send + Sync + 'static,
        wrap: fn(W) -> I,
    ) -> Self
    where
        S: DeserializeOwned + Send + 'static,
        F: Future<Output = Result<W>> + Send + 'static,
        I: DynWork + 'static,
    {
        let factory = Arc::new(factory);
        let construct = move |settings: &RawValue| {
            let settings = decode::<S>(SETTINGS, settings)?;
            let factory = factory.clone();
            Ok(Box::pin(async move { Ok(Box::new(wrap(factory(settings).await?)) as Box<dyn DynWork>) }) as Boxed<_>)
        };
        let options = Options::default();
        let meta = Meta { name: name.into(), kind, package: None, template: false, may_chunk: false, options };
        Self { meta, construct: Arc::new(construct) }
    }

    fn with(mut self, set: impl FnOnce(&mut Options)) -> Self {
        set(&mut self.meta.options);
        self
    }

    /// Higher runs first. The default is 0.
    pub fn priority(self, priority: i32) -> Self {
        self.with(|options| options.priority = Some(priority))
    }

    /// The most runs at once on one host. By default a queue work may fill every slot, and a [`Work`] takes one.
    pub fn concurrency(self, runs: u32) -> Self {
        self.with(|options| options.concurrency = Some(runs))
    }

    /// The most runs at once on all the hosts of a store.
    ///
    /// ```
    /// # fn f(work: workrole_plugin::Definition) {
    /// let work = work.global_concurrency(2).rate("100/min");
    /// # }
    /// ```
    pub fn global_concurrency(self, runs: u32) -> Self {
        self.with(|options| options.global_concurrency = Some(runs))
    }

    /// The most starts in any one period, on all the hosts of a store, such as `"100/min"`.
    pub fn rate(self, rate: &str) -> Self {
        self.with(|options| options.rate = Some(rate.into()))
    }

    /// The most runs of one [group](crate::NewJob::group) at once, on all the hosts of a store.
    ///
    /// ```
    /// # fn f(work: workrole_plugin::Definition) {
    /// let work = work.group_concurrency(1).group_rate("10/s").ordered(true);
    /// # }
    /// ```
    pub fn group_concurrency(self, runs: u32) -> Self {
        self.with(|options| options.group_concurrency = Some(runs))
    }

    /// The most starts of one group in any one period, such as `"10/s"`.
    pub fn group_rate(self, rate: &str) -> Self {
        self.with(|options| options.group_rate = Some(rate.into()))
    }

    /// Runs a group's jobs one at a time, as they were enqueued. One that waits to retry holds the rest.
    pub fn ordered(self, ordered: bool) -> Self {
        self.with(|options| options.ordered = Some(ordered))
    }

    /// Only a constructor sets it, since it decides what a run is given.
    pub(crate) fn chunk(self, jobs: u32) -> Self {
        self.with(|options| options.chunk = Some(jobs))
    }

    /// How long a job of a [`ChunkWork`] waits for its chunk to fill. By default a run takes whatever is ready.
    pub fn chunk_wait(self, wait: Duration) -> Self {
        self.with(|options| options.chunk_wait = Some(limits::millis(wait)))
    }

    /// How long one run may take. The default is an hour.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.timeout = Some(limits::millis(timeout)))
    }

    /// How often a job may fail before it is dead. The default is 10.
    pub fn attempts(self, attempts: u32) -> Self {
        self.with(|options| options.attempts = Some(attempts))
    }

    /// The delay after a first failure. It doubles with each further one, with jitter and a cap.
    pub fn backoff(self, first: Duration) -> Self {
        self.with(|options| options.backoff = Some(limits::millis(first)))
    }

    /// How long a no from [`Work::has_work`] is remembered. The default is a second.
    pub fn poll(self, interval: Duration) -> Self {
        self.with(|options| options.poll = Some(limits::millis(interval)))
    }

    /// The queue that gets a [`DeadJob`](crate::DeadJob) when one of this work's jobs is dead.
    pub fn compensate(self, queue: &str) -> Self {
        self.with(|options| options.compensate = Some(queue.into()))
    }

    /// Enqueues a job at each tick of a cron expression, such as `"30 2 * * *"`, or of an interval, such as `"10m"`.
    ///
    /// ```
    /// # fn f(work: workrole_plugin::Definition) {
    /// let work = work.schedule("30 2 * * *").timezone("America/New_York");
    /// # }
    /// ```
    pub fn schedule(self, schedule: &str) -> Self {
        self.with(|options| options.schedule = Some(schedule.into()))
    }

    /// The time zone of a cron schedule, such as `"America/New_York"`. The default is UTC.
    pub fn timezone(self, zone: &str) -> Self {
        self.with(|options| options.timezone = Some(zone.into()))
    }

    /// Runs a [`OneTimeWork`] once per store and `version` instead of once per host. The other hosts wait for it.
    pub fn once_per_store(self, version: &str) -> Self {
        self.with(|options| options.once_per_store = Some(version.into()))
    }

    /// Makes this a template: it does not run itself, and the configuration makes works from it with `uses`.
    ///
    /// ```
    /// # fn f(work: workrole_plugin::Definition) {
    /// let letter = work.template(); // [work.welcome] uses = "letter"
    /// # }
    /// ```
    pub fn template(mut self) -> Self {
        self.meta.template = true;
        self
    }

    #[doc(hidden)]
    pub fn meta(&self) -> &Meta {
        &self.meta
    }
}

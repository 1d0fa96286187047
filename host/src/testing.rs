//! Test works and workflows on the real engine, with a store in memory and a clock that the test moves.
//!
//! ```
//! use workrole::testing::TestHost;
//! use workrole_plugin::prelude::*;
//!
//! #[work(name = "sqrt")]
//! async fn sqrt(_ctx: &Context, n: f64) -> Result<f64> {
//!     Ok(n.sqrt())
//! }
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! let host = TestHost::new().await?;
//! let id = host.enqueue("sqrt", &9.0).await?;
//! host.run_until_idle().await?;
//! assert_eq!(host.result::<f64>(id).await?, 3.0);
//! # Ok(()) }
//! ```

use std::{path::Path, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use workrole_plugin::__private::limits;

use crate::{
    Client, Config, Definition, Error, Host, Instance, JobFilter, JobId, JobState, Result,
    store::{NameLookup, OldStore, upkeep::clock},
};

/// A host with the works that are linked into the test, and a store of its own that forgets nothing.
///
/// Nothing runs in the background: works run only inside [`run_until_idle`](Self::run_until_idle) and the methods
/// that say so.
///
/// ```
/// # use workrole::{testing::TestHost, *};
/// # async fn f() -> Result<()> {
/// let host = TestHost::new().await?;
/// let id = host.enqueue("sqrt", &9.0).await?;
/// host.run_until_idle().await?;
/// assert_eq!(host.result::<f64>(id).await?, 3.0);
/// # Ok(()) }
/// ```
pub struct TestHost(Host);

impl TestHost {
    /// A host with the default configuration.
    pub async fn new() -> Result<Self> {
        Self::with("", []).await
    }

    /// A host with the text of a `workrole.toml`, and with doubles that replace the linked works of their names.
    /// The keys `store`, `plugins` and `keep_*` have no effect.
    ///
    /// ```
    /// # use workrole::{testing::TestHost, *};
    /// # async fn f() -> Result<()> {
    /// let host = TestHost::with("work.charge.attempts = 1", []).await?;
    /// host.client().enqueue_job(NewJob::new("charge", &500).group("acme")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn with(config: &str, doubles: impl IntoIterator<Item = Definition>) -> Result<Self> {
        Self::build(Self::config(config)?, doubles).await
    }

    /// The same with the store in a new PostgreSQL database, for code that enqueues or saves a step in its own
    /// transaction. A store that a host has served is refused, since the test would run its jobs and move its clock.
    pub async fn on_store(store: &str, config: &str, doubles: impl IntoIterator<Item = Definition>) -> Result<Self> {
        Self::build(Self::refuse_if_served(Self::config(config)?.store(store)).await?, doubles).await
    }

    async fn build(config: Config, doubles: impl IntoIterator<Item = Definition>) -> Result<Self> {
        let mut builder = Host::builder(config);
        for double in doubles {
            builder = builder.work(double);
        }
        builder.build().await.map(Self)
    }

    /// A host for a test in another language, whose process has the works and has made this connection. Of the
    /// configuration's programs it starts only `plugins`, since the test itself stands in for its own language's.
    #[cfg(feature = "web")]
    pub(crate) async fn attached(
        config: &str,
        store: Option<&str>,
        plugins: &[String],
        connection: std::net::TcpStream,
    ) -> Result<Self> {
        let mut config = Self::config(config)?;
        if let Some(store) = store {
            config = Self::refuse_if_served(config.store(store)).await?;
        }
        let mut configured = std::mem::take(&mut config.programs);
        for name in std::collections::BTreeSet::from_iter(plugins) {
            let Some((file, mut program)) = configured.remove_entry(Path::new(&format!("plugin.{name}"))) else {
                return Err(Error::invalid(format!(
                    "`plugins` names {name:?}, but `config` has no [plugin.{name}] with `code` or `command`; add one"
                )));
            };
            program.is_required = true;
            config.programs.insert(file, program);
        }
        // So that a client in one of them fills no real store.
        config = config.with_store_variables(&[("WORKROLE_STORE".into(), store.unwrap_or(":memory:").into())].into());
        config.bare_plugins.clear();
        config.attached = Some(connection.into());
        Host::new(config).await.map(Self)
    }

    fn config(text: &str) -> Result<Config> {
        let mut config = Config::parse(text)?.plugins(None::<&Path>);
        config.store = Ok(crate::store::Location::Memory);
        config.encryption_keys.clear();
        [config.keep_done, config.keep_dead, config.keep_workflows] = [limits::LONGEST; 3];
        for work in config.works.values_mut() {
            work.keep = Default::default();
        }
        Ok(config)
    }

    async fn refuse_if_served(config: Config) -> Result<Config> {
        let store = Client::open(&config, OldStore::Refuse).await?.store.clone();
        // No work has the empty name, so the answer lists all that hosts have declared.
        if matches!(store.named("").await?, NameLookup::Unknown(works) if works.is_empty()) {
            return Ok(config);
        }
        Err(Error::invalid(format!(
            "a host has served the store {}, and a test would run its jobs and move its clock; give each TestHost a \
             new database",
            store.location()
        )))
    }

    /// For all the rest: jobs with options, batches, schedules, limits, state, pausing, cancelling and retrying.
    pub fn client(&self) -> &Client {
        self.0.client()
    }

    /// Adds a job, and runs nothing yet.
    pub async fn enqueue(&self, queue: &str, payload: &(impl Serialize + ?Sized)) -> Result<JobId> {
        self.client().enqueue(queue, payload).await
    }

    /// Runs all that is due, and all that this makes due.
    pub async fn run_until_idle(&self) -> Result<()> {
        self.0.run_until_idle().await
    }

    /// Lets time pass. It stops at each retry, timer and tick on the way to run until idle, so they fire in order.
    ///
    /// The clock also runs by itself, so leave some minutes' margin to assert that something has not happened yet.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::testing::TestHost, workrole_plugin::prelude::*};
    /// #[work(name = "report", schedule = "1 day")]
    /// async fn report(_ctx: &Context) -> Result<()> {
    ///     Ok(())
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// let host = TestHost::new().await?;
    /// host.advance(Duration::from_hours(72)).await?;
    /// assert_eq!(host.enqueued::<()>("report").await?.len(), 3);
    /// # Ok(()) }
    /// ```
    pub async fn advance(&self, by: Duration) -> Result<()> {
        let store = &self.client().store;
        let mut left = limits::millis(by);
        // The store does not know when a work's back-off ends, but none is longer than this.
        let mut longest_first_step = Some(60_000);
        loop {
            // What was due before the run and still is has no work here, and must not hold the clock.
            let before = store.read(|tx| Ok(tx.now)).await?;
            self.run_until_idle().await?;
            if left == 0 {
                return Ok(());
            }
            let gap = store.read(move |tx| Ok(clock::next_event(tx, before)?.map(|at| at - tx.now))).await?;
            let mut step = gap.unwrap_or(left).clamp(1, left);
            if let Some(longest) = longest_first_step.take() {
                step = step.min(longest);
            }
            self.client().advance_clock(Duration::from_millis(step as u64)).await?;
            self.0.clock_moved(Duration::from_millis(step as u64));
            left -= step;
        }
    }

    /// A job's result. If it is not done, the error gives its state and its latest error.
    pub async fn result<T: DeserializeOwned>(&self, id: JobId) -> Result<T> {
        let job = self.client().job(id).await?;
        if job.state == JobState::Done {
            return job.result.unwrap_or_default().decode();
        }
        let why = match job.error {
            Some(error) => error,
            None => self.client().why(id).await?,
        };
        Err(Error::failed(format!("job {id} is {}: {why}", job.state)))
    }

    /// The values that a job or an instance has emitted so far, in all its attempts.
    ///
    /// ```
    /// # use workrole::{testing::TestHost, *};
    /// # async fn f(host: TestHost, id: JobId) -> Result<()> {
    /// assert_eq!(host.emitted::<String>(id).await?, ["once", "upon", "a", "time"]);
    /// # Ok(()) }
    /// ```
    pub async fn emitted<T: DeserializeOwned>(&self, id: JobId) -> Result<Vec<T>> {
        let events = self.client().follow(id).so_far().await?;
        events.iter().filter(|event| event.is_emitted()).map(|event| event.data.decode()).collect()
    }

    /// The payload of every job that a queue has ever had, oldest first. The queue needs no work.
    pub async fn enqueued<T: DeserializeOwned>(&self, queue: &str) -> Result<Vec<T>> {
        let jobs = self.client().jobs(&JobFilter::default().queue(queue), 1_000_000).await?;
        jobs.iter().rev().map(|job| job.payload.decode()).collect()
    }

    /// Starts an instance of a workflow, runs until idle, and gives the instance as it then stands.
    ///
    /// ```
    /// # use workrole::{testing::TestHost, *};
    /// # async fn f() -> Result<()> {
    /// let host = TestHost::new().await?;
    /// assert_eq!(host.start("refund", "order-17", &500).await?.state, InstanceState::Waiting);
    /// host.signal("refund", "order-17", "approval", &true).await?;
    /// assert_eq!(host.workflow("refund", "order-17").await?.state, InstanceState::Done);
    /// # Ok(()) }
    /// ```
    pub async fn start(&self, name: &str, key: &str, input: &(impl Serialize + ?Sized)) -> Result<Instance> {
        self.client().start_workflow(name, key, input).await?;
        self.run_until_idle().await?;
        self.workflow(name, key).await
    }

    /// Signals an instance, runs until idle, and gives the instance as it then stands.
    pub async fn signal(
        &self,
        name: &str,
        key: &str,
        signal: &str,
        data: &(impl Serialize + ?Sized),
    ) -> Result<Instance> {
        self.client().signal(name, key, signal, data).await?;
        self.run_until_idle().await?;
        self.workflow(name, key).await
    }

    /// An instance, with its state, result and history.
    pub async fn workflow(&self, name: &str, key: &str) -> Result<Instance> {
        self.client().workflow(name, key).await
    }
}

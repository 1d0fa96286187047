//! The host as an application holds it.

use std::{sync::Arc, time::Duration};

use crate::{
    Client, Config, Definition, Error, Health, Result,
    engine::{self, Extras, Goal, Handle, Input},
    model::HostReport,
    scheduler::Scheduler,
};

/// Runs works. It has threads of its own, so it does not depend on the application's runtime for its timing.
///
/// Clones are the same host. When the last is dropped, it stops at once.
///
/// ```
/// # #[tokio::main] async fn main() -> workrole::Result<()> {
/// use workrole::{Config, Host};
///
/// let host = Host::new(Config::default().store(":memory:")).await?;
/// host.client().enqueue("sqrt", &2.0).await?;
/// host.run_until_idle().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Host {
    engine: Arc<Handle>,
    client: Client,
}

/// See [`Host::builder`].
///
/// ```
/// # use workrole::*;
/// # async fn f(charge: Definition) -> Result<()> {
/// let host = Host::builder(Config::default()).work(charge).scheduler(scheduler::Weighted::default()).build().await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct HostBuilder {
    config: Config,
    extras: Extras,
}

impl HostBuilder {
    /// Adds a work from a factory. It replaces a linked work of the same name.
    pub fn work(mut self, work: Definition) -> Self {
        self.extras.works.push(work);
        self
    }

    /// Uses this scheduler in place of the configured one.
    pub fn scheduler(mut self, scheduler: impl Scheduler) -> Self {
        self.extras.scheduler = Some(Box::new(scheduler));
        self
    }

    /// Says how to read the configuration again, for [`Client::reload`]. Without this, the host refuses a reload.
    ///
    /// ```no_run
    /// # async fn build() -> workrole::Result<workrole::Host> {
    /// let read = || workrole::Config::load("workrole.toml")?.with_env();
    /// workrole::Host::builder(read()?).reload_with(read).build().await
    /// # }
    /// ```
    pub fn reload_with(mut self, read: impl Fn() -> Result<Config> + Send + Sync + 'static) -> Self {
        self.extras.reread = Some(Arc::new(read));
        self
    }

    /// Opens the store and loads the plugins. Nothing runs yet.
    pub async fn build(self) -> Result<Host> {
        let (engine, client) = engine::start(self.config, self.extras).await?;
        Ok(Host { engine: Arc::new(engine), client })
    }
}

impl Host {
    /// A host with the linked works and those in the plugin folders.
    pub async fn new(config: Config) -> Result<Self> {
        Self::builder(config).build().await
    }

    /// For a host with works from factories, or a scheduler of its own.
    pub fn builder(config: Config) -> HostBuilder {
        HostBuilder { config, extras: Extras::default() }
    }

    /// A client of the host's store.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Runs the one-time works that have not run, and no others. However often and concurrently it is called, each
    /// runs once.
    pub async fn run_one_time(&self) -> Result<()> {
        self.run_until(Goal::OneTime).await
    }

    /// Runs the one-time works and then the loop, until [`stop`](Self::stop). An error says why the host failed.
    ///
    /// ```
    /// # use workrole::*;
    /// # async fn f(host: Host) -> Result<()> {
    /// host.run_one_time().await?; // From here on, an application may rely on them.
    /// let stopper = host.clone();
    /// tokio::spawn(async move {
    ///     _ = tokio::signal::ctrl_c().await;
    ///     stopper.stop();
    ///     _ = tokio::signal::ctrl_c().await;
    ///     stopper.stop_now();
    /// });
    /// host.run().await?;
    /// # Ok(()) }
    /// ```
    pub async fn run(&self) -> Result<()> {
        self.run_until(Goal::Stopped).await
    }

    /// Like [`run`](Self::run), but returns once nothing runs here, nothing can be claimed here, and a fresh round of
    /// `has_work` says no. It can be called again.
    pub async fn run_until_idle(&self) -> Result<()> {
        self.run_until(Goal::Idle).await
    }

    /// Starts nothing new and waits up to `grace`; then cancels what still runs and hands its jobs back. It is final.
    ///
    /// A run in this process that ignores its cancellation keeps its job, also after [`run`](Self::run) has returned.
    pub fn stop(&self) {
        self.engine.tell(Input::Stop);
    }

    /// Like [`stop`](Self::stop), without `grace`. Only runs in this process, which cannot be killed, still get two
    /// seconds to clean up.
    pub fn stop_now(&self) {
        self.engine.tell(Input::StopNow);
    }

    /// Replaces the scheduler, from the next pick on.
    ///
    /// ```
    /// # use workrole::*;
    /// # async fn f(host: Host) -> Result<()> {
    /// host.set_scheduler(scheduler::Aging::new(std::time::Duration::from_secs(5)));
    /// # Ok(()) }
    /// ```
    pub fn set_scheduler(&self, scheduler: impl Scheduler) {
        self.engine.tell(Input::Scheduler(Box::new(scheduler)));
    }

    /// For a test, which has moved the store's clock.
    pub(crate) fn clock_moved(&self, by: Duration) {
        self.engine.tell(Input::ClockMoved(by));
    }

    /// It answers also when the loop does not.
    ///
    /// ```
    /// # use workrole::*;
    /// # async fn f(host: Host) -> Result<()> {
    /// println!("{:?}", host.health());
    /// # Ok(()) }
    /// ```
    pub fn health(&self) -> Health {
        self.engine.health()
    }

    /// How the host stood when it last reached a goal. It may have left the store since, which then knows nothing of it.
    pub(crate) fn last_report(&self) -> HostReport {
        self.engine.last_report()
    }

    /// Stops the host, and makes `run` give this error.
    #[cfg(windows)]
    pub(crate) fn fail(&self, reason: String) {
        self.engine.tell(Input::Fail(reason));
    }

    #[cfg(feature = "web")]
    pub(crate) fn access(&self) -> Result<Arc<crate::config::Access>> {
        self.engine.access()
    }

    #[cfg(feature = "web")]
    pub(crate) fn metrics(&self) -> engine::Metrics {
        self.engine.metrics()
    }

    #[cfg(feature = "web")]
    pub(crate) fn count_run(&self, work: Arc<str>, succeeded: bool, seconds: f64) {
        self.engine.count_run(work, succeeded, seconds);
    }

    async fn run_until(&self, goal: Goal) -> Result<()> {
        let reached = self.engine.pursue(goal);
        tokio::select! {
            biased;
            Ok(()) = reached => Ok(()),
            ended = self.engine.ended() => match ended {
                Ok(()) if goal == Goal::OneTime && !self.engine.is_set_up() => {
                    Err(Error::failed("the host was stopped before its one-time works had run"))
                }
                ended => ended,
            },
        }
    }
}

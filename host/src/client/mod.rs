//! Everything that an application, the command line or the dashboard does to a store.

mod batches;
mod calls;
mod changes;
mod checks;
mod following;
mod groups;
mod operating;
mod pauses;
mod remote;
mod resealing;
mod router;
mod schedules;
mod signals;
mod stream_reader;
mod thread;
mod warnings;
mod why;
mod workflows;

pub(crate) use pauses::PauseChange;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use once_cell::sync::OnceCell;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Semaphore;
use workrole_plugin::__private::limits;

use crate::{
    Config, Enqueued, Error, Job, JobFilter, JobId, JobLog, NewJob, Result, State, StateWrite, Status,
    model::Redact,
    store::{
        OldStore, Store,
        admin::audit::{Actor, AuditedAction},
        runs::state,
        upkeep::clock,
        views::{jobs, listing, status},
    },
};
pub use calls::Call;
pub(crate) use changes::Changed;
pub(crate) use checks::MOST_LISTED;
use checks::{check_search, checked, listable, loose};
pub use following::Follower;
pub(crate) use groups::LimitChange;
pub use remote::RemoteClaim;
use router::ReplyRouter;
use stream_reader::StreamReader;

/// A handle to a store, which needs no host in the same process. Clones are cheap and share their connections.
///
/// ```
/// # #[tokio::main] async fn main() -> workrole::Result<()> {
/// let client = workrole::Client::connect(":memory:").await?;
/// let id = client.enqueue("sqrt", &2.0).await?;
/// assert_eq!(client.job(id).await?.state, workrole::JobState::Ready);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) store: Store,
    router: Arc<OnceCell<ReplyRouter>>,
    stream_reader: Arc<OnceCell<StreamReader>>,
    in_flight: Arc<Semaphore>,
    actor: Option<Arc<Actor>>,
    /// When each was found to have a work. A warning is never kept, since it could be untrue a moment later.
    served_queues: Arc<Mutex<HashMap<String, Instant>>>,
    /// It acts for a token without the right `payloads`.
    pub(crate) hides_payloads: bool,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Client").field(self.store.location()).finish()
    }
}

impl Client {
    /// Opens the store at a path or a `postgres://` URL, creating it if it is missing.
    pub async fn connect(store: impl AsRef<std::path::Path>) -> Result<Self> {
        Self::from_config(&Config::default().store(store)).await
    }

    /// Opens the store that a configuration names.
    ///
    /// ```
    /// # use workrole::*;
    /// # async fn f() -> Result<()> {
    /// let client = Client::from_config(&Config::load("workrole.toml")?.with_env()?).await?;
    /// # Ok(()) }
    /// ```
    pub async fn from_config(config: &Config) -> Result<Self> {
        Self::open(config, OldStore::Upgrade).await
    }

    pub(crate) async fn open(config: &Config, old: OldStore) -> Result<Self> {
        Store::open(config.store.clone()?, old, config.keyring()?).await.map(Self::new)
    }

    pub(crate) fn new(store: Store) -> Self {
        Self {
            store,
            router: Arc::default(),
            stream_reader: Arc::default(),
            in_flight: Arc::new(Semaphore::new(calls::IN_FLIGHT)),
            actor: None,
            served_queues: Arc::default(),
            hides_payloads: false,
        }
    }

    /// A client whose changes are recorded in the [audit trail](Self::audit) as this person's.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client, id: JobId) -> Result<()> {
    /// client.acting_as("ada").cancel(id).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn acting_as(&self, who: &str) -> Self {
        self.acting(who, "library")
    }

    pub(crate) fn acting(&self, who: &str, via: &'static str) -> Self {
        Self { actor: Some(Actor { who: limits::storable(who), via }.into()), ..self.clone() }
    }

    fn action(&self, did: &'static str, what: String) -> AuditedAction {
        AuditedAction { actor: self.actor.clone(), did, what }
    }

    /// All that holds users' data or errors leaves through here.
    fn shown<T: Redact>(&self, mut value: T) -> T {
        if self.hides_payloads {
            value.redact();
        }
        value
    }

    /// Adds a job to `queue`. It is on disk when this returns.
    pub async fn enqueue(&self, queue: &str, payload: &(impl Serialize + ?Sized)) -> Result<JobId> {
        self.enqueue_job(NewJob::new(queue, payload)).await
    }

    /// Like [`enqueue`](Self::enqueue), with the options of a [`NewJob`].
    pub async fn enqueue_job(&self, job: NewJob) -> Result<JobId> {
        Ok(self.submit(job).await?.id)
    }

    /// Adds all the jobs or none, and gives their ids in order.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// client.enqueue_job(NewJob::new("remind", "ada").delay(Duration::from_hours(1))).await?;
    /// let ids = client.enqueue_all((1..=100).map(|n| NewJob::new("sqrt", &n))).await?;
    /// # Ok(()) }
    /// ```
    pub async fn enqueue_all(&self, jobs: impl IntoIterator<Item = NewJob>) -> Result<Vec<JobId>> {
        Ok(self.submit_all(jobs).await?.iter().map(|job| job.id).collect())
    }

    /// Like [`enqueue_job`](Self::enqueue_job), and says whether the job's key was free.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let index = |doc: u32| NewJob::new("index", &doc).key(format!("doc-{doc}"));
    /// let is_new = client.submit(index(7)).await?.created;
    /// let new = client.submit_all([7, 8].map(index)).await?.iter().filter(|job| job.created).count();
    /// # Ok(()) }
    /// ```
    pub async fn submit(&self, job: NewJob) -> Result<Enqueued> {
        Ok(self.store.enqueue(vec![checked(job)?]).await?[0])
    }

    /// Like [`enqueue_all`](Self::enqueue_all), and says for each job whether its key was free.
    pub async fn submit_all(&self, jobs: impl IntoIterator<Item = NewJob>) -> Result<Vec<Enqueued>> {
        let jobs = jobs.into_iter().map(checked).collect::<Result<_>>()?;
        self.store.enqueue(jobs).await
    }

    /// One job, with all its errors.
    pub async fn job(&self, id: JobId) -> Result<Job> {
        self.store.look_up(move |tx| jobs::show(tx, id)).await.map(|job| self.shown(job))
    }

    pub(crate) async fn job_state(&self, id: JobId) -> Result<crate::JobState> {
        self.store.look_up(move |tx| jobs::state(tx, id)).await
    }

    /// The end of what each run of a job has logged, oldest first. A job that runs is up to a second ahead of it.
    pub async fn job_log(&self, id: JobId) -> Result<Vec<JobLog>> {
        self.store.look_up(move |tx| jobs::logs(tx, id)).await
    }

    /// Up to `limit` matching jobs, the newest first.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let dead = JobFilter::default().queue("charge").state(JobState::Dead);
    /// println!("{} are dead", client.count(&dead).await?);
    /// for job in client.jobs(&dead, 10).await? {
    ///     println!("{:?} {:?}", job.error, client.job_log(job.id).await?);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn jobs(&self, filter: &JobFilter, limit: usize) -> Result<Vec<Job>> {
        let filter = self.searchable(filter)?;
        let limit = listable(limit)?;
        self.store.read(move |tx| jobs::list(tx, &filter, limit)).await.map(|jobs| self.shown(jobs))
    }

    /// How many jobs match.
    pub async fn count(&self, filter: &JobFilter) -> Result<u64> {
        let filter = self.searchable(filter)?;
        self.store.read(move |tx| Ok(listing::ids(tx, &filter, crate::JobState::ALL, usize::MAX)?.len() as u64)).await
    }

    /// Queues, works and hosts.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// let backlog: u64 = client.status().await?.queues.iter().map(|queue| queue.ready).sum();
    /// # Ok(()) }
    /// ```
    pub async fn status(&self) -> Result<Status> {
        self.store.read(status::status).await.map(|status| self.shown(status))
    }

    /// Reads a record from the state that works share.
    pub async fn state<T: DeserializeOwned>(&self, key: &str) -> Result<State<T>> {
        self.state_bytes(key).await?.record(key).map_err(Error::invalid)
    }

    /// Reads bytes from the state that works share.
    pub async fn state_bytes(&self, key: &str) -> Result<State<Vec<u8>>> {
        limits::key(key).map_err(Error::invalid)?;
        let key = key.to_owned();
        self.store.look_up(move |tx| state::read(tx, &key)).await.map(State::of)
    }

    /// Changes the state that works share. A failed version check is an [`ErrorKind::Conflict`](crate::ErrorKind::Conflict).
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// client.write_state(StateWrite::record("cursor", &1200)).await?;
    /// assert_eq!(client.state("cursor").await?.value, Some(1200));
    /// assert_eq!(client.state_bytes("cursor").await?.value, Some(b"1200".into()));
    /// # Ok(()) }
    /// ```
    pub async fn write_state(&self, write: StateWrite) -> Result<()> {
        let write = [write.checked().map_err(Error::invalid)?];
        self.store.write(move |tx| state::write(tx, &write)).await
    }

    /// Moves the store's clock forward for good, and for every host. It is for tests of what takes days.
    ///
    /// ```
    /// # use {std::time::Duration, workrole::*};
    /// # async fn f(client: Client) -> Result<()> {
    /// client.advance_clock(Duration::from_hours(72)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn advance_clock(&self, by: Duration) -> Result<()> {
        self.store.write(move |tx| clock::move_clock(tx, limits::millis(by))).await
    }

    fn searchable(&self, filter: &JobFilter) -> Result<JobFilter> {
        if let Some(queue) = &filter.queue {
            limits::name(queue).map_err(Error::invalid)?;
        }
        if let Some(group) = &filter.group {
            limits::label("group", group).map_err(Error::invalid)?;
        }
        if let Some(batch) = &filter.batch {
            limits::label("batch", batch).map_err(Error::invalid)?;
        }
        if let Some(search) = &filter.search
            && !search.is_empty()
        {
            check_search(search)?;
        }
        Ok(JobFilter { find: loose(filter.find.as_deref())?, hides_payloads: self.hides_payloads, ..filter.clone() })
    }
}

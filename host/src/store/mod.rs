//! The durable state, and the only place with SQL.
//!
//! An operation is a function of a [`Tx`], written once in the SQL that SQLite and PostgreSQL share. A [`Driver`]
//! adds what differs: connections, the clock, wake-ups, and the three statements that run once per job.

mod bell;
pub(crate) mod calls;
pub(crate) mod claims;
#[cfg(test)]
mod conformance;
pub(crate) mod copy;
mod driver;
pub(crate) mod hosts;
pub(crate) mod jobs;
pub(crate) mod listing;
pub(crate) mod outcomes;
pub(crate) mod permits;
#[cfg(feature = "postgres")]
mod postgres;
pub(crate) mod remote;
mod sqlite;
pub(crate) mod state;
pub(crate) mod status;
pub(crate) mod turn;
mod tx;
pub(crate) mod upkeep;
pub(crate) mod workflows;
mod writer;

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use once_cell::sync::OnceCell;
use workrole_plugin::{__private::protocol, JobId};

use crate::{Result, lock};
use bell::Bell;
pub(crate) use bell::{Listener, Wake};
use driver::Driver;
pub(crate) use tx::Tx;
use writer::Op;
pub(crate) use writer::Pending;

/// The due time of a job that only mail can wake.
const NEVER: i64 = i64::MAX;

/// Where a store is.
#[derive(Clone, PartialEq)]
pub(crate) enum Location {
    File(PathBuf),
    Memory,
    /// It may hold a password, so it is never displayed whole.
    Postgres(String),
}

impl Location {
    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    fn connect(&self, bell: &Bell) -> Result<Box<dyn Driver>> {
        match self {
            Self::File(path) => Ok(Box::new(sqlite::Sqlite::open(Some(path))?)),
            Self::Memory => Ok(Box::new(sqlite::Sqlite::open(None)?)),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => Ok(Box::new(postgres::Postgres::open(url, bell.id)?)),
            #[cfg(not(feature = "postgres"))]
            Self::Postgres(_) => {
                Err(crate::Error::config("this build has no PostgreSQL; build it with the feature `postgres`"))
            }
        }
    }

    /// Rings `bell` at other processes' commits, until the result is dropped.
    fn watch(&self, bell: Arc<Bell>) -> Option<Box<dyn Send + Sync>> {
        match self {
            Self::File(path) => sqlite::watch(path, bell),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => postgres::watch(url, bell),
            _ => None,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Memory => f.write_str(":memory:"),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) if let Ok(url) = postgres::Url::parse(url) => url.fmt(f),
            Self::Postgres(_) => f.write_str("postgres://…"),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A handle to a store. Its threads end with the last clone.
#[derive(Clone)]
pub(crate) struct Store(Arc<Inner>);

struct Inner {
    location: Location,
    writer: mpsc::Sender<Op>,
    second_writer: OnceCell<mpsc::Sender<Op>>,
    second_failed: Mutex<Option<Instant>>,
    /// A connection apart, so that a slow list never holds up a commit.
    reader: OnceCell<mpsc::Sender<Op>>,
    bell: Arc<Bell>,
    watch: OnceCell<Option<Box<dyn Send + Sync>>>,
}

impl Store {
    /// Connects, and creates or migrates the store.
    pub async fn open(location: Location) -> Result<Self> {
        let store = Self::lazy(location)?;
        store.batch(false, |_| Ok(())).await?;
        Ok(store)
    }

    /// Connects at the first operation.
    pub fn lazy(location: Location) -> Result<Self> {
        let bell = Arc::new(Bell::default());
        let writer = writer::spawn(&location, &bell)?;
        let (second_writer, second_failed, reader, watch) = Default::default();
        Ok(Self(Arc::new(Inner { location, writer, second_writer, second_failed, reader, bell, watch })))
    }

    pub fn location(&self) -> &Location {
        &self.0.location
    }

    /// Queues `op` at once, to be committed with whatever else has gathered.
    ///
    /// It may run more than once, since a neighbour's failure rolls it back. If it fails with anything but an error
    /// of the store, it must have written nothing.
    pub fn write<T: Send + 'static>(&self, op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static) -> Pending<T> {
        self.batch(true, op)
    }

    /// Like `write`, for an operation that may turn out only to read, and then takes no lock.
    pub fn batch<T: Send + 'static>(
        &self,
        writes: bool,
        op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        Op::submit(&self.0.writer, writes, op)
    }

    /// Like `write`, on a second connection. A server that has none to spare is not asked again for a minute.
    async fn write_beside<T: Send + 'static>(
        &self,
        op: impl FnMut(&mut Tx) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let Inner { location, bell, second_writer, second_failed, .. } = &*self.0;
        let is_usable = lock(second_failed).is_none_or(|at| at.elapsed() > Duration::from_secs(60));
        if is_usable && let Ok(writer) = second_writer.get_or_try_init(|| writer::spawn(location, bell)) {
            match Op::submit(writer, true, op.clone()).await {
                Err(_) => *lock(second_failed) = Some(Instant::now()),
                written => return written,
            }
        }
        self.write(op).await
    }

    pub fn has_one_writer(&self) -> bool {
        !matches!(self.0.location, Location::Postgres(_))
    }

    pub async fn read<T: Send + 'static>(&self, op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static) -> Result<T> {
        let reader = match self.0.location {
            Location::Memory => &self.0.writer,
            _ => self.0.reader.get_or_try_init(|| writer::spawn(&self.0.location, &self.0.bell))?,
        };
        Op::submit(reader, false, op).await
    }

    /// Stores all the jobs or none. Those of concurrent callers share one statement.
    pub fn enqueue(&self, jobs: Vec<protocol::Job>) -> Pending<Vec<JobId>> {
        if jobs.iter().any(|job| job.key.is_some()) {
            return self.write(move |tx| jobs::enqueue(tx, &jobs));
        }
        Op::enqueue(&self.0.writer, jobs)
    }

    /// Keeps `op` until jobs are enqueued through this store, and commits it with them.
    fn stand_by<T: Send + 'static>(&self, op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static) -> Pending<T> {
        let (task, pending) = writer::task(op);
        *lock(&self.0.bell.standby) = Some(task);
        pending
    }

    /// Takes back what stands by. False if it is too late.
    pub fn stand_down(&self) -> bool {
        lock(&self.0.bell.standby).take().is_some()
    }

    /// Calls `listener` after commits that may interest it, here or elsewhere. These are hints: it must poll too.
    pub fn listen(&self, listener: impl Fn(Wake) + Send + 'static) -> Listener {
        self.0.watch.get_or_init(|| self.0.location.watch(self.0.bell.clone()));
        self.0.bell.listen(listener)
    }

    /// Why wake-ups from other processes do not arrive, if they do not.
    pub fn deafness(&self) -> Option<String> {
        self.0.bell.deafness()
    }
}

/// An id that needs no round trip, so that a write of unknown fate can be repeated. JavaScript can hold it.
pub(crate) fn random_id() -> i64 {
    use std::hash::{BuildHasher, RandomState};
    // Seeded by the operating system, unlike fastrand, whose seeds two processes can share.
    (RandomState::new().hash_one(std::process::id()) >> 11).max(1) as i64
}

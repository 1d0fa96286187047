//! The connections of a store, each with its thread, and the operations that wait for them.

mod commands;
mod connection;
mod handle;
mod operation;
mod requests;
#[cfg(test)]
mod simulated;

use std::{
    sync::{Arc, Mutex, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use once_cell::sync::OnceCell;

use super::db::{
    Cursors, Location, Notifier, OldStore,
    sealing::{Keyring, Sealer},
};
use crate::{Error, Result, lock};
pub(crate) use commands::NameLookup;
use connection::Connection;
pub(crate) use handle::Store;
use operation::Operation;
#[cfg(test)]
pub(super) use requests::execute;
#[cfg(test)]
pub(crate) use simulated::Simulated;

/// How long the last handle to a file waits for each connection to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The thread that owns a connection.
struct Worker {
    sender: mpsc::Sender<Vec<Operation>>,
    thread: JoinHandle<()>,
}

/// What a connection is for. Each is opened when it is first needed.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    /// Claims, outcomes and clients' writes. It stands in for any but `Reader` that the server refuses.
    Main,
    /// Clients' reads, so that a slow list never holds up a commit.
    Reader,
    Heartbeat,
    /// A large batch of outcomes, written while `Main` claims.
    Bulk,
    /// Maintenance, what runs ask for, and clients' lookups.
    Side,
    /// What has met another transaction's lock, one at a time.
    Contended,
}

/// What a connection needs, also while the pool is dropped.
struct Shared {
    location: Location,
    old: OldStore,
    notifier: Arc<Notifier>,
    cursors: Mutex<Cursors>,
    /// That of the latest transaction.
    sealer: Mutex<Arc<Sealer>>,
}

impl Shared {
    fn sealer(&self) -> Arc<Sealer> {
        lock(&self.sealer).clone()
    }

    /// For a transaction that has found these keys in the store.
    fn sealer_for(&self, known_keys: Option<&str>) -> Result<Arc<Sealer>> {
        let mut sealer = lock(&self.sealer);
        if sealer.source() != known_keys {
            *sealer = Sealer::new(sealer.keys().clone()).knowing(known_keys)?.into();
        }
        Ok(sealer.clone())
    }
}

/// The threads end when this is dropped and they have done what they were given.
struct Pool {
    shared: Arc<Shared>,
    /// Joins the next commit of this store's own enqueues, and so hears of them before they are synced.
    standby: Mutex<Option<Operation>>,
    lanes: [OnceCell<Worker>; Lane::Contended as usize + 1],
}

/// SQLite moves its log into the file as the last connection closes, and the process may be about to exit. They close
/// one after another, or each might take another for the last.
impl Drop for Pool {
    fn drop(&mut self) {
        for Worker { sender, thread } in self.lanes.iter_mut().rev().filter_map(OnceCell::take) {
            drop(sender);
            if matches!(self.shared.location, Location::File(_)) && thread.thread().id() != std::thread::current().id()
            {
                crate::linger(CLOSE_TIMEOUT, || thread.is_finished());
            }
        }
    }
}

impl Pool {
    fn new(location: Location, old: OldStore, keys: Keyring) -> Arc<Self> {
        let sealer = Mutex::new(Sealer::new(keys).into());
        let shared = Arc::new(Shared { location, old, notifier: Arc::default(), cursors: Mutex::default(), sealer });
        Arc::new(Self { shared, standby: Mutex::default(), lanes: Default::default() })
    }

    /// The operations arrive together, and so can share a commit.
    fn send(self: &Arc<Self>, lane: Lane, operations: Vec<Operation>) {
        match self.lanes[lane as usize].get_or_try_init(|| self.start(lane)) {
            Ok(worker) => _ = worker.sender.send(operations),
            Err(error) => Operation::fail_all(operations, &error),
        }
    }

    fn start(self: &Arc<Self>, lane: Lane) -> Result<Worker> {
        let (sender, operations) = mpsc::channel();
        let pool = Arc::downgrade(self);
        let shared = self.shared.clone();
        let serve = move || Connection::new(pool, shared, lane).serve(&operations);
        let thread = std::thread::Builder::new().name("workrole-store".into()).spawn(serve);
        let thread = thread.map_err(|error| Error::store(format!("cannot start the store's thread: {error}")))?;
        Ok(Worker { sender, thread })
    }
}

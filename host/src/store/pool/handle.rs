//! A store as hosts and clients hold it, and which connection serves what.

use std::sync::Arc;

use once_cell::sync::OnceCell;
use tokio::sync::mpsc::UnboundedSender;
use workrole_plugin::{
    __private::protocol::{self, workflow::Signal},
    Enqueued,
};

use super::{
    Lane, Pool,
    commands::{FindSignalFate, LookUpName, NameLookup, SendSignal},
    operation::{Operation, Pending},
};
use crate::{
    Result, lock,
    store::{
        admin::{audit::AuditedAction, encryption},
        db::{
            Listener, Location, OldStore, Reader, Wake,
            sealing::{Keyring, Sealer},
        },
        queue::{Tx, enqueue},
        types::{Answer, BULK, FetchRequest, Request, SentSignal, Tag},
        views::signals::Fate,
    },
};

/// A handle to a store. Its threads end with the last clone.
#[derive(Clone)]
pub(crate) struct Store {
    pool: Arc<Pool>,
    watch: Arc<OnceCell<Option<Box<dyn Send + Sync>>>>,
}

impl Store {
    /// Connects, and creates the store if there is none. Whoever may upgrade it also has it take their first key.
    pub async fn open(location: Location, old: OldStore, keys: Keyring) -> Result<Self> {
        let store = Self::lazy(location, old, keys);
        if store.transact(false, |tx| Ok(encryption::is_unsettled(tx))).await? && old == OldStore::Upgrade {
            store.write(encryption::adopt).await?;
            // A heartbeat goes by what the latest transaction has found.
            store.transact(false, |_| Ok(())).await?;
        }
        Ok(store)
    }

    /// Connects at the first operation.
    pub fn lazy(location: Location, old: OldStore, keys: Keyring) -> Self {
        Self { pool: Pool::new(location, old, keys), watch: Arc::default() }
    }

    pub fn location(&self) -> &Location {
        &self.pool.shared.location
    }

    /// That of the latest transaction.
    pub fn sealer(&self) -> Arc<Sealer> {
        self.pool.shared.sealer()
    }

    pub fn has_one_writer(&self) -> bool {
        !self.location().is_postgres()
    }

    /// Queues a host's requests, and answers each exactly once. None is tried again after an error of its own.
    pub fn submit(&self, requests: Vec<(Tag, Request)>, answers: &UnboundedSender<Answer>) {
        // Such a claim counts the jobs that run, so it must see the ends that come with it.
        let is_limited = requests.iter().any(|(_, request)| match request {
            Request::Fetch(fetch) => fetch.claims.iter().any(|claim| claim.limits.concurrency.is_some()),
            _ => false,
        });
        let mut main = Vec::new();
        for (tag, request) in requests {
            let lane = self.lane(&request, is_limited);
            let operation = Operation::request(tag, request, answers);
            if lane == Lane::Main {
                main.push(operation);
            } else {
                self.pool.send(lane, vec![operation]);
            }
        }
        if !main.is_empty() {
            self.pool.send(Lane::Main, main);
        }
    }

    fn lane(&self, request: &Request, is_limited: bool) -> Lane {
        match request {
            _ if self.has_one_writer() => Lane::Main,
            Request::Heartbeat(_) => Lane::Heartbeat,
            Request::Write(batch) if batch.contended => Lane::Contended,
            Request::Write(batch) if batch.writes.len() >= BULK && !is_limited => Lane::Bulk,
            Request::Write(_) | Request::Fetch(_) | Request::Declare(..) | Request::Leave(..) => Lane::Main,
            _ => Lane::Side,
        }
    }

    /// Keeps the request until jobs are enqueued through this store, and commits it with them.
    pub fn stand_by(&self, tag: Tag, request: FetchRequest, answers: &UnboundedSender<Answer>) {
        let earlier = lock(&self.pool.standby).replace(Operation::request(tag, Request::Fetch(request), answers));
        if let Some(earlier) = earlier {
            earlier.withdraw();
        }
    }

    /// Takes back what stands by, which is then answered with `Reply::Nothing`, unless it is too late.
    pub fn stand_down(&self) {
        let operation = lock(&self.pool.standby).take();
        if let Some(operation) = operation {
            operation.withdraw();
        }
    }

    /// Queues `op` at once, to be committed with whatever else has gathered.
    ///
    /// It may run more than once, since a neighbour's failure rolls it back. If it fails with a refusal, it must have
    /// written nothing.
    pub fn write<T: Send + 'static>(&self, op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static) -> Pending<T> {
        self.transact(true, op)
    }

    /// Like `write`, for an operation that may turn out only to read, and then takes no lock.
    pub fn transact<T: Send + 'static>(
        &self,
        writes: bool,
        op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.queue(Lane::Main, Operation::closure(writes, op))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        op: impl FnMut(&mut Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.read_on(Lane::Reader, op).await
    }

    /// Like `read`, for a few rows by their keys. It waits behind no search.
    pub fn look_up<T: Send + 'static>(&self, op: impl FnMut(&mut Reader) -> Result<T> + Send + 'static) -> Pending<T> {
        self.read_on(Lane::Side, op)
    }

    fn read_on<T: Send + 'static>(
        &self,
        lane: Lane,
        mut op: impl FnMut(&mut Reader) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.queue(self.for_reading(lane), Operation::closure(false, move |tx| op(tx)))
    }

    /// Stores all the jobs or none. Those of concurrent callers share one statement.
    pub fn enqueue(&self, jobs: Vec<protocol::Job>) -> Pending<Vec<Enqueued>> {
        if !jobs.iter().all(enqueue::is_plain) {
            return self.write(move |tx| enqueue::submit(tx, &jobs));
        }
        self.queue(Lane::Main, Operation::enqueue(jobs))
    }

    /// Starts an instance, in one statement with those of concurrent callers.
    pub fn start(&self, start: protocol::workflow::Start) -> Pending<Enqueued> {
        self.queue(Lane::Main, Operation::command(true, start))
    }

    /// Sends a signal, likewise.
    pub fn signal(&self, signal: Signal, action: AuditedAction) -> Pending<SentSignal> {
        self.queue(Lane::Main, Operation::command(true, SendSignal(signal, action)))
    }

    /// Looks up what has become of a signal, likewise.
    pub fn fate(&self, signal: Signal, sent: SentSignal) -> Pending<Fate> {
        self.queue(self.for_reading(Lane::Side), Operation::command(false, FindSignalFate(signal, sent)))
    }

    /// Looks up what has a name, likewise.
    pub fn named(&self, name: &str) -> Pending<NameLookup> {
        self.queue(self.for_reading(Lane::Side), Operation::command(false, LookUpName(name.into())))
    }

    fn for_reading(&self, lane: Lane) -> Lane {
        if *self.location() == Location::Memory { Lane::Main } else { lane }
    }

    fn queue<T>(&self, lane: Lane, (operation, pending): (Operation, Pending<T>)) -> Pending<T> {
        self.pool.send(lane, vec![operation]);
        pending
    }

    /// Calls `listener` after commits that may interest it, here or elsewhere. These are hints: it must poll too.
    pub fn listen(&self, listener: impl Fn(Wake) + Send + 'static) -> Listener {
        self.watch.get_or_init(|| self.location().watch(self.pool.shared.notifier.clone()));
        self.pool.shared.notifier.listen(listener)
    }

    /// Why wake-ups from other processes do not arrive, if they do not.
    pub fn listen_error(&self) -> Option<String> {
        self.pool.shared.notifier.listen_error()
    }
}

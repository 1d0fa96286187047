//! The thread that owns one connection. It commits all the operations that wait in one transaction, with no delay, so a busy
//! store pays for one fsync for many operations and an idle one waits for nothing.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use super::{
    Lane, Pool, Shared,
    operation::{LockWait, Operation},
};
use crate::{
    Error, ErrorKind, Result, lock,
    store::{
        db::{self, Access, Driver, Wake, random_id},
        queue::Tx,
    },
};

/// After this long, or `TRANSACTION_TRIPS` round trips if they take longer, a transaction takes on nothing that can wait.
const TRANSACTION_TIME: Duration = Duration::from_millis(50);
const TRANSACTION_TRIPS: u32 = 4;
/// How long a client's operation may wait for a row that another transaction holds, and when that is logged.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const WARN_AFTER: Duration = Duration::from_secs(2);
/// With more operations waiting for locks than this, they give up at `WARN_AFTER`, so that they cannot crowd out the
/// rest.
const MOST_BLOCKED: usize = 256;
/// The wait for a lock while clients keep meeting one: each such wait holds up all that is behind it.
const SHORT_LOCK_WAIT: Duration = Duration::from_millis(2);
/// How long a server that has refused one more connection is not asked again.
const RECONNECT_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Connection {
    pool: Weak<Pool>,
    shared: Arc<Shared>,
    lane: Lane,
    db: Option<Box<dyn Driver>>,
    queue: VecDeque<Operation>,
    /// Those that have met a lock, by the time of their next try.
    blocked: VecDeque<Operation>,
    refused_at: Option<Instant>,
    /// When a client's operation last met a lock.
    blocked_at: Option<Instant>,
}

/// Why a transaction has failed.
struct Abort {
    error: Error,
    /// The place of the operation that caused it, if one did.
    culprit: Option<usize>,
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self { error, culprit: None }
    }
}

impl Connection {
    pub fn new(pool: Weak<Pool>, shared: Arc<Shared>, lane: Lane) -> Self {
        Self {
            pool,
            shared,
            lane,
            db: None,
            queue: VecDeque::new(),
            blocked: VecDeque::new(),
            refused_at: None,
            blocked_at: None,
        }
    }

    /// Returns once the pool is gone and no operation is left.
    pub fn serve(mut self, incoming: &Receiver<Vec<Operation>>) {
        loop {
            let next_try = self.blocked.front().and_then(|operation| operation.lock_wait).map(|wait| wait.next_try);
            if self.queue.is_empty() {
                let wait = next_try.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
                match incoming.recv_timeout(wait) {
                    Ok(operations) => self.accept(operations),
                    Err(_) if next_try.is_none() => return,
                    Err(RecvTimeoutError::Disconnected) => std::thread::sleep(wait),
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
            for operations in incoming.try_iter() {
                self.accept(operations);
            }
            if next_try.is_some_and(|at| at <= Instant::now()) {
                self.queue.extend(self.blocked.pop_front());
            }
            let operations = self.next_operations();
            self.commit(operations);
        }
    }

    fn accept(&mut self, operations: Vec<Operation>) {
        for operation in operations {
            match operation.lock_wait {
                Some(wait) if self.lane == Lane::Contended => self.postpone(operation, wait),
                _ if operation.is_heartbeat() => self.queue.push_front(operation),
                _ => self.queue.push_back(operation),
            }
        }
    }

    fn postpone(&mut self, mut operation: Operation, wait: LockWait) {
        operation.lock_wait = Some(wait);
        let place = self
            .blocked
            .partition_point(|operation| operation.lock_wait.is_some_and(|it| it.next_try <= wait.next_try));
        self.blocked.insert(place, operation);
    }

    /// Those of the next transaction. A heartbeat goes alone. Else enqueues come first, so that a claim finds their jobs.
    fn next_operations(&mut self) -> Vec<Operation> {
        if self.lane == Lane::Contended || self.queue.front().is_some_and(Operation::is_heartbeat) {
            return self.queue.pop_front().into_iter().collect();
        }
        let mut operations = Vec::<Operation>::new();
        let mut enqueues = None::<Operation>;
        // The places of the lists of commands, since commands come in any mix of kinds.
        let mut lists = Vec::<usize>::new();
        for operation in self.queue.drain(..) {
            let Some(operation) = merge(&mut operations, &lists, operation) else { continue };
            if operation.has_commands() {
                lists.push(operations.len());
            }
            match &mut enqueues {
                None if operation.is_enqueue() => enqueues = Some(operation),
                None => operations.push(operation),
                Some(enqueues) => operations.extend(enqueues.merge(operation)),
            }
        }
        if let Some(enqueues) = enqueues {
            // Unless that would pass over what an earlier transaction has left waiting, again and again.
            let place = if operations.first().is_some_and(|operation| operation.is_overdue) { 1 } else { 0 };
            operations.insert(place, enqueues);
            if let Some(pool) = self.pool.upgrade() {
                operations.extend(lock(&pool.standby).take());
            }
        }
        operations
    }

    /// Commits the operations without those that fail.
    fn commit(&mut self, mut operations: Vec<Operation>) {
        let mut deadline = None;
        let mut was_idle = self.db.is_some();
        while !operations.is_empty() {
            if let Err(error) = self.connect() {
                return self.pass_on(operations, &error);
            }
            let Abort { error, culprit } = match self.attempt(&mut operations, &mut deadline) {
                Ok(wake) => return self.finish(operations, wake),
                Err(abort) => abort,
            };
            if !self.db.as_mut().is_some_and(|db| db.rollback()) {
                self.db = None;
            }
            match culprit {
                Some(place) => self.fail(operations.remove(place), error),
                // A connection that died while it was idle is no outage.
                None if was_idle && self.db.is_none() && deadline.is_none() => was_idle = false,
                None => return Operation::fail_all(operations, &error),
            }
        }
    }

    fn finish(&self, committed: Vec<Operation>, wake: Wake) {
        if wake.any() {
            self.shared.notifier.notify(wake);
        }
        for operation in committed {
            operation.finish(Ok(()));
        }
    }

    fn connect(&mut self) -> Result<()> {
        if self.db.is_some() {
            return Ok(());
        }
        if self.refused_at.is_some_and(|at| at.elapsed() < RECONNECT_AFTER) {
            return Err(Error::store("the server has refused one more connection"));
        }
        let connected = db::connect(&self.shared.location, self.shared.old, &self.shared.notifier);
        self.refused_at = if connected.is_err() && self.falls_back_on_main() { Some(Instant::now()) } else { None };
        self.db = Some(connected?);
        Ok(())
    }

    fn falls_back_on_main(&self) -> bool {
        !matches!(self.lane, Lane::Main | Lane::Reader)
    }

    /// For operations that this lane has no connection for.
    fn pass_on(&self, operations: Vec<Operation>, error: &Error) {
        match self.pool.upgrade() {
            Some(pool) if self.falls_back_on_main() => pool.send(Lane::Main, operations),
            _ => Operation::fail_all(operations, error),
        }
    }

    /// `deadline` is set once a transaction has begun, and holds for all the attempts at these operations.
    fn attempt(&mut self, operations: &mut Vec<Operation>, deadline: &mut Option<Instant>) -> Result<Wake, Abort> {
        let access = self.access(operations);
        let db = self.db.as_deref_mut().expect("connected by the caller");
        if let [operation] = &mut operations[..] {
            match operation.run_at_once(db, &self.shared.sealer()) {
                Ok(Some(wake)) => return Ok(wake),
                Ok(None) => {}
                Err(error) if operation.is_enqueue() && error.kind() != ErrorKind::Store => {
                    return Err(Abort { error, culprit: Some(0) });
                }
                Err(error) => return Err(error.into()),
            }
        }
        let asked_at = Instant::now();
        let now = db.begin(access)?;
        let sealer = self.shared.sealer_for(db.known_keys())?;
        // Waiting for SQLite's write lock is no round trip.
        let trip = if self.shared.location.is_postgres() { asked_at.elapsed() } else { Duration::ZERO };
        let time = TRANSACTION_TIME.max(TRANSACTION_TRIPS * trip);
        // The first attempt serves at least one operation that can wait, or a busy host would starve them.
        let mut must_serve_one = deadline.is_none();
        let deadline = *deadline.get_or_insert(Instant::now() + time);
        let mut tx = Tx::new(db, &self.shared.cursors, sealer, now, random_id() as u64);
        let mut place = 0;
        while place < operations.len() {
            if operations[place].can_wait() {
                if !must_serve_one && Instant::now() > deadline {
                    let left: Vec<_> = operations.extract_if(place.., |operation| operation.can_wait()).collect();
                    for operation in left.into_iter().rev() {
                        self.queue.push_front(operation.overdue());
                    }
                    continue;
                }
                must_serve_one = false;
            }
            // A statement that is still queued is the previous operation's, and so is its error.
            tx.flush().map_err(|error| Abort { error, culprit: place.checked_sub(1) })?;
            tx.deadline = Some(Instant::now() + time);
            operations[place].run(&mut tx).map_err(|error| Abort { error, culprit: Some(place) })?;
            place += 1;
        }
        tx.commit().map_err(|error| {
            let culprit = if error.kind() == ErrorKind::Uncertain { None } else { place.checked_sub(1) };
            Abort { error, culprit }
        })
    }

    fn access(&self, operations: &[Operation]) -> Access {
        let is_contended = self.blocked_at.is_some_and(|at| at.elapsed() < Duration::from_secs(1));
        // A few that wait by themselves can afford to queue for a row that is never free for long.
        let is_few = self.lane == Lane::Contended && self.blocked.len() < 4;
        if !operations.iter().any(|operation| operation.writes) {
            Access::Read
        } else if is_contended && !is_few && operations.iter().any(Operation::is_from_client) {
            Access::Write { lock_wait: SHORT_LOCK_WAIT }
        } else {
            Access::WRITE
        }
    }

    /// Answers the operation with its error, unless it can be split, or has met a lock and is tried again.
    fn fail(&mut self, mut operation: Operation, error: Error) {
        if let Some([first, second]) = operation.split() {
            self.queue.push_front(second);
            self.queue.push_front(first);
            return;
        }
        if error.kind() != ErrorKind::Busy || !operation.is_from_client() {
            return operation.finish(Err(error));
        }
        let now = Instant::now();
        self.blocked_at = Some(now);
        let LockWait { since, is_logged, .. } =
            operation.lock_wait.unwrap_or(LockWait { since: now, next_try: now, is_logged: false });
        let waited = now - since;
        let timeout = if self.blocked.len() < MOST_BLOCKED { LOCK_TIMEOUT } else { WARN_AFTER };
        if waited > timeout {
            return operation.finish(Err(error));
        }
        if waited > WARN_AFTER && !is_logged {
            tracing::warn!(%error, "a write has waited {WARN_AFTER:?} for another transaction's lock, and goes on waiting");
        }
        let next_try = now + (waited / 2).min(Duration::from_millis(250));
        let wait = LockWait { since, next_try, is_logged: waited > WARN_AFTER };
        match self.pool.upgrade() {
            Some(pool) if self.shared.location.is_postgres() && self.lane != Lane::Contended => {
                operation.lock_wait = Some(wait);
                pool.send(Lane::Contended, vec![operation]);
            }
            _ => self.postpone(operation, wait),
        }
    }
}

/// Merges the operation into one of the `lists`, or else into the last of the `operations`. Gives it back if none takes it.
fn merge(operations: &mut [Operation], lists: &[usize], mut operation: Operation) -> Option<Operation> {
    for &place in lists {
        operation = operations[place].merge(operation)?;
    }
    match operations.last_mut() {
        Some(last) => last.merge(operation),
        None => Some(operation),
    }
}

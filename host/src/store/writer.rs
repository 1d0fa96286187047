//! The thread that owns a connection. It commits whatever has gathered in one transaction, with no delay, so a busy
//! store pays for one sync per batch and an idle one waits for nothing.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{Arc, mpsc},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use tokio::sync::oneshot;
use workrole_plugin::{__private::protocol, JobId};

use super::{Bell, Driver, Location, Tx, Wake, jobs};
use crate::{Error, ErrorKind, Result, lock};

/// Bounds the time for which one transaction holds its locks.
const BATCH: usize = 512;
/// How long an operation may wait for a row that another transaction holds.
const PATIENCE: Duration = Duration::from_secs(30);

/// The result of a queued operation. Dropping it does not take the operation back.
pub(crate) struct Pending<T>(oneshot::Receiver<Result<T>>);

fn gone<T>(_: oneshot::error::RecvError) -> Result<T> {
    Err(Error::new(ErrorKind::Uncertain, "the store's thread has ended"))
}

impl<T> Pending<T> {
    /// For threads outside a runtime.
    pub fn wait(self) -> Result<T> {
        self.0.blocking_recv().unwrap_or_else(gone)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(cx).map(|result| result.unwrap_or_else(gone))
    }
}

pub(super) enum Op {
    Enqueue(Vec<protocol::Job>, oneshot::Sender<Result<Vec<JobId>>>),
    Other { writes: bool, task: Box<dyn Task>, blocked_since: Option<Instant> },
}

pub(super) trait Task: Send {
    /// Fails only if the transaction has.
    fn run(&mut self, tx: &mut Tx) -> Result<()>;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Closure<T, F> {
    op: F,
    result: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnMut(&mut Tx) -> Result<T> + Send> Task for Closure<T, F> {
    fn run(&mut self, tx: &mut Tx) -> Result<()> {
        match (self.op)(tx) {
            Err(error) if error.is_transient() => return Err(error),
            result => self.result = Some(result),
        }
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        if let Some(result) = committed.err().map(Err).or(self.result) {
            _ = self.reply.send(result);
        }
    }
}

pub(super) fn task<T: Send + 'static>(
    op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static,
) -> (Box<dyn Task>, Pending<T>) {
    let (reply, result) = oneshot::channel();
    (Box::new(Closure { op, result: None, reply }), Pending(result))
}

impl Op {
    pub fn submit<T: Send + 'static>(
        writer: &mpsc::Sender<Self>,
        writes: bool,
        op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (task, pending) = task(op);
        _ = writer.send(Self::Other { writes, task, blocked_since: None });
        pending
    }

    pub fn enqueue(writer: &mpsc::Sender<Self>, jobs: Vec<protocol::Job>) -> Pending<Vec<JobId>> {
        let (reply, result) = oneshot::channel();
        _ = writer.send(Self::Enqueue(jobs, reply));
        Pending(result)
    }
}

/// The plain enqueues of one batch, as one task.
#[derive(Default)]
struct Enqueues {
    jobs: Vec<protocol::Job>,
    callers: Vec<(usize, oneshot::Sender<Result<Vec<JobId>>>)>,
    ids: Vec<JobId>,
}

impl Task for Enqueues {
    fn run(&mut self, tx: &mut Tx) -> Result<()> {
        jobs::enqueue(tx, &self.jobs).map(|ids| self.ids = ids)
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let mut ids = self.ids.into_iter();
        for (count, reply) in self.callers {
            _ = reply.send(committed.clone().map(|()| ids.by_ref().take(count).collect()));
        }
    }
}

type Batch = VecDeque<(Box<dyn Task>, Option<Instant>)>;

struct Writer {
    location: Location,
    bell: Arc<Bell>,
    db: Option<Box<dyn Driver>>,
    /// Takes the operations that meet another transaction's lock, so that the rest flow.
    slow_lane: Option<mpsc::Sender<Op>>,
    is_slow_lane: bool,
}

pub(super) fn spawn(location: &Location, bell: &Arc<Bell>) -> Result<mpsc::Sender<Op>> {
    start(location.clone(), bell.clone(), false)
}

fn start(location: Location, bell: Arc<Bell>, is_slow_lane: bool) -> Result<mpsc::Sender<Op>> {
    let (sender, ops) = mpsc::channel();
    let serve = move || Writer { location, bell, db: None, slow_lane: None, is_slow_lane }.serve(&ops);
    let thread = std::thread::Builder::new().name("workrole-store".into()).spawn(serve);
    thread.map(|_| sender).map_err(|error| Error::store(format!("cannot start the store's thread: {error}")))
}

impl Writer {
    fn serve(mut self, ops: &mpsc::Receiver<Op>) {
        let mut blocked = VecDeque::new();
        loop {
            if self.is_slow_lane {
                blocked.extend(ops.try_iter());
            }
            let Some(first) = blocked.pop_front().or_else(|| ops.recv().ok()) else { return };
            let others = ops.try_iter().take(if self.is_slow_lane { 0 } else { BATCH });
            let (mut batch, mut enqueues, mut any_writes) = (Batch::new(), Enqueues::default(), false);
            for op in std::iter::once(first).chain(others) {
                match op {
                    Op::Enqueue(jobs, reply) => {
                        enqueues.callers.push((jobs.len(), reply));
                        if enqueues.jobs.is_empty() { enqueues.jobs = jobs } else { enqueues.jobs.extend(jobs) }
                    }
                    Op::Other { writes, task, blocked_since } => {
                        any_writes |= writes;
                        batch.push_back((task, blocked_since));
                    }
                }
            }
            if !enqueues.callers.is_empty() {
                any_writes = true;
                batch.push_front((Box::new(enqueues), None));
                batch.extend(lock(&self.bell.standby).take().map(|task| (task, None)));
            }
            for op in self.commit(batch, any_writes) {
                self.defer(op, &mut blocked);
            }
        }
    }

    /// Commits the batch without the tasks that fail, and gives back those that met a lock.
    fn commit(&mut self, mut batch: Batch, writes: bool) -> Vec<Op> {
        let mut blocked = Vec::new();
        while !batch.is_empty() {
            let (culprit, error) = match self.attempt(&mut batch, writes) {
                Ok(wake) => {
                    if wake.any() {
                        self.bell.ring(wake);
                    }
                    batch.into_iter().for_each(|(task, _)| task.finish(Ok(())));
                    break;
                }
                Err(failure) => failure,
            };
            if !self.db.as_mut().is_some_and(|db| db.rollback()) {
                self.db = None;
            }
            match culprit.and_then(|index| batch.remove(index)) {
                Some((task, since))
                    if error.kind() == ErrorKind::Busy && since.is_none_or(|t| t.elapsed() < PATIENCE) =>
                {
                    blocked.push(Op::Other { writes, task, blocked_since: since.or(Some(Instant::now())) });
                }
                Some((task, _)) => task.finish(Err(error)),
                None => batch.drain(..).for_each(|(task, _)| task.finish(Err(error.clone()))),
            }
        }
        blocked
    }

    /// An error comes with the task that caused it, if one did.
    fn attempt(&mut self, batch: &mut Batch, writes: bool) -> Result<Wake, (Option<usize>, Error)> {
        let now = self.begin(writes).map_err(|error| (None, error))?;
        let db = self.db.as_deref_mut().expect("connected by begin");
        let mut tx = Tx { db, now, counts: Default::default(), wake: Wake::default() };
        for (index, (task, _)) in batch.iter_mut().enumerate() {
            task.run(&mut tx).map_err(|error| (Some(index), error))?;
        }
        tx.db.commit(&tx.counts, tx.wake).map_err(|error| (None, error))?;
        Ok(tx.wake)
    }

    fn begin(&mut self, writes: bool) -> Result<i64> {
        if let Some(db) = &mut self.db {
            match db.begin(writes) {
                // A connection that died while it was idle is no outage.
                Err(_) if !db.rollback() => self.db = None,
                begun => return begun,
            }
        }
        self.db.insert(self.location.connect(&self.bell)?).begin(writes)
    }

    fn defer(&mut self, op: Op, blocked: &mut VecDeque<Op>) {
        if !self.is_slow_lane && self.slow_lane.is_none() {
            self.slow_lane = start(self.location.clone(), self.bell.clone(), true).ok();
        }
        match &self.slow_lane {
            Some(lane) => _ = lane.send(op),
            None => blocked.push_back(op),
        }
    }
}

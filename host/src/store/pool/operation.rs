//! An operation that waits for a connection, with the way back for its result.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    task::{Context, Poll},
    time::Instant,
};

use tokio::sync::{mpsc::UnboundedSender, oneshot};
use workrole_plugin::{__private::protocol, Enqueued};

use super::{
    commands::{AnyCommandList, Command, CommandList},
    requests::execute,
};
use crate::{
    Error, ErrorKind, Result,
    store::{
        db::{CheckedJob, Driver, Links, Wake, sealing::Sealer},
        queue::{Tx, enqueue::enqueue},
        types::{Answer, Reply, Request, Tag},
        workflows::settle,
    },
};

/// Enqueues share a statement until they have this many jobs.
const MERGED_JOBS: usize = 5000;

/// The result of a queued operation. Dropping it does not take the operation back.
pub(crate) struct Pending<T>(oneshot::Receiver<Result<T>>);

pub(super) fn gone<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Uncertain, "the store's thread has ended, or cannot start"))
}

impl<T> Pending<T> {
    /// For threads outside a runtime.
    pub fn wait(self) -> Result<T> {
        self.0.blocking_recv().unwrap_or_else(|_| gone())
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(cx).map(|result| result.unwrap_or_else(|_| gone()))
    }
}

pub(super) struct Operation {
    body: Body,
    pub writes: bool,
    /// Set once it has met another transaction's lock.
    pub lock_wait: Option<LockWait>,
    /// An earlier transaction has had no time for it.
    pub is_overdue: bool,
}

#[derive(Clone, Copy)]
pub(super) struct LockWait {
    pub since: Instant,
    pub next_try: Instant,
    pub is_logged: bool,
}

enum Body {
    /// A host's.
    Request(Box<HostRequest>),
    /// Jobs without keys or batches, from any number of clients.
    Enqueue(Enqueues),
    /// Starts, signals or look-ups, likewise.
    Commands(Box<dyn AnyCommandList>),
    /// Anything else that a client does.
    Closure(Box<dyn Runnable>),
}

struct HostRequest {
    tag: Tag,
    request: Request,
    reply: Option<Result<Reply>>,
    is_committed: bool,
    answers: UnboundedSender<Answer>,
}

/// So that a request is answered exactly once, whatever becomes of its operation.
impl Drop for HostRequest {
    fn drop(&mut self) {
        let reply = match self.reply.take() {
            Some(reply) if self.is_committed => reply,
            _ => gone(),
        };
        _ = self.answers.send((self.tag, reply));
    }
}

struct Enqueues {
    jobs: Vec<protocol::Job>,
    callers: Vec<Producer>,
    ids: Vec<Enqueued>,
}

/// One caller's part of merged enqueues.
struct Producer {
    jobs: usize,
    reply: oneshot::Sender<Result<Vec<Enqueued>>>,
}

trait Runnable: Send {
    fn run(&mut self, tx: &mut Tx) -> Result<()>;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Closure<T, F> {
    op: F,
    result: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnMut(&mut Tx) -> Result<T> + Send> Runnable for Closure<T, F> {
    fn run(&mut self, tx: &mut Tx) -> Result<()> {
        keep(&mut self.result, (self.op)(tx))
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        _ = self.reply.send(committed.and(self.result.unwrap_or_else(gone)));
    }
}

/// A refusal has written nothing, so it is a result like any other. Every other error undoes the transaction.
fn keep<T>(slot: &mut Option<Result<T>>, result: Result<T>) -> Result<()> {
    match result {
        Err(error) if !error.is_refusal() => return Err(error),
        result => *slot = Some(result),
    }
    Ok(())
}

impl Operation {
    pub fn request(tag: Tag, request: Request, answers: &UnboundedSender<Answer>) -> Self {
        let writes = match &request {
            Request::Fetch(fetch) => fetch.writes(),
            Request::Read(_) | Request::Waiting(_) => false,
            // A journal too: under SQLite's write lock, no signal from before its time can still be uncommitted.
            _ => true,
        };
        let host = HostRequest { tag, request, reply: None, is_committed: false, answers: answers.clone() };
        Self { body: Body::Request(host.into()), writes, lock_wait: None, is_overdue: false }
    }

    pub fn enqueue(jobs: Vec<protocol::Job>) -> (Self, Pending<Vec<Enqueued>>) {
        let (reply, result) = oneshot::channel();
        let body =
            Body::Enqueue(Enqueues { callers: vec![Producer { jobs: jobs.len(), reply }], jobs, ids: Vec::new() });
        (Self { body, writes: true, lock_wait: None, is_overdue: false }, Pending(result))
    }

    pub fn command<T: Command>(writes: bool, one: T) -> (Self, Pending<T::Answer>) {
        let (reply, result) = oneshot::channel();
        let body = Body::Commands(Box::new(CommandList::new(one, reply)));
        (Self { body, writes, lock_wait: None, is_overdue: false }, Pending(result))
    }

    /// If it has several commands, takes them out in halves. One of them may wait for an application's transaction.
    pub fn split(&mut self) -> Option<[Self; 2]> {
        let Body::Commands(all) = &mut self.body else { return None };
        let operation =
            |half| Self { body: Body::Commands(half), writes: self.writes, lock_wait: None, is_overdue: false };
        all.split().map(|halves| halves.map(operation))
    }

    pub fn closure<T: Send + 'static>(
        writes: bool,
        op: impl FnMut(&mut Tx) -> Result<T> + Send + 'static,
    ) -> (Self, Pending<T>) {
        let (reply, result) = oneshot::channel();
        let body = Body::Closure(Box::new(Closure { op, result: None, reply }));
        (Self { body, writes, lock_wait: None, is_overdue: false }, Pending(result))
    }

    fn as_request(&self) -> Option<&Request> {
        if let Body::Request(host) = &self.body { Some(&host.request) } else { None }
    }

    pub fn is_heartbeat(&self) -> bool {
        matches!(self.as_request(), Some(Request::Heartbeat(_)))
    }

    pub fn is_enqueue(&self) -> bool {
        matches!(self.body, Body::Enqueue(_))
    }

    pub fn has_commands(&self) -> bool {
        matches!(self.body, Body::Commands(_))
    }

    /// A client's operation is tried again here after it has met a lock. A host does that itself.
    pub fn is_from_client(&self) -> bool {
        self.as_request().is_none()
    }

    /// Whether it is of a kind that comes in any number, and so may be left for a later transaction.
    pub fn can_wait(&self) -> bool {
        matches!(
            self.as_request(),
            None | Some(Request::Read(_) | Request::Waiting(_) | Request::Journals(_) | Request::Acquire(..))
        )
    }

    pub fn overdue(self) -> Self {
        Self { is_overdue: true, ..self }
    }

    /// Takes on another's jobs or commands, or gives it back.
    pub fn merge(&mut self, other: Self) -> Option<Self> {
        match (&mut self.body, other.body) {
            (Body::Enqueue(ours), Body::Enqueue(theirs)) if ours.jobs.len() < MERGED_JOBS => {
                ours.jobs.extend(theirs.jobs);
                ours.callers.extend(theirs.callers);
                None
            }
            (Body::Commands(ours), Body::Commands(mut theirs)) => {
                if ours.absorb(&mut *theirs) {
                    return None;
                }
                Some(Self { body: Body::Commands(theirs), ..other })
            }
            (_, body) => Some(Self { body, ..other }),
        }
    }

    /// Fails if the transaction must be undone.
    pub fn run(&mut self, tx: &mut Tx) -> Result<()> {
        let run = || {
            match &mut self.body {
                Body::Request(host) => keep(&mut host.reply, execute(tx, &host.request))?,
                Body::Enqueue(all) => all.ids = enqueue(tx, &all.jobs)?,
                Body::Commands(all) => all.run(tx)?,
                Body::Closure(closure) => closure.run(tx)?,
            }
            settle(tx)
        };
        catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
            Err(Error::failed(format!("an operation on the store panicked: {}", crate::panic_text(&*panic))))
        })
    }

    /// Runs and commits in one step, if it is of a kind that the driver has a short way for. `None` if it has not.
    pub fn run_at_once(&mut self, db: &mut dyn Driver, sealer: &Sealer) -> Result<Option<Wake>> {
        match &mut self.body {
            Body::Request(host) => {
                let HostRequest { request: Request::Heartbeat(beat), reply, .. } = &mut **host else { return Ok(None) };
                let report = sealer.seal_report(beat)?;
                keep(reply, db.commit_heartbeat(beat, report.as_deref()).map(Reply::Heartbeat))?;
                Ok(Some(Wake::default()))
            }
            Body::Enqueue(Enqueues { jobs, ids, .. }) => {
                let [job] = &jobs[..] else { return Ok(None) };
                // A transaction finds out whether it still cannot be sealed.
                let Ok(job) = sealer.seal_job(CheckedJob { job, batch: None, links: Links::default() }) else {
                    return Ok(None);
                };
                let Some(enqueued) = db.commit_enqueue(&job, sealer.source())? else { return Ok(None) };
                *ids = vec![enqueued];
                Ok(Some(Wake::JOBS))
            }
            Body::Commands(_) | Body::Closure(_) => Ok(None),
        }
    }

    pub fn finish(self, committed: Result<()>) {
        match self.body {
            Body::Request(mut host) => {
                if let Err(error) = committed {
                    host.reply = Some(Err(error));
                }
                host.is_committed = true;
            }
            Body::Enqueue(Enqueues { callers, ids, .. }) => {
                let mut ids = ids.into_iter();
                for Producer { jobs: count, reply } in callers {
                    _ = reply.send(committed.clone().map(|()| ids.by_ref().take(count).collect()));
                }
            }
            Body::Commands(all) => all.finish(committed),
            Body::Closure(closure) => closure.finish(committed),
        }
    }

    pub fn fail_all(operations: Vec<Self>, error: &Error) {
        for operation in operations {
            operation.finish(Err(error.clone()));
        }
    }

    /// Answers a request that has not run.
    pub fn withdraw(mut self) {
        if let Body::Request(host) = &mut self.body {
            host.reply = Some(Ok(Reply::Nothing));
        }
        self.finish(Ok(()));
    }
}

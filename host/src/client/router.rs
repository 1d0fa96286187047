//! One thread per client sends its requests in batches, takes its replies in batches, and hands each to its waiter
//! through a map. A waiter is in the map before the next batch is read, so no reply can come too early.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use tokio::sync::oneshot;

use super::thread::ClientThread;
use crate::{
    Error, ErrorKind, JobId, Json, Result,
    store::{
        Listener, Store, Tx, random_id,
        runs::{
            calls::{self, Reply, Request},
            receipts,
        },
    },
};

const POLL: Duration = Duration::from_millis(200);
/// Delivered replies are deleted with the next write, or after this long without one.
const DELETE_DELAY: Duration = Duration::from_millis(20);
const BATCH: usize = 2000;

type Answer = oneshot::Sender<Result<Json>>;

enum Message {
    Call(u64, Request, Answer),
    Collect(u64, JobId, Answer),
    GaveUp(u64),
    Flush(oneshot::Sender<()>),
    Woken,
}

pub(super) struct ReplyRouter {
    messages: mpsc::Sender<Message>,
    numbers: AtomicU64,
    _listener: Listener,
    /// Dropped last, once the thread has nobody to hear from.
    _thread: ClientThread,
}

/// Gives up when it is dropped unanswered.
pub(super) struct PendingReply<'a> {
    router: &'a ReplyRouter,
    number: Option<u64>,
    answer: oneshot::Receiver<Result<Json>>,
}

impl PendingReply<'_> {
    pub async fn reply(&mut self) -> Result<Json> {
        let reply = (&mut self.answer).await.unwrap_or_else(|_| Err(Error::store("the client's thread has ended")));
        self.number = None;
        reply
    }
}

impl Drop for PendingReply<'_> {
    fn drop(&mut self) {
        // Closed first, so that a request that is still in the same batch as this message is never sent.
        self.answer.close();
        if let Some(number) = self.number {
            _ = self.router.messages.send(Message::GaveUp(number));
        }
    }
}

impl ReplyRouter {
    /// The store keeps its replies under `caller`, which no other router may have.
    pub fn start(store: Store, caller: i64) -> Result<Self> {
        let (messages, inbox) = mpsc::channel();
        let waker = messages.clone();
        let listener = store.listen(move |wake| {
            if wake.replies {
                _ = waker.send(Message::Woken);
            }
        });
        let worker = Worker {
            store,
            caller,
            waiters: HashMap::new(),
            numbers: HashMap::new(),
            round: Round::default(),
            unsent: Vec::new(),
        };
        let thread = ClientThread::spawn("workrole-replies", move || worker.serve(&inbox))?;
        Ok(Self { messages, numbers: AtomicU64::new(0), _listener: listener, _thread: thread })
    }

    pub fn call(&self, request: Request) -> PendingReply<'_> {
        self.wait(|number, answer| Message::Call(number, request, answer))
    }

    pub fn collect(&self, id: JobId) -> PendingReply<'_> {
        self.wait(|number, answer| Message::Collect(number, id, answer))
    }

    /// Waits until the store has had what was asked before.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        _ = self.messages.send(Message::Flush(done));
        _ = flushed.await;
    }

    fn wait(&self, message: impl FnOnce(u64, Answer) -> Message) -> PendingReply<'_> {
        let number = self.numbers.fetch_add(1, Relaxed);
        let (sender, answer) = oneshot::channel();
        _ = self.messages.send(message(number, sender));
        PendingReply { router: self, number: Some(number), answer }
    }
}

struct Worker {
    store: Store,
    caller: i64,
    waiters: HashMap<JobId, Caller>,
    /// Each waiter's job.
    numbers: HashMap<u64, JobId>,
    round: Round,
    /// Runs' calls that wait for the store to come back.
    unsent: Vec<Message>,
}

/// One who waits for a reply.
struct Caller {
    number: u64,
    answer: Answer,
    /// It collects the reply to a detached call, which must outlast its giving up.
    is_collecting: bool,
}

/// What the next transaction writes.
#[derive(Default)]
struct Round {
    requests: Vec<Request>,
    collects: Vec<JobId>,
    abandoned: Vec<JobId>,
    /// Replies that nobody here waits for any more, and that go back to being detached.
    returned: Vec<JobId>,
    delivered: Vec<JobId>,
    /// The receipts of earlier rounds.
    acknowledged: Vec<i64>,
}

struct RoundResult {
    /// For each request and then each collect, its job.
    jobs: Vec<Result<JobId>>,
    replies: Vec<Reply>,
    more: bool,
}

impl Round {
    fn is_urgent(&self) -> bool {
        self.requests.len() + self.collects.len() + self.abandoned.len() + self.returned.len() > 0
    }

    /// With a receipt, it can be repeated and sends its requests once.
    fn write(&self, tx: &mut Tx, caller: i64, receipt: Option<i64>) -> Result<Vec<Result<JobId>>> {
        receipts::forget(tx, &self.acknowledged)?;
        calls::forget(tx, caller, &self.delivered)?;
        calls::abandon(tx, caller, &self.abandoned)?;
        calls::detach(tx, caller, &self.returned)?;
        let sent = match receipt {
            Some(receipt) => calls::send_once(tx, caller, &self.requests, receipt)?,
            None => calls::send(tx, caller, &self.requests)?,
        };
        let found = calls::redirect(tx, &self.collects, caller)?;
        let collected = self.collects.iter().map(|id| {
            let why = || format!("there is no reply to request {id}: it was collected, has expired, or never was");
            found.get(id).copied().ok_or_else(|| Error::not_found(why()))
        });
        Ok(sent.into_iter().map(|job| job.map_err(Error::from)).chain(collected).collect())
    }
}

impl Worker {
    fn serve(mut self, inbox: &mpsc::Receiver<Message>) {
        let mut timeout = Duration::MAX;
        let mut open = true;
        while open {
            let first = inbox.recv_timeout(timeout);
            open = !matches!(first, Err(mpsc::RecvTimeoutError::Disconnected));
            let mut callers = Vec::new();
            let mut collectors = Vec::new();
            let mut flushes = Vec::new();
            let quiet = first.is_err();
            let mut messages = std::mem::take(&mut self.unsent);
            messages.extend(first);
            messages.extend(inbox.try_iter().take(BATCH.saturating_sub(messages.len())));
            for message in messages {
                match message {
                    Message::Call(_, _, answer) | Message::Collect(_, _, answer) if answer.is_closed() => {}
                    Message::Call(number, request, answer) => {
                        self.round.requests.push(request);
                        callers.push(Caller { number, answer, is_collecting: false });
                    }
                    Message::Collect(number, id, answer) => {
                        self.round.collects.push(id);
                        collectors.push(Caller { number, answer, is_collecting: true });
                    }
                    Message::GaveUp(number) => self.give_up(number),
                    Message::Flush(done) => flushes.push(done),
                    Message::Woken => {}
                }
            }
            callers.append(&mut collectors);
            let writes = self.round.is_urgent() || (!self.round.delivered.is_empty() && (quiet || !flushes.is_empty()));
            let result = if writes || !self.waiters.is_empty() { self.exchange(writes, callers) } else { Ok(false) };
            timeout = match result {
                Err(_) => POLL,
                Ok(more) if more || self.round.is_urgent() => Duration::ZERO,
                _ if !self.round.delivered.is_empty() => DELETE_DELAY,
                _ if !self.waiters.is_empty() => POLL,
                _ => Duration::MAX,
            };
        }
    }

    fn give_up(&mut self, number: u64) {
        let Some(id) = self.numbers.remove(&number) else { return };
        let Some(waiter) = self.waiters.remove(&id) else { return };
        if waiter.is_collecting { self.round.returned.push(id) } else { self.round.abandoned.push(id) }
    }

    /// Says whether more replies may be waiting.
    fn exchange(&mut self, writes: bool, newcomers: Vec<Caller>) -> Result<bool> {
        let round = Arc::new(if writes { std::mem::take(&mut self.round) } else { Round::default() });
        // A client is told that its call is uncertain. A run would be run again, and so would call twice.
        let receipt = round.requests.iter().any(|request| request.fence.is_some()).then(random_id);
        let caller = self.caller;
        let sent = round.clone();
        let exchange = move |tx: &mut Tx| {
            let jobs = sent.write(tx, caller, receipt)?;
            let calls::ReplyPage { replies, more } = calls::replies(tx, caller)?;
            Ok(RoundResult { jobs, replies, more })
        };
        let mut result = self.store.transact(writes, exchange.clone()).wait();
        if receipt.is_some() && result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Uncertain) {
            while result.as_ref().is_err_and(Error::is_transient) && newcomers.iter().any(|new| !new.answer.is_closed())
            {
                std::thread::sleep(POLL);
                result = self.store.transact(writes, exchange.clone()).wait();
            }
        }
        self.round.acknowledged.extend(receipt);
        let result = match result {
            Ok(result) => result,
            Err(error) => {
                self.fail(newcomers, &round.requests, &error);
                if error.is_too_new() {
                    self.numbers.clear();
                    for (_, waiter) in self.waiters.drain() {
                        _ = waiter.answer.send(Err(error.clone()));
                    }
                    return Ok(false);
                }
                self.round.abandoned.extend(&round.abandoned);
                self.round.delivered.extend(&round.delivered);
                self.round.acknowledged.extend(&round.acknowledged);
                return Err(error);
            }
        };
        for (newcomer, job) in newcomers.into_iter().zip(result.jobs) {
            self.admit(newcomer, job);
        }
        self.deliver(result.replies);
        Ok(result.more)
    }

    /// A client hears of an outage at once. A run waits it out, since its job would otherwise start again.
    fn fail(&mut self, newcomers: Vec<Caller>, requests: &[Request], error: &Error) {
        for (place, Caller { number, answer, .. }) in newcomers.into_iter().enumerate() {
            match requests.get(place) {
                Some(request) if request.fence.is_some() && error.is_transient() => {
                    self.unsent.push(Message::Call(number, request.clone(), answer));
                }
                _ => _ = answer.send(Err(error.clone())),
            }
        }
    }

    fn admit(&mut self, newcomer: Caller, job: Result<JobId>) {
        let id = match job {
            Ok(id) => id,
            Err(error) => {
                _ = newcomer.answer.send(Err(error));
                return;
            }
        };
        let is_collecting = newcomer.is_collecting;
        self.numbers.insert(newcomer.number, id);
        if let Some(earlier) = self.waiters.insert(id, newcomer) {
            self.numbers.remove(&earlier.number);
            let error = if is_collecting {
                Error::conflict(format!("a later call now collects request {id}"))
            } else {
                Error::store(format!("the store has lost request {id}, as in a failover; call again"))
            };
            _ = earlier.answer.send(Err(error));
        }
    }

    fn deliver(&mut self, replies: Vec<Reply>) {
        let seen: std::collections::HashSet<_> = self.round.delivered.iter().copied().collect();
        for Reply { job, answer } in replies.into_iter().filter(|reply| !seen.contains(&reply.job)) {
            let Some(waiter) = self.waiters.remove(&job) else {
                self.round.returned.push(job);
                continue;
            };
            self.numbers.remove(&waiter.number);
            let lacks_key = answer.as_ref().is_err_and(Error::is_missing_key);
            let is_received = waiter.answer.send(answer.map(Json::stored)).is_ok() && !lacks_key;
            if waiter.is_collecting && !is_received {
                self.round.returned.push(job);
            } else {
                self.round.delivered.push(job);
            }
        }
    }
}

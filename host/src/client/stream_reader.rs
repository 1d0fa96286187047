//! One thread per client reads for all its followers at once, so their number adds no round trip.
//!
//! A follower asks for one page at a time, and only when it has used up the last. So one that is slow holds a page,
//! and keeps nobody waiting.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
        mpsc,
    },
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::thread::ClientThread;
use crate::{
    Error, Result,
    store::{
        Listener, Store,
        streams::{self, Page, PageRequest, Subject},
        views::batches,
    },
};

/// A job's end wakes nobody, since then every job would pay for that. It mostly comes soon after a value, so the time
/// between two looks begins short after news, and grows.
const SHORTEST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(200);
/// A round is followed by a pause this long for each stream in it, which bounds the share of the store that they take.
const PAUSE_PER_STREAM: Duration = Duration::from_micros(20);

pub(super) struct Request {
    pub want: PageRequest,
    /// It is answered only with an event or the end, and lasts through an outage.
    pub waits: bool,
    /// The `wakes` of the page before, if that had all that there was.
    pub current_at: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Answer {
    pub page: Arc<Page>,
    /// How many commits had woken the reader before it read this.
    pub wakes: u64,
}

struct PendingRead {
    /// See [`Request::waits`].
    waits: bool,
    answer: oneshot::Sender<Result<Answer>>,
}

enum Message {
    Request(Request, oneshot::Sender<Result<Answer>>),
    Woken,
}

pub(super) struct StreamReader {
    messages: mpsc::Sender<Message>,
    _listener: Listener,
    /// Dropped last, once the thread has nobody to hear from.
    _thread: ClientThread,
}

impl StreamReader {
    pub fn start(store: Store) -> Result<Self> {
        let (messages, inbox) = mpsc::channel();
        let wakes = Arc::new(AtomicU64::new(0));
        let waker = messages.clone();
        let count = wakes.clone();
        let listener = store.listen(move |wake| {
            if wake.streams {
                count.fetch_add(1, SeqCst);
                _ = waker.send(Message::Woken);
            }
        });
        let worker = Worker { store, wakes, waiters: BTreeMap::new() };
        let thread = ClientThread::spawn("workrole-streams", move || worker.serve(&inbox))?;
        Ok(Self { messages, _listener: listener, _thread: thread })
    }

    pub async fn ask(&self, request: Request) -> Result<Answer> {
        let (sender, answer) = oneshot::channel();
        _ = self.messages.send(Message::Request(request, sender));
        answer.await.unwrap_or_else(|_| Err(Error::store("the client's thread has ended")))
    }
}

struct Worker {
    store: Store,
    wakes: Arc<AtomicU64>,
    waiters: BTreeMap<PageRequest, Vec<PendingRead>>,
}

impl Worker {
    fn serve(mut self, inbox: &mpsc::Receiver<Message>) {
        let mut poll = SHORTEST_POLL;
        let mut due = Instant::now();
        loop {
            let timeout =
                if self.waiters.is_empty() { Duration::MAX } else { due.saturating_duration_since(Instant::now()) };
            let first = inbox.recv_timeout(timeout);
            if matches!(first, Err(mpsc::RecvTimeoutError::Disconnected)) {
                return;
            }
            let mut has_news = false;
            for message in first.into_iter().chain(inbox.try_iter()) {
                has_news |= self.take(message);
            }
            if !has_news && Instant::now() < due {
                continue;
            }
            self.waiters.retain(|_, waiters| {
                waiters.retain(|waiter| !waiter.answer.is_closed());
                !waiters.is_empty()
            });
            let streams = self.waiters.len();
            let has_delivered = streams > 0 && self.round(Vec::from_iter(self.waiters.keys().cloned()));
            poll = if has_delivered { SHORTEST_POLL } else { LONGEST_POLL.min(3 * poll) };
            due = Instant::now() + poll;
            if streams > 50 {
                std::thread::sleep(PAUSE_PER_STREAM * streams as u32);
            }
        }
    }

    /// Says whether it calls for a look at the store.
    fn take(&mut self, message: Message) -> bool {
        let Message::Request(Request { want, waits, current_at }, answer) = message else { return true };
        self.waiters.entry(want).or_default().push(PendingRead { waits, answer });
        !waits || current_at != Some(self.wakes.load(SeqCst))
    }

    /// Says whether anybody has got an event.
    fn round(&mut self, wants: Vec<PageRequest>) -> bool {
        let wakes = self.wakes.load(SeqCst);
        let wants = Arc::new(wants);
        let asked = wants.clone();
        let pages = self.store.look_up(move |tx| {
            let names = asked.iter().filter_map(|want| match &want.subject {
                Subject::Batch(name) => Some(name.as_str()),
                _ => None,
            });
            let batches = batches::find_all(tx, names)?;
            streams::pages(tx, &asked, &batches)
        });
        let pages = match pages.wait() {
            Ok(pages) => pages,
            // A value that cannot be read must fail only its own followers.
            Err(error) if wants.len() > 1 && !error.is_transient() => {
                let (first, second) = wants.split_at(wants.len() / 2);
                return self.round(first.into()) | self.round(second.into());
            }
            Err(error) => wants.iter().map(|_| Err(error.clone())).collect(),
        };
        let mut has_delivered = false;
        for (want, page) in wants.iter().zip(pages) {
            let has_events = page.as_ref().is_ok_and(|page| !page.events.is_empty());
            let is_news = match &page {
                Ok(page) => has_events || page.is_last,
                Err(error) => !error.is_transient(),
            };
            let answer = page.map(|page| Answer { page: page.into(), wakes });
            if let Some(waiters) = self.waiters.get_mut(want) {
                for waiter in waiters.extract_if(.., |waiter| is_news || !waiter.waits) {
                    _ = waiter.answer.send(answer.clone());
                }
            }
            has_delivered |= has_events;
        }
        self.waiters.retain(|_, waiters| !waiters.is_empty());
        has_delivered
    }
}

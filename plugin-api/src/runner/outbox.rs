//! Gathers messages for the host, so that a burst of ends costs one write.
//!
//! A worker thread flushes when it runs out of tasks, which delays nothing on a quiet plugin. A thread of the outbox's
//! own flushes within a millisecond when every worker is busy or blocked.

use std::{
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::Duration,
};

use tokio::runtime::Handle;

use super::stalls::Stalls;
use crate::{
    limits, lock,
    protocol::{self, ToHost},
};

type Emit = dyn Fn(&[u8]) + Send + Sync;

pub(crate) struct Outbox {
    gathered: Mutex<Gathered>,
    wake_thread: Condvar,
    /// Locked for a whole flush, which keeps messages in order.
    emit: Mutex<Box<Emit>>,
}

#[derive(Default)]
struct Gathered {
    messages: Vec<u8>,
    /// Whether anything was sent since the last tick. While so, the thread ticks on and need not be woken.
    busy: bool,
    asleep: bool,
    closed: bool,
}

impl Outbox {
    pub fn new(emit: impl Fn(&[u8]) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { gathered: Mutex::default(), wake_thread: Condvar::new(), emit: Mutex::new(Box::new(emit)) })
    }

    /// False if the message is too large, and so was not sent.
    pub fn send(&self, message: &ToHost) -> bool {
        let mut gathered = lock(&self.gathered);
        let start = gathered.messages.len();
        protocol::write(&mut gathered.messages, message);
        if gathered.messages.len() - start > limits::MESSAGE_BYTES {
            gathered.messages.truncate(start);
            return false;
        }
        gathered.busy = true;
        if std::mem::take(&mut gathered.asleep) {
            self.wake_thread.notify_one();
        }
        true
    }

    /// For what must get out even if the process crashes next.
    pub fn send_now(&self, message: &ToHost) {
        self.send(message);
        self.flush();
    }

    pub fn flush(&self) {
        if lock(&self.gathered).messages.is_empty() {
            return;
        }
        let emit = lock(&self.emit);
        let messages = std::mem::take(&mut lock(&self.gathered).messages);
        if !messages.is_empty() {
            emit(&messages);
        }
    }

    pub fn close(&self) {
        lock(&self.gathered).closed = true;
        self.wake_thread.notify_one();
    }

    pub fn start(self: &Arc<Self>, runtime: Handle, stalls: Arc<Stalls>) -> std::io::Result<()> {
        let outbox = self.clone();
        std::thread::Builder::new()
            .name("workrole-outbox".into())
            .spawn(move || outbox.tick(&runtime, &stalls))
            .map(drop)
    }

    fn tick(&self, runtime: &Handle, stalls: &Arc<Stalls>) {
        loop {
            let mut gathered = lock(&self.gathered);
            if gathered.closed {
                return;
            }
            if std::mem::take(&mut gathered.busy) {
                drop(gathered);
                std::thread::sleep(Duration::from_millis(1));
                self.flush();
                continue;
            }
            gathered.asleep = true;
            let woken = self.wake_thread.wait_timeout(gathered, Duration::from_millis(200));
            if woken.unwrap_or_else(PoisonError::into_inner).1.timed_out() && runtime.metrics().num_alive_tasks() > 0 {
                // A worker that blocks takes the runtime's timers with it, until another is woken to take them over.
                stalls.probe(runtime);
            }
        }
    }
}

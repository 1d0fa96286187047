//! A run's requests to the host, matched with their answers.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use tokio::{runtime::Handle, sync::oneshot};

use super::Outbox;
use crate::{
    Error, Result,
    error::Class,
    lock,
    protocol::{Json, Refusal, Request, RunId, ToHost},
};

type Answer = std::result::Result<Json, Refusal>;

pub(crate) struct Link {
    pub outbox: Arc<Outbox>,
    pub runtime: Handle,
    next: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
}

/// Tells the host when a request is dropped unanswered.
struct ForgetOnDrop<'a> {
    link: &'a Link,
    id: RunId,
    ask: u64,
}

impl Drop for ForgetOnDrop<'_> {
    fn drop(&mut self) {
        let Self { link, id, ask } = *self;
        if lock(&link.waiting).remove(&ask).is_some() {
            link.outbox.send(&ToHost::Forget { id, ask });
        }
    }
}

impl Link {
    pub fn new(outbox: Arc<Outbox>, runtime: Handle) -> Self {
        Self { outbox, runtime, next: AtomicU64::new(1), waiting: Mutex::default() }
    }

    pub async fn ask(&self, id: RunId, request: &Request) -> Result<Json> {
        let request = serde_json::value::to_raw_value(request)?;
        let ask = self.next.fetch_add(1, Relaxed);
        let (sender, answer) = oneshot::channel();
        lock(&self.waiting).insert(ask, sender);
        let _guard = ForgetOnDrop { link: self, id, ask };
        if !self.outbox.send(&ToHost::Ask { id, ask, request }) {
            return Err(Error::permanent("the request exceeds 64 MiB; send it in parts"));
        }
        let class = |refusal: &Refusal| if refusal.conflict { Class::Conflict } else { Class::Retry };
        answer.await?.map_err(|refusal| Error::of(class(&refusal), refusal.message))
    }

    /// For a small request whose answer nobody waits for.
    pub fn tell(&self, id: RunId, request: &Request) {
        if let Ok(request) = serde_json::value::to_raw_value(request) {
            self.outbox.send(&ToHost::Ask { id, ask: self.next.fetch_add(1, Relaxed), request });
        }
    }

    pub fn answer(&self, ask: u64, answer: Answer) {
        let waiter = lock(&self.waiting).remove(&ask);
        if let Some(waiter) = waiter {
            _ = waiter.send(answer);
        }
    }
}

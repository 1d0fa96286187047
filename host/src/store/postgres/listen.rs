//! The connection that hears other processes' commits.
//!
//! A notification on the channel `workrole` holds the words `jobs` and `replies`, and the id of its sender's bell.

use std::{sync::Arc, time::Duration};

use tokio::sync::mpsc::{self, UnboundedReceiver, WeakUnboundedSender};

use super::{
    Url,
    link::{Link, PROMPT},
};
use crate::{
    Error, Result,
    store::{Bell, Wake},
};

/// How long a notification that was sent to prove the way may take.
const PROOF: Duration = Duration::from_secs(5);

enum Event {
    Proof,
    Closed,
}

/// The thread ends when the result is dropped.
pub(in crate::store) fn watch(url: &str, bell: Arc<Bell>) -> Option<Box<dyn Send + Sync>> {
    let (url, (sender, events)) = (Url::parse(url).ok()?, mpsc::unbounded_channel());
    let ear = Ear { url, bell: bell.clone(), sender: sender.downgrade(), events };
    if let Err(error) = std::thread::Builder::new().name("workrole-listen".into()).spawn(|| ear.run()) {
        deaf(&bell, error);
    }
    Some(Box::new(sender))
}

fn deaf(bell: &Bell, why: impl std::fmt::Display) {
    bell.set_deafness(Some(format!("new jobs are found by polling: {why}")));
}

struct Ear {
    url: Url,
    bell: Arc<Bell>,
    /// Weak, so that the channel closes with the store.
    sender: WeakUnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
}

impl Ear {
    fn run(mut self) {
        while !self.events.is_closed() {
            if let Err(error) = self.listen() {
                deaf(&self.bell, error);
                std::thread::sleep(Duration::from_millis(500));
            }
        }
    }

    fn listen(&mut self) -> Result<()> {
        while self.events.try_recv().is_ok() {}
        let mut link = self.connect()?;
        // A channel of its own, so that no pooled connection is left listening to the busy one.
        let probe = format!("workrole_{}", self.bell.id);
        let notify = format!("NOTIFY {probe}");
        link.script(&format!("LISTEN {probe}"))?;
        if link.backend.is_some() {
            link.script(&notify)?;
        } else {
            deaf(&self.bell, "notifications do not pass the connection pooler, as with PgBouncer in transaction mode");
            // A pooler would hand a connection its own notification, and no other.
            Link::open(&self.url, drop)?.script(&notify)?;
        }
        if !self.wait(&link, PROOF)? {
            if link.backend.is_some() {
                return Err(Error::store("a notification sent as a test did not arrive"));
            }
            return self.wait(&link, Duration::from_secs(60)).map(drop);
        }
        link.script("LISTEN workrole")?;
        self.bell.set_deafness(None);
        // Whatever was committed until now went unheard.
        self.bell.ring(Wake::ALL);
        loop {
            if !self.wait(&link, PROMPT)? {
                link.script("SELECT")?;
            }
        }
    }

    fn connect(&self) -> Result<Link> {
        let (bell, sender, own) = (self.bell.clone(), self.sender.clone(), self.bell.id.to_string());
        Link::open(&self.url, move |heard| match heard {
            Some(heard) if heard.channel() == "workrole" => {
                let has = |word: &str| heard.payload().split(' ').any(|said| said == word);
                if !has(&own) {
                    bell.ring(Wake { jobs: has("jobs"), replies: has("replies") });
                }
            }
            heard => _ = sender.upgrade().map(|sender| sender.send(heard.map_or(Event::Closed, |_| Event::Proof))),
        })
    }

    /// Serves the connection for this long, or until a proof arrives, and says whether one did.
    fn wait(&mut self, link: &Link, time: Duration) -> Result<bool> {
        match link.wire.runtime.block_on(async { tokio::time::timeout(time, self.events.recv()).await }) {
            Err(_) => Ok(false),
            Ok(Some(Event::Proof)) => Ok(true),
            Ok(Some(Event::Closed) | None) => Err(Error::store("the connection for notifications was closed")),
        }
    }
}

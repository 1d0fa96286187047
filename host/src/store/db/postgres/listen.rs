//! The connection that hears other processes' commits.
//!
//! A notification on the channel that has the schema's name holds any of the words `jobs`, `replies` and `streams`, and
//! the id of its sender's notifier.

use std::{sync::Arc, time::Duration};

use tokio::sync::mpsc::{self, UnboundedReceiver, WeakUnboundedSender};

use super::{
    Url,
    link::{Link, SHORT_TIMEOUT},
};
use crate::{
    Error, Result,
    store::db::{Notifier, Wake},
};

/// How long a notification that was sent as a test may take.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

enum Event {
    Probe,
    Closed,
}

/// The thread ends when the result is dropped.
pub(in crate::store::db) fn watch(url: &str, schema: &str, notifier: Arc<Notifier>) -> Option<Box<dyn Send + Sync>> {
    let url = Url::parse(url).ok()?;
    let (sender, events) = mpsc::unbounded_channel();
    let subscriber =
        Subscriber { url, channel: schema.into(), notifier: notifier.clone(), sender: sender.downgrade(), events };
    if let Err(error) = std::thread::Builder::new().name("workrole-listen".into()).spawn(|| subscriber.run()) {
        fall_back(&notifier, error);
    }
    Some(Box::new(sender))
}

fn fall_back(notifier: &Notifier, why: impl std::fmt::Display) {
    notifier.set_listen_error(Some(format!("new jobs are found by polling: {why}")));
}

struct Subscriber {
    url: Url,
    channel: String,
    notifier: Arc<Notifier>,
    /// Weak, so that the channel closes with the store.
    sender: WeakUnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
}

impl Subscriber {
    fn run(mut self) {
        while !self.events.is_closed() {
            if let Err(error) = self.listen() {
                fall_back(&self.notifier, error);
                std::thread::sleep(Duration::from_millis(500));
            }
        }
    }

    fn listen(&mut self) -> Result<()> {
        while self.events.try_recv().is_ok() {}
        let mut link = self.connect()?;
        // A channel of its own, so that no pooled connection is left listening to the busy one.
        let probe = format!("workrole_{}", self.notifier.id);
        let notify = format!("NOTIFY {probe}");
        link.run_script(&format!("LISTEN {probe}"))?;
        if link.backend.is_some() {
            link.run_script(&notify)?;
        } else {
            fall_back(
                &self.notifier,
                "notifications do not pass the connection pooler, as with PgBouncer in transaction mode",
            );
            // A pooler would hand a connection its own notification, and no other.
            Link::open(&self.url, drop)?.run_script(&notify)?;
        }
        if !self.wait(&link, PROBE_TIMEOUT)? {
            if link.backend.is_some() {
                return Err(Error::store("a notification sent as a test did not arrive"));
            }
            return self.wait(&link, Duration::from_secs(60)).map(drop);
        }
        link.run_script(&format!("LISTEN \"{}\"", self.channel))?;
        self.notifier.set_listen_error(None);
        // Whatever was committed until now went unheard.
        self.notifier.notify(Wake::ALL);
        loop {
            if !self.wait(&link, SHORT_TIMEOUT)? {
                link.run_script("SELECT")?;
            }
        }
    }

    fn connect(&self) -> Result<Link> {
        let notifier = self.notifier.clone();
        let sender = self.sender.clone();
        let own = self.notifier.id.to_string();
        let channel = self.channel.clone();
        Link::open(&self.url, move |heard| match heard {
            Some(heard) if heard.channel() == channel => {
                let has = |word: &str| heard.payload().split(' ').any(|said| said == word);
                if !has(&own) {
                    notifier.notify(Wake { jobs: has("jobs"), replies: has("replies"), streams: has("streams") });
                }
            }
            heard => {
                if let Some(sender) = sender.upgrade() {
                    _ = sender.send(if heard.is_some() { Event::Probe } else { Event::Closed });
                }
            }
        })
    }

    /// Serves the connection for this long, or until the test notification arrives, and says whether one did.
    fn wait(&mut self, link: &Link, time: Duration) -> Result<bool> {
        match link.wire.runtime.block_on(async { tokio::time::timeout(time, self.events.recv()).await }) {
            Err(_) => Ok(false),
            Ok(Some(Event::Probe)) => Ok(true),
            Ok(Some(Event::Closed) | None) => Err(Error::store("the connection for notifications was closed")),
        }
    }
}

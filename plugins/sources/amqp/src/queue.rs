//! Each round is a consumer of its own, whose prefetch is the size of the round.
//!
//! A lasting consumer would be sent more with each acknowledgement, room or not. Those messages could only be held, which
//! hides them from other hosts until the broker closes the channel, or handed back, which counts towards their delivery limit.
//!
//! An auto-delete queue goes with its last consumer, backlog and all. So a queue that may be one gets no consumer, and is polled.

use std::{path::PathBuf, time::Duration};

use amq_protocol::{
    protocol::{
        AMQPClass,
        basic::{self, AMQPMethod},
        queue,
    },
    types::{FieldTable, LongString, ShortString},
    uri::AMQPUri,
};
use serde::Deserialize;
use workrole_plugin::{
    Error, Result,
    tokio::time::{Instant, sleep},
    tracing,
};
use workrole_source::{Broker, Message, RoundSize};

use crate::connection::{Connection, Incoming};

/// How long a round that is not full goes on after its first message, so that a steady trickle makes few consumers.
const GATHERING: Duration = Duration::from_millis(25);
/// The longest time between two polls of an empty queue.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Address(AMQPUri);

impl TryFrom<String> for Address {
    type Error = &'static str;

    /// The parser's own error could quote a part of the password.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let rule = "it is not like amqps://user:password@host:5671/vhost; write special characters as in %2F";
        text.parse().map(Self).map_err(|_| rule)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Name(ShortString);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if !(1..=255).contains(&name.len()) || name.contains('\0') {
            return Err("the name of an AMQP queue is 1 to 255 bytes, without NUL");
        }
        Ok(Self(name.into()))
    }
}

pub struct Settings {
    pub address: Address,
    pub name: Name,
    pub subscribe: Option<bool>,
    pub ca_file: Option<PathBuf>,
}

pub struct Queue {
    connection: Connection,
    name: ShortString,
    subscribes: bool,
    /// The tag of the latest round's last message. Its acknowledgement covers all before it.
    last_delivery: u64,
}

impl Broker for Queue {
    type Settings = Settings;

    const ROUND: RoundSize = RoundSize { least: 32, most: 1000 };

    async fn connect(
        Settings { address: Address(uri), name: Name(name), subscribe, ca_file }: &Settings,
    ) -> Result<Self> {
        let host = &uri.authority.host;
        let port = uri.authority.port;
        let connection = Connection::open(uri, ca_file.as_deref()).await;
        let connection = connection.map_err(|error| error.context(format!("cannot connect to {host}:{port}")))?;
        let mut this = Self { connection, name: name.clone(), subscribes: false, last_delivery: 0 };
        this.subscribes = match subscribe {
            Some(subscribe) => *subscribe,
            None => this.outlasts_consumers().await.map_err(|error| this.cannot("receive from", error))?,
        };
        Ok(this)
    }

    async fn receive(&mut self, most: usize, wait: Duration) -> Result<Vec<Message>> {
        let deadline = Instant::now() + wait;
        let taken = if self.subscribes { self.consume(most, deadline).await } else { self.poll(most, deadline).await };
        taken.map_err(|error| self.cannot("receive from", error))?;
        let deliveries = std::mem::take(&mut self.connection.deliveries);
        self.last_delivery = deliveries.last().map_or(self.last_delivery, |delivery| delivery.tag);
        Ok(deliveries.into_iter().map(|delivery| delivery.message).collect())
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let all = basic::Ack { delivery_tag: self.last_delivery, multiple: true };
        self.connection.send(AMQPClass::Basic(AMQPMethod::Ack(all)));
        // An acknowledgement has no answer. That of any later call shows that it has come, so the host may now stop.
        self.set_prefetch(1).await.map_err(|error| self.cannot("acknowledge messages of", error))
    }
}

impl Queue {
    fn cannot(&self, action: &str, error: Error) -> Error {
        error.context(format!("cannot {action} the queue {:?}", self.name.as_str()))
    }

    /// AMQP tells nothing of a queue, except whether a declaration agrees with it. These are those of the usual two kinds.
    async fn outlasts_consumers(&mut self) -> Result<bool> {
        let declare = |passive, arguments| {
            let queue = self.name.clone();
            let declare = queue::Declare { queue, passive, durable: true, arguments, ..Default::default() };
            AMQPClass::Queue(queue::AMQPMethod::Declare(declare))
        };
        let mut quorum = FieldTable::default();
        quorum.insert("x-queue-type".into(), LongString::from("quorum").into());

        // This fails if there is no such queue, which the others would create.
        self.connection.call(declare(true, FieldTable::default())).await?;
        for arguments in [FieldTable::default(), quorum] {
            if self.connection.accepts(declare(false, arguments)).await? {
                return Ok(true);
            }
        }
        tracing::info!(
            queue = self.name.as_str(),
            "this queue may be auto-delete, so it is polled; if it is not, `subscribe = true` is faster"
        );
        Ok(false)
    }

    async fn set_prefetch(&mut self, messages: usize) -> Result<()> {
        let qos = basic::Qos { prefetch_count: messages.try_into()?, global: false };
        self.connection.call(AMQPClass::Basic(AMQPMethod::Qos(qos))).await.map(drop)
    }

    async fn consume(&mut self, most: usize, mut deadline: Instant) -> Result<()> {
        self.set_prefetch(most).await?;
        let consume = basic::Consume { queue: self.name.clone(), ..Default::default() };
        let answer = self.connection.call(AMQPClass::Basic(AMQPMethod::Consume(consume))).await?;
        let AMQPClass::Basic(AMQPMethod::ConsumeOk(basic::ConsumeOk { consumer_tag })) = answer else {
            return Err(Error::new("the broker did not confirm the consumer"));
        };
        while self.connection.deliveries.len() < most {
            if !self.connection.deliveries.is_empty() {
                deadline = deadline.min(Instant::now() + GATHERING);
            }
            if !self.connection.is_readable_by(deadline).await? {
                break;
            }
            self.connection.next().await?;
        }
        // The answer comes after the messages that are on their way.
        let cancel = basic::Cancel { consumer_tag, nowait: false };
        self.connection.call(AMQPClass::Basic(AMQPMethod::Cancel(cancel))).await.map(drop)
    }

    async fn poll(&mut self, most: usize, deadline: Instant) -> Result<()> {
        loop {
            if let Some(left) = self.get(1).await? {
                return self.get((most - 1).min(left as usize)).await.map(drop);
            }
            if Instant::now() + POLL_INTERVAL > deadline {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Asks for so many messages at once. If the last has come, this gives how many are left in the queue.
    async fn get(&mut self, count: usize) -> Result<Option<u32>> {
        for _ in 0..count {
            let get = basic::Get { queue: self.name.clone(), no_ack: false };
            self.connection.send(AMQPClass::Basic(AMQPMethod::Get(get)));
        }
        let mut answers = 0;
        let mut left = None;
        while answers < count {
            left = match self.connection.next().await? {
                Incoming::Got(left) => Some(left),
                Incoming::Method(_empty) => None,
                Incoming::Heartbeat | Incoming::Delivered => continue,
            };
            answers += 1;
        }
        Ok(left)
    }
}

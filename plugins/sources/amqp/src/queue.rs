//! Each round is a consumer of its own, whose prefetch is the size of the round.
//!
//! A lasting consumer would be sent more with each acknowledgement, room or not. Those messages could only be held, which
//! hides them from other hosts until the broker closes the channel, or handed back, which counts towards their delivery limit.

use std::{path::PathBuf, time::Duration};

use futures_util::StreamExt;
use lapin::{
    AsyncTcpStream, Channel, Connection, ConnectionProperties, ErrorKind,
    message::Delivery,
    options::{BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions},
    tcp::{AMQPUriTcpExt, RustlsConnector},
    types::{AMQPValue, FieldTable, ShortString},
    uri::{AMQPScheme, AMQPUri},
};
use serde::Deserialize;
use workrole_plugin::{
    Error, Result,
    tokio::time::{Instant, timeout_at},
};
use workrole_source::{Broker, Message, TRACE_CONTEXT};

/// How long a round that is not full goes on after its first message, so that a steady trickle makes few consumers.
const GATHERING: Duration = Duration::from_millis(25);

const UNREADABLE: &str = "its next message breaks the protocol, as with a property or a routing key that is not UTF-8; \
    remove that message, and mend its sender";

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
    pub ca_file: Option<PathBuf>,
}

/// Dropping it closes the connection, and the broker then has back all that is not acknowledged.
pub struct Queue {
    _connection: Connection,
    channel: Channel,
    name: ShortString,
    /// The broker numbers a channel's deliveries from 1.
    last_delivery: u64,
}

impl Broker for Queue {
    type Settings = Settings;

    const ROUND: [usize; 2] = [32, 1000];

    async fn connect(Settings { address: Address(uri), name: Name(name), ca_file }: &Settings) -> Result<Self> {
        let tls = match uri.scheme {
            AMQPScheme::AMQPS => Some(RustlsConnector::from(workrole_source::tls(ca_file.as_deref())?)),
            AMQPScheme::AMQP => None,
        };
        let open = async {
            let connection = open(uri.clone(), tls).await?;
            let channel = connection.create_channel().await?;
            Ok::<_, lapin::Error>(Self { _connection: connection, channel, name: name.clone(), last_delivery: 0 })
        };
        let (host, port) = (&uri.authority.host, uri.authority.port);
        open.await.map_err(|error| Error::new(format!("cannot connect to {host}:{port}: {error}")))
    }

    async fn receive(&mut self, most: usize, wait: Duration) -> Result<Vec<Message>> {
        let failed = |error: lapin::Error| {
            let why = match error.kind() {
                ErrorKind::ParsingError(_) => UNREADABLE.into(),
                _ => error.to_string(),
            };
            Error::new(format!("cannot receive from the queue {:?}: {why}", self.name.as_str()))
        };
        let deliveries = self.consume(most.try_into()?, wait).await.map_err(failed)?;
        for delivery in &deliveries {
            // One acknowledgement covers all earlier deliveries, so none may have been passed over.
            self.last_delivery += 1;
            if delivery.delivery_tag != self.last_delivery {
                return Err(Error::new("a delivery came after its consumer had ended, so the source connects again"));
            }
        }
        Ok(deliveries.into_iter().map(message).collect())
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let failed = |error| Error::new(format!("cannot acknowledge messages of {:?}: {error}", self.name.as_str()));
        self.channel.basic_ack(self.last_delivery, BasicAckOptions { multiple: true }).await.map_err(failed)?;
        // An acknowledgement has no answer. That of any later call shows that it has come, so the host may now stop.
        self.channel.basic_qos(1, BasicQosOptions::default()).await.map_err(failed)
    }
}

impl Queue {
    async fn consume(&self, most: u16, wait: Duration) -> lapin::Result<Vec<Delivery>> {
        self.channel.basic_qos(most, BasicQosOptions::default()).await?;
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        let mut consumer = self.channel.basic_consume(self.name.clone(), "".into(), options, arguments).await?;

        let (mut deliveries, mut deadline) = (Vec::new(), Instant::now() + wait);
        while deliveries.len() < most.into() {
            match timeout_at(deadline, consumer.next()).await {
                Ok(Some(delivery)) => deliveries.push(delivery?),
                // The broker has ended it, as when the queue is deleted. The next round learns why.
                Ok(None) => return Ok(deliveries),
                Err(_) => break,
            }
            if deliveries.len() == 1 {
                deadline = Instant::now() + GATHERING;
            }
        }
        self.channel.basic_cancel(consumer.tag(), BasicCancelOptions::default()).await?;
        // What was on its way.
        while let Some(delivery) = consumer.next().await {
            deliveries.push(delivery?);
        }
        Ok(deliveries)
    }
}

/// lapin would check a certificate by its own rules, and not as the rest of workrole does.
async fn open(uri: AMQPUri, tls: Option<RustlsConnector>) -> lapin::Result<Connection> {
    let properties = ConnectionProperties::default().with_connection_name("workrole".into());
    let connect = async move |uri: AMQPUri, runtime| {
        let stream: AsyncTcpStream<_> =
            AMQPUri { scheme: AMQPScheme::AMQP, ..uri.clone() }.connect_async(&runtime).await?;
        match &tls {
            Some(tls) => Ok(stream.into_rustls(tls, &uri.authority.host).await?),
            None => Ok(stream),
        }
    };
    Connection::connector(uri, lapin::runtime::default_runtime()?, connect, properties).await
}

fn message(Delivery { properties, data, .. }: Delivery) -> Message {
    let header = |name: &str| match properties.headers().as_ref()?.inner().get(name)? {
        AMQPValue::LongString(value) => String::from_utf8(value.as_bytes().to_vec()).ok(),
        _ => None,
    };
    Message {
        id: properties.message_id().as_ref().map(|id| id.as_str().to_owned()),
        has_senders_id: true,
        body: data,
        trace: TRACE_CONTEXT.map(header),
        ..Message::default()
    }
}

//! A connection with one channel. amq-protocol writes and reads the methods, except those that bring a message.

use std::{io, path::Path, sync::Arc, time::Duration};

use amq_protocol::{
    auth::Credentials,
    frame::{AMQPFrame, ProtocolVersion, gen_frame},
    protocol::{AMQPClass, basic, channel, connection, constants, parse_class},
    types::FieldTable,
    uri::{AMQPScheme, AMQPUri},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadHalf, WriteHalf},
    net::TcpStream,
    sync::mpsc,
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};
use workrole_plugin::{Error, Result, tokio};
use workrole_source::Message;

use crate::content;

/// In seconds. After a silence of this length, the broker takes back the messages of a host that has vanished.
const HEARTBEAT: u16 = 30;
const FRAME_MAX: u32 = 128 << 10;
/// A message's header may pass `FRAME_MAX`, since it cannot be split.
const LARGEST_FRAME: u32 = 64 << 20;
const NOT_AMQP: &str = "the answer is not AMQP 0-9-1; check the port, and whether it is for amqp:// or amqps://";

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Dropping it closes the connection, and the broker then has back all that is not acknowledged.
pub struct Connection {
    reader: BufReader<ReadHalf<Box<dyn Stream>>>,
    /// To the task that writes.
    outbox: mpsc::UnboundedSender<AMQPFrame>,
    /// The payload of the latest frame.
    frame: Vec<u8>,
    /// They are gathered here whatever is waited for, since a consumer's may come between any two answers.
    pub deliveries: Vec<Delivery>,
}

pub struct Delivery {
    pub tag: u64,
    pub message: Message,
}

pub enum Incoming {
    Heartbeat,
    /// A consumer's message, which is in `deliveries` now.
    Delivered,
    /// The same for the answer to `basic.get`, with the number of messages that are left in the queue.
    Got(u32),
    Method(AMQPClass),
}

impl Connection {
    pub async fn open(uri: &AMQPUri, ca_file: Option<&Path>) -> Result<Self> {
        let host = uri.authority.host.trim_matches(['[', ']']);
        let tcp = TcpStream::connect((host, uri.authority.port)).await?;
        tcp.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match uri.scheme {
            AMQPScheme::AMQP => Box::new(tcp),
            AMQPScheme::AMQPS => {
                let tls = TlsConnector::from(Arc::new(workrole_source::tls(ca_file)?));
                Box::new(tls.connect(ServerName::try_from(host.to_owned())?, tcp).await?)
            }
        };
        let mut this = Self::over(stream);
        this.log_in(uri).await?;
        this.open_channel().await?;
        Ok(this)
    }

    pub fn over(stream: Box<dyn Stream>) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let (outbox, frames) = mpsc::unbounded_channel();
        // What breaks the writing also breaks the reading, which reports it.
        tokio::spawn(write(writer, frames));
        let reader = BufReader::with_capacity(FRAME_MAX as usize, reader);
        Self { reader, outbox, frame: Vec::new(), deliveries: Vec::new() }
    }

    async fn log_in(&mut self, uri: &AMQPUri) -> Result<()> {
        use connection::AMQPMethod::{Open, StartOk, Tune, TuneOk};

        _ = self.outbox.send(AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1()));
        self.answer().await?;
        let mechanism = uri.query.auth_mechanism.unwrap_or_default();
        let login = connection::StartOk {
            client_properties: client_properties(),
            mechanism: mechanism.name().into(),
            response: Credentials::from(uri.authority.userinfo.clone()).try_sasl_auth_string(mechanism)?,
            locale: "en_US".into(),
        };
        let AMQPClass::Connection(Tune(offer)) = self.call(AMQPClass::Connection(StartOk(login))).await? else {
            return Err(Error::new("the broker asks for more than a password; leave `auth_mechanism` out of the URL"));
        };
        let heartbeat = uri.query.heartbeat.filter(|seconds| *seconds > 0).unwrap_or(HEARTBEAT);
        let agreed = offer.negotiate(&connection::TuneOk { channel_max: 1, frame_max: FRAME_MAX, heartbeat });
        tokio::spawn(send_heartbeats(self.outbox.downgrade(), Duration::from_secs(agreed.heartbeat.into()) / 3));
        self.send(AMQPClass::Connection(TuneOk(agreed)));
        self.call(AMQPClass::Connection(Open(connection::Open { virtual_host: uri.vhost.as_str().into() }))).await?;
        Ok(())
    }

    async fn open_channel(&mut self) -> Result<()> {
        self.call(AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}))).await.map(drop)
    }

    pub fn send(&self, method: AMQPClass) {
        let channel = if matches!(method, AMQPClass::Connection(_)) { 0 } else { 1 };
        _ = self.outbox.send(AMQPFrame::Method(channel, method));
    }

    /// Sends a method, and gives its answer.
    pub async fn call(&mut self, method: AMQPClass) -> Result<AMQPClass> {
        self.send(method);
        self.answer().await
    }

    /// Sends a method, and says whether the broker has accepted it. The channel can be used in either case.
    pub async fn accepts(&mut self, method: AMQPClass) -> Result<bool> {
        self.send(method);
        loop {
            match self.read().await? {
                Incoming::Method(AMQPClass::Channel(channel::AMQPMethod::Close(_))) => break,
                Incoming::Method(_) => return Ok(true),
                _ => {}
            }
        }
        self.send(AMQPClass::Channel(channel::AMQPMethod::CloseOk(channel::CloseOk {})));
        self.open_channel().await?;
        Ok(false)
    }

    async fn answer(&mut self) -> Result<AMQPClass> {
        loop {
            if let Incoming::Method(method) = self.next().await? {
                return Ok(method);
            }
        }
    }

    /// Whether something begins to come by then.
    pub async fn is_readable_by(&mut self, deadline: Instant) -> Result<bool> {
        match timeout_at(deadline, self.reader.fill_buf()).await {
            Ok(bytes) => bytes.map(|_| true).map_err(broken),
            Err(_) => Ok(false),
        }
    }

    /// The broker refuses a method by closing the channel, which is an error here.
    pub async fn next(&mut self) -> Result<Incoming> {
        match self.read().await? {
            Incoming::Method(AMQPClass::Channel(channel::AMQPMethod::Close(close))) => {
                Err(Error::new(close.reply_text))
            }
            incoming => Ok(incoming),
        }
    }

    async fn read(&mut self) -> Result<Incoming> {
        match self.read_frame().await? {
            constants::FRAME_HEARTBEAT => return Ok(Incoming::Heartbeat),
            constants::FRAME_METHOD => {}
            _ => return Err(Error::new(NOT_AMQP)),
        }
        // These two are read here, since their routing keys need not be UTF-8.
        if let Some(arguments) = self.arguments_of(basic::Deliver::METHOD_ID) {
            let after_consumer = arguments.first().and_then(|length| arguments.get(1 + usize::from(*length)..));
            let tag = *after_consumer.and_then(|rest| rest.first_chunk()).ok_or(NOT_AMQP)?;
            self.read_message(u64::from_be_bytes(tag)).await?;
            return Ok(Incoming::Delivered);
        }
        if let Some(arguments) = self.arguments_of(basic::GetOk::METHOD_ID) {
            let (&tag, &left) = arguments.first_chunk().zip(arguments.last_chunk()).ok_or(NOT_AMQP)?;
            self.read_message(u64::from_be_bytes(tag)).await?;
            return Ok(Incoming::Got(u32::from_be_bytes(left)));
        }
        match parse_class(&self.frame[..]).map_err(|_| NOT_AMQP)?.1 {
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) => Err(Error::new(close.reply_text)),
            method => Ok(Incoming::Method(method)),
        }
    }

    /// If the latest frame is that method of the class `basic`.
    fn arguments_of(&self, method: u16) -> Option<&[u8]> {
        self.frame.strip_prefix(&basic::CLASS_ID.to_be_bytes())?.strip_prefix(&method.to_be_bytes())
    }

    async fn read_message(&mut self, tag: u64) -> Result<()> {
        self.read_part(constants::FRAME_HEADER).await?;
        let (mut message, size) = content::read_header(&self.frame).ok_or(NOT_AMQP)?;
        while (message.body.len() as u64) < size {
            self.read_part(constants::FRAME_BODY).await?;
            message.body.extend_from_slice(&self.frame);
        }
        self.deliveries.push(Delivery { tag, message });
        Ok(())
    }

    async fn read_part(&mut self, kind: u8) -> Result<()> {
        loop {
            match self.read_frame().await? {
                constants::FRAME_HEARTBEAT => {}
                found if found == kind => return Ok(()),
                _ => return Err(Error::new("the broker broke off a message")),
            }
        }
    }

    /// Gives its kind.
    async fn read_frame(&mut self) -> Result<u8> {
        let mut head = [0; 7];
        self.reader.read_exact(&mut head).await.map_err(broken)?;
        let [kind, _, _, size @ ..] = head;
        let size = u32::from_be_bytes(size);
        if kind > constants::FRAME_HEARTBEAT || size > LARGEST_FRAME {
            return Err(Error::new(NOT_AMQP));
        }
        self.frame.resize(size as usize + 1, 0);
        self.reader.read_exact(&mut self.frame).await.map_err(broken)?;
        if self.frame.pop() == Some(constants::FRAME_END) { Ok(kind) } else { Err(Error::new(NOT_AMQP)) }
    }
}

fn broken(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::new("the broker has closed the connection"),
        _ => error.into(),
    }
}

fn client_properties() -> FieldTable {
    let mut capabilities = FieldTable::default();
    let mut properties = FieldTable::default();
    // Without this, a wrong password only closes the socket.
    capabilities.insert("authentication_failure_close".into(), true.into());
    properties.insert("capabilities".into(), capabilities.into());
    properties.insert("connection_name".into(), amq_protocol::types::LongString::from("workrole").into());
    properties
}

/// Writes all that has gathered at once, and closes the connection when its owner is gone.
async fn write(mut writer: WriteHalf<Box<dyn Stream>>, mut outbox: mpsc::UnboundedReceiver<AMQPFrame>) -> Result<()> {
    let mut is_open = true;
    while is_open {
        let mut frames = Vec::new();
        let mut bytes = Vec::new();
        is_open = outbox.recv_many(&mut frames, usize::MAX).await > 0;
        if !is_open {
            let close = connection::Close { reply_code: constants::REPLY_SUCCESS, ..Default::default() };
            frames.push(AMQPFrame::Method(0, AMQPClass::Connection(connection::AMQPMethod::Close(close))));
        }
        for frame in &frames {
            bytes = gen_frame(frame)(bytes.into())?.write;
        }
        writer.write_all(&bytes).await?;
        writer.flush().await?;
    }
    Ok(())
}

/// Also between two turns, when nothing else touches the connection.
async fn send_heartbeats(outbox: mpsc::WeakUnboundedSender<AMQPFrame>, period: Duration) {
    loop {
        sleep(period).await;
        let Some(outbox) = outbox.upgrade() else { return };
        _ = outbox.send(AMQPFrame::Heartbeat);
    }
}

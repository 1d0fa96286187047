//! One session with the SMTP server for each mail.

use std::{fmt::Display, net::IpAddr, time::Duration};

use lettre::{
    Address, Message,
    transport::smtp::{
        self,
        authentication::{Credentials, DEFAULT_MECHANISMS},
        client::{AsyncSmtpConnection, TlsParameters},
        commands::{Data, Mail, Rcpt},
        extension::{ClientId, Extension, MailBodyParameter, MailParameter},
        response::{Response, Severity},
    },
};
use workrole_plugin::{__private::shortage, prelude::*};
use workrole_tls::Trust;

use crate::{
    refusal::{Stage, is_about_the_work},
    settings::{Fields, Security, Settings, is_host_name},
};

/// For all that comes before the mail: the connection, the greeting, TLS and the login.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const QUIT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Server {
    pub settings: Settings,
    hello: ClientId,
    tls: Option<TlsParameters>,
    /// With a `ca_file`, this checks the certificate in place of lettre, which refuses most that are self-signed.
    trust: Option<Trust>,
}

impl Server {
    pub fn new(settings: Settings) -> Result<Self> {
        let Fields { host, tls, ca_file, .. } = &settings.0;
        let trust =
            |file| Trust::system_and(Some(file)).map_err(|why| format!("cannot use the `ca_file` {file:?}: {why}"));
        let trust = ca_file.as_deref().map(trust).transpose()?;
        // lettre still checks that the server holds the key of the certificate that it shows.
        let parameters = TlsParameters::builder(host.clone())
            .dangerous_accept_invalid_certs(trust.is_some())
            .dangerous_accept_invalid_hostnames(trust.is_some());
        let tls = if *tls == Security::None { None } else { Some(parameters.build_rustls()?) };
        Ok(Self { hello: hello(&settings.0), settings, tls, trust })
    }

    pub async fn send(&self, message: &Message) -> Result<()> {
        let silent = |_| self.unavailable(&format!("it did not answer within {}s", CONNECT_TIMEOUT.as_secs()));
        let mut connection = tokio::time::timeout(CONNECT_TIMEOUT, self.open()).await.map_err(silent)??;
        let sent = self.transmit(&mut connection, message).await;
        // The outcome stands whatever becomes of QUIT.
        tokio::spawn(tokio::time::timeout(QUIT_TIMEOUT, async move { connection.abort().await }));
        sent
    }

    /// Nothing here depends on the mail, so no failure is its fault.
    async fn open(&self) -> Result<AsyncSmtpConnection> {
        let failure = |error| self.failure(Stage::Opening, &error);
        let mut connection = self.connect().await.map_err(failure)?;
        if let Some(trust) = &self.trust {
            let chain: Vec<_> = connection.certificate_chain().map_err(failure)?.into_iter().map(Into::into).collect();
            trust.check(&chain, &self.settings.0.host).map_err(|error| self.unavailable(&error))?;
        }
        if let Some((username, password)) = self.settings.0.username.clone().zip(self.settings.password()) {
            connection.auth(DEFAULT_MECHANISMS, &Credentials::new(username, password.into())).await.map_err(failure)?;
        }
        Ok(connection)
    }

    /// Command by command, since lettre's `send` does not say which one was refused.
    async fn transmit(&self, connection: &mut AsyncSmtpConnection, message: &Message) -> Result<()> {
        let envelope = message.envelope();
        let content = message.formatted();
        let is_ascii = |address: &Address| address.user().is_ascii() && address.domain().is_ascii();
        let has_ascii_sender = envelope.from().is_none_or(is_ascii);
        let mut parameters = Vec::new();
        if !has_ascii_sender || !envelope.to().iter().all(is_ascii) || !content.is_ascii() {
            if !connection.server_info().supports_feature(Extension::SmtpUtfEight) {
                let why = self.explain(&"an address is not ASCII, and the server does not offer SMTPUTF8");
                return Err(if has_ascii_sender { Error::new(why) } else { Error::unavailable(why) });
            }
            parameters = vec![MailParameter::SmtpUtfEight, MailParameter::Body(MailBodyParameter::EightBitMime)];
        }

        let sender = Mail::new(envelope.from().cloned(), parameters);
        connection.command(sender).await.map_err(|error| self.failure(Stage::Sender, &error))?;
        for to in envelope.to() {
            let recipient = Rcpt::new(to.clone(), Vec::new());
            connection.command(recipient).await.map_err(|error| self.failure(Stage::Recipient, &error))?;
        }
        let failure = |error| self.failure(Stage::Content, &error);
        // A server that is out of step would read the content as commands, or seem to accept what it has not.
        let expect = |reply: Response, severity| match reply.code().severity == severity {
            true => Ok(()),
            false => Err(Error::new(self.explain(&format!("the reply {} is out of turn", reply.code())))),
        };
        expect(connection.command(Data).await.map_err(failure)?, Severity::PositiveIntermediate)?;
        expect(connection.message(&content).await.map_err(failure)?, Severity::PositiveCompletion)
    }

    async fn connect(&self) -> Result<AsyncSmtpConnection, smtp::Error> {
        let Fields { host, port, tls, .. } = &self.settings.0;
        let (usual, at_once, on_request) = match tls {
            Security::Starttls => (587, None, self.tls.clone()),
            Security::Tls => (465, self.tls.clone(), None),
            Security::None => (25, None, None),
        };
        let address = (host.as_str(), port.map_or(usual, u16::from));
        let mut connection =
            AsyncSmtpConnection::connect_tokio1(address, Some(CONNECT_TIMEOUT), &self.hello, at_once, None).await?;
        if let Some(tls) = on_request {
            connection.starttls(tls, &self.hello).await?;
        }
        Ok(connection)
    }

    fn failure(&self, stage: Stage, error: &smtp::Error) -> Error {
        match shortage(error) {
            Some(later) => later,
            None if is_about_the_work(stage, error) => self.unavailable(error),
            None if error.is_permanent() => Error::permanent(self.explain(error)),
            None => Error::new(self.explain(error)),
        }
    }

    fn unavailable(&self, error: &dyn Display) -> Error {
        Error::unavailable(self.explain(error))
    }

    fn explain(&self, error: &dyn Display) -> String {
        self.settings.redact(format!("cannot send through {}: {error}", self.settings.0.host))
    }
}

/// Relays refuse a greeting that is no full name, and most machines have only a short one.
fn hello(settings: &Fields) -> ClientId {
    let is_full = |name: &String| is_host_name(name) && name.contains('.') && !name.starts_with("localhost.");
    let machine = gethostname::gethostname().into_string().ok().filter(is_full);
    let sender = Some(settings.from.0.email.domain()).filter(|domain| is_host_name(domain));
    let name = settings.hello.clone().or(machine).unwrap_or_else(|| sender.unwrap_or("workrole.invalid").into());
    match name.parse() {
        Ok(IpAddr::V4(address)) => ClientId::Ipv4(address),
        Ok(IpAddr::V6(address)) => ClientId::Ipv6(address),
        Err(_) => ClientId::Domain(name),
    }
}

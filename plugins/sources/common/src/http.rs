//! Signed requests. A URL may hold a token, so no error shows more of one than its host.

use std::{path::Path, time::Duration};

pub use bytes::Bytes;
use http::{Request, Response};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::{HttpSend, OsEnv, ProvideCredential, SignRequest, Signer, SigningCredential};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_file_read_tokio::TokioFileRead;
use sha2::{Digest, Sha256};
use url::{Host, Url};
use workrole_plugin::{Error, Result};

/// Outside a cloud, nothing answers at the address of its metadata service, and the search for credentials must go on.
const NEAR_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Client {
    /// Follows the variables that name a proxy.
    far: reqwest::Client,
    /// For this machine and its metadata service, which a proxy could not reach.
    near: reqwest::Client,
}

impl Client {
    pub fn new(ca_file: Option<&Path>) -> Result<Self> {
        let tls = crate::tls(ca_file)?;
        let builder = || {
            let builder = reqwest::Client::builder().tls_backend_preconfigured(tls.clone());
            builder.redirect(reqwest::redirect::Policy::none()).user_agent("workrole")
        };
        Ok(Self {
            far: builder().connect_timeout(CONNECT_TIMEOUT).build()?,
            near: builder().connect_timeout(NEAR_CONNECT_TIMEOUT).no_proxy().build()?,
        })
    }

    /// Gives a search for credentials the variables, files, programs and network.
    pub fn context(&self) -> reqsign_core::Context {
        reqsign_core::Context::new()
            .with_env(OsEnv)
            .with_file_read(TokioFileRead)
            .with_command_execute(TokioCommandExecute)
            .with_http_send(self.clone())
            .with_crypto(RustCryptoProvider)
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let exchange = async {
            let request = reqwest::Request::try_from(request)?;
            let client = if is_near(request.url()) { &self.near } else { &self.far };
            let answer = client.execute(request).await?;
            let status = answer.status();
            let headers = answer.headers().clone();
            let mut response = Response::new(answer.bytes().await?);
            *response.status_mut() = status;
            *response.headers_mut() = headers;
            Ok::<_, reqwest::Error>(response)
        };
        exchange.await.map_err(|error| Error::from(error.without_url()).context(format!("cannot reach {host}")))
    }
}

impl HttpSend for Client {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        self.send(request).await.map_err(|error| reqsign_core::Error::unexpected(error.to_string()))
    }
}

fn is_near(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_link_local(),
        // AWS has its metadata services in this network.
        Some(Host::Ipv6(address)) => address.is_loopback() || address.segments()[..2] == [0xfd00, 0xec2],
        None => false,
    }
}

pub struct SigningClient<C: SigningCredential> {
    client: Client,
    signer: Signer<C>,
}

impl<C: SigningCredential> SigningClient<C> {
    /// The credentials are kept until they are about to expire.
    pub fn new(
        client: Client,
        credentials: impl ProvideCredential<Credential = C>,
        signer: impl SignRequest<Credential = C>,
    ) -> Self {
        Self { signer: Signer::new(client.context(), credentials, signer), client }
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let (mut head, body) = request.into_parts();
        // Not the causes, which may quote a file of credentials.
        self.signer.sign(&mut head, None).await.map_err(Error::new)?;
        self.client.send(Request::from_parts(head, body)).await
    }
}

/// An `http` or `https` address. The error does not quote it.
pub fn address(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).map_err(|error| format!("it is not a URL: {error}"))?;
    if !["http", "https"].contains(&url.scheme()) {
        return Err("it must begin with https:// or http://".into());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("it has a login, which this broker does not take; leave that out".into());
    }
    Ok(url)
}

/// How many messages each of a round's requests asks for.
pub fn portions(most: usize, per_request: usize) -> impl Iterator<Item = usize> {
    (0..most).step_by(per_request).map(move |taken| per_request.min(most - taken))
}

/// What the requests of one round have received. Those messages are hidden from all others by now, so an error
/// counts only if there are none. One that lasts comes again.
pub fn received<T>(answers: Vec<Result<Vec<T>>>) -> Result<Vec<T>> {
    let mut messages = Vec::new();
    let mut failure = None;
    for answer in answers {
        match answer {
            Ok(some) => messages.extend(some),
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) if messages.is_empty() => Err(error),
        _ => Ok(messages),
    }
}

/// The first line of a service's explanation. The later ones may quote the request, with its token.
pub fn first_line(text: &str) -> &str {
    let line = text.lines().next().unwrap_or_default();
    line[..line.floor_char_boundary(400)].trim()
}

/// In hexadecimal.
pub fn sha256(body: &[u8]) -> String {
    Sha256::digest(body).iter().map(|byte| format!("{byte:02x}")).collect()
}

//! Who gets in while there are no tokens: the host's own user and root, when they ask for themselves.

#[cfg(target_os = "linux")]
mod owner;
#[cfg(target_os = "linux")]
mod proxies;

use std::{
    io,
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
};

use axum::http::{Version, request::Parts};
use tokio::sync::{Mutex, OnceCell};

use super::error::ApiError;

/// What proxies add to a request, beside `x-forwarded-*`.
const PROXY_HEADERS: [&str; 5] = ["forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip"];

/// The other end of a connection.
pub(super) struct Peer {
    pub address: SocketAddr,
    server: SocketAddr,
    /// Found out once for each connection.
    objection: OnceCell<Option<String>>,
}

impl Peer {
    pub fn new(address: SocketAddr, server: SocketAddr) -> Self {
        Self { address, server, objection: OnceCell::new() }
    }

    /// Refuses other users, and whatever a proxy passes on, whoever runs it.
    pub async fn must_be_own(&self, request: &Parts) -> Result<(), ApiError> {
        let objection = match sign_of_proxy(request) {
            Some(sign) => Some(sign),
            None => self.objection.get_or_init(|| self.look_up()).await.clone(),
        };
        let Some(objection) = objection else { return Ok(()) };
        let rule = format!(
            "this host has no token, so it serves only its own user and root, and {objection}; \
             start it with WORKROLE_TOKEN to serve others"
        );
        Err(ApiError::forbidden(rule))
    }

    async fn look_up(&self) -> Option<String> {
        // One at a time, so that a flood of connections does not take a thread each.
        static TURN: Mutex<()> = Mutex::const_new(());
        let _turn = TURN.lock().await;
        let client = self.address;
        let server = self.server;
        let found = tokio::task::spawn_blocking(move || objection(client, server)).await;
        found
            .unwrap_or_else(|error| Err(error.into()))
            .unwrap_or_else(|error| Some(format!("the system does not say whose connection this is ({error})")))
    }
}

fn sign_of_proxy(request: &Parts) -> Option<String> {
    // Before 1.29.7, that is the only trace which nginx leaves by default.
    if request.version < Version::HTTP_11 {
        return Some("this request is in HTTP/1.0, as a proxy's are".into());
    }
    let mut names = request.headers.keys().map(|name| name.as_str());
    let name = names.find(|name| PROXY_HEADERS.contains(name) || name.starts_with("x-forwarded-"))?;
    Some(format!("this request has the header {name:?} of a proxy"))
}

/// Whether the system tells whose connections to this address are. A sandbox may forbid what its kernel can do, so
/// this tries.
pub(super) fn can_tell(address: IpAddr) -> io::Result<()> {
    let listener = TcpListener::bind((address, 0))?;
    let stream = TcpStream::connect(listener.local_addr()?)?;
    objection(stream.local_addr()?, stream.peer_addr()?).map(drop)
}

#[cfg(target_os = "linux")]
fn objection(client: SocketAddr, server: SocketAddr) -> io::Result<Option<String>> {
    let socket = owner::of(client, server)?;
    // SAFETY: `geteuid` takes nothing, and cannot fail.
    let own = unsafe { libc::geteuid() };
    if socket.user != own && socket.user != 0 {
        return Ok(Some("this connection is another user's".into()));
    }
    let proxy = proxies::holding(&socket)?;
    // A proxy that has closed the socket meanwhile was not seen with it.
    owner::of(client, server)?;
    Ok(proxy.map(|name| format!("this connection may be that of the proxy {name}")))
}

#[cfg(not(target_os = "linux"))]
fn objection(_client: SocketAddr, _server: SocketAddr) -> io::Result<Option<String>> {
    Err(io::ErrorKind::Unsupported.into())
}

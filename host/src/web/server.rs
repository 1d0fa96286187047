//! The listener and its thread.

use std::{
    fmt, io,
    net::{SocketAddr, TcpListener, ToSocketAddrs},
    sync::{Arc, mpsc},
    thread::JoinHandle,
};

use axum::Router;
use tokio::{
    runtime::{Handle, Runtime},
    sync::watch,
};

use super::{
    app::{self, Shared},
    connections,
    limits::Limits,
    peer, routes,
    sign_outs::SignOuts,
    throttle::Throttle,
};
use crate::{
    Error, Host, Result,
    config::{Access, Right, Token},
};

impl Host {
    /// Serves the dashboard, the HTTP API, health and metrics at an address like `127.0.0.1:8080`, on a thread of
    /// their own, until the result is dropped. An address other than loopback needs `WORKROLE_TOKEN`, or a token in the configuration.
    /// With no token, only the process's own user and root get in; see also [`Server::sign_in_link`].
    ///
    /// ```no_run
    /// # async fn serve(host: workrole::Host) -> workrole::Result<()> {
    /// let server = host.listen("127.0.0.1:0")?;
    /// println!("the dashboard is at http://{}", server.address());
    /// host.run().await
    /// # }
    /// ```
    pub fn listen(&self, address: &str) -> Result<Server> {
        let server = Server::bind(address, &*self.access()?)?;
        server.serve(self)?;
        Ok(server)
    }
}

/// The HTTP server that [`Host::listen`] started. Dropping it gives open requests a second, and frees the address.
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    address: SocketAddr,
    /// That of the token which the server has made, if it has had to.
    made_secret: Option<String>,
    /// `None` until there is a host to serve.
    routes: watch::Sender<Option<Router>>,
    runtime: Handle,
    /// `None` only while it is dropped.
    running: Option<Running>,
}

struct Running {
    /// Dropping it stops the thread.
    stop: watch::Sender<()>,
    thread: JoinHandle<()>,
}

impl Server {
    /// Where it listens, with the port that was chosen if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The link that signs a browser in. There is one if no token is configured and the system cannot tell whose
    /// connection it is, as on Windows and macOS: the server has then made a token, which lasts as long as it does.
    pub fn sign_in_link(&self) -> Option<String> {
        Some(format!("http://{}/sign-in?token={}", self.address, self.made_secret.as_ref()?))
    }

    pub(crate) fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
        let unfit =
            |error| Error::config(format!("cannot listen on {address:?}: {error}; write it like 127.0.0.1:8080"));
        Ok(address.to_socket_addrs().map_err(unfit)?.collect())
    }

    /// Needs no host, so that a bad address is refused before the store is touched, and health answers while plugins
    /// load. Other requests wait for [`serve`](Self::serve).
    pub(crate) fn bind(address: &str, access: &Access) -> Result<Self> {
        let addresses = Self::resolve(address)?;
        if access.tokens.is_empty() && !addresses.iter().all(|address| address.ip().to_canonical().is_loopback()) {
            return Err(Error::config(format!(
                "{address} is not a loopback address, so other machines could reach it; \
                 set WORKROLE_TOKEN to a long secret, or listen on 127.0.0.1"
            )));
        }
        let server = TcpListener::bind(addresses.as_slice()).and_then(Self::start);
        let mut server = server.map_err(|error| Error::failed(format!("cannot listen on {address}: {error}")))?;
        tracing::info!("listening on http://{}", server.address);
        if access.tokens.is_empty()
            && let Err(cause) = peer::can_tell(server.address.ip())
        {
            server.made_secret = Some(make_secret()?);
            tracing::warn!(
                "this system does not tell whose connection it is ({cause}), so the host has made a token; sign in at {}",
                server.sign_in_link().unwrap_or_default()
            );
        }
        Ok(server)
    }

    fn start(listener: TcpListener) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let (routes, current) = watch::channel(None);
        let (stop, stopping) = watch::channel(());
        let (started, outcome) = mpsc::channel();
        // The runtime is built on its thread, because the caller may be in another, where it could not be dropped.
        let serve = move || match with_runtime(listener) {
            Ok((runtime, listener)) => {
                _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(connections::serve(listener, routes::deferred(current), stopping));
            }
            Err(error) => _ = started.send(Err(error)),
        };
        let thread = std::thread::Builder::new().name("workrole-web".into()).spawn(serve)?;
        let runtime = outcome.recv().map_err(io::Error::other)??;
        Ok(Self { address, made_secret: None, routes, runtime, running: Some(Running { stop, thread }) })
    }

    pub(crate) fn serve(&self, host: &Host) -> Result<()> {
        // A token that cannot be read fails the start, and not each request.
        host.access()?;
        let Some(running) = &self.running else { return Ok(()) };
        let made_token = match &self.made_secret {
            Some(secret) => Some(Token::new("link", secret, Right::all()).map_err(Error::failed)?),
            None => None,
        };
        let app = Arc::new(Shared {
            host: host.clone(),
            limits: Limits::new(running.stop.subscribe()).into(),
            throttle: Throttle::default(),
            sign_outs: SignOuts::default(),
            made_token,
        });
        self.runtime.spawn(app::keep_saving_sign_outs(app.clone()));
        self.routes.send_replace(Some(routes::router(app)));
        Ok(())
    }
}

fn with_runtime(listener: TcpListener) -> io::Result<(Runtime, tokio::net::TcpListener)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _entered = runtime.enter();
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    Ok((runtime, listener))
}

fn make_secret() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| Error::failed(format!("cannot make a token: {error}")))?;
    Ok(hex::encode(bytes))
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.address).finish()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(Running { stop, thread }) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

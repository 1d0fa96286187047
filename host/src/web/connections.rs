//! Connections: how many there may be, and how long a client may take.

use std::{
    convert::Infallible,
    net::SocketAddr,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Extension, Router,
    http::{HeaderValue, header::CONNECTION},
};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep, timeout},
};

use super::{peer::Peer, responses::Unread};
use crate::lock;

/// Half of the usual limit on open files, which leaves the rest to the store and the plugins.
const CONNECTIONS: u32 = 512;
const HEAD_BYTES: usize = 64 << 10;
/// For a request's headers, and so for a connection that is kept alive and unused.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// For a client to read its response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
/// Replaces both while every slot is taken, so that silent clients cannot keep a health check out, and while the
/// unread responses are over their limit.
const CROWDED_TIMEOUT: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// What open requests get when the server stops.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves until the sender of `stopping` is dropped.
pub(super) async fn serve(listener: TcpListener, router: Router, mut stopping: watch::Receiver<()>) {
    let slots = Arc::new(Semaphore::new(CONNECTIONS as usize));
    let for_connections = stopping.clone();
    let unread = Unread::default();
    let router = router.layer(Extension(unread.clone()));
    let accept = async {
        while let Ok(permit) = slots.clone().acquire_owned().await {
            let Ok((stream, peer)) = listener.accept().await else {
                // Most likely out of open files, which time may cure.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let connection = Arc::new(Connection {
                slots: slots.clone(),
                slot: Mutex::new(Slot::Held { _permit: permit }),
                clients_turn: Mutex::new(Some(Instant::now())),
            });
            let slots = slots.clone();
            let unread = unread.clone();
            let is_crowded = move || slots.available_permits() == 0 || unread.is_over_limit();
            tokio::spawn(serve_connection(
                connection,
                stream,
                peer,
                router.clone(),
                is_crowded,
                for_connections.clone(),
            ));
        }
    };
    tokio::select! {
        _ = accept => {}
        _ = stopping.changed() => {}
    }
    drop(listener);
    _ = timeout(STOP_TIMEOUT, slots.acquire_many(CONNECTIONS)).await;
}

/// A request has it among its extensions.
pub(super) struct Connection {
    slots: Arc<Semaphore>,
    slot: Mutex<Slot>,
    /// Since when it is the client's turn: to send a request, or to read a response.
    clients_turn: Mutex<Option<Instant>>,
}

/// Whether a connection counts among the `CONNECTIONS`.
enum Slot {
    Held { _permit: OwnedSemaphorePermit },
    Released,
    ReleasedForGood,
}

/// While it lives, the client is not to blame for any delay.
pub(super) struct ServersTurn<'a>(&'a Connection);

impl Drop for ServersTurn<'_> {
    fn drop(&mut self) {
        *lock(&self.0.clients_turn) = Some(Instant::now());
    }
}

impl Connection {
    pub fn servers_turn(&self) -> ServersTurn<'_> {
        *lock(&self.clients_turn) = None;
        ServersTurn(self)
    }

    /// Gives up its slot until its response begins. The request must count against another limit.
    pub fn release_slot(&self) {
        *lock(&self.slot) = Slot::Released;
    }

    /// The same for a response that lasts, and after which the connection is closed.
    pub fn release_slot_for_good(&self) {
        *lock(&self.slot) = Slot::ReleasedForGood;
    }

    /// Whether it has a slot, or gets one again.
    fn regain_slot(&self) -> bool {
        let mut slot = lock(&self.slot);
        if let Slot::Released = *slot
            && let Ok(permit) = self.slots.clone().try_acquire_owned()
        {
            *slot = Slot::Held { _permit: permit };
        }
        matches!(*slot, Slot::Held { .. })
    }
}

async fn serve_connection(
    connection: Arc<Connection>,
    mut stream: TcpStream,
    peer: SocketAddr,
    router: Router,
    is_crowded: impl Fn() -> bool,
    mut stopping: watch::Receiver<()>,
) {
    let Ok(server) = stream.local_addr() else { return };
    let peer = Arc::new(Peer::new(peer, server));
    _ = stream.set_nodelay(true);
    let connection = &connection;
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(peer.clone());
        request.extensions_mut().insert(connection.clone());
        let servers_turn = connection.servers_turn();
        let response = router.call(request);
        async move {
            let mut response = response.await?;
            drop(servers_turn);
            if !connection.regain_slot() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let too_slow = async {
        let allowed = || if is_crowded() { CROWDED_TIMEOUT } else { RESPONSE_TIMEOUT };
        while lock(&connection.clients_turn).is_none_or(|since| since.elapsed() < allowed()) {
            sleep(CHECK_EVERY).await;
        }
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(HEAD_BYTES);
    {
        // When the client hangs up, this drops its route's future: a call is withdrawn, and a claim takes nothing.
        let mut served = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            biased;
            _ = &mut served => {}
            _ = too_slow => return,
            _ = stopping.changed() => {
                served.as_mut().graceful_shutdown();
                _ = served.await;
                return;
            }
        }
    }
    // Closing on unread bytes resets the connection, and a client that is still sending would miss its refusal.
    _ = stream.shutdown().await;
    _ = timeout(CROWDED_TIMEOUT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

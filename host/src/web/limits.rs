//! How much the routes may do at once, so that no flood of requests stalls the jobs or exhausts memory.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{Method, StatusCode},
    middleware::Next,
    response::Response,
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{sleep, timeout},
};

use super::error::ApiError;

/// The largest payload, and room for what goes with it.
pub(super) const BODY_BYTES: usize = 5 << 20;
/// Bodies up to this size are bounded by the number of connections. Larger ones share `ALL_BODY_BYTES`.
const SMALL_BODY_BYTES: usize = 64 << 10;
const ALL_BODY_BYTES: usize = 128 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Each of these in a body adds a second to its time.
const BYTES_A_SECOND: usize = 256 << 10;
/// How long a request waits for its turn.
const TURN_TIMEOUT: Duration = Duration::from_secs(10);
/// A wait that is abandoned leaves the store an operation to finish, so its permit stays taken for this long.
const RELEASE_DELAY: Duration = Duration::from_millis(250);
const PIPE_WAITS: usize = 100_000;
/// Each has a connection, beside those of other requests.
pub(crate) const FOLLOWERS: usize = 10_000;

pub(super) struct Limits {
    /// The store reads on one connection, so more would only queue there.
    pub reads: Limiter,
    /// The store puts the host's own writes first. It lets half as many wait for locks, so those cannot take every permit.
    pub writes: Limiter,
    /// Apart from `claims`, so that callers cannot shut out those who would answer them.
    pub calls: Limiter,
    pub claims: Limiter,
    pub followers: Limiter,
    body_bytes: Limiter,
}

impl Limits {
    pub fn new(stopping: watch::Receiver<()>) -> Self {
        let limiter =
            |count, what| Limiter { free: Arc::new(Semaphore::new(count)), count, what, stopping: stopping.clone() };
        Self {
            reads: limiter(4, "reads of the store"),
            writes: limiter(512, "writes to the store"),
            calls: limiter(256, "waiting calls"),
            claims: limiter(128, "waiting claims"),
            followers: limiter(most_followers(), "followers"),
            body_bytes: limiter(ALL_BODY_BYTES, "bytes of request bodies"),
        }
    }

    /// One application is the only caller, and a wait takes no connection.
    pub fn of_pipe(stopping: watch::Receiver<()>) -> Self {
        let limits = Self::new(stopping);
        let widen = |limiter: Limiter| {
            limiter.free.add_permits(PIPE_WAITS - limiter.count);
            Limiter { count: PIPE_WAITS, ..limiter }
        };
        Self { calls: widen(limits.calls), followers: widen(limits.followers), ..limits }
    }
}

/// Followers must leave the usual 1,024 descriptors to the store, the plugins and other requests.
#[cfg(unix)]
fn most_followers() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live local.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX).saturating_sub(1024).clamp(128, FOLLOWERS)
}

#[cfg(not(unix))]
fn most_followers() -> usize {
    FOLLOWERS
}

pub(super) struct Limiter {
    free: Arc<Semaphore>,
    count: usize,
    what: &'static str,
    stopping: watch::Receiver<()>,
}

impl Limiter {
    fn full(&self) -> ApiError {
        ApiError::busy(format!("the host is at its limit of {} {}; try again shortly", self.count, self.what))
    }

    async fn take(&self, count: usize) -> Result<OwnedSemaphorePermit, ApiError> {
        let taken = timeout(TURN_TIMEOUT, self.free.clone().acquire_many_owned(count as u32)).await;
        match taken {
            Ok(Ok(permit)) => Ok(permit),
            _ => Err(self.full()),
        }
    }

    /// Runs `operation` in its turn, and to its end even if the client hangs up: the store would go on with it.
    pub async fn run<T: Send + 'static>(
        &self,
        operation: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let permit = self.take(1).await?;
        let holding = async move {
            let outcome = operation.await;
            drop(permit);
            outcome
        };
        let done = tokio::spawn(holding).await;
        done.map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the request failed; see the host's log"))
    }

    /// Waits for `event` if there is a permit now, until the client hangs up or the server stops.
    pub async fn wait<T>(&self, event: impl Future<Output = T>) -> Result<T, ApiError> {
        let Permit { taken, mut stopping } = self.enter()?;
        let mut if_abandoned = DelayedRelease(Some(taken));
        let outcome = unless_stopping(&mut stopping, event).await;
        if_abandoned.0 = None;
        outcome
    }

    /// Takes a permit for any number of waits, if there is one now.
    pub fn enter(&self) -> Result<Permit, ApiError> {
        let taken = self.free.clone().try_acquire_owned().map_err(|_| self.full())?;
        Ok(Permit { taken, stopping: self.stopping.clone() })
    }
}

pub(super) struct Permit {
    taken: OwnedSemaphorePermit,
    stopping: watch::Receiver<()>,
}

impl Permit {
    /// Waits for `event`, until the server stops.
    pub async fn wait<T>(&mut self, event: impl Future<Output = T>) -> Result<T, ApiError> {
        unless_stopping(&mut self.stopping, event).await
    }
}

async fn unless_stopping<T>(stopping: &mut watch::Receiver<()>, event: impl Future<Output = T>) -> Result<T, ApiError> {
    tokio::select! {
        event = event => Ok(event),
        _ = stopping.changed() => Err(ApiError::busy("the host is stopping; try again, or ask another")),
    }
}

/// Keeps a permit for `RELEASE_DELAY` if it is dropped with one.
struct DelayedRelease(Option<OwnedSemaphorePermit>);

impl Drop for DelayedRelease {
    fn drop(&mut self) {
        if let (Some(permit), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                sleep(RELEASE_DELAY).await;
                drop(permit);
            });
        }
    }
}

/// For the routes that ask the store and answer at once.
pub(super) async fn in_turn(
    State(limits): State<Arc<Limits>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let limiter = if request.method() == Method::POST { &limits.writes } else { &limits.reads };
    limiter.run(next.run(request)).await
}

/// Reads the whole body first, so that a slow sender holds no turn at the store.
pub(super) async fn read_body(
    State(limits): State<Arc<Limits>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let too_large = || {
        let rule = "the request's body is over the limit of 5 MiB; send less, or keep the data elsewhere";
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, rule)
    };
    let (head, body) = request.into_parts();
    let most = body.size_hint().exact().unwrap_or(BODY_BYTES as u64);
    let most = usize::try_from(most).ok().filter(|most| *most <= BODY_BYTES).ok_or_else(too_large)?;
    let mut room = limits.body_bytes.take(if most > SMALL_BODY_BYTES { most } else { 0 }).await?;
    let time = BODY_TIMEOUT + Duration::from_secs((most / BYTES_A_SECOND) as u64);
    let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, format!("the request's body did not arrive in {time:?}"));
    let bytes = timeout(time, axum::body::to_bytes(body, most)).await.map_err(late)?.map_err(|error| {
        match error.into_inner() {
            error if error.is::<http_body_util::LengthLimitError>() => too_large(),
            error => ApiError::invalid(format!("the request's body cannot be read: {error}")),
        }
    })?;
    // A body of unannounced length took room for the largest.
    drop(room.split(room.num_permits().saturating_sub(bytes.len())));
    Ok(next.run(Request::from_parts(head, Body::from(bytes))).await)
}

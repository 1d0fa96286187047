//! A bound on the bytes of the responses that clients have not yet read.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{
    Extension,
    body::{Bytes, HttpBody},
    extract::Request,
    http::{Method, StatusCode},
    middleware::Next,
    response::Response,
};

use super::error::ApiError;

const ALL_BYTES: usize = 256 << 20;
/// Responses up to this size are bounded by the number of connections.
const SMALL_BYTES: u64 = 64 << 10;

/// The bytes of the large responses that are on their way.
#[derive(Clone, Default)]
pub(super) struct Unread(Arc<AtomicUsize>);

impl Unread {
    pub fn is_over_limit(&self) -> bool {
        self.0.load(Relaxed) > ALL_BYTES
    }
}

/// The count goes with the bytes, because the connection drops a body as soon as it has queued them.
struct Counted {
    bytes: Bytes,
    unread: Unread,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.unread.0.fetch_sub(self.bytes.len(), Relaxed);
    }
}

/// Refuses a large response that does not fit, unless it answers a POST: a claim or a reply cannot be asked for again.
/// The server makes room for those by closing its slowest readers.
pub(super) async fn bound(
    Extension(unread): Extension<Unread>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let is_post = request.method() == Method::POST;
    let (head, body) = next.run(request).await.into_parts();
    if body.size_hint().exact().is_none_or(|bytes| bytes <= SMALL_BYTES) {
        return Ok(Response::from_parts(head, body));
    }
    let bytes = axum::body::to_bytes(body, usize::MAX).await;
    let bytes = bytes.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let others = unread.0.fetch_add(bytes.len(), Relaxed);
    let counted = Counted { bytes, unread };
    if !is_post && others > 0 && counted.unread.is_over_limit() {
        return Err(ApiError::busy(format!(
            "the host is at its limit of {} MiB of responses that clients have not read; try again shortly, or ask for less",
            ALL_BYTES >> 20
        )));
    }
    Ok(Response::from_parts(head, Bytes::from_owner(counted).into()))
}

//! Following a job, an instance or a batch: as server-sent events, or a page at a time.

use std::{convert::Infallible, fmt::Write, sync::Arc, time::Duration};

use axum::{
    Extension,
    body::Body,
    extract::{FromRequestParts, Path, Query},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};
use workrole_plugin::__private::limits::excerpt;

use super::input::{self, Segment};
use crate::{
    Event, Follower,
    config::Right,
    schemas::{DurationText, Key, Label, Name},
    store::streams::Page,
    web::{caller::Caller, connections::Connection, error::ApiError, headers, limits::Permit},
};

/// Proxies close a connection that has been silent for a minute or so.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Options {
    /// The `n` of the last event that the follower has had. The header `Last-Event-ID` takes its place.
    after: Option<u64>,
    /// Answers with one page of JSON, and waits up to this long for its first event: from 0s to 1h.
    wait: Option<DurationText>,
}

/// The next events.
#[derive(Serialize, ToSchema)]
struct EventPage {
    events: Vec<Event>,
    /// Whether no event follows these.
    ended: bool,
}

/// What the three routes share.
pub(super) struct Following {
    caller: Caller,
    after: u64,
    wait: Option<Duration>,
    /// `None` on a pipe.
    connection: Option<Arc<Connection>>,
}

impl<S: Send + Sync> FromRequestParts<S> for Following {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Query(Options { after, wait }) =
            Query::try_from_uri(&parts.uri).map_err(|rejection| ApiError::reworded(&rejection.body_text()))?;
        let after = match headers::text(&parts.headers, "last-event-id").filter(|id| !id.is_empty()) {
            Some(id) => id.parse().map_err(|_| {
                ApiError::invalid(format!("the Last-Event-ID {:?} is not an event's `n`, a whole number", excerpt(id)))
            })?,
            None => after.unwrap_or(0),
        };
        let wait = wait.map(|wait| input::wait(Some(wait), Duration::ZERO)).transpose()?;
        let connection = Extension::<Arc<Connection>>::from_request_parts(parts, state).await.ok().map(|it| it.0);
        Ok(Self { caller: Caller::from_request_parts(parts, state).await?, after, wait, connection })
    }
}

/// Follows a job to its end.
#[utoipa::path(get, path = "/jobs/{id}/events", params(("id" = i64, Path), Options), responses(
    (status = 200, description = "Server-sent events, or with `wait` a page.",
        content((String = "text/event-stream"), (EventPage = "application/json"))),
    (status = 204, description = "It has ended, and the follower has had all its events."),
))]
pub(super) async fn follow_job(Path(id): Path<i64>, following: Following) -> Result<Response, ApiError> {
    let follower = following.caller.client.follow(id);
    following.answer(follower).await
}

/// Follows an instance to its end.
#[utoipa::path(get, path = "/workflows/{name}/{key}/events", params(("name" = Name, Path), ("key" = Key, Path), Options), responses(
    (status = 200, description = "Server-sent events, or with `wait` a page.",
        content((String = "text/event-stream"), (EventPage = "application/json"))),
    (status = 204, description = "It has ended, and the follower has had all its events."),
))]
pub(super) async fn follow_workflow(
    Path((Segment(name), Segment(key))): Path<(Segment, Segment)>,
    following: Following,
) -> Result<Response, ApiError> {
    let follower = following.caller.client.follow_workflow(&name, &key);
    following.answer(follower).await
}

/// Follows the counts of a batch to its end.
#[utoipa::path(get, path = "/batches/{name}/events", params(("name" = Label, Path), Options), responses(
    (status = 200, description = "Server-sent events, or with `wait` a page.",
        content((String = "text/event-stream"), (EventPage = "application/json"))),
    (status = 204, description = "It has ended, and the follower has had all its events."),
))]
pub(super) async fn follow_batch(
    Path(Segment(name)): Path<Segment>,
    following: Following,
) -> Result<Response, ApiError> {
    let follower = following.caller.client.follow_batch(&name);
    following.answer(follower).await
}

impl Following {
    async fn answer(self, follower: Follower) -> Result<Response, ApiError> {
        let mut permit = self.caller.limits.followers.enter()?;
        let mut follower = follower.after(self.after);
        let first = permit.wait(follower.next_page(false)).await??;
        let wait = self.wait;
        let is_empty = first.events.is_empty();
        let subscription = Subscription { following: self, permit, follower };
        match wait {
            Some(wait) if is_empty && !first.is_last && !wait.is_zero() => subscription.await_page(wait).await,
            Some(_) => Ok(as_json(&first)),
            // Only this keeps a browser from connecting again.
            None if is_empty && first.is_last => Ok(StatusCode::NO_CONTENT.into_response()),
            None => Ok(subscription.stream(first)),
        }
    }
}

/// A follower that counts among the server's followers, and not among its connections.
struct Subscription {
    following: Following,
    permit: Permit,
    follower: Follower,
}

impl Subscription {
    /// Gives an empty page if none comes in time.
    async fn next_page(&mut self, wait: Duration) -> Result<Arc<Page>, ApiError> {
        let page = self.permit.wait(timeout(wait, self.follower.next_page(true))).await?;
        self.following.caller.must_still(Right::Payloads)?;
        Ok(page.unwrap_or_else(|_| Ok(Arc::default()))?)
    }

    async fn await_page(mut self, wait: Duration) -> Result<Response, ApiError> {
        let connection = self.following.connection.clone();
        if let Some(connection) = &connection {
            connection.release_slot();
        }
        self.next_page(wait).await.map(|page| as_json(&page))
    }

    /// After any trouble it just ends. A browser then connects again, and hears what the trouble is if that lasts.
    fn stream(self, first: Arc<Page>) -> Response {
        if let Some(connection) = &self.following.connection {
            connection.release_slot_for_good();
        }
        let first_piece = as_text(&first);
        let rest = stream::unfold(if first.is_last { None } else { Some(self) }, |state| async move {
            let mut subscription = state?;
            let connection = subscription.following.connection.clone();
            let servers_turn = connection.as_deref().map(Connection::servers_turn);
            let page = subscription.next_page(KEEP_ALIVE).await.ok()?;
            drop(servers_turn);
            Some((as_text(&page), if page.is_last { None } else { Some(subscription) }))
        });
        let pieces = stream::iter([first_piece]).chain(rest).map(Ok::<_, Infallible>);
        // The second keeps nginx from holding events back.
        ([("content-type", "text/event-stream"), ("x-accel-buffering", "no")], Body::from_stream(pieces))
            .into_response()
    }
}

fn as_json(page: &Page) -> Response {
    axum::Json(EventPage { events: page.events.clone(), ended: page.is_last }).into_response()
}

/// A comment, if it has no events.
fn as_text(page: &Page) -> String {
    let mut text = String::new();
    for Event { n, event, data } in &page.events {
        _ = write!(text, "id: {n}\nevent: {event}\ndata: {data}\n\n");
    }
    if text.is_empty() { ":\n\n".into() } else { text }
}

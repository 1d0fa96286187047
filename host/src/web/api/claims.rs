//! For workers that are not hosts.

use std::time::Duration;

use axum::{
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    App, Done, Refusal, Reply, done,
    input::{self, Body, Name, Span},
};
use crate::{Json, RemoteClaim};

const LEASE: Span = Span(Duration::from_secs(30));
/// Under the timeouts of most proxies and clients.
const WAIT: Duration = Duration::from_secs(20);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Claim {
    /// How long the claim lasts unless it is extended: from 500ms to 1h, and 30s by default.
    lease: Option<Span>,
    /// How long to wait for a job: up to 1h, and 20s by default.
    wait: Option<Span>,
}

/// Takes the queue's next job, waiting for one if there is none.
#[utoipa::path(post, path = "/queues/{queue}/claim", params(("queue" = Name, Path)), request_body = Claim, responses(
    (status = 200, description = "A job, to be completed or failed.", body = RemoteClaim),
    (status = 204, description = "No job came in time."),
))]
pub(super) async fn claim(
    State(app): State<App>,
    Path(queue): Path<String>,
    Body(Claim { lease, wait }): Body<Claim>,
) -> Result<Response, Refusal> {
    let claim = app.client.claim(&queue, lease.unwrap_or(LEASE).0, input::wait(wait, WAIT)?);
    Ok(match app.limits.claims.wait(claim).await?? {
        Some(claim) => axum::Json(claim).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Extend {
    /// The claim's.
    token: i64,
    /// From now: from 500ms to 1h, and 30s by default.
    lease: Option<Span>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Extended {
    /// Whether the job has been asked to stop. If so, fail it.
    cancelling: bool,
}

/// Renews a claim. One that is void is a 409.
#[utoipa::path(post, path = "/jobs/{id}/extend", params(("id" = i64, Path)), request_body = Extend, responses(
    (status = 200, description = "Renewed.", body = Extended),
))]
pub(super) async fn extend(State(app): State<App>, Path(id): Path<i64>, Body(body): Body<Extend>) -> Reply<Extended> {
    Ok(Extended { cancelling: app.client.extend(id, body.token, body.lease.unwrap_or(LEASE).0).await? }.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Complete {
    /// The claim's.
    token: i64,
    #[serde(default)]
    result: Json,
}

/// Records a claimed job's result. A claim that is void is a 409.
#[utoipa::path(post, path = "/jobs/{id}/complete", params(("id" = i64, Path)), request_body = Complete, responses(
    (status = 200, description = "Recorded.", body = Done),
))]
pub(super) async fn complete(State(app): State<App>, Path(id): Path<i64>, Body(body): Body<Complete>) -> Reply<Done> {
    done(app.client.complete(id, body.token, &body.result).await?)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fail {
    /// The claim's.
    token: i64,
    error: String,
    /// With `false`, the job is dead at once. By default it is retried while it has attempts.
    retry: Option<bool>,
}

/// Records a claimed job's failed attempt. A claim that is void is a 409.
#[utoipa::path(post, path = "/jobs/{id}/fail", params(("id" = i64, Path)), request_body = Fail, responses(
    (status = 200, description = "Recorded.", body = Done),
))]
pub(super) async fn fail(State(app): State<App>, Path(id): Path<i64>, Body(body): Body<Fail>) -> Reply<Done> {
    done(app.client.fail(id, body.token, &body.error, body.retry.unwrap_or(true)).await?)
}

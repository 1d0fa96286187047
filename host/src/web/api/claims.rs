//! For workers that are not hosts.

use std::time::Duration;

use axum::{
    extract::Path,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use workrole_plugin::__private::{limits, protocol::Hold};

use super::{
    input::{self, Body},
    reply::{Done, Reply, done},
};
use crate::{
    Error, Json, RemoteClaim,
    schemas::{DurationText, Name},
    store::runs::remote::RemoteOutcome,
    web::{caller::Caller, error::ApiError},
};

const LEASE: DurationText = DurationText(Duration::from_secs(30));
/// Under the timeouts of most proxies and clients.
const WAIT: Duration = Duration::from_secs(20);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Claim {
    /// How long the claim lasts unless it is extended: from 500ms to 1h, and 30s by default.
    lease: Option<DurationText>,
    /// How long to wait for a job: up to 1h, and 20s by default.
    wait: Option<DurationText>,
}

/// Takes the queue's next job, waiting for one if there is none.
#[utoipa::path(post, path = "/queues/{queue}/claim", params(("queue" = Name, Path)), request_body = Claim, responses(
    (status = 200, description = "A job, to be completed or failed.", body = RemoteClaim),
    (status = 204, description = "No job came in time."),
))]
pub(super) async fn claim(
    caller: Caller,
    Path(queue): Path<String>,
    Body(Claim { lease, wait }): Body<Claim>,
) -> Result<Response, ApiError> {
    let claim = caller.client.claim(&queue, lease.unwrap_or(LEASE).0, input::wait(wait, WAIT)?);
    Ok(match caller.claiming(claim).await?? {
        Some(claim) => axum::Json(claim).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Claims {
    /// The most jobs to take, up to 1,000.
    count: usize,
    /// How long each claim lasts unless it is extended: from 500ms to 1h, and 30s by default.
    lease: Option<DurationText>,
    /// How long to wait for the first job: up to 1h, and 20s by default.
    wait: Option<DurationText>,
}

/// Takes several of the queue's jobs. Each is a claim of its own.
#[utoipa::path(post, path = "/queues/{queue}/claims", params(("queue" = Name, Path)), request_body = Claims, responses(
    (status = 200, description = "The jobs that were ready; none if none came in time.", body = [RemoteClaim]),
))]
pub(super) async fn claim_several(
    caller: Caller,
    Path(queue): Path<String>,
    Body(Claims { count, lease, wait }): Body<Claims>,
) -> Reply<Vec<RemoteClaim>> {
    let claims = caller.client.claim_up_to(count, &queue, lease.unwrap_or(LEASE).0, input::wait(wait, WAIT)?);
    Ok(caller.claiming(claims).await??.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Extend {
    /// The claim's.
    token: i64,
    /// From now: from 500ms to 1h, and 30s by default.
    lease: Option<DurationText>,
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
pub(super) async fn extend(caller: Caller, Path(id): Path<i64>, Body(body): Body<Extend>) -> Reply<Extended> {
    Ok(Extended { cancelling: caller.client.extend(id, body.token, body.lease.unwrap_or(LEASE).0).await? }.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Report {
    /// The claim's.
    token: i64,
    /// From 0 to 1.
    fraction: f64,
    message: Option<String>,
}

/// Shows how far a claimed job has come. It does not renew the claim.
#[utoipa::path(post, path = "/jobs/{id}/progress", params(("id" = i64, Path)), request_body = Report, responses(
    (status = 200, description = "Recorded.", body = Extended),
))]
pub(super) async fn progress(caller: Caller, Path(id): Path<i64>, Body(body): Body<Report>) -> Reply<Extended> {
    let message = body.message.unwrap_or_default();
    Ok(Extended { cancelling: caller.client.progress(id, body.token, body.fraction, &message).await? }.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Emit {
    /// The claim's.
    token: i64,
    /// Up to 1 MiB.
    #[serde(default)]
    value: Json,
}

/// Appends a value to a claimed job's stream. It does not renew the claim.
#[utoipa::path(post, path = "/jobs/{id}/emit", params(("id" = i64, Path)), request_body = Emit, responses(
    (status = 200, description = "Recorded.", body = Extended),
))]
pub(super) async fn emit(caller: Caller, Path(id): Path<i64>, Body(body): Body<Emit>) -> Reply<Extended> {
    Ok(Extended { cancelling: caller.client.emit(id, body.token, &body.value).await? }.into())
}

/// The run counts in the metrics of the host that hears of its end.
async fn end(caller: &Caller, id: i64, token: i64, ending: RemoteOutcome) -> Reply<Done> {
    if let Some((run, succeeded)) = caller.client.end_claim(id, token, ending).await?
        && let Some(host) = caller.host()
    {
        host.count_run(run.work, succeeded, run.took_ms as f64 / 1000.0);
    }
    done(())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Later {
    /// The claim's.
    token: i64,
    delay: DurationText,
    /// With `work` or `group`, no job of the queue, or of this job's group, starts for that long.
    #[schema(value_type = Option<String>, pattern = "^(work|group)$")]
    hold: Option<Hold>,
}

/// Gives a claimed job back, to run again after a delay with no attempt used.
#[utoipa::path(post, path = "/jobs/{id}/later", params(("id" = i64, Path)), request_body = Later, responses(
    (status = 200, description = "Recorded.", body = Done),
))]
pub(super) async fn later(caller: Caller, Path(id): Path<i64>, Body(body): Body<Later>) -> Reply<Done> {
    end(&caller, id, body.token, RemoteOutcome::Later(limits::millis(body.delay.0), body.hold)).await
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
pub(super) async fn complete(caller: Caller, Path(id): Path<i64>, Body(body): Body<Complete>) -> Reply<Done> {
    limits::json("result", body.result.as_str()).map_err(Error::invalid)?;
    end(&caller, id, body.token, RemoteOutcome::Done(body.result.0)).await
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
pub(super) async fn fail(caller: Caller, Path(id): Path<i64>, Body(body): Body<Fail>) -> Reply<Done> {
    let failure = RemoteOutcome::Failed { error: limits::storable(&body.error), retry: body.retry.unwrap_or(true) };
    end(&caller, id, body.token, failure).await
}

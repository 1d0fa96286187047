use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use axum::{
    extract::Path,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    input::{self, Body, Trace},
    reply::{Stored, warn_of_queue},
};
use crate::{
    Call, ErrorKind, Json, NewJob,
    commands::with_meta,
    schemas::{DurationText, Label, Name},
    web::{caller::Caller, error::ApiError},
};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewCall {
    #[schema(value_type = Name)]
    queue: String,
    #[serde(default)]
    payload: Json,
    /// How long the reply is wanted: a minute by default and an hour at most, or a week by default if detached.
    timeout: Option<DurationText>,
    /// Orders the request within its queue: higher runs first.
    priority: Option<i32>,
    /// How often the work may fail before its error is the reply.
    #[schema(value_type = Option<u32>, minimum = 1, default = 1)]
    attempts: Option<NonZeroU32>,
    /// Whose request it is. Groups take turns.
    #[schema(value_type = Option<Label>)]
    group: Option<String>,
    /// Strings beside the payload, as a job has them.
    meta: Option<BTreeMap<String, String>>,
    /// Answers at once with an id, by which the reply is collected later.
    detach: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Answer {
    result: Json,
}

fn answered(result: Json) -> Response {
    axum::Json(Answer { result }).into_response()
}

fn pending(id: i64, warning: Option<String>) -> Response {
    (StatusCode::ACCEPTED, axum::Json(Stored { id, created: true, warning })).into_response()
}

/// Sends a request to a queue and waits for its reply.
///
/// The work's error is a 422, and no reply in time a 504. Hanging up withdraws the request.
#[utoipa::path(post, path = "/calls", request_body = NewCall, responses(
    (status = 200, description = "The reply.", body = Answer),
    (status = 202, description = "Detached.", body = Stored),
))]
pub(super) async fn call(caller: Caller, trace: Trace, Body(new): Body<NewCall>) -> Result<Response, ApiError> {
    let mut job = NewJob::new(&new.queue, &new.payload).priority(new.priority.unwrap_or(0));
    if let Some(group) = new.group {
        job = job.group(group);
    }
    let job = with_meta(job, trace.added_to(new.meta));
    let mut call = Call::new(job).attempts(new.attempts.map_or(1, NonZeroU32::get));
    if new.detach != Some(true) {
        let call = call.timeout(input::wait(new.timeout, TIMEOUT)?);
        return Ok(answered(caller.limits.calls.wait(caller.client.call_with(call)).await??));
    }
    if let Some(timeout) = new.timeout {
        call = call.timeout(timeout.0);
    }
    let sender = caller.clone();
    let send = async move {
        let id = sender.client.call_detached(call).await?;
        Ok(pending(id, warn_of_queue(&sender, &new.queue).await))
    };
    caller.limits.writes.run(send).await?
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Collect {
    /// How long to wait for the reply, up to an hour. The default is not at all.
    wait: Option<DurationText>,
}

/// Takes a detached call's reply, which can be done once.
#[utoipa::path(post, path = "/calls/{id}/collect", params(("id" = i64, Path)), request_body = Collect, responses(
    (status = 200, description = "The reply.", body = Answer),
    (status = 202, description = "No reply yet.", body = Stored),
))]
pub(super) async fn collect(
    caller: Caller,
    Path(id): Path<i64>,
    Body(Collect { wait }): Body<Collect>,
) -> Result<Response, ApiError> {
    match caller.limits.calls.wait(caller.client.collect(id, input::wait(wait, Duration::ZERO)?)).await? {
        Err(error) if error.kind() == ErrorKind::Timeout => Ok(pending(id, None)),
        reply => Ok(answered(reply?)),
    }
}

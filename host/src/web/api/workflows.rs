use axum::{
    extract::{Path, Query},
    http::StatusCode,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    actions::{self, InstanceWithActions},
    input::{self, Body, Segment, Trace},
    reply::{Created, Reply, Stored, Warned, Why, warned},
};
use crate::{
    Client, Enqueued, Instance, InstanceFilter, InstanceState, Json,
    client::Changed,
    commands::{Answer, StartWorkflow},
    schemas::{DurationText, Key, Name},
    store::workflows::ExpectedInstance,
    web::caller::Caller,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    #[param(value_type = Option<Name>)]
    name: Option<String>,
    state: Option<InstanceState>,
    /// Only unfinished instances that have not moved for this long.
    stalled: Option<DurationText>,
    /// Text in the key, in any letter case.
    search: Option<String>,
    /// Takes `search` as all of the key.
    exact: Option<bool>,
    /// Leaves inputs and results out, and gives errors in short.
    brief: Option<bool>,
    /// The last id of the page before.
    before: Option<i64>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    limit: Option<usize>,
}

/// Lists instances, the newest first.
#[utoipa::path(get, path = "/workflows", params(Listing), responses(
    (status = 200, description = "A page.", body = [Instance]),
))]
pub(super) async fn list_workflows(caller: Caller, Query(listing): Query<Listing>) -> Reply<Vec<Instance>> {
    let Listing { name, state, stalled, search, exact, brief, before, limit } = listing;
    let filter = InstanceFilter {
        name,
        state,
        stalled: stalled.map(|span| span.0),
        search,
        is_exact: exact == Some(true),
        is_brief: brief == Some(true),
        before,
        most_bytes: Some(input::PAGE_BYTES),
    };
    Ok(caller.client.workflows(&filter, input::page(limit)?).await?.into())
}

/// Starts an instance. If there is one with this key, even a finished one, it gives that one's id.
#[utoipa::path(post, path = "/workflows", request_body = StartWorkflow, responses(
    (status = 201, description = "Stored.", body = Stored),
))]
pub(super) async fn start_workflow(
    caller: Caller,
    trace: Trace,
    Body(mut start): Body<StartWorkflow>,
) -> Created<Stored> {
    start.meta = trace.added_to(start.meta);
    let Answer { value: Enqueued { id, created, .. }, warning } = caller.client.run_start_workflow(start).await?;
    Ok((StatusCode::CREATED, Stored { id, created, warning }.into()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct Which {
    /// The workflow.
    #[param(value_type = Name)]
    name: String,
    /// The instance's business key, percent-encoded. Put `%7F` before a key that is `.` or `..`.
    #[param(value_type = Key)]
    key: Segment,
}

/// One instance, with its history.
#[utoipa::path(get, path = "/workflows/{name}/{key}", params(Which), responses(
    (status = 200, description = "The instance.", body = InstanceWithActions),
))]
pub(super) async fn show_workflow(caller: Caller, Path(which): Path<Which>) -> Reply<InstanceWithActions> {
    let instance = caller.client.workflow(&which.name, &which.key.0).await?;
    Ok(actions::for_instance(&caller, instance).await?.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Signal {
    #[schema(value_type = Name)]
    signal: String,
    #[serde(default)]
    data: Json,
    /// How long to wait for the instance to look at it, so as to warn of what goes wrong: 2s by default, and at most.
    wait: Option<DurationText>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Signalled {
    /// Set if no wait has taken it.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    /// Set if that is only because the instance has yet to run, as while it is paused.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pending: bool,
}

/// Sends a signal. It is kept until a wait for that name takes it.
///
/// The warning says that nothing waits for that name, that the signal is too late, or that its data was rejected.
#[utoipa::path(post, path = "/workflows/{name}/{key}/signal", params(Which), request_body = Signal, responses(
    (status = 200, description = "Stored.", body = Signalled),
))]
pub(super) async fn signal(caller: Caller, Path(which): Path<Which>, Body(body): Body<Signal>) -> Reply<Signalled> {
    let wait = input::wait(body.wait, Client::SIGNAL_WAIT)?.min(Client::SIGNAL_WAIT);
    let untaken = caller.client.signal_and_watch(&which.name, &which.key.0, &body.signal, &body.data, wait).await?;
    let pending = untaken.as_ref().is_some_and(|it| it.is_pending);
    Ok(Signalled { warning: untaken.map(|it| it.warning), pending }.into())
}

/// Why the instance is not moving, in a sentence.
#[utoipa::path(get, path = "/workflows/{name}/{key}/why", params(Which), responses(
    (status = 200, description = "The reason.", body = Why),
))]
pub(super) async fn why_workflow(caller: Caller, Path(which): Path<Which>) -> Reply<Why> {
    Ok(Why { why: caller.client.why_workflow_given(&which.name, &which.key.0, caller.degraded()).await? }.into())
}

/// Cancels an instance. Its compensations run first.
#[utoipa::path(post, path = "/workflows/{name}/{key}/cancel", params(Which), request_body = ExpectedInstance, responses(
    (status = 200, description = "Cancelled, or on its way to be.", body = Warned),
))]
pub(super) async fn cancel_workflow(
    caller: Caller,
    Path(which): Path<Which>,
    Body(expected): Body<ExpectedInstance>,
) -> Reply<Warned> {
    warned(caller.client.cancel_workflow_if(&which.name, &which.key.0, expected).await?)
}

/// Runs a failed or timed-out instance again from the step that ended it, or has a parked one try again.
#[utoipa::path(post, path = "/workflows/{name}/{key}/retry", params(Which), request_body = ExpectedInstance, responses(
    (status = 200, description = "Running.", body = Warned),
))]
pub(super) async fn retry_workflow(
    caller: Caller,
    Path(which): Path<Which>,
    Body(expected): Body<ExpectedInstance>,
) -> Reply<Warned> {
    warned(caller.client.retry_workflow_if(&which.name, &which.key.0, expected).await?)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fork {
    /// The first step to run again, as the history names it.
    from: String,
    /// The new instance's key.
    #[serde(rename = "as")]
    #[schema(value_type = Key)]
    new_key: String,
}

/// Starts a new instance with this one's input, and with its steps before `from`. This one is untouched.
#[utoipa::path(post, path = "/workflows/{name}/{key}/fork", params(Which), request_body = Fork, responses(
    (status = 201, description = "Stored.", body = Stored),
))]
pub(super) async fn fork_workflow(caller: Caller, Path(which): Path<Which>, Body(fork): Body<Fork>) -> Created<Stored> {
    let id = caller.client.fork_workflow(&which.name, &which.key.0, &fork.from, &fork.new_key).await?;
    Ok((StatusCode::CREATED, Stored { id, created: true, warning: None }.into()))
}

/// Erases an instance that has ended, with its history and its jobs.
#[utoipa::path(post, path = "/workflows/{name}/{key}/delete", params(Which), request_body = ExpectedInstance, responses(
    (status = 200, description = "Erased, with this many jobs.", body = Changed),
))]
pub(super) async fn delete_workflow(
    caller: Caller,
    Path(which): Path<Which>,
    Body(expected): Body<ExpectedInstance>,
) -> Reply<Changed> {
    Ok(Changed { count: caller.client.delete_workflow_if(&which.name, &which.key.0, expected).await?, warning: None }
        .into())
}

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    App, Done, Reply, done,
    input::{Body, Name},
};
use crate::Status;

/// Queues, works and hosts.
#[utoipa::path(get, path = "/status", responses((status = 200, description = "The store now.", body = Status)))]
pub(super) async fn status(State(app): State<App>) -> Reply<Status> {
    Ok(app.client.status().await?.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pause {
    /// One work. Without it, everything.
    #[schema(value_type = Option<Name>)]
    work: Option<String>,
}

#[derive(serde::Serialize, ToSchema)]
pub(super) struct Paused {
    /// Set if no host has ever had a work of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

/// Stops every host from starting a work, or any, until it is resumed.
#[utoipa::path(post, path = "/pause", request_body = Pause, responses(
    (status = 200, description = "Paused.", body = Paused),
))]
pub(super) async fn pause(State(app): State<App>, Body(Pause { work }): Body<Pause>) -> Reply<Paused> {
    app.client.pause(work.as_deref()).await?;
    let warning = match work {
        Some(work) => super::warning(&app, &work).await,
        None => None,
    };
    Ok(Paused { warning }.into())
}

/// Lifts a pause. That of everything and those of single works are lifted apart.
#[utoipa::path(post, path = "/resume", request_body = Pause, responses(
    (status = 200, description = "Resumed.", body = Done),
))]
pub(super) async fn resume(State(app): State<App>, Body(Pause { work }): Body<Pause>) -> Reply<Done> {
    done(app.client.resume(work.as_deref()).await?)
}

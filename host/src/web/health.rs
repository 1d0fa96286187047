//! `/healthz` and `/readyz`. Neither asks the store, so both answer while it does not.

use axum::{Json, extract::State, http::StatusCode};
use serde::Serialize;
use utoipa::ToSchema;

use super::{app::App, error::ApiError};
use crate::HostState;

/// How this host is.
#[derive(Serialize, ToSchema)]
pub(super) struct Health {
    state: HostState,
    /// False if the host has ended, or the watchdog does not see its loop turn.
    alive: bool,
    /// Why the store cannot be reached, while it cannot.
    degraded: Option<String>,
    /// What slows the host down.
    warnings: Vec<String>,
    /// Why the answer is no.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ApiError>,
}

type Answer = (StatusCode, Json<Health>);

fn answer(app: &App, objection: fn(&crate::Health) -> Option<String>) -> Answer {
    let health = app.host.health();
    let why_not = if health.alive {
        objection(&health)
    } else {
        Some(format!("the host is {}, and its loop does not turn", health.state))
    };
    let crate::Health { state, alive, degraded, warnings, .. } = health;
    let status = if why_not.is_none() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(Health { state, alive, degraded, warnings, error: why_not.map(ApiError::busy) }))
}

const LOADING: Health =
    Health { state: HostState::Starting, alive: true, degraded: None, warnings: Vec::new(), error: None };

/// A restart would not bring a store back, and would undo an upgrade of it. The host gives up by itself on a store
/// that stays away, and on a plugin that hangs.
pub(super) fn alive_while_loading() -> Answer {
    (StatusCode::OK, Json(LOADING))
}

pub(super) fn unready_while_loading() -> Answer {
    let error = Some(ApiError::busy("the host is starting: it opens its store and loads its plugins"));
    (StatusCode::SERVICE_UNAVAILABLE, Json(Health { error, ..LOADING }))
}

/// Whether the host is alive, as its watchdog sees it.
#[utoipa::path(get, path = "/healthz", responses(
    (status = 200, description = "Alive.", body = Health),
    (status = 503, description = "Hung or ended.", body = Health),
))]
pub(super) async fn alive(State(app): State<App>) -> Answer {
    answer(&app, |_| None)
}

/// Whether the host has started with its plugins, is not stopping, and reaches its store.
#[utoipa::path(get, path = "/readyz", responses(
    (status = 200, description = "Running or paused.", body = Health),
    (status = 503, description = "Not ready.", body = Health),
))]
pub(super) async fn ready(State(app): State<App>) -> Answer {
    // A paused host is ready, or a load balancer would cut off the way to resume it.
    answer(&app, |health| match health.state {
        HostState::Running | HostState::Paused => health.degraded.clone().or(health.missing.clone()),
        state => Some(format!("the host is {state}")),
    })
}

//! `/healthz` and `/readyz`. Neither asks the store, so both answer while it does not.

use axum::{Json, extract::State, http::StatusCode};
use serde::Serialize;
use utoipa::ToSchema;

use super::{App, error::Refusal};
use crate::HostState;

/// How this host is.
#[derive(Serialize, ToSchema)]
pub(super) struct Health {
    state: HostState,
    /// Whether the watchdog sees the host's loop turn.
    alive: bool,
    /// Why the store cannot be reached, while it cannot.
    degraded: Option<String>,
    /// What slows the host down.
    warnings: Vec<String>,
    /// Why the answer is no.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Refusal>,
}

type Answer = (StatusCode, Json<Health>);

fn answer(app: &App, objection: fn(&Health) -> Option<String>) -> Answer {
    let crate::Health { state, alive, degraded, warnings, .. } = app.host.health();
    let mut health = Health { state, alive, degraded, warnings, error: None };
    let why_not =
        if alive { objection(&health) } else { Some(format!("the host is {state}, and its loop does not turn")) };
    health.error = why_not.map(Refusal::busy);
    (if health.error.is_none() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

/// The answer of both routes until there is a host, and a watchdog to vouch for it.
pub(super) fn loading() -> Answer {
    let error = Some(Refusal::busy("the host is opening its store and loading its plugins"));
    let health = Health { state: HostState::Starting, alive: false, degraded: None, warnings: Vec::new(), error };
    (StatusCode::SERVICE_UNAVAILABLE, Json(health))
}

/// Whether the host is alive, as its watchdog sees it.
#[utoipa::path(get, path = "/healthz", responses(
    (status = 200, description = "Alive.", body = Health),
    (status = 503, description = "Hung or ended.", body = Health),
))]
pub(super) async fn alive(State(app): State<App>) -> Answer {
    answer(&app, |_| None)
}

/// Whether the host has started, is not stopping, and reaches its store.
#[utoipa::path(get, path = "/readyz", responses(
    (status = 200, description = "Running or paused.", body = Health),
    (status = 503, description = "Not ready.", body = Health),
))]
pub(super) async fn ready(State(app): State<App>) -> Answer {
    // A paused host is ready, or a load balancer would cut off the way to resume it.
    answer(&app, |health| match health.state {
        HostState::Running | HostState::Paused => health.degraded.clone(),
        state => Some(format!("the host is {state}")),
    })
}

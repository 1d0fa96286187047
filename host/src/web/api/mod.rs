//! The routes under `/api/v1`. Each is a few lines around a method of `Client`.

mod batches;
mod calls;
mod claims;
mod events;
pub(super) mod input;
mod jobs;
mod offers;
mod operating;
mod schedules;
pub(super) mod sealing;
mod status;
pub(super) mod testing;
mod workflows;

use std::sync::Arc;

use axum::middleware;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    error::Refusal,
    guard::Caller,
    limits::{self, Limits},
};
pub(super) use jobs::store_job;

type Reply<T> = Result<axum::Json<T>, Refusal>;
type Created<T> = Result<(axum::http::StatusCode, axum::Json<T>), Refusal>;

/// An empty object, which leaves room for fields to come.
#[derive(serde::Serialize, utoipa::ToSchema)]
struct Done {}

fn done((): ()) -> Reply<Done> {
    Ok(axum::Json(Done {}))
}

/// Something that has been done.
#[derive(serde::Serialize, utoipa::ToSchema)]
struct Warned {
    /// Set if it has done nothing, or less than it seems to.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

fn warned(warning: Option<String>) -> Reply<Warned> {
    Ok(axum::Json(Warned { warning }))
}

#[derive(serde::Serialize, utoipa::ToSchema)]
struct Why {
    why: String,
}

/// Something that has been stored.
#[derive(serde::Serialize, utoipa::ToSchema)]
struct Stored {
    /// The new job or instance, or the one that already had the key.
    id: i64,
    /// False if the key was taken.
    created: bool,
    /// Set if no host has ever had a work of this name, or it takes no jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

/// It is asked for after the write, which must not look failed just because this did.
async fn warning(app: &Caller, queue: &str) -> Option<String> {
    app.client.unfit_queue(queue).await.ok().flatten()
}

async fn unknown(app: &Caller, work: &str) -> Option<String> {
    app.client.unknown_work(work).await.ok().flatten()
}

pub(super) fn routes(places: &Arc<Limits>) -> OpenApiRouter {
    let routes = OpenApiRouter::new()
        .routes(routes!(status::status))
        .routes(routes!(status::samples))
        .routes(routes!(status::groups))
        .routes(routes!(operating::audit))
        .routes(routes!(status::pause))
        .routes(routes!(status::resume))
        .routes(routes!(status::list_limits, status::set_limit))
        .routes(routes!(batches::list_batches))
        .routes(routes!(batches::show_batch))
        .routes(routes!(batches::close_batch))
        .routes(routes!(batches::cancel_batch))
        .routes(routes!(schedules::list_schedules, schedules::set_schedule))
        .routes(routes!(schedules::remove_schedule))
        .routes(routes!(jobs::list_jobs, jobs::enqueue))
        .routes(routes!(jobs::enqueue_batch))
        .routes(routes!(jobs::retry_jobs))
        .routes(routes!(jobs::cancel_jobs))
        .routes(routes!(jobs::show_job))
        .routes(routes!(jobs::why))
        .routes(routes!(jobs::log))
        .routes(routes!(jobs::count_jobs))
        .routes(routes!(jobs::delete_job))
        .routes(routes!(jobs::delete_jobs))
        .routes(routes!(jobs::retry_job))
        .routes(routes!(jobs::cancel_job))
        .routes(routes!(claims::progress))
        .routes(routes!(claims::emit))
        .routes(routes!(claims::later))
        .routes(routes!(claims::extend))
        .routes(routes!(claims::complete))
        .routes(routes!(claims::fail))
        .routes(routes!(workflows::list_workflows, workflows::start_workflow))
        .routes(routes!(workflows::show_workflow))
        .routes(routes!(workflows::signal))
        .routes(routes!(workflows::why_workflow))
        .routes(routes!(workflows::delete_workflow))
        .routes(routes!(workflows::cancel_workflow))
        .routes(routes!(workflows::retry_workflow))
        .routes(routes!(workflows::fork_workflow))
        .route_layer(middleware::from_fn_with_state(places.clone(), limits::in_turn))
        // These wait, so they take places of their own.
        .routes(routes!(calls::call))
        .routes(routes!(calls::collect))
        .routes(routes!(claims::claim))
        .routes(routes!(claims::claim_several))
        .routes(routes!(events::follow_job))
        .routes(routes!(events::follow_workflow))
        .routes(routes!(events::follow_batch))
        .routes(routes!(operating::reload))
        .routes(routes!(operating::end_session))
        .routes(routes!(operating::session));
    OpenApiRouter::new().nest("/api/v1", routes)
}

/// What has been stored.
#[derive(serde::Serialize, utoipa::ToSchema)]
struct WithWarning<T> {
    #[serde(flatten)]
    stored: T,
    /// Set if no host has ever had the work that it names, or that takes no jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

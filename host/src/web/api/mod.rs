//! The routes under `/api/v1`. Each is a few lines around a method of `Client`.

mod actions;
mod batches;
mod calls;
mod claims;
mod events;
mod input;
mod jobs;
mod limits;
mod operating;
mod pauses;
mod reply;
mod schedules;
pub(super) mod sealing;
mod status;
pub(super) mod testing;
mod workflows;

use std::sync::Arc;

use axum::middleware;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::limits::{Limits, in_turn};
pub(super) use jobs::store_job;

pub(super) fn routes(limiters: &Arc<Limits>) -> OpenApiRouter {
    let routes = OpenApiRouter::new()
        .routes(routes!(status::status))
        .routes(routes!(status::samples))
        .routes(routes!(status::groups))
        .routes(routes!(operating::audit))
        .routes(routes!(pauses::pause))
        .routes(routes!(pauses::resume))
        .routes(routes!(limits::list_limits, limits::set_limit))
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
        .route_layer(middleware::from_fn_with_state(limiters.clone(), in_turn))
        // These wait, so they have limits of their own.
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

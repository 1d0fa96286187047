//! The answers that several routes give.

use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::web::{caller::Caller, error::ApiError};

pub(super) type Reply<T> = Result<axum::Json<T>, ApiError>;
pub(super) type Created<T> = Result<(StatusCode, axum::Json<T>), ApiError>;

/// An empty object, which leaves room for fields to come.
#[derive(Serialize, ToSchema)]
pub(super) struct Done {}

pub(super) fn done((): ()) -> Reply<Done> {
    Ok(axum::Json(Done {}))
}

/// Something that has been done.
#[derive(Serialize, ToSchema)]
pub(super) struct Warned {
    /// Set if it has done nothing, or less than it seems to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

pub(super) fn warned(warning: Option<String>) -> Reply<Warned> {
    Ok(axum::Json(Warned { warning }))
}

pub(super) fn warned_unless(is_as_asked: bool, warning: &str) -> Reply<Warned> {
    warned(if is_as_asked { None } else { Some(warning.into()) })
}

#[derive(Serialize, ToSchema)]
pub(super) struct Why {
    pub why: String,
}

/// Something that has been stored.
#[derive(Serialize, ToSchema)]
pub(super) struct Stored {
    /// The new job or instance, or the one that already had the key.
    pub id: i64,
    /// False if the key was taken.
    pub created: bool,
    /// Set if no host has ever had a work of this name, or it takes no jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// It is asked for after the write, which must not look failed just because this did.
pub(super) async fn warn_of_queue(caller: &Caller, queue: &str) -> Option<String> {
    caller.client.unfit_queue(queue).await.ok().flatten()
}

pub(super) async fn warn_of_work(caller: &Caller, work: &str) -> Option<String> {
    caller.client.unknown_work(work).await.ok().flatten()
}

/// What has been stored.
#[derive(Serialize, ToSchema)]
pub(super) struct WithWarning<T> {
    #[serde(flatten)]
    pub stored: T,
    /// Set if no host has ever had the work that it names, or that takes no jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    input::Body,
    reply::{Reply, Warned, warn_of_work, warned},
};
use crate::{
    schemas::{Label, Name},
    web::{caller::Caller, error::ApiError},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pause {
    /// One work. Without it, everything.
    #[serde(default, deserialize_with = "super::input::not_null")]
    #[schema(value_type = Name, required = false)]
    work: Option<String>,
    /// Only this group of the work's jobs.
    #[serde(default, deserialize_with = "super::input::not_null")]
    #[schema(value_type = Label, required = false)]
    group: Option<String>,
}

const GROUP_NEEDS_WORK: &str = "a group is paused within a work; give `work` too";

/// Stops every host from starting a work, or any, until it is resumed.
#[utoipa::path(post, path = "/pause", request_body = Pause, responses(
    (status = 200, description = "Paused.", body = Warned),
))]
pub(super) async fn pause(caller: Caller, Body(pause): Body<Pause>) -> Reply<Warned> {
    let warning = match (pause.work.as_deref(), &pause.group) {
        (None, Some(_)) => return Err(ApiError::invalid(GROUP_NEEDS_WORK)),
        (Some(work), Some(group)) => {
            let has_changed = caller.client.pause_group(work, group).await?;
            if has_changed { None } else { Some("the group was paused already".into()) }
        }
        (work, None) => caller.client.set_paused(work, true).await?.warning,
    };
    match &pause.work {
        Some(work) if warning.is_none() => warned(warn_of_work(&caller, work).await),
        _ => warned(warning),
    }
}

/// Lifts a pause. That of everything and those of single works are lifted apart.
#[utoipa::path(post, path = "/resume", request_body = Pause, responses(
    (status = 200, description = "Resumed.", body = Warned),
))]
pub(super) async fn resume(caller: Caller, Body(pause): Body<Pause>) -> Reply<Warned> {
    match (pause.work.as_deref(), &pause.group) {
        (None, Some(_)) => Err(ApiError::invalid(GROUP_NEEDS_WORK)),
        (Some(work), Some(group)) => {
            if !caller.client.resume_group(work, group).await? {
                return warned(Some("the group was not paused or held".into()));
            }
            warned(caller.client.pause_over(work).await)
        }
        (work, None) => warned(caller.client.set_paused(work, false).await?.warning),
    }
}

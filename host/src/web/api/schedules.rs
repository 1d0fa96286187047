use axum::extract::{Path, Query};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    input::{self, Body, Segment},
    reply::{Done, Reply, WithWarning, done, warn_of_work},
};
use crate::{
    Json, NewSchedule, ScheduleStatus,
    schemas::{Label, Name},
    web::{caller::Caller, error::ApiError},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    /// Text in the name, the queue or the group, in any letter case.
    search: Option<String>,
    /// Takes `search` as all of the name.
    exact: Option<bool>,
    /// The last name of the page before.
    #[param(value_type = Option<Label>)]
    after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    limit: Option<usize>,
}

/// Lists schedules by name, those of works too.
#[utoipa::path(get, path = "/schedules", params(Listing), responses(
    (status = 200, description = "A page.", body = [ScheduleStatus]),
))]
pub(super) async fn list_schedules(caller: Caller, Query(listing): Query<Listing>) -> Reply<Vec<ScheduleStatus>> {
    let Listing { search, exact, after, limit } = listing;
    let is_exact = exact == Some(true);
    let limit = input::page(limit)?;
    Ok(caller.client.find_schedules(search.as_deref(), is_exact, after.as_deref(), limit).await?.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SetSchedule {
    #[schema(value_type = Label)]
    name: String,
    /// A cron expression or an interval.
    #[schema(examples("30 2 * * *", "10m"))]
    when: String,
    /// The time zone of a cron expression. The default is UTC.
    #[schema(examples("Europe/Berlin"))]
    timezone: Option<String>,
    /// The queue that gets a job at each tick.
    #[schema(value_type = Option<Name>)]
    queue: Option<String>,
    /// Or the workflow that gets an instance.
    #[schema(value_type = Option<Name>)]
    workflow: Option<String>,
    /// The group of its jobs.
    #[schema(value_type = Option<Label>)]
    group: Option<String>,
    /// Up to 64 KiB.
    #[serde(default)]
    payload: Json,
    /// Whether this is meant as a change, or as a new schedule. If the store says otherwise, that is a 409.
    exists: Option<bool>,
    /// The `version` that this is a change of. If the schedule has another by now, that is a 409.
    version: Option<String>,
}

/// Creates or changes a schedule. Its next tick stays as long as its times do.
#[utoipa::path(post, path = "/schedules", request_body = SetSchedule, responses(
    (status = 200, description = "Stored.", body = WithWarning<ScheduleStatus>),
))]
pub(super) async fn set_schedule(caller: Caller, Body(body): Body<SetSchedule>) -> Reply<WithWarning<ScheduleStatus>> {
    let SetSchedule { name, when, timezone, queue, workflow, group, payload, exists, version } = body;
    let (new, target) = match (queue, workflow) {
        (Some(queue), None) => (NewSchedule::queue(&name, &when, &queue, &payload), queue),
        (None, Some(workflow)) => (NewSchedule::workflow(&name, &when, &workflow, &payload), workflow),
        _ => return Err(ApiError::invalid("a schedule has a `queue` or a `workflow`; give one")),
    };
    let mut new = NewSchedule { timezone, exists, version, ..new };
    if let Some(group) = group {
        new = new.group(group);
    }
    let stored = caller.client.set_schedule(new).await?;
    Ok(WithWarning { stored, warning: warn_of_work(&caller, &target).await }.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectedSchedule {
    /// The `version` that this is meant for. A schedule that has another by now is left alone, which is a 409.
    version: Option<String>,
}

/// Removes a schedule that was made at run time. Its jobs stay.
#[utoipa::path(post, path = "/schedules/{name}/remove", params(("name" = Label, Path)), request_body = ExpectedSchedule, responses(
    (status = 200, description = "Removed.", body = Done),
))]
pub(super) async fn remove_schedule(
    caller: Caller,
    Path(Segment(name)): Path<Segment>,
    Body(expected): Body<ExpectedSchedule>,
) -> Reply<Done> {
    done(caller.client.remove_schedule_if(&name, expected.version).await?)
}

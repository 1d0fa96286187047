use axum::extract::Query;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    input::{self, Body},
    reply::Reply,
};
use crate::{
    Limit, NewLimit,
    schemas::{Label, Name},
    web::caller::Caller,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    #[param(value_type = Option<Name>)]
    work: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    limit: Option<usize>,
}

/// Lists the limits, and the pauses of groups, that the store keeps.
#[utoipa::path(get, path = "/limits", params(Listing), responses((status = 200, description = "A page.", body = [Limit])))]
pub(super) async fn list_limits(caller: Caller, Query(listing): Query<Listing>) -> Reply<Vec<Limit>> {
    Ok(caller.client.limits(listing.work.as_deref(), input::page(listing.limit)?).await?.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SetLimit {
    #[schema(value_type = Name)]
    work: String,
    /// Only this group of the work's jobs.
    #[serde(default, deserialize_with = "input::not_null")]
    #[schema(value_type = Label, required = false)]
    group: Option<String>,
    /// The most runs at once.
    #[schema(minimum = 1)]
    concurrency: Option<u32>,
    /// The most starts in a period.
    #[schema(examples("100/min"))]
    rate: Option<String>,
    /// First removes both, so that the configuration holds again.
    clear: Option<bool>,
}

/// Sets a limit over all hosts, which beats the configuration. What it does not name stays.
#[utoipa::path(post, path = "/limits", request_body = SetLimit, responses(
    (status = 200, description = "What now holds.", body = Limit),
))]
pub(super) async fn set_limit(caller: Caller, Body(body): Body<SetLimit>) -> Reply<Limit> {
    let SetLimit { work, group, concurrency, rate, clear } = body;
    Ok(caller.client.limit(NewLimit { work, group, concurrency, rate, clears: clear == Some(true) }).await?.into())
}

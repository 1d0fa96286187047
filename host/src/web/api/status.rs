use axum::extract::{Path, Query};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{input, reply::Reply};
use crate::{
    Groups, Status, Time,
    schemas::Name,
    store::views::samples::{self, Figures, Measured, SPANS},
    web::{caller::Caller, error::ApiError},
};

/// Queues, works and hosts.
#[utoipa::path(get, path = "/status", responses((status = 200, description = "The store now.", body = Status)))]
pub(super) async fn status(caller: Caller) -> Reply<Status> {
    Ok(Status { degraded: caller.degraded(), ..caller.client.status().await? }.into())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct SamplesQuery {
    /// `15m` in steps of two seconds, which is the default; `1d` in steps of ten minutes; or `7d` in steps of an hour.
    #[param(pattern = "^(15m|1d|7d)$")]
    span: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Sample {
    /// When it was taken.
    at: Time,
    #[serde(flatten)]
    #[schema(inline)]
    figures: Figures,
    measured: Measured,
}

impl From<samples::Sample> for Sample {
    fn from(samples::Sample { taken_at, figures, measured }: samples::Sample) -> Self {
        Self { at: Time(taken_at), figures, measured }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Recent {
    /// Oldest first. A step in which no host has run has none.
    samples: Vec<Sample>,
    /// The last five seconds or so, unless no host has measured them.
    latest: Option<Sample>,
}

/// The store's totals in the past.
#[utoipa::path(get, path = "/samples", params(SamplesQuery), responses((status = 200, description = "The samples.", body = Recent)))]
pub(super) async fn samples(caller: Caller, Query(SamplesQuery { span }): Query<SamplesQuery>) -> Reply<Recent> {
    let place = ["15m", "1d", "7d"].iter().position(|known| *known == span.as_deref().unwrap_or("15m"));
    let span = SPANS[place.ok_or_else(|| ApiError::invalid("the span is not one of 15m, 1d and 7d"))?];
    let (samples, latest) =
        caller.client.store.read(move |tx| Ok((samples::list(tx, span)?, samples::latest(tx)?))).await?;
    Ok(Recent { samples: samples.into_iter().map(Sample::from).collect(), latest: latest.map(Sample::from) }.into())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct WhichGroups {
    /// Text in the name, in any letter case. The group that has it as its name comes first.
    search: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    limit: Option<usize>,
}

/// A queue's largest groups, and those that are held.
#[utoipa::path(get, path = "/queues/{queue}/groups", params(("queue" = Name, Path), WhichGroups), responses(
    (status = 200, description = "The groups.", body = Groups),
))]
pub(super) async fn groups(
    caller: Caller,
    Path(queue): Path<String>,
    Query(WhichGroups { search, limit }): Query<WhichGroups>,
) -> Reply<Groups> {
    Ok(caller.client.find_groups(&queue, search.as_deref(), input::page(limit)?).await?.into())
}

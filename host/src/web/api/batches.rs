use axum::extract::{Path, Query};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    input::{self, Body, NoBody, Segment, Trace},
    reply::{Reply, WithWarning},
};
use crate::{
    Batch, BatchState,
    commands::{Answer, CloseBatch},
    schemas::Label,
    web::caller::Caller,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    state: Option<BatchState>,
    /// Text in the name, in any letter case.
    search: Option<String>,
    /// Takes `search` as all of the name.
    exact: Option<bool>,
    /// The last name of the page before.
    before: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    limit: Option<usize>,
}

/// Lists batches, the newest first.
#[utoipa::path(get, path = "/batches", params(Listing), responses((status = 200, description = "A page.", body = [Batch])))]
pub(super) async fn list_batches(caller: Caller, Query(listing): Query<Listing>) -> Reply<Vec<Batch>> {
    let Listing { state, search, exact, before, limit } = listing;
    let is_exact = exact == Some(true);
    let limit = input::page(limit)?;
    Ok(caller.client.find_batches(state, search.as_deref(), is_exact, before.as_deref(), limit).await?.into())
}

/// One batch, with its counts.
#[utoipa::path(get, path = "/batches/{name}", params(("name" = Label, Path)), responses(
    (status = 200, description = "The batch.", body = Batch),
))]
pub(super) async fn show_batch(caller: Caller, Path(Segment(name)): Path<Segment>) -> Reply<Batch> {
    Ok(caller.client.batch(&name).await?.into())
}

/// Lets no more jobs in from outside. A batch that has no jobs ends at once.
#[utoipa::path(post, path = "/batches/{name}/close", params(("name" = Label, Path)), request_body = CloseBatch, responses(
    (status = 200, description = "Closed, or ended.", body = WithWarning<Batch>),
))]
pub(super) async fn close_batch(
    caller: Caller,
    Path(Segment(name)): Path<Segment>,
    trace: Trace,
    Body(close): Body<CloseBatch>,
) -> Reply<WithWarning<Batch>> {
    let close = CloseBatch { meta: trace.added_to(None), ..close };
    let Answer { value: stored, warning } = caller.client.run_close_batch(&name, close).await?;
    Ok(WithWarning { stored, warning }.into())
}

/// Cancels the batch's unfinished jobs, and closes it.
#[utoipa::path(post, path = "/batches/{name}/cancel", params(("name" = Label, Path)), responses(
    (status = 200, description = "Closed, or ended.", body = Batch),
))]
pub(super) async fn cancel_batch(caller: Caller, Path(Segment(name)): Path<Segment>, _: NoBody) -> Reply<Batch> {
    Ok(caller.client.cancel_batch(&name).await?.into())
}

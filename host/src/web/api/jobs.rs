use axum::{
    extract::{Path, Query},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use workrole_plugin::__private::protocol;

use super::{
    actions::{self, JobWithActions},
    input::{self, Body, Trace},
    reply::{Created, Done, Reply, Stored, Warned, Why, done, warned, warned_unless},
};
use crate::{
    Client, Enqueued, JobFilter, JobLog, JobState,
    client::Changed,
    commands::{Answer, Enqueue},
    config::Right,
    schemas::{Key, Label, Name},
    web::{caller::Caller, error::ApiError},
};

/// Bounds how long one request can hold the commit that it shares with the engine.
const LARGEST_BATCH: usize = 1000;

/// Adds a job. It is on disk when this answers.
#[utoipa::path(post, path = "/jobs", request_body = Enqueue, responses(
    (status = 201, description = "Stored.", body = Stored),
))]
pub(super) async fn enqueue(caller: Caller, trace: Trace, Body(mut new): Body<Enqueue>) -> Result<Response, ApiError> {
    new.meta = trace.added_to(new.meta);
    Ok(store_job(&caller.client, new.job().map_err(ApiError::invalid)?).await)
}

pub(in crate::web) async fn store_job(client: &Client, job: protocol::Job) -> Response {
    match client.run_enqueue(vec![job]).await {
        Ok(Answer { value, warning }) => {
            let Enqueued { id, created, .. } = value[0];
            (StatusCode::CREATED, axum::Json(Stored { id, created, warning })).into_response()
        }
        Err(error) => ApiError::from(error).into_response(),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Jobs {
    #[schema(max_items = 1000)]
    jobs: Vec<Enqueue>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct StoredBatch {
    /// In the order of the jobs.
    ids: Vec<i64>,
    /// For each job: false if its key was taken.
    created: Vec<bool>,
    /// Set if no host has ever had a work for one of the queues.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

/// Adds all the jobs or none.
#[utoipa::path(post, path = "/jobs/batch", request_body = Jobs, responses(
    (status = 201, description = "Stored.", body = StoredBatch),
))]
pub(super) async fn enqueue_batch(
    caller: Caller,
    trace: Trace,
    Body(Jobs { jobs }): Body<Jobs>,
) -> Created<StoredBatch> {
    if jobs.len() > LARGEST_BATCH {
        let rule = format!("{} jobs are over the limit of {LARGEST_BATCH} for one batch; split it", jobs.len());
        return Err(ApiError::invalid(rule));
    }
    let mut checked = Vec::new();
    for (index, mut new) in jobs.into_iter().enumerate() {
        new.meta = trace.added_to(new.meta);
        checked.push(new.job().map_err(|rule| ApiError::invalid(format!("jobs[{index}]: {rule}")))?);
    }
    let Answer { value, warning } = caller.client.run_enqueue(checked).await?;
    let (ids, created) = value.iter().map(|job| (job.id, job.created)).unzip();
    Ok((StatusCode::CREATED, StoredBatch { ids, created, warning }.into()))
}

/// Which jobs. With no field, all.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Matching {
    #[param(value_type = Option<Name>)]
    queue: Option<String>,
    #[param(value_type = Option<Label>)]
    group: Option<String>,
    #[param(value_type = Option<Label>)]
    batch: Option<String>,
    state: Option<JobState>,
    /// An id, or text in the payload, key or error.
    #[param(pattern = r"^[^\x00-\x1f\x7f-\x9f]{0,512}$")]
    search: Option<String>,
    /// Like `search`, in any letter case and spacing, and in results, meta, logs and earlier attempts' errors too. Without
    /// the right `payloads`, it looks only at ids and keys.
    find: Option<String>,
}

impl Matching {
    fn filter(self, caller: &Caller) -> Result<JobFilter, ApiError> {
        let Self { queue, group, batch, state, search, find } = self;
        // Whether anything matches would tell of the payloads, a letter at a time.
        if search.as_ref().is_some_and(|text| !text.is_empty()) {
            caller.must(&[&[Right::Payloads]], "`search`, unlike `find`,")?;
        }
        Ok(JobFilter { queue, group, batch, state, search, find, ..JobFilter::default() })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    #[param(value_type = Option<Name>)]
    queue: Option<String>,
    #[param(value_type = Option<Label>)]
    group: Option<String>,
    #[param(value_type = Option<Label>)]
    batch: Option<String>,
    state: Option<JobState>,
    /// An id, or text in the payload, key or error.
    #[param(pattern = r"^[^\x00-\x1f\x7f-\x9f]{0,512}$")]
    search: Option<String>,
    /// Like `search`, in any letter case and spacing, and in results, meta, logs and earlier attempts' errors too. Without
    /// the right `payloads`, it looks only at ids and keys.
    find: Option<String>,
    /// Takes `find` as the id, or as all of the key.
    exact: Option<bool>,
    /// Gives `payload_start` in place of payloads and results, and errors in short.
    brief: Option<bool>,
    /// The last id of the page before.
    before: Option<i64>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    limit: Option<usize>,
}

/// Lists jobs, the newest first.
#[utoipa::path(get, path = "/jobs", params(Listing), responses((status = 200, description = "A page.", body = [JobWithActions])))]
pub(super) async fn list_jobs(caller: Caller, Query(listing): Query<Listing>) -> Reply<Vec<JobWithActions>> {
    let Listing { queue, group, batch, state, search, find, exact, brief, before, limit } = listing;
    let filter = Matching { queue, group, batch, state, search, find }.filter(&caller)?;
    let is_exact = exact == Some(true);
    let is_brief = brief == Some(true);
    let filter = JobFilter { before, is_exact, is_brief, most_bytes: Some(input::PAGE_BYTES), ..filter };
    let jobs = caller.client.jobs(&filter, input::page(limit)?).await?;
    Ok(actions::for_jobs(&caller, jobs).await?.into())
}

/// One job, with every attempt's error.
#[utoipa::path(get, path = "/jobs/{id}", params(("id" = i64, Path)), responses(
    (status = 200, description = "The job.", body = JobWithActions),
))]
pub(super) async fn show_job(caller: Caller, Path(id): Path<i64>) -> Reply<JobWithActions> {
    let job = caller.client.job(id).await?;
    Ok(actions::for_job(&caller, job).await?.into())
}

/// Why the job is not running, in a sentence.
#[utoipa::path(get, path = "/jobs/{id}/why", params(("id" = i64, Path)), responses(
    (status = 200, description = "The reason.", body = Why),
))]
pub(super) async fn why(caller: Caller, Path(id): Path<i64>) -> Reply<Why> {
    Ok(Why { why: caller.client.why_given(id, caller.degraded()).await? }.into())
}

/// The end of what each run of the job has logged, oldest first.
#[utoipa::path(get, path = "/jobs/{id}/log", params(("id" = i64, Path)), responses(
    (status = 200, description = "The logs.", body = [JobLog]),
))]
pub(super) async fn log(caller: Caller, Path(id): Path<i64>) -> Reply<Vec<JobLog>> {
    Ok(caller.client.job_log(id).await?.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectedJob {
    /// The state that this is meant for. A job in another is left alone, which is a 409.
    state: Option<JobState>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RetryJob {
    /// The state that this is meant for. A job in another is left alone, which is a 409.
    state: Option<JobState>,
    /// Drops the steps that the job has saved, so that all run again.
    fresh: Option<bool>,
}

/// Makes a dead, cancelled or scheduled job ready now.
#[utoipa::path(post, path = "/jobs/{id}/retry", params(("id" = i64, Path)), request_body = RetryJob, responses(
    (status = 200, description = "Ready.", body = Warned),
))]
pub(super) async fn retry_job(caller: Caller, Path(id): Path<i64>, Body(expected): Body<RetryJob>) -> Reply<Warned> {
    if expected.fresh == Some(true) {
        caller.client.retry_afresh_if(id, expected.state).await?;
        return warned(None);
    }
    warned_unless(caller.client.retry_if(id, expected.state).await?, "it was ready already")
}

/// Cancels a job. One that runs is asked to stop, and is cancelled once it has.
#[utoipa::path(post, path = "/jobs/{id}/cancel", params(("id" = i64, Path)), request_body = ExpectedJob, responses(
    (status = 200, description = "Cancelled, or asked to stop.", body = Warned),
))]
pub(super) async fn cancel_job(
    caller: Caller,
    Path(id): Path<i64>,
    Body(expected): Body<ExpectedJob>,
) -> Reply<Warned> {
    warned_unless(caller.client.cancel_if(id, expected.state).await?, "it was cancelled already")
}

/// Erases a finished job, with its errors and its log.
#[utoipa::path(post, path = "/jobs/{id}/delete", params(("id" = i64, Path)), request_body = ExpectedJob, responses(
    (status = 200, description = "Erased.", body = Done),
))]
pub(super) async fn delete_job(caller: Caller, Path(id): Path<i64>, Body(expected): Body<ExpectedJob>) -> Reply<Done> {
    done(caller.client.delete_if(id, expected.state).await?)
}

#[derive(Serialize, ToSchema)]
pub(super) struct Count {
    count: u64,
}

/// Counts the matching jobs.
#[utoipa::path(get, path = "/jobs/count", params(Matching), responses((status = 200, description = "Their number.", body = Count)))]
pub(super) async fn count_jobs(caller: Caller, Query(matching): Query<Matching>) -> Reply<Count> {
    Ok(Count { count: caller.client.count(&matching.filter(&caller)?).await? }.into())
}

/// Which jobs to act on: at least one filter, or `all`. No filter may be null or blank.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    #[serde(default, deserialize_with = "input::not_null")]
    #[schema(value_type = Name, required = false)]
    queue: Option<String>,
    #[serde(default, deserialize_with = "input::not_null")]
    #[schema(value_type = Label, required = false)]
    group: Option<String>,
    #[serde(default, deserialize_with = "input::not_null")]
    #[schema(value_type = Label, required = false)]
    batch: Option<String>,
    #[serde(default, deserialize_with = "input::not_null")]
    #[schema(nullable = false)]
    state: Option<JobState>,
    /// As in the list of jobs.
    #[serde(default, deserialize_with = "input::not_null")]
    #[schema(nullable = false, pattern = r"^[^\x00-\x1f\x7f-\x9f]{1,512}$")]
    search: Option<String>,
    /// As in the list of jobs.
    #[serde(default, deserialize_with = "input::not_null")]
    #[schema(nullable = false, min_length = 1)]
    find: Option<String>,
    /// Only to cancel, and with `queue` alone: the job that has this key.
    #[serde(default, deserialize_with = "input::not_null")]
    #[schema(value_type = Key, required = false)]
    key: Option<String>,
    /// Says that no filter is needed.
    all: Option<bool>,
}

impl Selection {
    fn filter(self, caller: &Caller) -> Result<JobFilter, ApiError> {
        let Self { queue, group, batch, state, search, find, key, all } = self;
        if key.is_some() {
            return Err(ApiError::invalid(
                r#"`key` is only for a cancel, as in {"queue": "remind", "key": "order-17"}"#,
            ));
        }
        // Many JSON writers leave out a field that has no value. And `jobs/$id/cancel` with an empty id leads here.
        let has_filter = state.is_some() || [&queue, &group, &batch, &search, &find].iter().any(|it| it.is_some());
        if !has_filter && all != Some(true) {
            return Err(ApiError::invalid(
                r#"there is no filter; say which jobs, or send {"all": true} for every one"#,
            ));
        }
        Matching { queue, group, batch, state, search, find }.filter(caller)
    }
}

/// Retries every matching job that can be. With no state, those are the dead ones.
#[utoipa::path(post, path = "/jobs/retry", request_body = Selection, responses(
    (status = 200, description = "Retried.", body = Changed),
))]
pub(super) async fn retry_jobs(caller: Caller, Body(selection): Body<Selection>) -> Reply<Changed> {
    Ok(caller.client.retry_matches(&selection.filter(&caller)?).await?.into())
}

/// Cancels every matching job that is unfinished, or the one with a key.
#[utoipa::path(post, path = "/jobs/cancel", request_body = Selection, responses(
    (status = 200, description = "Cancelled.", body = Changed),
))]
pub(super) async fn cancel_jobs(caller: Caller, Body(selection): Body<Selection>) -> Reply<Changed> {
    if let Selection {
        queue: Some(queue),
        key: Some(key),
        group: None,
        batch: None,
        state: None,
        search: None,
        find: None,
        ..
    } = &selection
    {
        return Ok(caller.client.cancel_keyed(queue, key).await?.into());
    }
    Ok(Changed { count: caller.client.cancel_all(&selection.filter(&caller)?).await?, warning: None }.into())
}

/// Erases every matching job that has finished.
#[utoipa::path(post, path = "/jobs/delete", request_body = Selection, responses(
    (status = 200, description = "Erased.", body = Changed),
))]
pub(super) async fn delete_jobs(caller: Caller, Body(selection): Body<Selection>) -> Reply<Changed> {
    Ok(caller.client.delete_matches(&selection.filter(&caller)?).await?.into())
}

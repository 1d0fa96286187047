//! Jobs and instances, with what the caller may do to them and where their streams stand.

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    Instance, InstanceState, Job,
    config::Right,
    store::{
        Reader,
        rules::{instances, retries},
        views::streams::{self, StreamEnd},
    },
    web::{caller::Caller, error::ApiError},
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum JobAction {
    Retry,
    Cancel,
    Delete,
}

#[derive(Serialize, ToSchema)]
pub(super) struct JobWithActions {
    #[serde(flatten)]
    job: Job,
    /// What the caller may do to it as it stands. Each is the name of a route under the job's.
    actions: Vec<JobAction>,
    /// Set if it has emitted a value. Lists leave this out.
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<StreamEnd>,
}

pub(super) async fn for_jobs(caller: &Caller, jobs: Vec<Job>) -> Result<Vec<JobWithActions>, ApiError> {
    if !caller.can.contains(&Right::Admin) {
        return Ok(jobs.into_iter().map(|job| JobWithActions { job, actions: Vec::new(), stream: None }).collect());
    }
    let is_idle = |job: &Job| retries::applies_to(job.state);
    let idle = Vec::from_iter(jobs.iter().filter(|job| is_idle(job)).map(|job| (job.id, job.state)));
    let bars = if idle.is_empty() {
        Default::default()
    } else {
        caller.client.store.look_up(move |tx| retries::bars(tx, &idle)).await?
    };
    let with_actions = |job: Job| {
        let mut actions = Vec::new();
        if is_idle(&job) && !bars.contains_key(&job.id) {
            actions.push(JobAction::Retry);
        }
        if job.state.is_finished() {
            actions.push(JobAction::Delete);
        } else if !job.cancelling {
            actions.push(JobAction::Cancel);
        }
        JobWithActions { job, actions, stream: None }
    };
    Ok(jobs.into_iter().map(with_actions).collect())
}

pub(super) async fn for_job(caller: &Caller, job: Job) -> Result<JobWithActions, ApiError> {
    let id = job.id;
    let stream = caller.client.store.look_up(move |tx| streams::end(tx, id)).await?;
    Ok(JobWithActions { stream, ..for_jobs(caller, vec![job]).await?.remove(0) })
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum InstanceAction {
    Signal,
    Retry,
    Cancel,
    Delete,
    Fork,
}

#[derive(Serialize, ToSchema)]
pub(super) struct InstanceWithActions {
    #[serde(flatten)]
    instance: Instance,
    /// What the caller may do to it as it stands. Each is the name of a route under the instance's.
    actions: Vec<InstanceAction>,
    /// Set if it has emitted a value.
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<StreamEnd>,
}

pub(super) async fn for_instance(caller: &Caller, instance: Instance) -> Result<InstanceWithActions, ApiError> {
    let id = instance.id;
    let state = instance.state;
    let is_admin = caller.can.contains(&Right::Admin);
    let may_signal = is_admin || caller.can.contains(&Right::Enqueue);
    let is_open = !state.is_finished() && state != InstanceState::Compensating;
    let read = move |tx: &mut Reader| {
        let mut actions = Vec::new();
        if may_signal && is_open {
            actions.push(InstanceAction::Signal);
        }
        if is_admin {
            if instances::retry_bar(tx, id, state)?.is_none() {
                actions.push(InstanceAction::Retry);
            }
            if is_open {
                actions.push(InstanceAction::Cancel);
            }
            if state.is_finished() && instances::unfinished_job(tx, id, None)?.is_none() {
                actions.push(InstanceAction::Delete);
            }
            actions.push(InstanceAction::Fork);
        }
        Ok((actions, streams::end(tx, id)?))
    };
    let (actions, stream) = caller.client.store.look_up(read).await?;
    Ok(InstanceWithActions { instance, actions, stream })
}

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use workrole_plugin::JobId;

use super::{InstanceLink, Json, Time, states};

states! {
    /// Where a job stands.
    JobState {
        /// Delayed, or waiting to retry.
        Scheduled = "scheduled",
        /// Due, and waiting for a slot.
        Ready = "ready",
        /// Claimed by a host.
        Running = "running",
        /// Succeeded.
        Done = "done",
        /// Failed for good.
        Dead = "dead",
        /// Cancelled, expired, replaced, or given up by its caller.
        Cancelled = "cancelled",
    }
}

impl JobState {
    /// Whether the job is done, dead or cancelled.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Dead | Self::Cancelled)
    }
}

/// A job as the store has it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Job {
    /// Its id.
    #[cfg_attr(feature = "web", schema(value_type = i64))]
    pub id: JobId,
    /// Its queue.
    pub queue: String,
    /// Where it stands.
    pub state: JobState,
    /// Its rank within the queue.
    pub priority: i32,
    /// The key that makes it unique while it is unfinished.
    pub key: Option<String>,
    /// How many runs have ended in its own success or failure.
    pub attempts: u32,
    /// How often its host has died since the last attempt.
    pub interruptions: u32,
    /// Its input.
    pub payload: Json,
    /// Its result, once it is done.
    #[cfg_attr(feature = "web", schema(value_type = Json))]
    pub result: Option<Json>,
    /// The latest error, unless it has succeeded since.
    pub error: Option<String>,
    /// Every error, oldest first. Lists leave this empty.
    pub errors: Vec<Attempt>,
    /// The steps that it has saved, oldest first. Lists leave this empty.
    pub steps: Vec<SavedStep>,
    /// What its latest run reported.
    pub progress: Option<Progress>,
    /// Whether it runs and has been asked to stop.
    pub cancelling: bool,
    /// The person who has cancelled it, as the audit trail names them. Lists leave this out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancelled_by: Option<String>,
    /// For a job that waits: until when its work or its group has a hold. Lists leave this out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_until: Option<Time>,
    /// When it was enqueued.
    pub created_at: Time,
    /// When it is or was due; `None` for a workflow's job that waits with no timer, and for a key's successor.
    pub run_at: Option<Time>,
    /// When it was last claimed.
    pub started_at: Option<Time>,
    /// When it finished.
    pub finished_at: Option<Time>,
    /// Whose job it is.
    pub group: Option<String>,
    /// The batch that counts it.
    pub batch: Option<String>,
    /// From when no attempt starts.
    pub expires_at: Option<Time>,
    /// The strings beside its payload.
    pub meta: BTreeMap<String, String>,
    /// The workflow instance that it runs, answers or compensates. Lists leave this out.
    pub workflow: Option<InstanceLink>,
    /// In a brief list over HTTP: the start of the payload's text, in place of the payload and the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_start: Option<String>,
    /// Whether its data and errors are hidden, for a token without the right `payloads`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
}

/// The end of what one run of a job has logged.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct JobLog {
    /// Which attempt it was, from 1. A run that is put off or interrupted shares its number with the next.
    pub attempt: u32,
    /// When this was last written.
    pub at: Time,
    /// Whether there was more before it.
    pub cut: bool,
    /// Up to 16 KiB of lines.
    pub text: String,
}

/// A failed attempt.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Attempt {
    /// Which attempt it was, from 1. Retrying a dead job starts the count again.
    pub attempt: u32,
    /// When it failed.
    pub at: Time,
    /// Why.
    pub error: String,
}

/// A step that a job has saved, and that a retry does not run again.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SavedStep {
    /// Its name, with its number if the job has come to that name before: `page#2`.
    pub name: String,
    /// When it was saved.
    pub at: Time,
}

/// How far a job has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Progress {
    /// From 0.0 to 1.0.
    pub fraction: f64,
    /// The work's own words.
    pub message: String,
}

/// Which jobs to list, retry, cancel or delete. The default matches all.
///
/// ```
/// # async fn example(client: workrole::Client) -> workrole::Result<()> {
/// let mut filter = workrole::JobFilter::default().queue("mail").find("Ada");
/// while let page @ [.., last] = &client.jobs(&filter, 100).await?[..] {
///     for job in page.iter().filter(|job| job.state.is_finished()) {
///         println!("{} is {}", job.id, job.state.as_str());
///     }
///     filter = filter.before(last.id);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct JobFilter {
    pub(crate) queue: Option<String>,
    pub(crate) state: Option<JobState>,
    pub(crate) search: Option<String>,
    pub(crate) find: Option<String>,
    /// `find` looks only at ids and keys.
    pub(crate) hides_payloads: bool,
    /// `find` is the id, or all of the key.
    pub(crate) is_exact: bool,
    /// Leaves payloads and results out, and gives errors in short.
    pub(crate) is_brief: bool,
    pub(crate) group: Option<String>,
    pub(crate) batch: Option<String>,
    pub(crate) before: Option<JobId>,
    /// Refuses a page whose values are larger than this together, before they are read.
    pub(crate) most_bytes: Option<i64>,
}

impl JobFilter {
    /// Only this queue's jobs.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        Self { queue: Some(queue.into()), ..self }
    }

    /// Only this group's jobs.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Only this batch's jobs.
    pub fn batch(self, batch: impl Into<String>) -> Self {
        Self { batch: Some(batch.into()), ..self }
    }

    /// Only jobs in this state.
    pub fn state(self, state: JobState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only jobs with this id, or with this text in their payload, key or error.
    pub fn search(self, text: impl Into<String>) -> Self {
        Self { search: Some(text.into()), ..self }
    }

    /// Like [`search`](Self::search), for people: it forgives letter case, spacing and a `#` before an id, and looks at
    /// results, meta, logs, streams and earlier attempts' errors too.
    pub fn find(self, text: impl Into<String>) -> Self {
        Self { find: Some(text.into()), ..self }
    }

    /// Only jobs older than this one: the next page of a list.
    pub fn before(self, id: JobId) -> Self {
        Self { before: Some(id), ..self }
    }
}

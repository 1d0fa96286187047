use std::time::Duration;

use serde::Serialize;
use workrole_plugin::JobId;

use super::{Json, Time, states};

states! {
    /// Where a workflow instance stands.
    InstanceState {
        /// Running a step, or due to.
        Running = "running",
        /// Waiting for a signal, a job or a timer.
        Waiting = "waiting",
        /// The loaded code cannot replay it. Nothing is lost.
        Parked = "parked",
        /// Undoing its steps, on the way to failed, timed-out or cancelled.
        Compensating = "compensating",
        /// Its function returned a result.
        Done = "done",
        /// Its function returned an error.
        Failed = "failed",
        /// A wait's timeout terminated it.
        TimedOut = "timed-out",
        /// Someone cancelled it.
        Cancelled = "cancelled",
    }
}

impl InstanceState {
    /// Whether the instance has ended.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::TimedOut | Self::Cancelled)
    }
}

/// One instance of a workflow.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Instance {
    /// Its id.
    pub id: i64,
    /// The workflow's name.
    pub name: String,
    /// Its business key.
    pub key: String,
    /// Where it stands.
    pub state: InstanceState,
    /// What it was started with.
    pub input: Json,
    /// Its result, once it is done.
    #[cfg_attr(feature = "web", schema(value_type = Json))]
    pub result: Option<Json>,
    /// Why it failed, timed out or is parked.
    pub error: Option<String>,
    /// The job that runs it.
    #[cfg_attr(feature = "web", schema(value_type = i64))]
    pub job: JobId,
    /// When it was started.
    pub created_at: Time,
    /// When a step last started or ended. Reminders and retries do not count.
    pub moved_at: Time,
    /// When it ended.
    pub finished_at: Option<Time>,
    /// The steps that have started and not ended.
    pub at: Vec<OpenStep>,
    /// The id of the instance that started it as a child.
    pub parent: Option<i64>,
    /// All that has happened, oldest first. Lists leave this empty.
    pub history: Vec<HistoryEntry>,
    /// The signals that no wait has taken, oldest first. Lists leave this and what follows empty.
    pub signals: Vec<KeptSignal>,
    /// Its parent, unless that has been removed.
    pub parent_instance: Option<InstanceLink>,
    /// Its newest 100 children.
    pub children: Vec<InstanceLink>,
    /// The jobs that it names, and that have been removed.
    #[cfg_attr(feature = "web", schema(value_type = Vec<i64>))]
    pub removed_jobs: Vec<JobId>,
    /// Whether its data and errors are hidden, for a token without the right `payloads`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
    /// The compensation under way.
    #[serde(skip)]
    pub(crate) undoing: Option<JobId>,
}

/// Enough of an instance to find it by.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct InstanceLink {
    /// Its id.
    pub id: i64,
    /// The workflow's name.
    pub name: String,
    /// Its business key.
    pub key: String,
    /// Where it stands.
    pub state: InstanceState,
}

/// A signal that no wait has taken.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct KeptSignal {
    /// Its name.
    pub name: String,
    /// When it was sent.
    pub at: Time,
    /// Its data.
    pub data: Json,
}

/// A step that an instance stands at.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct OpenStep {
    /// Its name, with its branch before it and its count after it, as in `race/0/ask#2`.
    pub step: String,
    /// `step`, `sleep`, `sleep until`, `signal`, `race`, `batch`, `call to` and a queue, or `child` and a workflow.
    pub kind: String,
    /// The name of the signal that it waits for.
    pub signal: Option<String>,
    /// When it started.
    pub since: Time,
    /// When its timer is next due.
    pub until: Option<Time>,
    /// What a wait does then: `terminate`, `continue` or `remind`.
    pub on_timeout: Option<String>,
    /// When a wait gives up at the latest.
    pub deadline: Option<Time>,
}

impl OpenStep {
    /// What its timer will do, as the end of a sentence about the instance.
    pub(crate) fn timer_effect(&self) -> Option<&'static str> {
        match self.on_timeout.as_deref()? {
            "continue" => Some("goes on without an answer"),
            "remind" if self.deadline.is_none_or(|deadline| Some(deadline) > self.until) => Some("sends a reminder"),
            _ => Some("ends as timed-out"),
        }
    }
}

/// One event in an instance's history.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct HistoryEntry {
    /// When it was saved.
    pub at: Time,
    /// What happened.
    pub event: String,
    /// The step, or `None` for what befell the whole instance.
    pub step: Option<String>,
    /// What the step is, in the entry that begins it.
    pub kind: Option<String>,
    /// The step's result, or the signal's data. For `parked`, the step that was `expected` and the one that was `met`.
    #[cfg_attr(feature = "web", schema(value_type = Json))]
    pub data: Option<Json>,
    /// The error.
    pub error: Option<String>,
    /// The job of a call or a compensation.
    #[cfg_attr(feature = "web", schema(value_type = Option<i64>))]
    pub job: Option<JobId>,
}

/// Which instances to list. The default matches all.
///
/// ```
/// let next_page = workrole::InstanceFilter::default().name("invoice").before(1200);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InstanceFilter {
    pub(crate) name: Option<String>,
    pub(crate) state: Option<InstanceState>,
    pub(crate) stalled: Option<Duration>,
    pub(crate) search: Option<String>,
    /// `search` is all of the key.
    pub(crate) is_exact: bool,
    pub(crate) before: Option<i64>,
    /// Leaves inputs and results out, and gives errors in short.
    pub(crate) is_brief: bool,
    /// Refuses a page whose values are larger than this together, before they are read.
    pub(crate) most_bytes: Option<i64>,
}

impl InstanceFilter {
    /// Only this workflow's instances.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Only instances in this state.
    pub fn state(self, state: InstanceState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only unfinished instances that have not moved for this long.
    pub fn stalled(self, duration: Duration) -> Self {
        Self { stalled: Some(duration), ..self }
    }

    /// Only instances with this text in their key, in any letter case.
    pub fn search(self, text: impl Into<String>) -> Self {
        Self { search: Some(text.into()), ..self }
    }

    /// Only instances older than the one with this id: the next page of a list.
    pub fn before(self, id: i64) -> Self {
        Self { before: Some(id), ..self }
    }
}

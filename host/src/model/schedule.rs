use serde::Serialize;

use super::{Json, Time};
use crate::NewJob;

/// A schedule: one that was made at run time, or a work's.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// Its name, which for a work's is that of the work.
    pub name: String,
    /// A cron expression or an interval. A work's has its time zone at the end.
    pub when: String,
    /// The time zone of one that was made at run time.
    pub timezone: Option<String>,
    /// The queue that gets a job at each tick.
    pub queue: Option<String>,
    /// Or the workflow that gets an instance.
    pub workflow: Option<String>,
    /// The group of its jobs.
    pub group: Option<String>,
    /// Their payload, or the instances' input.
    pub payload: Json,
    /// Its next tick; `None` if there is no more.
    pub next_run: Option<Time>,
    /// When a tick last made a job.
    pub last_run: Option<Time>,
    /// How many ticks were skipped, as the job of an earlier one was unfinished.
    pub skipped: u64,
    /// Whether it is a work's, from its code or configuration.
    pub from_code: bool,
    /// Changes with all that can be set. A work's has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Whether its payload is hidden, for a token without the right `payloads`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
}

/// A schedule for [`Client::set_schedule`](crate::Client::set_schedule).
///
/// ```
/// use workrole::NewSchedule;
///
/// let digest = NewSchedule::queue("digest-acme", "0 9 * * MON", "digest", "acme").timezone("Europe/Berlin").group("acme");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewSchedule {
    pub(crate) name: String,
    pub(crate) when: String,
    pub(crate) timezone: Option<String>,
    pub(crate) is_workflow: bool,
    pub(crate) job: NewJob,
    /// Whether it must be a change, or must be new.
    pub(crate) exists: Option<bool>,
    /// The version that it is a change of.
    pub(crate) version: Option<String>,
}

impl NewSchedule {
    /// Enqueues a job at each tick. `when` and the rules are those of a work's `schedule`.
    pub fn queue(name: &str, when: &str, queue: &str, payload: &(impl Serialize + ?Sized)) -> Self {
        let when = when.trim().into();
        let job = NewJob::new(queue, payload);
        Self { name: name.into(), when, timezone: None, is_workflow: false, job, exists: None, version: None }
    }

    /// Starts an instance at each tick, whose key is the name, a space, and the tick's time.
    pub fn workflow(name: &str, when: &str, workflow: &str, input: &(impl Serialize + ?Sized)) -> Self {
        Self { is_workflow: true, ..Self::queue(name, when, workflow, input) }
    }

    /// The time zone of a cron expression, such as `"America/New_York"`. The default is UTC.
    pub fn timezone(self, zone: impl Into<String>) -> Self {
        Self { timezone: Some(zone.into()), ..self }
    }

    /// The group of its jobs.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { job: self.job.group(group), ..self }
    }
}

use serde::{Deserialize, Serialize};
use workrole_plugin::Kind;

use super::{SourceInfo, Time};

/// A work's metadata, after the configuration has had its say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct WorkInfo {
    /// Its name, and its queue's.
    pub name: String,
    /// How it becomes ready.
    #[cfg_attr(feature = "web", schema(value_type = String))]
    pub kind: Kind,
    /// Higher runs first.
    pub priority: i32,
    /// The path of its library, or `builtin:` and its crate.
    pub origin: String,
    /// The template that it was made from.
    pub uses: Option<String>,
    /// Set if it takes messages from a broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceInfo>,
    /// The most runs at once on one host; `None` may fill every slot.
    pub concurrency: Option<u32>,
    /// The most runs at once on all hosts.
    pub global_concurrency: Option<u32>,
    /// The most starts per period on all hosts.
    pub rate: Option<String>,
    /// How long a run may take.
    pub timeout_ms: i64,
    /// How often a job may fail.
    pub attempts: u32,
    /// The delay after a first failure.
    pub backoff_ms: i64,
    /// How long a no from `has_work` is remembered.
    pub poll_ms: i64,
    /// The queue that is told of its dead jobs.
    pub compensate: Option<String>,
    /// Its schedule, with the time zone if it has one.
    pub schedule: Option<String>,
    /// The version for which a one-time work runs once per store.
    pub once_per_store: Option<String>,
    /// The most runs of one group at once on all hosts.
    pub group_concurrency: Option<u32>,
    /// The most starts of one group per period.
    pub group_rate: Option<String>,
    /// Whether a group's jobs run one at a time, as they were enqueued.
    #[serde(default)]
    pub ordered: bool,
    /// The most jobs in one run, if it takes them as a list.
    pub chunk: Option<u32>,
    /// How long a job waits for its chunk to fill.
    pub chunk_wait_ms: Option<i64>,
    /// How long its succeeded and cancelled jobs are kept, in place of the hosts' `keep_done`.
    pub keep_done_ms: Option<i64>,
    /// How long its dead jobs are kept, in place of `keep_dead`.
    pub keep_dead_ms: Option<i64>,
    /// How long its finished instances are kept, in place of `keep_workflows`.
    pub keep_workflows_ms: Option<i64>,
    /// If false, an encrypted store takes plain values for it from SQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encrypt: Option<bool>,
}

impl WorkInfo {
    /// The template of the queues that HTTP claimers serve.
    pub(crate) const REMOTE: &str = "remote";

    pub(crate) fn is_remote(&self) -> bool {
        self.origin.strip_prefix("builtin:") == Some(Self::REMOTE)
    }

    pub(crate) const ATTEMPTS: u32 = 10;
    /// With doubling, ten attempts span about three hours.
    pub(crate) const BACKOFF_MS: i64 = 20_000;

    pub(crate) fn has_queue(&self) -> bool {
        matches!(self.kind, Kind::Queue | Kind::Workflow)
    }

    /// One-time works come first; names settle ties so that the order is the same everywhere.
    pub(crate) fn running_order(&self, other: &Self) -> std::cmp::Ordering {
        let rank = |work: &Self| (work.kind != Kind::OneTime, std::cmp::Reverse(work.priority));
        rank(self).cmp(&rank(other)).then_with(|| self.name.cmp(&other.name))
    }
}

/// A work across all hosts.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct WorkStatus {
    /// What is in force: the strictest limits of the live hosts, and otherwise the latest declaration.
    #[serde(flatten)]
    pub info: WorkInfo,
    /// Whether it is paused, by itself or with everything.
    pub paused: bool,
    /// Until when a run has put a hold on it.
    pub held_until: Option<Time>,
    /// How many live hosts have it.
    pub hosts: u32,
    /// Its runs at the hosts' last heartbeats.
    pub running: u32,
    /// Why a host has backed it off.
    pub error: Option<String>,
    /// Its schedule's next tick.
    pub next_run: Option<Time>,
    /// How many of its ticks were skipped, as the job of an earlier one was unfinished.
    pub skipped_ticks: u64,
}

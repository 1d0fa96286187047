use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Rate, ReloadAnswer, Time, WorkInfo, states};
use crate::text;

states! {
    /// Where a host stands in its life.
    HostState {
        /// Loading plugins and running one-time works.
        Starting = "starting",
        /// Running works, or idle.
        Running = "running",
        /// Everything is paused.
        Paused = "paused",
        /// Waiting for running work before it stops.
        Draining = "draining",
        /// Stopped as asked.
        Stopped = "stopped",
        /// Stopped by a fault.
        Failed = "failed",
        /// Silent for longer than its lease.
        Lost = "lost",
    }
}

impl HostState {
    /// Whether the host still runs.
    pub fn is_live(self) -> bool {
        !matches!(self, Self::Stopped | Self::Failed | Self::Lost)
    }
}

/// One incarnation of a host, as of its last heartbeat.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct HostStatus {
    /// New at every start.
    pub id: i64,
    /// The configured name, or the machine's.
    pub name: String,
    /// Its release of workrole.
    pub version: String,
    /// Its process.
    pub pid: u32,
    /// Where it stands.
    pub state: HostState,
    /// When it started.
    pub started_at: Time,
    /// When its loop was last seen to turn.
    pub heartbeat: Time,
    /// Whether it has not been heard of for five seconds, though its lease still lasts.
    pub silent: bool,
    /// Whether it has failed, is lost or is silent, and no host has been started in its place.
    pub missing: bool,
    /// Its slots.
    pub concurrency: u32,
    #[serde(skip)]
    pub(crate) work_concurrency: BTreeMap<String, u32>,
    /// Its works' names.
    pub works: Vec<String>,
    /// How many runs each busy work has.
    pub running: BTreeMap<String, u32>,
    /// Why each backed-off work is.
    pub errors: BTreeMap<String, String>,
    /// The plugin files that it does not run.
    pub refused: Vec<Refused>,
    /// Its plugins' processes.
    pub processes: Vec<ProcessStatus>,
    /// What slows it down, or why it failed.
    pub warnings: Vec<String>,
}

/// A process in which a drop-in or a program runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ProcessStatus {
    /// The library's path, or `plugin.NAME`.
    pub plugin: String,
    /// Its resident memory, which only Linux tells.
    pub memory_bytes: Option<u64>,
    /// How many runs it has begun.
    pub runs: u64,
}

/// What a host says of itself with a heartbeat. Hosts of other releases read it, so every field has a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HostReport {
    pub version: String,
    pub machine: String,
    pub pid: u32,
    pub concurrency: u32,
    /// Of the queue works that have one.
    pub work_concurrency: BTreeMap<String, u32>,
    pub works: Vec<String>,
    pub running: BTreeMap<String, u32>,
    pub errors: BTreeMap<String, String>,
    pub schedules: BTreeMap<String, String>,
    /// For each work that has any, the limits that all hosts should agree on.
    pub limits: BTreeMap<String, String>,
    pub refused: Vec<Refused>,
    pub warnings: Vec<String>,
    pub processes: Vec<ProcessStatus>,
    pub reloaded: Box<ReloadAnswer>,
}

impl HostReport {
    pub fn add(&mut self, work: &WorkInfo) {
        self.works.push(work.name.clone());
        if work.has_queue()
            && let Some(most) = work.concurrency
        {
            self.work_concurrency.insert(work.name.clone(), most);
        }
        let limits = shared_limits(work);
        if !limits.is_empty() {
            self.limits.insert(work.name.clone(), limits.join(", "));
        }
        if let Some(schedule) = &work.schedule {
            self.schedules.insert(work.name.clone(), schedule.clone());
        }
    }

    /// A warning for each work that both have, and limit or schedule differently.
    pub fn disagreements(&self, other_host: &str, other: &Self) -> Vec<String> {
        let mut warnings = Vec::new();
        for work in BTreeSet::from_iter(self.limits.keys().chain(other.limits.keys())) {
            let ours = self.limits.get(work).map_or("no limit", String::as_str);
            let theirs = other.limits.get(work).map_or("no limit", String::as_str);
            if ours != theirs && self.works.contains(work) && other.works.contains(work) {
                warnings.push(format!(
                    "hosts disagree on the limits of {work:?}: this one has {ours}, and {other_host} has {theirs}; give all the same"
                ));
            }
        }
        for (work, ours) in &self.schedules {
            if let Some(theirs) = other.schedules.get(work).filter(|theirs| *theirs != ours) {
                warnings.push(format!(
                    "hosts disagree on the schedule of {work:?}: this one has {ours:?}, and {other_host} has {theirs:?}; only the one in `schedule list` fires"
                ));
            }
        }
        warnings
    }
}

/// The keys that all hosts should agree on, as far as the work sets them, each as `key = value`.
fn shared_limits(work: &WorkInfo) -> Vec<String> {
    let number = |most: Option<u32>| most.map(|most| most.to_string());
    let rate = |rate: &Option<String>| Some(Rate::parse(rate.as_deref()?).ok()?.to_string());
    let keys = [
        ("global_concurrency", number(work.global_concurrency)),
        ("rate", rate(&work.rate)),
        ("group_concurrency", number(work.group_concurrency)),
        ("group_rate", rate(&work.group_rate)),
        ("ordered", work.ordered.then(|| "true".into())),
        ("keep_done", work.keep_done_ms.map(text::duration)),
        ("keep_dead", work.keep_dead_ms.map(text::duration)),
        ("keep_workflows", work.keep_workflows_ms.map(text::duration)),
    ];
    keys.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?))).collect()
}

/// A plugin file that is not used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Refused {
    /// Its path.
    pub file: String,
    /// Why, in one line.
    pub reason: String,
}

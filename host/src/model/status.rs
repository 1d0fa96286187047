use serde::Serialize;

use super::{HostStatus, Limit, Time, WorkStatus};

/// Everything in a store at one moment.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// The store's clock.
    pub now: Time,
    /// Whether everything is paused.
    pub paused: bool,
    /// By name.
    pub queues: Vec<QueueStatus>,
    /// Every work that a host has had, in running order.
    pub works: Vec<WorkStatus>,
    /// The hosts that run, and those that failed or were lost in the last hour and have not been started again.
    pub hosts: Vec<HostStatus>,
    /// What `limit` has set for whole works.
    pub limits: Vec<Limit>,
    /// How many batches are open.
    pub open_batches: u64,
    /// How many are closed, and have not ended.
    pub closed_batches: u64,
    /// Why the store takes no writes, if the command line or the host that was asked has found so.
    pub degraded: Option<String>,
}

/// The jobs of one queue.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct QueueStatus {
    /// The queue's name.
    pub name: String,
    /// Whether it is paused, by itself or with everything.
    pub paused: bool,
    /// How many of its groups have a pause of their own.
    pub paused_groups: u64,
    /// Until when a run has put a hold on the whole queue.
    pub held_until: Option<Time>,
    /// How many of its groups have a hold of their own.
    pub held_groups: u64,
    /// Jobs that are delayed or wait to retry.
    pub scheduled: u64,
    /// Jobs that wait for a slot.
    pub ready: u64,
    /// Jobs that a host has claimed.
    pub running: u64,
    /// Succeeded jobs that retention still keeps.
    pub done: u64,
    /// Dead jobs that retention still keeps.
    pub dead: u64,
    /// Cancelled jobs that retention still keeps.
    pub cancelled: u64,
    /// How long the job that is next in line at any priority has been due, at the longest.
    pub oldest_ready_ms: Option<u64>,
    /// The jobs that have ever succeeded.
    pub total_done: u64,
    /// The attempts that have ever failed.
    pub total_failed: u64,
    /// How often a job has died, whether or not it has been retried or removed since.
    pub total_dead: u64,
    /// The claims ever made.
    pub total_claimed: u64,
    /// How long those claims' jobs had been due, summed.
    pub total_waited_ms: u64,
    /// The jobs that have ever expired.
    pub total_expired: u64,
}

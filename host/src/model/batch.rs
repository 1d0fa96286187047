use serde::Serialize;

use super::{Time, states};

states! {
    /// Where a batch stands.
    BatchState {
        /// Anyone may add jobs.
        Open = "open",
        /// Only its own jobs may add more.
        Closed = "closed",
        /// All its jobs have ended, and its last job is enqueued.
        Ended = "ended",
    }
}

/// Jobs of any queues that are counted together.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Batch {
    /// Its name.
    pub name: String,
    /// Where it stands.
    pub state: BatchState,
    /// The jobs that it has been given.
    pub total: u64,
    /// Those that wait or run.
    pub unfinished: u64,
    /// Those that have succeeded.
    pub done: u64,
    /// Those that have failed for good.
    pub dead: u64,
    /// Those that were cancelled, or expired.
    pub cancelled: u64,
    /// Whether the batch itself was cancelled.
    pub is_cancelled: bool,
    /// The queue of its last job, if it was closed with one.
    pub then: Option<String>,
    /// When it was opened.
    pub created_at: Time,
}

//! What a plugin is told of a failure, for an error tracker. Only the host sees every kind.

use serde::{Deserialize, Serialize};

use super::{JobMeta, RunId};
use crate::JobId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub id: u64,
    /// What has failed, by which the plugin may still know the exception. It is 0 if that had ended well.
    pub run: RunId,
    pub work: String,
    pub job: Option<JobId>,
    pub attempt: u32,
    pub of: u32,
    pub kind: FailureKind,
    pub error: String,
    /// False if the job is dead now.
    pub retries: bool,
    pub group: Option<String>,
    pub batch: Option<String>,
    pub meta: JobMeta,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Timeout,
    Crash,
    Setup,
    Unavailable,
    #[serde(other)]
    Error,
}

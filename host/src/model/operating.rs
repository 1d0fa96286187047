use serde::{Deserialize, Serialize};

use super::Time;

/// One change by a person.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AuditEntry {
    /// It rises with time.
    pub id: i64,
    /// When.
    pub at: Time,
    /// The token's name, or the system's user.
    pub who: String,
    /// `cli`, `http`, `dashboard` or `library`.
    pub via: String,
    /// `pause`, `resume`, `retry`, `cancel`, `delete`, `signal`, `limit`, `close`, `set`, `remove` or `reload`.
    pub did: String,
    /// To what, in words.
    pub what: String,
    /// How many jobs it has changed, if it was about jobs.
    pub jobs: Option<u64>,
}

/// One host's answer to [`Client::reload`](crate::Client::reload).
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Reload {
    /// The host's name.
    pub host: String,
    /// Its process.
    pub pid: u32,
    /// Whether it runs by the new configuration.
    pub ok: bool,
    /// Why it has refused that, or that it gave no answer.
    pub error: Option<String>,
    #[serde(skip)]
    pub(crate) is_work_error: bool,
    /// The keys that have changed, and keep their old values until the host is started again.
    pub needs_restart: Vec<String>,
    /// Works that no plugin offers, and files that are still refused.
    pub warnings: Vec<String>,
}

/// Why a host keeps its old configuration.
#[derive(Debug)]
pub(crate) enum ReloadFailure {
    Refused(String),
    /// A work's own error, which may quote users' data.
    OneTimeWork(String),
}

/// As a host's report has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReloadAnswer {
    pub request: i64,
    pub error: Option<String>,
    pub is_work_error: bool,
    pub needs_restart: Vec<String>,
    pub warnings: Vec<String>,
}

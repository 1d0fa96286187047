use serde::Serialize;

/// What an operator has set for a work, or for one group of its jobs. It holds on all hosts, and beats the configuration.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "web", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Limit {
    /// The work.
    pub work: String,
    /// `None` for the whole work.
    pub group: Option<String>,
    /// Whether the group is paused.
    pub paused: bool,
    /// The most runs at once.
    pub concurrency: Option<u32>,
    /// The most starts per period.
    pub rate: Option<String>,
}

impl Limit {
    pub(crate) fn describe(&self) -> Option<String> {
        match (self.concurrency, &self.rate) {
            (Some(most), Some(rate)) => Some(format!("{most} at once and {rate}")),
            (Some(most), None) => Some(format!("{most} at once")),
            (None, rate) => rate.clone(),
        }
    }
}

/// A change for [`Client::limit`](crate::Client::limit). What it does not name stays.
///
/// ```
/// let change = workrole::NewLimit::new("sync").group("acme").concurrency(2).rate("10/s");
/// let lift = workrole::NewLimit::new("sync").group("acme").clear();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NewLimit {
    pub(crate) work: String,
    pub(crate) group: Option<String>,
    pub(crate) concurrency: Option<u32>,
    pub(crate) rate: Option<String>,
    pub(crate) clears: bool,
}

impl NewLimit {
    /// For all of a work's runs.
    pub fn new(work: impl Into<String>) -> Self {
        Self { work: work.into(), group: None, concurrency: None, rate: None, clears: false }
    }

    /// For those of one group only.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// The most runs at once, from 1.
    pub fn concurrency(self, runs: u32) -> Self {
        Self { concurrency: Some(runs), ..self }
    }

    /// The most starts in any one period, such as `"100/min"`.
    pub fn rate(self, rate: impl Into<String>) -> Self {
        Self { rate: Some(rate.into()), ..self }
    }

    /// First removes both, so that the configuration holds again. A pause stays.
    pub fn clear(self) -> Self {
        Self { clears: true, ..self }
    }
}

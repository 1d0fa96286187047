//! Starting an instance, and signalling one.

use serde::{Deserialize, Serialize};

use super::{Job, JobOptions, Json};
use crate::limits;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub key: String,
    /// It names the workflow, and holds the input.
    pub job: Job,
    /// A child that outlives its parent.
    #[serde(default)]
    pub detached: bool,
}

impl Start {
    pub fn check(&self) -> limits::Check {
        limits::key(&self.key)?;
        match (&self.job.key, self.job.options()) {
            (None, JobOptions { group: None, expires: None, .. }) => self.job.check_tied("an instance"),
            _ => Err("an instance's job cannot have a key, a group or an expiry".into()),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signal {
    pub workflow: String,
    pub key: String,
    pub name: String,
    pub data: Json,
}

impl Signal {
    pub fn check(&self) -> limits::Check {
        limits::name(&self.workflow).and(limits::key(&self.key)).and(limits::name(&self.name))?;
        limits::json("payload", self.data.get())
    }
}

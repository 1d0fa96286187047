//! Workflow instances. Each has one job, which is scheduled while the instance waits and made ready by its inbox.
//!
//! Whoever changes an instance locks its row first, so a signal and the end of a run are always in some order: either
//! the signal finds the job scheduled, or the run finds the signal. What comes in any number is done for all instances at
//! once, in a fixed number of round trips.

mod children;
mod control;
mod ending;
mod forking;
mod instance;
mod journals;
mod parking;
mod removal;
mod saves;
mod signals;
mod starting;
mod steps;
mod summary;
mod undone;
mod withdrawal;

pub(crate) use control::{ExpectedInstance, cancel, expect, retry};
pub(super) use control::{lock_instances, runs_instance};
pub(super) use ending::notify_instances;
pub(crate) use forking::fork;
pub(crate) use journals::journals;
pub(super) use parking::{adopt, wake_parked};
pub(crate) use removal::delete;
pub(super) use removal::prune;
pub(super) use saves::{RunSave, save_all};
pub(super) use signals::{SignalChecker, deliver_signals, signal_each};
#[cfg(test)]
pub(crate) use starting::start;
pub(super) use starting::{StartChecker, start_all, start_each};
pub(super) use steps::{NewStep, drop_steps, save_steps};

use super::queue::{self, Tx};
use crate::Result;

/// Ends every operation. Instances are told of the jobs and batches that have ended, which may end further ones.
pub(super) fn settle(tx: &mut Tx) -> Result<()> {
    loop {
        notify_instances(tx)?;
        queue::settle(tx)?;
        if tx.for_workflows.is_empty() {
            return Ok(());
        }
    }
}

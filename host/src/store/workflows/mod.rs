//! Workflow instances. Each has one job, which is scheduled while the instance waits and made ready by its inbox.
//!
//! Whoever changes an instance locks its row first, so a signal and the end of a run are always in some order: either
//! the signal finds the job scheduled, or the run finds the signal.

mod children;
mod control;
mod ending;
mod instance;
mod removal;
mod runs;
mod signals;
mod starting;

pub(crate) use control::{Meant, cancel, expect, retry};
pub(super) use control::{waiting_jobs, wake_parked};
pub(super) use ending::{allow_retry, hear_of_ends};
pub(crate) use removal::delete;
pub(super) use removal::prune;
pub(super) use runs::{halt, journal, save};
pub(crate) use signals::signal;
pub(super) use signals::{Signals, deliver_signals};
pub(crate) use starting::start;
pub(super) use starting::{Startable, start_all};

use super::queue::{self, Tx};
use crate::Result;

/// Ends every operation: instances hear of their jobs and batches, and the queue of what they do about that.
pub(super) fn settle(tx: &mut Tx) -> Result<()> {
    loop {
        hear_of_ends(tx)?;
        queue::settle(tx)?;
        if tx.for_workflows.is_empty() {
            return Ok(());
        }
    }
}

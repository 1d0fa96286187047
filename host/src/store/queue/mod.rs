//! Jobs on their way: enqueue, claim, end, and the keys, groups, batches and limits that decide it.
//!
//! Only this changes a job's state, since only it can run the statements that do. It calls nothing above it. What
//! concerns a workflow it leaves in the transaction, as a [`ForWorkflow`].

pub(super) mod alerts;
pub(crate) mod batches;
mod chunks;
pub(super) mod claims;
pub(super) mod dead_on_arrival;
pub(super) mod declarations;
pub(crate) mod enqueue;
mod follow_ups;
pub(crate) mod holds;
pub(super) mod keys;
pub(super) mod locks;
pub(super) mod missing_keys;
pub(super) mod permits;
pub(super) mod promotion;
pub(crate) mod removal;
mod successors;
pub(super) mod transitions;
pub(super) mod turns;
mod tx;

pub(crate) use tx::Tx;
pub(super) use tx::{ForWorkflow, JobEnd};

use crate::Result;

/// Does once what an operation's changes call for. It comes last, so that a batch has all the jobs that its members add
/// as they end.
pub(super) fn settle(tx: &mut Tx) -> Result<()> {
    promotion::wake(tx)?;
    if std::mem::take(&mut tx.unsettled.has_freed_keys) {
        successors::promote(tx)?;
    }
    batches::settle(tx)?;
    alerts::settle(tx)?;
    turns::settle(tx)
}

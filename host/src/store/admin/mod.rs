//! What operators and clients do to a store: cancel, retry, erase, pause, limit, copy and reseal, and the record of who
//! did.

pub(crate) mod audit;
pub(crate) mod copy;
pub(crate) mod encryption;
pub(crate) mod jobs;
pub(crate) mod limits;
pub(crate) mod reseal;
#[cfg(feature = "web")]
pub(crate) mod sign_outs;

use workrole_plugin::__private::protocol::Close;

use super::{
    db::sql,
    queue::{Tx, batches},
    views, workflows,
};
use crate::{Batch, Result};

/// Gives the batch as this leaves it.
pub(crate) fn close_batch(tx: &mut Tx, close: &Close) -> Result<Batch> {
    batches::BatchChecker::lock(tx, [], [close])?.check_close(close)?;
    batches::close_all(tx, [close].into_iter())?;
    workflows::settle(tx)?;
    views::batches::show(tx, &close.batch)
}

/// Changes nothing, yet needs the write lock and room on the disk. No work can have this name.
pub(crate) fn probe(tx: &mut Tx) -> Result<()> {
    tx.execute(sql!("INSERT INTO pauses (work) VALUES (' ')"), &[])?;
    tx.execute(sql!("DELETE FROM pauses WHERE work = ' '"), &[])
}

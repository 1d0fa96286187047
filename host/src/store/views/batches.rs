//! Batches as people see them.

use crate::{
    Batch, BatchState, Result,
    store::db::{Reader, no_such_batch, params, sql},
};

macro_rules! select_batch {
    () => {
        "SELECT name, state, created_at, total, done, dead, cancelled, unfinished FROM batch_counts "
    };
}

pub(crate) fn show(tx: &mut Reader, name: &str) -> Result<Batch> {
    tx.first(sql!(select_batch!(), "WHERE name = $1"), &params![name])?.ok_or_else(|| no_such_batch(name))
}

/// The newest first.
pub(crate) fn list(
    tx: &mut Reader,
    state: Option<BatchState>,
    before: Option<&str>,
    limit: usize,
) -> Result<Vec<Batch>> {
    let until = before.map_or(Ok(i64::MAX), |name| show(tx, name).map(|batch| batch.created_at.0))?;
    let sql = sql!(
        select_batch!(),
        "WHERE state = coalesce($1, state) AND created_at <= $3 AND (created_at < $3 OR name < $4)
         ORDER BY created_at DESC, name DESC LIMIT $2"
    );
    tx.all(sql, &params![state.map(BatchState::as_str), limit, until, before.unwrap_or_default()])
}

//! Batches as people see them.

use crate::{
    Batch, BatchState, Result,
    store::db::{FromRow, Reader, Row, no_such_batch, params, sql},
};

macro_rules! select_batch {
    () => {
        "SELECT name, state, created_at, total, done, dead, cancelled, unfinished, last_queue,
             (SELECT is_cancelled FROM batches WHERE batches.id = batch_counts.id) AS is_cancelled
         FROM batch_counts "
    };
}

fn read(row: &mut Row) -> Result<Batch> {
    Ok(Batch { then: row.get("last_queue")?, is_cancelled: row.get("is_cancelled")?, ..Batch::from_row(row)? })
}

pub(crate) fn find(tx: &mut Reader, name: &str) -> Result<Option<Batch>> {
    Ok(find_all(tx, [name].into_iter())?.pop())
}

/// Those that exist.
pub(crate) fn find_all<'a>(tx: &mut Reader, names: impl Iterator<Item = &'a str>) -> Result<Vec<Batch>> {
    tx.query_each(sql!(select_batch!(), "WHERE name = $1"), names.map(|name| params![name]), read)
}

pub(crate) fn show(tx: &mut Reader, name: &str) -> Result<Batch> {
    find(tx, name)?.ok_or_else(|| no_such_batch(name))
}

/// The newest first. `pattern` must match a name.
pub(crate) fn list(
    tx: &mut Reader,
    state: Option<BatchState>,
    pattern: Option<&str>,
    before: Option<&str>,
    limit: usize,
) -> Result<Vec<Batch>> {
    let until = match before {
        Some(name) => show(tx, name)?.created_at.0,
        None => i64::MAX,
    };
    let sql = sql!(
        select_batch!(),
        "WHERE state = coalesce($1, state) AND created_at <= $3 AND (created_at < $3 OR name < $4)
             AND (CAST($5 AS TEXT) IS NULL OR textregexeq(name, $5))
         ORDER BY created_at DESC, name DESC LIMIT $2"
    );
    tx.query(sql, &params![state.map(BatchState::as_str), limit, until, before.unwrap_or_default(), pattern], read)
}

//! Proof that a write was made, by which its repeat after a commit of unknown fate is known.

use std::collections::BTreeMap;

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Result,
    store::{
        db::{params, to_json},
        queue::Tx,
    },
};

/// How long one is kept that is never acknowledged.
const KEEP: i64 = 86_400_000;

pub(super) fn find<T: DeserializeOwned>(tx: &mut Tx, ids: impl Iterator<Item = i64>) -> Result<BTreeMap<i64, Vec<T>>> {
    let found = tx.query_bulk(
        |sql| sql.find_receipts,
        ids.map(|id| params![id]),
        |row| Ok((row.get("id")?, row.json("jobs")?.unwrap_or_default())),
    )?;
    Ok(BTreeMap::from_iter(found))
}

/// If the first write is still being committed, the driver reports `Busy`.
pub(super) fn keep<'a, T: Serialize + 'a>(
    tx: &mut Tx,
    receipts: impl IntoIterator<Item = (i64, &'a [T])>,
) -> Result<()> {
    let receipts = Vec::from_iter(receipts.into_iter().map(|(id, jobs)| (id, to_json(&jobs))));
    let expires_at = tx.now + KEEP;
    tx.execute_bulk(|sql| sql.add_receipts, receipts.iter().map(|(id, jobs)| params![*id, expires_at, jobs]))
}

pub(crate) fn forget(tx: &mut Tx, ids: &[i64]) -> Result<()> {
    tx.execute_bulk(|sql| sql.remove_receipts, ids.iter().map(|id| params![*id]))
}

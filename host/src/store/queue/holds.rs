//! Placing and lifting holds.

use std::collections::BTreeMap;

use super::Tx;
use crate::{
    Result,
    store::{
        db::{NO_GROUP, params, sql},
        types::NewHold,
    },
};

/// A hold that lasts longer stays as it is.
pub(in crate::store) fn place<'a>(tx: &mut Tx, holds: impl IntoIterator<Item = &'a NewHold>) -> Result<()> {
    // Sorted, so that two hosts lock their rows in one order.
    let mut longest = BTreeMap::<_, i64>::new();
    for hold in holds {
        let delay = longest.entry((hold.group.as_deref().unwrap_or(NO_GROUP), &*hold.work)).or_default();
        *delay = hold.delay.max(*delay);
    }
    tx.wake.jobs |= !longest.is_empty();
    let sql = sql!(
        "INSERT INTO holds (grp, work, timed_at, ends_at) VALUES ($1, $2, $3, $4)
         ON CONFLICT (grp, work) DO UPDATE SET timed_at = $3, ends_at = $4 WHERE holds.ends_at < $4"
    );
    let now = tx.now;
    tx.execute_each(sql, longest.iter().map(|((group, work), delay)| params![*group, *work, now, now + delay]))
}

/// With no group, that of the whole work. Says whether it was in force.
pub(crate) fn lift(tx: &mut Tx, work: &str, group: Option<&str>) -> Result<bool> {
    let now = tx.now;
    let sql = sql!("DELETE FROM holds WHERE grp = $2 AND work = $1 RETURNING ends_at");
    let ends_at: Option<i64> = tx.first(sql, &params![work, group.unwrap_or(NO_GROUP)])?;
    let was_held = ends_at.is_some_and(|at| at > now);
    tx.wake.jobs |= was_held;
    if let Some(group) = group.filter(|_| was_held) {
        tx.group_changed(&work.into(), group);
    }
    Ok(was_held)
}

/// Removes up to `most` that have ended, and says whether more may be left.
pub(in crate::store) fn sweep(tx: &mut Tx, most: usize) -> Result<bool> {
    let now = tx.now;
    let sql =
        sql!("SELECT grp, work FROM holds WHERE ends_at <= $1 ORDER BY ends_at LIMIT $2"; "FOR UPDATE SKIP LOCKED");
    let ended: Vec<(String, String)> =
        tx.query(sql, &params![now, most], |row| Ok((row.get("grp")?, row.get("work")?)))?;
    let sql = sql!("DELETE FROM holds WHERE grp = $1 AND work = $2");
    tx.execute_each(sql, ended.iter().map(|(group, work)| params![group, work]))?;
    Ok(ended.len() == most)
}

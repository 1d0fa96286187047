//! Groups take turns.
//!
//! Whoever changes a group appends its name to `group_changes`, and so locks nothing that a claim needs. One claim at a
//! time holds the queue's lock. It folds the changes into `turns`, serves the groups at the front, and sends those that
//! have more to the back. A group that is held loses its turn, and so costs nothing until it changes again.
//!
//! The jobs without a group take turns as the group `NO_GROUP`. They leave no changes, which keeps a queue that
//! has only those free of all this.

mod changes;
mod page;
mod serving;
mod visits;

use super::Tx;
use crate::{
    Result,
    store::db::{params, sql},
};
pub(in crate::store) use changes::sweep;
pub(super) use changes::{change_all, fold_all, settle};
pub(super) use serving::{serve, serve_out_of_turn};

/// The most turns that are served together.
const PAGE: usize = 2000;
/// Where jobs are so quick that they are claimed ahead, a group gives this many at a turn.
const LONG_TURN: usize = 16;
/// A group that waits for its rate is looked at again after this long at the latest.
const LONGEST_WAIT: i64 = 600_000;

/// Gives the groups whose waits are over their places, and those that a fast clock has put too far off.
pub(super) fn promote(tx: &mut Tx) -> Result<()> {
    let sql = sql!(
        "SELECT queue, grp, priority FROM turns WHERE due_at BETWEEN $1 AND $2 ORDER BY due_at LIMIT $3";
        "FOR UPDATE SKIP LOCKED"
    );
    let times = [params![0, tx.now, PAGE], params![tx.now + 2 * LONGEST_WAIT, i64::MAX, PAGE]];
    let due: Vec<(String, String, i64)> =
        tx.query_each(sql, times, |row| Ok((row.get("queue")?, row.get("grp")?, row.get("priority")?)))?;
    let rows = due.iter().map(|(queue, group, priority)| params![queue, group, *priority, None::<i64>]);
    tx.db.change_jobs(|sql| sql.update_turns, rows)
}

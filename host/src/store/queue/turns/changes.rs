//! The table `group_changes`: appending to it, and folding it into turns.

use std::sync::Arc;

use indexmap::IndexSet;

use super::PAGE;
use crate::{
    Result,
    store::{
        db::{params, sql, to_json},
        queue::Tx,
    },
};

/// The most changes that are read together, and their bytes.
const FOLD_ROWS: usize = 1000;
const FOLD_BYTES: usize = 256 << 10;
/// A fold reads no further once it has met this many groups.
const FOLD_GROUPS: usize = 10_000;
/// Changes that no claim has folded in this time are left to upkeep.
const STALE_AFTER: i64 = 2000;

/// Appends the changes that the transaction has made.
pub(in crate::store::queue) fn settle(tx: &mut Tx) -> Result<()> {
    let mut rows = Vec::new();
    for (queue, changed) in std::mem::take(&mut tx.unsettled.groups) {
        let names = distinct(&changed.names);
        let returned = distinct(&changed.returned);
        if !names.is_empty() {
            let returned = if returned.is_empty() { None } else { Some(to_json(&returned)) };
            rows.push((queue, to_json(&names), returned));
        }
    }
    tx.wake.jobs |= !rows.is_empty();
    let now = tx.now;
    let sql = sql!("INSERT INTO group_changes (queue, at, names, returned) VALUES ($1, $2, $3, $4)");
    tx.execute_each(sql, rows.iter().map(|(queue, names, returned)| params![queue, now, names, returned]))
}

/// In the order in which they first come.
fn distinct(names: &[String]) -> Vec<&str> {
    IndexSet::<_>::from_iter(names.iter().map(String::as_str)).into_iter().collect()
}

/// After the rules for a queue's groups have changed.
pub(in crate::store::queue) fn change_all(tx: &mut Tx, queue: &str) -> Result<()> {
    let groups: Vec<String> =
        tx.all(sql!("SELECT DISTINCT grp FROM ready WHERE queue = $1 AND grp > ''"), &params![queue])?;
    let queue = Arc::from(queue);
    for page in groups.chunks(PAGE) {
        for group in page {
            tx.group_changed(&queue, group);
        }
        settle(tx)?;
    }
    Ok(())
}

/// What a fold has found.
struct Fold {
    groups: IndexSet<String>,
    is_last: bool,
}

/// Gives the groups of the oldest changes their turns. It needs the queue's lock.
fn fold(tx: &mut Tx, queue: &str) -> Result<Fold> {
    // A backlog names the same groups again and again, and each needs only one look.
    let mut groups = IndexSet::new();
    let mut returned = IndexSet::new();
    let is_last = loop {
        let changes = take_changes(tx, queue)?;
        groups.extend(changes.names);
        returned.extend(changes.returned);
        if changes.is_last || groups.len() + returned.len() >= FOLD_GROUPS || tx.is_late() {
            break changes.is_last;
        }
    };

    // The changes are taken away before the tickets are read, so one that is committed in between stays.
    tx.db.change_jobs(|sql| sql.give_turns, groups.iter().map(|group| params![queue, group]))?;
    // A group whose job was handed back has not had its turn.
    let returned = returned.iter().rev().map(|group| params![queue, group]);
    tx.db.change_jobs(|sql| sql.move_turns_to_front, returned)?;
    Ok(Fold { groups, is_last })
}

/// Folds until no change is left, or the transaction is out of time. It needs the queue's lock.
pub(in crate::store::queue) fn fold_all(tx: &mut Tx, queue: &str) -> Result<()> {
    while !fold(tx, queue)?.is_last && !tx.is_late() {}
    Ok(())
}

/// Rows of `group_changes`, joined in their order.
struct Changes {
    names: Vec<String>,
    returned: Vec<String>,
    is_last: bool,
}

struct ChangeRow {
    id: i64,
    names: Vec<String>,
    returned: Vec<String>,
}

/// Removes the oldest.
fn take_changes(tx: &mut Tx, queue: &str) -> Result<Changes> {
    let sql = sql!(
        "DELETE FROM group_changes
         WHERE queue = $1 AND id <= (
             SELECT max(id) FROM (
                 SELECT id, sum(bytes) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
                 FROM (SELECT id, octet_length(names) AS bytes FROM group_changes WHERE queue = $1 ORDER BY id LIMIT $2) AS oldest
             ) AS sized
             WHERE bytes_before < $3)
         RETURNING id, octet_length(names) AS bytes, names, returned"
    );
    let mut bytes = 0;
    let mut rows = tx.query(sql, &params![queue, FOLD_ROWS, FOLD_BYTES], |row| {
        bytes += row.get::<usize>("bytes")?;
        Ok(ChangeRow {
            id: row.get("id")?,
            names: row.json("names")?.unwrap_or_default(),
            returned: row.json("returned")?.unwrap_or_default(),
        })
    })?;
    rows.sort_unstable_by_key(|row| row.id);
    let is_last = rows.len() < FOLD_ROWS && bytes < FOLD_BYTES;
    let mut changes = Changes { names: Vec::new(), returned: Vec::new(), is_last };
    for row in rows {
        changes.names.extend(row.names);
        changes.returned.extend(row.returned);
    }
    Ok(changes)
}

/// Folds the changes of the queues that nobody claims from, so that none outlives its jobs. Says whether more may be
/// left.
pub(in crate::store) fn sweep(tx: &mut Tx) -> Result<bool> {
    // It steps from one queue to the next in the index.
    let sql = sql!(
        "WITH RECURSIVE changed (queue) AS (
             SELECT min(queue) FROM group_changes
             UNION ALL
             SELECT (SELECT min(queue) FROM group_changes WHERE queue > changed.queue) FROM changed WHERE queue IS NOT NULL
         )
         SELECT queue FROM changed
         WHERE (SELECT at FROM group_changes WHERE queue = changed.queue ORDER BY id LIMIT 1) NOT BETWEEN $1 AND $2"
    );
    let now = tx.now;
    let mut more = false;
    for queue in tx.all::<String>(sql, &params![now - STALE_AFTER, now + STALE_AFTER])? {
        if more && tx.is_late() {
            break;
        }
        if tx.try_lock(&queue)? {
            let groups = fold(tx, &queue)?.groups;
            tx.db.change_jobs(|sql| sql.drop_idle_turns, groups.iter().map(|group| params![&queue, group]))?;
            more = true;
        }
    }
    Ok(more)
}

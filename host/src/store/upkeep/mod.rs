//! What time brings about: expiry and retention, and what no single transaction could see through.
//!
//! Each piece is bounded in rows and in bytes, and says whether more is left, so that the next sweep follows at once.

pub(crate) mod clock;
mod names;
mod samples;

use super::{
    admin::encryption,
    db::{Counts, Sql, params, sql},
    hosts::retention,
    queue::{Tx, batches, declarations, holds, keys, promotion, removal, turns},
    rules,
    types::{Retention, Sweep, Swept},
    workflows,
};
use crate::Result;

/// The most rows that one pass removes from a table, so that it never holds the store for long.
const STEP: usize = 2000;
const KEEP_HOSTS: i64 = 3_600_000;
/// A transaction that stalled after it read the clock must still find the starts that count at that time.
const KEEP_PERMITS: i64 = 15_000;

pub(super) fn sweep(tx: &mut Tx, Sweep { keep, polled }: Sweep) -> Result<Swept> {
    let mut more = declarations::sweep(tx)?;
    let queues = Counts::list(tx)?;
    let own = retention::of_works(tx, keep)?;
    let keep_of = |name: &str| own.get(name).copied().unwrap_or(keep);
    let has_sampled = samples::take(tx, &queues, polled)?;
    more |= removal::prune(tx, &queues, keep_of, STEP)?;
    more |= promotion::expire(tx)?;
    more |= batches::sweep(tx, keep)?;
    more |= clock::correct(tx)?;
    more |= keys::sweep(tx, STEP)?;
    more |= holds::sweep(tx, STEP)?;
    more |= workflows::prune(tx, |name| keep_of(name).workflows)?;
    record_replacements(tx)?;
    more |= remove_old(tx, keep)?;
    names::forget_unused(tx)?;
    encryption::sweep(tx)?;
    let mut swept = tx.maintain()?;
    swept.warnings.extend(tx.sealer().missing_keys());
    // Last, since it holds up the claims of a queue until the commit.
    more |= turns::sweep(tx)?;
    Ok(Swept { more: more || swept.more, has_sampled, ..swept })
}

/// So that a host stays replaced once the one in its place has stopped. A silent one's row is left to its heartbeat.
fn record_replacements(tx: &mut Tx) -> Result<()> {
    let replaced = rules::hosts::replacements(tx)?;
    let sql = sql!("SELECT id FROM hosts WHERE id = $1 AND live = 0"; "FOR UPDATE SKIP LOCKED");
    let ended = tx.query_each(sql, replaced.keys().map(|old| params![*old]), |row| row.get::<i64>("id"))?;
    let sql = sql!("UPDATE hosts SET replaced_by = $2 WHERE id = $1");
    tx.execute_each(sql, ended.iter().map(|old| params![*old, replaced[old]]))
}

/// How a table's old rows are found and removed.
struct AgeLimit {
    /// Takes the time before which a row is old, and the most rows.
    find: Sql,
    remove: Sql,
    kept_for: i64,
}

macro_rules! age_limit {
    ($table:literal, $key:literal, $kept_for:expr, $($condition:expr),+) => {
        AgeLimit {
            find: sql!("SELECT ", $key, " AS id FROM ", $table, " WHERE ", $($condition),+, " LIMIT $2"; "FOR UPDATE SKIP LOCKED"),
            remove: sql!("DELETE FROM ", $table, " WHERE ", $key, " = $1"),
            kept_for: $kept_for,
        }
    };
}

fn remove_old(tx: &mut Tx, keep: Retention) -> Result<bool> {
    let tables = [
        // Detached replies may be kept for long, and so be many.
        age_limit!("replies", "job", 0, "caller = 0 AND expires_at < $1"),
        age_limit!("replies", "job", 0, "caller > 0 AND expires_at < $1"),
        age_limit!("receipts", "id", 0, "expires_at < $1"),
        age_limit!("sign_outs", "id", 0, "expires_at < $1"),
        age_limit!("permits", "id", KEEP_PERMITS, "owner IS NULL AND free_at < $1"),
        age_limit!("hosts", "id", KEEP_HOSTS, "live = 0 AND (name IS NULL OR beat_at < $1)"),
        age_limit!("alerts", "host", KEEP_HOSTS, "at < $1 AND host NOT IN (SELECT id FROM hosts)"),
        age_limit!("reloads", "host", KEEP_HOSTS, "at < $1 AND host NOT IN (SELECT id FROM hosts)"),
        age_limit!("audit", "id", keep.audit, "at < $1"),
    ];
    let now = tx.now;
    let old: Vec<Vec<i64>> = tx.all_of(tables.iter().map(|table| (table.find, params![now - table.kept_for, STEP])))?;
    for (table, ids) in tables.iter().zip(&old) {
        tx.execute_each(table.remove, ids.iter().map(|id| params![*id]))?;
    }
    Ok(old.iter().any(|ids| ids.len() == STEP))
}

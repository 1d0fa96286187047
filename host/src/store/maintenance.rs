//! What time brings about: expiry and retention, and what no single transaction could see through.

use workrole_plugin::JobId;

use super::{
    batches, clock, completion, declarations,
    driver::Table,
    erasing, keys, names, retention,
    row::{params, values},
    samples, status,
    transitions::{self, Locked},
    tx::Tx,
    types::{Retention, Sweep, Swept},
    workflows,
};
use crate::{JobState, QueueStatus, Result};

/// The most rows that one pass removes from a table, so that it never holds the store for long.
const SWEEP: i64 = 2000;
const KEEP_HOSTS: i64 = 3_600_000;
/// A transaction that stalled after it read the clock must still find the starts that count at that time.
const KEEP_PERMITS: i64 = 15_000;

pub(super) fn sweep(tx: &mut Tx, Sweep { keep, polled }: Sweep) -> Result<Swept> {
    let has_more_declarations = declarations::sweep(tx)?;
    let (queues, own) = (status::counts(tx)?, retention::of_works(tx, keep)?);
    let keep_of = |name: &str| own.get(name).copied().unwrap_or(keep);
    let has_sampled = samples::take(tx, &queues, polled)?;
    let mut more = prune(tx, &queues, keep_of)? || has_more_declarations;
    let rest = "expires_at IS NOT NULL AND expires_at <= $1 LIMIT $2 FOR UPDATE SKIP LOCKED";
    let expired = transitions::lock_where(tx, Table::Waiting, rest, params![tx.now, SWEEP])?;
    more |= expired.len() as i64 == SWEEP;
    completion::change(tx, expired.into_iter().map(Locked::expire))?;
    more |= cancel_members(tx)? | batches::sweep(tx, keep)? | clock::correct(tx)?;
    // A successor may have been committed after its holder's end.
    tx.unsettled.keys = true;
    let sql = "SELECT queue, key, job FROM keys WHERE free_at <= $1 LIMIT $2 FOR UPDATE SKIP LOCKED";
    let lapsed: Vec<(String, String, JobId)> = tx.all(sql, params![tx.now, SWEEP])?;
    keys::free(tx, lapsed.iter().map(|(queue, key, job)| ((&**queue, &**key), *job)))?;
    more |= lapsed.len() as i64 == SWEEP;
    more |= workflows::prune(tx, |name| keep_of(name).workflows)?;
    more |= remove_old(tx, keep)?;
    names::tidy(tx)?;
    tx.db.maintain().map(|swept| Swept { more: more || swept.more, has_sampled, ..swept })
}

/// From the tables that only age empties. One query looks at all. Says whether more may be left.
fn remove_old(tx: &mut Tx, keep: Retention) -> Result<bool> {
    let of_gone_host = "at < $3 AND host NOT IN (SELECT id FROM hosts)";
    let lost_host = format!("live = 0 AND (name IS NULL OR beat_at < $3 OR {})", status::IS_REPLACED);
    let tables = [
        // Detached replies may be kept for long, and so be many.
        ("replies", "job", "caller = 0 AND expires_at < $1"),
        ("replies", "job", "caller > 0 AND expires_at < $1"),
        ("receipts", "id", "expires_at < $1"),
        ("sign_outs", "id", "expires_at < $1"),
        ("permits", "id", "owner IS NULL AND free_at < $2"),
        ("hosts", "id", &lost_host),
        ("alerts", "host", of_gone_host),
        ("reloads", "host", of_gone_host),
        ("audit", "id", "at < $4"),
    ];
    let times = params![tx.now, tx.now - KEEP_PERMITS, tx.now - KEEP_HOSTS, tx.now - keep.audit, SWEEP];
    let select = |(table, key, condition): (&str, &str, &str)| {
        format!("SELECT {key} FROM {table} WHERE {condition} LIMIT $5 FOR UPDATE SKIP LOCKED")
    };
    let parts = (0..)
        .zip(tables)
        .map(|(place, table)| format!("SELECT CAST({place} AS BIGINT), old.* FROM ({}) AS old", select(table)));
    let old: Vec<(u64, i64)> = tx.all(&Vec::from_iter(parts).join(" UNION ALL "), times)?;
    let mut more = false;
    for (place, (table, key, _)) in (0..).zip(tables) {
        let keys: Vec<_> = old.iter().filter(|(own, _)| *own == place).map(|(_, key)| *key).collect();
        tx.execute_for(&format!("DELETE FROM {table} WHERE {key} = ANY($1)"), &keys)?;
        more |= keys.len() as i64 == SWEEP;
    }
    Ok(more)
}

/// Of the batches that are cancelled. Says whether more may be left.
fn cancel_members(tx: &mut Tx) -> Result<bool> {
    let (names, mut jobs) = (batches::cancelled(tx)?, Vec::new());
    for table in [Table::Waiting, Table::Running] {
        let sql = format!("SELECT id FROM {table} WHERE batch = $1 AND id > 0 LIMIT $2");
        let ids: Vec<JobId> = tx.query_each(&sql, names.iter().map(|name| values![name, SWEEP]), SWEEP as usize)?;
        if !ids.is_empty() {
            jobs.extend(transitions::lock_where(tx, table, "id = ANY($1) FOR UPDATE SKIP LOCKED", params![&ids])?);
        }
    }
    let changes: Vec<_> = jobs.into_iter().filter_map(|job| job.cancel(Some("its batch was cancelled"))).collect();
    let more = batches::stop_awaiting(tx, &names)? || changes.len() as i64 >= SWEEP;
    completion::change(tx, changes).map(|()| more)
}

/// Removes finished jobs, and says whether more may be left.
fn prune(tx: &mut Tx, queues: &[QueueStatus], keep_of: impl Fn(&str) -> Retention) -> Result<bool> {
    let now = tx.now;
    let shelves = queues.iter().flat_map(|queue| {
        let keep = keep_of(&queue.name);
        [
            (JobState::Done, queue.done, keep.done),
            (JobState::Dead, queue.dead, keep.dead),
            (JobState::Cancelled, queue.cancelled, keep.done),
        ]
        .into_iter()
        .filter(|(_, count, _)| *count > 0)
        .map(|(state, _, keep)| values![&queue.name, state, now - keep, SWEEP])
    });
    let sql = "SELECT id, queue, state, size FROM finished WHERE queue = $1 AND state = $2 AND finished_at <= $3
               ORDER BY finished_at LIMIT $4 FOR UPDATE SKIP LOCKED";
    let jobs = tx.query_each(sql, shelves, SWEEP as usize)?;
    erasing::remove(tx, &jobs).map(|()| jobs.len() as i64 == SWEEP)
}

//! Counting runs towards the limits that hold across all hosts: global concurrency, rates, and once per store.

use std::collections::BTreeMap;

use super::Tx;
use crate::{
    Result, WorkInfo,
    model::Rate,
    store::{
        db::{NO_GROUP, params, sql},
        rules::{
            limits,
            room::{self, MOST_CLOCK_LEAD, Room, SLICES},
        },
        types::{Grant, Limits, OwnerId, PermitId},
    },
};

/// How many more runs may start. The work stays locked, so that no other host decides meanwhile.
pub(super) fn lock_room(tx: &mut Tx, work: &str, limits: Limits) -> Result<Room> {
    if limits.any() && !tx.try_lock(work)? {
        return Ok(Room::Full);
    }
    let mut room = Room::ANY;
    if let Some(rate) = limits.rate {
        let used = room::under_rates(tx, work, &[(NO_GROUP, rate)])?[0];
        if used.needs_merge {
            merge(tx, work, NO_GROUP, rate)?;
        }
        room = used.room;
    }
    if let Some(most) = limits.concurrency
        && matches!(room, Room::Free(_))
    {
        let running = room::running(tx, work)? + tx.counts(work).running;
        room = room.and(Room::under(most, running));
    }
    Ok(room)
}

/// The starts of one slice of a rate's period.
#[derive(Default)]
struct Slice {
    starts: i64,
    spent_at: i64,
    free_at: i64,
}

/// Leaves one row for each slice of the period, which frees with the last of its starts. So a rate is never exceeded,
/// and its cost does not grow with its size. It needs the work's lock.
pub(super) fn merge(tx: &mut Tx, work: &str, group: &str, Rate { period, .. }: Rate) -> Result<()> {
    let now = tx.now;
    // What a clock that ran fast has stamped counts as from now.
    let pull_back =
        sql!("UPDATE permits SET spent_at = $2 WHERE work = $1 AND grp = $4 AND free_at > $2 AND spent_at > $3");
    tx.execute(pull_back, &params![work, now, now + MOST_CLOCK_LEAD, group])?;
    let sql = sql!(
        "DELETE FROM permits WHERE work = $1 AND grp = $3 AND free_at > $2 AND owner IS NULL
         RETURNING starts, spent_at, free_at"
    );
    let rows = tx.query(sql, &params![work, now, group], |row| {
        Ok(Slice { starts: row.get("starts")?, spent_at: row.get("spent_at")?, free_at: row.get("free_at")? })
    })?;
    let mut slices = BTreeMap::<i64, Slice>::new();
    for row in rows {
        let slice = slices.entry(row.spent_at / (period / SLICES + 1)).or_default();
        slice.starts += row.starts;
        slice.spent_at = slice.spent_at.max(row.spent_at);
        slice.free_at = slice.free_at.max(row.free_at.min(row.spent_at + period));
    }
    let rows = slices.values().map(|it| params![tx.random_id(), work, group, it.starts, it.spent_at, it.free_at]);
    let rows = Vec::from_iter(rows);
    tx.db.change_jobs(|sql| sql.add_starts, rows)
}

/// Starts that count towards the rate of a group, or with `NO_GROUP` of the whole work.
pub(super) struct Spending<'a> {
    pub group: &'a str,
    pub rate: Rate,
    pub starts: usize,
}

/// It is their claims that count towards the concurrency.
pub(super) fn spend<'a>(tx: &mut Tx, work: &str, all: impl IntoIterator<Item = Spending<'a>>) -> Result<()> {
    let now = tx.now;
    let mut rows = Vec::new();
    for Spending { group, rate, starts } in all {
        if starts > 0 {
            rows.push(params![tx.random_id(), work, group, starts, now, now + rate.period]);
        }
    }
    tx.db.change_jobs(|sql| sql.add_starts, rows)
}

/// A permit for one run that no claim has counted: of a work that has no jobs, or of a part of a chunk. Asking
/// again with the same `id` is safe.
pub(in crate::store) fn acquire(tx: &mut Tx, id: PermitId, owner: OwnerId, work: &WorkInfo) -> Result<Grant> {
    let mut limits = limits::in_force(tx, &work.name, Some(work))?;
    if work.has_queue() {
        // The chunk's claim still has its place.
        limits.concurrency = None;
    }
    let room = lock_room(tx, &work.name, limits)?;
    if tx.exists(sql!("SELECT 1 FROM permits WHERE id = $1"), &params![id])? {
        return Ok(Grant::Granted);
    }
    match room {
        Room::Full => return Ok(Grant::Denied(None)),
        // The rate may free sooner: a permit that leads to no run is given back, and the clock can be moved.
        Room::Until(at) => return Ok(Grant::Denied(Some(at.min(tx.now + 1000)))),
        Room::Free(_) => {}
    }
    let has_run = sql!("SELECT 1 FROM one_time_runs WHERE work = $1 AND version = $2");
    if let Some(version) = &work.once_per_store
        && tx.exists(has_run, &params![&work.name, version])?
    {
        return Ok(Grant::Needless);
    }
    let sql = sql!(
        "INSERT INTO permits (id, work, grp, owner, starts, spent_at, free_at) VALUES ($1, $2, '', $3, 1, $4, $5)
         ON CONFLICT DO NOTHING"
    );
    let free_at = tx.now + limits.rate.map_or(0, |rate| rate.period);
    tx.execute(sql, &params![id, &work.name, owner, tx.now, free_at])?;
    Ok(Grant::Granted)
}

pub(in crate::store) struct Release {
    pub id: PermitId,
    /// A permit that led to no run gives its share of the rate back.
    pub used: bool,
}

pub(in crate::store) fn release(tx: &mut Tx, permits: &[Release]) -> Result<()> {
    let now = tx.now;
    let remove = sql!("DELETE FROM permits WHERE id = $1 AND (free_at + 0 <= $2 OR $3 = 0)");
    tx.execute_each(remove, permits.iter().map(|permit| params![permit.id, now, permit.used]))?;
    let used = permits.iter().filter(|permit| permit.used).map(|permit| params![permit.id]);
    tx.execute_each(sql!("UPDATE permits SET owner = NULL WHERE id = $1"), used)
}

/// For owners that are gone.
pub(in crate::store) fn release_all_of(tx: &mut Tx, owners: &[OwnerId]) -> Result<()> {
    tx.execute_each(
        sql!("UPDATE permits SET owner = NULL WHERE owner = $1"),
        owners.iter().map(|owner| params![*owner]),
    )
}

/// Records that one-time works have run, by name and version.
pub(in crate::store) fn mark_done(tx: &mut Tx, works: &[(&str, &str)]) -> Result<()> {
    let now = tx.now;
    let sql = sql!("INSERT INTO one_time_runs (work, version, at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
    tx.execute_each(sql, works.iter().map(|(work, version)| params![*work, *version, now]))
}

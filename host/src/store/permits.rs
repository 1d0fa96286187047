//! The limits that hold across all hosts: global concurrency, rates, and once per store.

use super::{Tx, driver::params, hosts, random_id};
use crate::{Result, WorkInfo, model::Rate};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
}

impl Limits {
    pub fn of(work: &WorkInfo) -> Self {
        let concurrency = work.once_per_store.as_ref().map(|_| 1).or(work.global_concurrency);
        Self { concurrency, rate: work.rate.as_deref().and_then(|rate| Rate::parse(rate).ok()) }
    }

    pub fn any(self) -> bool {
        self != Self::default()
    }
}

/// How many more runs may start, which is at least one; or else when the rate allows more, with 0 for unknown.
/// The work's row stays locked, so that no other host decides meanwhile.
pub(super) fn room(tx: &mut Tx, work: &str, limits: Limits) -> Result<Result<usize, i64>> {
    if limits.any() && tx.row("SELECT name FROM works WHERE name = $1 FOR UPDATE SKIP LOCKED", params![work])?.is_none()
    {
        return Ok(Err(0));
    }
    unlocked_room(tx, work, limits)
}

pub(crate) fn unlocked_room(tx: &mut Tx, work: &str, limits: Limits) -> Result<Result<usize, i64>> {
    let mut room = i64::MAX;
    if let Some(rate) = limits.rate {
        let sql = "SELECT CAST(sum(starts) AS BIGINT), min(free_at) FROM permits WHERE work = $1 AND free_at > $2";
        if let Some(mut spent) = tx.row(sql, params![work, tx.now])? {
            room = rate.starts - spent.int();
            if room <= 0 {
                return Ok(Err(spent.int()));
            }
        }
    }
    if let Some(most) = limits.concurrency {
        let sql = "SELECT (SELECT count(*) FROM jobs WHERE state = 2 AND queue = $1)
                        + (SELECT count(*) FROM permits WHERE work = $1 AND owner IS NOT NULL)";
        room = room.min(i64::from(most) - tx.int(sql, params![work])?.unwrap_or(0));
    }
    Ok(if room > 0 { Ok(room as usize) } else { Err(0) })
}

/// Counts jobs' starts towards the rate. Their claims count towards the concurrency.
pub(super) fn spend(tx: &mut Tx, work: &str, limits: Limits, starts: usize) -> Result<()> {
    if limits.rate.is_some() && starts > 0 {
        insert(tx, random_id(), work, None, limits, starts as i64)?;
    }
    Ok(())
}

fn insert(tx: &mut Tx, id: i64, work: &str, owner: Option<i64>, limits: Limits, starts: i64) -> Result<()> {
    let free_at = tx.now + limits.rate.map_or(0, |rate| rate.period);
    let sql = "INSERT INTO permits (id, work, owner, starts, free_at) VALUES ($1, $2, $3, $4, $5)";
    tx.execute(sql, params![id, work, owner, starts, free_at]).map(drop)
}

#[derive(Debug, PartialEq)]
pub(crate) enum Grant {
    Granted,
    /// When to ask again, or 0 if unknown.
    Denied(i64),
    /// The one-time work has run for this version.
    Needless,
}

/// A permit for one run of a work that has no jobs. Asking again with the same `id` is safe.
pub(crate) fn acquire(tx: &mut Tx, id: i64, owner: i64, work: &WorkInfo) -> Result<Grant> {
    hosts::fence(tx, owner)?;
    if tx.row("SELECT id FROM permits WHERE id = $1", params![id])?.is_some() {
        return Ok(Grant::Granted);
    }
    let limits = Limits::of(work);
    if let Err(until) = room(tx, &work.name, limits)? {
        // The rate may free sooner: a permit that leads to no run is given back, and the clock can be moved.
        return Ok(Grant::Denied(until.min(tx.now + 1000)));
    }
    let sql = "SELECT at FROM onces WHERE work = $1 AND version = $2";
    if tx.row(sql, params![&work.name, &work.once_per_store])?.is_some() {
        return Ok(Grant::Needless);
    }
    insert(tx, id, &work.name, Some(owner), limits, 1).map(|()| Grant::Granted)
}

/// A permit that led to no run gives its share of the rate back.
pub(crate) fn release(tx: &mut Tx, id: i64, used: bool) -> Result<()> {
    tx.execute("DELETE FROM permits WHERE id = $1 AND (free_at <= $2 OR $3 = 0)", params![id, tx.now, used])?;
    tx.execute("UPDATE permits SET owner = NULL WHERE id = $1", params![id]).map(drop)
}

pub(crate) fn mark_done(tx: &mut Tx, work: &str, version: &str) -> Result<()> {
    let sql = "INSERT INTO onces (work, version, at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    tx.execute(sql, params![work, version, tx.now]).map(drop)
}

//! How many more runs the limits that hold across all hosts allow.

use std::collections::BTreeMap;

use crate::{
    Result,
    model::Rate,
    store::{
        db::{NO_GROUP, Reader, earliest, params, sql},
        types::Limits,
    },
};

/// A large rate is counted in this many slices of its period.
pub(in crate::store) const SLICES: i64 = 256;
/// A transaction that began after the present one may stamp a start this far ahead. Any more is from a clock that ran
/// fast.
pub(in crate::store) const MOST_CLOCK_LEAD: i64 = 15_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Room {
    /// So many may start, which is at least one.
    Free(usize),
    /// A run must end first.
    Full,
    /// A rate or a hold allows the next start at this time.
    Until(i64),
}

impl Room {
    pub const ANY: Self = Self::Free(usize::MAX);

    pub fn under(most: u32, running: i64) -> Self {
        match i64::from(most) - running {
            free @ 1.. => Self::Free(free as usize),
            _ => Self::Full,
        }
    }

    /// What is left under both. If neither has room, this one gives the reason.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Free(ours), Self::Free(theirs)) => Self::Free(ours.min(theirs)),
            (Self::Free(_), held) | (held, _) => held,
        }
    }

    pub fn free(self) -> usize {
        if let Self::Free(free) = self { free } else { 0 }
    }
}

/// How a rate stands.
#[derive(Clone, Copy)]
pub(in crate::store) struct RateUse {
    pub room: Room,
    /// Its rows of `permits` are worth merging.
    pub needs_merge: bool,
}

/// Takes groups of one work, each with its rate, and answers in their order. `NO_GROUP` has the rate of the whole work.
pub(in crate::store) fn under_rates(tx: &mut Reader, work: &str, rates: &[(&str, Rate)]) -> Result<Vec<RateUse>> {
    let now = tx.now;
    let by_group = BTreeMap::from_iter(rates.iter().copied());
    let rows = rates.iter().map(|(group, rate)| params![work, *group, now, now - rate.period]);
    let found = tx.query_bulk(
        |sql| sql.count_starts,
        rows,
        |row| {
            let group: String = row.get("grp")?;
            let rate = by_group[group.as_str()];
            let left = rate.starts - row.get::<i64>("starts")?;
            // The rate may have had another period when the rows were written.
            let as_written: Option<i64> = row.get("first_free_at")?;
            let as_now = row.get::<Option<i64>>("first_spent_at")?.map(|at| at.min(now) + rate.period);
            let next_free = earliest(as_written, as_now).unwrap_or(now);
            let is_ahead = row.get::<Option<i64>>("last_spent_at")? > Some(now + MOST_CLOCK_LEAD);
            let needs_merge = is_ahead || row.get::<i64>("loose_rows")? > 2 * SLICES;
            let room = if left > 0 { Room::Free(left as usize) } else { Room::Until(next_free) };
            Ok((group, RateUse { room, needs_merge }))
        },
    )?;
    let found = BTreeMap::from_iter(found);
    Ok(rates.iter().map(|(group, _)| found[*group]).collect())
}

/// A work's runs on all hosts, as far as they are committed. The jobs of a chunk are one run.
pub(in crate::store) fn running(tx: &mut Reader, work: &str) -> Result<i64> {
    let sql = sql!(
        "SELECT (SELECT CAST(coalesce(sum(running), 0) AS BIGINT) FROM counts WHERE queue = $1)
             + (SELECT count(*) FROM permits WHERE work = $1 AND grp = '' AND owner IS NOT NULL)
             - (SELECT CAST(coalesce(sum(size), 0) AS BIGINT) - count(DISTINCT chunk) FROM claims
                WHERE queue = $1 AND chunk IS NOT NULL) AS running"
    );
    Ok(tx.first(sql, &params![work])?.unwrap_or(0))
}

/// As it is at this moment, with no lock.
pub(in crate::store) fn of_work(tx: &mut Reader, work: &str, limits: Limits) -> Result<Room> {
    let mut room = Room::ANY;
    if let Some(rate) = limits.rate {
        room = under_rates(tx, work, &[(NO_GROUP, rate)])?[0].room;
    }
    if let Some(most) = limits.concurrency {
        room = room.and(Room::under(most, running(tx, work)?));
    }
    Ok(room)
}

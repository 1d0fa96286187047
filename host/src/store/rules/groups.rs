//! What a group may start, by its pause, its hold, its order and its limits.

use std::collections::HashMap;

use workrole_plugin::JobId;

use super::room::{self, Room};
use crate::{
    Result, WorkInfo,
    store::{
        db::{ClaimRecord, FromRow, NO_GROUP, Reader, Row, params},
        types::Limits,
    },
};

/// What a work asks of each of its groups.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct GroupRules {
    pub limits: Limits,
    pub is_ordered: bool,
}

impl GroupRules {
    pub fn of(work: Option<&WorkInfo>) -> Self {
        match work {
            Some(work) => Self { limits: Limits::of_groups(work), is_ordered: work.ordered },
            None => Self::default(),
        }
    }
}

/// All that decides whether one group may start a job.
#[derive(Clone, Copy)]
pub(crate) struct GroupState {
    pub is_paused: bool,
    pub held_until: Option<i64>,
    /// Those that operators have set for it, or else its work's.
    pub limits: Limits,
    /// Only counted where it is ordered or has a concurrency.
    pub running: i64,
    /// Only known where it is ordered.
    pub oldest: Option<Oldest>,
    /// Only read where nothing else holds it.
    pub rate: Room,
    is_ordered: bool,
    pub(in crate::store) rate_needs_merge: bool,
}

/// The waiting job that an ordered group must start next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Oldest {
    Ready { job: JobId, priority: i64 },
    Scheduled { job: JobId },
}

impl Oldest {
    pub fn job(self) -> JobId {
        let (Self::Ready { job, .. } | Self::Scheduled { job }) = self;
        job
    }
}

impl GroupState {
    /// That of the jobs without a group.
    pub const FREE: Self = Self {
        is_paused: false,
        held_until: None,
        limits: Limits { concurrency: None, rate: None },
        running: 0,
        oldest: None,
        rate: Room::ANY,
        is_ordered: false,
        rate_needs_merge: false,
    };

    /// `Full` lasts until the group changes.
    pub fn room(&self) -> Room {
        self.room_apart_from_rate().and(self.rate)
    }

    pub fn room_apart_from_rate(&self) -> Room {
        if self.is_paused {
            return Room::Full;
        }
        if let Some(at) = self.held_until {
            return Room::Until(at);
        }
        if self.is_ordered {
            let may_start = self.running == 0 && matches!(self.oldest, Some(Oldest::Ready { .. }));
            return if may_start { Room::Free(1) } else { Room::Full };
        }
        self.limits.concurrency.map_or(Room::ANY, |most| Room::under(most, self.running))
    }

    fn read(row: &mut Row, rules: GroupRules, now: i64) -> Result<Self> {
        Ok(Self {
            is_paused: row.get::<Option<bool>>("paused")?.unwrap_or(false),
            held_until: row.get::<Option<i64>>("held_until")?.filter(|at| *at > now),
            limits: Limits::from_row(row)?.or(rules.limits),
            running: row.get::<Option<i64>>("running")?.unwrap_or(0),
            oldest: if rules.is_ordered { oldest(row)? } else { None },
            is_ordered: rules.is_ordered,
            ..Self::FREE
        })
    }
}

fn oldest(row: &mut Row) -> Result<Option<Oldest>> {
    let scheduled = row.get::<Option<_>>("first_scheduled")?.map(|job| Oldest::Scheduled { job });
    let plain = row.get::<Option<_>>("first_plain")?.map(|job| Oldest::Ready { job, priority: 0 });
    let ranked = row.get::<Option<_>>("first_ranked")?.zip(row.get("priority")?);
    let ranked = ranked.map(|(job, priority)| Oldest::Ready { job, priority });
    Ok([scheduled, plain, ranked].into_iter().flatten().min_by_key(|oldest| oldest.job()))
}

/// In the order of the groups.
pub(crate) fn states(tx: &mut Reader, queue: &str, rules: GroupRules, groups: &[&str]) -> Result<Vec<GroupState>> {
    let mut states = states_apart_from_rates(tx, queue, rules, groups)?;
    read_rates(tx, queue, &mut states, groups)?;
    Ok(states)
}

/// One statement reads a group's runs and tickets, so a job that goes back to wait is seen as one or the other.
pub(in crate::store) fn states_apart_from_rates(
    tx: &mut Reader,
    queue: &str,
    rules: GroupRules,
    groups: &[&str],
) -> Result<Vec<GroupState>> {
    let named = || groups.iter().filter(|group| **group != NO_GROUP);
    let now = tx.now;
    let read = |row: &mut Row| Ok((row.get::<String>("grp")?, GroupState::read(row, rules, now)?));
    let found = if rules.is_ordered {
        tx.query_bulk(|sql| sql.read_ordered_groups, named().map(|group| params![queue, *group]), read)?
    } else {
        let is_limited = rules.limits.concurrency.is_some();
        tx.query_bulk(|sql| sql.read_groups, named().map(|group| params![queue, *group, is_limited]), read)?
    };
    let found: HashMap<_, _> = found.into_iter().collect();
    Ok(groups.iter().map(|group| found.get(*group).copied().unwrap_or(GroupState::FREE)).collect())
}

pub(in crate::store) fn read_rates(
    tx: &mut Reader,
    queue: &str,
    states: &mut [GroupState],
    groups: &[&str],
) -> Result<()> {
    let mut rated = Vec::new();
    let mut rates = Vec::new();
    for (state, group) in states.iter_mut().zip(groups) {
        if let Some(rate) = state.limits.rate.filter(|_| state.room() != Room::Full) {
            rated.push(state);
            rates.push((*group, rate));
        }
    }
    for (state, used) in rated.into_iter().zip(room::under_rates(tx, queue, &rates)?) {
        state.rate = used.room;
        state.rate_needs_merge = used.needs_merge;
    }
    Ok(())
}

/// Sorted.
pub(crate) fn running_jobs(tx: &mut Reader, queue: &str, group: &str) -> Result<Vec<JobId>> {
    let claims = ClaimRecord::of_group(tx, queue, group)?;
    let mut jobs = Vec::from_iter(claims.into_iter().flat_map(|claim| claim.jobs));
    jobs.sort_unstable();
    Ok(jobs)
}

//! What keeps a ready job from being claimed. Each answer is a name for the `Room` that a claim would find.

use workrole_plugin::JobId;

use super::{
    chunks::{self, Fill, ShortChunk},
    groups::{self, GroupRules, GroupState, Oldest},
    holds, limits,
    room::{self, Room},
};
use crate::{
    Result, WorkInfo,
    model::Rate,
    store::{
        db::{Reader, params, sql},
        types::{Chunk, Limits},
    },
};

/// How many groups are read at once, in the search for one that is not held.
const PAGE: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Obstacle {
    AllPaused,
    WorkPaused,
    GroupPaused,
    /// These two have the time at which the hold ends.
    WorkHeld(i64),
    GroupHeld(i64),
    /// Its group runs in order, and this job comes first.
    Behind(JobId),
    Group(FullLimit),
    Work(FullLimit),
    Filling(ShortChunk),
}

/// A limit that has no room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FullLimit {
    Concurrency(u32),
    /// With the time of the next start.
    Rate(Rate, i64),
}

impl FullLimit {
    pub fn of(limits: Limits, room: Room) -> Option<Self> {
        match room {
            Room::Free(_) => None,
            Room::Full => limits.concurrency.map(Self::Concurrency),
            Room::Until(at) => limits.rate.map(|rate| Self::Rate(rate, at)),
        }
    }
}

/// Pauses come first, since they last until somebody acts. Then come a hold of the work, and what stops only the job's
/// group.
pub(crate) fn of_job(
    tx: &mut Reader,
    queue: &str,
    group: Option<&str>,
    job: JobId,
    work: Option<&WorkInfo>,
) -> Result<Option<Obstacle>> {
    if let Some(pause) = pause(tx, queue)? {
        return Ok(Some(pause));
    }
    if let Some(group) = group
        && let Some(obstacle) = in_group(tx, queue, group, job, GroupRules::of(work))?
    {
        return Ok(Some(obstacle));
    }
    work_limit(tx, queue, work)
}

/// The pause or the hold that keeps all of a work from starting.
pub(crate) fn pause(tx: &mut Reader, queue: &str) -> Result<Option<Obstacle>> {
    let pauses = limits::pauses(tx)?;
    if pauses.everything {
        return Ok(Some(Obstacle::AllPaused));
    }
    if pauses.works.contains(queue) {
        return Ok(Some(Obstacle::WorkPaused));
    }
    Ok(holds::end_for_job(tx, queue, None)?.map(Obstacle::WorkHeld))
}

fn work_limit(tx: &mut Reader, queue: &str, work: Option<&WorkInfo>) -> Result<Option<Obstacle>> {
    let limits = limits::in_force(tx, queue, work)?;
    if let Some(reached) = FullLimit::of(limits, room::of_work(tx, queue, limits)?) {
        return Ok(Some(Obstacle::Work(reached)));
    }
    if let Some(chunk) = work.and_then(Chunk::of)
        && let Fill::Short(short) = chunks::fill(tx, queue, chunk, 1)?
    {
        return Ok(Some(Obstacle::Filling(short)));
    }
    Ok(None)
}

fn in_group(tx: &mut Reader, queue: &str, group: &str, job: JobId, rules: GroupRules) -> Result<Option<Obstacle>> {
    let state = groups::states(tx, queue, rules, &[group])?[0];
    if state.is_paused {
        return Ok(Some(Obstacle::GroupPaused));
    }
    if let Some(at) = state.held_until {
        return Ok(Some(Obstacle::GroupHeld(at)));
    }
    if rules.is_ordered {
        let first = groups::running_jobs(tx, queue, group)?.first().copied().or(state.oldest.map(Oldest::job));
        if let Some(first) = first.filter(|first| *first != job) {
            return Ok(Some(Obstacle::Behind(first)));
        }
    }
    Ok(group_limit(&state, rules).map(Obstacle::Group))
}

/// For a group that is neither paused nor held. One that runs in order has no use for a concurrency.
pub(in crate::store) fn group_limit(state: &GroupState, rules: GroupRules) -> Option<FullLimit> {
    FullLimit::of(state.limits, if rules.is_ordered { state.rate } else { state.room() })
}

/// Whether a claim from this queue would get a job.
pub(crate) fn has_job_to_start(tx: &mut Reader, queue: &str, work: Option<&WorkInfo>) -> Result<bool> {
    if pause(tx, queue)?.is_some() || work_limit(tx, queue, work)?.is_some() {
        return Ok(false);
    }
    if tx.exists(sql!("SELECT 1 FROM ready WHERE queue = $1 AND grp = '' LIMIT 1"), &params![queue])? {
        return Ok(true);
    }
    // It steps from one group to the next in the index, so a held group's backlog adds nothing to its cost.
    let sql = sql!(
        "WITH RECURSIVE filled (grp) AS (
             SELECT (SELECT grp FROM ready WHERE queue = $1 AND grp > $2 ORDER BY grp LIMIT 1)
             UNION ALL
             SELECT (SELECT grp FROM ready WHERE queue = $1 AND grp > filled.grp ORDER BY grp LIMIT 1)
             FROM filled WHERE grp IS NOT NULL
         )
         SELECT grp FROM filled WHERE grp IS NOT NULL LIMIT $3"
    );
    let mut after = String::new();
    loop {
        let names: Vec<String> = tx.all(sql, &params![queue, &after, PAGE])?;
        let page = Vec::from_iter(names.iter().map(String::as_str));
        let states = groups::states(tx, queue, GroupRules::of(work), &page)?;
        if states.iter().any(|state| state.room().free() > 0) {
            return Ok(true);
        }
        match names.get(PAGE - 1) {
            Some(last) => after = last.clone(),
            None => return Ok(false),
        }
    }
}

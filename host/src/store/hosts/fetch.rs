//! A fetch: one request in which a host makes due jobs ready, claims, and learns what has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::overview::{self, Backlog, Overview};
use crate::{
    Result,
    store::{
        db::{Reader, params, sql},
        queue::{Tx, claims, promotion},
        schedules,
        types::{ClaimRequest, FetchReply, FetchRequest, Limits, Taken},
        workflows,
    },
};

/// When to try again for what is due and could not be made ready, since another transaction has it locked.
const RETRY_LOCKED: i64 = 50;

pub(in crate::store) fn fetch(tx: &mut Tx, request: &FetchRequest) -> Result<FetchReply> {
    tx.cursors().switch(request.has_old_snapshot);
    if let Some(held) = &request.held {
        claims::hand_back_all_but(tx, &[request.owner], held)?;
    }
    if request.adopts {
        workflows::adopt(tx, request.owner)?;
    }
    let mut is_stuck = false;
    if request.promote {
        let has_ticked = schedules::fire_due(tx)?;
        is_stuck = !promotion::promote(tx)? && !has_ticked;
    }
    let mut taken = take_asked(tx, request)?;
    workflows::settle(tx)?;

    let Overview { mut reply, backlogs } = overview::read(tx, request)?;
    if is_stuck && reply.next_due.is_some_and(|at| at <= tx.now) {
        reply.next_due = Some(tx.now + RETRY_LOCKED);
    }
    let emptied = take_watched(tx, request, &reply, &backlogs, &mut taken)?;
    reply.ready = backlogs.into_keys().filter(|queue| !emptied.contains(queue.as_str())).collect();
    if reply.lost {
        let jobs = taken.drain(..).flat_map(|(_, taken)| taken.jobs);
        claims::hand_back(tx, &Vec::from_iter(jobs.map(|job| (job.claim.id, job.claim.token))))?;
    }
    let held_groups = held_groups(tx, request)?;
    Ok(FetchReply { taken, held_groups, ..reply })
}

fn held_groups(tx: &mut Reader, request: &FetchRequest) -> Result<BTreeSet<(Arc<str>, String)>> {
    let sql = sql!(
        "SELECT work, grp FROM holds WHERE grp = $2 AND work = $1 AND ends_at + 0 > $3
         UNION ALL
         SELECT work, grp FROM limits WHERE grp = $2 AND work = $1 AND paused = 1"
    );
    let now = tx.now;
    let groups = request.groups_to_check.iter().map(|(queue, group)| params![queue, group, now]);
    let held = tx.query_each(sql, groups, |row| Ok((row.get("work")?, row.get("grp")?)))?;
    Ok(held.into_iter().collect())
}

fn take_asked(tx: &mut Tx, request: &FetchRequest) -> Result<Vec<(Arc<str>, Taken)>> {
    let take = if request.only_own_calls { claims::take_own_calls } else { claims::take };
    let mut slots = request.slots;
    let mut taken = Vec::new();
    for (rank, claim) in request.claims.iter().enumerate() {
        let claim = ClaimRequest { room: claim.room.min(slots), ..claim.clone() };
        if claim.room + claim.ahead > 0 && (slots > 0 || rank == 0) {
            let jobs = take(tx, request.owner, &claim)?;
            slots -= jobs.runs().min(claim.room);
            taken.push((claim.queue, jobs));
            if tx.is_late() {
                break;
            }
        }
    }
    Ok(taken)
}

/// Claims the first job of each watched queue that has one, and gives the queues that had no other.
fn take_watched<'a>(
    tx: &mut Tx,
    request: &'a FetchRequest,
    reply: &FetchReply,
    backlogs: &BTreeMap<String, Backlog>,
    taken: &mut Vec<(Arc<str>, Taken)>,
) -> Result<BTreeSet<&'a str>> {
    let is_held = |queue: &str| reply.paused.covers(queue) || reply.limits.contains_key(queue);
    let filled = request.watched.iter().filter(|queue| backlogs.contains_key(&***queue) && !is_held(queue));
    let mut emptied = BTreeSet::new();
    for queue in filled.take(request.slots.max(1)) {
        let one = ClaimRequest { queue: queue.clone(), room: 1, ahead: 0, limits: Limits::default(), chunk: None };
        let first = claims::take(tx, request.owner, &one)?;
        if first.blocked.is_none() && backlogs[&**queue] == Backlog::OneJob {
            emptied.insert(&**queue);
        }
        taken.push((queue.clone(), first));
        if tx.is_late() {
            break;
        }
    }
    Ok(emptied)
}

//! One exchange of a host with the store: what it wants to claim, and what there is to know.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    claims, completion, cursors,
    driver::NEVER,
    promotion,
    row::{misfit, params},
    tx::Tx,
    types::{ClaimRequest, Limits, SyncReply, SyncRequest},
};
use crate::{Result, model::Rate};

/// When to try again for what is due and could not be made ready, since another transaction has it locked.
const LOCKED: i64 = 50;

pub(super) fn sync(tx: &mut Tx, request: &SyncRequest) -> Result<SyncReply> {
    let (owner, mut slots, mut taken) = (request.owner, request.slots, Vec::new());
    let has_cursors = cursors::switch(tx, request.is_pinned);
    request.held.iter().try_for_each(|held| claims::hand_back_all_but(tx, owner, held))?;
    let is_stuck = request.promote && !promotion::promote(tx)?;
    for (rank, claim) in request.claims.iter().enumerate() {
        let claim = ClaimRequest { room: claim.room.min(slots), ..claim.clone() };
        if claim.room + claim.ahead > 0 && (slots > 0 || rank == 0) {
            let take = if request.only_own_calls { claims::take_own_calls } else { claims::take };
            let jobs = take(tx, owner, &claim)?;
            slots -= jobs.jobs.len().min(claim.room);
            taken.push((claim.queue, jobs));
            if tx.is_late() {
                break;
            }
        }
    }
    completion::settle(tx)?;
    let (mut reply, single) = survey(tx, request, has_cursors)?;
    reply.next_due = reply.next_due.map(|at| if is_stuck && at <= tx.now { tx.now + LOCKED } else { at });
    let has_news = |queue: &&Arc<str>| {
        reply.ready.binary_search_by(|ready| ready.as_str().cmp(queue)).is_ok()
            && !reply.paused.contains("")
            && !reply.paused.contains(&***queue)
            && !reply.limits.contains_key(&***queue)
    };
    let mut emptied = BTreeSet::new();
    for queue in request.watched.iter().filter(has_news).take(request.slots.max(1)) {
        let first = claims::take(
            tx,
            owner,
            &ClaimRequest { queue: queue.clone(), room: 1, ahead: 0, limits: Limits::default() },
        )?;
        emptied.extend((first.blocked_until.is_none() && single.contains(&**queue)).then_some(&**queue));
        taken.push((queue.clone(), first));
        if tx.is_late() {
            break;
        }
    }
    reply.ready.retain(|queue| !emptied.contains(&**queue));
    if reply.lost {
        let jobs = taken.drain(..).flat_map(|(_, taken)| taken.jobs);
        claims::hand_back(tx, jobs.map(|job| (job.claim.id, job.claim.token)).collect())?;
    }
    Ok(SyncReply { taken, ..reply })
}

/// Steps from one queue to the next in the indexes, so neither the backlog nor idle works add to its cost.
const SURVEY: &str = "
    WITH RECURSIVE ready (queue) AS (
        SELECT (SELECT queue FROM waiting WHERE state = READY AND grp IS NULL ORDER BY queue LIMIT 1) WHERE $3 = 1
        UNION ALL
        SELECT (SELECT queue FROM waiting WHERE state = READY AND grp IS NULL AND queue > ready.queue ORDER BY queue LIMIT 1)
        FROM ready WHERE queue IS NOT NULL),
    grouped (queue) AS (
        SELECT (SELECT queue FROM turns WHERE due_at IS NULL ORDER BY queue, priority DESC LIMIT 1) WHERE $4 = 1
        UNION ALL
        SELECT (SELECT queue FROM turns WHERE due_at IS NULL AND queue > grouped.queue ORDER BY queue, priority DESC LIMIT 1)
        FROM grouped WHERE queue IS NOT NULL)
    SELECT 'ready', queue, CASE WHEN $2 = 0 THEN 0 ELSE (
        SELECT id FROM waiting WHERE state = READY AND grp IS NULL AND queue = ready.queue
        ORDER BY priority DESC, id LIMIT 1 OFFSET 1) END, ''
    FROM ready WHERE queue IS NOT NULL
    UNION ALL SELECT 'ready', queue, 0, '' FROM grouped WHERE queue IS NOT NULL
    UNION ALL SELECT 'due', '', (SELECT run_at FROM waiting WHERE state = SCHEDULED ORDER BY run_at LIMIT 1), ''
    UNION ALL SELECT 'due', '', (SELECT due_at FROM turns WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 1), ''
    UNION ALL SELECT 'due', '', (SELECT next_at FROM user_schedules ORDER BY next_at LIMIT 1), ''
    UNION ALL SELECT 'paused', work, 0, '' FROM pauses
    UNION ALL SELECT 'limit', work, concurrency, rate FROM limits WHERE grp = ''
    UNION ALL SELECT 'strictest', name, concurrency, rate FROM works WHERE concurrency IS NOT NULL OR rate IS NOT NULL
    UNION ALL SELECT 'stopping', '', id, '' FROM running WHERE stop = 1 AND owner = $1
    UNION ALL SELECT 'reloads', '', request, '' FROM reloads WHERE host = $1
    UNION ALL SELECT 'live', '', live, '' FROM hosts WHERE id = $1";

/// If asked, it also gives the queues that have just one ready job, which saves another look once that is claimed.
fn survey(tx: &mut Tx, request: &SyncRequest, has_cursors: bool) -> Result<(SyncReply, BTreeSet<String>)> {
    let mut reply = SyncReply { now: tx.now, lost: true, ..SyncReply::default() };
    let (lists, mut is_single) = (!request.skips_ready, BTreeMap::new());
    if lists && has_cursors {
        is_single.extend(cursors::ready_queues(tx)?.into_iter().map(|queue| (queue, false)));
    }
    let params = params![request.owner, !request.watched.is_empty(), lists && !has_cursors, lists];
    for (kind, name, number, text) in tx.all::<(String, String, Option<i64>, Option<String>)>(SURVEY, params)? {
        match kind.as_str() {
            "ready" => *is_single.entry(name).or_insert(true) &= number.is_none(),
            "due" => reply.next_due = number.filter(|at| *at != NEVER).into_iter().chain(reply.next_due).min(),
            "paused" => _ = reply.paused.insert(name),
            "limit" | "strictest" => {
                let concurrency = number.map(u32::try_from).transpose().map_err(|_| misfit(3))?;
                let rate = text.as_deref().map(Rate::parse).transpose().map_err(|_| misfit(4))?;
                let (found, known) = (Limits { concurrency, rate }, reply.limits.entry(name).or_default());
                *known = if kind == "limit" { found.or(*known) } else { known.or(found) };
            }
            "stopping" => reply.stopping.extend(number),
            "reloads" => reply.reloads = number.ok_or_else(|| misfit(3))?,
            _ => reply.lost = number != Some(1),
        }
    }
    reply.ready = is_single.keys().cloned().collect();
    Ok((reply, is_single.into_iter().filter(|(_, is_single)| *is_single).map(|(queue, _)| queue).collect()))
}

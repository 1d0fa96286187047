//! One exchange of a host with the store: what it wants to claim, and what there is to know.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use workrole_plugin::JobId;

use crate::{
    Result,
    store::{
        db::{FromRow, NEVER, Reader, Row, params, sql},
        queue::{Tx, claims, promotion},
        schedules,
        types::{ClaimRequest, FetchReply, FetchRequest, Limits, Taken},
        workflows,
    },
};

/// When to try again for what is due and could not be made ready, since another transaction has it locked.
const LOCKED: i64 = 50;

pub(in crate::store) fn fetch(tx: &mut Tx, request: &FetchRequest) -> Result<FetchReply> {
    tx.cursors().switch(request.is_pinned);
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

    let Survey { mut reply, backlogs } = survey(tx, request)?;
    if is_stuck && reply.next_due.is_some_and(|at| at <= tx.now) {
        reply.next_due = Some(tx.now + LOCKED);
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
    let (mut slots, mut taken) = (request.slots, Vec::new());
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

#[derive(Clone, Copy, PartialEq)]
enum Backlog {
    /// That saves another look once the job is claimed.
    OneJob,
    Any,
}

struct Survey {
    reply: FetchReply,
    /// Of the queues that may have a job to start.
    backlogs: BTreeMap<String, Backlog>,
}

fn survey(tx: &mut Reader, request: &FetchRequest) -> Result<Survey> {
    // It steps from one queue to the next in the indexes, so neither the backlog nor idle works add to its cost.
    let sql = sql!(
        "WITH RECURSIVE filled (queue) AS (
             SELECT (SELECT queue FROM ready ORDER BY queue LIMIT 1) WHERE $2 = 1
             UNION ALL
             SELECT (SELECT queue FROM ready WHERE queue > filled.queue ORDER BY queue LIMIT 1)
             FROM filled WHERE queue IS NOT NULL
         ), with_turns (queue) AS (
             SELECT (SELECT queue FROM turns WHERE due_at IS NULL ORDER BY queue, priority DESC LIMIT 1) WHERE $3 = 1
             UNION ALL
             SELECT (SELECT queue FROM turns WHERE due_at IS NULL AND queue > with_turns.queue
                     ORDER BY queue, priority DESC LIMIT 1)
             FROM with_turns WHERE queue IS NOT NULL
         ), changed (queue) AS (
             SELECT (SELECT queue FROM group_changes ORDER BY queue LIMIT 1) WHERE $3 = 1
             UNION ALL
             SELECT (SELECT queue FROM group_changes WHERE queue > changed.queue ORDER BY queue LIMIT 1)
             FROM changed WHERE queue IS NOT NULL
         )
         SELECT 'ready' AS kind, queue AS name,
             (SELECT count(*) FROM (SELECT 1 FROM ready WHERE queue = filled.queue AND grp = '' LIMIT 2) AS first) AS number,
             CAST(NULL AS BIGINT) AS concurrency, CAST(NULL AS TEXT) AS rate, CAST(NULL AS TEXT) AS jobs
         FROM filled WHERE queue IS NOT NULL
         UNION ALL SELECT 'groups', queue, NULL, NULL, NULL, NULL FROM with_turns WHERE queue IS NOT NULL
         UNION ALL SELECT 'groups', queue, NULL, NULL, NULL, NULL FROM changed WHERE queue IS NOT NULL
         UNION ALL SELECT 'due', '', (SELECT min(run_at) FROM scheduled), NULL, NULL, NULL
         UNION ALL SELECT 'due', '', (SELECT min(due_at) FROM turns WHERE due_at IS NOT NULL), NULL, NULL, NULL
         UNION ALL SELECT 'due', '', (SELECT min(next_at) FROM user_schedules), NULL, NULL, NULL
         UNION ALL SELECT 'paused', work, NULL, NULL, NULL, NULL FROM pauses
         UNION ALL SELECT 'held', work, ends_at, NULL, NULL, NULL FROM holds WHERE grp = '' AND ends_at + 0 > $4
         UNION ALL SELECT 'limit', work, NULL, concurrency, rate, NULL FROM limits WHERE grp = ''
         UNION ALL SELECT 'strictest', name, NULL, concurrency, rate, NULL FROM works
             WHERE concurrency IS NOT NULL OR rate IS NOT NULL
         UNION ALL SELECT 'stopping', '', NULL, NULL, NULL, stopping FROM claims WHERE stopping IS NOT NULL AND owner = $1
         UNION ALL SELECT 'reloads', '', request, NULL, NULL, NULL FROM reloads WHERE host = $1
         UNION ALL SELECT 'live', '', live, NULL, NULL, NULL FROM hosts WHERE id = $1"
    );
    let mut survey =
        Survey { reply: FetchReply { now: tx.now, lost: true, ..FetchReply::default() }, backlogs: BTreeMap::new() };
    let (lists, has_cursors) = (!request.skips_ready, tx.cursors().is_on());
    if lists && has_cursors {
        survey.backlogs.extend(ready_by_cursors(tx)?.into_iter().map(|queue| (queue, Backlog::Any)));
    }
    tx.query(sql, &params![request.owner, lists && !has_cursors, lists, tx.now], |row| survey.add(row))?;
    Ok(survey)
}

impl Survey {
    fn add(&mut self, row: &mut Row) -> Result<()> {
        let reply = &mut self.reply;
        let (kind, name, number): (String, String, Option<i64>) =
            (row.get("kind")?, row.get("name")?, row.get("number")?);
        match (kind.as_str(), number) {
            ("ready", Some(0)) => {}
            ("ready", Some(1)) => _ = self.backlogs.entry(name).or_insert(Backlog::OneJob),
            ("ready" | "groups", _) => _ = self.backlogs.insert(name, Backlog::Any),
            ("due", at) => reply.next_due = at.filter(|at| *at != NEVER).into_iter().chain(reply.next_due).min(),
            ("paused", _) => reply.paused.add_stored(name),
            ("held", ends_at) => {
                reply.paused.works.insert(name);
                reply.next_due = ends_at.into_iter().chain(reply.next_due).min();
            }
            ("limit" | "strictest", _) => {
                let (found, known) = (Limits::from_row(row)?, reply.limits.entry(name).or_default());
                *known = if kind == "limit" { found.or(*known) } else { known.or(found) };
            }
            ("stopping", _) => reply.stopping.extend(row.json::<Vec<JobId>>("jobs")?.unwrap_or_default()),
            ("reloads", request) => reply.reloads = request.unwrap_or(0),
            (_, live) => reply.lost = live != Some(1),
        }
        Ok(())
    }
}

/// The queues with ready jobs outside any group. The cursors move to the first that each has.
fn ready_by_cursors(tx: &mut Reader) -> Result<Vec<String>> {
    let started = Instant::now();
    let back = tx.cursors().look_back(started);
    let mut queues = tx.cursors().queues();

    // From now on the queues in between have cursors too, also those that only other hosts claim from.
    let sql = sql!(
        "WITH RECURSIVE filled (queue) AS (
             SELECT (SELECT queue FROM ready WHERE queue > $1 AND queue < $2 ORDER BY queue LIMIT 1)
             UNION ALL
             SELECT (SELECT queue FROM ready WHERE queue > filled.queue AND queue < $2 ORDER BY queue LIMIT 1)
             FROM filled WHERE queue IS NOT NULL
         )
         SELECT queue FROM filled WHERE queue IS NOT NULL"
    );
    let bounds = Vec::from_iter([""].into_iter().chain(queues.iter().map(String::as_str)).chain(["\u{10ffff}"]));
    let others = tx.query_each(sql, bounds.windows(2).map(|gap| params![gap[0], gap[1]]), String::from_row)?;
    for queue in &others {
        tx.cursors().move_to(queue, []);
    }
    queues.extend(others);

    let mut rows = Vec::new();
    for queue in &queues {
        let spans = tx.cursors().spans(queue, back);
        rows.extend(
            spans.iter().map(|span| params![queue, span.highest_priority, span.lowest_priority, span.first_job]),
        );
    }
    let first: Vec<(String, i64, JobId)> = tx.query_bulk(
        |sql| sql.first_ready,
        rows,
        |row| Ok((row.get("queue")?, row.get("priority")?, row.get("job")?)),
    )?;
    for (queue, priority, job) in &first {
        tx.cursors().move_to(queue, [(*priority, *job)]);
    }
    tx.cursors().looked_back(back, started.elapsed());
    Ok(first.into_iter().map(|(queue, ..)| queue).collect())
}

//! Groups take turns.
//!
//! Whoever changes a group appends its name to `group_changes`, and so locks nothing that a claim needs. One claim at a
//! time holds the queue's lock. It folds the changes into `turns`, serves the groups at the front, and sends those that
//! have more to the back. A group that is held loses its turn, and so costs nothing until it changes again.
//!
//! The jobs without a group take turns as one group with the empty name. They leave no changes, which keeps a queue that
//! has only those free of all this.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use indexmap::IndexSet;

use super::{
    Tx,
    claims::{Claimer, Found},
    permits,
};
use crate::{
    Result, WorkInfo,
    store::{
        db::{CLAIM_BYTES, Span, params, sql, to_json},
        rules::{
            groups::{self, GroupRules, Oldest, Standing},
            room::Room,
        },
    },
};

/// The most turns that are served together.
const PAGE: usize = 2000;
/// The most changes that are read together, and their bytes.
const FOLD_ROWS: usize = 1000;
const FOLD_BYTES: usize = 256 << 10;
/// A fold reads no further once it has met this many groups.
const FOLD_GROUPS: usize = 10_000;
/// A claim of jobs so quick that they are claimed ahead gives each group this many at a turn, if it serves `FEW` or more.
const STRIDE: usize = 16;
const FEW: usize = 32;
/// When a group is looked at again whose next job another transaction has locked, and at the latest under a rate.
const SOON: i64 = 100;
const LATEST: i64 = 600_000;
/// Changes that no claim has folded in this time are left to upkeep.
const STALE: i64 = 2000;
/// A start that so small a rate has counted would be missed if its job were handed back, so it is not claimed ahead.
const SCARCE: i64 = 100;

/// Appends the changes that the transaction has made.
pub(super) fn settle(tx: &mut Tx) -> Result<()> {
    let mut rows = Vec::new();
    for (queue, changed) in std::mem::take(&mut tx.unsettled.groups) {
        let (names, returned) = (distinct(&changed.names), distinct(&changed.returned));
        if !names.is_empty() {
            rows.push((queue, to_json(&names), (!returned.is_empty()).then(|| to_json(&returned))));
        }
    }
    tx.wake.jobs |= !rows.is_empty();
    let now = tx.now;
    let sql = sql!("INSERT INTO group_changes (queue, at, names, returned) VALUES ($1, $2, $3, $4)");
    tx.execute_each(sql, rows.iter().map(|(queue, names, returned)| params![queue, now, names, returned]))
}

/// In the order in which they first come.
fn distinct(names: &[String]) -> Vec<&str> {
    IndexSet::<_>::from_iter(names.iter().map(String::as_str)).into_iter().collect()
}

/// After the rules for a queue's groups have changed.
pub(in crate::store) fn change_all(tx: &mut Tx, queue: &str) -> Result<()> {
    let groups: Vec<String> =
        tx.all(sql!("SELECT DISTINCT grp FROM ready WHERE queue = $1 AND grp > ''"), &params![queue])?;
    let queue = Arc::from(queue);
    for page in groups.chunks(PAGE) {
        for group in page {
            tx.group_changed(&queue, group);
        }
        settle(tx)?;
    }
    Ok(())
}

/// Gives the groups whose waits are over their places, and those that a fast clock has put too far off.
pub(super) fn promote(tx: &mut Tx) -> Result<()> {
    let sql = sql!(
        "SELECT queue, grp, priority FROM turns WHERE due_at BETWEEN $1 AND $2 ORDER BY due_at LIMIT $3";
        "FOR UPDATE SKIP LOCKED"
    );
    let times = [params![0, tx.now, PAGE], params![tx.now + 2 * LATEST, i64::MAX, PAGE]];
    let due: Vec<(String, String, i64)> =
        tx.query_each(sql, times, |row| Ok((row.get("queue")?, row.get("grp")?, row.get("priority")?)))?;
    let rows = due.iter().map(|(queue, group, priority)| params![queue, group, *priority, None::<i64>]);
    tx.db.change_jobs(|sql| sql.update_turns, rows)
}

/// What a fold has found.
struct Folded {
    groups: IndexSet<String>,
    is_last: bool,
}

/// Gives the groups of the oldest changes their turns. It needs the queue's lock.
fn fold(tx: &mut Tx, queue: &str) -> Result<Folded> {
    // A backlog names the same groups again and again, and each needs only one look.
    let (mut groups, mut returned) = (IndexSet::new(), IndexSet::new());
    let is_last = loop {
        let changes = take_changes(tx, queue)?;
        groups.extend(changes.names);
        returned.extend(changes.returned);
        if changes.is_last || groups.len() + returned.len() >= FOLD_GROUPS || tx.is_late() {
            break changes.is_last;
        }
    };

    // The changes are taken away before the tickets are read, so one that is committed in between stays.
    tx.db.change_jobs(|sql| sql.give_turns, groups.iter().map(|group| params![queue, group]))?;
    // A group whose job was handed back has not had its turn.
    let returned = returned.iter().rev().map(|group| params![queue, group]);
    tx.db.change_jobs(|sql| sql.move_turns_to_front, returned)?;
    Ok(Folded { groups, is_last })
}

/// As far as there is time. It needs the queue's lock.
pub(super) fn fold_all(tx: &mut Tx, queue: &str) -> Result<()> {
    while !fold(tx, queue)?.is_last && !tx.is_late() {}
    Ok(())
}

/// Rows of `group_changes`, joined in their order.
struct Changes {
    names: Vec<String>,
    returned: Vec<String>,
    is_last: bool,
}

/// Removes the oldest.
fn take_changes(tx: &mut Tx, queue: &str) -> Result<Changes> {
    let sql = sql!(
        "DELETE FROM group_changes
         WHERE queue = $1 AND id <= (
             SELECT max(id) FROM (
                 SELECT id, sum(bytes) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
                 FROM (SELECT id, octet_length(names) AS bytes FROM group_changes WHERE queue = $1 ORDER BY id LIMIT $2) AS oldest
             ) AS sized
             WHERE bytes_before < $3)
         RETURNING id, octet_length(names) AS bytes, names, returned"
    );
    let mut bytes = 0;
    let changes = tx.query(sql, &params![queue, FOLD_ROWS, FOLD_BYTES], |row| {
        bytes += row.get::<usize>("bytes")?;
        let [names, returned]: [Vec<String>; 2] =
            [row.json("names")?, row.json("returned")?].map(Option::unwrap_or_default);
        Ok((row.get::<i64>("id")?, (names, returned)))
    })?;
    let is_last = changes.len() < FOLD_ROWS && bytes < FOLD_BYTES;
    let (names, returned): (Vec<_>, Vec<_>) = BTreeMap::from_iter(changes).into_values().unzip();
    Ok(Changes { names: names.into_iter().flatten().collect(), returned: returned.concat(), is_last })
}

/// Folds the changes of the queues that nobody claims from, so that none outlives its jobs. Says whether more may be left.
pub(in crate::store) fn sweep(tx: &mut Tx) -> Result<bool> {
    // It steps from one queue to the next in the index.
    let sql = sql!(
        "WITH RECURSIVE changed (queue) AS (
             SELECT min(queue) FROM group_changes
             UNION ALL
             SELECT (SELECT min(queue) FROM group_changes WHERE queue > changed.queue) FROM changed WHERE queue IS NOT NULL
         )
         SELECT queue FROM changed
         WHERE (SELECT at FROM group_changes WHERE queue = changed.queue ORDER BY id LIMIT 1) NOT BETWEEN $1 AND $2"
    );
    let now = tx.now;
    let mut more = false;
    for queue in tx.all::<String>(sql, &params![now - STALE, now + STALE])? {
        if more && tx.is_late() {
            break;
        }
        if tx.try_lock(&queue)? {
            let groups = fold(tx, &queue)?.groups;
            tx.db.change_jobs(|sql| sql.drop_idle_turns, groups.iter().map(|group| params![&queue, group]))?;
            more = true;
        }
    }
    Ok(more)
}

/// Takes the queue's lock. None if another claim has it, or if no group needs a look.
fn lock(tx: &mut Tx, queue: &str) -> Result<Option<GroupRules>> {
    let sql = sql!(
        "SELECT (SELECT info FROM works WHERE name = $1) AS info
         WHERE (SELECT 1 FROM turns WHERE queue = $1 AND due_at IS NULL ORDER BY priority DESC, place LIMIT 1) IS NOT NULL
             OR (SELECT 1 FROM group_changes WHERE queue = $1 LIMIT 1) IS NOT NULL"
    );
    let Some(work) = tx.query(sql, &params![queue], |row| row.json::<WorkInfo>("info"))?.pop() else { return Ok(None) };
    Ok(tx.try_lock(queue)?.then(|| GroupRules::of(work.as_ref())))
}

/// Claims up to `most` jobs of the groups whose turn it is. Those past `room` are claimed ahead.
pub(super) fn serve(tx: &mut Tx, claimer: &mut Claimer, most: usize, room: usize) -> Result<()> {
    let queue = claimer.queue.clone();
    let Some(rules) = lock(tx, &queue)? else { return Ok(()) };
    fold_all(tx, &queue)?;
    tx.db.change_jobs(|sql| sql.give_turns, [params![&queue, ""]])?;

    let longest_turn = match rules.limits.concurrency {
        _ if rules.is_ordered || most <= room => 1,
        Some(concurrency) => STRIDE.min(concurrency as usize),
        None => STRIDE,
    };
    let mut least_page = 1;
    loop {
        let left = most - claimer.jobs.len();
        let wanted = left.min(FEW.max(left / longest_turn)).min(PAGE);
        let page = Page::read(tx, &queue, wanted.max(least_page))?;
        let shares = Shares { left, room: room.saturating_sub(claimer.jobs.len()), longest: left.div_ceil(wanted) };
        let may_have_more = page.serve(tx, claimer, rules, shares)?;
        let bytes: usize = claimer.jobs.iter().map(|it| it.job.payload.len()).sum();
        if !may_have_more || claimer.jobs.len() == most || bytes >= CLAIM_BYTES || (tx.is_late() && least_page > 1) {
            return Ok(());
        }
        // The front may be all groups that turn out to be held.
        least_page = PAGE.min(4 * least_page);
    }
}

/// The first turns, as far as they have the same priority.
struct Page {
    groups: Vec<String>,
    priority: i64,
    /// That of the turn after them.
    next_priority: Option<i64>,
}

/// How many jobs a page may give.
#[derive(Clone, Copy)]
struct Shares {
    left: usize,
    /// Of those, how many can start at once.
    room: usize,
    /// The most for one group, while others of its priority wait behind the page.
    longest: usize,
}

/// One group of a page.
struct Visit<'a> {
    group: &'a str,
    standing: Standing,
    /// How many jobs it is to give, and how many it has.
    share: usize,
    served: usize,
}

impl Page {
    fn read(tx: &mut Tx, queue: &str, most: usize) -> Result<Self> {
        let sql = sql!(
            "SELECT grp, priority FROM turns WHERE queue = $1 AND due_at IS NULL ORDER BY priority DESC, place LIMIT $2"
        );
        let turns: Vec<(String, i64)> =
            tx.query(sql, &params![queue, most + 1], |row| Ok((row.get("grp")?, row.get("priority")?)))?;
        let priority = turns.first().map_or(0, |(_, priority)| *priority);
        let equals = turns.iter().take(most).take_while(|(_, own)| *own == priority).count();
        let next_priority = turns.get(equals).map(|(_, priority)| *priority);
        Ok(Self { groups: turns.into_iter().take(equals).map(|(group, _)| group).collect(), priority, next_priority })
    }

    /// No job below this may start before the groups that are not on the page, or beside those that are.
    fn lowest_priority(&self) -> i64 {
        match (self.groups.len(), self.next_priority) {
            (1, None) => i64::MIN,
            (1, Some(next)) => self.priority.min(next + 1),
            _ => self.priority,
        }
    }

    /// Says whether another page may give more.
    fn serve(&self, tx: &mut Tx, claimer: &mut Claimer, rules: GroupRules, shares: Shares) -> Result<bool> {
        let queue = claimer.queue.clone();
        let mut visits = visit(tx, &queue, rules, &Vec::from_iter(self.groups.iter().map(String::as_str)))?;
        self.share_out(&mut visits, shares);
        let lowest_priority = self.lowest_priority();
        let spans = visits.iter().filter(|visit| visit.share > 0).map(|visit| match visit.standing.oldest {
            Some(Oldest::Ready { job, priority }) => Span::one(visit.group, priority, job),
            _ => Span { lowest_priority, most: visit.share, ..Span::whole(visit.group) },
        });
        let found = claimer.take(tx, &Vec::from_iter(spans), shares.left, false)?;
        let is_full = found.iter().map(|it| it.job.payload.len()).sum::<usize>() >= CLAIM_BYTES;
        claimer.jobs.extend(in_turns(found, &mut visits));
        spend(tx, &queue, &visits)?;

        let has_moved = self.move_turns(tx, &queue, &visits, is_full)?;
        let may_have_more = visits.iter().any(|visit| visit.served > 0 && visit.keeps_going() || visit.is_misranked());
        Ok(has_moved && (self.next_priority.is_some() || may_have_more))
    }

    fn share_out(&self, visits: &mut [Visit], Shares { mut left, mut room, longest }: Shares) {
        let lowest_priority = self.lowest_priority();
        let may_start = |visit: &Visit| match visit.standing.oldest {
            Some(Oldest::Ready { priority, .. }) if priority < lowest_priority => false,
            _ => visit.standing.room().free() > 0,
        };
        let longest = if self.next_priority == Some(self.priority) { longest } else { usize::MAX };
        let mut free_groups = visits.iter().filter(|visit| may_start(visit)).count();
        for visit in visits.iter_mut().filter(|visit| may_start(visit)) {
            visit.share = left.div_ceil(free_groups).min(longest).min(visit.standing.room().free());
            if visit.standing.limits.rate.is_some_and(|rate| rate.starts < SCARCE) {
                visit.share = visit.share.min(room);
            }
            left -= visit.share;
            room = room.saturating_sub(visit.share);
            free_groups -= 1;
        }
    }

    /// Says whether any turn has changed.
    fn move_turns(&self, tx: &mut Tx, queue: &str, visits: &[Visit], is_full: bool) -> Result<bool> {
        // With no other group about, the jobs without one need no turn.
        let is_alone = self.next_priority.is_none() && self.groups == [""];
        let (mut removed, mut to_back, mut updated, mut unserved) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut unchecked = Vec::new();
        for visit in visits {
            let turn = params![queue, visit.group];
            match (visit.standing.room(), visit.standing.oldest) {
                (Room::Until(at), _) => {
                    updated.push(params![queue, visit.group, self.priority, at.min(tx.now + LATEST)])
                }
                (Room::Full, _) => removed.push(turn),
                // It likely has more. To make sure would step over all the tickets that it has just given.
                _ if !is_alone && visit.served >= STRIDE.max(visit.share) && visit.keeps_going() => {
                    unchecked.push(turn)
                }
                _ if is_alone || visit.served > 0 => {
                    removed.push(turn);
                    if !is_alone && visit.standing.room_apart_from_rate().free() > visit.served {
                        to_back.push(turn);
                    }
                }
                (_, Some(Oldest::Ready { priority, .. })) if priority < self.lowest_priority() => {
                    updated.push(params![queue, visit.group, priority, None::<i64>]);
                }
                _ if visit.share > 0 && !is_full => unserved.push(turn),
                _ => {}
            }
        }

        // Such a group has no job left, or only lower ones, or another transaction has locked its next.
        let sql = sql!("SELECT grp, priority FROM ready WHERE queue = $1 AND grp = $2 ORDER BY priority DESC LIMIT 1");
        let next = tx.query_each(sql, unserved.iter().copied(), |row| Ok((row.get("grp")?, row.get("priority")?)))?;
        let next: HashMap<String, i64> = next.into_iter().collect();
        let lower_turn = self.next_priority.filter(|next| *next < self.priority);
        for visit in visits.iter().filter(|visit| visit.is_misranked() && !is_full && !is_alone) {
            let (priority, due_at) = match (next.get(visit.group), lower_turn) {
                (None, _) => {
                    removed.push(params![queue, visit.group]);
                    continue;
                }
                (Some(&own), _) if own < self.lowest_priority() => (own, None),
                (Some(_), Some(lower)) => (lower, None),
                (Some(&own), None) => (own, Some(tx.now + SOON)),
            };
            updated.push(params![queue, visit.group, priority, due_at]);
        }

        let has_moved = !removed.is_empty() || !updated.is_empty() || !unchecked.is_empty();
        tx.db.change_jobs(|sql| sql.remove_turns, removed)?;
        tx.db.change_jobs(|sql| sql.move_turns_to_back, unchecked)?;
        tx.db.change_jobs(|sql| sql.give_turns, to_back)?;
        tx.db.change_jobs(|sql| sql.update_turns, updated).map(|()| has_moved)
    }
}

impl Visit<'_> {
    /// Whether it may have more to give at once.
    fn keeps_going(&self) -> bool {
        self.standing.room().free() > self.served
    }

    /// Whether it was to give a job, and has not.
    fn is_misranked(&self) -> bool {
        self.share > 0 && self.served == 0
    }
}

/// Reads how the groups stand. It needs the queue's lock.
fn visit<'a>(tx: &mut Tx, queue: &str, rules: GroupRules, names: &[&'a str]) -> Result<Vec<Visit<'a>>> {
    let mut visits = Vec::with_capacity(names.len());
    for (group, standing) in names.iter().zip(groups::standings(tx, queue, rules, names)?) {
        if let Some(rate) = standing.limits.rate.filter(|_| standing.has_untidy_rate) {
            permits::merge(tx, queue, group, rate)?;
        }
        visits.push(Visit { group, standing, share: 0, served: 0 });
    }
    Ok(visits)
}

/// Counts the jobs as served, and orders those of one priority so that each group gives one before any gives its next.
fn in_turns(found: Vec<Found>, visits: &mut [Visit]) -> impl Iterator<Item = Found> + use<> {
    let places: HashMap<&str, usize> = visits.iter().enumerate().map(|(place, visit)| (visit.group, place)).collect();
    let mut ordered = Vec::with_capacity(found.len());
    for it in found {
        let place = places[it.group()];
        ordered.push(((Reverse(it.job.priority), visits[place].served, place), it));
        visits[place].served += 1;
    }
    ordered.sort_unstable_by_key(|(order, _)| *order);
    ordered.into_iter().map(|(_, it)| it)
}

fn spend(tx: &mut Tx, queue: &str, visits: &[Visit]) -> Result<()> {
    let rated = visits.iter().filter_map(|visit| {
        let rate = visit.standing.limits.rate?;
        Some(permits::Spending { group: visit.group, rate, starts: visit.served })
    });
    permits::spend(tx, queue, rated)
}

/// Claims up to `most` of these single jobs, in their order, as far as their groups' rules let them start.
pub(super) fn serve_out_of_turn(tx: &mut Tx, claimer: &mut Claimer, mut jobs: Vec<Span>, most: usize) -> Result<()> {
    let queue = claimer.queue.clone();
    let has_groups = jobs.iter().any(|job| !job.group.is_empty());
    let rules = if has_groups { lock(tx, &queue)? } else { None };
    if rules.is_none() {
        jobs.retain(|job| job.group.is_empty());
    }
    let names = Vec::from_iter(BTreeSet::from_iter(jobs.iter().map(|job| job.group)));
    let mut visits = visit(tx, &queue, rules.unwrap_or_default(), &names)?;
    jobs.retain(|job| {
        let visit = &mut visits[names.partition_point(|name| *name < job.group)];
        let is_next = visit.standing.oldest.is_none_or(|oldest| oldest.job() == job.first_job);
        let may_start = is_next && visit.share < visit.standing.room().free();
        visit.share += usize::from(may_start);
        may_start
    });
    let found = claimer.take(tx, &jobs, most, false)?;
    claimer.jobs.extend(in_turns(found, &mut visits));
    spend(tx, &queue, &visits)
}

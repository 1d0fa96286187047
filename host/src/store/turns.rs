//! Groups take turns.
//!
//! A row of `turns` is only a hint that its group is worth a look. A claim takes the first rows away, finds out from the
//! jobs themselves what each group may start, and puts a row at the back for those that have more. A group that is held
//! gets none, and so costs nothing, until whatever frees it appends one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use workrole_plugin::JobId;

use super::{
    driver::{CLAIM_BYTES, HAS_TURN},
    limits, permits,
    row::{Decoded, params, values},
    tx::Tx,
    types::Limits,
};
use crate::{Result, WorkInfo, model::Rate};

/// The most rows of one look, and how far past them it takes away the other rows of their groups.
const PAGE: usize = 2000;
const REACH: i64 = 200_000;
/// A row that falls due within this time may be locked by a host that is promoting it.
const NEAR: i64 = 15_000;
/// A claim of jobs so quick that they are claimed ahead gives each group this many at a turn, if it has more than `FEW`.
const STRIDE: usize = 8;
const FEW: usize = 32;
/// When a group is looked at again whose next job another transaction has locked, and at the latest under a rate.
const SOON: i64 = 100;
const LATEST: i64 = 600_000;
/// The ids from here come before all that a database gives.
const FRONT: i64 = i64::MIN / 2;

/// Each gives a group's next jobs: `$1` is its place, `$2` the queue, `$3` the group, and `$4` how many.
const UNGROUPED: &str = "SELECT $1, id, priority, size FROM waiting
    WHERE state = READY AND grp IS NULL AND queue = $2 AND $3 = '' ORDER BY priority DESC, id LIMIT $4";
const UNORDERED: &str = "SELECT $1, id, priority, size FROM waiting
    WHERE state = READY AND queue = $2 AND grp = $3 ORDER BY priority DESC, id LIMIT $4";
/// One statement, since a job that goes back to wait must be seen in one table or the other.
const ORDERED: &str = "SELECT $1, id, priority, size FROM waiting
    WHERE id = (SELECT id FROM waiting WHERE queue = $2 AND grp BETWEEN $3 AND $3 ORDER BY grp, id LIMIT 1)
    AND state + 0 = READY AND (SELECT id FROM running WHERE queue = $2 AND grp = $3 LIMIT 1) IS NULL LIMIT $4";

/// Appends a row for each group that the transaction has changed. One with no ready job gets one too: another
/// transaction may have added one that is not yet seen.
pub(super) fn settle(tx: &mut Tx) -> Result<()> {
    let (groups, mut returned) = (std::mem::take(&mut tx.unsettled.groups), std::mem::take(&mut tx.unsettled.returned));
    if groups.is_empty() {
        return Ok(());
    }
    tx.wake.jobs = true;
    // A priority that is too high is put right at the look, and the index of those above zero is mostly empty.
    let sql = "INSERT INTO turns (queue, grp, priority) SELECT $1, $2, coalesce((
                   SELECT priority FROM waiting WHERE state = READY AND queue = $1 AND grp = $2 AND priority > 0
                   ORDER BY priority DESC LIMIT 1), 0) FOR EACH";
    tx.execute_each(sql, groups.iter().map(|(queue, group)| values![queue, group]))?;

    // A group whose job was handed back has not had its turn, and goes to the front.
    let mut seen = BTreeSet::new();
    returned.retain(|row| seen.insert(row.clone()));
    let sql = "INSERT INTO turns (id, queue, grp, priority) SELECT $1, $2, $3, $4 FOR EACH ON CONFLICT DO NOTHING";
    let rows = (FRONT + tx.now * 4096..).zip(&returned);
    tx.execute_each(sql, rows.map(|(id, (queue, group, priority))| values![id, &**queue, group, *priority]))
}

/// After the rules for a queue's groups have changed.
pub(super) fn stir_all(tx: &mut Tx, queue: &str) -> Result<()> {
    let sql = "INSERT INTO turns (queue, grp, priority) SELECT queue, grp, max(priority) FROM waiting
               WHERE state = READY AND queue = $1 AND grp IS NOT NULL GROUP BY queue, grp";
    tx.execute(sql, params![queue]).map(drop)
}

/// Gives the groups whose waits are over their places, and those that a fast clock has put too far off.
pub(super) fn promote(tx: &mut Tx) -> Result<()> {
    let sql = "SELECT grp, queue, id FROM turns WHERE due_at BETWEEN $1 AND $2 LIMIT 2000 FOR UPDATE SKIP LOCKED";
    let due: Vec<(String, String, i64)> =
        tx.query_each(sql, [values![0_i64, tx.now], values![tx.now + 2 * LATEST, i64::MAX]], PAGE)?;
    let sql = "UPDATE turns SET due_at = NULL FOR EACH WHERE grp == $1 AND queue == $2 AND id == $3";
    tx.execute_each(sql, due.iter().map(|(group, queue, id)| values![group, queue, *id]))
}

/// One group, as a claim has found it.
struct Visit {
    group: String,
    /// Its place in the round, which it keeps until it is served.
    turn: i64,
    /// How many jobs it may start; or when to look again, with 0 for only once it changes.
    room: Result<usize, i64>,
    rate: Option<Rate>,
    /// Its next jobs, locked: each one's id, priority and size.
    jobs: Vec<(JobId, i64, u64)>,
    /// It may have more than these.
    is_cut: bool,
    served: usize,
}

impl Visit {
    fn new(group: &str, turn: i64) -> Self {
        Self { group: group.into(), turn, room: Ok(usize::MAX), rate: None, jobs: Vec::new(), is_cut: false, served: 0 }
    }
}

/// One claim's look at a queue's groups.
pub(super) struct Round<'a> {
    queue: &'a str,
    limits: Limits,
    is_ordered: bool,
    visits: Vec<Visit>,
    /// The groups that were not looked at have no job above this priority.
    floor: i64,
    /// The place of each chosen job's group.
    chosen: Vec<usize>,
}

impl<'a> Round<'a> {
    /// `None` if no group has a turn, or another host is deciding.
    pub fn begin(tx: &mut Tx, queue: &'a str) -> Result<Option<Self>> {
        let sql = format!(
            "SELECT (SELECT info FROM works WHERE name = $1),
                 (SELECT priority FROM waiting WHERE state = READY AND grp IS NULL AND queue = $1 ORDER BY priority DESC LIMIT 1),
                 (SELECT max(CASE WHEN due_at IS NULL THEN priority END) FROM turns WHERE grp = '' AND queue = $1)
             WHERE {HAS_TURN}"
        );
        let found = tx.first::<(Option<Decoded<WorkInfo>>, Option<i64>, Option<i64>)>(&sql, params![queue])?;
        let Some((work, ungrouped, known)) = found else { return Ok(None) };
        if !tx.db.try_lock(queue)? {
            return Ok(None);
        }
        // Jobs without a group leave no hints, which keeps a queue that has only those as fast as ever.
        if ungrouped > known {
            tx.execute("INSERT INTO turns (queue, grp, priority) VALUES ($1, '', $2)", params![queue, ungrouped])?;
        }
        let work = work.map(|work| work.0);
        let (limits, is_ordered) = work.map(|work| (Limits::of_groups(&work), work.ordered)).unwrap_or_default();
        Ok(Some(Self { queue, limits, is_ordered, visits: Vec::new(), floor: i64::MIN, chosen: Vec::new() }))
    }

    /// Locks up to `most` jobs, and gives them in the order to start them. Those past `room` are claimed ahead.
    pub fn choose(&mut self, tx: &mut Tx, most: usize, room: usize) -> Result<Vec<JobId>> {
        let stride =
            if self.is_ordered { 1 } else { self.limits.concurrency.map_or(STRIDE, |it| STRIDE.min(it as usize)) };
        let wanted = if most > room { most.min(FEW.max(most / stride)) } else { most }.min(PAGE);
        let mut page = wanted;
        loop {
            let is_last = self.look(tx, page, most)?;
            let has_job = |visit: &&Visit| visit.jobs.first().is_some_and(|job| job.1 >= self.floor);
            if is_last || tx.is_late() || self.visits.iter().filter(has_job).count() >= wanted {
                break;
            }
            page = PAGE.min(4 * page);
        }
        let cuts = self.visits.iter().filter(|visit| visit.is_cut).filter_map(|visit| Some(visit.jobs.last()?.1));
        let (floor, mut jobs) = (cuts.fold(self.floor, i64::max), Vec::new());
        for (place, visit) in self.visits.iter().enumerate() {
            for equals in visit.jobs.chunk_by(|a, b| a.1 == b.1).filter(|equals| equals[0].1 >= floor) {
                jobs.extend(equals.iter().enumerate().map(|(lap, job)| (Reverse(job.1), lap, visit.turn, place, job)));
            }
        }
        jobs.sort_unstable();
        let (mut ids, mut bytes) = (Vec::new(), 0);
        for (.., place, (id, _, size)) in jobs {
            // A start that a small rate has counted would be missed if its job were handed back.
            let is_scarce = self.visits[place].rate.is_some_and(|rate| rate.starts < 100);
            if ids.len() >= if is_scarce { room } else { most } || bytes >= CLAIM_BYTES {
                break;
            }
            self.chosen.push(place);
            ids.push(*id);
            bytes += *size as usize;
        }
        Ok(ids)
    }

    /// Up to `most` of these locked jobs that their groups' rules let start, out of turn. Counts their starts.
    pub fn admit(mut self, tx: &mut Tx, jobs: &[(JobId, &str)], most: usize) -> Result<Vec<JobId>> {
        let groups = Vec::from_iter(BTreeSet::from_iter(jobs.iter().map(|(_, group)| *group)));
        let mut visits = Vec::from_iter(groups.iter().map(|group| Visit::new(group, 0)));
        self.find_room(tx, &mut visits)?;
        let firsts = self.next_jobs(tx, &visits, &vec![usize::from(self.is_ordered); visits.len()], "")?;
        let firsts = BTreeSet::from_iter(firsts.into_iter().map(|(_, id, ..)| id));
        let mut ids = Vec::new();
        for (id, group) in jobs {
            let visit = &mut visits[groups.partition_point(|other| other < group)];
            if ids.len() < most && visit.served < visit.room.unwrap_or(0) && (!self.is_ordered || firsts.contains(id)) {
                visit.served += 1;
                ids.push(*id);
            }
        }
        self.visits = visits;
        self.spend(tx).map(|()| ids)
    }

    fn spend(&self, tx: &mut Tx) -> Result<()> {
        let rated =
            self.visits.iter().filter_map(|it| Some((permits::of_group(self.queue, &it.group), it.rate?, it.served)));
        permits::spend(tx, Vec::from_iter(rated).iter().map(|(name, rate, starts)| (&**name, *rate, *starts)))
    }

    /// Visits the groups of the next rows, and says whether those were the last.
    fn look(&mut self, tx: &mut Tx, page: usize, most: usize) -> Result<bool> {
        let sql = "SELECT id, grp, priority FROM turns WHERE queue = $1 AND due_at IS NULL ORDER BY priority DESC, id LIMIT $2";
        let (queue, mut rows) = (self.queue, tx.all::<(i64, String, i64)>(sql, params![self.queue, page as i64 + 1])?);
        let next = (rows.len() > page).then(|| rows.pop()).flatten();
        self.floor = next.as_ref().map_or(i64::MIN, |(.., priority)| *priority);
        let mut turns = BTreeMap::new();
        rows.iter()
            .for_each(|(id, group, _)| _ = turns.entry(&**group).and_modify(|it| *it = *id.min(it)).or_insert(*id));
        // Taken away before the look, so that a row which comes with a later change stays.
        let sql = "DELETE FROM turns FOR EACH WHERE grp == $1 AND queue == $2 AND id + 0 <= $3 AND coalesce(due_at > $4, true)";
        let (reach, near) = (rows.iter().map(|(id, ..)| *id).fold(0, i64::max) + REACH, tx.now + NEAR);
        tx.execute_each(sql, turns.keys().map(|group| values![*group, queue, reach, near]))?;

        // A row that has come since an earlier page may stand for a change that its visit has missed.
        let again = self.visits.iter().filter(|visit| turns.remove(&*visit.group).is_some() && !visit.group.is_empty());
        tx.unsettled.groups.extend(again.map(|visit| (queue.into(), visit.group.clone())));
        let mut visits: Vec<_> = turns.into_iter().map(|(group, turn)| Visit::new(group, turn)).collect();
        self.find_room(tx, &mut visits)?;
        let share = most.div_ceil(visits.iter().filter(|visit| visit.room.is_ok()).count().max(1));
        let counts: Vec<_> = visits.iter().map(|visit| visit.room.unwrap_or(0).min(share)).collect();
        for (place, id, priority, size) in self.next_jobs(tx, &visits, &counts, " FOR UPDATE SKIP LOCKED")? {
            visits[place as usize].jobs.push((id, priority, size));
        }
        visits.iter_mut().for_each(|visit| visit.is_cut = visit.jobs.len() == share && visit.room.unwrap_or(0) > share);
        self.visits.extend(visits);
        Ok(next.is_none())
    }

    fn find_room(&self, tx: &mut Tx, visits: &mut [Visit]) -> Result<()> {
        let (queue, mut grouped) = (self.queue, Vec::from_iter(visits.iter_mut().filter(|it| !it.group.is_empty())));
        let stored = limits::of(tx, queue, grouped.iter().map(|visit| &*visit.group))?;
        let stored: BTreeMap<_, _> = stored.iter().filter_map(|limit| Some((limit.group.as_deref()?, limit))).collect();
        let mut limited = Vec::new();
        for (place, visit) in grouped.iter_mut().enumerate() {
            let own = stored.get(&*visit.group);
            let limits = own.map_or(self.limits, |own| own.limits().or(self.limits));
            visit.rate = limits.rate;
            match limits.concurrency {
                _ if own.is_some_and(|own| own.paused) => visit.room = Err(0),
                _ if self.is_ordered => visit.room = Ok(1),
                most => limited.extend(most.map(|most| (place, i64::from(most)))),
            }
        }
        let sql = "SELECT $1, $4 - count(*) FROM running WHERE queue = $2 AND grp = $3 LIMIT 1";
        let rows = limited.iter().map(|(place, most)| values![*place as i64, queue, &grouped[*place].group, *most]);
        for (place, room) in tx.query_each::<(u64, i64), _>(sql, rows, usize::MAX)? {
            grouped[place as usize].room = if room > 0 { Ok(room as usize) } else { Err(0) };
        }
        grouped.retain(|visit| visit.room.is_ok() && visit.rate.is_some());
        let rates =
            Vec::from_iter(grouped.iter().filter_map(|it| Some((permits::of_group(queue, &it.group), it.rate?))));
        for (visit, room) in grouped.into_iter().zip(permits::under_rates(tx, &rates, true)?) {
            visit.room = room.map(|room| room.min(visit.room.unwrap_or(0))).map_err(|at| at.clamp(1, tx.now + LATEST));
        }
        Ok(())
    }

    /// Up to its count for each group.
    fn next_jobs(
        &self,
        tx: &mut Tx,
        visits: &[Visit],
        counts: &[usize],
        lock: &str,
    ) -> Result<Vec<(u64, JobId, i64, u64)>> {
        let mut jobs = Vec::new();
        for (sql, is_ungrouped) in [(UNGROUPED, true), (if self.is_ordered { ORDERED } else { UNORDERED }, false)] {
            let asked = (0_i64..)
                .zip(visits)
                .zip(counts)
                .filter(|((_, it), count)| **count > 0 && it.group.is_empty() == is_ungrouped);
            let rows = asked.map(|((place, visit), count)| values![place, self.queue, &visit.group, *count as i64]);
            jobs.append(&mut tx.query_each(&format!("{sql}{lock}"), rows, usize::MAX)?);
        }
        Ok(jobs)
    }

    /// Once the chosen jobs are claimed: counts their starts, and gives the groups that have more their next turns.
    pub fn end(mut self, tx: &mut Tx) -> Result<()> {
        let mut last_served = vec![None; self.visits.len()];
        for (order, &place) in self.chosen.iter().enumerate() {
            (self.visits[place].served, last_served[place]) = (self.visits[place].served + 1, Some(order));
        }
        self.spend(tx)?;

        let is_alone = matches!(&self.visits[..], [only] if only.group.is_empty()) && self.floor == i64::MIN;
        let has_room = |visit: &Visit| match visit.room {
            Ok(room) => visit.served < room || visit.rate.is_some(),
            Err(until) => until > 0,
        };
        let counts: Vec<_> = self.visits.iter().map(|visit| usize::from(has_room(visit) && !is_alone)).collect();
        let mut next = self.next_jobs(tx, &self.visits, &counts, "")?;
        next.sort_unstable_by_key(|(place, ..)| last_served[*place as usize]);
        let (mut kept, mut moved) = (Vec::new(), Vec::new());
        for (visit, priority) in
            next.into_iter().map(|(place, _, priority, _)| (&self.visits[place as usize], priority))
        {
            let due_at = visit.room.err().or(visit.jobs.is_empty().then_some(tx.now + SOON));
            match visit.served {
                0 => kept.push(values![visit.turn, self.queue, &visit.group, priority, due_at]),
                _ => moved.push(values![self.queue, &visit.group, priority]),
            }
        }
        let sql = "INSERT INTO turns (id, queue, grp, priority, due_at) SELECT $1, $2, $3, $4, $5 FOR EACH ON CONFLICT DO NOTHING";
        tx.execute_each(sql, kept)?;
        tx.execute_each("INSERT INTO turns (queue, grp, priority) SELECT $1, $2, $3 FOR EACH", moved)
    }
}

/// Since when the job of the queue's next group has been due.
pub(super) fn next_due_since(tx: &mut Tx, queue: &str) -> Result<Option<i64>> {
    let sql = "SELECT run_at FROM waiting WHERE state = READY AND queue = $1 AND grp = (
                   SELECT grp FROM turns WHERE queue = $1 AND due_at IS NULL AND grp <> '' ORDER BY priority DESC, id LIMIT 1)
               ORDER BY priority DESC, id LIMIT 1";
    tx.first(sql, params![queue])
}

/// How many of a group's jobs run, and the oldest that runs and that waits.
pub(crate) fn standing(tx: &mut Tx, queue: &str, group: &str) -> Result<(u32, Option<JobId>, Option<JobId>)> {
    let sql = "SELECT count(*), min(id + 0),
                   (SELECT id FROM waiting WHERE queue = $1 AND grp BETWEEN $2 AND $2 ORDER BY grp, id LIMIT 1)
               FROM running WHERE queue = $1 AND grp = $2";
    Ok(tx.first(sql, params![queue, group])?.unwrap_or_default())
}

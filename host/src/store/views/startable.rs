//! How many jobs another host could start now. `db/postgres/autoscaling.sql` counts the same for SQL, and a test holds
//! both to what claims get.
//!
//! It looks only at the groups that a claim would: those with a turn or a change. So a group that is held costs nothing.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::JobId;

use crate::{
    Result, WorkInfo,
    store::{
        db::{Counts, FromRow, NO_GROUP, Reader, earliest, params, sql},
        rules::{
            due,
            groups::{self, GroupRules, Oldest},
            holds, limits, room, works,
        },
        types::Limits,
    },
};

/// The most jobs that are counted in a queue, and the most rows that any one search reads.
const MOST: usize = 10_000;
/// So many bytes of `group_changes` have `MOST` names.
const CHANGED_BYTES: usize = 4 << 20;

/// A group's jobs that a host would make ready at once.
#[derive(Default)]
struct Arrivals {
    due: usize,
    first_due: Option<JobId>,
    /// Their owner's lease has run out.
    orphans: u32,
    /// The runs of those, each by its chunk or else by its job.
    orphaned_runs: BTreeSet<i64>,
}

/// The groups that may have a job to start, for each queue with unfinished jobs.
struct Candidates(BTreeMap<String, BTreeMap<String, Arrivals>>);

/// One queue's count.
struct QueueCount {
    queue: String,
    /// What the limits of the whole work allow.
    room: usize,
    found: usize,
    /// The groups whose ready jobs are yet to be counted, each with the most that it may start.
    groups: Vec<(String, usize)>,
}

/// By queue, up to `MOST` for each.
pub(crate) fn count(tx: &mut Reader) -> Result<BTreeMap<String, u64>> {
    let queues = Counts::list(tx)?;
    let works = works::all(tx)?;
    let mut stopped = limits::pauses(tx)?;
    stopped
        .works
        .extend(holds::by_work(tx)?.into_iter().filter(|(_, held)| held.until.is_some()).map(|(work, _)| work));
    let own_limits = BTreeMap::from_iter(limits::of_works(tx)?.into_iter().map(|it| (it.work.clone(), it.limits())));
    let expired_by = expired_by(tx)?;

    let mut candidates = Candidates(BTreeMap::new());
    for (queue, counts) in &queues {
        if counts.scheduled + counts.ready + counts.running > 0 && !stopped.covers(queue) {
            candidates.0.entry(queue.clone()).or_default().insert(NO_GROUP.into(), Arrivals::default());
        }
    }
    candidates.add_turns(tx)?;
    candidates.add_changes(tx)?;
    candidates.add_due(tx, expired_by)?;
    candidates.add_orphans(tx)?;

    let mut tallies = Vec::new();
    for (queue, groups) in candidates.0 {
        let work = works.get(&queue);
        let limits = own_limits.get(&queue).copied().unwrap_or_default().or(work.map(Limits::of).unwrap_or_default());
        tallies.push(QueueCount::begin(tx, queue, work, limits, &groups)?);
    }
    count_ready(tx, &mut tallies, expired_by)?;

    let names =
        queues.iter().map(|(queue, _)| queue).chain(works.values().filter(|it| it.has_queue()).map(|it| &it.name));
    let mut counted = BTreeMap::from_iter(names.map(|queue| (queue.clone(), 0)));
    counted.extend(tallies.into_iter().map(|tally| (tally.queue, tally.found.min(tally.room) as u64)));
    Ok(counted)
}

/// Jobs that expire by this time are passed over. None is if they are too many: a host is then needed to end them.
fn expired_by(tx: &mut Reader) -> Result<i64> {
    let sql = sql!("SELECT count(*) AS jobs FROM (SELECT 1 FROM ready WHERE expires_at <= $1 LIMIT $2) AS expired");
    let expired: Option<usize> = tx.first(sql, &params![tx.now, MOST])?;
    Ok(if expired == Some(MOST) { 0 } else { tx.now })
}

impl Candidates {
    /// None for a queue that is not counted.
    fn add(&mut self, queue: &str, group: String) -> Option<&mut Arrivals> {
        Some(self.0.get_mut(queue)?.entry(group).or_default())
    }

    fn add_turns(&mut self, tx: &mut Reader) -> Result<()> {
        let sql = sql!(
            "SELECT queue, grp FROM turns WHERE queue = $1 AND due_at IS NULL ORDER BY priority DESC, place LIMIT $2"
        );
        let rows = self.0.keys().map(|queue| params![queue, MOST]);
        let mut turns: Vec<(String, String)> =
            tx.query_each(sql, rows, |row| Ok((row.get("queue")?, row.get("grp")?)))?;
        let sql = sql!("SELECT queue, grp FROM turns WHERE due_at <= $1 ORDER BY due_at LIMIT $2");
        turns.extend(tx.query(sql, &params![tx.now, MOST], |row| Ok((row.get("queue")?, row.get("grp")?)))?);
        for (queue, group) in turns {
            self.add(&queue, group);
        }
        Ok(())
    }

    fn add_changes(&mut self, tx: &mut Reader) -> Result<()> {
        let sql = sql!(
            "SELECT queue, names FROM (
                 SELECT queue, names, sum(bytes) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
                 FROM (
                     SELECT id, queue, names, octet_length(names) AS bytes FROM group_changes WHERE queue = $1
                     ORDER BY id LIMIT $2
                 ) AS oldest
             ) AS sized
             WHERE bytes_before < $3"
        );
        let mut changed = BTreeMap::<String, Vec<String>>::new();
        tx.query_each(sql, self.0.keys().map(|queue| params![queue, MOST, CHANGED_BYTES]), |row| {
            let names = changed.entry(row.get("queue")?).or_default();
            let more: Vec<String> = row.json("names")?.unwrap_or_default();
            names.extend(more.into_iter().take(MOST - names.len()));
            Ok(())
        })?;
        for (queue, groups) in changed {
            for group in groups {
                self.add(&queue, group);
            }
        }
        Ok(())
    }

    fn add_due(&mut self, tx: &mut Reader, expired_by: i64) -> Result<()> {
        let now = tx.now;
        if !tx.exists(sql!("SELECT 1 FROM scheduled WHERE run_at <= $1 ORDER BY run_at LIMIT 1"), &params![now])? {
            return Ok(());
        }
        let sql = sql!(
            "SELECT queue, grp, min(job) AS first_job, count(*) - count(CASE WHEN expires_at <= $5 THEN 1 END) AS jobs
             FROM (
                 SELECT job, queue, grp, expires_at FROM scheduled WHERE queue = $1 AND priority = $2 AND run_at <= $3
                 ORDER BY run_at LIMIT $4
             ) AS due
             GROUP BY queue, grp"
        );
        let levels = due::levels(tx, self.0.keys(), MOST, MOST)?;
        let rows = levels.iter().map(|it| params![&it.queue, it.priority, now, MOST - it.due_above, expired_by]);
        tx.query_each(sql, rows, |row| {
            if let Some(arriving) = self.add(&row.get::<String>("queue")?, row.get("grp")?) {
                arriving.due += row.get::<usize>("jobs")?;
                arriving.first_due = earliest(arriving.first_due, row.get("first_job")?);
            }
            Ok(())
        })?;
        Ok(())
    }

    fn add_orphans(&mut self, tx: &mut Reader) -> Result<()> {
        let sql = sql!(
            "SELECT queue, grp, chunk, jobs FROM claims
             WHERE token > 0 AND owner NOT IN (SELECT id FROM hosts WHERE live = 1 AND beat_at + lease >= $1)"
        );
        tx.query(sql, &params![tx.now], |row| {
            if let Some(arriving) = self.add(&row.get::<String>("queue")?, row.get("grp")?) {
                let jobs: Vec<JobId> = row.json("jobs")?.unwrap_or_default();
                let chunk: Option<i64> = row.get("chunk")?;
                arriving.orphans += jobs.len() as u32;
                arriving.orphaned_runs.extend(jobs.into_iter().map(|job| chunk.unwrap_or(job)));
            }
            Ok(())
        })?;
        Ok(())
    }
}

impl QueueCount {
    /// Counts the jobs that arrive, and notes the room that is left for those that are ready.
    fn begin(
        tx: &mut Reader,
        queue: String,
        work: Option<&WorkInfo>,
        mut limits: Limits,
        candidates: &BTreeMap<String, Arrivals>,
    ) -> Result<Self> {
        // A rescue gives their places back.
        let orphaned = BTreeSet::from_iter(candidates.values().flat_map(|arriving| &arriving.orphaned_runs)).len();
        limits.concurrency = limits.concurrency.map(|most| most.saturating_add(orphaned as u32));
        let jobs_per_run = work.and_then(|work| work.chunk).unwrap_or(1) as usize;
        let room = room::of_work(tx, &queue, limits)?.free().saturating_mul(jobs_per_run).min(MOST);
        let mut tally = Self { queue, room, found: 0, groups: Vec::new() };
        if room == 0 {
            return Ok(tally);
        }

        let names = Vec::from_iter(candidates.keys().map(String::as_str));
        let mut states = groups::states_apart_from_rates(tx, &tally.queue, GroupRules::of(work), &names)?;
        for (state, arriving) in states.iter_mut().zip(candidates.values()) {
            state.running -= state.running.min(arriving.orphans.into());
            let is_oldest_due = state.oldest.is_some_and(|oldest| Some(oldest.job()) == arriving.first_due);
            if is_oldest_due || arriving.orphans > 0 {
                // Which job it is changes no room.
                state.oldest = Some(Oldest::Ready { job: 0, priority: 0 });
            }
        }
        groups::read_rates(tx, &tally.queue, &mut states, &names)?;
        for (state, (group, arriving)) in states.iter().zip(candidates) {
            let free = state.room().free();
            let arrived = free.min(arriving.due + arriving.orphans as usize);
            tally.found += arrived;
            if free > arrived && tally.found < room {
                tally.groups.push((group.clone(), free - arrived));
            }
        }
        Ok(tally)
    }

    /// Twice what each group would need to fill the room. So a round either fills it, or finishes half the groups.
    fn share(&self) -> usize {
        2 * self.room.saturating_sub(self.found).div_ceil(self.groups.len().max(1))
    }

    /// Takes how many ready jobs each group has, up to its share. Keeps the groups that may have more.
    fn add(&mut self, counts: &mut impl Iterator<Item = usize>) {
        let share = self.share();
        let mut unfinished = 0;
        for ((group, most), jobs) in std::mem::take(&mut self.groups).into_iter().zip(counts) {
            if jobs == share && jobs < most {
                unfinished += jobs;
                self.groups.push((group, most));
            } else {
                self.found += jobs;
            }
        }
        if self.found + unfinished >= self.room {
            self.found = self.room;
            self.groups.clear();
        }
    }
}

/// In rounds, so that many large groups cost no more than one.
fn count_ready(tx: &mut Reader, tallies: &mut [QueueCount], expired_by: i64) -> Result<()> {
    let sql = sql!(
        "SELECT count(*) AS jobs FROM (
             SELECT 1 FROM ready WHERE queue = $1 AND grp = $2 AND (expires_at IS NULL OR expires_at + 0 > $3) LIMIT $4
         ) AS first"
    );
    while tallies.iter().any(|tally| !tally.groups.is_empty()) {
        let mut rows = Vec::new();
        for tally in tallies.iter() {
            let share = tally.share();
            rows.extend(
                tally.groups.iter().map(|(group, most)| params![&tally.queue, group, expired_by, share.min(*most)]),
            );
        }
        let mut counts = tx.query_each(sql, rows, usize::from_row)?.into_iter();
        for tally in tallies.iter_mut() {
            tally.add(&mut counts);
        }
    }
    Ok(())
}

//! One exchange of a host's loop with the store: what has ended, what it wants, and what there is to know.
//!
//! It touches only rows of the host's own, or skips those that are locked, so nothing that an application or another
//! host holds can delay a lease.

use std::{collections::HashSet, sync::Arc};

use workrole_plugin::{__private::protocol::Progress, JobId};

use super::{
    NEVER, Pending, Store, Tx,
    claims::{self, Claim, Taken},
    driver::params,
    hosts::{self, Beat},
    outcomes::{self, Success},
    permits::Limits,
};
use crate::Result;

/// The number of successes that is worth a commit of its own.
const MANY: usize = 100;

#[derive(Debug, Default)]
pub(crate) struct Turn {
    pub owner: i64,
    /// With its first turn: its name and lease.
    pub join: Option<(String, i64)>,
    pub beat: Option<Beat>,
    pub progress: Vec<(Claim, Progress)>,
    pub successes: Vec<Success>,
    pub releases: Vec<JobId>,
    /// After a commit of unknown fate: all that the host holds. Any other claim of its own is released.
    pub held: Option<Vec<JobId>>,
    pub promote: bool,
    /// In the scheduler's order. Each is asked only while `slots` are left to fill.
    pub wants: Vec<Want>,
    pub slots: usize,
    /// Queues that the host thinks empty. Each that is not gives its first job, which saves that job a turn.
    pub watched: Vec<Arc<str>>,
}

#[derive(Debug)]
pub(crate) struct Want {
    pub queue: Arc<str>,
    /// The most that it can start now.
    pub room: usize,
    /// How many more it will start within a few milliseconds.
    pub ahead: usize,
    pub limits: Limits,
}

#[derive(Debug, Default)]
pub(crate) struct Seen {
    pub now: i64,
    /// Another host has taken this one for dead.
    pub lost: bool,
    pub taken: Vec<(Arc<str>, Taken)>,
    /// Successes that came too late to count.
    pub void: Vec<JobId>,
    /// The queues with ready jobs, sorted.
    pub ready: Vec<String>,
    pub next_due: Option<i64>,
    /// The empty name stands for everything.
    pub paused: HashSet<String>,
    /// The host's jobs that are asked to stop.
    pub stopping: Vec<JobId>,
}

impl Turn {
    pub fn writes(&self) -> bool {
        let lists =
            self.progress.len() + self.successes.len() + self.releases.len() + self.wants.len() + self.watched.len();
        self.join.is_some() || self.beat.is_some() || self.held.is_some() || self.promote || lists > 0
    }

    /// Also says whether the successes are recorded, which they can be although the rest has failed.
    ///
    /// Where a store has a second writer, that records many successes while the first one claims.
    pub async fn submit(self: Arc<Self>, store: Store) -> (Result<Seen>, bool) {
        // What else a turn does may touch the same rows, or count them.
        let is_plain =
            self.held.is_none() && self.progress.is_empty() && self.wants.iter().all(|want| !want.limits.any());
        let (is_split, turn) = (is_plain && self.successes.len() >= MANY && !store.has_one_writer(), self.clone());
        let seen = store.batch(self.writes(), move |tx| turn.run(tx, if is_split { &[] } else { &turn.successes }));
        let void = match is_split {
            true => Some(store.write_beside(move |tx| outcomes::succeed(tx, &self.successes)).await),
            false => None,
        };
        match (seen.await, void) {
            (_, Some(Err(error))) => (Err(error), false),
            (seen, Some(Ok(void))) => (seen.map(|seen| Seen { void, ..seen }), true),
            (Ok(seen), None) => (Ok(seen), true),
            (failed, None) => (failed, false),
        }
    }

    /// Keeps the turn until jobs are enqueued through `store`, and commits it with them.
    pub fn stand_by(self: &Arc<Self>, store: &Store) -> Pending<Seen> {
        let turn = self.clone();
        store.stand_by(move |tx| turn.run(tx, &turn.successes))
    }

    pub(super) fn run(&self, tx: &mut Tx, successes: &[Success]) -> Result<Seen> {
        let mut seen = Seen { now: tx.now, ..Seen::default() };
        self.join.iter().try_for_each(|(name, lease)| hosts::join(tx, self.owner, Some(name), *lease))?;
        self.beat.iter().try_for_each(|beat| hosts::beat(tx, self.owner, beat))?;
        self.progress.iter().try_for_each(|(claim, progress)| claims::report(tx, claim, progress))?;
        seen.void = outcomes::succeed(tx, successes)?;
        claims::release(tx, self.owner, &self.releases)?;
        self.held.iter().try_for_each(|held| claims::release_all_but(tx, self.owner, held))?;
        if self.promote {
            claims::promote(tx)?;
        }
        let mut slots = self.slots;
        for (rank, want) in self.wants.iter().enumerate() {
            let most = want.room.min(slots) + want.ahead;
            if most > 0 && (slots > 0 || rank == 0) {
                let taken = claims::take(tx, self.owner, &want.queue, most, want.limits)?;
                slots -= taken.jobs.len().min(want.room).min(slots);
                seen.taken.push((want.queue.clone(), taken));
            }
        }
        look(tx, self.owner, &mut seen)?;
        let has_news = |queue: &&Arc<str>| {
            seen.ready.binary_search_by(|ready| ready.as_str().cmp(queue)).is_ok()
                && !seen.paused.contains("")
                && !seen.paused.contains(&***queue)
        };
        let news: Vec<_> = self.watched.iter().filter(has_news).take(self.slots.max(1)).collect();
        for &queue in &news {
            seen.taken.push((queue.clone(), claims::take(tx, self.owner, queue, 1, Limits::default())?));
        }
        if !news.is_empty() {
            seen = Seen { now: seen.now, taken: seen.taken, void: seen.void, ..Seen::default() };
            look(tx, self.owner, &mut seen)?;
        }
        if seen.lost {
            let taken: Vec<_> = seen.taken.drain(..).flat_map(|(_, taken)| taken.jobs).map(|job| job.id).collect();
            claims::release(tx, self.owner, &taken)?;
        }
        Ok(seen)
    }
}

/// Steps from one queue to the next in the index of ready jobs, so neither the backlog nor idle works add to its cost.
const LOOK: &str = "
    WITH RECURSIVE ready (queue) AS (
        SELECT (SELECT queue FROM jobs WHERE state = 1 ORDER BY queue LIMIT 1)
        UNION ALL
        SELECT (SELECT queue FROM jobs WHERE state = 1 AND queue > ready.queue ORDER BY queue LIMIT 1)
        FROM ready WHERE queue IS NOT NULL)
    SELECT 'ready', queue, CAST(0 AS BIGINT) FROM ready WHERE queue IS NOT NULL
    UNION ALL SELECT 'due', NULL, (SELECT run_at FROM jobs WHERE state = 0 ORDER BY run_at LIMIT 1)
    UNION ALL SELECT 'paused', work, 0 FROM pauses
    UNION ALL SELECT 'stopping', NULL, id FROM jobs WHERE stop = 1 AND owner = $1
    UNION ALL SELECT 'live', NULL, live FROM hosts WHERE id = $1";

fn look(tx: &mut Tx, owner: i64, seen: &mut Seen) -> Result<()> {
    seen.lost = true;
    for mut row in tx.rows(LOOK, params![owner])? {
        match (row.text().as_str(), row.text(), row.maybe_int()) {
            ("ready", queue, _) => seen.ready.push(queue),
            ("due", _, at) => seen.next_due = at.filter(|at| *at != NEVER),
            ("paused", work, _) => _ = seen.paused.insert(work),
            ("stopping", _, id) => seen.stopping.extend(id),
            (_, _, live) => seen.lost = live != Some(1),
        }
    }
    seen.ready.sort_unstable();
    Ok(())
}

//! The jobs that a host has claimed and not started.

use std::{collections::HashSet, sync::Arc, time::Duration};

use super::{Engine, pick::Alone, runs::AT_LIMIT};
use crate::{
    JobId,
    store::{claims::Taken, turn::Want},
};

/// A host claims ahead what it will start within this time, and hands back what it has not started after `STALE`.
const AHEAD: Duration = Duration::from_millis(4);
pub(super) const STALE: Duration = Duration::from_millis(20);
const MOST_AHEAD: usize = 1000;
/// With one writer, an urgent job's enqueue waits for the turn under way, and its claim for the next.
const MOST_AHEAD_OF_ONE_WRITER: usize = 200;

impl Engine {
    /// Tops up the jobs of the works that are getting through theirs quickly. These give a work no rank.
    pub(super) fn claim_ahead(&mut self, wants: &mut Vec<Want>) {
        let hot = std::mem::take(&mut self.turns.hot);
        let may = self.may_claim_ahead();
        let most = if self.client.store.has_one_writer() { MOST_AHEAD_OF_ONE_WRITER } else { MOST_AHEAD };
        for &index in hot.iter().filter(|_| may) {
            let (work, slots) = (&self.works[index], self.config.concurrency);
            let slots = work.spec.info.concurrency.map_or(slots, |limit| slots.min(limit as usize));
            let runs = work.pace.map_or(0.0, |pace| (AHEAD.as_secs_f64() / pace.max(1e-6)).floor());
            let runs =
                if work.pace.is_some_and(|pace| pace < STALE.as_secs_f64() / 2.0) { runs.max(1.0) } else { runs };
            let ahead = (runs as usize * slots / hot.len()).min(most).saturating_sub(work.jobs.len());
            let bytes: usize = work.jobs.iter().map(|(job, _)| job.payload.len()).sum();
            if ahead > 0 && work.backlog && work.may_claim_ahead() && bytes < 1 << 20 {
                match wants.iter_mut().find(|want| want.queue == work.spec.name) {
                    Some(want) => want.ahead = ahead,
                    None => {
                        wants.push(Want { queue: work.spec.name.clone(), room: 0, ahead, limits: work.spec.limits })
                    }
                }
            }
        }
    }

    /// The queues that have nothing, as far as the host knows, and whose next job it could start at once.
    pub(super) fn watched(&self, wants: &[Want]) -> Vec<Arc<str>> {
        let has_slot = self.free() > 0 || wants.iter().any(|want| want.ahead > 0);
        if !has_slot || !self.may_claim_ahead() || !self.turns.is_well() {
            return Vec::new();
        }
        let prepared = self.processes.iter().flat_map(|(id, process)| {
            process.prepared.iter().copied().filter(|index| self.process_of(*index) == Some(*id))
        });
        let is_waiting = |index: &usize| {
            let work = &self.works[*index];
            work.spec.info.has_queue() && !work.backlog && work.may_claim_ahead() && self.room(*index) > work.jobs.len()
        };
        prepared.filter(is_waiting).map(|index| self.works[index].spec.name.clone()).collect()
    }

    fn may_claim_ahead(&self) -> bool {
        self.may_pick() && !self.life.is_stopping() && self.slots.alone.is_none()
    }

    pub(super) fn note_taken(&mut self, queue: &str, taken: Taken, epoch: Option<u64>) {
        let Some(index) = self.works.find(queue) else { return };
        let work = &mut self.works[index];
        work.idle_in = epoch.filter(|_| taken.blocked_until.is_some());
        // Asking again at once would spin, and keep the slots from other works.
        match taken.blocked_until.filter(|_| work.backlog && work.resting.is_none()) {
            Some(0) => {
                let rest = if work.spec.limits.any() { AT_LIMIT } else { Duration::from_millis(5) };
                self.works.rest(index, self.now, rest);
            }
            Some(until) => {
                self.works.rest(index, self.now, self.turns.until(until, self.now).min(Duration::from_secs(1)))
            }
            None => {}
        }
        let jobs = &mut self.works[index].jobs;
        let outranks = jobs.back().zip(taken.jobs.first()).is_some_and(|((last, _), new)| new.priority > last.priority);
        jobs.extend(taken.jobs.into_iter().map(|job| (job, self.now)));
        if outranks {
            jobs.make_contiguous().sort_by_key(|(job, _)| std::cmp::Reverse(job.priority));
        }
        self.turns.note_claimed(index);
        self.works.review(index, self.now);
    }

    pub(super) fn held(&self) -> Vec<JobId> {
        let running = self.runs.values().filter_map(|run| run.job());
        let claimed = self.turns.claimed.iter().flat_map(|index| &self.works[*index].jobs).map(|(job, _)| job);
        let alone = self.slots.alone.iter().filter_map(|alone| match alone {
            Alone::Waiting(_, job) | Alone::Marking(_, job) => Some(job),
            Alone::Running(_) => None,
        });
        running
            .chain(claimed)
            .chain(alone)
            .map(|job| job.id)
            .chain(self.turns.settling.iter().map(|claim| claim.0))
            .collect()
    }

    pub(super) fn note_stopping(&mut self, jobs: &HashSet<JobId>) {
        self.cancel_where(|run| run.job().is_some_and(|job| jobs.contains(&job.id)));
        for index in self.turns.claimed.clone() {
            if self.works[index].jobs.iter().any(|(job, _)| jobs.contains(&job.id)) {
                self.hand_back(index);
            }
        }
        self.hand_back_alone(|job| jobs.contains(&job));
    }

    pub(super) fn hand_back(&mut self, index: usize) {
        self.turns.releases.extend(self.works[index].jobs.drain(..).map(|(job, _)| job.id));
        self.works.review(index, self.now);
    }

    pub(super) fn hand_back_alone(&mut self, test: impl Fn(JobId) -> bool) {
        if let Some(Alone::Waiting(_, job) | Alone::Marking(_, job)) = &self.slots.alone
            && test(job.id)
        {
            self.turns.releases.push(job.id);
            self.slots.alone = None;
        }
    }

    /// Suspects of a crash are kept while they may start, since the store does not know that they need a process each.
    pub(super) fn hand_back_stale(&mut self) {
        let stopping = self.life.is_stopping() || !self.may_pick();
        for index in self.turns.claimed.clone() {
            let work = &self.works[index];
            let stale = work.jobs.iter().any(|(job, claimed)| self.now - *claimed > STALE && !job.apart);
            if stopping || work.paused || work.library.is_none() {
                self.hand_back(index);
            } else if stale {
                let (kept, stale) =
                    std::mem::take(&mut self.works[index].jobs).into_iter().partition(|(job, _)| job.apart);
                self.works[index].jobs = stale;
                self.hand_back(index);
                self.works[index].jobs = kept;
                self.works.review(index, self.now);
            }
            if self.works[index].jobs.is_empty() {
                self.turns.claimed.remove(&index);
            }
        }
    }
}

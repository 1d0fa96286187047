//! Who gets a free slot: the first in the scheduler's order that is ready, decided afresh for every start.

use std::time::{Duration, Instant};

use workrole_plugin::__private::protocol::RunId;

use super::{Engine, runs::Task};
use crate::{
    scheduler::Candidate,
    store::{claims::Claimed, turn::Want},
};

/// A job whose host has died this often is run with nothing beside it.
const SUSPECT: u32 = 2;
/// The most processes that hold one job each.
const APART: usize = 32;

#[derive(Default)]
pub(super) struct Slots {
    pub taken: usize,
    pub starts: u64,
    /// The earliest deadline of any run, or an earlier time.
    pub next_deadline: Option<Instant>,
    /// When a work that keeps slots loses that right.
    pub look_again: Option<Instant>,
    /// Runs whose calls are answered, and that need a slot to go on.
    pub resuming: std::collections::VecDeque<RunId>,
    pub alone: Option<Alone>,
}

/// A job that may have killed hosts, on its way to having this one to itself.
pub(super) enum Alone {
    Waiting(usize, Claimed),
    Marking(usize, Claimed),
    Running(RunId),
}

enum Offer {
    Started,
    /// It may be ready in a moment, so its slots do not go to lower works.
    Kept,
    /// The same, once jobs are claimed for it.
    Wanted,
    Declined,
}

impl Engine {
    /// Fills the free slots, and says which jobs to claim for those that must wait for the store.
    pub(super) fn pick(&mut self) -> Vec<Want> {
        self.slots.look_again = None;
        self.resume_callers();
        if !self.may_pick() || self.tend_alone() || self.free() == 0 {
            return Vec::new();
        }
        let mut candidates: Vec<_> = self.works.maybe_ready.iter().filter_map(|index| self.candidate(*index)).collect();
        let (mut wants, mut kept) = (Vec::new(), 0);
        while self.free() > kept && !candidates.is_empty() && !self.tend_alone() {
            self.scheduler.order(&mut candidates);
            let index = candidates[0].index;
            match self.offer(index) {
                Offer::Started => {
                    self.scheduler.started(&candidates[0]);
                    if let Some(again) = self.candidate(index) {
                        candidates[0] = again;
                        continue;
                    }
                }
                Offer::Kept => kept += self.room(index),
                Offer::Wanted => {
                    kept += self.room(index);
                    wants.push(self.want(index));
                }
                Offer::Declined => {}
            }
            candidates.remove(0);
        }
        // If the wanted queues run dry, the same commit goes on to the next ones.
        let next = candidates.iter().map(|candidate| candidate.index).take_while(|index| {
            let work = &self.works[*index];
            work.backlog && work.jobs.is_empty() && self.is_prepared(*index)
        });
        if !wants.is_empty() {
            wants.extend(next.take(self.free()).map(|index| self.want(index)));
        }
        wants
    }

    pub(super) fn free(&self) -> usize {
        self.config.concurrency.saturating_sub(self.slots.taken)
    }

    /// How many more runs the work may have.
    ///
    /// A run that waits for a call keeps its place in its work's limit, or a backlog of callers would start without
    /// end. The callee gets a place for each such call, so that recursion cannot deadlock; under a limit that the
    /// user has set, only for the work's calls to itself.
    pub(super) fn room(&self, index: usize) -> usize {
        let work = &self.works[index];
        let (limit, lent) = match work.spec.info.concurrency {
            Some(limit) => (limit as usize, work.awaited_by_itself),
            None => (self.config.concurrency, work.awaited),
        };
        let room = (limit + lent).saturating_sub(work.running).min(limit.saturating_sub(work.running - work.waiting));
        // A stop waits for callers, so what they wait for must still run.
        if self.life.is_stopping() { room.min(work.awaited.saturating_sub(work.running)) } else { room }
    }

    pub(super) fn candidate(&self, index: usize) -> Option<Candidate> {
        let work = &self.works[index];
        let usable = self.works.maybe_ready.contains(&index) && !work.paused && self.process_of(index).is_some();
        let reachable = !work.spec.info.has_queue() || !work.jobs.is_empty() || self.turns.is_well();
        (usable && reachable && self.room(index) > 0).then(|| Candidate {
            index,
            name: work.spec.name.clone(),
            kind: work.spec.info.kind,
            priority: work.spec.info.priority,
            running: work.running,
            waited: self.now.saturating_duration_since(work.ready_since),
            last_turn: work.last_turn,
        })
    }

    fn offer(&mut self, index: usize) -> Offer {
        let work = &self.works[index];
        let apart = work.jobs.front().is_some_and(|(job, _)| job.apart) && self.can_set_apart(index);
        if apart && self.processes.values().filter(|process| process.is_apart).count() >= APART {
            return Offer::Declined;
        }
        if work.pending.is_none() && !apart && !self.is_prepared(index) {
            self.prepare(index);
        }
        let work = &mut self.works[index];
        let fresh = Duration::from_millis(work.spec.info.poll_ms.max(100) as u64);
        if let Some(until) = work.pending.filter(|_| !apart) {
            return self.keep(until);
        } else if let Some((job, _)) = work.jobs.pop_front() {
            if job.interruptions >= SUSPECT && self.slots.alone.is_none() {
                self.slots.alone = Some(Alone::Waiting(index, job));
            } else {
                self.start(index, Task::Job(job));
            }
        } else if work.spec.info.has_queue() {
            return Offer::Wanted;
        } else if work.yes.take().is_some_and(|at| self.now - at < fresh) {
            self.start(index, Task::Work);
        } else {
            let until = self.ask(index);
            return self.keep(until);
        }
        self.works.review(index, self.now);
        Offer::Started
    }

    fn keep(&mut self, until: Instant) -> Offer {
        if until <= self.now {
            return Offer::Declined;
        }
        self.slots.look_again = Some(self.slots.look_again.map_or(until, |sooner| sooner.min(until)));
        Offer::Kept
    }

    fn want(&self, index: usize) -> Want {
        let spec = &self.works[index].spec;
        // A start that a rate has counted is lost if its job is handed back.
        let room = if spec.limits.rate.is_some() { 1 } else { self.room(index) };
        Want { queue: spec.name.clone(), room, ahead: 0, limits: spec.limits }
    }

    /// Says whether a job that runs alone keeps everything else from starting.
    fn tend_alone(&mut self) -> bool {
        match self.slots.alone.take() {
            Some(Alone::Waiting(index, job)) if self.slots.taken == 0 => {
                let claim = self.claim_of(index, &job);
                self.slots.alone = Some(Alone::Marking(index, job));
                self.persist(move |tx| crate::store::claims::mark_alone(tx, &claim), |engine, _| engine.start_alone());
            }
            Some(Alone::Running(id)) if !self.runs.contains_key(&id) => {}
            other => self.slots.alone = other,
        }
        match &self.slots.alone {
            Some(Alone::Running(id)) => self.runs[id].has_slot,
            other => other.is_some(),
        }
    }

    fn start_alone(&mut self) {
        match self.slots.alone.take() {
            Some(Alone::Marking(index, job)) => {
                self.slots.alone = self.start(index, Task::Job(job)).map(Alone::Running)
            }
            other => self.slots.alone = other,
        }
    }

    /// Makes every tally anew from the runs, and forgets the jobs that have not started.
    pub(super) fn recount(&mut self) {
        self.slots.taken = self.runs.values().filter(|run| run.has_slot).count();
        self.slots.next_deadline = Some(self.now);
        self.slots.alone.take_if(|alone| !matches!(alone, Alone::Running(_)));
        for index in self.works.indices() {
            let work = &mut self.works[index];
            (work.running, work.waiting) = (0, 0);
            work.jobs.clear();
            self.works.review(index, self.now);
        }
        for (run, index) in self.runs.values().filter(|run| run.task.is_run()).filter_map(|run| Some((run, run.work?)))
        {
            self.works[index].running += 1;
            self.works[index].waiting += usize::from(!run.has_slot);
        }
    }
}

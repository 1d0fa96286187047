//! Who gets a free slot: the first in the scheduler's order that is ready, decided afresh for every start.

use std::{sync::Arc, time::Duration};

use super::{gates::Gates, holds::GroupCheck, quarantine::Quarantine, work::RESERVATION, works::Works};
use crate::{
    config::SchedulerName,
    engine::types::{Cohort, EngineContext, Event, Purpose, Start, Task, WorkId},
    scheduler::{Aging, Candidate, Priority, Scheduler, Weighted},
    store::types::{ClaimRequest, Request},
};

/// How long a work's slots are kept from lower works while it is constructed, and while it first answers.
const FIRST_RESERVATION: Duration = Duration::from_secs(1);

pub(super) struct Picker {
    scheduler: Box<dyn Scheduler>,
    /// The scheduler is known to keep the order of priorities, so it need see only the first works of that order.
    by_priority: bool,
    starts: u64,
}

impl Picker {
    pub fn new(name: SchedulerName) -> Self {
        Self { scheduler: named(name), by_priority: name == SchedulerName::Priority, starts: 0 }
    }

    pub fn use_named(&mut self, name: SchedulerName) {
        *self = Self { starts: self.starts, ..Self::new(name) };
    }

    pub fn use_custom(&mut self, scheduler: Box<dyn Scheduler>) {
        self.scheduler = scheduler;
        self.by_priority = false;
    }
}

fn named(name: SchedulerName) -> Box<dyn Scheduler> {
    match name {
        SchedulerName::Priority => Box::new(Priority::default()),
        SchedulerName::Weighted => Box::new(Weighted::default()),
        SchedulerName::Aging => Box::new(Aging::default()),
    }
}

/// What a work does with a slot that it is offered.
#[derive(PartialEq)]
enum Offer {
    Started,
    /// It may be ready in a moment, so its slots do not go to lower works.
    Reserved,
    /// The same, once jobs are claimed for it.
    NeedsClaim,
    Declined,
}

/// One pass over the free slots.
pub(super) struct Pick<'a> {
    pub cx: &'a mut EngineContext,
    pub works: &'a mut Works,
    pub quarantine: &'a mut Quarantine,
    pub picker: &'a mut Picker,
    pub gates: Gates,
}

impl Pick<'_> {
    /// Fills the free slots, and says which jobs to claim for those that must wait for the store.
    pub fn run(mut self) -> Vec<ClaimRequest> {
        let mut claims = Vec::new();
        if !self.gates.may_start || self.gates.free() == 0 {
            return claims;
        }
        if let Some(id) = self.exclusive() {
            if self.gates.has_lease {
                self.start_suspect(id);
            }
            return claims;
        }
        let mut candidates = self.candidates();
        // Equals take turns, so each reserves only its share against them; and all that it could use against lower works.
        let mut reserved = 0;
        let mut reserved_against_lower = 0;
        let mut last_priority = None;
        while self.gates.free() > reserved && !candidates.is_empty() {
            self.picker.scheduler.order(&mut candidates);
            let Candidate { index: id, priority, .. } = candidates[0];
            let is_new_priority = last_priority != Some(priority);
            last_priority = Some(priority);
            if is_new_priority && reserved < reserved_against_lower {
                reserved = reserved_against_lower;
                continue;
            }
            match self.offer(id) {
                Offer::Started => {
                    self.picker.scheduler.started(&candidates[0]);
                    if let Some(again) = self.candidate(id) {
                        candidates[0] = again;
                        continue;
                    }
                }
                offer @ (Offer::Reserved | Offer::NeedsClaim) => {
                    let room = self.works[id].room(self.gates);
                    let equals = candidates.iter().take_while(|other| other.priority == priority).count();
                    let left = self.gates.free() - reserved;
                    let share =
                        if self.picker.by_priority && equals > 1 { room.min(left.div_ceil(equals)) } else { room };
                    reserved += share;
                    reserved_against_lower += room;
                    if offer == Offer::NeedsClaim {
                        claims.push(self.works[id].claim_request(share, 0));
                    }
                }
                Offer::Declined if self.exclusive().is_some() => return Vec::new(),
                Offer::Declined => {}
            }
            candidates.remove(0);
        }
        if !claims.is_empty() {
            self.add_next_claims(&candidates, &mut claims);
        }
        claims
    }

    /// If the queues that are asked run dry, the same commit goes on to the next ones.
    fn add_next_claims(&self, candidates: &[Candidate], claims: &mut Vec<ClaimRequest>) {
        for id in candidates.iter().take(self.gates.free()).map(|candidate| candidate.index) {
            let work = &self.works[id];
            if !self.may_claim(id) || !work.jobs.is_empty() || !self.works.prepared.contains(&id) {
                break;
            }
            claims.push(work.claim_request(work.room(self.gates), 0));
        }
    }

    fn exclusive(&mut self) -> Option<WorkId> {
        self.quarantine.exclusive(self.works, self.gates.taken)
    }

    fn candidates(&self) -> Vec<Candidate> {
        let all = self.works.maybe_ready().filter_map(|id| self.candidate(id));
        if !self.picker.by_priority {
            return all.collect();
        }
        // Each takes a slot, or stands behind one that may; only a work whose suspects must wait does neither.
        all.take(2 * self.gates.free() + self.works.with_claims.len()).collect()
    }

    pub fn candidate(&self, id: WorkId) -> Option<Candidate> {
        let work = &self.works[id];
        let info = &work.spec.info;
        let has_something = if info.has_queue() {
            self.gates.has_lease && (work.has_unstarted_jobs() || self.may_claim(id))
        } else {
            self.gates.has_lease || !work.limits.any()
        };
        let is_slow = work.is_pending() && work.reserved_until <= self.cx.now;
        let has_limits = work.limits.concurrency.is_some() || info.ordered || info.group_concurrency.is_some();
        let is_over_limit = has_limits && (self.quarantine.has_void_runs(id) || work.awaits_other_parts());
        if !has_something || is_slow || is_over_limit || work.room(self.gates) == 0 {
            return None;
        }
        Some(Candidate {
            index: id,
            name: work.spec.name.clone(),
            kind: info.kind,
            priority: info.priority,
            running: work.running,
            waited: self.cx.now.saturating_duration_since(work.ready_since),
            last_turn: work.last_turn,
        })
    }

    /// A queue that gives nothing but suspects must not be drawn into memory.
    fn may_claim(&self, id: WorkId) -> bool {
        let work = &self.works[id];
        let has_room = work.suspects.len() < 2 * self.gates.slots * work.run_size();
        work.backlog && work.asleep_until.is_none() && self.gates.has_store && has_room
    }

    fn offer(&mut self, id: WorkId) -> Offer {
        if self.works[id].is_pending() {
            return self.await_answer(id);
        }
        if !self.works.prepared.contains(&id) {
            self.ask(id, Task::Prepare, FIRST_RESERVATION);
            return self.await_answer(id);
        }
        if !self.works[id].spec.info.has_queue() {
            return self.offer_to_polled(id);
        }
        if let Some(offer) = self.offer_to_suspects(id) {
            return offer;
        }
        match self.works[id].next_run() {
            Some(task) => {
                self.start(id, task, None);
                Offer::Started
            }
            None if self.may_claim(id) => Offer::NeedsClaim,
            None => Offer::Declined,
        }
    }

    fn await_answer(&mut self, id: WorkId) -> Offer {
        if self.cx.due(self.works[id].reserved_until) { Offer::Declined } else { Offer::Reserved }
    }

    fn offer_to_polled(&mut self, id: WorkId) -> Offer {
        let work = &mut self.works[id];
        let fresh = Duration::from_millis(work.spec.info.poll_ms.max(100) as u64);
        if work.probed_ready_at.take().is_some_and(|at| self.cx.now - at < fresh) {
            self.start(id, Task::Work, None);
            return Offer::Started;
        }
        let has_answered_before = work.has_ever_run() || work.idle.is_some();
        let reservation = if has_answered_before { RESERVATION } else { FIRST_RESERVATION };
        // The permit comes first, so that `has_work` cannot race with another host's run.
        if work.permit.is_none() && work.limits.any() {
            self.ask_for_permit(id, reservation);
        } else {
            self.ask(id, Task::Probe, reservation);
        }
        self.await_answer(id)
    }

    /// `None` lets the work's other jobs pass.
    fn offer_to_suspects(&mut self, id: WorkId) -> Option<Offer> {
        let work = &self.works[id];
        let suspect = work.suspects.front()?;
        if work.jobs.front().is_some_and(|next| next.job.priority > suspect.job.priority) {
            return None;
        }
        if work.group_check != GroupCheck::Done {
            return if self.gates.has_store { Some(Offer::Reserved) } else { None };
        }
        if work.suspect_needs_permit() {
            if work.asleep_until.is_some() || !self.gates.has_store {
                return None;
            }
            self.ask_for_permit(id, RESERVATION);
            return Some(self.await_answer(id));
        }
        if self.start_suspect(id) {
            return Some(Offer::Started);
        }
        if self.exclusive().is_some() { Some(Offer::Declined) } else { None }
    }

    fn ask(&mut self, id: WorkId, task: Task, reservation: Duration) {
        self.reserve_slots(id, reservation);
        self.start(id, task, None);
    }

    fn ask_for_permit(&mut self, id: WorkId, reservation: Duration) {
        self.reserve_slots(id, reservation);
        let permit = self.cx.random_id();
        let owner = self.cx.owner;
        let request = Request::Acquire(permit, owner, Arc::new(self.works[id].spec.info.clone()));
        self.cx.emit(Event::Request(Purpose::Permit { work: Some(id), permit, owner }, request));
    }

    fn reserve_slots(&mut self, id: WorkId, reservation: Duration) {
        let epoch = self.works.epoch;
        let work = &mut self.works[id];
        work.is_asking = true;
        work.reserved_until = self.cx.now + reservation;
        work.asked_in_epoch = epoch;
    }

    /// Says whether one could start.
    fn start_suspect(&mut self, id: WorkId) -> bool {
        let released = self.quarantine.release(self.cx, id, &mut self.works[id], self.gates);
        let Some((task, cohort)) = released else { return false };
        self.works[id].has_started_suspect = true;
        self.start(id, task, cohort);
        true
    }

    fn start(&mut self, id: WorkId, task: Task, cohort: Option<Cohort>) {
        let mut permit = None;
        if task.is_run() {
            permit = self.works[id].permit.take();
            self.count_start(id);
        }
        let work = &self.works[id];
        let library = work.library.unwrap_or_default();
        self.cx.emit(Event::Start(Start { spec: work.spec.clone(), work: Some(id), library, cohort, task, permit }));
    }

    fn count_start(&mut self, id: WorkId) {
        self.picker.starts += 1;
        self.gates.taken += 1;
        let work = &mut self.works[id];
        if work.has_ever_run() {
            work.starts_between = Some(self.picker.starts - work.last_turn - 1);
        }
        work.running += 1;
        work.last_turn = self.picker.starts;
        work.ready_since = self.cx.now;
        self.works.started_since_fetch.insert(id);
        self.works.update_rank(id, self.cx.now);
    }
}

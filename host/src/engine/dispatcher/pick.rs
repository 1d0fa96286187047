//! Who gets a free slot: the first in the scheduler's order that is ready, decided afresh for every start.

use std::{sync::Arc, time::Duration};

use super::{
    holds::GroupCheck,
    quarantine::Quarantine,
    works::{ANSWER, Gates, Works},
};
use crate::{
    engine::types::{Cohort, Cx, Event, Purpose, Start, Task, WorkId},
    scheduler::{Candidate, Scheduler},
    store::types::{ClaimRequest, Request},
};

/// How long a work's slots are kept from lower works while it is constructed, and while it first answers.
const FIRST_ANSWER: Duration = Duration::from_secs(1);

pub(super) struct Picker {
    pub scheduler: Box<dyn Scheduler>,
    /// The scheduler is known to keep the order of priorities, so it need see only the first works of that order.
    pub by_priority: bool,
    pub starts: u64,
}

enum Offer {
    Started,
    /// It may be ready in a moment, so its slots do not go to lower works.
    Kept,
    /// The same, once jobs are claimed for it.
    Wanted,
    Declined,
}

/// One pass over the free slots.
pub(super) struct Pick<'a> {
    pub cx: &'a mut Cx,
    pub works: &'a mut Works,
    pub quarantine: &'a mut Quarantine,
    pub picker: &'a mut Picker,
    pub gates: Gates,
}

impl Pick<'_> {
    /// Fills the free slots, and says which jobs to claim for those that must wait for the store.
    pub fn run(mut self) -> Vec<ClaimRequest> {
        let mut wants = Vec::new();
        if !self.gates.may_start || self.gates.free() == 0 {
            return wants;
        }
        if let Some(id) = self.quarantine.exclusive(self.works, self.gates.taken) {
            _ = self.gates.has_lease && self.start_suspect(id);
            return wants;
        }
        // Each takes a slot, or stands behind one that may; only a work whose suspects must wait does neither.
        let most = if self.picker.by_priority { 2 * self.gates.free() + self.works.holding.len() } else { usize::MAX };
        let mut candidates: Vec<_> = self.works.maybe_ready().filter_map(|id| self.candidate(id)).take(most).collect();
        // Equals take turns, so each keeps only its share from the others; and all that it could use from lower works.
        let (mut kept, mut kept_from_lower, mut level) = (0, 0, None);
        while self.gates.free() > kept && !candidates.is_empty() {
            self.picker.scheduler.order(&mut candidates);
            let (id, priority) = (candidates[0].index, candidates[0].priority);
            if level.replace(priority) != Some(priority) && kept < kept_from_lower {
                kept = kept_from_lower;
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
                offer @ (Offer::Kept | Offer::Wanted) => {
                    let equals = candidates.iter().take_while(|other| other.priority == priority).count();
                    let (room, left) = (self.works[id].room(self.gates), self.gates.free() - kept);
                    let share =
                        if self.picker.by_priority && equals > 1 { room.min(left.div_ceil(equals)) } else { room };
                    (kept, kept_from_lower) = (kept + share, kept_from_lower + room);
                    wants.extend(matches!(offer, Offer::Wanted).then(|| self.works[id].claim(share, 0)));
                }
                Offer::Declined if self.quarantine.exclusive(self.works, self.gates.taken).is_some() => {
                    return Vec::new();
                }
                Offer::Declined => {}
            }
            candidates.remove(0);
        }
        // If the wanted queues run dry, the same commit goes on to the next ones.
        let next = candidates.iter().map(|candidate| candidate.index).take_while(|id| {
            self.may_claim(*id) && self.works[*id].jobs.is_empty() && self.works.prepared.contains(id)
        });
        if !wants.is_empty() {
            wants.extend(
                next.take(self.gates.free()).map(|id| self.works[id].claim(self.works[id].room(self.gates), 0)),
            );
        }
        wants
    }

    pub fn candidate(&self, id: WorkId) -> Option<Candidate> {
        let (work, gates, now) = (&self.works[id], self.gates, self.cx.now);
        let has_something = match work.spec.info.has_queue() {
            true => gates.has_lease && (!work.jobs.is_empty() || !work.suspects.is_empty() || self.may_claim(id)),
            false => gates.has_lease || !work.limits.any(),
        };
        let is_slow = work.is_pending() && work.kept_until <= now;
        let (info, is_limited) = (&work.spec.info, work.limits.concurrency.is_some());
        let has_limits = is_limited || info.ordered || info.group_concurrency.is_some();
        let is_crowded = has_limits && (self.quarantine.has_void_runs(id) || work.awaits_other_parts());
        (has_something && !is_slow && !is_crowded && work.room(gates) > 0).then(|| Candidate {
            index: id,
            name: work.spec.name.clone(),
            kind: work.spec.info.kind,
            priority: work.spec.info.priority,
            running: work.running,
            waited: now.saturating_duration_since(work.ready_since),
            last_turn: work.last_turn,
        })
    }

    /// A queue that gives nothing but suspects must not be drawn into memory.
    fn may_claim(&self, id: WorkId) -> bool {
        let work = &self.works[id];
        let has_room = work.suspects.len() < 2 * self.gates.slots * work.run_size();
        work.backlog && work.resting.is_none() && self.gates.has_store && has_room
    }

    fn offer(&mut self, id: WorkId) -> Offer {
        if !self.works[id].is_pending() && !self.works.prepared.contains(&id) {
            self.ask(id, Task::Prepare, FIRST_ANSWER);
        }
        let (work, now) = (&mut self.works[id], self.cx.now);
        if work.is_pending() {
            return if self.cx.due(work.kept_until) { Offer::Declined } else { Offer::Kept };
        }
        if !work.spec.info.has_queue() {
            let fresh = Duration::from_millis(work.spec.info.poll_ms.max(100) as u64);
            if work.probed_ready_at.take().is_some_and(|at| now - at < fresh) {
                self.start(id, Task::Work, None);
                return Offer::Started;
            }
            let patience = if work.last_turn == 0 && work.idle_in.is_none() { FIRST_ANSWER } else { ANSWER };
            self.ask(id, Task::Probe, patience);
            return self.offer(id);
        }
        let next = work.jobs.front().map_or(i32::MIN, |(job, _)| job.priority);
        if work.suspects.front().is_some_and(|(suspect, _)| suspect.priority >= next) {
            if work.group_check != GroupCheck::Done {
                if self.gates.has_store {
                    return Offer::Kept;
                }
            } else if work.suspect_needs_permit() {
                if work.resting.is_none() && self.gates.has_store {
                    self.ask_for_permit(id, ANSWER);
                    return self.offer(id);
                }
            } else if self.start_suspect(id) {
                return Offer::Started;
            } else if self.quarantine.exclusive(self.works, self.gates.taken).is_some() {
                return Offer::Declined;
            }
        }
        match self.works[id].next_run() {
            Some(task) => {
                self.start(id, task, None);
                Offer::Started
            }
            None if self.may_claim(id) => Offer::Wanted,
            None => Offer::Declined,
        }
    }

    fn ask(&mut self, id: WorkId, task: Task, patience: Duration) {
        let work = &self.works[id];
        // The permit comes first, so that `has_work` cannot race with another host's run.
        if !matches!(task, Task::Prepare) && work.permit.is_none() && work.limits.any() {
            return self.ask_for_permit(id, patience);
        }
        self.keep_slots(id, patience);
        self.start(id, task, None);
    }

    fn keep_slots(&mut self, id: WorkId, patience: Duration) {
        let (epoch, work) = (self.works.epoch, &mut self.works[id]);
        (work.asking, work.kept_until, work.asked_in) = (true, self.cx.now + patience, epoch);
    }

    fn ask_for_permit(&mut self, id: WorkId, patience: Duration) {
        self.keep_slots(id, patience);
        let (permit, owner, info) = (self.cx.random_id(), self.cx.owner, Arc::new(self.works[id].spec.info.clone()));
        self.cx.emit(Event::Request(Purpose::Permit(Some(id), permit, owner), Request::Acquire(permit, owner, info)));
    }

    fn start_suspect(&mut self, id: WorkId) -> bool {
        let released = self.quarantine.release(self.cx, id, &mut self.works[id], self.gates);
        let Some((task, cohort)) = released else { return false };
        self.works[id].has_started_suspect = true;
        self.start(id, task, cohort);
        true
    }

    fn start(&mut self, id: WorkId, task: Task, cohort: Option<Cohort>) {
        let work = &mut self.works[id];
        let (spec, library) = (work.spec.clone(), work.library.unwrap_or_default());
        let permit = work.permit.take_if(|_| task.is_run());
        if task.is_run() {
            (self.picker.starts, self.gates.taken) = (self.picker.starts + 1, self.gates.taken + 1);
            work.rivals = if work.last_turn == 0 { u64::MAX } else { self.picker.starts - work.last_turn - 1 };
            (work.running, work.last_turn, work.ready_since) = (work.running + 1, self.picker.starts, self.cx.now);
            self.works.hot.insert(id);
            self.works.review(id, self.cx.now);
        }
        self.cx.emit(Event::Start(Start { spec, work: Some(id), library, cohort, task, permit }));
    }
}

//! All of the host's works, with the indexes and timers that keep a pick from looking at the idle ones.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap},
    ops::{Index, IndexMut},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    filling::Filling,
    gates::Gates,
    holds::{GroupCheck, NewHolds},
    unavailable::Unavailability,
    work::{RESERVATION, Work},
};
use crate::{
    engine::types::{EngineContext, Event, LibraryId, ProcessId, Waiter, WorkId},
    plugins::Spec,
    store::types::{Claimed, Limits, NewHold, Pauses, PermitId, Write},
};

/// The longest that a failing work is left alone, unless its first backoff is longer.
const LONGEST_BACKOFF: i64 = 60_000;
/// A claimed job that has not started by then is handed back.
const STALE: Duration = Duration::from_millis(20);

/// A work's place in the order of priorities, in which equals take turns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<i32>,
    last_turn: u64,
    id: WorkId,
}

#[derive(Default)]
pub(super) struct Works {
    all: Vec<Work>,
    by_name: HashMap<Arc<str>, WorkId>,
    /// The only ones that a pick looks at.
    maybe_ready: BTreeSet<Rank>,
    /// Each work's entry in `maybe_ready`.
    ranks: Vec<Option<Rank>>,
    /// Those that are constructed in their present process.
    pub prepared: BTreeSet<WorkId>,
    /// Those that may have a permit, or claimed jobs that have not started.
    pub with_claims: BTreeSet<WorkId>,
    pub started_since_fetch: BTreeSet<WorkId>,
    pauses: Pauses,
    pub new_holds: NewHolds,
    pub filling: Filling,
    stored_limits: BTreeMap<String, Limits>,
    /// When sleeping works wake. An entry is void once its work's `asleep_until` has changed.
    timers: BinaryHeap<Reverse<(Instant, WorkId)>>,
    /// Rises with all that may give a work something to do. Idle means that nothing was found in the present one.
    pub epoch: u64,
}

impl Index<WorkId> for Works {
    type Output = Work;

    fn index(&self, id: WorkId) -> &Work {
        &self.all[id]
    }
}

impl IndexMut<WorkId> for Works {
    fn index_mut(&mut self, id: WorkId) -> &mut Work {
        &mut self.all[id]
    }
}

impl Works {
    pub fn find(&self, name: &str) -> Option<WorkId> {
        self.by_name.get(name).copied()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Work> {
        self.all.iter_mut()
    }

    pub fn select(&self, test: impl Fn(&Work) -> bool) -> Vec<WorkId> {
        (0..self.all.len()).filter(|id| test(&self.all[*id])).collect()
    }

    /// The highest priority first.
    pub fn maybe_ready(&self) -> impl Iterator<Item = WorkId> {
        self.maybe_ready.iter().map(|rank| rank.id)
    }

    /// Keeps `maybe_ready` true to a change of the work.
    pub fn update_rank(&mut self, id: WorkId, now: Instant) {
        let work = &mut self.all[id];
        let may_get_more = work.asleep_until.is_none() && (work.backlog || !work.spec.info.has_queue());
        let is_ready = (work.has_unstarted_jobs() || may_get_more) && work.process.is_some() && !work.paused;
        let rank = Rank { priority: Reverse(work.spec.info.priority), last_turn: work.last_turn, id };
        let new = if is_ready { Some(rank) } else { None };
        let old = std::mem::replace(&mut self.ranks[id], new);
        if old == new {
            return;
        }
        match old {
            Some(old) => _ = self.maybe_ready.remove(&old),
            None => work.ready_since = now,
        }
        if is_ready {
            self.maybe_ready.insert(rank);
        }
    }

    /// Adds a work, or gives one new code and a fresh start.
    pub fn install(&mut self, spec: Arc<Spec>, library: LibraryId, isolated: bool, now: Instant) {
        let id = *self.by_name.entry(spec.name.clone()).or_insert(self.all.len());
        if id == self.all.len() {
            self.all.push(Work::new(spec.clone(), self.pauses.covers(&spec.name), now));
            self.ranks.push(None);
        }
        self.filling.remove(id);
        let work = &mut self.all[id];
        work.limits = limits_of(&spec, &self.stored_limits);
        work.spec = spec;
        work.library = Some(library);
        work.isolated = isolated;
        work.asleep_until = None;
        work.probed_ready_at = None;
        work.idle = None;
        work.unavailability = Unavailability::default();
        work.clear_backoff();
    }

    pub fn set_process(&mut self, id: WorkId, process: Option<ProcessId>, now: Instant) {
        self.all[id].process = process;
        self.prepared.remove(&id);
        self.update_rank(id, now);
    }

    pub fn is_all_paused(&self) -> bool {
        self.pauses.everything
    }

    pub fn set_pauses(&mut self, cx: &mut EngineContext, mut pauses: Pauses) {
        pauses.works.extend(self.new_holds.works().map(|id| self.all[id].spec.name.to_string()));
        if self.pauses == pauses {
            return;
        }
        self.pauses = pauses;
        for id in self.select(|work| work.paused != self.pauses.covers(&work.spec.name)) {
            self.all[id].paused = !self.all[id].paused;
            self.update_rank(id, cx.now);
        }
        cx.emit(Event::ReportChanged);
    }

    /// It takes effect here at once, also on the jobs that are claimed already.
    pub fn hold(&mut self, cx: &mut EngineContext, id: WorkId, hold: NewHold) {
        self.new_holds.add(id, hold.group.clone());
        let waiter = Waiter::Hold(id, hold.group.clone());
        let is_hit = hold.group.is_none() || self.all[id].unstarted_claims().any(|claim| claim.group == hold.group);
        if hold.group.is_none() {
            self.set_pauses(cx, self.pauses.clone());
        }
        cx.emit(Event::Write(Write::Hold(hold), waiter));
        if is_hit {
            self.hand_back(cx, id);
        }
    }

    /// The groups of all suspects, for a fetch that is being sent.
    pub fn begin_group_checks(&mut self) -> BTreeSet<(Arc<str>, String)> {
        let mut groups = BTreeSet::new();
        for &id in &self.with_claims {
            let work = &mut self.all[id];
            if work.group_check == GroupCheck::Needed {
                work.group_check = GroupCheck::Sent;
            }
            groups.extend(work.suspects.iter().filter_map(|suspect| queue_and_group(&suspect.job)));
        }
        groups
    }

    /// Hands back the jobs of the groups that the store has found held.
    pub fn end_group_checks(&mut self, cx: &mut EngineContext, held: &BTreeSet<(Arc<str>, String)>) {
        for &id in &self.with_claims {
            let work = &mut self.all[id];
            if work.group_check == GroupCheck::Sent {
                work.group_check = GroupCheck::Done;
            }
        }
        if !held.is_empty() {
            self.hand_back_where(cx, |job| queue_and_group(job).is_some_and(|group| held.contains(&group)));
        }
    }

    /// What a work has claimed under its old limits goes back.
    pub fn set_limits(&mut self, cx: &mut EngineContext, stored: BTreeMap<String, Limits>) {
        if self.stored_limits == stored {
            return;
        }
        for id in self.select(|work| work.limits != limits_of(&work.spec, &stored)) {
            let work = &mut self.all[id];
            work.limits = limits_of(&work.spec, &stored);
            work.most_under_rate = 1;
            self.hand_back(cx, id);
        }
        self.stored_limits = stored;
    }

    pub fn sleep(&mut self, id: WorkId, now: Instant, duration: Duration) {
        self.filling.remove(id);
        self.all[id].asleep_until = Some(now + duration);
        self.timers.push(Reverse((now + duration, id)));
        self.update_rank(id, now);
    }

    pub fn wake(&mut self, id: WorkId, now: Instant) {
        self.filling.remove(id);
        self.all[id].asleep_until = None;
        self.update_rank(id, now);
    }

    pub fn wake_due(&mut self, cx: &mut EngineContext) {
        while let Some(&Reverse((at, id))) = self.timers.peek()
            && cx.due(at)
        {
            self.timers.pop();
            if self.all[id].asleep_until == Some(at) {
                self.wake(id, cx.now);
            }
        }
        for id in self.filling.due(cx) {
            self.wake(id, cx.now);
        }
    }

    pub fn back_off(&mut self, cx: &mut EngineContext, id: WorkId, error: String) {
        self.hand_back(cx, id);
        let work = &mut self.all[id];
        // A queue work's own backoff is meant for its jobs.
        let first = if work.spec.info.has_queue() { 1000 } else { work.spec.info.backoff_ms.max(20) };
        work.failures = work.failures.saturating_add(1);
        let delay = cx.backoff(first, work.failures).min(first.max(LONGEST_BACKOFF));
        tracing::warn!(work = &*work.spec.name, error, delay_ms = delay, "backing off");
        work.error = Some(error);
        self.sleep(id, cx.now, Duration::from_millis(delay as u64));
        cx.emit(Event::ReportChanged);
    }

    /// When each work that was found unavailable will have tried other jobs.
    pub fn trying_until(&self) -> Option<Instant> {
        self.all.iter().filter_map(|work| work.unavailability.trying_until).max()
    }

    /// Gives up all that the work has claimed and not started, and its permit.
    pub fn hand_back(&mut self, cx: &mut EngineContext, id: WorkId) {
        let work = &mut self.all[id];
        work.hand_back_ready_jobs(cx);
        for suspect in work.suspects.drain(..) {
            cx.hand_back(suspect.job);
        }
        work.group_check = GroupCheck::Done;
        work.probed_ready_at = None;
        self.return_unused_permit(cx, id);
        self.update_rank(id, cx.now);
    }

    /// Of the jobs that have not started, in any work.
    pub fn hand_back_where(&mut self, cx: &mut EngineContext, test: impl Fn(&Claimed) -> bool) {
        for id in self.with_claims.clone() {
            self.all[id].hand_back_where(cx, &test);
            self.update_rank(id, cx.now);
        }
    }

    /// Gives up what cannot start soon, since another host could start it.
    ///
    /// Suspects are kept while they may start at all, since the store does not know what they need.
    pub fn hand_back_stale(&mut self, cx: &mut EngineContext, gates: Gates) {
        for id in std::mem::take(&mut self.with_claims) {
            let work = &mut self.all[id];
            let permit_expires = work.probed_ready_at.unwrap_or(work.reserved_until) + RESERVATION;
            let has_stale_permit = work.permit.is_some() && !work.is_pending() && cx.due(permit_expires);
            let oldest = work.jobs.iter().map(|ready| ready.claimed_at).min();
            let is_host_closed = !gates.may_start || (gates.stopping && work.awaited == 0);
            let cannot_start = is_host_closed || work.paused || work.process.is_none();
            if cannot_start || (has_stale_permit && work.suspects.is_empty()) {
                self.hand_back(cx, id);
            } else if has_stale_permit {
                self.return_unused_permit(cx, id);
            } else if oldest.is_some_and(|claimed_at| cx.due(claimed_at + STALE)) {
                work.hand_back_ready_jobs(cx);
                self.update_rank(id, cx.now);
            }
            if self.all[id].permit.is_some() || self.all[id].has_unstarted_jobs() {
                self.with_claims.insert(id);
            }
        }
    }

    fn return_unused_permit(&mut self, cx: &mut EngineContext, work: WorkId) {
        if let Some(id) = self.all[work].permit.take() {
            self.write(cx, work, Write::ReturnPermit { id, used: false }, Waiter::PermitReturned(work));
        }
    }

    /// The permit of a run that has ended, if it had one.
    pub fn return_used_permit(&mut self, cx: &mut EngineContext, work: WorkId, permit: Option<PermitId>) {
        if let Some(id) = permit {
            self.write(cx, work, Write::ReturnPermit { id, used: true }, Waiter::PermitReturned(work));
        }
    }

    /// The work starts nothing until this is committed.
    pub fn write(&mut self, cx: &mut EngineContext, id: WorkId, write: Write, waiter: Waiter) {
        let work = &mut self.all[id];
        work.pending_writes += 1;
        work.reserved_until = cx.now + RESERVATION;
        cx.emit(Event::Write(write, waiter));
    }
}

fn limits_of(spec: &Spec, stored: &BTreeMap<String, Limits>) -> Limits {
    stored.get(&*spec.name).copied().unwrap_or_default().or(spec.limits)
}

fn queue_and_group(job: &Claimed) -> Option<(Arc<str>, String)> {
    job.claim.group.clone().map(|group| (job.claim.queue.clone(), group))
}

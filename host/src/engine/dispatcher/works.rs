//! What the host knows of each work.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, VecDeque},
    ops::{Index, IndexMut},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    chunks::Filling,
    holds::{GroupCheck, NewHolds},
    outage::Outage,
};
use crate::{
    engine::types::{Cohort, Cx, Event, LibraryId, ProcessId, Then, WorkId},
    plugins::Spec,
    store::types::{Chunk, Claim, ClaimRequest, Claimed, Limits, NewHold, Pauses, PermitId, Write},
};

/// The longest that a failing work is left alone, unless its first backoff is longer.
const LONGEST_BACKOFF: i64 = 60_000;
/// How long a work's slots are kept from lower works while it answers, or while the store does for it.
pub(super) const ANSWER: Duration = Duration::from_millis(100);

/// A work's place in the order of priorities, in which equals take turns.
type Rank = (Reverse<i32>, u64, WorkId);

/// What the rest of the host allows at the moment.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Gates {
    pub may_start: bool,
    pub stopping: bool,
    pub has_store: bool,
    pub has_lease: bool,
    pub slots: usize,
    pub taken: usize,
}

impl Gates {
    pub fn free(self) -> usize {
        self.slots.saturating_sub(self.taken)
    }
}

pub(super) struct Work {
    pub spec: Arc<Spec>,
    /// `None` once its library is gone. The entry stays, since runs of the old code still count towards its limit.
    pub library: Option<LibraryId>,
    pub isolated: bool,
    pub process: Option<ProcessId>,
    /// Or held.
    pub paused: bool,
    /// Its own, unless the store has others.
    pub limits: Limits,
    /// Its runs, and how many of them wait for a call and so hold no slot.
    pub running: usize,
    pub waiting: usize,
    /// The calls to it that runs on this host wait for, and how many of them are its own.
    pub awaited: usize,
    pub awaited_by_itself: usize,
    /// It is being constructed or asked; or so many of its writes are on their way, before which it would find the
    /// same thing to do again. Either way it keeps its slots from lower works until `kept_until`.
    pub asking: bool,
    pub writing: usize,
    pub kept_until: Instant,
    /// It is backed off, at a limit, or has said no, until then.
    pub resting: Option<Instant>,
    pub failures: u32,
    pub error: Option<String>,
    pub outage: Outage,
    pub ready_since: Instant,
    /// The number of its latest start on this host, and how many starts lay between that and the one before.
    pub last_turn: u64,
    pub rivals: u64,
    rank: Option<Rank>,

    /// Whether the store has ready jobs for it.
    pub backlog: bool,
    /// Claimed and not started, in the order to start them, each with the time of its claim.
    pub jobs: VecDeque<(Claimed, Instant)>,
    /// Claimed, and waiting for what `Quarantine` demands.
    pub suspects: VecDeque<(Claimed, Option<Cohort>)>,
    pub group_check: GroupCheck,
    /// Since it last had no run.
    pub has_started_suspect: bool,
    /// Its next claim does not wait for a chunk to fill.
    pub is_hurried: bool,
    /// How long its recent runs took, in seconds, which says how far to claim ahead.
    pub pace: Option<f64>,
    /// The most runs that it claims at once under a rate. A start that a rate has counted is lost if its job is handed
    /// back, so this grows only while none is.
    pub stride: usize,

    /// When `has_work` last said yes, unless a run has used that up.
    pub probed_ready_at: Option<Instant>,
    /// The epoch in which it was last asked, and that in which it last had nothing or was denied a permit.
    pub asked_in: u64,
    pub idle_in: Option<u64>,
    /// The leave of a work with global limits to be asked and to run once.
    pub permit: Option<PermitId>,
}

impl Work {
    pub fn is_pending(&self) -> bool {
        self.asking || self.writing > 0
    }

    pub fn is_open(&self) -> bool {
        !self.paused && self.resting.is_none() && self.process.is_some()
    }

    pub fn claim(&self, room: usize, ahead: usize) -> ClaimRequest {
        let limits = self.limits;
        let most = if limits.rate.is_some() { self.stride } else { usize::MAX };
        // A claim ahead would use up a share of the global concurrency that another host could.
        let ahead =
            if limits.concurrency.is_some() { 0 } else { ahead.min(most.saturating_sub(room + self.runs_claimed())) };
        let chunk =
            Chunk::of(&self.spec.info).map(|chunk| if self.is_hurried { Chunk { wait: 0, ..chunk } } else { chunk });
        ClaimRequest { queue: self.spec.name.clone(), room: room.min(most), ahead, limits, chunk }
    }

    /// After a claim of so many runs. A stride is at most a hundredth of the rate, unless the store is so far away that
    /// the rate frees more before the next claim is answered.
    pub fn lengthen_stride(&mut self, runs: usize, claim_took: Duration) {
        if let Some(rate) = self.limits.rate {
            // The outcomes are written between two claims, which takes as long again.
            let between = (2 * claim_took.as_millis() as i64).min(rate.period);
            let most = (rate.starts / 100).max(rate.starts.saturating_mul(between) / rate.period.max(1));
            self.stride = (self.stride + runs).min(most as usize).max(1);
        }
    }

    pub fn runs_claimed(&self) -> usize {
        self.jobs.len().div_ceil(self.run_size())
    }

    pub fn hand_back_jobs(&mut self, cx: &mut Cx) {
        self.stride = if self.jobs.is_empty() { self.stride } else { 1 };
        self.jobs.drain(..).for_each(|(job, _)| cx.hand_back(job));
    }

    /// The jobs that it has claimed and not started.
    pub fn held(&self) -> impl Iterator<Item = &Claim> {
        self.jobs.iter().map(|(job, _)| &job.claim).chain(self.suspects.iter().map(|(job, _)| &job.claim))
    }

    /// How many more runs it may have.
    ///
    /// A run that waits for a call keeps its place in its work's limit, or a backlog of callers would start without
    /// end. The callee gets a place for each such call, so that recursion cannot deadlock; under a limit that the
    /// user has set, only for the work's calls to itself.
    pub fn room(&self, gates: Gates) -> usize {
        let (limit, lent) = match self.spec.info.concurrency {
            Some(limit) => (limit as usize, self.awaited_by_itself),
            None => (gates.slots, self.awaited),
        };
        let holding = self.running.saturating_sub(self.waiting);
        let room = (limit + lent).saturating_sub(self.running).min(limit.saturating_sub(holding));
        // A stop waits for callers, so what they wait for must still run.
        match gates.stopping {
            true if self.spec.info.has_queue() => room.min(self.awaited),
            true => 0,
            false => room,
        }
    }
}

#[derive(Default)]
pub(super) struct Works {
    all: Vec<Work>,
    by_name: HashMap<Arc<str>, WorkId>,
    /// The only ones that a pick looks at, so that idle works cost it nothing.
    maybe_ready: BTreeSet<Rank>,
    /// Those that are constructed in their present process.
    pub prepared: BTreeSet<WorkId>,
    /// Those that may hold claimed jobs or a permit.
    pub holding: BTreeSet<WorkId>,
    /// Those that have started a run since the last claim.
    pub hot: BTreeSet<WorkId>,
    /// The empty name stands for everything.
    pauses: Pauses,
    pub new_holds: NewHolds,
    pub filling: Filling,
    stored_limits: BTreeMap<String, Limits>,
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

    pub fn select(&self, test: impl Fn(&Work) -> bool) -> Vec<WorkId> {
        (0..self.all.len()).filter(|id| test(&self.all[*id])).collect()
    }

    /// The highest priority first.
    pub fn maybe_ready(&self) -> impl Iterator<Item = WorkId> {
        self.maybe_ready.iter().map(|(.., id)| *id)
    }

    /// Adds a work, or gives one new code and a fresh start.
    pub fn install(&mut self, spec: Arc<Spec>, library: LibraryId, isolated: bool, now: Instant) {
        let id = *self.by_name.entry(spec.name.clone()).or_insert(self.all.len());
        let paused = self.is_paused(&spec.name);
        if id == self.all.len() {
            self.all.push(Work {
                spec: spec.clone(),
                library: None,
                isolated,
                process: None,
                paused,
                limits: spec.limits,
                running: 0,
                waiting: 0,
                awaited: 0,
                awaited_by_itself: 0,
                asking: false,
                writing: 0,
                kept_until: now,
                resting: None,
                failures: 0,
                error: None,
                outage: Outage::default(),
                ready_since: now,
                last_turn: 0,
                rivals: 0,
                rank: None,
                backlog: false,
                jobs: VecDeque::new(),
                suspects: VecDeque::new(),
                group_check: GroupCheck::Done,
                has_started_suspect: false,
                is_hurried: false,
                pace: None,
                stride: 1,
                probed_ready_at: None,
                asked_in: 0,
                idle_in: None,
                permit: None,
            });
        }
        let work = &mut self.all[id];
        work.limits = self.stored_limits.get(&*spec.name).copied().unwrap_or_default().or(spec.limits);
        (work.spec, work.library, work.isolated, work.resting) = (spec, Some(library), isolated, None);
        (work.failures, work.error, work.probed_ready_at, work.idle_in) = (0, None, None, None);
        work.outage = Outage::default();
    }

    pub fn serve(&mut self, id: WorkId, process: Option<ProcessId>, now: Instant) {
        self.all[id].process = process;
        self.prepared.remove(&id);
        self.review(id, now);
    }

    pub fn is_paused(&self, name: &str) -> bool {
        self.pauses.covers(name)
    }

    pub fn set_pauses(&mut self, cx: &mut Cx, mut pauses: Pauses) {
        pauses.works.extend(self.new_holds.works().map(|id| self.all[id].spec.name.to_string()));
        if self.pauses != pauses {
            self.pauses = pauses;
            for id in self.select(|work| work.paused != self.is_paused(&work.spec.name)) {
                self.all[id].paused ^= true;
                self.review(id, cx.now);
            }
            cx.emit(Event::ReportChanged);
        }
    }

    /// It takes effect here at once, also on the jobs that are claimed already.
    pub fn hold(&mut self, cx: &mut Cx, id: WorkId, hold: NewHold) {
        self.new_holds.add(id, hold.group.clone());
        let then = Then::Held(id, hold.group.clone());
        let is_hit = hold.group.is_none() || self.all[id].held().any(|claim| claim.group == hold.group);
        if hold.group.is_none() {
            self.set_pauses(cx, self.pauses.clone());
        }
        cx.emit(Event::Write(Write::Hold(hold), then));
        if is_hit {
            self.hand_back(cx, id);
        }
    }

    /// The groups of all suspects, for a fetch that is being sent.
    pub fn begin_group_checks(&mut self) -> BTreeSet<(Arc<str>, String)> {
        let mut groups = BTreeSet::new();
        for &id in &self.holding {
            let work = &mut self.all[id];
            if work.group_check == GroupCheck::Needed {
                work.group_check = GroupCheck::Sent;
            }
            groups.extend(work.suspects.iter().filter_map(|(job, _)| queue_and_group(job)));
        }
        groups
    }

    /// Hands back the suspects of the groups that the store has found held.
    pub fn end_group_checks(&mut self, cx: &mut Cx, held: &BTreeSet<(Arc<str>, String)>) {
        for &id in &self.holding {
            let work = &mut self.all[id];
            if work.group_check == GroupCheck::Sent {
                work.group_check = GroupCheck::Done;
            }
        }
        if held.is_empty() {
            return;
        }
        for id in self.holding.clone() {
            for (job, cohort) in std::mem::take(&mut self.all[id].suspects) {
                if queue_and_group(&job).is_some_and(|group| held.contains(&group)) {
                    cx.hand_back(job);
                } else {
                    self.all[id].suspects.push_back((job, cohort));
                }
            }
            self.review(id, cx.now);
        }
    }

    /// What a work has claimed under its old limits goes back.
    pub fn set_limits(&mut self, cx: &mut Cx, stored: BTreeMap<String, Limits>) {
        if self.stored_limits != stored {
            let of = |work: &Work| stored.get(&*work.spec.name).copied().unwrap_or_default().or(work.spec.limits);
            for id in self.select(|work| work.limits != of(work)) {
                (self.all[id].limits, self.all[id].stride) = (of(&self.all[id]), 1);
                self.hand_back(cx, id);
            }
            self.stored_limits = stored;
        }
    }

    /// Keeps `maybe_ready` true to a change.
    pub fn review(&mut self, id: WorkId, now: Instant) {
        let work = &mut self.all[id];
        let has_jobs = !work.jobs.is_empty() || !work.suspects.is_empty();
        let may_have = work.resting.is_none() && (work.backlog || !work.spec.info.has_queue());
        let is_ready = (has_jobs || may_have) && work.process.is_some() && !work.paused;
        let rank = is_ready.then_some((Reverse(work.spec.info.priority), work.last_turn, id));
        if rank != work.rank {
            match std::mem::replace(&mut work.rank, rank) {
                Some(before) => _ = self.maybe_ready.remove(&before),
                None => work.ready_since = now,
            }
            self.maybe_ready.extend(rank);
        }
    }

    pub fn rest(&mut self, id: WorkId, now: Instant, duration: Duration) {
        self.all[id].resting = Some(now + duration);
        self.timers.push(Reverse((now + duration, id)));
        self.review(id, now);
    }

    pub fn resume(&mut self, id: WorkId, now: Instant) {
        self.all[id].resting = None;
        self.review(id, now);
    }

    pub fn resume_due(&mut self, cx: &mut Cx) {
        while let Some(&Reverse((at, id))) = self.timers.peek().filter(|timer| cx.due(timer.0.0)) {
            self.timers.pop();
            if self.all[id].resting == Some(at) {
                self.resume(id, cx.now);
            }
        }
    }

    pub fn back_off(&mut self, cx: &mut Cx, id: WorkId, error: String) {
        self.hand_back(cx, id);
        let work = &mut self.all[id];
        // A queue work's own backoff is meant for its jobs.
        let first = if work.spec.info.has_queue() { 1000 } else { work.spec.info.backoff_ms.max(20) };
        work.failures = work.failures.saturating_add(1);
        let delay = cx.backoff(first, work.failures).min(first.max(LONGEST_BACKOFF));
        tracing::warn!(work = &*work.spec.name, error, delay_ms = delay, "backing off");
        work.error = Some(error);
        self.rest(id, cx.now, Duration::from_millis(delay as u64));
        cx.emit(Event::ReportChanged);
    }

    /// When each work that was found unavailable will have tried other jobs.
    pub fn trying_until(&self) -> Option<Instant> {
        self.all.iter().filter_map(|work| work.outage.trying_until).max()
    }

    pub fn recover(&mut self, id: WorkId) {
        (self.all[id].failures, self.all[id].error) = (0, None);
    }

    /// Gives up all that the work holds and has not started.
    pub fn hand_back(&mut self, cx: &mut Cx, id: WorkId) {
        let work = &mut self.all[id];
        work.hand_back_jobs(cx);
        work.suspects.drain(..).for_each(|(job, _)| cx.hand_back(job));
        work.group_check = GroupCheck::Done;
        work.probed_ready_at = None;
        let permit = work.permit.take();
        self.return_permit(cx, id, permit, false);
        self.review(id, cx.now);
    }

    /// For a stop: gives up every claimed job but the calls that this host's runs wait for.
    pub fn keep_only_own_calls(&mut self, cx: &mut Cx) {
        let own = Some(cx.owner);
        for id in self.holding.clone() {
            let work = &mut self.all[id];
            let (calls, jobs): (VecDeque<_>, VecDeque<_>) =
                work.jobs.drain(..).partition(|(job, _)| job.claim.caller == own);
            let (suspect_calls, suspects): (VecDeque<_>, VecDeque<_>) =
                work.suspects.drain(..).partition(|(job, _)| job.claim.caller == own);
            (work.jobs, work.suspects) = (calls, suspect_calls);
            for job in jobs.into_iter().map(|(job, _)| job).chain(suspects.into_iter().map(|(job, _)| job)) {
                cx.hand_back(job);
            }
            self.review(id, cx.now);
        }
    }

    pub fn return_permit(&mut self, cx: &mut Cx, work: WorkId, permit: Option<PermitId>, used: bool) {
        permit.into_iter().for_each(|id| self.write(cx, work, Write::ReturnPermit { id, used }, Then::Returned(work)));
    }

    pub fn write(&mut self, cx: &mut Cx, id: WorkId, write: Write, then: Then) {
        let work = &mut self.all[id];
        (work.writing, work.kept_until) = (work.writing + 1, cx.now + ANSWER);
        cx.emit(Event::Write(write, then));
    }
}

fn queue_and_group(job: &Claimed) -> Option<(Arc<str>, String)> {
    job.claim.group.clone().map(|group| (job.claim.queue.clone(), group))
}

//! Getting jobs from the store. One fetch is under way at a time: it claims, and says what else there is to know.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    quarantine::Quarantine,
    works::{ANSWER, Gates, Works},
};
use crate::{
    JobId, Kind,
    engine::types::{Cx, Event, Output, Purpose, TICK, WorkId},
    store::types::{Blocked, ClaimRequest, Claimed, FetchReply, FetchRequest, OwnerId, Request, Taken},
};

/// Notifications are hints, so the store is also looked at this often.
const POLL: Duration = Duration::from_millis(250);
/// A claim whose answer was lost may commit later than any look for it, so the host never ceases to look.
const RECONCILE: Duration = Duration::from_secs(10);
/// How often a host with workflows looks for instances that other hosts could not replay.
const ADOPTION: Duration = Duration::from_secs(1);
/// How soon a work that is at its global concurrency looks again.
const AT_LIMIT: Duration = Duration::from_millis(50);
/// A host claims ahead what it will start within this time, and hands back what it has not started after `STALE`.
const AHEAD: Duration = Duration::from_millis(4);
const STALE: Duration = Duration::from_millis(20);
/// Works whose runs take longer are not claimed ahead. A claim of chunks takes a while itself, so that is worth more.
const QUICK: Duration = Duration::from_millis(10);
const QUICK_CHUNK: Duration = Duration::from_millis(16);
const MOST_AHEAD: usize = 1000;
/// With one writer, an urgent job's enqueue waits for the commit under way, and its claim for the next.
const MOST_AHEAD_OF_ONE_WRITER: usize = 300;
/// With more busy queues than this, each one's turn comes too seldom to claim ahead for it. They are then listed only
/// once in `PER_QUEUE` for each, and in between only the `URGENT` most urgent of the other queues are asked for a job.
const MANY: usize = 50;
const PER_QUEUE: Duration = Duration::from_micros(200);
const URGENT: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Flight {
    None,
    StandingBy,
    /// With the epoch that it will have seen all of.
    Sent(Option<u64>),
}

pub(super) struct Claims {
    most_ahead: usize,
    flight: Flight,
    /// For whom the latest fetch was sent.
    owner: OwnerId,
    sent_at: Instant,
    fetched_at: Option<Instant>,
    fetched_in: Option<u64>,
    needs_fetch: bool,
    /// When to have the store hand back what it wrongly thinks that the host holds.
    reconcile_at: Instant,
    adopt_at: Option<Instant>,
    not_before: Instant,
    next_due: Option<i64>,
    backlogs: Vec<WorkId>,
    /// When the busy queues may next be listed, and whether the latest fetch has left that out.
    list_at: Instant,
    skips_ready: bool,
    urgent: Vec<WorkId>,
    /// The host's jobs that are asked to stop.
    stopping: BTreeSet<JobId>,
    is_pinned: bool,
}

impl Claims {
    pub fn new(has_one_writer: bool, now: Instant) -> Self {
        Self {
            most_ahead: if has_one_writer { MOST_AHEAD_OF_ONE_WRITER } else { MOST_AHEAD },
            flight: Flight::None,
            owner: 0,
            sent_at: now,
            fetched_at: None,
            fetched_in: None,
            needs_fetch: true,
            reconcile_at: now + RECONCILE,
            adopt_at: None,
            not_before: now,
            next_due: None,
            backlogs: Vec::new(),
            list_at: now,
            skips_ready: false,
            urgent: Vec::new(),
            stopping: BTreeSet::new(),
            is_pinned: false,
        }
    }

    /// Whether this incarnation knows what is paused.
    pub fn has_fetched(&self, cx: &Cx) -> bool {
        self.is_own(cx) && self.fetched_at.is_some()
    }

    /// Whether the latest fetch was sent by this incarnation.
    pub fn is_own(&self, cx: &Cx) -> bool {
        self.owner == cx.owner
    }

    pub fn is_fetching(&self) -> bool {
        matches!(self.flight, Flight::Sent(_))
    }

    /// Whether the latest fetch is fresh, and plenty of jobs are claimed ahead.
    pub fn is_stocked(&self, cx: &mut Cx, works: &Works) -> bool {
        let Some(until) = self.fetched_at.map(|at| at + AHEAD / 2).filter(|until| !self.needs_fetch && *until > cx.now)
        else {
            return false;
        };
        let held: usize = works.holding.iter().map(|id| works[*id].jobs.len()).sum();
        held > self.most_ahead / 2 && !cx.due(until)
    }

    pub fn works_changed(&mut self, now: Instant, works: &Works) {
        let workflows = works.select(|work| work.library.is_some() && work.spec.info.kind == Kind::Workflow);
        self.adopt_at = (!workflows.is_empty()).then_some(now + ADOPTION);
    }

    pub fn is_cancelled(&self, job: JobId) -> bool {
        self.stopping.contains(&job)
    }

    pub fn fetch_soon(&mut self) {
        self.needs_fetch = true;
    }

    pub fn set_pinned(&mut self, is_pinned: bool) {
        self.is_pinned = is_pinned;
    }

    pub fn reconcile(&mut self, now: Instant) {
        self.reconcile_at = now;
    }

    /// What has been seen so far does not show that nothing is left.
    pub fn store_changed(&mut self) {
        self.fetched_in = None;
        self.flight = if self.is_fetching() { Flight::Sent(None) } else { self.flight };
    }

    /// Whether the store has been seen since anything last happened here. If not, it will be.
    pub fn is_current(&mut self, cx: &mut Cx, epoch: u64) -> bool {
        if self.fetched_in != Some(epoch) && !std::mem::replace(&mut self.needs_fetch, true) {
            cx.wake = cx.now;
        }
        !self.needs_fetch && self.next_due.is_none_or(|due| due > cx.clock.0)
    }

    pub fn stand_down(&mut self, cx: &mut Cx) {
        if self.flight == Flight::StandingBy {
            // It may be too late, so its answer is awaited like any other.
            self.flight = Flight::Sent(None);
            cx.output(Output::StandDown);
        }
    }

    /// `others_first` says that jobs are being handed back, which must be left for other hosts. `held` gives the claims
    /// that other components hold.
    pub fn fetch(
        &mut self,
        cx: &mut Cx,
        works: &mut Works,
        gates: Gates,
        mut claims: Vec<ClaimRequest>,
        others_first: bool,
        held: impl FnOnce() -> Vec<(JobId, i64)>,
    ) {
        if self.is_fetching() || !cx.due(self.not_before) {
            return;
        }
        let may_claim_ahead = gates.may_start && gates.has_lease && !gates.stopping;
        if may_claim_ahead {
            self.claim_ahead(works, gates, &mut claims);
        }
        let promote = !self.has_fetched(cx) || self.next_due.is_some_and(|due| cx.due(cx.clock.instant(due)));
        let reconcile = self.reconcile_at <= cx.now;
        let is_list_owed = self.skips_ready && works.maybe_ready().next().is_none();
        let has_reason = !claims.is_empty() || promote || reconcile || self.needs_fetch || is_list_owed;
        let skips_ready = !claims.is_empty() && self.has_fetched(cx) && cx.now < self.list_at;
        if skips_ready && (self.needs_fetch || promote) {
            let urgent = self.urgent.iter().map(|id| &works[*id]).filter(|work| !work.backlog && work.is_open());
            claims
                .splice(..0, urgent.map(|work| work.claim(work.room(gates).min(1), 0)).filter(|claim| claim.room > 0));
        }
        let may_watch = may_claim_ahead && gates.has_store && !others_first && !reconcile && !skips_ready;
        let may_watch = may_watch && (gates.free() > 0 || claims.iter().any(|claim| claim.ahead > 0));
        let mut request = FetchRequest {
            owner: cx.owner,
            promote,
            claims,
            slots: gates.free(),
            skips_ready,
            only_own_calls: gates.stopping,
            is_pinned: self.is_pinned,
            ..Default::default()
        };
        if !has_reason && self.fetched_at.is_some_and(|at| !cx.due(at + POLL)) {
            if may_watch && self.flight == Flight::None {
                request.watched = watched(works, gates);
            }
            if !request.watched.is_empty() {
                (self.flight, self.skips_ready) = (Flight::StandingBy, false);
                cx.emit(Event::Request(Purpose::StandBy, Request::Fetch(request)));
            }
            return;
        }
        if self.flight == Flight::StandingBy {
            return self.stand_down(cx);
        }
        // A mere poll does not take the write lock.
        if may_watch && has_reason {
            request.watched = watched(works, gates);
        }
        if reconcile {
            let waiting = works.holding.iter().flat_map(|id| works[*id].held());
            request.held = Some(waiting.map(|claim| (claim.id, claim.token)).chain(held()).collect());
            // It reads every claim that an old snapshot keeps.
            self.reconcile_at = cx.now + if self.is_pinned { 6 * RECONCILE } else { RECONCILE };
        }
        // It goes with a fetch, so that this host can claim those instances before another host does.
        if self.adopt_at.is_some_and(|at| at <= cx.now) {
            (request.adopts, self.adopt_at) = (true, Some(cx.now + ADOPTION));
        }
        request.groups_to_check = works.begin_group_checks();
        works.new_holds.fetch_sent();
        self.sent_at = cx.now;
        self.fetched_at = self.fetched_at.filter(|_| self.is_own(cx));
        (self.flight, self.owner, self.needs_fetch) = (Flight::Sent(Some(works.epoch)), cx.owner, false);
        self.skips_ready = skips_ready;
        works.hot.clear();
        cx.emit(Event::Request(Purpose::Fetch, Request::Fetch(request)));
    }

    /// Tops up the jobs of the works that are getting through theirs quickly. These give a work no rank.
    fn claim_ahead(&self, works: &Works, gates: Gates, claims: &mut Vec<ClaimRequest>) {
        for work in works.hot.iter().map(|id| &works[*id]).filter(|work| work.backlog && work.is_open()) {
            let slots = work.spec.info.concurrency.map_or(gates.slots, |limit| gates.slots.min(limit as usize));
            let quick = if work.spec.info.chunk.is_some() { QUICK_CHUNK } else { QUICK };
            let is_quick = |pace: &f64| *pace < quick.as_secs_f64() && work.rivals < MANY as u64;
            let runs =
                work.pace.filter(is_quick).map_or(0, |pace| (AHEAD.as_secs_f64() / pace.max(1e-6)).max(1.0) as usize);
            let most = self.most_ahead.div_ceil(work.run_size());
            let ahead = (runs * slots / works.hot.len()).min(most).saturating_sub(work.runs_claimed());
            let bytes = || work.jobs.iter().map(|(job, _)| job.payload.len()).sum::<usize>();
            if ahead > 0 && work.suspects.is_empty() && bytes() < 1 << 20 {
                match claims.iter_mut().find(|claim| claim.queue == work.spec.name) {
                    Some(claim) => *claim = work.claim(claim.room, ahead),
                    None => claims.extend(Some(work.claim(0, ahead)).filter(|claim| claim.ahead > 0)),
                }
            }
        }
    }

    pub fn failed(&mut self, now: Instant) {
        (self.flight, self.reconcile_at, self.not_before) = (Flight::None, now, now + TICK);
    }

    /// With no reply, the fetch stood by and was taken back.
    pub fn fetched(&mut self, cx: &mut Cx, works: &mut Works, quarantine: &Quarantine, reply: Option<FetchReply>) {
        let epoch =
            if let Flight::Sent(epoch) = std::mem::replace(&mut self.flight, Flight::None) { epoch } else { None };
        let Some(reply) = reply else { return };
        if !self.is_own(cx) {
            return reply.taken.into_iter().flat_map(|(_, taken)| taken.jobs).for_each(|job| cx.hand_back(job));
        }
        (self.fetched_at, self.next_due) = (Some(cx.now), reply.next_due);
        works.new_holds.fetch_answered();
        works.set_pauses(cx, reply.paused);
        works.end_group_checks(cx, &reply.held_groups);
        let mut touched = Vec::new();
        if !self.skips_ready {
            touched = self.list(cx.now, works, &reply.ready);
            self.fetched_in = epoch;
        }
        for (queue, taken) in reply.taken {
            let Some(id) = works.find(&queue) else { continue };
            let work = &mut works[id];
            if self.skips_ready && (!taken.jobs.is_empty() || !work.limits.any()) && !taken.is_filling() {
                // With no list, the claim itself tells.
                self.backlogs.extend((!work.backlog && !taken.jobs.is_empty()).then_some(id));
                work.backlog = !taken.jobs.is_empty();
            }
            work.lengthen_stride(taken.runs(), cx.now - self.sent_at);
            take(cx, works, quarantine, id, taken, epoch);
        }
        if self.needs_fetch {
            works.filling.notified();
        }
        // Only now, or a work whose last job was just claimed would seem idle for a moment, and lose its waiting time.
        touched.into_iter().for_each(|id| works.review(id, cx.now));
        works.set_limits(cx, reply.limits);
        self.stopping = BTreeSet::from_iter(reply.stopping);
        if !self.stopping.is_empty() {
            let stopping = self.stopping.clone();
            let hit = works.holding.iter().filter(|id| works[**id].held().any(|claim| stopping.contains(&claim.id)));
            Vec::from_iter(hit.copied()).into_iter().for_each(|id| works.hand_back(cx, id));
            cx.emit(Event::Stopping(stopping));
        }
    }

    /// Takes the list of the queues that have ready jobs, and gives the works that had or have some.
    fn list(&mut self, now: Instant, works: &mut Works, ready: &[String]) -> Vec<WorkId> {
        let backlogs = ready.iter().filter_map(|queue| works.find(queue)).collect();
        let before = std::mem::replace(&mut self.backlogs, backlogs);
        before.iter().for_each(|id| works[*id].backlog = false);
        self.backlogs.iter().for_each(|id| works[*id].backlog = true);
        self.list_at = now;
        if ready.len() > MANY {
            self.list_at += PER_QUEUE * ready.len() as u32;
            let lowest = self.backlogs.iter().map(|id| works[*id].spec.info.priority).min();
            self.urgent = works.select(|work| work.spec.info.has_queue() && Some(work.spec.info.priority) > lowest);
            self.urgent.sort_by_key(|id| (works[*id].backlog, Reverse(works[*id].spec.info.priority)));
            self.urgent.truncate(URGENT);
        }
        [&before[..], &self.backlogs].concat()
    }
}

/// The queues that have nothing, as far as the host knows, and whose next job it could start at once.
fn watched(works: &Works, gates: Gates) -> Vec<Arc<str>> {
    let waiting = works.prepared.iter().map(|id| &works[*id]).filter(|work| {
        let is_unlimited = work.spec.info.has_queue() && !work.limits.any() && work.spec.info.chunk.is_none();
        is_unlimited && !work.backlog && work.is_open() && work.room(gates) > work.jobs.len()
    });
    waiting.map(|work| work.spec.name.clone()).collect()
}

fn take(cx: &mut Cx, works: &mut Works, quarantine: &Quarantine, id: WorkId, taken: Taken, epoch: Option<u64>) {
    let work = &mut works[id];
    work.idle_in = epoch.filter(|_| taken.blocked.is_some());
    work.is_hurried = false;
    // A chunk's jobs stay together.
    let outranks = work.spec.info.chunk.is_none()
        && work.jobs.back().zip(taken.jobs.first()).is_some_and(|((last, _), new)| new.priority > last.priority);
    for job in taken.jobs {
        let is_held = works.new_holds.has_group_of(id, &job);
        let work = &mut works[id];
        if is_held {
            cx.hand_back(job);
        } else if quarantine.concerns(&job, work) {
            let cohort = (job.own_process && work.isolated).then(|| cx.id());
            work.suspects.push_back((Claimed { chunk: None, ..job }, cohort));
        } else {
            work.jobs.push_back((job, cx.now));
        }
    }
    let work = &mut works[id];
    if outranks {
        work.jobs.make_contiguous().sort_by_key(|(job, _)| Reverse(job.priority));
    }
    // Asking again at once would spin, and keep the slots from other works.
    if let Some(blocked) = taken.blocked
        && work.backlog
        && work.resting.is_none()
    {
        let rest = match blocked {
            Blocked::Indefinitely if work.limits.any() => AT_LIMIT,
            Blocked::Indefinitely => Duration::from_millis(5),
            Blocked::Until(until) | Blocked::FillingUntil(until) => {
                cx.clock.instant(until).saturating_duration_since(cx.now).min(Duration::from_secs(1))
            }
        };
        works.rest(id, cx.now, rest);
        if matches!(blocked, Blocked::FillingUntil(_)) {
            let size = works[id].run_size();
            works.filling.add(id, size, cx.now, cx.now + rest);
        }
    }
    works.holding.insert(id);
    works.review(id, cx.now);
}

/// Gives up what cannot start soon, since another host could start it.
///
/// Suspects are kept while they may start at all, since the store does not know what they need.
pub(super) fn hand_back_stale(cx: &mut Cx, works: &mut Works, gates: Gates) {
    for id in std::mem::take(&mut works.holding) {
        let work = &mut works[id];
        let permit_expires = work.probed_ready_at.unwrap_or(work.kept_until) + ANSWER;
        let has_stale_permit = work.permit.is_some() && !work.is_pending() && cx.due(permit_expires);
        let oldest = work.jobs.iter().map(|(_, claimed)| *claimed).min();
        let is_idle = (gates.stopping && work.awaited == 0) || !gates.may_start;
        if (has_stale_permit && work.suspects.is_empty()) || is_idle || work.paused || work.process.is_none() {
            works.hand_back(cx, id);
        } else if has_stale_permit {
            let permit = work.permit.take();
            works.return_permit(cx, id, permit, false);
        } else if oldest.is_some_and(|claimed| cx.due(claimed + STALE)) {
            work.hand_back_jobs(cx);
            works.review(id, cx.now);
        }
        if works[id].permit.is_some() || !works[id].jobs.is_empty() || !works[id].suspects.is_empty() {
            works.holding.insert(id);
        }
    }
}

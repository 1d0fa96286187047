//! Getting jobs from the store. One fetch is under way at a time: it claims, and says what else there is to know.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    gates::Gates,
    quarantine::Quarantine,
    work::{Idle, ReadyJob, Suspect, Work},
    works::Works,
};
use crate::{
    JobId, Kind,
    engine::types::{EngineContext, Event, Output, Purpose, TICK, WorkId},
    store::types::{Blocked, ClaimRequest, Claimed, FetchReply, FetchRequest, OwnerId, Request, Taken},
};

/// Notifications are hints, so the store is also looked at this often.
const POLL: Duration = Duration::from_millis(250);
/// A claim whose answer was lost may commit later than any look for it, so the host never ceases to look.
const RECONCILE: Duration = Duration::from_secs(10);
/// How often a host with workflows looks for instances that other hosts could not replay.
const ADOPTION: Duration = Duration::from_secs(1);
/// How soon a work looks again that is at its global concurrency, or whose jobs others have locked.
const AT_LIMIT: Duration = Duration::from_millis(50);
const LOCKED: Duration = Duration::from_millis(5);
/// A host claims ahead what it will start within this time.
const AHEAD: Duration = Duration::from_millis(4);
/// Works whose runs take longer are not claimed ahead. A claim of chunks takes a while itself, so that is worth more.
const QUICK: Duration = Duration::from_millis(10);
const QUICK_CHUNK: Duration = Duration::from_millis(16);
const MOST_AHEAD: usize = 1000;
/// With one writer, an urgent job's enqueue waits for the commit under way, and its claim for the next.
const MOST_AHEAD_OF_ONE_WRITER: usize = 300;
/// A work that has so many bytes of payloads waiting claims no more ahead.
const MOST_BYTES_AHEAD: usize = 1 << 20;
/// With more busy queues than this, each one's turn comes too seldom to claim ahead for it. They are then listed only
/// once in `PER_QUEUE` for each, and in between only the `URGENT` most urgent of the other queues are asked for a job.
const MANY: usize = 50;
const PER_QUEUE: Duration = Duration::from_micros(200);
const URGENT: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    StandingBy,
    /// With the epoch that it will have seen all of, if any.
    Sent(Option<u64>),
}

pub(super) struct Fetcher {
    most_ahead: usize,
    state: State,
    /// For whom the latest fetch was sent.
    owner: OwnerId,
    sent_at: Instant,
    fetched_at: Option<Instant>,
    fetched_in_epoch: Option<u64>,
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
    has_old_snapshot: bool,
}

impl Fetcher {
    pub fn new(has_one_writer: bool, now: Instant) -> Self {
        Self {
            most_ahead: if has_one_writer { MOST_AHEAD_OF_ONE_WRITER } else { MOST_AHEAD },
            state: State::Idle,
            owner: 0,
            sent_at: now,
            fetched_at: None,
            fetched_in_epoch: None,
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
            has_old_snapshot: false,
        }
    }

    /// Whether this incarnation knows what is paused.
    pub fn has_fetched(&self, cx: &EngineContext) -> bool {
        self.is_own(cx) && self.fetched_at.is_some()
    }

    /// Whether the latest fetch was sent by this incarnation.
    pub fn is_own(&self, cx: &EngineContext) -> bool {
        self.owner == cx.owner
    }

    pub fn is_fetching(&self) -> bool {
        matches!(self.state, State::Sent(_))
    }

    /// Whether the latest fetch is fresh, and plenty of jobs are claimed ahead.
    pub fn has_plenty_claimed(&self, cx: &mut EngineContext, works: &Works) -> bool {
        let Some(fetched_at) = self.fetched_at else { return false };
        let fresh_until = fetched_at + AHEAD / 2;
        if self.needs_fetch || fresh_until <= cx.now {
            return false;
        }
        let claimed: usize = works.with_claims.iter().map(|id| works[*id].jobs.len()).sum();
        claimed > self.most_ahead / 2 && !cx.due(fresh_until)
    }

    pub fn works_changed(&mut self, now: Instant, works: &Works) {
        let workflows = works.select(|work| work.library.is_some() && work.spec.info.kind == Kind::Workflow);
        self.adopt_at = if workflows.is_empty() { None } else { Some(now + ADOPTION) };
    }

    pub fn is_cancelled(&self, job: JobId) -> bool {
        self.stopping.contains(&job)
    }

    pub fn fetch_soon(&mut self) {
        self.needs_fetch = true;
    }

    pub fn set_old_snapshot(&mut self, has_old_snapshot: bool) {
        self.has_old_snapshot = has_old_snapshot;
    }

    pub fn reconcile(&mut self, now: Instant) {
        self.reconcile_at = now;
    }

    /// What has been seen so far does not show that nothing is left.
    pub fn store_changed(&mut self) {
        self.fetched_in_epoch = None;
        if self.is_fetching() {
            self.state = State::Sent(None);
        }
    }

    /// Whether the store has been seen since anything last happened here. If not, it will be.
    pub fn is_current(&mut self, cx: &mut EngineContext, epoch: u64) -> bool {
        if self.fetched_in_epoch != Some(epoch) && !self.needs_fetch {
            self.needs_fetch = true;
            cx.wake = cx.now;
        }
        !self.needs_fetch && self.next_due.is_none_or(|due| due > cx.clock.last_read())
    }

    pub fn stand_down(&mut self, cx: &mut EngineContext) {
        if self.state == State::StandingBy {
            // It may be too late, so its answer is awaited like any other.
            self.state = State::Sent(None);
            cx.output(Output::StandDown);
        }
    }

    /// `is_handing_back` says that jobs are on their way back, which must be left for other hosts. `other_claims` gives
    /// those that other components have.
    pub fn fetch(
        &mut self,
        cx: &mut EngineContext,
        works: &mut Works,
        gates: Gates,
        mut claims: Vec<ClaimRequest>,
        is_handing_back: bool,
        other_claims: impl FnOnce() -> Vec<(JobId, i64)>,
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
        let needs_list = self.skips_ready && works.maybe_ready().next().is_none();
        let has_reason = !claims.is_empty() || promote || reconcile || self.needs_fetch || needs_list;
        let skips_ready = !claims.is_empty() && self.has_fetched(cx) && cx.now < self.list_at;
        if skips_ready && (self.needs_fetch || promote) {
            claims.splice(..0, self.urgent_claims(works, gates));
        }
        let has_use_for_jobs = gates.free() > 0 || claims.iter().any(|claim| claim.ahead > 0);
        let may_watch =
            may_claim_ahead && gates.has_store && has_use_for_jobs && !is_handing_back && !reconcile && !skips_ready;
        let mut request = FetchRequest {
            owner: cx.owner,
            promote,
            claims,
            slots: gates.free(),
            skips_ready,
            only_own_calls: gates.stopping,
            has_old_snapshot: self.has_old_snapshot,
            ..Default::default()
        };
        if !has_reason && self.fetched_at.is_some_and(|at| !cx.due(at + POLL)) {
            if may_watch && self.state == State::Idle {
                request.watched = queues_to_watch(works, gates);
                self.stand_by(cx, request);
            }
            return;
        }
        if self.state == State::StandingBy {
            self.stand_down(cx);
            return;
        }
        // A mere poll does not take the write lock.
        if may_watch && has_reason {
            request.watched = queues_to_watch(works, gates);
        }
        if reconcile {
            let unstarted = works.with_claims.iter().flat_map(|id| works[*id].unstarted_claims());
            request.held = Some(unstarted.map(|claim| (claim.id, claim.token)).chain(other_claims()).collect());
            // It reads every claim that an old snapshot keeps.
            self.reconcile_at = cx.now + if self.has_old_snapshot { 6 * RECONCILE } else { RECONCILE };
        }
        self.send(cx, works, request);
    }

    fn stand_by(&mut self, cx: &mut EngineContext, request: FetchRequest) {
        if !request.watched.is_empty() {
            self.state = State::StandingBy;
            self.skips_ready = false;
            cx.emit(Event::Request(Purpose::StandBy, Request::Fetch(request)));
        }
    }

    fn send(&mut self, cx: &mut EngineContext, works: &mut Works, mut request: FetchRequest) {
        // It goes with a fetch, so that this host can claim those instances before another host does.
        if self.adopt_at.is_some_and(|at| at <= cx.now) {
            request.adopts = true;
            self.adopt_at = Some(cx.now + ADOPTION);
        }
        request.groups_to_check = works.begin_group_checks();
        works.new_holds.fetch_sent();
        works.started_since_fetch.clear();
        if !self.is_own(cx) {
            self.owner = cx.owner;
            self.fetched_at = None;
        }
        self.state = State::Sent(Some(works.epoch));
        self.sent_at = cx.now;
        self.needs_fetch = false;
        self.skips_ready = request.skips_ready;
        cx.emit(Event::Request(Purpose::Fetch, Request::Fetch(request)));
    }

    /// One job each, in place of a list that would say whether they have any.
    fn urgent_claims(&self, works: &Works, gates: Gates) -> impl Iterator<Item = ClaimRequest> {
        let empty = self.urgent.iter().map(|id| &works[*id]).filter(|work| !work.backlog && work.is_open());
        empty.map(move |work| work.claim_request(work.room(gates).min(1), 0)).filter(|claim| claim.room > 0)
    }

    /// Tops up the jobs of the works that are getting through theirs quickly. These give a work no rank.
    fn claim_ahead(&self, works: &Works, gates: Gates, claims: &mut Vec<ClaimRequest>) {
        for &id in &works.started_since_fetch {
            let work = &works[id];
            let ahead = self.runs_to_claim_ahead(work, gates, works.started_since_fetch.len());
            if ahead == 0 {
                continue;
            }
            if let Some(claim) = claims.iter_mut().find(|claim| claim.queue == work.spec.name) {
                *claim = work.claim_request(claim.room, ahead);
                continue;
            }
            let claim = work.claim_request(0, ahead);
            if claim.ahead > 0 {
                claims.push(claim);
            }
        }
    }

    /// So many `active` works share the slots.
    fn runs_to_claim_ahead(&self, work: &Work, gates: Gates, active: usize) -> usize {
        let (Some(seconds), Some(starts_between)) = (work.seconds_per_run, work.starts_between) else { return 0 };
        let quick = if work.spec.info.chunk.is_some() { QUICK_CHUNK } else { QUICK };
        let is_quick = seconds < quick.as_secs_f64() && starts_between < MANY as u64;
        if !is_quick || !work.backlog || !work.is_open() || !work.suspects.is_empty() {
            return 0;
        }
        let slots = work.spec.info.concurrency.map_or(gates.slots, |limit| gates.slots.min(limit as usize));
        let runs_per_slot = (AHEAD.as_secs_f64() / seconds.max(1e-6)).max(1.0) as usize;
        let most = self.most_ahead.div_ceil(work.run_size());
        let ahead = (runs_per_slot * slots / active).min(most).saturating_sub(work.runs_claimed());
        let bytes = || work.jobs.iter().map(|ready| ready.job.payload.len()).sum::<usize>();
        if ahead > 0 && bytes() < MOST_BYTES_AHEAD { ahead } else { 0 }
    }

    pub fn failed(&mut self, now: Instant) {
        self.state = State::Idle;
        self.reconcile_at = now;
        self.not_before = now + TICK;
    }

    /// With no reply, the fetch stood by and was taken back.
    pub fn fetched(
        &mut self,
        cx: &mut EngineContext,
        works: &mut Works,
        quarantine: &Quarantine,
        reply: Option<FetchReply>,
    ) {
        let epoch = match std::mem::replace(&mut self.state, State::Idle) {
            State::Sent(epoch) => epoch,
            State::Idle | State::StandingBy => None,
        };
        let Some(reply) = reply else { return };
        if !self.is_own(cx) {
            for job in reply.taken.into_iter().flat_map(|(_, taken)| taken.jobs) {
                cx.hand_back(job);
            }
            return;
        }
        self.fetched_at = Some(cx.now);
        self.next_due = reply.next_due;
        works.new_holds.fetch_answered();
        works.set_pauses(cx, reply.paused);
        works.end_group_checks(cx, &reply.held_groups);
        let mut touched = Vec::new();
        if !self.skips_ready {
            touched = self.set_backlogs(cx.now, works, &reply.ready);
            self.fetched_in_epoch = epoch;
        }
        for (queue, taken) in reply.taken {
            let Some(id) = works.find(&queue) else { continue };
            let work = &mut works[id];
            if self.skips_ready {
                self.infer_backlog(id, work, &taken);
            }
            work.grow_claims_under_rate(taken.runs(), cx.now - self.sent_at);
            work.idle = if taken.blocked.is_some() { epoch.map(Idle::InEpoch) } else { None };
            work.skips_chunk_wait = false;
            add_jobs(cx, works, quarantine, id, taken.jobs);
            if let Some(blocked) = taken.blocked {
                sleep_while_blocked(cx, works, id, blocked);
            }
            works.with_claims.insert(id);
            works.update_rank(id, cx.now);
        }
        if self.needs_fetch {
            works.filling.notified();
        }
        // Only now, or a work whose last job was just claimed would seem idle for a moment, and lose its waiting time.
        for id in touched {
            works.update_rank(id, cx.now);
        }
        works.set_limits(cx, reply.limits);
        self.set_stopping(cx, works, reply.stopping);
    }

    /// With no list of the queues that have ready jobs, the claim itself tells, unless something has held it back.
    fn infer_backlog(&mut self, id: WorkId, work: &mut Work, taken: &Taken) {
        let has_jobs = !taken.jobs.is_empty();
        if taken.is_filling() || (!has_jobs && work.limits.any()) {
            return;
        }
        if has_jobs && !work.backlog {
            self.backlogs.push(id);
        }
        work.backlog = has_jobs;
    }

    /// Takes the list of the queues that have ready jobs, and gives the works that had or have some.
    fn set_backlogs(&mut self, now: Instant, works: &mut Works, ready: &[String]) -> Vec<WorkId> {
        let backlogs = ready.iter().filter_map(|queue| works.find(queue)).collect();
        let before = std::mem::replace(&mut self.backlogs, backlogs);
        for &id in &before {
            works[id].backlog = false;
        }
        for &id in &self.backlogs {
            works[id].backlog = true;
        }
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

    fn set_stopping(&mut self, cx: &mut EngineContext, works: &mut Works, jobs: Vec<JobId>) {
        self.stopping = BTreeSet::from_iter(jobs);
        if self.stopping.is_empty() {
            return;
        }
        for id in works.with_claims.clone() {
            if works[id].unstarted_claims().any(|claim| self.is_cancelled(claim.id)) {
                works.hand_back(cx, id);
            }
        }
        cx.emit(Event::Stopping(self.stopping.clone()));
    }
}

/// The queues that have nothing, as far as the host knows, and whose next job it could start at once.
fn queues_to_watch(works: &Works, gates: Gates) -> Vec<Arc<str>> {
    let waiting = works.prepared.iter().map(|id| &works[*id]).filter(|work| {
        let is_unlimited = work.spec.info.has_queue() && !work.limits.any() && work.spec.info.chunk.is_none();
        is_unlimited && !work.backlog && work.is_open() && work.room(gates) > work.jobs.len()
    });
    waiting.map(|work| work.spec.name.clone()).collect()
}

fn add_jobs(cx: &mut EngineContext, works: &mut Works, quarantine: &Quarantine, id: WorkId, jobs: Vec<Claimed>) {
    let needs_sorting = match (works[id].jobs.back(), jobs.first()) {
        // A chunk's jobs stay together.
        (Some(last), Some(new)) => new.priority > last.job.priority && works[id].spec.info.chunk.is_none(),
        _ => false,
    };
    for job in jobs {
        if works.new_holds.has_group_of(id, &job) {
            cx.hand_back(job);
        } else if quarantine.concerns(&job, &works[id]) {
            let cohort = if job.own_process && works[id].isolated { Some(cx.id()) } else { None };
            works[id].suspects.push_back(Suspect { job: Claimed { chunk: None, ..job }, cohort });
        } else {
            works[id].jobs.push_back(ReadyJob { job, claimed_at: cx.now });
        }
    }
    if needs_sorting {
        works[id].jobs.make_contiguous().sort_by_key(|ready| Reverse(ready.job.priority));
    }
}

/// Asking again at once would spin, and keep the slots from other works.
fn sleep_while_blocked(cx: &EngineContext, works: &mut Works, id: WorkId, blocked: Blocked) {
    let work = &works[id];
    if !work.backlog || work.asleep_until.is_some() {
        return;
    }
    let duration = match blocked {
        Blocked::Indefinitely if work.limits.any() => AT_LIMIT,
        Blocked::Indefinitely => LOCKED,
        Blocked::Until(until) | Blocked::FillingUntil(until) => {
            cx.clock.instant(until).saturating_duration_since(cx.now).min(Duration::from_secs(1))
        }
    };
    let size = work.run_size();
    works.sleep(id, cx.now, duration);
    if matches!(blocked, Blocked::FillingUntil(_)) {
        works.filling.add(id, size, cx.now);
    }
}

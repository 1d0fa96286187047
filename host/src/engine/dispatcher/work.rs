//! What the host knows of one work.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{gates::Gates, holds::GroupCheck, unavailable::Unavailability};
use crate::{
    engine::types::{Cohort, EngineContext, LibraryId, ProcessId},
    plugins::Spec,
    store::types::{Chunk, Claim, ClaimRequest, Claimed, Limits, PermitId},
};

/// How long a work's slots are kept from lower works while it answers, or while the store does for it.
pub(super) const RESERVATION: Duration = Duration::from_millis(100);

/// A job that is claimed, and waits for a slot.
pub(super) struct ReadyJob {
    pub job: Claimed,
    pub claimed_at: Instant,
}

/// A job that is claimed, and waits for what `Quarantine` demands.
pub(super) struct Suspect {
    pub job: Claimed,
    pub cohort: Option<Cohort>,
}

impl AsRef<Claimed> for ReadyJob {
    fn as_ref(&self) -> &Claimed {
        &self.job
    }
}

impl From<ReadyJob> for Claimed {
    fn from(ready: ReadyJob) -> Self {
        ready.job
    }
}

impl AsRef<Claimed> for Suspect {
    fn as_ref(&self) -> &Claimed {
        &self.job
    }
}

impl From<Suspect> for Claimed {
    fn from(suspect: Suspect) -> Self {
        suspect.job
    }
}

/// When a work was last found to have nothing that it may start.
#[derive(Clone, Copy)]
pub(super) enum Idle {
    InEpoch(u64),
    /// It has asked to be run later, which holds whatever happens meanwhile.
    PutOff,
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

    pub running: usize,
    /// How many of its runs wait for a call, and so hold no slot.
    pub running_without_slot: usize,
    /// The calls to it that runs on this host wait for, and how many of them are its own.
    pub awaited: usize,
    pub awaited_by_itself: usize,

    /// It waits for its constructor, for `has_work` or for a permit.
    pub is_asking: bool,
    /// Until these are committed, it would find the same thing to do again.
    pub pending_writes: usize,
    /// While it asks or writes, its slots are kept from lower works until then.
    pub reserved_until: Instant,
    /// It is backed off, at a limit, or has said no.
    pub asleep_until: Option<Instant>,
    pub failures: u32,
    pub error: Option<String>,
    pub unavailability: Unavailability,

    pub ready_since: Instant,
    /// The number of its latest start on this host. Those count from 1.
    pub last_turn: u64,
    /// How many runs of other works started between its last two.
    pub starts_between: Option<u64>,

    /// Whether the store has ready jobs for it.
    pub backlog: bool,
    /// In the order to start them.
    pub jobs: VecDeque<ReadyJob>,
    pub suspects: VecDeque<Suspect>,
    pub group_check: GroupCheck,
    /// Since it last had no run.
    pub has_started_suspect: bool,
    /// For its next claim.
    pub skips_chunk_wait: bool,
    /// A moving average, which says how far to claim ahead.
    pub seconds_per_run: Option<f64>,
    /// The most runs that it claims at once under a rate. A start that a rate has counted is lost if its job is handed
    /// back, so this grows only while none is.
    pub most_under_rate: usize,

    /// When `has_work` last said yes, unless a run has used that up.
    pub probed_ready_at: Option<Instant>,
    pub asked_in_epoch: u64,
    pub idle: Option<Idle>,
    /// Lets a work with global limits be asked, and run once.
    pub permit: Option<PermitId>,
}

impl Work {
    pub fn new(spec: Arc<Spec>, paused: bool, now: Instant) -> Self {
        Self {
            limits: spec.limits,
            spec,
            library: None,
            isolated: false,
            process: None,
            paused,
            running: 0,
            running_without_slot: 0,
            awaited: 0,
            awaited_by_itself: 0,
            is_asking: false,
            pending_writes: 0,
            reserved_until: now,
            asleep_until: None,
            failures: 0,
            error: None,
            unavailability: Unavailability::default(),
            ready_since: now,
            last_turn: 0,
            starts_between: None,
            backlog: false,
            jobs: VecDeque::new(),
            suspects: VecDeque::new(),
            group_check: GroupCheck::Done,
            has_started_suspect: false,
            skips_chunk_wait: false,
            seconds_per_run: None,
            most_under_rate: 1,
            probed_ready_at: None,
            asked_in_epoch: 0,
            idle: None,
            permit: None,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.is_asking || self.pending_writes > 0
    }

    pub fn is_open(&self) -> bool {
        !self.paused && self.asleep_until.is_none() && self.process.is_some()
    }

    pub fn has_ever_run(&self) -> bool {
        self.last_turn > 0
    }

    pub fn is_idle_in(&self, epoch: u64) -> bool {
        match self.idle {
            Some(Idle::InEpoch(found_in)) => found_in >= epoch,
            Some(Idle::PutOff) => true,
            None => false,
        }
    }

    pub fn clear_backoff(&mut self) {
        self.failures = 0;
        self.error = None;
    }

    /// The most jobs in one of its runs.
    pub fn run_size(&self) -> usize {
        self.spec.info.chunk.unwrap_or(1) as usize
    }

    pub fn runs_claimed(&self) -> usize {
        self.jobs.len().div_ceil(self.run_size())
    }

    pub fn has_unstarted_jobs(&self) -> bool {
        !self.jobs.is_empty() || !self.suspects.is_empty()
    }

    pub fn unstarted_claims(&self) -> impl Iterator<Item = &Claim> {
        let ready = self.jobs.iter().map(|ready| &ready.job.claim);
        ready.chain(self.suspects.iter().map(|suspect| &suspect.job.claim))
    }

    pub fn claim_request(&self, room: usize, ahead: usize) -> ClaimRequest {
        let limits = self.limits;
        let most = if limits.rate.is_some() { self.most_under_rate } else { usize::MAX };
        // A claim ahead would use up a share of the global concurrency that another host could.
        let most_ahead = if limits.concurrency.is_some() { 0 } else { most.saturating_sub(room + self.runs_claimed()) };
        let mut chunk = Chunk::of(&self.spec.info);
        if self.skips_chunk_wait
            && let Some(chunk) = &mut chunk
        {
            chunk.wait = 0;
        }
        ClaimRequest {
            queue: self.spec.name.clone(),
            room: room.min(most),
            ahead: ahead.min(most_ahead),
            limits,
            chunk,
        }
    }

    /// After a claim of so many runs. The next takes at most a hundredth of the rate, unless the store is so far away that
    /// the rate frees more before it is answered.
    pub fn grow_claims_under_rate(&mut self, runs: usize, claim_took: Duration) {
        let Some(rate) = self.limits.rate else { return };
        // The outcomes are written between two claims, which takes as long again.
        let between = (2 * claim_took.as_millis() as i64).min(rate.period);
        let most = (rate.starts / 100).max(rate.starts.saturating_mul(between) / rate.period.max(1));
        self.most_under_rate = (self.most_under_rate + runs).min(most as usize).max(1);
    }

    /// Suspects stay.
    pub fn hand_back_ready_jobs(&mut self, cx: &mut EngineContext) {
        if !self.jobs.is_empty() {
            self.most_under_rate = 1;
        }
        for ready in self.jobs.drain(..) {
            cx.hand_back(ready.job);
        }
    }

    pub fn hand_back_where(&mut self, cx: &mut EngineContext, test: impl Fn(&Claimed) -> bool) {
        hand_back_where(cx, &mut self.jobs, &test);
        hand_back_where(cx, &mut self.suspects, &test);
    }

    pub fn run_finished(&mut self, took: Option<Duration>, had_slot: bool) {
        self.running = self.running.saturating_sub(1);
        if !had_slot {
            self.running_without_slot = self.running_without_slot.saturating_sub(1);
        }
        if self.running == 0 {
            self.has_started_suspect = false;
        }
        if let Some(took) = took {
            let seconds = took.as_secs_f64();
            let average = self.seconds_per_run.unwrap_or(seconds);
            self.seconds_per_run = Some(average + (seconds - average) / 16.0);
        }
    }

    /// How many more runs it may have.
    ///
    /// A run that waits for a call keeps its place in its work's limit, or a backlog of callers would start without
    /// end. The callee gets a place for each such call, so that recursion cannot deadlock; under a limit that the
    /// user has set, only for the work's calls to itself.
    pub fn room(&self, gates: Gates) -> usize {
        let (limit, places_for_calls) = match self.spec.info.concurrency {
            Some(limit) => (limit as usize, self.awaited_by_itself),
            None => (gates.slots, self.awaited),
        };
        let in_slots = self.running.saturating_sub(self.running_without_slot);
        let room = (limit + places_for_calls).saturating_sub(self.running).min(limit.saturating_sub(in_slots));
        if !gates.stopping {
            return room;
        }
        // A stop waits for callers, so what they wait for must still run.
        if self.spec.info.has_queue() { room.min(self.awaited) } else { 0 }
    }
}

fn hand_back_where<T>(cx: &mut EngineContext, jobs: &mut VecDeque<T>, test: impl Fn(&Claimed) -> bool)
where
    T: AsRef<Claimed> + Into<Claimed>,
{
    for job in std::mem::take(jobs) {
        if test(job.as_ref()) {
            cx.hand_back(job.into());
        } else {
            jobs.push_back(job);
        }
    }
}

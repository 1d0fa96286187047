//! The plain data that a host's engine and the store exchange. It imports nothing from either.
//!
//! Every [`Request`] may be sent again after any error, also after a commit of unknown fate, and then takes effect once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use workrole_plugin::{
    __private::{
        limits,
        protocol::{self, Effects, Progress, Stored},
    },
    Enqueued, JobId,
};

use super::history::{Halt, Journal, Query, Save};
use crate::{
    HostState, Result, WorkInfo,
    model::{HostReport, Rate},
    schedule::Schedule,
};

/// One incarnation of a host, or one claim over HTTP.
pub(crate) type OwnerId = i64;
pub(crate) type PermitId = i64;
/// Chosen by the sender, to match an [`Answer`] with its request.
pub(crate) type Tag = u64;

#[derive(Clone, Debug)]
pub(crate) enum Request {
    /// It waits behind no other request.
    Heartbeat(Heartbeat),
    Fetch(FetchRequest),
    Write(WriteBatch),
    /// A key of the state that works share.
    Read(String),
    /// How many jobs of this queue are ready or scheduled.
    Waiting(String),
    /// The steps and instances of these jobs.
    Journals(Vec<Query>),
    /// The host's works, sorted by name, and its `on_dead` queue.
    Declare(OwnerId, Vec<WorkInfo>, Option<String>),
    /// A permit for one run of a work that has no jobs, or of a part of a chunk. A one-time work is declared with it.
    Acquire(PermitId, OwnerId, Arc<WorkInfo>),
    Tick(Vec<Tick>),
    Rescue(Rescue),
    /// One bounded step of expiry and retention.
    Sweep(Sweep),
    /// Hands back all that the host holds. One that failed stays listed, with this report.
    Leave(OwnerId, Option<HostReport>),
}

/// Each answers the [`Request`] of its name.
#[derive(Debug)]
pub(crate) enum Reply {
    Heartbeat(HeartbeatReply),
    Fetch(FetchReply),
    /// For each write, in order: the jobs and the instances that its effects added, and then the jobs that they
    /// cancelled; or why it changed nothing. That is `NotFound` for a void claim or owner, `Conflict` for a failed
    /// version check, and `Busy` for the last writes of a batch that has run out of time.
    Write(Vec<Result<Vec<Enqueued>>>),
    Read(Stored),
    Waiting(i64),
    /// `None` for a job that runs no instance.
    Journals(Vec<Option<Journal>>),
    Acquire(Grant),
    /// When each schedule next ticks.
    Tick(Vec<i64>),
    Rescue(Rescued),
    Sweep(Swept),
    /// Where other hosts have other limits.
    Declare(Vec<String>),
    /// For `Leave`, and for a request that stood by and was taken back.
    Nothing,
}

pub(crate) type Answer = (Tag, Result<Reply>);

#[derive(Clone, Debug)]
pub(crate) struct Heartbeat {
    pub owner: OwnerId,
    /// Sent until the host has joined.
    pub join: Option<Join>,
    pub state: HostState,
    /// Left out while it has not changed.
    pub report: Option<HostReport>,
}

#[derive(Clone, Debug)]
pub(crate) struct Join {
    pub name: String,
    /// In milliseconds.
    pub lease: i64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct HeartbeatReply {
    /// The store's clock, read once the write was sure of its turn.
    pub now: i64,
    /// Another host has taken this one for dead.
    pub lost: bool,
}

/// What a host wants to claim. It skips the rows that are locked, and so waits for no other transaction, except to
/// hand back what is not `held`.
#[derive(Clone, Debug, Default)]
pub(crate) struct FetchRequest {
    pub owner: OwnerId,
    /// All that the host holds, by job and token. Any other claim of its own is handed back.
    pub held: Option<Vec<(JobId, i64)>>,
    /// Makes due jobs ready first.
    pub promote: bool,
    /// Likewise the instances that other hosts could not replay.
    pub adopts: bool,
    /// In the scheduler's order. Each is asked only while `slots` are left to fill, and time to do it in.
    pub claims: Vec<ClaimRequest>,
    pub slots: usize,
    /// Queues that the host thinks empty. Each that is not gives its first job, which saves that job a round.
    pub watched: Vec<Arc<str>>,
    /// Leaves `ready` empty, whose cost grows with the number of busy queues.
    pub skips_ready: bool,
    /// The host is stopping, so `claims` give only the calls that its own runs have made.
    pub only_own_calls: bool,
    /// As the latest sweep has said.
    pub has_old_snapshot: bool,
    /// The queues and groups of claimed jobs that wait to run again.
    pub groups_to_check: BTreeSet<(Arc<str>, String)>,
}

impl FetchRequest {
    /// If not, it takes no write lock.
    pub fn writes(&self) -> bool {
        self.held.is_some() || self.promote || self.adopts || !self.claims.is_empty() || !self.watched.is_empty()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ClaimRequest {
    pub queue: Arc<str>,
    /// The most runs that it can start now.
    pub room: usize,
    /// How many more it will start within a few milliseconds.
    pub ahead: usize,
    pub limits: Limits,
    pub chunk: Option<Chunk>,
}

/// How a work's jobs are put together in runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunk {
    pub size: usize,
    /// How many milliseconds a job waits for others.
    pub wait: i64,
}

impl Chunk {
    pub fn of(work: &WorkInfo) -> Option<Self> {
        Some(Self { size: work.chunk? as usize, wait: work.chunk_wait_ms.unwrap_or(0) })
    }
}

#[derive(Debug, Default)]
pub(crate) struct FetchReply {
    pub now: i64,
    /// Another host has taken this one for dead, so it was given no jobs.
    pub lost: bool,
    pub taken: Vec<(Arc<str>, Taken)>,
    /// The queues with ready jobs, sorted.
    pub ready: Vec<String>,
    pub next_due: Option<i64>,
    /// With the works that are held.
    pub paused: Pauses,
    /// Those of `groups_to_check` that are held or paused.
    pub held_groups: BTreeSet<(Arc<str>, String)>,
    /// What `limit` has set, which beats the configuration.
    pub limits: BTreeMap<String, Limits>,
    /// The host's jobs that are asked to stop.
    pub stopping: Vec<JobId>,
    /// How often the host has been asked to reload.
    pub reloads: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pauses {
    pub everything: bool,
    pub works: BTreeSet<String>,
}

impl Pauses {
    pub fn covers(&self, work: &str) -> bool {
        self.everything || self.works.contains(work)
    }

    /// The `pauses` table keeps a pause of everything under the empty name.
    pub fn add_stored(&mut self, name: String) {
        if name.is_empty() {
            self.everything = true;
        } else {
            self.works.insert(name);
        }
    }
}

/// What one queue gave to a fetch.
#[derive(Debug, Default)]
pub(crate) struct Taken {
    pub jobs: Vec<Claimed>,
    /// Set if the queue gave nothing although it may hold ready jobs.
    pub blocked: Option<Blocked>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Blocked {
    /// By a limit of concurrency or by locks, whose end cannot be foreseen.
    Indefinitely,
    /// Its rate allows more at this time.
    Until(i64),
    /// Its chunk is short. That starts at this time, or sooner if more jobs come.
    FillingUntil(i64),
}

impl Taken {
    pub fn blocked(blocked: Blocked) -> Self {
        Self { jobs: Vec::new(), blocked: Some(blocked) }
    }

    pub fn is_filling(&self) -> bool {
        matches!(self.blocked, Some(Blocked::FillingUntil(_)))
    }

    pub fn runs(&self) -> usize {
        self.jobs.chunk_by(Claimed::shares_run).count()
    }
}

/// For how long a job's key stays taken once the job is done.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeepKey {
    pub time: i64,
    /// Also once it is dead or cancelled.
    pub always: bool,
}

/// The right to write on a job's behalf, until the job is rescued. The engine changes none of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Claim {
    pub id: JobId,
    pub token: i64,
    pub queue: Arc<str>,
    pub key: Option<String>,
    pub keep_key: Option<KeepKey>,
    pub group: Option<String>,
    pub batch: Option<String>,
    pub batch_id: Option<i64>,
    /// Who waits for its reply. For a run's call, that is the run's host.
    pub caller: Option<i64>,
    pub workflow: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Claimed {
    pub claim: Claim,
    pub priority: i32,
    pub attempts: u32,
    pub max_attempts: Option<u32>,
    /// How often its host has died since its last attempt, and how often that was held against it.
    pub interruptions: u32,
    pub strikes: u32,
    /// It has crashed a process.
    pub own_process: bool,
    /// The same for the jobs that are to run together. They follow each other in any list.
    pub chunk: Option<i64>,
    pub meta: protocol::JobMeta,
    pub created: Option<i64>,
    pub payload: String,
}

impl Claimed {
    pub fn shares_run(&self, other: &Self) -> bool {
        self.chunk.is_some() && self.chunk == other.chunk
    }

    /// From 1.
    pub fn attempt(&self) -> u32 {
        self.attempts.saturating_add(1)
    }

    pub fn is_last_attempt(&self, work: &WorkInfo) -> bool {
        self.attempt() >= self.max_attempts.unwrap_or(work.attempts)
    }
}

/// The limits that hold across all hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
}

impl Limits {
    pub fn of(work: &WorkInfo) -> Self {
        let concurrency = work.once_per_store.as_ref().map(|_| 1).or(work.global_concurrency);
        Self { concurrency, rate: work.rate.as_deref().and_then(|rate| Rate::parse(rate).ok()) }
    }

    /// For each group of its jobs.
    pub fn of_groups(work: &WorkInfo) -> Self {
        Self {
            concurrency: work.group_concurrency,
            rate: work.group_rate.as_deref().and_then(|it| Rate::parse(it).ok()),
        }
    }

    pub fn or(self, others: Self) -> Self {
        Self { concurrency: self.concurrency.or(others.concurrency), rate: self.rate.or(others.rate) }
    }

    pub fn any(self) -> bool {
        self != Self::default()
    }
}

/// The number of writes that is worth a commit of its own, where a store can make two at once.
pub(crate) const BULK: usize = 100;

/// Any mix of writes, made in one transaction as if in their order.
///
/// If it meets another transaction's lock it fails soon with `Busy`, and the sender finds out which write that was.
#[derive(Clone, Debug, Default)]
pub(crate) struct WriteBatch {
    pub writes: Arc<Vec<Write>>,
    /// The ids of `Write::Effects` whose answers have arrived, and which will not be sent again.
    pub acknowledged: Vec<i64>,
    /// It has met a lock before, so it must hold up no other request.
    pub contended: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Write {
    Outcome(Claim, Outcome),
    /// What a run writes before it ends, or a work without jobs as it ends.
    Effects {
        /// Random. A repeat gets the first answer, and changes nothing.
        id: i64,
        fence: Fence,
        effects: Box<Effects>,
        /// The one-time work and version that this completes.
        once: Option<(Arc<str>, String)>,
    },
    /// What a run of an instance has recorded, while it goes on.
    Save(Claim, Box<Save>),
    /// The name and the result of a plain job's step.
    Step(Claim, String, String),
    Emit(Claim, Box<Emit>),
    Progress(Claim, Progress),
    /// Takes the place of what this run has logged before.
    Log(Claim, Box<Log>),
    /// The job is about to be its host's only suspect, so a death of the host is held against it.
    MarkSoleSuspect(Claim),
    /// It needs no claim, since what an API has answered is true whoever has heard it. A repeat begins it again.
    Hold(NewHold),
    /// A permit that led to no run gives its share of the rate back.
    ReturnPermit {
        id: PermitId,
        used: bool,
    },
}

impl Write {
    pub fn saves_instance(&self) -> bool {
        matches!(self, Self::Save(..) | Self::Outcome(_, Outcome::Halted(..)))
    }
}

/// No job of the group, or with none of the whole work, starts for `delay` milliseconds.
#[derive(Clone, Debug)]
pub(crate) struct NewHold {
    pub work: Arc<str>,
    pub group: Option<String>,
    pub delay: i64,
}

impl NewHold {
    /// What a job in this group asks for. `None` if that holds nothing.
    pub fn of(hold: protocol::Hold, work: &Arc<str>, group: Option<&str>, delay: i64) -> Option<Self> {
        let group = match hold {
            protocol::Hold::Work => None,
            protocol::Hold::Group => Some(group?.into()),
        };
        if delay <= 0 {
            return None;
        }
        Some(Self { work: work.clone(), group, delay: delay.min(limits::millis(limits::LONGEST)) })
    }
}

/// Values that one run of a job or of a step has emitted, one after another.
#[derive(Clone, Debug)]
pub(crate) struct Emit {
    /// Random. A repeat is known by it, since a claim has one such write under way at a time.
    pub id: i64,
    /// The id of the job, or of its instance.
    pub stream: i64,
    /// Random, and the same for all that the run emits.
    pub run: i64,
    /// It is refused if the stream is full.
    pub is_first: bool,
    /// In a workflow, the step whose code emits.
    pub step: Option<String>,
    pub values: Vec<String>,
}

/// The end of what a run has logged.
#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    pub attempt: u32,
    pub text: String,
    /// There was more before it.
    pub cut: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    /// If a version check of its effects fails, nothing is written, and the answer is `Conflict`.
    Done {
        result: Option<protocol::Json>,
        effects: Option<Box<Effects>>,
    },
    /// A run of an instance. If its save is refused, nothing is written.
    Halted(Box<Save>, Halt),
    Failed(Failure),
    /// Runs again after this many milliseconds, with no attempt used.
    Later(i64),
    /// Ready again, as it was before the claim.
    HandBack,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub error: String,
    /// `None` makes the job dead.
    pub retry_in: Option<i64>,
    /// Whether it crashed its process.
    pub own_process: bool,
    pub compensate: Option<String>,
}

/// On whose behalf a run writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fence {
    Job {
        id: JobId,
        token: i64,
    },
    /// A `Work` or one-time work, whose writes count while its host does.
    Host(OwnerId),
}

/// Where a signal has gone, so that its sender can ask what has become of it.
#[derive(Clone, Copy)]
pub(crate) struct SentSignal {
    pub instance: i64,
    /// Its place in the inbox, and in the history.
    pub number: i64,
    pub entry: i64,
    pub at: i64,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Grant {
    Granted,
    /// With the time to ask again, if that is known.
    Denied(Option<i64>),
    /// The one-time work has run for this version.
    Needless,
}

#[derive(Clone, Debug)]
pub(crate) struct Tick {
    pub work: Arc<str>,
    /// The schedule as `WorkInfo` spells it.
    pub text: String,
    pub schedule: Schedule,
}

/// A lease that has run out proves nothing: the store may have stalled, or its clock jumped. So an owner is taken for
/// dead only if, besides, `steady` is half its lease or more, and `writable_at` is half its lease or more after its last
/// heartbeat.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rescue {
    pub rescuer: OwnerId,
    /// For how many milliseconds the rescuer's own heartbeats have been taken without a break.
    pub steady: i64,
    /// The store's time at the rescuer's last heartbeat but one: the store took writes then, and has since.
    pub writable_at: i64,
    /// Seeks jobs without a live owner only if it finds one newly dead. That search grows under an old snapshot.
    pub skips_search: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rescued {
    pub jobs: usize,
    /// More jobs wait to be rescued.
    pub more: bool,
}

/// How many milliseconds a job waits, at least, after a host has found that it lacks the job's key.
pub(crate) const KEY_WAIT: i64 = 2000;

/// A job is dead once this many hosts have died while it was the sole suspect.
pub(crate) const STRIKES: u32 = 3;

/// How long finished things are kept, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Retention {
    pub done: i64,
    pub dead: i64,
    pub workflows: i64,
    pub audit: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sweep {
    pub keep: Retention,
    /// Those that no sample has counted.
    pub polled: PolledRuns,
}

/// Runs of polled works. They leave no job behind, so the store cannot count them itself.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PolledRuns {
    pub done: u64,
    pub failed: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Swept {
    pub more: bool,
    /// Someone's old snapshot keeps dead rows in the indexes.
    pub has_old_snapshot: bool,
    /// The request's `polled` are counted.
    pub has_sampled: bool,
    pub warnings: Vec<String>,
}

//! The plain data in which the components speak to each other, and the core to the world.

use std::{
    collections::{BTreeSet, VecDeque},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use workrole_plugin::__private::{
    limits,
    protocol::{self, Effects, Json, Progress, RunId, ToHost, ToPlugin},
};

use crate::{
    Config, Enqueued, JobId, Result,
    plugins::{Catalog, Change, Refusal, Spec},
    scheduler::Scheduler,
    store::{
        history::{Halt, Save},
        types::{
            Claim, Claimed, Fence, FetchRequest, Log, NewHold, Outcome, OwnerId, PermitId, Reply, Request, Tag, Write,
        },
    },
};

/// The loop turns at least this often, which the watchdog relies on. It is also the pause before a retry.
pub(super) const TICK: Duration = Duration::from_millis(200);
/// A run that goes on for this long after it was cancelled is ignoring that.
pub(super) const OVERDUE: Duration = limits::CLEAN_UP.saturating_add(Duration::from_millis(250));
/// For how many milliseconds a job is put off whose run has met a missing key. It is long, since the run is repeated.
pub(super) const RERUN_WAIT: i64 = 60_000;

/// A work keeps its number when its code is replaced. One-time works have none.
pub(super) type WorkId = usize;
/// One load of a file, or the builtins. Its first process has the same id.
pub(super) type LibraryId = u64;
/// Code in the host's own process is a "process" that cannot be killed.
pub(super) type ProcessId = u64;
/// The suspects of a crash that share a process, apart from all other jobs.
pub(super) type Cohort = u64;
pub(super) type GoalId = u64;

/// What a caller of the host waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Goal {
    OneTime,
    Idle,
    Stopped,
}

pub(crate) enum Input {
    Pursue(GoalId, Goal),
    Abandon(GoalId),
    Stop,
    StopNow,
    Fail(String),
    Scheduler(Box<dyn Scheduler>),
    /// A test has moved the store's clock on by this much.
    ClockMoved(Duration),

    Answer(Tag, Result<Reply>),
    /// A hint that something has changed in the store.
    Notified,
    /// Why such hints do not arrive.
    ListenError(Option<String>),
    Replied(Asker, Result<Json>),
    /// The answer to `Output::ReadLine`.
    Line(Asker, Result<String>),

    Messages(ProcessId, Vec<ToHost>),
    /// How many bytes the process has now.
    Memory(ProcessId, u64),
    /// The process is gone, in the way that this says.
    Exited(ProcessId, String),
    File(Change),
    Loaded(LibraryId, Result<Code, Refusal>),
    /// The answer to `Output::Reread`.
    Reread(Result<Box<NewConfig>>),
}

/// A configuration that has been read again, with every library loaded anew under it.
pub(crate) struct NewConfig {
    pub config: Arc<Config>,
    pub libraries: Vec<NewLibrary>,
    pub refused: Vec<(PathBuf, Refusal)>,
    /// The configured works that no plugin offers, each with its warning.
    pub unmatched: Vec<(String, String)>,
    pub needs_restart: Vec<String>,
}

pub(crate) struct NewLibrary {
    pub id: LibraryId,
    /// `None` for the builtins.
    pub file: Option<PathBuf>,
    pub code: Code,
}

pub(crate) struct Code {
    pub catalog: Catalog,
    /// It runs in child processes.
    pub isolated: bool,
}

#[derive(Debug)]
pub(super) enum Output {
    Store(Tag, Request),
    /// To be committed with the next enqueue of this process, so that one sync serves that and its claim.
    StandBy(Tag, FetchRequest),
    StandDown,
    Call {
        asker: Asker,
        job: protocol::Job,
        timeout: i64,
        fence: Fence,
    },
    Withdraw(Asker),
    /// From the host's terminal, for a debugger.
    ReadLine(Asker),

    Send(ProcessId, ToPlugin),
    Spawn(ProcessId, LibraryId),
    Kill(ProcessId),
    /// Lets the process end.
    Close(ProcessId),
    Load(LibraryId, PathBuf),
    Unload(LibraryId),
    Reread,
    /// What was read again takes over, or is dropped.
    ApplyConfig,
    DiscardConfig,

    Reached(GoalId),
    Count(Metric),
}

#[derive(Debug)]
pub(super) enum Metric {
    Run { work: Arc<str>, succeeded: bool, seconds: f64 },
    PluginRestart(String),
    EngineRestart,
    Processes(Vec<crate::model::ProcessStatus>),
}

/// What a component tells the others. The core knows who listens.
pub(super) enum Event {
    Request(Purpose, Request),
    /// Another host has taken this one for dead, and its jobs may run there by now.
    LeaseLost,
    ReportChanged,

    Start(Start),
    RunFinished(FinishedRun),
    /// For the plugin's hook, with the process that it has happened in.
    ReportFailure(Box<protocol::Failure>, Option<ProcessId>),
    /// The hook has dealt with the failure that has this id.
    FailureHandled(u64),
    /// A run of this work has asked for it.
    Hold(WorkId, NewHold),
    /// A run of this work has given up its slot to wait for calls, or has it back.
    SlotReleased(WorkId),
    SlotRegained(WorkId),
    /// A run has begun or ceased to wait for a call.
    CallOpened {
        caller: Option<WorkId>,
        queue: String,
    },
    CallClosed {
        caller: Option<WorkId>,
        queue: String,
    },
    /// These jobs are asked to stop.
    Stopping(BTreeSet<JobId>),

    JobFinished(Claimed, Arc<Spec>, Verdict),
    Write(Write, Waiter),
    Progress(Claim, Progress),
    Log(Claim, Log),
    Written(Waiter, Result<Vec<Enqueued>>),
    /// What runs did is in the store now, where it may give works something to do.
    Recorded,
    /// The store has this save, with which a run of this job has ended.
    Halted(JobId, i64),

    /// A library is loaded, with these one-time works. It takes over once they have run.
    Staged(LibraryId, Vec<Arc<Spec>>),
    Activate(LibraryId),
    SetUpFailed(LibraryId, String),
    Installed {
        library: LibraryId,
        works: Vec<Arc<Spec>>,
        isolated: bool,
    },
    /// With the process that served it.
    Removed(LibraryId, Option<ProcessId>),
    /// Where the library's new runs go. `None` while a crash loop is backed off.
    Serving(LibraryId, Option<ProcessId>),
    /// A run of this work ignores its cancellation, so the process gets no new ones.
    Retire(ProcessId, Arc<str>),
    Kill(ProcessId),
    /// All the libraries of a reload have taken over, or none has.
    Reloaded(Result<(), crate::model::ReloadFailure>),

    Fail(String),
    /// The store is of no further use, so there is nothing to wait for.
    Abort(String),
    CancelAll,
    KillAll,
    /// The host has ended, and only runs in its own process go on.
    UnloadIsolated,
}

/// Who has sent a request to the store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    Heartbeat,
    Declare,
    Fetch,
    StandBy,
    Write,
    ContendedWrite,
    Run(Asker),
    Journals,
    /// With no work, it is for the one-time work whose turn it is.
    Permit {
        work: Option<WorkId>,
        permit: PermitId,
        owner: OwnerId,
    },
    Tick,
    Rescue,
    Sweep,
    Leave,
    LastSweep,
}

/// One request of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Asker {
    pub process: ProcessId,
    pub run: RunId,
    pub ask: u64,
}

/// What waits for a write.
#[derive(Debug)]
pub(super) enum Waiter {
    Nobody,
    Job {
        /// What to record instead if the store refuses the outcome.
        fallback: Option<Box<Outcome>>,
    },
    Answer(Asker),
    /// With whether there was a job to cancel.
    AnswerCancel(Asker),
    /// Once the value that it has emitted for this job is stored.
    AnswerEmit(Asker, JobId),
    /// The steps of this job's run.
    Saved(JobId, RunId),
    /// The effects of a polled run.
    Work {
        work: WorkId,
        permit: Option<PermitId>,
        fresh: bool,
    },
    PermitReturned(WorkId),
    OneTime,
    SoleSuspect(JobId),
    /// The hold of a work, or of this group of it.
    Hold(WorkId, Option<String>),
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every task is a job")]
pub(super) enum Task {
    /// The work's constructor.
    Prepare,
    /// `has_work`.
    Probe,
    /// A run of a polled work.
    Work,
    OneTime,
    Job(Claimed),
    /// At least one job, of a work with `chunk`.
    Chunk(Vec<Claimed>),
}

impl Task {
    /// Whether it counts towards the slots and its work's limit.
    pub fn is_run(&self) -> bool {
        !matches!(self, Self::Prepare | Self::Probe)
    }

    pub fn bytes(&self) -> usize {
        self.jobs().iter().map(|job| job.payload.len()).sum()
    }

    /// The job that has the run to itself, which none in a chunk does.
    pub fn job(&self) -> Option<&Claimed> {
        if let Self::Job(job) = self { Some(job) } else { None }
    }

    pub fn jobs(&self) -> &[Claimed] {
        match self {
            Self::Job(job) => std::slice::from_ref(job),
            Self::Chunk(jobs) => jobs,
            _ => &[],
        }
    }

    pub fn jobs_mut(&mut self) -> &mut [Claimed] {
        match self {
            Self::Job(job) => std::slice::from_mut(job),
            Self::Chunk(jobs) => jobs,
            _ => &mut [],
        }
    }

    pub fn into_jobs(self) -> Vec<Claimed> {
        match self {
            Self::Job(job) => vec![job],
            Self::Chunk(jobs) => jobs,
            _ => Vec::new(),
        }
    }
}

pub(super) struct Start {
    pub spec: Arc<Spec>,
    pub work: Option<WorkId>,
    pub library: LibraryId,
    pub cohort: Option<Cohort>,
    pub task: Task,
    pub permit: Option<PermitId>,
}

impl Start {
    /// Whether the store keeps other hosts from doing the same, by a claim or a permit.
    pub fn is_leased(&self) -> bool {
        !self.task.jobs().is_empty() || self.permit.is_some()
    }
}

/// Where a run goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Place {
    pub process: ProcessId,
    pub killable: bool,
    /// The dispatcher has works constructed only in their library's first process.
    pub is_first: bool,
}

/// Why a run has no place.
#[derive(Debug, PartialEq)]
pub(super) enum NoPlace {
    /// Its library is gone, or its process is about to be replaced.
    Outdated,
    /// Its library has no process, for this reason.
    Down(String),
}

/// One that a plugin has been asked for, and that has not finished.
#[derive(Clone, Copy)]
pub(super) struct OpenRun<'a> {
    pub id: RunId,
    pub start: &'a Start,
    pub has_slot: bool,
}

pub(super) struct FinishedRun {
    pub id: RunId,
    pub start: Start,
    /// `None` if its library had none.
    pub process: Option<ProcessId>,
    pub fence: Fence,
    /// How long its own code ran; `None` if it got no further than its work's constructor.
    pub took: Option<Duration>,
    pub had_slot: bool,
    pub verdict: Verdict,
}

/// How a run ended, by its own word or the host's finding.
#[derive(Debug)]
pub(super) enum Verdict {
    Done {
        result: Option<Json>,
        effects: Option<Box<Effects>>,
    },
    /// A workflow's run, with the last that it saves.
    Halted(Box<Save>, Halt),
    Failed {
        error: String,
        permanent: bool,
        crashed: bool,
    },
    /// After so many milliseconds.
    Later(i64),
    /// A job's run says that the fault is its work's.
    Unavailable(String),
    /// Through no fault of its own.
    Interrupted,
    /// Its process crashed with others in it.
    Suspect(String, Cohort),
    /// One for each job of a chunk.
    Each(Vec<Verdict>),
    /// A job of the chunk has made it hang or crash, and it is not known which.
    Split {
        error: String,
        crashed: bool,
    },
}

impl Verdict {
    /// A failure that may be retried, and that has not crashed the process.
    pub fn failed(error: String) -> Self {
        Self::Failed { error, permanent: false, crashed: false }
    }

    /// That of the job at this index in the run.
    pub fn of_job(&self, index: usize) -> &Self {
        if let Self::Each(verdicts) = self { &verdicts[index] } else { self }
    }
}

/// The store's clock, and when it was read.
#[derive(Clone, Copy)]
pub(super) struct Clock(pub i64, pub Instant);

impl Clock {
    pub fn last_read(self) -> i64 {
        self.0
    }

    pub fn at(self, now: Instant) -> i64 {
        self.0 + now.saturating_duration_since(self.1).as_millis() as i64
    }

    /// The moment at which it will show `time`.
    pub fn instant(self, time: i64) -> Instant {
        self.1 + Duration::from_millis(time.saturating_sub(self.0).clamp(0, limits::millis(limits::LONGEST)) as u64)
    }
}

/// All that a component is given, and all that it can do.
pub(super) struct EngineContext {
    pub now: Instant,
    /// These two are written by `membership` alone.
    pub clock: Clock,
    pub owner: OwnerId,
    pub events: VecDeque<Event>,
    pub outputs: Vec<Output>,
    /// The earliest timer that this pass has met.
    pub wake: Instant,
    rng: fastrand::Rng,
    last_id: u64,
}

impl EngineContext {
    pub fn new(now: Instant, seed: u64) -> Self {
        Self {
            now,
            clock: Clock(0, now),
            owner: 0,
            events: VecDeque::new(),
            outputs: Vec::new(),
            wake: now,
            rng: fastrand::Rng::with_seed(seed),
            last_id: 0,
        }
    }

    pub fn emit(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub fn output(&mut self, output: Output) {
        self.outputs.push(output);
    }

    /// Whether `at` has come. If not, there will be a pass when it does.
    pub fn due(&mut self, at: Instant) -> bool {
        if at > self.now {
            self.wake = self.wake.min(at);
        }
        at <= self.now
    }

    /// Unique on this host.
    pub fn id(&mut self) -> u64 {
        self.ids(1)
    }

    /// The first of so many in a row.
    pub fn ids(&mut self, count: usize) -> u64 {
        let first = self.last_id + 1;
        self.last_id += count as u64;
        first
    }

    /// Unique in the store with no round trip, so that a write of unknown fate can be repeated. JavaScript can hold it.
    pub fn random_id(&mut self) -> i64 {
        self.rng.i64(1..1 << 53)
    }

    pub fn backoff(&mut self, first: i64, failure: u32) -> i64 {
        limits::backoff_with(&mut self.rng, first, failure)
    }

    pub fn hand_back(&mut self, job: Claimed) {
        self.emit(Event::Write(Write::Outcome(job.claim, Outcome::HandBack), Waiter::Nobody));
    }
}

//! The plain data in which the engine's journal and the store exchange steps. It imports nothing from either.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use workrole_plugin::{
    __private::protocol::{Job, Json, workflow::Start},
    JobId,
};

use super::types::OwnerId;

/// The most steps that one instance or job may take, and the most bytes that they may save.
pub(crate) const STEPS: usize = 10_000;
pub(crate) const BYTES: usize = 32 << 20;

/// The `event` of an entry. An instance's ending is an entry with its last state and no step.
pub(crate) mod event {
    pub const CREATED: &str = "created";
    pub const STARTED: &str = "started";
    pub const WAITING: &str = "waiting";
    pub const RETRYING: &str = "retrying";
    pub const REMINDED: &str = "reminded";
    pub const SIGNALLED: &str = "signalled";
    pub const REJECTED: &str = "rejected";
    pub const DONE: &str = "done";
    pub const FAILED: &str = "failed";
    pub const TIMED_OUT: &str = "timed-out";
    pub const CANCELLED: &str = "cancelled";
    pub const COMPENSATING: &str = "compensating";
    pub const COMPENSATED: &str = "compensated";
    pub const COMPENSATION_FAILED: &str = "compensation-failed";
    pub const PARKED: &str = "parked";
    pub const RETRIED: &str = "retried";
    pub const RESTARTED: &str = "restarted";
    pub const FORKED: &str = "forked";

    /// Whether a step is over after this event.
    pub fn ends(event: &str) -> bool {
        [DONE, FAILED, TIMED_OUT, CANCELLED].contains(&event)
    }
}

/// What a step is. Replay must agree.
pub(crate) mod kind {
    pub const STEP: &str = "step";
    pub const SLEEP: &str = "sleep";
    /// No correction of the clock moves its time.
    pub const SLEEP_UNTIL: &str = "sleep until";
    pub const SIGNAL: &str = "signal";
    /// These two go on with the queue or the workflow.
    pub const CALL: &str = "call to ";
    pub const CHILD: &str = "child ";
    pub const ENQUEUE: &str = "enqueue";
    pub const BATCH: &str = "batch";
    pub const RACE: &str = "race";
    /// It has no entry, and is known by the names of its branches' steps.
    pub const ALL: &str = "set of branches";
    /// What `patched` has said. A no is saved only by a rehearsal.
    pub const PATCH: &str = "patch";

    /// Whether it waits for something that it has set going, and that is withdrawn if it ceases to.
    pub fn awaits_jobs(kind: &str) -> bool {
        kind == BATCH || kind.starts_with(CALL) || kind.starts_with(CHILD)
    }
}

/// What a run wants to read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Query {
    pub job: JobId,
    pub wants: JournalPart,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum JournalPart {
    /// The steps of a plain job.
    Steps,
    /// All of the instance that the job runs.
    Instance,
    /// What has changed since then.
    Since(Version),
    /// Only the messages after this number.
    Messages(i64),
}

/// How far an instance had come when it was read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Version {
    /// The id of the latest [`Save`].
    pub last_save: i64,
    /// The numbers of the latest entry, and of the latest message.
    pub entries: i64,
    pub received: i64,
}

/// Answers a [`Query`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Journal {
    pub key: String,
    pub now: i64,
    pub version: Version,
    /// The entries that replay needs, oldest first.
    pub history: Vec<Entry>,
    /// For `JournalPart::Since`, it is whole if another run has saved meanwhile.
    pub inbox: Vec<Message>,
    /// The instance is cancelled. This run only learns the compensations of the calls that are answered.
    pub is_closing: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub at: i64,
    pub event: String,
    pub step: Option<String>,
    /// A step's first entry has it.
    pub kind: Option<String>,
    /// As text, since a result of `null` is a result.
    pub data: Option<String>,
    pub error: Option<String>,
    /// When the step's timer is next due.
    pub until: Option<i64>,
    /// When a wait that reminds gives up.
    pub deadline: Option<i64>,
    /// It follows a step that a retry runs again, so the code may now come to it in another order, or never.
    pub is_loose: bool,
    /// The step is to run again, and this is how far it had come before. Only a rehearsal reads it.
    pub is_undone: bool,
    /// To be enqueued if the instance does not succeed.
    pub undo: Option<Box<Job>>,
    pub starts: Option<Box<Starts>>,
}

/// What an entry sets going. Its end comes as a message.
#[derive(Clone, Debug)]
pub(crate) enum Starts {
    Call(Job),
    Child(Start),
    /// For the step's batch, which the event `waiting` closes.
    Members {
        jobs: Vec<Job>,
        fails_fast: bool,
    },
}

impl Entry {
    pub fn new(event: &str, step: Option<&str>) -> Self {
        Self { event: event.into(), step: step.map(Into::into), ..Self::default() }
    }

    /// Such an entry is live until the code has shown, on the old run, that it has not changed.
    pub fn asks_for_rehearsal(&self) -> bool {
        [event::RETRIED, event::FORKED].contains(&self.event.as_str())
    }

    /// The jobs that it adds now.
    pub fn jobs(&self) -> &[Job] {
        match self.starts.as_deref() {
            None => &[],
            Some(Starts::Call(job) | Starts::Child(Start { job, .. })) => std::slice::from_ref(job),
            Some(Starts::Members { jobs, .. }) => jobs,
        }
    }

    pub fn bytes(&self) -> usize {
        let payloads = self.jobs().iter().chain(self.undo.as_deref()).map(|job| job.payload.get().len());
        payloads.sum::<usize>() + self.data.as_ref().map_or(0, String::len)
    }
}

/// A signal, or the answer to a call, a child or a batch.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub number: i64,
    pub at: i64,
    /// The signal's name, or the step that is answered.
    pub name: String,
    pub is_answer: bool,
    pub data: String,
    pub error: Option<String>,
}

/// What a run adds to its instance in one commit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Save {
    /// Random. A repeat is known by it.
    pub id: i64,
    /// It is a conflict unless the instance's last save is this one.
    pub after: i64,
    pub entries: Vec<Entry>,
    /// The messages that these entries used up.
    pub consumed: Vec<i64>,
    /// The steps whose calls, children and batches are given up.
    pub withdrawn: Vec<String>,
    /// Those that nobody waits for.
    pub jobs: Vec<Job>,
    pub values: Vec<PlacedValue>,
    pub watchers: Vec<Watcher>,
    pub open: Vec<Open>,
    /// The number of the latest message that the run has seen.
    pub received: i64,
    /// A step is about to run that the application saves in its own transaction.
    pub expects_steps: bool,
    /// A step has succeeded, and the job has used attempts, which it now gets back.
    pub resets_attempts: bool,
    /// See [`Entry::asks_for_rehearsal`].
    pub ends_rehearsal: bool,
}

impl Save {
    pub fn bytes(&self) -> usize {
        let payloads = self.jobs.iter().map(|job| job.payload.get().len());
        self.entries.iter().map(Entry::bytes).chain(payloads).chain(self.values.iter().map(|it| it.value.len())).sum()
    }

    pub fn is_progress(&self) -> bool {
        self.entries.iter().any(|entry| entry.event == event::DONE)
    }
}

/// What a workflow has emitted between its steps.
#[derive(Clone, Debug)]
pub(crate) struct PlacedValue {
    /// The step that its branch had last come to, and which value this is since then: `pay+2`.
    pub place: String,
    pub value: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Watcher {
    pub queue: String,
    pub to: String,
    /// How many entries of this save came before it was named, and are not its business.
    #[serde(skip)]
    pub skip: usize,
}

/// A step that has started and not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Open {
    pub step: String,
    pub kind: String,
    pub since: i64,
    pub until: Option<i64>,
    /// What a wait does at `until`, as `OnTimeout` spells it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_timeout: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<i64>,
}

/// How a run of an instance ends.
#[derive(Clone, Debug)]
pub(crate) enum Halt {
    /// Until then, or until there is a message that the run has not seen.
    Waiting(Option<i64>),
    Parked(Parked),
    Done(Option<Json>),
    Failed {
        error: String,
        /// The step whose failure the workflow has returned.
        step: Option<String>,
    },
    TimedOut(String),
    /// Goes on with this input and an empty history.
    Restart(Json),
}

/// Why a host's code cannot go on with an instance.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Parked {
    #[serde(skip)]
    pub error: String,
    #[serde(skip)]
    pub host: OwnerId,
    /// The step that the history has next, and the one that the code came to.
    pub expected: Option<String>,
    pub met: Option<String>,
}

/// What the SQL function `save_step` needs to save a step in the application's transaction.
#[derive(Serialize, Deserialize)]
pub(crate) struct StepTicket<'a> {
    pub job: JobId,
    pub token: i64,
    pub name: Cow<'a, str>,
    /// These two are JSON as text, which the function need not read.
    pub result: Cow<'a, str>,
    pub undo: Option<String>,
}

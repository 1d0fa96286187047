//! A workflow instance as it crosses between the store, which keeps it, and the plugin, which replays it.

use serde::{Deserialize, Serialize};

use super::{Job, JobOptions, Json};
use crate::limits;

/// The most steps that one instance may take, and the most bytes that they may save.
pub const STEPS: usize = 10_000;
pub const BYTES: usize = 32 << 20;
pub const FULL: &str = "the instance is at its limit of 10,000 steps or 32 MiB; have its code call `flow.restart` \
                        before that, and it goes on";
/// The kind of a step whose time no correction of the clock moves.
pub const SLEEP_UNTIL: &str = "sleep until";

/// The `event` of a history entry. An instance's ending is an entry with its last state and no step.
pub mod event {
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

    /// Whether a step is over after this event.
    pub fn ends(event: &str) -> bool {
        [DONE, FAILED, TIMED_OUT, CANCELLED].contains(&event)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Journal {
    pub key: String,
    pub now: i64,
    /// The attempts and first backoff of each step.
    pub attempts: u32,
    pub backoff: i64,
    /// The entries that replay needs, oldest first.
    pub history: Vec<Entry>,
    pub inbox: Vec<Mail>,
    /// The number of the latest mail ever sent to the instance.
    pub mails: i64,
    /// The instance is cancelled. This run only takes the answers that its calls already have, to learn their
    /// compensations, and starts nothing.
    #[serde(default)]
    pub closing: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub at: i64,
    pub event: String,
    pub step: Option<String>,
    /// What the step is, such as "step", "sleep" or "call to send-mail". Replay must agree.
    pub kind: Option<String>,
    /// As text, since a result of `null` is a result.
    pub data: Option<String>,
    pub error: Option<String>,
    /// When the step's timer is next due.
    pub until: Option<i64>,
    /// When a wait that reminds gives up.
    pub deadline: Option<i64>,
    /// To be enqueued now; its answer comes as mail.
    pub call: Option<Job>,
    /// To be enqueued if the instance does not succeed.
    pub undo: Option<Job>,
    /// To be started now; its end comes as mail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<Start>,
    /// To be added to the step's batch. With the event `waiting` that is closed, and its counts come as mail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<Vec<Job>>,
}

impl Entry {
    pub fn jobs_mut(&mut self) -> impl Iterator<Item = &mut Job> {
        let child = self.child.iter_mut().map(|child| &mut child.job);
        self.call.iter_mut().chain(&mut self.undo).chain(child).chain(self.members.iter_mut().flatten())
    }

    fn check(&self) -> limits::Check {
        let mut jobs = self.call.iter().chain(&self.undo).chain(self.members.iter().flatten());
        jobs.try_for_each(|job| job.check_tied("a step's job"))?;
        self.child.iter().try_for_each(Start::check)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub key: String,
    /// It names the workflow, and holds the input.
    pub job: Job,
    /// A child that outlives its parent.
    #[serde(default)]
    pub detached: bool,
}

impl Start {
    pub fn check(&self) -> limits::Check {
        limits::key(&self.key)?;
        match (&self.job.key, self.job.options()) {
            (None, JobOptions { group: None, expires: None, .. }) => self.job.check_tied("an instance"),
            _ => Err("an instance's job cannot have a key, a group or an expiry".into()),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signal {
    pub workflow: String,
    pub key: String,
    pub name: String,
    pub data: Json,
}

impl Signal {
    pub fn check(&self) -> limits::Check {
        limits::name(&self.workflow).and(limits::key(&self.key)).and(limits::name(&self.name))?;
        limits::json("payload", self.data.get())
    }
}

/// A signal, or the answer to a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mail {
    pub number: i64,
    pub at: i64,
    /// The signal's name, or the calling step.
    pub name: String,
    pub is_answer: bool,
    pub data: Json,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Save {
    pub entries: Vec<Entry>,
    /// The mail that these entries used up.
    pub consumed: Vec<i64>,
    pub watchers: Vec<Watcher>,
    pub open: Vec<Open>,
    /// The number of the latest mail that the run has seen.
    pub mails: i64,
    /// Set when the run ends.
    pub halt: Option<Halt>,
}

impl Save {
    /// Whether a step has succeeded, which gives the instance's job its attempts back.
    pub fn is_progress(&self) -> bool {
        self.entries.iter().any(|entry| entry.event == event::DONE)
    }
    pub fn check(&self) -> limits::Check {
        self.entries.iter().try_for_each(Entry::check)?;
        if let Some(Halt::Restart { input }) = &self.halt {
            limits::json("input", input.get())?;
        }
        self.watchers.iter().try_for_each(|watcher| limits::name(&watcher.queue))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watcher {
    pub queue: String,
    pub to: String,
    /// How many entries of this save came before it was named, and are not its business.
    #[serde(default)]
    pub skip: usize,
}

/// A step that has started and not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Open {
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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    /// Until then, or until there is mail beyond `mails`.
    Waiting {
        until: Option<i64>,
        mails: i64,
    },
    Parked {
        error: String,
    },
    /// The result is the job's.
    Done,
    Failed {
        error: String,
        /// The step whose failure the workflow has returned.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        step: Option<String>,
    },
    TimedOut {
        error: String,
    },
    /// Goes on with this input and an empty history.
    Restart {
        input: Json,
    },
}

//! Where one branch of the code stands.

use std::collections::{BTreeSet, HashMap};

use crate::{
    engine::journal::requests::{RequestKind, Wait},
    store::history::{Entry, Message},
};

pub(super) type BranchId = u32;

/// The function itself.
pub(super) const ROOT: BranchId = 0;

pub(super) struct Branch {
    pub parent: Option<Parent>,
    pub scope: String,
    /// How many of the scope's steps it has reached or passed over.
    pub cursor: usize,
    /// How often it has come to each name, which numbers the steps of a loop.
    pub counts: HashMap<String, usize>,
    /// How many outcomes were sent ahead with its last answer, and how many may be with the next.
    pub ahead: usize,
    pub window: usize,
    /// The step that it has last come to, or else its scope, and how many values it has emitted since.
    pub last_step: String,
    pub emitted: usize,
    /// Without one, it has the turn.
    pub request: Option<Request>,
    pub fork: Option<Fork>,
    /// The last thing that it did was a step whose commit is the application's.
    pub is_after_transaction: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Parent {
    pub id: BranchId,
    /// Which of its branches this is.
    pub index: usize,
}

pub(super) struct Request {
    pub ask: u64,
    pub step: String,
    pub wanted: RequestKind,
    pub stage: Stage,
    /// The success of a call that came too late to be given out, but must be compensated.
    pub late: Option<Box<Entry>>,
}

pub(super) enum Stage {
    Asked,
    /// For a message or for its timer.
    Waiting,
    /// Its code may run, or its batch take more, once this entry is committed.
    Starting(usize),
    /// The step's own code runs.
    Running,
    /// The code says whether the value fits, and how to compensate it.
    Offered {
        message: Message,
        is_late: bool,
    },
    /// The code makes the next jobs of its batch.
    Filling,
    /// For its branches.
    Joining,
    /// Its code has failed, and a later run tries again.
    Retrying,
}

pub(super) struct Fork {
    pub step: String,
    pub is_race: bool,
    /// The branches that have not ended.
    pub live: BTreeSet<BranchId>,
    pub winner: Option<usize>,
}

impl Branch {
    pub fn new(parent: Option<Parent>, scope: String) -> Self {
        Self {
            parent,
            last_step: scope.clone(),
            emitted: 0,
            scope,
            cursor: 0,
            counts: HashMap::new(),
            ahead: 0,
            window: 64,
            request: None,
            fork: None,
            is_after_transaction: false,
        }
    }

    pub fn has_turn(&self) -> bool {
        self.request.as_ref().is_none_or(|it| matches!(it.stage, Stage::Offered { .. } | Stage::Filling))
    }

    pub fn stage(&self) -> Option<&Stage> {
        self.request.as_ref().map(|request| &request.stage)
    }

    /// What it has begun and not ended.
    pub fn open_step(&self) -> Option<String> {
        match (&self.request, &self.fork) {
            (Some(request), _) => Some(request.step.clone()),
            (None, Some(fork)) => Some(fork.step.clone()),
            (None, None) => None,
        }
    }
}

impl Request {
    pub fn wait(&self) -> Option<&Wait> {
        if let RequestKind::Wait(wait) = &self.wanted { Some(wait) } else { None }
    }
}

impl Stage {
    /// Whether the code has had an answer, which it must follow up with another request.
    pub fn is_answered(&self) -> bool {
        matches!(self, Self::Running | Self::Offered { .. } | Self::Filling)
    }
}

//! One run of one instance: takes the code's requests, and decides each answer from the history, the inbox and the time.
//!
//! Only one branch has the turn at a time, from an answer to its next request. Whenever none has it, the next thing is
//! chosen in a fixed order, in which saved outcomes come before anything new. So a replay sees what the first run saw, and
//! a change of code is found before it has had any effect.

mod asking;
mod batches;
mod branch;
mod emitting;
mod exits;
mod forks;
mod matching;
mod rehearsal;
mod status;
mod steps;
mod waits;

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::{
    __private::protocol::{
        JobMeta,
        journal::{Answer, Is},
    },
    JobId,
};

use super::{
    history::{History, ROOT_SCOPE},
    inbox::Inbox,
    replies::Reply,
    unsaved::Unsaved,
};
use crate::store::history::{Entry, Halt, Journal, Save, Version, event};
use branch::{Branch, BranchId, ROOT, Request, Stage};
pub(crate) use exits::Exit;
use rehearsal::Rehearsal;

/// A smaller step back of the store's clock is not corrected in the history.
const CLOCK_SLACK: i64 = 2000;

/// What a run takes from its job and its work.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    pub job: JobId,
    pub token: i64,
    /// Of each step.
    pub attempts: u32,
    pub backoff: i64,
    pub meta: JobMeta,
    pub seed: u64,
    /// It only finds out whether the history can be replayed.
    pub is_check: bool,
}

/// When the code gets an outcome.
#[derive(Clone, Copy, PartialEq)]
enum Release {
    AtOnce,
    AfterCommit,
}

pub(crate) struct Replay {
    rules: Rules,
    rng: fastrand::Rng,
    history: History,
    inbox: Inbox,
    unsaved: Unsaved,
    /// The number of the latest entry that it has read.
    entries_read: i64,
    branches: BTreeMap<BranchId, Branch>,
    next_branch: BranchId,
    /// The steps that were running as their branches lost a race.
    strays: BTreeMap<BranchId, Request>,
    watchers: BTreeSet<(String, String)>,
    /// What `patched` has said.
    patches: BTreeMap<String, bool>,
    rehearsal: Option<Rehearsal>,
    /// The store's clock.
    now: i64,
    /// When the inbox was read. No later timer may fire, since a message that came sooner could be unseen.
    known_until: i64,
    /// See [`Journal::is_closing`].
    is_closing: bool,
    is_cancelled: bool,
    /// How it halts, once the code has seen the calls that have succeeded.
    ending: Option<Halt>,
    exit: Option<Exit>,
    replies: Vec<Reply>,
}

impl Replay {
    pub fn new(rules: Rules, journal: Journal) -> Self {
        let mut replay = Self {
            rng: fastrand::Rng::with_seed(rules.seed),
            rules,
            history: History::default(),
            inbox: Inbox::default(),
            unsaved: Unsaved::default(),
            entries_read: 0,
            branches: [(ROOT, Branch::new(None, ROOT_SCOPE.into()))].into(),
            next_branch: ROOT + 1,
            strays: BTreeMap::new(),
            watchers: BTreeSet::new(),
            patches: BTreeMap::new(),
            rehearsal: None,
            now: journal.now,
            known_until: journal.now,
            is_closing: false,
            is_cancelled: false,
            ending: None,
            exit: None,
            replies: Vec::new(),
        };
        replay.read(journal);
        replay
    }

    fn read(&mut self, journal: Journal) {
        let is_rehearsal = !journal.is_closing && journal.history.iter().any(Entry::asks_for_rehearsal);
        for entry in journal.history.iter().filter(|entry| is_rehearsal || !entry.is_undone) {
            self.history.note(entry, 0);
        }
        self.rehearsal = if is_rehearsal { Some(Rehearsal::of(&journal.history, &self.history)) } else { None };
        self.unsaved.last_save = journal.version.last_save;
        self.entries_read = journal.version.entries;
        self.is_closing = journal.is_closing;
        self.read_messages(journal);
    }

    pub fn read_messages(&mut self, journal: Journal) {
        self.inbox.add(journal.inbox, journal.version.received);
        self.known_until = journal.now;
        self.now = self.now.max(journal.now);
    }

    /// What it knows, for asking what has changed.
    pub fn version(&self) -> Version {
        Version { last_save: self.unsaved.last_save, entries: self.entries_read, received: self.inbox.seen }
    }

    /// Goes on under a new claim. `is_saved` says that its last save is known to have been committed.
    pub fn resume(&mut self, rules: Rules, journal: Journal, is_saved: bool) {
        let has_missed_runs = journal.version.last_save != self.unsaved.last_save;
        let has_restarted = journal.history.iter().any(|entry| entry.event == event::RESTARTED);
        self.unsaved.committed();
        if has_restarted || has_missed_runs && !is_saved || journal.now < self.now - CLOCK_SLACK {
            return self.exit(Exit::Again);
        }
        if has_missed_runs {
            self.inbox = Inbox::default();
        }
        self.unsaved.has_progressed = false;
        self.rules = rules;
        self.read(journal);
    }

    pub fn set_clock(&mut self, now: i64) {
        self.now = self.now.max(now);
    }

    /// Answers all that can be answered at this time.
    pub fn advance(&mut self, now: i64) {
        self.set_clock(now);
        while !self.is_over() && !self.awaits_code() && self.do_next() {}
        // A cancelled step gets its time to clean up before the function is dropped around it.
        if self.exit.is_some() || self.is_cancelled && !self.is_running_steps() {
            for id in Vec::from_iter(self.branches.keys().rev().copied()) {
                self.stop_if_waiting(id);
            }
        }
    }

    /// The run is over. The requests that are still open must not keep their threads or tasks for ever.
    pub fn abandon(&mut self) {
        self.exit(Exit::Again);
        self.advance(self.now);
    }

    /// Says whether there was anything to do.
    fn do_next(&mut self) -> bool {
        if self.rehearsal.as_ref().is_some_and(Rehearsal::is_over) {
            self.pass_rehearsal();
            return true;
        }
        if self.ending.is_some() {
            return self.halt_after_late_answers();
        }
        if self.join() || self.answer_at_once() || self.start_steps() {
            return true;
        }
        match self.next_outcome(None) {
            Some(next) if next.is_committed => self.release(next.branch),
            // A cancelled instance goes no further than its history.
            _ if self.is_closing => self.ending = Some(Halt::Waiting(None)),
            // A signal that a branch took now would be lost, if the outcome that is being committed wins a race.
            Some(_) => return self.begin_requests(),
            None => return self.begin_requests() || self.take_event(),
        }
        true
    }

    fn requests(&self) -> impl Iterator<Item = (BranchId, &Request)> {
        self.branches.iter().filter_map(|(id, branch)| Some((*id, branch.request.as_ref()?)))
    }

    fn request_mut(&mut self, id: BranchId) -> Option<&mut Request> {
        self.branches.get_mut(&id)?.request.as_mut()
    }

    fn set_stage(&mut self, id: BranchId, stage: Stage) {
        if let Some(request) = self.request_mut(id) {
            request.stage = stage;
        }
    }

    fn is_over(&self) -> bool {
        self.exit.is_some() || self.is_cancelled
    }

    /// Whether a branch has the turn.
    fn awaits_code(&self) -> bool {
        self.branches.values().any(Branch::has_turn)
    }

    pub fn take_save(&mut self, id: i64) -> Save {
        self.unsaved.take(id, self.history.open(), self.inbox.seen)
    }

    pub fn saved(&mut self) {
        self.unsaved.committed();
    }

    /// The store has refused a save, so all that followed from that is void.
    pub fn refused(&mut self, exit: Exit) {
        self.unsaved.refused();
        self.exit = Some(exit);
    }

    pub fn replies(&mut self) -> std::vec::Drain<'_, Reply> {
        self.replies.drain(..)
    }

    pub fn cancel(&mut self) {
        self.is_cancelled = true;
    }

    /// Gives the entry's number. An outcome is given out before it is saved, since a replay would come to the same.
    fn record(&mut self, entry: Entry) -> usize {
        self.record_with(entry, Release::AtOnce)
    }

    fn record_with(&mut self, entry: Entry, release: Release) -> usize {
        let entry = Entry { at: self.now, ..entry };
        if self.rehearsal.is_some() {
            self.history.note(&entry, 0);
            return 0;
        }
        let is_held = release == Release::AfterCommit || self.unsaved.is_large();
        self.history.note(&entry, if is_held { self.unsaved.recorded() + 1 } else { 0 });
        self.history.reach(entry.step.as_deref().unwrap_or_default());
        self.unsaved.add(entry)
    }

    /// Answers the branch's request for good, which gives it the turn.
    fn finish(&mut self, id: BranchId, answer: Answer) {
        if let Some(request) = self.branches.get_mut(&id).and_then(|branch| branch.request.take()) {
            self.replies.push(Reply::new(request.ask, answer));
        }
    }

    /// Answers a request that the code must follow up.
    fn prompt(&mut self, id: BranchId, answer: Answer, stage: Stage) {
        let Some(request) = self.request_mut(id) else { return };
        request.stage = stage;
        let ask = request.ask;
        self.replies.push(Reply::new(ask, answer));
    }

    fn stop_if_waiting(&mut self, id: BranchId) {
        if self.branches.get(&id).and_then(Branch::stage).is_some_and(|stage| !stage.is_answered()) {
            self.finish(id, Answer::of(Is::Stop));
        }
    }
}

//! One run of one instance: takes the code's requests, and decides each answer from the history, the inbox and the time.
//!
//! Only one branch has the turn at a time, from an answer to its next request. Whenever none has it, the next thing is
//! chosen in a fixed order, in which saved outcomes come before anything new. So a replay sees what the first run saw, and
//! a change of code is found before it has had any effect.

mod asking;
mod branches;
mod emitting;
mod matching;
mod rehearsal;
mod steps;
mod waits;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use workrole_plugin::{
    __private::protocol::{
        JobMeta,
        journal::{Answer, Is},
    },
    JobId,
};

use super::{history::History, inbox::Inbox, requests::Wanted, unsaved::Unsaved};
use crate::{
    Json,
    store::history::{Entry, Halt, Journal, Message, Parked, Save, Version, event, kind},
};
use rehearsal::Rehearsal;

/// How often messages are looked for while a step runs beside a wait.
const LOOK: i64 = 250;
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

/// Why the code is told to stop.
#[derive(Debug)]
pub(crate) enum Exit {
    Halt(Halt),
    /// The run has failed, and not the instance.
    Failed(String),
    /// Another run must take over.
    Again,
    Unavailable(String),
    Fatal(String),
}

/// The number of a request, and its answer or the rule that it breaks.
pub(crate) type Reply = (u64, Result<Answer, String>);

type BranchId = u32;

struct Branch {
    /// With this one's index among its branches.
    parent: Option<(BranchId, usize)>,
    scope: String,
    /// How many of the scope's steps it has reached or passed over.
    cursor: usize,
    /// How often it has come to each name, which numbers the steps of a loop.
    counts: HashMap<String, usize>,
    /// How many outcomes were sent ahead with its last answer, and how many may be with the next.
    ahead: usize,
    window: usize,
    /// The step that it has last come to, or else its scope, and how many values it has emitted since.
    last_step: String,
    emitted: usize,
    /// Without one, it has the turn.
    request: Option<Request>,
    fork: Option<Fork>,
    /// The last thing that it did was a step whose commit is the application's.
    is_after_transaction: bool,
}

struct Request {
    ask: u64,
    step: String,
    wanted: Wanted,
    stage: Stage,
    /// The success of a call that came too late to be given out, but must be compensated.
    late: Option<Box<Entry>>,
}

enum Stage {
    Asked,
    /// For a message or for its timer.
    Waiting,
    /// Its code may run, or its batch take more, once this entry is committed.
    Starting(usize),
    /// In these three, the request is answered and the next is awaited.
    Running,
    Offered {
        message: Message,
        is_late: bool,
    },
    Filling,
    /// For its branches.
    Joining,
    /// Its code has failed, and a later run tries again.
    Retrying,
}

struct Fork {
    step: String,
    is_race: bool,
    /// The branches that have not ended.
    live: BTreeSet<BranchId>,
    winner: Option<usize>,
}

impl Branch {
    fn new(parent: Option<(BranchId, usize)>, scope: String) -> Self {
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

    fn has_turn(&self) -> bool {
        self.request.as_ref().is_none_or(|it| matches!(it.stage, Stage::Offered { .. } | Stage::Filling))
    }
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
            branches: [(0, Branch::new(None, String::new()))].into(),
            next_branch: 1,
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
        self.rehearsal = is_rehearsal.then(|| Rehearsal::of(&journal.history, &self.history));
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
        let is_another = journal.history.iter().any(|entry| entry.event == event::RESTARTED);
        self.unsaved.committed();
        if is_another || has_missed_runs && !is_saved || journal.now < self.now - CLOCK_SLACK {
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
        while self.exit.is_none() && !self.is_cancelled && self.is_at_rest() && self.take_next() {}
        // A cancelled step gets its time to clean up before the function is dropped around it.
        if self.exit.is_some() || self.is_cancelled && !self.is_running_steps() {
            let ids = Vec::from_iter(self.branches.keys().rev().copied());
            ids.into_iter().for_each(|id| self.stop_asked(id));
        }
    }

    /// Says whether there was anything to do.
    fn take_next(&mut self) -> bool {
        if self.rehearsal.as_ref().is_some_and(Rehearsal::is_over) {
            self.pass_rehearsal();
            return true;
        }
        if self.ending.is_some() {
            return self.wind_up();
        }
        if self.join() || self.answer_at_once() || self.start_steps() {
            return true;
        }
        match self.next_outcome(None) {
            Some((id, _, true)) => self.release(id),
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

    fn is_at_rest(&self) -> bool {
        !self.branches.values().any(Branch::has_turn)
    }

    fn is_running_steps(&self) -> bool {
        self.requests().any(|(_, request)| matches!(request.stage, Stage::Running))
    }

    /// Whether anything goes on beside waiting: a step, or a commit that the code waits for.
    fn is_busy(&self) -> bool {
        let is_active = |(_, it): (_, &Request)| matches!(it.stage, Stage::Running | Stage::Starting(_));
        // The function cannot end before a stray step has, so what it has begun meanwhile must not wait for that.
        let is_held_up = !self.strays.is_empty() && !self.unsaved.is_committed(self.unsaved.urgent());
        is_held_up || self.requests().any(is_active) || self.next_outcome(None).is_some()
    }

    /// After `advance`: the run can only wait.
    pub fn is_idle(&self) -> bool {
        self.exit.is_none() && !self.is_cancelled && self.is_at_rest() && !self.is_busy()
    }

    /// For an idle run.
    pub fn waiting(&self) -> Halt {
        Halt::Waiting(self.next_timer())
    }

    /// Whether the code of an idle run could go on from where it stands, and a replay would cost more than keeping it.
    pub fn is_worth_keeping(&self) -> bool {
        const LONG: usize = 16;
        let awaits_jobs =
            |(_, it): (_, &Request)| self.history.get(&it.step).is_some_and(|it| kind::awaits_jobs(&it.kind));
        let can_go_on = self.strays.is_empty() && !self.requests().any(|(_, it)| matches!(it.stage, Stage::Retrying));
        can_go_on && !self.is_closing && (self.history.count() >= LONG || self.requests().any(awaits_jobs))
    }

    pub fn steps(&self) -> usize {
        self.history.count()
    }

    pub fn bytes(&self) -> usize {
        self.history.bytes() + self.inbox.bytes
    }

    pub fn has_progressed(&self) -> bool {
        self.unsaved.has_progressed
    }

    /// When what it has recorded should be saved, while the run goes on.
    pub fn save_due(&self) -> Option<i64> {
        let due = if self.is_busy() { self.unsaved.due() } else { self.unsaved.values_due() };
        due.filter(|_| self.exit.is_none() && self.ending.is_none())
    }

    /// When the inbox should be read again, while a step runs beside a wait.
    pub fn look_due(&self) -> Option<i64> {
        let waits = self.requests().any(|(_, request)| matches!(request.stage, Stage::Waiting));
        let looks = waits && self.exit.is_none() && !self.is_cancelled && self.is_running_steps();
        let timer = self.next_timer().filter(|timer| *timer > self.known_until);
        looks.then(|| timer.unwrap_or(i64::MAX).min(self.known_until + LOOK))
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.next.entries.is_empty()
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

    pub fn exit(&mut self, exit: Exit) {
        match exit {
            _ if self.exit.is_some() => {}
            // Whatever has stopped it, the real run will meet that too, or else it does not matter.
            Exit::Halt(_) if self.rehearsal.is_some() => self.pass_rehearsal(),
            exit => self.exit = Some(exit),
        }
    }

    pub fn take_exit(&mut self) -> Option<Exit> {
        self.exit.take()
    }

    /// The function has ended by itself. `is_retryable` is for an error that is not permanent.
    pub fn returned(&mut self, halt: Halt, is_retryable: bool) {
        let Some(root) = self.branches.get(&0).filter(|_| self.exit.is_none()) else { return };
        let open = root.open_step().filter(|_| !matches!(root.stage(), Some(Stage::Filling)));
        let left = self.history.left_behind("").cloned();
        match (halt, open, left) {
            (Halt::Done(_), Some(open), _) => {
                self.fail(format!("the function returned while {open:?} was open; await it"))
            }
            (Halt::Failed { error, .. }, ..) if is_retryable && root.is_after_transaction => {
                self.exit(Exit::Failed(error))
            }
            (Halt::Failed { error, .. }, None, Some(left)) => {
                self.park(format!("it stands at {left:?}, but the code now fails before: {error}"), Some(left), None);
            }
            (Halt::Done(_), _, Some(left)) => self.park_at(left),
            (halt, ..) => {
                self.give_up_batch(0, "its jobs could not be made".into());
                self.exit(Exit::Halt(halt));
            }
        }
    }

    fn fail(&mut self, error: String) {
        self.exit(Exit::Halt(Halt::Failed { error, step: None }));
    }

    /// For a step that is open, and that the code has gone past.
    fn park_at(&mut self, left: String) {
        self.park(format!("it stands at {left:?}, which the code no longer reaches"), Some(left), None);
    }

    fn park(&mut self, why: String, expected: Option<String>, met: Option<String>) {
        // A yes holds only for code that has gone on from it.
        if self.unsaved.next.entries.iter().all(|entry| entry.kind.as_deref() == Some(kind::PATCH)) {
            self.unsaved.next.entries.clear();
            self.unsaved.next.values.clear();
        }
        let fix = "put back code that can, or mark the change with `was` or `patched`, and it goes on";
        let error = format!("this code cannot replay the instance: {why}; {fix}");
        let error = workrole_plugin::__private::limits::storable(&error);
        self.exit(Exit::Halt(Halt::Parked(Parked { error, expected, met, host: 0 })));
    }

    /// Gives the entry's number. An outcome that `awaits_commit` is given out only once it is saved.
    fn record(&mut self, entry: Entry, awaits_commit: bool) -> usize {
        let entry = Entry { at: self.now, ..entry };
        if self.rehearsal.is_some() {
            self.history.note(&entry, 0);
            return 0;
        }
        let is_held = awaits_commit || self.unsaved.is_large();
        self.history.note(&entry, if is_held { self.unsaved.recorded() + 1 } else { 0 });
        self.history.reach(entry.step.as_deref().unwrap_or_default());
        self.unsaved.add(entry)
    }

    /// Answers the branch's request for good, which gives it the turn.
    fn finish(&mut self, id: BranchId, answer: Answer) {
        if let Some(request) = self.branches.get_mut(&id).and_then(|branch| branch.request.take()) {
            self.replies.push((request.ask, Ok(answer)));
        }
    }

    /// Answers a request that the code must follow up.
    fn prompt(&mut self, id: BranchId, answer: Answer, stage: Stage) {
        let Some(request) = self.request_mut(id) else { return };
        request.stage = stage;
        let ask = request.ask;
        self.replies.push((ask, Ok(answer)));
    }

    /// Tells the branch to stop, if it is waiting for an answer.
    fn stop_asked(&mut self, id: BranchId) {
        let stage = self.branches.get(&id).and_then(Branch::stage);
        if !matches!(stage, None | Some(Stage::Running | Stage::Offered { .. } | Stage::Filling)) {
            self.finish(id, Answer::of(Is::Stop));
        }
    }
}

impl Branch {
    fn stage(&self) -> Option<&Stage> {
        self.request.as_ref().map(|request| &request.stage)
    }

    /// What it has begun and not ended.
    fn open_step(&self) -> Option<String> {
        self.request.as_ref().map(|it| &it.step).or(self.fork.as_ref().map(|it| &it.step)).cloned()
    }
}

pub(super) fn value(json: impl ToString) -> Answer {
    Answer { value: Some(Json::stored(json.to_string()).0), ..Answer::of(Is::Value) }
}

//! What one run of an instance knows: the saved steps, and what it has added and not yet saved.

use std::{
    collections::{BTreeMap, HashMap},
    task::Waker,
    time::Instant,
};

use crate::{
    Error, limits,
    protocol::{
        Effects, Job,
        workflow::{self, Entry, Halt, Journal, Mail, Open, Save, Watcher, event},
    },
};

pub(super) const SIGNAL: &str = "signal";
pub(super) const CALL: &str = "call to ";
pub(super) const CHILD: &str = "child ";
pub(super) const BATCH: &str = "batch";
pub(super) const RACE: &str = "race";
pub(super) const ALL: &str = "set of branches";

pub(super) struct Book {
    steps: HashMap<String, Saved>,
    /// How often each name was reached in this run, which numbers the steps of a loop.
    reached: HashMap<String, usize>,
    bytes: usize,
    pub inbox: Vec<Mail>,
    pub mails: i64,
    pub closing: bool,
    /// The store's clock, and when it was read.
    clock: (i64, Instant),
    /// The branch being polled, as a prefix for its steps.
    pub scope: String,
    /// The waits that cannot go on, each with the time from which it can.
    pub blocked: BTreeMap<String, Option<i64>>,
    /// Waits go on up to this time. It moves from one event to the next, so that the earlier of two wins a race
    /// even when both happened while no host was running.
    pub horizon: i64,
    /// The steps whose code is running, or about to once their start is saved.
    pub running: usize,
    /// The step whose code is being polled.
    pub inside: Option<String>,
    pub unsaved: Save,
    pub jobs: Vec<Job>,
    /// Counts the commits of this run.
    pub commits: u64,
    pub must_commit: bool,
    /// Ends the run, and is no outcome of the step that gave it.
    pub fatal: Option<Error>,
    pub wakers: Vec<Waker>,
}

/// All that the history says of one step.
#[derive(Clone, Default)]
pub(super) struct Saved {
    pub kind: String,
    pub since: i64,
    pub until: Option<i64>,
    pub deadline: Option<i64>,
    /// From the code, once this run has reached the wait.
    on_timeout: Option<crate::OnTimeout>,
    pub failures: u32,
    /// How many jobs its batch has been given, and whether those were all.
    pub members: usize,
    pub is_closed: bool,
    pub end: Option<Entry>,
    reached: bool,
}

impl Book {
    pub fn new(journal: Journal) -> Self {
        let mut book = Self {
            steps: HashMap::new(),
            reached: HashMap::new(),
            bytes: 0,
            inbox: journal.inbox,
            mails: journal.mails,
            closing: journal.closing,
            clock: (journal.now, Instant::now()),
            scope: String::new(),
            blocked: BTreeMap::new(),
            horizon: i64::MIN,
            running: 0,
            inside: None,
            unsaved: Save::default(),
            jobs: Vec::new(),
            commits: 0,
            must_commit: false,
            fatal: None,
            wakers: Vec::new(),
        };
        journal.history.iter().for_each(|entry| book.note(entry));
        book
    }

    pub fn refresh(&mut self, journal: Journal) {
        self.inbox.extend(journal.inbox.into_iter().filter(|mail| mail.number > self.mails));
        (self.mails, self.clock) = (journal.mails, (journal.now, Instant::now()));
    }

    pub fn now(&self) -> i64 {
        self.clock.0 + self.clock.1.elapsed().as_millis() as i64
    }

    /// When the inbox was read. No timer after it may fire, since mail that came sooner could be unseen.
    pub fn known_until(&self) -> i64 {
        self.clock.0
    }

    /// Names the step that the code has reached, or halts the run and returns `None`.
    pub fn reach(&mut self, name: &str, kind: &str) -> Option<String> {
        if let Err(rule) = limits::name(name) {
            return self.halt(Halt::Failed { error: format!("the step {rule}"), step: None });
        }
        if let Some(outer) = &self.inside {
            let error = format!("{name:?} is inside the step {outer:?}, where replay would not find it; move it out");
            return self.halt(Halt::Failed { error, step: None });
        }
        let mut step = format!("{}{name}", self.scope);
        let count = self.reached.entry(step.clone()).or_default();
        *count += 1;
        if *count > 1 {
            step = format!("{step}#{count}");
        }
        let full = self.steps.len() >= workflow::STEPS || self.bytes > workflow::BYTES;
        match self.steps.get_mut(&step) {
            Some(saved) if saved.kind != kind => {
                let was = saved.kind.clone();
                return self.park(format!("{step:?} was saved as {was:?}, but the code now makes it {kind:?}"));
            }
            Some(saved) => saved.reached = true,
            None if full => return self.halt(Halt::Parked { error: workflow::FULL.into() }),
            None if kind == SIGNAL => {
                let left = self.left_behind().filter(|other| !side_by_side(&step, other)).min().cloned();
                if let Some(left) = left {
                    return self.park(format!("it stands at {left:?}, but the code now waits for {step:?} instead"));
                }
            }
            None => {}
        }
        Some(step)
    }

    /// Whether a cancelled instance stops here. It passes what is over, and what may hold an answered call.
    pub fn closed_at(&self, step: &str, kind: &str) -> bool {
        let is_answered = kind.starts_with(CALL) || kind.starts_with(CHILD);
        let passes = |saved: &Saved| saved.end.is_some() || kind == RACE || is_answered;
        self.closing && kind != ALL && !self.steps.get(step).is_some_and(passes)
    }

    /// The open steps that this run has not come to.
    pub fn left_behind(&self) -> impl Iterator<Item = &String> {
        self.steps.iter().filter(|(_, saved)| !saved.reached && saved.end.is_none()).map(|(step, _)| step)
    }

    pub fn saved(&self, step: &str) -> Option<Saved> {
        self.steps.get(step).cloned()
    }

    pub fn record(&mut self, step: &str, event: &str, entry: Entry) {
        let error = entry.error.as_deref().map(limits::storable);
        let entry = Entry { at: self.now(), step: Some(step.into()), event: event.into(), error, ..entry };
        self.note(&entry);
        self.steps.entry(step.into()).or_default().reached = true;
        self.unsaved.entries.push(entry);
        self.must_commit = true;
    }

    fn note(&mut self, entry: &Entry) {
        let Some(step) = &entry.step else { return };
        let saved = self.steps.entry(step.clone()).or_insert_with(|| Saved { since: entry.at, ..Saved::default() });
        if let Some(kind) = &entry.kind {
            (saved.kind, saved.deadline) = (kind.clone(), entry.deadline);
        }
        if entry.event != event::REJECTED {
            saved.until = entry.until;
        }
        if saved.kind == BATCH && entry.kind.is_some() {
            saved.members = entry.data.iter().flat_map(|count| count.parse()).next().unwrap_or(saved.members);
            saved.is_closed = entry.event == event::WAITING;
        }
        saved.failures += u32::from(entry.event == event::RETRYING && entry.error.is_some());
        if event::ends(&entry.event) {
            self.bytes += entry.data.as_ref().map_or(0, String::len);
            saved.end = Some(entry.clone());
        }
    }

    /// Ends the open steps whose names start so. The store withdraws their calls in the same commit.
    pub fn cancel_under(&mut self, prefix: &str) {
        for open in self.open().into_iter().filter(|open| open.step.starts_with(prefix)) {
            self.record(&open.step, event::CANCELLED, Entry::default());
        }
    }

    pub fn note_policy(&mut self, step: &str, policy: Option<crate::OnTimeout>) {
        self.steps.get_mut(step).into_iter().for_each(|saved| saved.on_timeout = policy);
    }

    fn open(&self) -> Vec<Open> {
        let open = self.steps.iter().filter(|(_, saved)| saved.end.is_none());
        let describe = |(step, saved): (&String, &Saved)| Open {
            step: step.clone(),
            kind: saved.kind.clone(),
            since: saved.since,
            until: saved.until.into_iter().chain(saved.deadline).min(),
            on_timeout: saved.on_timeout.map(|policy| format!("{policy:?}").to_lowercase()),
            deadline: saved.deadline,
        };
        let mut open: Vec<_> = open.map(describe).collect();
        open.sort_by(|a, b| (a.since, &a.step).cmp(&(b.since, &b.step)));
        open
    }

    pub fn halt<T>(&mut self, halt: Halt) -> Option<T> {
        self.unsaved.halt.get_or_insert(halt);
        None
    }

    pub fn park<T>(&mut self, why: String) -> Option<T> {
        let error = format!("this code cannot replay the instance: {why}; put back code that can, and it goes on");
        self.halt(Halt::Parked { error: limits::storable(&error) })
    }

    /// Everything unsaved, for one commit.
    pub fn take(&mut self) -> Effects {
        let watchers = self.unsaved.watchers.iter().map(|watcher| Watcher { skip: 0, ..watcher.clone() }).collect();
        let next = Save { watchers, ..Save::default() };
        let save = Save { open: self.open(), mails: self.mails, ..std::mem::replace(&mut self.unsaved, next) };
        self.must_commit = false;
        Effects { jobs: std::mem::take(&mut self.jobs), workflow: Some(save), ..Effects::default() }
    }
}

/// Whether two steps stand in different branches of one set. A path is a name, a branch's index, a name, and so on.
fn side_by_side(one: &str, other: &str) -> bool {
    one.split('/').zip(other.split('/')).position(|(one, other)| one != other).is_some_and(|fork| fork % 2 == 1)
}

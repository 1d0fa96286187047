//! What an instance has done, step by step and branch by branch.
//!
//! A step's whole name is a path of names and branches' indexes, like `race/1/ask#2`. All before its own name is its
//! scope, and each scope has its steps in the order in which the code came to them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
};

use crate::store::history::{BYTES, Entry, Open, STEPS, event, kind};

/// Before the name of a patch, which makes it a step's.
pub(super) const PATCHED: &str = "patched:";

/// The scope of the function itself, under which all others are.
pub(super) const ROOT_SCOPE: &str = "";

#[derive(Default)]
pub(super) struct History {
    steps: HashMap<String, Step>,
    /// The steps of each scope that have a place in it.
    scopes: HashMap<String, Vec<String>>,
    open: BTreeSet<String>,
    /// Those of the open steps that this run has not come to.
    unreached: BTreeSet<String>,
    /// What `patched` has said.
    patches: BTreeMap<String, bool>,
    /// Of the steps that have entries, and of their results.
    count: usize,
    bytes: usize,
    /// How many steps have ended.
    ends: usize,
}

/// All that the history says of one step.
#[derive(Default)]
pub(super) struct Step {
    pub kind: String,
    since: i64,
    pub until: Option<i64>,
    pub deadline: Option<i64>,
    /// From the code, once this run has reached the wait.
    pub on_timeout: Option<&'static str>,
    pub failures: u32,
    /// How many jobs its batch has been given, and whether those were all.
    pub members: usize,
    pub is_closed: bool,
    pub end: Option<End>,
    /// In its scope. A loose step has none, and may be met at any time or never.
    pub place: Option<usize>,
}

pub(super) struct End {
    /// Outcomes are given out in this order, in every run.
    pub order: usize,
    pub event: String,
    pub data: Option<String>,
    pub error: Option<String>,
    /// It is given out only once so many of this run's entries are committed.
    pub needs_committed: usize,
}

/// A step's scope, and the rest of its name.
pub(super) fn split(step: &str) -> (&str, &str) {
    match step.rfind('/') {
        Some(slash) => step.split_at(slash + 1),
        None => (ROOT_SCOPE, step),
    }
}

/// The name that the code has given a step, and how often it had come to that name.
pub(super) fn name_and_number(step: &str) -> (&str, usize) {
    let name = split(step).1;
    match name.split_once('#') {
        Some((name, number)) => (name, number.parse().unwrap_or(0)),
        None => (name, 1),
    }
}

fn under<'a>(steps: &'a BTreeSet<String>, scope: &str) -> impl Iterator<Item = &'a String> {
    let later = steps.range::<str, _>((Bound::Included(scope), Bound::Unbounded));
    later.take_while(move |step| step.starts_with(scope))
}

impl Step {
    pub fn next_timer(&self) -> Option<i64> {
        [self.until, self.deadline].into_iter().flatten().min()
    }
}

impl History {
    pub fn get(&self, step: &str) -> Option<&Step> {
        self.steps.get(step)
    }

    pub fn get_mut(&mut self, step: &str) -> Option<&mut Step> {
        self.steps.get_mut(step)
    }

    pub fn end(&self, step: &str) -> Option<&End> {
        self.steps.get(step)?.end.as_ref()
    }

    pub fn scope(&self, scope: &str) -> &[String] {
        self.scopes.get(scope).map_or(&[], Vec::as_slice)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn has_room_for(&self, steps: usize) -> bool {
        steps == 0 || self.count + steps <= STEPS && self.bytes <= BYTES
    }

    pub fn patch(&self, name: &str) -> Option<bool> {
        self.patches.get(name).copied()
    }

    /// An open step in the scope, or in its branches, that the code has not come to.
    pub fn first_unreached(&self, scope: &str) -> Option<&String> {
        under(&self.unreached, scope).next()
    }

    pub fn reach(&mut self, step: &str) {
        self.unreached.remove(step);
    }

    /// The step has run, and whether it is saved is up to the application's transaction.
    pub fn leave(&mut self, step: &str) {
        self.open.remove(step);
    }

    pub fn open_under(&self, scope: &str) -> Vec<String> {
        under(&self.open, scope).cloned().collect()
    }

    pub fn open(&self) -> Vec<Open> {
        let describe = |name: &String| {
            let step = &self.steps[name];
            Open {
                step: name.clone(),
                kind: step.kind.clone(),
                since: step.since,
                until: step.next_timer(),
                on_timeout: step.on_timeout.map(Into::into),
                deadline: step.deadline,
            }
        };
        let mut open = Vec::from_iter(self.open.iter().map(describe));
        open.sort_by_key(|step| step.since);
        open
    }

    /// Taking an entry a second time changes nothing, unless it is a failure that is retried. See [`End::needs_committed`].
    pub fn note(&mut self, entry: &Entry, needs_committed: usize) {
        let Some(name) = &entry.step else { return };
        let is_new = self.steps.get(name).is_none_or(|step| step.kind == kind::ALL);
        // Only a rehearsal saves that `patched` has said no, and so the entry is not in its place.
        let is_unpatched = entry.kind.as_deref() == Some(kind::PATCH) && entry.data.as_deref() == Some("false");
        if is_new {
            self.add(name, entry.is_loose || is_unpatched);
            self.count += 1;
        }
        if is_new && !entry.is_undone {
            self.open.insert(name.clone());
            self.unreached.insert(name.clone());
        }
        let Some(step) = self.steps.get_mut(name).filter(|step| step.end.is_none()) else { return };
        if is_new {
            step.since = entry.at;
            step.kind = entry.kind.as_deref().unwrap_or(kind::STEP).into();
            step.deadline = entry.deadline;
        }
        if entry.event != event::REJECTED {
            step.until = entry.until;
        }
        if step.kind == kind::BATCH && !event::ends(&entry.event) {
            if let Some(Ok(members)) = entry.data.as_deref().map(str::parse) {
                step.members = members;
            }
            step.is_closed = entry.event == event::WAITING;
        }
        if entry.event == event::RETRYING && entry.error.is_some() {
            step.failures += 1;
        }
        if step.kind == kind::PATCH
            && let Some(patch) = split(name).1.strip_prefix(PATCHED)
        {
            self.patches.insert(patch.into(), !is_unpatched);
        }
        if event::ends(&entry.event) {
            self.ends += 1;
            self.bytes += entry.data.as_ref().map_or(0, String::len);
            step.end = Some(End {
                order: self.ends,
                event: entry.event.clone(),
                data: entry.data.clone(),
                error: entry.error.clone(),
                needs_committed,
            });
            self.open.remove(name);
            self.unreached.remove(name);
        }
    }

    /// Gives a step its place, as a set of branches until an entry says otherwise, and likewise the sets that it is in.
    pub fn add(&mut self, name: &str, is_loose: bool) {
        if self.steps.contains_key(name) {
            return;
        }
        let scope = split(name).0;
        if let Some(set) = split(scope.trim_end_matches('/')).0.strip_suffix('/') {
            self.add(set, is_loose);
        }
        // In format 2, a step that new code had put before the place where the instance waited was recorded after that.
        let waits = |last: &String| {
            let step = &self.steps[last];
            self.open.contains(last) && (step.kind != kind::STEP || step.until.is_some())
        };
        let mut place = None;
        if !is_loose && !self.scope(scope).last().is_some_and(waits) {
            let steps = self.scopes.entry(scope.into()).or_default();
            place = Some(steps.len());
            steps.push(name.into());
        }
        self.steps.insert(name.into(), Step { kind: kind::ALL.into(), place, ..Step::default() });
    }
}

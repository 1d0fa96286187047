//! The first run after a retry or a fork, which replays the old run and has no effect.
//!
//! A step that runs again may end otherwise, and the code then rightly take another way. So in the real run, a renamed step
//! cannot be told from a new one. With the old outcomes it can: the code must come to each step that is kept before it asks
//! for one that the old run did not.

use std::collections::HashMap;

use super::{BranchId, Exit, Replay};
use crate::{
    engine::journal::history::{History, PATCHED, split},
    store::history::{Entry, Halt, Save, event, kind},
};

pub(super) struct Rehearsal {
    /// The finished steps that the code has not come to, each with its place in the old run.
    kept: HashMap<String, usize>,
    undone: HashMap<String, usize>,
}

impl Rehearsal {
    /// `history` has noted the entries.
    pub fn of(entries: &[Entry], history: &History) -> Self {
        let mut kept = HashMap::new();
        let mut undone = HashMap::new();
        for (place, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.is_loose) {
            let Some(step) = &entry.step else { continue };
            let has_run = history.end(step).is_some_and(|end| end.event != event::CANCELLED);
            if entry.is_undone {
                undone.entry(step.clone()).or_insert(place);
            } else if has_run && entry.kind.as_deref() != Some(kind::PATCH) {
                kept.entry(step.clone()).or_insert(place);
            }
        }
        Self { kept, undone }
    }

    pub fn reach(&mut self, step: &str) {
        self.kept.remove(step);
        self.undone.remove(step);
    }

    pub fn is_over(&self) -> bool {
        self.kept.is_empty()
    }

    /// The step that the old run had in the place of this one.
    fn expected(&self, met: &str) -> Option<&String> {
        let steps = self.kept.iter().chain(&self.undone);
        steps.min_by_key(|(step, place)| (split(step).0 != split(met).0, **place)).map(|(step, _)| step)
    }
}

impl Replay {
    /// All old outcomes are given out, and a step that is kept has not been reached.
    pub(super) fn judge_rehearsal(&mut self, asked: &[BranchId]) {
        let mut steps = asked.iter().filter_map(|id| self.branches[id].open_step());
        let Some(met) = steps.find(|step| self.history.get(step).is_none()) else { return self.pass_rehearsal() };
        let Some(expected) = self.rehearsal.as_ref().and_then(|it| it.expected(&met)).cloned() else {
            return self.pass_rehearsal();
        };
        self.rehearsal = None;
        self.unsaved.next = Save::default();
        self.park_mismatch(expected, met);
    }

    /// The real run could not tell that the instance had passed a patch, so each no is saved for it.
    pub(super) fn pass_rehearsal(&mut self) {
        self.rehearsal = None;
        self.unsaved.next = Save { ends_rehearsal: true, ..Save::default() };
        for (name, _) in self.patches.iter().filter(|(name, said)| !**said && self.history.patch(name).is_none()) {
            let entry = Entry::new(event::DONE, Some(&format!("{PATCHED}{name}")));
            self.unsaved.add(Entry { kind: Some(kind::PATCH.into()), data: Some("false".into()), ..entry });
        }
        // A time in the past, so that the real run follows at once.
        self.exit(Exit::Halt(Halt::Waiting(Some(0))));
    }
}

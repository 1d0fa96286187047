//! The holds that this host's runs have asked for, from that moment until the store's answers show them.
//!
//! After that the store alone decides, so that an operator can lift a hold.

use std::collections::BTreeMap;

use crate::{engine::types::WorkId, store::types::Claimed};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Scope {
    work: WorkId,
    /// `None` for the whole work.
    group: Option<String>,
}

#[derive(Default)]
struct Unconfirmed {
    /// How many of its writes are on their way.
    writes: usize,
    /// The fetch under way was sent after the last of them, so its answer will show the hold.
    is_in_fetch: bool,
}

#[derive(Default)]
pub(super) struct NewHolds(BTreeMap<Scope, Unconfirmed>);

impl NewHolds {
    pub fn add(&mut self, work: WorkId, group: Option<String>) {
        let hold = self.0.entry(Scope { work, group }).or_default();
        hold.writes += 1;
        hold.is_in_fetch = false;
    }

    pub fn written(&mut self, work: WorkId, group: Option<String>) {
        if let Some(hold) = self.0.get_mut(&Scope { work, group }) {
            hold.writes -= 1;
        }
    }

    pub fn fetch_sent(&mut self) {
        for hold in self.0.values_mut() {
            hold.is_in_fetch = hold.writes == 0;
        }
    }

    pub fn fetch_answered(&mut self) {
        self.0.retain(|_, hold| !hold.is_in_fetch);
    }

    /// Those that are held as a whole.
    pub fn works(&self) -> impl Iterator<Item = WorkId> {
        self.0.keys().filter(|scope| scope.group.is_none()).map(|scope| scope.work)
    }

    pub fn has_group_of(&self, work: WorkId, job: &Claimed) -> bool {
        if self.0.is_empty() || job.claim.group.is_none() {
            return false;
        }
        self.0.contains_key(&Scope { work, group: job.claim.group.clone() })
    }
}

/// A job that runs again after a crash or a split keeps its claim, so no new claim shows whether its group has been held
/// since. Its work's suspects wait until a fetch has asked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum GroupCheck {
    Needed,
    Sent,
    Done,
}

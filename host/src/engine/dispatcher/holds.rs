//! The holds that this host's runs have asked for, from that moment until the store's answers show them.
//!
//! After that the store alone decides, so that an operator can lift a hold.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{
    engine::types::{Cx, WorkId},
    store::types::{Claimed, NewHold},
};

/// A work, and its group or the empty name for all of it.
type Scope = (WorkId, String);

#[derive(Default)]
struct Unseen {
    /// How many of its writes are on their way.
    writing: usize,
    /// The fetch under way was sent after the last of them.
    is_asked: bool,
}

#[derive(Default)]
pub(super) struct NewHolds(BTreeMap<Scope, Unseen>);

impl NewHolds {
    pub fn add(&mut self, work: WorkId, group: Option<String>) {
        let hold = self.0.entry((work, group.unwrap_or_default())).or_default();
        *hold = Unseen { writing: hold.writing + 1, is_asked: false };
    }

    pub fn written(&mut self, work: WorkId, group: Option<String>) {
        if let Some(hold) = self.0.get_mut(&(work, group.unwrap_or_default())) {
            hold.writing -= 1;
        }
    }

    pub fn fetch_sent(&mut self) {
        for hold in self.0.values_mut() {
            hold.is_asked = hold.writing == 0;
        }
    }

    pub fn fetch_answered(&mut self) {
        self.0.retain(|_, hold| !hold.is_asked);
    }

    /// Those that are held as a whole.
    pub fn works(&self) -> impl Iterator<Item = WorkId> {
        self.0.keys().filter(|(_, group)| group.is_empty()).map(|(work, _)| *work)
    }

    pub fn has_group(&self, work: WorkId, group: Option<&str>) -> bool {
        !self.0.is_empty() && group.is_some_and(|group| self.0.contains_key(&(work, group.into())))
    }
}

/// When this host last asked for each hold that is in force, and when that ends.
#[derive(Default)]
pub(super) struct AskedHolds {
    holds: BTreeMap<Scope, (Instant, Instant)>,
    /// Those that have ended are dropped at this size, so that a hold costs the same however many there are.
    prune_at: usize,
}

impl AskedHolds {
    pub fn add(&mut self, now: Instant, work: WorkId, hold: &NewHold) {
        if self.holds.len() >= self.prune_at {
            self.holds.retain(|_, (_, end)| *end > now);
            self.prune_at = 2 * self.holds.len();
        }
        let end = now + Duration::from_millis(hold.delay.max(0) as u64);
        let known = self.holds.entry((work, hold.group.clone().unwrap_or_default())).or_insert((now, end));
        *known = (now, end.max(known.1));
    }

    /// Of the jobs that would run again after a crash or a split, hands back those that were held during that run.
    /// An earlier hold does not count: it has been lifted, and a job that crashes must not come back unsuspected.
    pub fn without_held(&self, cx: &mut Cx, work: WorkId, took: Duration, mut jobs: Vec<Claimed>) -> Vec<Claimed> {
        let now = cx.now;
        let is_held = |group: &str| {
            self.holds.get(&(work, group.into())).is_some_and(|(asked, end)| now - *asked <= took && now < *end)
        };
        jobs.extract_if(.., |job| is_held("") || job.claim.group.as_deref().is_some_and(is_held))
            .for_each(|job| cx.hand_back(job));
        jobs
    }
}

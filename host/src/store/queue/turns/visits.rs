//! The groups that one claim looks at, and what each has given.

use std::{cmp::Reverse, collections::HashMap};

use crate::{
    Result,
    store::{
        queue::{Tx, claims::TakenJob, permits},
        rules::groups::{self, GroupRules, GroupState},
    },
};

/// One group of a page.
pub(super) struct Visit<'a> {
    pub group: &'a str,
    pub state: GroupState,
    /// How many jobs it is to give, and how many it has.
    pub share: usize,
    pub served: usize,
}

impl Visit<'_> {
    /// Whether it may have more to give at once.
    pub fn may_give_more(&self) -> bool {
        self.state.room().free() > self.served
    }

    /// Whether it was to give a job, and has not.
    pub fn gave_nothing(&self) -> bool {
        self.share > 0 && self.served == 0
    }
}

/// Reads how the groups stand. It needs the queue's lock.
pub(super) fn visit<'a>(tx: &mut Tx, queue: &str, rules: GroupRules, names: &[&'a str]) -> Result<Vec<Visit<'a>>> {
    let mut visits = Vec::with_capacity(names.len());
    for (group, state) in names.iter().zip(groups::states(tx, queue, rules, names)?) {
        if let Some(rate) = state.limits.rate.filter(|_| state.rate_needs_merge) {
            permits::merge(tx, queue, group, rate)?;
        }
        visits.push(Visit { group, state, share: 0, served: 0 });
    }
    Ok(visits)
}

/// Counts the jobs as served, and orders those of one priority so that each group gives one before any gives its next.
pub(super) fn interleave(found: Vec<TakenJob>, visits: &mut [Visit]) -> impl Iterator<Item = TakenJob> + use<> {
    let places: HashMap<&str, usize> = visits.iter().enumerate().map(|(place, visit)| (visit.group, place)).collect();
    let mut ordered = Vec::with_capacity(found.len());
    for it in found {
        let place = places[it.group()];
        ordered.push(((Reverse(it.job.priority), visits[place].served, place), it));
        visits[place].served += 1;
    }
    ordered.sort_unstable_by_key(|(order, _)| *order);
    ordered.into_iter().map(|(_, it)| it)
}

pub(super) fn spend(tx: &mut Tx, queue: &str, visits: &[Visit]) -> Result<()> {
    let rated = visits.iter().filter_map(|visit| {
        let rate = visit.state.limits.rate?;
        Some(permits::Spending { group: visit.group, rate, starts: visit.served })
    });
    permits::spend(tx, queue, rated)
}

//! The runs that want to read their journals. They share one request to the store at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque, btree_map::Entry};

use workrole_plugin::{__private::protocol::RunId, JobId};

use crate::store::history::{JournalPart, Query};

/// Of one request to the store.
const MOST_QUERIES: usize = 1000;

#[derive(Default)]
pub(super) struct Reads {
    waiting: VecDeque<RunId>,
    in_flight: Vec<RunId>,
    /// So many of `waiting` go one by one, since one of them has made a request fail.
    one_by_one: usize,
    /// How many saves of each job are under way. A new run of it must not read before they have ended.
    saves: BTreeMap<JobId, usize>,
}

impl Reads {
    pub fn add(&mut self, run: RunId) {
        self.waiting.push_back(run);
    }

    pub fn save_began(&mut self, job: JobId) {
        *self.saves.entry(job).or_default() += 1;
    }

    pub fn save_ended(&mut self, job: JobId) {
        if let Entry::Occupied(mut saves) = self.saves.entry(job) {
            *saves.get_mut() -= 1;
            if *saves.get() == 0 {
                saves.remove();
            }
        }
    }

    /// The queries of the next request, if one can be sent. `query_of` gives none for a run that has ended.
    pub fn next_request(&mut self, query_of: impl Fn(RunId) -> Option<Query>) -> Vec<Query> {
        let mut queries = Vec::new();
        if !self.in_flight.is_empty() || self.waiting.is_empty() {
            return queries;
        }
        let most = if self.one_by_one > 0 { 1 } else { MOST_QUERIES };
        self.one_by_one = self.one_by_one.saturating_sub(1);
        let mut jobs = BTreeSet::new();
        let mut later = Vec::new();
        while queries.len() < most
            && let Some(run) = self.waiting.pop_front()
        {
            let Some(query) = query_of(run) else { continue };
            let would_miss_a_save =
                self.saves.contains_key(&query.job) && !matches!(query.wants, JournalPart::Messages(_));
            if would_miss_a_save || !jobs.insert(query.job) {
                later.push(run);
                continue;
            }
            self.in_flight.push(run);
            queries.push(query);
        }
        self.waiting.extend(later);
        queries
    }

    /// The runs of the request that is now answered, in the order of its queries.
    pub fn take_in_flight(&mut self) -> Vec<RunId> {
        std::mem::take(&mut self.in_flight)
    }

    pub fn retry_one_by_one(&mut self, runs: Vec<RunId>) {
        self.one_by_one = runs.len();
        for run in runs.into_iter().rev() {
            self.waiting.push_front(run);
        }
    }
}

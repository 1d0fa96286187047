//! Which processes have run the code of more than one job, so that what befalls them proves nothing against any.
//!
//! A run that has ended still counts: a timer, a thread or a leak that it has left can crash or stall the process later.

use std::collections::BTreeMap;

use crate::engine::types::{Cohort, EngineContext, ProcessId};

/// The suspects of one process are split into this many cohorts. So the guilty one of 500 is alone after three more
/// crashes, and the others run again 1.15 times on average.
const COHORTS: usize = 8;

#[derive(Default)]
pub(super) struct Sharing(BTreeMap<ProcessId, Process>);

#[derive(Default)]
struct Process {
    runs: u64,
    suspects: usize,
    cohorts: [Option<Cohort>; COHORTS],
}

impl Sharing {
    pub fn enter(&mut self, process: ProcessId) {
        self.0.entry(process).or_default().runs += 1;
    }

    pub fn is_shared(&self, process: ProcessId) -> bool {
        self.0.get(&process).is_some_and(|process| process.runs > 1)
    }

    /// Where the next suspect from this process runs again.
    pub fn next_cohort(&mut self, cx: &mut EngineContext, process: ProcessId) -> Cohort {
        let process = self.0.entry(process).or_default();
        process.suspects += 1;
        *process.cohorts[process.suspects % COHORTS].get_or_insert_with(|| cx.id())
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.0.remove(&process);
    }
}

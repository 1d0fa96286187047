//! The processes that plugins run in.
//!
//! A replaced library and an ignored timeout use one mechanism: the process is retired, so that new runs go to a
//! fresh one, and it ends when its runs have.

use std::{collections::BTreeMap, time::Instant};

use crate::engine::types::{Cohort, EngineContext, LibraryId, Output, ProcessId};

pub(super) struct Process {
    pub library: LibraryId,
    pub started: Instant,
    pub killed: bool,
    runs: usize,
    /// While it takes more of these suspects.
    pub cohort: Option<Cohort>,
    retired: bool,
    pub started_runs: u64,
    pub memory: Option<u64>,
    /// Of `max_jobs` or `max_memory`. It takes no more jobs.
    pub is_past_limit: bool,
}

impl Process {
    /// Whether it is one of those that its library's jobs are spread over.
    pub fn serves(&self) -> bool {
        self.cohort.is_none() && !self.retired && !self.killed
    }
}

#[derive(Default)]
pub(super) struct Processes(BTreeMap<ProcessId, Process>);

impl Processes {
    pub fn add(&mut self, id: ProcessId, library: LibraryId, cohort: Option<Cohort>, now: Instant) {
        self.0.insert(
            id,
            Process {
                library,
                started: now,
                killed: false,
                runs: 0,
                cohort,
                retired: false,
                started_runs: 0,
                memory: None,
                is_past_limit: false,
            },
        );
    }

    pub fn iter(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        self.0.iter().map(|(id, process)| (*id, process))
    }

    pub fn get_mut(&mut self, id: ProcessId) -> Option<&mut Process> {
        self.0.get_mut(&id)
    }

    pub fn is_past_limit(&self, id: ProcessId) -> bool {
        self.0.get(&id).is_some_and(|process| process.is_past_limit)
    }

    pub fn spawn(&mut self, cx: &mut EngineContext, library: LibraryId, cohort: Option<Cohort>) -> ProcessId {
        let id = cx.id();
        self.add(id, library, cohort, cx.now);
        cx.output(Output::Spawn(id, library));
        id
    }

    pub fn of_cohort(&mut self, cx: &mut EngineContext, library: LibraryId, cohort: Cohort) -> ProcessId {
        let open = self.of_library(library).find(|(_, process)| process.cohort == Some(cohort) && !process.retired);
        match open.map(|(id, _)| id) {
            Some(id) => id,
            None => self.spawn(cx, library, Some(cohort)),
        }
    }

    pub fn of_library(&self, library: LibraryId) -> impl Iterator<Item = (ProcessId, &Process)> {
        self.iter().filter(move |(_, process)| process.library == library)
    }

    /// Of those that the library's jobs are spread over.
    pub fn spawn_up_to(&mut self, cx: &mut EngineContext, library: LibraryId, count: usize) {
        let serving = self.of_library(library).filter(|(_, process)| process.serves()).count();
        for _ in serving..count {
            self.spawn(cx, library, None);
        }
    }

    /// Of those that the library's jobs are spread over, unless `preferred` is one.
    pub fn least_busy(&self, library: LibraryId, first: ProcessId, preferred: Option<ProcessId>) -> ProcessId {
        let serving = self.of_library(library).filter(|(_, process)| process.serves());
        let best = serving
            .min_by_key(|(id, process)| (process.is_past_limit, Some(*id) != preferred, process.runs, *id != first));
        best.map_or(first, |(id, _)| id)
    }

    pub fn retire_all(&mut self, cx: &mut EngineContext, library: LibraryId) {
        for id in Vec::from_iter(self.of_library(library).map(|(id, _)| id)) {
            self.retire(cx, id);
        }
    }

    pub fn enter(&mut self, id: ProcessId) {
        if let Some(process) = self.0.get_mut(&id) {
            process.runs += 1;
        }
    }

    pub fn leave(&mut self, cx: &mut EngineContext, id: ProcessId) {
        if let Some(process) = self.0.get_mut(&id) {
            process.runs -= 1;
        }
        self.close_if_unneeded(cx, id);
    }

    /// Says whether that is news.
    pub fn retire(&mut self, cx: &mut EngineContext, id: ProcessId) -> bool {
        let Some(process) = self.0.get_mut(&id) else { return false };
        let is_news = !process.retired;
        process.retired = true;
        self.close_if_unneeded(cx, id);
        is_news
    }

    fn close_if_unneeded(&mut self, cx: &mut EngineContext, id: ProcessId) {
        if self.0.get(&id).is_some_and(|process| process.runs == 0 && (process.retired || process.cohort.is_some())) {
            self.remove(cx, id);
        }
    }

    pub fn kill(&mut self, cx: &mut EngineContext, id: ProcessId) {
        if let Some(process) = self.0.get_mut(&id)
            && !process.killed
        {
            process.killed = true;
            cx.output(Output::Kill(id));
        }
    }

    pub fn remove(&mut self, cx: &mut EngineContext, id: ProcessId) -> Option<Process> {
        let process = self.0.remove(&id)?;
        cx.output(Output::Close(id));
        Some(process)
    }
}

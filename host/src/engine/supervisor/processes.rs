//! The processes that plugins run in.
//!
//! A replaced library and an ignored timeout use one mechanism: the process is retired, so that new runs go to a
//! fresh one, and it ends when its runs have.

use std::{collections::BTreeMap, time::Instant};

use crate::engine::types::{Cohort, Cx, LibraryId, Output, ProcessId};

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
    /// It is past a limit, and takes no more jobs.
    pub is_spent: bool,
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
                is_spent: false,
            },
        );
    }

    pub fn iter(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        self.0.iter().map(|(id, process)| (*id, process))
    }

    pub fn get_mut(&mut self, id: ProcessId) -> Option<&mut Process> {
        self.0.get_mut(&id)
    }

    pub fn is_spent(&self, id: ProcessId) -> bool {
        self.0.get(&id).is_some_and(|process| process.is_spent)
    }

    pub fn spawn(&mut self, cx: &mut Cx, library: LibraryId, cohort: Option<Cohort>) -> ProcessId {
        let id = cx.id();
        self.add(id, library, cohort, cx.now);
        cx.output(Output::Spawn(id, library));
        id
    }

    pub fn of_cohort(&mut self, cx: &mut Cx, library: LibraryId, cohort: Cohort) -> ProcessId {
        let open = self.0.iter().find(|(_, it)| (it.library, it.cohort, it.retired) == (library, Some(cohort), false));
        open.map(|(id, _)| *id).unwrap_or_else(|| self.spawn(cx, library, Some(cohort)))
    }

    /// The least busy of those that the library's jobs are spread over, once there are `wanted`, unless `preferred` is one.
    pub fn least_busy(
        &mut self,
        cx: &mut Cx,
        library: LibraryId,
        first: ProcessId,
        wanted: usize,
        preferred: Option<ProcessId>,
    ) -> ProcessId {
        let serves = |it: &Process| it.library == library && it.serves();
        for _ in self.0.values().filter(|it| serves(it)).count()..wanted {
            self.spawn(cx, library, None);
        }
        let all = self.0.iter().filter(|(_, it)| serves(it));
        all.min_by_key(|(id, it)| (it.is_spent, Some(**id) != preferred, it.runs, **id != first))
            .map_or(first, |(id, _)| *id)
    }

    pub fn retire_all(&mut self, cx: &mut Cx, library: LibraryId) {
        let own = self.0.iter().filter(|(_, it)| it.library == library).map(|(id, _)| *id);
        own.collect::<Vec<_>>().into_iter().for_each(|id| _ = self.retire(cx, id));
    }

    pub fn enter(&mut self, id: ProcessId) {
        self.0.entry(id).and_modify(|process| process.runs += 1);
    }

    pub fn leave(&mut self, cx: &mut Cx, id: ProcessId) {
        self.0.entry(id).and_modify(|process| process.runs -= 1);
        self.close_if_unneeded(cx, id);
    }

    /// Says whether that is news.
    pub fn retire(&mut self, cx: &mut Cx, id: ProcessId) -> bool {
        let is_news = self.0.get_mut(&id).is_some_and(|process| !std::mem::replace(&mut process.retired, true));
        self.close_if_unneeded(cx, id);
        is_news
    }

    fn close_if_unneeded(&mut self, cx: &mut Cx, id: ProcessId) {
        if self.0.get(&id).is_some_and(|process| process.runs == 0 && (process.retired || process.cohort.is_some())) {
            self.remove(cx, id);
        }
    }

    pub fn kill(&mut self, cx: &mut Cx, id: ProcessId) {
        if self.0.get_mut(&id).is_some_and(|process| !std::mem::replace(&mut process.killed, true)) {
            cx.output(Output::Kill(id));
        }
    }

    pub fn remove(&mut self, cx: &mut Cx, id: ProcessId) -> Option<Process> {
        self.0.remove(&id).inspect(|_| cx.output(Output::Close(id)))
    }
}

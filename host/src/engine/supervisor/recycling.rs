//! Replacing a process that is past `max_jobs` or `max_memory`, and making way for one that needs its port.

use std::{collections::BTreeSet, path::Path};

use super::{FirstProcess, Supervisor};
use crate::{
    engine::types::{EngineContext, Event, LibraryId, ProcessId},
    model::ProcessStatus,
};

/// A program that has no process until its old ones have ended.
#[derive(Default)]
pub(super) struct Handover {
    pub old: BTreeSet<ProcessId>,
    /// New code is to be loaded then, and not just a fresh process started.
    has_new_code: bool,
}

impl Supervisor {
    pub fn count_run(&mut self, cx: &mut EngineContext, id: ProcessId) {
        if let Some(process) = self.processes.get_mut(id) {
            process.started_runs += 1;
        }
        self.check_limits(cx, id);
    }

    pub fn measured(&mut self, cx: &mut EngineContext, id: ProcessId, bytes: u64) {
        if let Some(process) = self.processes.get_mut(id) {
            process.memory = Some(bytes);
        }
        self.check_limits(cx, id);
    }

    pub fn usage(&self) -> Vec<ProcessStatus> {
        let mut usage = Vec::new();
        for (_, process) in self.processes.iter() {
            if let Some(library) = self.libraries.get(&process.library)
                && library.code.isolated
                && let Some(file) = &library.file
            {
                let plugin = file.display().to_string();
                usage.push(ProcessStatus { plugin, memory_bytes: process.memory, runs: process.started_runs });
            }
        }
        usage
    }

    /// One that has run nothing stays, since a fresh one would be no smaller.
    fn check_limits(&mut self, cx: &mut EngineContext, id: ProcessId) {
        let Some(process) = self.processes.get_mut(id).filter(|it| it.serves() && !it.is_past_limit) else { return };
        let Some(library) = self.libraries.get(&process.library).filter(|it| it.code.isolated) else { return };
        let limits = library.code.catalog.recycling;
        let runs = process.started_runs;
        let memory = process.memory;
        let limit = match (limits.max_jobs, limits.max_memory) {
            (Some(most), _) if runs >= most => "max_jobs",
            (_, Some(most)) if runs > 0 && memory.is_some_and(|bytes| bytes > most) => "max_memory",
            _ => return,
        };
        let file = library.file.as_ref().map(|file| tracing::field::display(file.display()));
        tracing::info!(file, runs, memory_bytes = memory, "a process has reached its {limit}, and is replaced");
        process.is_past_limit = true;
        // The first is replaced in `recycle`, since starts that count on its constructed works may be on their way.
        if library.process() != Some(id) {
            self.processes.retire(cx, id);
        }
    }

    pub(super) fn recycle(&mut self, cx: &mut EngineContext) {
        let firsts = self.libraries.iter().filter(|(_, it)| !it.staged);
        let firsts = firsts.filter_map(|(id, library)| Some((*id, library.process()?)));
        for (id, process) in Vec::from_iter(firsts.filter(|(_, process)| self.processes.is_past_limit(*process))) {
            let catalog = &self.libraries[&id].code.catalog;
            if catalog.holds_port && catalog.processes == 1 {
                self.hand_over(cx, id);
            } else {
                self.processes.retire(cx, process);
                self.spawn_first_process(cx, id);
            }
        }
        if self.reloading.is_some() {
            return;
        }
        for (file, handover) in Vec::from_iter(self.handovers.extract_if(.., |_, handover| handover.old.is_empty())) {
            match self.serving(&file) {
                Some(id) if !handover.has_new_code => self.spawn_first_process(cx, id),
                _ => self.load(cx, file),
            }
        }
    }

    /// Ends the file's old processes, and loads it then. Says whether there are any.
    pub(super) fn make_way(&mut self, cx: &mut EngineContext, file: &Path) -> bool {
        if let Some(id) = self.serving(file)
            && self.processes.of_library(id).next().is_some()
        {
            self.hand_over(cx, id);
        }
        let Some(handover) = self.handovers.get_mut(file) else { return false };
        handover.has_new_code = true;
        true
    }

    fn serving(&self, file: &Path) -> Option<LibraryId> {
        self.libraries.iter().find(|(_, it)| !it.staged && it.file.as_deref() == Some(file)).map(|(id, _)| *id)
    }

    fn hand_over(&mut self, cx: &mut EngineContext, id: LibraryId) {
        let Some(library) = self.libraries.get_mut(&id) else { return };
        let handover = self.handovers.entry(library.file.clone().unwrap_or_default()).or_default();
        handover.old.extend(self.processes.of_library(id).map(|(process, _)| process));
        let reason = "its old process has made way for a new one".into();
        library.first_process = FirstProcess::Down { reason, restart_at: None };
        self.processes.retire_all(cx, id);
        cx.events.extend([Event::Serving(id, None), Event::ReportChanged]);
    }
}

//! The libraries in use, their processes, and their replacement while the host runs.

mod loading;
mod processes;
mod recycling;
mod reload;
mod reports;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use super::types::{Code, Cohort, EngineContext, Event, LibraryId, Metric, NoPlace, Output, Place, ProcessId};
use crate::plugins::Spec;
use processes::Processes;

/// A process that has lived this long was not in a crash loop.
const SETTLED: Duration = Duration::from_secs(30);

struct Library {
    /// `None` for the builtins.
    file: Option<PathBuf>,
    code: Code,
    first_process: FirstProcess,
    staged: bool,
    /// In a row, with no job to blame.
    crashes: u32,
    /// One of its further processes has ended with no job to blame, so none is started until then.
    spreads_from: Instant,
}

/// Where a library's works are constructed, and its new runs go.
enum FirstProcess {
    Up(ProcessId),
    Down {
        reason: String,
        /// `None` while it waits for its old processes to end.
        restart_at: Option<Instant>,
    },
}

impl Library {
    fn process(&self) -> Option<ProcessId> {
        match self.first_process {
            FirstProcess::Up(process) => Some(process),
            FirstProcess::Down { .. } => None,
        }
    }

    fn why_down(&self) -> Option<&String> {
        match &self.first_process {
            FirstProcess::Up(_) => None,
            FirstProcess::Down { reason, .. } => Some(reason),
        }
    }

    fn is_restart_due(&self, cx: &mut EngineContext) -> bool {
        matches!(self.first_process, FirstProcess::Down { restart_at: Some(at), .. } if cx.due(at))
    }
}

#[derive(Default)]
pub(super) struct Supervisor {
    libraries: BTreeMap<LibraryId, Library>,
    processes: Processes,
    refused: BTreeMap<PathBuf, loading::RefusedFile>,
    /// The latest load of each file that is under way. An earlier one's result is dropped.
    loading: BTreeMap<PathBuf, LibraryId>,
    reloading: Option<reload::Reloading>,
    handovers: BTreeMap<PathBuf, recycling::Handover>,
    /// By id, and so the oldest first.
    reports: BTreeMap<u64, reports::Report>,
    has_unsent_reports: bool,
}

fn retry_time(cx: &mut EngineContext, failures: u32) -> Instant {
    cx.now + Duration::from_millis(cx.backoff(250, failures).min(60_000) as u64)
}

impl Supervisor {
    /// Those that are served.
    pub fn works(&self) -> impl Iterator<Item = &Arc<Spec>> {
        self.works_with_errors().map(|(spec, _)| spec)
    }

    /// Each with the reason if its library has no process.
    pub fn works_with_errors(&self) -> impl Iterator<Item = (&Arc<Spec>, Option<&String>)> {
        let serving = self.libraries.values().filter(|library| !library.staged);
        serving.flat_map(|library| library.code.catalog.works.iter().map(|spec| (spec, library.why_down())))
    }

    /// Tries again what is due to be.
    pub fn advance(&mut self, cx: &mut EngineContext) {
        self.recycle(cx);
        self.advance_reports(cx);
        self.retry_refused(cx);
        let due = self.libraries.iter().filter(|(_, library)| library.is_restart_due(cx)).map(|(id, _)| *id);
        for id in Vec::from_iter(due) {
            self.restart(cx, id);
        }
    }

    /// Finds a run its process.
    pub fn enter(
        &mut self,
        cx: &mut EngineContext,
        id: LibraryId,
        cohort: Option<Cohort>,
        is_job: bool,
        preferred: Option<ProcessId>,
    ) -> Result<Place, NoPlace> {
        let library = self.libraries.get(&id).ok_or(NoPlace::Outdated)?;
        let first = match &library.first_process {
            FirstProcess::Up(process) => *process,
            FirstProcess::Down { reason, .. } => return Err(NoPlace::Down(reason.clone())),
        };
        let process = match (cohort, library.code.catalog.processes) {
            (Some(cohort), _) => self.processes.of_cohort(cx, id, cohort),
            (None, count @ 2..) if is_job => {
                let count = if cx.now < library.spreads_from { 1 } else { count };
                self.processes.spawn_up_to(cx, id, count);
                self.processes.least_busy(id, first, preferred)
            }
            _ => first,
        };
        if is_job && self.processes.is_past_limit(process) {
            return Err(NoPlace::Outdated);
        }
        self.processes.enter(process);
        Ok(Place { process, killable: library.code.isolated, is_first: process == first })
    }

    pub fn leave(&mut self, cx: &mut EngineContext, process: ProcessId) {
        self.processes.leave(cx, process);
    }

    pub fn kill(&mut self, cx: &mut EngineContext, process: ProcessId) {
        self.processes.kill(cx, process);
    }

    /// Gives the process no more runs, and its library a fresh one.
    pub fn retire(&mut self, cx: &mut EngineContext, process: ProcessId, work: &str) {
        if !self.processes.retire(cx, process) {
            return;
        }
        tracing::warn!(
            work,
            "a run that has failed or was cancelled goes on, or what it started does, so its process will be killed"
        );
        if let Some((&id, _)) = self.libraries.iter().find(|(_, library)| library.process() == Some(process)) {
            self.restart(cx, id);
        }
    }

    fn restart(&mut self, cx: &mut EngineContext, id: LibraryId) {
        let Some(library) = self.libraries.get(&id) else { return };
        let file = library.file.as_ref().map(|file| file.display().to_string()).unwrap_or_default();
        cx.output(Output::Count(Metric::PluginRestart(file)));
        self.spawn_first_process(cx, id);
    }

    fn spawn_first_process(&mut self, cx: &mut EngineContext, id: LibraryId) {
        let Some(library) = self.libraries.get_mut(&id) else { return };
        let process = self.processes.spawn(cx, id, None);
        library.first_process = FirstProcess::Up(process);
        cx.emit(Event::Serving(id, Some(process)));
    }

    /// Says whether the host itself ended the process.
    ///
    /// A crash that a job may have caused is bounded by the job's attempts. Others, in a row, back the library off.
    pub fn exited(&mut self, cx: &mut EngineContext, id: ProcessId, error: &str, had_jobs: bool) -> bool {
        self.take_reports_back(id);
        for handover in self.handovers.values_mut() {
            handover.old.remove(&id);
        }
        let Some(process) = self.processes.remove(cx, id) else { return true };
        if process.killed {
            return true;
        }
        let Some(library) = self.libraries.get_mut(&process.library) else { return false };
        let file = library.file.as_ref().map(|file| tracing::field::display(file.display()));
        tracing::error!(file, "a plugin failed: {error}");
        if library.process() != Some(id) {
            if !had_jobs && process.cohort.is_none() {
                library.spreads_from = cx.now + SETTLED;
            }
            return false;
        }
        if cx.now - process.started > SETTLED {
            library.crashes = 0;
        }
        if !had_jobs {
            library.crashes += 1;
        }
        if had_jobs || library.crashes < 2 {
            self.restart(cx, process.library);
        } else {
            let reason = format!("{error}, {} times in a row", library.crashes);
            library.first_process = FirstProcess::Down { reason, restart_at: Some(retry_time(cx, library.crashes)) };
            cx.events.extend([Event::Serving(process.library, None), Event::ReportChanged]);
        }
        false
    }
}

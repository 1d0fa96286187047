//! The libraries in use, their processes, and their replacement while the host runs.
//!
//! A new file is loaded and staged, its new one-time works run, and only then does it take over. Until then, and if
//! any of that fails, the old code serves.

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

use super::types::{Code, Cohort, Cx, Event, LibraryId, Metric, Output, Place, ProcessId};
use crate::{
    Kind, Refused,
    model::ReloadFailure,
    plugins::{self, Change, Refusal, Spec},
};
use processes::Processes;

/// A process that has lived this long was not in a crash loop.
const SETTLED: Duration = Duration::from_secs(30);

struct Library {
    /// `None` for the builtins.
    file: Option<PathBuf>,
    code: Code,
    /// Where new runs go; or, in a crash loop, when to start a process again and why there is none.
    process: Result<ProcessId, (Instant, String)>,
    staged: bool,
    crashes: u32,
    /// One of its further processes has ended with no job to blame, so none is started until then.
    spreads_from: Instant,
}

struct Rejected {
    refusal: Refusal,
    tries: u32,
    retry_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Supervisor {
    libraries: BTreeMap<LibraryId, Library>,
    processes: Processes,
    rejected: BTreeMap<PathBuf, Rejected>,
    /// The latest load of each file that is under way. An earlier one's result is dropped.
    loading: BTreeMap<PathBuf, LibraryId>,
    reloading: Option<reload::Reloading>,
    handovers: BTreeMap<PathBuf, recycling::Handover>,
    /// By id, and so the oldest first.
    reports: BTreeMap<u64, reports::Report>,
    has_unsent_reports: bool,
}

fn pause(cx: &mut Cx, failures: u32) -> Instant {
    cx.now + Duration::from_millis(cx.backoff(250, failures).min(60_000) as u64)
}

impl Supervisor {
    /// The works that are served, each with the reason if its library has no process.
    pub fn works(&self) -> impl Iterator<Item = (&Arc<Spec>, Option<&String>)> {
        self.libraries.values().filter(|library| !library.staged).flat_map(|library| {
            library.code.catalog.works.iter().map(|spec| (spec, library.process.as_ref().err().map(|(_, why)| why)))
        })
    }

    pub fn refused(&self) -> Vec<Refused> {
        self.rejected.iter().map(|(file, rejected)| plugins::refused(file, &rejected.refusal)).collect()
    }

    /// Whether a file is on its way in for the first time.
    pub fn is_changing(&self) -> bool {
        let is_retry = |file| self.rejected.get(file).is_some_and(|rejected| rejected.tries > 0);
        self.reloading.is_some()
            || !self.handovers.is_empty()
            || self.libraries.values().any(|library| library.staged)
            || !self.loading.keys().all(is_retry)
    }

    /// Takes a library that the host starts with. It has no old code to wait beside.
    pub fn adopt(&mut self, cx: &mut Cx, id: LibraryId, file: Option<PathBuf>, code: Code) {
        self.stage(cx, id, file, code);
        self.activate(cx, id);
    }

    pub fn file_changed(&mut self, cx: &mut Cx, change: Change) {
        if let Some(reloading) = &mut self.reloading {
            return reloading.changes.push(change);
        }
        match change {
            Change::Written(file) => {
                self.rejected.entry(file.clone()).and_modify(|rejected| rejected.tries = 0);
                self.load(cx, file);
            }
            Change::Removed(file) => {
                tracing::info!(file = %file.display(), "plugin removed");
                self.loading.remove(&file);
                self.rejected.remove(&file);
                self.handovers.remove(&file);
                self.remove_where(cx, |_, library| library.file.as_ref() == Some(&file));
                self.retry_clashes(cx);
            }
        }
    }

    fn load(&mut self, cx: &mut Cx, file: PathBuf) {
        let id = cx.id();
        self.loading.insert(file.clone(), id);
        self.rejected.entry(file.clone()).and_modify(|rejected| rejected.retry_at = None);
        cx.output(Output::Load(id, file));
    }

    pub fn loaded(&mut self, cx: &mut Cx, id: LibraryId, loaded: Result<Code, Refusal>) {
        let discard = |cx: &mut Cx| cx.outputs.extend([Output::Close(id), Output::Unload(id)]);
        let Some((file, _)) = self.loading.extract_if(.., |_, latest| *latest == id).next() else { return discard(cx) };
        self.remove_where(cx, |_, library| library.staged && library.file.as_ref() == Some(&file));
        let fitting = loaded.and_then(|code| {
            let mut others = self.libraries.values().filter(|other| other.file.as_ref() != Some(&file));
            let clash = others.find_map(|other| code.catalog.clash(&other.code.catalog));
            clash.map_or(Ok(code), |clash| Err(Refusal::Config(clash)))
        });
        match fitting {
            Ok(code) => self.stage(cx, id, Some(file), code),
            Err(refusal) => {
                discard(cx);
                self.refuse(cx, file, refusal);
            }
        }
    }

    fn stage(&mut self, cx: &mut Cx, id: LibraryId, file: Option<PathBuf>, code: Code) {
        let one_time = code.catalog.works.iter().filter(|spec| spec.info.kind == Kind::OneTime);
        cx.emit(Event::Staged(id, one_time.cloned().collect()));
        self.processes.add(id, id, None, cx.now);
        self.libraries
            .insert(id, Library { file, code, process: Ok(id), staged: true, crashes: 0, spreads_from: cx.now });
    }

    /// New runs go to this library from now on.
    pub fn activate(&mut self, cx: &mut Cx, id: LibraryId) {
        if self.reloading.is_some() {
            return self.advance_reload(cx, id);
        }
        let Some(file) = self.libraries.get(&id).filter(|it| it.staged).map(|it| it.file.clone()) else { return };
        self.remove_where(cx, |other, library| other != id && library.file == file);
        let Some(Library { code, process, staged, .. }) = self.libraries.get_mut(&id) else { return };
        *staged = false;
        process.iter().for_each(|first| _ = self.processes.least_busy(cx, id, *first, code.catalog.processes, None));
        let is_picked = |spec: &&Arc<Spec>| spec.info.kind != Kind::OneTime && !spec.info.is_remote();
        let works = code.catalog.works.iter().filter(is_picked).cloned().collect();
        cx.emit(Event::Installed { library: id, works, isolated: code.isolated });
        cx.emit(Event::Serving(id, process.as_ref().ok().copied()));
        if let Some(file) = file {
            tracing::info!(file = %file.display(), works = code.catalog.works.len(), "plugin loaded");
            self.handovers.remove(&file);
            self.rejected.remove(&file);
        }
        self.retry_clashes(cx);
    }

    /// At start, a one-time work's failure fails the host. Later it refuses only its library.
    pub fn set_up_failed(&mut self, cx: &mut Cx, id: LibraryId, reason: String) {
        match self.libraries.get(&id).map(|library| library.file.clone().filter(|_| library.staged)) {
            Some(_) if self.reloading.is_some() => self.fail_reload(cx, ReloadFailure::OneTimeWork(reason)),
            Some(Some(file)) => {
                self.remove_where(cx, |other, _| other == id);
                self.refuse(cx, file, Refusal::File(reason));
            }
            Some(None) => cx.emit(Event::Fail(reason)),
            None => {}
        }
    }

    pub fn unload_isolated(&mut self, cx: &mut Cx) {
        self.remove_where(cx, |_, library| library.code.isolated);
    }

    fn remove_where(&mut self, cx: &mut Cx, test: impl Fn(LibraryId, &Library) -> bool) {
        for (id, library) in self.libraries.extract_if(.., |id, library| test(*id, library)) {
            self.processes.retire_all(cx, id);
            cx.emit(Event::Removed(id, library.process.ok()));
            cx.output(Output::Unload(id));
        }
    }

    /// A file that clashed with another may fit now.
    fn retry_clashes(&mut self, cx: &mut Cx) {
        let clashed = self.rejected.values_mut().filter(|rejected| matches!(rejected.refusal, Refusal::Config(_)));
        clashed.for_each(|rejected| rejected.retry_at = Some(cx.now));
        cx.emit(Event::ReportChanged);
    }

    pub fn refuse(&mut self, cx: &mut Cx, file: PathBuf, refusal: Refusal) {
        let before = self.rejected.remove(&file);
        let makes_way = matches!(refusal, Refusal::PortHeld(_)) && self.make_way(cx, &file);
        if makes_way {
            tracing::info!(file = %file.display(), "{}", refusal.reason());
        } else if before.as_ref().is_none_or(|before| before.tries == 0 || before.refusal.reason() != refusal.reason())
        {
            tracing::error!(file = %file.display(), reason = refusal.reason(), "plugin refused");
        }
        let tries = before.map_or(0, |before| before.tries) + 1;
        let may_pass = matches!(refusal, Refusal::ForNow(_) | Refusal::PortHeld(_));
        let retry_at = (may_pass && !makes_way).then(|| pause(cx, tries + 2));
        self.rejected.insert(file, Rejected { refusal, tries, retry_at });
        cx.emit(Event::ReportChanged);
    }

    /// Tries again what is due to be.
    pub fn advance(&mut self, cx: &mut Cx) {
        self.recycle(cx);
        self.tend_reports(cx);
        let due = self
            .rejected
            .iter()
            .filter(|(_, rejected)| self.reloading.is_none() && rejected.retry_at.is_some_and(|at| cx.due(at)));
        due.map(|(file, _)| file.clone()).collect::<Vec<_>>().into_iter().for_each(|file| self.load(cx, file));
        let due =
            self.libraries.iter().filter(|(_, library)| library.process.as_ref().is_err_and(|(at, _)| cx.due(*at)));
        due.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.restart(cx, id));
    }

    /// Finds a run its process. The error says why the library has none, unless the library is gone or
    /// its process is about to be replaced.
    pub fn enter(
        &mut self,
        cx: &mut Cx,
        id: LibraryId,
        cohort: Option<Cohort>,
        is_job: bool,
        wanted: Option<ProcessId>,
    ) -> Result<Place, Option<String>> {
        let library = self.libraries.get(&id).ok_or(None)?;
        let first = *library.process.as_ref().map_err(|(_, why)| why.clone())?;
        let process = match (cohort, library.code.catalog.processes) {
            (Some(cohort), _) => self.processes.of_cohort(cx, id, cohort),
            (None, count @ 2..) if is_job => {
                let count = if cx.now < library.spreads_from { 1 } else { count };
                self.processes.least_busy(cx, id, first, count, wanted)
            }
            _ => first,
        };
        if is_job && self.processes.is_spent(process) {
            return Err(None);
        }
        self.processes.enter(process);
        Ok(Place { process, killable: library.code.isolated, is_first: process == first })
    }

    pub fn leave(&mut self, cx: &mut Cx, process: ProcessId) {
        self.processes.leave(cx, process);
    }

    pub fn kill(&mut self, cx: &mut Cx, process: ProcessId) {
        self.processes.kill(cx, process);
    }

    /// Gives the process no more runs, and its library a fresh one.
    pub fn retire(&mut self, cx: &mut Cx, process: ProcessId, work: &str) {
        if self.processes.retire(cx, process) {
            tracing::warn!(
                work,
                "a run that has failed or was cancelled goes on, or what it started does, so its process will be killed"
            );
            let served = self.libraries.iter().find(|(_, library)| library.process == Ok(process)).map(|(id, _)| *id);
            served.into_iter().for_each(|id| self.restart(cx, id));
        }
    }

    fn restart(&mut self, cx: &mut Cx, id: LibraryId) {
        let Some(library) = self.libraries.get(&id) else { return };
        let file = library.file.as_ref().map(|file| file.display().to_string()).unwrap_or_default();
        cx.output(Output::Count(Metric::PluginRestart(file)));
        self.serve_afresh(cx, id);
    }

    fn serve_afresh(&mut self, cx: &mut Cx, id: LibraryId) {
        let Some(library) = self.libraries.get_mut(&id) else { return };
        let process = self.processes.spawn(cx, id, None);
        library.process = Ok(process);
        cx.emit(Event::Serving(id, Some(process)));
    }

    /// Says whether the host itself ended the process.
    ///
    /// A crash that a job may have caused is bounded by the job's attempts. Others, in a row, back the library off.
    pub fn exited(&mut self, cx: &mut Cx, id: ProcessId, error: &str, had_jobs: bool) -> bool {
        self.take_reports_back(id);
        for handover in self.handovers.values_mut() {
            handover.old.remove(&id);
        }
        let Some(process) = self.processes.remove(cx, id) else { return true };
        let Some(library) = self.libraries.get_mut(&process.library).filter(|_| !process.killed) else {
            return process.killed;
        };
        let file = library.file.as_ref().map(|file| tracing::field::display(file.display()));
        tracing::error!(file, "a plugin failed: {error}");
        if library.process != Ok(id) {
            library.spreads_from =
                if had_jobs || process.cohort.is_some() { library.spreads_from } else { cx.now + SETTLED };
            return false;
        }
        library.crashes = if cx.now - process.started > SETTLED { 0 } else { library.crashes } + u32::from(!had_jobs);
        if had_jobs || library.crashes < 2 {
            self.restart(cx, process.library);
        } else {
            library.process = Err((pause(cx, library.crashes), format!("{error}, {} times in a row", library.crashes)));
            cx.events.extend([Event::Serving(process.library, None), Event::ReportChanged]);
        }
        false
    }
}

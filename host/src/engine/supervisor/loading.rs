//! A file's way into service, and out of it.
//!
//! A new file is loaded and staged, its new one-time works run, and only then does it take over. Until then, and if
//! any of that fails, the old code serves.

use std::{path::PathBuf, sync::Arc, time::Instant};

use super::{FirstProcess, Library, Supervisor, retry_time};
use crate::{
    Kind, Refused,
    engine::types::{Code, EngineContext, Event, LibraryId, NewLibrary, Output},
    model::ReloadFailure,
    plugins::{self, Change, Refusal, Spec},
};

pub(super) struct RefusedFile {
    refusal: Refusal,
    /// Since it was last written.
    tries: u32,
    retry_at: Option<Instant>,
}

impl Supervisor {
    pub fn refused(&self) -> Vec<Refused> {
        self.refused.iter().map(|(file, refused)| plugins::refused(file, &refused.refusal)).collect()
    }

    /// Whether a file is on its way in for the first time.
    pub fn is_changing(&self) -> bool {
        let is_retry = |file| self.refused.get(file).is_some_and(|refused| refused.tries > 0);
        self.reloading.is_some()
            || !self.handovers.is_empty()
            || self.libraries.values().any(|library| library.staged)
            || !self.loading.keys().all(is_retry)
    }

    /// Takes a library that the host starts with. It has no old code to wait beside.
    pub fn add_initial(&mut self, cx: &mut EngineContext, library: NewLibrary) {
        let id = library.id;
        self.stage(cx, library);
        self.activate(cx, id);
    }

    pub fn file_changed(&mut self, cx: &mut EngineContext, change: Change) {
        if let Some(reloading) = &mut self.reloading {
            reloading.changes.push(change);
            return;
        }
        match change {
            Change::Written(file) => {
                if let Some(refused) = self.refused.get_mut(&file) {
                    refused.tries = 0;
                }
                self.load(cx, file);
            }
            Change::Removed(file) => {
                tracing::info!(file = %file.display(), "plugin removed");
                self.loading.remove(&file);
                self.refused.remove(&file);
                self.handovers.remove(&file);
                self.remove_where(cx, |_, library| library.file.as_ref() == Some(&file));
                self.retry_clashes(cx);
            }
        }
    }

    pub(super) fn load(&mut self, cx: &mut EngineContext, file: PathBuf) {
        let id = cx.id();
        self.loading.insert(file.clone(), id);
        if let Some(refused) = self.refused.get_mut(&file) {
            refused.retry_at = None;
        }
        cx.output(Output::Load(id, file));
    }

    pub fn loaded(&mut self, cx: &mut EngineContext, id: LibraryId, loaded: Result<Code, Refusal>) {
        let discard = |cx: &mut EngineContext| cx.outputs.extend([Output::Close(id), Output::Unload(id)]);
        let Some((file, _)) = self.loading.extract_if(.., |_, latest| *latest == id).next() else { return discard(cx) };
        self.remove_where(cx, |_, library| library.staged && library.file.as_ref() == Some(&file));
        let fitting = loaded.and_then(|code| {
            let mut others = self.libraries.values().filter(|other| other.file.as_ref() != Some(&file));
            match others.find_map(|other| code.catalog.clash(&other.code.catalog)) {
                Some(clash) => Err(Refusal::Config(clash)),
                None => Ok(code),
            }
        });
        match fitting {
            Ok(code) => self.stage(cx, NewLibrary { id, file: Some(file), code }),
            Err(refusal) => {
                discard(cx);
                self.refuse(cx, file, refusal);
            }
        }
    }

    pub(super) fn stage(&mut self, cx: &mut EngineContext, NewLibrary { id, file, code }: NewLibrary) {
        let one_time = code.catalog.works.iter().filter(|spec| spec.info.kind == Kind::OneTime);
        cx.emit(Event::Staged(id, one_time.cloned().collect()));
        self.processes.add(id, id, None, cx.now);
        let first_process = FirstProcess::Up(id);
        self.libraries
            .insert(id, Library { file, code, first_process, staged: true, crashes: 0, spreads_from: cx.now });
    }

    /// New runs go to this library from now on.
    pub fn activate(&mut self, cx: &mut EngineContext, id: LibraryId) {
        if self.reloading.is_some() {
            self.advance_reload(cx, id);
            return;
        }
        let Some(Library { file, staged: true, .. }) = self.libraries.get(&id) else { return };
        let file = file.clone();
        self.remove_where(cx, |other, library| other != id && library.file == file);
        let Some(library) = self.libraries.get_mut(&id) else { return };
        library.staged = false;
        let catalog = &library.code.catalog;
        if library.process().is_some() {
            self.processes.spawn_up_to(cx, id, catalog.processes);
        }
        let is_picked = |spec: &&Arc<Spec>| spec.info.kind != Kind::OneTime && !spec.info.is_remote();
        let works = catalog.works.iter().filter(is_picked).cloned().collect();
        cx.emit(Event::Installed { library: id, works, isolated: library.code.isolated });
        cx.emit(Event::Serving(id, library.process()));
        if let Some(file) = file {
            tracing::info!(file = %file.display(), works = catalog.works.len(), "plugin loaded");
            self.handovers.remove(&file);
            self.refused.remove(&file);
        }
        self.retry_clashes(cx);
    }

    /// At start, a one-time work's failure fails the host. Later it refuses only its library.
    pub fn set_up_failed(&mut self, cx: &mut EngineContext, id: LibraryId, reason: String) {
        let Some(library) = self.libraries.get(&id) else { return };
        if self.reloading.is_some() {
            self.fail_reload(cx, ReloadFailure::OneTimeWork(reason));
        } else if library.staged
            && let Some(file) = library.file.clone()
        {
            self.remove_where(cx, |other, _| other == id);
            self.refuse(cx, file, Refusal::File(reason));
        } else {
            cx.emit(Event::Fail(reason));
        }
    }

    pub fn unload_isolated(&mut self, cx: &mut EngineContext) {
        self.remove_where(cx, |_, library| library.code.isolated);
    }

    pub(super) fn remove_where(&mut self, cx: &mut EngineContext, test: impl Fn(LibraryId, &Library) -> bool) {
        for (id, library) in self.libraries.extract_if(.., |id, library| test(*id, library)) {
            self.processes.retire_all(cx, id);
            cx.emit(Event::Removed(id, library.process()));
            cx.output(Output::Unload(id));
        }
    }

    /// A file that clashed with another may fit now.
    fn retry_clashes(&mut self, cx: &mut EngineContext) {
        for refused in self.refused.values_mut().filter(|refused| matches!(refused.refusal, Refusal::Config(_))) {
            refused.retry_at = Some(cx.now);
        }
        cx.emit(Event::ReportChanged);
    }

    pub fn refuse(&mut self, cx: &mut EngineContext, file: PathBuf, refusal: Refusal) {
        let before = self.refused.remove(&file);
        let is_news =
            before.as_ref().is_none_or(|before| before.tries == 0 || before.refusal.reason() != refusal.reason());
        let makes_way = matches!(refusal, Refusal::PortHeld(_)) && self.make_way(cx, &file);
        if makes_way {
            tracing::info!(file = %file.display(), "{}", refusal.reason());
        } else if is_news {
            tracing::error!(file = %file.display(), reason = refusal.reason(), "plugin refused");
        }
        let tries = before.map_or(0, |before| before.tries) + 1;
        let may_pass = matches!(refusal, Refusal::ForNow(_) | Refusal::PortHeld(_));
        let retry_at = if may_pass && !makes_way { Some(retry_time(cx, tries + 2)) } else { None };
        self.refused.insert(file, RefusedFile { refusal, tries, retry_at });
        cx.emit(Event::ReportChanged);
    }

    pub(super) fn retry_refused(&mut self, cx: &mut EngineContext) {
        if self.reloading.is_some() {
            return;
        }
        let due = self.refused.iter().filter(|(_, refused)| refused.retry_at.is_some_and(|at| cx.due(at)));
        for file in Vec::from_iter(due.map(|(file, _)| file.clone())) {
            self.load(cx, file);
        }
    }
}

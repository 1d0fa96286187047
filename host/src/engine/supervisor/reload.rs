//! A reload replaces every library, all at once or not at all.

use std::{collections::BTreeSet, path::PathBuf};

use super::Supervisor;
use crate::{
    engine::types::{EngineContext, Event, LibraryId, NewLibrary, Output},
    model::ReloadFailure,
    plugins::{Change, Refusal},
};

#[derive(Default)]
pub(super) struct Reloading {
    /// What has become of files meanwhile. It counts only if the old configuration stays.
    pub changes: Vec<Change>,
    /// The staged libraries whose one-time works have not all run.
    waiting: BTreeSet<LibraryId>,
    refused: Vec<(PathBuf, Refusal)>,
}

impl Supervisor {
    /// From now until the reload ends, no single file is loaded.
    pub fn begin_reload(&mut self) {
        let changes = std::mem::take(&mut self.loading).into_keys().map(Change::Written).collect();
        self.reloading = Some(Reloading { changes, ..Reloading::default() });
    }

    pub fn stage_all(&mut self, cx: &mut EngineContext, libraries: Vec<NewLibrary>, refused: Vec<(PathBuf, Refusal)>) {
        // A file that was of no use before loses nothing by being of none now.
        let is_loss = |file: &PathBuf| {
            !self.refused.contains_key(file) || self.libraries.values().any(|it| it.file.as_ref() == Some(file))
        };
        let loss = refused.iter().find(|(file, refusal)| is_loss(file) && !matches!(refusal, Refusal::PortHeld(_)));
        let loss = loss.map(|(file, refusal)| format!("{}: {}", file.display(), refusal.reason()));
        let reloading = self.reloading.get_or_insert_default();
        reloading.waiting = libraries.iter().map(|library| library.id).collect();
        reloading.refused = refused;
        for library in libraries {
            self.stage(cx, library);
        }
        if let Some(reason) = loss {
            self.abandon_reload(cx, reason);
        }
    }

    /// One library is ready to take over.
    pub(super) fn advance_reload(&mut self, cx: &mut EngineContext, id: LibraryId) {
        let Some(reloading) = &mut self.reloading else { return };
        if !reloading.waiting.remove(&id) || !reloading.waiting.is_empty() {
            return;
        }
        let refused = std::mem::take(&mut reloading.refused);
        self.reloading = None;
        cx.output(Output::ApplyConfig);
        self.refused.clear();
        self.handovers.clear();
        for (file, _) in refused.iter().filter(|(_, refusal)| matches!(refusal, Refusal::PortHeld(_))) {
            self.make_way(cx, file);
        }
        self.remove_where(cx, |_, library| !library.staged);
        for id in Vec::from_iter(self.libraries.keys().copied()) {
            self.activate(cx, id);
        }
        for (file, refusal) in refused {
            self.refuse(cx, file, refusal);
        }
        cx.emit(Event::Reloaded(Ok(())));
    }

    pub fn abandon_reload(&mut self, cx: &mut EngineContext, reason: String) {
        self.fail_reload(cx, ReloadFailure::Refused(reason));
    }

    pub(super) fn fail_reload(&mut self, cx: &mut EngineContext, failure: ReloadFailure) {
        let Some(reloading) = self.reloading.take() else { return };
        cx.output(Output::DiscardConfig);
        self.remove_where(cx, |_, library| library.staged);
        for change in reloading.changes {
            self.file_changed(cx, change);
        }
        cx.emit(Event::Reloaded(Err(failure)));
    }
}

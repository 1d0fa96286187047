//! A reload replaces every library, all at once or not at all.

use std::{collections::BTreeSet, path::PathBuf};

use super::Supervisor;
use crate::{
    engine::types::{Code, Cx, Event, LibraryId, Output},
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

    pub fn stage_all(
        &mut self,
        cx: &mut Cx,
        libraries: Vec<(LibraryId, Option<PathBuf>, Code)>,
        refused: Vec<(PathBuf, Refusal)>,
    ) {
        // A file that was of no use before loses nothing by being of none now.
        let is_loss = |file: &PathBuf| {
            !self.rejected.contains_key(file) || self.libraries.values().any(|it| it.file.as_ref() == Some(file))
        };
        let loss = refused.iter().find(|(file, refusal)| is_loss(file) && !matches!(refusal, Refusal::PortHeld(_)));
        let loss = loss.map(|(file, refusal)| format!("{}: {}", file.display(), refusal.reason()));
        let reloading = self.reloading.get_or_insert_default();
        (reloading.waiting, reloading.refused) = (libraries.iter().map(|(id, ..)| *id).collect(), refused);
        libraries.into_iter().for_each(|(id, file, code)| self.stage(cx, id, file, code));
        loss.into_iter().for_each(|reason| self.abandon_reload(cx, reason));
    }

    /// One library is ready to take over.
    pub(super) fn advance_reload(&mut self, cx: &mut Cx, id: LibraryId) {
        let Some(done) = self.reloading.take_if(|it| it.waiting.remove(&id) && it.waiting.is_empty()) else { return };
        cx.output(Output::Reconfigure(true));
        self.rejected.clear();
        self.handovers.clear();
        for (file, _) in done.refused.iter().filter(|(_, refusal)| matches!(refusal, Refusal::PortHeld(_))) {
            self.make_way(cx, file);
        }
        self.remove_where(cx, |_, library| !library.staged);
        Vec::from_iter(self.libraries.keys().copied()).into_iter().for_each(|id| self.activate(cx, id));
        done.refused.into_iter().for_each(|(file, refusal)| self.refuse(cx, file, refusal));
        cx.emit(Event::Reloaded(Ok(())));
    }

    pub fn abandon_reload(&mut self, cx: &mut Cx, reason: String) {
        self.fail_reload(cx, ReloadFailure::Refused(reason));
    }

    pub(super) fn fail_reload(&mut self, cx: &mut Cx, failure: ReloadFailure) {
        let Some(reloading) = self.reloading.take() else { return };
        cx.output(Output::Reconfigure(false));
        self.remove_where(cx, |_, library| library.staged);
        reloading.changes.into_iter().for_each(|change| self.file_changed(cx, change));
        cx.emit(Event::Reloaded(Err(failure)));
    }
}

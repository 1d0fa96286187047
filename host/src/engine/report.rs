//! What a host says of itself, to the store and to its own process.

use super::Engine;
use crate::{HostState, model::HostReport};

impl Engine {
    pub(super) fn state(&self) -> HostState {
        match () {
            () if self.life.is_stopping() => HostState::Draining,
            () if !self.set_up.finished => HostState::Starting,
            () if self.turns.is_all_paused() => HostState::Paused,
            () => HostState::Running,
        }
    }

    pub(super) fn name(&self) -> String {
        self.config.name.clone().unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into())
    }

    pub(super) fn publish(&mut self) {
        self.shared.publish(self.state(), self.turns.outage.as_ref().map(|(_, error)| error));
    }

    pub(super) fn report(&self) -> HostReport {
        let warnings: Vec<_> =
            self.client.store.deafness().into_iter().chain(self.chores.warnings.iter().cloned()).collect();
        self.shared.warn(&warnings);
        let mut report = HostReport {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            concurrency: self.config.concurrency as u32,
            refused: self.libraries.refused(),
            warnings,
            ..HostReport::default()
        };
        let unmatched = self.libraries.warnings.iter().filter(|(name, _)| self.works.find(name).is_none());
        report.warnings.extend(unmatched.map(|(_, warning)| warning.clone()));
        for library in self.libraries.all.values().filter(|library| !library.staged) {
            for info in library.catalog.works.iter().map(|spec| &spec.info) {
                let (name, work) = (&info.name, self.works.find(&info.name).map(|index| &self.works[index]));
                let error = library.down.as_ref().map(|(_, why)| why).or(work.and_then(|work| work.error.as_ref()));
                report.works.push(name.clone());
                report
                    .running
                    .extend(work.filter(|work| work.running > 0).map(|work| (name.clone(), work.running as u32)));
                report.errors.extend(error.map(|error| (name.clone(), error.clone())));
                report.schedules.extend(info.schedule.clone().map(|schedule| (name.clone(), schedule)));
            }
        }
        report
    }
}

//! What the core tells of itself, to the runtime and to the store.

use super::Core;
use crate::{
    Error, HostState, Result,
    model::{HostReport, ProcessStatus},
    store::types::OwnerId,
};

impl Core {
    pub fn state(&self) -> HostState {
        if self.lifecycle.is_stopping() {
            HostState::Draining
        } else if !self.set_up.is_finished() {
            HostState::Starting
        } else if self.dispatcher.is_all_paused() {
            HostState::Paused
        } else {
            HostState::Running
        }
    }

    /// The present incarnation.
    pub fn owner(&self) -> OwnerId {
        self.cx.owner
    }

    pub fn is_set_up(&self) -> bool {
        self.set_up.is_finished()
    }

    /// Why the store cannot be reached, while the host waits for it.
    pub fn outage(&self) -> Option<&String> {
        self.membership.outage()
    }

    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.listen_error.iter().chain(&self.surroundings.traces_error).chain(self.maintenance.warnings())
    }

    /// How the host did, once its callers are to know.
    pub fn end(&self) -> Option<Result<()>> {
        self.lifecycle.end().map(|end| end.map_err(Error::failed))
    }

    /// Later than the end, if runs go on that cannot be killed.
    pub fn is_over(&self) -> bool {
        self.lifecycle.is_over()
    }

    pub fn processes(&self) -> Vec<ProcessStatus> {
        self.supervisor.usage()
    }

    pub fn report(&self) -> HostReport {
        let mut report = HostReport {
            version: env!("CARGO_PKG_VERSION").into(),
            machine: self.surroundings.machine.clone(),
            pid: self.surroundings.pid,
            reloaded: self.reload.answer(self.cx.owner).into(),
            concurrency: self.slots as u32,
            refused: self.supervisor.refused(),
            processes: self.processes(),
            warnings: self.warnings().cloned().collect(),
            ..HostReport::default()
        };
        for (work, warning) in &self.surroundings.unmatched {
            if self.dispatcher.state_of(work).is_none() {
                report.warnings.push(warning.clone());
            }
        }
        report.warnings.extend(self.reload.warning());
        for (spec, why_down) in self.supervisor.works_with_errors() {
            let name = &spec.info.name;
            let state = self.dispatcher.state_of(name).unwrap_or_default();
            report.add(&spec.info);
            if state.running > 0 {
                report.running.insert(name.clone(), state.running as u32);
            }
            if let Some(error) = why_down.or(state.error) {
                report.errors.insert(name.clone(), error.clone());
            }
        }
        report
    }
}

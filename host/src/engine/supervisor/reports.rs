//! Failures on their way to a plugin's hook. Each keeps its process, and the host, until the hook has answered.

use std::time::{Duration, Instant};

use workrole_plugin::__private::protocol::{Failure, ToPlugin};

use super::Supervisor;
use crate::engine::types::{EngineContext, Output, ProcessId};

/// How long the hooks get, after the time in which a new process may start.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_OPEN: usize = 10_000;

pub(super) struct Report {
    failure: Box<Failure>,
    /// Where it has been sent. There is none while its plugin has no process.
    process: Option<ProcessId>,
    deadline: Instant,
}

impl Supervisor {
    pub fn has_reports(&self) -> bool {
        !self.reports.is_empty()
    }

    /// The process that it has happened in goes first, since that may still have the exception.
    pub fn report(&mut self, cx: &mut EngineContext, mut failure: Box<Failure>, ran_in: Option<ProcessId>) {
        if self.reports.len() >= MOST_OPEN {
            tracing::warn!(work = failure.work, "the failure hook is {MOST_OPEN} behind, and misses this one");
            return;
        }
        failure.id = cx.id();
        let spec = self.works().find(|spec| spec.info.name == failure.work);
        let deadline = cx.now + PATIENCE + spec.map_or(Duration::ZERO, |spec| spec.start_timeout);
        let id = failure.id;
        let ran_in = ran_in.filter(|id| self.processes.get_mut(*id).is_some_and(|process| !process.killed));
        self.reports.insert(id, Report { failure, process: None, deadline });
        self.send_report(cx, id, ran_in);
    }

    fn send_report(&mut self, cx: &mut EngineContext, id: u64, to: Option<ProcessId>) {
        let Some(report) = self.reports.get_mut(&id) else { return };
        let serving = || {
            let mut libraries = self.libraries.values().filter(|library| !library.staged);
            let library = libraries.find(|library| {
                library.code.catalog.works.iter().any(|it| it.reports_failures && it.info.name == report.failure.work)
            });
            library?.process()
        };
        let Some(process) = to.or_else(serving) else {
            self.has_unsent_reports = true;
            return;
        };
        report.process = Some(process);
        self.processes.enter(process);
        cx.output(Output::Send(process, ToPlugin::Failure(report.failure.clone())));
    }

    pub fn close_report(&mut self, cx: &mut EngineContext, id: u64) {
        if let Some(Report { process: Some(process), .. }) = self.reports.remove(&id) {
            self.processes.leave(cx, process);
        }
    }

    /// Those that a process has taken to its end go to the next.
    pub(super) fn take_reports_back(&mut self, from: ProcessId) {
        for report in self.reports.values_mut().filter(|report| report.process == Some(from)) {
            report.process = None;
            self.has_unsent_reports = true;
        }
    }

    pub(super) fn advance_reports(&mut self, cx: &mut EngineContext) {
        while let Some((&id, report)) = self.reports.first_key_value()
            && cx.due(report.deadline)
        {
            let work = &report.failure.work;
            let job = report.failure.job;
            tracing::warn!(work, job, "the failure hook has not answered in {PATIENCE:?}");
            self.close_report(cx, id);
        }
        if std::mem::take(&mut self.has_unsent_reports) {
            let unsent = self.reports.iter().filter(|(_, report)| report.process.is_none()).map(|(id, _)| *id);
            for id in Vec::from_iter(unsent) {
                self.send_report(cx, id, None);
            }
        }
    }

    pub fn drop_reports(&mut self, cx: &mut EngineContext) {
        for id in Vec::from_iter(self.reports.keys().copied()) {
            self.close_report(cx, id);
        }
    }
}

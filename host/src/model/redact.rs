//! What is left for someone without the right `payloads`. Errors go too, since they may quote a payload.

use super::{HostState, Instance, Job, Json, Reload, ScheduleStatus, Status};

pub(crate) trait Redact {
    fn redact(&mut self);
}

fn hide(text: &mut String) {
    *text = "(hidden)".into();
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self) {
        self.iter_mut().for_each(T::redact);
    }
}

impl Redact for Job {
    fn redact(&mut self) {
        (self.payload, self.payload_start, self.result, self.redacted) = (Json::default(), None, None, true);
        self.meta.clear();
        let errors = self.errors.iter_mut().map(|attempt| &mut attempt.error);
        errors.chain(&mut self.error).chain(self.progress.iter_mut().map(|it| &mut it.message)).for_each(hide);
    }
}

impl Redact for Instance {
    fn redact(&mut self) {
        (self.input, self.result, self.redacted) = (Json::default(), None, true);
        self.signals.iter_mut().for_each(|signal| signal.data = Json::default());
        self.history.iter_mut().for_each(|entry| entry.data = None);
        self.history.iter_mut().flat_map(|entry| &mut entry.error).chain(&mut self.error).for_each(hide);
    }
}

impl Redact for Reload {
    fn redact(&mut self) {
        // Any other error is about the configuration, which is the business of whoever may reload.
        if self.is_work_error {
            self.error = Some("a one-time work has failed; its error is hidden".into());
        }
    }
}

impl Redact for ScheduleStatus {
    fn redact(&mut self) {
        (self.payload, self.redacted) = (Json::default(), true);
        // A guess at the payload could be tested against it.
        self.version = None;
    }
}

impl Redact for Status {
    fn redact(&mut self) {
        self.works.iter_mut().flat_map(|work| &mut work.error).for_each(hide);
        for host in &mut self.hosts {
            // A work's error may be why a file is refused, or why its host has failed.
            let failure = host.warnings.iter_mut().filter(|_| host.state == HostState::Failed);
            host.errors
                .values_mut()
                .chain(host.refused.iter_mut().map(|it| &mut it.reason))
                .chain(failure)
                .for_each(hide);
        }
    }
}

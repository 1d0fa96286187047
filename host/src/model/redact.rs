//! What is left for someone without the right `payloads`. Errors go too, since they may quote a payload.

use super::{HostState, Instance, Job, Json, Reload, ScheduleStatus, Status};

pub(crate) trait Redact {
    fn redact(&mut self);
}

fn hide(text: &mut String) {
    *text = "(hidden)".into();
}

fn hide_error(error: &mut Option<String>) {
    if let Some(text) = error {
        hide(text);
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self) {
        for item in self {
            item.redact();
        }
    }
}

impl Redact for Job {
    fn redact(&mut self) {
        self.redacted = true;
        self.payload = Json::default();
        self.payload_start = None;
        self.result = None;
        self.meta.clear();
        hide_error(&mut self.error);
        for attempt in &mut self.errors {
            hide(&mut attempt.error);
        }
        if let Some(progress) = &mut self.progress {
            hide(&mut progress.message);
        }
    }
}

impl Redact for Instance {
    fn redact(&mut self) {
        self.redacted = true;
        self.input = Json::default();
        self.result = None;
        hide_error(&mut self.error);
        for signal in &mut self.signals {
            signal.data = Json::default();
        }
        for entry in &mut self.history {
            entry.data = None;
            hide_error(&mut entry.error);
        }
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
        self.redacted = true;
        self.payload = Json::default();
        // A guess at the payload could be tested against it.
        self.version = None;
    }
}

impl Redact for Status {
    fn redact(&mut self) {
        for work in &mut self.works {
            hide_error(&mut work.error);
        }
        for host in &mut self.hosts {
            for error in host.errors.values_mut() {
                hide(error);
            }
            // A work's error may be why a file is refused, or why its host has failed.
            for file in &mut host.refused {
                hide(&mut file.reason);
            }
            if host.state == HostState::Failed {
                for warning in &mut host.warnings {
                    hide(warning);
                }
            }
        }
    }
}

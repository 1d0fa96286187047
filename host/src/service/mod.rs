//! A host's life as its service manager sees it. The console, systemd and Windows share one [`Lifecycle`].

mod definition;
mod lifecycle;
#[cfg(unix)]
mod systemd;
#[cfg(windows)]
pub(crate) mod windows;

use std::time::Duration;

use serde::Serialize;

pub(crate) use definition::{Service, name};
pub(crate) use lifecycle::Lifecycle;
#[cfg(unix)]
pub(crate) use systemd::control;
#[cfg(windows)]
pub(crate) use windows::control;

use crate::{Error, HostState};

/// How much time is asked for at once. It is asked for again and again, so this only bounds a frozen process.
const MORE_TIME: Duration = Duration::from_secs(30);

/// Where a service stands, short of its end.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Starting,
    Running,
    Paused,
    /// Between a request to pause (`true`) or to continue, and its effect.
    #[cfg(windows)]
    Switching(bool),
    Draining,
}

/// Whoever started the process and wants to know how it does. No call may block.
trait Manager: Send {
    /// The phase or its description changed.
    fn show(&mut self, _phase: Phase, _text: &str) {}
    /// The phase takes another [`MORE_TIME`].
    fn ask_for_time(&mut self) {}
    /// The host's loop has turned.
    fn beat(&mut self) {}
    /// The last call, made once.
    fn end(&mut self, _failure: Option<&Error>) {}
}

/// A terminal, where the log says it all.
struct Console;

impl Manager for Console {}

impl Lifecycle {
    /// Reports to systemd if that started this process.
    pub(crate) fn here() -> std::sync::Arc<Self> {
        #[cfg(unix)]
        if let Some(systemd) = systemd::Notifier::from_env() {
            return Self::begin(systemd);
        }
        Self::begin(Console)
    }
}

/// What a service manager says of an installed service.
#[derive(Serialize)]
pub(crate) struct Standing {
    pub name: String,
    pub state: HostState,
    pub pid: Option<u32>,
    /// The host's last status text, or why it ended.
    pub detail: String,
}

fn not_installed(name: &str) -> Error {
    Error::not_found(format!("there is no service {name:?}; run `workrole service install`, or give its --name"))
}

fn not_ours(name: &str) -> Error {
    Error::conflict(format!("the service {name:?} was not made by `workrole service install`; choose another --name"))
}

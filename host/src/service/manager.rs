//! What the console, systemd and Windows each do for a [`Lifecycle`](super::Lifecycle).

use std::time::Duration;

use crate::Error;

/// How much time is asked for at once. It is asked for again and again, so this only bounds a frozen process.
pub(super) const MORE_TIME: Duration = Duration::from_secs(30);

/// Where a service stands, short of its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Starting,
    Running,
    Paused,
    /// These two lie between a request and its effect.
    #[cfg(windows)]
    Pausing,
    #[cfg(windows)]
    Continuing,
    Draining,
}

/// Whoever started the process and wants to know how it does. No call may block.
pub(super) trait Manager: Send {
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
pub(super) struct Console;

impl Manager for Console {}

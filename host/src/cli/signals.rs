//! The ways in which a console or a service manager asks a process to stop.

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows;

use crate::{Error, Result};

#[cfg(unix)]
pub(super) struct Signals(Signal, Signal);

#[cfg(windows)]
pub(super) struct Signals(windows::CtrlC, windows::CtrlBreak, windows::CtrlClose, windows::CtrlShutdown);

impl Signals {
    /// From now on these signals no longer end the process, and none is missed.
    pub fn install() -> Result<Self> {
        #[cfg(unix)]
        let install = || Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?));
        #[cfg(windows)]
        let install =
            || Ok(Self(windows::ctrl_c()?, windows::ctrl_break()?, windows::ctrl_close()?, windows::ctrl_shutdown()?));
        install().map_err(|error: std::io::Error| Error::failed(format!("cannot listen for signals: {error}")))
    }

    pub async fn next(&mut self) {
        #[cfg(unix)]
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {} }
        #[cfg(windows)]
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {}, _ = self.2.recv() => {}, _ = self.3.recv() => {} }
    }
}

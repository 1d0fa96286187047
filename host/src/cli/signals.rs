//! The ways in which a console or a service manager asks a process to stop.

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows;

use crate::{Error, Result};

#[cfg(unix)]
pub(super) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hang_up: Option<Signal>,
}

#[cfg(windows)]
pub(super) struct Signals(windows::CtrlC, windows::CtrlBreak, windows::CtrlClose, windows::CtrlShutdown);

impl Signals {
    /// From now on these signals no longer end the process, and none is missed.
    pub fn install() -> Result<Self> {
        #[cfg(unix)]
        let install = || {
            Ok(Self {
                interrupt: signal(SignalKind::interrupt())?,
                terminate: signal(SignalKind::terminate())?,
                hang_up: hang_up()?,
            })
        };
        #[cfg(windows)]
        let install =
            || Ok(Self(windows::ctrl_c()?, windows::ctrl_break()?, windows::ctrl_close()?, windows::ctrl_shutdown()?));
        install().map_err(|error: std::io::Error| Error::failed(format!("cannot listen for signals: {error}")))
    }

    /// npm's shim passes its signals on, so one to the whole process group comes twice.
    pub async fn skip_echo(&mut self) {
        if has_shim() {
            let echoes = async {
                loop {
                    self.next().await;
                }
            };
            _ = tokio::time::timeout(std::time::Duration::from_secs(1), echoes).await;
        }
    }

    pub async fn next(&mut self) {
        #[cfg(unix)]
        {
            // A closing terminal may hang up twice, and the second must not cut the drain short.
            let mut hang_up = self.hang_up.take();
            let hung_up = async { hang_up.as_mut()?.recv().await };
            tokio::select! {
                _ = self.interrupt.recv() => {}
                _ = self.terminate.recv() => {}
                Some(()) = hung_up => {}
            }
        }
        #[cfg(windows)]
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {}, _ = self.2.recv() => {}, _ = self.3.recv() => {} }
    }
}

fn has_shim() -> bool {
    std::env::var_os("WORKROLE_SHIM").is_some_and(|value| value == "1")
}

/// npm's shim cannot pass a SIGKILL on, and the host would run on with nobody to stop it.
pub(super) async fn shim_is_gone() {
    #[cfg(unix)]
    if has_shim() {
        use std::os::unix::process::parent_id;
        let shim = parent_id();
        while parent_id() == shim {
            tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        }
        return;
    }
    std::future::pending().await
}

/// Left alone where it is ignored, as under `nohup`.
#[cfg(unix)]
fn hang_up() -> std::io::Result<Option<Signal>> {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    let is_ignored = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    };
    if is_ignored { Ok(None) } else { signal(SignalKind::hangup()).map(Some) }
}

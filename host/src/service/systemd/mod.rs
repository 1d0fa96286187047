//! systemd: the messages of `sd_notify(3)` here, the unit file in `unit`, and `systemctl` in `control`.

pub(crate) mod control;
mod unit;

use std::{
    env,
    ffi::OsStr,
    io,
    os::unix::net::{SocketAddr, UnixDatagram},
    time::{Duration, Instant},
};

use super::manager::{MORE_TIME, Manager, Phase};
use crate::Error;

pub(super) struct Notifier {
    socket: UnixDatagram,
    address: SocketAddr,
    /// `None` without a watchdog.
    ping_every: Option<Duration>,
    pinged: Option<Instant>,
    /// What the manager's full queue did not take. It is tried again at the next call.
    unsent: Option<String>,
    warned: bool,
}

impl Notifier {
    pub fn from_env() -> Option<Self> {
        let name = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty())?;
        Self::new(&name).inspect_err(|error| tracing::warn!("cannot use NOTIFY_SOCKET {name:?}: {error}")).ok()
    }

    fn new(name: &OsStr) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        let number = |variable| env::var(variable).ok()?.parse::<u64>().ok();
        let ours = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
        // A quarter rather than the customary half, since a ping also waits for the next beat.
        let ping_every = number("WATCHDOG_USEC").filter(|_| ours).map(|micros| Duration::from_micros(micros / 4));
        Ok(Self { socket, address: address(name)?, ping_every, pinged: None, unsent: None, warned: false })
    }

    fn send(&mut self, message: &str) -> bool {
        let Err(error) = self.socket.send_to_addr(message.as_bytes(), &self.address) else { return true };
        if !self.warned {
            self.warned = true;
            tracing::warn!("cannot notify systemd: {error}");
        }
        false
    }

    /// A lost ping is followed by another, but a lost `READY=1` would fail the start.
    fn send_phase(&mut self) {
        if let Some(message) = self.unsent.take()
            && !self.send(&message)
        {
            self.unsent = Some(message);
        }
    }
}

/// The `sd-notify` crate takes `@name` for a path, and so misses the abstract sockets of containers.
fn address(name: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = name.as_encoded_bytes().strip_prefix(b"@") {
        return <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}

impl Manager for Notifier {
    fn show(&mut self, phase: Phase, text: &str) {
        let flag = match phase {
            Phase::Starting => "",
            Phase::Running | Phase::Paused => "READY=1\n",
            Phase::Draining => "STOPPING=1\n",
        };
        self.unsent = Some(format!("{flag}STATUS={text}\n"));
        self.send_phase();
    }

    fn ask_for_time(&mut self) {
        self.send_phase();
        self.send(&format!("EXTEND_TIMEOUT_USEC={}\n", MORE_TIME.as_micros()));
    }

    fn beat(&mut self) {
        self.send_phase();
        let due = self.ping_every.is_some_and(|every| self.pinged.is_none_or(|last| last.elapsed() >= every));
        if due && self.send("WATCHDOG=1\n") {
            self.pinged = Some(Instant::now());
        }
    }

    fn end(&mut self, failure: Option<&Error>) {
        match failure {
            Some(error) => self.send(&format!("STATUS=failed: {error}\n")),
            None => self.send("STATUS=stopped\n"),
        };
    }
}

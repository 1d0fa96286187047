//! A host's life as its service manager sees it. The console, systemd and Windows share one [`Lifecycle`].

mod definition;
mod lifecycle;
mod manager;
mod status;
#[cfg(unix)]
mod systemd;
#[cfg(windows)]
pub(crate) mod windows;

pub(crate) use definition::{Service, name};
pub(crate) use lifecycle::Lifecycle;
#[cfg(unix)]
pub(crate) use systemd::control;
#[cfg(windows)]
pub(crate) use windows::control;

impl Lifecycle {
    /// Reports to systemd if that started this process.
    pub(crate) fn here() -> std::sync::Arc<Self> {
        #[cfg(unix)]
        if let Some(systemd) = systemd::Notifier::from_env() {
            return Self::begin(systemd);
        }
        Self::begin(manager::Console)
    }
}

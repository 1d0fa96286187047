//! A host's health, as an embedding application or a service manager asks for it.

use super::HostState;

/// How a host is doing, as its watchdog sees it.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Health {
    /// Where it stands in its life.
    pub state: HostState,
    /// Rises about four times a second, and only while the loop turns.
    pub beats: u64,
    /// Whether the loop has turned in the last few seconds.
    pub alive: bool,
    /// Why the store cannot be reached, while the host waits for it.
    pub degraded: Option<String>,
    /// What the configuration names and the host has started without, while the plugin for it is refused. Other works
    /// run meanwhile, but the host is not ready.
    pub missing: Option<String>,
    /// What an operator should know, though work goes on.
    pub warnings: Vec<String>,
}

//! What the commands say of a service, whichever manager has it.

use serde::Serialize;

use crate::{Error, HostState};

/// What a service manager says of an installed service.
#[derive(Serialize)]
pub(crate) struct Installed {
    pub name: String,
    pub state: HostState,
    pub pid: Option<u32>,
    /// The host's last status text, or why it ended.
    pub detail: String,
}

pub(super) fn not_installed(name: &str) -> Error {
    Error::not_found(format!("there is no service {name:?}; run `workrole service install`, or give its --name"))
}

pub(super) fn not_ours(name: &str) -> Error {
    Error::conflict(format!("the service {name:?} was not made by `workrole service install`; choose another --name"))
}

//! Installs and steers a unit through `systemctl`.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::unit;
use crate::{
    Error, HostState, Result,
    service::{
        definition::Service,
        status::{Installed, not_installed, not_ours},
    },
};

const UNITS: &str = "/etc/systemd/system";

pub(crate) fn print(service: &Service) -> Result<String> {
    unit::text(service)
}

/// Writes the unit, or replaces an earlier one, and has it start at boot.
pub(crate) fn install(service: &Service) -> Result<()> {
    let name = &service.name;
    let text = unit::text(service)?;
    if let Some(user) = &service.user
        && Command::new("id").args(["-u", user]).output().is_ok_and(|found| !found.status.success())
    {
        return Err(Error::config(format!("there is no user {user:?}; create it with `useradd --system {user}`")));
    }
    let taken = properties(name)?.get("LoadState").is_some_and(|state| state != "not-found");
    if (taken || path(name).exists()) && !is_ours(name) {
        return Err(not_ours(name));
    }
    write(&path(name), &text).map_err(|error| cannot("write", name, error))?;
    systemctl(&["daemon-reload"])?;
    systemctl(&["enable", &file(name)]).map(drop)
}

/// Stops the service, then removes its unit.
pub(crate) fn uninstall(name: &str) -> Result<()> {
    status(name)?;
    if !is_ours(name) {
        return Err(not_ours(name));
    }
    stop(name)?;
    systemctl(&["disable", &file(name)])?;
    fs::remove_file(path(name)).map_err(|error| cannot("remove", name, error))?;
    // A failed unit stays listed until it is reset, and resetting any other is an error.
    _ = systemctl(&["reset-failed", &file(name)]);
    systemctl(&["daemon-reload"]).map(drop)
}

/// Returns when the service is ready.
pub(crate) fn start(name: &str) -> Result<()> {
    status(name)?;
    let Err(error) = systemctl(&["start", &file(name)]) else { return Ok(()) };
    match status(name) {
        Ok(service) if service.state == HostState::Failed => {
            Err(Error::failed(format!("{name} did not start ({}); see `journalctl -u {name}`", service.detail)))
        }
        _ => Err(error),
    }
}

/// Returns when the service has drained.
pub(crate) fn stop(name: &str) -> Result<()> {
    status(name)?;
    systemctl(&["stop", &file(name)]).map(drop)
}

pub(crate) fn status(name: &str) -> Result<Installed> {
    let properties = properties(name)?;
    let get = |key| properties.get(key).map_or("", String::as_str);
    if get("LoadState") == "not-found" {
        return Err(not_installed(name));
    }
    let text = get("StatusText");
    let state = match get("ActiveState") {
        "activating" if get("SubState").starts_with("auto-restart") => HostState::Failed,
        "activating" => HostState::Starting,
        "deactivating" => HostState::Draining,
        "inactive" => HostState::Stopped,
        "failed" => HostState::Failed,
        _ if text.starts_with("paused") => HostState::Paused,
        _ => HostState::Running,
    };
    // A host that was killed had no last word, so its text is stale.
    let detail = match state {
        HostState::Failed => text.strip_prefix("failed: ").unwrap_or(get("Result")),
        HostState::Stopped => "",
        _ => text.trim_start_matches(|c: char| c.is_ascii_lowercase()).trim_start_matches([':', ',', ' ']),
    };
    let pid = get("MainPID").parse().ok().filter(|pid| *pid != 0);
    Ok(Installed { name: name.into(), state, pid, detail: detail.into() })
}

fn properties(name: &str) -> Result<BTreeMap<String, String>> {
    let shown =
        systemctl(&["show", "--property=LoadState,ActiveState,SubState,Result,MainPID,StatusText", &file(name)])?;
    Ok(shown.lines().filter_map(|line| line.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect())
}

fn systemctl(arguments: &[&str]) -> Result<String> {
    let output = Command::new("systemctl").args(arguments).stdin(Stdio::inherit()).output().map_err(|error| {
        Error::failed(format!("cannot run systemctl: {error}; without systemd, have a supervisor call `workrole run`"))
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        return Err(Error::failed(format!("`systemctl {}` failed: {said}", arguments[0])));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// All or nothing, so that a full disk leaves an earlier unit whole.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(UNITS)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(PermissionsExt::from_mode(0o644))?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

fn is_ours(name: &str) -> bool {
    fs::read_to_string(path(name)).is_ok_and(|text| text.starts_with(unit::MARK))
}

fn cannot(verb: &str, name: &str, error: io::Error) -> Error {
    let fix = if error.kind() == io::ErrorKind::PermissionDenied { "; run this as root" } else { "" };
    Error::failed(format!("cannot {verb} {}: {}{fix}", path(name).display(), error.kind()))
}

fn file(name: &str) -> String {
    format!("{name}.service")
}

fn path(name: &str) -> PathBuf {
    Path::new(UNITS).join(file(name))
}

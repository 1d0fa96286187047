//! The text of a unit file. Each setting has quoting rules of its own: see `systemd.syntax(7)`.

use crate::{
    Error, Result,
    service::definition::{Service, environment_file},
};

/// The first line, by which a unit is known to be safe to replace or remove.
pub(super) const MARK: &str =
    "# Written by `workrole service install`. Keep your changes apart, with `systemctl edit`.";

pub(super) fn text(service: &Service) -> Result<String> {
    let Service { name, program, folder, .. } = service;
    if program.contains(['"', '\'', '\\']) {
        return Err(Error::config(format!(
            "systemd runs no program with a quote or backslash in its path, as in {program:?}; move the program"
        )));
    }
    if folder.ends_with([' ', '\\']) {
        return Err(Error::config(format!(
            "a unit's folder cannot end in a space or backslash, as {folder:?} does; rename it"
        )));
    }
    let flags = arguments(&service.flags);
    let mut store_flags = String::new();
    for flag in service.flags.chunks(2) {
        if ["--config", "--store"].contains(&flag[0].as_str()) {
            store_flags += &arguments(flag);
        }
    }
    let program = word(program);
    let folder = folder.replace('%', "%%");
    let user = match &service.user {
        Some(user) => user_line(user)?,
        None => String::new(),
    };
    let secrets = environment_file(name);
    // PostgreSQL's own RPMs have a unit for each version.
    let versioned = (13..=22).map(|version| format!("postgresql-{version}.service")).collect::<Vec<_>>().join(" ");
    let watchdog = (service.watchdog.as_secs() * 2).max(60);
    Ok(format!(
        "{MARK}
[Unit]
Description=workrole background worker host ({name})
Wants=network-online.target
After=network-online.target
# A database on this machine stops only once the host has recorded its last outcomes.
After=postgresql.service postgresql.target pgbouncer.service
After={versioned}
# Never give up: the store may come back.
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={program} run{flags}
ExecReload={program} reload --pid $MAINPID{store_flags}
WorkingDirectory={folder}
EnvironmentFile=-{secrets}
{user}SyslogIdentifier={name}
Restart=on-failure
RestartSec=5
# Longer than the host's own `watchdog`, which can say what went wrong.
WatchdogSec={watchdog}
# The host extends both for as long as it is starting or draining.
TimeoutStartSec=60
TimeoutStopSec=60
# Only the host is told to stop, so that its plugins can finish their work.
KillMode=mixed
# A plugin that runs out of memory costs only its own process.
OOMPolicy=continue

[Install]
WantedBy=multi-user.target
"
    ))
}

fn user_line(user: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    if user.is_empty() || user.starts_with('-') || !user.chars().all(allowed) {
        return Err(Error::config(format!("{user:?} is not a user's name; give --user a login name or a number")));
    }
    Ok(format!("User={user}\n"))
}

/// Each after a space. systemd expands variables in the arguments, but not in the program's path.
fn arguments(words: &[String]) -> String {
    words.iter().map(|text| format!(" {}", word(text).replace('$', "$$"))).collect()
}

/// One word of a command line.
fn word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c)) {
        return text.into();
    }
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

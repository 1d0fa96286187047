//! What `service install` hands to a manager, checked once for all of them.

use std::{
    path::{Component, Path, PathBuf},
    time::Duration,
};

use crate::{Config, Error, Result, store::Location};

/// Every text in it is UTF-8 without control characters, and none is a secret.
pub(crate) struct Service {
    pub(super) name: String,
    pub(super) user: Option<String>,
    pub(super) program: String,
    pub(super) folder: String,
    /// Those of `run`.
    pub(super) flags: Vec<String>,
    /// The manager must wait longer than the host does: for its `watchdog` under systemd, and its `grace` on Windows.
    #[cfg(unix)]
    pub(super) watchdog: Duration,
    #[cfg(windows)]
    pub(super) grace: Duration,
}

impl Service {
    /// A service that runs this program in the folder of `config`.
    pub fn new(name: &str, user: Option<&str>, config: &Config) -> Result<Self> {
        let program = std::env::current_exe()
            .map_err(|error| Error::failed(format!("cannot tell where this program is: {error}")))?;
        Ok(Self {
            name: name.into(),
            user: user.map(plain).transpose()?,
            program: path_text(&program)?,
            folder: path_text(&config.folder)?,
            flags: Vec::new(),
            #[cfg(unix)]
            watchdog: config.watchdog,
            #[cfg(windows)]
            grace: config.grace,
        })
    }

    pub fn flag(&mut self, flag: &str, value: &str) -> Result<()> {
        self.flags.extend([flag.into(), plain(value)?]);
        Ok(())
    }

    /// These come after all the flags that have values.
    pub fn argument(&mut self, word: &str) -> Result<()> {
        self.flags.push(plain(word)?);
        Ok(())
    }

    pub fn path_flag(&mut self, flag: &str, path: &Path) -> Result<()> {
        self.flag(flag, &path_text(path)?)
    }

    pub fn store(&mut self, store: &Location) -> Result<()> {
        match store {
            Location::File(path) => self.path_flag("--store", path),
            Location::Memory => self.flag("--store", ":memory:"),
            Location::Postgres { url, .. } if may_hold_password(url) => Err(Error::config(format!(
                "the store's URL holds a password, which every user could read in a service's command line; \
                 leave out --store and WORKROLE_STORE here, and {}",
                where_secrets_go(&self.name)
            ))),
            Location::Postgres { url, .. } => self.flag("--store", url),
        }
    }
}

#[cfg(unix)]
pub(super) fn environment_file(name: &str) -> String {
    format!("/etc/workrole/{name}.env")
}

#[cfg(unix)]
fn where_secrets_go(name: &str) -> String {
    format!("set the variable in {}, which only root needs to read", environment_file(name))
}

#[cfg(windows)]
fn where_secrets_go(_name: &str) -> String {
    "put the store in a configuration file that only the service's account can read".into()
}

/// The rule for `--name`, which becomes a file's name and a registry key.
pub(crate) fn name(name: &str) -> Result<String, String> {
    let name = name.strip_suffix(".service").unwrap_or(name);
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed) {
        return Ok(name.into());
    }
    Err("a service's name is 1 to 64 letters, digits, `-`, `_` and `.`, and starts with a letter or digit".into())
}

/// Errs towards yes: a parameter's name can be percent-encoded, and a password can hold a raw `/` or `@`.
fn may_hold_password(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let mut names = rest.split(['?', '&']).skip(1).filter_map(|parameter| parameter.split('=').next());
    rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
        || names.any(|name| name.contains('%') || name.to_lowercase().contains("password"))
}

fn path_text(path: &Path) -> Result<String> {
    // systemd refuses `..`. Other paths keep their links, so that a link to the current release can be moved.
    let resolved = if path.components().any(|part| part == Component::ParentDir) {
        path.canonicalize().or_else(|_| std::path::absolute(path))
    } else {
        std::path::absolute(path)
    };
    let resolved = resolved.map_err(|error| Error::config(format!("cannot resolve {path:?}: {error}")))?;
    let path: PathBuf = resolved.components().collect();
    match path.to_str() {
        Some(text) => plain(text),
        None => Err(Error::config(format!("{path:?} is not UTF-8, as a service's paths must be; rename it"))),
    }
}

fn plain(text: &str) -> Result<String> {
    if text.contains(char::is_control) {
        return Err(Error::config(format!("{text:?} holds a control character, which a service cannot; rename it")));
    }
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_password_however_it_is_spelt() {
        for rest in ["u:p@h/d", "u:p/w@x@h/d", "h/d?password=p", "h?user=u&sslpassword=p", "h/d?%70assword=p"] {
            assert!(may_hold_password(&format!("postgres://{rest}")), "{rest}");
        }
        for rest in ["u@h:5432/d", "h:5432/passwords", "/d?host=%2Frun%2Fpostgresql", "[::1]/d?sslmode=require"] {
            assert!(!may_hold_password(&format!("postgres://{rest}")), "{rest}");
        }
    }
}

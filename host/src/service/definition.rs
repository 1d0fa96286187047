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
    /// The configured `watchdog` under systemd, and `grace` on Windows: the manager must wait longer than the host.
    pub(super) patience: Duration,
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
            patience: if cfg!(windows) { config.grace } else { config.watchdog },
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
                super::control::where_secrets_go(&self.name)
            ))),
            Location::Postgres { url, .. } => self.flag("--store", url),
        }
    }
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
    let resolved = match path.components().any(|part| part == Component::ParentDir) {
        true => path.canonicalize().or_else(|_| std::path::absolute(path)),
        false => std::path::absolute(path),
    };
    let path: PathBuf =
        resolved.map_err(|error| Error::config(format!("cannot resolve {path:?}: {error}")))?.components().collect();
    plain(
        path.to_str()
            .ok_or_else(|| Error::config(format!("{path:?} is not UTF-8, as a service's paths must be; rename it")))?,
    )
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

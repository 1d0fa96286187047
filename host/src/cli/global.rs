//! The options of every command, and the configuration and the store that they lead to.

use std::path::PathBuf;

use super::log;
use crate::{
    Client, Config, Result,
    store::{Location, OldStore},
};

pub(super) const DEFAULT_FILE: &str = "workrole.toml";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(super) struct Global {
    /// The configuration file [env: WORKROLE_CONFIG] [default: ./workrole.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A SQLite file or a postgres:// URL [env: WORKROLE_STORE] [default: workrole.db]
    #[arg(long, global = true, value_name = "PATH|URL")]
    pub store: Option<PathBuf>,
    /// The schema of PostgreSQL that holds the store [env: WORKROLE_SCHEMA] [default: workrole]
    #[arg(long, global = true, value_name = "NAME", value_parser = schema)]
    pub schema: Option<String>,
    #[command(flatten)]
    pub log: log::Args,
}

impl Global {
    /// The configuration file in use, if any.
    pub fn file(&self) -> Option<PathBuf> {
        if self.config.is_some() {
            return self.config.clone();
        }
        if is_set("WORKROLE_CONFIG") {
            return std::env::var_os("WORKROLE_CONFIG").map(PathBuf::from);
        }
        // A link that leads nowhere counts as present, so that it is reported and not passed over.
        let default = PathBuf::from(DEFAULT_FILE);
        if default.symlink_metadata().is_ok() { Some(default) } else { None }
    }

    pub fn config(&self) -> Result<Config> {
        let mut config = match self.file() {
            Some(file) => Config::load(file)?,
            None => Config::default(),
        };
        config = config.with_env()?;
        if let Some(store) = &self.store {
            config = config.store(store);
        }
        if let Some(schema) = &self.schema {
            config = config.schema(schema);
        }
        Ok(config)
    }

    pub async fn client(&self, old: OldStore) -> Result<Client> {
        connect(&self.config()?, old).await
    }

    /// It refuses a store in memory, where its changes would be lost.
    pub async fn writer(&self, old: OldStore) -> Result<Client> {
        connect(&self.config()?.lasting()?, old).await
    }
}

/// An empty variable counts as unset.
pub(super) fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

pub(super) fn schema(name: &str) -> Result<String, String> {
    Location::check_schema(name)?;
    Ok(name.into())
}

/// Its changes are recorded as those of the system's user.
pub(super) async fn connect(config: &Config, old: OldStore) -> Result<Client> {
    Ok(Client::open(config, old).await?.acting(&system_user(), "cli"))
}

pub(super) fn system_user() -> String {
    #[cfg(unix)]
    // SAFETY: it touches no memory, and cannot fail.
    let nameless = || format!("uid {}", unsafe { libc::geteuid() });
    #[cfg(not(unix))]
    let nameless = || "unknown".into();
    let user = whoami::username().unwrap_or_else(|_| nameless());
    match std::env::var("SUDO_USER") {
        Ok(other) if !other.is_empty() && other != user => format!("{user} (by sudo from {other})"),
        _ => user,
    }
}

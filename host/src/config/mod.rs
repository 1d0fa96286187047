//! What a host is told, by a file, the environment or an application.
//!
//! `file`, `plugins` and `reload` add methods to [`Config`]. The other modules are its parts, and do not know it.

mod code;
mod file;
mod keys;
mod location;
mod plugins;
mod program;
mod redaction;
mod reload;
mod secret;
mod settings;
#[cfg(test)]
mod tests;
mod tokens;
mod value;
mod work;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use workrole_plugin::__private::limits;

use crate::{
    Error, Result,
    paths::absolute,
    store::{Keyring, Location, types::Retention},
    text,
};
pub(crate) use code::{Code, Language, node_package};
pub(crate) use program::{ProgramConfig, Recycling, names_library};
pub(crate) use redaction::redact;
use secret::Secret;
pub(crate) use tokens::Access;
use tokens::TokenConfig;
#[cfg(feature = "web")]
pub(crate) use tokens::{Digest, Right, Token, digest};
use value::{integer, one_of};
use work::MOST_SLOTS;
pub(crate) use work::WorkConfig;

const SHORTEST_LEASE: Duration = Duration::from_millis(500);
const DAY: u64 = 86_400;

/// The keys of `workrole.toml`. A later call overrides an earlier one.
///
/// ```
/// use std::time::Duration;
/// use workrole::{Config, Isolation};
///
/// let config = Config::default().store("jobs.db").concurrency(4).plugins(["plugins"]).isolation(Isolation::Process);
/// let config = Config::parse("keep_done = '1h'")?.lease(Duration::from_secs(10)).grace(Duration::from_secs(30));
/// # Ok::<(), workrole::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    /// Where relative paths in the file start.
    pub(crate) folder: PathBuf,
    /// In its `schema`. An error is kept until the store is needed, so that a later setting can replace it.
    pub(crate) store: Result<Location>,
    pub(crate) schema: Option<String>,
    pub(crate) encryption_keys: Vec<Secret>,
    /// `None` is the default folder, which need not exist.
    pub(crate) plugins: Option<Vec<PathBuf>>,
    pub(crate) name: Option<String>,
    pub(crate) isolation: Isolation,
    pub(crate) concurrency: usize,
    pub(crate) scheduler: SchedulerName,
    pub(crate) lease: Duration,
    pub(crate) grace: Duration,
    pub(crate) store_outage: Duration,
    pub(crate) watchdog: Duration,
    pub(crate) keep_done: Duration,
    pub(crate) keep_dead: Duration,
    pub(crate) keep_workflows: Duration,
    pub(crate) keep_audit: Duration,
    pub(crate) on_dead: Option<String>,
    session_timeout: Duration,
    tokens: BTreeMap<String, TokenConfig>,
    pub(crate) works: BTreeMap<String, WorkConfig>,
    /// By `plugin.NAME`, which stands wherever a library has its file.
    pub(crate) programs: BTreeMap<PathBuf, ProgramConfig>,
    /// The `[plugin.NAME]` tables that name no program, by NAME. They are for drop-ins, or for a command's files.
    pub(crate) bare_plugins: BTreeMap<String, ProgramConfig>,
    /// The connection to a test in another language, which has the works.
    pub(crate) attached: Option<std::sync::Arc<std::net::TcpStream>>,
}

/// Where drop-in libraries run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Each in a child process, which contains a crash, can be killed, and really unloads.
    Process,
    /// In the host's own process, which gives up those three.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SchedulerName {
    Priority,
    Weighted,
    Aging,
}

impl Default for Config {
    fn default() -> Self {
        Self::at(PathBuf::new())
    }
}

impl Config {
    /// The keys that take one word, in the file or as `WORKROLE_` and the key in capitals.
    const KEYS: [&str; 16] = [
        "store",
        "schema",
        "name",
        "isolation",
        "concurrency",
        "scheduler",
        "lease",
        "grace",
        "store_outage",
        "watchdog",
        "keep_done",
        "keep_dead",
        "keep_workflows",
        "keep_audit",
        "on_dead",
        "session_timeout",
    ];

    fn at(folder: PathBuf) -> Self {
        Self {
            store: Ok(Location::File(absolute(&folder.join("workrole.db")))),
            schema: None,
            encryption_keys: Vec::new(),
            folder: absolute(&folder),
            plugins: None,
            name: None,
            isolation: Isolation::Process,
            concurrency: 8,
            scheduler: SchedulerName::Priority,
            lease: Duration::from_secs(30),
            grace: Duration::from_secs(120),
            store_outage: Duration::from_secs(300),
            watchdog: Duration::from_secs(30),
            keep_done: Duration::from_secs(DAY),
            keep_dead: Duration::from_secs(180 * DAY),
            keep_workflows: Duration::from_secs(180 * DAY),
            keep_audit: Duration::from_secs(366 * DAY),
            on_dead: None,
            session_timeout: Duration::from_secs(DAY / 2),
            tokens: BTreeMap::new(),
            works: BTreeMap::new(),
            programs: BTreeMap::new(),
            bare_plugins: BTreeMap::new(),
            attached: None,
        }
    }

    /// Applies `WORKROLE_STORE`, `WORKROLE_CONCURRENCY` and so on. `WORKROLE_PLUGINS` is a list like `PATH`, and
    /// `WORKROLE_ENCRYPTION_KEYS` has commas between its keys.
    pub fn with_env(mut self) -> Result<Self> {
        for key in Self::KEYS {
            let variable = format!("WORKROLE_{}", key.to_uppercase());
            if let Some(value) = std::env::var_os(&variable).filter(|value| !value.is_empty()) {
                let set = self.set(key, &value.to_string_lossy(), Path::new(""));
                set.map_err(|rule| Error::config(format!("{variable}: {rule}")))?;
            }
        }
        if let Some(keys) = keys::from_env() {
            self.encryption_keys = keys;
        }
        if let Some(folders) = std::env::var_os("WORKROLE_PLUGINS").filter(|value| !value.is_empty()) {
            self = self.plugins(std::env::split_paths(&folders));
        }
        Ok(self)
    }

    /// The path of a SQLite file, a `postgres://` URL, or `:memory:` for a store that lasts as long as its handles.
    pub fn store(mut self, store: impl AsRef<Path>) -> Self {
        self.set_store(location::parse(store.as_ref(), Path::new("")));
        self
    }

    /// The schema of PostgreSQL that holds the store. The default is `workrole`. Stores in different schemas share nothing.
    pub fn schema(mut self, schema: impl Into<String>) -> Self {
        self.set_schema(schema.into());
        self
    }

    /// The keys that encrypt users' values in the store, each as 64 hexadecimal digits. The first seals, and all open.
    pub fn encryption_keys(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { encryption_keys: keys.into_iter().map(|key| Secret::Text(key.into())).collect(), ..self }
    }

    fn set_store(&mut self, store: Result<Location>) {
        self.store = match &self.schema {
            Some(schema) => store.and_then(|store| store.in_schema(schema)),
            None => store,
        };
    }

    fn set_schema(&mut self, schema: String) {
        self.schema = Some(schema);
        self.set_store(self.store.clone());
    }

    /// The folders of drop-in libraries.
    pub fn plugins(self, folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self { plugins: Some(folders.into_iter().map(|folder| absolute(folder.as_ref())).collect()), ..self }
    }

    /// What `status` calls this host. The default is the machine's name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Where drop-ins run.
    pub fn isolation(self, isolation: Isolation) -> Self {
        Self { isolation, ..self }
    }

    /// How many runs there may be at once, from 1 to 10,000. The default is 8.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// How long a host may be silent before it is taken for dead. The default is 30 seconds.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.min(limits::LONGEST), ..self }
    }

    /// How long a stop waits for running work. The default is two minutes.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: grace.min(limits::LONGEST), ..self }
    }

    fn set(&mut self, key: &str, value: &str, base: &Path) -> Result<(), String> {
        let duration = || text::parse_duration(value);
        match key {
            "store" => {
                let store = location::parse(value.as_ref(), base).map_err(|error| error.to_string())?;
                self.set_store(Ok(store));
            }
            "schema" => {
                Location::check_schema(value)?;
                self.set_schema(value.into());
            }
            "name" => self.name = Some(value.into()),
            "isolation" => {
                self.isolation = one_of(value, &[("process", Isolation::Process), ("none", Isolation::None)])?
            }
            "scheduler" => {
                use SchedulerName::*;
                self.scheduler = one_of(value, &[("priority", Priority), ("weighted", Weighted), ("aging", Aging)])?;
            }
            "concurrency" => self.concurrency = integer(value, 1..=MOST_SLOTS)?,
            "lease" => self.lease = duration()?,
            "grace" => self.grace = duration()?,
            "store_outage" => self.store_outage = duration()?,
            "watchdog" => self.watchdog = duration()?,
            "keep_done" => self.keep_done = duration()?,
            "keep_dead" => self.keep_dead = duration()?,
            "keep_workflows" => self.keep_workflows = duration()?,
            "keep_audit" => self.keep_audit = duration()?,
            "on_dead" => {
                limits::name(value)?;
                self.on_dead = Some(value.into());
            }
            "session_timeout" if duration()? < Duration::from_secs(1) => {
                return Err(format!("{value:?} is too short; give at least 1s"));
            }
            "session_timeout" => self.session_timeout = duration()?,
            _ => return Err("it is not a key of a host".into()),
        }
        self.check_values()
    }

    /// The rules that the builder's methods cannot report on.
    fn check_values(&self) -> Result<(), String> {
        integer(&self.concurrency.to_string(), 1..=MOST_SLOTS).map_err(|rule| format!("concurrency: {rule}"))?;
        if let Some(name) = &self.name {
            limits::key(name)?;
        }
        let shortest = self.lease.min(self.watchdog);
        if shortest < SHORTEST_LEASE {
            return Err(format!("{shortest:?} is too short for `lease` or `watchdog`; give at least 500ms"));
        }
        Ok(())
    }

    /// For a command whose effect must outlive it.
    pub(crate) fn lasting(self) -> Result<Self> {
        match self.store {
            Ok(Location::Memory) => Err(Error::config(
                "the store :memory: ends with this command, and no host can see it; give a file or a postgres:// URL",
            )),
            _ => Ok(self),
        }
    }

    pub(crate) fn retention(&self) -> Retention {
        Retention {
            done: limits::millis(self.keep_done),
            dead: limits::millis(self.keep_dead),
            workflows: limits::millis(self.keep_workflows),
            audit: limits::millis(self.keep_audit),
        }
    }

    /// The keys are read only as a store is opened, so that other commands work without them.
    pub(crate) fn keyring(&self) -> Result<Keyring> {
        keys::read(&self.encryption_keys)
    }

    /// Only a host that listens reads the tokens' secrets.
    #[cfg_attr(not(feature = "web"), allow(dead_code))]
    pub(crate) fn access(&self) -> Result<Access> {
        Ok(Access { tokens: tokens::read(&self.tokens)?, session_timeout: self.session_timeout })
    }

    /// Keeps the tokens' variables from plugins and their programs.
    pub(crate) fn withhold_tokens(&self) {
        for variable in self.tokens.values().filter_map(TokenConfig::variable) {
            workrole_plugin::__private::withhold(variable);
        }
    }
}

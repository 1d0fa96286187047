//! `[plugin.NAME]`: a plugin that is a program, or the limits of a drop-in's process.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use toml::Value;

use super::{
    code::Code,
    settings::Settings,
    value::{integer, memory_size, word, words},
};
use crate::{paths::absolute, text};

pub(super) const KEYS: [&str; 8] =
    ["command", "code", "max_jobs", "max_memory", "processes", "watch", "env", "start_timeout"];

/// Heavy imports take tens of seconds on a busy machine, and a program that is refused for that would be at each retry
/// too. One that fails exits, and is refused at once, so only one that hangs waits this out.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A process past either limit is replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Recycling {
    pub max_jobs: Option<u64>,
    /// In bytes.
    pub max_memory: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct ProgramConfig {
    /// The file and line, for messages.
    pub place: String,
    /// One of these two says what to run.
    pub(super) command: Vec<String>,
    pub code: Option<Code>,
    pub processes: usize,
    pub recycling: Recycling,
    /// It has a key that means nothing for a drop-in.
    needs_program: bool,
    pub watch: Vec<PathBuf>,
    /// In the folders of `watch`, only source files count.
    pub watches_sources: bool,
    pub env: Settings,
    /// They lead a client in the program to the host's store. Its own `env` beats them.
    pub(super) store_variables: BTreeMap<String, String>,
    pub start_timeout: Duration,
    /// A host does not start without it.
    pub is_required: bool,
    /// What it prints is shown only as the reason for a refusal.
    pub is_quiet: bool,
}

impl ProgramConfig {
    pub(super) fn new(place: String) -> Self {
        Self {
            place,
            command: Vec::new(),
            code: None,
            processes: 1,
            recycling: Recycling::default(),
            needs_program: false,
            watch: Vec::new(),
            watches_sources: false,
            env: Settings::default(),
            store_variables: BTreeMap::new(),
            start_timeout: START_TIMEOUT,
            is_required: false,
            is_quiet: false,
        }
    }

    pub(super) fn has_program(&self) -> bool {
        !self.command.is_empty() || self.code.is_some()
    }

    pub fn command(&self) -> Result<Vec<String>, String> {
        match &self.code {
            Some(code) => code.command(),
            None => Ok(self.command.clone()),
        }
    }

    /// Whether it has limits for a drop-in's process, and nothing else.
    pub(super) fn fits_drop_in(&self) -> bool {
        !self.needs_program && self.recycling != Recycling::default()
    }

    pub fn set(&mut self, key: &str, value: Value, folder: &Path) -> Result<(), String> {
        self.needs_program |= !["max_jobs", "max_memory"].contains(&key);
        match (key, value) {
            ("max_jobs", count) => self.recycling.max_jobs = Some(integer(&word(&count)?, 1..=1_000_000_000)?),
            ("max_memory", size) => self.recycling.max_memory = Some(memory_size(&word(&size)?)?),
            ("command" | "code", _) if self.has_program() => {
                return Err("both `command` and `code` say what to run; give one".into());
            }
            ("code", code) => match &Code::sort(&words(&code)?, folder)?[..] {
                [code] => self.code = Some(code.clone()),
                _ => return Err(r#"expected files or modules of one language, as in ["tasks.py"]"#.into()),
            },
            ("command", list @ Value::Array(_)) => self.command = words(&list)?,
            ("command", _) => return Err(r#"expected a list of words, as in ["node", "tasks.js"]"#.into()),
            ("env", Value::Table(table)) => self.env = Settings(table),
            ("env", _) => return Err(r#"expected a table, as in env = { PYTHONPATH = "src" }"#.into()),
            ("watch", paths) => self.watch = words(&paths)?.iter().map(|path| absolute(&folder.join(path))).collect(),
            ("processes", count) => self.processes = integer(&word(&count)?, 1..=256)?,
            ("start_timeout", time) => self.start_timeout = text::parse_duration(&word(&time)?)?,
            _ => return Err("it is not a key of a plugin".into()),
        }
        Ok(())
    }

    /// The words of its command and of its plain variables, any of which may be a path to its code.
    pub fn possible_paths(&self) -> impl Iterator<Item = PathBuf> {
        let variables = self.env.0.values().filter_map(Value::as_str).flat_map(std::env::split_paths);
        let code = self.code.iter().flat_map(|code| &code.words);
        self.command.iter().chain(code).map(PathBuf::from).chain(variables)
    }

    /// Only a host reads the variables that these come from.
    pub fn variables(&self) -> Result<BTreeMap<String, String>, String> {
        let json = self.env.resolve().map_err(|rule| format!("env: {rule}"))?;
        let own: BTreeMap<String, String> =
            serde_json::from_str(json.get()).map_err(|_| "env: each value is text; put it in quotes")?;
        Ok(self.store_variables.clone().into_iter().chain(own).collect())
    }
}

/// Whether `[plugin.NAME]` means this library: `billing` stands for `libbilling.so` and `billing.dll`.
pub(crate) fn names_library(name: &str, file: &Path) -> bool {
    let name = name.replace('-', "_");
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_");
    stem == name || stem.strip_prefix("lib") == Some(name.as_str())
}

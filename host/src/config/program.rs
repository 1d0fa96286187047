//! `[plugin.NAME]`: a plugin that is a program, or the limits of a drop-in's process.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use toml::Value;

use super::{Code, Config, Settings, absolute, file::word, whole};
use crate::{Error, Result, text};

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
    command: Vec<String>,
    pub code: Option<Code>,
    pub processes: usize,
    pub recycling: Recycling,
    /// It has a key that means nothing for a drop-in.
    needs_program: bool,
    pub watch: Vec<PathBuf>,
    /// In the folders of `watch`, only source files count.
    pub watches_sources: bool,
    pub env: Settings,
    /// Which lead a client in the program to the host's store. Its own `env` beats them.
    store_variables: BTreeMap<String, String>,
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
        self.code.as_ref().map_or_else(|| Ok(self.command.clone()), Code::command)
    }

    pub fn set(&mut self, key: &str, value: Value, folder: &Path) -> Result<(), String> {
        let words = |value: &Value| -> Result<Vec<String>, String> {
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(word).collect()
        };
        self.needs_program |= !["max_jobs", "max_memory"].contains(&key);
        match (key, value) {
            ("max_jobs", count) => self.recycling.max_jobs = Some(whole(&word(&count)?, 1..=1_000_000_000)?),
            ("max_memory", size) => self.recycling.max_memory = Some(parse_size(&word(&size)?)?),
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
            ("processes", count) => self.processes = whole(&word(&count)?, 1..=256)?,
            (_, time) => self.start_timeout = text::parse_duration(&word(&time)?)?,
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
        let variables = serde_json::from_str(self.env.resolve().map_err(|rule| format!("env: {rule}"))?.get());
        let own: BTreeMap<String, String> = variables.map_err(|_| "env: each value is text; put it in quotes")?;
        Ok(self.store_variables.clone().into_iter().chain(own).collect())
    }
}

/// No process fits into less than a megabyte, so a smaller number lacks its unit.
fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.trim().split_at(text.trim().find(char::is_alphabetic).unwrap_or(0));
    let unit: u64 = match unit.to_lowercase().as_str() {
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        _ => 0,
    };
    let bytes = number.trim().parse::<f64>().map(|number| (number * unit as f64) as u64);
    let rule = || format!(r#"{text:?} is not a size from 1MB; write it like "500MB", "1.5GB" or "512MiB""#);
    bytes.ok().filter(|bytes| *bytes >= 1_000_000).ok_or_else(rule)
}

/// Whether `[plugin.NAME]` means this library: `billing` stands for `libbilling.so` and `billing.dll`.
pub(crate) fn names_library(name: &str, file: &Path) -> bool {
    let (name, stem) =
        (name.replace('-', "_"), file.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_"));
    stem == name || stem.strip_prefix("lib") == Some(name.as_str())
}

impl Config {
    pub(crate) fn recycling(&self, file: &Path) -> Recycling {
        let of_library =
            || self.bare_plugins.iter().find(|(name, _)| names_library(name, file)).map(|(_, table)| table);
        self.programs.get(file).or_else(of_library).map(|table| table.recycling).unwrap_or_default()
    }

    /// Adds a plugin for each language among a command's files and modules, with these keys. A table of its name gives
    /// it the rest.
    pub(crate) fn with_code(mut self, given: &[String], keys: &[(&str, String)]) -> Result<Self> {
        let mut taken = None;
        for code in Code::sort(given, Path::new("")).map_err(Error::invalid)? {
            let name = if taken == Some(code.name()) { format!("{}-js", code.name()) } else { code.name() };
            let file = PathBuf::from(format!("plugin.{name}"));
            let table = self.programs.remove(&file).or_else(|| self.bare_plugins.remove(&name));
            let mut program = table.unwrap_or_else(|| ProgramConfig::new("the arguments".into()));
            (program.command, program.code, program.is_required) = (Vec::new(), Some(code), true);
            for (key, value) in keys {
                let refusal = |rule| Error::invalid(format!("--{}: {rule}", key.replace('_', "-")));
                program.set(key, Value::String(value.clone()), &self.folder).map_err(refusal)?;
            }
            self.programs.insert(file, program);
            taken = Some(name);
        }
        Ok(self)
    }

    /// Has each program without a `watch` of its own swapped when a source file of the project changes.
    pub(crate) fn watching_sources(mut self) -> Self {
        for program in self.programs.values_mut() {
            // Its mistake may be mended in a moment.
            program.is_required = false;
            if program.watch.is_empty() {
                let folders = program.code.iter().flat_map(Code::files).filter_map(Path::parent);
                program.watch = folders.filter(|it| !it.starts_with(&self.folder)).map(PathBuf::from).collect();
                program.watch.push(self.folder.clone());
                program.watches_sources = true;
            }
        }
        self
    }

    pub(crate) fn with_store_variables(mut self, variables: &BTreeMap<String, String>) -> Self {
        for program in self.programs.values_mut() {
            program.store_variables.clone_from(variables);
        }
        self
    }

    pub(super) fn check_programs(&self) -> Result<(), String> {
        let lacks_program = |table: &&ProgramConfig| table.needs_program || table.recycling == Recycling::default();
        if let Some(ProgramConfig { place, .. }) = self.bare_plugins.values().find(lacks_program) {
            return Err(format!(
                r#"{place}: the plugin has no command; give one, as in command = ["node", "tasks.js"], or its files, as in code = ["tasks.py"]"#
            ));
        }
        for ProgramConfig { place, watch, code, .. } in self.programs.values() {
            if let Some(path) = watch.iter().find(|path| !path.exists()) {
                return Err(format!("{place}: watch: {} does not exist; correct the path", path.display()));
            }
            if let Some(path) = code.iter().flat_map(Code::files).find(|path| !path.exists()) {
                return Err(format!("{place}: {} does not exist; correct the path, or build it", path.display()));
            }
        }
        Ok(())
    }
}

//! `[plugin.NAME]`: a plugin that is a program.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use toml::Value;

use super::{Code, Config, Settings, absolute, file::word, whole};
use crate::{Error, Result, text};

pub(super) const KEYS: [&str; 6] = ["command", "code", "processes", "watch", "env", "start_timeout"];

#[derive(Clone, Debug)]
pub(crate) struct ProgramConfig {
    /// The file and line, for messages.
    pub place: String,
    /// One of these two says what to run.
    command: Vec<String>,
    pub code: Option<Code>,
    pub processes: usize,
    pub watch: Vec<PathBuf>,
    /// In the folders of `watch`, only source files count.
    pub watches_sources: bool,
    pub env: Settings,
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
            watch: Vec::new(),
            watches_sources: false,
            env: Settings::default(),
            start_timeout: Duration::from_secs(10),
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
        match (key, value) {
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
        variables.map_err(|_| "env: each value is text; put it in quotes".into())
    }
}

impl Config {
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

    pub(super) fn check_programs(&self) -> Result<(), String> {
        if let Some(ProgramConfig { place, .. }) = self.bare_plugins.values().next() {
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

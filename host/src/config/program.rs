//! `[plugin.NAME]`: a plugin that is a program.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use toml::Value;

use super::{Settings, absolute, file::word, whole};
use crate::text;

pub(super) const KEYS: [&str; 5] = ["command", "processes", "watch", "env", "start_timeout"];

#[derive(Clone, Debug)]
pub(crate) struct ProgramConfig {
    /// The file and line, for messages.
    pub place: String,
    pub command: Vec<String>,
    pub processes: usize,
    pub watch: Vec<PathBuf>,
    pub env: Settings,
    pub start_timeout: Duration,
}

impl ProgramConfig {
    pub(super) fn new(place: String) -> Self {
        let (command, watch, env) = Default::default();
        Self { place, command, processes: 1, watch, env, start_timeout: Duration::from_secs(10) }
    }

    pub(super) fn set(&mut self, key: &str, value: Value, folder: &Path) -> Result<(), String> {
        let words = |value: &Value| -> Result<Vec<String>, String> {
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(word).collect()
        };
        match (key, value) {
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
        self.command.iter().map(PathBuf::from).chain(variables)
    }

    /// Only a host reads the variables that these come from.
    pub fn variables(&self) -> Result<BTreeMap<String, String>, String> {
        let variables = serde_json::from_str(self.env.resolve().map_err(|rule| format!("env: {rule}"))?.get());
        variables.map_err(|_| "env: each value is text; put it in quotes".into())
    }
}

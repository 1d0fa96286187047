//! The plugins of a configuration as a whole, and what the command line adds to them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use toml::Value;

use super::{
    Config,
    code::Code,
    program::{ProgramConfig, Recycling, names_library},
};
use crate::{Error, Result};

impl Config {
    pub(crate) fn plugin_folders(&self) -> Vec<PathBuf> {
        self.plugins.clone().unwrap_or_else(|| vec![self.folder.join("plugins")])
    }

    pub(crate) fn recycling(&self, file: &Path) -> Recycling {
        if let Some(program) = self.programs.get(file) {
            return program.recycling;
        }
        match self.bare_plugins.iter().find(|(name, _)| names_library(name, file)) {
            Some((_, table)) => table.recycling,
            None => Recycling::default(),
        }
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
            program.command.clear();
            program.code = Some(code);
            program.is_required = true;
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

    /// What a host needs before it loads anything.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_values().map_err(Error::config)?;
        self.check_programs().map_err(Error::config)?;
        match self.plugins.iter().flatten().find(|folder| !folder.is_dir()) {
            Some(folder) => Err(Error::config(format!(
                "{} is not a folder; `plugins` lists folders of libraries, so create it or correct the path",
                folder.display()
            ))),
            None => Ok(()),
        }
    }

    fn check_programs(&self) -> Result<(), String> {
        if let Some(ProgramConfig { place, .. }) = self.bare_plugins.values().find(|table| !table.fits_drop_in()) {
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

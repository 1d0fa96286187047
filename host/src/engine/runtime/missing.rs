//! What the configuration names, and the host has started without because a plugin was refused.
//!
//! A file in a plugin folder may be a stray one, so it counts only through the configured works that are not there.
//! What is refused later is not missed, since the old code serves on.

use workrole_plugin::__private::limits::excerpt;

use crate::{Config, model::HostReport, plugins::Found};

pub(super) struct Missing {
    /// Each as `plugin.NAME`.
    programs: Vec<String>,
    works: Vec<String>,
}

impl Missing {
    pub fn at_start(config: &Config, found: &Found) -> Self {
        let programs = found.refused.iter().filter(|(file, _)| config.programs.contains_key(file));
        // With nothing refused, a work's library has yet to be dropped in.
        let works = found.warnings.iter().filter(|_| !found.refused.is_empty());
        Self {
            programs: programs.map(|(file, _)| file.display().to_string()).collect(),
            works: works.map(|(name, _)| name.clone()).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.programs.is_empty() && self.works.is_empty()
    }

    /// Forgets what has come since, or is no longer asked for.
    pub fn update(&mut self, config: &Config, report: &HostReport) {
        self.programs.retain(|name| report.refused.iter().any(|refused| refused.file == *name));
        let is_configured = |name: &String| config.works.get(name).is_some_and(|work| !work.disabled);
        self.works.retain(|name| is_configured(name) && !report.works.contains(name) && !report.refused.is_empty());
    }

    /// Leaves the refusal's reason out, since anybody may ask for a host's health.
    pub fn describe(&self) -> Option<String> {
        if self.is_empty() {
            return None;
        }
        let works = self.works.iter().map(|name| format!("work.{name}"));
        let tables: Vec<_> = self.programs.iter().cloned().chain(works).map(|table| format!("[{table}]")).collect();
        let tables = excerpt(&tables.join(", "));
        Some(format!("the host is without {tables}, as a plugin is refused; its log says why"))
    }
}

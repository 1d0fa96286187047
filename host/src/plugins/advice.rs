//! What is likely a mistake in a work or a plugin's table, though a host can run with it.

use std::{env, path::PathBuf};

use serde_json::Value;

use super::{folders::Stamps, spec::Spec};
use crate::{
    Config, Isolation,
    config::{names_library, redact},
};

/// On limits that will not hold. `files` are the plugins that there are.
pub(super) fn on_recycling(config: &Config, files: &Stamps) -> Vec<String> {
    let mut advice = Vec::new();
    for (name, table) in &config.bare_plugins {
        if !files.keys().any(|file| !config.programs.contains_key(file) && names_library(name, file)) {
            advice.push(format!(
                "{}: no drop-in is named {name:?}, and the table has no `command` or `code`",
                table.place
            ));
        } else if config.isolation == Isolation::None {
            advice.push(format!(r#"{}: with isolation = "none" there is no process to replace"#, table.place));
        }
    }
    for table in config.programs.values().chain(config.bare_plugins.values()) {
        if table.recycling.max_memory.is_some() && !cfg!(target_os = "linux") {
            advice.push(format!("{}: `max_memory` holds only on Linux; here, use `max_jobs`", table.place));
        }
    }
    advice
}

pub(super) fn on_work(spec: &Spec) -> Vec<String> {
    let mut advice = Vec::new();
    if let Some(schedule) = &spec.schedule {
        advice.extend(schedule.doubts(jiff::Timestamp::now()));
    }
    if ["exec", "exec-poll", "exec-once"].contains(&spec.uses()) {
        let settings: Value = serde_json::from_str(spec.settings.get()).unwrap_or_default();
        let search = settings["env"]["PATH"].as_str().map(Into::into).or_else(|| env::var_os("PATH"));
        let search: Vec<_> = env::split_paths(&search.unwrap_or("/bin:/usr/bin".into())).collect();
        let programs = ["has_work", "command"].into_iter().filter_map(|key| settings[key][0].as_str());
        advice.extend(programs.filter_map(|program| unstartable(program, &search)));
    }
    if spec.info.is_remote() && (spec.info.concurrency.is_some() || spec.settings.get() != "{}") {
        advice.push(
            "no host runs it, so `concurrency` and `settings` do nothing; `global_concurrency` limits its claimers"
                .into(),
        );
    }
    advice.iter().map(|advice| spec.blame(&redact(advice))).collect()
}

fn unstartable(program: &str, search: &[PathBuf]) -> Option<String> {
    let here = [PathBuf::new()];
    let places = if program.contains(std::path::is_separator) { &here } else { search };
    let spellings = [program.into(), format!("{program}{}", env::consts::EXE_SUFFIX)];
    let paths = places.iter().flat_map(|place| spellings.iter().map(move |name| place.join(name)));
    let files: Vec<_> = paths.filter_map(|path| path.metadata().ok()).filter(|file| file.is_file()).collect();
    if files.is_empty() {
        return Some(format!("the program `{program}` is not found; install it, or give its path, as in \"./run.sh\""));
    }
    #[cfg(unix)]
    if files.iter().all(|file| std::os::unix::fs::MetadataExt::mode(file) & 0o111 == 0) {
        return Some(format!("the program `{program}` is not executable; run `chmod +x` on it"));
    }
    None
}

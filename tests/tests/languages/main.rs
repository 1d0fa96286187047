//! Plugins in Rust, Python and TypeScript, through the real host.
#![cfg(target_os = "linux")]

mod cancelling;
#[macro_use]
mod conformance;
mod chunks;
mod durable;
mod failures;
mod holds;
mod leftovers;
mod neighbours;
mod packages;
mod pipe;
mod programs;
mod recycling;
mod releases;
mod roads;
mod standalone;

use std::{fs, os::unix::fs::symlink};

use workrole_tests::*;

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Rust,
    Python,
    AsyncPython,
    TypeScript,
}

impl Language {
    /// `config` comes after the plugin's own table.
    fn project(self, config: &str) -> Project {
        let packages = workspace().join("plugin-api");
        let python = |flavour| {
            let env = format!("{{ PYTHONPATH = {:?}, FLAVOUR = '{flavour}' }}", packages.join("python"));
            format!("command = ['python3', '-m', 'workrole', 'tasks']\nwatch = 'tasks.py'\nenv = {env}")
        };
        let table = match self {
            Self::Rust => return Project::misbehaving(config),
            Self::Python => python("blocking"),
            Self::AsyncPython => python("async"),
            Self::TypeScript => "command = ['node', 'tasks.mjs']\nwatch = ['tasks.mjs']".into(),
        };
        let project = Project::new(&format!("[plugin.tasks]\n{table}\n{config}"));
        fs::create_dir(project.path("node_modules")).unwrap();
        symlink(packages.join("typescript"), project.path("node_modules/workrole")).unwrap();
        self.install(&project, "");
        project
    }

    /// Puts the code in place, after `first`.
    fn install(self, project: &Project, first: &str) {
        match self {
            Self::Rust => _ = fs::copy(library("misbehave"), project.plugin_path("misbehave")).unwrap(),
            Self::TypeScript => project.write("tasks.mjs", format!("{first}\n{}", include_str!("tasks.mjs"))),
            _ => project.write("tasks.py", format!("{first}\n{}", include_str!("tasks.py"))),
        }
    }
}

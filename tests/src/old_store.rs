//! The stores in `tests/data`, which earlier releases wrote.

use std::{fs, path::PathBuf};

use crate::{
    Project,
    postgres::{Postgres, psql, succeed},
    workspace,
};

/// A project on a copy of such a store, with the configuration that it was made with.
pub struct OldStore {
    pub project: Project,
    pub format: u32,
    /// A line with the ids of the jobs that have names, and then one for each command with what it printed.
    pub record: String,
}

impl OldStore {
    /// Each format, on each database.
    pub fn all() -> [Self; 4] {
        [Self::sqlite(1), Self::postgres(1), Self::sqlite(2), Self::postgres(2)]
    }

    pub fn sqlite(format: u32) -> Self {
        let project = Project::sqlite(&read(format, "workrole.toml"));
        fs::write(project.store(), fs::read(path(format, "store.sqlite")).unwrap()).unwrap();
        Self { project, format, record: read(format, "sqlite.jsonl") }
    }

    pub fn postgres(format: u32) -> Self {
        Self::restored(format, &Postgres::shared().database())
    }

    /// In this database, and owned by the URL's role.
    pub fn restored(format: u32, url: &str) -> Self {
        succeed(psql(url).arg("-f").arg(path(format, "store.sql")));
        Self {
            project: Project::on(url, &read(format, "workrole.toml")),
            format,
            record: read(format, "postgres.jsonl"),
        }
    }
}

fn path(format: u32, file: &str) -> PathBuf {
    workspace().join(format!("tests/data/format-{format}/{file}"))
}

fn read(format: u32, file: &str) -> String {
    fs::read_to_string(path(format, file)).unwrap()
}

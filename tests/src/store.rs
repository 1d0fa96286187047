//! Decides which store a project gets.

use std::path::Path;

/// A fresh store, which lasts until this is dropped.
pub(crate) struct Store {
    /// The value of the `store` key.
    pub location: String,
}

impl Store {
    /// The store for a test that is not about any one kind: SQLite, unless `WORKROLE_TEST_STORE` says `postgres`.
    pub fn fresh(folder: &Path) -> Self {
        match std::env::var("WORKROLE_TEST_STORE").unwrap_or_default().as_str() {
            "" | "sqlite" => Self::sqlite(folder),
            #[cfg(unix)]
            "postgres" => Self { location: crate::postgres::Postgres::shared().database() },
            other => panic!("WORKROLE_TEST_STORE is {other:?}; give sqlite or postgres"),
        }
    }

    pub fn sqlite(folder: &Path) -> Self {
        Self { location: folder.join("workrole.db").to_str().unwrap().into() }
    }
}

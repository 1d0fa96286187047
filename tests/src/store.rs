//! Decides which store a project gets.

use std::path::Path;

/// A fresh store, which lasts until this is dropped.
pub(crate) struct Store {
    /// The value of the `store` key.
    pub location: String,
}

impl Store {
    /// The store for a test that is not about any one kind.
    pub fn fresh(folder: &Path) -> Self {
        Self::sqlite(folder)
    }

    pub fn sqlite(folder: &Path) -> Self {
        Self { location: folder.join("workrole.db").to_str().unwrap().into() }
    }
}

//! A secret as a file gives it: `{ env = "NAME" }`, `{ file = "PATH" }`, or the text itself.

use std::{
    fmt,
    io::Read,
    path::{Path, PathBuf},
};

use toml::Value;

use super::value;
use crate::{paths::absolute, text};

const MOST_FILE_BYTES: u64 = 64 << 10;

#[derive(Clone, PartialEq)]
pub(crate) enum Secret {
    Text(String),
    Variable(String),
    File(PathBuf),
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Secret").field(&self.name()).finish()
    }
}

impl Secret {
    pub fn parse(value: &Value, folder: &Path) -> Result<Self, String> {
        if let Some(text) = value.as_str() {
            Ok(Self::Text(text.into()))
        } else if let Some(name) = value::variable(value) {
            Ok(Self::Variable(name.into()))
        } else if let Some(path) = value::only_key(value, "file") {
            Ok(Self::File(absolute(&folder.join(path))))
        } else {
            Err(r#"expected { env = "NAME" }, { file = "PATH" }, or text in quotes"#.into())
        }
    }

    /// That of its variable or file.
    pub fn name(&self) -> Option<String> {
        match self {
            Self::Text(_) => None,
            Self::Variable(name) => Some(name.clone()),
            Self::File(path) => Some(path.file_name()?.to_string_lossy().into()),
        }
    }

    pub fn read(&self) -> Result<String, String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Variable(name) => value::read_variable(name),
            Self::File(path) => std::fs::File::open(path)
                .and_then(|file| std::io::read_to_string(text::decoded(file).take(MOST_FILE_BYTES)))
                .map_err(|error| format!("cannot read {}: {error}", path.display())),
        }
    }
}

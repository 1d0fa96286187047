//! Where a store is.

use std::{fmt, path::PathBuf, sync::Arc};

#[cfg(feature = "postgres")]
use super::postgres;
use super::{Notifier, sqlite};
use crate::{Error, Result};

#[derive(Clone, PartialEq)]
pub(crate) enum Location {
    File(PathBuf),
    Memory,
    Postgres {
        /// It may hold a password, so it is never displayed whole.
        url: String,
        /// Lower-case letters, digits and `_`, so it needs no escaping.
        schema: String,
    },
}

impl Location {
    pub const DEFAULT_SCHEMA: &str = "workrole";

    pub fn postgres(url: String) -> Self {
        Self::Postgres { url, schema: Self::DEFAULT_SCHEMA.into() }
    }

    /// The same database, with the store in another schema.
    pub fn in_schema(self, schema: &str) -> Result<Self> {
        Self::check_schema(schema).map_err(|rule| Error::config(format!("schema: {rule}")))?;
        match self {
            Self::Postgres { url, .. } => Ok(Self::Postgres { url, schema: schema.into() }),
            _ => Err(Error::config(format!(
                "`schema` is {schema:?}, but the store {self} is SQLite, which has no schemas; give a postgres:// URL, or \
                 leave `schema` out"
            ))),
        }
    }

    pub fn check_schema(name: &str) -> Result<(), String> {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if (1..=63).contains(&name.len()) && name.bytes().all(is_allowed) && !name.starts_with("pg_") {
            return Ok(());
        }
        Err(format!(
            "{name:?} is not a schema's name; use 1 to 63 lower-case letters, digits and `_`, and do not start with `pg_`"
        ))
    }

    pub fn schema(&self) -> Option<&str> {
        if let Self::Postgres { schema, .. } = self { Some(schema) } else { None }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres { .. })
    }

    /// Tells `notifier` of other processes' commits, until the result is dropped.
    pub(in crate::store) fn watch(&self, notifier: Arc<Notifier>) -> Option<Box<dyn Send + Sync>> {
        match self {
            Self::File(path) => sqlite::watch(path, notifier),
            #[cfg(feature = "postgres")]
            Self::Postgres { url, schema } => postgres::watch(url, schema, notifier),
            _ => None,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Memory => f.write_str(":memory:"),
            #[cfg(feature = "postgres")]
            Self::Postgres { url, schema } if let Ok(url) = postgres::Url::parse(url) => {
                if schema == Self::DEFAULT_SCHEMA { url.fmt(f) } else { write!(f, "{url} (schema {schema})") }
            }
            Self::Postgres { .. } => f.write_str("postgres://…"),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

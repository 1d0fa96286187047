//! SQLite's errors as ours.

use super::OpenError;
use crate::{Error, ErrorKind, Result};

/// Kept from `Error`'s public face, where it would tie users to our version of rusqlite.
pub(in crate::store::db) trait OrStore<T> {
    fn or_store(self) -> Result<T>;
}

impl<T> OrStore<T> for rusqlite::Result<T> {
    #[inline]
    fn or_store(self) -> Result<T> {
        self.map_err(classify)
    }
}

impl<T> OrStore<T> for Result<T, OpenError> {
    fn or_store(self) -> Result<T> {
        self.map_err(|error| match error {
            OpenError::Sqlite(error) => classify(error),
            OpenError::Refused(error) => error,
        })
    }
}

#[cold]
fn classify(error: rusqlite::Error) -> Error {
    use rusqlite::ErrorCode::{ConstraintViolation, TooBig, TypeMismatch};
    // What the data causes would come again, however often it were tried.
    let is_data = matches!(error.sqlite_error_code(), Some(ConstraintViolation | TooBig | TypeMismatch));
    Error::new(if is_data { ErrorKind::Failed } else { ErrorKind::Store }, format!("SQLite: {error}"))
}

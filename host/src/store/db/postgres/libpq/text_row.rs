//! A row of a simple query, in which every value is text.

use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use crate::{Error, Result};

pub(crate) struct TextRow(SimpleQueryRow);

impl TextRow {
    pub fn last_of(messages: Vec<SimpleQueryMessage>) -> Option<Self> {
        for message in messages.into_iter().rev() {
            if let SimpleQueryMessage::Row(row) = message {
                return Some(Self(row));
            }
        }
        None
    }

    pub fn text(&self, column: &str) -> Result<Option<&str>> {
        self.0.try_get(column).map_err(|error| Error::failed(format!("PostgreSQL: {error}")))
    }

    pub fn flag(&self, column: &str) -> Result<bool> {
        Ok(self.text(column)? == Some("t"))
    }
}

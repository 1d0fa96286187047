//! Connects to PostgreSQL as libpq does: its URLs, variables and files, its TLS modes, and its choice among servers.
//!
//! It knows nothing of queues, and imports nothing from the store.

mod connect;
mod errors;
mod files;
mod parameters;
mod process_id;
mod text_row;
mod tls;
mod url;

pub(crate) use connect::{Session, connect};
pub(crate) use errors::{describe, kind};
pub(crate) use text_row::TextRow;
pub(crate) use url::Url;
#[cfg(any(test, fuzzing))]
pub(crate) use {files::check_libpq_files, url::check_url};

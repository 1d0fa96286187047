//! The two databases behind one interface. `sqlite/schema.sql` explains the tables.
//!
//! Statements are of two kinds. Most are plain SQL that both databases read as it stands, and stand where they are used,
//! in [`sql!`]. Those that run for each job take any number of jobs at once, and each database has its own
//! [`Statements`]. All use only 64-bit integers, text and bytes, so a sum is cast back with `CAST(.. AS BIGINT)`.

mod claim_record;
mod counts;
mod cursors;
mod driver;
mod location;
mod migrate;
mod not_found;
mod notifier;
#[cfg(feature = "postgres")]
mod postgres;
mod records;
pub(super) mod sealing;
mod sqlite;
mod statements;
mod transaction;
mod value;

pub(super) use claim_record::ClaimRecord;
pub(super) use counts::Counts;
pub(super) use cursors::{Cursors, LookBack};
pub(super) use driver::{Access, CLAIM_BYTES, CheckedJob, Driver, Links, OpenTransaction, TicketRange, TicketRanges};
pub(crate) use location::Location;
pub(super) use migrate::connect;
pub(crate) use migrate::{OldStore, existing_format};
pub(super) use not_found::{no_such_batch, no_such_instance, no_such_job};
pub(crate) use notifier::{Listener, random_id};
pub(super) use notifier::{Notifier, Wake};
#[cfg(all(any(test, fuzzing), feature = "postgres"))]
pub(crate) use postgres::{check_libpq_files, check_url};
pub(super) use records::{host_report, instance_error};
pub(super) use sealing::secret;
pub(super) use statements::{Bulk, JobStatements, RunStatements, Statements};
pub(crate) use transaction::Reader;
pub(super) use transaction::Writer;
pub(super) use value::{Cell, FromRow, Param, ParamRows, Row, Rows, params, to_json, unreadable};
#[cfg(test)]
pub(super) use {migrate::connect_sqlite, sqlite::Sqlite};
#[cfg(any(test, fuzzing))]
pub(crate) use {sealing::check_sealed, sqlite::check_page};

use crate::{Error, Result};

/// The layout of the tables. A release can use only a store of its own format.
pub(crate) const FORMAT: i64 = 3;
/// What has been added to the format. A release can use a store of a later revision, and so run beside a later release.
pub(super) const REVISION: i64 = 0;
/// The due time of a job that only its workflow can wake, or the end of its key's holder.
pub(super) const NEVER: i64 = i64::MAX;
/// The column `grp` is part of primary keys, and so has this in place of NULL. No group can have the name.
pub(super) const NO_GROUP: &str = "";
/// The table `pauses` has this in place of a name for the pause of everything. No work can have the name.
pub(super) const EVERY_WORK: &str = "";
/// The start of 2026. An earlier clock is itself the wrong one, as on a machine that has not yet heard the time.
pub(super) const EARLIEST_CLOCK: i64 = 1_767_225_600_000;
/// A smaller step back of the clock delays too little to matter.
pub(super) const CLOCK_SLACK: i64 = 2000;

/// Gives the first release that can use the store. Every later format must keep this table.
const OLDEST_RELEASE: &str = "SELECT oldest_release FROM revisions ORDER BY revision DESC LIMIT 1";

/// `oldest_release` is the first that can use the store, if the store says so.
fn check_format(found: i64, oldest_release: impl FnOnce() -> Option<String>) -> Result<()> {
    if found <= FORMAT {
        return Ok(());
    }
    let ours = env!("CARGO_PKG_VERSION");
    let target = match oldest_release() {
        Some(release) if release != ours => format!(" to {release} or later"),
        _ => String::new(),
    };
    Err(Error::too_new(format!(
        "the store has format {found}, and this release knows only up to {FORMAT}; upgrade workrole{target}"
    )))
}

/// Unlike `Option::min`, it passes over a time that is not set.
pub(super) fn earliest(first: Option<i64>, second: Option<i64>) -> Option<i64> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first.min(second)),
        _ => first.or(second),
    }
}

/// A statement that both databases read as it stands.
#[derive(Clone, Copy)]
pub(super) struct Sql {
    pub text: &'static str,
    /// With the clause that locks its rows, which SQLite's one writer neither needs nor knows.
    #[cfg_attr(not(any(test, feature = "postgres")), expect(dead_code))]
    pub locking_text: &'static str,
}

#[cfg(test)]
inventory::collect!(Sql);

/// `sql!("SELECT ..")`, or with a lock `sql!("SELECT .."; "FOR UPDATE")`. Several texts are joined. A test prepares each
/// on both databases.
macro_rules! sql {
    ($($text:expr),+ $(; $lock:literal)?) => {{
        const SQL: crate::store::db::Sql = crate::store::db::Sql {
            text: concat!($($text),+),
            locking_text: concat!($($text),+ $(, " ", $lock)?),
        };
        #[cfg(test)]
        inventory::submit!(SQL);
        SQL
    }};
}
pub(super) use sql;

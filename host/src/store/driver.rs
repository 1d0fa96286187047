//! What a database must provide.
//!
//! Shared SQL is written for PostgreSQL, with `$1` parameters, `= ANY($1)` for lists and `FOR UPDATE` where rows must
//! be locked. It uses only 64-bit integers, text and bytes; a sum is cast back with `CAST(.. AS BIGINT)`.
//! `state + 0` keeps a planner from reading all of a state's index where an id is known.

use workrole_plugin::JobId;

use super::{Wake, claims::Claimed, jobs::Insert, outcomes::Success, tx::Counts};
use crate::{Error, Result};

/// The layout of the tables. Each step from one format to the next is a migration in every driver.
pub(super) const FORMAT: i64 = 1;

pub(super) fn too_new(found: i64) -> Error {
    Error::config(format!("the store has format {found}, and this release knows only up to {FORMAT}; upgrade workrole"))
}

/// One connection. A wait for another transaction's lock must be short, and end in `ErrorKind::Busy`.
pub(super) trait Driver {
    /// Starts a transaction, and gives the store's clock in milliseconds. One that only reads sees one snapshot.
    fn begin(&mut self, writes: bool) -> Result<i64>;
    /// Adds to the queues' counts, commits, and wakes other processes.
    fn commit(&mut self, counts: &Counts, wake: Wake) -> Result<()>;
    /// False if the connection is of no further use.
    fn rollback(&mut self) -> bool;

    fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>>;
    /// Gives the number of rows changed.
    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64>;

    /// Gives each job's new id, rising in their order, or `None` where an unfinished job has its key.
    fn insert(&mut self, jobs: &[Insert], now: i64) -> Result<Vec<Option<JobId>>>;
    /// Takes ready jobs, by priority and then age, and gives them in that order.
    fn claim(&mut self, take: &Take, now: i64) -> Result<Vec<Claimed>>;
    /// Marks jobs done, and says for each whether its token held and nobody had asked it to stop.
    fn succeed(&mut self, jobs: &[Success], now: i64) -> Result<Vec<bool>>;

    /// Notes that a job with this id was deleted, for a driver whose ids could otherwise come again.
    fn retire(&mut self, _id: JobId) -> Result<()> {
        Ok(())
    }

    /// Housekeeping, about once a second. It gives warnings for the operator.
    fn upkeep(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The highest id ever given to a job.
    fn last_id(&mut self) -> Result<JobId>;
    /// Sees that no id up to this one is given.
    fn skip_ids(&mut self, last: JobId) -> Result<()>;
    /// Adds whole rows from another store. A null comes as `Param::Int`, whatever its column.
    fn load(&mut self, table: &str, rows: &[Vec<Param>]) -> Result<()>;
}

pub(super) struct Take<'a> {
    pub queue: &'a str,
    pub owner: i64,
    pub most: usize,
    /// No job is added to a batch whose payloads have reached this size.
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    Ints(&'a [i64]),
}

macro_rules! param_from {
    ($($from:ty => |$value:ident| $param:expr;)*) => {
        $(impl<'a> From<$from> for Param<'a> {
            fn from($value: $from) -> Self {
                $param
            }
        })*
    };
}

param_from! {
    i64 => |value| Self::Int(Some(value));
    bool => |value| Self::Int(Some(value.into()));
    Option<i64> => |value| Self::Int(value);
    &'a str => |value| Self::Text(Some(value));
    &'a String => |value| Self::Text(Some(value));
    Option<&'a str> => |value| Self::Text(value);
    &'a Option<String> => |value| Self::Text(value.as_deref());
    &'a [u8] => |value| Self::Bytes(Some(value));
    &'a [i64] => |value| Self::Ints(value);
    &'a Vec<i64> => |value| Self::Ints(value);
}

macro_rules! params {
    ($($value:expr),* $(,)?) => {
        &[$(crate::store::driver::Param::from($value)),*]
    };
}
pub(super) use params;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cell {
    Null,
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

/// Read from left to right, each column once.
#[derive(Debug)]
pub(super) struct Row(pub std::vec::IntoIter<Cell>);

impl Row {
    pub fn maybe_int(&mut self) -> Option<i64> {
        if let Some(Cell::Int(value)) = self.0.next() { Some(value) } else { None }
    }

    pub fn maybe_text(&mut self) -> Option<String> {
        if let Some(Cell::Text(value)) = self.0.next() { Some(value) } else { None }
    }

    pub fn maybe_bytes(&mut self) -> Option<Vec<u8>> {
        if let Some(Cell::Bytes(value)) = self.0.next() { Some(value) } else { None }
    }

    pub fn int(&mut self) -> i64 {
        self.maybe_int().unwrap_or_default()
    }

    pub fn flag(&mut self) -> bool {
        self.int() != 0
    }

    pub fn text(&mut self) -> String {
        self.maybe_text().unwrap_or_default()
    }

    pub fn json<T: serde::de::DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.maybe_text()?).ok()
    }
}

//! Binding parameters, and reading rows.

use rusqlite::{
    CachedStatement, Connection,
    types::{ToSqlOutput, ValueRef},
};

use super::OrStore;
use crate::{
    Result,
    store::db::{Cell, Param, Rows},
};

/// A longer text is always bound again.
const SHORT_TEXT: usize = 32;

/// A statement that is ready to be run any number of times.
pub(super) struct Prepared<'a> {
    statement: CachedStatement<'a>,
    /// To SQLite `$2` is a name, and its place is where it first stands. This has each place's parameter.
    order: Vec<usize>,
    /// What each place is known to hold. Rows mostly differ in few values, and only those are bound again.
    bound: Vec<Bound>,
}

/// A short value, padded with zeros.
#[derive(Clone, Copy, PartialEq)]
enum Bound {
    Unknown,
    Null,
    Int(i64),
    Text(usize, [u8; SHORT_TEXT]),
}

impl Bound {
    fn of(value: ValueRef) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Int(number),
            ValueRef::Text(text) if text.len() <= SHORT_TEXT => {
                let mut bytes = [0; SHORT_TEXT];
                bytes[..text.len()].copy_from_slice(text);
                Self::Text(text.len(), bytes)
            }
            _ => Self::Unknown,
        }
    }
}

impl<'a> Prepared<'a> {
    pub fn new(connection: &'a Connection, text: &str) -> Result<Self> {
        let statement = connection.prepare_cached(text).or_store()?;
        let number = |place| statement.parameter_name(place).and_then(|name| name[1..].parse::<usize>().ok());
        let order = (1..=statement.parameter_count()).map(|place| number(place).unwrap_or(place) - 1).collect();
        let bound = vec![Bound::Unknown; statement.parameter_count()];
        Ok(Self { statement, order, bound })
    }

    fn bind(&mut self, params: &[Param]) -> Result<()> {
        for (place, number) in self.order.iter().enumerate() {
            let value = match params[*number] {
                Param::Int(value) => value.map_or(ValueRef::Null, ValueRef::Integer),
                Param::Text(value) | Param::SecretText(value) => value.map_or(ValueRef::Null, ValueRef::from),
                Param::Bytes(value) | Param::SecretBytes(value) => value.map_or(ValueRef::Null, ValueRef::Blob),
            };
            let bound = Bound::of(value);
            if bound == Bound::Unknown || bound != self.bound[place] {
                self.statement.raw_bind_parameter(place + 1, ToSqlOutput::Borrowed(value)).or_store()?;
                self.bound[place] = bound;
            }
        }
        Ok(())
    }

    /// Gives the number of rows changed.
    pub fn execute(&mut self, params: &[Param]) -> Result<usize> {
        self.bind(params)?;
        self.statement.raw_execute().or_store()
    }

    /// Adds rows to `found`, until `wants_more` says no after one.
    pub fn fetch(
        &mut self,
        params: &[Param],
        found: &mut Rows,
        mut wants_more: impl FnMut(&Rows) -> bool,
    ) -> Result<()> {
        self.bind(params)?;
        let mut rows = self.statement.raw_query();
        while let Some(row) = rows.next().or_store()? {
            if found.columns.is_empty() {
                found.columns = row.as_ref().column_names().map(String::from).collect();
            }
            found.cells.extend((0..found.columns.len()).map(|place| cell(row.get_ref_unwrap(place))));
            if !wants_more(found) {
                break;
            }
        }
        Ok(())
    }
}

fn cell(value: ValueRef) -> Cell {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(value) => Cell::Int(value),
        // No column holds one, so it must fit none.
        ValueRef::Real(value) => Cell::Bytes(value.to_be_bytes().into()),
        // The strict check is the faster.
        ValueRef::Text(text) => {
            Cell::Text(str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text).into(), String::from))
        }
        ValueRef::Blob(bytes) => Cell::Bytes(bytes.into()),
    }
}

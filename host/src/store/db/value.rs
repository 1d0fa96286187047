//! Values on their way into a statement and out of it. A column that does not fit its type is an error.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{NO_GROUP, sealing::Sealer};
use crate::{BatchState, Error, HostState, InstanceState, JobState, Json, Result, Time};

#[derive(Clone, Copy, Debug)]
pub(in crate::store) enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    /// A driver meets these two only if they are to be stored as they are.
    SecretText(Option<&'a str>),
    SecretBytes(Option<&'a [u8]>),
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
    i32 => |value| Self::Int(Some(value.into()));
    u32 => |value| Self::Int(Some(value.into()));
    usize => |value| Self::Int(Some(value.try_into().unwrap_or(i64::MAX)));
    bool => |value| Self::Int(Some(value.into()));
    Option<i64> => |value| Self::Int(value);
    Option<u32> => |value| Self::Int(value.map(i64::from));
    JobState => |value| Self::Text(Some(value.as_str()));
    &'a str => |value| Self::Text(Some(value));
    &'a String => |value| Self::Text(Some(value));
    &'a Arc<str> => |value| Self::Text(Some(value));
    Option<&'a str> => |value| Self::Text(value);
    &'a Option<String> => |value| Self::Text(value.as_deref());
    &'a [u8] => |value| Self::Bytes(Some(value));
}

/// The parameters of one statement, from `$1` on.
macro_rules! params {
    ($($value:expr),* $(,)?) => {
        [$(crate::store::db::Param::from($value)),*]
    };
}
pub(in crate::store) use params;

/// Rows of parameters, one after another.
#[derive(Clone, Copy)]
pub(in crate::store) struct ParamRows<'a> {
    params: &'a [Param<'a>],
    width: usize,
}

impl<'a> ParamRows<'a> {
    #[cfg(feature = "postgres")]
    pub fn new<const N: usize>(rows: &'a [[Param<'a>; N]]) -> Self {
        Self::flat(rows.as_flattened(), N)
    }

    pub fn flat(params: &'a [Param<'a>], width: usize) -> Self {
        Self { params, width }
    }

    pub fn iter(self) -> std::slice::Chunks<'a, Param<'a>> {
        self.params.chunks(self.width)
    }
}

/// For the columns that hold JSON of our own types, which always serialise.
pub(in crate::store) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("our own types serialise")
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::store) enum Cell {
    Null,
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Cell {
    /// Of a text too.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text.as_bytes()),
            Self::Bytes(bytes) => Some(bytes),
            Self::Null | Self::Int(_) => None,
        }
    }

    pub fn as_param(&self) -> Param<'_> {
        match self {
            Self::Null => Param::Int(None),
            Self::Int(value) => Param::Int(Some(*value)),
            Self::Text(text) => Param::Text(Some(text)),
            Self::Bytes(bytes) => Param::Bytes(Some(bytes)),
        }
    }
}

/// What a query has found.
#[derive(Debug, Default, PartialEq)]
pub(in crate::store) struct Rows {
    /// Empty while there is no row.
    pub columns: Vec<String>,
    /// Row after row.
    pub cells: Vec<Cell>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.cells.len().checked_div(self.columns.len()).unwrap_or(0)
    }

    pub fn iter(&self) -> std::slice::Chunks<'_, Cell> {
        self.cells.chunks(self.columns.len().max(1))
    }

    /// The last row's value in this column.
    pub fn last(&self, column: &str) -> Option<&Cell> {
        let from_end = self.columns.iter().rev().position(|own| own == column)?;
        self.cells.iter().nth_back(from_end)
    }

    /// For rows that have nothing sealed.
    pub fn decode<T>(self, decode: impl FnMut(&mut Row) -> Result<T>) -> Result<Vec<T>> {
        self.open(&Sealer::default(), decode)
    }

    pub fn open<T>(mut self, sealer: &Sealer, mut decode: impl FnMut(&mut Row) -> Result<T>) -> Result<Vec<T>> {
        let rows = self.cells.chunks_mut(self.columns.len().max(1));
        rows.map(|cells| decode(&mut Row { columns: &self.columns, cells, sealer, next: 0 })).collect()
    }
}

pub(in crate::store) struct Row<'a> {
    columns: &'a [String],
    cells: &'a mut [Cell],
    sealer: &'a Sealer,
    /// Columns are mostly read in their order, so a search starts here.
    next: usize,
}

impl Row<'_> {
    /// Text is moved out of the row, so each column can be read once.
    pub fn get<T: FromCell>(&mut self, column: &str) -> Result<T> {
        let mut places = (self.next..self.columns.len()).chain(0..self.next);
        let place = places.find(|place| self.columns[*place] == column).ok_or_else(|| unreadable(column))?;
        self.next = place + 1;
        // No type of a column takes empty bytes for its null, so a second read is an error and no wrong value.
        let cell = std::mem::replace(&mut self.cells[place], Cell::Bytes(Vec::new()));
        T::from_cell(self.sealer.open(column, cell)?).ok_or_else(|| unreadable(column))
    }

    /// For a column that holds JSON of one of our own types.
    pub fn json<T: DeserializeOwned>(&mut self, column: &str) -> Result<Option<T>> {
        let text = self.get::<Option<String>>(column)?;
        text.map(|text| serde_json::from_str(&text).map_err(|_| unreadable(column))).transpose()
    }

    /// The column `grp`.
    pub fn group(&mut self) -> Result<Option<String>> {
        Ok(Some(self.get::<String>("grp")?).filter(|group| group != NO_GROUP))
    }
}

/// The value is left out, since it may be a secret.
pub(in crate::store) fn unreadable(column: &str) -> Error {
    Error::failed(format!("the store holds a value that workrole cannot read; mend or delete its row: column {column}"))
}

pub(in crate::store) trait FromCell: Sized {
    fn from_cell(cell: Cell) -> Option<Self>;
}

macro_rules! from_cell {
    ($($($to:ty),* => |$cell:pat_param| $value:expr;)*) => {
        $($(impl FromCell for $to {
            fn from_cell(cell: Cell) -> Option<Self> {
                if let $cell = cell { $value } else { None }
            }
        })*)*
    };
}

from_cell! {
    i64 => |Cell::Int(value)| Some(value);
    i32, u32, u64, usize => |Cell::Int(value)| value.try_into().ok();
    bool => |Cell::Int(value @ (0 | 1))| Some(value == 1);
    Time => |Cell::Int(value)| Some(Time(value));
    String => |Cell::Text(text)| Some(text);
    Arc<str> => |Cell::Text(text)| Some(text.into());
    BatchState, HostState, InstanceState, JobState => |Cell::Text(text)| text.parse().ok();
    Json => |Cell::Text(text)| Some(Json::stored(text));
    Vec<u8> => |Cell::Bytes(bytes)| Some(bytes);
}

impl FromCell for Cell {
    fn from_cell(cell: Cell) -> Option<Self> {
        Some(cell)
    }
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: Cell) -> Option<Self> {
        if cell == Cell::Null { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}

pub(in crate::store) trait FromRow: Sized {
    fn from_row(row: &mut Row) -> Result<Self>;
}

/// For a query of one column.
impl<T: FromCell> FromRow for T {
    fn from_row(row: &mut Row) -> Result<Self> {
        let columns = row.columns;
        debug_assert_eq!(columns.len(), 1, "{columns:?} must be read by name");
        row.get(&columns[0])
    }
}

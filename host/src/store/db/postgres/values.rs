//! Parameters and rows, to and from PostgreSQL's binary form.

use bytes::BytesMut;
use tokio_postgres::{
    Row,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use super::link::explain;
use crate::{
    Error, Result,
    store::db::{Cell, Param, Rows},
};

/// A parameter that borrows nothing, so that its statement can be queued for a later round trip.
#[derive(Debug)]
pub(super) struct Encoded {
    pub kind: Type,
    bytes: Option<BytesMut>,
}

impl Encoded {
    fn new(value: impl ToSql, kind: Type) -> Self {
        let mut bytes = BytesMut::new();
        let is_null = value.to_sql(&kind, &mut bytes).expect("a statement's values are far below the 2 GiB that fit");
        match is_null {
            IsNull::No => Self { kind, bytes: Some(bytes) },
            IsNull::Yes => Self { kind, bytes: None },
        }
    }

    pub fn of(param: &Param) -> Self {
        match param {
            Param::Int(value) => Self::new(value, Type::INT8),
            Param::Text(value) | Param::SecretText(value) => Self::new(value, Type::TEXT),
            Param::Bytes(value) | Param::SecretBytes(value) => Self::new(value, Type::BYTEA),
        }
    }

    /// An array for each parameter. There is at least one row.
    pub fn columns(rows: &[&[Param]]) -> Vec<Self> {
        macro_rules! array {
            ($place:ident, $($variant:ident)|+, $kind:ident) => {{
                let values = rows.iter().map(|row| match row[$place] {
                    $(Param::$variant(value))|+ => value,
                    _ => unreachable!("a parameter has one type in all rows"),
                });
                Self::new(Vec::from_iter(values), Type::$kind)
            }};
        }
        let array = |place: usize| match rows[0][place] {
            Param::Int(_) => array!(place, Int, INT8_ARRAY),
            Param::Text(_) | Param::SecretText(_) => array!(place, Text | SecretText, TEXT_ARRAY),
            Param::Bytes(_) | Param::SecretBytes(_) => array!(place, Bytes | SecretBytes, BYTEA_ARRAY),
        };
        (0..rows[0].len()).map(array).collect()
    }

    pub fn size(&self) -> usize {
        self.bytes.as_ref().map_or(0, BytesMut::len)
    }
}

impl ToSql for Encoded {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let Some(bytes) = &self.bytes else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// Splits rows after this much text, to stay within the time and the size allowed for one message.
const PIECE_BYTES: usize = 8 << 20;
const PIECE_ROWS: usize = 10_000;

pub(super) fn pieces<'a, 'p>(rows: &'a [&'a [Param<'p>]]) -> impl Iterator<Item = &'a [&'a [Param<'p>]]> {
    let size = |param: &Param| match param {
        Param::Text(Some(text)) | Param::SecretText(Some(text)) => text.len(),
        Param::Bytes(Some(bytes)) | Param::SecretBytes(Some(bytes)) => bytes.len(),
        _ => 0,
    };
    rows.chunks(PIECE_ROWS).flat_map(move |rows| {
        let mut bytes = 0;
        rows.split_inclusive(move |row| {
            bytes += row.iter().map(size).sum::<usize>();
            let is_full = bytes >= PIECE_BYTES;
            if is_full {
                bytes = 0;
            }
            is_full
        })
    })
}

pub(super) fn decoded(rows: &[Row]) -> Result<Rows> {
    let mut found = Rows::default();
    append(&mut found, rows)?;
    Ok(found)
}

pub(super) fn append(found: &mut Rows, rows: &[Row]) -> Result<()> {
    let Some(first) = rows.first() else { return Ok(()) };
    if found.columns.is_empty() {
        found.columns = first.columns().iter().map(|column| column.name().into()).collect();
    }
    found.cells.reserve(rows.len() * first.len());
    for row in rows {
        for place in 0..row.len() {
            found.cells.push(cell(row, place)?);
        }
    }
    Ok(())
}

fn cell(row: &Row, place: usize) -> Result<Cell> {
    let cell = match *row.columns()[place].type_() {
        Type::INT8 => row.try_get(place).map(|value: Option<_>| value.map(Cell::Int)),
        Type::INT4 => row.try_get(place).map(|value: Option<i32>| value.map(|value| Cell::Int(value.into()))),
        Type::BYTEA => row.try_get(place).map(|value: Option<_>| value.map(Cell::Bytes)),
        _ => row.try_get(place).map(|value: Option<_>| value.map(Cell::Text)),
    };
    Ok(cell.map_err(unreadable)?.unwrap_or(Cell::Null))
}

pub(super) fn unreadable(error: tokio_postgres::Error) -> Error {
    Error::failed(format!("PostgreSQL: {}", explain(&error)))
}

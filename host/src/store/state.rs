//! The keyed state that works share.

use workrole_plugin::__private::protocol::{Bytes, Stored, Write};

use super::{Tx, driver::params, random_id};
use crate::{Error, Result};

pub(crate) fn read(tx: &mut Tx, key: &str) -> Result<Stored> {
    let row = tx.row("SELECT version, value FROM state WHERE key = $1", params![key])?;
    Ok(row.map_or_else(Stored::default, |mut row| Stored { version: row.int(), value: row.maybe_bytes().map(Bytes) }))
}

/// Makes all the writes, or none if a version check fails.
pub(crate) fn write(tx: &mut Tx, writes: &[Write]) -> Result<()> {
    for Write { key, expect, .. } in writes {
        let Some(expected) = *expect else { continue };
        if tx.int("SELECT version FROM state WHERE key = $1 FOR UPDATE", params![key])?.unwrap_or(0) != expected {
            return Err(Error::conflict(format!("the state {key:?} is not at the expected version; read it again")));
        }
    }
    for Write { key, value, expect } in writes {
        let Some(Bytes(value)) = value else {
            tx.execute("DELETE FROM state WHERE key = $1", params![key])?;
            continue;
        };
        // An absent key has no row to lock. If another transaction creates it first, the driver reports `Busy`.
        let sql = match expect {
            Some(0) => "INSERT INTO state (key, version, value) VALUES ($1, $2, $3)",
            _ => {
                "INSERT INTO state (key, version, value) VALUES ($1, $2, $3)
                  ON CONFLICT (key) DO UPDATE SET version = excluded.version, value = excluded.value"
            }
        };
        tx.execute(sql, params![key, random_id(), value.as_slice()])?;
    }
    Ok(())
}

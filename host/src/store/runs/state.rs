//! The keyed state that works share.

use std::collections::{BTreeMap, BTreeSet};

use workrole_plugin::__private::protocol::{Bytes, Stored, Write};

use crate::{
    Error, Result,
    store::{
        db::{Reader, params, secret, sql},
        queue::Tx,
    },
};

pub(crate) fn read(tx: &mut Reader, key: &str) -> Result<Stored> {
    let mut found = tx.query(sql!("SELECT version, value FROM state WHERE key = $1"), &params![key], |row| {
        Ok(Stored { version: row.get("version")?, value: Some(Bytes(row.get("value")?)) })
    })?;
    Ok(found.pop().unwrap_or_default())
}

/// Makes all the writes, or none if a version check fails.
pub(crate) fn write(tx: &mut Tx, writes: &[Write]) -> Result<()> {
    let mut staged = StateWrites::lock(tx, writes)?;
    staged.check(writes)?;
    staged.add(tx, writes);
    staged.flush(tx)
}

/// Any number of writes, decided one by one and made together.
pub(super) struct StateWrites<'a> {
    /// The version of each key that some write expects one of.
    found: BTreeMap<&'a str, i64>,
    /// The last write to each key.
    written: BTreeMap<&'a str, NewValue<'a>>,
}

/// The version of a key that has no value.
const ABSENT: i64 = 0;

struct NewValue<'a> {
    version: i64,
    /// `None` deletes the key.
    value: Option<&'a [u8]>,
}

impl<'a> StateWrites<'a> {
    pub fn lock(tx: &mut Tx, writes: impl IntoIterator<Item = &'a Write>) -> Result<Self> {
        let keys: BTreeSet<_> =
            writes.into_iter().filter(|write| write.expect.is_some()).map(|write| &*write.key).collect();
        let rows: Vec<(String, i64)> = tx.query_bulk(
            |sql| sql.lock_state,
            keys.iter().map(|key| params![*key]),
            |row| Ok((row.get("key")?, row.get("version")?)),
        )?;
        let versions = BTreeMap::from_iter(rows);
        let found = keys.into_iter().map(|key| (key, versions.get(key).copied().unwrap_or(ABSENT))).collect();
        Ok(Self { found, written: BTreeMap::new() })
    }

    pub fn check(&self, writes: &[Write]) -> Result<()> {
        for Write { key, expect, .. } in writes {
            let Some(expected) = *expect else { continue };
            let version = match self.written.get(key.as_str()) {
                Some(written) => written.version,
                None => self.found[key.as_str()],
            };
            if version != expected {
                return Err(Error::conflict(format!(
                    "the state {key:?} is not at the expected version; read it again"
                )));
            }
        }
        Ok(())
    }

    pub fn add(&mut self, tx: &mut Tx, writes: &'a [Write]) {
        for Write { key, value, .. } in writes {
            let new = match value {
                Some(Bytes(value)) => NewValue { version: tx.random_id(), value: Some(value) },
                None => NewValue { version: ABSENT, value: None },
            };
            self.written.insert(key, new);
        }
    }

    pub fn flush(self, tx: &mut Tx) -> Result<()> {
        let mut deleted = Vec::new();
        let mut created = Vec::new();
        let mut replaced = Vec::new();
        for (key, NewValue { version, value }) in self.written {
            match (value, self.found.get(key)) {
                (None, Some(&ABSENT)) => {}
                (None, _) => deleted.push(params![key]),
                (Some(value), Some(&ABSENT)) => created.push(params![key, version, secret(value)]),
                (Some(value), _) => replaced.push(params![key, version, secret(value)]),
            }
        }
        tx.execute_bulk(|sql| sql.remove_state, deleted)?;
        // An absent key has no row to lock. If another transaction creates it first, the driver reports `Busy`.
        tx.execute_bulk(|sql| sql.create_state, created)?;
        tx.execute_bulk(|sql| sql.save_state, replaced)
    }
}

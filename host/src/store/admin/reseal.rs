//! Sealing every value anew with the first key, in short transactions. A value is changed whole or not at all, so this
//! can stop anywhere.

use std::collections::BTreeMap;

use once_cell::sync::Lazy;

use crate::{
    ErrorKind, Result,
    store::{
        db::{
            Cell, Param, Reader, Row, Sql,
            sealing::{HEAD_BYTES, Key, SEALED, SealedTable, key_of},
            secret,
        },
        queue::Tx,
    },
};

/// A page ends at either limit.
const PAGE_ROWS: usize = 500;
const PAGE_BYTES: usize = 4 << 20;

/// A sealed column, with the statements that go through it.
pub(crate) struct Column {
    table: &'static SealedTable,
    name: &'static str,
    first_page: String,
    /// These three take a row's key, and the last one the value after it.
    next_page: String,
    read: String,
    update: String,
    /// `read`, for PostgreSQL.
    lock: String,
}

pub(crate) static COLUMNS: Lazy<Vec<Column>> = Lazy::new(|| {
    SEALED.iter().flat_map(|table| table.columns.iter().map(move |name| Column::new(table, name))).collect()
});

/// The primary key of a row.
type RowKey = Vec<Cell>;

/// The values of some rows that are plain or have another key.
#[derive(Clone, Default)]
pub(crate) struct Page {
    stale: Vec<StaleValue>,
    /// The last row that was looked at, if there was one.
    last: Option<RowKey>,
}

#[derive(Clone)]
struct StaleValue {
    row: RowKey,
    is_plain: bool,
}

impl Page {
    pub fn is_past_end(&self) -> bool {
        self.last.is_none()
    }

    pub fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }
}

/// What has become of the values that were stale.
#[derive(Default)]
pub(crate) struct Tally {
    pub were_plain: u64,
    pub had_old_key: u64,
    /// Another transaction has their rows, or has just removed them.
    pub skipped: u64,
    /// By why they cannot be opened.
    pub unreadable: BTreeMap<String, u64>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.were_plain += other.were_plain;
        self.had_old_key += other.had_old_key;
        self.skipped += other.skipped;
        for (why, values) in other.unreadable {
            *self.unreadable.entry(why).or_default() += values;
        }
    }
}

impl Column {
    fn new(table: &'static SealedTable, name: &'static str) -> Self {
        let from = table.name;
        let key = table.key.join(", ");
        let value = table.key.len() + 1;
        let given = Vec::from_iter((1..value).map(|place| format!("${place}"))).join(", ");
        let page = |after: &str| {
            format!(
                "SELECT {key}, octet_length({name}) AS bytes, substr({name}, 1, {HEAD_BYTES}) AS head FROM {from} {after}
                 ORDER BY {key} LIMIT {PAGE_ROWS}"
            )
        };
        let read = format!("SELECT {key}, {name} FROM {from} WHERE ({key}) = ({given})");
        Self {
            table,
            name,
            first_page: page(""),
            next_page: page(&format!("WHERE ({key}) > ({given})")),
            update: format!("UPDATE {from} SET {name} = ${value} WHERE ({key}) = ({given})"),
            lock: format!("{read} FOR NO KEY UPDATE SKIP LOCKED"),
            read,
        }
    }

    fn key(&self, row: &mut Row) -> Result<RowKey> {
        self.table.key.iter().map(|column| row.get(column)).collect()
    }

    /// The page after this one. An empty page comes before the first.
    pub fn page_after(&'static self, tx: &mut Reader, before: &Page, first_key: &Key) -> Result<Page> {
        let text = if before.last.is_some() { &self.next_page } else { &self.first_page };
        let after = Vec::from_iter(before.last.iter().flatten().map(Cell::as_param));
        let mut page = Page::default();
        let mut bytes = 0;
        tx.query(Sql { text, locking_text: text }, &after, |row| {
            if bytes >= PAGE_BYTES {
                return Ok(());
            }
            let key = self.key(row)?;
            let head = row.get::<Cell>("head")?;
            if let Some(id) = head.bytes().map(key_of).filter(|id| *id != Some(first_key.id.as_str())) {
                bytes += row.get::<usize>("bytes")?;
                page.stale.push(StaleValue { row: key.clone(), is_plain: id.is_none() });
            }
            page.last = Some(key);
            Ok(())
        })?;
        Ok(page)
    }

    pub fn reseal(&'static self, tx: &mut Tx, page: &Page) -> Result<Tally> {
        let keys = Vec::from_iter(page.stale.iter().flat_map(|value| &value.row).map(Cell::as_param));
        let read = Sql { text: &self.read, locking_text: &self.lock };
        let locked =
            tx.query_rows(read, &keys, self.table.key.len(), |row| Ok((self.key(row)?, row.get::<Cell>(self.name))))?;

        let mut tally = Tally { skipped: (page.stale.len() - locked.len()) as u64, ..Tally::default() };
        let mut updates = Vec::<Param>::new();
        let mut stale = page.stale.iter();
        for (key, value) in &locked {
            match value {
                Ok(Cell::Null) => {}
                Ok(value) => {
                    updates.extend(key.iter().map(Cell::as_param).chain([secret(value.as_param())]));
                    match stale.find(|stale| stale.row == *key) {
                        Some(stale) if stale.is_plain => tally.were_plain += 1,
                        _ => tally.had_old_key += 1,
                    }
                }
                Err(error) if error.kind() == ErrorKind::Failed => {
                    *tally.unreadable.entry(format!("{error} of {}", self.table.name)).or_default() += 1;
                }
                Err(error) => *tally.unreadable.entry(error.to_string()).or_default() += 1,
            }
        }
        let update = Sql { text: &self.update, locking_text: &self.update };
        tx.execute_rows(update, &updates, self.table.key.len() + 1)?;
        Ok(tally)
    }
}

//! The works that are in force, as they follow from what hosts have declared.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Result, WorkInfo,
    store::db::{FromRow, Reader, Row, params, sql, unreadable},
};

impl FromRow for WorkInfo {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.json("info")?.ok_or_else(|| unreadable("info"))
    }
}

fn by_name(works: Vec<WorkInfo>) -> BTreeMap<String, WorkInfo> {
    works.into_iter().map(|work| (work.name.clone(), work)).collect()
}

pub(in crate::store) fn all(tx: &mut Reader) -> Result<BTreeMap<String, WorkInfo>> {
    tx.all(sql!("SELECT info FROM works"), &[]).map(by_name)
}

/// Those of these works that a host has ever declared.
pub(in crate::store) fn named<'a>(
    tx: &mut Reader,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<BTreeMap<String, WorkInfo>> {
    let names = BTreeSet::from_iter(names).into_iter().map(|name| params![name]);
    tx.query_each(sql!("SELECT info FROM works WHERE name = $1"), names, WorkInfo::from_row).map(by_name)
}

pub(crate) fn one(tx: &mut Reader, name: &str) -> Result<Option<WorkInfo>> {
    Ok(named(tx, [name])?.remove(name))
}

/// Whether another schedule than this is in force for a work.
pub(in crate::store) fn is_outranked(works: &BTreeMap<String, WorkInfo>, work: &str, schedule: &str) -> bool {
    works.get(work).and_then(|work| work.schedule.as_deref()).is_some_and(|in_force| in_force != schedule)
}

/// The names of all works, unless this is one of them or a queue that someone has claimed from.
pub(in crate::store) fn names_unless_known(tx: &mut Reader, name: &str) -> Result<Option<Vec<String>>> {
    let is_known = sql!(
        "SELECT 1
         WHERE EXISTS (SELECT 1 FROM works WHERE name = $1)
             OR EXISTS (SELECT 1 FROM counts WHERE queue = $1 AND claims > 0)"
    );
    if tx.exists(is_known, &params![name])? {
        return Ok(None);
    }
    tx.all(sql!("SELECT name FROM works ORDER BY name"), &[]).map(Some)
}

//! The holds that are in force. A group's is also part of its `GroupState`.

use std::collections::BTreeMap;

use crate::{
    Result,
    store::db::{NO_GROUP, Reader, params, sql},
};

/// When neither the work nor this group of it is held any more, if one is now.
pub(crate) fn end_for_job(tx: &mut Reader, work: &str, group: Option<&str>) -> Result<Option<i64>> {
    let sql = sql!("SELECT ends_at FROM holds WHERE grp IN ('', $2) AND work = $1 AND ends_at + 0 > $3");
    Ok(tx.all::<i64>(sql, &params![work, group.unwrap_or(NO_GROUP), tx.now])?.into_iter().max())
}

/// What is held of one work.
#[derive(Clone, Copy, Default)]
pub(in crate::store) struct WorkHolds {
    /// When the hold of the whole work ends.
    pub until: Option<i64>,
    pub groups: u64,
}

pub(in crate::store) fn by_work(tx: &mut Reader) -> Result<BTreeMap<String, WorkHolds>> {
    let sql = sql!(
        "SELECT work, max(CASE WHEN grp = '' THEN ends_at END) AS ends_at, count(CASE WHEN grp <> '' THEN 1 END) AS held
         FROM holds WHERE ends_at > $1 GROUP BY work"
    );
    let works = tx.query(sql, &params![tx.now], |row| {
        Ok((row.get::<String>("work")?, WorkHolds { until: row.get("ends_at")?, groups: row.get("held")? }))
    })?;
    Ok(works.into_iter().collect())
}

pub(in crate::store) fn groups(tx: &mut Reader, work: &str) -> Result<Vec<String>> {
    tx.all(sql!("SELECT grp FROM holds WHERE ends_at > $2 AND work = $1 AND grp <> ''"), &params![work, tx.now])
}

//! Columns that several folders read alike.

use super::{FromRow, Row};
use crate::{Batch, Result, model::HostReport, store::types::KeepKey};

impl KeepKey {
    pub(in crate::store) fn read(row: &mut Row) -> Result<Option<Self>> {
        let Some(time) = row.get("keep_key")? else { return Ok(None) };
        Ok(Some(Self { time, always: row.get::<Option<bool>>("keep_always")?.unwrap_or(false) }))
    }
}

/// From the view `batch_counts`, which has only the counts.
impl FromRow for Batch {
    fn from_row(row: &mut Row) -> Result<Self> {
        let name = row.get("name")?;
        let state = row.get("state")?;
        let created_at = row.get("created_at")?;
        let mut count = |column| row.get::<i64>(column).map(|count| count.max(0) as u64);
        Ok(Self {
            name,
            state,
            created_at,
            total: count("total")?,
            done: count("done")?,
            dead: count("dead")?,
            cancelled: count("cancelled")?,
            unfinished: count("unfinished")?,
            is_cancelled: false,
            then: None,
        })
    }
}

/// The column `report` of `hosts`. One that cannot be opened says why, so that the rest of a status can be shown.
pub(in crate::store) fn host_report(row: &mut Row) -> Result<HostReport> {
    match row.json("report") {
        Err(error) if error.is_missing_key() => {
            Ok(HostReport { warnings: vec![format!("its works cannot be shown: {error}")], ..HostReport::default() })
        }
        report => report.map(Option::unwrap_or_default),
    }
}

/// An instance's error as it is shown, with what has become of its compensations.
pub(in crate::store) fn instance_error(error: Option<&str>, undo_errors: Option<&str>) -> Option<String> {
    match (error, undo_errors) {
        (Some(error), Some(undo_errors)) => Some(format!("{error}; {undo_errors}")),
        _ => error.or(undo_errors).map(String::from),
    }
}

//! The audit trail.

use super::search;
use crate::{
    AuditEntry, Result,
    store::db::{Reader, params, sql},
};

/// The newest first.
pub(crate) fn list(
    tx: &mut Reader,
    search: Option<&str>,
    before: Option<i64>,
    limit: usize,
) -> Result<Vec<AuditEntry>> {
    let sql = sql!(
        "SELECT * FROM audit
         WHERE id < $1 AND (CAST($3 AS TEXT) IS NULL OR textregexeq(who || ' ' || via || ' ' || did || ' ' || what, $3))
         ORDER BY id DESC LIMIT $2"
    );
    let pattern = search.map(search::forgiving);
    tx.query(sql, &params![before.unwrap_or(i64::MAX), limit, &pattern], |row| {
        Ok(AuditEntry {
            id: row.get("id")?,
            at: row.get("at")?,
            who: row.get("who")?,
            via: row.get("via")?,
            did: row.get("did")?,
            what: row.get("what")?,
            jobs: row.get("jobs")?,
        })
    })
}

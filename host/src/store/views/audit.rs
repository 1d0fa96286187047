//! The audit trail.

use crate::{
    AuditEntry, Result,
    store::db::{Reader, params, sql},
};

/// The newest first.
pub(crate) fn list(tx: &mut Reader, before: Option<i64>, limit: usize) -> Result<Vec<AuditEntry>> {
    let sql = sql!("SELECT * FROM audit WHERE id < $1 ORDER BY id DESC LIMIT $2");
    tx.query(sql, &params![before.unwrap_or(i64::MAX), limit], |row| {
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

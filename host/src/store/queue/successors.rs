//! Passing a key on, once its holder's run is over. There are no more successors than running jobs.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use super::{
    Tx, locks,
    transitions::{self, Change},
};
use crate::{
    Result,
    store::db::{FromRow, Row, params, sql},
};

struct Successor {
    queue: String,
    key: String,
    job: JobId,
    run_at: i64,
    holder: Option<JobId>,
}

impl FromRow for Successor {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            queue: row.get("queue")?,
            key: row.get("key")?,
            job: row.get("job")?,
            run_at: row.get("run_at")?,
            holder: row.get("holder")?,
        })
    }
}

/// A holder that waits again, as for a retry, is cancelled: its payload is out of date.
pub(super) fn promote(tx: &mut Tx) -> Result<()> {
    // A holder that is newer than its successor took the key as that was being committed, and must have its run.
    let sql = sql!(
        "SELECT queue, key, job, run_at,
             (SELECT job FROM keys AS holder
              WHERE holder.key = keys.key AND holder.queue = keys.queue AND holder.is_successor = 0) AS holder
         FROM keys
         WHERE is_successor = 1 AND job > 0 AND (
             SELECT 1 FROM keys AS holder
             WHERE holder.key = keys.key AND holder.queue = keys.queue AND holder.is_successor = 0
                 AND holder.free_at IS NULL
                 AND (holder.job > keys.job OR (SELECT state FROM job_states WHERE id = holder.job) = 'running')
         ) IS NULL
         LIMIT 2000";
        "FOR UPDATE SKIP LOCKED"
    );
    let successors: Vec<Successor> = tx.all(sql, &[])?;
    if successors.is_empty() {
        return Ok(());
    }
    let ids = successors.iter().flat_map(|it| [Some(it.job), it.holder]).flatten();
    let mut waiting = BTreeMap::from_iter(locks::lock_idle(tx, ids)?.into_iter().map(|job| (job.id, job)));
    // Read after the locks. A holder that is unfinished and not locked has been claimed again, or is being changed.
    let sql = sql!("SELECT job FROM keys WHERE key = $2 AND queue = $1 AND is_successor = 0 AND free_at IS NULL");
    let unfinished = tx.query_each(sql, successors.iter().map(|it| params![&it.queue, &it.key]), JobId::from_row)?;

    let reasons = Vec::from_iter(successors.iter().map(|it| format!("it was replaced by job {}", it.job)));
    let mut changes = Vec::new();
    let mut passed = Vec::new();
    for (successor, why) in successors.iter().zip(&reasons) {
        if successor.holder.is_some_and(|holder| unfinished.contains(&holder) && !waiting.contains_key(&holder)) {
            continue;
        }
        let Some(job) = waiting.remove(&successor.job) else { continue };
        if let Some(holder) = successor.holder.and_then(|holder| waiting.remove(&holder)) {
            changes.push((holder, Change::Cancelled(Some(why))));
        }
        changes.push((job, Change::Due(successor.run_at)));
        passed.push(successor);
    }
    transitions::apply(tx, changes)?;
    // Those that are done, and would keep their keys.
    let holders = passed.iter().filter_map(|it| Some(params![&it.queue, &it.key, it.holder?]));
    tx.db.change_jobs(|sql| sql.free_keys, holders)?;
    let sql =
        sql!("UPDATE keys SET is_successor = 0, run_at = NULL WHERE key = $2 AND queue = $1 AND is_successor = 1");
    tx.execute_each(sql, passed.iter().map(|it| params![&it.queue, &it.key]))
}

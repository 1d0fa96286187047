//! What people have changed. An entry is written by the commit that makes its change.

use std::sync::Arc;

use crate::{
    Result,
    store::{
        db::{params, sql},
        queue::Tx,
    },
};

/// On whose behalf a client acts, and by which road.
#[derive(Debug)]
pub(crate) struct Actor {
    pub who: String,
    pub via: &'static str,
}

/// A change that is about to be made. With no actor it is a program's own, and is not recorded.
#[derive(Clone)]
pub(crate) struct AuditedAction {
    pub actor: Option<Arc<Actor>>,
    pub did: &'static str,
    pub what: String,
}

impl AuditedAction {
    /// Gives the entry's id.
    pub fn record(&self, tx: &mut Tx, jobs: Option<i64>) -> Result<Option<i64>> {
        Self::record_all(tx, [self], jobs)
    }

    /// Gives the first entry's id.
    pub fn record_all<'a>(
        tx: &mut Tx,
        actions: impl IntoIterator<Item = &'a Self>,
        jobs: Option<i64>,
    ) -> Result<Option<i64>> {
        let actions = Vec::from_iter(actions.into_iter().filter_map(|action| Some((action, action.actor.as_deref()?))));
        if actions.is_empty() {
            return Ok(None);
        }
        // The random part keeps concurrent changes from waiting for the same id. If two do meet, the driver reports
        // `Busy`.
        let last: Option<i64> = tx.first(sql!("SELECT max(id) AS id FROM audit"), &[])?.flatten();
        let now = tx.now;
        let first = last.unwrap_or(0).max(tx.now * 1000) + 1 + tx.random_id() % 100;
        let sql = sql!("INSERT INTO audit (id, at, who, via, did, what, jobs) VALUES ($1, $2, $3, $4, $5, $6, $7)");
        let numbered = actions.into_iter().zip(first..);
        let rows = numbered
            .map(|((action, actor), id)| params![id, now, &actor.who, actor.via, action.did, &action.what, jobs]);
        tx.execute_each(sql, rows)?;
        Ok(Some(first))
    }

    pub fn record_if(&self, tx: &mut Tx, changed: bool, jobs: Option<i64>) -> Result<()> {
        if changed {
            self.record(tx, jobs)?;
        }
        Ok(())
    }

    /// For a change that takes several commits. The first that changes a job makes the entry, and the others add to it.
    pub fn count(&self, tx: &mut Tx, entry: Option<i64>, jobs: i64) -> Result<Option<i64>> {
        match entry {
            _ if jobs == 0 => Ok(entry),
            None => self.record(tx, Some(jobs)),
            Some(id) => {
                tx.execute(sql!("UPDATE audit SET jobs = jobs + $2 WHERE id = $1"), &params![id, jobs])?;
                Ok(entry)
            }
        }
    }
}

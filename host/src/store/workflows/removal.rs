//! Removing finished instances, for retention and on demand.

use workrole_plugin::JobId;

use super::instance::{Flow, missing};
use crate::{
    Error, Result,
    store::{
        erasing,
        row::{params, values},
        tx::Tx,
    },
};

const PRUNE: i64 = 200;

/// `keep` gives each workflow's retention. Says whether more may be left.
pub(in crate::store) fn prune(tx: &mut Tx, keep: impl Fn(&str) -> i64) -> Result<bool> {
    // It steps from one name to the next in the index.
    let sql = "WITH RECURSIVE names (name) AS (
                   SELECT (SELECT name FROM workflows WHERE finished_at IS NOT NULL ORDER BY name, finished_at LIMIT 1)
                   UNION ALL
                   SELECT (SELECT name FROM workflows WHERE finished_at IS NOT NULL AND name > names.name
                           ORDER BY name, finished_at LIMIT 1) FROM names WHERE name IS NOT NULL)
               SELECT name FROM names WHERE name IS NOT NULL";
    let (names, now) = (tx.all::<String>(sql, &[])?, tx.now);
    let sql = "SELECT id FROM workflows WHERE finished_at IS NOT NULL AND name = $1 AND finished_at <= $2
               ORDER BY finished_at LIMIT $3 FOR UPDATE SKIP LOCKED";
    let ids = tx.query_each(sql, names.iter().map(|name| values![name, now - keep(name), PRUNE]), PRUNE as usize)?;
    remove(tx, &ids).map(|()| ids.len() as i64 >= PRUNE)
}

fn remove(tx: &mut Tx, ids: &[i64]) -> Result<()> {
    tx.execute_for("DELETE FROM history WHERE workflow = ANY($1)", ids)?;
    tx.execute_for("DELETE FROM inbox WHERE workflow = ANY($1)", ids)?;
    tx.execute_for("DELETE FROM workflow_jobs WHERE workflow = ANY($1)", ids)?;
    tx.execute_for("DELETE FROM workflows WHERE id = ANY($1)", ids)
}

/// All that an instance has had: its own, its calls, its batches' and its compensations. It reads every job since the first.
pub(crate) fn jobs(tx: &mut Tx, name: &str, key: &str) -> Result<Vec<JobId>> {
    let id = tx.first::<i64>("SELECT id FROM workflows WHERE name = $1 AND key = $2", params![name, key])?;
    let sql = "SELECT id FROM jobs WHERE id >= $1 AND workflow = $1
               UNION ALL SELECT job FROM workflow_jobs WHERE workflow = $1";
    tx.all(sql, params![id.ok_or_else(|| missing(name, key))?])
}

/// Deletes an instance with these jobs of its own, and gives their number.
pub(crate) fn delete(tx: &mut Tx, name: &str, key: &str, jobs: &[JobId]) -> Result<usize> {
    let flow = Flow::by_key(tx, name, key)?;
    let mut jobs = [jobs, &[flow.job]].concat();
    let sql = "SELECT id FROM jobs WHERE id = ANY($1) AND finished_at IS NULL LIMIT 1";
    let rule = match tx.first::<JobId>(sql, params![&jobs])? {
        _ if !flow.state.is_finished() => "only one that has ended can be deleted, so cancel it first".into(),
        Some(job) => format!("its job {job} has not finished, so wait for that or cancel it"),
        None => {
            erasing::clear_traces(tx);
            return remove(tx, &[flow.id]).and_then(|()| erasing::delete_all(tx, &mut jobs));
        }
    };
    Err(Error::conflict(format!("the instance {key:?} of {name:?} is {}; {rule}", flow.state)))
}

//! Removing finished instances, for retention and on demand.

use workrole_plugin::JobId;

use super::{
    summary::{ParentStep, Summary},
    withdrawal::{Withdrawal, withdraw},
};
use crate::{
    Result,
    store::{
        db::{FromRow, params, sql},
        queue::{
            ForWorkflow, Tx,
            locks::{self, LockedJob},
            missing_keys, removal,
            transitions::{self, Change},
        },
    },
};

const PRUNE: usize = 200;

/// `keep` gives each workflow's retention. Says whether more may be left.
pub(in crate::store) fn prune(tx: &mut Tx, keep: impl Fn(&str) -> i64) -> Result<bool> {
    // It steps from one name to the next in the index.
    let sql = sql!(
        "WITH RECURSIVE names (name) AS (
             SELECT (SELECT name FROM workflows WHERE finished_at IS NOT NULL ORDER BY name, finished_at LIMIT 1)
             UNION ALL
             SELECT (SELECT name FROM workflows WHERE finished_at IS NOT NULL AND name > names.name
                     ORDER BY name, finished_at LIMIT 1)
             FROM names WHERE name IS NOT NULL
         )
         SELECT name FROM names WHERE name IS NOT NULL"
    );
    let names = tx.all::<String>(sql, &[])?;
    let now = tx.now;
    let sql = sql!(
        "SELECT id FROM workflows WHERE finished_at IS NOT NULL AND name = $1 AND finished_at <= $2
         ORDER BY finished_at LIMIT $3";
        "FOR UPDATE SKIP LOCKED"
    );
    let mut ids = tx.query_each(sql, names.iter().map(|name| params![name, now - keep(name), PRUNE]), i64::from_row)?;
    ids.truncate(PRUNE);
    remove(tx, &ids)?;
    Ok(ids.len() == PRUNE)
}

fn remove(tx: &mut Tx, ids: &[i64]) -> Result<()> {
    for sql in [
        sql!("DELETE FROM history WHERE workflow = $1"),
        sql!("DELETE FROM inbox WHERE workflow = $1"),
        sql!("DELETE FROM streams WHERE stream = $1"),
        sql!("DELETE FROM workflows WHERE id = $1"),
    ] {
        tx.execute_each(sql, ids.iter().map(|id| params![*id]))?;
    }
    Ok(())
}

/// Deletes an instance with these jobs of its own, and gives their number. It opens none of its values.
pub(crate) fn delete(tx: &mut Tx, name: &str, key: &str, jobs: &[JobId]) -> Result<usize> {
    let instance = Summary::lock(tx, name, key)?;
    let jobs = [jobs, &[instance.job]].concat();
    let unfinished = locks::lock_unfinished(tx, &jobs)?;
    let is_over = instance.state.is_finished() && unfinished.is_empty();
    if !is_over && missing_keys::instance_has_lost_key(tx, instance.id)? {
        for job in &unfinished {
            if has_live_owner(tx, job)? {
                return Err(instance.refusal(&format!("its job {} is running, so wait for that", job.id)));
            }
        }
        abandon(tx, &instance, &jobs)?;
    } else if !instance.state.is_finished() {
        let mut rule = String::from("only one that has ended can be deleted, so cancel it first");
        if !tx.sealer().missing_keys().is_empty() {
            rule += "; if its encryption key is lost for good, run `store reseal` and then delete it";
        }
        return Err(instance.refusal(&rule));
    } else if let Some(job) = unfinished.first() {
        return Err(instance.refusal(&format!("its job {} has not finished, so wait for that or cancel it", job.id)));
    }
    remove(tx, &[instance.id])?;
    removal::clear_traces(tx);
    removal::erase(tx, &jobs)
}

/// A job may still be claimed by a dead owner, since no rescue can end it without the key.
fn has_live_owner(tx: &mut Tx, job: &LockedJob) -> Result<bool> {
    let Some(run) = job.run else { return Ok(false) };
    let sql = sql!("SELECT 1 FROM claims WHERE token = $1 AND owner IN (SELECT id FROM hosts WHERE live = 1)");
    tx.exists(sql, &params![run.token])
}

/// In place of a cancel, for an instance whose compensations can no longer be read. No live owner runs any of its jobs.
fn abandon(tx: &mut Tx, instance: &Summary, jobs: &[JobId]) -> Result<()> {
    withdraw(tx, &[Withdrawal::all(instance.id)])?;
    let unfinished = locks::lock_unfinished(tx, jobs)?;
    transitions::apply(tx, unfinished.into_iter().map(|job| (job, Change::Cancelled(None))))?;
    if let Some(ParentStep { instance: parent, step }) = &instance.awaited_by
        && !missing_keys::instance_has_lost_key(tx, *parent)?
    {
        let error = Some(format!("the child {:?} was deleted, since its encryption key is lost", instance.key));
        tx.for_workflows.push(ForWorkflow::Answer {
            instance: *parent,
            step: step.clone(),
            data: "null".into(),
            error,
        });
    }
    Ok(())
}

//! Jobs that a process cannot open. They wait for one that has the key, use no attempt, and hold up no other job.

use std::collections::BTreeSet;

use workrole_plugin::JobId;

use super::{
    Tx, locks,
    transitions::{self, Change},
};
use crate::{
    JobState, Result,
    store::{
        db::{Counts, NO_GROUP, params, sealing::key_of, sql},
        types::KEY_WAIT,
    },
};

const LONGEST_WAIT: i64 = 300_000;
/// How many of the jobs behind them are looked at too. A claim alone takes too few to get past a backlog.
const LOOK_AHEAD: usize = 1000;

/// Those of the jobs that this process could not run, or not end. Takes each with the instance that hears of its end.
pub(in crate::store) fn unopenable_jobs(
    tx: &mut Tx,
    jobs: impl Iterator<Item = (JobId, Option<i64>)>,
) -> Result<BTreeSet<JobId>> {
    if tx.sealer().missing_keys().is_empty() {
        return Ok(BTreeSet::new());
    }
    let jobs = Vec::from_iter(jobs);
    // A run's first emitted value copies the job's errors and progress into its stream.
    let sql = sql!(
        "SELECT id AS job, substr(payload, 1, 32) AS head FROM jobs WHERE id = $1
         UNION ALL SELECT id, substr(meta, 1, 32) FROM jobs WHERE id = $1
         UNION ALL SELECT job, substr(progress, 1, 32) FROM attempts WHERE job = $1
         UNION ALL SELECT job, substr(error, 1, 32) FROM errors WHERE job = $1
         UNION ALL SELECT job, substr(result, 1, 32) FROM steps WHERE job = $1"
    );
    let heads: Vec<(JobId, Option<String>)> =
        tx.query_each(sql, jobs.iter().map(|(job, _)| params![*job]), |row| Ok((row.get("job")?, row.get("head")?)))?;
    let instances = unopenable_instances(tx, jobs.iter().filter_map(|(_, instance)| *instance))?;
    let own = heads.iter().filter(|(_, head)| head.as_deref().is_some_and(|head| has_missing_key(tx, head)));
    let of_instances = jobs.iter().filter(|(_, instance)| instance.is_some_and(|id| instances.contains(&id)));
    Ok(own.map(|(job, _)| *job).chain(of_instances.map(|(job, _)| *job)).collect())
}

/// Takes the start of a value as it is stored.
fn has_missing_key(tx: &Tx, head: &str) -> bool {
    key_of(head.as_bytes()).is_some_and(|id| !tx.sealer().has(id))
}

/// Takes the start of a value as it is stored.
pub(super) fn has_lost_key(tx: &Tx, head: &str) -> bool {
    key_of(head.as_bytes()).is_some_and(|id| tx.sealer().has_lost(id))
}

/// Whether a value of the instance is sealed with a key that is lost for good.
pub(in crate::store) fn instance_has_lost_key(tx: &mut Tx, instance: i64) -> Result<bool> {
    let sql = sql!(
        "SELECT substr(stored, 1, 32) AS head
         FROM (
             SELECT input AS stored FROM workflows WHERE id = $1
             UNION ALL SELECT meta FROM workflows WHERE id = $1
             UNION ALL SELECT watchers FROM workflows WHERE id = $1
             UNION ALL SELECT error FROM workflows WHERE id = $1
             UNION ALL SELECT undo_errors FROM workflows WHERE id = $1
             UNION ALL SELECT data FROM history WHERE workflow = $1
             UNION ALL SELECT error FROM history WHERE workflow = $1
             UNION ALL SELECT undo FROM history WHERE workflow = $1
             UNION ALL SELECT data FROM inbox WHERE workflow = $1
             UNION ALL SELECT error FROM inbox WHERE workflow = $1
             UNION ALL SELECT result FROM steps WHERE job = (SELECT job FROM workflows WHERE id = $1)
         ) AS sealed
         WHERE stored IS NOT NULL"
    );
    let heads: Vec<String> = tx.all(sql, &params![instance])?;
    Ok(heads.iter().any(|head| has_lost_key(tx, head)))
}

/// Those of the instances that this process could not tell of the end of a job or a batch.
pub(super) fn unopenable_instances(tx: &mut Tx, instances: impl Iterator<Item = i64>) -> Result<BTreeSet<i64>> {
    if tx.sealer().missing_keys().is_empty() {
        return Ok(BTreeSet::new());
    }
    let sql = sql!("SELECT id, meta, watchers, error, undo_errors FROM workflows WHERE id = $1");
    let mut unopenable = BTreeSet::new();
    tx.query_each(sql, instances.map(|id| params![id]), |row| {
        for column in ["meta", "watchers", "error", "undo_errors"] {
            if row.get::<Option<String>>(column).is_err_and(|error| error.is_missing_key()) {
                unopenable.insert(row.get("id")?);
                break;
            }
        }
        Ok(())
    })?;
    Ok(unopenable)
}

/// Takes jobs whose tickets a claim has just removed, each with its group.
pub(super) fn put_off(tx: &mut Tx, queue: &str, jobs: &[(JobId, Option<String>)]) -> Result<()> {
    let Some((_, group)) = jobs.first() else { return Ok(()) };
    // A millisecond for each job of the backlog, so that going round it never takes up the whole host.
    let wait = Counts::waiting(tx, queue)?.clamp(KEY_WAIT, LONGEST_WAIT);
    let now = tx.now;
    let run_at = tx.now + wait;
    tx.count_move(queue, JobState::Ready, JobState::Scheduled, jobs.len() as i64);
    let sql = sql!("INSERT INTO attempts (job, run_at) VALUES ($1, $2) ON CONFLICT (job) DO UPDATE SET run_at = $2");
    tx.execute_each(sql, jobs.iter().map(|(job, _)| params![*job, run_at]))?;
    tx.db.change_jobs(|sql| sql.add_scheduled, jobs.iter().map(|(job, _)| params![*job, run_at, now]))?;

    let sql = sql!(
        "SELECT job, (SELECT substr(payload, 1, 32) FROM jobs WHERE id = job) AS head FROM ready
         WHERE queue = $1 AND grp = $2
         ORDER BY priority DESC, job LIMIT $3";
        "FOR UPDATE SKIP LOCKED"
    );
    let next: Vec<(JobId, String)> =
        tx.query(sql, &params![queue, group.as_deref().unwrap_or(NO_GROUP), LOOK_AHEAD], |row| {
            Ok((row.get("job")?, row.get("head")?))
        })?;
    let unopenable = Vec::from_iter(next.iter().filter(|(_, head)| has_missing_key(tx, head)).map(|(job, _)| *job));
    let unopenable = locks::read(tx, unopenable)?;
    transitions::apply(tx, unopenable.into_iter().map(|job| (job, Change::Due(run_at))))
}

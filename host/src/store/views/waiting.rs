//! For how long ready jobs have waited.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use crate::{
    Result, WorkInfo,
    store::db::{FromRow, Reader, params, sql},
};

/// How many of a queue's job priorities are looked at.
const PRIORITIES: usize = 16;

/// Those of these queues that are neither paused nor held, and that a live host runs.
pub(in crate::store) fn served<'a>(tx: &mut Reader, queues: impl Iterator<Item = &'a str>) -> Result<Vec<String>> {
    let sql = sql!(
        "SELECT info FROM declarations
         WHERE work = $1 AND host IN (SELECT id FROM hosts WHERE live = 1)
             AND NOT EXISTS (SELECT 1 FROM pauses WHERE work IN ('', $1))
             AND NOT EXISTS (SELECT 1 FROM holds WHERE grp = '' AND work = $1 AND ends_at + 0 > $2)
         LIMIT 1"
    );
    let now = tx.now;
    let works = tx.query_each(sql, queues.map(|queue| params![queue, now]), WorkInfo::from_row)?;
    Ok(works.into_iter().filter(WorkInfo::has_queue).map(|work| work.name).collect())
}

/// Since when each queue's oldest job has been due, of those that are next in line: the first of each priority from the
/// lowest, since those are the ones that starve, and that of the next group.
pub(in crate::store) fn oldest_ready<'a>(
    tx: &mut Reader,
    queues: impl Iterator<Item = &'a str>,
) -> Result<BTreeMap<String, i64>> {
    let queues = Vec::from_iter(queues);
    let mut jobs = next_in_groups(tx, &queues)?;
    let mut levels = Vec::from_iter(queues.iter().map(|queue| (queue.to_string(), i64::MIN)));
    let mut spans = Vec::new();
    for _ in 0..PRIORITIES {
        let sql = sql!(
            "SELECT queue, priority FROM ready WHERE queue = $1 AND grp = '' AND priority > $2 ORDER BY priority LIMIT 1"
        );
        let rows = levels.iter().map(|(queue, below)| params![queue, *below]);
        levels = tx.query_each(sql, rows, |row| Ok((row.get("queue")?, row.get("priority")?)))?;
        spans.extend(levels.iter().cloned());
    }
    let rows = spans
        .iter()
        .map(|(queue, priority)| params![queue, *priority, *priority, tx.cursors().floor(queue, *priority)]);
    let rows = Vec::from_iter(rows);
    jobs.extend(tx.query_bulk(|sql| sql.first_ready, rows, |row| row.get::<JobId>("job"))?);

    let sql = sql!("SELECT queue, run_at FROM job_states WHERE id = $1");
    let mut oldest = BTreeMap::new();
    tx.query_each(sql, jobs.into_iter().map(|job| params![job]), |row| {
        let queue: String = row.get("queue")?;
        let run_at: i64 = row.get("run_at")?;
        oldest.entry(queue).and_modify(|since| *since = run_at.min(*since)).or_insert(run_at);
        Ok(())
    })?;
    Ok(oldest)
}

/// The next job of the group whose turn it is, or of the first that has changed since a claim last looked.
fn next_in_groups(tx: &mut Reader, queues: &[&str]) -> Result<Vec<JobId>> {
    let sql = sql!(
        "SELECT
             (SELECT grp FROM turns WHERE queue = $1 AND due_at IS NULL AND grp <> '' ORDER BY priority DESC, place LIMIT 1) AS grp,
             (SELECT names FROM group_changes WHERE queue = $1 ORDER BY id LIMIT 1) AS names"
    );
    let groups = tx.query_each(sql, queues.iter().map(|queue| params![*queue]), |row| {
        let group: Option<String> = row.get("grp")?;
        Ok(group.or(row.json::<Vec<String>>("names")?.and_then(|names| names.into_iter().next())))
    })?;
    let sql = sql!(
        "SELECT job FROM ready
         WHERE queue = $1 AND grp = $2 AND NOT EXISTS (SELECT 1 FROM limits WHERE grp = $2 AND work = $1 AND paused = 1)
             AND NOT EXISTS (SELECT 1 FROM holds WHERE grp = $2 AND work = $1 AND ends_at + 0 > $3)
         ORDER BY priority DESC, job LIMIT 1"
    );
    let now = tx.now;
    let rows = queues.iter().zip(&groups).filter_map(|(queue, group)| Some(params![*queue, group.as_ref()?, now]));
    tx.query_each(sql, rows, |row| row.get("job"))
}

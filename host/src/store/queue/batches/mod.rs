//! Batches: counting jobs, and knowing when the last has ended.
//!
//! Whoever adds a job shares a lock on its batch's row until the commit, and whoever ends the batch needs that lock
//! alone. So it never ends while a transaction that adds to it is open.

mod control;
mod sweep;

use std::collections::BTreeMap;

use serde_json::json;
use workrole_plugin::{__private::protocol, JobId};

use super::{ForWorkflow, Tx, enqueue::enqueue, missing_keys, transitions::Move};
use crate::{
    Batch, JobState, Json, Result,
    store::db::{FromRow, Row, params, sql},
};
pub(crate) use control::cancel;
pub(super) use control::join;
pub(in crate::store) use control::{BatchChecker, close_all};
pub(in crate::store) use sweep::sweep;

/// One operation ends batches until their last jobs have this many bytes. A sweep finds the rest.
const ENDING_BYTES: usize = 8 << 20;

/// What a transaction adds to a batch's counts of jobs that have finished.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct BatchCounts {
    done: i64,
    dead: i64,
    cancelled: i64,
}

impl BatchCounts {
    pub fn count_move(&mut self, from: JobState, to: JobState) {
        self.add(from, -1);
        self.add(to, 1);
    }

    fn add(&mut self, state: JobState, jobs: i64) {
        match state {
            JobState::Done => self.done += jobs,
            JobState::Dead => self.dead += jobs,
            JobState::Cancelled => self.cancelled += jobs,
            _ => {}
        }
    }
}

/// Counts the ends of jobs with keys in the batches that await them.
pub(super) fn count_awaited(tx: &mut Tx, moves: &[Move]) -> Result<()> {
    let keyed = moves.iter().filter(|one| one.job.key.is_some() && one.to.is_finished());
    let ends = BTreeMap::from_iter(keyed.map(|one| (one.job.id, one.to)));
    let waits: Vec<(JobId, i64)> = tx.db.query_jobs(
        |sql| sql.take_batch_waits,
        ends.keys().map(|job| params![*job]),
        |row| Ok((row.get("job")?, row.get("batch")?)),
    )?;
    for (job, batch) in waits {
        tx.unsettled.batches.entry(batch).or_default().add(ends[&job], 1);
    }
    Ok(())
}

/// Writes what the transaction has counted, and ends the batches that this completes.
pub(super) fn settle(tx: &mut Tx) -> Result<()> {
    let changes = std::mem::take(&mut tx.unsettled.batches);
    let changed = changes.iter().filter(|(_, counts)| **counts != BatchCounts::default());
    let sql = sql!("INSERT INTO batch_changes (batch, total, done, dead, cancelled) VALUES ($1, 0, $2, $3, $4)");
    tx.execute_each(sql, changed.map(|(batch, it)| params![*batch, it.done, it.dead, it.cancelled]))?;

    let sql = sql!(
        "SELECT id, workflow, fails_fast, coalesce(octet_length(last_job), 0) AS bytes FROM batches
         WHERE id = $1 AND state || '' = 'closed'
             AND (SELECT 1 FROM batch_counts WHERE id = $1 AND (unfinished = 0 OR dead > 0 AND batches.fails_fast = 1)) = 1";
        "FOR UPDATE SKIP LOCKED"
    );
    let mut due = tx.query_each(sql, changes.keys().map(|batch| params![*batch]), ClosedBatch::from_row)?;
    // The sweep of a host that has the key finds these.
    let unopenable = missing_keys::unopenable_instances(tx, due.iter().filter_map(|batch| batch.workflow))?;
    due.retain(|batch| batch.workflow.is_none_or(|instance| !unopenable.contains(&instance)));
    fail(tx, &Vec::from_iter(due.iter().filter(|batch| batch.fails_fast).map(|batch| batch.id)))?;
    let mut bytes = 0;
    let mut complete = Vec::new();
    for batch in due {
        if bytes < ENDING_BYTES {
            complete.push(batch.id);
        }
        bytes += batch.bytes;
    }
    end(tx, &complete)
}

/// A locked batch that may be over.
struct ClosedBatch {
    id: i64,
    workflow: Option<i64>,
    fails_fast: bool,
    /// Of its last job.
    bytes: usize,
}

impl FromRow for ClosedBatch {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            workflow: row.get("workflow")?,
            fails_fast: row.get("fails_fast")?,
            bytes: row.get("bytes")?,
        })
    }
}

/// Tells the steps that fail at their first dead job, and has the hosts cancel the other jobs.
fn fail(tx: &mut Tx, locked: &[i64]) -> Result<()> {
    let sql =
        sql!("SELECT id, name, workflow, step FROM batch_counts WHERE id = $1 AND dead > 0 AND workflow IS NOT NULL");
    let mut answers = Vec::new();
    let failed = tx.query_each(sql, locked.iter().map(|batch| params![*batch]), |row| {
        let name: String = row.get("name")?;
        answers.push(ForWorkflow::Answer {
            instance: row.get("workflow")?,
            step: row.get("step")?,
            data: "null".into(),
            error: Some(format!("one of its jobs is dead; `jobs list --batch {name} --state dead` shows why")),
        });
        row.get::<i64>("id")
    })?;
    let sql = sql!("UPDATE batches SET is_cancelled = 1, fails_fast = 0, workflow = NULL WHERE id = $1");
    tx.execute_each(sql, failed.iter().map(|batch| params![*batch]))?;
    tx.for_workflows.extend(answers);
    Ok(())
}

fn end(tx: &mut Tx, locked: &[i64]) -> Result<()> {
    // Read again: a transaction may have added a job, and committed, between the count and the lock.
    let sql = sql!("SELECT * FROM batch_counts WHERE id = $1 AND state || '' = 'closed' AND unfinished = 0");
    let mut last_jobs = Vec::new();
    let mut answers = Vec::new();
    let ended = tx.query_each(sql, locked.iter().map(|batch| params![*batch]), |row| {
        let Batch { name, done, dead, cancelled, .. } = Batch::from_row(row)?;
        let last_job: Option<protocol::Job> = match row.json("last_job") {
            // The sweep of a host that has the key ends it.
            Err(error) if error.is_missing_key() => return Ok(None),
            last_job => last_job?,
        };
        let name = json!(name);
        let data = last_job.as_ref().map_or("null", |job| job.payload.get());
        let counts = format!(r#"{{"batch":{name},"done":{done},"dead":{dead},"cancelled":{cancelled},"data":{data}}}"#);
        if let (Some(instance), Some(step)) = (row.get("workflow")?, row.get("step")?) {
            answers.push(ForWorkflow::Answer { instance, step, data: counts.clone(), error: None });
        }
        if let Some(job) = last_job {
            last_jobs.push(protocol::Job { payload: Json::stored(counts).0, ..job });
        }
        row.get::<i64>("id").map(Some)
    })?;
    let now = tx.now;
    let sql = sql!("UPDATE batches SET state = 'ended', changed_at = $2, workflow = NULL WHERE id = $1");
    tx.execute_each(sql, ended.iter().flatten().map(|batch| params![*batch, now]))?;
    tx.for_workflows.extend(answers);
    enqueue(tx, &last_jobs)?;
    Ok(())
}

//! Which jobs may be made ready by hand. A retry asks this, and so does whoever offers one.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use crate::{
    JobState, Result,
    store::{
        db::{Reader, params, sql},
        history::event,
    },
};

/// Why a job that is scheduled, dead or cancelled may not be retried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum JobRefusal {
    /// It waits for the running job that has its key.
    Successor,
    /// It runs an instance that would only wait again.
    InstanceWaits,
    /// It has finished, and its instance has gone on from that.
    OfWorkflow,
    KeyTaken(JobId),
}

pub(crate) fn applies_to(state: JobState) -> bool {
    matches!(state, JobState::Scheduled | JobState::Dead | JobState::Cancelled)
}

/// Has no entry for a job that may be retried.
pub(crate) fn bars(tx: &mut Reader, jobs: &[(JobId, JobState)]) -> Result<BTreeMap<JobId, JobRefusal>> {
    let sql = sql!(
        "SELECT id, workflow,
             (SELECT job FROM keys WHERE is_successor = 1 AND job = jobs.id) AS successor,
             (SELECT job FROM keys WHERE key = jobs.key AND queue = jobs.queue AND (free_at IS NULL OR free_at > $2)
              ORDER BY is_successor DESC LIMIT 1) AS holder,
             (SELECT id FROM workflows
              WHERE id = jobs.workflow AND job = jobs.id AND state = 'waiting'
                  AND NOT EXISTS (SELECT 1 FROM attempts WHERE job = jobs.id AND used > 0)) AS waiting
         FROM jobs WHERE id = $1"
    );
    let states = BTreeMap::from_iter(jobs.iter().copied());
    let now = tx.now;
    let mut bars = BTreeMap::new();
    let mut of_workflows = Vec::new();
    tx.query_each(sql, states.keys().map(|job| params![*job, now]), |row| {
        let job: JobId = row.get("id")?;
        if states[&job].is_finished() {
            if let Some(instance) = row.get::<Option<i64>>("workflow")? {
                of_workflows.push((instance, job));
            }
            if let Some(holder) = row.get::<Option<JobId>>("holder")?
                && holder != job
            {
                bars.insert(job, JobRefusal::KeyTaken(holder));
            }
        } else if row.get::<Option<JobId>>("successor")?.is_some() {
            bars.insert(job, JobRefusal::Successor);
        } else if row.get::<Option<i64>>("waiting")?.is_some() {
            bars.insert(job, JobRefusal::InstanceWaits);
        }
        Ok(())
    })?;
    let needed = needed_compensations(tx, &of_workflows)?;
    for (_, job) in of_workflows {
        if !needed.contains(&job) {
            bars.insert(job, JobRefusal::OfWorkflow);
        }
    }
    Ok(bars)
}

/// Of the finished jobs of an instance that has ended, a failed compensation may run again by itself, as long as its step
/// is in effect and no other job has taken that over.
fn needed_compensations(tx: &mut Reader, jobs: &[(i64, JobId)]) -> Result<Vec<JobId>> {
    let sql = sql!(
        "SELECT job FROM history AS failure
         WHERE workflow = $1 AND job = $2 AND event = $3
             AND EXISTS (SELECT 1 FROM workflows WHERE id = $1 AND finished_at IS NOT NULL)
             AND EXISTS (SELECT 1 FROM history WHERE workflow = $1 AND live = 1 AND step = failure.step
                         AND undo IS NOT NULL AND number < failure.number)
             AND NOT EXISTS (SELECT 1 FROM history WHERE workflow = $1 AND number > failure.number AND job <> $2
                             AND step = failure.step)"
    );
    let rows = jobs.iter().map(|(instance, job)| params![*instance, *job, event::COMPENSATION_FAILED]);
    tx.query_each(sql, rows, |row| row.get("job"))
}

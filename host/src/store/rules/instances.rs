//! What may be done to an instance by hand. A retry asks this, and so does whoever offers one.

use workrole_plugin::JobId;

use crate::{
    InstanceState, Result,
    store::{
        db::{Reader, params, sql},
        history::event,
    },
};

/// Why an instance may not be retried.
pub(crate) enum InstanceRefusal {
    /// A compensation that had failed has been retried by itself, and has not ended.
    Compensating(JobId),
    NothingFailed,
}

pub(crate) fn retry_bar(tx: &mut Reader, instance: i64, state: InstanceState) -> Result<Option<InstanceRefusal>> {
    if let Some(job) = unfinished_job(tx, instance, Some(event::COMPENSATION_FAILED))? {
        return Ok(Some(InstanceRefusal::Compensating(job)));
    }
    let owes_compensation = sql!("SELECT 1 FROM history WHERE workflow = $1 AND live = 1 AND undo IS NOT NULL LIMIT 1");
    let has_failed = match state {
        InstanceState::Parked | InstanceState::Failed | InstanceState::TimedOut => true,
        InstanceState::Cancelled => tx.exists(owes_compensation, &params![instance])?,
        _ => false,
    };
    Ok(if has_failed { None } else { Some(InstanceRefusal::NothingFailed) })
}

/// One of its calls and compensations that has not ended. With an event, only one that has such an entry.
pub(crate) fn unfinished_job(tx: &mut Reader, instance: i64, event: Option<&str>) -> Result<Option<JobId>> {
    let sql = sql!(
        "SELECT job FROM history
         WHERE workflow = $1 AND job IS NOT NULL AND event = coalesce($2, event)
             AND (SELECT 1 FROM jobs WHERE id = history.job) IS NOT NULL
             AND (SELECT 1 FROM outcomes WHERE outcomes.job = history.job) IS NULL
         LIMIT 1"
    );
    tx.first(sql, &params![instance, event])
}

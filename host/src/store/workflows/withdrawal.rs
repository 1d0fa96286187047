//! Giving up calls, children and batches.

use std::collections::BTreeMap;

use workrole_plugin::JobId;

use crate::{
    JobState, Result,
    store::{
        db::{Row, params, sql},
        queue::{
            Tx,
            locks::{self, LockedJob},
            transitions::{self, Change},
        },
    },
};

pub(super) struct Withdrawal<'a> {
    pub instance: i64,
    /// `None` for all its steps.
    pub step: Option<&'a str>,
}

impl Withdrawal<'_> {
    pub fn all(instance: i64) -> Self {
        Self { instance, step: None }
    }
}

/// Cancels what the steps have set going, and sees that no answer comes. It changes the rows of children, so no
/// instance may be stored afterwards that was read before.
pub(super) fn withdraw(tx: &mut Tx, steps: &[Withdrawal]) -> Result<()> {
    let rows = || steps.iter().map(|it| params![it.instance, it.step]);
    withdraw_children(tx, steps)?;
    let sql = sql!(
        "UPDATE batches SET state = 'closed', is_cancelled = 1, workflow = NULL
         WHERE workflow = $1 AND step = coalesce($2, step)"
    );
    tx.execute_each(sql, rows())?;

    let call = |row: &mut Row| -> Result<(JobId, i64)> { Ok((row.get("job")?, row.get("workflow")?)) };
    let sql = sql!(
        "SELECT job, workflow FROM history WHERE workflow = $1 AND live = 1 AND job + 0 IS NOT NULL AND step = $2"
    );
    let single = steps.iter().filter_map(|it| Some(params![it.instance, it.step?]));
    let mut owners = BTreeMap::from_iter(tx.query_each(sql, single, call)?);
    let sql = sql!("SELECT job, workflow FROM history WHERE workflow = $1 AND live = 1 AND job + 0 IS NOT NULL");
    let whole = steps.iter().filter(|it| it.step.is_none()).map(|it| params![it.instance]);
    owners.extend(tx.query_each(sql, whole, call)?);

    let mut calls = locks::lock_unfinished(tx, &Vec::from_iter(owners.keys().copied()))?;
    calls.retain(|job| job.workflow == owners.get(&job.id).copied());
    transitions::leave_workflow(tx, &mut calls)?;
    transitions::apply(tx, calls.into_iter().filter_map(|job| job.cancel(Some("its workflow no longer waits for it"))))
}

/// Each child ends in a run of its own, so that a large family takes no long transaction.
fn withdraw_children(tx: &mut Tx, steps: &[Withdrawal]) -> Result<()> {
    let sql = sql!(
        "UPDATE workflows SET awaited = 0
         WHERE parent = $1 AND awaited = 1 AND parent_step = coalesce($2, parent_step)
         RETURNING id, job, CASE WHEN detached = 0 AND ending IS NULL THEN 1 ELSE 0 END AS is_cancelled"
    );
    let mut ids = Vec::<i64>::new();
    let mut jobs = Vec::<JobId>::new();
    tx.query_each(sql, steps.iter().map(|it| params![it.instance, it.step]), |row| {
        if row.get::<bool>("is_cancelled")? {
            ids.push(row.get("id")?);
            jobs.push(row.get("job")?);
        }
        Ok(())
    })?;
    let sql = sql!("UPDATE workflows SET state = 'compensating', ending = 'cancelled', error = NULL WHERE id = $1");
    tx.execute_each(sql, ids.into_iter().map(|id| params![id]))?;
    let jobs = locks::lock_unfinished(tx, &jobs)?;
    let now = tx.now;
    let change = |job: LockedJob| match job.state {
        JobState::Running => job.cancel(None),
        _ => Some((job, Change::Due(now))),
    };
    transitions::apply(tx, jobs.into_iter().filter_map(change))
}

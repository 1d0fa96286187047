//! The parameters and the answer of the statement that adds jobs. `enqueue.sql` has its rules.

use workrole_plugin::{Enqueued, JobId};

use super::{
    link::Step,
    statements,
    values::{self, Encoded},
};
use crate::{
    Result,
    store::db::{CheckedJob, Param, params, sealing::StoredJob},
};

/// Takes rows of `job_params`. See `ENQUEUE` for the rest.
pub(super) fn step(jobs: &[&[Param]], now: Option<i64>, known_keys: Option<&str>) -> Step {
    let mut values = vec![Encoded::of(&now.into())];
    values.extend(Encoded::columns(jobs));
    values.push(Encoded::of(&known_keys.into()));
    Step::Statement(statements::ENQUEUE, values)
}

pub(super) fn job_params<'a>(StoredJob { new, payload, meta }: &'a StoredJob) -> [Param<'a>; 18] {
    let CheckedJob { job, batch, links } = new;
    params![
        job.priority,
        job.delay,
        job.at,
        new.expires(),
        new.keep_key(),
        *batch,
        links.max_attempts,
        links.caller,
        links.workflow,
        links.erased_with,
        job.options().replace,
        &job.queue,
        new.group(),
        &job.key,
        links.compensated,
        meta,
        &**payload,
        new.keep_always()
    ]
}

/// `ENQUEUE` gives one row, since sending a row costs the server a third of what writing one does.
pub(super) fn answer(rows: &[tokio_postgres::Row]) -> Result<Vec<Enqueued>> {
    let mut all = Vec::new();
    for row in rows {
        let ids: Vec<JobId> = row.try_get("ids").map_err(values::unreadable)?;
        let created: Vec<bool> = row.try_get("created").map_err(values::unreadable)?;
        all.extend(ids.into_iter().zip(created).map(|(id, created)| Enqueued::new(id, created)));
    }
    Ok(all)
}

//! How jobs come to be. Each database has the rules for keys, in one place.

use workrole_plugin::{__private::protocol, Enqueued};

use super::{Tx, batches};
use crate::{
    Error, Result, Time,
    store::db::{CheckedJob, Links},
};

/// For jobs from outside, which a closed batch refuses.
pub(crate) fn submit(tx: &mut Tx, jobs: &[protocol::Job]) -> Result<Vec<Enqueued>> {
    batches::BatchChecker::lock(tx, jobs, [])?.check_jobs(jobs, None)?;
    enqueue(tx, jobs)
}

/// Whether nothing in the store can refuse or absorb the job, so that it needs no transaction of its own.
pub(in crate::store) fn is_plain(job: &protocol::Job) -> bool {
    job.key.is_none() && job.options().batch.is_none() && (job.at.is_none() || job.options().expires.is_none())
}

/// A delay is checked with the rest of a job. A fixed time needs the store's clock.
pub(in crate::store) fn check_expiry(now: i64, job: &protocol::Job) -> Result<()> {
    if let Some(at) = job.at
        && let Some(expires) = job.options().expires
        && now.saturating_add(expires) <= at
    {
        return Err(Error::invalid(format!(
            "the job would expire before it is due at {}; `expires` counts from now, so make it longer",
            Time(at)
        )));
    }
    Ok(())
}

pub(in crate::store) fn enqueue<'a>(
    tx: &mut Tx,
    jobs: impl IntoIterator<Item = &'a protocol::Job>,
) -> Result<Vec<Enqueued>> {
    enqueue_linked(tx, jobs.into_iter().map(|job| (job, Links::default())))
}

pub(in crate::store) fn enqueue_linked<'a>(
    tx: &mut Tx,
    jobs: impl IntoIterator<Item = (&'a protocol::Job, Links<'a>)>,
) -> Result<Vec<Enqueued>> {
    let mut jobs = Vec::from_iter(jobs.into_iter().map(|(job, links)| CheckedJob { job, batch: None, links }));
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let batches = batches::join(tx, jobs.iter().filter_map(|new| new.job.options().batch.as_deref()))?;
    for new in &mut jobs {
        new.batch = new.job.options().batch.as_ref().map(|name| batches[name]);
    }
    tx.wake.jobs = true;
    tx.db.enqueue(&jobs)
}

//! Removing finished jobs with all that belongs to them, for retention and on demand.

use workrole_plugin::JobId;

use super::{Tx, locks};
use crate::{
    JobState, Result,
    store::{
        db::{Counts, params},
        types::Retention,
    },
};

/// A locked row of `outcomes`.
struct OutcomeRow {
    job: JobId,
    queue: String,
    state: JobState,
}

fn remove(tx: &mut Tx, mut jobs: Vec<OutcomeRow>) -> Result<()> {
    jobs.sort_unstable_by_key(|it| it.job);
    let Some(last) = jobs.last().map(|it| it.job) else { return Ok(()) };
    for it in &jobs {
        *tx.counts(&it.queue).of(it.state) -= 1;
    }
    // Ids mostly come in runs, and a run costs a fraction of what its rows do one by one.
    let runs = jobs.chunk_by(|a, b| a.job + 1 == b.job);
    let runs = Vec::from_iter(runs.map(|run| params![run[0].job, run[run.len() - 1].job]));
    tx.db.change_jobs(|sql| sql.remove_outcomes, runs.iter().copied())?;
    tx.db.change_jobs(|sql| sql.remove_attempts, runs.iter().copied())?;
    tx.db.change_jobs(|sql| sql.remove_errors, runs.iter().copied())?;
    tx.db.change_jobs(|sql| sql.remove_logs, runs.iter().copied())?;
    tx.db.change_jobs(|sql| sql.remove_steps, runs.iter().copied())?;
    tx.db.change_jobs(|sql| sql.remove_streams, runs.iter().copied())?;
    tx.db.change_jobs(|sql| sql.remove_jobs, runs)?;
    tx.db.driver().skip_ids(last)
}

/// Removes up to `most` jobs that are past their queues' retention, and says whether more may be left.
pub(in crate::store) fn prune(
    tx: &mut Tx,
    queues: &[(String, Counts)],
    keep_of: impl Fn(&str) -> Retention,
    most: usize,
) -> Result<bool> {
    let mut rows = Vec::new();
    for (queue, counts) in queues {
        let keep = keep_of(queue);
        for (state, jobs, kept) in [
            (JobState::Done, counts.done, keep.done),
            (JobState::Dead, counts.dead, keep.dead),
            (JobState::Cancelled, counts.cancelled, keep.done),
        ] {
            if jobs > 0 {
                rows.push(params![queue, state, tx.now - kept, most]);
            }
        }
    }
    let jobs = tx.db.query_jobs_up_to(
        most,
        |sql| sql.old_outcomes,
        rows,
        |row| Ok(OutcomeRow { job: row.get("job")?, queue: row.get("queue")?, state: row.get("state")? }),
    )?;
    let more = jobs.len() >= most;
    remove(tx, jobs)?;
    Ok(more)
}

/// Gives the number of the jobs that had finished. A reply that waits to be collected goes too.
pub(in crate::store) fn erase(tx: &mut Tx, ids: &[JobId]) -> Result<usize> {
    let finished = locks::lock_finished(tx, ids)?.into_iter();
    let jobs =
        Vec::from_iter(finished.map(|job| OutcomeRow { job: job.id, queue: job.queue.to_string(), state: job.state }));
    let count = jobs.len();
    tx.execute_bulk(|sql| sql.remove_replies, jobs.iter().map(|it| params![it.job, 0]))?;
    remove(tx, jobs)?;
    Ok(count)
}

/// Has the commit followed by what clears the old bytes from the store's files. Once for each erasure, since it costs.
pub(crate) fn clear_traces(tx: &mut Tx) {
    tx.db.driver().scrub();
}

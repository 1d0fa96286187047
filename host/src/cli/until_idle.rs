//! What `workrole run --until-idle` says of the work that it has not done.

use crate::{Error, Host, JobFilter, JobState, Kind, Result, store, text};

const MOST_NAMED: usize = 20;

/// Stops a host that has become idle. It is an error if the host could not look for all the work that it was to do.
pub(super) async fn finish(host: &Host) -> Result<()> {
    log_jobs_left(host).await;
    let outcome = check_complete(host).await;
    // Dropping the host would not wait for the export of its last spans.
    host.stop_now();
    _ = host.run().await;
    outcome
}

/// The store shows what a queue has left, but nothing shows what a source has left on its broker.
async fn check_complete(host: &Host) -> Result<()> {
    if let Some(missing) = host.health().missing {
        return Err(Error::failed(missing));
    }
    let errors = host.last_report().errors;
    if errors.is_empty() {
        return Ok(());
    }
    let status = host.client().status().await?;
    let mut failures = Vec::new();
    for work in &status.works {
        let is_due = work.info.kind == Kind::Work && !work.paused && !status.paused;
        if is_due && let Some(error) = errors.get(&work.info.name) {
            failures.push(format!("{:?} was backing off after: {}", work.info.name, text::summary(error)));
        }
    }
    if failures.is_empty() {
        return Ok(());
    }
    failures.truncate(MOST_NAMED);
    Err(Error::failed(format!("work may be left, since {}", failures.join("; and "))))
}

/// This only adds to the log, so a failure to look is no error.
async fn log_jobs_left(host: &Host) {
    let client = host.client();
    let report = host.last_report();
    let queues = client.status().await.map(|status| status.queues).unwrap_or_default();
    let left: Vec<_> = queues.iter().filter(|queue| queue.ready + queue.scheduled > 0).collect();
    for queue in left.iter().take(MOST_NAMED) {
        let state = if queue.ready > 0 { JobState::Ready } else { JobState::Scheduled };
        let filter = JobFilter::default().queue(&queue.name).state(state);
        let ids = client.store.read(move |tx| store::views::listing::ids(tx, &filter, &[state], 1)).await;
        let Some(id) = ids.unwrap_or_default().pop() else { continue };
        let name = &queue.name;
        let ready = queue.ready;
        let scheduled = queue.scheduled;
        let why = client.why_left(id, report.clone()).await.unwrap_or_default();
        match state {
            JobState::Ready => tracing::warn!(queue = name, ready, scheduled, why, "jobs are left"),
            _ => tracing::info!(queue = name, ready, scheduled, why, "jobs are left"),
        }
    }
    if left.len() > MOST_NAMED {
        tracing::warn!("jobs are left in {} more queues; `workrole status` shows them", left.len() - MOST_NAMED);
    }
}

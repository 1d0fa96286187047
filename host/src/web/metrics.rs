//! `/metrics`, in Prometheus's text format. The engine and the store already hold the numbers, so nothing is counted here.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    time::Duration,
};

use axum::{extract::State, http::header, response::IntoResponse};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeCounterValue, MetricEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};
use tokio::time::{Instant, timeout_at};

use super::app::App;
use crate::{
    Health, HostState, JobState, QueueStatus, Result, Status,
    engine::{BUCKETS, Metrics},
};

/// Within a scrape's usual timeout, so that the host's own figures arrive when the store's do not.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

/// Figures for Prometheus.
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "Prometheus's text format.", body = String, content_type = "text/plain"),
))]
pub(super) async fn metrics(State(app): State<App>) -> impl IntoResponse {
    let deadline = Instant::now() + STORE_TIMEOUT;
    let client = app.host.client().clone();
    let status = read_store(&app, deadline, async move { client.status().await }).await;
    let mut scrape = Scrape { health: app.host.health(), metrics: app.host.metrics(), status, startable: None };
    // Read apart, since it takes longer, and the status must not be lost with it.
    if scrape.status.is_some() {
        let client = app.host.client().clone();
        scrape.startable = read_store(&app, deadline, async move { client.startable_jobs().await }).await;
    }

    let mut registry = Registry::with_prefix("workrole");
    registry.register_collector(Box::new(scrape));
    let mut page = String::new();
    prometheus_text::encode(&mut page, &registry).expect("a string takes any text");
    ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page)
}

/// `None` if the store fails or is late.
async fn read_store<T: Send + 'static>(
    app: &App,
    deadline: Instant,
    read: impl Future<Output = Result<T>> + Send + 'static,
) -> Option<T> {
    match timeout_at(deadline, app.limits.reads.run(read)).await {
        Ok(Ok(Ok(value))) => Some(value),
        _ => None,
    }
}

struct Scrape {
    health: Health,
    metrics: Metrics,
    status: Option<Status>,
    /// By queue.
    startable: Option<BTreeMap<String, u64>>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

impl Collector for Scrape {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        of_host(&mut page, &self.health)?;
        of_processes(&mut page, &self.metrics)?;
        of_runs(&mut page, &self.metrics)?;
        gauge(&mut page, "store_up", "Whether the store answered this scrape.")?
            .encode_gauge(&u32::from(self.status.is_some()))?;
        if let Some(status) = &self.status {
            of_queues(&mut page, &status.queues)?;
            of_store(&mut page, status)?;
        }
        if let Some(startable) = &self.startable {
            let help = "The jobs that another host could start now, up to 10,000.";
            let mut family = gauge(&mut page, "jobs_startable", help)?;
            for (queue, jobs) in startable {
                family.encode_family(&[("queue", queue)])?.encode_gauge(jobs)?;
            }
        }
        Ok(())
    }
}

fn of_host(page: &mut DescriptorEncoder, health: &Health) -> fmt::Result {
    gauge(page, "build_info", "The release of this host.")?
        .encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?
        .encode_gauge(&1_u32)?;
    gauge(page, "alive", "Whether the watchdog sees this host's loop turn.")?.encode_gauge(&u32::from(health.alive))?;
    let mut family = counter(page, "heartbeats", "How often the watchdog has seen this host's loop turn.")?;
    count(&mut family, &[], health.beats)?;
    let mut family = gauge(page, "state", "Where this host stands in its life.")?;
    for state in HostState::ALL.iter().filter(|state| **state != HostState::Lost) {
        family.encode_family(&[("state", state.as_str())])?.encode_gauge(&u32::from(*state == health.state))?;
    }
    Ok(())
}

fn of_processes(page: &mut DescriptorEncoder, metrics: &Metrics) -> fmt::Result {
    let mut family = counter(page, "engine_restarts", "Restarts of this host's loop.")?;
    count(&mut family, &[], metrics.engine_restarts)?;
    let mut family = counter(page, "plugin_restarts", "Restarts of a plugin's process on this host.")?;
    for (file, restarts) in &metrics.plugin_restarts {
        count(&mut family, &[("plugin", file)], *restarts)?;
    }
    let help = "The resident memory of each process of a plugin, the oldest first.";
    let mut family = gauge(page, "plugin_memory_bytes", help)?;
    let mut numbers = HashMap::<&str, usize>::new();
    for process in &metrics.processes {
        let number = numbers.entry(&process.plugin).or_default();
        *number += 1;
        if let Some(bytes) = process.memory_bytes {
            let number = number.to_string();
            family.encode_family(&[("plugin", &process.plugin), ("process", &number)])?.encode_gauge(&bytes)?;
        }
    }
    Ok(())
}

fn of_runs(page: &mut DescriptorEncoder, metrics: &Metrics) -> fmt::Result {
    let mut family = counter(page, "runs", "Runs that have ended on this host.")?;
    for (work, runs) in &metrics.runs {
        count(&mut family, &[("work", work), ("outcome", "succeeded")], runs.succeeded)?;
        count(&mut family, &[("work", work), ("outcome", "failed")], runs.failed)?;
    }
    let mut family =
        page.encode_descriptor("run_duration_seconds", "How long those runs took.", None, MetricType::Histogram)?;
    for (work, runs) in &metrics.runs {
        let buckets: Vec<_> = BUCKETS.into_iter().zip(runs.buckets).collect();
        let total = runs.succeeded + runs.failed;
        let labels = [("work", &**work)];
        family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(runs.seconds, total, &buckets, None)?;
    }
    Ok(())
}

fn of_queues(page: &mut DescriptorEncoder, queues: &[QueueStatus]) -> fmt::Result {
    let mut family = gauge(page, "jobs", "The jobs in the store.")?;
    for queue in queues {
        let counts = [queue.scheduled, queue.ready, queue.running, queue.done, queue.dead, queue.cancelled];
        for (state, jobs) in JobState::ALL.iter().zip(counts) {
            family.encode_family(&[("queue", queue.name.as_str()), ("state", state.as_str())])?.encode_gauge(&jobs)?;
        }
    }
    let mut family = gauge(page, "oldest_ready_job_age_seconds", "How long the oldest ready job has been due.")?;
    for queue in queues {
        let age = queue.oldest_ready_ms.unwrap_or(0) as f64 / 1e3;
        family.encode_family(&[("queue", &queue.name)])?.encode_gauge(&age)?;
    }
    by_queue(counter(page, "jobs_done", "Jobs that have succeeded, on any host.")?, queues, |it| it.total_done)?;
    by_queue(counter(page, "attempts_failed", "Attempts that have failed.")?, queues, |it| it.total_failed)?;
    by_queue(counter(page, "jobs_dead", "Jobs that have died, on any host.")?, queues, |it| it.total_dead)?;
    by_queue(counter(page, "jobs_expired", "Jobs that have expired.")?, queues, |it| it.total_expired)?;
    by_queue(counter(page, "claims", "Jobs that have been claimed.")?, queues, |it| it.total_claimed)?;
    let family = counter(page, "claim_wait_seconds", "How long those jobs had been due.")?;
    by_queue(family, queues, |it| it.total_waited_ms as f64 / 1e3)
}

fn of_store(page: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let mut family = gauge(page, "batches", "The batches that have not ended.")?;
    family.encode_family(&[("state", "open")])?.encode_gauge(&status.open_batches)?;
    family.encode_family(&[("state", "closed")])?.encode_gauge(&status.closed_batches)?;

    let mut family = counter(page, "ticks_skipped", "Ticks of a work's schedule that an unfinished job has skipped.")?;
    for work in status.works.iter().filter(|work| work.info.schedule.is_some()) {
        count(&mut family, &[("work", &work.info.name)], work.skipped_ticks)?;
    }

    let mut pauses: BTreeMap<_, _> = status.works.iter().map(|work| (&work.info.name, work.paused)).collect();
    pauses.extend(status.queues.iter().map(|queue| (&queue.name, queue.paused)));
    let mut family = gauge(page, "work_paused", "Whether the work is paused.")?;
    for (name, is_paused) in pauses {
        family.encode_family(&[("work", name)])?.encode_gauge(&u32::from(is_paused))?;
    }

    let mut family = gauge(page, "host_heartbeat_age_seconds", "How long ago the store last heard from the host.")?;
    for host in &status.hosts {
        let age = (status.now.0 - host.heartbeat.0).max(0) as f64 / 1e3;
        family.encode_family(&[("host", &host.name), ("id", &host.id.to_string())])?.encode_gauge(&age)?;
    }
    Ok(())
}

fn gauge<'a>(page: &'a mut DescriptorEncoder, name: &'a str, help: &str) -> Result<MetricEncoder<'a>, fmt::Error> {
    page.encode_descriptor(name, help, None, MetricType::Gauge)
}

/// The encoder adds `_total` to the name.
fn counter<'a>(page: &'a mut DescriptorEncoder, name: &'a str, help: &str) -> Result<MetricEncoder<'a>, fmt::Error> {
    page.encode_descriptor(name, help, None, MetricType::Counter)
}

fn count(family: &mut MetricEncoder, labels: &[(&str, &str)], value: impl EncodeCounterValue) -> fmt::Result {
    family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)
}

fn by_queue<T: EncodeCounterValue>(
    mut family: MetricEncoder,
    queues: &[QueueStatus],
    value: fn(&QueueStatus) -> T,
) -> fmt::Result {
    for queue in queues {
        count(&mut family, &[("queue", &queue.name)], value(queue))?;
    }
    Ok(())
}

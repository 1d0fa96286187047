//! The recent past, for the dashboard's graphs.

use std::{collections::VecDeque, sync::Mutex, time::Duration};

use axum::{Json, extract::State};
use serde::Serialize;
use utoipa::ToSchema;

use super::App;
use crate::{QueueStatus, Time, lock};

const INTERVAL: Duration = Duration::from_secs(2);
/// Fifteen minutes.
const KEPT: usize = 450;

pub(super) type Samples = Mutex<VecDeque<Sample>>;

/// The store's totals over all queues at one moment. The difference of two is what happened between them.
#[derive(Clone, Serialize, ToSchema)]
pub(super) struct Sample {
    at: Time,
    /// The jobs that have ever succeeded.
    done: u64,
    /// The attempts that have ever failed.
    failed: u64,
    /// The claims ever made.
    claimed: u64,
    /// How long those claims' jobs had been due, summed.
    waited_ms: u64,
    /// The jobs that wait for a slot now.
    ready: u64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Recent {
    /// Oldest first.
    samples: Vec<Sample>,
}

/// Samples for ever. An outage of the store leaves a gap.
pub(super) async fn take(app: App) {
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let Ok(status) = app.client.status().await else { continue };
        let sum = |count: fn(&QueueStatus) -> u64| status.queues.iter().map(count).fold(0, u64::saturating_add);
        let mut samples = lock(&app.samples);
        if samples.len() == KEPT {
            samples.pop_front();
        }
        samples.push_back(Sample {
            at: status.now,
            done: sum(|queue| queue.total_done),
            failed: sum(|queue| queue.total_failed),
            claimed: sum(|queue| queue.total_claimed),
            waited_ms: sum(|queue| queue.total_waited_ms),
            ready: sum(|queue| queue.ready),
        });
    }
}

/// The store's totals, every two seconds of the last fifteen minutes.
#[utoipa::path(get, path = "/api/v1/samples", responses((status = 200, description = "The samples.", body = Recent)))]
pub(super) async fn samples(State(app): State<App>) -> Json<Recent> {
    Json(Recent { samples: lock(&app.samples).iter().cloned().collect() })
}

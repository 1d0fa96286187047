//! What a host has counted since it started.

use std::{collections::BTreeMap, sync::Arc};

use crate::{engine::types::Metric, model::ProcessStatus};

/// The upper bounds of the histogram of run times, in seconds.
pub(crate) const BUCKETS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0];

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub runs: BTreeMap<Arc<str>, RunStats>,
    pub plugin_restarts: BTreeMap<String, u64>,
    pub engine_restarts: u64,
    pub processes: Vec<ProcessStatus>,
}

#[derive(Clone, Default)]
pub(crate) struct RunStats {
    pub succeeded: u64,
    pub failed: u64,
    pub seconds: f64,
    /// Not cumulative. A run that is longer than the last bound is in none.
    pub buckets: [u64; BUCKETS.len()],
}

impl Metrics {
    pub(super) fn count(&mut self, metric: Metric) {
        match metric {
            Metric::Run { work, succeeded, seconds } => {
                let stats = self.runs.entry(work).or_default();
                if succeeded {
                    stats.succeeded += 1;
                } else {
                    stats.failed += 1;
                }
                stats.seconds += seconds;
                if let Some(bucket) = BUCKETS.iter().position(|bound| seconds <= *bound) {
                    stats.buckets[bucket] += 1;
                }
            }
            Metric::PluginRestart(file) => *self.plugin_restarts.entry(file).or_default() += 1,
            Metric::Processes(processes) => self.processes = processes,
            Metric::EngineRestart => self.engine_restarts += 1,
        }
    }
}

//! What the loop, its watchdog and its handle share.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use tokio::sync::watch;

use super::{metrics::Metrics, reread::Settings};
use crate::{
    Health, HostState, Result,
    engine::{core::Core, types::Metric},
    lock,
    model::HostReport,
};

pub(super) struct Shared {
    pub turns: AtomicU64,
    pub set_up: AtomicBool,
    pub wedged: AtomicBool,
    pub health: Mutex<Health>,
    pub metrics: Mutex<Metrics>,
    pub settings: Mutex<Settings>,
    pub last_report: Mutex<HostReport>,
    pub ended: watch::Sender<Option<Result<()>>>,
}

impl Shared {
    pub fn new(settings: Settings) -> Self {
        let health = Health {
            state: HostState::Starting,
            beats: 0,
            alive: true,
            degraded: None,
            missing: None,
            warnings: Vec::new(),
        };
        Self {
            turns: AtomicU64::new(0),
            set_up: AtomicBool::new(false),
            wedged: AtomicBool::new(false),
            health: Mutex::new(health),
            metrics: Mutex::default(),
            settings: Mutex::new(settings),
            last_report: Mutex::default(),
            ended: watch::Sender::default(),
        }
    }

    pub fn turned(&self, core: &Core) {
        self.turns.fetch_add(1, Relaxed);
        self.set_up.store(core.is_set_up(), Relaxed);
        let mut health = lock(&self.health);
        if health.state.is_live() {
            health.state = core.state();
            health.degraded = core.outage().cloned();
        }
        if core.warnings().ne(&health.warnings) {
            health.warnings = core.warnings().cloned().collect();
        }
    }

    pub fn set_missing(&self, missing: Option<String>) {
        lock(&self.health).missing = missing;
    }

    pub fn set_last_report(&self, report: HostReport) {
        *lock(&self.last_report) = report;
    }

    pub fn settings(&self) -> Settings {
        lock(&self.settings).clone()
    }

    pub fn reconfigure(&self, new: Settings) {
        let mut settings = lock(&self.settings);
        // The host may have begun to listen since the configuration was read.
        *settings = Settings { access: new.access.or(settings.access.take()), config: new.config };
    }

    pub fn is_wedged(&self) -> bool {
        self.wedged.load(Relaxed)
    }

    pub fn count(&self, metric: Metric) {
        lock(&self.metrics).count(metric);
    }

    /// Only the first call counts.
    pub fn end(&self, result: Result<()>) {
        let mut health = lock(&self.health);
        if health.state.is_live() {
            health.state = if result.is_ok() { HostState::Stopped } else { HostState::Failed };
            health.alive = false;
            self.ended.send_replace(Some(result));
        }
    }
}

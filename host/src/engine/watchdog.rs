//! What the engine shares with the world, and the thread that checks that its loop really turns.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::watch;

use super::{Engine, Event, Events};
use crate::{Error, Health, HostState, Result, lock};

const CHECK: Duration = Duration::from_millis(250);
/// A loop that has missed this many checks is shown as not alive, though it is not yet given up.
const DOUBT: u32 = 12;

/// The upper bounds of the histogram of run times, in seconds.
pub(crate) const BUCKETS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0];

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub runs: BTreeMap<String, RunStats>,
    pub plugin_restarts: BTreeMap<String, u64>,
    pub engine_restarts: u64,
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
    pub(super) fn record(&mut self, work: &str, succeeded: bool, seconds: f64) {
        let Some(stats) = self.runs.get_mut(work) else {
            self.runs.insert(work.into(), RunStats::default());
            return self.record(work, succeeded, seconds);
        };
        *if succeeded { &mut stats.succeeded } else { &mut stats.failed } += 1;
        stats.seconds += seconds;
        if let Some(bucket) = BUCKETS.iter().position(|bound| seconds <= *bound) {
            stats.buckets[bucket] += 1;
        }
    }
}

pub(super) struct Shared {
    turns: AtomicU64,
    set_up: AtomicBool,
    wedged: AtomicBool,
    health: Mutex<Health>,
    metrics: Mutex<Metrics>,
    ended: watch::Sender<Option<Result<()>>>,
}

impl Shared {
    pub fn turned(&self) {
        self.turns.fetch_add(1, Relaxed);
    }

    pub fn mark_set_up(&self) {
        self.set_up.store(true, Relaxed);
    }

    pub fn is_wedged(&self) -> bool {
        self.wedged.load(Relaxed)
    }

    pub fn count(&self, change: impl FnOnce(&mut Metrics)) {
        change(&mut lock(&self.metrics));
    }

    pub fn publish(&self, state: HostState, degraded: Option<&String>) {
        let mut health = lock(&self.health);
        if health.state.is_live() {
            (health.state, health.degraded) = (state, degraded.cloned());
        }
    }

    pub fn warn(&self, warnings: &[String]) {
        lock(&self.health).warnings = warnings.into();
    }

    /// The first word counts.
    pub fn end(&self, result: Result<()>) {
        let mut health = lock(&self.health);
        if health.state.is_live() {
            (health.state, health.alive) = (if result.is_ok() { HostState::Stopped } else { HostState::Failed }, false);
            self.ended.send_replace(Some(result));
        }
    }
}

/// Dropping it stops the engine.
pub(crate) struct Handle {
    events: Events,
    pub(super) shared: Arc<Shared>,
}

impl Handle {
    pub(super) fn start(events: Events, patience: Duration) -> std::io::Result<Self> {
        let health = Health { state: HostState::Starting, beats: 0, alive: true, degraded: None, warnings: Vec::new() };
        let (turns, set_up, wedged, metrics, ended) = Default::default();
        let shared = Arc::new(Shared { turns, set_up, wedged, health: Mutex::new(health), metrics, ended });
        let watched = Arc::downgrade(&shared);
        std::thread::Builder::new().name("workrole-watchdog".into()).spawn(move || keep_watch(&watched, patience))?;
        Ok(Self { events, shared })
    }

    pub fn tell(&self, action: impl FnOnce(&mut Engine) + Send + 'static) {
        _ = self.events.send(Event::Do(Box::new(action)));
    }

    pub fn health(&self) -> Health {
        lock(&self.shared.health).clone()
    }

    #[cfg(feature = "web")]
    pub fn metrics(&self) -> Metrics {
        lock(&self.shared.metrics).clone()
    }

    pub fn is_set_up(&self) -> bool {
        self.shared.set_up.load(Relaxed)
    }

    pub async fn ended(&self) -> Result<()> {
        let mut ended = self.shared.ended.subscribe();
        ended.wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone()).unwrap_or(Ok(()))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.tell(Engine::stop_now);
    }
}

/// It counts missed checks and not time, so a process that was frozen as a whole is not taken for wedged. It logs
/// nothing, since a blocked log may be the very cause.
fn keep_watch(shared: &Weak<Shared>, patience: Duration) {
    let (mut seen, mut missed) = (0, 0);
    loop {
        std::thread::sleep(CHECK);
        let Some(shared) = shared.upgrade() else { return };
        let turns = shared.turns.load(Relaxed);
        missed = if std::mem::replace(&mut seen, turns) == turns { missed + 1 } else { 0 };
        let mut health = lock(&shared.health);
        if !health.state.is_live() {
            return;
        }
        (health.beats, health.alive) = (health.beats + u64::from(missed == 0), missed < DOUBT);
        drop(health);
        if CHECK * missed >= patience {
            shared.wedged.store(true, Relaxed);
            return shared.end(Err(Error::failed(format!(
                "the watchdog found the loop wedged: it has not turned for {patience:?}"
            ))));
        }
    }
}

//! What the engine shares with the world, and the thread that checks that its loop really turns.

use std::{
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::{mpsc, oneshot, watch};

use super::{metrics::Metrics, reread::Settings};
use crate::{
    Config, Error, Health, HostState, Result,
    engine::{
        core::Core,
        types::{Goal, Input, LibraryId, Metric, ProcessId},
    },
    lock,
    model::HostReport,
    plugins::{Found, Loaded, Refusal},
};

const CHECK: Duration = Duration::from_millis(250);
/// A loop that has missed this many checks is shown as not alive, though it is not yet given up.
const DOUBT: u32 = 12;

pub(super) enum Message {
    Input(Input),
    Pursue(Goal, oneshot::Sender<()>),
    Loaded(LibraryId, Box<Result<Loaded, Refusal>>),
    Reread(Box<Result<(Settings, Found, Vec<String>)>>),
    /// A child process is dead.
    Exited(ProcessId, String),
}

pub(super) type Inbox = mpsc::UnboundedSender<Message>;

pub(super) struct Shared {
    turns: AtomicU64,
    set_up: AtomicBool,
    wedged: AtomicBool,
    health: Mutex<Health>,
    metrics: Mutex<Metrics>,
    settings: Mutex<Settings>,
    last_report: Mutex<HostReport>,
    ended: watch::Sender<Option<Result<()>>>,
}

impl Shared {
    pub fn turned(&self, core: &Core) {
        self.turns.fetch_add(1, Relaxed);
        self.set_up.store(core.is_set_up(), Relaxed);
        let mut health = lock(&self.health);
        if health.state.is_live() {
            (health.state, health.degraded) = (core.state(), core.outage().cloned());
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
    inbox: Inbox,
    pub(super) shared: Arc<Shared>,
}

impl Handle {
    pub(super) fn start(inbox: Inbox, config: Arc<Config>) -> std::io::Result<Self> {
        let (patience, settings) = (config.watchdog, Mutex::new(Settings { config, access: None }));
        let health = Health {
            state: HostState::Starting,
            beats: 0,
            alive: true,
            degraded: None,
            missing: None,
            warnings: Vec::new(),
        };
        let (turns, set_up, wedged, metrics, last_report, ended) = Default::default();
        let shared = Arc::new(Shared {
            turns,
            set_up,
            wedged,
            health: Mutex::new(health),
            metrics,
            settings,
            last_report,
            ended,
        });
        let watched = Arc::downgrade(&shared);
        std::thread::Builder::new().name("workrole-watchdog".into()).spawn(move || keep_watch(&watched, patience))?;
        Ok(Self { inbox, shared })
    }

    pub fn tell(&self, input: Input) {
        _ = self.inbox.send(Message::Input(input));
    }

    /// Dropping the receiver gives the goal up.
    pub fn pursue(&self, goal: Goal) -> oneshot::Receiver<()> {
        let (sender, reached) = oneshot::channel();
        _ = self.inbox.send(Message::Pursue(goal, sender));
        reached
    }

    pub fn health(&self) -> Health {
        lock(&self.shared.health).clone()
    }

    pub fn last_report(&self) -> HostReport {
        lock(&self.shared.last_report).clone()
    }

    /// Who may ask over HTTP. The first call reads the secrets, and from then on each reload does.
    #[cfg(feature = "web")]
    pub fn access(&self) -> Result<Arc<crate::config::Access>> {
        let mut settings = lock(&self.shared.settings);
        match &settings.access {
            Some(access) => Ok(access.clone()),
            None => settings.config.access().map(|access| settings.access.insert(access.into()).clone()),
        }
    }

    #[cfg(feature = "web")]
    pub fn metrics(&self) -> Metrics {
        lock(&self.shared.metrics).clone()
    }

    #[cfg(feature = "web")]
    pub fn count_run(&self, work: Arc<str>, succeeded: bool, seconds: f64) {
        self.shared.count(Metric::Run { work, succeeded, seconds });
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
        self.tell(Input::StopNow);
        // The engine lets go of the store as it ends, and a store that is closed leaves no log beside its file.
        crate::linger(CHECK, || !lock(&self.shared.health).state.is_live());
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

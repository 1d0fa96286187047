//! Follows a host's health on a thread of its own, tells the manager, and passes the manager's requests back.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::{runtime::Handle, sync::Notify};

use super::manager::{Manager, Phase};
use crate::{Error, Health, Host, HostState, Result, lock, text};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// Whoever started the service is waiting for it.
const POLL_EVERY_AT_START: Duration = Duration::from_millis(25);
const ASK_EVERY: Duration = Duration::from_millis(500);
/// A reason may quote a work's whole output, and managers drop long messages.
const MOST_CHARS: usize = 800;

pub(crate) struct Lifecycle {
    /// Held through every call to the manager, so that no report overtakes a later one.
    state: Mutex<State>,
    /// Ends a start that has no host to stop yet.
    stop_asked: Notify,
}

struct State {
    /// `None` after the end.
    manager: Option<Box<dyn Manager>>,
    host: Option<(Host, Handle)>,
    /// A phase that was asked for, and that the host's health may not show yet.
    asked: Option<Phase>,
    shown: Option<Report>,
    asked_for_time: Option<Instant>,
    beats: u64,
}

/// What the manager shows.
#[derive(PartialEq)]
struct Report {
    phase: Phase,
    text: String,
}

impl Lifecycle {
    /// Tells the manager at once that the service is starting, and keeps it told until [`end`](Self::end).
    pub(super) fn begin(manager: impl Manager + 'static) -> Arc<Self> {
        let manager: Option<Box<dyn Manager>> = Some(Box::new(manager));
        let mut state = State { manager, host: None, asked: None, shown: None, asked_for_time: None, beats: 0 };
        state.report();
        let lifecycle = Arc::new(Self { state: Mutex::new(state), stop_asked: Notify::new() });
        let weak = Arc::downgrade(&lifecycle);
        std::thread::spawn(move || {
            while let Some(phase) = weak.upgrade().and_then(|lifecycle| lock(&lifecycle.state).report()) {
                std::thread::sleep(if phase == Phase::Starting { POLL_EVERY_AT_START } else { POLL_EVERY });
            }
        });
        lifecycle
    }

    /// Waits for the host to be built, and follows it from then on. `None` means that a stop came first.
    pub async fn start(&self, build: impl Future<Output = Result<Host>>) -> Result<Option<Host>> {
        let host = tokio::select! {
            host = build => host?,
            () = self.stop_asked.notified() => return Ok(None),
        };
        let mut state = lock(&self.state);
        if state.asked == Some(Phase::Draining) {
            return Ok(None);
        }
        state.host = Some((host.clone(), Handle::current()));
        Ok(Some(host))
    }

    /// Lets running work finish, for up to `grace`.
    pub fn stop(&self) {
        self.stop_with(Host::stop);
    }

    /// Cancels running work.
    pub fn stop_now(&self) {
        self.stop_with(Host::stop_now);
    }

    fn stop_with(&self, stop: fn(&Host)) {
        let mut state = lock(&self.state);
        state.asked = Some(Phase::Draining);
        state.report();
        match &state.host {
            Some((host, _)) => stop(host),
            None => self.stop_asked.notify_one(),
        }
    }

    /// Pauses or continues in the background. A host that cannot obey fails, rather than run on against the order.
    #[cfg(windows)]
    pub fn set_paused(self: &Arc<Self>, paused: bool) {
        let mut state = lock(&self.state);
        let Some((host, runtime)) = state.host.clone().filter(|_| state.asked.is_none()) else { return };
        state.asked = Some(if paused { Phase::Pausing } else { Phase::Continuing });
        state.report();
        let lifecycle = self.clone();
        runtime.spawn(async move {
            if let Err(error) = switch(&host, paused).await {
                host.fail(format!("the service could not {}: {error}", if paused { "pause" } else { "continue" }));
            }
            let mut state = lock(&lifecycle.state);
            if state.asked != Some(Phase::Draining) {
                state.asked = None;
            }
            state.report();
        });
    }

    /// Gives the manager the outcome. Windows may end the process at any time after this.
    pub fn end(&self, failure: Option<&Error>) {
        let mut state = lock(&self.state);
        state.host = None;
        if let Some(mut manager) = state.manager.take() {
            let failure = failure.map(|error| Error::new(error.kind(), short(&error.to_string())));
            manager.end(failure.as_ref());
        }
    }
}

#[cfg(windows)]
async fn switch(host: &Host, paused: bool) -> Result<()> {
    host.client().acting("the service manager", "cli").set_paused(None, paused).await?;
    // The wait is bounded because someone else may undo the switch before this host has seen it.
    let deadline = Instant::now() + super::manager::MORE_TIME / 2;
    let before = if paused { HostState::Running } else { HostState::Paused };
    while host.health().state == before && Instant::now() < deadline {
        tokio::time::sleep(POLL_EVERY_AT_START).await;
    }
    Ok(())
}

impl State {
    /// Tells the manager what is new, and returns the phase unless the service has ended.
    fn report(&mut self) -> Option<Phase> {
        let manager = self.manager.as_mut()?;
        let health = self.host.as_ref().map(|(host, _)| host.health());
        let now = describe(health.as_ref(), self.asked, self.shown.as_ref().map(|shown| shown.phase));
        let phase = now.phase;
        if self.shown.as_ref() != Some(&now) {
            manager.show(phase, &now.text);
            self.shown = Some(now);
            self.asked_for_time = None;
        }
        let beats = health.as_ref().map_or(0, |health| health.beats);
        if beats > self.beats {
            manager.beat();
        }
        self.beats = beats;
        let settled = matches!(phase, Phase::Running | Phase::Paused);
        // A start that only waits for a refused plugin is left to run out, so that it fails.
        let is_stuck = phase == Phase::Starting && health.as_ref().is_some_and(waits_for_plugin);
        if !settled && !is_stuck && self.asked_for_time.is_none_or(|last| last.elapsed() >= ASK_EVERY) {
            manager.ask_for_time();
            self.asked_for_time = Some(Instant::now());
        }
        Some(phase)
    }
}

fn waits_for_plugin(health: &Health) -> bool {
    health.state != HostState::Starting && health.missing.is_some()
}

fn describe(health: Option<&Health>, asked: Option<Phase>, shown: Option<Phase>) -> Report {
    let phase = match (health.map(|health| health.state), asked) {
        (Some(state), _) if state == HostState::Draining || !state.is_live() => Phase::Draining,
        (_, Some(asked)) => asked,
        _ if health.is_some_and(waits_for_plugin) => Phase::Starting,
        (Some(HostState::Running), _) => Phase::Running,
        (Some(HostState::Paused), _) => Phase::Paused,
        // A service starts once, whatever its engine does afterwards.
        _ if shown.is_some_and(|shown| shown != Phase::Starting) => Phase::Running,
        _ => Phase::Starting,
    };
    let text = match phase {
        Phase::Starting if health.is_none() => "starting: opening the store and loading plugins",
        Phase::Starting if health.is_some_and(waits_for_plugin) => "starting: a plugin is refused; see the log",
        Phase::Starting => "starting: running one-time works",
        Phase::Running => "running",
        Phase::Paused => "paused",
        #[cfg(windows)]
        Phase::Pausing => "pausing",
        #[cfg(windows)]
        Phase::Continuing => "continuing",
        Phase::Draining => "draining: waiting for running work",
    };
    match health.and_then(|health| health.degraded.as_ref()) {
        Some(why) => Report { phase, text: format!("{text}, degraded: {}", short(why)) },
        None => Report { phase, text: text.into() },
    }
}

/// One line, since a newline would start another of systemd's assignments.
fn short(reason: &str) -> String {
    text::one_line(&reason.replace(char::is_whitespace, " ")).chars().take(MOST_CHARS).collect()
}

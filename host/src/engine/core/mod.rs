//! Routes inputs and events to the components, and gives each its turn. It decides nothing of its own.

mod answers;
mod report;
mod routing;
mod turn;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use super::{
    completer::Completer,
    dispatcher::Dispatcher,
    journal::Tickets,
    lifecycle::{Lifecycle, Reload, SetUp},
    maintenance::Maintenance,
    membership::Membership,
    requests::Requests,
    runs::Runs,
    supervisor::Supervisor,
    types::{EngineContext, Event, LibraryId, Metric, NewLibrary, Output},
};
use crate::{Config, config::SchedulerName, plugins::Refusal, traces::Traces};

/// How often the engine is restarted within `RESTART_WINDOW` before the host gives up.
const RESTARTS: usize = 3;
const RESTART_WINDOW: Duration = Duration::from_secs(600);

/// What the core cannot find out by itself.
#[derive(Default)]
pub(super) struct Surroundings {
    pub seed: u64,
    pub machine: String,
    pub pid: u32,
    pub has_one_writer: bool,
    /// How many writes the store gives a commit of their own.
    pub bulk_writes: usize,
    pub tickets: Option<Tickets>,
    /// The configured works that no plugin offered at the start or the last reload, each with its warning.
    pub unmatched: Vec<(String, String)>,
    pub traces: Option<Traces>,
    /// Why there are none, though they are asked for.
    pub traces_error: Option<String>,
}

pub(super) struct Core {
    cx: EngineContext,
    slots: usize,
    scheduler: SchedulerName,
    surroundings: Surroundings,
    listen_error: Option<String>,
    panics: Vec<Instant>,

    membership: Membership,
    requests: Requests,
    dispatcher: Dispatcher,
    runs: Runs,
    completer: Completer,
    supervisor: Supervisor,
    lifecycle: Lifecycle,
    set_up: SetUp,
    reload: Reload,
    maintenance: Maintenance,
}

impl Core {
    pub fn new(config: &Config, surroundings: Surroundings, now: Instant) -> Self {
        Self {
            cx: EngineContext::new(now, surroundings.seed),
            slots: config.concurrency,
            scheduler: config.scheduler,
            listen_error: None,
            panics: Vec::new(),
            membership: Membership::new(config, config.name.clone().unwrap_or(surroundings.machine.clone()), now),
            requests: Requests::new(config.store_outage),
            dispatcher: Dispatcher::new(config.scheduler, surroundings.has_one_writer, now),
            runs: Runs::new(surroundings.traces.clone(), surroundings.tickets.clone()),
            completer: Completer::default(),
            supervisor: Supervisor::default(),
            lifecycle: Lifecycle::new(config),
            set_up: SetUp::default(),
            reload: Reload::default(),
            maintenance: Maintenance::new(config.retention(), now),
            surroundings,
        }
    }

    pub fn new_id(&mut self) -> LibraryId {
        self.cx.id()
    }

    /// Takes a library that the host starts with.
    pub fn add_library(&mut self, library: NewLibrary) {
        self.supervisor.add_initial(&mut self.cx, library);
    }

    pub fn refuse(&mut self, file: PathBuf, refusal: Refusal) {
        self.supervisor.refuse(&mut self.cx, file, refusal);
    }

    pub fn outputs(&mut self) -> std::vec::Drain<'_, Output> {
        self.cx.outputs.drain(..)
    }

    /// After a panic, as in an application's scheduler. The runs go on undisturbed.
    pub fn recover(&mut self, why: &str) {
        let now = self.cx.now;
        self.panics.retain(|at| now - *at < RESTART_WINDOW);
        self.panics.push(now);
        self.cx.output(Output::Count(Metric::EngineRestart));
        let failures = self.panics.len();
        if failures > 2 * RESTARTS {
            // The stop itself keeps failing.
            self.lifecycle.give_up();
            return;
        }
        if failures > RESTARTS {
            self.cx.emit(Event::Abort(format!("the engine failed {failures} times in ten minutes, last with: {why}")));
        } else {
            tracing::error!(why, "the engine failed and was restarted");
        }
        self.route();
        self.dispatcher.recount(now, self.runs.iter());
    }
}

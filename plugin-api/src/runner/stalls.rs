//! For how long every worker of the runtime has been blocked, so that a ready run could not go on.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::runtime::Handle;

use crate::lock;

/// A shorter wait is what a busy machine causes anyway.
const SHORTEST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Stalls(Mutex<State>);

#[derive(Default)]
struct State {
    past: Duration,
    /// Since when a probe has been waiting for a worker.
    probed: Option<Instant>,
}

impl State {
    fn total(&self) -> Duration {
        let waited = self.probed.map(|since| since.elapsed());
        self.past + waited.filter(|waited| *waited >= SHORTEST).unwrap_or_default()
    }
}

impl Stalls {
    pub fn total(&self) -> Duration {
        lock(&self.0).total()
    }

    /// Gives the runtime a task, and notes how long that has to wait.
    pub fn probe(self: &Arc<Self>, runtime: &Handle) {
        let mut state = lock(&self.0);
        if state.probed.is_some() {
            return;
        }
        state.probed = Some(Instant::now());
        drop(state);
        let stalls = self.clone();
        runtime.spawn(async move {
            let mut state = lock(&stalls.0);
            state.past = state.total();
            state.probed = None;
        });
    }
}

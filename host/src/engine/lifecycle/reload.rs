//! Requests to read the configuration again, one at a time, and the answer to the latest.

use std::sync::Arc;

use crate::{
    Config,
    engine::types::{EngineContext, Event, Output},
    model::{ReloadAnswer, ReloadFailure},
    store::types::OwnerId,
};

#[derive(Default)]
pub(in crate::engine) struct Reload {
    /// The incarnation that these numbers count for, its latest request, and the latest that it has begun on.
    owner: OwnerId,
    asked: i64,
    begun: i64,
    is_under_way: bool,
    /// What holds once the libraries have taken over.
    staged: Option<StagedConfig>,
    /// It waits until the store knows the new works, so that whoever has asked can rely on them.
    decided: Option<ReloadAnswer>,
    answer: ReloadAnswer,
    needs_restart: Vec<String>,
}

pub(in crate::engine) struct StagedConfig {
    pub config: Arc<Config>,
    pub unmatched: Vec<(String, String)>,
    pub needs_restart: Vec<String>,
    pub warnings: Vec<String>,
}

impl Reload {
    pub fn asked(&mut self, owner: OwnerId, requests: i64) {
        if self.owner != owner {
            self.owner = owner;
            self.begun = 0;
            self.decided = None;
            self.answer = ReloadAnswer::default();
        }
        self.asked = requests;
    }

    pub fn is_due(&self) -> bool {
        !self.is_under_way && self.asked > self.begun
    }

    pub fn begin(&mut self, cx: &mut EngineContext) {
        self.take_request();
        cx.output(Output::Reread);
    }

    pub fn refuse(&mut self, cx: &mut EngineContext, why: &str) {
        self.take_request();
        cx.emit(Event::Reloaded(Err(ReloadFailure::Refused(why.into()))));
    }

    fn take_request(&mut self) {
        self.begun = self.asked;
        self.is_under_way = true;
    }

    /// Whether it waits for one-time works, and holds up a later request.
    pub fn is_outdated(&self) -> bool {
        self.staged.is_some() && self.asked > self.begun
    }

    pub fn stage(&mut self, staged: StagedConfig) {
        self.staged = Some(staged);
    }

    /// Gives what is to be applied.
    pub fn succeeded(&mut self) -> Option<StagedConfig> {
        self.is_under_way = false;
        let staged = self.staged.take()?;
        tracing::info!("the configuration is reloaded");
        self.needs_restart.clone_from(&staged.needs_restart);
        if let Some(warning) = self.warning() {
            tracing::warn!("{warning}");
        }
        self.decided = Some(ReloadAnswer {
            request: self.begun,
            needs_restart: staged.needs_restart.clone(),
            warnings: staged.warnings.clone(),
            ..ReloadAnswer::default()
        });
        Some(staged)
    }

    pub fn failed(&mut self, failure: ReloadFailure) {
        let is_outdated = self.is_outdated();
        self.is_under_way = false;
        self.staged = None;
        if is_outdated {
            // Whoever has asked gets the answer to the later request.
            return;
        }
        let is_work_error = matches!(failure, ReloadFailure::OneTimeWork(_));
        let (ReloadFailure::Refused(error) | ReloadFailure::OneTimeWork(error)) = failure;
        tracing::error!(error, "the reload is refused, and nothing has changed");
        self.decided =
            Some(ReloadAnswer { request: self.begun, error: Some(error), is_work_error, ..ReloadAnswer::default() });
    }

    pub fn publish(&mut self, cx: &mut EngineContext) {
        if let Some(answer) = self.decided.take() {
            self.answer = answer;
            cx.emit(Event::ReportChanged);
        }
    }

    pub fn answer(&self, owner: OwnerId) -> ReloadAnswer {
        if owner == self.owner { self.answer.clone() } else { ReloadAnswer::default() }
    }

    pub fn warning(&self) -> Option<String> {
        if self.needs_restart.is_empty() {
            return None;
        }
        Some(format!("these keys have changed, and need a restart: {}", self.needs_restart.join(", ")))
    }
}

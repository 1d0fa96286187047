//! Requests to read the configuration again, one at a time, and the answer to the latest.

use std::sync::Arc;

use crate::{
    Config,
    engine::types::{Cx, Event, Output},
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
    staged: Option<Staged>,
    /// It waits until the store knows the new works, so that whoever has asked can rely on them.
    decided: Option<ReloadAnswer>,
    answer: ReloadAnswer,
    needs_restart: Vec<String>,
}

pub(in crate::engine) struct Staged {
    pub config: Arc<Config>,
    pub unmatched: Vec<(String, String)>,
    pub needs_restart: Vec<String>,
    pub warnings: Vec<String>,
}

impl Reload {
    pub fn asked(&mut self, owner: OwnerId, requests: i64) {
        if std::mem::replace(&mut self.owner, owner) != owner {
            (self.begun, self.decided, self.answer) = Default::default();
        }
        self.asked = requests;
    }

    /// Says whether it has begun.
    pub fn begin(&mut self, cx: &mut Cx, is_stopping: bool, is_free: impl FnOnce() -> bool) -> bool {
        if self.is_under_way || self.asked <= self.begun || !(is_stopping || is_free()) {
            return false;
        }
        (self.begun, self.is_under_way) = (self.asked, true);
        match is_stopping {
            true => cx.emit(Event::Reloaded(Err(ReloadFailure::Refused("the host is stopping".into())))),
            false => cx.output(Output::Reread),
        }
        !is_stopping
    }

    /// Whether it waits for one-time works, and holds up a later request.
    pub fn is_outdated(&self) -> bool {
        self.staged.is_some() && self.asked > self.begun
    }

    pub fn stage(&mut self, staged: Staged) {
        self.staged = Some(staged);
    }

    /// Gives what is to be applied.
    pub fn ended(&mut self, result: Result<(), ReloadFailure>) -> Option<Staged> {
        if result.is_err() && self.is_outdated() {
            // Whoever has asked gets the answer to the later request.
            (self.is_under_way, self.staged) = (false, None);
            return None;
        }
        let staged = self.staged.take().filter(|_| result.is_ok());
        let is_work_error = matches!(result, Err(ReloadFailure::OneTimeWork(_)));
        let error = result.err().map(|(ReloadFailure::Refused(error) | ReloadFailure::OneTimeWork(error))| error);
        let mut answer = ReloadAnswer { request: self.begun, error, is_work_error, ..ReloadAnswer::default() };
        match &staged {
            Some(Staged { needs_restart, warnings, .. }) => {
                tracing::info!("the configuration is reloaded");
                self.needs_restart.clone_from(needs_restart);
                self.warning().iter().for_each(|warning| tracing::warn!("{warning}"));
                (answer.needs_restart, answer.warnings) = (needs_restart.clone(), warnings.clone());
            }
            None => tracing::error!(error = answer.error, "the reload is refused, and nothing has changed"),
        }
        (self.is_under_way, self.decided) = (false, Some(answer));
        staged
    }

    pub fn publish(&mut self, cx: &mut Cx) {
        if let Some(answer) = self.decided.take() {
            self.answer = answer;
            cx.emit(Event::ReportChanged);
        }
    }

    pub fn answer(&self, owner: OwnerId) -> ReloadAnswer {
        if owner == self.owner { self.answer.clone() } else { ReloadAnswer::default() }
    }

    pub fn warning(&self) -> Option<String> {
        let keys = self.needs_restart.join(", ");
        (!keys.is_empty()).then(|| format!("these keys have changed, and need a restart: {keys}"))
    }
}

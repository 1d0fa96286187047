//! The engine as its host holds it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::oneshot;

use super::{
    inbox::{Inbox, Message},
    reread::Settings,
    shared::Shared,
    watchdog,
};
use crate::{
    Config, Health, Result,
    engine::types::{Goal, Input},
    lock,
    model::HostReport,
};

/// How long dropping it waits for the engine to end.
const LAST_WAIT: Duration = Duration::from_millis(250);

/// Dropping it stops the engine.
pub(crate) struct Handle {
    inbox: Inbox,
    pub(super) shared: Arc<Shared>,
}

impl Handle {
    pub(super) fn start(inbox: Inbox, config: Arc<Config>) -> std::io::Result<Self> {
        let patience = config.watchdog;
        let shared = Arc::new(Shared::new(Settings { config, access: None }));
        watchdog::start(Arc::downgrade(&shared), patience)?;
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
    pub fn metrics(&self) -> super::Metrics {
        lock(&self.shared.metrics).clone()
    }

    #[cfg(feature = "web")]
    pub fn count_run(&self, work: Arc<str>, succeeded: bool, seconds: f64) {
        self.shared.count(crate::engine::types::Metric::Run { work, succeeded, seconds });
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
        crate::linger(LAST_WAIT, || !lock(&self.shared.health).state.is_live());
    }
}

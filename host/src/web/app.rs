//! What every route of a server may use.

use std::{sync::Arc, time::Duration};

use super::{limits::Limits, sign_outs::SignOuts, throttle::Throttle};
use crate::{
    Host, Result,
    config::{Access, Token},
};

const SAVE_EVERY: Duration = Duration::from_millis(250);

pub(super) type App = Arc<Shared>;

pub(super) struct Shared {
    pub host: Host,
    pub limits: Arc<Limits>,
    pub throttle: Throttle,
    pub sign_outs: SignOuts,
    /// Stands in while no token is configured, where the system cannot tell whose connection it is.
    pub made_token: Option<Token>,
}

impl Shared {
    /// The tokens that are taken now.
    pub fn access(&self) -> Result<Arc<Access>> {
        let configured = self.host.access()?;
        Ok(match &self.made_token {
            Some(made) if configured.tokens.is_empty() => {
                Arc::new(Access { tokens: vec![made.clone()], ..*configured })
            }
            _ => configured,
        })
    }
}

/// Runs as long as the server does.
pub(super) async fn keep_saving_sign_outs(app: App) {
    loop {
        if let Ok(access) = app.access() {
            app.sign_outs.note_secrets(&access);
        }
        // A failure is the store's, which the host reports. The changes stay for the next round.
        _ = app.sign_outs.save(&app.host.client().store).await;
        tokio::time::sleep(SAVE_EVERY).await;
    }
}

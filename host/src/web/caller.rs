//! Who asks, as the routes see it.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use axum::{extract::FromRequestParts, http::request::Parts};

use super::{
    app::App,
    error::ApiError,
    limits::Limits,
    rights::{self, Needs},
    session::{self, Session},
};
use crate::{
    Client, Host,
    config::{Digest, Right, Token},
};

/// How long a sign-out waits for the store. The host goes on trying after that.
const SIGN_OUT_TIMEOUT: Duration = Duration::from_secs(2);

/// Its client records changes under that name, and shows only what the token may see.
#[derive(Clone)]
pub(super) struct Caller {
    /// `None` on a pipe.
    server: Option<App>,
    pub limits: Arc<Limits>,
    pub client: Client,
    pub who: String,
    pub can: Vec<Right>,
    digest: Option<Digest>,
    /// All that the browser has, the one in use first.
    pub sessions: Vec<Session>,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parts.extensions.remove().ok_or_else(ApiError::unauthorized)
    }
}

impl Caller {
    /// With no token it is the host's own user, who may do everything. `via` is for the audit trail.
    pub fn new(app: &App, token: Option<Token>, sessions: Vec<Session>, via: &'static str) -> Self {
        let digest = token.as_ref().map(|token| token.digest);
        let (who, can) = match token {
            Some(token) => (token.name, token.can),
            None => ("anonymous".into(), Right::all()),
        };
        let mut client = app.host.client().acting(&who, via);
        client.hides_payloads = !can.contains(&Right::Payloads);
        Self { server: Some(app.clone()), limits: app.limits.clone(), client, who, can, digest, sessions }
    }

    /// The parent of a pipe, who can open the store anyway.
    pub fn of_pipe(client: Client, who: String, limits: Arc<Limits>) -> Self {
        Self { server: None, limits, client, who, can: Right::all(), digest: None, sessions: Vec::new() }
    }

    pub fn host(&self) -> Option<&Host> {
        self.server.as_ref().map(|server| &server.host)
    }

    /// Why the host that is asked cannot reach the store.
    pub fn degraded(&self) -> Option<String> {
        self.host()?.health().degraded
    }

    /// Ends its sessions, and says whether the store has that yet.
    pub async fn sign_out(&self) -> bool {
        let Some(app) = &self.server else { return true };
        for session in &self.sessions {
            app.sign_outs.end(session);
        }
        matches!(tokio::time::timeout(SIGN_OUT_TIMEOUT, app.sign_outs.save(&self.client.store)).await, Ok(Ok(())))
    }

    /// Waits for a claim. A reload may take the token or its right away meanwhile, and then no job is taken.
    pub async fn claiming<T>(&self, claim: impl Future<Output = T>) -> Result<T, ApiError> {
        let mut claim = pin!(self.limits.claims.wait(claim));
        poll_fn(|cx| match self.must_still(Right::Claim) {
            Ok(()) => claim.as_mut().poll(cx),
            Err(refusal) => Poll::Ready(Err(refusal)),
        })
        .await
    }

    /// For a request that lasts. Its token may have lost the right meanwhile, and its session may have ended.
    pub fn must_still(&self, right: Right) -> Result<(), ApiError> {
        let Some(app) = &self.server else { return Ok(()) };
        let has_right = |token: &Token| Some(token.digest) == self.digest && token.can.contains(&right);
        let admits = app.access().is_ok_and(|now| now.tokens.is_empty() || now.tokens.iter().any(has_right));
        let lasts = |it: &Session| it.expires_at > session::now() && !app.sign_outs.is_signed_out(it.id);
        if admits && self.sessions.first().is_none_or(lasts) { Ok(()) } else { Err(ApiError::unauthorized()) }
    }

    pub fn must(&self, needs: Needs, what: &str) -> Result<(), ApiError> {
        rights::check(&self.can, needs).map_err(|rights| {
            ApiError::forbidden(format!(
                "{what} needs the right {rights}, and the token {:?} lacks that; see its `can`",
                self.who
            ))
        })
    }
}

//! Who may ask.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{MatchedPath, Request, State},
    http::{HeaderMap, Method, request::Parts, uri::Authority},
    middleware::Next,
    response::Response,
};
use workrole_plugin::__private::limits;

use super::{app::App, caller::Caller, error::ApiError, headers::text, peer::Peer, rights, session::Session, sign_in};

/// The paths that need no token.
pub(super) const OPEN: [&str; 4] = ["/healthz", "/readyz", "/sign-in", "/assets/style.css"];

/// How long the store gets to say whether a session has been ended.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn admit(
    State(app): State<App>,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    let has_tokens = !app.host.access()?.tokens.is_empty();
    let headers = &head.headers;
    let method = &head.method;
    let path = head.uri.path();
    // A page can point its own name at this machine, but it cannot learn a token. So with one, any name will do.
    if !has_tokens
        && let Some(host) = text(headers, "host")
        && !is_loopback(host)
    {
        return Err(ApiError::forbidden(format!(
            "the Host {:?} is not this machine's loopback; use localhost, or set WORKROLE_TOKEN to serve other names",
            limits::excerpt(host)
        )));
    }
    if !method.is_safe() && is_cross_site(headers) {
        return Err(ApiError::forbidden(
            "a page of another site may not post here; use the dashboard, or a client of your own",
        ));
    }
    // Prometheus has a user of its own, and the figures hold no job's data.
    let is_open = OPEN.contains(&path) || (path == "/metrics" && !has_tokens);
    let is_sign_in = method == Method::POST && path == "/";
    if !is_open && !is_sign_in {
        let caller = match identify(&app, &peer, &head).await? {
            None if path == "/" && method.is_safe() => return Ok(sign_in::page()),
            caller => caller.ok_or_else(ApiError::unauthorized)?,
        };
        // Without a route there is nothing to guard.
        if let Some(route) = head.extensions.get::<MatchedPath>() {
            caller.must(rights::needs(method, route.as_str()), &format!("{method} {}", route.as_str()))?;
        }
        head.extensions.insert(caller);
    }
    Ok(next.run(Request::from_parts(head, body)).await)
}

async fn identify(app: &App, peer: &Peer, head: &Parts) -> Result<Option<Caller>, ApiError> {
    let access = app.access()?;
    let via = if text(&head.headers, "sec-fetch-site") == Some("same-origin") { "dashboard" } else { "http" };
    if access.tokens.is_empty() {
        peer.must_be_own(head).await?;
        return Ok(Some(Caller::new(app, None, Vec::new(), via)));
    }
    if let Some(secret) = bearer(&head.headers)
        && let Some(token) = app.throttle.authenticate(peer.address.ip(), &access, secret).await?
    {
        return Ok(Some(Caller::new(app, Some(token), Vec::new(), via)));
    }
    app.sign_outs.note_secrets(&access);
    let mut sessions = Session::all_in(&head.headers, &access);
    sessions.retain(|session| !app.sign_outs.is_signed_out(session.id));
    // These give no data, and must work while the store is down.
    let path = head.uri.path();
    let has_data = !["/", "/api/v1/session/end"].contains(&path) && !path.starts_with("/assets/");
    while let Some(session) = sessions.first().cloned() {
        match is_ended(app, &session).await {
            Ok(true) => _ = sessions.remove(0),
            Err(refusal) if has_data => return Err(refusal),
            _ => return Ok(Some(Caller::new(app, Some(session.token), sessions, "dashboard"))),
        }
    }
    Ok(None)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    match text(headers, "authorization")?.split_once(' ')? {
        (scheme, secret) if scheme.eq_ignore_ascii_case("bearer") => Some(secret),
        _ => None,
    }
}

async fn is_ended(app: &App, session: &Session) -> Result<bool, ApiError> {
    if let Some(cause) = app.host.health().degraded.filter(|_| !app.host.client().store.has_one_writer()) {
        return Err(ApiError::busy(format!("the store is away: {cause}")));
    }
    let ended = app.sign_outs.is_over(&app.host.client().store, session);
    Ok(tokio::time::timeout(STORE_TIMEOUT, ended).await.map_err(|_| ApiError::busy("the store does not answer"))??)
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|ip| ip.to_canonical().is_loopback())
    })
}

/// Browsers send `Sec-Fetch-Site` only to HTTPS and loopback, and `Origin` with every post. Other clients send neither.
fn is_cross_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            // No page can add a header to a cross-site request unless CORS allows it, and nothing here does.
            let mut ours = ["host", "x-forwarded-host"].into_iter().filter_map(|name| text(headers, name));
            !origin.split_once("://").is_some_and(|(_, origin)| ours.any(|host| host.eq_ignore_ascii_case(origin)))
        }
        (None, None) => false,
    }
}

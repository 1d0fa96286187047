//! The page that trades a token for a session.

use std::sync::Arc;

use axum::{
    Extension, Form, Router,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, header},
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use serde::Deserialize;

use super::{app::App, error::ApiError, headers, peer::Peer, session::Session};

pub(super) fn routes() -> Router<App> {
    // The page posts to its own address, which keeps the `#` of a deep link.
    Router::new().route("/", post(sign_in)).route("/sign-in", get(follow_link).post(sign_in))
}

pub(super) fn page() -> Response {
    page_with("")
}

fn page_with(complaint: &'static str) -> Response {
    let page = include_str!("sign-in.html").replace("{complaint}", complaint);
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Html(page)).into_response()
}

#[derive(Deserialize)]
struct SignIn {
    token: String,
}

#[derive(Deserialize)]
struct Link {
    token: Option<String>,
}

/// Only a token that the host has made may come in an address, which browsers and proxies keep.
async fn follow_link(
    app: State<App>,
    peer: Extension<Arc<Peer>>,
    headers: HeaderMap,
    Query(link): Query<Link>,
) -> Result<Response, ApiError> {
    match link.token {
        Some(token) if app.host.access()?.tokens.is_empty() => {
            sign_in(app, peer, headers, Form(SignIn { token })).await
        }
        _ => Ok(Redirect::to("./").into_response()),
    }
}

async fn sign_in(
    State(app): State<App>,
    Extension(peer): Extension<Arc<Peer>>,
    headers: HeaderMap,
    Form(form): Form<SignIn>,
) -> Result<Response, ApiError> {
    let access = app.access()?;
    // Relative, like the page's links, so that a proxy can serve all this under a prefix.
    let onward = Redirect::to("./");
    if access.tokens.is_empty() {
        return Ok(onward.into_response());
    }
    let token = match app.throttle.authenticate(peer.address.ip(), &access, &form.token).await {
        Ok(Some(token)) => token,
        Ok(None) => return Ok(page_with("That is not a token of this host.")),
        Err(_) => {
            let page = page_with("That is not a token of this host either.");
            return Ok((StatusCode::TOO_MANY_REQUESTS, page).into_response());
        }
    };
    // A secret that has just changed must not seem to have done so after this session began.
    app.sign_outs.note_secrets(&access);
    let is_https = headers::text(&headers, "origin").is_some_and(|origin| origin.starts_with("https://"));
    Ok(([(header::SET_COOKIE, Session::begin(token, &access).set_cookie(is_https))], onward).into_response())
}

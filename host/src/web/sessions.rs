//! The page that trades a token for a cookie.
//!
//! A cookie is its times and an id, signed with its token. So every host that has the token takes it, it ends with the
//! token, and signing in needs no store. `sign_outs` ends one early.

use std::{sync::Arc, time::SystemTime};

use axum::{
    Extension, Form, Router,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, header},
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;
use subtle::ConstantTimeEq;
use workrole_plugin::__private::limits;

use super::{App, error::Refusal, guard, peer::Peer};
use crate::{
    config::{Access, Token},
    store::random_id,
};

#[derive(Clone)]
pub(super) struct Session {
    pub id: i64,
    /// In milliseconds, by the hosts' own clocks.
    pub began_at: i64,
    pub expires_at: i64,
    pub token: Token,
}

pub(super) fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}

fn sign(token: &Token, text: &str) -> String {
    let key = Hmac::<Sha256>::new_from_slice(&token.digest).expect("HMAC takes a key of any length");
    key.chain_update(text).finalize().into_bytes().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Ports share cookies, so hosts on one machine with different tokens need different names.
fn cookie_name(token: &Token) -> String {
    format!("workrole-{}", &sign(token, "name")[..8])
}

/// Sixteen bits that change with the token's secret.
pub(super) fn mark(token: &Token) -> i64 {
    u16::from_be_bytes([token.digest[0], token.digest[1]]).into()
}

impl Session {
    fn cookie(&self) -> String {
        let text = format!("{}.{}.{}", self.expires_at, self.began_at, self.id);
        format!("{}={text}.{}", cookie_name(&self.token), sign(&self.token, &text))
    }

    fn read(cookie: &str, access: &Access) -> Option<Self> {
        let (name, value) = cookie.split_once('=')?;
        let token = access.tokens.iter().find(|token| cookie_name(token) == name)?.clone();
        let mut numbers = value.split('.').map(|number| number.parse().ok());
        let session = Self { expires_at: numbers.next()??, began_at: numbers.next()??, id: numbers.next()??, token };
        let is_genuine: bool = session.cookie().as_bytes().ct_eq(cookie.as_bytes()).into();
        (is_genuine && session.expires_at > now()).then_some(session)
    }

    /// Those whose cookies are genuine and have not expired, the latest first.
    pub fn all_in(headers: &HeaderMap, access: &Access) -> Vec<Self> {
        // Another application's cookie need not be ASCII.
        let lines: Vec<_> =
            headers.get_all(header::COOKIE).iter().map(|it| String::from_utf8_lossy(it.as_bytes())).collect();
        let cookies = lines.iter().flat_map(|line| line.split(';')).map(str::trim);
        let ours = cookies.filter(|cookie| cookie.starts_with("workrole-")).take(20);
        let mut found = Vec::from_iter(ours.filter_map(|cookie| Self::read(cookie, access)));
        found.sort_by_key(|session| std::cmp::Reverse(session.expires_at));
        found
    }
}

pub(super) fn routes() -> Router<App> {
    // The page posts to its own address, which keeps the `#` of a deep link.
    Router::new().route("/", post(sign_in)).route("/sign-in", get(follow_link).post(sign_in))
}

pub(super) fn page(complaint: &'static str) -> Response {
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
) -> Result<Response, Refusal> {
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
) -> Result<Response, Refusal> {
    // Relative, like the page's links, so that a proxy can serve all this under a prefix.
    let (access, onward) = (app.access()?, Redirect::to("./"));
    if access.tokens.is_empty() {
        return Ok(onward.into_response());
    }
    Ok(match app.guesses.judge(peer.address.ip(), &access, &form.token).await {
        Ok(Some(token)) => {
            let lasts = limits::millis(access.session_timeout);
            // A secret that has just changed must not seem to have done so after this session began.
            app.sign_outs.look_at(&access);
            let began_at = now();
            let session = Session { id: random_id(), began_at, expires_at: began_at + lasts, token };
            let is_https = guard::text(&headers, "origin").is_some_and(|origin| origin.starts_with("https://"));
            // `Lax` lets a link from another site lead in. No GET changes anything.
            let (seconds, secure) = (lasts / 1000, if is_https { "; Secure" } else { "" });
            let cookie = format!("{}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}", session.cookie());
            ([(header::SET_COOKIE, cookie)], onward).into_response()
        }
        Ok(None) => page("That is not a token of this host."),
        Err(_) => (StatusCode::TOO_MANY_REQUESTS, page("That is not a token of this host either.")).into_response(),
    })
}

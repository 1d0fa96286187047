//! `WORKROLE_TOKEN`, and the page that trades it for a cookie.

use axum::{
    Form, Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{App, guard};
use crate::{Error, Result};

/// Held as the cookie that stands for it. That is a digest, so a comparison tells nothing of the token's length, a
/// browser never stores the token, and every host that has the token takes the cookie.
#[derive(Clone)]
pub(super) struct Token {
    cookie: String,
}

fn cookie(token: &str) -> String {
    let digest = Sha256::new_with_prefix("workrole cookie ").chain_update(token).finalize();
    let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    // Ports share cookies, so hosts on one machine with different tokens need different names.
    format!("workrole-{}={}", &hex[..8], &hex[8..])
}

impl Token {
    pub fn from_env() -> Result<Option<Self>> {
        let Some(token) = std::env::var_os("WORKROLE_TOKEN").filter(|token| !token.is_empty()) else { return Ok(None) };
        match token.to_string_lossy().trim() {
            token if !token.is_empty() && token.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
                Ok(Some(Self { cookie: cookie(token) }))
            }
            _ => Err(Error::config("WORKROLE_TOKEN cannot be sent in a header; use ASCII letters, digits and signs")),
        }
    }

    fn has_cookie(&self, cookie: &str) -> bool {
        self.cookie.as_bytes().ct_eq(cookie.as_bytes()).into()
    }

    fn is(&self, token: &str) -> bool {
        self.has_cookie(&cookie(token.trim()))
    }

    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let credentials = guard::text(headers, "authorization").and_then(|value| value.split_once(' '));
        // Another application's cookie need not be ASCII.
        let mut cookies = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        credentials.is_some_and(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && self.is(token))
            || cookies.any(|line| line.split(';').any(|cookie| self.has_cookie(cookie.trim())))
    }
}

pub(super) fn routes() -> Router<App> {
    // Relative, like the page's links, so that a proxy can serve all this under a prefix.
    Router::new().route("/sign-in", get(async || Redirect::to("./")).post(sign_in))
}

pub(super) fn page(complaint: &'static str) -> Response {
    let page = include_str!("sign-in.html").replace("{complaint}", complaint);
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Html(page)).into_response()
}

#[derive(Deserialize)]
struct SignIn {
    token: String,
}

async fn sign_in(State(app): State<App>, headers: HeaderMap, Form(form): Form<SignIn>) -> Response {
    match &app.token {
        None => Redirect::to("./").into_response(),
        Some(token) if token.is(&form.token) => {
            let is_https = guard::text(&headers, "origin").is_some_and(|origin| origin.starts_with("https://"));
            let cookie =
                format!("{}; HttpOnly; SameSite=Strict{}", token.cookie, if is_https { "; Secure" } else { "" });
            ([(header::SET_COOKIE, cookie)], Redirect::to("./")).into_response()
        }
        Some(_) => page("That is not the token."),
    }
}

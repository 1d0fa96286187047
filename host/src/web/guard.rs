//! Who may ask, and what a browser may do with the answer.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use workrole_plugin::__private::limits;

use super::{App, error::Refusal, token};

/// The paths that need no token.
pub(super) const OPEN: [&str; 4] = ["/healthz", "/readyz", "/sign-in", "/assets/style.css"];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn admit(State(app): State<App>, request: Request, next: Next) -> Response {
    let (headers, path) = (request.headers(), request.uri().path());
    let forbid = |why: String| Refusal::new(StatusCode::FORBIDDEN, why).into_response();
    // A page can point its own name at this machine, but it cannot learn the token. So with one, any name will do.
    if let Some(host) = text(headers, "host").filter(|host| app.token.is_none() && !is_loopback(host)) {
        return forbid(format!(
            "the Host {:?} is not this machine's loopback; use localhost, or set WORKROLE_TOKEN to serve other names",
            limits::excerpt(host)
        ));
    }
    if !request.method().is_safe() && is_cross_site(headers) {
        return forbid("a page of another site may not post here; use the dashboard, or a client of your own".into());
    }
    if OPEN.contains(&path) || app.token.as_ref().is_none_or(|token| token.is_in(headers)) {
        return next.run(request).await;
    }
    if path == "/" && request.method().is_safe() {
        return token::page("");
    }
    let rule = "the token is missing or wrong; send WORKROLE_TOKEN as `Authorization: Bearer ...`, or sign in at /";
    Refusal::new(StatusCode::UNAUTHORIZED, rule).into_response()
}

/// A header that is not ASCII counts as present, and matches nothing.
pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("\u{fffd}"))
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

pub(super) async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        // `no-referrer` would make a form's `Origin` null.
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

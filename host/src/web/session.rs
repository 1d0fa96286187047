//! A browser's session, which is all in its cookie.
//!
//! A cookie is its times and an id, signed with its token. So every host that has the token takes it, it ends with the
//! token, and signing in needs no store. `sign_outs` ends one early.
//!
//! The crate `cookie` would link `time`, whose operators for `Duration` and `SystemTime` leave types ambiguous in
//! applications that embed the host.

use std::time::SystemTime;

use axum::http::{HeaderMap, header};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;
use workrole_plugin::__private::limits;

use crate::{
    config::{Access, Token},
    store::random_id,
};

const PREFIX: &str = "workrole-";
/// Bounds the signatures that one request has checked.
const MOST_COOKIES: usize = 20;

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
    hex::encode(key.chain_update(text).finalize().into_bytes())
}

/// Ports share cookies, so hosts on one machine with different tokens need different names.
fn cookie_name(token: &Token) -> String {
    format!("{PREFIX}{}", &sign(token, "name")[..8])
}

/// Sixteen bits that change with the token's secret.
pub(super) fn fingerprint(token: &Token) -> i64 {
    u16::from_be_bytes([token.digest[0], token.digest[1]]).into()
}

impl Session {
    pub fn begin(token: Token, access: &Access) -> Self {
        let began_at = now();
        Self { id: random_id(), began_at, expires_at: began_at + limits::millis(access.session_timeout), token }
    }

    /// The value of a `Set-Cookie` header.
    pub fn set_cookie(&self, is_https: bool) -> String {
        let seconds = (self.expires_at - self.began_at) / 1000;
        let secure = if is_https { "; Secure" } else { "" };
        // `Lax` lets a link from another site lead in. No GET changes anything.
        format!("{}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}", self.cookie())
    }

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
        if is_genuine && session.expires_at > now() { Some(session) } else { None }
    }

    /// Those whose cookies are genuine and have not expired, the latest first.
    pub fn all_in(headers: &HeaderMap, access: &Access) -> Vec<Self> {
        // Another application's cookie need not be ASCII.
        let lines: Vec<_> =
            headers.get_all(header::COOKIE).iter().map(|it| String::from_utf8_lossy(it.as_bytes())).collect();
        let cookies = lines.iter().flat_map(|line| line.split(';')).map(str::trim);
        let ours = cookies.filter(|cookie| cookie.starts_with(PREFIX)).take(MOST_COOKIES);
        let mut found = Vec::from_iter(ours.filter_map(|cookie| Self::read(cookie, access)));
        found.sort_by_key(|session| std::cmp::Reverse(session.expires_at));
        found
    }
}

/// For `crate::fuzz`: no cookie but a genuine one is a session, and other applications' cookies do not hide that one.
#[cfg(any(test, fuzzing))]
pub(crate) fn check_cookies(input: &[u8]) {
    let token = Token { name: "fuzz".into(), digest: crate::config::digest("secret"), can: Vec::new() };
    let access = Access { tokens: vec![token.clone()], session_timeout: std::time::Duration::ZERO };
    let genuine = Session { id: 7, began_at: 1, expires_at: i64::MAX, token }.cookie();
    let count_sessions = |parts: &[&[u8]]| {
        let line = header::HeaderValue::from_bytes(&parts.concat()).ok()?;
        let found = Session::all_in(&HeaderMap::from_iter([(header::COOKIE, line)]), &access);
        assert!(found.iter().all(|session| session.cookie() == genuine));
        Some(found.len())
    };
    let (name, value) = genuine.split_once('=').expect("a cookie has a name");
    let signature = &value[value.rfind('.').expect("a cookie has a signature")..];
    count_sessions(&[name.as_bytes(), b"=", input]);
    count_sessions(&[name.as_bytes(), b"=", input, signature.as_bytes()]);
    assert_ne!(count_sessions(&[genuine.as_bytes(), b"; ", input]), Some(0));
}

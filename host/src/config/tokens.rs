//! `WORKROLE_TOKEN` and `[token.NAME]`: who may ask over HTTP, and for what.

#![cfg_attr(not(feature = "web"), allow(dead_code))]

use std::{collections::BTreeMap, fmt, path::Path, time::Duration};

use sha2::{Digest as _, Sha256};
use toml::Value;

use super::{secret::Secret, value};
use crate::{Error, Result};

pub(super) const KEYS: [&str; 2] = ["secret", "can"];
const ROOT_VARIABLE: &str = "WORKROLE_TOKEN";
/// Nothing but its length protects a secret from someone who can guess for years.
const SHORTEST_SECRET: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Right {
    Metrics,
    Read,
    Payloads,
    Enqueue,
    Claim,
    Admin,
}

const RIGHTS: [(&str, Right); 6] = [
    ("metrics", Right::Metrics),
    ("read", Right::Read),
    ("payloads", Right::Payloads),
    ("enqueue", Right::Enqueue),
    ("claim", Right::Claim),
    ("admin", Right::Admin),
];

impl Right {
    pub fn all() -> Vec<Self> {
        RIGHTS.map(|(_, right)| right).into()
    }

    pub fn name(self) -> &'static str {
        RIGHTS[self as usize].0
    }
}

pub(crate) type Digest = [u8; 32];

/// A comparison of digests tells nothing of a secret's length.
pub(crate) fn digest(secret: &str) -> Digest {
    Sha256::new_with_prefix("workrole token ").chain_update(secret.trim()).finalize().into()
}

#[derive(Clone)]
pub(crate) struct Token {
    pub name: String,
    pub digest: Digest,
    pub can: Vec<Right>,
}

/// With no tokens, the host's own user and root may do everything.
#[derive(Clone)]
pub(crate) struct Access {
    pub tokens: Vec<Token>,
    pub session_timeout: Duration,
}

#[derive(Clone)]
pub(super) struct TokenConfig {
    /// The file and line, for messages.
    place: String,
    secret: Option<Secret>,
    can: Vec<Right>,
}

impl fmt::Debug for TokenConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.can.fmt(f)
    }
}

impl TokenConfig {
    pub fn new(place: String) -> Self {
        Self { place, secret: None, can: Vec::new() }
    }

    pub fn set(&mut self, key: &str, value: &Value, folder: &Path) -> Result<(), String> {
        if key == "secret" {
            self.secret = Some(Secret::parse(value, folder)?);
            return Ok(());
        }
        for right in value::list(value) {
            self.can.push(value::one_of(right.as_str().unwrap_or(&right.to_string()), &RIGHTS)?);
        }
        Ok(())
    }

    pub fn check(&self, name: &str) -> Result<(), String> {
        if name == ROOT_VARIABLE {
            return Err(format!("{ROOT_VARIABLE} names the token of that variable; choose another name"));
        }
        if self.secret.is_none() {
            return Err(r#"the token has no secret; give one, as in secret = { env = "NAME" }"#.into());
        }
        if self.can.is_empty() {
            return Err(r#"the token can do nothing; give it rights, as in can = ["read"]"#.into());
        }
        Ok(())
    }

    /// The variable that holds its secret.
    pub fn variable(&self) -> Option<&str> {
        match &self.secret {
            Some(Secret::Variable(name)) => Some(name),
            _ => None,
        }
    }

    fn read(&self, name: &str) -> Result<Token, String> {
        let secret = self.secret.as_ref().ok_or("it has no secret")?.read()?;
        Token::new(name, &secret, self.can.clone()).map_err(|rule| format!("its secret {rule}"))
    }
}

impl Token {
    /// The error is a rule about the secret, and does not quote it.
    pub fn new(name: &str, secret: &str, can: Vec<Right>) -> Result<Self, String> {
        let secret = secret.trim();
        if !secret.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err("cannot be sent in a header; use ASCII letters, digits and signs".into());
        }
        if secret.len() < SHORTEST_SECRET {
            return Err(format!(
                "has under {SHORTEST_SECRET} characters, and could be guessed; make one with `openssl rand -hex 32`"
            ));
        }
        Ok(Self { name: name.into(), digest: digest(secret), can })
    }
}

/// That of `WORKROLE_TOKEN`, and those of the tables.
pub(super) fn read(tables: &BTreeMap<String, TokenConfig>) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    if let Some(secret) = std::env::var_os(ROOT_VARIABLE).filter(|secret| !secret.is_empty()) {
        let root = Token::new(ROOT_VARIABLE, &secret.to_string_lossy(), Right::all());
        tokens.push(root.map_err(|rule| Error::config(format!("{ROOT_VARIABLE} {rule}")))?);
    }
    for (name, table) in tables {
        let refuse = |rule: String| Error::config(format!("{}: token {name:?}: {rule}", table.place));
        let token = table.read(name).map_err(refuse)?;
        if let Some(twin) = tokens.iter().find(|other| other.digest == token.digest) {
            return Err(refuse(format!("it has the secret of {:?}; give each its own", twin.name)));
        }
        tokens.push(token);
    }
    Ok(tokens)
}

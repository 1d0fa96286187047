//! `encryption_keys`.

use std::path::Path;

use toml::Value;

use super::{redaction, secret::Secret, value};
use crate::{
    Error, Result,
    store::{Key, Keyring},
};

pub(super) const KEY: &str = "encryption_keys";
const VARIABLE: &str = "WORKROLE_ENCRYPTION_KEYS";

pub(super) fn parse(value: &Value, folder: &Path) -> Result<Vec<Secret>, String> {
    value::list(value).iter().map(|key| Secret::parse(key, folder)).collect()
}

pub(super) fn from_env() -> Option<Vec<Secret>> {
    let keys = std::env::var_os(VARIABLE).filter(|keys| !keys.is_empty())?;
    Some(keys.to_string_lossy().split(',').map(|key| Secret::Text(key.into())).collect())
}

pub(super) fn read(secrets: &[Secret]) -> Result<Keyring> {
    let refuse = |rule: String| Error::config(format!("{KEY}: {rule}"));
    let mut keys = Vec::<Key>::new();
    for (number, secret) in (1..).zip(secrets) {
        let digits = secret.read().map_err(refuse)?;
        match Key::parse(&secret.name().unwrap_or_default(), &digits) {
            Ok(key) => keys.push(key),
            Err(rule) => {
                let name = secret.name().unwrap_or_else(|| format!("key {number}"));
                return Err(refuse(format!("{name} {rule}")));
            }
        }
        // Plugins inherit the environment, and an error may quote all of it.
        redaction::hide(digits.trim());
    }
    Ok(keys.into())
}

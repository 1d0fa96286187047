//! Reads single values. Each error is a rule, to which the caller adds the key and the line.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use toml::Value;

/// The name in `{ env = "NAME" }`.
pub(super) fn variable(value: &Value) -> Option<&str> {
    only_key(value, "env")
}

/// The text in a table that has nothing but this key.
pub(super) fn only_key<'a>(value: &'a Value, key: &str) -> Option<&'a str> {
    match value {
        Value::Table(table) if table.len() == 1 => table.get(key)?.as_str(),
        _ => None,
    }
}

pub(super) fn read_variable(name: &str) -> Result<String, String> {
    std::env::var(name).map_err(|_| format!("the environment variable {name} is not set, or not UTF-8; set it"))
}

/// A single value as text, so that the file, variables and flags share their parsers.
pub(super) fn word(value: &Value) -> Result<String, String> {
    if let Some(name) = variable(value) {
        return read_variable(name);
    }
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Array(_) | Value::Table(_) => Err(format!("expected one value, not this {}", value.type_str())),
        other => Ok(other.to_string()),
    }
}

/// A single value counts as a list of one.
pub(super) fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(values) => values,
        single => std::slice::from_ref(single),
    }
}

pub(super) fn words(value: &Value) -> Result<Vec<String>, String> {
    list(value).iter().map(word).collect()
}

pub(super) fn one_of<T: Copy>(word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    for (name, choice) in choices {
        if name.eq_ignore_ascii_case(word.trim()) {
            return Ok(*choice);
        }
    }
    let names: Vec<_> = choices.iter().map(|(name, _)| format!("{name:?}")).collect();
    Err(format!("{word:?} is not one of {}", names.join(", ")))
}

pub(super) fn boolean(word: &str) -> Result<bool, String> {
    one_of(word, &[("true", true), ("false", false)])
}

pub(super) fn integer<T: FromStr + PartialOrd + Display>(word: &str, range: RangeInclusive<T>) -> Result<T, String> {
    match word.trim().parse() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ => Err(format!("{word} is not a whole number from {} to {}", range.start(), range.end())),
    }
}

/// In bytes. No process fits into less than a megabyte, so a smaller number lacks its unit.
pub(super) fn memory_size(word: &str) -> Result<u64, String> {
    let rule = || format!(r#"{word:?} is not a size from 1MB; write it like "500MB", "1.5GB" or "512MiB""#);
    let (number, unit) = word.split_at(word.find(char::is_alphabetic).ok_or_else(rule)?);
    let number: f64 = number.trim().parse().map_err(|_| rule())?;
    let unit: u64 = match unit.trim().to_lowercase().as_str() {
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        _ => return Err(rule()),
    };
    let bytes = (number * unit as f64) as u64;
    if bytes < 1_000_000 { Err(rule()) } else { Ok(bytes) }
}

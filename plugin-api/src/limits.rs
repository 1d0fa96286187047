//! The limits on what is stored. A plugin checks them to fail early, and the host checks them again.

#![allow(missing_docs)] // Not part of the API.

use std::{collections::BTreeMap, time::Duration};

pub const VALUE_BYTES: usize = 4 << 20;
pub const NESTING: usize = 100;
pub const NAME_BYTES: usize = 128;
pub const KEY_BYTES: usize = 512;
pub const META_ENTRIES: usize = 16;
pub const META_BYTES: usize = 4096;
pub const CHUNK_JOBS: u32 = 10_000;
pub const WATCHERS: usize = 100;
pub const ERROR_BYTES: usize = 16 << 10;
/// Of the end of what one run logs.
pub const LOG_BYTES: usize = 16 << 10;
/// Of one value that is emitted, and of all that a stream holds.
pub const EMITTED_BYTES: usize = 1 << 20;
pub const STREAM_BYTES: usize = 32 << 20;
pub const STREAM_VALUES: usize = 100_000;
/// One message, and so all that one outcome attaches.
pub const MESSAGE_BYTES: usize = 64 << 20;
/// Longer durations are cut to this, so that no sum of times overflows.
pub const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);
/// How long a cancelled run that watches for cancellation may go on.
pub const CLEAN_UP: Duration = Duration::from_secs(2);

/// The broken rule, as a sentence.
pub type Check = Result<(), String>;

pub fn millis(duration: Duration) -> i64 {
    duration.min(LONGEST).as_nanos().div_ceil(1_000_000) as i64
}

/// Reads a duration as the configuration writes it, for a work's own settings.
///
/// ```
/// assert_eq!(workrole_plugin::parse_duration("2m 30s"), Ok(std::time::Duration::from_secs(150)));
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let shown = || excerpt(text);
    // The parser would read it as months.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("the M in {:?} may mean two things; write `m` for minutes, or `months`", shown()));
    }
    // The parser would read "1 30m" as 130 minutes.
    let words = Vec::from_iter(text.split_whitespace());
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let splits_a_number = words.windows(2).any(|pair| pair[0].ends_with(is_numeric) && pair[1].starts_with(is_numeric));
    let text = text.trim().to_lowercase().replace("milliseconds", "ms").replace("millisecond", "ms");
    match humantime::parse_duration(&text).ok().filter(|_| !splits_a_number) {
        Some(duration) if duration <= LONGEST => Ok(duration),
        Some(_) => Err(format!("{:?} is longer than the limit of 100 years", shown())),
        None => Err(format!(r#"{:?} is not a duration; write it like "500ms", "90s", "2h 30m" or "3 days""#, shown())),
    }
}

pub fn name(name: &str) -> Check {
    if (1..=NAME_BYTES).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c)) {
        return Ok(());
    }
    Err(format!(
        "{:?} is not a valid name; use 1 to {NAME_BYTES} bytes of letters, digits, `-`, `_`, `.` and `:`",
        excerpt(name)
    ))
}

pub fn key(key: &str) -> Check {
    if (1..=KEY_BYTES).contains(&key.len()) && !key.contains(char::is_control) {
        return Ok(());
    }
    Err(format!("{:?} is not a valid key; use 1 to {KEY_BYTES} bytes without control characters", excerpt(key)))
}

/// The name of a group or a batch, which is often an application's own id.
pub fn label(what: &str, label: &str) -> Check {
    if (1..=NAME_BYTES).contains(&label.len()) && !label.contains(char::is_control) {
        return Ok(());
    }
    Err(format!("{:?} is not a valid {what}; use 1 to {NAME_BYTES} bytes without control characters", excerpt(label)))
}

/// One more whom an instance notifies, beside so many `others`.
pub fn watcher(queue: &str, to: &str, others: usize) -> Check {
    if others >= WATCHERS {
        return Err(format!("an instance can notify at most {WATCHERS}; tell a list instead"));
    }
    name(queue).and(key(to))
}

pub fn meta(meta: &BTreeMap<String, String>) -> Check {
    let bytes: usize = meta.iter().map(|(name, value)| name.len() + value.len()).sum();
    if meta.len() > META_ENTRIES || bytes > META_BYTES {
        return Err(format!(
            "the meta has {} entries and {bytes} bytes, over the limit of {META_ENTRIES} and {META_BYTES}; move the \
             rest to the payload",
            meta.len()
        ));
    }
    for (name, value) in meta {
        if value.contains(char::is_control) {
            return Err(format!("the meta {:?} has a control character in its value; leave it out", excerpt(name)));
        }
        label("name in meta", name)?;
    }
    Ok(())
}

pub fn size(what: &str, bytes: usize) -> Check {
    if bytes <= VALUE_BYTES {
        return Ok(());
    }
    Err(format!("the {what} is {bytes} bytes, over the limit of 4 MiB; keep the data elsewhere and pass a reference"))
}

pub fn emitted(value: &str) -> Check {
    match value.len() {
        ..=EMITTED_BYTES => json("emitted value", value),
        bytes => Err(format!("the emitted value is {bytes} bytes, over the limit of 1 MiB; emit it in parts")),
    }
}

/// Checks the size and nesting of text that is known to be valid JSON.
pub fn json(what: &str, json: &str) -> Check {
    size(what, json.len())?;
    if json.len() <= 2 * NESTING {
        return Ok(());
    }
    let mut depth = 0;
    let mut quoted = false;
    let mut escaped = false;
    for byte in json.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth -= 1,
            _ => {}
        }
        if depth > NESTING {
            return Err(format!("the {what} is nested more than {NESTING} levels deep; flatten it"));
        }
    }
    Ok(())
}

/// An error's text as every store can keep it: bounded, and without NUL.
pub fn storable(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(ERROR_BYTES)];
    kept.replace('\0', "\\0") + if kept.len() < text.len() { "…" } else { "" }
}

/// Enough of a value to recognise it in a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The delay after the given failure, from 1: it doubles up to six hours, and a random fifth is added to spread a herd.
pub fn backoff(first: i64, failure: u32) -> i64 {
    backoff_with(&mut fastrand::Rng::new(), first, failure)
}

pub fn backoff_with(rng: &mut fastrand::Rng, first: i64, failure: u32) -> i64 {
    let delay = first.saturating_mul(1 << failure.saturating_sub(1).min(40)).min(first.max(6 * 3_600_000));
    // In steps, since retries at any time would each dirty another page of the store's indexes.
    delay + delay.max(0) / 5 * rng.i64(0..=7) / 7
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_herd_is_spread_over_a_fifth_in_a_few_steps() {
        let mut rng = fastrand::Rng::with_seed(1);
        let delays = std::collections::BTreeSet::from_iter((0..1000).map(|_| super::backoff_with(&mut rng, 10_000, 2)));
        assert_eq!((delays.len(), delays.first(), delays.last()), (8, Some(&20_000), Some(&24_000)));
    }
}

//! Messages as bytes, and what can be said of one that cannot be read.

use std::{collections::BTreeMap, fmt};

use serde::{
    Serialize,
    de::{self, DeserializeOwned, value::StrDeserializer},
};
use serde_json::{error::Category, value::RawValue};

use super::RunId;

/// Appends one message.
pub fn write(buffer: &mut Vec<u8>, message: &impl Serialize) {
    let start = buffer.len();
    buffer.extend([0; 4]);
    serde_json::to_writer(&mut *buffer, message).expect("messages hold only what JSON can");
    let length = u32::try_from(buffer.len() - start - 4).unwrap_or(u32::MAX);
    buffer[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*length) as usize)
}

/// How many of these bytes are whole messages.
pub fn whole(bytes: &[u8]) -> usize {
    let mut rest = bytes;
    while let Some((_, after)) = split(rest) {
        rest = after;
    }
    bytes.len() - rest.len()
}

/// The messages in `bytes`, less those of a kind that this release does not know.
pub fn read<T: DeserializeOwned>(mut bytes: &[u8]) -> impl Iterator<Item = Result<T, Unreadable>> {
    std::iter::from_fn(move || {
        while !bytes.is_empty() {
            let Some((message, rest)) = split(bytes) else {
                bytes = &[];
                return Some(Err(Unreadable::stray("bytes that are not a message of up to 64 MiB after its length")));
            };
            bytes = rest;
            if let Some(parsed) = parse(message) {
                return Some(parsed);
            }
        }
        None
    })
}

/// Gives nothing for a kind of message that this release does not know.
fn parse<T: DeserializeOwned>(message: &[u8]) -> Option<Result<T, Unreadable>> {
    let Ok(text) = str::from_utf8(message) else { return Some(Err(Unreadable::stray("a message that is not UTF-8"))) };
    match serde_json::from_str(text) {
        Ok(message) => Some(Ok(message)),
        Err(error) => diagnose::<T>(text, &error),
    }
}

/// What is known of a message that cannot be read. It shows as "a message that ...", and quotes no value.
#[derive(Debug)]
pub struct Unreadable {
    pub kind: Option<String>,
    /// The run that it is about.
    pub id: Option<RunId>,
    /// The request that it makes or answers.
    pub ask: Option<u64>,
    what: String,
}

impl Unreadable {
    fn stray(what: &str) -> Self {
        Self { kind: None, id: None, ask: None, what: what.into() }
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)
    }
}

fn diagnose<T: DeserializeOwned>(text: &str, error: &serde_json::Error) -> Option<Result<T, Unreadable>> {
    let fields = |text| serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok();
    let (kind, body) = match (serde_json::from_str::<String>(text), fields(text)) {
        (Ok(kind), _) => (kind, None),
        (_, Some(mut only)) if only.len() == 1 => only.pop_first().map(|(kind, body)| (kind, fields(body.get())))?,
        _ => return Some(Err(Unreadable::stray("a message that is not a JSON object with its kind as the one key"))),
    };
    if matches!(T::deserialize(StrDeserializer::new(&kind)), Err(KindProbe::UnknownKind)) {
        return None;
    }
    let number = |field: &str| body.as_ref()?.get(field)?.get().parse().ok();
    // Any other complaint about the data would quote it.
    let why = match error.to_string() {
        why if error.classify() != Category::Data || why.starts_with("missing field") => why,
        _ => super::bad_duration(text)
            .unwrap_or_else(|| format!("a value that does not fit at line {} column {}", error.line(), error.column())),
    };
    let what = format!("a message of the kind `{kind}` that cannot be read ({why})");
    Some(Err(Unreadable { id: number("id"), ask: number("ask"), kind: Some(kind), what }))
}

/// Why an enum cannot be made from a bare name. It tells which kinds there are, with no list to keep in step.
#[derive(Debug)]
enum KindProbe {
    UnknownKind,
    Other,
}

impl de::Error for KindProbe {
    fn custom<T>(_: T) -> Self {
        Self::Other
    }

    fn unknown_variant(_: &str, _: &[&str]) -> Self {
        Self::UnknownKind
    }
}

impl std::error::Error for KindProbe {}

impl fmt::Display for KindProbe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

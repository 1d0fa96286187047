//! Small helpers for messages.

use std::{borrow::Cow, time::Duration};

pub(crate) use workrole_plugin::__private::limits::parse_duration;

/// `; did you mean "x"?` with the nearest candidate, or `; the nearest is "x"` if it is too far off for a typo.
pub(crate) fn suggestion<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let scored = candidates.into_iter().map(|name| (strsim::damerau_levenshtein(wrong, name), name));
    match scored.min() {
        Some((edits, name)) if edits * 2 <= name.len() => format!("; did you mean {name:?}?"),
        Some((_, name)) => format!("; the nearest is {name:?}"),
        None => String::new(),
    }
}

/// Users' text with its control characters escaped, so that it cannot forge a line or steer a terminal.
pub(crate) fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// A duration in its two largest units.
pub(crate) fn duration(millis: i64) -> String {
    let exact = humantime::format_duration(Duration::from_millis(millis.max(0) as u64)).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// Text as editors and PowerShell save it: UTF-8, or whatever a byte-order mark announces.
pub(crate) fn decoded(bytes: impl std::io::Read) -> impl std::io::Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

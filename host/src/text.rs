//! Small helpers for messages.

use std::{borrow::Cow, time::Duration};

pub(crate) use workrole_plugin::__private::limits::parse_duration;

/// `; did you mean "x"?` with the nearest candidate, or `; the nearest is "x"` if it is too far off for a typo.
pub(crate) fn suggestion<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(wrong, candidates) {
        Some(name) if strsim::damerau_levenshtein(wrong, name) * 2 <= name.len() => format!("; did you mean {name:?}?"),
        Some(name) => format!("; the nearest is {name:?}"),
        None => String::new(),
    }
}

pub(crate) fn nearest<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates.into_iter().min_by_key(|name| (strsim::damerau_levenshtein(wrong, name), *name))
}

/// Users' text with its control characters escaped, so that it cannot forge a line or steer a terminal.
pub(crate) fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// Exact, and in days at most, since a month is no whole number of them.
pub(crate) fn duration(millis: i64) -> String {
    const DAY: i64 = 86_400_000;
    match (millis / DAY, millis % DAY) {
        (..=27, _) => humantime::format_duration(Duration::from_millis(millis.max(0) as u64)).to_string(),
        (days, 0) => format!("{days}days"),
        (days, rest) => format!("{days}days {}", duration(rest)),
    }
}

/// A time that has passed or is left, in its two largest units.
pub(crate) fn roughly(seconds: i64) -> String {
    let exact = humantime::format_duration(Duration::from_secs(seconds.max(0) as u64)).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// Text as editors and PowerShell save it: UTF-8, or whatever a byte-order mark announces.
pub(crate) fn decoded(bytes: impl std::io::Read) -> impl std::io::Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// JSON text, or a part of it, with what it spells as `\u00eb` written out.
pub(crate) fn unescaped(json: &str) -> String {
    let mut plain = String::new();
    let mut rest = json;
    while let Some(at) = rest.find('\\') {
        let (before, escape) = rest.split_at(at);
        plain += before;
        let length = match decode_escape(escape) {
            Some((c, length)) if !c.is_control() && !['"', '\\'].contains(&c) => {
                plain.push(c);
                length
            }
            _ => {
                let length = escape.ceil_char_boundary(2);
                plain += &escape[..length];
                length
            }
        };
        rest = &escape[length..];
    }
    plain + rest
}

/// The character of a `\u` escape, or of a surrogate pair, at the start of `text`, and the length of that.
fn decode_escape(text: &str) -> Option<(char, usize)> {
    if !text.starts_with(r"\u") {
        return None;
    }
    for length in [6, 12] {
        if let Ok(c) = serde_json::from_str(&format!("\"{}\"", text.get(..length)?)) {
            return Some((c, length));
        }
    }
    None
}

/// Without a terminal's colours.
pub(crate) fn colourless(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

/// An error on one line. Of a Python traceback that is the end, where its cause stands.
pub(crate) fn summary(error: &str) -> String {
    const MOST_BYTES: usize = 300;
    let error = colourless(error);
    let lines: Vec<_> = error.lines().filter(|line| !line.trim().is_empty()).collect();
    let last_frame = lines.iter().rposition(|line| line.starts_with("  File \""));
    let cause = last_frame.and_then(|frame| (frame..lines.len()).find(|at| !lines[*at].starts_with(' ')));
    let mut words = Vec::new();
    // How a program has ended stands before what it has printed.
    if cause.is_some() && lines[0].starts_with('`') {
        words.extend(lines[0].split_inclusive(": ").next());
    }
    words.extend(&lines[cause.unwrap_or(0)..]);
    let line = Vec::from_iter(words.into_iter().map(str::trim)).join(" ");
    let cut = line.floor_char_boundary(MOST_BYTES);
    format!("{}{}", &line[..cut], if cut < line.len() { "…" } else { "" })
}

pub(crate) fn kind(kind: crate::Kind) -> &'static str {
    match kind {
        crate::Kind::OneTime => "a one-time work",
        crate::Kind::Work => "a polled work",
        crate::Kind::Queue => "a queue work",
        crate::Kind::Workflow => "a workflow",
        _ => "a work of a later release",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_written_out_unless_json_needs_them() {
        let json = r#""Zo\u00EB \ud83d\ude00 \\u00eb \u0022 \u001b \ud83d \n\é" \u00"#;
        assert_eq!(unescaped(json), r#""Zoë 😀 \\u00eb \u0022 \u001b \ud83d \n\é" \u00"#);
    }

    #[test]
    fn a_summary_has_the_cause_of_a_traceback() {
        let traceback = "Traceback (most recent call last):\n  File \x1b[35m\"a.py\"\x1b[0m, line 1\n    f()\n\x1b[1mKeyError\x1b[0m: 'a'\n";
        assert_eq!(summary(traceback), "KeyError: 'a'");
        assert_eq!(summary(&format!("`py` exited with code 1: {traceback}")), "`py` exited with code 1: KeyError: 'a'");
        assert_eq!(summary("no disk\r\n    at main.js:1\n"), "no disk at main.js:1");
    }
}

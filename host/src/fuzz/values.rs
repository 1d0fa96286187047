//! What people write in the configuration and in options, and what is shown of it.

use std::path::Path;

use serde_json::Value;
use workrole_plugin::__private::limits;

use crate::{Config, model::Rate, schedule::Schedule, store::Key, text};

/// Whatever follows a password and a key in the file, neither an error nor the `Debug` form shows them.
pub(super) fn config(rest: &str) {
    const PASSWORD: &str = "\u{1F511}";
    let key = "5a".repeat(32);
    let file = format!("store = 'postgres://user:{PASSWORD}@db/jobs'\nencryption_keys = ['{key}']\n{rest}");
    // An example has one line.
    let shown = match Config::parse(&file.replace('|', "\n")) {
        Ok(config) => format!("{config:?}"),
        Err(error) => error.to_string(),
    };
    // A backslash could spell either.
    let may_quote = |secret: &str| rest.contains(secret) || rest.contains('\\');
    for secret in [PASSWORD, &key] {
        assert!(may_quote(secret) || !shown.contains(secret), "{shown}");
    }
}

/// A duration is within the limit, and is shown as text that gives it again. A refusal has one line.
pub(super) fn duration(written: &str) {
    match text::parse_duration(written) {
        Ok(duration) => {
            assert!(duration <= limits::LONGEST);
            let millis = limits::millis(duration);
            assert_eq!(text::parse_duration(&text::duration(millis)).map(limits::millis), Ok(millis));
        }
        Err(rule) => assert!(!rule.contains(char::is_control), "{rule}"),
    }
}

/// A size is at least a megabyte, and is the same in capitals and with spaces around it.
pub(super) fn size(written: &str) {
    let bytes = |written: &str| {
        let file = format!("plugin.shop.max_memory = {}", toml::Value::from(written));
        Config::parse(&file).ok()?.recycling(Path::new("libshop.so")).max_memory
    };
    let read = bytes(written);
    assert!(read.is_none_or(|bytes| bytes >= 1_000_000));
    assert_eq!(bytes(&format!(" {} ", written.to_ascii_uppercase())), read);
}

/// A key is just 64 hexadecimal digits, whose case does not change its id. A refusal quotes none of them.
pub(super) fn key(written: &str) {
    let digits = written.trim();
    let is_key = digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    match Key::parse("", written) {
        Ok(key) => assert!(is_key && Key::parse("", &digits.to_ascii_uppercase()) == Ok(key)),
        Err(rule) => assert!(!is_key && Key::parse("", "") == Err(rule)),
    }
}

/// Writing out the escapes of JSON keeps its value. Any text can be made into one line, and into a short summary.
pub(super) fn shown_text(written: &str) {
    let plain = text::unescaped(written);
    if let Ok(value) = serde_json::from_str::<Value>(written) {
        assert_eq!(serde_json::from_str::<Value>(&plain).ok(), Some(value));
    }
    assert!(!text::one_line(written).contains(char::is_control));
    let summary = text::summary(&written.replace('|', "\n"));
    assert!(!summary.contains('\n') && summary.chars().count() <= 301, "{summary}");
}

/// Ticks only go forward, also through the hours in which clocks change.
pub(super) fn schedule(text: &str) {
    let (text, zone) = text.split_once('|').map_or((text, None), |(text, zone)| (text, Some(zone)));
    _ = Schedule::accept(text, zone);
    let Ok(schedule) = Schedule::parse(text, zone) else { return };
    for start in ["2027-03-14T06:59:58Z", "2027-10-31T00:30:00Z"] {
        let start: jiff::Timestamp = start.parse().unwrap();
        schedule.doubts(start);
        let mut now = start.as_millisecond();
        for _ in 0..3 {
            let Some(tick) = schedule.next(start.as_millisecond(), now) else { break };
            assert!(tick > now, "{tick} is not after {now}");
            now = tick;
        }
    }
}

/// A rate is shown as text.
pub(super) fn rate(text: &str) {
    if let Ok(rate) = Rate::parse(text) {
        assert_eq!(Rate::parse(&rate.to_string()), Ok(rate));
    }
}

/// The input is wrapped until it is just within the limit of nesting, and then once more.
pub(super) fn json(text: &str) {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    let Ok(value) = serde_json::from_str::<Value>(text) else { return };
    _ = limits::json("input", text);
    // Written anew, because a field that comes twice hides its first value from `depth`.
    let wrapped = |levels: usize| format!("{}{value}{}", "[".repeat(levels), "]".repeat(levels));
    let room = (limits::NESTING + 1).saturating_sub(depth(&value));
    assert!(limits::json("input", &wrapped(room)).is_err());
    assert!(room == 0 || limits::json("input", &wrapped(room - 1)).is_ok());
}

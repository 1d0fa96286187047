//! What must hold for any input to the parsers that this project wrote. `scripts/fuzz` searches for an input that breaks
//! it, and the test below tries the examples and small changes to them.

use serde_json::Value;
use workrole_plugin::__private::{
    limits,
    protocol::{self, Request, ToHost, ToPlugin},
};

use crate::{model::Rate, schedule::Schedule};

/// Panics if the parser of this name is wrong about the input.
pub fn check(parser: &str, input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match parser {
        "frames" => frames(input),
        #[cfg(feature = "postgres")]
        "url" => crate::store::check_url(&text),
        "schedule" => schedule(&text),
        "rate" => rate(&text),
        "json" => json(&text),
        _ => panic!("{parser} is not a parser"),
    }
}

/// The input is read as a stream, and as the body of one frame, since a search would seldom get a length right.
fn frames(input: &[u8]) {
    let framed = [&(input.len() as u32).to_le_bytes(), input].concat();
    assert_eq!(protocol::whole(&framed), framed.len());
    assert_eq!(protocol::whole(&framed[..framed.len() - 1]), 0);
    for bytes in [input, &framed] {
        relay::<ToPlugin>(bytes);
        for message in relay::<ToHost>(bytes) {
            if let ToHost::Ask { request, .. } = message {
                _ = serde_json::from_str::<Request>(&serde_json::to_string(&request).unwrap());
            }
        }
    }
}

/// What was read can be written and read again.
fn relay<T: serde::Serialize + serde::de::DeserializeOwned>(bytes: &[u8]) -> Vec<T> {
    let (messages, mut written) = (Vec::from_iter(protocol::read::<T>(bytes).flatten()), Vec::new());
    messages.iter().for_each(|message| protocol::write(&mut written, message));
    assert_eq!(protocol::read::<T>(&written).map(Result::unwrap).count(), messages.len());
    messages
}

/// Ticks only go forward, also through the hours in which clocks change.
fn schedule(text: &str) {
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
fn rate(text: &str) {
    if let Ok(rate) = Rate::parse(text) {
        assert_eq!(Rate::parse(&rate.to_string()), Ok(rate));
    }
}

/// The input is wrapped until it is just within the limit of nesting, and then once more.
fn json(text: &str) {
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

#[cfg(test)]
mod tests {
    #[test]
    fn holds_for_the_examples_and_changes_to_them() {
        let mut dice = fastrand::Rng::with_seed(1);
        let examples = include_str!("fuzz.txt").lines().map(|line| line.split_once(' ').unwrap());
        for (parser, example) in examples.filter(|(parser, _)| cfg!(feature = "postgres") || *parser != "url") {
            super::check(parser, example.as_bytes());
            for _ in 0..30 {
                let (mut input, length) = (example.as_bytes().to_vec(), example.len());
                input[dice.usize(..length)] = input[dice.usize(..length)];
                super::check(parser, &input);
            }
        }
    }
}

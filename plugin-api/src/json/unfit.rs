//! Says where and why JSON does not fit a type, without the values and the keys of maps that serde quotes. The reason
//! goes to logs, and a payload may be private.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use serde_path_to_error::{Path, Segment};

/// The place and the reason. `path` leads to the part of `json` that `reason` is about.
pub(crate) fn without_data<T: DeserializeOwned>(json: &str, path: &Path, reason: &str) -> (String, String) {
    let Ok(whole) = serde_json::from_str::<Value>(json) else {
        return ("*".into(), "a number or a nesting is out of range".into());
    };
    let steps = Vec::from_iter(path);
    let mut place = String::new();
    let mut keys = Vec::new();
    for (depth, step) in steps.iter().enumerate() {
        let is_unknown_field = depth + 1 == steps.len() && reason.starts_with("unknown field `");
        match step {
            Segment::Seq { index } => place += &format!("[{index}]"),
            Segment::Enum { variant } => place += &format!(".{variant}"),
            Segment::Map { key } if !is_unknown_field && is_struct::<T>(&whole, &steps[..depth]) => {
                place += &format!(".{key}");
            }
            Segment::Map { key } => {
                keys.push(key);
                place += ".*";
            }
            Segment::Unknown => place += ".*",
        }
    }
    let reason = serdes_own(reason).as_deref().map(without_types).unwrap_or_else(|| {
        // A type's own message may quote anything that it was given.
        let mut reason = reason.to_owned();
        match steps.iter().try_fold(&whole, |value, step| enter(value, step)) {
            Some(Value::Object(fields)) if is_struct::<T>(&whole, &steps) => {
                for value in fields.values() {
                    hide(value, &mut reason);
                }
            }
            part => hide(part.unwrap_or(&whole), &mut reason),
        }
        for key in keys {
            hide_text(key, &mut reason);
        }
        reason
    });
    (place.trim_start_matches('.').into(), reason)
}

fn serdes_own(reason: &str) -> Option<String> {
    let starts_with = |starts: &[&str]| starts.iter().any(|start| reason.starts_with(start));
    if starts_with(&["invalid type: ", "invalid value: ", "unknown variant `", "unknown field `"]) {
        let (found, expected) = reason.rsplit_once(", expected ").unwrap_or((reason, "none"));
        return Some(format!("{}, expected {expected}", found.split(['"', '`']).next().unwrap_or_default().trim_end()));
    }
    starts_with(&["missing field `", "duplicate field `", "invalid length "]).then(|| reason.into())
}

/// One of serde's complaints, without the names of Rust's types. Whoever has sent the value need not know Rust.
pub fn without_types(complaint: &str) -> String {
    let Some((found, expected)) = complaint.rsplit_once("expected ") else { return complaint.into() };
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | ':');
    let words = [
        ("i32", "a whole number from -2147483648 to 2147483647"),
        ("u32", "a whole number from 0 to 4294967295"),
        ("a nonzero u32", "a whole number from 1 to 4294967295"),
        ("i64", "a whole number"),
        ("u64", "a whole number from 0"),
        ("usize", "a whole number from 0"),
        ("u16", "a whole number from 0 to 65535"),
        ("u8", "a whole number from 0 to 255"),
        ("f64", "a number"),
        ("f32", "a number"),
        ("a sequence", "an array"),
        ("a map", "an object"),
        ("unit", "null"),
        // These stand before a type's name.
        ("struct variant ", "an object"),
        ("struct ", "an object"),
        ("tuple struct ", "an array"),
        ("internally tagged enum ", "an object"),
        ("enum ", "the name of a choice"),
    ];
    let plain = words.iter().find_map(|(theirs, ours)| {
        let rest = expected.strip_prefix(theirs)?;
        Some(format!("{ours}{}", if theirs.ends_with(' ') { rest.trim_start_matches(is_in_name) } else { rest }))
    });
    format!("{}expected {}", found.replace("unknown variant", "unknown value"), plain.as_deref().unwrap_or(expected))
}

fn enter<'a>(value: &'a Value, step: &Segment) -> Option<&'a Value> {
    match step {
        Segment::Seq { index } => value.get(index),
        Segment::Map { key } | Segment::Enum { variant: key } => value.get(key),
        Segment::Unknown => None,
    }
}

/// Whether the keys at that place are the program's own words. A path does not tell a struct from a map, but serde says
/// which it had expected when it finds something else there.
fn is_struct<T: DeserializeOwned>(whole: &Value, steps: &[&Segment]) -> bool {
    let Some(probe) = with_true_at(whole, steps) else { return false };
    serde_path_to_error::deserialize::<_, T>(probe).is_err_and(|error| {
        error.path().iter().count() == steps.len() && error.inner().to_string().contains(", expected struct ")
    })
}

/// Only what leads to the place, so that no other fault is met first.
fn with_true_at(value: &Value, steps: &[&Segment]) -> Option<Value> {
    let [step, rest @ ..] = steps else { return Some(true.into()) };
    let inner = with_true_at(enter(value, step)?, rest)?;
    match step {
        Segment::Seq { index } => Some(value.as_array()?[..*index].iter().cloned().chain([inner]).collect()),
        Segment::Map { key } | Segment::Enum { variant: key } => Some(json!({ key: inner })),
        Segment::Unknown => None,
    }
}

fn hide(value: &Value, reason: &mut String) {
    match value {
        Value::String(text) => hide_text(text, reason),
        Value::Number(number) => blank(&number.to_string(), reason),
        Value::Array(values) => {
            for value in values {
                hide(value, reason);
            }
        }
        Value::Object(fields) => {
            for (key, value) in fields {
                hide_text(key, reason);
                hide(value, reason);
            }
        }
        Value::Bool(_) | Value::Null => {}
    }
}

fn hide_text(text: &str, reason: &mut String) {
    blank(&text.escape_debug().to_string(), reason);
    blank(text, reason);
}

/// Only where it stands by itself, so that a short value does not garble every word.
fn blank(text: &str, reason: &mut String) {
    let is_apart = |at: &usize| {
        !reason[..*at].ends_with(char::is_alphanumeric) && !reason[at + text.len()..].starts_with(char::is_alphanumeric)
    };
    if !text.trim().is_empty() {
        let places: Vec<_> = reason.match_indices(text).map(|(at, _)| at).filter(is_apart).collect();
        for at in places.into_iter().rev() {
            reason.replace_range(at..at + text.len(), "…");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde::Deserialize;

    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    struct Order {
        count: Option<u8>,
        size: Option<Size>,
        cards: Option<Vec<Card>>,
        people: Option<HashMap<String, Person>>,
        by_number: Option<HashMap<u64, Vec<Person>>>,
        by_card: Option<HashMap<Card, u8>>,
    }

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code)]
    struct Person {
        age: u8,
    }

    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    enum Size {
        Small,
        Custom { width: u8 },
    }

    #[derive(Debug, Deserialize, PartialEq, Eq, Hash)]
    #[serde(try_from = "String")]
    struct Card;

    impl TryFrom<String> for Card {
        type Error = String;

        fn try_from(text: String) -> Result<Self, String> {
            Err(format!("{text:?} is no card"))
        }
    }

    #[test]
    fn a_complaint_loses_the_names_of_types() {
        assert_eq!(
            super::without_types("invalid type: null, expected struct Decision"),
            "invalid type: null, expected an object"
        );
        assert_eq!(
            super::without_types("invalid type: map, expected f64 at `a`"),
            "invalid type: map, expected a number at `a`"
        );
    }

    #[test]
    fn names_the_field_and_the_types_and_never_the_value() {
        for (json, said) in [
            (
                r#"{"count": "secret, expected x"}"#,
                "`count`: invalid type: string, expected a whole number from 0 to 255",
            ),
            (r#"{"count": 4111}"#, "`count`: invalid value: integer, expected a whole number from 0 to 255"),
            (r#"{"count": 41.11}"#, "`count`: invalid type: floating point, expected a whole number from 0 to 255"),
            (r#"{"size": "secret"}"#, "`size`: unknown value, expected `Small` or `Custom`"),
            (
                r#"{"size": {"Custom": {"width": "secret"}}}"#,
                "`size.Custom.width`: invalid type: string, expected a whole number from 0 to 255",
            ),
            (
                r#"{"people": {"secret": {"age": "x"}}}"#,
                "`people.*.age`: invalid type: string, expected a whole number from 0 to 255",
            ),
            (r#"{"people": {"secret": {"private": 1}}}"#, "`people.*.*`: unknown field, expected `age`"),
            (
                r#"{"by_number": {"4111": [{"age": 1}, {"age": -1}]}}"#,
                "`by_number.*[1].age`: invalid value: integer, expected a whole number from 0 to 255",
            ),
            (r#"{"people": {"secret": 7}}"#, "`people.*`: invalid type: integer, expected an object"),
            (r#"{"by_card": {"4111": 1}}"#, "`by_card.*`: \"…\" is no card"),
            (r#"{"cards": ["4111\n1111"]}"#, "`cards[0]`: \"…\" is no card"),
        ] {
            let error = crate::json::decode::<Order>("payload", serde_json::from_str(json).unwrap()).unwrap_err();
            assert_eq!(error.to_string(), format!("cannot read the payload at {said}"));
        }
    }
}

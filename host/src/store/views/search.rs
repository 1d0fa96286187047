//! Searches as regular expressions, in the syntax that PostgreSQL and the `regex` crate share.

use std::collections::BTreeSet;

use crate::text;

/// With the colour codes that are left out wherever an error is shown.
const SPACE: &str = "(?:[ \t\r\n]|\x1b\\[[0-9;]*m)*";

/// The text, also where JSON has its characters escaped. `None` if that is no different.
pub(super) fn exact(text: &str) -> Option<String> {
    (!text.is_ascii()).then(|| text.chars().map(|c| any_of([c], |c| !c.is_ascii())).collect())
}

/// The text in any letter case, with any spacing, and however JSON has it escaped.
pub(super) fn forgiving(text: &str) -> String {
    let mut parts = Vec::new();
    for c in text::unescaped(text.trim()).chars() {
        let gap = (c.is_whitespace() || "{}[],:".contains(c)).then(|| SPACE.to_owned());
        let cases = [c.to_lowercase().to_string(), c.to_uppercase().to_string()];
        let cases = cases.iter().filter_map(|case| case.parse().ok()).chain([c]);
        let own = match c {
            '"' | '/' | '\\' => format!(r"\\?{}", any_of([c], |_| true)),
            c if c.is_ascii_whitespace() => String::new(),
            c if c.is_whitespace() => any_of([c], |_| true) + "?",
            _ => any_of(cases, |c| !c.is_ascii_alphanumeric()),
        };
        parts.extend([gap.clone(), Some(own).filter(|own| !own.is_empty()), gap].into_iter().flatten());
    }
    parts.dedup_by(|a, b| a == SPACE && b == SPACE);
    parts.concat()
}

fn any_of(chars: impl IntoIterator<Item = char>, may_be_escaped: fn(char) -> bool) -> String {
    let digit = |digit: char| format!("[{digit}{}]", digit.to_ascii_uppercase());
    let unit = |unit: &mut u16| format!(r"\\u{}", format!("{unit:04x}").chars().map(digit).collect::<String>());
    let escaped = |c: char| may_be_escaped(c).then(|| c.encode_utf16(&mut [0; 2]).iter_mut().map(unit).collect());
    let spellings = chars.into_iter().flat_map(|c| [Some(regex::escape(&c.to_string())), escaped(c)]).flatten();
    format!("(?:{})", Vec::from_iter(BTreeSet::from_iter(spellings)).join("|"))
}

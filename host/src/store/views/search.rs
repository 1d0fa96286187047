//! Searches as regular expressions, in the syntax that PostgreSQL and the `regex` crate share.

use std::collections::{BTreeSet, HashMap};

use caseless::Caseless;
use once_cell::sync::Lazy;
use unicode_normalization::UnicodeNormalization;

use crate::text;

/// A colour code, which is left out wherever an error or a log is shown.
const COLOUR: &str = "\x1b\\[[0-9;]*m";
/// A space of any kind, as it is or as JSON escapes it.
const SPACE: &str = concat!(
    "[\t-\r \u{85}\u{a0}\u{1680}\u{2000}-\u{200a}\u{2028}\u{2029}\u{202f}\u{205f}\u{3000}]",
    r"|\\[nrt]|\\u(?:00[aA]0|1680|200[0-9aA]|202[89fF]|205[fF]|3000)"
);

/// The letters that have a case, by what they fold to: "σ" gives Σ, σ and ς, and "ss" gives ß and ẞ.
static CASES: Lazy<HashMap<String, Vec<char>>> = Lazy::new(|| {
    let has_case = |c: &char| c.to_lowercase().ne([*c]) || c.to_uppercase().ne([*c]);
    let mut cases = HashMap::<_, Vec<_>>::new();
    // Only the first two planes have such letters.
    for c in ('\0'..='\u{1ffff}').filter(has_case) {
        cases.entry(folded(&c.to_string())).or_default().push(c);
    }
    cases
});

/// The same for all texts that differ only in letter case and in how their accents are composed.
fn folded(text: &str) -> String {
    text.nfd().default_case_fold().nfc().collect()
}

/// What is left of a name, or of a search for one, when they are compared outside the database.
pub(super) fn comparable(text: &str) -> String {
    folded(text).split_whitespace().collect()
}

/// The text, also where JSON has its characters escaped. `None` if that is no different.
pub(super) fn exact(text: &str) -> Option<String> {
    if text.is_ascii() { None } else { Some(text.chars().map(literal).collect()) }
}

/// What may stand before a character, though the search does not have it. Each allows what those before it do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    None,
    Colours,
    Spaces,
}

impl Gap {
    fn around(c: char) -> Self {
        match c {
            '{' | '}' | '[' | ']' | ',' | ':' => Self::Spaces,
            c if c.is_whitespace() => Self::Spaces,
            c if c.is_ascii_punctuation() => Self::Colours,
            _ => Self::None,
        }
    }

    fn pattern(self) -> String {
        match self {
            Self::None => String::new(),
            Self::Colours => format!("(?:{COLOUR})*"),
            Self::Spaces => format!("(?:{SPACE}|{COLOUR})*"),
        }
    }
}

/// The text in any letter case, composed or not, with any spacing, and however JSON has it escaped.
pub(crate) fn forgiving(text: &str) -> String {
    let text = text::unescaped(text.trim());
    // Lists show an error as `text::summary` has it: cut short, and without the traceback between a program and its
    // cause.
    let text = text.strip_suffix('…').filter(|rest| !rest.trim().is_empty()).unwrap_or(&text);
    match text.split_once(": ").filter(|(program, _)| program.starts_with('`')) {
        Some((program, cause)) => format!("{}:(?:.|\n)*{}", phrase(program), phrase(cause)),
        None => phrase(text),
    }
}

/// Like `forgiving`, for all of a key.
pub(crate) fn whole(text: &str) -> String {
    format!("^{}$", phrase(text.trim()))
}

fn phrase(text: &str) -> String {
    let composed = Vec::from_iter(text.nfc());
    let mut pattern = String::new();
    let mut gap = Gap::None;
    let mut rest = &composed[..];
    while let [c, after @ ..] = rest {
        rest = after;
        gap = gap.max(Gap::around(*c));
        if c.is_whitespace() {
            continue;
        }
        if !pattern.is_empty() {
            pattern += &gap.pattern();
        }
        gap = Gap::around(*c);
        // Two letters may be written as one, as "ss" is as "ß".
        let pair = after.first().filter(|next| next.is_alphabetic());
        match pair.and_then(|next| Some((next, CASES.get(&folded(&format!("{c}{next}")))?))) {
            Some((next, joined)) => {
                pattern += &any_of(joined.iter().copied().map(literal).chain([letter(*c) + &letter(*next)]));
                rest = &after[1..];
            }
            None => pattern += &letter(*c),
        }
    }
    // Normalising replaces a few characters for good, and a text must find itself.
    if text.chars().eq(composed) { pattern } else { any_of([pattern, text.chars().map(literal).collect()]) }
}

fn letter(c: char) -> String {
    if matches!(c, '"' | '/' | '\\') {
        return format!(r"\\?{}", literal_or_escape(c));
    }
    if c.is_ascii_punctuation() {
        return literal_or_escape(c);
    }
    let plain = folded(&c.to_string());
    let mut spellings = Vec::new();
    for case in CASES.get(&plain).into_iter().flatten().copied().chain([c]) {
        spellings.push(literal(case));
        spellings.push(std::iter::once(case).nfd().map(literal).collect());
    }
    if plain.chars().count() > 1 && plain.is_ascii() {
        spellings.push(plain.chars().map(letter).collect());
    }
    any_of(spellings)
}

fn literal(c: char) -> String {
    if c.is_ascii() { regex::escape(&c.to_string()) } else { literal_or_escape(c) }
}

fn literal_or_escape(c: char) -> String {
    let digit = |digit: char| match digit {
        'a'..='f' => format!("[{digit}{}]", digit.to_ascii_uppercase()),
        _ => digit.to_string(),
    };
    let unit = |unit: &mut u16| format!(r"\\u{}", format!("{unit:04x}").chars().map(digit).collect::<String>());
    any_of([regex::escape(&c.to_string()), c.encode_utf16(&mut [0; 2]).iter_mut().map(unit).collect()])
}

fn any_of(patterns: impl IntoIterator<Item = String>) -> String {
    format!("(?:{})", Vec::from_iter(BTreeSet::from_iter(patterns)).join("|"))
}

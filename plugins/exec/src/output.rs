//! Makes a job's result of what its program printed.

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use workrole_plugin::{__private::limits::VALUE_BYTES, prelude::*};

use crate::program::{Printed, Program};

#[derive(Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Output {
    #[default]
    Text,
    Json,
    None,
}

impl TryFrom<String> for Output {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        match word.to_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            "none" => Ok(Self::None),
            _ => Err(format!(r#"{word:?} is not one of "text", "json", "none""#)),
        }
    }
}

impl Output {
    pub fn result(&self, program: &Program, printed: &Printed) -> Result<Box<RawValue>> {
        let text = String::from_utf8_lossy(&printed.start);
        let is_whole = printed.bytes == printed.start.len() as u64;
        match self {
            Self::None => Ok(Box::default()),
            Self::Text => match to_raw_value(&text)? {
                whole if is_whole && whole.get().len() <= VALUE_BYTES => Ok(whole),
                _ => cut(program, &text, printed.bytes),
            },
            Self::Json if !is_whole => Err(Error::permanent(format!(
                "{program} printed more than 4 MiB, the limit of a result; write the data to a file and print its path"
            ))),
            Self::Json => serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
                Error::permanent(format!(
                    "the output of {program} is not JSON ({error}); print one JSON value, or remove `output = \"json\"`"
                ))
            }),
        }
    }
}

/// As much of the text as fits a result once it is escaped, and a line that says so.
fn cut(program: &Program, text: &str, bytes: u64) -> Result<Box<RawValue>> {
    tracing::warn!("{program} printed {bytes} bytes, so its result is cut; to keep none, set `output = \"none\"`");
    let note = format!("\n[cut: the program printed {bytes} bytes, and a result holds 4 MiB]");
    let mut size = to_raw_value(&note)?.get().len();
    let overflows = |byte: u8| {
        size += match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
            ..b' ' => 6,
            _ => 1,
        };
        size > VALUE_BYTES
    };
    let end = text.floor_char_boundary(text.bytes().position(overflows).unwrap_or(text.len()));
    Ok(to_raw_value(&[&text[..end], &note].concat())?)
}

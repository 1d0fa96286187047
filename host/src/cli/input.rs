//! Payloads, from an argument or from JSON Lines.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use workrole_plugin::__private::limits;

use crate::{Error, Json, NewJob, Result, text};

// A file is held in memory and stored in one transaction, during which SQLite lets no host write.
const MOST_LINES: usize = 2_000_000;
const MOST_BYTES: usize = 512 << 20;
/// The largest payload, and CR LF.
const LINE_BYTES: usize = limits::VALUE_BYTES + 2;

#[derive(clap::Args)]
pub(super) struct Payloads {
    /// The queue
    pub queue: String,
    /// The payload [default: null]
    #[arg(allow_negative_numbers = true)]
    json: Option<String>,
    /// Take a payload from each line of a file, or of stdin with `-`
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    file: Option<PathBuf>,
    /// Whose job it is, such as a tenant; groups take turns
    #[arg(long, value_name = "NAME", allow_negative_numbers = true)]
    pub group: Option<String>,
    /// A string beside the payload, which follow-ups inherit; repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = entry)]
    pub meta: Vec<(String, String)>,
}

pub(super) fn entry(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("it has no `=`; write it like tenant=acme")
}

pub(super) struct Payload {
    /// Its line, if it came from a file.
    pub line: Option<usize>,
    pub json: Json,
}

impl Payloads {
    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn job(&self, payload: &Payload) -> NewJob {
        let mut job = NewJob::new(&self.queue, &payload.json);
        if let Some(group) = &self.group {
            job = job.group(group);
        }
        for (name, value) in &self.meta {
            job = job.meta(name, value);
        }
        job
    }

    /// Reads and checks them all, before anything is stored.
    pub fn read(&self) -> Result<Vec<Payload>> {
        limits::name(&self.queue).map_err(Error::invalid)?;
        match &self.file {
            Some(path) => file(path),
            None => Ok(vec![Payload { line: None, json: argument(self.json.as_deref())? }]),
        }
    }
}

/// The process's arguments. The parser takes `-1e-9` for options, since its numbers have no sign in their exponent;
/// a space before such a word makes it a value, and means nothing to JSON.
pub(super) fn words() -> Vec<OsString> {
    shield_numbers(std::env::args_os())
}

fn shield_numbers(given: impl Iterator<Item = OsString>) -> Vec<OsString> {
    /// A space would change their values.
    const TAKE_TEXT: [&str; 5] = ["--key", "--as", "--search", "--group", "--batch"];
    let is_misread = |word: &str| word.starts_with('-') && word[1..].contains(['-', '+']) && Json::parse(word).is_ok();
    let mut words: Vec<OsString> = Vec::new();
    for word in given {
        let is_text = words.last().is_some_and(|option| TAKE_TEXT.iter().any(|it| option == *it));
        match word.to_str() {
            Some(number) if !is_text && is_misread(number) => words.push(format!(" {number}").into()),
            _ => words.push(word),
        }
    }
    words
}

pub(super) fn argument(json: Option<&str>) -> Result<Json> {
    let hint = |error| Error::invalid(format!("{error}; a string needs quotes that the shell keeps, as in '\"text\"'"));
    match json {
        Some(json) => Json::parse(json).map_err(hint),
        None => Ok(Json::default()),
    }
}

/// It draws only on a terminal, and leaves nothing behind.
pub(super) fn progress(length: Option<u64>, template: &str) -> ProgressBar {
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new).with_finish(ProgressFinish::AndClear);
    bar.with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()))
}

fn file(path: &Path) -> Result<Vec<Payload>> {
    if path == "-" {
        // No bar, which would draw over what someone types.
        return lines(io::stdin().lock()).map_err(|fault| Error::invalid(format!("stdin: {fault}")));
    }
    let name = path.display();
    let file = File::open(path).map_err(|error| Error::invalid(format!("cannot read {name}: {error}")))?;
    let bar = progress(file.metadata().ok().map(|file| file.len()), "Reading {wide_bar} {bytes}/{total_bytes}");
    lines(bar.wrap_read(file)).map_err(|fault| Error::invalid(format!("{name}: {fault}")))
}

fn lines(bytes: impl Read) -> Result<Vec<Payload>, String> {
    let mut reader = BufReader::with_capacity(64 << 10, text::decoded(bytes));
    let mut payloads = Vec::new();
    let mut line = Vec::new();
    let mut total = 0;
    for number in 1.. {
        line.clear();
        let read = reader.by_ref().take(LINE_BYTES as u64 + 1).read_until(b'\n', &mut line);
        total += read.map_err(|error| format!("cannot read line {number}: {error}"))?;
        if line.is_empty() {
            break;
        }
        if number > MOST_LINES || total > MOST_BYTES {
            return Err(format!("line {number} is past the limit of 2,000,000 lines or 512 MiB; split the input"));
        }
        let json = parse(&line).map_err(|fault| format!("line {number}: {fault}; nothing was stored"))?;
        if let Some(json) = json {
            payloads.push(Payload { line: Some(number), json });
        }
    }
    Ok(payloads)
}

fn parse(line: &[u8]) -> Result<Option<Json>, String> {
    if line.len() > LINE_BYTES {
        return Err("it is over the limit of 4 MiB; give each JSON value a line, and keep large data elsewhere".into());
    }
    let text = str::from_utf8(line).map_err(|_| "it is not UTF-8; save the file as UTF-8")?.trim_end();
    // Files that were joined keep their marks.
    let text = text.trim_start_matches('\u{feff}');
    if text.is_empty() {
        return Ok(None);
    }
    limits::json("payload", text)?;
    let fix = match text {
        _ if text.contains('\0') => "it looks like UTF-16 without a byte-order mark, so save the file as UTF-8",
        _ if text.contains('\r') => "end lines with LF or CR LF, not CR alone",
        "[" => "give one value a line, with no array around them",
        _ => "give one value a line",
    };
    // The parser sees one line at a time, so its own line number would mislead.
    let fault = |error: Error| format!("{}; {fix}", error.to_string().replace(" at line 1 column", " at column"));
    Json::parse(text).map(Some).map_err(fault)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(bytes: impl Read) -> String {
        lines(bytes).err().expect("the input is bad")
    }

    #[test]
    fn a_key_that_looks_like_a_number_gets_no_space() {
        let words = ["--key", "-1e-9", "--as", "-2e-9", "-3e-9"].into_iter().map(OsString::from);
        assert_eq!(shield_numbers(words), ["--key", "-1e-9", "--as", "-2e-9", " -3e-9"]);
    }

    #[test]
    fn endless_input_is_refused() {
        assert!(fault(io::repeat(b'1')).starts_with("line 1: it is over the limit of 4 MiB"));
        assert!(fault(io::repeat(b'\n')).starts_with("line 2000001 is past the limit"));
    }

    #[test]
    fn marks_inside_a_file_are_passed_over_and_a_missing_one_is_named() {
        assert_eq!(lines("\u{feff}1\n\u{feff}2\n".as_bytes()).unwrap().len(), 2);
        assert!(fault(&b"1\0\r\0\n\0"[..]).contains("UTF-16"));
    }

    #[test]
    fn the_largest_payload_fits_and_one_byte_more_does_not() {
        let line = |bytes: usize| format!("\"{}\"\r\n", "x".repeat(bytes - 2));
        assert_eq!(lines(line(limits::VALUE_BYTES).as_bytes()).unwrap().len(), 1);
        assert!(fault(line(limits::VALUE_BYTES + 1).as_bytes()).contains("limit of 4 MiB"));
    }
}

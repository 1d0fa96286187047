//! Results on stdout: sentences, tables and JSON.

use std::{
    fmt::Display,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
};

use serde::Serialize;
use tempfile::SpooledTempFile;
use unicode_width::UnicodeWidthStr;

use crate::{Error, Json, Result, Time, text};

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print<T: Serialize>(self, value: &T, for_people: impl FnOnce(&T) -> String) -> Result<()> {
        if self.json { print_json(value) } else { print(&for_people(value)) }
    }
}

pub(super) fn print_json(value: &impl Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value).map_err(Error::failed)? + "\n"))
}

/// Says whether anyone still reads. A reader that has had enough, such as `head`, is no error.
pub(super) fn print_if_read(text: &str) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::failed(format!("cannot write to stdout: {error}"))),
    }
}

pub(super) fn print(text: &str) -> Result<()> {
    print_if_read(text).map(drop)
}

pub(super) fn say(sentence: impl Display) -> Result<()> {
    print(&line(sentence))
}

pub(super) fn line(sentence: impl Display) -> String {
    format!("{}\n", text::one_line(&sentence.to_string()))
}

/// The lines of a traceback or a log, none of which can then pass for one of ours.
pub(super) fn indented(lines: &str) -> String {
    let lines = text::colourless(lines).replace('\t', "    ");
    lines.lines().flat_map(|it| it.split('\r')).map(|it| line(format!("  {it}"))).collect()
}

/// An error's first line, and the others as [`indented`] gives them.
pub(super) fn first_and_rest(error: &str) -> (String, String) {
    let (first, rest) = error.trim().split_once('\n').unwrap_or((error.trim(), ""));
    (text::colourless(first.trim_end()), indented(rest))
}

/// JSON has line breaks only between its tokens, so taking them out changes nothing.
pub(super) fn json_line(json: &Json) -> String {
    json.as_str().split(['\n', '\r']).map(str::trim_ascii).collect()
}

/// For people, and not to be parsed.
pub(super) fn readable(json: &Json) -> String {
    text::unescaped(&json_line(json))
}

/// A cell that may be empty.
pub(super) fn optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// How far `time` is from `now`, as in `3m 5s ago`.
pub(super) fn relative(time: Time, now: Time) -> String {
    let span = text::roughly((time.0 - now.0).abs() / 1000);
    if time > now { format!("in {span}") } else { format!("{span} ago") }
}

/// Aligned columns under their headings, or nothing if there are no rows.
pub(super) fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() { String::new() } else { align([headings.map(String::from)].into_iter().chain(rows)) }
}

/// A name and a value on each line. Those without a value are left out.
pub(super) fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    align(fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.into(), value]))
}

/// The parts that are not empty, a blank line apart, or else a sentence that says there is nothing.
pub(super) fn sections(parts: impl IntoIterator<Item = String>, nothing: &str) -> String {
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { line(nothing) } else { parts.join("\n") }
}

fn align<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.map(|row| row.map(|cell| text::one_line(&cell).into_owned())).collect();
    let widths: [usize; N] = std::array::from_fn(|i| rows.iter().map(|row| row[i].width()).max().unwrap_or(0));
    rows.iter().map(|row| aligned(row.iter().map(String::as_str), &widths)).collect()
}

fn aligned<'a>(cells: impl Iterator<Item = &'a str>, widths: &[usize]) -> String {
    let mut line = String::new();
    let mut gap = 0;
    for (cell, width) in cells.zip(widths) {
        if !cell.is_empty() {
            line.extend(std::iter::repeat_n(' ', std::mem::take(&mut gap)));
            line += cell;
        }
        gap += width - cell.width() + 2;
    }
    line + "\n"
}

/// Prints what [`table`] gives, for more rows than memory should hold. They wait in a file until the widths are known.
pub(super) struct LongTable<const N: usize> {
    /// A row to a line, with tabs between its cells, which have no control characters.
    rows: BufWriter<SpooledTempFile>,
    widths: [usize; N],
}

impl<const N: usize> LongTable<N> {
    pub fn new(headings: [&str; N]) -> Result<Self> {
        let mut table = Self { rows: BufWriter::new(SpooledTempFile::new(4 << 20)), widths: [0; N] };
        table.push(headings.map(String::from))?;
        Ok(table)
    }

    pub fn push(&mut self, row: [String; N]) -> Result<()> {
        let row = row.each_ref().map(|cell| text::one_line(cell));
        self.widths = std::array::from_fn(|i| self.widths[i].max(row[i].width()));
        writeln!(self.rows, "{}", row.join("\t")).map_err(Self::failed)
    }

    pub fn print(mut self) -> Result<()> {
        self.rows.rewind().map_err(Self::failed)?;
        let mut page = String::new();
        for row in BufReader::new(self.rows.get_mut()).lines() {
            page += &aligned(row.map_err(Self::failed)?.split('\t'), &self.widths);
            if page.len() > 64 << 10 && !print_if_read(&std::mem::take(&mut page))? {
                break;
            }
        }
        print(&page)
    }

    fn failed(error: io::Error) -> Error {
        let folder = std::env::temp_dir();
        Error::failed(format!(
            "cannot keep a long table in {}: {error}; use --json, or a lower --limit",
            folder.display()
        ))
    }
}

/// Prints what [`Format::print`] does of an array, a part at a time.
#[derive(Default)]
pub(super) struct LongArray {
    is_open: bool,
}

impl LongArray {
    /// Says whether anyone still reads.
    pub fn extend(&mut self, part: &[impl Serialize]) -> Result<bool> {
        let text = serde_json::to_string_pretty(part).map_err(Error::failed)?;
        let Some(elements) = text[1..].strip_suffix("\n]") else { return Ok(true) };
        let before = if self.is_open { "," } else { "[" };
        self.is_open = true;
        Ok(print_if_read(before)? && print_if_read(elements)?)
    }

    pub fn close(self) -> Result<()> {
        print(if self.is_open { "\n]\n" } else { "[]\n" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_cells_stay_on_their_line() {
        let rows = [["日本語", "", "x"], ["a\nb", "\u{1b}", ""]].map(|row| row.map(String::from));
        assert_eq!(table(["A", "B", "C"], rows), "A       B       C\n日本語          x\na\\nb    \\u{1b}\n");
    }

    #[test]
    fn json_on_one_line_keeps_its_strings_and_digits() {
        let json = Json::parse("{\r\n  \"a b\": [1.10,\n\t18446744073709551616],\n  \"c\": \" \\n \"\n}").unwrap();
        assert_eq!(json_line(&json), r#"{"a b": [1.10,18446744073709551616],"c": " \n "}"#);
    }
}

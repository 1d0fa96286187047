//! Reads `workrole.toml`, with the line of every mistake.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    path::Path,
};

use serde::Deserialize;
use toml::{
    Spanned, Value,
    de::{DeTable, DeValue, ValueDeserializer},
};
use workrole_plugin::__private::limits;

use super::{
    Config, keys,
    program::{self, ProgramConfig},
    tokens::{self, TokenConfig},
    value,
    work::{self, WorkConfig},
};
use crate::{Error, Result, paths::absolute, text};

const MOST_BYTES: u64 = 16 << 20;
/// The keys at the top that take a list.
const LIST_KEYS: [&str; 2] = ["plugins", keys::KEY];

impl Config {
    /// Reads a file. Its relative paths start at its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let config = Self::at(path.parent().unwrap_or(path).into());
        Document::new(&path.display().to_string(), &read(path)?).apply_to(config)
    }

    /// Reads the text of a file. Its relative paths start at the current directory.
    pub fn parse(text: &str) -> Result<Self> {
        Document::new("workrole.toml", text).apply_to(Self::default())
    }
}

fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    match File::open(path).and_then(|file| text::decoded(file).take(MOST_BYTES + 1).read_to_string(&mut text)) {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            Err(Error::config(format!("{} is not UTF-8 or UTF-16 text; save it as UTF-8", path.display())))
        }
        Err(error) => Err(Error::config(format!("cannot read {}: {error}", path.display()))),
        Ok(bytes) if bytes as u64 > MOST_BYTES => {
            Err(Error::config(format!("{} is over the limit of 16 MiB", path.display())))
        }
        Ok(_) => Ok(text),
    }
}

/// The first word in `[work.NAME]` and its like.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    Work,
    Plugin,
    Token,
}

impl Section {
    const ALL: [Self; 3] = [Self::Work, Self::Plugin, Self::Token];

    fn name(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::Plugin => "plugin",
            Self::Token => "token",
        }
    }

    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Work => &work::KEYS,
            Self::Plugin => &program::KEYS,
            Self::Token => &tokens::KEYS,
        }
    }

    fn table(self, value: Spanned<DeValue<'_>>) -> Result<DeTable<'_>, String> {
        if let DeValue::Table(table) = value.into_inner() {
            return Ok(table);
        }
        let rule = match self {
            Self::Work => "each work is a table of its own, as in [work.send-mail]",
            Self::Plugin => {
                "each program is a table of its own, as in [plugin.tasks]; folders of libraries go in `plugins`"
            }
            Self::Token => "each token is a table of its own, as in [token.support]",
        };
        Err(rule.into())
    }

    /// What to do about a key that is not one of its own.
    fn hint(self, key: &str, value: &DeValue) -> String {
        if Config::KEYS.contains(&key) || LIST_KEYS.contains(&key) {
            return "; move it above the first [work...], [plugin...] or [token...] line".into();
        }
        let suggestion = text::suggestion(key, self.keys().iter().copied());
        let is_typo = suggestion.ends_with('?');
        if is_typo || self != Self::Work {
            suggestion
        } else if value.is_table() {
            r#"; put a name with a dot in quotes, as in [work."mail.send"]"#.into()
        } else {
            format!("{suggestion}, and a work's own keys go in `settings = {{ ... }}`")
        }
    }
}

struct Document<'a> {
    name: &'a str,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> Document<'a> {
    fn new(name: &'a str, text: &'a str) -> Self {
        Self { name, text, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    fn lines_before(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset)
    }

    fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.name, self.lines_before(offset) + 1)
    }

    fn error(&self, offset: usize, rule: String) -> Error {
        Error::config(format!("{}: {rule}", self.place(offset)))
    }

    /// The parser's own display quotes the line, which may hold a password.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        let line = self.text.split('\n').nth(self.lines_before(offset)).unwrap_or_default();
        self.error(offset, format!("{}{}", error.message(), likely_cause(line)))
    }

    fn apply_to(&self, mut config: Config) -> Result<Config> {
        let top = DeTable::parse(self.text).map_err(|error| self.syntax_error(&error))?;
        for (key, value) in top.into_inner() {
            let here = |rule| self.error(key.span().start, rule);
            let Some(section) = Section::ALL.into_iter().find(|section| section.name() == key.get_ref()) else {
                set_top(&mut config, key.get_ref(), value).map_err(here)?;
                continue;
            };
            for (name, table) in section.table(value).map_err(here)? {
                self.add_table(&mut config, section, name.get_ref(), name.span().start, table)?;
            }
        }
        Ok(config)
    }

    fn add_table(
        &self,
        config: &mut Config,
        section: Section,
        name: &str,
        offset: usize,
        table: Spanned<DeValue>,
    ) -> Result<()> {
        let here = |rule| self.error(offset, rule);
        limits::name(name).map_err(here)?;
        let table = section.table(table).map_err(here)?;
        let place = self.place(offset);
        match section {
            Section::Work => {
                let mut work = WorkConfig { place, ..WorkConfig::default() };
                self.set_each(section, table, |key, value| work.set(key, value))?;
                config.works.insert(name.into(), work);
            }
            Section::Token => {
                let mut token = TokenConfig::new(place);
                self.set_each(section, table, |key, value| token.set(key, &value, &config.folder))?;
                token.check(name).map_err(here)?;
                config.tokens.insert(name.into(), token);
            }
            Section::Plugin => {
                let mut program = ProgramConfig::new(place);
                self.set_each(section, table, |key, value| program.set(key, value, &config.folder))?;
                if program.has_program() {
                    config.programs.insert(format!("plugin.{name}").into(), program);
                } else {
                    config.bare_plugins.insert(name.into(), program);
                }
            }
        }
        Ok(())
    }

    /// Gives `set` each key of a table, and places a mistake at its key's line.
    fn set_each(
        &self,
        section: Section,
        table: DeTable,
        mut set: impl FnMut(&str, Value) -> Result<(), String>,
    ) -> Result<()> {
        for (key, value) in table {
            let offset = key.span().start;
            let key: &str = key.get_ref();
            if !section.keys().contains(&key) {
                return Err(self.error(offset, format!("unknown key {key:?}{}", section.hint(key, value.get_ref()))));
            }
            let outcome = plain(value).and_then(|value| set(key, value));
            outcome.map_err(|rule| self.error(offset, format!("{key}: {rule}")))?;
        }
        Ok(())
    }
}

/// What pasting from a page, or typing a Windows path, does to a line that then does not parse.
fn likely_cause(line: &str) -> &'static str {
    if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "; the line has a no-break or other special space, so type a plain one"
    } else if line.contains(['“', '”', '‘', '’']) {
        "; the line has curly quotes, so type straight ones"
    } else if line.contains(":\\") {
        "; put a path with backslashes in single quotes, as in 'C:\\data'"
    } else {
        ""
    }
}

/// The value without its places in the file.
fn plain(value: Spanned<DeValue>) -> Result<Value, String> {
    Value::deserialize(ValueDeserializer::from(value)).map_err(|error| error.message().to_owned())
}

fn set_top(config: &mut Config, key: &str, value: Spanned<DeValue>) -> Result<(), String> {
    let known = [&Config::KEYS[..], &LIST_KEYS, &Section::ALL.map(Section::name)].concat();
    if !known.contains(&key) {
        return Err(format!("unknown key {key:?}{}", text::suggestion(key, known.iter().copied())));
    }
    plain(value).and_then(|value| set_known(config, key, &value)).map_err(|rule| format!("{key}: {rule}"))
}

fn set_known(config: &mut Config, key: &str, value: &Value) -> Result<(), String> {
    let folder = config.folder.clone();
    match key {
        "plugins" => {
            config.plugins = Some(value::words(value)?.iter().map(|name| absolute(&folder.join(name))).collect());
        }
        keys::KEY => config.encryption_keys = keys::parse(value, &folder)?,
        // A flag may yet take the place of a variable that is not set.
        "store" if value::variable(value).is_some() => match value::word(value) {
            Ok(word) => config.set(key, &word, &folder)?,
            Err(rule) => config.store = Err(Error::config(format!("store: {rule}"))),
        },
        _ => config.set(key, &value::word(value)?, &folder)?,
    }
    Ok(())
}

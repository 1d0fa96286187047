//! `[work.NAME]`.

use toml::Value;
use workrole_plugin::__private::{limits, protocol::Options};

use super::{
    settings::Settings,
    value::{self, boolean, integer},
};
use crate::{
    model::Rate,
    schedule::{Schedule, time_zone},
    text,
};

/// The highest `concurrency`, of a host and so of a work.
pub(super) const MOST_SLOTS: usize = 10_000;

pub(super) const KEYS: [&str; 24] = [
    "uses",
    "enabled",
    "settings",
    "priority",
    "concurrency",
    "global_concurrency",
    "rate",
    "group_concurrency",
    "group_rate",
    "ordered",
    "chunk",
    "chunk_wait",
    "timeout",
    "attempts",
    "backoff",
    "poll",
    "compensate",
    "schedule",
    "timezone",
    "once_per_store",
    "encrypt",
    "keep_done",
    "keep_dead",
    "keep_workflows",
];

#[derive(Clone, Debug, Default)]
pub(crate) struct WorkConfig {
    /// The file and line, for messages.
    pub place: String,
    pub uses: Option<String>,
    pub disabled: bool,
    pub options: Options,
    pub encrypt: Option<bool>,
    pub keep: Keep,
    pub settings: Settings,
}

/// A work's own retention, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Keep {
    pub done: Option<i64>,
    pub dead: Option<i64>,
    pub workflows: Option<i64>,
}

impl WorkConfig {
    pub(super) fn set(&mut self, key: &str, value: Value) -> Result<(), String> {
        match (key, value) {
            ("settings", Value::Table(table)) => self.settings = Settings(table),
            ("settings", _) => return Err(r#"expected a table, as in settings = { command = ["./run.sh"] }"#.into()),
            (_, value) => self.set_word(key, value::word(&value)?)?,
        }
        Ok(())
    }

    fn set_word(&mut self, key: &str, word: String) -> Result<(), String> {
        let options = &mut self.options;
        match key {
            "enabled" => self.disabled = !boolean(&word)?,
            "encrypt" => self.encrypt = Some(boolean(&word)?),
            "ordered" => options.ordered = Some(boolean(&word)?),
            "priority" => options.priority = Some(integer(&word, i32::MIN..=i32::MAX)?),
            "concurrency" => options.concurrency = Some(integer(&word, 1..=MOST_SLOTS as u32)?),
            "global_concurrency" => options.global_concurrency = Some(integer(&word, 1..=u32::MAX)?),
            "group_concurrency" => options.group_concurrency = Some(integer(&word, 1..=u32::MAX)?),
            "chunk" => options.chunk = Some(integer(&word, 1..=limits::CHUNK_JOBS)?),
            "attempts" => options.attempts = Some(integer(&word, 1..=u32::MAX)?),
            "timeout" => options.timeout = Some(positive_millis(&word)?),
            "poll" => options.poll = Some(positive_millis(&word)?),
            "chunk_wait" => options.chunk_wait = Some(millis(&word)?),
            "backoff" => options.backoff = Some(millis(&word)?),
            "keep_done" => self.keep.done = Some(millis(&word)?),
            "keep_dead" => self.keep.dead = Some(millis(&word)?),
            "keep_workflows" => self.keep.workflows = Some(millis(&word)?),
            "uses" => self.uses = Some(checked(word, limits::name)?),
            "compensate" => options.compensate = Some(checked(word, limits::name)?),
            "once_per_store" => options.once_per_store = Some(checked(word, limits::key)?),
            "rate" => options.rate = Some(checked(word, Rate::parse)?),
            "group_rate" => options.group_rate = Some(checked(word, Rate::parse)?),
            "schedule" => options.schedule = Some(checked(word, |word| Schedule::accept(word, None))?),
            "timezone" => options.timezone = Some(checked(word, time_zone)?),
            _ => return Err("it is not a key of a work".into()),
        }
        Ok(())
    }
}

/// For what is kept as it was written.
fn checked<T>(word: String, parse: impl Fn(&str) -> Result<T, String>) -> Result<String, String> {
    parse(&word)?;
    Ok(word)
}

fn millis(word: &str) -> Result<i64, String> {
    Ok(limits::millis(text::parse_duration(word)?))
}

fn positive_millis(word: &str) -> Result<i64, String> {
    match millis(word)? {
        0 => Err(format!("{word:?} is too short; give at least 1ms")),
        millis => Ok(millis),
    }
}

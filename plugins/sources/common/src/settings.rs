//! The settings that every source has. Each is checked as it is read, so `workrole check` finds its mistakes.

use std::time::Duration;

use serde::Deserialize;
use workrole_plugin::{NewJob, parse_duration};

/// What becomes of a source's messages.
pub struct Target {
    pub queue: QueueName,
    pub format: Format,
    pub ahead: Ahead,
    pub keep_key: Option<Period>,
}

impl Target {
    pub(crate) fn keep_key(&self) -> Duration {
        self.keep_key.map_or(Duration::from_hours(24), |period| period.0)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct QueueName(pub(crate) String);

impl TryFrom<String> for QueueName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        NewJob::new(&name, &()).check().map_err(|error| error.to_string())?;
        Ok(Self(name))
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl TryFrom<String> for Format {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        match word.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(format!("{word:?} is not a format; use text or json")),
        }
    }
}

/// How many jobs may wait before the source stops taking messages.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub struct Ahead(pub(crate) usize);

impl Default for Ahead {
    fn default() -> Self {
        Self(1000)
    }
}

impl TryFrom<i64> for Ahead {
    type Error = String;

    fn try_from(jobs: i64) -> Result<Self, String> {
        match usize::try_from(jobs) {
            Ok(jobs @ 1..) => Ok(Self(jobs)),
            _ => Err(format!("with {jobs} jobs ahead, no message would be taken; give 1 or more")),
        }
    }
}

/// A duration from one second up to `MOST` seconds.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Period<const MOST: u64 = { u64::MAX }>(pub Duration);

impl<const MOST: u64> Period<MOST> {
    /// Rounded up.
    pub fn seconds(self) -> u64 {
        self.0.as_secs() + u64::from(self.0.subsec_nanos() > 0)
    }
}

impl<const MOST: u64> TryFrom<String> for Period<MOST> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match Self(parse_duration(&text)?) {
            period if period.0 < Duration::from_secs(1) => Err(format!("{text:?} is too short; give 1s or more")),
            period if period.seconds() > MOST => {
                Err(format!("{text:?} is longer than the broker allows; give {} hours or less", MOST / 3600))
            }
            period => Ok(period),
        }
    }
}

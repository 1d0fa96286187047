//! The kinds of text that commands and routes take, with the rules that `openapi.json` states for them.

use std::{marker::PhantomData, time::Duration};

use serde::Deserialize;
use utoipa::ToSchema;

use crate::text;

// The pattern lists what is excluded, since validators do not agree on a class for letters.
/// The name of a work, a queue or a signal: up to 128 bytes of letters, digits, `-`, `_`, `.` and `:`.
#[derive(ToSchema)]
#[schema(value_type = String, pattern = r"^[^\x00-\x2c\x2f\x3b-\x40\x5b-\x5e\x60\x7b-\x9f]{1,128}$")]
pub(crate) struct Name(PhantomData<String>);

/// Up to 512 bytes of text, without control characters.
#[derive(ToSchema)]
#[schema(value_type = String, pattern = r"^[^\x00-\x1f\x7f-\x9f]{1,512}$")]
pub(crate) struct Key(PhantomData<String>);

/// The name of a group, a batch or a schedule: up to 128 bytes of text, without control characters.
#[derive(ToSchema)]
#[schema(value_type = String, pattern = r"^[^\x00-\x1f\x7f-\x9f]{1,128}$")]
pub(crate) struct Label(PhantomData<String>);

/// A duration as people spell it, in units from `ms` to `years`.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(as = Duration, value_type = String, examples("500ms", "90s", "2m 30s"))]
pub(crate) struct DurationText(pub Duration);

impl TryFrom<String> for DurationText {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text::parse_duration(&text).map(Self)
    }
}

//! What requests are made of.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, request::Parts},
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error as _},
};
use workrole_plugin::__private::limits;

use crate::{
    commands::Meta,
    schemas::DurationText,
    trace_context,
    web::{error::ApiError, limits::BODY_BYTES},
};

const PAGE: usize = 50;
const LONGEST_PAGE: usize = 1000;
pub(super) const PAGE_BYTES: i64 = 64 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const TRACE_STATE_BYTES: usize = 512;

/// A JSON object, whatever the content type says. No body is `{}`.
pub(super) struct Body<T>(pub T);

/// Reads a field that narrows an action. Null is most likely a variable that was not set, and must not widen it.
pub(super) fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    match Option::deserialize(field)? {
        None => Err(D::Error::custom(
            "it is null, and without it the action would take more; give it a value, or leave it out",
        )),
        value => Ok(value),
    }
}

/// For a POST that takes no arguments, and so must not pass over any.
pub(super) type NoBody = Body<Nothing>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        // Ignoring it would turn `cancel?queue=mail` into cancelling everything.
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(ApiError::invalid("a POST takes no query; put its arguments in the JSON body"));
        }
        let bytes = axum::body::to_bytes(request.into_body(), BODY_BYTES).await;
        let bytes = bytes.map_err(|error| ApiError::invalid(error.to_string()))?;
        let object = match bytes.trim_ascii() {
            [] => b"{}",
            [b'{', ..] => &bytes[..],
            _ => return Err(ApiError::invalid("the body is not a JSON object; write it like {\"queue\": \"mail\"}")),
        };
        let read = axum::Json::from_bytes(object).map_err(|rejection| ApiError::reworded(&rejection.body_text()))?;
        Ok(Self(read.0))
    }
}

/// A name in a path. Clients resolve `.` and `..` as folders, so a leading DEL, which no name has, is dropped.
#[derive(Deserialize)]
#[serde(from = "String")]
pub(super) struct Segment(pub String);

impl From<String> for Segment {
    fn from(text: String) -> Self {
        Self(text.strip_prefix('\x7f').unwrap_or(&text).into())
    }
}

/// The W3C trace context in a request's headers.
pub(super) struct Trace(BTreeMap<String, String>);

impl<S: Sync> FromRequestParts<S> for Trace {
    type Rejection = ApiError;

    /// One that is malformed is passed over, as its specification asks.
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let mut context = BTreeMap::new();
        if let Some(parent) = joined(&parts.headers, trace_context::PARENT) {
            context.insert(trace_context::PARENT.into(), parent);
        }
        if let Some(state) = joined(&parts.headers, trace_context::STATE)
            && state.len() <= TRACE_STATE_BYTES
        {
            context.insert(trace_context::STATE.into(), state);
        }
        trace_context::clean(&mut context);
        Ok(Self(context))
    }
}

/// All the lines of a header as one, if it is there and is ASCII.
fn joined(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines: Vec<_> = headers.get_all(name).iter().map(|line| line.to_str().ok()).collect::<Option<_>>()?;
    if lines.is_empty() { None } else { Some(lines.join(",")) }
}

impl Trace {
    /// A job's meta with the trace, unless that has one or no room.
    pub fn added_to(&self, meta: Meta) -> Meta {
        let own = meta.unwrap_or_default();
        let mut traced = own.clone();
        traced.extend(self.0.iter().map(|(name, text)| (name.to_string(), text.clone())));
        Some(if own.contains_key(trace_context::PARENT) || limits::meta(&traced).is_err() { own } else { traced })
    }
}

/// How long a request is held open.
pub(super) fn wait(asked: Option<DurationText>, default: Duration) -> Result<Duration, ApiError> {
    match asked.map_or(default, |span| span.0) {
        wait if wait <= LONGEST_WAIT => Ok(wait),
        wait => Err(ApiError::invalid(format!(
            "a wait of {} is over the limit of 1h for one request; wait several times, or detach a call",
            humantime::format_duration(wait)
        ))),
    }
}

pub(super) fn page(limit: Option<usize>) -> Result<usize, ApiError> {
    match limit.unwrap_or(PAGE) {
        limit @ 1..=LONGEST_PAGE => Ok(limit),
        limit => {
            Err(ApiError::invalid(format!("a limit of {limit} is not from 1 to {LONGEST_PAGE}; ask page by page")))
        }
    }
}

//! What requests are made of.

use std::time::Duration;

use axum::extract::{FromRequest, Request};
use serde::{Deserialize, de::DeserializeOwned};
use utoipa::ToSchema;

use super::Refusal;
use crate::{text, web::limits::BODY_BYTES};

const PAGE: usize = 50;
const LONGEST_PAGE: usize = 1000;
pub(super) const PAGE_BYTES: i64 = 64 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// A JSON object, whatever the content type says. No body is `{}`.
pub(super) struct Body<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        // Ignoring it would turn `cancel?queue=mail` into cancelling everything.
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(Refusal::invalid("a POST takes no query; put its arguments in the JSON body"));
        }
        let bytes = axum::body::to_bytes(request.into_body(), BODY_BYTES).await;
        let bytes = bytes.map_err(|error| Refusal::invalid(error.to_string()))?;
        let object = match bytes.trim_ascii() {
            [] => b"{}",
            [b'{', ..] => &bytes[..],
            _ => return Err(Refusal::invalid("the body is not a JSON object; write it like {\"queue\": \"mail\"}")),
        };
        let read = axum::Json::from_bytes(object).map_err(|rejection| Refusal::invalid(rejection.body_text()))?;
        Ok(Self(read.0))
    }
}

/// A duration as people spell it.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(as = Duration, value_type = String, examples("500ms", "90s", "2h 30m", "3 days"))]
pub(super) struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text::parse_duration(&text).map(Self)
    }
}

/// How long a request is held open.
pub(super) fn wait(asked: Option<Span>, default: Duration) -> Result<Duration, Refusal> {
    match asked.map_or(default, |span| span.0) {
        wait if wait <= LONGEST_WAIT => Ok(wait),
        wait => Err(Refusal::invalid(format!(
            "a wait of {} is over the limit of 1h for one request; wait several times, or detach a call",
            humantime::format_duration(wait)
        ))),
    }
}

pub(super) fn page(limit: Option<usize>) -> Result<usize, Refusal> {
    match limit.unwrap_or(PAGE) {
        limit @ 1..=LONGEST_PAGE => Ok(limit),
        limit => Err(Refusal::invalid(format!(
            "a limit of {limit} is not from 1 to {LONGEST_PAGE}; get the next page with `before`"
        ))),
    }
}

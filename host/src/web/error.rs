//! The one shape of every error.

use axum::{
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;
use workrole_plugin::__private::limits;

use crate::{Error, ErrorKind};

/// Why a request was not carried out.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Refusal)]
pub(super) struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    /// For programs: `invalid`, `unauthorized`, `forbidden`, `not_found`, `method_not_allowed`, `too_slow`,
    /// `conflict`, `too_large`, `failed`, `throttled`, `internal`, `unavailable`, `uncertain` or `timeout`.
    code: &'static str,
    /// For people.
    message: String,
}

/// The body of every error.
#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub(super) struct ErrorBody {
    error: ApiError,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl AsRef<str>) -> Self {
        let code = match status.as_u16() {
            401 => "unauthorized",
            403 => "forbidden",
            404 => "not_found",
            405 => "method_not_allowed",
            408 => "too_slow",
            409 => "conflict",
            413 => "too_large",
            422 => "failed",
            429 => "throttled",
            503 => "unavailable",
            504 => "timeout",
            500.. => "internal",
            _ => "invalid",
        };
        Self { status, code, message: limits::storable(message.as_ref()) }
    }

    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn unauthorized() -> Self {
        let rule = "the token is missing or wrong, or the session is over; send a token as `Authorization: Bearer ...`, or sign in at /";
        Self::new(StatusCode::UNAUTHORIZED, rule)
    }

    /// One of the framework's rejections, without the words that speak of Rust.
    pub fn reworded(rejection: &str) -> Self {
        const ABOUT_VALUE: &str = "Failed to deserialize the JSON body into the target type: ";
        const WORDS: [(&str, &str); 6] = [
            (ABOUT_VALUE, ""),
            ("Failed to parse the request body as JSON: ", "the body is not JSON: "),
            ("Failed to deserialize query string: ", ""),
            ("invalid digit found in string", "it is not a whole number from 0"),
            ("Invalid URL: Cannot parse ", ""),
            (" to a `i64`", " is not an id, which is a whole number"),
        ];
        // The field is named, and its place in a body that a program has written is of no use.
        let rejection = match rejection.rsplit_once(" at line ") {
            Some((what, _place)) if rejection.starts_with(ABOUT_VALUE) => what,
            _ => rejection,
        };
        let mut text = workrole_plugin::__private::without_types(rejection);
        for (theirs, ours) in WORDS {
            text = text.replacen(theirs, ours, 1);
        }
        Self::invalid(text)
    }

    pub fn busy(message: impl AsRef<str>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Failed => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
            ErrorKind::Config => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::Store | ErrorKind::Busy => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Uncertain => return Self { code: "uncertain", ..Self::busy(error.to_string()) },
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let advice = match self.code {
            "unauthorized" => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            "unavailable" | "throttled" => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, advice, axum::Json(ErrorBody { error: self })).into_response()
    }
}

/// Rewrites the framework's own rejections, which are plain text or empty.
pub(super) async fn one_shape(request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let uri = request.uri().clone();
    let response = next.run(request).await;
    let is_plain = |kind: &HeaderValue| kind.as_bytes().starts_with(b"text/plain");
    if response.status().as_u16() < 400 || !response.headers().get(header::CONTENT_TYPE).is_none_or(is_plain) {
        return response;
    }
    let status = response.status();
    let path = limits::excerpt(uri.path());
    let text = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let refusal = match status {
        StatusCode::NOT_FOUND => {
            ApiError::new(status, format!("there is no {path}; /api/v1/openapi.json lists the routes"))
        }
        StatusCode::METHOD_NOT_ALLOWED => {
            ApiError::new(status, format!("{path} takes no {method}; see the Allow header"))
        }
        _ if status.is_client_error() => ApiError::reworded(&String::from_utf8_lossy(&text)),
        _ => ApiError::new(status, String::from_utf8_lossy(&text)),
    };
    refusal.into_response()
}

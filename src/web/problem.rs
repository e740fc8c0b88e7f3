//! Errors as `application/problem+json` (RFC 9457).

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::Answer;
use crate::stores::StoreError;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    InvalidParameter,
    InvalidBody,
    Unauthorized,
    Forbidden,
    AdminDisabled,
    NotFound,
    FormNotFound,
    RankingNotFound,
    OutOfRetention,
    MethodNotAllowed,
    TooLarge,
    UnsupportedMediaType,
    TooManyRequests,
    Unavailable,
    BoardsTooLarge,
}

impl Code {
    fn status(self) -> StatusCode {
        match self {
            Self::InvalidParameter | Self::InvalidBody => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden | Self::AdminDisabled => StatusCode::FORBIDDEN,
            Self::NotFound | Self::FormNotFound | Self::RankingNotFound | Self::OutOfRetention => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::UnsupportedMediaType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::TooManyRequests => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable | Self::BoardsTooLarge => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub fn because(self, detail: impl Into<String>) -> Problem {
        let status = self.status();
        let title = status.canonical_reason().unwrap_or_default();
        Problem { r#type: "about:blank", title, status: status.as_u16(), code: self, detail: detail.into() }
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// Stable, unlike `detail`.
    pub code: Code,
    pub detail: String,
}

impl Problem {
    /// Gives the error back if it means an outage. An overload is no outage, and becomes a refusal of the request.
    pub fn unless_overloaded(error: StoreError) -> Result<StoreError, Self> {
        match error {
            StoreError::Overloaded(cause) => Err(Code::Unavailable.because(cause)),
            outage => Ok(outage),
        }
    }

    /// Leaves out the cause, which names hosts and tables. The log and the status show the cause.
    pub fn database_down() -> Self {
        Code::Unavailable.because("the database is unavailable or overloaded")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.code.status(), Answer::private(&self)).into_response();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if matches!(self.code, Code::Unavailable | Code::TooManyRequests) {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.code == Code::Unauthorized {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

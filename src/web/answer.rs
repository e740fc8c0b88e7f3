//! A JSON body, serialized once however often it is sent.

use axum::body::Body;
use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;

#[derive(Clone)]
pub struct Answer {
    body: Bytes,
    /// Only public answers may be cached by others.
    etag: Option<HeaderValue>,
}

impl Answer {
    pub fn private(value: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(value).unwrap_or_default().into(), etag: None }
    }

    /// Its sender names the content type.
    pub fn text(text: impl Into<Bytes>) -> Self {
        Self { body: text.into(), etag: None }
    }

    pub fn public(value: &impl Serialize) -> Self {
        Self::private(value).made_public()
    }

    pub fn made_public(self) -> Self {
        let etag = HeaderValue::try_from(format!("\"{:016x}\"", xxhash_rust::xxh3::xxh3_64(&self.body))).ok();
        Self { etag, ..self }
    }

    pub fn size(&self) -> usize {
        self.body.len()
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let mut response = Response::new(Body::from(self.body));
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        if let Some(etag) = self.etag {
            headers.insert(ETAG, etag);
            // With tallyd's own delays, this still shows an event within 2 s.
            headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("public, max-age=1") });
        }
        response
    }
}

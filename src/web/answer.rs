//! A JSON body, serialized once however often it is sent.

use axum::body::Body;
use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;

/// JSON escapes the quotes within a text, so these bytes can only be the key.
const STAMP_KEY: &[u8] = b"\"calculatedAt\":\"";

#[derive(Clone)]
pub struct Answer {
    body: Bytes,
    /// Only a public answer has a tag, and may be cached by clients and proxies.
    etag: Option<HeaderValue>,
}

impl Answer {
    pub fn private(value: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(value).unwrap_or_default().into(), etag: None }
    }

    /// A body that is not JSON. The caller must set the content type.
    pub fn text(text: impl Into<Bytes>) -> Self {
        Self { body: text.into(), etag: None }
    }

    pub fn public(value: &impl Serialize) -> Self {
        Self::private(value).made_public()
    }

    /// The tag leaves out `calculatedAt`, so the tag stays the same while the figures do.
    pub fn made_public(self) -> Self {
        let body = self.body.clone();
        let stamp_start = memchr::memmem::find(&body, STAMP_KEY).map_or(body.len(), |offset| offset + STAMP_KEY.len());
        let stamp_end = memchr::memchr(b'"', &body[stamp_start..]).map_or(body.len(), |length| stamp_start + length);
        self.tagged_by(&[&body[..stamp_start], &body[stamp_end..]])
    }

    /// Makes the answer public, with a weak tag that depends only on `parts`.
    pub fn tagged_by(self, parts: &[&[u8]]) -> Self {
        let digest = parts.iter().fold(0, |seed, part| xxhash_rust::xxh3::xxh3_64_with_seed(part, seed));
        Self { etag: HeaderValue::try_from(format!("W/\"{digest:016x}\"")).ok(), ..self }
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

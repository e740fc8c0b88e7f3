//! What every request passes on its way to a route and back: the admin token, conditional requests,
//! cache headers and timing.

use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use prometheus::Histogram;
use subtle::ConstantTimeEq;
use tower::ServiceExt;

use crate::metrics::METRICS;
use crate::web::{Code, Problem};

/// A request is timed under the first of these that its path starts with.
const ROUTES: [(&str, &str); 6] = [
    ("/api/v1/accommodations/", "ranking"),
    ("/api/v1/forms/", "statistics"),
    ("/api/v1/admin/latency", "latency"),
    ("/api/v1/admin/forms", "admin_forms"),
    ("/api/v1/admin/status", "status"),
    ("", "other"),
];

pub struct Gate {
    router: Router,
    admin_token: Option<String>,
    seconds: [[Histogram; 4]; ROUTES.len()],
}

impl Gate {
    pub fn new(router: Router, admin_token: Option<String>) -> Self {
        let by_status = |route: &str| {
            ["2xx", "3xx", "4xx", "5xx"].map(|status| METRICS.http_seconds.with_label_values(&[route, status]))
        };
        // Turns the handlers into services now, and not on every request.
        Self { router: router.with_state(()), admin_token, seconds: ROUTES.map(|(_, route)| by_status(route)) }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response {
        let (started, path) = (Instant::now(), request.uri().path());
        let route = ROUTES.iter().position(|(prefix, _)| path.starts_with(prefix)).unwrap_or_default();
        let allowed = if path.starts_with("/api/v1/admin/") { self.authorize(request.headers()) } else { Ok(()) };
        let known_tags = request.headers().get(IF_NONE_MATCH).cloned();
        let mut response = match allowed {
            Ok(()) => self.router.clone().oneshot(request).await.into_response(),
            Err(problem) => problem.into_response(),
        };
        if known_tags.zip(response.headers().get(ETAG)).is_some_and(|(known, current)| is_among(current, &known)) {
            (*response.status_mut(), *response.body_mut()) = (StatusCode::NOT_MODIFIED, Body::empty());
            response.headers_mut().remove(CONTENT_LENGTH);
            response.headers_mut().remove(CONTENT_TYPE);
        }
        let headers = response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(const { HeaderValue::from_static("no-store") });
        headers.insert(X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
        let class = usize::from(response.status().as_u16() / 100).clamp(2, 5) - 2;
        self.seconds[route][class].observe(started.elapsed().as_secs_f64());
        response
    }

    fn authorize(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let expected =
            self.admin_token.as_ref().ok_or_else(|| Code::AdminDisabled.because("http.admin_token is not set"))?;
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, token)) if token.trim().as_bytes().ct_eq(expected.as_bytes()).into() => Ok(()),
            _ => Err(Code::Unauthorized.because("send the admin token as `Authorization: Bearer TOKEN`")),
        }
    }
}

/// Proxies that compress make a tag weak, which `If-None-Match` disregards.
fn is_among(tag: &HeaderValue, list: &HeaderValue) -> bool {
    let mut known = list.to_str().unwrap_or_default().split(',').map(|known| known.trim().trim_start_matches("W/"));
    known.any(|known| known == "*" || tag == known)
}

//! What every request passes on its way to a route and back: the admin token, unknown parameters, conditional
//! requests, cache headers and timing.

use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderName, HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use prometheus::Histogram;
use tower::ServiceExt;

use crate::metrics::METRICS;
use crate::web::{Code, Problem, Route, Tokens, UnknownParameters};

pub const ADMIN_PREFIX: &str = "/api/v1/admin/";
pub const IGNORED_PARAMETERS: HeaderName = HeaderName::from_static("tallyd-ignored-parameters");
/// Any route takes it, so that a client can get past a cache.
const CACHE_BUSTER: &str = "_";

/// The routes under [`ADMIN_PREFIX`]. There is no way to them but through the token.
struct Guarded {
    router: Router,
    tokens: Tokens,
}

impl Guarded {
    fn enter(&self, request: &Request<Incoming>) -> Result<&Router, Problem> {
        self.tokens.authorize(request.headers()).map(|()| &self.router)
    }
}

/// By class of status, from 2xx to 5xx.
type Timers = [Histogram; 4];

pub struct Gate {
    open: Router,
    admin: Guarded,
    declared: matchit::Router<(Route, Timers)>,
    other: Timers,
}

impl Gate {
    /// `undeclared` are those outside the API, such as the page and the probes.
    pub fn new(routes: &[Route], undeclared: Router, tokens: Tokens) -> Self {
        let timers = |label: &str| {
            ["2xx", "3xx", "4xx", "5xx"].map(|status| METRICS.http_seconds.with_label_values(&[label, status]))
        };
        let (mut routers, mut declared) = ([undeclared, Router::new()], matchit::Router::new());
        for route in routes {
            let router = &mut routers[usize::from(route.path.starts_with(ADMIN_PREFIX))];
            *router = std::mem::take(router).route(&route.path, route.handler.clone());
            // axum has just taken the same path into a router of the same kind.
            declared.insert(&route.path, (route.clone(), timers(route.label))).ok();
        }
        let [open, admin] = routers.map(|router| {
            let router = router.fallback(async || Code::NotFound.because("there is no such route"));
            // `with_state` turns the handlers into services now, and not on every request.
            router
                .method_not_allowed_fallback(async || Code::MethodNotAllowed.because("every route is read with GET"))
                .with_state(())
        });
        Self { open, admin: Guarded { router: admin, tokens }, declared, other: timers("other") }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response {
        let (started, path) = (Instant::now(), request.uri().path());
        let declared = self.declared.at(path).ok().map(|found| found.value);
        let router = if path.starts_with(ADMIN_PREFIX) { self.admin.enter(&request) } else { Ok(&self.open) };
        let ignored = declared
            .zip(request.uri().query())
            .map_or(Ok(None), |((route, _), query)| unknown_parameters(route, query));
        let known_tags = request.headers().get(IF_NONE_MATCH).cloned();
        let mut response = match router.and_then(|router| Ok((router, ignored?))) {
            Ok((router, ignored)) => {
                let mut response = router.clone().oneshot(request).await.into_response();
                response.headers_mut().extend(ignored.map(|names| (IGNORED_PARAMETERS, names)));
                response
            }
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
        declared.map_or(&self.other, |(_, timers)| timers)[class].observe(started.elapsed().as_secs_f64());
        response
    }
}

/// The names of those that the route skips: the first 20, percent-encoded and cut short.
fn unknown_parameters(route: &Route, query: &str) -> Result<Option<HeaderValue>, Problem> {
    let mut names: Vec<String> = Vec::new();
    for (name, _) in form_urlencoded::parse(query.as_bytes()) {
        if name != CACHE_BUSTER && !name.is_empty() && !route.parameters.iter().any(|known| *known == name) {
            let name = form_urlencoded::byte_serialize(&name.as_bytes()[..name.floor_char_boundary(64)]).collect();
            names.extend((names.len() < 20 && !names.contains(&name)).then_some(name));
        }
    }
    match route.unknown {
        _ if names.is_empty() => Ok(None),
        UnknownParameters::Skipped => Ok(HeaderValue::try_from(names.join(", ")).ok()),
        UnknownParameters::Refused => {
            let detail = format!("this route has no parameter {}; it takes {:?}", names.join(", "), route.parameters);
            Err(Code::InvalidParameter.because(detail))
        }
    }
}

/// Proxies that compress make a tag weak, which `If-None-Match` disregards.
fn is_among(tag: &HeaderValue, list: &HeaderValue) -> bool {
    let mut known = list.to_str().unwrap_or_default().split(',').map(|known| known.trim().trim_start_matches("W/"));
    known.any(|known| known == "*" || tag == known)
}

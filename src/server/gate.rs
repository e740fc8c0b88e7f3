//! What every request passes on its way to a route and back: tokens, unknown parameters, CSV,
//! conditional requests, cache headers and timing.

use std::borrow::Cow;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::http::Method;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use prometheus::Histogram;
use tokio::sync::Semaphore;
use tower::ServiceExt;

use crate::metrics::METRICS;
use crate::web::{Answer, Code, Problem, Route, Tokens, csv};

pub const ADMIN_PREFIX: &str = "/api/v1/admin/";
/// Any route takes it, so that a client can get past a cache.
const CACHE_BUSTER: &str = "_";

const FORMAT: &str = "format";

/// The routes under [`ADMIN_PREFIX`]. There is no way to them but through a token.
struct Guarded {
    router: Router,
    tokens: Tokens,
}

impl Guarded {
    /// The path's next segments are the scope that it needs and the name within that, so no route can lack one.
    fn enter(&self, request: &Request<Incoming>) -> Result<&Router, Problem> {
        let mut segments = request.uri().path()[ADMIN_PREFIX.len()..].split('/');
        let scope = segments.next().map_or("", |first| if first == "dead-letters" { "status" } else { first });
        let name = segments.next().and_then(|name| percent_decode_str(name).decode_utf8().ok());
        self.tokens.grant(request.headers())?.require(scope, name.as_deref()).map(|()| &self.router)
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
        let mut routers = [undeclared, Router::new()];
        let mut declared = matchit::Router::new();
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
                .method_not_allowed_fallback(async || Code::MethodNotAllowed.because("this route takes another method"))
                .with_state(())
        });
        Self { open, admin: Guarded { router: admin, tokens }, declared, other: timers("other") }
    }

    pub async fn answer(&self, mut request: Request<Incoming>) -> Response {
        let started = Instant::now();
        let path = request.uri().path();
        let declared = self.declared.at(path).ok().map(|found| found.value);
        let router = if path.starts_with(ADMIN_PREFIX) { self.admin.enter(&request) } else { Ok(&self.open) };
        let parameters =
            declared.zip(request.uri().query()).map_or(Ok(()), |((route, _), query)| check_parameters(route, query));
        let is_csv = |(name, value): (Cow<'_, str>, Cow<'_, str>)| name == FORMAT && value.eq_ignore_ascii_case("csv");
        let query = request.uri().query().filter(|_| declared.is_some_and(|(route, _)| route.offers_csv));
        let wants_csv = query.is_some_and(|query| form_urlencoded::parse(query.as_bytes()).any(is_csv));
        let known_tags = request.headers().get(IF_NONE_MATCH).cloned();
        let mut response = match router.and_then(|router| parameters.map(|()| router)) {
            Ok(router) => {
                if wants_csv && request.method() == Method::HEAD {
                    // The table is made from the body. hyper still sends none.
                    *request.method_mut() = Method::GET;
                }
                let mut response = router.clone().oneshot(request).await.into_response();
                if let Some((route, _)) = declared.filter(|_| wants_csv && response.status() == StatusCode::OK) {
                    response = Box::pin(as_csv(response, route)).await;
                }
                response
            }
            Err(problem) => problem.into_response(),
        };
        if known_tags.zip(response.headers().get(ETAG)).is_some_and(|(known, current)| is_among(current, &known)) {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            *response.body_mut() = Body::empty();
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

/// A table can be many times the size of its JSON, so few are made at once.
static CSV_TURNS: Semaphore = Semaphore::const_new(2);

async fn as_csv(json: Response, route: &Route) -> Response {
    let json_tag = json.headers().get(ETAG).cloned();
    let body = axum::body::to_bytes(json.into_body(), usize::MAX).await.unwrap_or_default();
    let turn = CSV_TURNS.acquire().await;
    let convert = move || (csv::of_json(&body), turn);
    let Ok((Some(table), _)) = tokio::task::spawn_blocking(convert).await else {
        return Code::InvalidParameter.because("this answer is no table").into_response();
    };
    // Named for the route, since a name from the request would be the user's text in a header.
    let name = route.path.rsplit('/').find(|segment| !segment.starts_with('{')).unwrap_or_default();
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8".into()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.csv\"")),
    ];
    let answer = match json_tag {
        Some(tag) => Answer::text(table).tagged_by(&[tag.as_bytes(), b"csv"]),
        None => Answer::text(table),
    };
    (headers, answer).into_response()
}

/// Refuses a parameter that the route does not take.
fn check_parameters(route: &Route, query: &str) -> Result<(), Problem> {
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let is_format =
            name == FORMAT && route.offers_csv && ["", "csv", "json"].iter().any(|it| value.eq_ignore_ascii_case(it));
        if name == CACHE_BUSTER || is_format || name.is_empty() || route.parameters.iter().any(|known| *known == name) {
            continue;
        }
        let name: String = form_urlencoded::byte_serialize(&name.as_bytes()[..name.floor_char_boundary(64)]).collect();
        let formats = if route.offers_csv { ", and format=csv" } else { "" };
        let detail = format!("this route has no parameter {name}; it takes {:?}{formats}", route.parameters);
        return Err(Code::InvalidParameter.because(detail));
    }
    Ok(())
}

/// `If-None-Match` disregards whether a tag is weak.
fn is_among(tag: &HeaderValue, list: &HeaderValue) -> bool {
    let tag = tag.to_str().unwrap_or_default().trim_start_matches("W/");
    let mut known = list.to_str().unwrap_or_default().split(',').map(|known| known.trim().trim_start_matches("W/"));
    known.any(|known| known == "*" || tag == known)
}

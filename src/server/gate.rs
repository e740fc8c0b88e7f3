//! What every request passes on its way to a route and back: tokens, unknown parameters, CSV,
//! conditional requests, cache headers and timing.

use std::time::{Duration, Instant};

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
use crate::web::{Answer, Code, Flavour, Problem, Route, Tokens, csv};

pub const ADMIN_PREFIX: &str = "/api/v1/admin/";
/// Every route takes this parameter, so that a client can get past a cache.
const CACHE_BUSTER: &str = "_";

const FORMAT: &str = "format";
/// How much of an unknown parameter's name an error repeats.
const MAX_ECHOED_NAME_BYTES: usize = 64;

/// The routes under [`ADMIN_PREFIX`]. Only a token opens these routes.
struct Guarded {
    router: Router,
    tokens: Tokens,
}

impl Guarded {
    /// The two segments after the prefix are the scope that the path needs and the name within that scope. So no
    /// route can lack a scope.
    fn enter(&self, request: &Request<Incoming>) -> Result<&Router, Problem> {
        let mut segments = request.uri().path()[ADMIN_PREFIX.len()..].split('/');
        let scope = match segments.next().unwrap_or_default() {
            "dead-letters" => "status",
            scope => scope,
        };
        let name = segments.next().and_then(|name| percent_decode_str(name).decode_utf8().ok());

        self.tokens.grant(request.headers())?.require(scope, name.as_deref())?;
        Ok(&self.router)
    }
}

/// A histogram for each class of status, from 2xx to 5xx.
struct Timers([Histogram; 4]);

impl Timers {
    fn new(label: &str) -> Self {
        Self(["2xx", "3xx", "4xx", "5xx"].map(|class| METRICS.http_seconds.with_label_values(&[label, class])))
    }

    fn observe(&self, status: StatusCode, elapsed: Duration) {
        let class = usize::from(status.as_u16() / 100).clamp(2, 5);
        self.0[class - 2].observe(elapsed.as_secs_f64());
    }
}

struct DeclaredRoute {
    route: Route,
    timers: Timers,
}

pub struct Gate {
    open: Router,
    admin: Guarded,
    declared: matchit::Router<DeclaredRoute>,
    undeclared_timers: Timers,
}

impl Gate {
    /// `undeclared` has the routes outside the API, such as the page and the probes.
    pub fn new(routes: &[Route], undeclared: Router, tokens: Tokens) -> Self {
        let mut open = undeclared;
        let mut admin: Router = Router::new();
        let mut declared = matchit::Router::new();
        for route in routes {
            if route.path.starts_with(ADMIN_PREFIX) {
                admin = admin.route(&route.path, route.handler.clone());
            } else {
                open = open.route(&route.path, route.handler.clone());
            }
            // This cannot fail: axum has just taken the same path into a router of the same kind.
            declared.insert(&route.path, DeclaredRoute { route: route.clone(), timers: Timers::new(route.label) }).ok();
        }

        Self {
            open: with_fallbacks(open),
            admin: Guarded { router: with_fallbacks(admin), tokens },
            declared,
            undeclared_timers: Timers::new("other"),
        }
    }

    pub async fn answer(&self, mut request: Request<Incoming>) -> Response {
        let started = Instant::now();
        let declared = self.declared.at(request.uri().path()).ok().map(|found| found.value);
        let route = declared.map(|declared| &declared.route);
        let csv_route = route.filter(|route| route.offers_csv);
        let flavour = csv_route.and_then(|_| asked_flavour(&request));
        let known_tags = request.headers().get(IF_NONE_MATCH).cloned();

        let admitted = self.admit(&request, route);
        let mut response = match admitted {
            Ok(router) => {
                if flavour.is_some() && request.method() == Method::HEAD {
                    // The table is made from the JSON body. hyper still sends no body.
                    *request.method_mut() = Method::GET;
                }
                router.clone().oneshot(request).await.into_response()
            }
            Err(problem) => problem.into_response(),
        };
        if let Some(route) = csv_route
            && let Some(flavour) = flavour
            && response.status() == StatusCode::OK
        {
            response = Box::pin(as_csv(response, route, flavour)).await;
        }

        if let Some(known_tags) = &known_tags
            && response.headers().get(ETAG).is_some_and(|tag| is_among(tag, known_tags))
        {
            make_not_modified(&mut response);
        }
        let headers = response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(const { HeaderValue::from_static("no-store") });
        headers.insert(X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });

        let timers = declared.map_or(&self.undeclared_timers, |declared| &declared.timers);
        timers.observe(response.status(), started.elapsed());
        response
    }

    /// Checks the token and then the parameters. Returns the router that serves the request.
    fn admit(&self, request: &Request<Incoming>, route: Option<&Route>) -> Result<&Router, Problem> {
        let uri = request.uri();
        let router = if uri.path().starts_with(ADMIN_PREFIX) { self.admin.enter(request)? } else { &self.open };
        if let Some(route) = route
            && let Some(query) = uri.query()
        {
            check_parameters(route, query)?;
        }
        Ok(router)
    }
}

fn with_fallbacks(router: Router) -> Router {
    router
        .fallback(async || Code::NotFound.because("there is no such route"))
        .method_not_allowed_fallback(async || Code::MethodNotAllowed.because("this route takes another method"))
        // This turns the handlers into services now, and not on every request.
        .with_state(())
}

fn make_not_modified(response: &mut Response) {
    *response.status_mut() = StatusCode::NOT_MODIFIED;
    *response.body_mut() = Body::empty();
    response.headers_mut().remove(CONTENT_LENGTH);
    response.headers_mut().remove(CONTENT_TYPE);
}

/// `None` unless the request asks for a table.
fn asked_flavour(request: &Request<Incoming>) -> Option<Flavour> {
    let pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.filter(|(name, _)| name == FORMAT).find_map(|(_, value)| Flavour::named(&value))
}

/// A table can be many times the size of its JSON, so few tables are made at once.
static CSV_PERMITS: Semaphore = Semaphore::const_new(2);

async fn as_csv(json: Response, route: &Route, flavour: Flavour) -> Response {
    let json_tag = json.headers().get(ETAG).cloned();
    let body = axum::body::to_bytes(json.into_body(), usize::MAX).await.unwrap_or_default();

    let permit = CSV_PERMITS.acquire().await;
    // The task owns the permit, since the conversion goes on even if the client hangs up.
    let convert = move || (csv::of_json(&body, flavour), permit);
    let Ok((Some(table), _)) = tokio::task::spawn_blocking(convert).await else {
        return Code::InvalidParameter.because("this answer is no table").into_response();
    };

    // The file is named for the route, since a name from the request would put the user's text in a header.
    let name = route.path.rsplit('/').find(|segment| !segment.starts_with('{')).unwrap_or_default();
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8".into()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.csv\"")),
    ];
    let answer = match json_tag {
        Some(tag) => Answer::text(table).tagged_by(&[tag.as_bytes(), &[flavour as u8]]),
        None => Answer::text(table),
    };
    (headers, answer).into_response()
}

/// Refuses a parameter that the route does not take.
fn check_parameters(route: &Route, query: &str) -> Result<(), Problem> {
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let is_format = name == FORMAT && route.offers_csv && is_known_format(&value);
        let is_declared = route.parameters.iter().any(|known| *known == name);
        if is_declared || is_format || name == CACHE_BUSTER || name.is_empty() {
            continue;
        }

        let shortened = &name.as_bytes()[..name.floor_char_boundary(MAX_ECHOED_NAME_BYTES)];
        let name: String = form_urlencoded::byte_serialize(shortened).collect();
        let formats = if route.offers_csv { ", and format=csv" } else { "" };
        let detail = format!("this route has no parameter {name}; it takes {:?}{formats}", route.parameters);
        return Err(Code::InvalidParameter.because(detail));
    }
    Ok(())
}

fn is_known_format(value: &str) -> bool {
    value.is_empty() || value.eq_ignore_ascii_case("json") || Flavour::named(value).is_some()
}

/// `If-None-Match` disregards whether a tag is weak.
fn is_among(tag: &HeaderValue, known_tags: &HeaderValue) -> bool {
    let tag = tag.to_str().unwrap_or_default().trim_start_matches("W/");
    let known_tags = known_tags.to_str().unwrap_or_default();
    known_tags.split(',').map(|known| known.trim().trim_start_matches("W/")).any(|known| known == "*" || known == tag)
}

//! `GET /api/v1/admin/latency`, `…/routes` and `…/series`

use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::figures::{Figures, RecentFigures};
use super::reader::{Day, Reader};
use crate::calendar::Moment;
use crate::web::UnknownParameters::Skipped;
use crate::web::{Answer, Problem, Query, Routes};

pub fn routes(reader: Arc<Reader>) -> Routes {
    let all = [routes!(latency_summary), routes!(latency_routes), routes!(latency_series)];
    all.into_iter()
        .fold(Routes::default(), |routes, route| routes.add(super::NAME, Skipped, &reader, route))
        .with_schema::<Sort>()
}

/// `unavailable`: Redis is unreachable. Unless `ok`, counts are 0 and times null.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Measured {
    Ok,
    Empty,
    Unavailable,
}

#[derive(Serialize, ToSchema)]
struct LatencyHeading {
    date: NaiveDate,
    state: Measured,
    /// False if the day starts before what is kept whole.
    complete: bool,
    /// The day has reached `latency.max_routes`, so further routes count under `(other)`.
    truncated: bool,
}

impl LatencyHeading {
    fn new(date: NaiveDate, day: &Day, is_empty: bool) -> Self {
        let state = match (day.available, is_empty) {
            (false, _) => Measured::Unavailable,
            (true, true) => Measured::Empty,
            (true, false) => Measured::Ok,
        };
        Self { date, state, complete: day.complete, truncated: day.sum.is_truncated() }
    }
}

#[derive(Serialize, ToSchema)]
struct LatencySummary<'a> {
    #[serde(flatten)]
    heading: LatencyHeading,
    route: Option<&'a str>,
    #[serde(flatten)]
    figures: Figures,
    /// Null when `route` is given.
    recent: Option<RecentFigures>,
}

/// A day's response times, of all routes or of one
#[utoipa::path(get, path = "/api/v1/admin/latency", tag = "latency",
    params(
        ("date" = Option<NaiveDate>, Query, description = "Today by default"),
        ("route" = Option<String>, Query, description = "A name as in the list of routes"),
    ),
    responses((status = 200, description = "The figures", body = LatencySummary)))]
async fn latency_summary(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::of(&uri);
    let (route, (date, day)) = (query.text("route")?, reader.day(query.date()?).await?);
    let histogram = match route {
        None => day.sum.total(),
        Some(route) => {
            day.sum.routes.iter().find(|(name, _)| name == route).map(|(_, of)| of.clone()).unwrap_or_default()
        }
    };
    let (heading, recent) = (
        LatencyHeading::new(date, &day, histogram.count == 0),
        route.is_none().then(|| RecentFigures::of(&day.samples)),
    );
    Ok(Answer::private(&LatencySummary { heading, route, figures: (&histogram).into(), recent }))
}

#[derive(Clone, Copy, ToSchema)]
#[schema(rename_all = "lowercase")]
enum Sort {
    Count,
    Avg,
    P95,
    P99,
}

#[derive(Serialize, ToSchema)]
struct RouteFigures<'a> {
    route: &'a str,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize, ToSchema)]
struct LatencyRoutes<'a> {
    #[serde(flatten)]
    heading: LatencyHeading,
    routes: Vec<RouteFigures<'a>>,
}

/// A day's routes, the greatest first
#[utoipa::path(get, path = "/api/v1/admin/latency/routes", tag = "latency",
    params(
        ("date" = Option<NaiveDate>, Query, description = "Today by default"),
        ("sort" = Option<Sort>, Query, description = "p95 by default"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 2000, description = "50 by default"),
    ),
    responses((status = 200, description = "The routes", body = LatencyRoutes)))]
async fn latency_routes(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::of(&uri);
    let sort =
        query.choice("sort", &[("count", Sort::Count), ("avg", Sort::Avg), ("p95", Sort::P95), ("p99", Sort::P99)])?;
    let (limit, (date, day)) = (query.limit(50, 2000)?, reader.day(query.date()?).await?);
    let size = |route: &RouteFigures<'_>| match sort.unwrap_or(Sort::P95) {
        Sort::Count => route.figures.count as f64,
        Sort::Avg => route.figures.avg_ms.unwrap_or(0.0),
        Sort::P95 => route.figures.p95_ms.unwrap_or(0.0),
        Sort::P99 => route.figures.p99_ms.unwrap_or(0.0),
    };
    let mut routes: Vec<RouteFigures<'_>> =
        day.sum.routes.iter().map(|(route, of)| RouteFigures { route, figures: of.into() }).collect();
    routes.sort_by(|a, b| size(b).total_cmp(&size(a)).then(a.route.cmp(b.route)));
    routes.truncate(limit);
    Ok(Answer::private(&LatencyRoutes { heading: LatencyHeading::new(date, &day, routes.is_empty()), routes }))
}

#[derive(Serialize, ToSchema)]
struct Point {
    start: DateTime<FixedOffset>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize, ToSchema)]
struct LatencySeries {
    #[serde(flatten)]
    heading: LatencyHeading,
    points: Vec<Point>,
}

/// A day's response times, for each five minutes that had a request
#[utoipa::path(get, path = "/api/v1/admin/latency/series", tag = "latency",
    params(("date" = Option<NaiveDate>, Query, description = "Today by default")),
    responses((status = 200, description = "The points, in order", body = LatencySeries)))]
async fn latency_series(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    let (date, day) = reader.day(Query::of(&uri).date()?).await?;
    let start = |slot: i64| reader.calendar.local(Moment(slot.saturating_mul(Moment::SECOND)));
    let points: Vec<Point> =
        day.sum.slots.iter().map(|(slot, of)| Point { start: start(*slot), figures: of.into() }).collect();
    Ok(Answer::private(&LatencySeries { heading: LatencyHeading::new(date, &day, points.is_empty()), points }))
}

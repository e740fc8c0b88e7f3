//! `GET /api/v1/admin/latency`, `…/routes`, `…/series` and `…/services`

use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use chrono::{DateTime, FixedOffset};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::chunk::{SLOT, SLOTS_PER_HOUR};
use super::figures::{Figures, Heading, ListHeading, RecentFigures};
use super::histogram::Histogram;
use super::parameters::{LimitParameter, RouteParameter, SelectionParameters, route_limit};
use super::reader::{Reader, WHOLE_DAY};
use super::selection::Selection;
use super::totals::{Grouping, Totals};
use super::{NAME, changes, gauges, objectives};
use crate::web::{Answer, Code, Problem, Query, Routes};

const MAX_POINTS: i64 = 10_000;

pub fn routes(reader: &Arc<Reader>) -> Routes {
    Routes::default()
        .add(NAME, reader, routes!(latency_summary))
        .add(NAME, reader, routes!(latency_routes))
        .add(NAME, reader, routes!(latency_series))
        .add(NAME, reader, routes!(latency_services))
        .add(NAME, reader, routes!(changes::latency_changes))
        .add(NAME, reader, routes!(objectives::latency_objectives))
        .add(NAME, reader, routes!(gauges::latency_metrics))
        .with_schema::<Sort>()
}

#[derive(Serialize, ToSchema)]
struct LatencySummary<'a> {
    #[serde(flatten)]
    heading: Heading<'a>,
    route: Option<&'a str>,
    #[serde(flatten)]
    figures: Figures,
    /// Null unless all of one day is asked for.
    recent: Option<RecentFigures>,
}

/// Response times, of all routes or of one
#[utoipa::path(get, path = "/api/v1/admin/latency", tag = "latency",
    params(SelectionParameters, RouteParameter),
    responses((status = 200, description = "The figures", body = LatencySummary)))]
async fn latency_summary(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, summary).await
}

async fn summary(reader: Arc<Reader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::parse(&uri);
    let selection = Selection::of(&query, &reader.calendar)?.with_route(&query)?;
    let totals = reader.totals(selection, Grouping::default()).await?;
    let recent = recent_figures(&reader, &totals).await?;

    // Without a grouping there is at most one row.
    let figures = match totals.rows().first() {
        Some(row) => Figures::from(row.histogram),
        None => Figures::from(&Histogram::default()),
    };
    let heading = Heading::of(&totals, &reader.calendar);
    Ok(Answer::private(&LatencySummary { heading, route: totals.selection.route.as_deref(), figures, recent }))
}

/// The raw samples have no time, service or route, so they only answer a question about all of one day.
async fn recent_figures(reader: &Reader, totals: &Totals) -> Result<Option<RecentFigures>, Problem> {
    let calendar = &reader.calendar;
    let selection = &totals.selection;
    let day = calendar.day_of(selection.from);
    let is_one_day = selection.from == calendar.start_of(day, 0) && selection.to == calendar.start_of(day, 1);
    if !is_one_day || selection.service.is_some() || selection.route.is_some() {
        return Ok(None);
    }
    if !totals.is_available {
        return Ok(Some(RecentFigures::of(&[], false)));
    }

    let samples = reader.unless_down(reader.samples(day).await)?;
    Ok(samples.map(|samples| RecentFigures::of(&samples, totals.is_estimated())))
}

#[derive(Clone, Copy, ToSchema)]
#[schema(rename_all = "lowercase")]
enum Sort {
    Count,
    Errors,
    Avg,
    P95,
    P99,
    Max,
}

impl Sort {
    fn of(query: &Query<'_>) -> Result<Self, Problem> {
        let options = [
            ("count", Self::Count),
            ("errors", Self::Errors),
            ("avg", Self::Avg),
            ("p95", Self::P95),
            ("p99", Self::P99),
            ("max", Self::Max),
        ];
        Ok(query.choice("sort", &options)?.unwrap_or(Self::P95))
    }

    fn key(self, figures: &Figures) -> f64 {
        match self {
            Self::Count => figures.count as f64,
            Self::Errors => figures.error_count as f64,
            Self::Avg => figures.avg_ms.unwrap_or(0.0),
            Self::P95 => figures.p95_ms.unwrap_or(0.0),
            Self::P99 => figures.p99_ms.unwrap_or(0.0),
            Self::Max => figures.max_ms.unwrap_or(0.0),
        }
    }

    /// Equal rows keep their order.
    fn greatest_first<T>(self, rows: &mut [T], figures_of: fn(&T) -> &Figures) {
        rows.sort_by(|a, b| self.key(figures_of(b)).total_cmp(&self.key(figures_of(a))));
    }
}

#[derive(Serialize, ToSchema)]
struct RouteFigures<'a> {
    route: &'a str,
    #[serde(flatten)]
    figures: Figures,
    /// The services whose routes of this name are added up.
    services: Vec<&'a str>,
}

#[derive(Serialize, ToSchema)]
struct LatencyRoutes<'a> {
    #[serde(flatten)]
    heading: ListHeading<'a>,
    /// How many there are, without the limit.
    total: usize,
    routes: Vec<RouteFigures<'a>>,
}

/// The routes, the greatest first
#[utoipa::path(get, path = "/api/v1/admin/latency/routes", tag = "latency",
    params(
        SelectionParameters,
        ("q" = Option<String>, Query, description = "A part of the name, in any letter case"),
        ("sort" = Option<Sort>, Query, description = "p95 by default"),
        LimitParameter,
    ),
    responses((status = 200, description = "The routes", body = LatencyRoutes)))]
async fn latency_routes(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, by_route).await
}

async fn by_route(reader: Arc<Reader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::parse(&uri);
    let limit = route_limit(&query)?;
    let search = query.text("q")?.map(str::to_lowercase);
    let selection = Selection::of(&query, &reader.calendar)?;
    let totals = reader.totals(selection, Grouping { by_route: true, ..Grouping::default() }).await?;

    let mut routes = Vec::new();
    for row in totals.rows() {
        let is_match = search.as_ref().is_none_or(|search| row.route.to_lowercase().contains(search));
        if is_match {
            let services = totals.services_of(row.route);
            routes.push(RouteFigures { route: row.route, figures: row.histogram.into(), services });
        }
    }
    Sort::of(&query)?.greatest_first(&mut routes, |route| &route.figures);

    let total = routes.len();
    routes.truncate(limit);
    Ok(Answer::private(&LatencyRoutes { heading: ListHeading::of(&totals, &reader.calendar), total, routes }))
}

#[derive(Serialize, ToSchema)]
struct ServiceFigures<'a> {
    service: &'a str,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize, ToSchema)]
struct LatencyServices<'a> {
    #[serde(flatten)]
    heading: ListHeading<'a>,
    services: Vec<ServiceFigures<'a>>,
}

/// The services, the greatest first
#[utoipa::path(get, path = "/api/v1/admin/latency/services", tag = "latency",
    params(SelectionParameters, ("sort" = Option<Sort>, Query, description = "p95 by default")),
    responses((status = 200, description = "The services", body = LatencyServices)))]
async fn latency_services(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, by_service).await
}

async fn by_service(reader: Arc<Reader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::parse(&uri);
    let selection = Selection::of(&query, &reader.calendar)?;
    let totals = reader.totals(selection, Grouping { by_service: true, ..Grouping::default() }).await?;

    let mut services = Vec::new();
    for row in totals.rows() {
        services.push(ServiceFigures { service: row.service, figures: row.histogram.into() });
    }
    Sort::of(&query)?.greatest_first(&mut services, |service| &service.figures);

    Ok(Answer::private(&LatencyServices { heading: ListHeading::of(&totals, &reader.calendar), services }))
}

#[derive(Serialize, ToSchema)]
struct Point {
    start: DateTime<FixedOffset>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize, ToSchema)]
struct LatencySeries<'a> {
    #[serde(flatten)]
    heading: ListHeading<'a>,
    route: Option<&'a str>,
    points: Vec<Point>,
}

/// Response times for each step that had a request
#[utoipa::path(get, path = "/api/v1/admin/latency/series", tag = "latency",
    params(
        SelectionParameters,
        RouteParameter,
        ("step" = Option<String>, Query, description = "5m (the default), 1h or 1d"),
    ),
    responses((status = 200, description = "The points, in order", body = LatencySeries)))]
async fn latency_series(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, by_step).await
}

async fn by_step(reader: Arc<Reader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::parse(&uri);
    let calendar = &reader.calendar;
    let selection = Selection::of(&query, calendar)?.with_route(&query)?;
    let slots = query.choice("step", &[("5m", 1), ("1h", SLOTS_PER_HOUR), ("1d", WHOLE_DAY)])?.unwrap_or(1);
    if selection.micros() / SLOT / i64::from(slots) > MAX_POINTS {
        return Err(Code::InvalidParameter.because("step gives over 10,000 points in this range; take a longer one"));
    }
    let totals = reader.totals(selection, Grouping { slots_per_point: Some(slots), ..Grouping::default() }).await?;

    let mut points = Vec::new();
    for row in totals.rows() {
        points.push(Point { start: calendar.local(row.start), figures: row.histogram.into() });
    }

    let heading = ListHeading::of(&totals, calendar);
    Ok(Answer::private(&LatencySeries { heading, route: totals.selection.route.as_deref(), points }))
}

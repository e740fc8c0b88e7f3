//! `GET /api/v1/admin/latency`, `…/routes`, `…/series` and `…/services`

use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::Serialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::chunk::{SLOT, SLOTS_PER_HOUR};
use super::figures::{Figures, Heading, RecentFigures};
use super::reader::{Reader, WHOLE_DAY};
use super::selection::Selection;
use super::totals::Grouping;
use super::{NAME, changes, gauges, objectives};
use crate::web::{Answer, Code, Problem, Query, Routes};

const MAX_POINTS: i64 = 10_000;

pub fn routes(reader: &Arc<Reader>) -> Routes {
    let all = [
        routes!(latency_summary),
        routes!(latency_routes),
        routes!(latency_series),
        routes!(latency_services),
        routes!(changes::latency_changes),
        routes!(objectives::latency_objectives),
        routes!(gauges::latency_metrics),
    ];
    let add = |routes: Routes, route| routes.add(NAME, reader, route);
    all.into_iter().fold(Routes::default(), add).with_schema::<Sort>()
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it describes what `Selection::of` reads")]
struct Selecting {
    /// Today by default
    date: Option<NaiveDate>,
    /// In place of date: a date, or a time on a five-minute mark
    from: Option<String>,
    /// A date, included, or a time on a five-minute mark, excluded; today by default
    to: Option<String>,
    /// All by default
    service: Option<String>,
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
    params(Selecting, ("route" = Option<String>, Query, description = "A name as in the list of routes")),
    responses((status = 200, description = "The figures", body = LatencySummary)))]
async fn latency_summary(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, summary).await
}

async fn summary(reader: Arc<Reader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::of(&uri);
    let calendar = &reader.calendar;
    let totals = reader.totals(Selection::of(&query, calendar)?.with_route(&query)?, Grouping::default()).await?;
    let Selection { from, to, service, route } = &totals.selection;
    let day = calendar.day_of(*from);
    let is_one_day = (*from, *to) == (calendar.start_of(day, 0), calendar.start_of(day, 1));
    let recent = match is_one_day && service.is_none() && route.is_none() {
        true if totals.is_available => reader.unless_down(reader.samples(day).await)?,
        is_wanted => is_wanted.then(Vec::new),
    };
    Ok(Answer::private(&LatencySummary {
        heading: Heading::of(&totals, calendar),
        route: route.as_deref(),
        figures: totals.rows().first().map_or(&Default::default(), |row| row.histogram).into(),
        recent: recent.map(|samples| RecentFigures::of(&samples)),
    }))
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
    /// Keeps the order of those that are equal.
    fn greatest_first<T>(query: &Query<'_>, rows: &mut [T], figures: fn(&T) -> &Figures) -> Result<(), Problem> {
        let options = [
            ("count", Self::Count),
            ("errors", Self::Errors),
            ("avg", Self::Avg),
            ("p95", Self::P95),
            ("p99", Self::P99),
            ("max", Self::Max),
        ];
        let sort = query.choice("sort", &options)?.unwrap_or(Self::P95);
        let size = |figures: &Figures| match sort {
            Self::Count => figures.count as f64,
            Self::Errors => figures.error_count as f64,
            Self::Avg => figures.avg_ms.unwrap_or(0.0),
            Self::P95 => figures.p95_ms.unwrap_or(0.0),
            Self::P99 => figures.p99_ms.unwrap_or(0.0),
            Self::Max => figures.max_ms.unwrap_or(0.0),
        };
        rows.sort_by(|a, b| size(figures(b)).total_cmp(&size(figures(a))));
        Ok(())
    }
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
    heading: Heading<'a>,
    /// How many there are, without the limit.
    total: usize,
    routes: Vec<RouteFigures<'a>>,
}

/// The routes, the greatest first
#[utoipa::path(get, path = "/api/v1/admin/latency/routes", tag = "latency",
    params(
        Selecting,
        ("q" = Option<String>, Query, description = "A part of the name, in any letter case"),
        ("sort" = Option<Sort>, Query, description = "p95 by default"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 2000, description = "50 by default"),
    ),
    responses((status = 200, description = "The routes", body = LatencyRoutes)))]
async fn latency_routes(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, by_route).await
}

async fn by_route(reader: Arc<Reader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::of(&uri);
    let grouping = Grouping { route: true, ..Grouping::default() };
    let limit = query.limit(50, 2000)?;
    let part = query.text("q")?.map(str::to_lowercase);
    let totals = reader.totals(Selection::of(&query, &reader.calendar)?, grouping).await?;
    let rows = totals
        .rows()
        .into_iter()
        .filter(|row| part.as_ref().is_none_or(|part| row.route.to_lowercase().contains(part)));
    let mut routes = Vec::from_iter(rows.map(|row| RouteFigures { route: row.route, figures: row.histogram.into() }));
    Sort::greatest_first(&query, &mut routes, |route| &route.figures)?;
    let total = routes.len();
    routes.truncate(limit);
    Ok(Answer::private(&LatencyRoutes { heading: Heading::of(&totals, &reader.calendar), total, routes }))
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
    heading: Heading<'a>,
    services: Vec<ServiceFigures<'a>>,
}

/// The services, the greatest first
#[utoipa::path(get, path = "/api/v1/admin/latency/services", tag = "latency",
    params(Selecting, ("sort" = Option<Sort>, Query, description = "p95 by default")),
    responses((status = 200, description = "The services", body = LatencyServices)))]
async fn latency_services(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, by_service).await
}

async fn by_service(reader: Arc<Reader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::of(&uri);
    let grouping = Grouping { service: true, ..Grouping::default() };
    let totals = reader.totals(Selection::of(&query, &reader.calendar)?, grouping).await?;
    let rows = totals.rows().into_iter();
    let mut services =
        Vec::from_iter(rows.map(|row| ServiceFigures { service: row.service, figures: row.histogram.into() }));
    Sort::greatest_first(&query, &mut services, |service| &service.figures)?;
    Ok(Answer::private(&LatencyServices { heading: Heading::of(&totals, &reader.calendar), services }))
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
    heading: Heading<'a>,
    route: Option<&'a str>,
    points: Vec<Point>,
}

/// Response times for each step that had a request
#[utoipa::path(get, path = "/api/v1/admin/latency/series", tag = "latency",
    params(
        Selecting,
        ("route" = Option<String>, Query, description = "A name as in the list of routes"),
        ("step" = Option<String>, Query, description = "5m (the default), 1h or 1d"),
    ),
    responses((status = 200, description = "The points, in order", body = LatencySeries)))]
async fn latency_series(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, by_step).await
}

async fn by_step(reader: Arc<Reader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::of(&uri);
    let calendar = &reader.calendar;
    let selection = Selection::of(&query, calendar)?.with_route(&query)?;
    let step = query.choice("step", &[("5m", 1), ("1h", SLOTS_PER_HOUR), ("1d", WHOLE_DAY)])?.unwrap_or(1);
    if (selection.to.0 - selection.from.0) / SLOT / i64::from(step) > MAX_POINTS {
        return Err(Code::InvalidParameter.because("step gives over 10,000 points in this range; take a longer one"));
    }
    let totals = reader.totals(selection, Grouping { step: Some(step), ..Grouping::default() }).await?;
    let rows = totals.rows().into_iter();
    let points = rows.map(|row| Point { start: calendar.local(row.start), figures: row.histogram.into() }).collect();
    let heading = Heading::of(&totals, calendar);
    let route = totals.selection.route.as_deref();
    Ok(Answer::private(&LatencySeries { heading, route, points }))
}

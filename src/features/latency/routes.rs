//! `GET /api/v1/admin/latency`, `…/routes` and `…/series`

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::extract::State;
use axum::http::Uri;
use axum::routing::get;
use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::Serialize;
use utoipa::ToSchema;

use super::histogram::{Histogram, nearest_rank};
use super::segment::Segment;
use super::{keys, rules};
use crate::calendar::{Calendar, Moment};
use crate::config::LatencySettings;
use crate::metrics::METRICS;
use crate::stores::redis::{Call, Script, Space};
use crate::stores::{Outage, StoreResult};
use crate::web::{Answer, Code, Problem, Query, Recent};

static READ: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "no-writes",
        "check_format() return { redis.call('LRANGE', key(), 0, -1), redis.call('LRANGE', key(), 0, -1) }",
    )
});

#[derive(utoipa::OpenApi)]
#[openapi(paths(latency_summary, latency_routes, latency_series), components(schemas(Sort)))]
pub struct Api;

pub fn router(reader: Arc<Reader>) -> Router {
    Router::new()
        .route("/api/v1/admin/latency", get(latency_summary))
        .route("/api/v1/admin/latency/routes", get(latency_routes))
        .route("/api/v1/admin/latency/series", get(latency_series))
        .with_state(reader)
}

#[derive(Default)]
struct Day {
    available: bool,
    sum: Segment,
    /// Sorted, in microseconds.
    samples: Vec<u64>,
}

impl Day {
    fn state(&self, is_empty: bool) -> Measured {
        match (self.available, is_empty) {
            (false, _) => Measured::Unavailable,
            (true, true) => Measured::Empty,
            (true, false) => Measured::Ok,
        }
    }
}

pub struct Reader {
    space: Space,
    calendar: Calendar,
    settings: LatencySettings,
    recent: Recent<NaiveDate, Day>,
    outage: Outage,
}

impl Reader {
    pub fn new(space: Space, calendar: Calendar, settings: &LatencySettings) -> Arc<Self> {
        let recent = Recent::new(|day: &Day| day.sum.size() + size_of_val(day.samples.as_slice()));
        Arc::new(Self {
            space,
            calendar,
            settings: settings.clone(),
            recent,
            outage: Outage::new("reading response times"),
        })
    }

    async fn day(self: &Arc<Self>, query: &Query<'_>) -> Result<(NaiveDate, Arc<Day>), Problem> {
        let date = query.date()?.unwrap_or_else(|| self.calendar.today());
        if rules::expiry(&self.calendar, date, &self.settings) <= self.calendar.now() {
            let days = self.settings.retention_days;
            return Err(
                Code::OutOfRetention.because(format!("response times are kept for {days} days after their day ends"))
            );
        }
        let reader = self.clone();
        let fetch = async move {
            let day = reader.fetch(date).await;
            reader.outage.note(&day);
            Ok(day.unwrap_or_default())
        };
        // Asked every time, so that a day kept from a moment ago never hides an outage.
        let day = match self.space.redis.run::<()>(redis::cmd("EXISTS").arg(self.space.key("meta"))).await {
            Ok(()) => self.recent.get(date, |_| fetch).await?,
            Err(error) => {
                self.outage.begin(error);
                Arc::default()
            }
        };
        if !day.available {
            METRICS.fallbacks.with_label_values(&["latency"]).inc();
        }
        Ok((date, day))
    }

    async fn fetch(&self, date: NaiveDate) -> StoreResult<Day> {
        let mut call = Call::default();
        call.key(self.space.key(keys::segments(date))).key(self.space.key(keys::samples(date)));
        let (segments, samples): (Vec<Vec<u8>>, Vec<f64>) = self.space.run(&READ, &call).await?;
        let mut samples: Vec<u64> = samples.iter().map(|millis| (millis * 1000.0).round() as u64).collect();
        samples.sort_unstable();
        Ok(Day { available: true, sum: Segment::sum(&segments, self.settings.max_routes)?, samples })
    }
}

/// `unavailable`: Redis is unreachable. Unless `ok`, counts are 0 and times null.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Measured {
    Ok,
    Empty,
    Unavailable,
}

/// Percentiles are nearest-rank, within 1%; the rest is exact to the microsecond.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Figures {
    count: u64,
    /// Status 500 and above.
    error_count: u64,
    avg_ms: Option<f64>,
    min_ms: Option<f64>,
    max_ms: Option<f64>,
    p50_ms: Option<f64>,
    p90_ms: Option<f64>,
    p95_ms: Option<f64>,
    p99_ms: Option<f64>,
}

fn millis(micros: u64) -> f64 {
    micros as f64 / 1000.0
}

fn mean(sum: u128, count: u64) -> Option<f64> {
    sum.saturating_add(u128::from(count / 2)).checked_div(count.into()).map(|micros| millis(micros as u64))
}

impl From<&Histogram> for Figures {
    fn from(histogram: &Histogram) -> Self {
        let measured = |micros: u64| (histogram.count > 0).then(|| millis(micros));
        let [p50_ms, p90_ms, p95_ms, p99_ms] =
            [50, 90, 95, 99].map(|percent| histogram.percentile(percent).map(millis));
        let (avg_ms, min_ms, max_ms) =
            (mean(histogram.sum, histogram.count), measured(histogram.min), measured(histogram.max));
        Self {
            count: histogram.count,
            error_count: histogram.errors,
            avg_ms,
            min_ms,
            max_ms,
            p50_ms,
            p90_ms,
            p95_ms,
            p99_ms,
        }
    }
}

/// Exact, over the day's last raw samples.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RecentFigures {
    sample_count: u64,
    avg_ms: Option<f64>,
    p50_ms: Option<f64>,
    p95_ms: Option<f64>,
    p99_ms: Option<f64>,
}

impl RecentFigures {
    fn of(sorted: &[u64]) -> Self {
        let sample_count = sorted.len() as u64;
        let at =
            |percent: u8| sorted.get(nearest_rank(sample_count, percent).checked_sub(1)? as usize).copied().map(millis);
        let avg_ms = mean(sorted.iter().copied().map(u128::from).sum(), sample_count);
        Self { sample_count, avg_ms, p50_ms: at(50), p95_ms: at(95), p99_ms: at(99) }
    }
}

#[derive(Serialize, ToSchema)]
struct LatencySummary<'a> {
    date: NaiveDate,
    route: Option<&'a str>,
    state: Measured,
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
    let (route, (date, day)) = (query.text("route")?, reader.day(&query).await?);
    let histogram = match route {
        None => day.sum.total(),
        Some(route) => {
            day.sum.routes.iter().find(|(name, _)| name == route).map(|(_, of)| of.clone()).unwrap_or_default()
        }
    };
    let (state, recent) = (day.state(histogram.count == 0), route.is_none().then(|| RecentFigures::of(&day.samples)));
    Ok(Answer::private(&LatencySummary { date, route, state, figures: (&histogram).into(), recent }))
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
    date: NaiveDate,
    state: Measured,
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
    let (limit, (date, day)) = (query.limit(50, 2000)?, reader.day(&query).await?);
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
    Ok(Answer::private(&LatencyRoutes { date, state: day.state(routes.is_empty()), routes }))
}

#[derive(Serialize, ToSchema)]
struct Point {
    start: DateTime<FixedOffset>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize, ToSchema)]
struct LatencySeries {
    date: NaiveDate,
    state: Measured,
    points: Vec<Point>,
}

/// A day's response times, for each five minutes that had a request
#[utoipa::path(get, path = "/api/v1/admin/latency/series", tag = "latency",
    params(("date" = Option<NaiveDate>, Query, description = "Today by default")),
    responses((status = 200, description = "The points, in order", body = LatencySeries)))]
async fn latency_series(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    let (date, day) = reader.day(&Query::of(&uri)).await?;
    let start = |slot: i64| reader.calendar.local(Moment(slot.saturating_mul(Moment::SECOND)));
    let points: Vec<Point> =
        day.sum.slots.iter().map(|(slot, of)| Point { start: start(*slot), figures: of.into() }).collect();
    Ok(Answer::private(&LatencySeries { date, state: day.state(points.is_empty()), points }))
}

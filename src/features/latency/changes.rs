//! `GET /api/v1/admin/latency/changes`

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use chrono::Days;
use serde::Serialize;
use utoipa::ToSchema;

use super::chunk::SLOT;
use super::figures::{Figures, Heading, Measured};
use super::histogram::Histogram;
use super::parameters::{LimitParameter, route_limit};
use super::reader::Reader;
use super::selection::{Selection, mark_before, read_service};
use super::totals::{Grouping, Totals};
use crate::calendar::{Calendar, Moment, in_zone};
use crate::config::duration;
use crate::web::{Answer, Code, Problem, Query};

const MAX_WINDOW_DAYS: i64 = 7;
const MAX_BASELINE_DAYS: i64 = 366;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RouteChange<'a> {
    service: &'a str,
    route: &'a str,
    /// The rise of the average, times the count after. Null if there was no request before.
    lost_ms: Option<f64>,
    before: Figures,
    after: Figures,
}

#[derive(Serialize, ToSchema)]
struct LatencyChanges<'a> {
    state: Measured,
    /// The pipeline is stopped or stalled, so the latest timings may be missing.
    stale: bool,
    /// Both sides are.
    complete: bool,
    before: Heading<'a>,
    after: Heading<'a>,
    /// Those with a request after, by the time that users lost.
    routes: Vec<RouteChange<'a>>,
}

/// What got slower after a deploy
#[utoipa::path(get, path = "/api/v1/admin/latency/changes", tag = "latency",
    params(
        ("at" = String, Query, description = "The time of the change. Unless it is on a five-minute mark, its five minutes are left out"),
        ("window" = Option<String>, Query, description = "On each side, up to 7d; 1h by default"),
        ("baseline" = Option<String>, Query, description = "Such as 7d: compare with the same window that much earlier"),
        ("service" = Option<String>, Query, description = "All by default"),
        LimitParameter,
    ),
    responses((status = 200, description = "The routes", body = LatencyChanges)))]
pub async fn latency_changes(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, compare).await
}

async fn compare(reader: Arc<Reader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::parse(&uri);
    let calendar = &reader.calendar;
    let changed_at = query.moment("at", calendar)?.ok_or_else(|| Code::InvalidParameter.because("at is missing"))?;
    let window = read_length(&query, "window", MAX_WINDOW_DAYS)?.unwrap_or(Moment::HOUR);

    // The first five-minute mark at or after the change.
    let after_start = mark_before(Moment(changed_at.0 + SLOT - 1));
    let before_start = match read_length(&query, "baseline", MAX_BASELINE_DAYS)? {
        None => Moment(mark_before(changed_at).0 - window),
        Some(baseline) if baseline >= window => earlier(after_start, baseline, calendar),
        Some(_) => return Err(Code::InvalidParameter.because("baseline must be at least as long as window")),
    };
    let service = read_service(&query)?;
    let limit = route_limit(&query)?;

    let read_window = |from: Moment| {
        let selection = Selection { service: service.clone(), ..Selection::between(from, Moment(from.0 + window)) };
        reader.totals(selection, Grouping { by_service: true, by_route: true, slots_per_point: None })
    };
    let before = read_window(before_start).await?;
    let after = read_window(after_start).await?;

    let mut routes = route_changes(&before, &after);
    routes.truncate(limit);
    Ok(Answer::private(&LatencyChanges {
        state: Measured::new(before.is_available && after.is_available, routes.is_empty()),
        stale: after.is_stale,
        complete: before.is_complete && after.is_complete,
        before: Heading::of(&before, calendar),
        after: Heading::of(&after, calendar),
        routes,
    }))
}

/// Reads a length of time, in microseconds.
fn read_length(query: &Query<'_>, name: &str, max_days: i64) -> Result<Option<i64>, Problem> {
    let Some(text) = query.text(name)? else { return Ok(None) };
    match duration::parse(text).and_then(|length| i64::try_from(length.as_micros()).ok()) {
        Some(micros) if (1..=max_days * Moment::DAY).contains(&micros) && micros % SLOT == 0 => Ok(Some(micros)),
        _ => {
            let cause = format!("{name} must be a multiple of 5m up to {max_days}d, such as 1h");
            Err(Code::InvalidParameter.because(cause))
        }
    }
}

/// Going back by whole days keeps the local time of day, even if the clocks have changed in between.
fn earlier(time: Moment, micros: i64, calendar: &Calendar) -> Moment {
    if micros % Moment::DAY != 0 {
        return Moment(time.0 - micros);
    }
    let days = Days::new((micros / Moment::DAY) as u64);
    in_zone(calendar.local(time).naive_local() - days, calendar.zone)
}

/// The routes that had a request after the change. The route that lost users the most time comes first.
fn route_changes<'a>(before: &'a Totals, after: &'a Totals) -> Vec<RouteChange<'a>> {
    if !before.is_available {
        return Vec::new();
    }
    let histograms_before: HashMap<(&str, &str), &Histogram> =
        before.rows().into_iter().map(|row| ((row.service, row.route), row.histogram)).collect();

    let no_requests = Histogram::default();
    let mut changes = Vec::new();
    for row in after.rows() {
        let histogram_before = histograms_before.get(&(row.service, row.route)).copied();
        changes.push(RouteChange {
            service: row.service,
            route: row.route,
            lost_ms: histogram_before.map(|histogram| lost_millis(histogram, row.histogram)),
            before: Figures::from(histogram_before.unwrap_or(&no_requests)),
            after: Figures::from(row.histogram),
        });
    }

    changes.sort_by(|a, b| b.lost_ms.unwrap_or(f64::MIN).total_cmp(&a.lost_ms.unwrap_or(f64::MIN)));
    changes
}

/// How much longer the requests after the change took than they would have taken at the earlier average.
fn lost_millis(before: &Histogram, after: &Histogram) -> f64 {
    let average_before = before.sum as f64 / before.count as f64;
    let lost_micros = after.sum as f64 - average_before * after.count as f64;
    lost_micros.round() / 1000.0
}

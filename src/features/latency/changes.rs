//! `GET /api/v1/admin/latency/changes`

use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use chrono::Days;
use serde::Serialize;
use utoipa::ToSchema;

use super::chunk::SLOT;
use super::figures::ListHeading;
use super::parameters::{LimitParameter, route_limit};
use super::reader::Reader;
use super::route_changes::{RouteChange, route_changes};
use super::selection::{Selection, mark_before, read_service};
use super::totals::Grouping;
use crate::calendar::{Calendar, Moment, in_zone};
use crate::config::duration;
use crate::web::{Answer, Code, Problem, Query};

const MAX_WINDOW_DAYS: i64 = 7;
const MAX_BASELINE_DAYS: i64 = 366;

/// `no-baseline`: there are requests after the change, but none to compare them with.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ChangesState)]
enum Compared {
    Ok,
    Empty,
    Unavailable,
    NoBaseline,
}

#[derive(Serialize, ToSchema)]
struct LatencyChanges<'a> {
    state: Compared,
    /// The pipeline is stopped or stalled, so the latest timings may be missing.
    stale: bool,
    /// Both sides are.
    complete: bool,
    /// Either side is.
    estimated: bool,
    before: ListHeading<'a>,
    after: ListHeading<'a>,
    /// How many routes there are, without the limit.
    total: usize,
    /// What broke comes first, and then what cost users the most time.
    routes: Vec<RouteChange<'a>>,
}

/// What a deploy broke or slowed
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

    let is_available = before.is_available && after.is_available;
    let mut routes = if is_available { route_changes(&before, &after, calendar.now()) } else { Vec::new() };
    let state = if !is_available {
        Compared::Unavailable
    } else if routes.is_empty() {
        Compared::Empty
    } else if before.is_empty() {
        Compared::NoBaseline
    } else {
        Compared::Ok
    };

    let total = routes.len();
    routes.truncate(limit);
    Ok(Answer::private(&LatencyChanges {
        state,
        stale: after.is_stale(),
        complete: before.is_complete() && after.is_complete(),
        estimated: before.is_estimated() || after.is_estimated(),
        before: ListHeading::of(&before, calendar),
        after: ListHeading::of(&after, calendar),
        total,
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

//! `GET /api/v1/admin/latency/changes`

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use chrono::{Days, NaiveDateTime};
use serde::Serialize;
use utoipa::ToSchema;

use super::chunk::SLOT;
use super::figures::{Figures, Heading, Measured};
use super::histogram::Histogram;
use super::reader::Reader;
use super::selection::{Selection, mark_before};
use super::totals::Grouping;
use crate::calendar::{Calendar, Moment, in_zone};
use crate::config::duration;
use crate::web::{Answer, Code, Problem, Query};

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
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 2000, description = "50 by default"),
    ),
    responses((status = 200, description = "The routes", body = LatencyChanges)))]
pub async fn latency_changes(State(reader): State<Arc<Reader>>, uri: Uri) -> Result<Answer, Problem> {
    reader.answer(uri, compare).await
}

/// In microseconds.
fn length(query: &Query<'_>, name: &str, most_days: i64) -> Result<Option<i64>, Problem> {
    let read = |text: &str| {
        let micros = duration::parse(text).and_then(|length| i64::try_from(length.as_micros()).ok());
        let wrong = || {
            Code::InvalidParameter.because(format!("{name} must be a multiple of 5m up to {most_days}d, such as 1h"))
        };
        micros.filter(|micros| (1..=most_days * Moment::DAY).contains(micros) && micros % SLOT == 0).ok_or_else(wrong)
    };
    query.text(name)?.map(read).transpose()
}

/// Whole days go by the clock on the wall.
fn earlier(time: Moment, by: i64, calendar: &Calendar) -> Moment {
    let on_the_wall = |time: NaiveDateTime| in_zone(time - Days::new((by / Moment::DAY) as u64), calendar.zone);
    if by % Moment::DAY == 0 { on_the_wall(calendar.local(time).naive_local()) } else { Moment(time.0 - by) }
}

async fn compare(reader: Arc<Reader>, uri: Uri) -> Result<Answer, Problem> {
    let query = Query::of(&uri);
    let calendar = &reader.calendar;
    let at = query.moment("at", calendar)?.ok_or_else(|| Code::InvalidParameter.because("at is missing"))?;
    let window = length(&query, "window", 7)?.unwrap_or(Moment::HOUR);
    let after = mark_before(Moment(at.0 + SLOT - 1));
    let before = match length(&query, "baseline", 366)? {
        None => Moment(mark_before(at).0 - window),
        Some(baseline) if baseline >= window => earlier(after, baseline, calendar),
        Some(_) => return Err(Code::InvalidParameter.because("baseline must be at least as long as window")),
    };
    let service = query.word("service", 128)?.map(String::from);
    let limit = query.limit(50, 2000)?;
    let side = |from: Moment| {
        let selection = Selection { service: service.clone(), ..Selection::between(from, Moment(from.0 + window)) };
        reader.totals(selection, Grouping { service: true, route: true, step: None })
    };
    let before = side(before).await?;
    let after = side(after).await?;

    let known =
        HashMap::<_, _>::from_iter(before.rows().into_iter().map(|row| ((row.service, row.route), row.histogram)));
    let mut routes = Vec::new();
    let nothing = Histogram::default();
    for row in after.rows().into_iter().filter(|_| before.is_available) {
        let then = known.get(&(row.service, row.route)).copied();
        let now = row.histogram;
        let lost = then.map(|then| now.sum as f64 - then.sum as f64 / then.count as f64 * now.count as f64);
        let lost_ms = lost.map(|micros| micros.round() / 1000.0);
        let before = then.unwrap_or(&nothing).into();
        let after = now.into();
        routes.push(RouteChange { service: row.service, route: row.route, lost_ms, before, after });
    }
    routes.sort_by(|a, b| b.lost_ms.unwrap_or(f64::MIN).total_cmp(&a.lost_ms.unwrap_or(f64::MIN)));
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

//! What the answers share.

use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::Serialize;
use utoipa::ToSchema;

use super::histogram::{Histogram, nearest_rank};
use super::totals::Totals;
use crate::calendar::Calendar;

/// `unavailable`: Redis is unreachable. Unless `ok`, counts are 0 and times null.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Measured {
    Ok,
    Empty,
    Unavailable,
}

impl Measured {
    pub fn new(is_available: bool, is_empty: bool) -> Self {
        match (is_available, is_empty) {
            (false, _) => Self::Unavailable,
            (true, true) => Self::Empty,
            (true, false) => Self::Ok,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = LatencyHeading)]
pub struct Heading<'a> {
    /// That of `from`.
    date: NaiveDate,
    from: DateTime<FixedOffset>,
    /// Excluded.
    to: DateTime<FixedOffset>,
    service: Option<&'a str>,
    state: Measured,
    /// The pipeline is stopped or stalled, so the latest timings may be missing.
    stale: bool,
    /// False if part of the range is not kept, or may lack timings.
    complete: bool,
    /// A limit was reached, so some routes or services count under `(other)`.
    truncated: bool,
}

impl<'a> Heading<'a> {
    pub fn of(totals: &'a Totals, calendar: &Calendar) -> Self {
        let selection = &totals.selection;
        Self {
            date: calendar.day_of(selection.from),
            from: calendar.local(selection.from),
            to: calendar.local(selection.to),
            service: selection.service.as_deref(),
            state: Measured::new(totals.is_available, totals.is_empty()),
            stale: totals.is_stale,
            complete: totals.is_complete,
            truncated: totals.is_truncated,
        }
    }
}

/// Percentiles are nearest-rank, within 1%; the rest is exact to the microsecond.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub count: u64,
    /// Those that failed, or else have a status of 500 or above.
    pub error_count: u64,
    pub avg_ms: Option<f64>,
    min_ms: Option<f64>,
    pub max_ms: Option<f64>,
    p50_ms: Option<f64>,
    p90_ms: Option<f64>,
    pub p95_ms: Option<f64>,
    pub p99_ms: Option<f64>,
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
        let avg_ms = mean(histogram.sum, histogram.count);
        let min_ms = measured(histogram.min);
        let max_ms = measured(histogram.max);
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
pub struct RecentFigures {
    sample_count: u64,
    avg_ms: Option<f64>,
    p50_ms: Option<f64>,
    p95_ms: Option<f64>,
    p99_ms: Option<f64>,
}

impl RecentFigures {
    pub fn of(sorted: &[u64]) -> Self {
        let sample_count = sorted.len() as u64;
        let at =
            |percent: u8| sorted.get(nearest_rank(sample_count, percent).checked_sub(1)? as usize).copied().map(millis);
        let avg_ms = mean(sorted.iter().copied().map(u128::from).sum(), sample_count);
        Self { sample_count, avg_ms, p50_ms: at(50), p95_ms: at(95), p99_ms: at(99) }
    }
}

//! The heading and the figures that the answers of several routes share.

use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::Serialize;
use utoipa::ToSchema;

use super::histogram::{Histogram, nearest_rank};
use super::totals::Totals;
use crate::calendar::Calendar;
use crate::pipeline::Caveats;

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
        if !is_available {
            Self::Unavailable
        } else if is_empty {
            Self::Empty
        } else {
            Self::Ok
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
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
    #[serde(flatten)]
    caveats: &'a Caveats,
    /// Only if the range's first days are no longer kept in the detail that is asked for: the time of the first figures
    /// that are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    kept_from: Option<DateTime<FixedOffset>>,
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
            stale: totals.is_stale(),
            complete: totals.is_complete(),
            truncated: totals.is_truncated,
            caveats: &totals.caveats,
            kept_from: totals.kept_from.map(|time| calendar.local(time)),
        }
    }
}

/// The heading of an answer that lists figures.
#[derive(Serialize, ToSchema)]
#[schema(as = LatencyListHeading)]
pub struct ListHeading<'a> {
    #[serde(flatten)]
    heading: Heading<'a>,
    /// Some of the figures in the range are.
    estimated: bool,
}

impl<'a> ListHeading<'a> {
    pub fn of(totals: &'a Totals, calendar: &Calendar) -> Self {
        Self { heading: Heading::of(totals, calendar), estimated: totals.is_estimated() }
    }
}

/// Percentiles are nearest-rank, within 1%. Unless estimated, the rest is exact to the microsecond.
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
    /// Some of the requests were counted from sampled spans.
    estimated: bool,
}

fn millis(micros: u64) -> f64 {
    micros as f64 / 1000.0
}

/// Rounded to the microsecond. `None` if `count` is 0.
fn mean_millis(sum_micros: u128, count: u64) -> Option<f64> {
    let half_count = u128::from(count / 2);
    let micros = sum_micros.saturating_add(half_count).checked_div(u128::from(count))?;
    Some(millis(micros as u64))
}

impl From<&Histogram> for Figures {
    fn from(histogram: &Histogram) -> Self {
        let unless_empty = |micros: u64| if histogram.count > 0 { Some(millis(micros)) } else { None };
        let percentile = |percent: u8| histogram.percentile(percent).map(millis);
        Self {
            count: histogram.count,
            error_count: histogram.errors,
            avg_ms: mean_millis(histogram.sum, histogram.count),
            min_ms: unless_empty(histogram.min),
            max_ms: unless_empty(histogram.max),
            p50_ms: percentile(50),
            p90_ms: percentile(90),
            p95_ms: percentile(95),
            p99_ms: percentile(99),
            estimated: histogram.is_estimated,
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
    /// The day has sampled spans. Each is one sample here, whatever it stands for.
    estimated: bool,
}

impl RecentFigures {
    pub fn of(sorted_micros: &[u64], estimated: bool) -> Self {
        debug_assert!(sorted_micros.is_sorted(), "samples are sorted");
        let sample_count = sorted_micros.len() as u64;
        let sum_micros: u128 = sorted_micros.iter().copied().map(u128::from).sum();
        let percentile = |percent: u8| {
            let index = nearest_rank(sample_count, percent).checked_sub(1)?;
            sorted_micros.get(index as usize).copied().map(millis)
        };
        Self {
            sample_count,
            estimated,
            avg_ms: mean_millis(sum_micros, sample_count),
            p50_ms: percentile(50),
            p95_ms: percentile(95),
            p99_ms: percentile(99),
        }
    }
}

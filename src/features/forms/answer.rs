//! One answer from a form's statistics: masked, zero-filled and cut to the dimensions asked.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::Serialize;
use utoipa::ToSchema;

use super::settings::{StatisticsSettings, Visibility};
use super::statistics::{Breakdown, OLDER, QuestionCounts, Statistics};
use crate::calendar::FIRST_DAY;

/// A daily series of more days than this leaves out its empty days.
const MAX_FILLED_DAYS: i64 = 3660;
/// Bounds a daily series that leaves out its empty days.
const MAX_SPARSE_DAYS: usize = 40_000;

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Dimension {
    Gender,
    Faculty,
    AdmissionYear,
    DailyApplications,
}

impl Dimension {
    pub const NAMED: [(&str, Self); 4] = [
        ("GENDER", Self::Gender),
        ("FACULTY", Self::Faculty),
        ("ADMISSION_YEAR", Self::AdmissionYear),
        ("DAILY_APPLICATIONS", Self::DailyApplications),
    ];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// Gets the released breakdown, which is rounded and may be masked.
    Public,
    /// Gets the live, exact breakdown.
    Admin,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub form_id: &'a str,
    /// Empty means all.
    pub dimensions: &'a [Dimension],
    pub audience: Audience,
}

impl Request<'_> {
    pub fn is_admin(&self) -> bool {
        self.audience == Audience::Admin
    }

    fn wants(&self, dimension: Dimension) -> bool {
        self.dimensions.is_empty() || self.dimensions.contains(&dimension)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FormStatistics<'a> {
    form_id: &'a str,
    /// Only for an admin, as is `statisticsVisibility`.
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    statistics_visibility: Option<Visibility>,
    total_applicants: u64,
    /// Too few applicants: the three personal dimensions and the questions are left out.
    masked: bool,
    /// How many applicants the personal dimensions cover.
    breakdown_size: u64,
    /// Above 1, a count of the personal dimensions means "more than this".
    rounded_to: u64,
    /// The pipeline is stopped or stalled, so the latest applications may be missing.
    stale: bool,
    calculated_at: DateTime<FixedOffset>,
    /// Past 5,000 faculties the smallest are left out, and past 3,660 days the empty ones; or the form's questions
    /// cannot be read.
    truncated: bool,
    results: Vec<DimensionResult>,
    /// On the public route, only those that are marked public.
    questions: Vec<QuestionResult<'a>>,
}

#[derive(Serialize, ToSchema)]
struct QuestionResult<'a> {
    key: &'a str,
    label: Option<&'a str>,
    /// The options in order, then `OTHER` and `UNKNOWN`.
    buckets: Vec<Bucket>,
    /// How many people the buckets leave out; null if a person may choose several.
    withheld: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct DimensionResult {
    dimension: Dimension,
    buckets: Vec<Bucket>,
    /// How many people the buckets leave out.
    withheld: u64,
}

#[derive(Serialize, ToSchema)]
struct Bucket {
    key: String,
    count: u64,
    /// Absent from `DAILY_APPLICATIONS`.
    #[serde(skip_serializing_if = "Option::is_none")]
    ratio: Option<f64>,
}

/// The first and the last day of the daily series.
#[derive(Clone, Copy)]
struct DaySpan {
    first: NaiveDate,
    last: NaiveDate,
}

impl DaySpan {
    fn is_too_long_to_fill(self) -> bool {
        (self.last - self.first).num_days() >= MAX_FILLED_DAYS
    }
}

impl Statistics {
    pub fn answer<'a>(
        &'a self,
        request: Request<'a>,
        settings: &StatisticsSettings,
        is_stale: bool,
        today: NaiveDate,
    ) -> FormStatistics<'a> {
        let is_admin = request.is_admin();
        let breakdown = if is_admin { &self.live } else { &self.released };
        let is_masked = !is_admin && breakdown.size.min(self.live.size) < u64::from(settings.min_applicants);
        let span = self.span(today);

        let mut results = Vec::new();
        for (_, dimension) in Dimension::NAMED {
            let is_hidden = is_masked && dimension != Dimension::DailyApplications;
            if request.wants(dimension) && !is_hidden {
                results.push(self.dimension_result(dimension, breakdown, span));
            }
        }

        let questions = if is_masked {
            Vec::new()
        } else {
            breakdown.questions.iter().map(|question| question_result(question, breakdown.size)).collect()
        };
        let omits_days = request.wants(Dimension::DailyApplications) && span.is_some_and(DaySpan::is_too_long_to_fill);

        FormStatistics {
            form_id: request.form_id,
            title: if is_admin { self.title.as_deref() } else { None },
            statistics_visibility: if is_admin { Some(self.visibility.unwrap_or(settings.visibility)) } else { None },
            total_applicants: self.live.size,
            masked: is_masked,
            breakdown_size: breakdown.size,
            rounded_to: if is_admin { 1 } else { u64::from(settings.round_to) },
            stale: is_stale,
            calculated_at: self.calculated_at,
            truncated: (breakdown.truncated && !is_masked) || omits_days,
            results,
            questions,
        }
    }

    fn dimension_result(&self, dimension: Dimension, breakdown: &Breakdown, span: Option<DaySpan>) -> DimensionResult {
        let buckets = match dimension {
            Dimension::Gender => largest_first(&breakdown.gender, breakdown.size),
            Dimension::Faculty => largest_first(&breakdown.faculty, breakdown.size),
            Dimension::AdmissionYear => oldest_first(&breakdown.admission_year, breakdown.size),
            Dimension::DailyApplications => self.daily(span),
        };
        let people = if dimension == Dimension::DailyApplications { self.live.size } else { breakdown.size };
        DimensionResult { dimension, withheld: left_out(people, &buckets), buckets }
    }

    /// Covers the days with an applicant, and the days until today on which the form was open.
    fn span(&self, today: NaiveDate) -> Option<DaySpan> {
        let first_applied = self.days.keys().next().copied();
        let last_applied = self.days.keys().next_back().copied();
        let last_open = self.closes.map(|day| day.min(today));

        let first = [first_applied, self.opens].into_iter().flatten().min()?;
        let last = [last_applied, last_open].into_iter().flatten().max()?;
        // A user's database may hold any date.
        Some(DaySpan { first: first.max(FIRST_DAY), last })
    }

    fn daily(&self, span: Option<DaySpan>) -> Vec<Bucket> {
        let Some(span) = span else { return Vec::new() };
        let bucket = |day: NaiveDate| Bucket {
            key: day.to_string(),
            count: self.days.get(&day).copied().unwrap_or(0),
            ratio: None,
        };

        if span.is_too_long_to_fill() {
            self.days.range(span.first..).take(MAX_SPARSE_DAYS).map(|(day, _)| bucket(*day)).collect()
        } else {
            span.first.iter_days().take_while(|day| *day <= span.last).map(bucket).collect()
        }
    }
}

impl Bucket {
    fn with_ratio(key: &str, count: u64, people: u64) -> Self {
        Self { key: key.to_owned(), count, ratio: ratio(count, people) }
    }
}

fn in_key_order(counts: &BTreeMap<String, u64>, people: u64) -> Vec<Bucket> {
    counts.iter().map(|(key, count)| Bucket::with_ratio(key, *count, people)).collect()
}

/// The sort is stable, so equal counts stay in the order of their keys.
fn largest_first(counts: &BTreeMap<String, u64>, people: u64) -> Vec<Bucket> {
    let mut buckets = in_key_order(counts, people);
    buckets.sort_by_key(|bucket| Reverse(bucket.count));
    buckets
}

/// `OLDER` comes first. The sort is stable, so the rest stay in the order of their keys: the years, then `UNKNOWN`.
fn oldest_first(counts: &BTreeMap<String, u64>, people: u64) -> Vec<Bucket> {
    let mut buckets = in_key_order(counts, people);
    buckets.sort_by_key(|bucket| bucket.key != OLDER);
    buckets
}

fn question_result(question: &QuestionCounts, people: u64) -> QuestionResult<'_> {
    let buckets: Vec<Bucket> =
        question.buckets.iter().map(|(key, count)| Bucket::with_ratio(key, *count, people)).collect();
    let withheld = if question.multiple { None } else { Some(left_out(people, &buckets)) };
    QuestionResult { key: &question.key, label: question.label.as_deref(), buckets, withheld }
}

fn left_out(people: u64, buckets: &[Bucket]) -> u64 {
    people.saturating_sub(buckets.iter().map(|bucket| bucket.count).sum())
}

/// Rounds half up to 3 decimals. The division is in integers, since a float may miss an exact half.
fn ratio(count: u64, size: u64) -> Option<f64> {
    let count = u128::from(count);
    let size = u128::from(size);
    (2000 * count + size).checked_div(2 * size).map(|thousandths| thousandths as f64 / 1000.0)
}

//! One answer from a form's statistics: masked, zero-filled and cut to the dimensions asked.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::Serialize;
use utoipa::ToSchema;

use super::settings::{StatisticsSettings, Visibility};
use super::tally::{OLDER, Statistics};
use crate::calendar::FIRST_DAY;

const MAX_DAYS: i64 = 3660;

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

impl Statistics {
    /// An admin's is exact.
    pub fn answer<'a>(
        &'a self,
        form_id: &'a str,
        wanted: impl Fn(Dimension) -> bool,
        settings: &StatisticsSettings,
        admin: bool,
        stale: bool,
        today: NaiveDate,
    ) -> FormStatistics<'a> {
        let masking = (!admin).then_some(settings);
        let breakdown = if masking.is_some() { &self.released } else { &self.live };
        let masked = masking.is_some_and(|rule| breakdown.size.min(self.live.size) < rule.min_applicants.into());
        let rounded_to = masking.map_or(1, |rule| rule.round_to.into());
        let bucket = |key: &String, count: &u64| Bucket {
            key: key.clone(),
            count: *count,
            ratio: ratio(*count, breakdown.size),
        };
        let published = |counts: &BTreeMap<String, u64>, order: fn(&Bucket) -> Reverse<u64>| {
            let mut buckets: Vec<Bucket> = counts.iter().map(|(key, count)| bucket(key, count)).collect();
            // Stable, so equals stay in the order of their keys, in which UNKNOWN follows the years.
            buckets.sort_by_key(order);
            buckets
        };
        let span = self.span(today);
        let questions = breakdown.questions.iter().filter(|_| !masked).map(|question| {
            let buckets = Vec::from_iter(question.buckets.iter().map(|(key, count)| bucket(key, count)));
            let withheld = (!question.multiple).then(|| left_out(breakdown.size, &buckets));
            QuestionResult { key: &question.key, label: question.label.as_deref(), buckets, withheld }
        });
        let result = |dimension: Dimension| {
            let buckets = match dimension {
                Dimension::DailyApplications => self.daily(span),
                _ if masked => return None,
                Dimension::Gender => published(&breakdown.gender, |bucket| Reverse(bucket.count)),
                Dimension::Faculty => published(&breakdown.faculty, |bucket| Reverse(bucket.count)),
                Dimension::AdmissionYear => {
                    published(&breakdown.admission_year, |bucket| Reverse((bucket.key == OLDER).into()))
                }
            };
            let people = if dimension == Dimension::DailyApplications { self.live.size } else { breakdown.size };
            Some(DimensionResult { dimension, withheld: left_out(people, &buckets), buckets })
        };
        FormStatistics {
            form_id,
            title: self.title.as_deref().filter(|_| admin),
            statistics_visibility: admin.then_some(self.visibility.unwrap_or(settings.visibility)),
            truncated: (breakdown.truncated && !masked)
                || (wanted(Dimension::DailyApplications) && span.is_some_and(is_long)),
            questions: questions.collect(),
            total_applicants: self.live.size,
            masked,
            breakdown_size: breakdown.size,
            rounded_to,
            stale,
            calculated_at: self.calculated_at,
            results: Dimension::NAMED
                .into_iter()
                .map(|(_, dimension)| dimension)
                .filter(|d| wanted(*d))
                .filter_map(result)
                .collect(),
        }
    }

    /// The first and the last day of the series.
    fn span(&self, today: NaiveDate) -> Option<(NaiveDate, NaiveDate)> {
        let first = self.days.keys().next().copied().into_iter().chain(self.opens).min();
        let last = self.days.keys().next_back().copied().into_iter().chain(self.closes.map(|day| day.min(today))).max();
        // A user's database may hold any date.
        Some((first?.max(FIRST_DAY), last?))
    }

    fn daily(&self, span: Option<(NaiveDate, NaiveDate)>) -> Vec<Bucket> {
        let bucket = |day: NaiveDate| Bucket {
            key: day.to_string(),
            count: self.days.get(&day).copied().unwrap_or(0),
            ratio: None,
        };
        match span {
            None => Vec::new(),
            Some(span) if is_long(span) => {
                self.days.range(span.0..).take(40_000).map(|(day, _)| bucket(*day)).collect()
            }
            Some((first, last)) => first.iter_days().take_while(|day| *day <= last).map(bucket).collect(),
        }
    }
}

fn left_out(people: u64, buckets: &[Bucket]) -> u64 {
    people.saturating_sub(buckets.iter().map(|bucket| bucket.count).sum())
}

fn is_long((first, last): (NaiveDate, NaiveDate)) -> bool {
    (last - first).num_days() >= MAX_DAYS
}

/// To 3 decimals, half up, in integers so that a half is a half.
fn ratio(count: u64, size: u64) -> Option<f64> {
    let count = u128::from(count);
    let size = u128::from(size);
    (2000 * count + size).checked_div(2 * size).map(|thousandths| thousandths as f64 / 1000.0)
}

//! One answer from a form's statistics: masked, rounded, zero-filled and cut to the dimensions asked.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::Serialize;
use utoipa::ToSchema;

use super::settings::StatisticsSettings;
use super::tally::{OLDER, Statistics};
use crate::calendar::FIRST_DAY;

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
    total_applicants: u64,
    /// Too few applicants: the three personal dimensions are left out.
    masked: bool,
    /// How many applicants the personal dimensions cover.
    breakdown_size: u64,
    rounded_to: u64,
    calculated_at: DateTime<FixedOffset>,
    results: Vec<DimensionResult>,
}

#[derive(Serialize, ToSchema)]
struct DimensionResult {
    dimension: Dimension,
    buckets: Vec<Bucket>,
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
    /// Without `masking`, the exact answer for an admin.
    pub fn answer<'a>(
        &self,
        form_id: &'a str,
        wanted: impl Fn(Dimension) -> bool,
        masking: Option<&StatisticsSettings>,
        today: NaiveDate,
    ) -> FormStatistics<'a> {
        let breakdown = if masking.is_some() { &self.released } else { &self.live };
        let masked = masking.is_some_and(|rule| breakdown.size.min(self.live.size) < rule.min_applicants.into());
        let rounded_to = masking.map_or(1, |rule| rule.round_to.into());
        let published = |counts: &BTreeMap<String, u64>, order: fn(&Bucket) -> Reverse<u64>| {
            let rounded = counts
                .iter()
                .map(|(key, count)| (key, count / rounded_to * rounded_to))
                .filter(|(_, count)| *count > 0);
            let bucket =
                |(key, count): (&String, u64)| Bucket { key: key.clone(), count, ratio: ratio(count, breakdown.size) };
            let mut buckets: Vec<Bucket> = rounded.map(bucket).collect();
            // Stable, so equals stay in the order of their keys, in which UNKNOWN follows the years.
            buckets.sort_by_key(order);
            buckets
        };
        let result = |dimension: Dimension| {
            let buckets = match dimension {
                Dimension::DailyApplications => self.daily(today),
                _ if masked => return None,
                Dimension::Gender => published(&breakdown.gender, |bucket| Reverse(bucket.count)),
                Dimension::Faculty => published(&breakdown.faculty, |bucket| Reverse(bucket.count)),
                Dimension::AdmissionYear => {
                    published(&breakdown.admission_year, |bucket| Reverse((bucket.key == OLDER).into()))
                }
            };
            Some(DimensionResult { dimension, buckets })
        };
        FormStatistics {
            form_id,
            total_applicants: self.live.size,
            masked,
            breakdown_size: breakdown.size,
            rounded_to,
            calculated_at: self.calculated_at,
            results: Dimension::NAMED
                .into_iter()
                .map(|(_, dimension)| dimension)
                .filter(|d| wanted(*d))
                .filter_map(result)
                .collect(),
        }
    }

    fn daily(&self, today: NaiveDate) -> Vec<Bucket> {
        let first = self.days.keys().next().copied().into_iter().chain(self.opens).min();
        let last = self.days.keys().next_back().copied().into_iter().chain(self.closes.map(|day| day.min(today))).max();
        let (Some(first), Some(last)) = (first, last) else { return Vec::new() };
        // A user's database may hold any date.
        let days = first.max(FIRST_DAY).iter_days().take_while(|day| *day <= last).take(40_000);
        days.map(|day| Bucket { key: day.to_string(), count: self.days.get(&day).copied().unwrap_or(0), ratio: None })
            .collect()
    }
}

/// To 3 decimals, half up, in integers so that a half is a half.
fn ratio(count: u64, size: u64) -> Option<f64> {
    let (count, size) = (u128::from(count), u128::from(size));
    (2000 * count + size).checked_div(2 * size).map(|thousandths| thousandths as f64 / 1000.0)
}

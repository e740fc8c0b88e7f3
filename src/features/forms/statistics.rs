//! A form's figures, as they are cached and stored.

use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset, NaiveDate};
use serde::{Deserialize, Serialize};

use super::settings::Visibility;

/// The one bucket for all admission years that lie long before the form's first submission.
pub const OLDER: &str = "OLDER";

/// The whole unmasked result, as it is cached.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statistics {
    pub calculated_at: DateTime<FixedOffset>,
    pub title: Option<String>,
    /// `None` if the form does not say.
    pub visibility: Option<Visibility>,
    pub opens: Option<NaiveDate>,
    pub closes: Option<NaiveDate>,
    /// Only the days that have an applicant. Which empty days are shown depends on the day of the request.
    pub days: BTreeMap<NaiveDate, u64>,
    pub live: Breakdown,
    /// Rounded, and with only the public questions.
    pub released: Breakdown,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Breakdown {
    /// How many applicants the breakdown covers.
    pub size: u64,
    pub gender: BTreeMap<String, u64>,
    pub faculty: BTreeMap<String, u64>,
    pub admission_year: BTreeMap<String, u64>,
    pub questions: Vec<QuestionCounts>,
    /// Some faculties are left out, or the form's questions cannot be read.
    pub truncated: bool,
}

#[derive(Serialize, Deserialize)]
pub struct QuestionCounts {
    pub key: String,
    pub label: Option<String>,
    pub multiple: bool,
    /// Each bucket's name and count, in order. Buckets that are shown as 0 are left out.
    pub buckets: Vec<(String, u64)>,
}

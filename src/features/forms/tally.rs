//! Counts a form's applicants twice: as they are now, and as far as they have been released.

use std::borrow::Cow;
use std::collections::BTreeMap;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::calendar::{Calendar, Moment};
use crate::decode::Value;

pub const UNKNOWN: &str = "UNKNOWN";
pub const OLDER: &str = "OLDER";

/// `None` is unknown. Gives its own result back unchanged, so stored values can pass through again.
pub fn gender_of(text: Option<&str>) -> Option<&'static str> {
    let text = text.and_then(Value::cell)?.as_written();
    let text = if text.is_ascii() { Cow::Borrowed(text) } else { text.nfc().collect() };
    let is_any = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(&text));
    match () {
        () if is_any(&["male", "m", "man", "남", "남성", "남자"]) => Some("MALE"),
        () if is_any(&["female", "f", "woman", "여", "여성", "여자"]) => Some("FEMALE"),
        () if is_any(&["unknown", "null", "prefer not to say", "prefer_not_to_say"]) => None,
        () => Some("OTHER"),
    }
}

/// The whole unmasked result, as it is cached.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statistics {
    pub calculated_at: DateTime<FixedOffset>,
    pub opens: Option<NaiveDate>,
    pub closes: Option<NaiveDate>,
    /// Only days with an applicant: the zeros depend on the day of the answer.
    pub days: BTreeMap<NaiveDate, u64>,
    pub live: Breakdown,
    pub released: Breakdown,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Breakdown {
    pub size: u64,
    pub gender: BTreeMap<String, u64>,
    pub faculty: BTreeMap<String, u64>,
    pub admission_year: BTreeMap<String, u64>,
}

pub struct Application<'a> {
    pub id: &'a str,
    pub submitted_at: Moment,
    pub withdrawn_at: Option<Moment>,
    pub gender: Option<&'a str>,
    pub faculty: Option<&'a str>,
    pub admission_year: Option<i64>,
}

struct Submission {
    at: Moment,
    id: Box<str>,
    withdrawn_at: Option<Moment>,
    day: NaiveDate,
    /// Gender, index of the faculty, admission year.
    traits: (Option<&'static str>, usize, Option<i64>),
}

pub struct Tally<'a> {
    calendar: &'a Calendar,
    submissions: Vec<Submission>,
    faculties: IndexSet<String, foldhash::fast::RandomState>,
}

impl<'a> Tally<'a> {
    pub fn new(calendar: &'a Calendar) -> Self {
        Self { calendar, submissions: Vec::new(), faculties: IndexSet::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.submissions.is_empty()
    }

    pub fn add(&mut self, application: &Application<'_>) {
        let day = self.calendar.day_of(application.submitted_at);
        let faculty = application.faculty.and_then(Value::cell).map_or(UNKNOWN, Value::as_written);
        let faculty =
            self.faculties.get_index_of(faculty).unwrap_or_else(|| self.faculties.insert_full(faculty.into()).0);
        let year = application.admission_year.filter(|year| (1950..=i64::from(day.year()) + 1).contains(year));
        self.submissions.push(Submission {
            at: application.submitted_at,
            id: application.id.into(),
            withdrawn_at: application.withdrawn_at,
            day,
            traits: (gender_of(application.gender), faculty, year),
        });
    }

    pub fn finish(mut self, (opens, closes): (Option<Moment>, Option<Moment>), release_step: u32) -> Statistics {
        // Only the prefix's end matters, so there is no need to sort it.
        let prefix = self.submissions.len() / release_step as usize * release_step as usize;
        let released_until = prefix
            .checked_sub(1)
            .map(|last| self.submissions.select_nth_unstable_by(last, |a, b| (a.at, &a.id).cmp(&(b.at, &b.id))).1.at);
        let live = || self.submissions.iter().filter(|submission| submission.withdrawn_at.is_none());
        let released = self.submissions[..prefix].iter().filter(|submission| match submission.withdrawn_at {
            None => true,
            withdrawn_at => release_step > 1 && withdrawn_at > released_until,
        });
        let mut days: BTreeMap<NaiveDate, u64> = BTreeMap::new();
        live().for_each(|submission| *days.entry(submission.day).or_default() += 1);
        let day = |bound: Option<Moment>| bound.map(|moment| self.calendar.day_of(moment));
        let (live, released) = (self.breakdown(live()), self.breakdown(released));
        Statistics {
            calculated_at: self.calendar.stamp(),
            opens: day(opens),
            closes: day(closes),
            days,
            live,
            released,
        }
    }

    fn breakdown<'s>(&self, people: impl Iterator<Item = &'s Submission>) -> Breakdown {
        let mut alike: foldhash::HashMap<_, u64> = foldhash::HashMap::default();
        people.for_each(|person| *alike.entry(person.traits).or_default() += 1);
        let first_year = self.submissions.iter().map(|submission| submission.day).min().map_or(0, |day| day.year());
        let faculties: Vec<String> = self.faculties.iter().map(|faculty| faculty.nfc().collect()).collect();
        let mut breakdown = Breakdown::default();
        for ((gender, faculty, year), count) in alike {
            let year = match year {
                None => UNKNOWN.into(),
                Some(year) if year < i64::from(first_year) - 6 => OLDER.into(),
                Some(year) => year.to_string(),
            };
            breakdown.size += count;
            *breakdown.gender.entry(gender.unwrap_or(UNKNOWN).into()).or_default() += count;
            *breakdown.faculty.entry(faculties[faculty].clone()).or_default() += count;
            *breakdown.admission_year.entry(year).or_default() += count;
        }
        breakdown
    }
}

//! Counts a form's applicants twice: as they are now, and as far as they have been released.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::{Datelike, NaiveDate};
use foldhash::HashMap;
use serde_json::Value as Json;
use unicode_normalization::UnicodeNormalization;

use super::buckets::{Buckets, OTHER, UNKNOWN};
use super::questions::{Answer, Question};
use super::settings::{StatisticsSettings, Visibility};
use super::statistics::{Breakdown, OLDER, QuestionCounts, Statistics};
use crate::calendar::{Calendar, Moment};
use crate::decode::Value;

const MAX_SHOWN_FACULTIES: usize = 5000;
/// The faculties that are shown are the largest among this many.
pub const MAX_COUNTED_FACULTIES: usize = 100_000;

pub const EARLIEST_ADMISSION_YEAR: i64 = 1950;
/// An admission more years than this before the form's first submission is shown as [`OLDER`].
const YEARS_SHOWN_SINGLY: i64 = 6;

/// `None` means unknown. A result maps to itself, so stored values can pass through again.
pub fn gender_of(text: Option<&str>) -> Option<&'static str> {
    let text = text.and_then(Value::cell)?.as_written();
    let text = if text.is_ascii() { Cow::Borrowed(text) } else { text.nfc().collect() };
    let is_any = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(&text));

    if is_any(&["male", "m", "man", "남", "남성", "남자"]) {
        Some("MALE")
    } else if is_any(&["female", "f", "woman", "여", "여성", "여자"]) {
        Some("FEMALE")
    } else if is_any(&["unknown", "null", "prefer not to say", "prefer_not_to_say"]) {
        None
    } else {
        Some(OTHER)
    }
}

/// The result of a tally.
pub struct Tallied {
    /// Its `released` breakdown is what a release would show if it were made now.
    pub statistics: Statistics,
    /// The number of submissions, withdrawn or not.
    pub submissions: u64,
    /// The form's public questions, as JSON.
    pub public_questions: String,
}

#[derive(Default)]
pub struct Form {
    pub title: Option<String>,
    pub visibility: Option<Visibility>,
    pub opens_at: Option<Moment>,
    pub closes_at: Option<Moment>,
    pub questions: Vec<Question>,
    pub has_unreadable_questions: bool,
}

/// Applications are ordered by the time of submission, and then by id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Application {
    pub submitted_at: Moment,
    pub id: String,
    pub withdrawn_at: Option<Moment>,
    pub gender: Option<String>,
    pub faculty: Option<String>,
    pub admission_year: Option<i64>,
    /// As JSON.
    pub answers: Option<String>,
}

#[derive(Clone, Default)]
struct Counts {
    size: i64,
    gender: HashMap<&'static str, i64>,
    /// By the name as it was written.
    faculty: HashMap<String, i64>,
    has_too_many_faculties: bool,
    admission_year: HashMap<Option<i64>, i64>,
    /// In the order of the form's questions.
    answers: Vec<AnswerCounts>,
}

#[derive(Clone, Default)]
struct AnswerCounts {
    answered: i64,
    /// By the bucket's index.
    buckets: HashMap<usize, i64>,
}

/// A tally is fed in two phases. First it is given the applicants who have not withdrawn, which makes the live counts.
/// From [`Self::begin_release`] on, it corrects a copy of those counts into the released counts.
pub struct Tally<'a> {
    calendar: &'a Calendar,
    settings: &'a StatisticsSettings,
    form: Form,
    questions: Vec<Buckets>,
    days: BTreeMap<NaiveDate, u64>,
    /// The live counts in the first phase, and the released counts in the second.
    counts: Counts,
    /// `None` in the first phase.
    live: Option<Counts>,
    submissions: u64,
}

impl<'a> Tally<'a> {
    pub fn new(mut form: Form, calendar: &'a Calendar, settings: &'a StatisticsSettings) -> Self {
        let questions: Vec<Buckets> = form.questions.drain(..).map(Buckets::new).collect();
        let counts = Counts { answers: vec![AnswerCounts::default(); questions.len()], ..Counts::default() };
        Self { calendar, settings, form, questions, days: BTreeMap::new(), counts, live: None, submissions: 0 }
    }

    pub fn question_keys(&self) -> impl Iterator<Item = &str> {
        self.questions.iter().map(|buckets| buckets.question.key.as_str())
    }

    pub fn release_step(&self) -> u64 {
        self.settings.release_step.into()
    }

    pub fn add_applicants(&mut self, submitted_at: Moment, people: i64) {
        self.counts.size += people;
        // The daily series is always live.
        if self.live.is_none() {
            *self.days.entry(self.calendar.day_of(submitted_at)).or_default() += people as u64;
        }
    }

    pub fn add_gender(&mut self, text: Option<&str>, people: i64) {
        *self.counts.gender.entry(gender_of(text).unwrap_or(UNKNOWN)).or_default() += people;
    }

    pub fn add_faculty(&mut self, text: Option<&str>, people: i64) {
        let name = text.and_then(Value::cell).map_or(UNKNOWN, Value::as_written);
        if let Some(count) = self.counts.faculty.get_mut(name) {
            *count += people;
        } else if self.counts.faculty.len() < MAX_COUNTED_FACULTIES {
            self.counts.faculty.insert(name.into(), people);
        } else {
            self.counts.has_too_many_faculties = true;
        }
    }

    /// A year that cannot be right counts as unknown. `submitted_at` may be `None` if the year is surely not too late.
    pub fn add_admission_year(&mut self, year: Option<i64>, submitted_at: Option<Moment>, people: i64) {
        let latest_year = match submitted_at {
            Some(time) => i64::from(self.calendar.day_of(time).year()) + 1,
            None => i64::MAX,
        };
        let year = year.filter(|year| (EARLIEST_ADMISSION_YEAR..=latest_year).contains(year));
        *self.counts.admission_year.entry(year).or_default() += people;
    }

    pub fn add_answer(&mut self, question_index: usize, json: &Json, people: i64) {
        let Ok(answer) = Answer::read(json) else { return };
        let bucket_indexes = self.questions[question_index].indexes_of(&answer);
        if bucket_indexes.is_empty() {
            return;
        }

        let counts = &mut self.counts.answers[question_index];
        counts.answered += people;
        for index in bucket_indexes {
            *counts.buckets.entry(index).or_default() += people;
        }
    }

    /// `people` is 1 to count the application, and -1 to take it out again.
    pub fn add(&mut self, application: &Application, people: i64) {
        self.add_applicants(application.submitted_at, people);
        self.add_gender(application.gender.as_deref(), people);
        self.add_faculty(application.faculty.as_deref(), people);
        self.add_admission_year(application.admission_year, Some(application.submitted_at), people);

        if !self.questions.is_empty()
            && let Some(text) = &application.answers
            && let Ok(answers) = serde_json::from_str::<Json>(text)
        {
            for index in 0..self.questions.len() {
                let answer = &answers[&self.questions[index].question.key];
                self.add_answer(index, answer, people);
            }
        }
    }

    /// Fixes the live counts, and takes the submissions after the last whole step out of the released counts.
    ///
    /// `latest` holds at least those submissions, and the submission that ends the last whole step if there is one.
    /// That last released submission is returned, and the caller then passes the later withdrawals to
    /// [`Self::restore_withdrawn`]. With a step of 1, withdrawals count at once and `None` is returned.
    pub fn begin_release(&mut self, submissions: u64, mut latest: Vec<Application>) -> Option<Application> {
        debug_assert!(self.live.is_none(), "a tally begins its release once");
        self.live = Some(self.counts.clone());
        self.submissions = submissions;

        latest.sort_by(|left, right| right.cmp(left));
        let mut newest_first = latest.into_iter();
        let unreleased_count = (submissions % self.release_step()) as usize;
        for unreleased in newest_first.by_ref().take(unreleased_count) {
            if unreleased.withdrawn_at.is_none() {
                self.add(&unreleased, -1);
            }
        }

        if self.release_step() > 1 { newest_first.next() } else { None }
    }

    /// Counts a released application again if it was withdrawn after the last whole step, since a withdrawal only
    /// shows with the next step.
    pub fn restore_withdrawn(&mut self, application: &Application, last_released: &Application) {
        debug_assert!(self.live.is_some(), "the live counts hold no withdrawn application");
        if application <= last_released && application.withdrawn_at > Some(last_released.submitted_at) {
            self.add(application, 1);
        }
    }

    /// `first_submitted_at` is the time of the first submission, withdrawn or not.
    pub fn finish(mut self, first_submitted_at: Option<Moment>) -> Tallied {
        let live = self.live.take().unwrap_or_default();
        let day_of = |moment: Option<Moment>| moment.map(|moment| self.calendar.day_of(moment));
        let first_year = day_of(first_submitted_at).map_or(0, |day| day.year());

        let public_questions: Vec<&Question> =
            self.questions.iter().map(|buckets| &buckets.question).filter(|question| question.public).collect();
        let public_questions = serde_json::json!(public_questions).to_string();

        let statistics = Statistics {
            calculated_at: self.calendar.stamp(),
            opens: day_of(self.form.opens_at),
            closes: day_of(self.form.closes_at),
            live: self.breakdown(&live, first_year, false),
            released: self.breakdown(&self.counts, first_year, true),
            title: self.form.title,
            visibility: self.form.visibility,
            days: self.days,
        };
        Tallied { statistics, submissions: self.submissions, public_questions }
    }

    /// `first_year` is the year of the form's first submission.
    fn breakdown(&self, counts: &Counts, first_year: i32, is_public: bool) -> Breakdown {
        let multiple = if is_public { i64::from(self.settings.round_to) } else { 1 };
        let rounding = Rounding { multiple, people: counts.size };

        let genders = counts.gender.iter().map(|(name, count)| (String::from(*name), *count));
        let years = counts.admission_year.iter().map(|(year, count)| (year_bucket(*year, first_year), *count));

        let faculties = counts.faculty.iter().map(|(name, count)| (name.nfc().collect::<String>(), *count));
        let mut faculties: Vec<(String, u64)> = rounding.shown_sums(faculties).into_iter().collect();
        faculties.sort_by_key(|(_, count)| Reverse(*count));
        let omits_faculties = faculties.len() > MAX_SHOWN_FACULTIES || counts.has_too_many_faculties;

        let mut questions = Vec::new();
        for (buckets, answers) in self.questions.iter().zip(&counts.answers) {
            if buckets.question.public || !is_public {
                questions.push(question_counts(buckets, answers, rounding));
            }
        }

        Breakdown {
            size: counts.size as u64,
            gender: rounding.shown_sums(genders),
            faculty: faculties.into_iter().take(MAX_SHOWN_FACULTIES).collect(),
            admission_year: rounding.shown_sums(years),
            questions,
            truncated: omits_faculties || self.form.has_unreadable_questions,
        }
    }
}

fn year_bucket(admission_year: Option<i64>, first_year: i32) -> String {
    match admission_year {
        None => UNKNOWN.into(),
        Some(year) if year < i64::from(first_year) - YEARS_SHOWN_SINGLY => OLDER.into(),
        Some(year) => year.to_string(),
    }
}

/// How the counts of one breakdown are shown.
#[derive(Clone, Copy)]
struct Rounding {
    multiple: i64,
    people: i64,
}

impl Rounding {
    /// The multiple *below* the count, which means "more than this".
    ///
    /// The result always leaves room for one person outside the bucket. To show 10 of 10 as 10, or 11 of 11 as more
    /// than 10, would reveal everybody's answer.
    fn round(self, count: i64) -> i64 {
        if self.multiple == 1 {
            return count;
        }
        let capped = count.min(self.people - 1);
        (capped - 1) / self.multiple * self.multiple
    }

    /// Sums the counts of each key and rounds the sums. Keys that would be shown as 0 are left out.
    fn shown_sums<K: Ord>(self, counts: impl Iterator<Item = (K, i64)>) -> BTreeMap<K, u64> {
        let mut sums = BTreeMap::<K, i64>::new();
        for (key, count) in counts {
            *sums.entry(key).or_default() += count;
        }

        sums.into_iter()
            .map(|(key, sum)| (key, self.round(sum)))
            .filter(|(_, rounded)| *rounded > 0)
            .map(|(key, rounded)| (key, rounded as u64))
            .collect()
    }
}

fn question_counts(buckets: &Buckets, answers: &AnswerCounts, rounding: Rounding) -> QuestionCounts {
    let answered = answers.buckets.iter().map(|(index, count)| (*index, *count));
    let unanswered = (buckets.unknown_index(), rounding.people - answers.answered);
    let counts = rounding.shown_sums(answered.chain([unanswered]));

    let mut named_counts = Vec::new();
    for (index, name) in buckets.names().enumerate() {
        if let Some(count) = counts.get(&index) {
            named_counts.push((name.clone(), *count));
        }
    }

    let Question { key, label, multiple, .. } = &buckets.question;
    QuestionCounts { key: key.clone(), label: label.clone(), multiple: *multiple, buckets: named_counts }
}

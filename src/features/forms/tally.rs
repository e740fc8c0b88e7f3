//! Counts a form's applicants twice: as they are now, and as far as they have been released.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use unicode_normalization::UnicodeNormalization;

use super::buckets::{Buckets, OTHER, UNKNOWN};
use super::questions::{Answer, Question};
use super::settings::{StatisticsSettings, Visibility};
use crate::calendar::{Calendar, Moment};
use crate::decode::Value;

pub const OLDER: &str = "OLDER";

/// Of those that are shown, and of those among which the largest are looked for.
const MAX_FACULTIES: usize = 5000;
pub const MAX_COUNTED_FACULTIES: usize = 100_000;

/// `None` is unknown. Gives its own result back unchanged, so stored values can pass through again.
pub fn gender_of(text: Option<&str>) -> Option<&'static str> {
    let text = text.and_then(Value::cell)?.as_written();
    let text = if text.is_ascii() { Cow::Borrowed(text) } else { text.nfc().collect() };
    let is_any = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(&text));
    match () {
        () if is_any(&["male", "m", "man", "남", "남성", "남자"]) => Some("MALE"),
        () if is_any(&["female", "f", "woman", "여", "여성", "여자"]) => Some("FEMALE"),
        () if is_any(&["unknown", "null", "prefer not to say", "prefer_not_to_say"]) => None,
        () => Some(OTHER),
    }
}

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
    /// Only days with an applicant: the zeros depend on the day of the answer.
    pub days: BTreeMap<NaiveDate, u64>,
    pub live: Breakdown,
    /// Rounded, and with only the public questions.
    pub released: Breakdown,
}

/// What a tally finds. Its `released` breakdown is what a release would show if it were made now.
pub struct Tallied {
    pub statistics: Statistics,
    /// Withdrawn or not.
    pub submissions: u64,
    /// The form's public questions, as JSON.
    pub public_questions: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Breakdown {
    pub size: u64,
    pub gender: BTreeMap<String, u64>,
    pub faculty: BTreeMap<String, u64>,
    pub admission_year: BTreeMap<String, u64>,
    pub questions: Vec<QuestionCounts>,
    /// Faculties are left out, or the form's questions cannot be read.
    pub truncated: bool,
}

#[derive(Serialize, Deserialize)]
pub struct QuestionCounts {
    pub key: String,
    pub label: Option<String>,
    pub multiple: bool,
    /// In order, without those of 0.
    pub buckets: Vec<(String, u64)>,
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

/// One thing that is counted of an applicant.
pub enum Trait<'a> {
    Gender(Option<&'a str>),
    Faculty(Option<&'a str>),
    /// With the time of the submission, if that is needed to tell whether the year can be right.
    AdmissionYear(Option<i64>, Option<Moment>),
    /// To the question at that place.
    Answer(usize, &'a Json),
}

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
    /// As they were written.
    faculty: HashMap<String, i64>,
    has_too_many_faculties: bool,
    admission_year: HashMap<Option<i64>, i64>,
    /// By question.
    answers: Vec<AnswerCounts>,
}

#[derive(Clone, Default)]
struct AnswerCounts {
    answered: i64,
    /// By the bucket's place.
    buckets: HashMap<usize, i64>,
}

/// It is given those who have not withdrawn; then, after [`Self::release`], those in whom the released ones differ.
pub struct Tally<'a> {
    calendar: &'a Calendar,
    settings: &'a StatisticsSettings,
    form: Form,
    questions: Vec<Buckets>,
    days: BTreeMap<NaiveDate, u64>,
    counts: Counts,
    live: Option<Counts>,
    submissions: u64,
}

impl<'a> Tally<'a> {
    pub fn new(mut form: Form, calendar: &'a Calendar, settings: &'a StatisticsSettings) -> Self {
        let questions = Vec::from_iter(form.questions.drain(..).map(Buckets::of));
        let counts = Counts { answers: vec![Default::default(); questions.len()], ..Counts::default() };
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
        if self.live.is_none() {
            *self.days.entry(self.calendar.day_of(submitted_at)).or_default() += people as u64;
        }
    }

    pub fn add_trait(&mut self, which: Trait<'_>, people: i64) {
        let counts = &mut self.counts;
        match which {
            Trait::Gender(text) => *counts.gender.entry(gender_of(text).unwrap_or(UNKNOWN)).or_default() += people,
            Trait::Faculty(text) => {
                let name = text.and_then(Value::cell).map_or(UNKNOWN, Value::as_written);
                let known = counts.faculty.len();
                match counts.faculty.get_mut(name) {
                    Some(count) => *count += people,
                    None if known < MAX_COUNTED_FACULTIES => drop(counts.faculty.insert(name.into(), people)),
                    None => counts.has_too_many_faculties = true,
                }
            }
            Trait::AdmissionYear(year, submitted_at) => {
                let latest = submitted_at.map_or(i64::MAX, |at| i64::from(self.calendar.day_of(at).year()) + 1);
                *counts.admission_year.entry(year.filter(|year| (1950..=latest).contains(year))).or_default() += people;
            }
            Trait::Answer(at, json) => {
                let places = Answer::of(json).map_or(Vec::new(), |answer| self.questions[at].of_answer(&answer));
                let counts = &mut counts.answers[at];
                counts.answered += if places.is_empty() { 0 } else { people };
                places.into_iter().for_each(|place| *counts.buckets.entry(place).or_default() += people);
            }
        }
    }

    pub fn add(&mut self, application: &Application, people: i64) {
        self.add_applicants(application.submitted_at, people);
        self.add_trait(Trait::Gender(application.gender.as_deref()), people);
        self.add_trait(Trait::Faculty(application.faculty.as_deref()), people);
        self.add_trait(Trait::AdmissionYear(application.admission_year, Some(application.submitted_at)), people);
        let answers = application.answers.as_ref().filter(|_| !self.questions.is_empty());
        if let Some(answers) = answers.and_then(|json| serde_json::from_str::<Json>(json).ok()) {
            for at in 0..self.questions.len() {
                self.add_trait(Trait::Answer(at, &answers[&self.questions[at].question.key]), people);
            }
        }
    }

    /// `latest` are the submissions after the last whole step, and before them the one that ends it, if there is any.
    /// Returns that one, unless withdrawals count at once: those who withdrew after it are then to be given to
    /// [`Self::release_withdrawn`].
    pub fn release(&mut self, submissions: u64, mut latest: Vec<Application>) -> Option<Application> {
        self.live = Some(self.counts.clone());
        self.submissions = submissions;
        latest.sort_by(|a, b| b.cmp(a));
        let mut latest = latest.into_iter();
        for waiting in
            latest.by_ref().take((submissions % self.release_step()) as usize).filter(|it| it.withdrawn_at.is_none())
        {
            self.add(&waiting, -1);
        }
        latest.next().filter(|_| self.release_step() > 1)
    }

    /// A withdrawal waits for the next step.
    pub fn release_withdrawn(&mut self, application: &Application, last: &Application) {
        if application <= last && application.withdrawn_at > Some(last.submitted_at) {
            self.add(application, 1);
        }
    }

    /// `first_at` is the time of the first submission, withdrawn or not.
    pub fn finish(mut self, first_at: Option<Moment>) -> Tallied {
        let day = |moment: Option<Moment>| moment.map(|moment| self.calendar.day_of(moment));
        let live = self.live.take().unwrap_or_default();
        let first_year = day(first_at).map_or(0, |day| day.year());
        let public_questions =
            self.questions.iter().map(|buckets| &buckets.question).filter(|question| question.public);
        let public_questions = serde_json::json!(Vec::from_iter(public_questions)).to_string();
        let statistics = Statistics {
            calculated_at: self.calendar.stamp(),
            opens: day(self.form.opens_at),
            closes: day(self.form.closes_at),
            live: self.breakdown(&live, first_year, false),
            released: self.breakdown(&self.counts, first_year, true),
            title: self.form.title,
            visibility: self.form.visibility,
            days: self.days,
        };
        Tallied { statistics, submissions: self.submissions, public_questions }
    }

    fn breakdown(&self, counts: &Counts, first_year: i32, is_public: bool) -> Breakdown {
        let multiple = if is_public { self.settings.round_to.into() } else { 1 };
        let rounding = Rounding { multiple, people: counts.size };
        let year = |year: &Option<i64>| match year {
            None => UNKNOWN.into(),
            Some(year) if *year < i64::from(first_year) - 6 => OLDER.into(),
            Some(year) => year.to_string(),
        };
        let faculties = counts.faculty.iter().map(|(name, count)| (String::from_iter(name.nfc()), *count));
        let mut faculties = Vec::from_iter(shown(faculties, rounding));
        faculties.sort_by_key(|(_, count)| Reverse(*count));
        let questions = self.questions.iter().zip(&counts.answers).filter(|(it, _)| it.question.public || !is_public);
        Breakdown {
            size: counts.size as u64,
            gender: shown(counts.gender.iter().map(|(name, count)| ((*name).into(), *count)), rounding),
            admission_year: shown(counts.admission_year.iter().map(|(key, count)| (year(key), *count)), rounding),
            questions: questions.map(|(buckets, answers)| question_counts(buckets, answers, rounding)).collect(),
            truncated: faculties.len() > MAX_FACULTIES
                || counts.has_too_many_faculties
                || self.form.has_unreadable_questions,
            faculty: faculties.into_iter().take(MAX_FACULTIES).collect(),
        }
    }
}

/// How the counts of one breakdown are shown.
#[derive(Clone, Copy)]
struct Rounding {
    multiple: i64,
    people: i64,
}

impl Rounding {
    /// The multiple *below* the count, which means "more than this". It always leaves room for one person who is not in
    /// the bucket: 10 of 10 as 10, or 11 of 11 as more than 10, would tell of everybody.
    fn of(self, count: i64) -> i64 {
        if self.multiple == 1 { count } else { (count.min(self.people - 1) - 1) / self.multiple * self.multiple }
    }
}

/// The sum for each key as it is shown, without those that are shown as 0.
fn shown<K: Ord>(counts: impl Iterator<Item = (K, i64)>, rounding: Rounding) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::<K, i64>::new();
    counts.for_each(|(key, count)| *sums.entry(key).or_default() += count);
    sums.into_iter()
        .map(|(key, sum)| (key, rounding.of(sum)))
        .filter(|(_, sum)| *sum > 0)
        .map(|(key, sum)| (key, sum as u64))
        .collect()
}

fn question_counts(buckets: &Buckets, answers: &AnswerCounts, rounding: Rounding) -> QuestionCounts {
    let unanswered = (buckets.unknown(), rounding.people - answers.answered);
    let counts = shown(answers.buckets.iter().map(|(place, count)| (*place, *count)).chain([unanswered]), rounding);
    let named = buckets.names().enumerate().filter_map(|(place, name)| Some((name.clone(), *counts.get(&place)?)));
    let Question { key, label, multiple, .. } = &buckets.question;
    QuestionCounts { key: key.clone(), label: label.clone(), multiple: *multiple, buckets: named.collect() }
}

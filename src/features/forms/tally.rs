//! Counts a form's applicants twice: as they are now, and as far as they have been released.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use unicode_normalization::UnicodeNormalization;

use super::buckets::Buckets;
use super::questions::{Answer, Question};
use super::settings::{StatisticsSettings, Visibility};
use crate::calendar::{Calendar, Moment};
use crate::decode::Value;

pub const UNKNOWN: &str = "UNKNOWN";
pub const OLDER: &str = "OLDER";
pub const OTHER: &str = "OTHER";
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
    /// With only the public questions, and with `min_bucket` applied.
    pub released: Breakdown,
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
    /// By question: how many answered, and how many count in each set of buckets.
    answers: Vec<(i64, HashMap<Vec<usize>, i64>)>,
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
}

impl<'a> Tally<'a> {
    pub fn new(mut form: Form, calendar: &'a Calendar, settings: &'a StatisticsSettings) -> Self {
        let questions = Vec::from_iter(form.questions.drain(..).map(Buckets::of));
        let counts = Counts { answers: vec![Default::default(); questions.len()], ..Counts::default() };
        Self { calendar, settings, form, questions, days: BTreeMap::new(), counts, live: None }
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
                let (name, known) =
                    (text.and_then(Value::cell).map_or(UNKNOWN, Value::as_written), counts.faculty.len());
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
                let (buckets, (answered, sets)) = (&self.questions[at], &mut counts.answers[at]);
                let places = Answer::of(json).map_or(Vec::new(), |answer| buckets.of_answer(&answer));
                *answered += if places.is_empty() { 0 } else { people };
                // Which were chosen together matters only where small buckets are folded into one.
                match buckets.question.public && self.settings.min_bucket > 1 {
                    true => *sets.entry(places).or_default() += people,
                    false => places.into_iter().for_each(|place| *sets.entry(vec![place]).or_default() += people),
                }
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
    pub fn finish(mut self, first_at: Option<Moment>) -> Statistics {
        let day = |moment: Option<Moment>| moment.map(|moment| self.calendar.day_of(moment));
        let (live, first_year) = (self.live.take().unwrap_or_default(), day(first_at).map_or(0, |day| day.year()));
        Statistics {
            calculated_at: self.calendar.stamp(),
            opens: day(self.form.opens_at),
            closes: day(self.form.closes_at),
            live: self.breakdown(&live, first_year, false),
            released: self.breakdown(&self.counts, first_year, true),
            title: self.form.title,
            visibility: self.form.visibility,
            days: self.days,
        }
    }

    fn breakdown(&self, counts: &Counts, first_year: i32, is_public: bool) -> Breakdown {
        let least = if is_public { self.settings.min_bucket.into() } else { 1 };
        let year = |year: &Option<i64>| match year {
            None => UNKNOWN.into(),
            Some(year) if *year < i64::from(first_year) - 6 => OLDER.into(),
            Some(year) => year.to_string(),
        };
        let faculties = summed(counts.faculty.iter().map(|(name, count)| (name.nfc().collect(), *count)));
        let folded =
            faculties.into_iter().map(|(name, count)| (if count < least { OTHER.into() } else { name }, count as i64));
        let mut faculties = Vec::from_iter(summed(folded));
        faculties.sort_by_key(|(_, count)| Reverse(*count));
        let shown = self.questions.iter().zip(&counts.answers).filter(|(it, _)| it.question.public || !is_public);
        Breakdown {
            size: counts.size as u64,
            gender: summed(counts.gender.iter().map(|(name, count)| ((*name).into(), *count))),
            admission_year: summed(counts.admission_year.iter().map(|(key, count)| (year(key), *count))),
            questions: shown
                .map(|(it, (answered, sets))| question_counts(it, sets, counts.size - answered, least))
                .collect(),
            truncated: faculties.len() > MAX_FACULTIES
                || counts.has_too_many_faculties
                || self.form.has_unreadable_questions,
            faculty: faculties.into_iter().take(MAX_FACULTIES).collect(),
        }
    }
}

/// Without those of 0.
fn summed<K: Ord>(counts: impl Iterator<Item = (K, i64)>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::<K, i64>::new();
    counts.for_each(|(key, count)| *sums.entry(key).or_default() += count);
    sums.into_iter().filter(|(_, sum)| *sum > 0).map(|(key, sum)| (key, sum as u64)).collect()
}

/// Buckets below `least` are folded into `OTHER`, where a person still counts once.
fn question_counts(buckets: &Buckets, sets: &HashMap<Vec<usize>, i64>, silent: i64, least: u64) -> QuestionCounts {
    let unanswered = vec![buckets.unknown()];
    let count = |fold: &dyn Fn(usize) -> usize| {
        let each = sets.iter().chain([(&unanswered, &silent)]).flat_map(|(places, people)| {
            BTreeSet::from_iter(places.iter().map(|place| fold(*place))).into_iter().map(|place| (place, *people))
        });
        summed(each)
    };
    let whole = count(&|place| place);
    let folded = count(&|place| if whole.get(&place) < Some(&least) { buckets.other() } else { place });
    let named = buckets.names().enumerate().filter_map(|(place, name)| Some((name.clone(), *folded.get(&place)?)));
    let Question { key, label, .. } = &buckets.question;
    QuestionCounts { key: key.clone(), label: label.clone(), buckets: named.collect() }
}

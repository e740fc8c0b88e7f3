//! The forms' statistics, worked out in the plainest way from every event.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use chrono::{Datelike, NaiveDate};

use super::events::{day, local};
use super::model::{about, keep_newest};
use super::{Api, Check, Value, json, same};

#[derive(Default)]
pub struct FormModel {
    forms: HashMap<String, Value>,
    /// By form, the newest event that names its visibility.
    visibilities: HashMap<String, Value>,
    submissions: BTreeMap<String, HashMap<String, Value>>,
    withdrawals: HashMap<(String, String), i64>,
    erased: HashSet<(String, String)>,
}

impl FormModel {
    pub fn add(&mut self, event: &Value) {
        let text = |field: &str| event[field].as_str().unwrap_or_default().to_owned();
        let (form, id) = (text("formId"), text("applicationId"));
        match event["type"].as_str().unwrap() {
            "form.changed" => {
                if !event["statisticsVisibility"].is_null() {
                    keep_newest(&mut self.visibilities, form.clone(), event, "occurredAt");
                }
                keep_newest(&mut self.forms, form, event, "occurredAt");
            }
            "application.submitted" => keep_newest(self.submissions.entry(form).or_default(), id, event, "submittedAt"),
            "application.erased" => drop(self.erased.insert((form, id))),
            _ => {
                let known = self.withdrawals.entry((form, id)).or_insert(i64::MAX);
                *known = event["withdrawnAt"].as_i64().unwrap().min(*known);
            }
        }
    }

    fn visibility(&self, form: &str) -> &Value {
        &self.visibilities.get(form).unwrap_or(&Value::Null)["statisticsVisibility"]
    }

    fn submitted_to(&self, form: &String) -> Vec<&Value> {
        let all = self.submissions.get(form).into_iter().flatten();
        all.filter(|(id, _)| !self.erased.contains(&(form.clone(), id.to_string()))).map(|(_, event)| event).collect()
    }

    fn withdrawal(&self, event: &Value) -> Option<i64> {
        let [form, id] = ["formId", "applicationId"].map(|field| event[field].as_str().unwrap().to_owned());
        self.withdrawals.get(&(form, id)).copied()
    }

    /// Of the forms and of the applications, as the user's own tables would hold them.
    pub fn rows(&self) -> [Value; 2] {
        let time = |seconds: Option<i64>| seconds.map(|seconds| local(seconds).to_rfc3339());
        let form = |form: &Value| {
            json!({
                "id": form["formId"], "opens_at": time(form["opensAt"].as_i64()), "closes_at": time(form["closesAt"].as_i64()),
                "questions": form["questions"], "statistics_visibility": self.visibility(form["formId"].as_str().unwrap()),
            })
        };
        let application = |it: &Value| {
            json!({
                "form_id": it["formId"], "id": it["applicationId"], "gender": it["gender"], "faculty": it["faculty"], "answers": it["answers"],
                "admission_year": it["admissionYear"], "submitted_at": time(it["submittedAt"].as_i64()), "withdrawn_at": time(self.withdrawal(it)),
            })
        };
        [
            self.forms.values().map(form).collect(),
            self.submissions.keys().flat_map(|id| self.submitted_to(id)).map(application).collect(),
        ]
    }

    pub fn verify(&self, api: Api) -> Check {
        self.verify_masked(api, 1, 1)
    }

    /// With steps, it holds only if the statistics are first read after the last event.
    pub fn verify_masked(&self, api: Api, step: usize, round_to: usize) -> Check {
        BTreeSet::from_iter(self.forms.keys().chain(self.submissions.keys()))
            .into_iter()
            .try_for_each(|form| self.verify_form(api, form, step, round_to))
    }

    fn verify_form(&self, api: Api, form: &String, step: usize, round_to: usize) -> Check {
        let at = |event: &Value| event["submittedAt"].as_i64().unwrap();
        let (left, mut ordered) = (|event: &Value| self.withdrawal(event), self.submitted_to(form));
        let declared = self.forms.get(form).unwrap_or(&Value::Null);
        ordered.sort_by_key(|event| (at(event), event["applicationId"].as_str()));
        let live: Vec<&Value> = ordered.iter().copied().filter(|event| left(event).is_none()).collect();
        let prefix = &ordered[..ordered.len() / step * step];
        let released = prefix
            .iter()
            .copied()
            .filter(|event| left(event).is_none_or(|time| step > 1 && time > at(prefix[prefix.len() - 1])))
            .collect();

        let days: Vec<NaiveDate> = live.iter().map(|event| day(at(event))).collect();
        let bound = |field: &str| self.forms.get(form).and_then(|form| form[field].as_i64()).map(day);
        let (first, last) =
            (days.iter().copied().chain(bound("opensAt")).min(), days.iter().copied().chain(bound("closesAt")).max());
        let range = first.into_iter().flat_map(|first| first.iter_days()).take_while(|day| Some(*day) <= last);
        let daily: Vec<Value> = range
            .map(|day| json!({ "key": day.to_string(), "count": days.iter().filter(|d| **d == day).count() }))
            .collect();

        for (scope, people) in [("admin/", &live), ("", &released)] {
            let path = format!("{scope}forms/{form}/statistics");
            if (declared.is_null() && ordered.is_empty()) || (scope.is_empty() && self.visibility(form) == "private") {
                about(&path, same(api.reply(&path)?.status, 404))?;
                continue;
            }
            let masked = scope.is_empty() && people.len().min(live.len()) < 3;
            let round_to = if scope.is_empty() { round_to } else { 1 };
            let gender = |event: &Value| match event["gender"].as_str() {
                Some("M") => "MALE".into(),
                Some("F" | "여") => "FEMALE".into(),
                other => other.map_or("UNKNOWN", |_| "OTHER").into(),
            };
            let year = |event: &Value| match event["admissionYear"].as_i64() {
                None | Some(..1950) => "UNKNOWN".into(),
                Some(year) if year > i64::from(day(at(event)).year()) + 1 => "UNKNOWN".into(),
                Some(year) if year < i64::from(day(at(ordered[0])).year()) - 6 => "OLDER".into(),
                Some(year) => year.to_string(),
            };
            let personal = [
                breakdown("GENDER", people, gender, round_to),
                breakdown("FACULTY", people, |event| event["faculty"].as_str().unwrap_or("UNKNOWN").into(), round_to),
                breakdown("ADMISSION_YEAR", people, year, round_to),
            ];
            let results: Value = personal
                .into_iter()
                .filter(|_| !masked)
                .chain([json!({ "dimension": "DAILY_APPLICATIONS", "buckets": daily, "withheld": 0 })])
                .collect();
            let got = api.try_get(&path)?;
            let got =
                json!([got["totalApplicants"], got["masked"], got["breakdownSize"], got["results"], got["questions"]]);
            let is_shown = |question: &&Value| !masked && (!scope.is_empty() || question["public"] == true);
            let questions = declared["questions"].as_array().into_iter().flatten().filter(is_shown);
            let questions = Vec::from_iter(questions.map(|question| question_result(question, people, round_to)));
            about(
                format_args!("{scope}form {form}"),
                same(got.to_string(), json!([live.len(), masked, people.len(), results, questions]).to_string()),
            )?;
        }
        Ok(())
    }
}

/// The greatest multiple that is less than the count and does not tell of everybody, unless every number is a multiple.
fn shown(count: usize, people: usize, round_to: usize) -> usize {
    if round_to == 1 { count } else { (0..count).rfind(|less| less % round_to == 0 && less + 1 < people).unwrap_or(0) }
}

fn withheld(people: &[&Value], buckets: &[Value]) -> u64 {
    people.len() as u64 - buckets.iter().map(|bucket| bucket["count"].as_u64().unwrap()).sum::<u64>()
}

fn breakdown(dimension: &str, people: &[&Value], key: impl Fn(&Value) -> String, round_to: usize) -> Value {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    people.iter().for_each(|person| *counts.entry(key(person)).or_default() += 1);
    let mut counts = Vec::from_iter(counts.into_iter().map(|(key, count)| (key, shown(count, people.len(), round_to))));
    counts.retain(|(_, count)| *count > 0);
    counts.sort_by_key(
        |(key, count)| if dimension == "ADMISSION_YEAR" { usize::from(key != "OLDER") } else { usize::MAX - count },
    );
    let buckets = Vec::from_iter(counts.into_iter().map(|(key, count)| bucket(&key, count, people.len())));
    json!({ "dimension": dimension, "withheld": withheld(people, &buckets), "buckets": buckets })
}

/// The options of the tests hold no separator.
fn question_result(question: &Value, people: &[&Value], round_to: usize) -> Value {
    let options = Vec::from_iter(question["options"].as_array().unwrap().iter().map(|option| option.as_str().unwrap()));
    let chosen = |person: &Value| {
        let texts: Vec<&str> = match &person["answers"][question["key"].as_str().unwrap()] {
            Value::Array(items) => items.iter().map(|item| item.as_str().unwrap()).collect(),
            Value::String(text) if question["multiple"] == true => text.split([';', ',']).collect(),
            other => other.as_str().into_iter().collect(),
        };
        let bucket =
            |text: &str| options.iter().copied().find(|it| it.eq_ignore_ascii_case(text.trim())).unwrap_or("OTHER");
        match BTreeSet::from_iter(texts.into_iter().map(bucket)) {
            none if none.is_empty() => ["UNKNOWN"].into(),
            several if several.len() > 1 && question["multiple"] != true => ["OTHER"].into(),
            buckets => buckets,
        }
    };
    let chosen = Vec::from_iter(people.iter().map(|person| chosen(person)));
    let counts = options
        .iter()
        .chain(&["OTHER", "UNKNOWN"])
        .map(|key| (key, shown(chosen.iter().filter(|it| it.contains(key)).count(), people.len(), round_to)));
    let buckets = counts.filter(|(_, count)| *count > 0).map(|(key, count)| bucket(key, count, people.len()));
    let buckets = Vec::from_iter(buckets);
    let withheld = (question["multiple"] != true).then(|| withheld(people, &buckets));
    json!({ "key": question["key"], "label": question["label"], "buckets": buckets, "withheld": withheld })
}

fn bucket(key: &str, count: usize, of: usize) -> Value {
    json!({ "key": key, "count": count, "ratio": (count as f64 * 1000.0 / of as f64).round() / 1000.0 })
}

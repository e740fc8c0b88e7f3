//! The answers, worked out in the plainest way from every event. It shares no code with tallyd.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use chrono::{Datelike, NaiveDate};

use super::events::{day, monday};
use super::{Api, Check, LatencyModel, Value, json, same};

#[derive(Default)]
pub struct Model {
    places: HashMap<String, Value>,
    reservations: HashMap<String, (NaiveDate, String)>,
    /// Each reservation's newest `reservation.changed`.
    changes: HashMap<String, Value>,
    cancelled: HashSet<String>,
    pub latency: LatencyModel,
    forms: HashMap<String, Value>,
    submissions: BTreeMap<String, HashMap<String, Value>>,
    withdrawals: HashMap<(String, String), i64>,
}

fn keep_newest(map: &mut HashMap<String, Value>, id: String, event: &Value, time: &str) {
    if map.get(&id).is_none_or(|known| known[time].as_i64() <= event[time].as_i64()) {
        map.insert(id, event.clone());
    }
}

fn about(what: impl std::fmt::Display, check: Check) -> Check {
    check.map_err(|error| format!("{what}: {error}"))
}

impl Model {
    pub fn of(events: &[Value]) -> Self {
        let mut model = Self::default();
        events.iter().for_each(|event| model.add(event));
        model
    }

    pub fn add(&mut self, event: &Value) {
        let text = |field: &str| event[field].as_str().unwrap().to_owned();
        let time = |field: &str| event[field].as_i64().unwrap();
        match event["type"].as_str().unwrap() {
            "accommodation.changed" => keep_newest(&mut self.places, text("accommodationId"), event, "occurredAt"),
            "reservation.created" => {
                let made = (day(time("reservedAt")), text("accommodationId"));
                let known = self.reservations.entry(text("reservationId")).or_insert(made.clone());
                *known = made.min(known.clone());
                self.cancelled.extend(event.get("cancelledAt").map(|_| text("reservationId")));
            }
            "reservation.changed" => keep_newest(&mut self.changes, text("reservationId"), event, "occurredAt"),
            "reservation.cancelled" => drop(self.cancelled.insert(text("reservationId"))),
            "request.timed" => self.latency.add(event),
            "form.changed" => keep_newest(&mut self.forms, text("formId"), event, "occurredAt"),
            "application.submitted" => keep_newest(
                self.submissions.entry(text("formId")).or_default(),
                text("applicationId"),
                event,
                "submittedAt",
            ),
            _ => {
                let known = self.withdrawals.entry((text("formId"), text("applicationId"))).or_insert(i64::MAX);
                *known = time("withdrawnAt").min(*known);
            }
        }
    }

    pub fn verify(&self, api: Api) -> Check {
        self.latency.verify(api)?;
        self.verify_ranking(api)?;
        self.forms
            .keys()
            .chain(self.submissions.keys())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .try_for_each(|form| self.verify_form(api, form))
    }

    fn verify_ranking(&self, api: Api) -> Check {
        let mut reservations = self.reservations.clone();
        for (id, change) in &self.changes {
            let place = change["accommodationId"].as_str().unwrap().to_owned();
            reservations.insert(id.clone(), (day(change["reservedAt"].as_i64().unwrap()), place));
        }
        let mut boards: BTreeMap<(&str, NaiveDate), BTreeMap<&String, u64>> = BTreeMap::new();
        for (id, (day, place)) in &reservations {
            for board in [("DAILY", *day), ("WEEKLY", monday(*day))] {
                *boards.entry(board).or_default().entry(place).or_default() += u64::from(!self.cancelled.contains(id));
            }
        }
        for ((period, date), scores) in boards {
            let ranked: BTreeSet<(u64, &String)> =
                scores.into_iter().filter(|(_, score)| *score > 0).map(|(id, score)| (score, id)).collect();
            let active = |id: &String| {
                self.places.get(id).filter(|place| place["status"].as_str().unwrap().eq_ignore_ascii_case("active"))
            };
            let listed: Vec<Value> = ranked
                .iter()
                .rev()
                .filter_map(|(score, id)| Some(json!([id, score, active(id)?["name"], active(id)?["region"]])))
                .collect();
            let answer = api.try_get(&format!("accommodations/popular?period={period}&date={date}&limit=100"))?;
            let items = answer["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| json!([item["accommodationId"], item["score"], item["name"], item["region"]]));
            let expected = json!(["ranking", ranked.len() - listed.len(), listed]);
            about(
                format_args!("{period} {date}"),
                same(
                    json!([answer["source"], answer["skipped"], items.collect::<Value>()]).to_string(),
                    expected.to_string(),
                ),
            )?;
        }
        Ok(())
    }

    fn verify_form(&self, api: Api, form: &String) -> Check {
        let at = |event: &Value| event["submittedAt"].as_i64().unwrap();
        let left = |event: &Value| {
            self.withdrawals.get(&(form.clone(), event["applicationId"].as_str().unwrap().into())).copied()
        };
        let mut ordered: Vec<&Value> = self.submissions.get(form).into_iter().flat_map(HashMap::values).collect();
        ordered.sort_by_key(|event| (at(event), event["applicationId"].as_str()));
        let live: Vec<&Value> = ordered.iter().copied().filter(|event| left(event).is_none()).collect();
        let prefix = &ordered[..ordered.len() / 5 * 5];
        let released = prefix
            .iter()
            .copied()
            .filter(|event| left(event).is_none_or(|time| time > at(prefix[prefix.len() - 1])))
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
            let masked = scope.is_empty() && people.len().min(live.len()) < 3;
            let gender = |event: &Value| match event["gender"].as_str() {
                Some("M") => "MALE".into(),
                Some("F" | "여") => "FEMALE".into(),
                other => other.map_or("UNKNOWN", |_| "OTHER").into(),
            };
            let year = |event: &Value| match event["admissionYear"].as_i64() {
                None | Some(..1950) => "UNKNOWN".into(),
                Some(year) if year < i64::from(day(at(ordered[0])).year()) - 6 => "OLDER".into(),
                Some(year) => year.to_string(),
            };
            let personal = [
                json!({ "dimension": "GENDER", "buckets": buckets(people, gender, true) }),
                json!({ "dimension": "FACULTY", "buckets": buckets(people, |event| event["faculty"].as_str().unwrap_or("UNKNOWN").into(), true) }),
                json!({ "dimension": "ADMISSION_YEAR", "buckets": buckets(people, year, false) }),
            ];
            let results: Value = personal
                .into_iter()
                .filter(|_| !masked)
                .chain([json!({ "dimension": "DAILY_APPLICATIONS", "buckets": daily })])
                .collect();
            let got = api.try_get(&format!("{scope}forms/{form}/statistics"))?;
            let got = json!([got["totalApplicants"], got["masked"], got["breakdownSize"], got["results"]]);
            about(
                format_args!("{scope}form {form}"),
                same(got.to_string(), json!([live.len(), masked, people.len(), results]).to_string()),
            )?;
        }
        Ok(())
    }
}

fn buckets(people: &[&Value], key: impl Fn(&Value) -> String, by_count: bool) -> Vec<Value> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    people.iter().for_each(|person| *counts.entry(key(person)).or_default() += 1);
    let mut counts: Vec<(String, usize)> = counts.into_iter().collect();
    counts.sort_by_key(|(key, count)| if by_count { usize::MAX - count } else { usize::from(key != "OLDER") });
    let ratio = |count: usize| (count as f64 * 1000.0 / people.len() as f64).round() / 1000.0;
    counts.into_iter().map(|(key, count)| json!({ "key": key, "count": count, "ratio": ratio(count) })).collect()
}

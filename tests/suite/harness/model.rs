//! The answers, worked out in the plainest way from every event. It shares no code with tallyd.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use chrono::NaiveDate;

use super::events::{day, monday};
use super::{Api, Check, FormModel, LatencyModel, Value, json, same};

#[derive(Default)]
pub struct Model {
    places: HashMap<String, Value>,
    reservations: HashMap<String, (NaiveDate, String)>,
    /// Each reservation's newest `reservation.changed`.
    changes: HashMap<String, Value>,
    cancelled: HashSet<String>,
    pub latency: LatencyModel,
    pub forms: FormModel,
}

pub fn keep_newest(map: &mut HashMap<String, Value>, id: String, event: &Value, time: &str) {
    if map.get(&id).is_none_or(|known| known[time].as_i64() <= event[time].as_i64()) {
        map.insert(id, event.clone());
    }
}

pub fn about(what: impl std::fmt::Display, check: Check) -> Check {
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
            _ => self.forms.add(event),
        }
    }

    pub fn verify(&self, api: Api) -> Check {
        self.latency.verify(api)?;
        self.verify_ranking(api)?;
        self.forms.verify(api)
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
}

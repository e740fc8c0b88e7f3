//! The answers of declared rankings, worked out in the plainest way from the declarations and every
//! record. It shares no code with tallyd, and knows neither expiry nor rejected records.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Datelike, Months, NaiveDate, Utc};

use super::events::{DAY, HOUR, day, local, midnight, monday};
use super::{Api, Check, Value, json, pause, same};

pub struct RankingModel(Vec<Ranking>);

struct Ranking {
    name: String,
    declaration: Value,
    counted: Vec<Contribution>,
    /// By item: the time of the record that gave it, and the label.
    labels: BTreeMap<String, (i64, String)>,
    /// What `explain` says of each id: its state, item, date and weight.
    explanations: BTreeMap<String, Value>,
}

struct Contribution {
    item: String,
    time: i64,
    /// In units of the last decimal.
    units: i64,
    segments: Vec<String>,
}

impl RankingModel {
    /// `declarations` is the `rankings` table of the settings. Times are Unix seconds, and versions integers.
    pub fn of(declarations: &Value, records: &[Value]) -> Self {
        let declarations = declarations.as_object().unwrap();
        Self(declarations.iter().map(|(name, declaration)| Ranking::of(name, declaration, records)).collect())
    }

    /// On the real clock. A difference is not believed if the hour turned meanwhile, since that moves the windows.
    pub fn verify(&self, api: Api) -> Check {
        loop {
            let start = Utc::now().timestamp();
            let check = self.verify_at(api, start);
            if check.is_ok() || (start - 2) / HOUR == Utc::now().timestamp() / HOUR {
                return check;
            }
            pause(500);
        }
    }

    pub fn verify_at(&self, api: Api, now: i64) -> Check {
        self.0.iter().try_for_each(|ranking| ranking.verify(api, now))
    }
}

impl Ranking {
    fn of(name: &str, declaration: &Value, records: &[Value]) -> Self {
        let mut ranking = Self {
            name: name.into(),
            declaration: declaration.clone(),
            counted: Vec::new(),
            labels: BTreeMap::new(),
            explanations: BTreeMap::new(),
        };
        let passing: Vec<&Value> = records.iter().filter(|record| ranking.passes(record)).collect();
        for record in &passing {
            let Some(label) = ranking.read(record, "label") else { continue };
            let (item, offered) = (ranking.read(record, "item").unwrap(), (ranking.time(record), label));
            let known = ranking.labels.entry(item).or_insert(offered.clone());
            *known = offered.max(known.clone());
        }
        if declaration.get("id").is_some() {
            ranking.count_ids(records);
        } else if declaration.get("distinct").is_some() {
            ranking.count_distinct(passing);
        } else {
            ranking.counted = passing.iter().map(|record| ranking.contribution(record)).collect();
        }
        ranking
    }

    fn count_distinct(&mut self, mut passing: Vec<&Value>) {
        passing.sort_by_key(|record| self.time(record));
        let mut seen = BTreeSet::new();
        for record in passing {
            let Some(value) = self.read(record, "distinct") else { continue };
            let contribution = self.contribution(record);
            if seen.insert((contribution.item.clone(), day(contribution.time), value)) {
                self.counted.push(contribution);
            }
        }
    }

    fn count_ids(&mut self, records: &[Value]) {
        let mut by_id: BTreeMap<String, Vec<&Value>> = BTreeMap::new();
        for record in records {
            by_id.entry(self.read(record, "id").unwrap()).or_default().push(record);
        }
        for (id, records) in by_id {
            let explanation = match self.deciding(records) {
                None => json!(["unknown", null, null, null]),
                Some(record) if self.retracts(record) || !self.passes(record) => json!(["retracted", null, null, null]),
                Some(record) => {
                    let counted = self.contribution(record);
                    let explanation =
                        json!(["counted", counted.item, day(counted.time).to_string(), self.score(counted.units)]);
                    self.counted.push(counted);
                    explanation
                }
            };
            self.explanations.insert(id, explanation);
        }
    }

    /// The one among an id's records that says what the id is worth.
    fn deciding<'a>(&self, records: Vec<&'a Value>) -> Option<&'a Value> {
        if self.declaration.get("version").is_some() {
            let version = |record: &Value| self.read(record, "version").map_or(i64::MAX, |text| text.parse().unwrap());
            return records.into_iter().max_by_key(|record| (version(record), self.retracts(record)));
        }
        let retraction = records.iter().copied().find(|record| self.retracts(record));
        retraction.or(records.into_iter().filter(|record| self.passes(record)).min_by_key(|record| self.time(record)))
    }

    fn read(&self, record: &Value, key: &str) -> Option<String> {
        source(record, self.declaration[key].as_str()?)
    }

    fn time(&self, record: &Value) -> i64 {
        self.read(record, "time").unwrap().parse().unwrap()
    }

    fn passes(&self, record: &Value) -> bool {
        self.declaration.get("where").is_none_or(|condition| meets(record, condition))
    }

    fn retracts(&self, record: &Value) -> bool {
        self.declaration.get("retract").is_some_and(|condition| meets(record, condition))
    }

    fn units_in_one(&self) -> i64 {
        10i64.pow(self.declaration["decimals"].as_u64().unwrap_or(0) as u32)
    }

    fn score(&self, units: i64) -> f64 {
        units as f64 / self.units_in_one() as f64
    }

    fn contribution(&self, record: &Value) -> Contribution {
        let (mut numerator, mut denominator) = (self.units_in_one(), 1);
        for factor in [self.read(record, "weight"), self.read(record, "multiplier")].into_iter().flatten() {
            let (whole, fraction) = factor.split_once('.').unwrap_or((factor.as_str(), ""));
            numerator *= format!("{whole}{fraction}").parse::<i64>().unwrap();
            denominator *= 10i64.pow(fraction.len() as u32);
        }
        let fields = self.declaration["segments"].as_object().into_iter().flatten();
        Contribution {
            item: self.read(record, "item").unwrap(),
            time: self.time(record),
            units: numerator.signum() * ((2 * numerator.abs() + denominator) / (2 * denominator)),
            segments: fields
                .filter_map(|(field, from)| Some(format!("{field}:{}", source(record, from.as_str()?)?)))
                .collect(),
        }
    }

    /// Rank, item and units, from the top.
    fn board(&self, (from, to): (i64, i64), segment: Option<&str>) -> Vec<(usize, &str, i64)> {
        let mut sums: BTreeMap<&str, i64> = BTreeMap::new();
        for counted in self.counted.iter().filter(|counted| from <= counted.time && counted.time < to) {
            if segment.is_none_or(|segment| counted.segments.iter().any(|own| own == segment)) {
                *sums.entry(&counted.item).or_default() += counted.units;
            }
        }
        let ascending: BTreeSet<(i64, &str)> = sums.into_iter().map(|(item, units)| (units, item)).collect();
        let mut board: Vec<(usize, &str, i64)> = Vec::new();
        for (units, item) in ascending.into_iter().rev().filter(|(units, _)| *units != 0) {
            let rank = board.last().filter(|above| above.2 == units).map_or(board.len() + 1, |above| above.0);
            board.push((rank, item, units));
        }
        board
    }

    /// In the shape that `row` gives.
    fn rows(&self, period: &str, time: i64, segment: Option<&str>) -> Vec<Value> {
        let before = period_before(period, time).map(|bounds| self.board(bounds, segment)).unwrap_or_default();
        let before: BTreeMap<&str, usize> = before.into_iter().map(|(rank, item, _)| (item, rank)).collect();
        let mut rows = Vec::new();
        for (rank, item, units) in self.board(bounds(period, time), segment) {
            let label = self.labels.get(item).map(|(_, label)| label);
            rows.push(json!([rank, item, label, self.score(units), before.get(item)]));
        }
        rows
    }

    fn verify(&self, api: Api, now: i64) -> Check {
        for period in self.declaration["periods"].as_array().unwrap() {
            let period = period.as_str().unwrap();
            if period == "all" || is_window(period) {
                self.verify_in_depth(api, period, now)?;
                continue;
            }
            let hours: BTreeSet<i64> = self.counted.iter().map(|counted| counted.time / HOUR * HOUR).collect();
            let starts: BTreeSet<i64> = hours.into_iter().map(|hour| bounds(period, hour).0).collect();
            for (age, start) in starts.into_iter().rev().take(14).enumerate() {
                match age {
                    0 => self.verify_in_depth(api, period, start)?,
                    _ => self.verify_page(api, period, start, None, (0, 1000))?,
                }
            }
        }
        for (id, expected) in self.explanations.iter().step_by(self.explanations.len() / 20 + 1) {
            let path = format!("admin/rankings/{}/ids/{id}", self.name);
            let got = api.try_get(&path)?;
            agree(&path, json!([got["state"], got["item"], got["date"], got["weight"].as_f64()]), expected.clone())?;
        }
        Ok(())
    }

    fn path(&self, route: &str, period: &str, time: i64, segment: Option<&str>) -> String {
        let mut path = format!("rankings/{}{route}?period={period}", self.name);
        if period != "all" && !is_window(period) {
            path += &format!("&at={}", DateTime::from_timestamp(time, 0).unwrap().format("%FT%TZ"));
        }
        if let Some(segment) = segment {
            path += &format!("&segment={}", form_urlencoded::byte_serialize(segment.as_bytes()).collect::<String>());
        }
        path
    }

    fn verify_page(&self, api: Api, period: &str, time: i64, segment: Option<&str>, page: (usize, usize)) -> Check {
        let ((offset, limit), rows) = (page, self.rows(period, time, segment));
        let path = format!("{}&offset={offset}&limit={limit}", self.path("", period, time, segment));
        let got = api.try_get(&path)?;
        let (from, to) = bounds(period, time);
        let [from, to] = [from, to].map(|time| (period != "all").then(|| local(time).to_rfc3339()));
        agree(
            &path,
            json!([got["state"], got["complete"], got["segment"], got["from"], got["to"], got["total"]]),
            json!(["ok", true, segment, from, to, rows.len()]),
        )?;
        agree(&path, rows_of(&got), rows.into_iter().skip(offset).take(limit).collect())
    }

    /// The whole board, a page of it, some standings, the list of segments and each segment's board.
    fn verify_in_depth(&self, api: Api, period: &str, time: i64) -> Check {
        self.verify_page(api, period, time, None, (0, 1000))?;
        self.verify_page(api, period, time, None, (3, 4))?;
        let rows = self.rows(period, time, None);
        for at in (0..rows.len()).rev().step_by(rows.len() / 2 + 1) {
            let route = format!("/items/{}", rows[at][1].as_str().unwrap());
            let path = format!("{}&around=2", self.path(&route, period, time, None));
            let (got, around) = (api.try_get(&path)?, &rows[at.saturating_sub(2)..rows.len().min(at + 3)]);
            agree(
                &path,
                json!([row(&got["standing"]), got["total"], rows_of(&got)]),
                json!([rows[at], rows.len(), around]),
            )?;
        }
        let segments: BTreeSet<&str> =
            self.counted.iter().flat_map(|counted| &counted.segments).map(String::as_str).collect();
        let mut listed = Vec::new();
        for segment in segments {
            self.verify_page(api, period, time, Some(segment), (0, 1000))?;
            let total = self.board(bounds(period, time), Some(segment)).len();
            if total > 0 {
                listed.push(json!({ "segment": segment, "total": total }));
            }
        }
        let path = self.path("/segments", period, time, None);
        agree(&path, api.try_get(&path)?["segments"].take(), json!(listed))
    }
}

fn agree(path: &str, got: Value, expected: Value) -> Check {
    same(got.to_string(), expected.to_string()).map_err(|error| format!("{path}: {error}"))
}

fn row(item: &Value) -> Value {
    json!([item["rank"], item["item"], item["label"], item["score"].as_f64(), item["previousRank"]])
}

fn rows_of(answer: &Value) -> Value {
    answer["items"].as_array().into_iter().flatten().map(row).collect()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn source(record: &Value, pointer: &str) -> Option<String> {
    record.pointer(pointer).filter(|value| !value.is_null()).map(text)
}

fn meets(record: &Value, condition: &Value) -> bool {
    condition.as_object().unwrap().iter().all(|(pointer, wanted)| {
        let wanted = wanted.as_array().map_or(std::slice::from_ref(wanted), Vec::as_slice);
        source(record, pointer).is_some_and(|found| wanted.iter().any(|value| text(value) == found))
    })
}

fn is_window(period: &str) -> bool {
    period.starts_with(|first: char| first.is_ascii_digit())
}

fn window_step(window: &str) -> i64 {
    if window.ends_with('h') { HOUR } else { DAY }
}

/// The start and the end of the period that holds `time`, or of the window that ends with its hour or day.
fn bounds(period: &str, time: i64) -> (i64, i64) {
    let date = day(time);
    let months = |first: NaiveDate, count: u32| (midnight(first), midnight(first + Months::new(count)));
    match period {
        "hour" => (time / HOUR * HOUR, time / HOUR * HOUR + HOUR),
        "day" => (midnight(date), midnight(date) + DAY),
        "week" => (midnight(monday(date)), midnight(monday(date)) + 7 * DAY),
        "month" => months(date.with_day(1).unwrap(), 1),
        "year" => months(date.with_ordinal(1).unwrap(), 12),
        "all" => (i64::MIN, i64::MAX),
        window => {
            let (count, step) = (window[..window.len() - 1].parse::<i64>().unwrap(), window_step(window));
            let end = bounds(if step == HOUR { "hour" } else { "day" }, time).1;
            (end - count * step, end)
        }
    }
}

fn period_before(period: &str, time: i64) -> Option<(i64, i64)> {
    match period {
        "all" => None,
        window if is_window(window) => Some(bounds(window, time - window_step(window))),
        _ => Some(bounds(period, bounds(period, time).0 - 1)),
    }
}

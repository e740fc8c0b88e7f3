//! The answers of declared rankings, worked out in the plainest way from the declarations and every
//! record. It shares no code with tallyd, and knows neither expiry nor rejected records. It takes the order
//! of the records for that of the log, so records whose order matters must go to one partition.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Datelike, Months, NaiveDate, Utc};

use super::events::{DAY, HOUR, day, local, midnight, monday};
use super::{Api, Check, Value, json, pause, same};

pub struct RankingModel(Vec<Ranking>);

struct Ranking {
    name: String,
    declaration: Value,
    is_change_data: bool,
    may_be_incomplete: bool,
    counted: Vec<Contribution>,
    labels: BTreeMap<String, Label>,
    /// What `explain` says of each id: its state, and its units by item and date.
    explanations: BTreeMap<String, Value>,
    /// The number of ids whose records contradict each other.
    conflicts: usize,
}

struct Label {
    time: i64,
    version: i64,
    text: Option<String>,
}

/// A record, and the element of its array if the ranking has `lines`.
#[derive(Clone, Copy)]
struct Line<'a> {
    record: &'a Value,
    element: Option<&'a Value>,
}

#[derive(Clone)]
struct Contribution {
    item: String,
    time: i64,
    /// In units of the last decimal.
    units: i64,
    segments: BTreeSet<String>,
}

impl RankingModel {
    /// After a store was lost, periods may say that they are incomplete, and so give no previous ranks.
    pub fn after_a_loss(mut self) -> Self {
        self.0.iter_mut().for_each(|ranking| ranking.may_be_incomplete = true);
        self
    }

    /// `declarations` is the `rankings` table of the settings. Times are Unix seconds, and versions integers.
    pub fn of(declarations: &Value, records: &[Value]) -> Self {
        Self::new(declarations, records, false)
    }

    /// For plain rows by key. A row with `__deleted` stands for any kind of delete.
    pub fn of_change_data(declarations: &Value, rows: &[Value]) -> Self {
        Self::new(declarations, rows, true)
    }

    fn new(declarations: &Value, records: &[Value], is_change_data: bool) -> Self {
        let declarations = declarations.as_object().unwrap().iter();
        Self(declarations.map(|(name, declaration)| Ranking::of(name, declaration, records, is_change_data)).collect())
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
    fn of(name: &str, declaration: &Value, records: &[Value], is_change_data: bool) -> Self {
        let mut ranking = Self {
            name: name.into(),
            declaration: declaration.clone(),
            is_change_data,
            may_be_incomplete: false,
            counted: Vec::new(),
            labels: BTreeMap::new(),
            explanations: BTreeMap::new(),
            conflicts: 0,
        };
        let passing: Vec<Line> = records.iter().flat_map(|record| ranking.passing_lines(record)).collect();
        for line in &passing {
            ranking.offer_label(*line);
        }
        if ranking.declares("id") {
            ranking.count_ids(records);
        } else if ranking.declares("distinct") {
            ranking.count_distinct(passing);
        } else {
            ranking.counted = passing.iter().map(|line| ranking.contribution(*line)).collect();
        }
        ranking
    }

    /// Lines are offered in the order of the log, so the later line wins a tie.
    fn offer_label(&mut self, line: Line) {
        let text = self.read(line, "label");
        if text.is_none() && !self.is_change_data {
            return;
        }
        let item = self.read(line, "item").unwrap();
        let offered = Label { time: self.time(line), version: self.version(line.record), text };
        if self.labels.get(&item).is_none_or(|known| (known.time, known.version) <= (offered.time, offered.version)) {
            self.labels.insert(item, offered);
        }
    }

    fn count_distinct(&mut self, mut passing: Vec<Line>) {
        passing.sort_by_key(|line| self.time(*line));
        let mut seen = BTreeSet::new();
        for line in passing {
            let Some(value) = self.read(line, "distinct") else { continue };
            let contribution = self.contribution(line);
            if seen.insert((contribution.item.clone(), day(contribution.time), value)) {
                self.counted.push(contribution);
            }
        }
    }

    fn count_ids(&mut self, records: &[Value]) {
        let mut by_id: BTreeMap<String, Vec<&Value>> = BTreeMap::new();
        for record in records {
            by_id.entry(self.read(Line::whole(record), "id").unwrap()).or_default().push(record);
        }
        for (id, records) in by_id {
            let mut empty_state = "retracted";
            let lines = if self.is_change_data {
                self.contributions(records[records.len() - 1])
            } else if self.declares("version") {
                self.lines_of_greatest_version(records)
            } else if records.iter().any(|record| self.retracts(record)) {
                Vec::new()
            } else {
                empty_state = "unknown";
                self.earliest_lines(&records)
            };

            let state = if lines.is_empty() { empty_state } else { "counted" };
            let units = lines.iter().map(|line| (format!("{} {}", line.item, day(line.time)), line.units));
            self.explanations.insert(id, json!([state, sums(units)]));
            self.counted.extend(lines);
        }
    }

    fn lines_of_greatest_version(&self, mut records: Vec<&Value>) -> Vec<Contribution> {
        let greatest = records.iter().map(|record| self.version(record)).max().unwrap();
        records.retain(|record| self.version(record) == greatest);
        if records.iter().any(|record| self.retracts(record)) {
            return Vec::new();
        }

        let mut lines: Vec<Contribution> = Vec::new();
        for record in records {
            match self.read(Line::whole(record), "item") {
                Some(item) if !self.declares("lines") => lines.retain(|line| line.item != item),
                _ => lines.clear(),
            }
            lines.extend(self.contributions(record));
        }
        lines
    }

    /// Also counts the id if it is in conflict.
    fn earliest_lines(&mut self, records: &[&Value]) -> Vec<Contribution> {
        // With `lines` all of an id's records are rivals, and otherwise those that name the same item.
        let mut rivals: BTreeMap<Option<String>, Vec<Vec<Contribution>>> = BTreeMap::new();
        for record in records {
            let lines = self.contributions(record);
            if let Some(first) = lines.first() {
                let item = (!self.declares("lines")).then(|| first.item.clone());
                rivals.entry(item).or_default().push(lines);
            }
        }

        let mut counted = Vec::new();
        let mut is_in_conflict = false;
        for rivals in rivals.into_values() {
            let earliest = rivals.iter().min_by_key(|lines| lines[0].time).unwrap();
            is_in_conflict |= rivals.iter().any(|lines| without_times(lines) != without_times(earliest));
            counted.extend_from_slice(earliest);
        }
        self.conflicts += usize::from(is_in_conflict);
        counted
    }

    fn declares(&self, key: &str) -> bool {
        self.declaration.get(key).is_some()
    }

    fn read(&self, line: Line, key: &str) -> Option<String> {
        line.values(self.declaration[key].as_str()?).pop()
    }

    fn time(&self, line: Line) -> i64 {
        self.read(line, "time").unwrap().parse().unwrap()
    }

    /// A retraction without a version is final.
    fn version(&self, record: &Value) -> i64 {
        self.read(Line::whole(record), "version").map_or(i64::MAX, |text| text.parse().unwrap())
    }

    fn retracts(&self, record: &Value) -> bool {
        let matches = self.declaration.get("retract").is_some_and(|condition| Line::whole(record).meets(condition));
        matches || record["__deleted"] == "true"
    }

    fn passing_lines<'a>(&self, record: &'a Value) -> Vec<Line<'a>> {
        if self.retracts(record) {
            return Vec::new();
        }
        let mut lines = vec![Line::whole(record)];
        if let Some(pointer) = self.declaration["lines"].as_str() {
            let elements = record.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
            lines = elements.map(|element| Line { record, element: Some(element) }).collect();
        }
        if let Some(condition) = self.declaration.get("where") {
            lines.retain(|line| line.meets(condition));
        }
        lines
    }

    fn contributions(&self, record: &Value) -> Vec<Contribution> {
        self.passing_lines(record).into_iter().map(|line| self.contribution(line)).collect()
    }

    fn units_in_one(&self) -> i64 {
        10i64.pow(self.declaration["decimals"].as_u64().unwrap_or(0) as u32)
    }

    fn score(&self, units: i64) -> f64 {
        units as f64 / self.units_in_one() as f64
    }

    fn contribution(&self, line: Line) -> Contribution {
        let mut numerator = self.units_in_one();
        let mut denominator = 1;
        for factor in [self.read(line, "weight"), self.read(line, "multiplier")].into_iter().flatten() {
            let (whole, fraction) = factor.split_once('.').unwrap_or((factor.as_str(), ""));
            numerator *= format!("{whole}{fraction}").parse::<i64>().unwrap();
            denominator *= 10i64.pow(fraction.len() as u32);
        }

        let mut segments = BTreeSet::new();
        for (field, source) in self.declaration["segments"].as_object().into_iter().flatten() {
            segments.extend(line.values(source.as_str().unwrap()).iter().map(|value| format!("{field}:{value}")));
        }
        Contribution {
            item: self.read(line, "item").unwrap(),
            time: self.time(line),
            units: numerator.signum() * ((2 * numerator.abs() + denominator) / (2 * denominator)),
            segments,
        }
    }

    /// Rank, item and units, from the top.
    fn board(&self, (from, to): (i64, i64), segment: Option<&str>) -> Vec<(usize, &str, i64)> {
        let mut sums: BTreeMap<&str, i64> = BTreeMap::new();
        for counted in self.counted.iter().filter(|counted| from <= counted.time && counted.time < to) {
            if segment.is_none_or(|segment| counted.segments.contains(segment)) {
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
            let label = self.labels.get(item).and_then(|label| label.text.as_ref());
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
        self.verify_explanations(api)?;
        self.verify_conflicts(api)
    }

    fn verify_explanations(&self, api: Api) -> Check {
        for (id, expected) in self.explanations.iter().step_by(self.explanations.len() / 20 + 1) {
            let path = format!("admin/rankings/{}/ids/{id}", self.name);
            let got = api.try_get(&path)?;
            let units = got["lines"].as_array().into_iter().flatten().map(|line| {
                let units = line["weight"].as_f64().unwrap() * self.units_in_one() as f64;
                (format!("{} {}", text(&line["item"]), text(&line["date"])), units.round() as i64)
            });
            agree(&path, json!([got["state"], sums(units)]), expected.clone())?;
        }
        Ok(())
    }

    fn verify_conflicts(&self, api: Api) -> Check {
        if !self.declares("id") {
            return Ok(());
        }
        let name = format!("rankings.{}", self.name);
        let status = api.try_get("admin/status")?;
        let projection = status["projections"].as_array().unwrap().iter().find(|projection| projection["name"] == name);
        let count = projection.map_or(Value::Null, |projection| projection["conflicts"]["count"].clone());
        agree(&format!("the conflicts of rankings/{}", self.name), count, json!(self.conflicts))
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
            json!(["ok", !self.may_be_incomplete || got["complete"] == true, segment, from, to, rows.len()]),
        )?;
        let rows = self.without_unknown_ranks(rows, &got);
        agree(&path, rows_of(&got), rows.into_iter().skip(offset).take(limit).collect())
    }

    fn without_unknown_ranks(&self, mut rows: Vec<Value>, got: &Value) -> Vec<Value> {
        if self.may_be_incomplete
            && got["items"].as_array().into_iter().flatten().all(|item| item["previousRank"].is_null())
        {
            rows.iter_mut().for_each(|row| row[4] = Value::Null);
        }
        rows
    }

    /// The whole board, a page of it, some standings, the list of segments and each segment's board.
    fn verify_in_depth(&self, api: Api, period: &str, time: i64) -> Check {
        self.verify_page(api, period, time, None, (0, 1000))?;
        self.verify_page(api, period, time, None, (3, 4))?;
        let rows = self.rows(period, time, None);
        for at in (0..rows.len()).rev().step_by(rows.len() / 2 + 1) {
            let route = format!("/items/{}", rows[at][1].as_str().unwrap());
            let path = format!("{}&around=2", self.path(&route, period, time, None));
            let got = api.try_get(&path)?;
            let rows = self.without_unknown_ranks(rows.clone(), &got);
            let around = &rows[at.saturating_sub(2)..rows.len().min(at + 3)];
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

fn sums(units: impl Iterator<Item = (String, i64)>) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for (key, units) in units {
        *sums.entry(key).or_default() += units;
    }
    sums
}

/// What two records of one id must agree in.
fn without_times(lines: &[Contribution]) -> Vec<(&str, i64, &BTreeSet<String>)> {
    let mut contents = Vec::from_iter(lines.iter().map(|line| (line.item.as_str(), line.units, &line.segments)));
    contents.sort();
    contents
}

/// Of an array, or of a single value. Null is no value.
fn texts(value: &Value) -> Vec<String> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().filter(|value| !value.is_null()).map(text).collect()
}

impl<'a> Line<'a> {
    fn whole(record: &'a Value) -> Self {
        Self { record, element: None }
    }

    fn values(self, source: &str) -> Vec<String> {
        let found = match source.strip_prefix("line:") {
            Some(pointer) => self.element.and_then(|element| element.pointer(pointer)),
            None => self.record.pointer(source),
        };
        found.map(texts).unwrap_or_default()
    }

    fn meets(self, condition: &Value) -> bool {
        condition.as_object().unwrap().iter().all(|(source, wanted)| {
            let wanted = texts(wanted);
            self.values(source).iter().any(|found| wanted.iter().any(|value| value.eq_ignore_ascii_case(found)))
        })
    }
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

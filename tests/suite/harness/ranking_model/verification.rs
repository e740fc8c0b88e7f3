//! Compares tallyd's answers with the model's.

use std::collections::{BTreeMap, BTreeSet};

use chrono::DateTime;

use super::Ranking;
use super::counting::sums;
use super::lines::text;
use super::periods::{bounds, is_window, period_before};
use crate::harness::events::{DAY, HOUR, day, local};
use crate::harness::{Api, Check, Value, json, same};

impl Ranking {
    /// In the shape that `row` gives.
    fn rows(&self, period: &str, time: i64, segment: Option<&str>) -> Vec<Value> {
        let before = period_before(period, time).map(|bounds| self.board(bounds, segment)).unwrap_or_default();
        let ranks_before: BTreeMap<&str, usize> = before.iter().map(|row| (row.item, row.rank)).collect();
        let mut rows = Vec::new();
        for row in self.board(bounds(period, time), segment) {
            let label = self.label(row.item);
            let score = row.score.units as f64 / self.units_in_one() as f64;
            let count = self.shows_counts().then_some(row.score.count);
            let reached = row.score.reached.filter(|_| self.shows_times());
            rows.push(json!([
                row.rank,
                row.item,
                label,
                score,
                ranks_before.get(row.item),
                count,
                self.details(row.item),
                reached.map(|(time, _)| local(time).to_rfc3339())
            ]));
        }
        rows
    }

    pub fn verify(&self, api: Api, now: i64) -> Check {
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
        for (field, value) in &self.filters {
            path += &format!("&filter={field}:{value}");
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
            if !self.scored_items(bounds(period, time), Some(segment)).is_empty() {
                listed.push(json!({ "segment": segment, "total": total }));
            }
        }
        if !self.filters.is_empty() {
            return Ok(());
        }
        let path = self.path("/segments", period, time, None);
        agree(&path, api.try_get(&path)?["segments"].take(), json!(listed))
    }

    pub fn verify_reads_of_items(&self, api: Api, now: i64) -> Check {
        let yesterday = now - DAY;
        let rows = self.rows("day", yesterday, None);
        let verify_rows = |question: &str, is_wanted: &dyn Fn(&Value) -> bool| {
            let path = format!("{}&limit=100&{question}", self.path("", "day", yesterday, None));
            let got = api.try_get(&path)?;
            let wanted = Vec::from_iter(rows.iter().filter(|row| is_wanted(row)));
            agree(&path, json!([got["state"], got["total"], rows_of(&got)]), json!(["ok", rows.len(), wanted]))
        };

        let named = ["s7", "s0", "none", "s2", "s11", "s1"];
        verify_rows(&format!("item={}", named.join("&item=")), &|row| named.iter().any(|item| row[1] == *item))?;
        for searched in ["S1", "3", "OAK"] {
            let holds = |cell: &Value| cell.as_str().is_some_and(|text| text.to_uppercase().contains(searched));
            verify_rows(&format!("q={searched}"), &|row| holds(&row[1]) || holds(&row[2]))?;
        }

        let filters: String = self.filters.iter().map(|(field, value)| format!("&filter={field}:{value}")).collect();
        let range = format!("period=day&from={}&to={}{filters}", day(now - 5 * DAY), day(now));
        for item in ["s0", "s1", "s5"] {
            let mut expected = Vec::new();
            for time in (0..=5).rev().map(|days| now - days * DAY) {
                let row = self.rows("day", time, None).into_iter().find(|row| row[1] == item).unwrap_or_default();
                expected.push(json!([local(bounds("day", time).0).to_rfc3339(), row[3], row[0]]));
            }

            let path = format!("rankings/{}/items/{item}/history?{range}", self.name);
            let got = api.try_get(&path)?;
            let point = |point: &Value| json!([point["from"], point["score"].as_f64(), point["rank"]]);
            agree(&path, got["points"].as_array().unwrap().iter().map(point).collect(), json!(expected))?;
        }
        Ok(())
    }
}

fn agree(path: &str, got: Value, expected: Value) -> Check {
    same(got.to_string(), expected.to_string()).map_err(|error| format!("{path}: {error}"))
}

fn row(item: &Value) -> Value {
    let score = item["score"].as_f64();
    json!([
        item["rank"],
        item["item"],
        item["label"],
        score,
        item["previousRank"],
        item["count"],
        item["details"],
        item["reachedAt"]
    ])
}

fn rows_of(answer: &Value) -> Value {
    answer["items"].as_array().into_iter().flatten().map(row).collect()
}

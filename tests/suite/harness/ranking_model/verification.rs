//! Compares tallyd's answers with the model's.

use std::collections::{BTreeMap, BTreeSet};

use chrono::DateTime;

use super::Ranking;
use super::counting::sums;
use super::lines::text;
use super::periods::{bounds, is_window, period_before};
use crate::harness::events::{HOUR, local};
use crate::harness::{Api, Check, Value, json, same};

impl Ranking {
    /// In the shape that `row` gives.
    fn rows(&self, period: &str, time: i64, segment: Option<&str>) -> Vec<Value> {
        let before = period_before(period, time).map(|bounds| self.board(bounds, segment)).unwrap_or_default();
        let ranks_before: BTreeMap<&str, usize> = before.iter().map(|row| (row.item, row.rank)).collect();
        let mut rows = Vec::new();
        for row in self.board(bounds(period, time), segment) {
            let label = self.labels.get(row.item).and_then(|label| label.text.as_ref());
            let score = row.score.units as f64 / self.units_in_one() as f64;
            let count = self.shows_counts().then_some(row.score.count);
            rows.push(json!([row.rank, row.item, label, score, ranks_before.get(row.item), count]));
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
    json!([item["rank"], item["item"], item["label"], item["score"].as_f64(), item["previousRank"], item["count"]])
}

fn rows_of(answer: &Value) -> Value {
    answer["items"].as_array().into_iter().flatten().map(row).collect()
}

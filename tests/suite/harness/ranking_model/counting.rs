//! Which lines count in each mode, and each item's label.

use std::collections::{BTreeMap, BTreeSet};

use super::lines::{Line, ONE, billionths, rounded_quotient};
use super::{Contribution, Label, Ranking};
use crate::harness::events::day;
use crate::harness::{Value, json};

impl Ranking {
    pub fn of(name: &str, declaration: &Value, records: &[Value], is_change_data: bool) -> Self {
        let mut ranking = Self {
            name: name.into(),
            declaration: declaration.clone(),
            is_change_data,
            may_be_incomplete: false,
            counted: Vec::new(),
            labels: BTreeMap::new(),
            explanations: BTreeMap::new(),
            conflicts: 0,
            catalog: None,
            filters: Vec::new(),
        };
        let records =
            Vec::from_iter(records.iter().enumerate().map(|(position, record)| Line::whole(position, record)));
        for record in &records {
            for line in ranking.passing_lines(*record) {
                ranking.offer_label(line);
            }
        }

        if ranking.declares("id") {
            ranking.count_ids(&records);
            return ranking;
        }
        ranking.counted = records.iter().flat_map(|record| ranking.contributions(*record)).collect();
        if ranking.declares("once_per") {
            ranking.keep_the_earliest_of_each_day();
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
        let offered = Label { time: self.time(line), version: self.version(line), text };
        if self.labels.get(&item).is_none_or(|known| (known.time, known.version) <= (offered.time, offered.version)) {
            self.labels.insert(item, offered);
        }
    }

    fn keep_the_earliest_of_each_day(&mut self) {
        let mut seen = BTreeSet::new();
        self.counted.sort_by_key(|line| line.time);
        self.counted.retain(|line| seen.insert((line.item.clone(), day(line.time), line.value.clone())));
    }

    fn count_ids(&mut self, records: &[Line]) {
        let mut by_id: BTreeMap<String, Vec<Line>> = BTreeMap::new();
        for record in records {
            by_id.entry(self.read(*record, "id").unwrap()).or_default().push(*record);
        }
        for (id, records) in by_id {
            let mut empty_state = "retracted";
            let lines = if self.is_change_data {
                self.contributions(records[records.len() - 1])
            } else if self.declares("version") {
                self.lines_of_greatest_version(records)
            } else if records.iter().any(|record| self.retracts(*record)) {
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

    fn lines_of_greatest_version(&self, mut records: Vec<Line>) -> Vec<Contribution> {
        let greatest = records.iter().map(|record| self.version(*record)).max().unwrap();
        records.retain(|record| self.version(*record) == greatest);
        if records.iter().any(|record| self.retracts(*record)) {
            return Vec::new();
        }

        let mut lines: Vec<Contribution> = Vec::new();
        for record in records {
            match self.read(record, "item") {
                Some(item) if !self.declares("lines") => lines.retain(|line| line.item != item),
                _ => lines.clear(),
            }
            lines.extend(self.contributions(record));
        }
        lines
    }

    /// Also counts the id if it is in conflict.
    fn earliest_lines(&mut self, records: &[Line]) -> Vec<Contribution> {
        // With `lines` all of an id's records are rivals, and otherwise those that name the same item.
        let mut rivals: BTreeMap<Option<String>, Vec<Vec<Contribution>>> = BTreeMap::new();
        for record in records {
            let lines = self.contributions(*record);
            if let Some(first) = lines.first() {
                let item = (!self.declares("lines")).then(|| first.item.clone());
                rivals.entry(item).or_default().push(lines);
            }
        }

        let mut counted = Vec::new();
        let mut is_in_conflict = false;
        for rivals in rivals.into_values() {
            let earliest = rivals.iter().min_by_key(|lines| lines[0].time).unwrap();
            is_in_conflict |= rivals.iter().any(|lines| contents(lines) != contents(earliest));
            counted.extend_from_slice(earliest);
        }
        self.conflicts += usize::from(is_in_conflict);
        counted
    }

    fn read(&self, line: Line, key: &str) -> Option<String> {
        line.values(self.declaration[key].as_str()?).pop()
    }

    fn time(&self, line: Line) -> i64 {
        self.read(line, "time").unwrap().parse().unwrap()
    }

    /// A retraction without a version is final.
    fn version(&self, line: Line) -> i64 {
        self.read(line, "version").map_or(i64::MAX, |text| text.parse().unwrap())
    }

    fn retracts(&self, whole: Line) -> bool {
        let matches = self.declaration.get("retract").is_some_and(|conditions| whole.meets(conditions));
        matches || whole.record["__deleted"] == "true"
    }

    fn passing_lines<'a>(&self, record: Line<'a>) -> Vec<Line<'a>> {
        if self.retracts(record) {
            return Vec::new();
        }
        let mut lines = match self.declaration["lines"].as_str() {
            Some(pointer) => record.elements(pointer),
            None => vec![record],
        };
        if let Some(conditions) = self.declaration.get("where") {
            lines.retain(|line| line.meets(conditions));
        }
        lines
    }

    fn contributions(&self, record: Line) -> Vec<Contribution> {
        let mut lines = self.passing_lines(record);
        if self.declares("distinct") {
            lines.retain(|line| self.read(*line, "distinct").is_some());
        }
        lines.into_iter().map(|line| self.contribution(line)).collect()
    }

    fn contribution(&self, line: Line) -> Contribution {
        let number = |key: &str| self.read(line, key).map(|text| billionths(&text));
        let weight = number("weight").unwrap_or(ONE) - number("minus").unwrap_or(0);
        let product = weight * number("multiplier").unwrap_or(ONE);

        let mut segments = BTreeSet::new();
        for (field, source) in self.declaration["segments"].as_object().into_iter().flatten() {
            segments.extend(line.values(source.as_str().unwrap()).iter().map(|value| format!("{field}:{value}")));
        }
        Contribution {
            item: self.read(line, "item").unwrap(),
            time: self.time(line),
            place: line.place,
            units: rounded_quotient(product * i128::from(self.units_in_one()), ONE * ONE),
            value: self.read(line, "distinct"),
            segments,
        }
    }
}

pub fn sums(units: impl Iterator<Item = (String, i64)>) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for (key, units) in units {
        *sums.entry(key).or_default() += units;
    }
    sums
}

/// What two records of one id must agree in.
fn contents(lines: &[Contribution]) -> Vec<impl Ord> {
    let mut contents = Vec::from_iter(lines.iter().map(|line| (&line.item, line.units, &line.value, &line.segments)));
    contents.sort();
    contents
}

//! Scores the items of a period, and ranks them.

use std::collections::{BTreeMap, BTreeSet};

use super::lines::rounded_quotient;
use super::{Contribution, Place, Ranking};
use crate::harness::events::day;

pub struct Row<'a> {
    pub rank: usize,
    pub item: &'a str,
    pub score: Score,
}

pub struct Score {
    pub units: i64,
    /// The number of lines, or of distinct values.
    pub count: usize,
    /// The time and the place of the line that gave the score, if one line did.
    pub reached: Option<(i64, Place)>,
}

impl Ranking {
    /// From the top.
    pub fn board(&self, bounds: (i64, i64), segment: Option<&str>) -> Vec<Row<'_>> {
        let mut rows = self.scored_items(bounds, segment);
        rows.retain(|row| self.selects(row.item));
        self.rank(&mut rows);
        rows
    }

    /// Listed or not, and without ranks.
    pub fn scored_items(&self, (from, to): (i64, i64), segment: Option<&str>) -> Vec<Row<'_>> {
        let mut lines_by_item: BTreeMap<&str, Vec<&Contribution>> = BTreeMap::new();
        for line in self.counted.iter().filter(|line| from <= line.time && line.time < to) {
            if segment.is_none_or(|segment| line.segments.contains(segment)) {
                lines_by_item.entry(&line.item).or_default().push(line);
            }
        }

        let mut rows = Vec::new();
        for (item, lines) in lines_by_item {
            let score = self.score(lines);
            let is_empty_sum = self.score_kind() == "sum" && score.units == 0;
            if !is_empty_sum && score.count >= self.min_count() {
                rows.push(Row { rank: 0, item, score });
            }
        }
        rows
    }

    pub fn shows_counts(&self) -> bool {
        self.score_kind() == "average" || self.min_count() > 1
    }

    pub fn shows_times(&self) -> bool {
        self.score_kind() == "latest" || self.declaration["ties"] == "first"
    }

    fn min_count(&self) -> usize {
        self.declaration["min_count"].as_u64().unwrap_or(1) as usize
    }

    fn is_ascending(&self) -> bool {
        match self.declaration["order"].as_str() {
            Some(order) => order == "ascending",
            None => self.score_kind() == "min",
        }
    }

    fn score(&self, mut lines: Vec<&Contribution>) -> Score {
        if self.declares("distinct") {
            let counts_each_day = self.declares("once_per");
            let values = lines.iter().map(|line| (&line.value, counts_each_day.then(|| day(line.time))));
            let count = BTreeSet::from_iter(values).len();
            return Score { units: count as i64, count, reached: None };
        }

        lines.sort_by_key(|line| (line.time, line.place));
        let count = lines.len();
        let sum: i64 = lines.iter().map(|line| line.units).sum();
        // Of equal lines, `min_by_key` gives the first.
        let best = match self.score_kind() {
            "sum" => return Score { units: sum, count, reached: None },
            "average" => return Score { units: rounded_quotient(sum.into(), count as i128), count, reached: None },
            "max" => lines.iter().min_by_key(|line| -line.units).unwrap(),
            "min" => lines.iter().min_by_key(|line| line.units).unwrap(),
            "latest" => lines[count - 1],
            other => panic!("the model does not know the score {other}"),
        };
        Score { units: best.units, count, reached: Some((best.time, best.place)) }
    }

    fn rank(&self, rows: &mut [Row]) {
        let shares_ranks = self.declaration["ties"] != "first";
        let direction = if self.is_ascending() { 1 } else { -1 };
        if shares_ranks {
            rows.sort_by_key(|row| (row.score.units, row.item));
            if !self.is_ascending() {
                rows.reverse();
            }
        } else {
            rows.sort_by_key(|row| (direction * row.score.units, row.score.reached));
        }

        for at in 0..rows.len() {
            let is_tied = shares_ranks && at > 0 && rows[at - 1].score.units == rows[at].score.units;
            rows[at].rank = if is_tied { rows[at - 1].rank } else { at + 1 };
        }
    }
}

//! The answers of declared rankings, worked out in the plainest way from the declarations and every
//! record. It shares no code with tallyd, and knows neither expiry nor rejected records. It takes the order
//! of the records for that of the log, so records whose order matters must go to one partition.

mod boards;
mod catalog;
mod counting;
mod lines;
mod periods;
mod verification;

use std::collections::{BTreeMap, BTreeSet};

use chrono::Utc;

use self::catalog::Catalog;
use super::events::HOUR;
use super::{Api, Check, Value, pause};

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
    catalog: Option<Catalog>,
    /// The fields and the values that every question filters by.
    filters: Vec<(String, String)>,
}

struct Label {
    time: i64,
    version: i64,
    text: Option<String>,
}

#[derive(Clone)]
struct Contribution {
    item: String,
    time: i64,
    place: Place,
    /// In units of the last decimal.
    units: i64,
    /// What `distinct` reads.
    value: Option<String>,
    segments: BTreeSet<String>,
}

/// Where a line is in the log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    record: usize,
    element: usize,
}

impl RankingModel {
    /// After a store was lost, periods may say that they are incomplete, and so give no previous ranks.
    pub fn after_a_loss(mut self) -> Self {
        self.0.iter_mut().for_each(|ranking| ranking.may_be_incomplete = true);
        self
    }

    /// For the rankings that name a catalog. The records are in the order of the log.
    pub fn with_catalog(mut self, declaration: &Value, records: &[Value], filters: &[(&str, &str)]) -> Self {
        for ranking in self.0.iter_mut().filter(|ranking| ranking.declares("catalog")) {
            ranking.catalog = Some(Catalog::of(declaration, records));
            ranking.filters = filters.iter().map(|(field, value)| (field.to_string(), value.to_string())).collect();
        }
        self
    }

    /// Named items, a search and a history, by day. Every ranking must have that period.
    pub fn verify_reads_of_items(&self, api: Api, now: i64) -> Check {
        self.0.iter().try_for_each(|ranking| ranking.verify_reads_of_items(api, now))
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
    fn declares(&self, key: &str) -> bool {
        self.declaration.get(key).is_some()
    }

    fn score_kind(&self) -> &str {
        self.declaration["score"].as_str().unwrap_or("sum")
    }

    fn units_in_one(&self) -> i64 {
        let default = if self.score_kind() == "average" { 2 } else { 0 };
        10i64.pow(self.declaration["decimals"].as_u64().unwrap_or(default) as u32)
    }
}

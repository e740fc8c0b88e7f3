//! Many small cases of a declared ranking in one stack, and questions about single records.

use std::collections::BTreeMap;

use super::events::{board, with};
use super::{Output, Record, Stack, Value, contains, eventually, json, listing, same};

/// The records of one id, in the order of the log.
pub struct Case {
    id: &'static str,
    records: Vec<Value>,
    /// What the id counts for today, as a `listing`.
    counts: &'static str,
}

pub fn case(id: &'static str, records: impl IntoIterator<Item = Value>, counts: &'static str) -> Case {
    let records = records.into_iter().map(|record| with(record, json!({ "id": id }))).collect();
    Case { id, records, counts }
}

/// Feeds the cases to three rankings of this declaration: in one file, in a file for each step, and through
/// Kafka. The field `id` is the id, and also a segment, so that each case has a board of its own.
#[track_caller]
pub fn check_cases(declaration: Value, cases: &[Case]) {
    let declaration = with(declaration, json!({ "id": "/id", "segments": { "case": "/id" } }));
    let mut stack = Stack::ranking_orders(json!({ "live": declaration }));
    stack.configure(json!({ "rankings": { "apart": declaration, "together": declaration } }));

    let all: Vec<Value> = cases.iter().flat_map(|case| case.records.clone()).collect();
    stack.produce("orders", &Vec::from_iter(all.iter().map(Record::of)));
    let _tallyd = stack.start("run");
    stack.replay_into("together", &all).rejects_nothing();

    let mut command = "replay --json --ranking apart".to_owned();
    for step in 0..cases.iter().map(|case| case.records.len()).max().unwrap() {
        let records: Vec<Value> = cases.iter().filter_map(|case| case.records.get(step).cloned()).collect();
        command += &format!(" {}", stack.write_records(&records));
    }
    stack.cli(&command).rejects_nothing();

    assert_eq!(total_rejected(&stack.catches_up()), 0);
    eventually(|| {
        let mut differences = Vec::new();
        for name in ["together", "apart", "live"] {
            for case in cases {
                let answer = stack.api.try_get(&board(name, &format!("&segment=case:{}", case.id)))?;
                if let Err(difference) = same(listing(&answer["items"]), case.counts) {
                    differences.push(format!("{name}, {}: {difference}", case.id));
                }
            }
        }
        if differences.is_empty() { Ok(()) } else { Err(differences.join("\n")) }
    });
}

fn total_rejected(status: &Value) -> u64 {
    status["projections"].as_array().unwrap().iter().filter_map(|projection| projection["rejected"].as_u64()).sum()
}

impl Output {
    /// For `replay --json`, whose records may be in conflict. Returns the report.
    #[track_caller]
    pub fn rejects_nothing(self) -> Value {
        assert!(matches!(self.code, 0 | 3), "{}{}", self.out, self.err);
        let report = self.json();
        assert_eq!(report["rejected"], 0, "{}", self.err);

        let has_conflicts = report["conflicts"].as_u64().is_some_and(|count| count > 0);
        self.exits(if has_conflicts { 3 } else { 0 });
        report
    }
}

impl Stack {
    pub fn dry_run(&self, ranking: &str, records: &[Value]) -> Output {
        self.cli(&format!("replay {} --ranking {ranking} --dry-run --json", self.write_records(records)))
    }

    /// The `listing` of a dry run's top ten.
    #[track_caller]
    pub fn top_of(&self, ranking: &str, records: &[Value]) -> String {
        listing(&self.dry_run(ranking, records).exits(0).json()["rankings"][0]["top"])
    }

    /// Nothing of the record counts, and the reason holds all of `parts`.
    #[track_caller]
    pub fn rejects(&self, ranking: &str, record: Value, parts: &[&str]) {
        let report = self.dry_run(ranking, &[record]).exits(3).json();
        let outcome = &report["rankings"][0];
        assert_eq!(outcome["rejected"], 1, "{outcome}");
        assert_eq!(listing(&outcome["top"]), "");
        for part in parts {
            contains(&outcome["reasons"].to_string(), part).unwrap();
        }
    }

    #[track_caller]
    pub fn ignores(&self, ranking: &str, record: Value) {
        let report = self.dry_run(ranking, &[record]).exits(0).json();
        assert_eq!(report["ignored"], 1, "{report}");
    }

    /// The causes of a ranking's dead letters by their offsets, for records of one partition.
    #[track_caller]
    pub fn dead_letters_of(&self, ranking: &str) -> BTreeMap<u64, String> {
        let prefix = format!("rankings.{ranking}: ");
        let mut causes = BTreeMap::new();
        for letter in self.cli("dead-letters --json").exits(0).json().as_array().unwrap() {
            if let Some(cause) = letter["error"].as_str().unwrap().strip_prefix(&prefix) {
                causes.insert(letter["offset"].as_u64().unwrap(), cause.to_owned());
            }
        }
        causes
    }

    #[track_caller]
    pub fn explain(&self, ranking: &str, id: &str) -> Value {
        self.api.get(&format!("admin/rankings/{ranking}/ids/{id}"))
    }

    /// Sets the envelope of the topic `orders`.
    pub fn wrap_orders_in(&mut self, envelope: &str) {
        self.configure(json!({ "mappings": { self.topic("orders"): { "envelope": envelope } } }));
    }
}

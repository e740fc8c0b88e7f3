//! Files without ids that cover the same time as another file or Kafka, and rebuilds that lack a file.

use crate::harness::events::*;
use crate::harness::*;

pub const ALL: &str = "rankings/r";

pub fn views() -> Stack {
    Stack::ranking_orders(json!({ "r": { "item": "/sku", "periods": ["all", "day"] } }))
}

/// One for each of these days ago.
pub fn viewed(sku: &str, days_ago: &[i64]) -> Vec<Value> {
    days_ago.iter().map(|days| sale(sku, json!({ "occurredAt": *NOW - days * DAY }))).collect()
}

#[test]
fn an_export_in_another_order_is_refused_and_stores_nothing() {
    let stack = views();
    let table = |days_ago: &[i64]| {
        format!(
            "sku,occurredAt\n{}",
            String::from_iter(days_ago.iter().map(|days| format!("a,{}\n", *NOW - days * DAY)))
        )
    };
    stack.write("monday.csv", table(&[9, 8, 7]));
    stack.write("again.csv", table(&[5, 6, 7, 8, 9]));
    stack.write("apart.csv", table(&[20]));
    stack.cli("replay monday.csv --ranking r").exits(0);
    let refusal =
        stack.cli("replay apart.csv again.csv --ranking r").exits(1).says("3 new records").says("again.csv, line 4");
    refusal.says("monday.csv covered").says("--until").says("--rebuild").says("--add");
    let _tallyd = stack.start("run");
    stack.shows(ALL, "a=3");

    stack.cli(&format!("replay again.csv --ranking r --since {}", day(*NOW - 6 * DAY))).exits(0);
    stack.shows(ALL, "a=5");
    stack.write("other.csv", table(&[8]));
    stack.cli("replay other.csv --ranking r").exits(1);
    stack.cli("replay other.csv --ranking r --add").exits(0);
    stack.shows(ALL, "a=6");
}

#[test]
fn a_file_may_be_renamed_or_grow_and_files_of_one_command_line_may_overlap() {
    let stack = views();
    stack.write("a", lines(&viewed("a", &[9, 7])).trim_end());
    stack.write("b", lines(&viewed("b", &[8])));
    stack.cli("replay a b --ranking r").exits(0);
    stack.write("grown", lines(&viewed("a", &[9, 7, 7, 6])));
    stack.cli("replay grown --ranking r").exits(0);
    stack.write("b", lines(&viewed("b", &[8, 7])));
    stack.cli("replay b --ranking r").exits(1).says("grown covered");
    stack.cli("replay b grown --ranking r").exits(0);
    stack.cli("replay --rebuild --ranking r grown b").exits(0);
    let _tallyd = stack.start("run");
    stack.shows(ALL, "a=4 b=2");
}

#[test]
fn a_file_of_one_unfinished_line_may_grow_but_that_line_may_not_change() {
    let stack = views();
    let start = format!("occurredAt,sku\n{},a", *NOW - 9 * DAY);
    stack.write("f.csv", &start);
    stack.cli("replay f.csv --ranking r").exits(0);
    stack.write("f.csv", format!("{start}b\n"));
    stack.cli("replay f.csv --ranking r").exits(1).says("f.csv covered");
    stack.write("f.csv", format!("{start}\n{},c\n", *NOW - 9 * DAY));
    stack.cli("replay f.csv --ranking r").exits(0);
    let _tallyd = stack.start("run");
    stack.shows(ALL, "c=1 a=1");
}

#[test]
fn a_file_within_kafka_s_time_is_refused_and_a_rebuild_keeps_to_its_dates() {
    let stack = views();
    stack.send_orders(&viewed("a", &[3, 1]));
    let _tallyd = stack.start("run");
    stack.shows(ALL, "a=2");
    stack.write("f", lines(&viewed("a", &[5, 4, 3, 1])));
    stack.cli("replay f --ranking r").exits(1).says("Kafka covered").says(&format!("--until {}", day(*NOW - 4 * DAY)));
    stack.cli("replay --rebuild f --ranking r").exits(1).says("f and Kafka").says("nothing was changed");

    stack.cli(&format!("replay f --ranking r --until {}", day(*NOW - 4 * DAY))).exits(0);
    stack.shows(ALL, "a=4");
    for _ in 0..2 {
        let totals = stack.cli("replay --rebuild f --ranking r --json").exits(0).json()["totals"].take();
        assert_eq!(each(&totals, "after"), each(&totals, "before"));
    }
}

#[test]
fn kafka_records_within_a_file_s_time_make_those_periods_incomplete() {
    let stack = views();
    let _tallyd = stack.start("run");
    stack.write("f", lines(&viewed("a", &[5, 3])));
    stack.cli("replay f --ranking r").exits(0);
    stack.send_orders(&viewed("b", &[4, 0]));
    stack.api.until("admin/status", "/problems/0/state", "overlap");
    let is_complete = |days: i64| stack.api.get(&board_at("r", *NOW - days * DAY, "&period=day"))["complete"] == true;
    eventually(|| same([5, 4, 3, 0].map(is_complete), [true, false, true, true]));
    assert_eq!(stack.api.until(ALL, "/complete", false)["reasons"], json!(["overlap"]));
    stack.cli("replay --rebuild f --ranking r").exits(1).says("f and Kafka");
}

#[test]
fn a_rebuild_names_each_file_that_it_lacks_although_no_total_falls() {
    let stack = Stack::new(json!({}));
    stack.send(&[reservation(1, 1, *NOW), submission("7", 1, *NOW)]);
    stack.write("bookings", lines(&[reservation(2, 1, *NOW - 14 * DAY), reservation(3, 1, *NOW - 14 * DAY)]));
    stack.write("people", lines(&[submission("7", 2, *NOW)]));
    stack.write("more-people", lines(&[submission("7", 3, *NOW)]));
    stack.cli("replay bookings people").exits(0);
    stack
        .cli("replay --rebuild more-people")
        .exits(1)
        .says("ranking was fed bookings")
        .says("applications was fed people");
    stack.cli("replay --rebuild --dry-run").exits(0).says("ranking was fed bookings");

    // A file outside the dates is not needed, and is still remembered afterwards.
    stack.cli(&format!("replay --rebuild --only ranking --since {}", day(*NOW))).exits(0);
    stack.cli("replay --rebuild people").exits(1).says("ranking was fed bookings");
    stack.cli("replay --rebuild people --yes").exits(0).says("ranking was fed bookings");
    stack.cli("replay --rebuild").exits(1).says("applications was fed people");
    stack.cli("replay --rebuild people").exits(0);
}

#[test]
fn a_rebuild_lacks_a_file_that_it_reads_only_for_another_ranking() {
    let mut stack = views();
    stack.declare(json!({ "other": { "item": "/sku" } }));
    stack.write("f", lines(&viewed("a", &[1])));
    stack.cli("replay f --ranking r --ranking other").exits(0);
    stack.cli("replay --rebuild --only rankings.other f --ranking r").exits(1).says("rankings.other was fed f");
}

#[test]
fn an_earlier_copy_of_a_file_does_not_end_the_watch_on_it() {
    let stack = views();
    stack.write("grown", lines(&viewed("a", &[9, 7, 5])));
    stack.write("earlier", lines(&viewed("a", &[9, 7])));
    for file in ["grown", "earlier", "grown"] {
        stack.cli(&format!("replay {file} --ranking r")).exits(0);
    }
    stack.send_orders(&viewed("b", &[6]));
    let _tallyd = stack.start("run");
    stack.api.until("admin/status", "/problems/0/state", "overlap");
}

#[test]
fn a_file_inherits_nothing_from_an_expired_file_with_its_first_line() {
    let stack = Stack::ranking_orders(json!({ "r": { "item": "/sku", "periods": ["day"] } }));
    let shelf = stack.key("{rankings:r}:fed-files");
    stack.write("f", lines(&viewed("a", &[2, 1])));
    stack.cli("replay f --ranking r").exits(0);
    let [key, entry]: [String; 2] = stack.redis.get(&["HGETALL", &shelf]);
    let mut expired: Value = serde_json::from_str(&entry).unwrap();
    let span = expired["span"].take();
    expired["span"] = json!({ "first": "2020-01-01T00:00:00Z", "last": "2020-01-02T00:00:00Z" });
    stack.redis.run(&["FLUSHALL"]);
    stack.write("other", lines(&viewed("b", &[5])));
    stack.cli("replay other --ranking r").exits(0);
    stack.redis.run(&["HSET", &shelf, &key, &expired.to_string()]);

    stack.cli("replay f --ranking r").exits(0);
    let entry: Value = serde_json::from_str(&stack.redis.get::<String>(&["HGET", &shelf, &key])).unwrap();
    assert_eq!(entry["span"], span);
}

//! Each message that advises a rebuild gives a command. Run word for word, the command ends the problem.

use crate::harness::events::*;
use crate::harness::*;

const ALL: &str = "rankings/r";

/// The commands that stand between backticks.
fn commands(text: &str) -> Vec<&str> {
    text.split('`').skip(1).step_by(2).filter(|code| code.starts_with("tallyd replay")).collect()
}

#[track_caller]
fn follow(stack: &Stack, text: &str, choice: usize) -> Output {
    stack.shell(commands(text).get(choice).unwrap_or_else(|| panic!("too few commands in: {text}")))
}

/// The cause and the mend of the problem that has this state.
#[track_caller]
fn problem(stack: &Stack, state: &str) -> String {
    eventually(|| {
        let status = stack.api.try_get("admin/status")?;
        let found = status["problems"].as_array().unwrap().iter().find(|problem| problem["state"] == state);
        let text = found
            .map(|problem| format!("{} {}", problem["cause"].as_str().unwrap(), problem["mend"].as_str().unwrap()));
        text.filter(|text| !commands(text).is_empty()).ok_or(status.to_string())
    })
}

fn dated(sku: &str, days_ago: i64) -> Value {
    sale(sku, json!({ "n": 2, "id": format!("{sku}{days_ago}"), "occurredAt": *NOW - days_ago * DAY }))
}

/// A ranking with one record from Kafka, and one from each of two files that are read in different ways.
fn fed_on(broker: Broker, declaration: Value) -> Stack {
    let mut stack = Stack::without_topics(
        broker,
        json!({ "features": [], "mappings": { "sheet": { "time_format": "%d/%m/%Y" } } }),
    );
    stack.broker.create_topics(&[stack.topic("orders"), stack.topic("dead")], &[]);
    stack.declare(
        json!({ "r": with(json!({ "item": "/sku", "weight": "/n", "periods": ["all", "day"] }), declaration) }),
    );
    stack.send_orders(&[dated("live", 0)]);
    stack.write("it's old.jsonl", lines(&[dated("file", 5), dated("file", 3)]));
    stack.write("older.csv", format!("id,sku,n,occurredAt\n1,sheet,2,{}\n", day(*NOW - 9 * DAY).format("%d/%m/%Y")));
    stack
        .shell("tallyd replay \"it's old.jsonl\" --ranking r && tallyd replay older.csv --ranking r --mapping sheet")
        .exits(0);
    stack
}

fn fed(declaration: Value) -> Stack {
    fed_on(Broker::usual(), declaration)
}

fn views_of_files() -> Stack {
    Stack::ranking_orders(json!({ "r": { "item": "/sku", "periods": ["all", "day"] } }))
}

#[track_caller]
fn is_well(stack: &Stack, expected: &str) {
    stack.catches_up();
    stack.shows(ALL, expected);
    stack.api.until(ALL, "/complete", true);
}

#[test]
fn for_a_changed_meaning() {
    let mut stack = fed(json!({}));
    stack.declare(json!({ "r": { "weight": "value:1" } }));
    let narrowed = stack.cli(&format!("replay --rebuild --since {}", day(*NOW)));
    let _tallyd = stack.start("run");
    let advice = problem(&stack, "stopped");
    assert_eq!(commands(&stack.cli("check").exits(1).out), commands(&advice));
    assert_eq!(commands(&narrowed.exits(1).err).len(), 2);
    follow(&stack, &advice, 0).exits(0);
    is_well(&stack, "file=2 sheet=1 live=1");
}

#[test]
#[ignore = "needs scripts/test --full"]
fn for_a_changed_meaning_when_kafka_has_deleted_records() {
    let mut stack = fed_on(Broker::apache(), json!({ "periods": ["day"] }));
    stack.send_raw("orders", &[dated("later", 0).to_string()]);
    stack.broker.delete_records(&stack.topic("orders"), 0, 1);
    stack.declare(json!({ "r": { "weight": "value:1" } }));
    let refusal = stack.cli("replay --rebuild --yes").exits(1).err;
    assert!(!refusal.contains("--since"), "{refusal}");
    let _tallyd = stack.start("run");
    follow(&stack, &problem(&stack, "stopped"), 0).exits(0);
    stack.catches_up_despite(&["gap"]);
    assert_eq!(stack.shows(&board("r", ""), "later=1")["complete"], false);
}

#[test]
#[ignore = "needs scripts/test --full"]
fn for_records_that_kafka_has_deleted() {
    let stack = Stack::on(Broker::apache(), json!({}));
    let timed = [5, 4, 0].map(|days| Record::of(&timing("/", 1.0, *NOW - days * DAY)).timestamp(*NOW - days * DAY));
    stack.produce("timings", &timed);
    stack.broker.delete_records(&stack.topic("timings"), 0, 1);
    let _tallyd = stack.start("run");
    stack.catches_up();
    let refusal = stack.cli(&format!("replay --rebuild --since {} --only latency", day(*NOW - 6 * DAY))).exits(1).err;
    for choice in 0..2 {
        follow(&stack, &refusal, choice).exits(0).says("were replaced");
    }
}

#[test]
fn for_a_changed_time_zone() {
    let mut stack = fed(json!({}));
    stack.configure(json!({ "time_zone": "America/Lima" }));
    follow(&stack, &stack.cli("run").exits(1).err, 0).exits(0);
    let _tallyd = stack.start("run");
    is_well(&stack, "file=4 sheet=2 live=2");
}

#[test]
fn for_a_capped_score() {
    let mut stack = fed(json!({ "decimals": 9 }));
    stack.send_orders(&vec![with(dated("whale", 0), json!({ "n": 999_999 })); 10]);
    let tallyd = stack.start("run");
    let advice = problem(&stack, "capped");
    drop(tallyd);
    stack.declare(json!({ "r": { "decimals": 0 } }));
    follow(&stack, &advice, 0).exits(0);
    let _tallyd = stack.start("run");
    is_well(&stack, "whale=9999990 file=4 sheet=2 live=2");
}

#[test]
fn for_evicted_keys() {
    let mut stack = fed(json!({}));
    stack.configure(json!({ "redis": { "allow_eviction": true } }));
    let _tallyd = stack.start("run");
    is_well(&stack, "file=4 sheet=2 live=2");
    stack.redis.evict_a_key();
    stack.api.until(ALL, "/complete", false);
    let advice = problem(&stack, "evicted");
    assert_eq!(commands(&stack.cli("check").out), commands(&advice));
    follow(&stack, &advice, 0).exits(0);
    is_well(&stack, "file=4 sheet=2 live=2");
    assert_eq!(commands(&stack.cli("check").out), [""; 0]);
}

#[test]
fn for_a_damaged_ledger() {
    let stack = fed(json!({ "id": "/id" }));
    stack.redis.run(&["RPUSH", &stack.key("{rankings:r}:inbox"), "damage"]);
    let _tallyd = stack.start("run");
    follow(&stack, &problem(&stack, "stopped"), 0).exits(0);
    is_well(&stack, "file=4 sheet=2 live=2");
}

#[test]
fn for_damaged_histograms() {
    let stack = Stack::new(json!({}));
    stack.send(&timings("/", 4));
    let tallyd = stack.start("run");
    stack.api.until(&latency(""), "/count", 4);
    for key in stack.redis.keys("*{latency}*routes*") {
        stack.redis.run(&["RPUSH", &key, "damage"]);
    }
    stack.api.until(&latency(""), "/state", "unavailable");
    follow(&stack, &tallyd.log(), 0).exits(0);
    stack.api.until(&latency(""), "/count", 4);
}

#[test]
fn for_workers_that_differ() {
    let mut stack = fed(json!({}));
    let _tallyd = stack.start("run");
    stack.declare(json!({ "r": { "max_segments": 5 } }));
    let mut other = stack.spawn("worker");
    let advice = problem(&stack, "differing");
    other.stop(libc::SIGTERM);
    follow(&stack, &advice, 0).exits(0);
    is_well(&stack, "file=4 sheet=2 live=2");
}

#[test]
fn for_a_lost_store() {
    let stack = fed(json!({}));
    let tallyd = stack.start("run");
    is_well(&stack, "file=4 sheet=2 live=2");
    stack.redis.run(&["FLUSHALL"]);
    let advice =
        eventually(|| Some(stack.cli("status").out).filter(|text| text.contains("lost its")).ok_or("no loss".into()));
    assert_eq!(commands(&tallyd.log()), commands(&advice));
    follow(&stack, &advice, 0).exits(0);
    is_well(&stack, "live=2");
    assert_eq!(stack.projection_status("rankings.r")["lostAt"], Value::Null);
}

#[test]
fn for_a_file_that_kafka_overlaps() {
    for (choice, expected) in ["live=4 sheet=2 file=2", "live=4 file=4 sheet=2"].into_iter().enumerate() {
        let stack = fed(json!({}));
        stack.send_orders(&[dated("live", 3)]);
        let _tallyd = stack.start("run");
        follow(&stack, &problem(&stack, "overlap"), choice).exits(0);
        is_well(&stack, expected);
    }
}

#[test]
fn for_a_rebuild_whose_file_overlaps_kafka() {
    for (choice, expected) in ["new=2 live=2", "new=4 live=2"].into_iter().enumerate() {
        let stack = fed(json!({}));
        stack.write("new", lines(&[dated("new", 1), dated("new", 0)]));
        follow(&stack, &stack.cli("replay --rebuild new --ranking r --yes").exits(1).err, choice).exits(0);
        let _tallyd = stack.start("run");
        is_well(&stack, expected);
    }
}

#[test]
fn for_a_file_that_replaces_another() {
    let stack = fed(json!({}));
    stack.write("newest-first", lines(&[dated("file", 2), dated("file", 3), dated("file", 5)]));
    follow(&stack, &stack.cli("replay newest-first --ranking r").exits(1).err, 0).exits(0);
    let _tallyd = stack.start("run");
    is_well(&stack, "file=6 sheet=2 live=2");
}

#[test]
fn for_a_rebuild_that_lacks_a_file() {
    let stack = fed(json!({}));
    let _tallyd = stack.start("run");
    let refusal = stack.cli("replay --rebuild").exits(1).err;
    for (choice, expected) in ["file=4 sheet=2 live=2", "live=2"].into_iter().enumerate() {
        follow(&stack, &refusal, choice).exits(0);
        is_well(&stack, expected);
    }
}

#[test]
fn for_a_total_that_would_fall() {
    let mut stack = Stack::new(json!({}));
    stack.send(&[timings("/a", 2), timings("/b", 1)].concat());
    stack.cli("replay --rebuild").exits(0);
    stack.configure(json!({ "latency": { "exclude_substrings": ["/a"] } }));
    follow(&stack, &stack.cli("replay --rebuild").exits(1).err, 0).exits(0);
    let _api = stack.start("serve");
    stack.api.until(&latency(""), "/count", 1);
}

#[test]
fn for_a_file_whose_later_days_replace_another() {
    let stack = views_of_files();
    stack.write("early", lines(&[dated("a", 9), dated("a", 8)]));
    stack.write("late", lines(&[dated("a", 4), dated("a", 3)]));
    stack.write("whole", lines(&[2, 3, 4, 8, 9].map(|days| dated("a", days))));
    stack.shell("tallyd replay early --ranking r && tallyd replay late --ranking r").exits(0);
    let refusal = stack.cli(&format!("replay whole --ranking r --since {}", day(*NOW - 5 * DAY))).exits(1).err;
    follow(&stack, &refusal, 0).exits(0);
    let _tallyd = stack.start("run");
    is_well(&stack, "a=5");
}

#[test]
fn for_files_of_one_command_line_that_kafka_overlaps() {
    let stack = views_of_files();
    for server in ["one", "two"] {
        stack.write(server, lines(&[9, 5, 3].map(|days| dated(server, days))));
    }
    stack.cli(&format!("replay one two --ranking r --since {}", day(*NOW - 6 * DAY))).exits(0);
    stack.send_orders(&[dated("live", 3)]);
    let _tallyd = stack.start("run");
    follow(&stack, &problem(&stack, "overlap"), 0).exits(0);
    is_well(&stack, "two=1 one=1 live=1");
}

#[test]
fn a_command_that_cannot_name_a_file_drops_nothing() {
    for (second_replay, words) in
        [("cat new | tallyd replay -", "PIPED IN"), ("cp new log && tallyd replay log", "THAT WAS /")]
    {
        let stack = views_of_files();
        stack.write("log", lines(&[dated("a", 9)]));
        stack.write("new", lines(&[dated("a", 5)]));
        stack.shell(&format!("tallyd replay log --ranking r && {second_replay} --ranking r")).exits(0);
        follow(&stack, &stack.cli("replay --rebuild").exits(1).says(words).err, 0)
            .exits(1)
            .says("cannot read THE FILE");
        let _tallyd = stack.start("run");
        is_well(&stack, "a=2");
    }
}

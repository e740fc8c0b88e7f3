//! Backfilling, trying out and rebuilding declared rankings.

use crate::harness::events::*;
use crate::harness::*;

#[test]
fn a_dry_run_shows_the_top_ten_and_what_was_left_out_with_no_server() {
    let mut stack = Stack::ranking_files(json!({
        "all": { "item": "/sku" },
        "paid": { "item": "/sku", "label": "/title", "id": "/id", "weight": "/n", "decimals": 1, "where": { "/status": "PAID" } },
    }));
    stack.redis.kill();
    stack.broker.take_built_in_down();
    let paid = |n: i64| {
        let fields = json!({ "id": n, "n": n as f64 + 0.5, "title": format!("Item {n}"), "status": "PAID", "occurredAt": *NOW - n * DAY });
        sale(&format!("s{n}"), fields)
    };
    let mut records: Vec<Value> = (1..=12).chain([12]).map(paid).collect();
    records.extend([
        with(paid(13), json!({ "status": "OPEN" })),
        with(paid(14), json!({ "status": "OPEN" })),
        with(paid(15), json!({ "n": null })),
        paid(100),
    ]);
    let command = format!("replay {} --ranking all --ranking paid --dry-run", stack.write_records(&records));
    let report = stack.cli(&format!("{command} --json")).exits(3).json();
    assert_eq!(report["read"], 17);
    let counts = ["name", "applied", "ignored", "expired", "rejected"].map(|key| each(&report["rankings"], key));
    assert_eq!(json!(counts), json!([["all", "paid"], [16, 13], [0, 2], [1, 1], [0, 1]]));

    let paid = &report["rankings"][1];
    let reason = |parts: &[&str]| {
        let mut reasons = paid["reasons"].as_object().unwrap().iter();
        reasons.find(|(text, _)| parts.iter().all(|part| text.contains(part))).map(|(_, count)| count.clone())
    };
    assert_eq!([reason(&["where", "/status"]), reason(&["missing"])], [Some(json!(2)), Some(json!(1))], "{paid}");
    assert_eq!(listing(&paid["top"]), (3..=12).rev().map(|n| format!("s{n}={n}.5")).collect::<Vec<_>>().join(" "));
    assert_eq!(json!([paid["top"][0]["rank"], paid["top"][0]["label"]]), json!([1, "Item 12"]));
    stack.cli(&command).exits(3).says("Item 12").says("/status");
}

#[test]
fn a_file_counts_once_in_each_ranking_however_often_it_is_replayed_or_grows() {
    let stack = Stack::ranking_files(json!({ "first": { "item": "/sku" }, "second": { "item": "/sku" } }));
    stack.write("f", lines(&sales("a a b")));
    stack.cli("replay f --ranking first --dry-run").exits(0);
    assert_eq!(stack.redis.keys("*"), [""; 0]);
    assert_eq!(stack.cli("replay f --ranking first --json").exits(0).json()["alreadyCounted"], 0);
    assert_eq!(stack.cli("replay f --ranking first --json").exits(0).json()["alreadyCounted"], 3);
    stack.write("renamed", lines(&sales("a a b a")));
    stack.cli("replay renamed --ranking first --ranking second").exits(0);
    stack.cli("replay f --ranking third").exits(2).says("third");
    let _api = stack.start("serve");
    stack.shows(&board("first", ""), "a=3 b=1");
    stack.shows(&board("second", ""), "a=3 b=1");
}

#[test]
fn replays_that_are_killed_or_run_at_once_give_the_clean_result() {
    let (stack, records) = (Stack::ranking_files(every_mode(&["day", "week"])), orders(7, 12_000, *NOW));
    let file = stack.write_records(&records);
    let command = format!("replay {file} --ranking distinct --ranking once --ranking plain --ranking versioned");
    let scripts = || -> u64 {
        let stats: String = stack.redis.get(&["INFO", "commandstats"]);
        stats.split("evalsha:calls=").nth(1).map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
    };
    for more in [5, 10, 15] {
        let (target, mut replay) = (scripts() + more, stack.spawn(&command));
        while replay.is_running() && scripts() < target {
            pause(5);
        }
    }
    for mut replay in [stack.spawn(&command), stack.spawn(&command)] {
        replay.succeeds_within(180).unwrap();
    }
    let _api = stack.start("serve");
    stack.rankings_settle(&records);
}

#[test]
fn a_file_is_read_through_the_topic_s_mapping_unless_another_is_named() {
    let stack = Stack::offline(json!({
        "features": [],
        "rankings": { "r": { "topics": ["plain", "wrapped"], "item": "sku", "time": "sold", "weight": "n" } },
        "mappings": { "wrapped": { "envelope": "cloudevents" }, "sheet": { "time_format": "%d/%m/%Y" } },
    }));
    stack.write("events", lines(&[json!({ "specversion": "1.0", "data": { "sku": "a", "sold": *NOW, "n": 1 } })]));
    stack.write("table", format!("n,sold,sku\n2,{0},a\n5,{0},b\n", day(*NOW).format("%d/%m/%Y")));
    stack.cli("replay events --ranking r").exits(0);
    stack.cli("replay table --ranking r --mapping sheet --add").exits(0);
    let _api = stack.start("serve");
    assert_eq!(listing(&stack.api.get(&board("r", ""))["items"]), "b=5 a=3");
}

#[test]
fn a_rebuild_of_one_ranking_drops_what_only_files_gave_unless_they_are_named() {
    let stack = Stack::ranking_orders(
        json!({ "r": { "item": "/sku", "periods": ["day", "7d"] }, "other": { "item": "/sku" } }),
    );
    stack.send_orders(&sales("live live"));
    let _tallyd = stack.start("run");
    let history = stack.write_records(&sales("history"));
    stack.cli(&format!("replay {history} --ranking r --ranking other --add")).exits(0);
    stack.replay_into("r other", &sales("stray")).exits(0);
    stack.shows("rankings/r?period=7d", "live=2 stray=1 history=1");

    let rebuild = format!("replay --rebuild --only rankings.r {history} --ranking r");
    stack.cli(&rebuild).exits(1).says("--yes");
    stack.cli(&format!("{rebuild} --yes")).exits(0);
    stack.cli(&format!("replay {history} --ranking r")).exits(0);
    stack.send_orders(&sales("live"));
    stack.shows(&board("r", ""), "live=3 history=1");
    stack.shows("rankings/r?period=7d", "live=3 history=1");
    stack.shows(&board("other", ""), "live=3 stray=1 history=1");
    stack.cli("replay --rebuild --only rankings.unknown").exits(2).says("rankings.unknown");
}

#[test]
fn a_rebuild_s_dates_widen_to_whole_periods() {
    let stack = Stack::ranking_orders(json!({
        "daily": { "item": "/sku", "periods": ["day"] },
        "weekly": { "item": "/sku", "id": "/sku", "periods": ["day", "week"] },
        "lasting": { "item": "/sku", "periods": ["day", "all"] },
    }));
    let start = midnight(monday(day(*NOW - 7 * DAY)));
    let (sunday, wednesday) = (start - DAY, start + 2 * DAY);
    let dated = |sku: &str, time: i64| sale(sku, json!({ "occurredAt": time }));
    stack.send_orders(&[dated("live", wednesday)]);
    let _tallyd = stack.start("run");
    stack.catches_up();
    let strays = [dated("sunday", sunday), dated("monday", start), dated("wednesday", wednesday)];
    stack.replay_into("daily weekly lasting", &strays).exits(0);
    stack.cli(&format!("replay --rebuild --yes --since {}", day(wednesday))).exits(0);
    for (name, on_sunday, on_monday) in
        [("daily", "sunday=1", "monday=1"), ("weekly", "sunday=1", ""), ("lasting", "", "")]
    {
        stack.shows(&board_at(name, wednesday, ""), "live=1");
        stack.shows(&board_at(name, start, ""), on_monday);
        stack.shows(&board_at(name, sunday, ""), on_sunday);
    }
    stack.shows("rankings/lasting?period=all", "live=1");

    // The ledger has kept the id from before the dates, and forgotten those within them.
    stack.replay_into("weekly", &strays).exits(0);
    stack.shows(&board_at("weekly", start, "&period=week"), "wednesday=1 monday=1 live=1");
    stack.shows(&board_at("weekly", sunday, "&period=week"), "sunday=1");
}

#[test]
fn a_rebuild_beside_a_worker_mends_every_mode() {
    let (stack, records) = (Stack::ranking_orders(every_mode(&["day", "week", "24h"])), orders(9, 2000, *NOW));
    stack.send_orders(&records[..1000]);
    let (_tallyd, producer) = (stack.start("run"), stack.broker.producer(&[]));
    stack.rankings_settle(&records[..1000]);
    stack.replay_into("distinct once plain versioned", &orders(10, 200, *NOW - HOUR)).rejects_nothing();
    let mut rebuild = stack.spawn("replay --rebuild --yes");
    for part in records[1000..].chunks(25) {
        stack.send_orders_with(&producer, part);
        pause(50);
    }
    rebuild.succeeds_within(120).unwrap();
    stack.rankings_settle(&records);
}

/// Batches of this size are settled in two steps, between which another process can come.
#[test]
fn processes_that_settle_one_journal_at_once_apply_each_sum_once() {
    let stack = Stack::ranking_files(json!({ "r": { "item": "/sku", "id": "/id", "periods": ["day"] } }));
    let record = |file: u32, n: u32| sale(&format!("s{}", n % 1450), json!({ "id": format!("{file}-{n}") }));
    let files = [0, 1, 2, 3, 4, 5].map(|file| stack.write_records(&Vec::from_iter((0..2900).map(|n| record(file, n)))));
    // Each file of a command ends in a batch that is settled at once.
    let replays = files.map(|file| stack.spawn(&format!("replay --ranking r{}", format!(" {file}").repeat(8))));
    for mut replay in replays {
        assert_eq!(replay.exit_code_within(120), Some(0), "{}", replay.log());
    }
    let board = stack.key(&format!("{{rankings:r}}:day:{}", day(*NOW)));
    let counts =
        [["12", "12"], ["-inf", "+inf"]].map(|[least, most]| stack.redis.get::<u32>(&["ZCOUNT", &board, least, most]));
    assert_eq!(counts, [1450; 2]);
}

#[test]
fn a_rebuild_forgets_the_positions_of_a_topic_whose_counts_it_drops() {
    let mut stack = Stack::ranking_orders(json!({ "r": { "item": "/sku" } }));
    stack.send_orders(&sales("a a b"));
    stack.cli("replay --rebuild").exits(0);
    stack.configure(json!({ "rankings": { "r": { "topics": [] } } }));
    stack.cli("replay --rebuild --only rankings.r --yes").exits(0);
    stack.declare(json!({ "r": {} }));
    let _tallyd = stack.start("run");
    stack.shows(&board("r", ""), "a=2 b=1");
}

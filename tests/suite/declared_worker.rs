//! Declared rankings on their topics: groups, sources, dead letters, and what stops one.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;

use crate::harness::events::*;
use crate::harness::*;

#[test]
fn rankings_of_one_topic_share_a_group_and_a_new_one_starts_from_the_beginning() {
    let mut stack = Stack::ranking_orders(json!({ "old": { "item": "/sku" } }));
    stack.send_orders(&sales("a a a b b c"));
    let mut tallyd = stack.start("run");
    stack.shows(&board("old", ""), "a=3 b=2 c=1");
    tallyd.stop(libc::SIGTERM);

    stack.declare(json!({ "new": { "item": "/sku", "where": { "/sku": ["a", "b"] } } }));
    stack.send_orders(&sales("b b"));
    let _tallyd = stack.start("run");
    let projections = stack.catches_up()["projections"].take();
    stack.shows(&board("old", ""), "b=4 a=3 c=1");
    stack.shows(&board("new", ""), "b=4 a=3");
    let group = stack.group(&format!("rankings.{}", stack.topic("orders")));
    assert_eq!(each(&projections, "name"), json!(["rankings.new", "rankings.old"]));
    assert_eq!(each(&projections, "group"), json!([group, group]));
    let counts = [("new", "applied"), ("new", "ignored"), ("old", "applied")]
        .map(|(name, outcome)| stack.api.metric(&["records_total", &format!("\"rankings.{name}\""), outcome]));
    assert_eq!(counts, [7.0, 1.0, 2.0]);
    stack.cli("status").exits(0).says("rankings.new");
}

#[test]
fn send_reaches_each_named_ranking_once() {
    let mut stack = Stack::ranking_orders(json!({ "a": { "item": "/sku" } }));
    let (orders, more) = (stack.topic("orders"), stack.topic("more"));
    stack.broker.create_topics(std::slice::from_ref(&more), &[]);
    let reading = |topics: &[&str]| json!({ "item": "/sku", "topics": topics });
    stack.configure(json!({ "rankings": { "b": reading(&[&more, &orders]), "c": reading(&[&more]) } }));
    let file = stack.write_records(&sales("x x y"));
    stack.cli(&format!("send {file} --ranking a --ranking b --ranking c")).exits(3).says("from two topics");
    stack.cli(&format!("send {file} --ranking a --ranking b")).exits(0).says("3 sent");
    let _tallyd = stack.start("run");
    stack.catches_up();
    for (name, expected) in [("a", "x=2 y=1"), ("b", "x=2 y=1"), ("c", "")] {
        stack.shows(&board(name, ""), expected);
    }
}

#[test]
fn a_record_that_one_ranking_rejects_counts_in_the_others() {
    let stack = Stack::ranking_orders(json!({
        "count": { "item": "/sku" },
        "revenue": { "item": "/sku", "weight": "/price" },
        "units": { "item": "/sku", "weight": "/n" },
    }));
    let bad = sale("a", json!({ "price": "secret" }));
    stack.send_orders(&[bad.clone(), sale("a", json!({ "price": 7, "n": 3 }))]);
    let tallyd = stack.start("run");
    assert_eq!(each(&stack.catches_up()["projections"], "rejected"), json!([0, 1, 1]));
    for (name, expected) in [("count", "a=2"), ("revenue", "a=7"), ("units", "a=3")] {
        stack.shows(&board(name, ""), expected);
    }
    let letters = stack.cli("dead-letters --json").exits(0).json();
    let mut errors: Vec<&str> =
        letters.as_array().unwrap().iter().map(|letter| letter["error"].as_str().unwrap()).collect();
    errors.sort_unstable();
    assert_eq!(errors.len(), 2, "{errors:?}");
    assert!(errors[0].starts_with("rankings.revenue: ") && errors[1].starts_with("rankings.units: "), "{errors:?}");
    assert_eq!(stack.cli("dead-letters --export").exits(0).json()["value"], bad);
    assert!(!tallyd.log().contains("secret"));
}

#[test]
fn sources_reach_the_key_and_headers_and_the_time_defaults_to_the_timestamp() {
    let stack = Stack::ranking_orders(json!({ "r": {
        "item": ["/sku", "key:"], "where": { "header:kind": "sold" }, "segments": { "shop": "/shops/0" },
    } }));
    let (topic, dated) = (stack.topic("orders"), sale("own", json!({})).to_string());
    let values = [("sold", r#"{"shops":[7]}"#), ("viewed", "{}"), ("sold", dated.as_str())];
    let records = values.iter().map(|(kind, value)| {
        let headers = OwnedHeaders::new().insert(Header { key: "kind", value: Some(*kind) });
        let record = FutureRecord::to(&topic).key(&b"keyed"[..]).payload(value.as_bytes());
        record.headers(headers).timestamp((*NOW - 2 * DAY) * 1000)
    });
    Stack::deliver(&stack.broker.producer(&[]), records);
    let _tallyd = stack.start("run");
    stack.catches_up();
    stack.shows(&board("r", ""), "own=1");
    stack.shows(&board_at("r", *NOW - 2 * DAY, ""), "keyed=1");
    stack.shows(&board_at("r", *NOW - 2 * DAY, "&segment=shop:7"), "keyed=1");
}

#[test]
fn a_debezium_delete_takes_an_id_out_and_is_ignored_where_there_is_none() {
    let mut stack = Stack::ranking_orders(json!({
        "buyers": { "item": "/sku", "time": "/occurredAt", "distinct": "/id" },
        "once": { "item": "/sku", "time": "/occurredAt", "id": "/id" },
        "rows": { "item": "/sku", "time": "/occurredAt", "id": "/id", "version": "outer:/source/lsn" },
    }));
    stack.wrap_orders_in("debezium");
    let created = |lsn: i64, id: i64, sku: &str| json!({ "op": "c", "source": { "lsn": lsn }, "after": sale(sku, json!({ "id": id })) });
    let deleted = |lsn: i64, id: i64| json!({ "op": "d", "source": { "lsn": lsn }, "before": { "id": id } });
    let changes = [
        created(1, 1, "gone"),
        deleted(2, 1),
        created(3, 2, "back"),
        deleted(4, 2),
        created(5, 2, "back"),
        created(6, 3, "kept"),
    ];
    stack.send_raw("orders", &changes.map(|change| change.to_string()));
    let _tallyd = stack.start("run");
    assert_eq!(each(&stack.catches_up()["projections"], "rejected"), json!([0, 0, 0]));
    stack.shows(&board("buyers", ""), "kept=1 gone=1 back=1");
    stack.shows(&board("once", ""), "kept=1 back=1");
    stack.shows(&board("rows", ""), "kept=1 back=1");
}

#[test]
fn a_ranking_reads_a_feature_s_topic_beside_it() {
    let mut stack = Stack::new(json!({}));
    stack.configure(json!({ "rankings": { "slow": {
        "topics": [stack.topic("timings")], "item": "route", "weight": "durationMs", "decimals": 1,
    } } }));
    let events = [timing("/a", 1.5, *NOW), timing("/a", 2.0, *NOW), timing("/b", 9.0, *NOW)];
    stack.send(&events);
    let _tallyd = stack.start("run");
    stack.settles(&events);
    stack.shows(&board("slow", ""), "/b=9 /a=3.5");
    let names = each(&stack.catches_up()["projections"], "name");
    assert_eq!(names, json!(["ranking", "latency", "accommodations", "applications", "rankings.slow"]));
}

#[test]
fn a_key_of_the_wrong_type_stops_one_ranking_before_any_write() {
    let (stack, records) = (Stack::ranking_orders(every_mode(&["day", "week"])), orders(3, 400, *NOW));
    let key = stack.key(&format!("{{rankings:once}}:week:{}", monday(day(*NOW - DAY))));
    stack.redis.run(&["SET", &key, "x"]);
    stack.send_orders(&records);
    let _tallyd = stack.start("run");
    eventually(|| contains(&stack.projection_status("rankings.once")["stopped"].to_string(), &key));
    eventually(|| same(&stack.projection_status("rankings.versioned")["lag"], 0));
    stack.redis.run(&["DEL", &key]);
    stack.rankings_settle(&records);
}

#[test]
fn a_period_that_reaches_max_segments_says_so_and_still_counts_overall() {
    let stack =
        Stack::ranking_orders(json!({ "r": { "item": "/sku", "segments": { "shop": "/shop" }, "max_segments": 2 } }));
    let send = |shops: &[&str]| {
        stack.send_raw(
            "orders",
            &shops.iter().map(|shop| sale("a", json!({ "shop": shop })).to_string()).collect::<Vec<_>>(),
        )
    };
    let list = format!("rankings/r/segments?at={}", day(*NOW));
    let tallyd = stack.start("run");
    send(&["x"]);
    assert_eq!(stack.api.until(&list, "/segments/0/segment", "shop:x")["truncated"], false);
    send(&["y"]);
    stack.shows(&board("r", ""), "a=2");
    send(&["late", "x"]);
    assert_eq!(stack.shows(&board("r", ""), "a=4")["complete"], true);
    stack.shows(&board("r", "&segment=shop:x"), "a=2");
    assert_eq!(stack.shows(&board("r", "&segment=shop:late"), "")["complete"], false);
    assert_eq!(each(&stack.api.until(&list, "/truncated", true)["segments"], "segment"), json!(["shop:x", "shop:y"]));
    eventually(|| contains(&tallyd.log(), "max_segments"));
}

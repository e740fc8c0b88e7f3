//! Mistakes in a declaration, and changes of one that has data.

use crate::harness::events::*;
use crate::harness::*;

fn redeclare(stack: &mut Stack, rankings: Value) {
    stack.settings["rankings"] = rankings;
    stack.configure(json!({}));
}

#[test]
fn a_mistake_exits_with_status_2_and_names_its_key() {
    let mut stack = Stack::offline(json!({}));
    let too_many: serde_json::Map<String, Value> = (0..17).map(|n| (format!("s{n}"), json!("/s"))).collect();
    for (fields, key) in [
        (json!({ "wieght": "/n" }), "wieght"),
        (json!({ "version": "/v" }), "version"),
        (json!({ "retract": { "/status": "REFUNDED" } }), "retract"),
        (json!({ "periods": ["fortnight"] }), "periods"),
        (json!({ "periods": ["169h"] }), "periods"),
        (json!({ "periods": ["91d"] }), "periods"),
        (json!({ "periods": ["0d"] }), "periods"),
        (json!({ "decimals": 10 }), "decimals"),
        (json!({ "label": "" }), "label"),
        (json!({ "segments": too_many }), "segments"),
        (json!({ "item": "line:/sku" }), "item"),
        (json!({ "where": { "line:/gift": false } }), "where"),
        (json!({ "lines": "line:/parts" }), "lines"),
        (json!({ "lines": "/items", "id": "line:/id" }), "id"),
        (json!({ "lines": "/items", "id": "/id", "version": "line:/v" }), "version"),
        (json!({ "lines": "/items", "id": "/id", "retract": { "line:/gone": true } }), "retract"),
        (json!({ "id": "/id", "version": ["/v", "log:"] }), "version"),
    ] {
        redeclare(&mut stack, json!({ "r": with(json!({ "item": "/sku" }), fields) }));
        stack.cli("check").exits(2).says(&format!("rankings.r.{key}"));
    }
    redeclare(&mut stack, json!({ "r": { "time": "/at" } }));
    stack.cli("check").exits(2).says("rankings.r.item");
}

#[test]
fn a_score_that_makes_no_sense_exits_with_status_2_and_names_its_key() {
    let mut stack = Stack::ranking_files(json!({}));
    for (fields, key) in [
        (json!({ "score": "max" }), "weight"),
        (json!({ "score": "min" }), "weight"),
        (json!({ "score": "average" }), "weight"),
        (json!({ "score": "latest" }), "weight"),
        (json!({ "score": "median", "weight": "/n" }), "score"),
        (json!({ "order": "up" }), "order"),
        (json!({ "min_count": 0 }), "min_count"),
        (json!({ "min_count": 1_000_001 }), "min_count"),
        (json!({ "minus": "/refunded" }), "minus"),
        (json!({ "minus": "/refunded", "multiplier": "/price" }), "minus"),
        (json!({ "minus": "line:/refunded", "weight": "/n" }), "minus"),
        (json!({ "ties": "first" }), "ties"),
        (json!({ "ties": "first", "score": "average", "weight": "/n" }), "ties"),
        (json!({ "ties": "first", "distinct": "/viewer" }), "ties"),
        (json!({ "ties": "last", "score": "max", "weight": "/n" }), "ties"),
        (json!({ "distinct": "/viewer", "weight": "/n" }), "distinct"),
        (json!({ "distinct": "/viewer", "multiplier": "/n" }), "distinct"),
        (json!({ "distinct": "/viewer", "minus": "/n" }), "distinct"),
        (json!({ "distinct": "/viewer", "score": "max" }), "distinct"),
        (json!({ "once_per": "day" }), "once_per"),
        (json!({ "once_per": "week", "distinct": "/viewer" }), "once_per"),
    ] {
        println!("{fields}");
        redeclare(&mut stack, json!({ "r": with(json!({ "item": "/sku" }), fields) }));
        stack.cli("check").exits(2).says(&format!("rankings.r.{key}"));
    }
}

#[test]
fn a_condition_that_makes_no_sense_exits_with_status_2_and_names_its_key() {
    let mut stack = Stack::ranking_files(json!({}));
    for condition in [
        json!(">100"),
        json!("<=0.5"),
        json!({}),
        json!({ "above": 100 }),
        json!({ "gt": "many" }),
        json!({ "gt": 5, "lt": 5 }),
        json!({ "gte": 6, "lte": 5 }),
        json!({ "exists": false, "gt": 1 }),
    ] {
        for key in ["where", "retract"] {
            println!("{key}: {condition}");
            redeclare(&mut stack, json!({ "r": { "item": "/sku", "id": "/id", key: { "/total": condition } } }));
            stack.cli("check").exits(2).says(&format!("rankings.r.{key}"));
        }
    }
}

#[test]
fn a_name_is_short_lower_case_and_not_taken() {
    let (mut stack, longest) = (Stack::offline(json!({})), "a-_9".repeat(16));
    let declare_and_try = |stack: &mut Stack, name: &str| {
        redeclare(stack, json!({ name: { "item": "/sku" } }));
        stack.replay_into(name, &sales("a"))
    };
    for name in ["Best", "a:b", "{a}", "reservations", &format!("{longest}a")] {
        declare_and_try(&mut stack, name).exits(2).says("rankings.").says(name);
    }
    declare_and_try(&mut stack, &longest).exits(0);
    stack.configure(json!({ "features": ["latency"] }));
    declare_and_try(&mut stack, "reservations").exits(0);
}

#[test]
fn check_names_a_ranking_s_missing_topic() {
    let mut stack = Stack::ranking_orders(json!({ "r": { "item": "/sku" } }));
    stack.cli("check").exits(0);
    let missing = stack.topic("clicks");
    stack.configure(json!({ "rankings": { "views": { "item": "/sku", "topics": [missing] } } }));
    stack.cli("check").exits(1).says(&missing);
}

#[test]
fn a_ranking_whose_meaning_changed_stops_alone_and_serves_what_it_had_until_it_is_rebuilt() {
    let mut stack = Stack::ranking_orders(json!({ "changed": { "item": "/sku" }, "same": { "item": "/sku" } }));
    stack.send_orders(&[sale("a", json!({ "n": 5 }))]);
    let mut tallyd = stack.start("run");
    stack.shows(&board("changed", ""), "a=1");
    tallyd.stop(libc::SIGTERM);

    stack.declare(json!({ "changed": { "weight": "/n" } }));
    stack.send_orders(&[sale("b", json!({ "n": 3 }))]);
    let mut tallyd = stack.start("run");
    stack.shows(&board("same", ""), "b=1 a=1");
    let mend = "replay --rebuild --only rankings.changed";
    eventually(|| contains(&stack.projection_status("rankings.changed")["stopped"].to_string(), mend));
    assert_eq!(listing(&stack.api.until(&board("changed", ""), "/state", "stale")["items"]), "a=1");
    stack.replay_into("changed", &[sale("c", json!({ "n": 1 }))]).exits(1).says(mend);

    stack.cli(mend).exits(0);
    stack.shows(&board("changed", ""), "a=5 b=3");
    stack.send_orders(&[sale("b", json!({ "n": 3 }))]);
    stack.shows(&board("changed", ""), "b=6 a=5");
    stack.catches_up();
    assert!(tallyd.is_running());
}

#[test]
fn topics_label_visibility_and_limits_may_change_freely() {
    let mut stack = Stack::ranking_orders(json!({ "r": { "item": "/sku" } }));
    stack.send_orders(&sales("a a"));
    let mut tallyd = stack.start("run");
    stack.shows(&board("r", ""), "a=2");
    tallyd.stop(libc::SIGTERM);

    let topics = [stack.topic("orders"), stack.topic("returns")];
    stack.broker.create_topics(&topics[1..], &[]);
    let changes = json!({ "topics": topics, "label": "/title", "public": true, "retention_days": 60, "max_segments": 5, "periods": ["week", "day"] });
    stack.configure(json!({ "rankings": { "r": changes } }));
    stack.send_raw("returns", &[sale("a", json!({ "title": "Lantern" })).to_string()]);
    let _tallyd = stack.start("run");
    stack.catches_up();
    let answer = stack.shows(&board("r", ""), "a=3");
    assert_eq!(
        json!([answer["period"], answer["complete"], answer["items"][0]["label"]]),
        json!(["week", true, "Lantern"])
    );
}

#[test]
fn an_added_period_is_partial_until_it_is_rebuilt_and_never_goes_below_zero() {
    let declaration = json!({ "item": "/sku", "id": "/sku", "retract": { "/gone": true }, "periods": ["day"] });
    let mut stack = Stack::ranking_orders(json!({ "r": declaration }));
    stack.send_orders(&sales("kept retracted"));
    let mut tallyd = stack.start("run");
    stack.shows(&board("r", ""), "retracted=1 kept=1");
    tallyd.stop(libc::SIGTERM);

    stack.declare(json!({ "r": { "periods": ["day", "month", "all"] } }));
    stack.send_orders(&[sale("new", json!({})), json!({ "sku": "retracted", "gone": true })]);
    let _tallyd = stack.start("run");
    assert_eq!(stack.shows(&board("r", ""), "new=1 kept=1")["complete"], true);
    let added = [board("r", "&period=month"), "rankings/r?period=all".to_owned()];
    for path in &added {
        assert_eq!(stack.shows(path, "new=1")["complete"], false, "{path}");
    }
    stack.cli("replay --rebuild --only rankings.r").exits(0);
    for path in &added {
        assert_eq!(stack.shows(path, "new=1 kept=1")["complete"], true, "{path}");
    }
}

#[test]
fn the_demo_runs_your_rankings() {
    let stack = Stack::ranking_files(json!({ "mine": { "item": "/sku", "topics": ["my-orders"] } }));
    let mut demo = stack.start("demo --empty --write-config demo.toml");
    eventually(|| contains(&demo.log(), "temporary"));
    let file = stack.write_records(&sales("a a"));
    stack.cli(&format!("replay {file} --ranking mine --config demo.toml")).exits(0);
    stack.shows(&board("mine", ""), "a=2");
    stack.catches_up();
    assert_eq!(stack.redis.keys("*"), [""; 0], "the user's own Redis is left alone");
    demo.stop(libc::SIGINT);
}

//! No record can stop a ranking: the limits of a line and of a score.

use crate::harness::events::*;
use crate::harness::*;

const HEAVIEST_LINE: i64 = 10i64.pow(15) - 1;
const GREATEST_SCORE: i64 = 1 << 53;

/// Five of the heaviest lines stay below the greatest score, and ten pass it.
fn heavy_lines(sku: &str, count: u32, sign: i64, time: i64) -> Vec<Value> {
    let line = |n: u32| json!({ "id": format!("{sku}-{time}-{n}"), "n": sign * HEAVIEST_LINE, "occurredAt": time });
    (0..count).map(|n| sale(sku, line(n))).collect()
}

#[test]
fn a_line_of_10_to_the_15_units_is_rejected() {
    let stack = Stack::ranking_files(json!({
        "whole": { "item": "/sku", "weight": "/n" },
        "cents": { "item": "/sku", "weight": "/n", "multiplier": "/price", "decimals": 2 },
    }));
    assert_eq!(stack.top_of("whole", &heavy_lines("a", 1, 1, *NOW)), format!("a={HEAVIEST_LINE}"));
    for weight in [HEAVIEST_LINE + 1, -HEAVIEST_LINE - 1, GREATEST_SCORE - 1] {
        stack.rejects("whole", sale("a", json!({ "n": weight })), &["weight"]);
    }
    assert_eq!(
        stack.top_of("cents", &[sale("a", json!({ "n": 1, "price": "9999999999999.99" }))]),
        "a=9999999999999.99"
    );
    stack.rejects("cents", sale("a", json!({ "n": 1_000_000, "price": 10_000_000 })), &["weight"]);
}

#[test]
fn a_score_stays_at_2_to_the_53_and_its_period_is_incomplete_until_a_rebuild() {
    let plain = json!({ "item": "/sku", "weight": "/n", "periods": ["day", "7d"] });
    let stack = Stack::ranking_orders(json!({ "once": with(plain.clone(), json!({ "id": "/id" })), "plain": plain }));
    let small = |id: u32, sku: &str, count: i64| sale(sku, json!({ "id": id, "n": count }));
    let old = with(small(1, "old", 1), json!({ "occurredAt": *NOW - 10 * DAY }));
    let boards = |name: &str| [board(name, ""), format!("rankings/{name}?period=7d")];
    let all_show = |expected: &str, complete: bool| {
        for path in [boards("once"), boards("plain")].concat() {
            stack.shows(&path, expected);
            stack.api.until(&path, "/complete", complete);
        }
    };
    stack.send_orders(&[old, small(2, "whale", 7)]);
    let _tallyd = stack.start("run");
    all_show("whale=7", true);

    let report = stack.replay_into("once plain", &heavy_lines("whale", 10, 1, *NOW)).json();
    assert_eq!(report["rejected"], 0);
    all_show(&format!("whale={GREATEST_SCORE}"), false);
    stack.api.until(&board("once", ""), "/reasons", json!(["capped"]));
    stack.send_raw("orders", &[small(3, "whale", -5).to_string(), small(4, "shrimp", 1).to_string()]);
    all_show(&format!("whale={GREATEST_SCORE} shrimp=1"), false);

    for name in ["once", "plain"] {
        assert_eq!(stack.shows(&board_at(name, *NOW - 10 * DAY, ""), "old=1")["complete"], true);
        let subject = format!("rankings.{name}");
        eventually(|| {
            let status = stack.api.try_get("admin/status")?;
            let names_the_score = |problem: &Value| {
                let cause = problem["cause"].as_str().unwrap();
                let is_capped = problem["state"] == "capped" && problem["subject"] == subject;
                is_capped && cause.contains("whale") && cause.contains(&day(*NOW).to_string())
            };
            let is_named = status["problems"].as_array().unwrap().iter().any(names_the_score);
            if is_named { Ok(()) } else { Err(status["problems"].to_string()) }
        });
        assert_eq!(stack.projection_status(&subject)["stopped"], Value::Null);
    }
    assert_eq!(stack.cli("dead-letters --json").exits(0).json(), json!([]));

    stack.cli("replay --rebuild --yes").exits(0);
    all_show("whale=2 shrimp=1", true);
    stack.catches_up();
}

#[test]
fn a_window_whose_days_add_up_past_the_limit_is_capped_in_either_direction() {
    let declaration = json!({ "item": "/sku", "weight": "/n", "periods": ["day", "7d"] });
    let stack = Stack::ranking_files(json!({ "read-after": declaration, "read-before": declaration }));
    let replay_day = |time: i64| {
        let records = [heavy_lines("gain", 5, 1, time), heavy_lines("loss", 5, -1, time)].concat();
        assert_eq!(stack.replay_into("read-after read-before", &records).json()["rejected"], 0);
    };
    let one_day = format!("gain={0} loss=-{0}", 5 * HEAVIEST_LINE);
    replay_day(*NOW - DAY);
    let _api = stack.start("serve");
    assert_eq!(stack.shows("rankings/read-before?period=7d", &one_day)["complete"], true);

    replay_day(*NOW);
    for name in ["read-after", "read-before"] {
        let window = format!("rankings/{name}?period=7d");
        stack.shows(&window, &format!("gain={GREATEST_SCORE} loss=-{GREATEST_SCORE}"));
        stack.api.until(&window, "/complete", false);
        stack.shows(&board(name, ""), &one_day);
    }
}

#[test]
fn a_batch_whose_elements_take_over_4_mib_is_rejected() {
    let declaration =
        json!({ "id": "outer:/id", "item": "/sku", "time": "outer:/at", "segments": { "tag": "outer:/tags" } });
    let mut stack = Stack::ranking_orders(json!({ "r": declaration }));
    let topic = stack.topic("orders");
    stack.configure(json!({ "mappings": { topic: { "each": "/events" } } }));
    let tags = Vec::from_iter((0..100).map(|number| format!("{number:0250}")));
    let batch = json!({ "id": 1, "at": *NOW, "tags": tags, "events": vec![json!({ "sku": "a" }); 200] });
    stack.rejects("r", batch, &["4 MiB"]);
}

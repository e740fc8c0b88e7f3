//! What counts in a declared ranking, mode by mode. Records that come in files of their own meet in Redis,
//! and those of one file in the batch.

use crate::harness::events::*;
use crate::harness::*;

/// Runs `check` after the records came one by one, in reverse, and all at once.
fn in_any_order(declaration: Value, records: &[Value], check: impl Fn(&Stack)) {
    let names = ["forward", "backward", "together"];
    let reversed: Vec<Value> = records.iter().rev().cloned().collect();
    for (name, (records, size)) in names.into_iter().zip([(records, 1), (&reversed[..], 1), (records, records.len())]) {
        println!("{name}");
        let stack = Stack::ranking_files(json!({ "r": declaration }));
        let files: Vec<String> = records.chunks(size).map(|batch| stack.write_records(batch)).collect();
        stack.cli(&format!("replay {} --ranking r", files.join(" "))).exits(0);
        let _api = stack.start("serve");
        check(&stack);
    }
}

#[test]
fn equal_scores_share_a_rank_zero_is_not_listed_and_less_is() {
    let weights = [("top", 5), ("a", 2), ("b", 3), ("b", -1), ("low", 1), ("nil", 4), ("nil", -4), ("debt", -1)];
    let records = weights.map(|(sku, weight)| sale(sku, json!({ "n": weight })));
    in_any_order(json!({ "item": "/sku", "weight": "/n" }), &records, |stack| {
        let answer = stack.shows(&board("r", ""), "top=5 b=2 a=2 low=1 debt=-1");
        assert_eq!(json!([each(&answer["items"], "rank"), answer["total"]]), json!([[1, 2, 2, 4, 5], 5]));
        assert_eq!(stack.api.get(&board("r", "&offset=2&limit=1"))["items"][0]["rank"], 2);
    });
}

#[test]
fn products_are_exact_rounded_half_away_from_zero_and_published_in_units() {
    let stack =
        Stack::ranking_files(json!({ "r": { "item": "/sku", "weight": "/n", "multiplier": "/price", "decimals": 2 } }));
    let line = |sku: &str, count: i64, price: Value| sale(sku, json!({ "n": count, "price": price }));
    let records = [
        line("tenths", 1, json!(0.1)),
        line("tenths", 1, json!("0.2")),
        line("half", 1, json!(1.005)),
        line("minus", -1, json!(1.005)),
        line("product", 3, json!("0.335")),
        line("dust", 1, json!(0.004)),
    ];
    stack.replay_into("r", &records).exits(0);
    let _api = stack.start("serve");
    stack.shows(&board("r", ""), "product=1.01 half=1.01 tenths=0.3 minus=-1.01");
    for (kind, first, days) in [("day", day(*NOW), 1), ("week", monday(day(*NOW)), 7)] {
        let key = stack.key(&format!("{{rankings:r}}:{kind}:{first}"));
        assert_eq!(stack.redis.get::<String>(&["ZSCORE", &key, "half"]), "101");
        assert_eq!(stack.redis.get::<i64>(&["ZCARD", &key]), 4);
        assert_eq!(stack.redis.get::<i64>(&["EXPIRETIME", &key]), midnight(first) + (days + 35) * DAY);
    }
}

#[test]
fn where_needs_every_source_and_compares_as_text() {
    let condition = json!({ "/code": [200, "204"], "/live": true });
    let stack = Stack::ranking_files(json!({ "r": { "item": "/sku", "where": condition } }));
    let records = [
        sale("in", json!({ "code": 200, "live": true })),
        sale("in", json!({ "code": "200", "live": "true" })),
        sale("in", json!({ "code": 204, "live": true })),
        sale("out", json!({ "code": 500, "live": true })),
        sale("out", json!({ "code": 200, "live": false })),
        sale("out", json!({ "code": 200 })),
        json!({ "code": 500, "note": "has no item and no time" }),
    ];
    let report = stack.replay_into("r", &records).exits(0).json();
    assert_eq!(json!([report["applied"], report["ignored"]]), json!([3, 4]));
    let _api = stack.start("serve");
    stack.shows(&board("r", ""), "in=3");
}

#[test]
fn a_record_that_lacks_a_value_or_passes_a_limit_is_rejected() {
    let stack = Stack::ranking_files(json!({ "r": {
        "item": "/sku", "id": "/id", "version": "/v", "weight": "/n", "multiplier": "/price", "label": "/title", "segments": { "shop": "/shop" },
    } }));
    let whole = |id: usize| sale("a", json!({ "id": id, "v": 1, "n": 1, "price": 1 }));
    let longest = json!({ "id": "i".repeat(512), "shop": "s".repeat(256), "title": "t".repeat(2048) });
    let mut flaws: Vec<Value> =
        ["sku", "id", "v", "n", "price", "occurredAt"].iter().map(|key| json!({ *key: null })).collect();
    flaws.extend([
        json!({ "sku": "x".repeat(513) }),
        json!({ "shop": "s".repeat(257) }),
        json!({ "title": "t".repeat(2049) }),
        json!({ "n": "many" }),
        json!({ "n": 1u64 << 53 }),
        json!({ "n": 1u64 << 30, "price": 1u64 << 30 }),
        json!({ "occurredAt": *NOW + 2 * DAY }),
    ]);
    let mut records: Vec<Value> = flaws.iter().enumerate().map(|(id, flaw)| with(whole(id), flaw.clone())).collect();
    records.push(with(whole(0), longest));
    let report = stack.replay_into("r", &records).exits(3).json();
    assert_eq!(json!([report["applied"], report["rejected"]]), json!([1, flaws.len()]));
    let _api = stack.start("serve");
    stack.shows(&board("r", ""), "a=1");
}

#[test]
fn an_item_of_an_id_counts_once_at_its_earliest_time_and_a_retraction_is_final() {
    let declaration = json!({ "item": "/sku", "id": "/id", "weight": "/n", "retract": { "/status": "REFUNDED" } });
    let records = [
        sale("kept", json!({ "id": 1, "n": 2 })),
        sale("kept", json!({ "id": "1", "n": 2 })),
        sale("later", json!({ "id": 2, "n": 5 })),
        sale("earlier", json!({ "id": 2, "n": 7 })),
        sale("earlier", json!({ "id": 2, "n": 7, "occurredAt": *NOW - 8 * DAY })),
        sale("refunded", json!({ "id": 3, "n": 1 })),
        json!({ "id": 3, "status": "REFUNDED" }),
        sale("refunded", json!({ "id": 3, "n": 1, "occurredAt": *NOW - 8 * DAY })),
    ];
    in_any_order(declaration, &records, |stack| {
        for period in ["&period=day", "&period=week"] {
            stack.shows(&board("r", period), "later=5 kept=2");
            stack.shows(&board_at("r", *NOW - 8 * DAY, period), "earlier=7");
        }
        let counted = stack.explain("r", "2");
        assert_eq!(
            json!([counted["ranking"], counted["id"], counted["state"], counted["item"], counted["date"]]),
            json!(["r", "2", "counted", "earlier", day(*NOW - 8 * DAY)])
        );
        assert_eq!(counted["weight"].as_f64(), Some(7.0));
        assert_eq!(stack.cli("explain r 2 --json").exits(0).json(), counted);
        stack.cli("explain r 3").exits(0).says("retracted");
        assert_eq!(stack.explain("r", "4")["state"], "unknown");
    });
}

#[test]
fn the_newest_version_is_the_whole_state_of_its_id() {
    let declaration = json!({
        "item": "/sku", "id": "/id", "version": "/v", "weight": "/n", "segments": { "shop": "/shop" },
        "where": { "/status": "PAID" }, "retract": { "/status": "REFUNDED" },
    });
    let paid =
        |id: &str, version: i64| sale(id, json!({ "id": id, "v": version, "n": 1, "shop": "old", "status": "PAID" }));
    let status = |id: &str, version: Value, status: &str| json!({ "id": id, "v": version, "status": status });
    let records = [
        with(paid("moved", 9), json!({ "occurredAt": *NOW - 8 * DAY })),
        with(paid("moved", 10), json!({ "sku": "elsewhere", "n": 4, "shop": "new" })),
        paid("reopened", 1),
        status("reopened", json!(2), "OPEN"),
        paid("back", 1),
        status("back", json!(2), "REFUNDED"),
        paid("back", 3),
        paid("tie", 5),
        status("tie", json!(5), "REFUNDED"),
        status("final", json!(null), "REFUNDED"),
        paid("final", 99),
    ];
    in_any_order(declaration, &records, |stack| {
        stack.shows(&board("r", ""), "elsewhere=4 back=1");
        stack.shows(&board("r", "&segment=shop:old"), "back=1");
        stack.shows(&board("r", "&segment=shop:new"), "elsewhere=4");
        stack.shows(&board_at("r", *NOW - 8 * DAY, "&period=week"), "");
        assert_eq!(["reopened", "tie", "final"].map(|id| stack.explain("r", id)["state"].take()), ["retracted"; 3]);
    });
}

#[test]
fn a_version_may_be_a_time_and_replaces_an_older_one_although_it_has_expired() {
    let row = |id: &str, sku: &str, updated: &str| sale(sku, json!({ "id": id, "updated": updated }));
    let records = [
        row("1", "older", "2024-05-01T18:00:00+09:00"),
        row("1", "newer", "2024-05-01T09:00:00.001Z"),
        row("2", "replaced", "2024-05-01T00:00:00Z"),
        with(row("2", "expired", "2024-05-02T00:00:00Z"), json!({ "occurredAt": *NOW - 100 * DAY })),
    ];
    in_any_order(json!({ "item": "/sku", "id": "/id", "version": "/updated" }), &records, |stack| {
        stack.shows(&board("r", ""), "newer=1");
    });
}

#[test]
fn with_once_per_day_a_distinct_value_counts_at_its_earliest_time_of_each_day() {
    let declaration = json!({
        "item": "/sku", "distinct": "/viewer", "once_per": "day", "periods": ["day", "hour", "week"], "segments": { "app": "/app" },
    });
    let start = midnight(monday(day(*NOW - 7 * DAY)));
    let view = |sku: &str, viewer: &str, hours: i64, app: &str| {
        sale(sku, json!({ "viewer": viewer, "occurredAt": start + hours * HOUR, "app": app }))
    };
    let records = [
        view("a", "kim", 9, "web"),
        view("a", "kim", 3, "ios"),
        view("a", "lee", 9, "web"),
        view("b", "kim", 9, "web"),
        view("a", "kim", 24, "web"),
        sale("anonymous", json!({ "occurredAt": start })),
    ];
    in_any_order(declaration, &records, |stack| {
        stack.shows(&board_at("r", start, ""), "a=2 b=1");
        stack.shows(&board_at("r", start, "&period=week"), "a=3 b=1");
        stack.shows(&board_at("r", start, "&segment=app:web"), "b=1 a=1");
        stack.shows(&format!("rankings/r?period=hour&at={}T03:59:59", day(start)), "a=1");
        stack.shows(&format!("rankings/r?period=hour&at={}T09:00:00", day(start)), "b=1 a=1");
    });
}

#[test]
fn the_label_is_that_of_the_newest_record_that_passes_where() {
    let declaration = json!({ "item": "/sku", "id": "/id", "label": "/title", "where": { "/paid": true } });
    let titled = |sku: &str, title: Value, age: i64| {
        sale(sku, json!({ "id": sku, "title": title, "paid": true, "occurredAt": *NOW - age * DAY }))
    };
    let records = [
        titled("c", json!("Old"), 2),
        titled("c", json!("New, from a repeat"), 1),
        titled("c", json!(null), 0),
        with(titled("c", json!("Unpaid"), 0), json!({ "paid": false })),
        titled("b", json!("Beta"), 2),
        titled("a", json!(null), 2),
    ];
    in_any_order(declaration, &records, |stack| {
        let answer = stack.shows(&board_at("r", *NOW - 2 * DAY, ""), "c=1 b=1 a=1");
        assert_eq!(each(&answer["items"], "label"), json!(["New, from a repeat", "Beta", null]));
    });
}

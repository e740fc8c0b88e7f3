//! `distinct` counts each value once in the period, window or segment that is asked for.

use crate::harness::events::*;
use crate::harness::*;

/// The start of last week.
fn week_start() -> i64 {
    midnight(monday(day(*NOW - 7 * DAY)))
}

fn view(sku: &str, viewer: &str, time: i64, app: &str) -> Value {
    let id = format!("{sku}-{viewer}-{time}");
    sale(sku, json!({ "id": id, "viewer": format!("{viewer}@mail.example"), "occurredAt": time, "app": app }))
}

fn viewers(fields: Value) -> Value {
    with(json!({ "item": "/sku", "distinct": "/viewer", "segments": { "app": "/app" } }), fields)
}

fn hour_board(ranking: &str, hour: u8) -> String {
    format!("rankings/{ranking}?period=hour&at={}T{hour:02}:00:00", day(week_start()))
}

#[test]
fn a_value_counts_once_in_each_period_and_segment_and_is_not_stored() {
    let periods = json!({ "periods": ["day", "hour", "week", "all", "30d"] });
    let with_ids = with(periods.clone(), json!({ "id": "/id" }));
    let stack = Stack::ranking_files(json!({
        "daily": viewers(with(periods.clone(), json!({ "once_per": "day" }))),
        "daily-ids": viewers(with(with_ids.clone(), json!({ "once_per": "day" }))),
        "exact": viewers(periods),
        "exact-ids": viewers(with_ids),
    }));
    let start = week_start();
    let records = [
        view("a", "kim", start + 9 * HOUR, "web"),
        view("a", "kim", start + 3 * HOUR, "ios"),
        view("a", "lee", start + 9 * HOUR, "web"),
        view("b", "kim", start + 9 * HOUR, "web"),
        view("a", "kim", start + DAY, "web"),
        view("a", "kim", start - DAY, "web"),
    ];
    // The files overlap, which needs no `--add`.
    for part in [&records[..4], &records[..]] {
        stack.replay_into_all(&stack.write_records(part)).exits(0);
    }

    let _api = stack.start("serve");
    for (name, at_nine, in_week, on_web, in_all) in [
        ("daily", "b=1 a=1", "a=3 b=1", "a=2 b=1", "a=4 b=1"),
        ("daily-ids", "a=2 b=1", "a=3 b=1", "a=3 b=1", "a=4 b=1"),
        ("exact", "a=2 b=1", "a=2 b=1", "a=2 b=1", "a=2 b=1"),
        ("exact-ids", "a=2 b=1", "a=2 b=1", "a=2 b=1", "a=2 b=1"),
    ] {
        stack.shows(&hour_board(name, 3), "a=1");
        stack.shows(&hour_board(name, 9), at_nine);
        stack.shows(&board_at(name, start, ""), "a=2 b=1");
        stack.shows(&board_at(name, start, "&period=week"), in_week);
        stack.shows(&board_at(name, start, "&period=week&segment=app:web"), on_web);
        stack.shows(&board_at(name, start, "&period=week&segment=app:ios"), "a=1");
        stack.shows(&format!("rankings/{name}?period=all"), in_all);
        stack.shows(&format!("rankings/{name}?period=30d"), in_all);
        assert_eq!(stack.top_of(name, &records), in_all, "{name}");
    }

    stack.redis.run(&["CONFIG", "SET", "rdbcompression", "no"]);
    for key in stack.redis.keys("*") {
        let stored: Option<Vec<u8>> = stack.redis.get(&["DUMP", &key]);
        let stored = format!("{key}{}", String::from_utf8_lossy(&stored.unwrap_or_default()));
        assert!(!stored.contains("mail.example"), "{key} holds a viewer");
    }
}

#[test]
fn a_refund_takes_a_buyer_out_of_each_period_that_has_no_other_order_of_theirs() {
    let refunds = json!({ "id": "/id", "retract": { "/refunded": true }, "periods": ["day", "week", "30d"] });
    let stack = Stack::ranking_files(json!({
        "r": viewers(refunds.clone()),
        "popular": viewers(with(refunds, json!({ "min_count": 2 }))),
    }));
    let start = week_start();
    let order = |id: u8, buyer: &str, time: i64, app: &str| with(view("a", buyer, time, app), json!({ "id": id }));
    let refund = |id: u8| json!({ "id": id, "refunded": true });
    let orders = [
        order(1, "kim", start, "web"),
        order(2, "kim", start, "ios"),
        order(3, "kim", start + DAY, "web"),
        order(4, "lee", start, "web"),
    ];
    let _api = stack.start("serve");
    stack.replay_into("r popular", &orders).exits(0);
    stack.shows("rankings/r?period=30d", "a=2");
    assert_eq!(stack.shows("rankings/popular?period=30d", "a=2")["items"][0]["count"], 2);

    stack.replay_into("r popular", &[refund(1)]).exits(0);
    stack.shows(&board_at("r", start, "&segment=app:web"), "a=1");
    stack.shows(&board_at("r", start, "&segment=app:web&period=week"), "a=2");
    stack.shows(&board_at("r", start, ""), "a=2");

    stack.replay_into("r popular", &[refund(2), refund(1)]).exits(0);
    stack.shows(&board_at("r", start, ""), "a=1");
    stack.shows(&board_at("r", start, "&period=week"), "a=2");
    stack.shows("rankings/r?period=30d&segment=app:ios", "");

    stack.replay_into("r popular", &[refund(3)]).exits(0);
    stack.shows(&board_at("r", start, "&period=week"), "a=1");
    stack.shows("rankings/r?period=30d", "a=1");
    assert_eq!(stack.shows("rankings/popular?period=30d", "")["total"], 0);
    assert_eq!(["3", "4"].map(|id| stack.explain("r", id)["state"].take()), ["retracted", "counted"]);
    stack.all_data_expires();
}

#[test]
fn another_value_under_one_id_is_a_conflict_unless_a_version_decides() {
    let stack = Stack::ranking_files(json!({
        "once": viewers(json!({ "id": "/id" })),
        "versioned": viewers(json!({ "id": "/id", "version": "/occurredAt" })),
    }));
    let order = |id: u8, buyer: &str, time: i64| with(view("a", buyer, time, "web"), json!({ "id": id }));
    let start = week_start();
    let records = [order(1, "lee", start + 1), order(1, "kim", start), order(2, "lee", start)];
    assert_eq!(stack.replay_into("once", &records).exits(3).json()["conflicts"], 1);
    stack.replay_into("versioned", &records).exits(0);

    let _api = stack.start("serve");
    stack.shows(&board_at("once", start, ""), "a=2");
    stack.shows(&board_at("versioned", start, ""), "a=1");
}

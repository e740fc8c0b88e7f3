//! Changed declarations and rebuilds of rankings that are not plain sums.

use crate::harness::events::*;
use crate::harness::*;

/// A record of that many days ago.
fn aged(id: u8, sku: &str, weight: i64, viewer: &str, days: i64) -> Value {
    sale(sku, json!({ "id": id, "n": weight, "viewer": viewer, "occurredAt": *NOW - days * DAY }))
}

fn void(id: u8) -> Value {
    json!({ "id": id, "void": true })
}

/// A maximum and a distinct count, each with ids and without.
fn maxima_and_distinct_counts(fields: Value) -> Value {
    let common = with(json!({ "item": "/sku", "where": { "/void": { "exists": false } } }), fields);
    let max = with(common.clone(), json!({ "score": "max", "weight": "/n" }));
    let distinct = with(common, json!({ "distinct": "/viewer" }));
    let ids = json!({ "id": "/id", "retract": { "/void": true } });
    json!({
        "distinct-ids": with(distinct.clone(), ids.clone()),
        "distinct": distinct,
        "max-ids": with(max.clone(), ids),
        "max": max,
    })
}

fn week_window(ranking: &str) -> String {
    format!("rankings/{ranking}?period=7d")
}

#[test]
fn after_a_change_of_score_the_old_board_is_stale_until_a_rebuild_replaces_all_its_keys() {
    let sum = json!({ "item": "/sku", "id": "/id", "weight": "/n", "periods": ["day", "7d"] });
    let mut stack = Stack::ranking_files(json!({
        "was-distinct": { "item": "/sku", "distinct": "/viewer", "periods": ["day", "7d"] },
        "was-min": with(sum.clone(), json!({ "score": "min", "ties": "first" })),
        "was-sum": sum,
    }));
    // Enough lines that not all of them are kept among the best.
    let mut records = Vec::from_iter((1..=200).map(|id| aged(id, "a", id.into(), "kim", 0)));
    records.push(aged(201, "b", 300, "kim", 0));
    let file = stack.write_records(&records);
    stack.replay_into_all(&file).exits(0);
    let stored = [("was-distinct", "b=1 a=1"), ("was-min", "a=1 b=300"), ("was-sum", "a=20100 b=300")];
    let api = stack.start("serve");
    for (name, listed) in stored {
        stack.shows(&week_window(name), listed);
    }
    assert_ne!(stack.keys_of_other_scores("was-distinct"), [""; 0]);
    assert_ne!(stack.keys_of_other_scores("was-min"), [""; 0]);
    drop(api);

    let average = with(sum.clone(), json!({ "score": "average" }));
    stack.settings["rankings"] = json!({ "was-distinct": sum, "was-min": sum, "was-sum": average });
    stack.configure(json!({}));
    let _api = stack.start("serve");
    for (name, listed) in stored {
        assert_eq!(listing(&stack.api.until(&board(name, ""), "/state", "stale")["items"]), listed, "{name}");
    }

    stack.replay_into_all(&format!("{file} --rebuild --yes")).exits(0);
    for (name, listed) in
        [("was-distinct", "a=20100 b=300"), ("was-min", "a=20100 b=300"), ("was-sum", "b=300 a=100.5")]
    {
        stack.shows(&board(name, ""), listed);
        stack.shows(&week_window(name), listed);
    }
    for name in ["was-distinct", "was-min"] {
        eventually(|| same(stack.keys_of_other_scores(name), [""; 0]));
    }
}

#[test]
fn only_the_order_may_change_without_a_rebuild_and_not_with_ties_first() {
    let sum = json!({ "item": "/sku", "weight": "/n", "periods": ["day", "7d"] });
    let max = with(sum.clone(), json!({ "score": "max" }));
    let mut stack = Stack::ranking_files(json!({
        "max": max,
        "sum": sum,
        "first": with(max.clone(), json!({ "ties": "first" })),
        "min-count": max,
        "minus": max,
        "once-per": { "item": "/sku", "distinct": "/viewer" },
        "ties": max,
    }));
    stack.replay_into(&stack.ranking_names(), &[aged(1, "a", 5, "kim", 0), aged(2, "b", 1, "kim", 0)]).exits(0);
    let api = stack.start("serve");
    stack.shows(&week_window("max"), "a=5 b=1");
    stack.shows(&week_window("sum"), "a=5 b=1");
    drop(api);

    stack.configure(json!({ "rankings": {
        "max": { "order": "ascending" },
        "sum": { "order": "ascending" },
        "first": { "order": "ascending" },
        "min-count": { "min_count": 2 },
        "minus": { "minus": "/refunded" },
        "once-per": { "once_per": "day" },
        "ties": { "ties": "first" },
    } }));
    let later = [aged(3, "b", 2, "lee", 0)];
    for name in ["first", "min-count", "minus", "once-per", "ties"] {
        stack.replay_into(name, &later).exits(1).says(&format!("--rebuild --only rankings.{name}"));
    }
    stack.replay_into("max sum", &later).exits(0);
    let _api = stack.start("serve");
    for (name, listed) in [("max", "b=2 a=5"), ("sum", "b=3 a=5")] {
        assert_eq!(stack.shows(&board(name, ""), listed)["complete"], true);
        stack.shows(&week_window(name), listed);
    }
}

#[test]
fn a_rebuild_of_one_day_leaves_the_lines_and_values_of_other_days_in_force() {
    let stack = Stack::ranking_files(maxima_and_distinct_counts(json!({ "periods": ["day", "7d"] })));
    let windows_show = |expected: [&str; 4]| {
        for (name, listed) in ["max", "max-ids", "distinct", "distinct-ids"].into_iter().zip(expected) {
            stack.shows(&week_window(name), listed);
        }
    };
    let first =
        [aged(1, "a", 5, "kim", 3), aged(2, "a", 99, "lee", 2), aged(3, "a", 7, "pat", 1), aged(4, "b", 50, "kim", 2)];
    stack.replay_into(&stack.ranking_names(), &first).exits(0);
    let _api = stack.start("serve");
    windows_show(["a=99 b=50", "a=99 b=50", "a=3 b=1", "a=3 b=1"]);

    let file = stack.write_records(&[aged(5, "a", 6, "kim", 2), aged(6, "c", 1, "kim", 2), aged(7, "c", 0, "kim", 2)]);
    let date = day(*NOW - 2 * DAY);
    let rebuild = format!("{file} --rebuild --yes --since {date} --until {date}");
    let totals = stack.replay_into_all(&rebuild).exits(0).json()["totals"].take();
    // The totals count the values of the distinct counts, and the lines of the maxima.
    assert_eq!(each(&totals, "before"), json!([2, 2, 2, 2]));
    let mut after: Vec<u64> = serde_json::from_value(each(&totals, "after")).unwrap();
    after.sort();
    assert_eq!(after, [2, 2, 3, 3]);
    windows_show(["a=7 c=1", "a=7 c=1", "a=2 c=1", "a=2 c=1"]);
    stack.shows(&board_at("max-ids", *NOW - 2 * DAY, ""), "a=6 c=1");
    stack.shows(&board_at("distinct", *NOW - 2 * DAY, ""), "c=1 a=1");

    // The rebuild has forgotten `lee`, and has kept `kim` for the day before.
    let later =
        [void(3), void(5), void(6), aged(8, "a", 2, "lee", 2), aged(9, "a", 1, "kim", 3), aged(10, "d", 3, "kim", 1)];
    stack.replay_into(&stack.ranking_names(), &later).exits(0);
    windows_show(["a=7 d=3 c=1", "a=5 d=3 c=0", "a=3 d=1 c=1", "a=2 d=1 c=1"]);
    stack.shows(&board_at("distinct", *NOW - 3 * DAY, ""), "a=1");
    stack.all_data_expires();
}

#[test]
fn a_raised_retention_extends_all_keys_and_a_second_replay_adds_what_had_expired() {
    let mut stack =
        Stack::ranking_files(maxima_and_distinct_counts(json!({ "periods": ["day"], "retention_days": 5 })));
    let file = stack.write_records(&[aged(1, "a", 5, "kim", 2), aged(2, "a", 7, "lee", 2), aged(3, "a", 3, "kim", 20)]);
    stack.replay_into_all(&file).exits(0);

    stack.configure(json!({ "rankings": maxima_and_distinct_counts(json!({ "retention_days": 60 })) }));
    stack.replay_into_all(&file).exits(0);
    let mut short_lived = stack.lifetimes_of_data();
    short_lived.retain(|_, seconds| *seconds < 30 * DAY);
    assert!(short_lived.is_empty(), "{short_lived:?}");

    stack.replay_into("max-ids distinct-ids", &[void(2)]).exits(0);
    let _api = stack.start("serve");
    for (name, recent, old) in
        [("max", "a=7", "a=3"), ("max-ids", "a=5", "a=3"), ("distinct", "a=2", "a=1"), ("distinct-ids", "a=1", "a=1")]
    {
        assert_eq!(stack.shows(&board_at(name, *NOW - 2 * DAY, ""), recent)["complete"], true, "{name}");
        assert_eq!(stack.shows(&board_at(name, *NOW - 20 * DAY, ""), old)["complete"], false, "{name}");
    }
}

#[test]
fn a_second_replay_fills_an_added_period_and_counts_nothing_twice() {
    let mut stack = Stack::ranking_files(maxima_and_distinct_counts(json!({ "periods": ["day"] })));
    let records = [aged(1, "a", 5, "kim", 2), aged(2, "a", 7, "lee", 2), aged(3, "a", 3, "kim", 1)];
    // A file's records without ids count once, so only a rebuild could fill the added period of `max`.
    let rankings = "max-ids distinct distinct-ids";
    stack.replay_into(rankings, &records).exits(0);

    stack.configure(json!({ "rankings": maxima_and_distinct_counts(json!({ "periods": ["day", "all"] })) }));
    stack.replay_into(rankings, &records).exits(0);
    stack.replay_into(rankings, &[void(2)]).exits(0);
    let _api = stack.start("serve");
    for (name, listed) in [("max-ids", "a=5"), ("distinct", "a=2"), ("distinct-ids", "a=1")] {
        stack.shows(&board_at(name, *NOW - 2 * DAY, ""), listed);
        assert_eq!(stack.shows(&format!("rankings/{name}?period=all"), listed)["complete"], false, "{name}");
    }
}

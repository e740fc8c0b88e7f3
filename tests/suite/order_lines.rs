//! Orders with several lines: `lines`, `line:` sources, and a mapping's `each`.

use crate::harness::events::*;
use crate::harness::*;

fn by_lines() -> Value {
    json!({
        "id": "/id", "lines": "/items", "item": "line:/sku", "weight": "line:/n",
        "where": { "/status": "PAID", "line:/gift": false }, "retract": { "/status": "REFUNDED" },
    })
}

fn line(sku: &str, count: i64) -> Value {
    json!({ "sku": sku, "n": count, "gift": false })
}

fn gift(sku: &str) -> Value {
    with(line(sku, 1), json!({ "gift": true }))
}

fn paid(version: i64, items: impl Into<Value>) -> Value {
    json!({ "id": "o", "v": version, "status": "PAID", "occurredAt": *NOW, "items": items.into() })
}

fn status(version: i64, status: &str) -> Value {
    json!({ "id": "o", "v": version, "status": status })
}

#[test]
fn an_order_counts_for_the_lines_of_its_greatest_version() {
    let both = |version: i64| paid(version, [line("a", 2), line("b", 1)]);
    let only_c = |version: i64| paid(version, [line("c", 3)]);
    let final_refund = json!({ "status": "REFUNDED" });
    check_cases(
        with(by_lines(), json!({ "version": "/v" })),
        &[
            case("two-products", [both(1)], "a=2 b=1"),
            case("one-product-twice", [paid(1, [line("a", 2), line("b", 1), line("a", 2)])], "a=4 b=1"),
            case("repeated", [both(1), both(1), both(1)], "a=2 b=1"),
            case("line-removed", [both(1), paid(2, [line("b", 5)])], "b=5"),
            case("older-comes-late", [only_c(2), both(1)], "c=3"),
            case("emptied", [both(1), paid(2, json!([]))], ""),
            case("gift-left-out", [paid(1, [gift("a"), line("b", 1)])], "b=1"),
            case("only-gifts-remain", [both(1), paid(2, [gift("a")])], ""),
            case("reopened", [both(1), status(2, "OPEN")], ""),
            case("refunded", [both(1), status(2, "REFUNDED")], ""),
            case("paid-again", [both(1), status(2, "REFUNDED"), only_c(3)], "c=3"),
            case("refunded-for-good", [final_refund, both(9)], ""),
            case("tie-goes-to-later", [both(1), only_c(1)], "c=3"),
            case("tie-goes-to-later-reversed", [only_c(1), both(1)], "a=2 b=1"),
            case("tie-goes-to-a-repeat", [both(1), only_c(1), both(1)], "a=2 b=1"),
            case("tie-goes-to-refund", [status(1, "REFUNDED"), both(1)], ""),
            case("paid-then-voided", [both(1), status(1, "VOID")], ""),
            case("open-then-paid", [status(1, "OPEN"), both(1)], "a=2 b=1"),
        ],
    );
}

#[test]
fn without_a_version_the_earliest_record_counts_whole() {
    let early = paid(0, [line("a", 2), line("a", 1), line("b", 1)]);
    let late = with(paid(0, [line("b", 7), line("c", 7)]), json!({ "occurredAt": *NOW + HOUR }));
    let yesterday = with(late.clone(), json!({ "occurredAt": *NOW - DAY }));
    check_cases(
        by_lines(),
        &[
            case("repeated", [early.clone(), early.clone()], "a=3 b=1"),
            case("early-first", [early.clone(), late.clone()], "a=3 b=1"),
            case("early-last", [late, early.clone()], "a=3 b=1"),
            case("moved-to-yesterday", [early.clone(), yesterday], ""),
            case("empty-is-ignored", [paid(0, json!([])), early.clone()], "a=3 b=1"),
            case("open-is-ignored", [early.clone(), status(0, "OPEN")], "a=3 b=1"),
            case("refunded", [early.clone(), status(0, "REFUNDED")], ""),
            case("refund-is-final", [status(0, "REFUNDED"), early], ""),
        ],
    );
}

#[test]
fn any_source_of_a_line_may_read_its_element_in_every_mode() {
    let revenue = json!({
        "lines": "/items", "item": "line:/sku", "label": "line:/title", "time": "line:/shipped",
        "weight": "line:/n", "multiplier": "line:/price", "decimals": 2,
        "segments": { "country": "/country", "category": "line:/category" },
    });
    let stack = Stack::ranking_files(json!({
        "plain": revenue,
        "once": with(revenue.clone(), json!({ "id": "/id" })),
        "guests": { "lines": "/items", "item": "line:/sku", "time": "line:/shipped", "distinct": "line:/guest" },
    }));
    let mug = json!({ "sku": "mug", "title": "Mug", "n": 2, "price": "4.25", "category": "kitchen", "guest": "kim", "shipped": *NOW });
    let items = [
        mug.clone(),
        with(mug.clone(), json!({ "n": 1, "category": "sale" })),
        with(mug.clone(), json!({ "n": 4, "shipped": *NOW - DAY })),
        with(mug, json!({ "sku": "rug", "title": "Rug", "price": 10, "category": null })),
    ];
    stack.replay_into("plain once guests", &[json!({ "id": 1, "country": "FR", "items": items })]).exits(0);

    let _api = stack.start("serve");
    for name in ["plain", "once"] {
        let answer = stack.shows(&board(name, ""), "rug=20 mug=12.75");
        assert_eq!(each(&answer["items"], "label"), json!(["Rug", "Mug"]));
        stack.shows(&board(name, "&segment=country:FR"), "rug=20 mug=12.75");
        stack.shows(&board(name, "&segment=category:kitchen"), "mug=8.5");
        stack.shows(&board(name, "&segment=category:sale"), "mug=4.25");
        stack.shows(&board_at(name, *NOW - DAY, ""), "mug=17");
    }
    stack.shows(&board("guests", ""), "rug=1 mug=1");
}

#[test]
fn lines_may_be_bare_values_a_single_object_or_an_array_in_a_string() {
    let stack = Stack::ranking_files(json!({ "r": by_lines(), "tags": { "lines": "/items", "item": "line:" } }));
    assert_eq!(stack.top_of("tags", &[paid(1, json!(["red", 7, "red"]))]), "red=2 7=1");
    assert_eq!(stack.top_of("r", &[paid(1, line("a", 2))]), "a=2");
    assert_eq!(stack.top_of("r", &[paid(1, json!([line("a", 2), line("b", 1)]).to_string())]), "a=2 b=1");
}

#[test]
fn a_record_needs_its_array_only_if_it_would_count() {
    let stack = Stack::ranking_files(json!({ "r": by_lines() }));
    let missing = with(status(1, "PAID"), json!({ "occurredAt": *NOW }));
    stack.rejects("r", missing, &["lines (/items)", "is missing"]);
    stack.rejects("r", paid(1, Value::Null), &["lines (/items)", "is missing"]);
    stack.ignores("r", status(1, "OPEN"));
    stack.ignores("r", paid(1, json!([])));
    assert_eq!(stack.top_of("r", &[paid(1, [line("a", 1)]), status(1, "REFUNDED")]), "");
}

#[test]
fn one_bad_line_or_too_many_reject_the_whole_record() {
    let declaration = with(by_lines(), json!({ "segments": { "tag": "/tags" } }));
    let stack = Stack::ranking_files(json!({ "r": declaration }));
    stack.rejects("r", paid(1, [line("a", 1), json!({ "n": 1, "gift": false })]), &["item"]);
    stack.rejects("r", paid(1, [line("a", 1), with(line("b", 1), json!({ "n": "two" }))]), &["weight"]);
    assert_eq!(stack.top_of("r", &[paid(1, [line("a", 1), json!({ "gift": true })])]), "a=1");

    assert_eq!(stack.top_of("r", &[paid(1, vec![line("a", 1); 5000])]), "a=5000");
    stack.rejects("r", paid(1, vec![line("a", 1); 5001]), &[]);

    // Each line is in each of the record's segments, which makes about 10 MB.
    let tags = Vec::from_iter((0..10).map(|n| format!("{n:0>200}")));
    let items = Vec::from_iter((0..5000).map(|n| line(&format!("s{n}"), 1)));
    stack.rejects("r", with(paid(1, items), json!({ "tags": tags })), &[]);
}

fn batches() -> Stack {
    let declaration = json!({
        "item": "sku", "id": "order", "weight": "n", "time": "outer:at", "where": { "outer:kind": "sales" },
    });
    let mut stack = Stack::ranking_orders(json!({
        "once": declaration,
        "versioned": with(declaration.clone(), json!({ "version": "outer:v" })),
        "whole": with(declaration.clone(), json!({ "id": "outer:batch", "retract": { "outer:kind": "refund" } })),
    }));
    stack.configure(json!({ "mappings": { stack.topic("orders"): { "each": "events" } } }));
    stack
}

fn batch(version: i64, events: &[(u32, &str, i64)]) -> Value {
    let events = events.iter().map(|(order, sku, count)| json!({ "order": order, "sku": sku, "n": count }));
    json!({ "batch": 1, "kind": "sales", "v": version, "at": *NOW, "events": Value::from_iter(events) })
}

#[test]
fn elements_of_one_record_that_share_an_id_are_its_lines() {
    let stack = batches();
    let first = batch(1, &[(1, "a", 2), (2, "c", 1), (1, "b", 3), (1, "a", 2)]);
    for name in ["once", "versioned", "whole"] {
        assert_eq!(stack.top_of(name, &[first.clone(), first.clone()]), "a=4 b=3 c=1", "{name}");
    }
    assert_eq!(stack.top_of("versioned", &[first, batch(2, &[(1, "b", 5)])]), "b=5 c=1");
}

#[test]
fn a_batch_without_its_array_is_tested_against_outer_conditions_first() {
    let stack = batches();
    stack.ignores("once", json!({ "kind": "heartbeat" }));
    stack.rejects("once", json!({ "kind": "sales", "at": *NOW }), &["events"]);

    let refund = json!({ "batch": 1, "kind": "refund" });
    for events in [json!({}), json!({ "events": null }), json!({ "events": [] })] {
        let records = [batch(1, &[(1, "a", 2), (1, "b", 1)]), with(refund.clone(), events)];
        assert_eq!(stack.top_of("whole", &records), "", "{}", records[1]);
    }
}

#[test]
fn a_rebuild_of_some_days_keeps_the_lines_that_an_order_has_on_other_days() {
    let common = json!({ "id": "/id", "periods": ["day"], "retract": { "/status": "REFUNDED" } });
    let mut stack = Stack::ranking_orders(json!({
        "nested": with(common.clone(), json!({ "version": "/v", "lines": "/items", "item": "line:/sku", "time": "line:/at" })),
    }));
    let flat_topic = stack.topic("flat");
    stack.broker.create_topics(std::slice::from_ref(&flat_topic), &[]);
    let flat = with(common, json!({ "topics": [flat_topic], "item": "/sku", "time": "/at" }));
    stack.configure(json!({ "rankings": { "flat": flat } }));

    let days = [5, 3, 1].map(|age| *NOW - age * DAY);
    let items =
        |id: u32, sku: &str| days.map(|at| json!({ "id": id, "sku": format!("{sku}{}", (*NOW - at) / DAY), "at": at }));
    let order = |id: u32, sku: &str| json!({ "id": id, "v": 1, "items": items(id, sku) });
    let publish = |flat: &[Value], nested: &[Value]| {
        stack.produce("flat", &Vec::from_iter(flat.iter().map(Record::of)));
        stack.produce("orders", &Vec::from_iter(nested.iter().map(Record::of)));
    };
    let both_show = |boards: [&str; 3]| {
        for name in ["flat", "nested"] {
            for (time, expected) in days.into_iter().zip(boards) {
                stack.shows(&board_at(name, time, ""), expected);
            }
        }
    };

    // Only files hold the items `stray`: in `flat` as further items of order 1, and in `nested` as order 2.
    publish(&items(1, "live"), &[order(1, "live")]);
    let _tallyd = stack.start("run");
    stack.replay_into("flat", &items(1, "stray")).exits(0);
    stack.replay_into("nested", &[order(2, "stray")]).exits(0);
    both_show(["stray5=1 live5=1", "stray3=1 live3=1", "stray1=1 live1=1"]);

    stack.cli(&format!("replay --rebuild --yes --since {0} --until {0}", day(days[1]))).exits(0);
    both_show(["stray5=1 live5=1", "live3=1", "stray1=1 live1=1"]);
    assert_eq!(
        each(&stack.explain("flat", "1")["lines"], "item"),
        json!(["live1", "live3", "live5", "stray1", "stray5"])
    );
    assert_eq!(each(&stack.explain("nested", "1")["lines"], "item"), json!(["live1", "live3", "live5"]));

    // A repeat adds nothing, and a refund takes out exactly what is counted.
    publish(&[items(1, "live"), items(3, "new")].concat(), &[order(1, "live"), order(3, "new")]);
    both_show(["stray5=1 new5=1 live5=1", "new3=1 live3=1", "stray1=1 new1=1 live1=1"]);
    let refunds = [1, 2].map(|id| json!({ "id": id, "v": 2, "status": "REFUNDED" }));
    publish(&refunds, &refunds);
    both_show(["new5=1", "new3=1", "new1=1"]);
}

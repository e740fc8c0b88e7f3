//! Orders whose lines come as records of their own, under one id.

use crate::harness::events::*;
use crate::harness::*;

fn declaration() -> Value {
    json!({ "item": "/sku", "weight": "/n", "where": { "/status": "PAID" }, "retract": { "/status": "REFUNDED" } })
}

fn paid(version: i64, sku: &str, count: i64) -> Value {
    sale(sku, json!({ "v": version, "n": count, "status": "PAID" }))
}

/// Names no item.
fn status(version: i64, status: &str) -> Value {
    json!({ "v": version, "status": status })
}

#[test]
fn each_item_of_an_id_counts_once_at_its_earliest_time() {
    let a = paid(0, "a", 2);
    let b = paid(0, "b", 1);
    let a_later = with(paid(0, "a", 9), json!({ "occurredAt": *NOW + HOUR }));
    let a_yesterday = with(a.clone(), json!({ "occurredAt": *NOW - DAY }));
    check_cases(
        declaration(),
        &[
            case("two-items", [a.clone(), b.clone()], "a=2 b=1"),
            case("repeated", [a.clone(), b.clone(), a.clone(), b.clone()], "a=2 b=1"),
            case("earliest-first", [a.clone(), a_later.clone()], "a=2"),
            case("earliest-last", [a_later, a.clone()], "a=2"),
            case("one-item-moves", [a.clone(), b.clone(), a_yesterday], "b=1"),
            case("void-is-ignored", [a.clone(), status(0, "VOID")], "a=2"),
            case("refunded", [a.clone(), b.clone(), status(0, "REFUNDED")], ""),
            case("refund-naming-an-item", [a.clone(), b.clone(), with(b.clone(), status(0, "REFUNDED"))], ""),
            case("refund-is-final", [a, status(0, "REFUNDED"), b], ""),
        ],
    );
}

#[test]
fn records_of_an_equal_version_are_its_lines_and_the_later_one_settles_an_item() {
    let a = |version: i64| paid(version, "a", 2);
    let b = |version: i64| paid(version, "b", 1);
    let a_voided = |version: i64| with(a(version), status(version, "VOID"));
    check_cases(
        with(declaration(), json!({ "version": "/v" })),
        &[
            case("two-items", [a(1), b(1)], "a=2 b=1"),
            case("newer-lacks-an-item", [a(1), b(1), b(2)], "b=1"),
            case("older-comes-late", [b(2), a(1)], "b=1"),
            case("later-is-greater", [a(1), b(1), paid(1, "a", 5)], "a=5 b=1"),
            case("later-is-less", [paid(1, "a", 5), a(1)], "a=2"),
            case("later-is-a-repeat", [a(1), paid(1, "a", 5), a(1)], "a=2"),
            case("refund-last", [a(1), b(1), status(1, "REFUNDED")], ""),
            case("refund-first", [status(1, "REFUNDED"), a(1)], ""),
            case("item-voided", [a(1), b(1), a_voided(1)], "b=1"),
            case("item-voided-then-paid", [a_voided(1), a(1)], "a=2"),
            case("newer-voids-one-and-lacks-the-other", [a(1), b(1), a_voided(2)], ""),
            case("all-voided", [a(1), b(1), status(1, "VOID")], ""),
            case("voided-between", [a(1), status(1, "VOID"), b(1)], "b=1"),
            case("older-void-comes-late", [a(2), status(1, "VOID")], "a=2"),
        ],
    );
}

#[test]
fn repeats_at_one_time_are_settled_by_their_contents_and_not_by_arrival() {
    let stack = Stack::ranking_files(json!({ "r": with(declaration(), json!({ "id": "value:1" })) }));
    let top = |counts: [i64; 2]| {
        let report = stack.dry_run("r", &counts.map(|count| paid(0, "a", count))).exits(3).json();
        listing(&report["rankings"][0]["top"])
    };
    let forward = top([2, 5]);
    assert!(forward == "a=2" || forward == "a=5", "{forward}");
    assert_eq!(top([5, 2]), forward);
}

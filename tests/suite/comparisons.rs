//! Conditions that are tables of `not`, `exists` and bounds.

use crate::harness::events::*;
use crate::harness::*;

const UNCHANGED: &str = r#""__debezium_unavailable_value""#;

/// The values are JSON text, so that they reach tallyd as they are written here. An empty text leaves the field out.
#[track_caller]
fn check(stack: &mut Stack, condition: Value, passing: &[&str], failing: &[&str]) {
    stack.settings["rankings"]["r"] = json!({ "item": "/sku", "where": { "/v": condition } });
    stack.configure(json!({}));

    let mut file = String::new();
    let mut expected = Vec::new();
    for (position, value) in passing.iter().chain(failing).enumerate() {
        let field = if value.is_empty() { String::new() } else { format!(r#", "v": {value}"#) };
        file += &format!("{{\"sku\": \"value-{position}\", \"occurredAt\": {}{field}}}\n", *NOW);
        if position < passing.len() {
            expected.insert(0, format!("value-{position}=1"));
        }
    }
    stack.write("values", file);

    let report = stack.cli("replay values --ranking r --dry-run --json").exits(0).json();
    assert_eq!(listing(&report["rankings"][0]["top"]), expected.join(" "), "{condition}");
    assert_eq!(report["ignored"], failing.len(), "{condition}");
}

#[test]
fn numbers_are_compared_exactly() {
    let stack = &mut Stack::ranking_files(json!({}));
    check(stack, json!({ "gt": 100 }), &["100.01", "101", r#""100.5""#, "1e3"], &["100", r#""100.00""#, "99", "-200"]);
    check(stack, json!({ "gte": 100 }), &["100", "100.0", "1e2"], &["99.999"]);
    check(stack, json!({ "lt": 0 }), &["-0.001"], &["0", "-0.0", "1"]);
    check(stack, json!({ "gt": -1.5, "lte": "2.5" }), &["-1.49", "0", "2.50"], &["-1.5", "-2", "2.51"]);

    // A double cannot tell these neighbours apart.
    check(stack, json!({ "gt": 0.1 }), &["0.100000000000000001"], &["0.1", r#""0.10""#]);
    check(stack, json!({ "gte": 0.1 }), &["0.1"], &["0.099999999999999999"]);
    check(stack, json!({ "gt": 1i64 << 53 }), &["9007199254740993"], &["9007199254740992"]);
    check(stack, json!({ "lt": (1i64 << 53) + 1 }), &["9007199254740992"], &["9007199254740993"]);
}

#[test]
fn a_source_with_no_value_passes_only_not_and_exists_false() {
    let stack = &mut Stack::ranking_files(json!({}));
    check(stack, json!({ "lte": 5 }), &["0"], &["", "null"]);
    check(stack, json!({ "exists": true }), &["0", "false", r#""text""#], &["", "null"]);
    check(stack, json!({ "exists": false }), &["", "null", "[]"], &["0", "false", UNCHANGED]);
    check(stack, json!({ "exists": true }), &["[0]", "{}", UNCHANGED], &["[]", "[null]"]);
    check(stack, json!({ "not": "practice" }), &["", "null", r#""race""#], &[r#""practice""#, r#"" PRACTICE""#]);
    check(stack, json!({ "not": [3, 4], "exists": true }), &["5"], &["", "3", r#""4""#]);
    check(stack, json!({ "not": 3, "gt": 1 }), &["2"], &["", "3", "1"]);
}

#[test]
fn one_element_of_an_array_must_meet_all_bounds_and_none_may_match_not() {
    let stack = &mut Stack::ranking_files(json!({}));
    check(stack, json!({ "gt": 10, "lt": 20 }), &["[15]", "[5, 15, 25]", r#""[5, 15]""#], &["[5, 25]", "[]"]);
    check(stack, json!({ "not": ["a", "b"] }), &[r#"["c", "d"]"#, "[]"], &[r#"["c", "B"]"#, r#"["a"]"#]);
}

#[test]
fn a_value_that_is_no_number_rejects_its_record() {
    let stack = Stack::ranking_files(json!({ "r": { "item": "/sku", "where": { "/v": { "gt": 100 } } } }));
    for value in [json!("much"), json!(true), json!({ "int": 200 }), json!(["much"])] {
        stack.rejects("r", sale("a", json!({ "v": value })), &["/v"]);
    }
}

#[test]
fn a_comparison_may_retract_an_id_or_leave_out_a_line() {
    let stack = Stack::ranking_files(json!({ "r": {
        "id": "/id", "lines": "/prices", "item": "/sku", "weight": "line:",
        "where": { "line:": { "gte": 10 } }, "retract": { "/refunded": { "gt": 0 } },
    } }));
    let records = [
        sale("kept", json!({ "id": 1, "prices": [9, 10, 30], "refunded": 0 })),
        sale("refunded", json!({ "id": 2, "prices": [50] })),
        json!({ "id": 2, "refunded": 0.01 }),
    ];
    assert_eq!(stack.top_of("r", &records), "kept=40");
}

#[test]
fn a_value_that_the_record_does_not_show_is_not_taken_for_another_value() {
    let mut stack = Stack::ranking_files(json!({ "r": { "item": "/sku", "where": { "/v": { "not": "spam" } } } }));
    let unchanged = sale("a", json!({ "v": "__debezium_unavailable_value" }));
    let file = stack.write_records(&[unchanged]);
    stack.cli(&format!("replay {file} --ranking r --dry-run")).exits(3).says("REPLICA IDENTITY FULL");

    // A batch that lacks its array has no element whose status could differ from OK.
    stack.settings["rankings"]["r"] =
        json!({ "item": "/sku", "id": "outer:/id", "retract": { "/status": { "not": "OK" } } });
    stack.configure(json!({ "mappings": { "batches": { "each": "/items" } } }));
    let file = stack.write_records(&[json!({ "id": 1 }), json!({ "id": 2, "items": [] })]);
    let report = stack.cli(&format!("replay {file} --ranking r --mapping batches --dry-run --json")).exits(3).json();
    assert_eq!(json!([report["applied"], report["ignored"], report["rejected"]]), json!([0, 1, 1]));
}

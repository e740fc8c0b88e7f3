//! How a declared ranking reads weights, conditions, segments, versions and ids.

use crate::harness::events::*;
use crate::harness::*;

#[test]
fn a_fraction_is_rejected_unless_decimals_is_set() {
    let product = json!({ "item": "/sku", "weight": "/n", "multiplier": "/price" });
    let stack =
        Stack::ranking_files(json!({ "unset": product, "zero": with(product.clone(), json!({ "decimals": 0 })) }));
    let line = |count: Value, price: Value| sale("a", json!({ "n": count, "price": price }));
    stack.rejects("unset", line(json!(0.49), json!(1)), &["decimals"]);
    stack.rejects("unset", line(json!(3), json!("-2.5")), &["decimals"]);
    assert_eq!(stack.top_of("unset", &[line(json!(4), json!(2.5)), line(json!("3.00"), json!(1.0))]), "a=13");
    assert_eq!(stack.top_of("zero", &[line(json!(0.49), json!(1)), line(json!(3), json!(2.5))]), "a=8");
}

fn with_conditions() -> Stack {
    Stack::ranking_files(json!({ "r": {
        "id": "/sku", "item": "/sku",
        "where": { "/kind": "sale", "/status": [" Paid", "PAY\u{c9}"] }, "retract": { "/flags": "Refunded" },
    } }))
}

fn with_status(sku: &str, status: Value) -> Value {
    sale(sku, json!({ "kind": "sale", "status": status }))
}

#[test]
fn conditions_disregard_letter_case_outer_spaces_and_unicode_form() {
    let stack = with_conditions();
    let records = [
        with_status("lower", json!("paid")),
        with_status("spaced", json!("  PAID\t")),
        with_status("wide", json!("\u{ff30}\u{ff21}\u{ff29}\u{ff24}")),
        with_status("decomposed", json!("paye\u{301}")),
        with_status("inner-space", json!("pa id")),
        with_status("no-accent", json!("paye")),
        with_status("refunded", json!("PAID")),
        json!({ "sku": "refunded", "flags": " REFUNDED " }),
    ];
    assert_eq!(stack.top_of("r", &records), "wide=1 spaced=1 lower=1 decomposed=1");
}

#[test]
fn a_condition_on_an_array_holds_if_any_element_matches() {
    let stack = with_conditions();
    let records = [
        with_status("second", json!(["new", "PAID"])),
        with_status("in-text", json!(r#"["new", "paid"]"#)),
        with_status("none", json!(["new", "open"])),
        with_status("empty", json!([])),
        with_status("refunded", json!("paid")),
        json!({ "sku": "refunded", "flags": ["late", "refunded"] }),
    ];
    assert_eq!(stack.top_of("r", &records), "second=1 in-text=1");
}

#[test]
fn comparing_an_object_rejects_a_record_unless_another_condition_fails() {
    let stack = with_conditions();
    let wrapped = json!({ "string": "paid" });
    stack.rejects("r", with_status("a", wrapped.clone()), &["/status", "Avro", "union"]);
    stack.rejects("r", with(with_status("a", json!("paid")), json!({ "flags": wrapped })), &["/flags", "Avro"]);
    stack.ignores("r", sale("a", json!({ "kind": "view", "status": wrapped })));
    stack.ignores("r", sale("a", json!({ "kind": wrapped, "status": "open" })));
}

#[test]
fn an_array_puts_its_line_in_the_segment_of_each_element() {
    let plain = json!({ "item": "/sku", "segments": { "tag": "/tags" } });
    let versioned = with(plain.clone(), json!({ "id": "/sku", "version": "/v" }));
    let stack = Stack::ranking_files(json!({ "plain": plain, "versioned": versioned }));
    let tagged = |sku: &str, version: i64, tags: Value| sale(sku, json!({ "v": version, "tags": tags }));
    let records = [
        tagged("a", 1, json!(["red", "big", "red"])),
        tagged("b", 1, json!(r#"["red", 7]"#)),
        tagged("c", 1, json!([])),
        tagged("d", 1, Value::from_iter(100..200)),
    ];
    stack.replay_into("plain versioned", &records).exits(0);
    stack.rejects("plain", tagged("e", 1, Value::from_iter(100..201)), &["tag", "100"]);

    let _api = stack.start("serve");
    for name in ["plain", "versioned"] {
        stack.shows(&board(name, ""), "d=1 c=1 b=1 a=1");
        for (tag, expected) in [("red", "b=1 a=1"), ("big", "a=1"), ("7", "b=1"), ("199", "d=1")] {
            stack.shows(&board(name, &format!("&segment=tag:{tag}")), expected);
        }
    }

    stack.replay_into("versioned", &[tagged("a", 2, json!(["big", "new"]))]).exits(0);
    for (tag, expected) in [("red", "b=1"), ("big", "a=1"), ("new", "a=1")] {
        stack.shows(&board("versioned", &format!("&segment=tag:{tag}")), expected);
    }
}

#[test]
fn an_unreadable_version_rejects_a_record_whether_or_not_it_would_count() {
    let stack = Stack::ranking_files(json!({ "r": {
        "id": "/sku", "item": "/sku", "version": "/v", "where": { "/status": "PAID" }, "retract": { "/status": "REFUNDED" },
    } }));
    for status in ["PAID", "OPEN", "REFUNDED"] {
        stack.rejects("r", sale("a", json!({ "v": "latest", "status": status })), &["version"]);
    }
    stack.ignores("r", sale("a", json!({ "status": "OPEN" })));
}

#[test]
fn the_same_text_is_the_same_id_item_or_value_in_a_table_and_in_json() {
    let stack = Stack::ranking_files(json!({
        "ids": { "id": "/code", "item": "/sku" },
        "items": { "item": "/code" },
        "values": { "distinct": "/code", "item": "/sku" },
    }));
    let codes = [json!(42), json!(42.0), json!("42"), json!("42.0"), json!("007"), json!("1.50"), json!(7)];
    stack.replay_into("ids items values", &codes.map(|code| sale("a", json!({ "code": code })))).exits(0);
    let rows = ["42", "42.0", "007", "1.50"].map(|code| format!("{code},a,{}\n", *NOW));
    stack.write("table", format!("code,sku,occurredAt\n{}", rows.concat()));
    stack.cli("replay table --ranking ids --ranking items --ranking values --add").exits(0);

    let _api = stack.start("serve");
    stack.shows(&board("items", ""), "42=6 1.50=2 007=2 7=1");
    stack.shows(&board("ids", ""), "a=4");
    stack.shows(&board("values", ""), "a=4");
}

#[test]
fn a_pattern_sees_the_tabs_at_both_ends_of_a_line() {
    let mut stack =
        Stack::ranking_orders(json!({ "r": { "item": "sku", "time": "at", "segments": { "shop": "shop" } } }));
    let pattern = r"^(?<shop>[^\t]*)\t(?<sku>[^\t]*)\t(?<at>\d+)\t(?<note>[^\t]*)$";
    stack.configure(json!({ "mappings": { stack.topic("orders"): { "pattern": pattern } } }));
    let log = [format!("\tleading\t{}\tnote", *NOW), format!("x\ttrailing\t{}\t", *NOW), format!("\tboth\t{}\t", *NOW)];
    stack.write("log", format!("{}\n{}\r\n{}", log[0], log[1], log[2]));
    stack.cli("replay log --ranking r").exits(0);
    stack.send_raw("orders", &log);

    let _tallyd = stack.start("run");
    stack.shows(&board("r", ""), "trailing=2 leading=2 both=2");
    stack.shows(&board("r", "&segment=shop:x"), "trailing=2");
}

//! Which record gives an item its label, and when a label goes.

use crate::harness::events::*;
use crate::harness::*;

/// Waits until these are the labels of today's board, from the top.
#[track_caller]
fn shows_labels(stack: &Stack, ranking: &str, expected: Value) {
    eventually(|| same(&each(&stack.api.try_get(&board(ranking, ""))?["items"], "label"), &expected));
}

#[test]
fn the_label_goes_by_time_then_version_then_place_in_the_log() {
    let plain = json!({ "item": "/sku", "label": "/title" });
    let versioned = with(plain.clone(), json!({ "id": "/sku", "version": "/v" }));
    let stack = Stack::ranking_orders(json!({ "plain": plain, "versioned": versioned }));
    let titled = |sku: &str, version: i64, title: &str| sale(sku, json!({ "v": version, "title": title }));
    let earlier = json!({ "occurredAt": *NOW - DAY });

    // `Z` would win if the bytewise greater label did. It wins only in `plain`, which has no version.
    let old = [titled("d", 1, "Time"), titled("c", 2, "Version"), titled("b", 1, "Z"), titled("a", 1, "Kept")];
    let new = [with(titled("d", 0, "Z"), earlier), titled("c", 1, "Z"), titled("b", 1, "Place"), titled("a", 1, "")];
    stack.write("old", lines(&old));
    stack.write("new", lines(&new));
    for file in ["old", "new", "old"] {
        stack.cli(&format!("replay {file} --ranking plain --ranking versioned --add")).exits(0);
    }
    let _tallyd = stack.start("run");
    shows_labels(&stack, "versioned", json!(["Time", "Version", "Place", "Kept"]));
    shows_labels(&stack, "plain", json!(["Z", "Place", "Kept", "Time"]));

    stack.produce("orders", &["Second", "Kafka"].map(|title| Record::of(&titled("b", 1, title))));
    shows_labels(&stack, "versioned", json!(["Time", "Version", "Kafka", "Kept"]));
    stack.replay_into("versioned", &[titled("b", 1, "Later file"), titled("a", 1, "Again")]).exits(0);
    shows_labels(&stack, "versioned", json!(["Time", "Version", "Kafka", "Again"]));
}

#[test]
fn on_change_data_a_label_follows_its_row_and_a_row_without_one_clears_it() {
    let mut stack = Stack::ranking_orders(json!({
        "r": { "id": "/sku", "item": "/sku", "time": "/occurredAt", "label": "/nickname" },
    }));
    stack.wrap_orders_in("upsert");
    let player = |name: &str, nickname: Value| Record::of(&sale(name, json!({ "nickname": nickname })));
    stack.produce("orders", &["c", "b", "a"].map(|name| player(name, json!("Zed"))));
    let _tallyd = stack.start("run");
    shows_labels(&stack, "r", json!(["Zed", "Zed", "Zed"]));

    let changes =
        [player("c", json!("Ada")), player("b", Value::Null), player("a", Value::Null), player("a", json!("Bo"))];
    stack.produce("orders", &changes);
    shows_labels(&stack, "r", json!(["Ada", null, "Bo"]));

    // An older copy of the row does not bring the label back.
    let copies = ["b", "0"].map(|name| sale(name, json!({ "nickname": "Zed" })));
    stack.replay_into("r", &copies).exits(0);
    shows_labels(&stack, "r", json!(["Ada", null, "Bo", "Zed"]));
}

#[test]
fn debezium_s_placeholder_leaves_a_label_as_it_is_even_if_a_blank_spells_no_value() {
    let mut stack = Stack::ranking_orders(json!({
        "r": { "id": "/sku", "item": "/sku", "time": "/occurredAt", "label": "/nickname" },
    }));
    let topic = stack.topic("orders");
    stack.configure(json!({ "mappings": { topic: { "envelope": "upsert", "absent": ["", "none"] } } }));
    let player = |name: &str, nickname: &str| Record::of(&sale(name, json!({ "nickname": nickname })));
    stack.produce("orders", &[player("a", "Ada"), player("b", "Bo")]);
    stack.produce("orders", &[player("a", "__debezium_unavailable_value"), player("b", "none")]);
    let _tallyd = stack.start("run");
    stack.catches_up();
    shows_labels(&stack, "r", json!([null, "Ada"]));
}

#[test]
fn a_label_of_another_source_or_of_a_removed_one_is_never_served() {
    let mut stack = Stack::ranking_files(json!({ "r": { "item": "/sku", "label": "/email" } }));
    let player = |name: &str| sale(name, json!({ "email": format!("{name}@mail.example"), "nickname": "Nick" }));
    stack.replay_into("r", &[player("a"), player("b")]).exits(0);
    let api = stack.start("serve");
    shows_labels(&stack, "r", json!(["b@mail.example", "a@mail.example"]));
    drop(api);

    let labels = |stack: &Stack| each(&stack.shows(&board("r", ""), "b=1 a=1")["items"], "label");
    stack.configure(json!({ "rankings": { "r": { "label": "/nickname" } } }));
    let api = stack.start("serve");
    assert_eq!(labels(&stack), json!([null, null]));

    // A label of the new source counts although its record is older.
    stack.replay_into("r", &[with(player("a"), json!({ "occurredAt": *NOW - DAY }))]).exits(0);
    shows_labels(&stack, "r", json!([null, "Nick"]));
    drop(api);

    stack.settings["rankings"]["r"].as_object_mut().unwrap().remove("label");
    stack.configure(json!({}));
    let _api = stack.start("serve");
    assert_eq!(labels(&stack), json!([null, null]));
    assert_eq!(stack.api.get(&format!("rankings/r/items/a?at={}", day(*NOW)))["standing"]["label"], Value::Null);
}

//! `tallyd erase --item`

use crate::harness::events::*;
use crate::harness::*;

/// The erased item's id and label both start with `gone-`.
fn renamed(record: &Value) -> Value {
    serde_json::from_str(&record.to_string().replace("\"s1\"", "\"gone-id\"").replace("\"s1 #", "\"gone-label #"))
        .unwrap()
}

fn nothing_is_left_and_nothing_brings_it_back(settings: Value, rankings: Value) {
    let mut stack = Stack::ranking_orders(rankings);
    stack.configure(settings);
    let mut records = Vec::from_iter(without_shared_times(orders(41, 400, *NOW)).iter().map(renamed));
    // Whatever else an order's revisions name, an erasure leaves the winning revision in force.
    let lines_with_item =
        each(&json!(Vec::from_iter(records.iter().filter(|record| record["sku"] == "gone-id"))), "line");
    records
        .retain(|record| record["sku"] == "gone-id" || !lines_with_item.as_array().unwrap().contains(&record["line"]));
    let others = Vec::from_iter(records.iter().filter(|record| record["sku"] != "gone-id").cloned());

    let values = Vec::from_iter(records.iter().map(Record::of));
    stack.produce("orders", &values);
    let _tallyd = stack.start("run");
    stack.rankings_settle(&records);
    assert!(stack.find_stored("gone-id").is_some() && stack.find_stored("gone-label").is_some());

    stack.cli("erase --item gone-id").exits(0).says(&stack.topic("orders"));
    assert_eq!(stack.find_stored("gone-"), None);
    let is_gone = || {
        stack.catches_up_despite(&["conflict"]);
        stack.rankings_settle(&others);
        assert_eq!(stack.find_stored("gone-"), None);
    };
    is_gone();

    let own_records = Vec::from_iter(records.iter().filter(|record| record["sku"] == "gone-id").cloned());
    stack.produce("orders", &Vec::from_iter(own_records.iter().map(Record::of)));
    is_gone();
    stack.cli("replay --rebuild --yes --json").rejects_nothing();
    is_gone();
    stack.redis.run(&["FLUSHALL"]);
    stack.replay_into(&stack.ranking_names(), &own_records).rejects_nothing();
    is_gone();
}

#[test]
fn in_every_mode() {
    nothing_is_left_and_nothing_brings_it_back(json!({}), every_mode(&["day", "all", "3d"]));
}

#[test]
fn in_other_scores() {
    nothing_is_left_and_nothing_brings_it_back(json!({}), some_scores(&["week", "24h"]));
}

#[test]
fn an_order_keeps_its_other_lines_and_can_still_be_refunded() {
    let stack = Stack::ranking_orders(json!({ "sold": {
        "id": "/id", "lines": "/items", "item": "line:/sku", "retract": { "/status": "refunded" },
    } }));
    let order = |id: u32| json!({ "id": id, "occurredAt": *NOW, "items": [{ "sku": "gone-id" }, { "sku": "mug" }] });
    stack.send_orders(&[order(1), order(2)]);
    let _tallyd = stack.start("run");
    stack.shows(&board("sold", ""), "mug=2 gone-id=2");

    stack.cli("erase --item gone-id").exits(0);
    stack.send_orders(&[order(1), order(3), json!({ "id": 2, "status": "refunded" }), order(4)]);
    stack.catches_up();
    stack.shows(&board("sold", ""), "mug=3");
    assert_eq!(stack.find_stored("gone-"), None);
}

fn a_shared_catalog_keeps_the_entry_until_every_ranking_has_lost_the_item(settings: Value) {
    let ranking = json!({ "item": "/sku", "catalog": "products" });
    let mut stack = Stack::ranking_orders(json!({ "one": ranking, "two": ranking }));
    stack.configure(settings);
    stack.declare_products(json!({ "id": "/sku", "label": "/title" }));
    let entries = [json!({ "sku": "gone-id", "title": "gone-label" }), json!({ "sku": "mug", "title": "Mug" })];
    stack.produce("products", &entries.each_ref().map(Record::of));
    stack.send_orders(&sales("gone-id gone-id mug"));
    let _tallyd = stack.start("run");
    stack.shows(&board("one", "&q=gone-label"), "gone-id=2");

    let report = stack.cli("erase --item gone-id --ranking one --json").exits(0).json();
    assert_eq!(json!([report["erasedFrom"], report["keptIn"]]), json!([["rankings.one"], ["catalogs.products"]]));
    stack.shows(&board("one", ""), "mug=1");
    stack.shows(&board("one", "&q=gone-label"), "");
    stack.shows(&board("two", "&q=gone-label"), "gone-id=2");

    stack.cli("erase --item gone-id --ranking two").exits(0);
    stack.produce("products", &entries.each_ref().map(Record::of));
    stack.catches_up();
    stack.cli("replay --rebuild --yes").exits(0);
    stack.replay_products(&entries).exits(0);
    assert_eq!(stack.shows(&board("two", ""), "mug=1")["items"][0]["label"], "Mug");
    eventually(|| same(stack.find_stored("gone-"), None));
}

#[test]
fn a_catalog_on_sqlite() {
    a_shared_catalog_keeps_the_entry_until_every_ranking_has_lost_the_item(json!({}));
}

#[test]
fn a_catalog_on_postgres() {
    let settings = json!({ "database": { "url": postgres_database() } });
    a_shared_catalog_keeps_the_entry_until_every_ranking_has_lost_the_item(settings);
}

#[test]
fn an_accommodation_stays_erased_in_a_replay_without_kafka() {
    let stack = Stack::offline(json!({}));
    let places = ["gone-id", "kept"].map(|id| accommodation(id, "ACTIVE"));
    stack.replay(&[&places[..], &[reservation(1, "gone-id", *NOW), reservation(2, "kept", *NOW)]].concat());
    stack.cli("erase --item gone-id --ranking nothing").exits(2).says("reservations");
    stack.cli("erase --item gone-id").exits(0);

    stack.broker.take_built_in_down();
    stack.replay(&[&places[..], &[reservation(3, "gone-id", *NOW), cancellation(1)]].concat());
    assert_eq!(stack.find_stored("gone-"), None);
    stack.cli("erase --item kept").exits(1).says("nothing was erased");
    let _api = stack.start("serve");
    assert_eq!(each(&stack.api.get(&popular(""))["items"], "accommodationId"), json!(["kept"]));
}

#[test]
#[ignore = "needs scripts/test --full"]
fn the_topic_is_created_to_last_and_holds_no_id() {
    let stack = Stack::without_topics(Broker::apache(), json!({}));
    stack.cli("erase --item gone-id").exits(0);
    let topic = stack.topic("erasures");
    contains(&kafka_tool("topics", &stack.broker, &["--describe", "--topic", &topic]), "cleanup.policy=compact")
        .unwrap();

    let records = stack.broker.read_all(&topic);
    assert_eq!(records.len(), 1);
    assert!(!String::from_utf8_lossy(rdkafka::Message::payload(&records[0]).unwrap()).contains("gone-"));
}

#[test]
#[ignore = "needs scripts/test --full"]
fn check_fails_on_an_erasure_topic_that_forgets() {
    let mut stack = Stack::on(Broker::apache(), json!({}));
    stack.broker.create_topics(&[stack.topic("brief")], &[]);
    stack.configure(json!({ "kafka": { "erasure_topic": stack.topic("brief") } }));
    stack.cli("check").exits(1).says("it forgets erasures");
}

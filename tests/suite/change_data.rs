//! Declared rankings over a table's changes: Debezium's envelope, and plain rows by key.

use crate::harness::events::*;
use crate::harness::*;

fn declaration() -> Value {
    json!({
        "id": "/id", "item": "/sku", "time": "/occurredAt", "weight": "/n",
        "where": { "/status": "PAID" }, "retract": { "/status": "REFUNDED" },
    })
}

fn stack_under(envelope: &str, rankings: Value) -> Stack {
    let mut stack = Stack::ranking_orders(rankings);
    stack.wrap_orders_in(envelope);
    stack
}

fn row(id: u32, sku: &str, count: i64) -> Value {
    sale(sku, json!({ "id": id, "n": count, "status": "PAID" }))
}

fn key(id: u32) -> Value {
    json!({ "id": id })
}

/// As Connect's JSON converter writes a value.
fn with_schema(payload: Value) -> Value {
    json!({ "schema": { "type": "struct", "fields": [] }, "payload": payload })
}

#[test]
fn under_debezium_the_last_record_of_an_id_is_its_state_whatever_its_version() {
    let versioned = with(declaration(), json!({ "version": "outer:/source/lsn" }));
    let stack = stack_under("debezium", json!({ "plain": declaration(), "versioned": versioned }));
    let change = |op: &str, lsn: Value, row: Value| {
        Record::of(&json!({ "op": op, "source": { "lsn": lsn }, "after": row })).key(json!({ "id": row["id"] }))
    };
    let insert = |id: u32, sku: &str| change("c", json!(50), row(id, sku, 1));
    let delete = |id: u32, before: Value| {
        Record::of(&json!({ "op": "d", "source": { "lsn": 0 }, "before": before })).key(key(id))
    };
    let first = [
        change("r", Value::Null, row(1, "snapshot", 1)),
        insert(2, "before-tie"),
        insert(3, "before-lower"),
        insert(4, "deleted"),
        insert(5, "deleted-by-key"),
        insert(6, "tombstone"),
        insert(7, "before-delete"),
        insert(8, "unpaid"),
        insert(9, "before-refund"),
        insert(10, "moved"),
    ];
    let then = [
        change("u", json!(50), row(2, "tie", 2)),
        change("u", json!(7), row(3, "lower", 3)),
        delete(4, key(4)),
        delete(5, Value::Null),
        Record::tombstone().key(key(6)),
        delete(7, key(7)),
        Record::tombstone().key(key(7)),
        change("c", json!(1), row(7, "reinserted", 4)),
        change("u", json!(50), with(row(8, "other-item", 1), json!({ "status": "OPEN" }))),
        change("u", json!(60), with(row(9, "before-refund", 1), json!({ "status": "REFUNDED" }))),
        change("r", json!("unreadable"), row(9, "paid-again", 5)),
        change("u", json!(50), with(row(10, "moved", 1), json!({ "occurredAt": *NOW - DAY }))),
    ];
    stack.produce("orders", &first);
    let _tallyd = stack.start("run");
    stack.api.until(&board("plain", ""), "/total", first.len());
    stack.produce("orders", &then);

    let check = || {
        for name in ["plain", "versioned"] {
            stack.shows(&board(name, ""), "paid-again=5 reinserted=4 lower=3 tie=2 snapshot=1");
            stack.shows(&board_at(name, *NOW - DAY, ""), "moved=1");
        }
    };
    check();

    // A rebuild meets all the records in one batch.
    stack.cli("replay --rebuild").exits(0);
    assert_eq!(each(&stack.catches_up()["projections"], "rejected"), json!([0, 0]));
    check();
}

#[test]
fn under_upsert_a_row_replaces_its_id_and_a_tombstone_or_a_deleted_flag_takes_it_out() {
    let nested = with(declaration(), json!({ "lines": "/items", "item": "line:" }));
    let stack = stack_under("upsert", json!({ "flat": declaration(), "nested": nested }));
    let order = |id: u32, sku: &str, count: i64| with(row(id, sku, count), json!({ "items": [sku, "box"] }));
    let upsert = |id: u32, sku: &str, count: i64| Record::of(&order(id, sku, count)).key(key(id));
    stack.produce(
        "orders",
        &[
            upsert(1, "replaced", 9),
            upsert(1, "updated", 1),
            upsert(2, "tombstone", 9),
            Record::tombstone().key(key(2)),
            upsert(3, "flagged", 9),
            Record::of(&with(order(3, "flagged", 9), json!({ "__deleted": "true" }))).key(key(3)),
            Record::tombstone().key(key(4)),
            Record::of(&with(order(4, "back", 2), json!({ "__deleted": "false" }))).key(key(4)),
            Record::of(&with_schema(order(5, "wrapped", 3))).key(with_schema(key(5))),
            upsert(6, "wrapped-tombstone", 9),
            Record::tombstone().key(with_schema(key(6))),
            Record::of(&order(7, "bare-key", 9)).raw_key(b"7"),
            Record::tombstone().raw_key(b"7"),
        ],
    );
    let _tallyd = stack.start("run");
    assert_eq!(each(&stack.catches_up()["projections"], "rejected"), json!([0, 0]));
    stack.shows(&board("flat", ""), "wrapped=3 back=2 updated=1");
    stack.shows(&board("nested", ""), "box=6 wrapped=3 back=2 updated=1");
}

#[test]
fn the_id_must_be_the_key_of_the_row() {
    let composite = with(declaration(), json!({ "id": "join:{/shop}-{/id}" }));
    let mut stack = stack_under("upsert", json!({ "r": declaration() }));
    let shops = stack.topic("shops");
    stack.broker.create_topics(std::slice::from_ref(&shops), &[]);
    stack.configure(json!({
        "rankings": { "composite": with(composite, json!({ "topics": [shops] })) },
        "mappings": { &shops: { "envelope": "upsert" } },
    }));

    let binary = [0xff, 0xfe, 0x01];
    stack.produce(
        "orders",
        &[
            Record::of(&row(1, "wider-key", 1)).key(json!({ "id": 1, "shop": "x" })),
            Record::of(&row(2, "other-key", 1)).raw_key(b"3"),
            Record::tombstone().raw_key(&binary),
            Record::of(&row(4, "no-key", 3)),
            Record::of(&row(5, "binary-key", 2)).raw_key(&binary),
            Record::of(&row(6, "bare-key", 1)).raw_key(b"6"),
            Record::tombstone(),
        ],
    );
    let shop_key = |shop: &str| json!({ "id": 1, "shop": shop });
    let in_shop = |shop: &str| Record::of(&with(row(1, shop, 1), json!({ "shop": shop }))).key(shop_key(shop));
    stack.produce("shops", &[in_shop("kept"), in_shop("gone"), Record::tombstone().key(shop_key("gone"))]);

    let _tallyd = stack.start("run");
    stack.catches_up();
    assert_eq!(stack.projection_status("rankings.composite")["rejected"], 0);
    stack.shows(&board("r", ""), "no-key=3 binary-key=2 bare-key=1");
    stack.shows(&board("composite", ""), "kept=1");
    let causes = stack.dead_letters_of("r");
    assert_eq!(Vec::from_iter(causes.keys().copied()), [0, 1, 2]);
    for offset in [0, 1] {
        assert!(causes[&offset].starts_with("id") && causes[&offset].contains("key"), "{causes:?}");
    }
}

#[test]
fn a_mongodb_delete_has_its_id_in_the_key_and_a_truncation_is_a_dead_letter() {
    let stack = stack_under("debezium", json!({ "r": with(declaration(), json!({ "id": ["/_id", "key:/id"] })) }));
    let object_id = |n: u32| json!({ "$oid": format!("{n:024x}") });
    let keyed = |n: u32, change: Value| Record::of(&change).key(json!({ "id": object_id(n).to_string() }));
    let insert = |n: u32, sku: &str| {
        let document = sale(sku, json!({ "_id": object_id(n), "n": 1, "status": "PAID" }));
        keyed(n, json!({ "op": "c", "after": document.to_string() }))
    };
    stack.produce(
        "orders",
        &[
            insert(0xa1, "kept"),
            insert(0xa2, "deleted"),
            keyed(0xa2, json!({ "op": "d", "before": null, "after": null })),
            Record::of(&json!({ "op": "t" })),
            Record::of(&json!({ "op": "m", "message": { "prefix": "audit" } })),
        ],
    );
    let _tallyd = stack.start("run");
    assert_eq!(stack.catches_up()["projections"][0]["rejected"], 1);
    stack.shows(&board("r", ""), "kept=1");
    contains(&stack.dead_letters_of("r")[&3], "still counted").unwrap();
}

#[test]
fn under_another_envelope_a_tombstone_whose_key_names_the_id_is_rejected() {
    let stack = Stack::ranking_orders(json!({ "plain": { "item": "/sku" }, "r": declaration() }));
    stack.produce(
        "orders",
        &[
            Record::of(&row(1, "kept", 1)).key(key(1)),
            Record::tombstone().key(key(1)),
            Record::tombstone().key(json!({ "customer": 1 })),
            Record::tombstone().raw_key(b"1"),
            Record::tombstone(),
        ],
    );
    let _tallyd = stack.start("run");
    assert_eq!(each(&stack.catches_up()["projections"], "rejected"), json!([0, 1]));
    stack.shows(&board("r", ""), "kept=1");
    contains(&stack.dead_letters_of("r")[&1], "upsert").unwrap();
}

#[test]
fn a_ranking_of_change_data_needs_an_id_and_a_time() {
    let mut stack = Stack::ranking_files(json!({}));
    for envelope in ["debezium", "upsert"] {
        let row = row(1, "a", 1);
        let record = if envelope == "debezium" { json!({ "op": "c", "after": row }) } else { row };
        let mut try_out = |fields: Value| {
            stack.settings["rankings"] = json!({ "r": with(json!({ "topics": ["rows"], "item": "/sku" }), fields) });
            stack.configure(json!({ "mappings": { "rows": { "envelope": envelope } } }));
            stack.dry_run("r", std::slice::from_ref(&record))
        };
        try_out(json!({ "time": "/occurredAt" })).exits(2).says("rankings.r.id");
        try_out(json!({ "id": "/id" })).exits(2).says("rankings.r.time");
        try_out(json!({ "id": "/id", "periods": ["all", "day"] })).exits(2).says("rankings.r.time");
        try_out(json!({ "id": "/id", "periods": ["all"] })).exits(0);
        try_out(json!({ "distinct": "/id", "time": "/occurredAt" })).exits(0);
    }
}

#[test]
fn a_version_has_no_effect_on_change_data_but_removing_it_takes_a_rebuild() {
    let mut stack = stack_under("upsert", json!({ "r": with(declaration(), json!({ "version": "/n" })) }));
    stack.replay_into("r", &[row(1, "first", 9), row(1, "last", 2)]).exits(0);
    assert_eq!(stack.cli("explain r 1 --json").exits(0).json()["item"], "last");

    stack.settings["rankings"]["r"].as_object_mut().unwrap().remove("version");
    stack.configure(json!({}));
    stack.replay_into("r", &[row(2, "more", 1)]).exits(1).says("--rebuild");
}

#[test]
fn built_in_events_are_read_under_upsert_as_under_connect() {
    let stack = Stack::offline(json!({ "mappings": { "rows": { "envelope": "upsert" } } }));
    stack.write("f", lines(&[with_schema(reservation(1, "first", *NOW - HOUR)), reservation(1, "second", *NOW)]));
    assert_eq!(stack.cli("replay f --mapping rows --json").exits(0).json()["applied"], 2);
    stack.cli("explain reservations 1").exits(0).says("counted for first");
}

#[test]
fn a_list_of_sources_is_no_composite_key() {
    let listed = with(declaration(), json!({ "id": ["/id", "/line"] }));
    let stack = stack_under("upsert", json!({ "listed": listed }));
    let line = with(row(1, "mug", 1), json!({ "line": 2 }));
    stack.produce("orders", &[Record::of(&line).key(json!({ "id": 1, "line": 2 }))]);

    let _tallyd = stack.start("run");
    stack.catches_up();
    contains(&stack.dead_letters_of("listed")[&0], "join:").unwrap();
}

#[test]
fn a_file_read_as_change_data_needs_an_id_too() {
    let mut stack = Stack::ranking_files(json!({ "r": { "item": "/sku", "time": "/occurredAt" } }));
    stack.configure(json!({ "mappings": { "dump": { "envelope": "debezium" } } }));
    stack.write("dump", lines(&[json!({ "op": "u", "after": row(1, "mug", 1) })]));
    stack.cli("replay dump --ranking r --mapping dump").exits(2).says("rankings.r.id");
}

//! `explain` shows all of an id's lines, and which record decided.

use crate::harness::events::*;
use crate::harness::*;

/// With every key that `decidedBy` has.
fn decided_by(fields: Value) -> Value {
    let unknown = json!({
        "version": null, "time": null, "topic": null, "partition": null, "offset": null, "file": null, "record": null,
    });
    with(unknown, fields)
}

#[test]
fn without_a_version_each_line_is_decided_by_its_earliest_time() {
    let stack = Stack::ranking_files(json!({ "r": {
        "id": "/id", "item": "/sku", "weight": "/n", "decimals": 1, "segments": { "country": "/country" },
        "retract": { "/status": "REFUNDED" },
    } }));
    let records = [
        sale("rug", json!({ "id": 1, "n": 3 })),
        sale("mug", json!({ "id": 1, "n": 2.5, "country": "FR" })),
        sale("mug", json!({ "id": 1, "n": 2.5, "country": "FR", "occurredAt": *NOW - DAY })),
        json!({ "id": 2, "status": "REFUNDED" }),
    ];
    stack.replay_into("r", &records).exits(0);
    let _api = stack.start("serve");

    let answer = stack.explain("r", "1");
    let lines = &answer["lines"];
    assert_eq!(
        json!([answer["state"], answer["item"], answer["date"], answer["weight"]]),
        json!(["counted", "mug", day(*NOW - DAY), 2.5])
    );
    assert_eq!(each(lines, "item"), json!(["mug", "rug"]));
    assert_eq!(each(lines, "date"), json!([day(*NOW - DAY), day(*NOW)]));
    assert_eq!(each(lines, "segments"), json!([["country:FR"], []]));
    assert_eq!(lines[1]["weight"].as_f64(), Some(3.0));
    for (at, time) in [(0, *NOW - DAY), (1, *NOW)] {
        let decision = &lines[at]["decidedBy"];
        assert_eq!(decision, &decided_by(json!({ "rule": "earliest", "time": decision["time"] })));
        assert_eq!(chrono::DateTime::parse_from_rfc3339(decision["time"].as_str().unwrap()).unwrap().timestamp(), time);
    }
    assert_eq!(stack.cli("explain r 1 --json").exits(0).json(), answer);
    stack.cli("explain r 1").exits(0).says("mug").says("rug").says("country:FR");

    let summary = |id: &str| {
        let answer = stack.explain("r", id);
        json!([answer["state"], answer["lines"], answer["decidedBy"]["rule"]])
    };
    assert_eq!(summary("2"), json!(["retracted", [], "retraction"]));
    assert_eq!(summary("3"), json!(["unknown", [], null]));
}

#[test]
fn with_a_version_or_change_data_the_deciding_record_has_its_place() {
    let flat = json!({ "id": "/id", "item": "/sku", "time": "/occurredAt", "retract": { "/status": "REFUNDED" } });
    let mut stack = Stack::ranking_orders(json!({ "versioned": with(flat.clone(), json!({ "version": "/v" })) }));
    let orders = stack.topic("orders");
    let rows = stack.topic("rows");
    stack.broker.create_topics(std::slice::from_ref(&rows), &[]);
    stack.configure(json!({
        "rankings": { "rows": with(flat, json!({ "topics": [rows] })) },
        "mappings": { &rows: { "envelope": "upsert" } },
    }));

    let order = |id: &str, version: Value, sku: &str| sale(sku, json!({ "id": id, "v": version }));
    let records = [
        order("live", json!(7), "mug"),
        order("live", json!(7), "rug"),
        order("live", json!(6), "old"),
        json!({ "id": "refunded", "v": 3, "status": "REFUNDED" }),
    ];
    for topic in ["orders", "rows"] {
        stack.produce(topic, &Vec::from_iter(records.iter().map(|record| Record::of(record).partition(2))));
    }
    let export =
        lines(&["2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"].map(|time| order("filed", json!(time), "mug")));
    for name in ["export.jsonl", "renamed.jsonl"] {
        stack.write(name, &export);
        for ranking in ["versioned", "rows"] {
            stack.cli(&format!("replay {name} --ranking {ranking}")).exits(0);
        }
    }
    let _tallyd = stack.start("run");
    stack.shows(&board("versioned", ""), "mug=2 rug=1");
    stack.shows(&board("rows", ""), "old=1 mug=1");

    let place = |decision: &Value| json!([decision["topic"], decision["partition"], decision["offset"]]);
    let live = stack.explain("versioned", "live");
    assert_eq!(each(&live["lines"], "item"), json!(["mug", "rug"]));
    assert_eq!(place(&live["lines"][0]["decidedBy"]), json!([orders, 2, 0]));
    assert_eq!(place(&live["lines"][1]["decidedBy"]), json!([orders, 2, 1]));
    assert_eq!(live["decidedBy"]["version"].as_f64(), Some(7.0));
    stack.cli("explain versioned live").exits(0).says(&orders);

    let refunded = stack.api.until("admin/rankings/versioned/ids/refunded", "/decidedBy/rule", "retraction");
    assert_eq!(refunded["decidedBy"]["version"].as_f64(), Some(3.0));

    let filed = stack.explain("versioned", "filed")["decidedBy"].take();
    assert_eq!(filed["version"].as_f64(), Some(1_767_312_000.0));
    assert_eq!(
        filed,
        decided_by(json!({ "rule": "version", "version": filed["version"], "file": "export.jsonl", "record": 2 }))
    );

    let from_kafka = decided_by(json!({ "rule": "log", "topic": rows, "partition": 2, "offset": 2 }));
    assert_eq!(stack.explain("rows", "live")["decidedBy"], from_kafka);
    let from_file = decided_by(json!({ "rule": "log", "file": "export.jsonl", "record": 2 }));
    assert_eq!(stack.explain("rows", "filed")["decidedBy"], from_file);
}

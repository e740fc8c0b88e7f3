//! A dead letter that is mended and sent again counts once, and only where it was rejected.

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::FutureRecord;

use crate::harness::events::*;
use crate::harness::*;

/// `sold` needs a quantity, and `ordered` does not.
fn shop() -> Stack {
    Stack::ranking_orders(json!({
        "sold": { "item": "/sku", "weight": "/qty", "periods": ["day"] },
        "ordered": { "item": "/sku", "periods": ["day"] },
    }))
}

#[track_caller]
fn export(stack: &Stack, letters: u32) -> String {
    stack.api.until("admin/dead-letters", "/open", letters);
    stack.cli("dead-letters --export").exits(0).out
}

fn send(stack: &Stack, text: &str) -> Output {
    stack.write("mended", text);
    stack.cli("send mended")
}

#[track_caller]
fn counts(stack: &Stack, sold: &str, ordered: &str) {
    stack.catches_up();
    pause(700);
    stack.shows(&board("sold", ""), sold);
    stack.shows(&board("ordered", ""), ordered);
}

#[test]
fn the_first_valid_mend_counts_once_where_the_record_was_rejected() {
    let stack = shop();
    let nameless = json!({ "skuu": "cap", "qty": "some", "occurredAt": *NOW });
    stack.send_orders(&[sale("mug", json!({ "qty": "couple" })), nameless]);
    let _tallyd = stack.start("run");
    let exported = export(&stack, 3);
    assert_eq!(exported.lines().count(), 2);

    // The cap is now good for `ordered` alone.
    let in_part = exported.replace("couple", "2").replace("skuu", "sku");
    send(&stack, &in_part).exits(3).says("rankings.sold: weight");
    counts(&stack, "mug=2", "mug=1 cap=1");
    stack.api.until("admin/dead-letters", "/open", 1);

    let whole = exported.replace("couple", "9").replace("skuu", "sku").replace("some", "4");
    for _ in 0..2 {
        send(&stack, &whole).exits(0);
    }
    counts(&stack, "cap=4 mug=2", "mug=1 cap=1");
    stack.api.until("admin/dead-letters", "/open", 0);

    stack.cli("replay --rebuild").exits(0);
    send(&stack, &whole).exits(0);
    counts(&stack, "cap=4 mug=2", "mug=1 cap=1");
    stack.redis.run(&["FLUSHALL"]);
    counts(&stack, "cap=4 mug=2", "mug=1 cap=1");
}

#[test]
fn a_mend_has_the_original_s_partition_key_headers_and_timestamp() {
    let stack = Stack::ranking_orders(
        json!({ "r": { "item": "join:{key:}-{header:shop}", "weight": "/qty", "periods": ["day"] } }),
    );
    let topic = stack.topic("orders");
    let headers = OwnedHeaders::new().insert(Header { key: "shop", value: Some("a") });
    let headers = headers.insert(Header { key: "trace", value: Some(&[0xff, 0][..]) });
    let record = FutureRecord::to(&topic).partition(3).key(&b"mug"[..]).headers(headers).payload(&b"{\"qty\": }"[..]);
    Stack::deliver(&stack.broker.producer(&[]), [record.timestamp((*NOW - 3 * DAY) * 1000)]);
    let _tallyd = stack.start("run");
    let mut line: Value = serde_json::from_str(&export(&stack, 1)).unwrap();
    assert_eq!(json!([line["value"], line["key"], line["projections"]]), json!(["{\"qty\": }", "mug", ["rankings.r"]]));

    line["value"] = json!({ "qty": 2 });
    send(&stack, &format!("{line:#}")).exits(0);
    stack.shows(&board_at("r", *NOW - 3 * DAY, ""), "mug-a=2");
    let mend = stack.broker.read_all(&topic).pop().unwrap();
    assert_eq!((mend.partition(), mend.offset(), mend.headers().unwrap().get(1).value), (3, 1, Some(&[0xff, 0][..])));
}

#[test]
fn a_mend_counts_in_place_of_an_original_that_new_settings_accept() {
    let mut stack = shop();
    stack.send_raw(
        "orders",
        &[sale("mug", json!({ "qty": 1.5 })), sale("pen", json!({ "qty": 2.5 }))].map(|it| it.to_string()),
    );
    let tallyd = stack.start("run");
    let exported = export(&stack, 2).replace(":1.5,", ":7,").replace(":2.5,", ":8,");
    send(&stack, exported.lines().find(|line| line.contains("mug")).unwrap()).exits(0);
    counts(&stack, "mug=7", "pen=1 mug=1");
    drop(tallyd);

    stack.declare(json!({ "sold": { "decimals": 1 } }));
    stack.cli("replay --rebuild").exits(0);
    let _tallyd = stack.start("run");
    // The rebuild has counted the pen, so the old export comes too late for it.
    send(&stack, &exported).exits(0);
    counts(&stack, "mug=7 pen=2.5", "pen=1 mug=1");
    stack.cli("replay --rebuild").exits(0);
    counts(&stack, "pen=8 mug=7", "pen=1 mug=1");

    // A lost store knows of no mend when it reads the originals, and then passes the mends over.
    stack.redis.run(&["FLUSHALL"]);
    counts(&stack, "pen=2.5 mug=1.5", "pen=1 mug=1");
    stack.cli("replay --rebuild").exits(0);
    counts(&stack, "pen=8 mug=7", "pen=1 mug=1");
}

#[test]
fn a_mend_that_no_worker_has_read_counts_in_a_rebuild() {
    let mut stack = shop();
    stack.send_orders(&[sale("mug", json!({ "qty": 1.5 }))]);
    let tallyd = stack.start("run");
    let exported = export(&stack, 1);
    drop(tallyd);
    send(&stack, &exported.replace(":1.5,", ":7,")).exits(0);
    stack.declare(json!({ "sold": { "decimals": 1 } }));
    stack.cli("replay --rebuild").exits(0);
    let _tallyd = stack.start("run");
    counts(&stack, "mug=7", "mug=1");
}

#[test]
fn a_rebuild_makes_no_letter_of_the_repeat_of_a_mended_request() {
    let mut stack = shop();
    stack.configure(json!({ "http": { "ingest_token": "ingest" } }));
    let _tallyd = stack.start("run");
    let headers = [("Authorization", "Bearer ingest"), ("Idempotency-Key", "once")];
    let body = lines(&[sale("mug", json!({ "qty": "couple" })), sale("pen", json!({ "qty": "some" }))]);
    for _ in 0..2 {
        stack.api.request("POST", &format!("/api/v1/events?topic={}", stack.topic("orders")), &headers, &body).unwrap();
    }
    send(&stack, &export(&stack, 2).replace("couple", "2")).exits(3);
    counts(&stack, "mug=2", "pen=1 mug=1");
    stack.cli("replay --rebuild").exits(3);
    assert_eq!(stack.cli("dead-letters --export").exits(0).out.lines().count(), 1);
}

#[test]
fn a_record_of_bare_avro_is_mended_as_json() {
    let mut stack = Stack::new(json!({ "ranking": { "list_unknown": true } }));
    stack.write("reservation.avsc", reservation_schema().to_string());
    let mapping = json!({ "format": "avro", "schema_file": "reservation.avsc" });
    stack.configure(json!({ "mappings": { stack.topic("reservations"): mapping } }));
    let misspelt = with(reservation(1, 42, *NOW), json!({ "type": "reservation.craeted" }));
    stack.send_raw("reservations", &[avro_reservation(&misspelt)]);
    let _tallyd = stack.start("run");
    send(&stack, &export(&stack, 1).replace("craeted", "created")).exits(0);
    stack.api.until(&popular(""), "/items/0/accommodationId", "42");
}

#[test]
#[ignore = "needs scripts/test --full"]
fn a_compacted_topic_takes_no_mend_and_letters_must_outlast_their_records() {
    let mut stack = Stack::without_topics(Broker::apache(), json!({ "features": [] }));
    let topic = stack.topic("orders");
    stack.broker.create_topics(std::slice::from_ref(&topic), &[("cleanup.policy", "compact"), ("retention.ms", "-1")]);
    stack.broker.create_topics(&[stack.topic("dead")], &[("retention.ms", "86400000")]);
    stack.declare(json!({ "r": { "item": "/sku", "weight": "/qty" } }));
    let value = sale("mug", json!({ "qty": "couple" })).to_string();
    Stack::deliver(&stack.broker.producer(&[]), [FutureRecord::to(&topic).key(&b"1"[..]).payload(value.as_bytes())]);
    let _tallyd = stack.start("run");
    send(&stack, &export(&stack, 1).replace("couple", "2")).exits(3).says("is compacted").says("0 sent");
    stack.cli("check").says("it forgets a letter");
}

#[test]
fn a_rebuild_of_some_days_leaves_the_other_days_letters_to_be_mended() {
    let mut stack = Stack::new(json!({}));
    let timed = |time: i64| json!({ "type": "request.timed", "route": "/", "ms": 1, "occurredAt": time });
    stack.send(&[timed(*NOW - 2 * DAY), timed(*NOW)]);
    let tallyd = stack.start("run");
    let exported = export(&stack, 2);
    drop(tallyd);
    stack.configure(json!({ "mappings": { stack.topic("timings"): { "fields": { "durationMs": "ms" } } } }));
    stack.cli(&format!("replay --rebuild --only latency --since {}", day(*NOW))).exits(0);
    let _tallyd = stack.start("run");
    send(&stack, &exported).exits(0);
    stack.catches_up();
    stack.api.until(&format!("admin/latency?date={}", day(*NOW - 2 * DAY)), "/count", 1);
    stack.api.until(&latency(""), "/count", 1);
}

#[test]
fn a_mend_does_not_undo_a_later_change_of_its_row() {
    let stack =
        Stack::ranking_orders(json!({ "r": { "id": "/id", "version": "log:", "item": "/sku", "weight": "/qty" } }));
    let rows = [(1, json!("some")), (1, json!(5)), (2, json!(1)), (2, json!("some"))];
    stack.send_raw(
        "orders",
        &rows.map(|(id, qty)| sale(&format!("s{id}"), json!({ "id": id, "qty": qty })).to_string()),
    );
    let _tallyd = stack.start("run");
    send(&stack, &export(&stack, 2).replace("some", "3")).exits(0);
    stack.shows(&board("r", ""), "s1=5 s2=3");
}

#[test]
fn a_mend_sent_again_does_not_undo_a_correction_in_the_database() {
    for settings in [json!({}), json!({ "database": { "url": postgres_database() } })] {
        let stack = Stack::new(settings);
        let person = |kind: &str, gender: &str| {
            with(submission("7", 1, *NOW), json!({ "type": kind, "gender": gender })).to_string()
        };
        stack.send_raw("applications", &[person("application.submited", "F")]);
        let _tallyd = stack.start("run");
        let mended = export(&stack, 1).replace("submited", "submitted");
        let gender = "/results/0/buckets/0/key";
        send(&stack, &mended).exits(0);
        stack.api.until("admin/forms/7/statistics", gender, "FEMALE");
        stack.send_raw("applications", &[person("application.submitted", "M")]);
        for _ in 0..2 {
            send(&stack, &mended).exits(0);
            stack.catches_up();
            pause(800);
            stack.api.until("admin/forms/7/statistics", gender, "MALE");
            stack.cli("replay --rebuild --only statistics").exits(0);
        }
    }
}

#[test]
fn another_namespace_passes_a_mend_over() {
    let mut stack = shop();
    stack.send_orders(&[sale("mug", json!({ "qty": "couple" }))]);
    let tallyd = stack.start("run");
    send(&stack, &export(&stack, 1).replace("couple", "2")).exits(0);
    drop(tallyd);
    stack.configure(json!({ "namespace": unique(), "rankings": { "sold": { "weight": "value:1" } } }));
    let _tallyd = stack.start("run");
    counts(&stack, "mug=1", "mug=1");
}

#[test]
fn a_line_that_was_spoilt_is_named_and_not_sent() {
    let stack = shop();
    stack.send_orders(&[sale("mug", json!({ "qty": "couple" }))]);
    let _tallyd = stack.start("run");
    let good = export(&stack, 1).replace("couple", "2");
    let line: Value = serde_json::from_str(&good).unwrap();
    for (spoilt, cause) in [
        (good.replace("}", ""), "no longer as"),
        (with(line.clone(), json!({ "origin": null })).to_string(), "origin: is missing"),
        (with(line.clone(), json!({ "topic": "" })).to_string(), "topic: nothing reads it"),
        (with(line.clone(), json!({ "truncated": true })).to_string(), "cut short"),
        (with(line.clone(), json!({ "projections": ["rankings.gone"] })).to_string(), "does not read this topic"),
        (with(line.clone(), json!({ "qty": 2 })).to_string(), "unknown field `qty`"),
    ] {
        send(&stack, &spoilt).exits(3).says(cause).says("0 sent");
    }
    stack.api.until("admin/dead-letters", "/open", 1);
    let odd_headers = json!({ "key": "", "headers": [{ "name": "", "value": "" }, { "name": "a\0b", "value": null }] });
    send(&stack, &with(line, odd_headers).to_string()).exits(0);
    counts(&stack, "mug=2", "mug=1");
}

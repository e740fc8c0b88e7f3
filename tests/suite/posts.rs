//! A `POST` loses no record, and with an `Idempotency-Key` takes effect once.

use std::io::{Read, Write};
use std::net::TcpStream;

use rdkafka::Message;
use rdkafka::producer::FutureRecord;

use crate::harness::events::*;
use crate::harness::*;

const BEARER: (&str, &str) = ("Authorization", "Bearer ingest");

fn shop() -> Stack {
    let mut stack = Stack::ranking_orders(json!({
        "sold": { "item": "/sku", "id": "/id", "weight": "/qty", "retract": { "/status": "REFUNDED" }, "periods": ["all"] },
        "ordered": { "item": "/sku", "periods": ["all"] },
    }));
    stack.configure(json!({ "http": { "ingest_token": "ingest" } }));
    stack
}

fn post(stack: &Stack, key: Option<&str>, records: &[Value]) -> Value {
    let headers = Vec::from_iter([BEARER].into_iter().chain(key.map(|key| ("Idempotency-Key", key))));
    let path = format!("/api/v1/events?topic={}", stack.topic("orders"));
    stack.api.request("POST", &path, &headers, lines(records)).unwrap().json()
}

#[track_caller]
fn ordered(stack: &Stack, expected: &str) {
    stack.catches_up();
    pause(700);
    stack.shows("rankings/ordered", expected);
}

#[test]
fn a_record_is_published_if_any_reader_accepts_it() {
    let stack = shop();
    let _tallyd = stack.start("run");
    let refund = json!({ "id": 1, "status": "REFUNDED" });
    let sales = [("mug", 1), ("pen", 2)].map(|(sku, id)| sale(sku, json!({ "id": id, "qty": 1 })));
    let receipt = post(&stack, None, &[&sales[..], &[refund, json!({})]].concat());
    assert_eq!(json!([receipt["accepted"], each(&receipt["rejected"], "index")]), json!([3, [3]]));
    stack.shows("rankings/sold", "pen=1");
    let open = stack.api.until("admin/dead-letters", "/open", 1);
    contains(&open["causes"].to_string(), "rankings.ordered: item").unwrap();
}

#[test]
fn a_repeated_request_takes_effect_once_also_after_a_rebuild_and_a_loss() {
    let stack = shop();
    let _tallyd = stack.start("run");
    // Alike, and more than one group of them. `sold` rejects the last.
    let mut records = vec![sale("mug", json!({ "id": 1, "qty": 1 })); 2500];
    records.push(sale("pen", json!({ "id": 2 })));
    for key in ["first", "first", "second", "first"] {
        assert_eq!(post(&stack, Some(key), &records)["accepted"], 2501);
    }
    post(&stack, Some("first"), &records[..1]);
    ordered(&stack, "mug=5001 pen=2");
    stack.api.until("admin/dead-letters", "/open", 2);

    stack.cli("replay --rebuild").exits(3);
    post(&stack, Some("second"), &records);
    ordered(&stack, "mug=5001 pen=2");
    stack.api.until("admin/dead-letters", "/open", 2);
    stack.redis.run(&["FLUSHALL"]);
    ordered(&stack, "mug=5001 pen=2");
    assert_eq!(post(&stack, Some(&"k".repeat(256)), &records)["code"], "INVALID_PARAMETER");
}

#[test]
fn a_repeat_fills_in_what_was_not_published_and_a_request_is_forgotten_after_a_day() {
    let mut stack = shop();
    let api = stack.start("serve");
    for number in 0..600 {
        post(&stack, Some(&number.to_string()), &sales(if number == 0 { "a b" } else { "other" }));
    }
    drop(api);
    let mut published = stack.broker.read_all(&stack.topic("orders"));
    published.sort_by_key(|record| record.payload().unwrap().to_vec());

    // The same records in a topic of its own, with the timestamps that the test needs.
    let topic = stack.topic("later");
    stack.broker.create_topics(std::slice::from_ref(&topic), &[]);
    stack.configure(json!({ "rankings": { "ordered": { "topics": [&topic] } } }));
    let copy = |index: usize, hours_ago: i64| {
        let record = &published[index];
        let copy = FutureRecord::to(&topic).partition(0).payload(record.payload().unwrap());
        copy.headers(record.headers().unwrap().clone()).timestamp((*NOW - hours_ago * HOUR) * 1000)
    };
    let producer = stack.broker.producer(&[]);
    Stack::deliver(&producer, [copy(0, 90), copy(0, 67), copy(1, 67), copy(0, 65)]);
    Stack::deliver(&producer, (2..301).map(|index| copy(index, 60)).chain((301..601).map(|index| copy(index, 1))));
    let _tallyd = stack.start("run");
    stack.shows("rankings/ordered", "other=599 a=2 b=1");
    eventually(|| same(stack.redis.get::<u32>(&["HLEN", &stack.key("{rankings:ordered}:posts")]), 300));
}

#[test]
fn a_503_does_not_claim_that_nothing_was_published_and_names_the_header() {
    let stack = Stack::offline(json!({ "http": { "ingest_token": "ingest" } }));
    let _api = stack.start("serve");
    stack.broker.take_built_in_down();
    let reply = stack.api.request("POST", "/api/v1/events", &[BEARER], lines(&timings("/", 1))).unwrap();
    assert_eq!(reply.status, 503);
    contains(&reply.text, "may have all, part or none").and(contains(&reply.text, "Idempotency-Key")).unwrap();
}

#[test]
fn a_client_that_sends_its_whole_body_before_it_reads_gets_the_refusal() {
    let stack = Stack::offline(json!({ "http": { "ingest_token": "ingest" } }));
    let _api = stack.start("serve");
    let long_key = "k".repeat(256);
    let cases: [(&str, &[_], usize, u16); 8] = [
        ("/api/v1/events", &[], 12, 401),
        ("/api/v1/events", &[BEARER, ("Idempotency-Key", &long_key)], 12, 400),
        ("/api/v1/events", &[BEARER, ("Content-Encoding", "br")], 12, 415),
        ("/api/v1/events", &[BEARER], 60, 413),
        ("/api/v1/events?topics=orders", &[BEARER], 12, 400),
        ("/api/v1/event", &[BEARER], 12, 404),
        ("/api/v1/rankings", &[BEARER], 12, 405),
        ("/v1/traces", &[BEARER, ("Content-Type", "text/plain")], 12, 415),
    ];
    for (path, headers, megabytes, status) in cases {
        let reply = stack.api.request("POST", path, headers, " ".repeat(megabytes << 20));
        let head = reply.map(|reply| (reply.status, reply.header("connection").to_owned()));
        assert_eq!(head, Ok((status, "close".into())), "{path}");
    }
}

#[test]
fn bodies_beyond_the_room_get_429() {
    let stack = Stack::offline(json!({ "http": { "ingest_token": "ingest" } }));
    let _api = stack.start("serve");
    let announce = || {
        let mut stream = TcpStream::connect(("127.0.0.1", stack.api.0)).unwrap();
        let head = "POST /api/v1/events HTTP/1.1\r\nAuthorization: Bearer ingest\r\nExpect: 100-continue\r\nContent-Length: 16000000";
        write!(stream, "{head}\r\n\r\n").unwrap();
        stream.read_exact(&mut [0; 12]).unwrap();
        stream
    };
    let unfinished = [announce(), announce()];
    let post = |bytes: usize| stack.api.request("POST", "/api/v1/events", &[BEARER], " ".repeat(bytes)).unwrap();
    let refusal = post(12_000_000);
    assert_eq!(
        (refusal.status, refusal.header("retry-after"), &refusal.json()["code"]),
        (429, "1", &json!("TOO_MANY_REQUESTS"))
    );
    assert_eq!(post(1000).status, 200);
    drop(unfinished);
    eventually(|| same(post(12_000_000).status, 200));
}

#[test]
fn records_that_wait_for_kafka_take_room_too() {
    let mut stack = Stack::offline(json!({ "features": [], "http": { "ingest_token": "ingest" } }));
    stack.declare(json!({ "r": { "item": "/sku" } }));
    let _api = stack.start("serve");
    stack.broker.take_built_in_down();
    let path = format!("/api/v1/events?topic={}", stack.topic("orders"));
    let body = "{\"sku\":1}\n".repeat(11_000);
    let api = stack.api;
    let statuses = std::thread::scope(|scope| {
        let requests = [(); 16].map(|()| scope.spawn(|| api.request("POST", &path, &[BEARER], &body).unwrap().status));
        requests.map(|request| request.join().unwrap())
    });
    assert!(statuses.contains(&429) && statuses.iter().all(|status| [429, 503].contains(status)), "{statuses:?}");
}

#[test]
fn a_body_that_was_read_is_published_although_others_wait_for_room() {
    let stack = shop();
    let _api = stack.start("serve");
    let announce = || {
        let mut stream = TcpStream::connect(("127.0.0.1", stack.api.0)).unwrap();
        let head = "POST /api/v1/events HTTP/1.1\r\nAuthorization: Bearer ingest\r\nContent-Length: 16000000";
        write!(stream, "{head}\r\n\r\n").unwrap();
        stream
    };
    let (path, body) = (format!("/api/v1/events?topic={}", stack.topic("orders")), lines(&sales("a")));
    let mut first = TcpStream::connect(("127.0.0.1", stack.api.0)).unwrap();
    write!(first, "POST {path} HTTP/1.1\r\nAuthorization: Bearer ingest\r\nContent-Length: {}\r\n\r\n", body.len())
        .unwrap();
    pause(500);
    let _others = [(); 4].map(|()| announce());
    pause(100);
    first.write_all(body.as_bytes()).unwrap();
    let mut status = [0; 12];
    first.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
}

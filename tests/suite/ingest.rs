//! Events and traces over HTTP, and traces from Kafka.

use std::io::Write;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;

use crate::harness::events::*;
use crate::harness::*;

const EVENTS: &str = "/api/v1/events";
const BEARER: (&str, &str) = ("Authorization", "Bearer ingest-token");
const GZIP: (&str, &str) = ("Content-Encoding", "gzip");
const PROTOBUF: (&str, &str) = ("Content-Type", "application/x-protobuf");
const JSON: (&str, &str) = ("Content-Type", "application/json; charset=utf-8");

fn stack_on(broker: Broker) -> Stack {
    let mut stack = Stack::on(broker, json!({ "http": { "ingest_token": "ingest-token" } }));
    stack.broker.create_topics(&[stack.topic("spans"), stack.topic("orders")], &[]);
    stack.configure(json!({ "latency": { "otlp_topics": [stack.topic("spans")] } }));
    stack.declare(json!({ "sold": { "item": "/sku", "where": { "/status": "PAID" } } }));
    stack
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn events_come_as_lines_an_array_or_one_object_and_bad_ones_are_named() {
    let (stack, events) = (stack_on(Broker::usual()), traffic(5, 600));
    let _tallyd = stack.start("run");
    let post =
        |path: &str, headers: &[(&str, &str)], body: &[u8]| stack.api.request("POST", path, headers, body).unwrap();
    let with_bad = format!("\u{feff}{{\"type\":\n\n{}{{}}", lines(&events[..300]));
    let receipt = post(EVENTS, &[BEARER, GZIP], &gzip(with_bad.as_bytes())).json();
    assert_eq!((&receipt["accepted"], each(&receipt["rejected"], "index")), (&json!(300), json!([0, 301])));
    assert_eq!(receipt["rejected"][1]["error"], "type: is missing");
    for (body, count) in
        [(format!("{:#}", json!(events[300..599])), 299), (format!("{:#}", events[599]), 1), ("[]".into(), 0)]
    {
        assert_eq!(post(EVENTS, &[BEARER], body.as_bytes()).json(), json!({ "accepted": count, "rejected": [] }));
    }
    let orders = json!([{ "sku": "mug", "status": "PAID" }, { "sku": "lamp", "status": "OPEN" }, { "status": "PAID" }]);
    let receipt =
        post(&format!("{EVENTS}?topic={}", stack.topic("orders")), &[BEARER], orders.to_string().as_bytes()).json();
    assert_eq!((&receipt["accepted"], each(&receipt["rejected"], "index")), (&json!(2), json!([2])));
    assert_eq!(stack.broker.read_all(&stack.topic("orders")).len(), 2);

    // None of these publishes its good first line.
    let (good, admin) = (lines(&timings("/refused", 1)), format!("Bearer {TOKEN}"));
    let (spans, dead) =
        (format!("{EVENTS}?topic={}", stack.topic("spans")), format!("{EVENTS}?topic={}", stack.topic("dead")));
    for (path, headers, body, status) in [
        (EVENTS, &[][..], good.clone().into_bytes(), 401),
        (EVENTS, &[("Authorization", admin.as_str())], good.clone().into(), 403),
        (&spans, &[BEARER], good.clone().into(), 400),
        (&dead, &[BEARER], good.clone().into(), 400),
        (EVENTS, &[BEARER, GZIP], good.clone().into(), 400),
        (EVENTS, &[BEARER, ("Content-Encoding", "br")], good.clone().into(), 415),
        (EVENTS, &[BEARER, GZIP], [gzip(good.as_bytes()), gzip(&[b' '; 1 << 20]).repeat(1000)].concat(), 413),
        (EVENTS, &[BEARER], (good.clone() + &" ".repeat((16 << 20) + 1 - good.len())).into(), 413),
        (EVENTS, &[BEARER], (good.clone() + &"{}\n".repeat(10_001)).into(), 400),
    ] {
        assert_eq!(post(path, headers, &body).status, status, "{path} {headers:?}");
    }
    assert_eq!(post(EVENTS, &[BEARER], format!("[{good},{{").as_bytes()).status, 400);
    let deep = post(EVENTS, &[BEARER], ("[".repeat(400_000) + &"]".repeat(400_000)).as_bytes()).json();
    assert_eq!((&deep["accepted"], each(&deep["rejected"], "index")), (&json!(0), json!([0])));
    stack.settles(&events);
    stack.shows("rankings/sold?period=week", "mug=1");
    assert_eq!(stack.cli("dead-letters --json").json(), json!([]));
}

/// Spans of 1 ms, numbered from 1, that start at `time`.
fn traces(ids: std::ops::Range<u32>, time: i64) -> Value {
    let span = |id: u32| {
        json!({
            "traceId": format!("{id:032x}"), "spanId": format!("{id:016x}"), "kind": 2,
            "startTimeUnixNano": format!("{time}000000000"), "endTimeUnixNano": format!("{time}001000000"),
            "attributes": [{ "key": "http.route", "value": { "stringValue": "/a" } }, { "key": "user.email", "value": { "stringValue": "kim@example.com" } }],
        })
    };
    json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": Vec::from_iter(ids.map(span)) }] }] })
}

fn protobuf(traces: &Value) -> Vec<u8> {
    serde_json::from_str::<TracesData>(&traces.to_string()).unwrap().encode_to_vec()
}

#[test]
fn a_span_counts_once_whichever_way_and_however_often_it_comes() {
    let stack = stack_on(Broker::usual());
    let _tallyd = stack.start("run");
    let post = |headers: &[(&str, &str)], body: &[u8]| stack.api.request("POST", "/v1/traces", headers, body).unwrap();
    let (large, small) = (protobuf(&traces(1..12_001, *NOW)), traces(11_001..12_501, *NOW).to_string());
    for _ in 0..2 {
        let reply = post(&[BEARER, PROTOBUF, GZIP], &gzip(&large));
        assert_eq!((reply.status, reply.header("content-type"), reply.text.as_str()), (200, PROTOBUF.1, ""));
    }
    assert_eq!(post(&[BEARER, JSON], small.as_bytes()).json(), json!({}));
    let published = stack.broker.read_all(&stack.topic("spans"));
    assert!(published.len() > 10);
    assert!(published.iter().all(|it| memchr::memmem::find(rdkafka::Message::payload(it).unwrap(), b"kim@").is_none()));
    stack.send_raw("spans", &[protobuf(&traces(3001..13_001, *NOW)), small.into(), b"\x0a\xff\xff\xff\x7f".into()]);

    let early = [protobuf(&traces(20_001..20_003, *NOW + 3 * DAY)), protobuf(&traces(13_001..13_002, *NOW))].concat();
    let partial = ExportTraceServiceResponse::decode(&post(&[BEARER, PROTOBUF], &early).bytes[..]).unwrap();
    assert_eq!(partial.partial_success.unwrap().rejected_spans, 2);
    for (headers, body, status) in
        [(&[BEARER, JSON][..], "{\"resourceSpans\":7}", 400), (&[JSON], "{}", 401), (&[BEARER], "{}", 415)]
    {
        let reply = post(headers, body.as_bytes());
        assert_eq!((reply.status, reply.json()["message"].is_string()), (status, true));
    }
    let reply = post(&[BEARER, PROTOBUF], b"\x0a\x05");
    assert_eq!((reply.status, reply.header("content-type"), reply.bytes[0]), (400, PROTOBUF.1, 0x12));
    stack.catches_up();
    stack.api.until(&latency("?route=/a"), "/count", 13_001);
    stack.cli("dead-letters").says("it is not OTLP traces");
}

#[test]
fn ingest_is_403_without_a_token_and_503_while_kafka_is_down() {
    let (stack, closed) = (stack_on(Broker::built_in()), Stack::offline(json!({})));
    let _apis = [stack.start("serve"), closed.start("serve")];
    stack.broker.take_built_in_down();
    for (path, body) in [(EVENTS, lines(&timings("/a", 1))), ("/v1/traces", traces(1..2, *NOW).to_string())] {
        assert_eq!(closed.api.request("POST", path, &[BEARER, JSON], &body).unwrap().status, 403);
        let reply = stack.api.request("POST", path, &[BEARER, JSON], &body).unwrap();
        assert_eq!((reply.status, reply.header("retry-after")), (503, "1"));
    }
}

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::FutureRecord;

use crate::harness::events::*;
use crate::harness::*;

fn headers(pairs: &[(&str, &str)]) -> OwnedHeaders {
    pairs.iter().fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value: Some(*value) }))
}

#[test]
fn events_in_every_codec_come_out_exact_and_come_back_after_redis_is_emptied() {
    let (stack, events) = (Stack::new(json!({ "database": { "url": postgres_database() } })), traffic(1, 5000));
    for (codec, part) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(events.chunks(1000)) {
        stack.send_with(&stack.broker.producer(&[("compression.type", codec)]), part);
    }
    let _tallyd = stack.start("run");
    stack.settles(&events);
    stack.redis.run(&["FLUSHALL"]);
    pause(600);
    stack.settles(&events);
}

#[test]
fn a_rejected_record_keeps_its_key_value_and_headers() {
    let stack = Stack::new(json!({}));
    let (topic, value) =
        (stack.topic("reservations"), with(reservation(1, 1, 0), json!({ "reservedAt": "secret" })).to_string());
    let record = FutureRecord::to(&topic)
        .partition(2)
        .key(&b"k"[..])
        .payload(value.as_bytes())
        .headers(headers(&[("trace", "t")]));
    Stack::deliver(&stack.broker.producer(&[]), [FutureRecord::to(&topic).partition(2), record]);
    let tallyd = stack.start("run");
    assert_eq!(stack.catches_up()["projections"][0]["rejected"], 1);
    let letters = stack.broker.read_all(&stack.topic("dead"));
    assert_eq!((letters.len(), letters[0].key(), letters[0].payload()), (1, Some(&b"k"[..]), Some(value.as_bytes())));
    let got: Vec<String> = letters[0]
        .headers()
        .unwrap()
        .iter()
        .map(|h| format!("{}={}", h.key, String::from_utf8_lossy(h.value.unwrap())))
        .collect();
    assert_eq!(
        [&got[..1], &got[2..5], &got[7..]].concat(),
        [
            "trace=t",
            &format!("tallyd.topic={topic}"),
            "tallyd.partition=2",
            "tallyd.offset=1",
            &format!("tallyd.namespace={}", stack.settings["namespace"].as_str().unwrap())
        ]
    );
    contains(&got[1], "tallyd.error=reservedAt: is not a time").unwrap();
    assert_eq!(["ignored", "rejected"].map(|outcome| stack.api.metric(&["records_total", outcome])), [1.0, 1.0]);
    assert!(!tallyd.log().contains("secret"));
}

#[test]
fn no_record_however_malformed_stops_a_worker() {
    let mut stack = Stack::new(json!({}));
    stack.configure(json!({ "mappings": { stack.topic("applications"): { "envelope": "connect", "type_from": ["header:type", "type"] } } }));
    let mut rng = fastrand::Rng::with_seed(3);
    let mut values: Vec<Vec<u8>> = vec![
        b"".into(),
        b"\xff\xfe{".into(),
        b"[".repeat(200_000),
        b"{\"type\":".repeat(50_000),
        b"\0\0\0\0\x07avro".into(),
    ];
    for event in traffic(2, 400) {
        let mut bytes = event.to_string().into_bytes();
        let at = rng.usize(..bytes.len());
        let insert: &[u8] = rng
            .choice([&b"\\u0000"[..], b"\\ud800", b"e999999", b"\xc3", b"99999999999999999999", b"\"", b"-", b""])
            .unwrap();
        bytes.splice(at..(at + rng.usize(..3)).min(bytes.len()), insert.iter().copied());
        values.push(bytes);
    }
    for topic in ["reservations", "accommodations", "timings", "applications"] {
        stack.send_raw(topic, &values);
    }
    // The client takes a header's name as `&str`, but passes its bytes on unread.
    let (topic, name) = (stack.topic("applications"), std::hint::black_box([0xffu8, 0xfe]));
    let odd = headers(&[(unsafe { std::str::from_utf8_unchecked(&name) }, "v")]);
    Stack::deliver(
        &stack.broker.producer(&[]),
        [FutureRecord::to(&topic).partition(0).payload(&b"{}"[..]).headers(odd)],
    );
    stack.send_raw("timings", &[timing("/last", 1.0, *NOW).to_string()]);
    let mut tallyd = stack.start("run");
    stack.catches_up();
    stack.api.until(&latency("?route=%2Flast"), "/count", 1);
    assert_eq!(stack.api.metric(&["records_total"]), (values.len() * 4 + 2) as f64);
    let listed = stack.cli("dead-letters --json").exits(0).json().as_array().unwrap().len();
    assert_eq!(stack.api.metric(&["records_total", "rejected"]), listed as f64);
    assert!(tallyd.is_running() && !tallyd.log().contains("panic"));
}

#[test]
fn several_features_read_one_topic_and_a_bad_record_is_rejected_once() {
    let mut stack = Stack::new(json!({}));
    let one = json!([stack.topic("reservations")]);
    stack.configure(json!({ "ranking": { "accommodation_topics": one }, "latency": { "topics": one }, "statistics": { "topics": [] } }));
    let good = [accommodation(1, "ACTIVE"), reservation(1, 1, *NOW), timing("/", 1.0, *NOW)];
    let bad = [json!({}), timing("/", -1.0, *NOW), submission("7", 1, *NOW)];
    stack.send_raw("reservations", &bad.iter().chain(&good).map(Value::to_string).collect::<Vec<_>>());
    let _tallyd = stack.start("run");
    stack.settles(&good);
    assert_eq!(stack.broker.read_all(&stack.topic("dead")).len(), 3);
    stack
        .cli("dead-letters")
        .says("type: is missing")
        .says("durationMs: must be from 0")
        .says("nothing reads application.submitted");
}

#[test]
fn a_mapping_reads_a_topic_s_headers_key_and_timestamp() {
    let mut stack = Stack::new(json!({ "ranking": { "list_unknown": true } }));
    let (topic, types) = (stack.topic("reservations"), json!({ "Booked": "reservation.created", "*": "ignore" }));
    let fields = json!({ "reservationId": "key:", "accommodationId": "/room/id", "reservedAt": ["at", "timestamp:"] });
    stack.configure(
        json!({ "mappings": { &topic: { "type_from": "header:eventType", "types": types, "fields": fields } } }),
    );
    let record = |key: &'static str, kind| {
        let record = FutureRecord::to(&topic).key(key.as_bytes()).payload(&br#""{\"room\":{\"id\":9}}""#[..]);
        record.headers(headers(&[("eventType", kind)])).timestamp(*NOW * 1000)
    };
    Stack::deliver(
        &stack.broker.producer(&[]),
        [record("a", "Booked"), record("a", "Booked"), record("b", "Booked"), record("c", "Viewed")],
    );
    let _tallyd = stack.start("run");
    stack.catches_up();
    assert_eq!(stack.api.until(&popular(""), "/items/0/score", 2)["items"][0]["accommodationId"], "9");
}

#[test]
fn a_signal_ends_a_worker_with_status_0_also_with_the_broker_down() {
    for (signal, broker_down) in [(libc::SIGINT, false), (libc::SIGTERM, true)] {
        let stack = Stack::on(Broker::built_in(), json!({}));
        stack.send(&timings("/", 10));
        let mut tallyd = stack.start("run");
        stack.api.until(&latency(""), "/count", 10);
        if broker_down {
            stack.broker.take_built_in_down();
            eventually(|| contains(&tallyd.log(), "Kafka has stopped"));
        }
        tallyd.signal(signal);
        assert_eq!(tallyd.exit_code_within(10), Some(0));
    }
}

#[test]
fn a_missing_topic_is_named_and_waited_for() {
    let stack = Stack::without_topics(Broker::usual(), json!({}));
    let (tallyd, topic) = (stack.start("run"), stack.topic("timings"));
    eventually(|| contains(&tallyd.log(), &format!("the topic {topic} does not exist")));
    stack.api.until("admin/status", "/projections/1/missingTopics/0", topic.clone());
    stack.broker.create_topics(&[topic], &[]);
    stack.send(&timings("/", 3));
    stack.api.until(&latency(""), "/count", 3);
}

#[test]
fn a_key_of_the_wrong_type_stops_the_projection_before_any_write() {
    let (stack, events) = (Stack::new(json!({})), traffic(4, 600));
    let keys = [
        format!("{{ranking}}:weekly:{}", monday(day(*NOW - DAY))),
        format!("{{latency}}:api:response-time:{}", day(*NOW - DAY)),
    ];
    let keys = keys.map(|key| stack.key(&key));
    stack.redis.run(&["MSET", &keys[0], "x", &keys[1], "x"]);
    stack.send(&events);
    let tallyd = stack.start("run");
    for (at, key) in keys.iter().enumerate() {
        eventually(|| contains(&stack.api.get("admin/status")["projections"][at]["stopped"].to_string(), key));
    }
    pause(2000);
    assert_eq!(tallyd.log().matches("the ranking projection has stopped").count(), 1, "{}", tallyd.log());
    stack.redis.run(&["DEL", &keys[0], &keys[1]]);
    stack.settles(&events);
    eventually(|| contains(&tallyd.log(), "the ranking projection is working again"));
    assert_eq!(stack.broker.read_all(&stack.topic("dead")).len(), 0);
}

#[test]
fn another_format_or_time_zone_stops_the_process_and_names_the_mend() {
    let mut stack = Stack::offline(json!({}));
    stack.replay(&traffic(5, 200));
    let mut running = stack.start("serve");
    stack.redis.run(&["HSET", &stack.key("{latency}:meta"), "format", "4"]);
    assert_eq!(running.exit_code_within(30), Some(1));
    contains(&running.log(), "has format 4").unwrap();
    stack.redis.run(&["HSET", &stack.key("{latency}:meta"), "format", "3"]);

    let database = stack.settings["database"]["url"].as_str().unwrap().to_owned();
    sql(&database, "insert into tallyd_format values (99)");
    stack.cli("worker").exits(1).says("the database has format 99");
    sql(&database, "delete from tallyd_format where version = 99");

    stack.configure(json!({ "time_zone": "Europe/London" }));
    stack.write("more", lines(&traffic(6, 200)));
    for command in ["worker", "serve", "check"] {
        stack.cli(command).exits(1).says("Asia/Seoul").says("replay --rebuild");
    }
    stack.cli("replay more").exits(1).says("Asia/Seoul").says("tallyd check");
}

#[test]
fn several_processes_migrate_one_database_at_once() {
    for settings in [json!({}), json!({ "database": { "url": postgres_database() } })] {
        let stack = Stack::offline(settings);
        stack.write("events", lines(&applicants("7", 3)));
        for mut process in [(); 6].map(|()| stack.spawn("replay events")) {
            assert_eq!(process.exit_code_within(60), Some(0), "{}", process.log());
        }
        let counts = "select (select count(*) from tallyd_format), (select count(*) from tallyd_applications)";
        assert_eq!(sql(stack.settings["database"]["url"].as_str().unwrap(), counts), [["4", "3"]]);
    }
}

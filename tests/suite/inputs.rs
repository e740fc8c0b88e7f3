//! Logs, change data and exports, on each way in: Kafka, `replay` and `send`.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;

use crate::files::gzip;
use crate::harness::events::*;
use crate::harness::*;

fn with_mapping(mapping: Value) -> Stack {
    Stack::offline(json!({ "latency": { "retention_days": 30_000 }, "mappings": { "theirs": mapping } }))
}

fn dry_run(stack: &Stack, content: impl AsRef<[u8]>, more: &str) -> Output {
    stack.write("file", content);
    stack.cli(&format!("replay file --mapping theirs --dry-run --json{more}"))
}

#[test]
fn lines_of_text_count_alike_from_kafka_a_replay_and_send() {
    let mut stack = Stack::new(json!({ "latency": { "routes": ["/blog/{slug}"] } }));
    let topic = stack.topic("timings");
    let pattern = r#"^(?<occurred_at>\d+) "(?<path>[^"]*)" (?<status>\S+) (?<duration_ms>.+)$"#;
    stack.configure(
        json!({ "mappings": { &topic: { "type": "request.timed", "pattern": pattern, "duration_unit": "s" } } }),
    );
    let requests = [
        r#""GET /blog/a;jsessionid=9F HTTP/1.1" 200 0.010, 0.020"#,
        r#""-" 400 0s"#,
        r#""GET /in?next=/healthz HTTP/1.1" - 1ms"#,
        "junk",
    ];
    let log = requests.map(|request| format!("{} {request}", *NOW));
    stack.send_raw("timings", &log);
    stack.write("log", log.join("\r\n"));
    for command in ["send", "replay", "replay"] {
        stack.cli(&format!("{command} log --mapping {topic}")).exits(3).says("line 4: the line does not match");
    }
    let _tallyd = stack.start("run");
    stack.api.until(&latency(""), "/count", 9);
    let routes = stack.api.get("admin/latency/routes")["routes"].take();
    assert_eq!(each(&routes, "route"), json!(["GET /blog/{slug}", "GET /in", "(unmatched)"]));
    assert_eq!(each(&routes, "maxMs"), json!([30.0, 1.0, 0.0]));
}

#[test]
fn a_record_s_elements_count_together_or_not_at_all() {
    let mut stack = Stack::ranking_orders(json!({
        "lines": { "item": "sku", "time": "outer:at" },
        "once": { "item": "sku", "time": "outer:at", "id": "join:{outer:order}/{sku}" },
    }));
    stack.configure(json!({ "mappings": { stack.topic("orders"): { "each": "lines" } } }));
    let order = |id: u32, lines: Value| json!({ "order": id, "at": *NOW, "lines": lines });
    let large = Value::from_iter((0..5000).map(|n| json!({ "sku": if n < 3 { "a".into() } else { format!("s{n}") } })));
    let orders =
        [order(1, json!([{ "sku": "a" }, { "sku": "z" }])), order(2, json!([{ "sku": "z" }, {}])), order(3, large)];
    stack.send_orders(&orders);
    stack.write("orders", lines(&orders));
    for _ in 0..2 {
        stack.cli("replay orders --ranking lines --ranking once --add").exits(3).says("element 2");
    }
    let _tallyd = stack.start("run");
    assert_eq!(each(&stack.catches_up()["projections"], "rejected"), json!([1, 1]));
    assert_eq!(stack.shows(&board("lines", "&limit=2"), "a=8 z=2")["total"], 4999);
    stack.shows(&board("once", "&limit=2"), "a=4 z=1");
}

#[test]
fn a_line_that_spans_two_days_counts_once_in_each() {
    let stack = with_mapping(json!({ "each": "all" }));
    stack.write("f", json!({ "all": [timing("/a", 1.0, *NOW - DAY), timing("/a", 1.0, *NOW)] }).to_string());
    for options in [format!(" --until {}", day(*NOW - DAY)), String::new(), String::new()] {
        stack.cli(&format!("replay f --mapping theirs{options}")).exits(0);
    }
    let _api = stack.start("serve");
    let points = stack.api.get(&format!("admin/latency/series?step=1d&from={}", day(*NOW - DAY)))["points"].take();
    assert_eq!(each(&points, "count"), json!([1, 1]));
}

#[test]
fn a_cloud_event_without_a_value_is_no_tombstone() {
    let mut stack = Stack::ranking_orders(json!({ "r": { "item": "outer:subject", "where": { "type:": "viewed" } } }));
    let topic = stack.topic("orders");
    stack.configure(json!({ "mappings": { &topic: { "envelope": "cloudevents" } } }));
    let header = |key, value| Header { key, value: Some(value) };
    let headers = OwnedHeaders::new().insert(header("ce_type", "viewed")).insert(header("ce_subject", "a"));
    Stack::deliver(&stack.broker.producer(&[]), [FutureRecord::to(&topic).headers(headers), FutureRecord::to(&topic)]);
    let _tallyd = stack.start("run");
    assert_eq!(stack.catches_up()["projections"][0]["rejected"], 0);
    stack.shows(&board("r", ""), "a=1");
}

#[test]
fn a_source_that_never_has_a_value_is_named_until_it_has_one() {
    let mut stack = Stack::new(json!({}));
    let topic = stack.topic("reservations");
    let fields = json!({ "cancelledAt": "/canceled_on", "reservationId": ["reservationId", "key:"] });
    stack.configure(json!({ "mappings": { &topic: { "fields": fields } } }));
    let misspelt = [with(reservation(1, 1, *NOW), json!({ "cancelled_on": *NOW }))];
    stack.write("f", lines(&misspelt));
    let report = stack.cli(&format!("replay f --mapping {topic} --dry-run --json")).exits(0).json();
    assert_eq!(report["unusedSources"], json!([{ "field": "cancelledAt", "source": "/canceled_on" }]));
    let mut tallyd = stack.start("run");
    assert_eq!(stack.catches_up()["projections"][0]["unusedSources"], json!([]));

    stack.cli(&format!("send f --mapping {topic}")).exits(0).says("/canceled_on");
    let unused = || each(&stack.projection_status("ranking")["unusedSources"], "source");
    eventually(|| same(unused(), json!(["key:", "/canceled_on"])));
    stack.cli("status").exits(0).says("/canceled_on, the source of cancelledAt, has never had a value");
    stack.send_raw("reservations", &[with(reservation(2, 1, *NOW), json!({ "canceled_on": *NOW })).to_string()]);
    eventually(|| same(unused(), json!(["key:"])));

    tallyd.stop(libc::SIGTERM);
    let _tallyd = stack.start("run");
    stack.send_raw("reservations", &[reservation(3, 1, *NOW).to_string()]);
    stack.catches_up();
    pause(1500);
    assert_eq!(unused(), json!(["key:"]));
}

#[test]
fn a_day_that_reaches_max_routes_says_so() {
    let stack = Stack::new(json!({ "latency": { "max_routes": 2 } }));
    let tallyd = stack.start("run");
    stack.send(&[timings("/a", 1), timings("/b", 1)].concat());
    assert_eq!(stack.api.until(&latency(""), "/count", 2)["truncated"], false);
    stack.send(&timings("/c", 1));
    assert_eq!(stack.api.until(&latency(""), "/count", 3)["truncated"], true);
    eventually(|| contains(&tallyd.log(), "max_routes"));
    stack.send(&timings("/d", 1));
    stack.api.until(&latency(""), "/count", 4);
    stack.cli("status").exits(0).says(&format!("{} has reached latency.max_routes", day(*NOW)));
}

#[test]
fn a_w3c_log_may_change_its_columns_and_its_bad_lines_can_be_mended() {
    let fields = json!({ "occurredAt": "join:{date} {time}", "path": "cs-uri-stem", "durationMs": "time-taken", "status": "sc-status" });
    let stack = with_mapping(json!({ "type": "request.timed", "time_zone": "UTC", "fields": fields }));
    let log = "#Software: IIS\r\n#Fields: date time cs-uri-stem sc-status time-taken\r\n2026-08-26 01:00:00 /a - 5\r\n2026-08-26 01:00:01 /b 200 slow\r\n\
        #Date: 2026-08-26\r\n#Fields: time-taken cs(User-Agent) cs-uri-stem date time\r\n7 \"a b\" /c 2026-08-26 01:00:02\r\nslow - /d 2026-08-26 01:00:03\r\n8 /e";
    let report =
        dry_run(&stack, log, " --rejects bad").exits(3).says("line 4: durationMs").says("line 9: the file ends").json();
    assert_eq!(each(&report["preview"], "durationMs"), json!([5.0, 7.0]));
    assert_eq!(report["preview"][1]["occurredAt"], "2026-08-26T01:00:02Z");
    let mended = stack.read("bad").replace("slow", "9").replace("8 /e", "8 - /e 2026-08-26 01:00:04");
    assert_eq!(each(&dry_run(&stack, mended, "").exits(0).json()["preview"], "path"), json!(["/b", "/d", "/e"]));
    dry_run(&stack, "#Fields: date cs-uri-stem time-taken\n", "").exits(1).says("date and time");
}

#[test]
fn a_row_keeps_its_digest_when_the_export_is_saved_again_with_a_further_column() {
    let fields = json!({ "formId": "value:7", "applicationId": "record:", "submittedAt": "When" });
    let stack = with_mapping(json!({ "type": "application.submitted", "fields": fields }));
    let ids = |table: &str| each(&dry_run(&stack, table, "").exits(0).json()["preview"], "applicationId");
    let first = ids("Survey\nWhen,Q,Q,deleted\n2026-08-26,\"a\nb\",,true\n2026-08-26,,\"a\nb\",true\n");
    assert_eq!(first, ids("New;deleted;Q;Q;when\r\nnull;true;\"a\r\nb\";;2026-08-26\r\n;true;;\"a\r\nb\";2026-08-26"));
    assert_ne!(first[0], first[1]);
    // It is stored, so a later release must find the same.
    assert_eq!(first[0], "532ebaac5434a129e1344cd9d4c0cbfa");
}

#[test]
fn a_file_past_a_limit_is_refused_and_a_long_line_is_saved_whole() {
    let stack = with_mapping(json!({ "type": "request.timed" }));
    let header = |columns: usize| format!("route,durationMs,occurredAt{}\n/a,1,2026-08-26\n", ",x".repeat(columns - 3));
    assert_eq!(dry_run(&stack, header(20_000), "").exits(0).json()["applied"], 1);
    dry_run(&stack, header(100_000), "").exits(1).says("20,000 columns");

    let (good, blank) = (lines(&timings("/a", 1)), gzip(&vec![b'\n'; 1 << 20]));
    for start in [good.as_str(), &header(3), "[{},"] {
        dry_run(&stack, [gzip(start.as_bytes()), blank.repeat(3000)].concat(), "").exits(1).says("without a record");
    }
    assert_eq!(dry_run(&stack, [gzip(good.as_bytes()), blank].concat().repeat(3), "").exits(0).json()["applied"], 3);

    let long = with(timing("/a", 1.0, *NOW), json!({ "body": "x".repeat(3 << 20) })).to_string();
    for file in [format!("{good}{long}\n"), format!("[{long}]")] {
        dry_run(&stack, file, " --rejects bad").exits(3).says("over 1 MiB");
        assert!(stack.read("bad").trim() == long);
    }
}

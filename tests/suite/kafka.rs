//! What only Apache Kafka can show.

use std::time::Duration;

use rdkafka::Message;
use rdkafka::producer::{FutureRecord, Producer};

use crate::harness::events::*;
use crate::harness::*;

fn gaps(stack: &Stack, partition: usize) -> Value {
    stack.catches_up_despite(&["gap"])["projections"][1]["partitions"][partition]["gaps"].take()
}

/// One timing for each time to the first partition, with that as its Kafka timestamp.
fn send_stamped(stack: &Stack, stamps: &[i64], event: impl Fn(i64) -> Value) {
    let topic = stack.topic("timings");
    let values: Vec<(i64, String)> = stamps.iter().map(|stamp| (*stamp, event(*stamp).to_string())).collect();
    let records = values
        .iter()
        .map(|(stamp, value)| FutureRecord::to(&topic).partition(0).timestamp(stamp * 1000).payload(value.as_bytes()));
    Stack::deliver(&stack.broker.producer(&[]), records);
}

/// Counts five records of these ages in seconds, and then a copy of their topic that has three more.
fn a_mirror_adds_only_its_new_records(ages: [i64; 5]) {
    let (stack, now) = (Stack::on(Broker::apache(), json!({})), chrono::Utc::now().timestamp());
    let (topic, stamps) = (stack.topic("timings"), ages.map(|age| now - age));
    send_stamped(&stack, &stamps, |_| timing("/old", 1.0, *NOW));
    let mut tallyd = stack.start("run");
    stack.api.until(&latency(""), "/count", 5);
    tallyd.stop(libc::SIGTERM);

    stack.broker.delete_topic(&topic);
    stack.broker.create_topics(std::slice::from_ref(&topic), &[]);
    send_stamped(&stack, &stamps, |_| timing("/old", 1.0, *NOW));
    stack.send_raw("timings", &timings("/new", 3).iter().map(Value::to_string).collect::<Vec<_>>());
    let tallyd = stack.start("run");
    stack.api.until(&latency("?route=%2Fnew"), "/count", 3);
    let gaps = gaps(&stack, 0);
    assert_eq!(stack.api.get(&latency(""))["count"], 8);
    assert_eq!((each(&gaps, "cause"), each(&gaps, "skipped")), (json!(["logChanged"]), json!([5])));
    eventually(|| contains(&tallyd.log(), "passed over"));
    assert_eq!(stack.api.metric(&["skipped_records_total", "latency"]), 5.0);
}

#[test]
#[ignore = "needs scripts/test --full"]
fn only_committed_transactions_count_and_the_group_shows_true_lag() {
    let stack = Stack::on(Broker::apache(), json!({}));
    let (producer, timeout) = (stack.broker.producer(&[("transactional.id", &unique())]), Duration::from_secs(60));
    producer.init_transactions(timeout).unwrap();
    let mut tallyd = stack.start("run");
    for (route, commit) in [("/kept", true), ("/aborted", false), ("/kept", true), ("/aborted", false)] {
        producer.begin_transaction().unwrap();
        stack.send_with(&producer, &timings(route, 20));
        if commit { producer.commit_transaction(timeout) } else { producer.abort_transaction(timeout) }.unwrap();
    }
    stack.catches_up();
    stack.settles(&[timings("/kept", 20), timings("/kept", 20)].concat());
    tallyd.stop(libc::SIGTERM);
    stack.send(&timings("/unread", 12));
    let table = kafka_tool("consumer-groups", &stack.broker, &["--describe", "--group", &stack.group("latency")]);
    let rows = table.lines().filter(|line| line.contains(&stack.topic("timings")));
    assert_eq!(rows.map(|row| row.split_whitespace().nth(5).unwrap()).collect::<Vec<_>>(), ["3"; 4], "{table}");
}

#[test]
#[ignore = "needs scripts/test --full"]
fn a_recreated_topic_is_read_from_its_start_whether_shorter_or_longer() {
    let mut kafka = ApacheKafka::start(free_port(), |_| {});
    let stack = Stack::on(Broker::at(kafka.port), json!({}));
    let (topic, mut events) = (stack.topic("timings"), timings("/first", 40));
    stack.send(&events);
    // Raises the leader epochs above those of a new topic.
    kafka.restart();
    let _api = stack.start("serve");
    let mut worker = stack.spawn("worker");
    stack.settles(&events);
    for (round, (count, away)) in
        [(80, Some(libc::SIGSTOP)), (8, None), (160, Some(libc::SIGKILL)), (4, Some(libc::SIGKILL))]
            .into_iter()
            .enumerate()
    {
        away.inspect(|signal| worker.signal(*signal));
        stack.broker.delete_topic(&topic);
        stack.broker.create_topics(std::slice::from_ref(&topic), &[]);
        let more = timings(&format!("/round{round}"), count);
        stack.send(&more);
        events.extend(more);
        match away {
            Some(libc::SIGSTOP) => worker.signal(libc::SIGCONT),
            Some(_) => worker = stack.spawn("worker"),
            None => {}
        }
        stack.settles(&events);
        assert_eq!(each(&gaps(&stack, 0), "cause"), json!(vec!["logChanged"; round + 1]));
        contains(&worker.log(), "recreated or truncated").unwrap();
    }
}

#[test]
#[ignore = "needs scripts/test --full"]
fn records_passed_over_in_a_recreated_topic_are_counted_in_the_status_the_log_and_the_metrics() {
    a_mirror_adds_only_its_new_records([500, 400, 300, 200, 100]);
}

#[test]
#[ignore = "needs scripts/test --full"]
fn a_counted_record_stamped_in_the_future_does_not_end_the_skip() {
    // By default a broker takes timestamps that are up to an hour ahead.
    a_mirror_adds_only_its_new_records([500, -1800, 300, 200, 100]);
}

#[test]
#[ignore = "needs scripts/test --full"]
fn days_up_to_the_first_record_after_a_gap_are_not_complete() {
    let stack = Stack::on(Broker::apache(), json!({}));
    let stamps = [5, 3, 1].map(|days| *NOW - days * DAY);
    send_stamped(&stack, &stamps, |stamp| timing("/", 1.0, stamp));
    stack.broker.delete_records(&stack.topic("timings"), 0, 1);
    let _tallyd = stack.start("run");
    stack.catches_up();
    for (days, complete) in [(5, false), (3, false), (2, true), (1, true)] {
        stack.api.until(&format!("admin/latency?date={}", day(*NOW - days * DAY)), "/complete", complete);
    }
}

#[test]
#[ignore = "needs scripts/test --full"]
fn records_that_retention_removed_are_a_gap_in_the_status_and_the_log() {
    let stack = Stack::on(Broker::apache(), json!({}));
    let send = |count| stack.send_raw("timings", &timings("/", count).iter().map(Value::to_string).collect::<Vec<_>>());
    send(10);
    let mut tallyd = stack.start("run");
    stack.api.until(&latency(""), "/count", 10);
    tallyd.stop(libc::SIGTERM);
    send(20);
    stack.broker.delete_records(&stack.topic("timings"), 0, 25);
    let tallyd = stack.start("run");
    stack.api.until(&latency(""), "/count", 15);
    let gap = &gaps(&stack, 0)[0];
    assert_eq!(json!([gap["cause"], gap["from"], gap["to"]]), json!(["retention", 10, 25]));
    assert_eq!((gaps(&stack, 1), stack.api.metric(&["gaps_total"])), (json!([]), 1.0));
    contains(&tallyd.log(), "deleted offsets 10 to 24").unwrap();
    stack.cli("status").exits(4).says("deleted offsets 10 to 24");
}

#[test]
#[ignore = "needs scripts/test --full"]
fn a_partition_waits_while_the_dead_letter_topic_refuses_writes() {
    let mut stack = Stack::on(Broker::apache(), json!({}));
    // A compacted topic takes no record without a key.
    let refusing = stack.topic("refusing");
    stack.broker.create_topics(std::slice::from_ref(&refusing), &[("cleanup.policy", "compact")]);
    stack.configure(json!({ "kafka": { "dead_letter_topic": refusing } }));
    stack.send_raw("timings", &[timing("/before", 1.0, *NOW).to_string(), "bad".into()]);
    stack.send(&timings("/after", 8));
    let _tallyd = stack.start("run");
    stack.api.until(&latency(""), "/count", 7);
    let partitions = eventually(|| {
        let partitions = stack.api.get("admin/status")["projections"][1]["partitions"].take();
        contains(&partitions[0]["stopped"].to_string(), "refuses writes").map(|()| partitions)
    });
    assert_eq!(each(&partitions, "lag"), json!([3, 0, 0, 0]));
    kafka_tool("configs", &stack.broker, &["--alter", "--topic", &refusing, "--add-config", "cleanup.policy=delete"]);
    stack.api.until(&latency(""), "/count", 9);
    stack.catches_up();
    assert_eq!(stack.cli("dead-letters --export").exits(0).json()["value"], "bad");
}

#[test]
#[ignore = "needs scripts/test --full"]
fn the_dead_letter_topic_is_created_and_a_record_too_large_for_it_is_cut() {
    let stack = Stack::without_topics(Broker::apache(), json!({}));
    stack.broker.create_topics(&[stack.topic("timings")], &[("max.message.bytes", "5000000")]);
    let huge = with(timing("/", 1.0, *NOW), json!({ "padding": "x".repeat(2_000_000) })).to_string();
    stack.send_raw("timings", &[&huge, &"y".repeat(1_020_000), &timing("/", 1.0, *NOW).to_string()]);
    let _tallyd = stack.start("run");
    stack.api.until(&latency(""), "/count", 1);
    let letters = stack.cli("dead-letters --json").exits(0).json();
    assert_eq!(
        (each(&letters, "truncated"), &letters[0]["error"]),
        (json!([true, false]), &json!("the record is over 1 MiB"))
    );
    assert!(
        stack
            .broker
            .read_all(&stack.topic("dead"))
            .iter()
            .any(|letter| huge.as_bytes().starts_with(letter.payload().unwrap()))
    );
}

#[test]
#[ignore = "needs scripts/test --full"]
fn check_warns_of_a_topic_that_keeps_less_than_tallyd_does() {
    Stack::on(Broker::apache(), json!({})).cli("check").exits(0).says("set retention.ms=3628800000");
}

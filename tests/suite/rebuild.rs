use crate::harness::events::*;
use crate::harness::*;

#[test]
fn two_rebuilds_beside_a_worker_and_readers_mend_the_figures() {
    let (stack, events) = (Stack::new(json!({ "database": { "url": postgres_database() } })), traffic(9, 9000));
    stack.send(&events[..3000]);
    let _tallyd = stack.start("run");
    stack.settles(&events[..3000]);
    stack.replay(&[reservation("stray", 1, *NOW), timing("/stray", 1.0, *NOW), submission("0", "stray", *NOW)]);
    stack.cli("replay --rebuild").exits(1).says("--yes").says("Nothing was changed");

    let producer = stack.broker.producer(&[]);
    let mut rebuilds = [stack.spawn("replay --rebuild --yes"), stack.spawn("replay --rebuild --yes")];
    let mut least = 0;
    for part in events[3000..].chunks(100) {
        stack.send_with(&producer, part);
        let count = stack.api.get(&format!("admin/latency?date={}", day(*NOW - DAY)))["count"].as_u64().unwrap();
        assert!(count >= least, "a reader saw a half-built day");
        least = count;
        pause(50);
    }
    rebuilds.iter_mut().for_each(|rebuild| assert_eq!(rebuild.exit_code_within(120), Some(0), "{}", rebuild.log()));
    stack.settles(&events);
    assert_eq!(stack.redis.keys("*rebuild*"), [""; 0]);
}

#[test]
fn a_rebuild_changes_the_time_zone_and_needs_no_worker() {
    let (mut stack, mut events) = (Stack::new(json!({ "time_zone": "UTC" })), traffic(10, 1000));
    stack.send(&events);
    stack.send_raw("timings", &["bad"]);
    assert_eq!(stack.cli("replay --rebuild --json").exits(3).json()["read"], 1001);
    stack.configure(json!({ "time_zone": "Asia/Seoul" }));
    stack.cli(&format!("replay --rebuild --yes --since {}", day(*NOW))).exits(1).says("counts days in UTC");
    stack.cli("replay --rebuild --yes").exits(3);
    assert_eq!(stack.cli("dead-letters --export").out, "bad\n");
    events.extend(timings("/later", 8));
    stack.send(&events[1000..]);
    let _tallyd = stack.start("run");
    stack.settles(&events);
}

#[test]
fn what_lies_outside_the_selection_stays_and_files_can_be_included() {
    let stack = Stack::new(json!({ "ranking": { "list_unknown": true } }));
    let at = |time: i64| [reservation(time, 1, time), timing("/", 1.0, time), submission("7", time, time)];
    let (old, sent) = (at(*NOW - 7 * DAY), at(*NOW));
    stack.send(&sent);
    let _tallyd = stack.start("run");
    stack.write("f", lines(&[&old[..], &at(*NOW + 1), &[cancellation("coming")]].concat()));
    stack.cli("replay f").exits(0);
    stack.catches_up();
    let figures = |expected: [u64; 4]| {
        pause(700);
        stack.api.until(&popular(""), "/items/0/score", expected[0]);
        stack.api.until(&latency(""), "/count", expected[1]);
        stack.api.until("forms/7/statistics", "/totalApplicants", expected[2]);
        stack.api.until(&format!("admin/latency?date={}", day(*NOW - 7 * DAY)), "/count", expected[3]);
    };
    let since = format!("replay --rebuild --yes --since {}", day(*NOW));
    stack.cli(&format!("{since} --dry-run")).exits(0).says("Nothing was changed");
    stack.cli(&format!("{since} --only latency")).exits(0);
    figures([2, 1, 3, 1]);
    stack.cli(&since).exits(0);
    stack.replay(&[reservation("coming", 1, *NOW)]);
    figures([1, 1, 2, 1]);
    stack.cli("replay --rebuild f").exits(0);
    stack.cli("replay f").exits(0);
    figures([2, 2, 3, 1]);
}

#[test]
fn a_rebuild_that_is_killed_changes_nothing() {
    let (stack, mut events) = (Stack::new(json!({})), traffic(11, 30_000));
    stack.send(&events);
    let _tallyd = stack.start("run");
    let stray = [timing("/stray", 1.0, *NOW), reservation("stray", 1, *NOW)];
    stack.replay(&stray);
    events.extend(stray);
    stack.catches_up();
    let mut rebuild = stack.spawn("replay --rebuild --yes");
    while stack.redis.keys("*rebuild*weekly*").is_empty() {
        assert!(rebuild.is_running(), "{}", rebuild.log());
        pause(2);
    }
    rebuild.stop(libc::SIGKILL);
    stack.settles(&events);
    assert!(
        stack.redis.keys("*rebuild*").iter().all(|key| (1..=86_400).contains(&stack.redis.get::<i64>(&["TTL", key])))
    );
}

#[test]
#[ignore = "needs scripts/test --full"]
fn periods_that_kafka_no_longer_holds_are_refused() {
    let stack = Stack::on(Broker::apache(), json!({}));
    let topic = stack.topic("timings");
    let values = [5, 3, 1].map(|days| (*NOW - days * DAY, timing("/", 1.0, *NOW - days * DAY).to_string()));
    let records = values.iter().map(|(time, value)| {
        rdkafka::producer::FutureRecord::to(&topic).partition(0).timestamp(time * 1000).payload(value.as_bytes())
    });
    Stack::deliver(&stack.broker.producer(&[]), records);
    stack.cli("replay --rebuild").exits(0);
    stack.broker.delete_records(&topic, 0, 1);
    let safe = day(*NOW - 2 * DAY);
    stack.cli("replay --rebuild --yes").exits(1).says(&format!("--since {safe}"));
    stack.cli(&format!("replay --rebuild --since {safe}")).exits(0);
    assert_eq!(
        each(&stack.cli("replay --rebuild --only latency --force --yes --json").exits(0).json()["totals"], "after"),
        json!([0, 1, 1])
    );
}

#[test]
#[ignore = "needs scripts/test --full"]
fn a_topic_that_was_deleted_is_not_rebuilt_from_nothing() {
    let stack = Stack::on(Broker::apache(), json!({}));
    stack.send(&timings("/", 4));
    stack.cli("replay --rebuild").exits(0);
    stack.broker.delete_topic(&stack.topic("timings"));
    stack.cli("replay --rebuild --yes").exits(1).says("no longer holds all of latency");
}

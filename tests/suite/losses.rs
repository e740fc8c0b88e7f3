//! An emptied Redis is refilled from Kafka, but what came from files is gone, so it must be announced.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::harness::events::*;
use crate::harness::*;

const IN_REDIS: [&str; 2] = ["ranking", "latency"];
const WARNING: &str = "lost its checkpoints";

/// The status gives a time of loss for these projections, and null for the others.
#[track_caller]
fn shows_losses(stack: &Stack, names: &[&str]) {
    eventually(|| {
        let status = stack.api.try_get("admin/status")?;
        for projection in status["projections"].as_array().unwrap() {
            let name = projection["name"].as_str().unwrap();
            let lost_at = projection.get("lostAt").ok_or("the status has no lostAt")?;
            let is_recent = |text: &str| chrono::DateTime::parse_from_rfc3339(text).unwrap().timestamp() >= *NOW;
            same((name, lost_at.as_str().map(is_recent)), (name, names.contains(&name).then_some(true)))?;
        }
        same(&status["state"], "ok")
    });
}

#[track_caller]
fn announces_the_loss(stack: &Stack, tallyd: &Process) {
    eventually(|| contains(&tallyd.log(), WARNING));
    shows_losses(stack, &IN_REDIS);
    for name in IN_REDIS {
        eventually(|| same(stack.api.metric(&["store_losses_total", name]), 1.0));
    }
}

fn has_committed_offsets(stack: &Stack, projection: &str, topic: &str) -> Check {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &stack.broker.address).set("group.id", stack.group(projection));
    let (consumer, mut partitions): (BaseConsumer, _) = (config.create().unwrap(), TopicPartitionList::new());
    partitions.add_partition_range(&stack.topic(topic), 0, 3);
    let committed = consumer.committed_offsets(partitions, Duration::from_secs(10)).map_err(|e| e.to_string())?;
    let all = committed.elements().iter().all(|partition| matches!(partition.offset(), Offset::Offset(1..)));
    same(all, true)
}

#[test]
fn neither_a_first_start_nor_a_restart_is_a_loss() {
    let (stack, events) = (Stack::new(json!({})), traffic(40, 600));
    stack.replay(&events[..200]);
    for sent in [400, 600] {
        stack.send(&events[sent - 200..sent]);
        let mut tallyd = stack.start("run");
        stack.settles(&events[..sent]);
        shows_losses(&stack, &[]);
        tallyd.stop(libc::SIGTERM);
        assert!(!tallyd.log().contains(WARNING), "{}", tallyd.log());
    }
}

#[test]
fn a_store_that_another_worker_begins_meanwhile_is_no_loss() {
    let stack = Stack::offline(json!({ "features": ["latency"] }));
    let events = timings("/a", 200);
    stack.send(&events);
    let mut first = stack.start("run");
    eventually(|| has_committed_offsets(&stack, "latency", "timings"));
    first.stop(libc::SIGTERM);

    // The second worker finds an empty store. The first worker's store appears while the second asks a slow Kafka.
    stack.redis.run(&["SWAPDB", "0", "1"]);
    stack.broker.delay_built_in(250);
    let swap_if_not_begun = "return redis.call('EXISTS', KEYS[1]) == 0 and redis.call('SWAPDB', 0, 1) and 1 or 0";
    let interrupt_a_start = |_| {
        stack.redis.run(&["FLUSHDB"]);
        let worker = stack.spawn("run");
        eventually(|| same(stack.redis.keys("*{latency}:meta").len(), 1));
        pause(100);
        stack
            .redis
            .get::<bool>(&["EVAL", swap_if_not_begun, "1", &stack.key("{latency}:checkpoints")])
            .then_some(worker)
    };
    let second = (0..5).find_map(interrupt_a_start).expect("each worker was faster than the test");
    stack.broker.delay_built_in(0);

    stack.send(&events);
    second.wait_for_port(stack.api.0);
    let answer = stack.api.until(&latency(""), "/count", 400);
    assert_eq!(answer["complete"], true);
    shows_losses(&stack, &[]);
}

#[test]
fn a_redis_emptied_under_a_worker_is_announced_until_a_full_rebuild() {
    let (stack, events) = (Stack::new(json!({})), traffic(41, 600));
    stack.send(&events);
    let tallyd = stack.start("run");
    stack.settles(&events);
    stack.redis.run(&["FLUSHALL"]);
    announces_the_loss(&stack, &tallyd);
    stack.settles(&events);

    stack.cli(&format!("replay --rebuild --since {}", day(*NOW))).exits(0);
    stack.catches_up();
    shows_losses(&stack, &IN_REDIS);
    stack.cli("replay --rebuild --only latency").exits(0);
    shows_losses(&stack, &["ranking"]);
    stack.cli("replay --rebuild").exits(0);
    shows_losses(&stack, &[]);
}

#[test]
fn a_redis_emptied_while_no_worker_ran_is_announced_by_the_next() {
    let (stack, events) = (Stack::new(json!({})), traffic(42, 600));
    stack.send(&events);
    let mut tallyd = stack.start("run");
    eventually(|| has_committed_offsets(&stack, "ranking", "reservations"));
    eventually(|| has_committed_offsets(&stack, "latency", "timings"));
    tallyd.stop(libc::SIGTERM);
    stack.redis.run(&["FLUSHALL"]);
    let tallyd = stack.start("run");
    announces_the_loss(&stack, &tallyd);
    stack.settles(&events);
}

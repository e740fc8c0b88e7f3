//! The status is never green while figures stand still.

use std::time::Duration;

use rdkafka::producer::Producer;
use sqlx::{Connection, Executor};

use crate::harness::events::*;
use crate::harness::*;

/// Waits until the route, the command and, if the worker can know, the metrics all give it.
#[track_caller]
fn has_problem(stack: &Stack, subject: &str, state: &str, cause: &str) {
    let find = |status: Value| {
        let is_it = |problem: &&Value| problem["subject"] == subject && problem["state"] == state;
        let problem = status["problems"].as_array().unwrap().iter().find(is_it).ok_or_else(|| status.to_string())?;
        assert!(status["state"] == "degraded" && problem["mend"].as_str().unwrap().len() > 10);
        contains(problem["cause"].as_str().unwrap(), cause)
    };
    eventually(|| find(stack.api.try_get("admin/status")?));
    find(stack.cli("status --json").exits(4).json()).unwrap();
    if state != "unknown" {
        assert_eq!(stack.api.metric(&["projection_problem", subject, state]), 1.0);
    }
}

#[test]
fn a_locked_sqlite_file_stalls_its_projection_and_no_other() {
    let stack = Stack::new(json!({}));
    let _tallyd = stack.start("run");
    stack.catches_up();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut locker =
        runtime.block_on(sqlx::SqliteConnection::connect(stack.settings["database"]["url"].as_str().unwrap())).unwrap();
    runtime.block_on(locker.execute("begin immediate")).unwrap();
    stack.send(&applicants("7", 3));
    has_problem(&stack, "applications", "stalled", "locked");
    assert_eq!(each(&stack.projection_status("latency")["partitions"], "state"), json!(vec!["reading"; 4]));
    runtime.block_on(locker.close()).unwrap();
    stack.settles(&applicants("7", 3));
    stack.catches_up();
    stack.cli("status").exits(0);
}

#[test]
fn a_cache_that_cannot_be_evicted_is_a_problem() {
    let stack = Stack::new(json!({ "statistics": { "also_evict": ["theirs:{formId}"] } }));
    stack.redis.run(&["ACL", "SETUSER", "default", "resetkeys", &format!("~{}*", stack.key(""))]);
    let _tallyd = stack.start("run");
    stack.send(&applicants("7", 1));
    has_problem(&stack, "applications", "stopped", "statistics.also_evict");
}

#[test]
fn a_long_catch_up_is_behind_until_it_ends() {
    let mut stack = Stack::ranking_orders(json!({ "r": { "item": "/sku", "id": "/n" } }));
    stack.configure(json!({ "worker": { "max_delay": "1s" } }));
    stack.send_orders(&Vec::from_iter((0..60_000).map(|n| sale("a", json!({ "n": n })))));
    let _tallyd = stack.start("run");
    std::thread::scope(|scope| {
        let looking = scope.spawn(|| has_problem(&stack, "rankings.r", "behind", "offsets are left"));
        // Commits are held back again and again, but never for long enough to count as stalled.
        while !looking.is_finished() {
            stack.redis.run(&["SET", &stack.key("{rankings:r}:hold"), "a rebuild", "PX", "3000"]);
            pause(3150);
        }
    });
    stack.catches_up();
    stack.shows(&board("r", ""), "a=60000");
}

#[test]
fn heartbeats_that_cannot_be_read_are_no_good_news() {
    let stack = Stack::new(json!({}));
    let _tallyd = stack.start("run");
    stack.catches_up();
    stack.redis.run(&["ACL", "SETUSER", "default", "-mget"]);
    has_problem(&stack, "latency", "unknown", "heartbeats cannot be read");
}

#[test]
#[ignore = "needs scripts/test --full"]
fn an_open_transaction_shows_as_lag_and_then_as_the_cause_of_a_delay() {
    let stack = Stack::on(Broker::apache(), json!({ "worker": { "max_delay": "2s" } }));
    let _tallyd = stack.start("run");
    stack.catches_up();
    let (producer, timeout) = (stack.broker.producer(&[("transactional.id", &unique())]), Duration::from_secs(60));
    producer.init_transactions(timeout).and_then(|()| producer.begin_transaction()).unwrap();
    stack.send_with(&producer, &timings("/held", 1));
    stack.send(&timings("/a", 8));
    has_problem(&stack, "latency", "behind", "an open transaction");
    let status = stack.projection_status("latency");
    assert_eq!(each(&status["partitions"], "state"), json!(["behind", "reading", "reading", "reading"]));
    assert_eq!((&status["lag"], stack.api.metric(&["partition_lag", "latency"])), (&json!(3), 3.0));
    assert!(stack.api.metric(&["partition_delay_seconds", "latency"]) >= 2.0);
    producer.commit_transaction(timeout).unwrap();
    stack.catches_up();
}

#[test]
#[ignore = "needs scripts/test --full"]
fn a_gap_stays_a_problem_after_a_restart() {
    let stack = Stack::on(Broker::apache(), json!({}));
    stack.send(&timings("/a", 8));
    let mut tallyd = stack.start("run");
    stack.catches_up();
    tallyd.stop(libc::SIGTERM);
    stack.send(&timings("/a", 40));
    stack.broker.delete_records(&stack.topic("timings"), 0, 7);
    for _ in 0..2 {
        let mut tallyd = stack.start("run");
        stack.api.until(&latency(""), "/count", 43);
        eventually(|| contains(&stack.api.reply("/metrics")?.text, r#"{projection="latency",state="gap"} 1"#));
        has_problem(&stack, "latency", "gap", "deleted offsets 2 to 6");
        tallyd.stop(libc::SIGTERM);
    }
}

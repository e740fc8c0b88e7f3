//! Processes whose retentions differ. The defaults are 35 days for the ranking and 7 for response times.

use std::collections::BTreeMap;

use crate::harness::events::*;
use crate::harness::*;

fn retention(ranking: u32, latency: u32) -> Value {
    json!({ "ranking": { "retention_days": ranking, "list_unknown": true }, "latency": { "retention_days": latency } })
}

fn ago(days: i64) -> i64 {
    *NOW - days * DAY
}

/// A reservation and a timing of today, and two that the defaults do not keep.
fn new_and_old(id: &str) -> [Value; 4] {
    let (new, old) = (reservation(format!("new-{id}"), 1, *NOW), reservation(format!("old-{id}"), 1, ago(100)));
    [new, timing("/", 1.0, *NOW), old, timing("/", 1.0, ago(20))]
}

fn weekly_score(stack: &Stack, time: i64) -> u64 {
    let key = stack.key(&format!("{{ranking}}:weekly:{}", monday(day(time))));
    stack.redis.get::<Option<u64>>(&["ZSCORE", &key, "1"]).unwrap_or(0)
}

/// In the order of `new_and_old`.
fn counts(stack: &Stack) -> [u64; 4] {
    let samples = |time: i64| {
        stack.redis.get::<u64>(&["LLEN", &stack.key(&format!("{{latency}}:api:response-time:{}", day(time)))])
    };
    [weekly_score(stack, *NOW), samples(*NOW), weekly_score(stack, ago(100)), samples(ago(20))]
}

/// Of the keys of days and weeks.
fn expiries(stack: &Stack) -> BTreeMap<String, i64> {
    let keys = stack.redis.keys("*:????-??-??");
    assert!(!keys.is_empty());
    keys.into_iter().map(|key| (key.clone(), stack.redis.get(&["EXPIRETIME", &key]))).collect()
}

fn later(expiries: &BTreeMap<String, i64>, ranking_days: i64, latency_days: i64) -> BTreeMap<String, i64> {
    let days = |key: &str| if key.contains("{ranking}") { ranking_days } else { latency_days };
    expiries.iter().map(|(key, expiry)| (key.clone(), expiry + days(key) * DAY)).collect()
}

/// The week of so many days ago, and the response times of a day, say whether they are complete.
#[track_caller]
fn are_complete(stack: &Stack, week: i64, date: i64, complete: bool) {
    let (week, date) = (day(ago(week)), day(ago(date)));
    for period in ["DAILY", "WEEKLY"] {
        stack.api.until(&format!("accommodations/popular?period={period}&date={week}"), "/complete", complete);
    }
    for route in ["", "/routes", "/series"] {
        stack.api.until(&format!("admin/latency{route}?date={date}"), "/complete", complete);
    }
}

#[test]
fn a_cancellation_takes_one_from_a_week_that_a_replay_with_a_longer_retention_loaded() {
    let mut stack = Stack::new(retention(35, 7));
    let _tallyd = stack.start("run");
    stack.catches_up();
    stack.configure(retention(365, 7));
    stack.replay(&(0..1000).map(|n| reservation(n, 1, ago(100))).collect::<Vec<_>>());
    let before = expiries(&stack);
    stack.send(&[cancellation(7)]);
    eventually(|| same(weekly_score(&stack, ago(100)), 999));
    assert_eq!(expiries(&stack), before);
}

#[test]
fn a_worker_with_a_shorter_retention_follows_the_stored_one_and_says_so() {
    let mut stack = Stack::new(retention(365, 30));
    stack.replay(&new_and_old("a"));
    let before = expiries(&stack);
    stack.configure(retention(35, 7));
    stack.send(&new_and_old("b"));
    let worker = stack.spawn("worker");
    eventually(|| same(counts(&stack), [2; 4]));
    stack.replay(&new_and_old("c"));
    assert_eq!((counts(&stack), expiries(&stack)), ([3; 4], before));
    eventually(|| contains(&worker.log(), "tallyd prune"));
}

#[test]
fn a_raised_retention_extends_what_is_stored_once_a_worker_starts() {
    let mut stack = Stack::new(retention(35, 7));
    stack.replay(&traffic(20, 500));
    let before = expiries(&stack);
    stack.configure(retention(365, 30));
    let _worker = stack.spawn("worker");
    eventually(|| same(expiries(&stack), later(&before, 330, 23)));
}

#[test]
fn a_period_that_only_a_raised_retention_covers_is_not_complete_until_it_is_rebuilt() {
    let mut stack = Stack::new(retention(35, 7));
    stack.send(&new_and_old("a"));
    let mut tallyd = stack.start("run");
    stack.catches_up();
    tallyd.stop(libc::SIGTERM);

    stack.configure(retention(365, 30));
    stack.send(&new_and_old("b"));
    let _tallyd = stack.start("run");
    eventually(|| same(counts(&stack), [2, 2, 1, 1]));
    are_complete(&stack, 100, 20, false);
    are_complete(&stack, 30, 6, true);
    stack.cli("replay --rebuild").exits(0);
    assert_eq!(counts(&stack), [2; 4]);
    are_complete(&stack, 100, 20, true);
}

#[test]
fn a_replay_makes_periods_complete_as_far_back_as_its_events_reach_only_if_it_is_told_to() {
    let mut stack = Stack::offline(retention(35, 7));
    stack.replay(&new_and_old("a")[..2]);
    stack.configure(retention(365, 30));
    stack.write("f", lines(&new_and_old("b")));
    stack.cli("replay f --add").exits(0);
    let _api = stack.start("serve");
    are_complete(&stack, 90, 19, false);
    stack.cli("replay f --complete").exits(0);
    are_complete(&stack, 90, 19, true);
    are_complete(&stack, 110, 21, false);
}

#[test]
fn a_rebuild_under_a_shorter_retention_loses_nothing() {
    let mut stack = Stack::new(retention(365, 30));
    stack.send(&new_and_old("a"));
    stack.cli("replay --rebuild").exits(0);
    let before = expiries(&stack);
    stack.configure(retention(35, 7));
    for options in [String::new(), format!(" --since {}", day(*NOW))] {
        stack.cli(&format!("replay --rebuild --yes{options}")).exits(0);
        assert_eq!((counts(&stack), &expiries(&stack)), ([1; 4], &before));
    }
}

#[test]
fn only_prune_with_yes_lowers_the_retention() {
    let mut stack = Stack::offline(retention(365, 30));
    stack.replay(&new_and_old("a"));
    let before = expiries(&stack);
    assert_eq!(stack.cli("prune --json").exits(0).json()["changes"], json!([]));

    stack.configure(retention(35, 7));
    stack.cli("prune").exits(0).says("ranking").says("latency").says("--yes");
    let plan = stack.cli("prune --json").exits(0).json();
    assert_eq!(plan["pruned"], false);
    for name in ["ranking", "latency"] {
        let is_named = |change: &Value| change["projection"] == name && change["what"].is_string();
        assert!(plan["changes"].as_array().unwrap().iter().any(is_named), "{plan}");
    }
    assert_eq!((counts(&stack), &expiries(&stack)), ([1; 4], &before));

    assert_eq!(stack.cli("prune --yes --json").exits(0).json()["pruned"], true);
    let mut shortened = later(&before, -330, -23);
    shortened.retain(|_, expiry| *expiry > *NOW);
    assert_eq!((counts(&stack), expiries(&stack)), ([1, 1, 0, 0], shortened));
    stack.replay(&new_and_old("b")[..3]);
    assert_eq!(weekly_score(&stack, ago(100)), 0);
    assert_eq!(stack.cli("prune --json").exits(0).json()["changes"], json!([]));
}

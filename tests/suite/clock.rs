//! The dates lie in the future, since Redis expires keys by its own clock. 2033-09-04 is a Sunday on which
//! Santiago skips midnight; on 2033-04-02 it repeats the day's last hour.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use crate::harness::events::*;
use crate::harness::*;

fn at(time: &str) -> i64 {
    chrono::DateTime::parse_from_rfc3339(time).unwrap().timestamp()
}

fn start(settings: Value, now: &str) -> (Stack, impl Fn(&str), tallyd::testing::Running) {
    let (stack, clock) = (Stack::new(settings), Arc::new(AtomicI64::new(at(now))));
    let running = tallyd::testing::run_with_clock(&stack.toml(), clock.clone()).unwrap();
    (stack, move |now: &str| clock.store(at(now), Ordering::Relaxed), running)
}

#[test]
fn days_and_weeks_turn_at_midnight_in_the_zone_and_expire_together() {
    let settings =
        json!({ "ranking": { "list_unknown": true, "retention_days": 1 }, "latency": { "retention_days": 1 } });
    let (stack, set_clock, _running) = start(settings, "2033-09-04T23:59:59+09:00");
    let edge = |id, time: &str| with(reservation(id, id, 0), json!({ "reservedAt": time }));
    stack.send(&[
        edge("sunday", "2033-09-04T14:59:59.999999999Z"),
        edge("monday", "2033-09-04T15:00:00Z"),
        edge("first", "2033-08-29"),
    ]);
    let (daily, weekly) = ("accommodations/popular", "accommodations/popular?period=WEEKLY");
    let week = stack.api.until(weekly, "/items/1/accommodationId", "first");
    assert_eq!(
        [&week["from"], &week["to"], &week["calculatedAt"]],
        ["2033-08-29", "2033-09-04", "2033-09-04T23:59:59+09:00"]
    );
    stack.api.until(daily, "/items/0/accommodationId", "sunday");

    set_clock("2033-09-05T00:00:00+09:00");
    assert_eq!(each(&stack.api.until(weekly, "/items/0/accommodationId", "monday")["items"], "score"), json!([1]));
    set_clock("2033-09-05T23:59:59+09:00");
    let old = ["accommodations/popular?date=2033-08-30", "admin/latency?date=2033-09-04"];
    old.iter().for_each(|path| drop(stack.api.get(path)));
    set_clock("2033-09-06T00:00:00+09:00");
    old.iter().for_each(|path| eventually(|| same(&stack.api.reply(path)?.json()["code"], "OUT_OF_RETENTION")));
    stack.send(&[edge("late", "2033-09-04")]);
    eventually(|| same(stack.api.metric(&["records_total", "expired", "ranking"]), 1.0));
}

#[test]
fn days_follow_the_clock_changes() {
    let (stack, set_clock, _running) = start(json!({ "time_zone": "America/Santiago" }), "2033-04-03T12:00:00-04:00");
    let send = |times: &[&str]| {
        stack.send(
            &times.iter().map(|time| with(timing("/", 1.0, 0), json!({ "occurredAt": time }))).collect::<Vec<_>>(),
        )
    };
    let starts = |date: &str, count: u32| {
        stack.api.until(&format!("admin/latency?date={date}"), "/count", count);
        each(&stack.api.get(&format!("admin/latency/series?date={date}"))["points"], "start")
    };
    send(&["2033-04-02 23:30", "2033-04-03T03:30:00Z", "2033-04-03T04:00:00Z"]);
    assert_eq!(starts("2033-04-02", 2), json!(["2033-04-02T23:30:00-03:00", "2033-04-02T23:30:00-04:00"]));
    assert_eq!(starts("2033-04-03", 1), json!(["2033-04-03T00:00:00-04:00"]));

    set_clock("2033-09-04T12:00:00-03:00");
    send(&["2033-09-04", "2033-09-04 00:30", "2033-08-27T23:59:59-04:00", "2033-08-28T00:00:00-04:00"]);
    assert_eq!(starts("2033-09-04", 2), json!(["2033-09-04T01:00:00-03:00", "2033-09-04T01:30:00-03:00"]));
    starts("2033-08-28", 1);
    let expiry: i64 = stack.redis.get(&["EXPIRETIME", &stack.key("{latency}:api:response-time:2033-08-28")]);
    assert_eq!(expiry, at("2033-09-05T00:00:00-03:00"));
}

#[test]
fn an_open_form_gains_a_day_of_zero_without_being_computed_again() {
    let (stack, set_clock, _running) = start(json!({}), "2033-01-02T23:59:59+09:00");
    stack.send(&[json!({ "type": "form.changed", "formId": 1, "opensAt": "2033-01-01", "closesAt": "2033-01-03", "occurredAt": "2033-01-01" })]);
    stack.catches_up();
    let before = stack.api.until("forms/1/statistics", "/results/0/buckets/1/key", "2033-01-02");
    assert_eq!(before["results"][0]["buckets"].as_array().unwrap().len(), 2);
    set_clock("2033-01-09T00:00:00+09:00");
    let after = stack.api.until("forms/1/statistics", "/results/0/buckets/2/key", "2033-01-03");
    assert_eq!(
        (each(&after["results"][0]["buckets"], "count"), &after["calculatedAt"]),
        (json!([0, 0, 0]), &before["calculatedAt"])
    );
}

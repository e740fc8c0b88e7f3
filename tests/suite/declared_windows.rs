//! Periods and rolling windows as time passes. The dates of the test clock lie in the future, since Redis
//! expires keys by its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use crate::harness::events::*;
use crate::harness::*;

fn at(time: &str) -> i64 {
    chrono::DateTime::parse_from_rfc3339(time).unwrap().timestamp()
}

fn start_with_clock(stack: &Stack, now: i64) -> (Arc<AtomicI64>, tallyd::testing::Running) {
    let clock = Arc::new(AtomicI64::new(now));
    (clock.clone(), tallyd::testing::run_with_clock(&stack.toml(), clock).unwrap())
}

fn sale_at(sku: &str, time: &str) -> Value {
    sale(sku, json!({ "occurredAt": time }))
}

#[test]
fn a_window_ends_with_the_current_hour_or_day_and_moves_with_no_event() {
    let stack = Stack::ranking_orders(json!({ "r": { "item": "/sku", "periods": ["24h", "2d"] } }));
    stack.send_orders(&[
        sale_at("out", "2033-03-09T10:59:59+09:00"),
        sale_at("first", "2033-03-09T11:00:00+09:00"),
        sale_at("first", "2033-03-09T11:59:59+09:00"),
        sale_at("first", "2033-03-09T11:59:59+09:00"),
        sale_at("last", "2033-03-10T10:59:59+09:00"),
        sale_at("next", "2033-03-10T11:00:00+09:00"),
    ]);
    let (clock, _running) = start_with_clock(&stack, at("2033-03-10T10:15:00+09:00"));
    let answer = stack.shows("rankings/r", "first=3 last=1");
    assert_eq!([&answer["from"], &answer["to"]], ["2033-03-09T11:00:00+09:00", "2033-03-10T11:00:00+09:00"]);
    stack.shows("rankings/r?period=2d", "first=3 out=1 next=1 last=1");

    clock.store(at("2033-03-10T11:00:00+09:00"), Ordering::Relaxed);
    assert_eq!(each(&stack.shows("rankings/r", "next=1 last=1")["items"], "previousRank"), json!([null, 2]));
    clock.store(at("2033-03-11T00:00:00+09:00"), Ordering::Relaxed);
    assert_eq!(each(&stack.shows("rankings/r?period=2d", "next=1 last=1")["items"], "previousRank"), json!([2, 2]));
    clock.store(at("2033-03-20T00:00:00+09:00"), Ordering::Relaxed);
    assert_eq!(stack.shows("rankings/r", "")["total"], 0);
}

fn follow_the_model_as_hours_pass_over_new_year(rankings: Value) {
    let end = at("2034-01-01T10:30:00+09:00");
    let stack = Stack::ranking_orders(rankings);
    let records = without_shared_times(orders(30, 900, end));
    // Each record is sent early, on time or late; one without a time, at some hour of the last two days.
    let due = |(n, record): (usize, Value)| match record["at"].as_i64() {
        Some(time) => (time + [-2, 0, 0, 20][n % 4] * HOUR, record),
        None => (end - (n as i64 % 48) * HOUR, record),
    };
    let mut waiting: Vec<(i64, Value)> = records.into_iter().enumerate().map(due).collect();
    let (clock, _running) = start_with_clock(&stack, end - 30 * HOUR);
    let (mut sent, producer) = (Vec::new(), stack.broker.producer(&[]));
    for hours in [-30, -11, -10, -1, 0, 1, 23, 7 * 24] {
        let now = end + hours * HOUR;
        clock.store(now, Ordering::Relaxed);
        let ready: Vec<Value> = waiting.extract_if(.., |(due, _)| *due <= now).map(|(_, record)| record).collect();
        stack.send_orders_with(&producer, &ready);
        sent.extend(ready);
        let model = RankingModel::of(&stack.settings["rankings"], &sent);
        try_within(60, || model.verify_at(stack.api, now)).unwrap_or_else(|error| panic!("at {}: {error}", local(now)));
    }
}

#[test]
fn every_mode_follows_the_model_as_hours_pass() {
    follow_the_model_as_hours_pass_over_new_year(every_mode(&["24h", "7d", "month", "year"]));
}

#[test]
fn other_scores_follow_the_model_as_hours_pass() {
    follow_the_model_as_hours_pass_over_new_year(some_scores(&["24h", "7d", "year"]));
}

#[test]
fn a_large_window_is_never_seen_half_built_while_it_is_written() {
    let stack = Stack::ranking_orders(json!({ "r": { "item": "/sku", "time": "/at", "periods": ["24h", "30d"] } }));
    let record = |n: i64| json!({ "sku": format!("s{}", n * n % 20_011), "at": *NOW - n % 20 * HOUR });
    let records: Vec<Value> = (0..16_000).map(record).collect();
    let items_of = |records: &[Value]| {
        records.iter().map(|record| record["sku"].to_string()).collect::<std::collections::HashSet<_>>().len() as u64
    };
    stack.send_orders(&records[..8000]);
    let (_tallyd, producer) = (stack.start("run"), stack.broker.producer(&[]));
    stack.catches_up();
    let (mut least, most) = ([items_of(&records[..8000]); 2], items_of(&records));
    for part in records[8000..].chunks(200) {
        stack.send_orders_with(&producer, part);
        for (least, period) in least.iter_mut().zip(["24h", "30d"]) {
            let answer = stack.api.get(&format!("rankings/r?period={period}"));
            if answer["state"] != "building" {
                let total = answer["total"].as_u64().unwrap();
                assert!(answer["state"] == "ok" && (*least..=most).contains(&total), "after {least}: {answer}");
                *least = total;
            }
        }
        pause(40);
    }
    stack.rankings_settle(&records);
}

#[test]
fn a_day_and_its_hours_follow_the_clock_changes() {
    let mut stack = Stack::ranking_orders(json!({ "r": { "item": "/sku", "periods": ["day", "hour", "24h"] } }));
    stack.configure(json!({ "time_zone": "America/Santiago" }));
    // 2033-04-02 has 25 hours, and its last one comes twice.
    stack.send_orders(&[
        sale_at("early", "2033-04-02T00:30:00-03:00"),
        sale_at("summer", "2033-04-02T23:30:00-03:00"),
        sale_at("winter", "2033-04-02T23:30:00-04:00"),
    ]);
    let _running = start_with_clock(&stack, at("2033-04-02T23:45:00-04:00"));
    let answer = stack.shows("rankings/r", "winter=1 summer=1 early=1");
    assert_eq!([&answer["from"], &answer["to"]], ["2033-04-02T00:00:00-03:00", "2033-04-03T00:00:00-04:00"]);
    stack.shows("rankings/r?period=hour", "winter=1");
    stack.shows("rankings/r?period=hour&at=2033-04-03T02:00:00Z", "summer=1");
    stack.shows("rankings/r?period=24h", "winter=1 summer=1");
}

#[test]
fn hours_begin_on_the_hour_of_the_zone() {
    let mut stack = Stack::ranking_orders(json!({ "r": { "item": "/sku", "periods": ["hour"] } }));
    stack.configure(json!({ "time_zone": "Asia/Kolkata" }));
    stack
        .send_orders(&[sale_at("before", "2033-03-10T09:59:59+05:30"), sale_at("within", "2033-03-10T10:00:00+05:30")]);
    let _running = start_with_clock(&stack, at("2033-03-10T10:45:00+05:30"));
    assert_eq!(stack.shows("rankings/r", "within=1")["from"], "2033-03-10T10:00:00+05:30");
}

#[test]
fn a_period_expires_after_its_end_and_an_id_with_its_last_period() {
    let declaration = json!({ "item": "/sku", "id": "/id", "periods": ["day", "month"], "retention_days": 1 });
    let stack = Stack::ranking_orders(json!({ "r": declaration }));
    let record = |id: &str| with(sale_at(id, "2033-03-10T12:00:00+09:00"), json!({ "id": id }));
    stack.send_orders(&[record("a")]);
    let (clock, _running) = start_with_clock(&stack, at("2033-03-11T23:59:59+09:00"));
    let (day, month) = ("rankings/r?at=2033-03-10", "rankings/r?at=2033-03-10&period=month");
    stack.shows(day, "a=1");
    clock.store(at("2033-03-12T00:00:00+09:00"), Ordering::Relaxed);
    eventually(|| same(&stack.api.reply(day)?.json()["code"], "OUT_OF_RETENTION"));
    clock.store(at("2033-04-01T23:59:59+09:00"), Ordering::Relaxed);
    stack.send_raw("orders", &[record("a").to_string(), record("b").to_string()]);
    stack.shows(month, "b=1 a=1");
    clock.store(at("2033-04-02T00:00:00+09:00"), Ordering::Relaxed);
    eventually(|| same(stack.api.reply(month)?.status, 404));
}

#[test]
fn a_window_is_not_derived_by_taking_out_a_day_that_has_expired() {
    let stack = Stack::ranking_orders(json!({ "r": { "item": "/sku", "periods": ["2d"], "retention_days": 0 } }));
    stack.send_orders(&[sale_at("old", "2033-03-09T12:00:00+09:00"), sale_at("new", "2033-03-11T09:00:00+09:00")]);
    let (clock, _running) = start_with_clock(&stack, at("2033-03-10T12:00:00+09:00"));
    stack.shows("rankings/r", "old=1");
    stack.catches_up();
    stack.redis.run(&["DEL", &stack.key("{rankings:r}:day:2033-03-09")]);
    clock.store(at("2033-03-12T00:01:00+09:00"), Ordering::Relaxed);
    assert_eq!(stack.shows("rankings/r", "new=1")["items"][0]["previousRank"], 1);
}

#[test]
fn a_worker_whose_clock_is_far_ahead_forgets_no_id() {
    let stack = Stack::ranking_orders(json!({ "r": { "item": "/sku", "id": "/sku" } }));
    stack.replay_into("r", &sales("a b")).exits(0);
    let ahead = start_with_clock(&stack, *NOW + 400 * DAY);
    stack.catches_up();
    pause(1500);
    drop(ahead);
    stack.replay_into("r", &sales("a")).exits(0);
    let board = stack.key(&format!("{{rankings:r}}:day:{}", day(*NOW)));
    assert_eq!(stack.redis.get::<u32>(&["ZSCORE", &board, "a"]), 1);
}

#[test]
fn an_added_hour_is_not_complete_if_an_event_may_have_been_counted_ahead() {
    let mut stack = Stack::ranking_files(json!({ "r": { "item": "/sku", "periods": ["day"] } }));
    let ahead = *NOW + 3 * HOUR;
    stack.replay_into("r", &[sale("early", json!({ "occurredAt": ahead }))]).exits(0);
    stack.configure(json!({ "rankings": { "r": { "periods": ["day", "hour"] } } }));
    stack.replay_into("r", &sales("a")).exits(0);
    let _api = stack.start("serve");
    let path = format!("rankings/r?period=hour&at={}", local(ahead).to_utc().format("%FT%TZ"));
    assert_eq!(stack.shows(&path, "")["complete"], false);
}

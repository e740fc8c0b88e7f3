//! Response times by service and over time, ids, and objectives.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use fastrand::Rng;
use rdkafka::producer::FutureRecord;

use crate::harness::events::*;
use crate::harness::*;

fn of(service: &str, route: &str, millis: f64, time: i64) -> Value {
    with(timing(route, millis, time), json!({ "service": service }))
}

fn code(stack: &Stack, path: &str) -> Value {
    stack.api.reply(&format!("admin/latency{path}")).unwrap().json()["code"].take()
}

#[test]
fn ranges_changes_and_objectives_follow_the_model_under_any_order_repetition_and_batching() {
    for seed in 0..3 {
        let (stack, rng) =
            (Stack::offline(json!({ "latency": { "objectives": objectives() } })), &mut Rng::with_seed(seed));
        let spread = |event: Value| {
            with(
                event.clone(),
                json!({ "occurredAt": *NOW - Rng::with_seed(event["durationMs"].as_f64().unwrap().to_bits() ^ event["occurredAt"].as_u64().unwrap()).i64(0..3 * DAY) }),
            )
        };
        let mut events = Vec::from_iter((0..4000).map(|_| spread(random_timing(rng, 4000))));
        let (mut model, mut command) = (LatencyModel::default(), "replay".to_owned());
        events.iter().for_each(|event| model.add(event));
        rng.shuffle(&mut events);
        let mut rest = &events[..];
        while !rest.is_empty() {
            command += &format!(
                " {}",
                stack.write_records(rest.split_off(..(1usize << rng.u8(3..12)).min(rest.len())).unwrap())
            );
        }
        stack.cli(&command).exits(0);
        let _api = stack.start("serve");
        model.verify(stack.api).and(model.verify_objectives(stack.api, false)).unwrap();
        for _ in 0..12 {
            let mut mark = || {
                if rng.bool() {
                    midnight(day(*NOW - rng.i64(0..4) * DAY))
                } else {
                    (*NOW - rng.i64(0..4 * DAY)) / 300 * 300
                }
            };
            let (a, b) = (mark(), mark());
            let (service, route) =
                (rng.choice(["", "shop", "(none)", "nobody"]).unwrap(), rng.choice(["", "/r1"]).unwrap());
            model
                .verify_range(
                    stack.api,
                    (a.min(b), a.max(b) + 300 * i64::from(a == b)),
                    service,
                    route,
                    rng.choice([300, HOUR, DAY]).unwrap(),
                )
                .unwrap();
            model
                .verify_changes(stack.api, a, rng.choice([300, HOUR, 7 * HOUR]).unwrap(), rng.bool().then_some(DAY))
                .unwrap();
        }
    }
}

#[test]
fn routes_are_searched_and_sorted_and_wrong_ranges_are_named() {
    let stack = Stack::offline(json!({}));
    let failed = with(of("b", "/Cart", 1.0, *NOW), json!({ "failed": true }));
    let forgiven = with(of("a", "/cart/x", 9.0, *NOW), json!({ "status": 503, "failed": "false" }));
    let odd = timing("/odd", 5.0, *NOW);
    stack.replay(&[failed, forgiven, odd]);
    let _api = stack.start("serve");
    let routes = |query: &str| each(&stack.api.get(&latency(&format!("/routes?{query}")))["routes"], "route");
    assert_eq!(routes("q=CART&sort=errors"), json!(["/Cart", "/cart/x"]));
    assert_eq!(routes("sort=max"), json!(["/cart/x", "/odd", "/Cart"]));
    assert_eq!(routes("service=(none)"), json!(["/odd"]));
    assert_eq!(stack.api.get(&latency(""))["errorCount"], 1);
    let today = day(*NOW);
    for wrong in [
        format!("?from={today}T10:01:00"),
        format!("?date={today}&from={today}"),
        format!("?to={today}"),
        format!("?from={}&to={}", day(*NOW - DAY), today.format("%Y/%m/%d")),
        format!("?from={today}&to={}", day(*NOW - DAY)),
        format!("?from=2000-01-01&to={today}"),
        format!("/series?from={}", day(*NOW - 40 * DAY)),
        "/services?route=x".into(),
        "/changes".into(),
        format!("/changes?at={today}&window=7m"),
        format!("/changes?at={today}&baseline=5m"),
    ] {
        assert_eq!(code(&stack, &wrong), "INVALID_PARAMETER", "{wrong}");
    }
    // The five minutes of a deploy belong to neither side.
    let changes = stack.api.get(&format!("admin/latency/changes?at={today}T10:07:00"));
    assert_eq!(
        [&changes["before"]["to"], &changes["after"]["from"]],
        [&json!(format!("{today}T10:05:00+09:00")), &json!(format!("{today}T10:10:00+09:00"))]
    );
}

#[test]
fn detail_expires_before_the_days_and_a_partial_range_says_so() {
    let mut stack = Stack::offline(json!({ "latency": { "detail_days": 1, "retention_days": 5 } }));
    stack.replay(&[0, 3].map(|age| of("a", "/r", 1.0, *NOW - age * DAY)));
    let _api = stack.start("serve");
    let (old, gone) = (day(*NOW - 3 * DAY), day(*NOW - 9 * DAY));
    let points = |query: &str| {
        let answer = stack.api.get(&format!("admin/latency/series?{query}"));
        json!([answer["points"].as_array().unwrap().len(), answer["complete"]])
    };
    assert_eq!(points(&format!("from={old}&service=a")), json!([2, true]));
    assert_eq!(points(&format!("from={old}&route=/r&step=1d")), json!([2, true]));
    assert_eq!(points(&format!("from={old}&route=/r")), json!([1, false]));
    assert_eq!(points(&format!("from={gone}")), json!([2, false]));
    for path in
        [format!("/series?date={old}&route=/r"), format!("/changes?at={old}T12:00"), format!("?from={gone}&to={gone}")]
    {
        assert_eq!(code(&stack, &path), "OUT_OF_RETENTION", "{path}");
    }
    drop(_api);
    stack.configure(json!({ "latency": { "detail_days": 5 } }));
    let _api = stack.start("serve");
    assert_eq!(code(&stack, &format!("/series?date={old}&route=/r")), "OUT_OF_RETENTION");
    let detail = stack.redis.keys(&stack.key("{latency}:detail:*"));
    assert_eq!(
        Vec::from_iter(detail.iter().map(|key| stack.redis.get::<i64>(&["EXPIRETIME", key]))),
        [midnight(day(*NOW)) + 2 * DAY]
    );
}

#[test]
fn each_service_has_its_routes_and_further_services_count_as_other() {
    let stack = Stack::offline(json!({ "latency": { "max_services": 2, "max_routes": 1 } }));
    stack.replay(&[of("a", "/a", 4.0, *NOW), of("b", "/b", 3.0, *NOW)]);
    stack.write("f", lines(&["c", "a", "d"].map(|service| of(service, "/a", 1.0, *NOW))));
    stack.cli("replay f --add").exits(0).says("max_services");
    let _api = stack.start("serve");
    let answer = stack.api.get(&latency("/services"));
    assert_eq!(
        json!([each(&answer["services"], "service"), each(&answer["services"], "count"), answer["truncated"]]),
        json!([["a", "b", "(other)"], [2, 1, 2], true])
    );
    assert_eq!(each(&stack.api.get(&latency("/routes"))["routes"], "route"), json!(["/a", "/b"]));
}

#[test]
fn a_repeat_counts_once_across_partitions_and_a_restart() {
    let stack = Stack::new(json!({}));
    let one = with(of("a", "/r", 1.0, *NOW), json!({ "requestId": 7 }));
    let others = [
        json!({ "service": "b" }),
        json!({ "route": "/s" }),
        json!({ "occurredAt": *NOW - 1 }),
        json!({ "requestId": 8 }),
    ];
    let (topic, value) = (stack.topic("timings"), one.to_string());
    let repeat = || (0..4).map(|partition| FutureRecord::to(&topic).partition(partition).payload(value.as_bytes()));
    Stack::deliver(&stack.broker.producer(&[]), repeat());
    let mut tallyd = stack.start("run");
    stack.catches_up();
    tallyd.stop(libc::SIGTERM);
    Stack::deliver(&stack.broker.producer(&[]), repeat());
    stack.send(&others.map(|other| with(one.clone(), other)));
    stack.replay(std::slice::from_ref(&one));
    let _tallyd = stack.start("run");
    stack.catches_up();
    assert_eq!(stack.api.get(&format!("admin/latency?from={}", day(*NOW - DAY)))["count"], 5);
}

#[test]
fn ids_do_not_keep_a_day_that_was_dropped_from_being_filled_again() {
    let mut stack = Stack::new(json!({}));
    let time = *NOW - 3 * DAY;
    stack.write("f", lines(&[with(timing("/r", 1.0, time), json!({ "requestId": 1 }))]));
    let is_refilled = |stack: &Stack| {
        stack.cli("replay f").exits(0);
        let services = stack.key(&format!("{{latency}}:services:{}", day(time)));
        assert_eq!(stack.redis.get::<Vec<u32>>(&["HVALS", &services]), [1]);
    };
    is_refilled(&stack);
    stack.cli(&format!("replay --rebuild --only latency --yes --since {}", day(time))).exits(0);
    is_refilled(&stack);
    stack.configure(json!({ "latency": { "retention_days": 1 } }));
    stack.cli("prune --yes").exits(0);
    stack.configure(json!({ "latency": { "retention_days": 7 } }));
    is_refilled(&stack);
}

#[test]
fn ids_stay_within_their_bound_and_leave_with_their_window() {
    let stack = Stack::offline(json!({ "latency": { "max_ids": 20_000, "dedupe_window": "1s" } }));
    let held = || {
        ["new", "old"]
            .iter()
            .map(|set| stack.redis.get::<u32>(&["SCARD", &stack.key(&format!("{{latency}}:ids:{set}"))]))
            .sum::<u32>()
    };
    let with_id = |id: i64, time: i64| with(timing("/r", 1.0, time), json!({ "requestId": id }));
    stack.write("f", lines(&Vec::from_iter((0..50_000).map(|id| with_id(id, *NOW - 60)))));
    stack.cli("replay f").exits(0).says("raise latency.max_ids");
    assert!((8000..=20_000).contains(&held()), "{}", held());
    for later in [30, 10] {
        pause(1100);
        stack.replay(&[with_id(0, *NOW - later)]);
    }
    assert_eq!(held(), 2);
}

#[test]
fn a_batch_over_many_days_is_finished_by_another_process_if_its_writer_dies() {
    let stack = Stack::new(json!({ "latency": { "retention_days": 800 } }));
    stack.write(
        "f",
        lines(&Vec::from_iter((0..4200).map(|n| of(&format!("s{}", n % 3), "/r", 1.0, *NOW - n % 700 * DAY)))),
    );
    let (mut replay, pending) =
        (stack.spawn("replay f"), || stack.redis.get::<u32>(&["LLEN", &stack.key("{latency}:pending")]));
    while replay.is_running() && pending() == 0 {
        pause(1);
    }
    replay.stop(libc::SIGKILL);
    assert!(pending() > 0);
    let _tallyd = stack.start("run");
    stack.cli("replay f").exits(0);
    stack.api.until(&format!("admin/latency?from={}", day(*NOW - 700 * DAY)), "/count", 4200);
}

#[test]
fn an_objective_that_came_late_says_so_and_is_among_the_gauges() {
    let now = chrono::DateTime::parse_from_rfc3339("2033-03-10T12:02:00+09:00").unwrap().timestamp();
    let mut stack = Stack::new(json!({}));
    let run = |stack: &Stack| tallyd::testing::run_with_clock(&stack.toml(), Arc::new(AtomicI64::new(now))).unwrap();
    let request = |millis: f64, minutes_ago: i64| of("sh\"op", "/pay", millis, now - minutes_ago * 60);
    stack.send(&[request(1.0, 600)]);
    let running = run(&stack);
    stack.catches_up();
    drop(running);
    stack.configure(
        json!({ "latency": { "objectives": { "pay": { "route": "/pay", "under_ms": 300, "target": 0.75 } } } }),
    );
    stack.api = Api(free_port());
    stack.configure(json!({ "http": { "listen": format!("127.0.0.1:{}", stack.api.0) } }));
    pause(1000);
    stack.send(&[request(300.0, 180), request(1.0, 180), request(300.001, 3), request(100.0, 4)]);
    let _running = run(&stack);
    let got = stack.api.until("admin/latency/objectives", "/objectives/0/total", 4)["objectives"][0].take();
    let expected = json!({ "name": "pay", "service": null, "route": "/pay", "underMs": 300.0, "windowDays": 7, "total": 4, "good": 3, "ratio": 0.75, "target": 0.75, "budgetLeft": 0.0, "burnRate1h": 2.0, "since": "2033-03-10T09:00:00+09:00", "complete": false, "estimated": false });
    assert_eq!(got, expected);
    let gauges = stack.api.reply("admin/latency/metrics").unwrap();
    contains(gauges.header("content-type"), "text/plain").unwrap();
    for line in [
        r#"tallyd_objective_burn_rate{objective="pay",window="6h"} 1"#,
        r#"tallyd_route_requests{route="/pay",service="sh\"op"} 2"#,
    ] {
        assert!(gauges.text.lines().any(|own| own == line), "{line} is not in {}", gauges.text);
    }
    let shipped =
        concat!(include_str!("../../docker/latency-alerts.yaml"), include_str!("../../docker/grafana-latency.json"));
    for name in shipped.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("tallyd_")) {
        contains(&gauges.text, name).unwrap();
    }
}

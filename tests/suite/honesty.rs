//! An answer says when it is stale or not whole, and only a good one may be cached.

use crate::harness::events::*;
use crate::harness::*;

fn public_ranking() -> Stack {
    Stack::ranking_orders(json!({ "r": { "item": "/sku", "periods": ["day"], "public": true } }))
}

fn caching(stack: &Stack, path: &str) -> (String, String) {
    let reply = stack.api.reply(path).unwrap();
    (reply.header("cache-control").into(), reply.header("etag").into())
}

fn uncached() -> (String, String) {
    ("no-store".into(), String::new())
}

#[test]
fn answers_are_stale_and_uncached_while_no_worker_reads() {
    let mut stack = Stack::new(json!({}));
    stack.configure(
        json!({ "rankings": { "r": { "topics": [stack.topic("timings")], "item": "/route", "public": true } } }),
    );
    stack.send(&[timing("/", 1.0, *NOW), submission("7", 1, *NOW)]);
    let _api = stack.start("serve");
    let mut worker = stack.spawn("worker");
    let rankings = [board("r", ""), popular("")];
    let all_say = |state: &str| {
        rankings.iter().for_each(|path| _ = stack.api.until(path, "/state", state));
        for path in [latency(""), "admin/latency/objectives".into(), "forms/7/statistics".into()] {
            stack.api.until(&path, "/stale", state == "stale");
        }
    };
    all_say("ok");
    stack.shows(&rankings[0], "/=1");
    worker.stop(libc::SIGKILL);
    all_say("stale");
    for path in rankings.iter().chain([&latency("")]) {
        assert_eq!(stack.api.get(path)["reasons"], json!(["counting-stopped"]));
    }
    assert_eq!(listing(&stack.api.get(&rankings[0])["items"]), "/=1");
    assert_eq!(rankings.clone().map(|path| caching(&stack, &path)), [uncached(), uncached()]);
    let _worker = stack.spawn("worker");
    all_say("ok");
    assert_eq!(stack.api.get(&rankings[0]).get("reasons"), None);
}

#[test]
fn a_ranking_is_stale_while_its_store_refuses_commits_and_the_others_are_not() {
    let stack = Stack::ranking_orders(json!({ "r": { "item": "/sku" }, "other": { "item": "/sku" } }));
    let _tallyd = stack.start("run");
    stack.shows(&board("r", ""), "");
    stack.redis.run(&["SET", &stack.key("{rankings:r}:journal"), "of the wrong type"]);
    stack.send_orders(&sales("a"));
    stack.api.until(&board("r", ""), "/state", "stale");
    stack.shows(&board("other", ""), "a=1");
}

#[test]
fn a_ranking_is_stale_while_a_worker_that_lacks_it_has_some_partitions() {
    let mut stack = public_ranking();
    let mut earlier = stack.spawn("worker");
    eventually(|| contains(&earlier.log(), "reading"));
    stack.declare(json!({ "new": { "item": "/sku" } }));
    let _tallyd = stack.start("run");
    eventually(|| {
        let partitions = stack.projection_status("rankings.new")["partitions"].take();
        same(each(&partitions, "state").as_array().unwrap().iter().filter(|state| *state == "reading").count(), 2)
    });
    pause(1000);
    assert_eq!(stack.api.get("rankings/new")["state"], "stale");
    earlier.stop(libc::SIGTERM);
    stack.shows("rankings/new", "");
}

#[test]
fn a_redis_that_goes_back_to_before_a_replay_has_lost_it() {
    let mut stack = public_ranking();
    stack.send_orders(&sales("live"));
    let _tallyd = stack.start("run");
    stack.shows(&board("r", ""), "live=1");
    stack.redis.run(&["SAVE"]);
    stack.replay_into("r", &sales("file")).exits(0);
    stack.shows(&board("r", ""), "live=1 file=1");
    stack.redis.restart();
    eventually(|| same(stack.projection_status("rankings.r")["lostAt"].is_null(), false));
    eventually(|| same(&stack.shows(&board("r", ""), "live=1")["complete"], &json!(false)));
    let answer = stack.api.get(&board("r", ""));
    assert_eq!(answer["reasons"][0], "events-missing");
    assert!(answer["completeFrom"].as_str() > answer["from"].as_str());
}

#[test]
fn an_answer_without_redis_is_not_cached() {
    let mut stack = Stack::offline(json!({ "rankings": { "r": { "item": "/sku", "public": true } } }));
    let _api = stack.start("serve");
    stack.redis.kill();
    for path in [board("r", ""), board("r", "&format=csv"), popular("")] {
        stack.api.until(&path.replace("csv", "json"), "/state", "unavailable");
        assert_eq!(caching(&stack, &path), uncached(), "{path}");
    }
}

#[test]
fn an_etag_stays_while_the_figures_do() {
    let stack = Stack::offline(json!({
        "rankings": { "r": { "item": "/sku", "public": true } },
        "ranking": { "topics": [], "list_unknown": true, "cache_ttl": "0s" },
        "statistics": { "topics": [], "cache_ttl": "0s" },
    }));
    let feed = |number: u32| {
        stack.replay(&[reservation(number, 1, *NOW), submission("7", number, *NOW)]);
        stack.replay_into("r", &sales("a")).exits(0);
    };
    feed(1);
    let _api = stack.start("serve");
    let paths = [board("r", ""), board("r", "&format=csv"), popular(""), "forms/7/statistics".into()];
    let tags = || paths.clone().map(|path| caching(&stack, &path).1);
    let first = tags();
    pause(1600);
    assert_eq!(tags(), first);
    feed(2);
    eventually(|| same(tags().iter().zip(&first).all(|(now, then)| now != then), true));
}

#[test]
fn after_a_loss_earlier_periods_are_complete_only_if_the_topics_held_all() {
    let stack = public_ranking();
    let yesterday = board_at("r", *NOW - DAY, "");
    let of_yesterday = |sku: &str| [sale(sku, json!({ "occurredAt": *NOW - DAY }))];
    let lose_redis = |losses: f64| {
        stack.redis.run(&["FLUSHALL"]);
        eventually(|| same(stack.api.metric(&["store_losses_total"]), losses));
        stack.catches_up();
        pause(1500);
        stack.shows(&yesterday, "live=1")["complete"] == true
    };
    stack.send_orders(&of_yesterday("live"));
    let _tallyd = stack.start("run");
    stack.catches_up();
    pause(1500);
    assert!(lose_redis(1.0));

    stack.write("f", lines(&of_yesterday("file")));
    stack.cli("replay f --ranking r --add").exits(0);
    assert!(!lose_redis(2.0));
    assert!(!lose_redis(3.0));
    stack.cli("replay --rebuild").exits(0);
    stack.api.until(&yesterday, "/complete", true);
}

#[test]
#[ignore = "needs scripts/test --full"]
fn after_a_loss_periods_are_incomplete_if_the_topic_no_longer_reaches_back() {
    let stack = Stack::on(Broker::apache(), json!({}));
    stack.send(&[timing("/", 1.0, *NOW - DAY)]);
    let _tallyd = stack.start("run");
    let yesterday = format!("admin/latency?date={}", day(*NOW - DAY));
    stack.api.until(&yesterday, "/count", 1);
    stack.broker.delete_topic(&stack.topic("timings"));
    stack.redis.run(&["FLUSHALL"]);
    stack.broker.create_topics(&[stack.topic("timings")], &[]);
    stack.send(&[timing("/", 1.0, *NOW)]);
    stack.api.until(&latency(""), "/count", 1);
    assert_eq!(stack.api.until(&yesterday, "/count", 0)["complete"], false);
}

#[test]
fn nothing_is_written_to_a_redis_that_may_evict() {
    let stack = public_ranking();
    let _tallyd = stack.start("run");
    stack.shows(&board("r", ""), "");
    stack.redis.run(&["CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "volatile-lru"]);
    let status = stack.api.until("admin/status", "/problems/0/state", "stopped");
    contains(&status["problems"].to_string(), "noeviction").unwrap();
    stack.api.until(&board("r", ""), "/state", "stale");
    stack.send_orders(&sales("a"));
    stack.write("f", lines(&sales("b")));
    for line in ["replay f --ranking r", "replay --rebuild"] {
        stack.cli(line).exits(1).says("volatile-lru").says("noeviction");
    }
    assert_eq!(stack.redis.keys("*}:day:*"), [""; 0]);
    stack.redis.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    stack.shows(&board("r", ""), "a=1");
}

#[test]
fn a_reader_sees_an_eviction_that_no_writer_has_noted() {
    let stack = Stack::offline(json!({ "rankings": { "r": { "item": "/sku" } } }));
    stack.replay(&timings("/", 1));
    stack.replay_into("r", &sales("a")).exits(0);
    let _api = stack.start("serve");
    let all_say =
        |complete: bool| [board("r", ""), latency("")].map(|path| stack.api.until(&path, "/complete", complete));
    all_say(true);
    stack.redis.evict_a_key();
    all_say(false);
    stack.cli("status").exits(4).says("evicted");
}

#[test]
fn how_a_topic_is_read_is_part_of_a_ranking_s_meaning() {
    let mut stack = public_ranking();
    stack.send_orders(&sales("a"));
    stack.cli("replay --rebuild").exits(0);
    let mut check_with = |mapping: Value| {
        stack.settings["mappings"] = json!({ stack.topic("orders"): mapping });
        stack.configure(json!({}));
        stack.cli("check").out.contains("the meaning of rankings.r was changed")
    };
    let changes = [
        json!({ "envelope": "connect" }),
        json!({ "each": "/lines" }),
        json!({ "pattern": "(?<sku>.*)" }),
        json!({ "time_zone": "UTC" }),
        json!({ "epoch_is_local": true }),
    ];
    assert_eq!(changes.map(&mut check_with), [true; 5]);
    assert!(!check_with(json!({ "absent": ["none"] })));
}

#[test]
fn an_objective_that_is_exactly_met_has_no_budget_left() {
    let objectives = json!({ "a": { "under_ms": 90, "target": 0.9 }, "b": { "under_ms": 99, "target": 0.99 } });
    let stack = Stack::offline(json!({ "latency": { "objectives": objectives } }));
    stack.replay(&timings("/", 100));
    let _api = stack.start("serve");
    let answer = stack.api.get("admin/latency/objectives");
    assert_eq!(each(&answer["objectives"], "budgetLeft").to_string(), "[0.0,0.0]");
}

#[test]
fn a_window_s_segments_cost_a_few_commands_and_none_while_nothing_changes() {
    let stack =
        Stack::ranking_files(json!({ "r": { "item": "/sku", "segments": { "shop": "/shop" }, "periods": ["7d"] } }));
    let sold = |shop: i64| sale("a", json!({ "shop": 10_000 + shop, "occurredAt": *NOW - shop % 3 * DAY }));
    stack.replay_into("r", &Vec::from_iter((0..9000).map(sold))).exits(0);
    let _api = stack.start("serve");
    let path = "rankings/r/segments?offset=1200&limit=300";
    let listed = each(&stack.api.until(path, "/state", "ok")["segments"], "segment");
    assert_eq!(listed, Value::from_iter((11_200..11_500).map(|shop| format!("shop:{shop}"))));

    let commands_for_a_read = || {
        pause(600);
        stack.redis.run(&["CONFIG", "RESETSTAT"]);
        assert_eq!(each(&stack.api.get(path)["segments"], "segment"), listed);
        let statistics: String = stack.redis.get(&["INFO", "commandstats"]);
        let calls = |command: &str| {
            Some(statistics.split_once(&format!("cmdstat_{command}:calls="))?.1.split_once(',')?.0.parse().unwrap())
        };
        ["zscan", "zcard", "hmget"].map(|command| calls(command).unwrap_or(0u32))
    };
    assert!(matches!(commands_for_a_read(), [0, 0, ..20]));
    stack.replay_into("r", &[sold(0)]).exits(0);
    assert!(matches!(commands_for_a_read(), [0, 300, ..20]));
}

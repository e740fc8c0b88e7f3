use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::harness::events::*;
use crate::harness::*;

#[test]
fn two_rebuilds_beside_a_worker_and_readers_mend_the_figures() {
    let (stack, events) = (Stack::new(json!({ "database": { "url": postgres_database() } })), traffic(9, 9000));
    stack.send(&events[..3000]);
    let _tallyd = stack.start("run");
    stack.settles(&events[..3000]);
    stack.replay(&[reservation("stray", 1, *NOW), timing("/stray", 1.0, *NOW), submission("0", "stray", *NOW)]);
    stack.cli("replay --rebuild").exits(1).says("--yes").says("nothing was changed");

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
    assert_eq!(stack.cli("dead-letters --export").json()["value"], "bad");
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
    stack.cli("replay f --add").exits(0);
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
    stack.cli("replay --rebuild f --yes").exits(0);
    stack.cli("replay f").exits(0);
    figures([2, 2, 3, 1]);
}

#[test]
fn a_rebuild_that_is_killed_changes_nothing_and_a_worker_removes_its_keys() {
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
    within(40, || same(stack.redis.keys("*rebuild:*"), [""; 0]));
}

fn a_swap_survives(fault: fn(&Proxy, &'static str)) {
    let (mut stack, events) = (Stack::new(json!({})), traffic(12, 1000));
    stack.send(&events);
    let _tallyd = stack.start("run");
    stack.settles(&events);
    stack.replay(&[reservation("stray", 1, *NOW), timing("/stray", 1.0, *NOW)]);
    let proxy = Proxy::start(stack.redis.port);
    stack.configure(json!({ "redis": { "url": format!("redis://127.0.0.1:{}", proxy.port) } }));
    for feature in ["ranking", "latency"] {
        fault(&proxy, "swapped");
        stack.cli(&format!("replay --rebuild --yes --only {feature}")).exits(0).says("The figures were replaced");
        assert!(!proxy.is_waiting(), "no swap was seen");
    }
    stack.settles(&events);
    assert_eq!(stack.redis.keys("*rebuild:*"), [""; 0]);
}

#[test]
fn a_swap_whose_reply_is_lost_still_succeeds() {
    a_swap_survives(Proxy::lose_reply);
}

#[test]
fn a_swap_that_is_sent_twice_has_the_same_outcome() {
    a_swap_survives(Proxy::repeat_request_with_reply);
}

#[test]
fn staging_that_lost_some_of_its_writes_is_not_swapped_in() {
    let mut stack = Stack::new(json!({}));
    stack.redis = RedisServer::local(&["--enable-debug-command", "local"]);
    stack.configure(json!({ "redis": { "url": stack.redis.url() } }));
    let places = (0..40).map(|place| accommodation(place, "ACTIVE"));
    let events: Vec<Value> = places.chain((0..60_000).map(|n| reservation(n, n % 40, *NOW))).collect();
    stack.send(&events);
    stack.cli("replay --rebuild").exits(0);

    let mut rebuild = stack.spawn("replay --rebuild --yes --only ranking");
    let staged = || -> u64 {
        let writes = |key: &String| stack.redis.get::<Option<u64>>(&["HGET", key, "chain"]).unwrap_or(0);
        stack.redis.keys("*rebuild*checkpoints").iter().map(writes).sum()
    };
    // Once staging is past so many writes, runs a command with the rebuild frozen, and returns the writes after it.
    let mut beyond = |writes: u64, command: &[&str]| {
        while staged() <= writes {
            assert!(rebuild.is_running(), "{}", rebuild.log());
            pause(1);
        }
        rebuild.signal(libc::SIGSTOP);
        stack.redis.run(command);
        let writes = staged();
        rebuild.signal(libc::SIGCONT);
        writes
    };
    let saved = beyond(1, &["SAVE"]);
    beyond(saved, &["DEBUG", "RELOAD", "NOSAVE"]);
    assert_eq!(rebuild.exit_code_within(120), Some(1), "{}", rebuild.log());
    let _api = stack.start("serve");
    stack.settles(&events);
}

#[test]
fn staging_that_lost_only_its_settling_is_not_swapped_in_short() {
    let mut stack = Stack::new(json!({}));
    stack.redis = RedisServer::local(&["--enable-debug-command", "local"]);
    stack.configure(json!({ "redis": { "url": stack.redis.url() } }));
    let places = (0..4).map(|place| accommodation(place, "ACTIVE"));
    let events: Vec<Value> = places.chain((0..200).map(|n| reservation(n, n % 4, *NOW))).collect();
    stack.send(&events[..4]);
    stack.cli("replay --rebuild").exits(0);
    stack.send(&events[4..]);
    // Another's lease stalls each settling for 5 s. The rebuild settles the live side twice under its hold.
    stack.redis.run(&["SET", &stack.key("{ranking}:settler"), "another"]);

    let mut rebuild = stack.spawn("replay --rebuild --yes --only ranking");
    let mut await_key = |pattern: &str| loop {
        if let Some(key) = stack.redis.keys(pattern).pop() {
            return key;
        }
        assert!(rebuild.is_running(), "{}", rebuild.log());
        pause(1);
    };
    let staged_lease = await_key("*rebuild*:checkpoints").replace(":checkpoints", ":settler");
    stack.redis.run(&["SET", &staged_lease, "another", "PX", "3000"]);
    pause(2000);
    stack.redis.run(&["SAVE"]);
    let hold = await_key("*}:hold");
    pause(7500);

    // Redis goes back to before the settling, as if that had been under the hold.
    rebuild.signal(libc::SIGSTOP);
    let holder: String = stack.redis.get(&["GET", &hold]);
    stack.redis.run(&["DEBUG", "RELOAD", "NOSAVE"]);
    stack.redis.run(&["SET", &hold, &holder, "PX", "5000"]);
    stack.redis.run(&["DEL", &stack.key("{ranking}:settler")]);
    rebuild.signal(libc::SIGCONT);

    assert!(rebuild.exit_code_within(120).is_some(), "{}", rebuild.log());
    let _tallyd = stack.start("run");
    stack.settles(&events);
}

/// Runs the command, and returns whether it set a key that holds live commits.
fn holds_redis(stack: &Stack, line: &str) -> bool {
    let mut monitor = TcpStream::connect(("127.0.0.1", stack.redis.port)).unwrap();
    monitor.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    monitor.write_all(b"MONITOR\r\n").unwrap();
    let mut commands = BufReader::new(monitor).lines().map(|command| command.unwrap().to_lowercase());
    assert_eq!(commands.next().unwrap(), "+ok");
    stack.cli(line).exits(0);
    stack.redis.run(&["ECHO", "finished"]);
    commands.take_while(|command| !command.ends_with(r#""echo" "finished""#)).any(|command| {
        let words: Vec<&str> = command.split('"').skip(1).step_by(2).take(2).collect();
        matches!(words[..], [name, key] if name.contains("set") && key.ends_with("}:hold"))
    })
}

#[test]
fn a_dry_run_never_holds_live_commits() {
    let stack = Stack::new(json!({}));
    stack.send(&traffic(13, 500));
    assert!(holds_redis(&stack, "replay --rebuild"));
    assert!(!holds_redis(&stack, "replay --rebuild --dry-run"));

    let database = stack.settings["database"]["url"].as_str().unwrap();
    sql(
        database,
        "create table holds (holder text); \
        create trigger note_hold after update of held_by on tallyd_writers when new.held_by is not null \
        begin insert into holds values (new.held_by); end",
    );
    for (line, holds) in [("replay --rebuild --dry-run", false), ("replay --rebuild", true)] {
        stack.cli(line).exits(0);
        assert_eq!(!sql(database, "select holder from holds").is_empty(), holds, "{line}");
    }
}

#[test]
fn many_waiting_cancellations_and_a_hold_that_lapses_show_no_false_fall() {
    let stack = Stack::new(json!({ "ranking": { "list_unknown": true } }));
    stack.write("f", lines(&(0..150_000).map(|n| cancellation(format!("waiting-{n}"))).collect::<Vec<_>>()));
    stack.cli("replay f").exits(0);
    // So the rebuild needs no --yes, which would also let a total fall.
    stack.redis.run(&["DEL", &stack.key("{ranking}:fed-files")]);
    let _tallyd = stack.start("run");
    let (producer, mut sent) = (stack.broker.producer(&[]), 0);
    let mut send_more = || {
        stack.send_with(&producer, &(sent..sent + 8).map(|n| reservation(n, 1, *NOW)).collect::<Vec<_>>());
        sent += 8;
        sent
    };
    stack.api.until(&popular(""), "/items/0/score", send_more());

    let mut rebuild = stack.spawn(&format!("replay --rebuild --only ranking --since {}", day(*NOW)));
    while rebuild.is_running() && stack.redis.keys("*}:hold").is_empty() {
        pause(1);
    }
    // Ten times as many cancellations would make the rebuild outlast its hold.
    pause(20);
    if rebuild.is_running() {
        rebuild.signal(libc::SIGSTOP);
        stack.redis.run(&["DEL", &stack.key("{ranking}:hold")]);
        let (total, board) = (send_more(), stack.key(&format!("{{ranking}}:daily:{}", day(*NOW))));
        eventually(|| same(stack.redis.get::<i32>(&["ZSCORE", &board, "1"]), total));
        rebuild.signal(libc::SIGCONT);
    }
    within(120, || {
        send_more();
        same(rebuild.is_running(), false)
    });
    assert_eq!(rebuild.exit_code_within(1), Some(0), "{}", rebuild.log());
    stack.replay(&[reservation("waiting-0", 1, *NOW), reservation("waiting-149999", 1, *NOW)]);
    let total = send_more();
    stack.catches_up();
    assert_eq!(stack.api.until(&popular(""), "/items/0/score", total)["items"].as_array().unwrap().len(), 1);
}

#[test]
fn an_event_rejected_as_too_far_ahead_stays_rejected_when_it_is_read_again() {
    let stack = Stack::new(json!({}));
    let _tallyd = stack.start("run");
    stack.catches_up();
    let acceptable_from = chrono::Utc::now().timestamp() + 8;
    let times = [acceptable_from + DAY, *NOW];
    let counts = || {
        let key = |time: i64| stack.key(&format!("{{latency}}:api:response-time:{}", day(time)));
        times.map(|time| stack.redis.get::<u64>(&["LLEN", &key(time)]))
    };
    stack.send_raw("timings", &times.map(|time| timing("/", 1.0, time).to_string()));
    eventually(|| same(counts(), [0, 1]));
    eventually(|| same(chrono::Utc::now().timestamp() > acceptable_from + 1, true));

    let rebuild = || {
        let output = stack.cli("replay --rebuild --only latency");
        assert_eq!(counts(), [0, 1]);
        output.exits(3);
    };
    rebuild();
    stack.redis.run(&["FLUSHALL"]);
    eventually(|| same(counts()[1], 1));
    assert_eq!(counts(), [0, 1]);
    // It may have a second, later dead letter by now.
    rebuild();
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

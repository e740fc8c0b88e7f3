use crate::files::gzip;
use crate::harness::events::*;
use crate::harness::*;

fn count(stack: &Stack, time: i64) -> u64 {
    let _api = stack.start("serve");
    stack.api.get(&format!("admin/latency?date={}", day(time)))["count"].as_u64().unwrap()
}

fn table(rows: std::ops::Range<u32>) -> String {
    format!("occurredAt,route,durationMs\n{}", rows.map(|n| format!("{},/a,{n}\n", *NOW)).collect::<String>())
}

#[test]
fn a_file_counts_once_when_renamed_gzipped_grown_or_cut_short() {
    let stack = Stack::offline(json!({}));
    let (short, long) = (table(0..40_000), table(0..70_000));
    let replay = |bytes: &[u8]| {
        let name = unique();
        stack.write(&name, bytes);
        stack.cli(&format!("replay {name} --type request.timed --json")).json()["alreadyCounted"].take()
    };
    // As a log is found while it is being written: cut in its last cell, then in its first.
    assert_eq!(replay(&short.as_bytes()[..short.len() - 3]), 0);
    assert_eq!(replay(&long.as_bytes()[..short.len() + 4]), 40_000);
    assert_eq!(replay(&gzip(long.as_bytes())), 40_000);
    assert_eq!(replay(table(0..35_000).replace('\n', "\r\n").as_bytes()), 35_000);
    let input = std::fs::File::open({
        stack.write("piped", &long);
        stack.dir.path().join("piped")
    });
    Stack::finish(stack.command("replay - --type request.timed").stdin(input.unwrap())).exits(0).says("70000 of them");
    assert_eq!(count(&stack, *NOW), 70_000);
}

#[test]
fn different_files_that_start_alike_both_count() {
    let stack = Stack::offline(json!({}));
    let files = [table(0..50), table(0..49) + &format!("{},/b,1\n", *NOW), table(0..10) + &format!("{},/c,1", *NOW)];
    for (at, text) in files.iter().enumerate() {
        stack.write(&at.to_string(), text);
    }
    stack.cli("replay 0 1 2 --type request.timed").exits(0);
    stack.cli("replay 2 1 0 --type request.timed").exits(0);
    assert_eq!(count(&stack, *NOW), 111);
}

#[test]
fn no_choice_of_options_counts_a_line_twice() {
    let stack = Stack::offline(json!({ "mappings": { "far": { "time_zone": "Pacific/Honolulu" } } }));
    let days = [*NOW - 4 * DAY, *NOW - 2 * DAY];
    let events = days.map(|time| with(timing("/", 1.0, 0), json!({ "occurredAt": format!("{} 12:00", day(time)) })));
    stack.write("f", lines(&[&events[..], &[timing("/", 1.0, *NOW - 20 * DAY)]].concat()));
    let summary =
        stack.cli(&format!("replay f --json --until {}", day(days[0]))).exits(0).says("latency.retention_days").json();
    assert_eq!(
        summary,
        json!({ "read": 3, "applied": 1, "ignored": 1, "expired": 1, "rejected": 0, "alreadyCounted": 0, "conflicts": 0 })
    );
    stack.cli(&format!("replay f --since {}", day(days[0]))).exits(0);
    stack.cli("replay f --mapping far").exits(0);
    assert_eq!([days[0], days[0] + DAY, days[1], days[1] + DAY].map(|time| count(&stack, time)), [1, 0, 1, 0]);
}

#[test]
fn a_replay_killed_at_random_points_and_run_twice_at_once_gives_the_clean_result() {
    let (stack, events, mut rng) = (Stack::offline(json!({})), traffic(7, 120_000), fastrand::Rng::with_seed(7));
    stack.write("f", lines(&events));
    let mut interrupted = 0;
    for _ in 0..5 {
        // Killed after a number of scripts, so that the points do not depend on the machine's speed.
        let scripts = || {
            let stats: String = stack.redis.get(&["INFO", "commandstats"]);
            stats.split("evalsha:calls=").nth(1).map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
        };
        let (target, mut replay) = (scripts() + rng.u64(5..60), stack.spawn("replay f"));
        while replay.is_running() && scripts() < target {
            pause(5);
        }
        interrupted += u32::from(replay.is_running());
    }
    assert!(interrupted >= 4);
    for mut replay in [stack.spawn("replay f"), stack.spawn("replay f")] {
        assert_eq!(replay.exit_code_within(180), Some(0), "{}", replay.log());
    }
    let _api = stack.start("serve");
    stack.settles(&events);
}

#[test]
fn rejected_rows_are_saved_for_mending() {
    let stack = Stack::offline(json!({}));
    stack.write("f.csv", format!("route;durationMs;occurredAt\n/a;1;{0}\n\"/b;\";slow;{0}\n", *NOW));
    stack.cli("replay f.csv --type request.timed --rejects f.csv").exits(2);
    stack
        .cli("replay f.csv --type request.timed --rejects bad.csv")
        .exits(3)
        .says("f.csv, line 3: durationMs: is not a number")
        .says("--add");
    stack.write("bad.csv", stack.read("bad.csv").replace("slow", "900"));
    stack.cli("replay bad.csv --type request.timed --rejects f.csv --add").exits(0);
    assert_eq!((count(&stack, *NOW), stack.read("f.csv").as_str()), (2, ""));
}

#[test]
fn bad_lines_of_a_long_file_keep_their_numbers_and_their_order() {
    let (stack, good) = (Stack::offline(json!({})), timing("/", 1.0, *NOW).to_string());
    let bad = [2, 3277, 8192, 8193, 19_999];
    let line = |number| if bad.contains(&number) { format!("{{\"n\":{number}}}\n") } else { format!("{good}\n") };
    stack.write("f", (1..=20_000).map(line).collect::<String>());
    let output = stack.cli("replay f --rejects bad").exits(3);
    bad.iter().for_each(|number| contains(&output.err, &format!("f, line {number}: type")).unwrap());
    assert_eq!((stack.read("bad"), count(&stack, *NOW)), (bad.map(line).concat(), 19_995));
}

#[test]
fn a_log_cut_inside_a_number_or_read_with_a_needless_encoding_is_the_same_file() {
    let stack = Stack::offline(json!({}));
    let log = format!("\u{feff}{}", lines(&[timing("/방", 1.0, *NOW), timing("/", 12.5, *NOW)]));
    stack.write("f", &log[..log.find("12.5").unwrap() + 3]);
    stack.cli("replay f").exits(3);
    stack.write("f", log);
    stack.cli("replay f --encoding cp949").exits(0);
    assert_eq!(count(&stack, *NOW), 2);
}

#[test]
fn a_file_that_is_saved_again_in_another_encoding_is_the_same_file() {
    let text = lines(&[timing("/방", 1.0, *NOW), timing("/", 2.0, *NOW)]);
    for replays in
        [["replay korean --encoding cp949", "replay utf-8"], ["replay utf-8", "replay korean --encoding cp949"]]
    {
        let stack = Stack::offline(json!({}));
        stack.write("utf-8", &text);
        stack.write("korean", encoding_rs::EUC_KR.encode(&text).0);
        for replay in replays {
            stack.cli(replay).exits(0);
            assert_eq!(count(&stack, *NOW), 2, "{replay}");
        }
    }
}

/// Without `--encoding` the file's own bytes are remembered, as 0.2 remembered them also with that option.
#[test]
fn a_file_that_is_known_by_its_bytes_counts_once_when_its_encoding_is_named() {
    for routes in [["/방", "/"], ["/", "/방"]] {
        let stack = Stack::offline(json!({}));
        stack.write("f", encoding_rs::EUC_KR.encode(&lines(&routes.map(|route| timing(route, 1.0, *NOW)))).0);
        stack.cli("replay f").exits(3);
        assert_eq!(count(&stack, *NOW), 1);
        for _ in 0..2 {
            stack.cli("replay f --encoding cp949").exits(0);
            assert_eq!(count(&stack, *NOW), 2);
        }
    }
}

#[test]
fn send_publishes_any_file_and_replay_runs_beside_the_worker() {
    let mapping =
        json!({ "type": "request.timed", "fields": { "route": "label", "durationMs": "s" }, "duration_unit": "s" });
    let (stack, mut events) = (Stack::new(json!({ "mappings": { "m": mapping } })), traffic(8, 2000));
    let _tallyd = stack.start("run");
    stack.write("sent", lines(&events[..1000]) + "{}\n");
    stack.write("table", format!("label,s,occurred_at\n/t,0.25,{}\n", *NOW));
    assert_eq!(
        stack.cli("send sent --json").exits(3).json(),
        json!({ "read": 1001, "sent": 1000, "ignored": 0, "rejected": 1 })
    );
    stack.cli("send table --mapping m").exits(0);
    stack.replay(&events[1000..]);
    events.push(timing("/t", 250.0, *NOW));
    stack.settles(&events);
}

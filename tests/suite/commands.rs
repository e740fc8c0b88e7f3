use std::process::Command;

use crate::harness::events::*;
use crate::harness::*;

#[test]
fn the_demo_s_printed_lines_work_and_it_leaves_nothing_behind() {
    for (options, signal) in [("demo", libc::SIGINT), ("demo --empty", libc::SIGKILL)] {
        let stack = Stack::offline(json!({}));
        let mut demo = stack.start(options);
        let printed =
            |start: &str| demo.log().lines().map(str::trim).find(|line| line.starts_with(start)).unwrap().to_owned();
        let shell = |line: String| run(Command::new("sh").args(["-c", &line]).env("no_proxy", "*"));
        let sending = demo.log().lines().find(|line| line.contains("/api/v1/events")).unwrap().to_owned();
        contains(&shell(sending), r#""accepted":1"#).unwrap();
        eventually(|| contains(&shell(printed("curl '")), "my-hotel"));
        if options == "demo" {
            stack.api.until("rankings/fastest-lap?period=all", "/total", 10);
            stack.api.until("rankings/revenue?period=7d&filter=kind:Hanok", "/items/0/details/kind", "Hanok");
            eventually(|| contains(&shell(printed("curl -H 'Authorization: Bearer test-admin")), r#""state":"ok""#));
            stack.api.until("forms/1/statistics", "/masked", false);
            stack.api.until("forms/3/statistics", "/masked", true);
            assert!(!stack.api.get("forms/1/statistics")["questions"].as_array().unwrap().is_empty());
            stack.api.until("admin/forms/4/statistics", "/formId", "4");
            assert_eq!(stack.api.reply("forms/4/statistics").unwrap().status, 404);
        }
        contains(&demo.log(), "temporary").unwrap();
        let path = std::path::PathBuf::from(printed("'").rsplit('\'').nth(1).unwrap());
        let settings: Value = toml::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
        demo.signal(signal);
        assert_eq!(demo.exit_code_within(10), (signal == libc::SIGINT).then_some(0));
        let redis = &settings["redis"]["url"].as_str().unwrap()["redis://".len()..];
        eventually(|| {
            same((std::net::TcpStream::connect(redis).is_ok(), path.parent().unwrap().exists()), (false, false))
        });
        assert_eq!(stack.redis.keys("*"), [""; 0], "the user's own Redis is left alone");
    }
}

#[test]
fn check_fails_on_what_stops_tallyd_and_warns_of_the_rest() {
    let mut stack = Stack::new(json!({}));
    stack.cli("check").exits(0).says("appendonly yes").says("lone worker");
    stack.redis.run(&["CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "volatile-lru"]);
    stack.cli("check").exits(1).says("volatile-lru").says("noeviction");
    let worker = stack.spawn("worker");
    eventually(|| contains(&worker.log(), "noeviction"));

    let nowhere = format!("127.0.0.1:{}", free_port());
    let urls = json!({ "redis": { "url": format!("redis://{nowhere}") }, "database": { "url": format!("postgres://{nowhere}/x") } });
    stack.configure(with(urls, json!({ "latency": { "topics": ["absent"] } })));
    let report = stack.cli("check --json").exits(1).json();
    let errors = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["level"] == "error" && finding["mend"].is_string());
    assert_eq!(each(&errors.cloned().collect(), "subject"), json!(["topic absent", "Redis", "database"]));
}

#[test]
fn status_shows_lag_and_that_no_worker_reads() {
    let mut stack = Stack::new(json!({}));
    stack.send(&timings("/", 6));
    stack.cli("status").exits(4).says("latency is stopped: no worker is reading it");
    assert_eq!(each(&stack.cli("status --json").json()["projections"], "lag"), json!([0, 6, 0, 0]));
    stack.redis.kill();
    assert_eq!(each(&stack.cli("status --json").exits(1).json()["projections"], "lag"), json!([null, null, 0, 0]));
}

#[test]
fn dead_letters_are_listed_once_and_can_be_mended_and_sent_again() {
    let stack = Stack::new(json!({}));
    stack.send_raw("timings", &[format!("{:#}", with(timing("/", 1.0, *NOW), json!({ "type": "request\u{1b}[2J" })))]);
    let _tallyd = stack.start("run");
    stack.catches_up();
    stack.redis.run(&["FLUSHALL"]);
    eventually(|| same(stack.broker.read_all(&stack.topic("dead")).len(), 2));
    let table = stack.cli("dead-letters").exits(0).out;
    assert!(table.lines().count() == 2 && !table.contains('\u{1b}'), "{table}");
    stack.write("mended", stack.cli("dead-letters --export").out.replace("\\u001b[2J", ".timed"));
    stack.cli("send mended").exits(0);
    stack.api.until(&latency(""), "/count", 1);
}

#[test]
fn wrong_usage_or_settings_exit_with_2_and_quote_no_password() {
    for (settings, command, named) in [
        (json!({}), "replay", "FILE"),
        (json!({}), "replay f --yes", "--rebuild"),
        (json!({}), "replay f --mapping none", "mappings.none"),
        (json!({}), "serve --config absent.toml", "absent.toml"),
        (json!({ "ranking": { "topic": [] } }), "serve", "ranking.topic"),
        (json!({ "mappings": { "m": { "fields": { "hotel": "x" } } } }), "serve", "fields.hotel"),
        (json!({ "kafka": { "properties": { "sasl.pasword": "hunter2" } } }), "worker", "sasl.pasword"),
        (json!({ "redis": { "url": "redis://:hunter2@[" } }), "serve", "redis.url"),
        (json!({ "database": { "url": "mysql://a:hunter2@b/c" } }), "serve", "external"),
    ] {
        assert!(!Stack::offline(settings).cli(command).exits(2).says(named).err.contains("hunter2"));
    }
}

#[test]
fn bash_completes_commands_and_options_whatever_the_settings() {
    let stack = Stack::offline(json!({ "misspelt": true }));
    stack.write("completions", stack.cli("completions bash").exits(0).out);
    let offered = |words: &str, before: &str, last: &str| {
        let script = format!(
            "source completions; COMP_WORDS=(tallyd {words} {last}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _tallyd tallyd {last} {before}; echo -n ${{COMPREPLY[*]}}"
        );
        run(Command::new("bash").args(["-c", &script]).current_dir(&stack.dir))
    };
    assert_eq!([offered("", "tallyd", "dead"), offered("replay", "replay", "--dry")], ["dead-letters", "--dry-run"]);
}

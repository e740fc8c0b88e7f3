use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::harness::events::*;
use crate::harness::*;

#[test]
fn with_redis_dead_or_frozen_readers_fall_back_and_then_return() {
    let mut stack = Stack::offline(json!({}));
    let created = |id, days: i64| with(accommodation(id, "ACTIVE"), json!({ "createdAt": *NOW - days * DAY }));
    let places = [
        created(1, 1),
        created(2, 40),
        accommodation(3, "ACTIVE"),
        accommodation(4, "ACTIVE"),
        accommodation(5, "CLOSED"),
    ];
    stack.replay(&[&places[..], &applicants("7", 5), &[reservation(1, 2, *NOW), timing("/", 1.0, *NOW)]].concat());
    stack.redis.run(&["SAVE"]);
    let api = stack.start("serve");
    for frozen in [true, false] {
        stack.api.until(&latency(""), "/count", 1);
        if frozen {
            stack.redis.set_frozen(true)
        } else {
            stack.redis.kill()
        }
        let figures = stack.api.get(&latency(""));
        assert_eq!((&figures["state"], &figures["p50Ms"]), (&json!("unavailable"), &json!(null)));
        let items = stack.api.until(&popular(""), "/source", "fallback")["items"].take();
        assert_eq!((each(&items, "accommodationId"), &items[0]["score"]), (json!(["1", "4", "3", "2"]), &json!(null)));
        assert_eq!(stack.api.get("forms/7/statistics")["totalApplicants"], 5);
        stack.api.get("/readyz");
        stack.api.until("admin/status", "/stores/redis/state", "unavailable");
        if frozen {
            stack.redis.set_frozen(false)
        } else {
            stack.redis.restart()
        }
        stack.api.until(&popular(""), "/items/0/score", 1);
        stack.api.until(&latency(""), "/count", 1);
    }
    assert!(stack.api.metric(&["fallback_answers_total", "ranking"]) >= 2.0);
    assert!(api.log().lines().count() < 20, "an outage is not logged on every retry: {}", api.log());
}

#[test]
fn with_the_database_down_cached_answers_serve_and_the_rest_are_503() {
    let mut postgres = Postgres::new();
    let stack = Stack::offline(json!({ "database": { "url": postgres.url() } }));
    let private = json!({
        "type": "form.changed", "formId": "9", "occurredAt": *NOW, "statisticsVisibility": "private"
    });
    let others = [private, accommodation(1, "ACTIVE"), reservation(1, 1, *NOW)];
    stack.replay(&[&applicants("7", 5)[..], &applicants("8", 5), &others].concat());
    let _api = stack.start("serve");
    let ranked = stack.api.get(&popular(""))["items"].take();
    let cached = ["forms/7/statistics", "admin/forms/9/statistics"];
    let before = cached.each_ref().map(|path| stack.api.get(path));
    postgres.stop();
    pause(600);
    assert_eq!(cached.each_ref().map(|path| stack.api.get(path)), before);
    assert_eq!(stack.api.until(&popular(""), "/state", "stale")["items"], ranked);
    // The private form is cached, but must look like the unknown one.
    for path in [&popular("&limit=3"), "forms/8/statistics", "forms/9/statistics", "forms/10/statistics", "admin/forms"]
    {
        let reply = stack.api.reply(path).unwrap();
        assert_eq!(
            (reply.status, reply.header("retry-after"), &reply.json()["code"]),
            (503, "1", &json!("UNAVAILABLE"))
        );
    }
    contains(&stack.api.get("admin/status")["stores"]["database"]["error"].to_string(), "refused").unwrap();
    postgres.start();
    stack.api.until("forms/8/statistics", "/totalApplicants", 5);
    pause(600);
    assert_eq!(stack.api.reply("forms/9/statistics").unwrap().status, 404);
}

#[test]
fn the_api_starts_with_every_server_down() {
    let nowhere = format!("127.0.0.1:{}", free_port());
    let settings = json!({ "kafka": { "brokers": nowhere }, "database": { "url": format!("postgres://{nowhere}/x") } });
    let mut stack = Stack::offline(settings);
    stack.redis.kill();
    let _tallyd = stack.start("run");
    assert_eq!(
        ["/readyz", &popular(""), &latency(""), "admin/status"].map(|path| stack.api.reply(path).unwrap().status),
        [503, 503, 200, 200]
    );
}

/// For this process and those that it starts.
fn allow_many_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(10_000));
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
}

fn open(api: Api, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", api.0)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn status(mut stream: &TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

#[test]
fn connections_and_requests_past_the_limits_are_refused_and_idle_ones_closed() {
    allow_many_files();
    let stack = Stack::offline(json!({}));
    let _api = stack.start("serve");
    assert_eq!(status(&open(stack.api, &format!("GET / HTTP/1.1\r\nx: {}", "y".repeat(33_000)))), "431");
    let slow: Vec<TcpStream> = (0..2100).map(|_| open(stack.api, "GET /healthz HTTP/1.1\r\n")).collect();
    stack.api.get("/healthz");
    let refusal = stack.api.reply("rankings").unwrap();
    assert_eq!((refusal.status, &refusal.json()["code"]), (503, &json!("UNAVAILABLE")));
    assert_eq!((&slow[0]).read(&mut [0]).unwrap(), 0);
    eventually(|| stack.api.try_get("rankings"));
}

#[test]
fn slow_clients_leave_file_descriptors_for_the_probes_and_the_idle_limit_is_a_setting() {
    let stack = Stack::offline(json!({ "http": { "idle_timeout": "2s" } }));
    let limited = format!("ulimit -n 200; exec '{}' serve", stack.binary.display());
    let mut command = std::process::Command::new("sh");
    // The sockets of other tests' built-in brokers would be inherited, and use up the limit.
    let close_inherited = || {
        for descriptor in 3..200 {
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        Ok(())
    };
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, close_inherited) };
    let api = Process::start(command.args(["-c", &limited]).current_dir(&stack.dir), stack.dir.path());
    api.wait_for_port(stack.api.0);
    let mut kept = open(stack.api, "GET /healthz HTTP/1.1\r\n\r\n");
    kept.read_to_end(&mut Vec::new()).unwrap();
    let _slow: Vec<TcpStream> = (0..220).map(|_| open(stack.api, "GET /")).collect();
    stack.api.get("/readyz");
    assert!(stack.api.metric(&["http_refused_total"]) > 100.0);
}

#[test]
fn a_flood_of_unknown_forms_is_shed_and_leaves_nothing_in_redis() {
    allow_many_files();
    let forms = "select id, null as title, null as opens_at, null as closes_at from (select 7 as id from pg_sleep(0.2) offset 0) slow";
    let applications = "select 1 as id, 7 as form_id, null as gender, null as faculty, null as admission_year, now() as submitted_at, null as withdrawn_at";
    let queries = json!({ "forms": forms, "applications": applications });
    let stack =
        Stack::offline(json!({ "database": { "url": postgres_database(), "mode": "external", "queries": queries } }));
    let _api = stack.start("serve");
    let known = stack.api.get("forms/7/statistics");
    let flood: Vec<TcpStream> =
        (100..700).map(|id| open(stack.api, &format!("GET /api/v1/forms/{id}/statistics HTTP/1.1\r\n\r\n"))).collect();
    assert_eq!(stack.api.until("forms/7/statistics", "/totalApplicants", 1), known);
    let statuses: std::collections::BTreeSet<String> = flood.iter().map(status).collect();
    assert_eq!(statuses, ["404".into(), "503".into()].into());
    assert!(stack.api.metric(&["http_refused_total"]) > 0.0);
    eventually(|| same(stack.redis.keys("*{forms}*").len(), 1));
}

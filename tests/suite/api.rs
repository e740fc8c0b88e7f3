use crate::harness::events::*;
use crate::harness::*;

const ADMIN: [&str; 7] =
    ["latency", "latency/routes", "latency/series", "forms", "forms/1/statistics", "status", "unknown"];

#[test]
fn errors_are_problems_with_stable_codes() {
    let stack = Stack::offline(json!({}));
    let _api = stack.start("serve");
    for (path, status, code) in [
        ("accommodations/popular?limit=101", 400, "INVALID_PARAMETER"),
        ("accommodations/popular?limit=1&limit=2", 400, "INVALID_PARAMETER"),
        ("accommodations/popular?period=yearly", 400, "INVALID_PARAMETER"),
        ("accommodations/popular?date=0000-01-01", 404, "OUT_OF_RETENTION"),
        ("admin/latency?date=2026-02-30", 400, "INVALID_PARAMETER"),
        ("admin/latency/series?date=2001-01-01", 404, "OUT_OF_RETENTION"),
        ("admin/latency/routes?sort=name", 400, "INVALID_PARAMETER"),
        ("forms/1/statistics?dimensions=AGE", 400, "INVALID_PARAMETER"),
        ("forms/%00%FF/statistics", 404, "FORM_NOT_FOUND"),
        ("nope", 404, "NOT_FOUND"),
    ] {
        let reply = stack.api.reply(path).unwrap();
        assert_eq!(
            (reply.status, reply.header("content-type"), &reply.json()["code"]),
            (status, "application/problem+json", &json!(code)),
            "{path}"
        );
    }
    assert_eq!(stack.api.request("POST", "/api/v1/accommodations/popular", &[], "x").unwrap().status, 405);
    assert_eq!(stack.api.get("accommodations/popular?period=weekly&date=9999-12-31&limit=")["items"], json!([]));
}

#[test]
fn admin_routes_need_the_token_and_are_off_without_one() {
    let mut stack = Stack::offline(json!({}));
    let codes = |stack: &Stack, header: &str| {
        let _api = stack.start("serve");
        ADMIN.map(|path| {
            stack.api.request("GET", &format!("/api/v1/admin/{path}"), &[("Authorization", header)], "").unwrap().json()
                ["code"]
                .take()
        })
    };
    for header in ["", "Bearer ", "Bearer test-admin", TOKEN] {
        assert_eq!(codes(&stack, header), ["UNAUTHORIZED"; 7]);
    }
    stack.settings["http"].as_object_mut().unwrap().remove("admin_token");
    stack.configure(json!({}));
    assert_eq!(codes(&stack, "Bearer "), ["ADMIN_DISABLED"; 7]);
}

#[test]
fn public_answers_may_be_cached_and_admin_ones_not() {
    let stack =
        Stack::offline(json!({ "http": { "cors_origins": ["https://a.example"] }, "statistics": { "topics": [] } }));
    stack.replay(&applicants("7", 5));
    let _api = stack.start("serve");
    let path = "/api/v1/forms/7/statistics";
    let first = stack.api.reply(path).unwrap();
    assert_eq!(first.header("cache-control"), "public, max-age=1");
    let again = || {
        stack
            .api
            .request(
                "GET",
                path,
                &[("If-None-Match", &format!("\"x\", {}", first.header("etag").trim_start_matches("W/")))],
                "",
            )
            .unwrap()
    };
    assert_eq!((again().status, again().text.as_str(), again().header("etag")), (304, "", first.header("etag")));
    stack.replay(&applicants("7", 6));
    eventually(|| same(again().status, 200));
    let exact = stack.api.reply("admin/forms/7/statistics").unwrap();
    assert_eq!((exact.header("cache-control"), exact.header("etag")), ("no-store", ""));

    let preflight = |origin| {
        stack
            .api
            .request(
                "OPTIONS",
                "/api/v1/admin/status",
                &[("Origin", origin), ("Access-Control-Request-Method", "GET")],
                "",
            )
            .unwrap()
    };
    assert_eq!(preflight("https://a.example").header("access-control-allow-origin"), "https://a.example");
    assert_eq!(preflight("https://b.example").header("access-control-allow-origin"), "");
}

#[test]
fn a_lone_worker_serves_its_probes_and_counters_start_at_zero() {
    let api = Api(free_port());
    let mut stack =
        Stack::new(json!({ "worker": { "listen": format!("127.0.0.1:{}", api.0) }, "log": { "format": "json" } }));
    let worker = stack.spawn("worker");
    eventually(|| api.try_get("/readyz"));
    for name in
        ["records_total", "gaps_total", "cache_requests_total", "database_queries_total", "fallback_answers_total"]
    {
        assert_eq!(api.metric(&[name]), 0.0);
    }
    assert_eq!(api.reply(&popular("")).unwrap().status, 404);
    eventually(|| {
        contains(&api.reply("/metrics")?.text, "tallyd_partition_lag{partition=\"3\",projection=\"latency\"")
    });
    stack.redis.kill();
    stack.send(&timings("/", 5));
    eventually(|| {
        same(
            (
                api.metric(&["partition_lag"]),
                api.metric(&["projection_stopped", "latency"]),
                api.reply("/readyz")?.status,
            ),
            (5.0, 1.0, 503),
        )
    });
    assert!(worker.log().lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string()));
}

#[test]
#[ignore = "needs scripts/test --full"]
fn the_alert_rules_pass_their_tests_and_name_metrics_that_exist() {
    let promtool = |arguments: [&str; 3]| {
        run(std::process::Command::new("promtool")
            .args(arguments)
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docker")))
    };
    promtool(["check", "rules", "alerts.yaml"]);
    promtool(["test", "rules", "alerts.test.yaml"]);
    promtool(["test", "rules", "latency-alerts.test.yaml"]);
    let stack = Stack::new(json!({}));
    let _tallyd = stack.start("run");
    let words = include_str!("../../docker/alerts.yaml").split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("tallyd_")) {
        eventually(|| contains(&stack.api.reply("/metrics")?.text, name));
    }
}

//! Several namespaces, or workers with different settings, on the same servers.

use rdkafka::Message;
use rdkafka::message::Headers;

use crate::harness::events::*;
use crate::harness::*;

/// Two namespaces on one database, and its URL: SQLite, then PostgreSQL.
fn pairs() -> impl Iterator<Item = (Stack, Stack, String)> {
    [false, true].into_iter().map(|postgres| {
        let first =
            Stack::new(if postgres { json!({ "database": { "url": postgres_database() } }) } else { json!({}) });
        let url = first.settings["database"]["url"].as_str().unwrap().to_owned();
        (first, Stack::new(json!({ "database": { "url": url } })), url)
    })
}

fn namespace(stack: &Stack) -> String {
    stack.settings["namespace"].as_str().unwrap().to_owned()
}

#[track_caller]
fn is_refused(stack: &Stack) {
    stack.write("f", lines(&[with(accommodation(1, "CLOSED"), json!({ "occurredAt": *NOW }))]));
    for line in ["replay f", "replay --rebuild --yes", "worker", "serve"] {
        let mut process = stack.spawn(line);
        assert_eq!(process.exit_code_within(30), Some(1), "{line}: {}", process.log());
        contains(&process.log(), "table_prefix").unwrap();
        contains(&process.log(), "update tallyd_owner set namespace").unwrap();
    }
}

#[test]
fn a_database_refuses_a_second_namespace_until_it_is_handed_over() {
    for (first, second, url) in pairs() {
        first.replay(&[accommodation(1, "ACTIVE")]);
        is_refused(&second);
        sql(&url, &format!("update tallyd_owner set namespace = '{}'", namespace(&second)));
        is_refused(&first);
        second.replay(&[reservation(1, 1, *NOW)]);
        let _api = second.start("serve");
        second.settles(&[accommodation(1, "ACTIVE"), reservation(1, 1, *NOW)]);
    }
}

#[test]
fn two_namespaces_share_a_database_under_different_table_prefixes() {
    for (production, mut staging, _) in pairs() {
        staging.configure(json!({ "database": { "table_prefix": "staging_" } }));
        let (real, rehearsed) = (traffic(30, 1000), traffic(31, 1000));
        production.send(&real);
        staging.send(&rehearsed);
        let _running = [production.start("run"), staging.start("run")];
        staging.settles(&rehearsed);
        staging.cli("replay --rebuild").exits(0);
        staging.settles(&rehearsed);
        production.settles(&real);
    }
}

#[test]
fn each_namespace_sees_its_own_dead_letters_and_those_that_name_none() {
    let mut stack = Stack::new(json!({}));
    let first = stack.settings.clone();
    stack.broker.create_topics(&[stack.topic("other")], &[]);
    let second = json!({
        "namespace": unique(),
        "database": { "url": format!("sqlite://{}/other.db", stack.dir.path().display()) },
        "latency": { "topics": [stack.topic("other")] },
    });
    stack.send_raw("dead", &["unnamed"]);
    let environments = [(first, "timings"), (second, "other")];
    for (settings, topic) in &environments {
        stack.configure(settings.clone());
        stack.send_raw(topic, &[topic]);
        let _tallyd = stack.start("run");
        stack.catches_up();
    }
    let letters = stack.broker.read_all(&stack.topic("dead"));
    for (settings, topic) in environments {
        stack.configure(settings);
        let export = stack.cli("dead-letters --export").exits(0).json_lines();
        let mut values = Vec::from_iter(export.iter().map(|line| line["value"].as_str().unwrap()));
        values.sort_unstable();
        assert_eq!(values, [topic, "unnamed"]);
        let letter = letters.iter().find(|letter| letter.payload() == Some(topic.as_bytes())).unwrap();
        let header = letter.headers().unwrap().iter().find(|header| header.key == "tallyd.namespace");
        assert_eq!(header.and_then(|header| header.value), Some(namespace(&stack).as_bytes()));
    }
}

#[test]
fn a_feature_that_is_left_out_has_no_topic_no_table_and_no_route() {
    let stack = Stack::without_topics(Broker::usual(), json!({ "features": ["latency"] }));
    stack.broker.create_topics(&[stack.topic("timings"), stack.topic("dead")], &[]);
    stack.cli("check").exits(0);
    let events = timings("/", 8);
    stack.send(&events);
    let _tallyd = stack.start("run");
    stack.settles(&events);
    assert_eq!(each(&stack.catches_up()["projections"], "name"), json!(["latency"]));
    assert_eq!(stack.api.reply("/readyz").unwrap().status, 200);
    for route in ["accommodations/popular", "forms/7/statistics", "admin/forms", "admin/forms/7/statistics"] {
        let reply = stack.api.reply(route).unwrap();
        assert_eq!((reply.status, &reply.json()["code"]), (404, &json!("NOT_FOUND")), "{route}");
    }
    stack.cli("replay --rebuild").exits(0);
    assert!(!stack.dir.path().join("tallyd.db").exists());
}

#[test]
fn workers_whose_settings_differ_in_meaning_say_so_until_one_stops() {
    let mut stack = Stack::new(json!({}));
    let shows = |stack: &Stack, state: &str, differing: Value| {
        eventually(|| {
            let status = stack.api.try_get("admin/status")?;
            for projection in status["projections"].as_array().unwrap() {
                let expected = if projection["name"] == "latency" { differing.clone() } else { json!([]) };
                same(&projection["differingSettings"], &expected)?;
            }
            same(&status["state"], state)
        })
    };
    let gauge = |api: Api, value: f64| eventually(|| same(api.metric(&["settings_differ", "\"latency\""]), value));
    let first = stack.start("run");
    shows(&stack, "ok", json!([]));

    // How long answers are cached changes no figure.
    stack.configure(json!({ "latency": { "include_prefixes": ["/api"] }, "ranking": { "cache_ttl": "5s" } }));
    let other_api = Api(free_port());
    let mut second = stack.start_at("run", other_api);
    shows(&stack, "degraded", json!(["latency.include_prefixes"]));
    for (worker, api) in [(&first, stack.api), (&second, other_api)] {
        let is_warning = |line: &str| line.contains("settings differ") && line.contains("latency.include_prefixes");
        eventually(|| if worker.log().lines().any(is_warning) { Ok(()) } else { Err(worker.log()) });
        gauge(api, 1.0);
    }
    stack.cli("status").exits(4).says("latency.include_prefixes");

    second.stop(libc::SIGTERM);
    shows(&stack, "ok", json!([]));
    gauge(stack.api, 0.0);
}

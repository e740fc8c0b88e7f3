use super::load;

#[tokio::test]
async fn the_environment_wins_and_keeps_text_as_text() {
    let file = "[kafka]\nbrokers = 'a:1'\nproperties = { sasl.password = 'old', 'session.timeout.ms' = 6000 }";
    let environment = [
        ("TALLYD_KAFKA__BROKERS", "b:2"),
        ("TALLYD_KAFKA__PROPERTIES__SASL_PASSWORD", "007"),
        ("TALLYD_RANKING__TOPICS", "a, b"),
        ("TALLYD_LATENCY__TOPICS", ""),
        ("TALLYD_STATISTICS__TOPICS", r#"["c"]"#),
        ("TALLYD_LATENCY__MAX_ROUTES", "5"),
        ("TALLYD_LATENCY__EXCLUDE_SUBSTRINGS", "/a,/b"),
        ("TALLYD_HTTP__ADMIN_TOKEN", "123456"),
        ("TALLYD_PORT", "tcp://10.0.0.1:80"),
        ("TALLYD_API_SERVICE_HOST", "10.0.0.1"),
        ("TALLYD_PORT_8080_TCP_ADDR", "10.0.0.1"),
    ];
    let app = load(file, &environment).unwrap();
    let config = &app.config;
    assert_eq!(config.kafka.brokers, "b:2");
    assert_eq!(config.kafka.properties["sasl.password"], "007");
    assert_eq!(config.kafka.properties["session.timeout.ms"], "6000");
    assert_eq!(app.input_topics(), ["a", "b", "accommodations", "c"]);
    assert_eq!(app.settings["latency"]["max_routes"], 5.into());
    assert_eq!(app.settings["latency"]["exclude_substrings"], vec!["/a", "/b"].into());
    assert_eq!(config.http.admin_token.as_ref().unwrap(), "123456");
}

#[tokio::test]
async fn a_mistake_is_named_and_no_secret_is_quoted() {
    for (text, environment, named) in [
        ("[ranking]\nretension_days = 3", None, "retension_days"),
        ("", Some(("TALLYD_REDIS_URL", "redis://:hunter2@x")), "TALLYD_REDIS_URL"),
        ("", Some(("TALLYD_REDIS", "redis://:hunter2@x")), "TALLYD_REDIS"),
        ("", Some(("TALLYD_LATENCY__MAX_ROUTES", "many")), "TALLYD_LATENCY__MAX_ROUTES"),
        ("[http]\nadmin_token = hunter2", None, "line 2"),
        ("[ranking]\ncache_ttl = 60", None, "such as \"60s\""),
        ("[latency]\ndedupe_window = '18446744073709551615s 1000000000ns'", None, "latency.dedupe_window"),
        ("[latency.objectives.a]\nunder_ms = 300\ntarget = 99", None, "latency.objectives.a.target"),
        ("time_zone = 'Seoul'", None, "time_zone"),
        ("[statistics]\nrelease_step = 0", None, "statistics.release_step"),
        ("[kafka.properties]\nenable.auto.commit = true", None, "enable.auto.commit"),
        ("[kafka]\ndead_letter_topic = 'reservations'", None, "dead_letter_topic"),
        ("namespace = 'a{b}'", None, "namespace"),
        ("features = ['rankin']", None, "features"),
        ("[kafka.properties]\ntopic.request.required.acks = 0", None, "topic.request.required.acks"),
        ("[kafka.properties]\nlinger.ms = 1\nqueue.buffering.max.ms = 2", None, "linger.ms and queue.buffering.max.ms"),
        ("[latency]\nroutes = ['/{*a}/b']", None, "latency.routes"),
        ("[mappings.a]\npattern = '(?<path>'", None, "mappings.a: pattern"),
        ("[mappings.a]\npattern = '(.*)'", None, "no named group"),
        ("[mappings.a]\neach = 'key:'", None, "each"),
        ("[mappings.a]\nfields.path = 'join:{a'", None, "fields.path"),
    ] {
        let error = load(text, environment.as_slice()).err().unwrap();
        assert!(error.contains(named) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn the_annotated_example_shows_the_defaults() {
    let mut example = load(include_str!("../../../schemas/tallyd.example.toml"), &[]).unwrap().settings.clone();
    for examples in ["mappings", "rankings"] {
        assert!(!std::mem::take(example[examples].as_table_mut().unwrap()).is_empty());
    }
    assert_eq!(example, load("", &[]).unwrap().settings);
}

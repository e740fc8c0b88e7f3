//! The public statistics under the default settings.

use crate::harness::events::*;
use crate::harness::*;

const PUBLIC: &str = "forms/7/statistics";

fn person(number: usize, gender: char) -> Value {
    with(submission("7", number, *NOW - 1000 + number as i64), json!({ "gender": gender }))
}

fn people(first: usize, genders: &str) -> Vec<Value> {
    (first..).zip(genders.chars()).map(|(number, gender)| person(number, gender)).collect()
}

fn erasure(number: usize) -> Value {
    json!({ "type": "application.erased", "formId": "7", "applicationId": number.to_string() })
}

/// As in `10: FEMALE=5 +5`, once the form has so many applicants.
#[track_caller]
fn genders(stack: &Stack, total: u32) -> String {
    let answer = stack.api.until(PUBLIC, "/totalApplicants", total);
    let buckets = answer["results"][0]["buckets"].as_array().unwrap().iter();
    let buckets =
        String::from_iter(buckets.map(|bucket| format!(" {}={}", bucket["key"].as_str().unwrap(), bucket["count"])));
    format!("{}:{buckets} +{}", answer["breakdownSize"], answer["results"][0]["withheld"])
}

#[test]
fn the_first_release_is_the_model_s() {
    for seed in 0..3 {
        let (stack, events) = (Stack::offline(json!({})).with_default_masking(), traffic(seed, 6000));
        stack.write("f", lines(&events));
        stack.cli("replay f").exits(0);
        let _api = stack.start("serve");
        Model::of(&events).forms.verify_masked(stack.api, 10, 5).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}

#[test]
fn ten_alike_show_as_more_than_five() {
    let stack = Stack::offline(json!({})).with_default_masking();
    stack.write("f", lines(&people(0, "FFFFFFFFFFMMMM")));
    stack.cli("replay f").exits(0);
    let _api = stack.start("serve");
    assert_eq!(genders(&stack, 14), "10: FEMALE=5 +5");
}

#[test]
fn a_count_does_not_tell_of_everybody_after_withdrawals() {
    let stack = Stack::offline(json!({})).with_default_masking();
    let gone = people(0, "MMMM").into_iter().map(|person| with(person, json!({ "withdrawnAt": *NOW - 990 })));
    stack.replay(&[gone.collect(), people(4, &"F".repeat(16))].concat());
    let _api = stack.start("serve");
    assert_eq!(genders(&stack, 16), "16: FEMALE=10 +6");
}

#[test]
fn a_rebuild_makes_a_new_release_only_if_it_changes_the_applications() {
    for settings in [json!({}), json!({ "database": { "url": postgres_database() } })] {
        let mut stack = Stack::new(settings).with_default_masking();
        let with_sex = |person: Value| with(person, json!({ "sex": "M" }));
        stack.send_raw(
            "applications",
            &Vec::from_iter(people(0, "FFFFFFMMMM").into_iter().map(|it| with_sex(it).to_string())),
        );
        let tallyd = stack.start("run");
        stack.catches_up();
        assert_eq!(genders(&stack, 10), "10: FEMALE=5 +5");
        stack.send_raw("applications", &[person(0, 'M'), person(10, 'M')].map(|it| with_sex(it).to_string()));
        stack.catches_up();
        stack.cli("replay --rebuild --only statistics").exits(0);
        pause(800);
        assert_eq!(genders(&stack, 11), "10: FEMALE=5 +5");

        drop(tallyd);
        stack.configure(json!({ "mappings": { stack.topic("applications"): { "fields": { "gender": "sex" } } } }));
        stack.cli("replay --rebuild --only statistics").exits(0);
        let _api = stack.start("serve");
        assert_eq!(genders(&stack, 11), "10: MALE=5 +5");
    }
}

#[test]
fn edits_withdrawals_late_events_and_erasures_wait_for_the_next_step() {
    for settings in [json!({}), json!({ "database": { "url": postgres_database() } })] {
        let stack = Stack::offline(settings).with_default_masking();
        stack.replay(&people(10, "FFFFFFMMMMMMMM"));
        let api = stack.start("serve");
        assert_eq!(genders(&stack, 14), "10: FEMALE=5 +5");

        let withdrawal =
            json!({ "type": "application.withdrawn", "formId": "7", "applicationId": "11", "withdrawnAt": *NOW - DAY });
        let changes = [(vec![person(10, 'M'), person(0, 'M')], 15), (vec![withdrawal], 14), (vec![erasure(12)], 13)];
        for (events, total) in changes {
            stack.replay(&events);
            assert_eq!(genders(&stack, total), "10: FEMALE=5 +5");
        }
        drop(api);
        stack.redis.run(&["FLUSHALL"]);
        let _api = stack.start("serve");
        assert_eq!(genders(&stack, 13), "10: FEMALE=5 +5");
        stack.replay(&people(24, "MMMMMM"));
        assert_eq!(genders(&stack, 19), "19: MALE=15 +4");
    }
}

#[test]
fn a_new_public_question_makes_a_new_release() {
    let stack = Stack::offline(json!({})).with_default_masking();
    let answering = |person: Value| with(person, json!({ "answers": { "one": "a", "many": "a" } }));
    stack.replay(&Vec::from_iter(people(0, "FFFFFFMMMM").into_iter().map(answering)));
    let _api = stack.start("serve");
    assert_eq!(stack.api.get(PUBLIC)["questions"], json!([]));
    let questions =
        ["one", "many"].map(|key| json!({ "key": key, "options": ["a"], "multiple": key == "many", "public": true }));
    stack.replay(&[json!({ "type": "form.changed", "formId": "7", "occurredAt": *NOW, "questions": questions })]);
    let answer = stack.api.until(PUBLIC, "/questions/1/buckets/0/count", 5);
    assert_eq!(each(&answer["questions"], "withheld"), json!([5, null]));
}

#[test]
fn an_erasure_ends_a_release_that_is_not_rounded() {
    let stack = Stack::offline(json!({ "statistics": { "release_step": 5, "round_to": 1 } }));
    stack.replay(&people(0, "XFFFFM"));
    let _api = stack.start("serve");
    assert_eq!(genders(&stack, 6), "5: FEMALE=4 OTHER=1 +0");
    stack.replay(&[erasure(0)]);
    assert_eq!(
        sql(stack.settings["database"]["url"].as_str().unwrap(), "select form_id from tallyd_releases").len(),
        0
    );
    assert_eq!(genders(&stack, 5), "5: FEMALE=4 MALE=1 +0");
}

/// With the user's own table, which holds people of these genders.
fn external(round_to: u32, genders: &str) -> (Stack, String) {
    let url = postgres_database();
    sql(&url, &format!(
        "create table application as select n as id, 7 as form_id, substr('{genders}', n, 1) as gender, null::text as faculty,
        null::int as admission_year, now() + n * interval '1 ms' as submitted_at, null::timestamptz as withdrawn_at
        from generate_series(1, {}) n", genders.len()));
    let forms = "select 7 as id, null as title, null as opens_at, null as closes_at";
    let stack = Stack::new(json!({
        "features": ["statistics"],
        "statistics": { "release_step": 10, "round_to": round_to },
        "database": { "url": url, "mode": "external", "queries": { "forms": forms, "applications": "select * from application" } },
    }));
    (stack, url)
}

#[test]
fn in_external_mode_redis_holds_the_release_and_without_redis_there_is_none() {
    let (mut stack, url) = external(5, "FFFFFFMMMMMM");
    let _tallyd = stack.start("run");
    assert_eq!(genders(&stack, 12), "10: FEMALE=5 +5");
    sql(&url, "delete from application where id = 1");
    stack.send(&[erasure(1)]);
    assert_eq!(genders(&stack, 11), "10: FEMALE=5 +5");
    stack.redis.kill();
    stack.api.until(PUBLIC, "/masked", true);
    assert_eq!(stack.api.reply(PUBLIC).unwrap().header("cache-control"), "no-store");
    assert_eq!(stack.api.get("admin/forms/7/statistics")["breakdownSize"], 11);
}

#[test]
fn in_external_mode_too_an_erasure_ends_a_release_that_is_not_rounded() {
    let (stack, url) = external(1, "XFFFFFMMMMMM");
    let _tallyd = stack.start("run");
    assert_eq!(genders(&stack, 12), "10: FEMALE=5 MALE=4 OTHER=1 +0");
    sql(&url, "delete from application where id = 1");
    stack.send(&[erasure(1)]);
    eventually(|| same(genders(&stack, 11), "10: FEMALE=5 MALE=5 +0"));
}

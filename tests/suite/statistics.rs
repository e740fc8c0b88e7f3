use std::sync::Barrier;

use crate::harness::events::*;
use crate::harness::*;

const FORM: &str = "forms/7/statistics";

/// Form 7 with one applicant, in a database that takes a second to count them.
fn slow_database() -> (Stack, String) {
    let url = postgres_database();
    sql(&url, "create table application as select 1 as id, 7 as form_id, now() as submitted_at");
    let applications = "select id, form_id, null as gender, null as faculty, null as admission_year, submitted_at, \
        null as withdrawn_at from application, pg_sleep(1)";
    let queries = json!({ "forms": "select 7 as id, null as title, null as opens_at, null as closes_at", "applications": applications });
    (Stack::new(json!({ "database": { "url": url, "mode": "external", "queries": queries } })), url)
}

#[test]
fn two_hundred_cold_reads_across_two_processes_cause_one_query() {
    let (stack, _) = slow_database();
    let apis = [stack.api, Api(free_port())];
    let _processes = apis.map(|api| stack.start_at("serve", api));
    let barrier = Barrier::new(200);
    std::thread::scope(|scope| {
        for n in 0..200 {
            let barrier = &barrier;
            scope.spawn(move || {
                barrier.wait();
                assert_eq!(apis[n % 2].get(FORM)["totalApplicants"], 1);
            });
        }
    });
    let total = |parts: &[&str]| apis.iter().map(|api| api.metric(parts)).sum::<f64>();
    assert_eq!(total(&["queries_total", "applications"]), 1.0);
    assert_eq!((total(&["statistics", "\"miss\""]), total(&["statistics", "\"hit\""])), (1.0, 199.0));
}

#[test]
fn a_fill_that_races_an_eviction_is_not_stored() {
    let (mut stack, url) = slow_database();
    let slower = stack.settings["database"]["queries"]["applications"].as_str().unwrap().replace("(1)", "(3)");
    stack.configure(json!({ "database": { "queries": { "applications": slower } } }));
    let _tallyd = stack.start("run");
    stack.catches_up();
    let api = stack.api;
    let reader = std::thread::spawn(move || api.get(FORM));
    let is_counting = "select 1 from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    eventually(|| same(sql(&url, is_counting).len(), 1));
    sql(&url, "insert into application values (2, 7, now())");
    stack.send(&[json!({ "type": "application.submitted", "formId": 7 })]);
    assert_eq!(reader.join().unwrap()["totalApplicants"], 1);
    assert_eq!(stack.redis.keys("*statistics:v1*"), [""; 0]);
    stack.api.until(FORM, "/totalApplicants", 2);
}

#[test]
fn calculated_at_is_the_time_of_the_computation_in_masked_answers_too() {
    let stack = Stack::offline(json!({}));
    stack.replay(&applicants("7", 2));
    let _api = stack.start("serve");
    let exact = stack.api.get("admin/forms/7/statistics");
    pause(1100);
    let masked = stack.api.get(FORM);
    assert_eq!([&masked["masked"], &masked["calculatedAt"]], [&json!(true), &exact["calculatedAt"]]);
    assert_eq!(each(&masked["results"], "dimension"), json!(["DAILY_APPLICATIONS"]));
}

#[test]
fn an_event_evicts_its_own_form_and_the_user_s_keys() {
    let stack = Stack::new(json!({ "statistics": { "also_evict": ["theirs:*:{formId}"], "release_step": 5 } }));
    stack.replay(&[applicants("7", 5), applicants("8", 5)].concat());
    let _tallyd = stack.start("run");
    stack.catches_up();
    let (before, other) = (stack.api.get(FORM), stack.api.get("forms/8/statistics"));
    stack.redis.run(&["MSET", "theirs:*:7", "old", "theirs:x:7", "old", "theirs:*:8", "old"]);
    stack.send(&[with(submission("7", "new", *NOW), json!({ "gender": "M", "studentNumber": "2024-17391" }))]);
    let after = stack.api.until(FORM, "/totalApplicants", 6);
    assert_eq!(after["results"][0], before["results"][0], "one more applicant is not released");
    assert_eq!(stack.api.get("forms/8/statistics"), other);
    assert_eq!((stack.redis.keys("theirs*").len(), stack.redis.keys("theirs:\\*:7").len()), (2, 0));
    assert_eq!(
        stack.api.get("admin/forms/7/statistics?dimensions=admission_year")["results"][0]["buckets"][0]["count"],
        1
    );
    for file in std::fs::read_dir(&stack.dir).unwrap().flatten() {
        assert!(!String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).contains("-17391"), "{file:?}");
    }
}

#[test]
fn a_redis_that_went_back_in_time_revives_no_evicted_entry() {
    let mut stack = Stack::offline(json!({ "statistics": { "also_evict": ["theirs:{formId}"] } }));
    stack.replay(&applicants("7", 5));
    let _api = stack.start("serve");
    stack.api.until(FORM, "/totalApplicants", 5);
    stack.redis.run(&["SET", "theirs:7", "old"]);
    stack.redis.run(&["SAVE"]);
    stack.replay(&applicants("7", 6));
    stack.api.until(FORM, "/totalApplicants", 6);
    stack.redis.restart();
    let entry = stack.key("{forms}:statistics:v1:7");
    let revived: String = stack.redis.get(&["GET", &entry]);
    eventually(|| {
        assert_eq!(stack.api.get(FORM)["totalApplicants"], 6);
        same(stack.redis.get::<String>(&["GET", &entry]) == revived, false)
    });
    let _worker = stack.spawn("worker");
    eventually(|| same(stack.redis.keys("theirs:*").len(), 0));
}

#[test]
fn a_damaged_entry_or_a_full_redis_still_gives_the_answer() {
    let stack = Stack::offline(json!({}));
    stack.replay(&applicants("7", 5));
    let (_api, entry) = (stack.start("serve"), stack.key("{forms}:statistics:v1:7"));
    stack.api.get(FORM);
    let damages: [&[&[&str]]; 3] = [
        &[&["APPEND", &entry, "}"]],
        &[&["DEL", &entry], &["LPUSH", &entry, "x"]],
        &[&["DEL", &entry], &["CONFIG", "SET", "maxmemory", "1"]],
    ];
    for (done, damage) in damages.into_iter().enumerate() {
        damage.iter().for_each(|command| stack.redis.run(command));
        eventually(|| {
            assert_eq!(stack.api.get(FORM)["totalApplicants"], 5);
            same(stack.api.metric(&["queries_total", "applications"]), done as f64 + 2.0)
        });
    }
    assert_eq!(stack.redis.keys("*lease*"), [""; 0]);
}

#[test]
fn counts_are_the_multiple_below_and_spellings_are_one_key() {
    let stack = Stack::offline(json!({ "statistics": { "release_step": 1, "round_to": 5 } }));
    let faculty = |n: usize| ["공대", " \u{1100}\u{1169}\u{11bc}대 ", "Arts"][n % 3];
    let person = |n: usize| {
        with(
            submission("7", n, *NOW),
            json!({ "faculty": faculty(n), "gender": (["남자", "Male", "m", "여성"][n % 4]) }),
        )
    };
    stack.replay(&(0..16).map(person).collect::<Vec<_>>());
    let _api = stack.start("serve");
    let answer = stack.api.get(&format!("{FORM}?dimensions=faculty,Gender"));
    let gender =
        json!({ "dimension": "GENDER", "buckets": [{ "key": "MALE", "count": 10, "ratio": 0.625 }], "withheld": 6 });
    let faculties = json!([{ "key": "공대", "count": 10, "ratio": 0.625 }]);
    assert_eq!(
        (&answer["roundedTo"], &answer["results"]),
        (&json!(5), &json!([gender, { "dimension": "FACULTY", "buckets": faculties, "withheld": 6 }]))
    );
}

#[test]
fn a_submission_sent_again_replaces_the_earlier_one() {
    let stack = Stack::offline(json!({}));
    ["M", "F"].iter().for_each(|gender| stack.replay(&[with(submission("7", 1, *NOW), json!({ "gender": gender }))]));
    let _api = stack.start("serve");
    assert_eq!(
        stack.api.get("admin/forms/7/statistics")["results"][0]["buckets"],
        json!([{ "key": "FEMALE", "count": 1, "ratio": 1.0 }])
    );
}

#[test]
fn forms_are_listed_in_pages_and_a_withdrawal_alone_makes_none() {
    let stack = Stack::offline(json!({}));
    let form = json!({ "type": "form.changed", "formId": "a/b c", "title": "모집", "closesAt": "9999-12-31", "occurredAt": *NOW });
    let withdrawal = json!({ "type": "application.withdrawn", "formId": "c", "applicationId": 1, "withdrawnAt": *NOW });
    stack.replay(&[form, withdrawal, submission("b", 1, *NOW), submission("d", 1, *NOW)]);
    let _api = stack.start("serve");
    let first = stack.api.get("admin/forms?limit=2");
    assert_eq!((each(&first["forms"], "title"), &first["next"]), (json!(["모집", null]), &json!("b")));
    let last = stack.api.get("admin/forms?limit=2&after=b");
    assert_eq!((each(&last["forms"], "formId"), &last["next"]), (json!(["d"]), &json!(null)));
    assert_eq!(stack.api.get("forms/a%2Fb%20c/statistics")["formId"], "a/b c");
    assert_eq!(stack.api.reply("forms/c/statistics").unwrap().json()["code"], "FORM_NOT_FOUND");
}

#[test]
fn a_key_of_the_user_s_that_cannot_be_deleted_holds_up_no_eviction_of_tallyd_s() {
    let stack = Stack::offline(json!({ "statistics": { "also_evict": ["theirs:{formId}"] } }));
    stack.redis.run(&["SET", "theirs:7", "old"]);
    stack.redis.run(&["ACL", "SETUSER", "default", "resetkeys", &format!("~{}*", stack.key(""))]);
    stack.replay(&applicants("7", 3));
    let _tallyd = stack.start("run");
    stack.api.until("forms/7/statistics", "/totalApplicants", 3);
    stack.replay(&applicants("7", 4));
    stack.api.until("forms/7/statistics", "/totalApplicants", 4);
    stack.redis.run(&["ACL", "SETUSER", "default", "allkeys"]);
    eventually(|| same(stack.redis.keys("theirs:*").len(), 0));
}

//! A form's own questions, private forms, the answers' limits, and CSV.

use fastrand::Rng;

use crate::harness::events::*;
use crate::harness::*;

fn form(id: &str, fields: Value) -> Value {
    with(json!({ "type": "form.changed", "formId": id, "occurredAt": *NOW - DAY }), fields)
}

fn answering(answers: &[Value]) -> Vec<Value> {
    let person =
        |(n, answers): (usize, &Value)| with(submission("7", n, *NOW - 100 + n as i64), json!({ "answers": answers }));
    answers.iter().enumerate().map(person).collect()
}

/// As in `shirt: S=1 M=2 | likes: Chess=1`.
fn buckets(answer: &Value) -> String {
    let of_question = |question: &Value| {
        let each = question["buckets"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!(" {}={}", it["key"].as_str().unwrap(), it["count"]));
        format!("{}:{}", question["key"].as_str().unwrap(), String::from_iter(each))
    };
    Vec::from_iter(answer["questions"].as_array().unwrap().iter().map(of_question)).join(" | ")
}

#[test]
fn the_public_route_depends_on_nothing_of_a_question_that_is_not_public() {
    let questions = json!([{ "key": "open", "options": ["a", "b"], "public": true }, { "key": "hidden", "label": "secret", "options": ["secret 1", "secret 2"] }]);
    let stack = Stack::offline(json!({})).with_default_masking();
    for seed in 0..8 {
        let (id, mut same_in_all, mut rng) = (seed.to_string(), Rng::with_seed(99), Rng::with_seed(seed));
        let person = |n: i64| {
            let answers = json!({ "open": same_in_all.choice(["a", "b", "secret text"]), "hidden": format!("secret {}", rng.u8(..4)), "more": rng.u8(..) });
            with(submission(&id, n, *NOW - n), json!({ "answers": answers }))
        };
        let mut events = Vec::from_iter(
            (0..23).map(person).chain([form(&id, json!({ "title": "secret", "questions": questions }))]),
        );
        rng.shuffle(&mut events);
        stack.replay(&events);
    }
    let _api = stack.start("serve");
    let answers = |scope: &str| {
        let answer = |id: u8| {
            with(stack.api.get(&format!("{scope}forms/{id}/statistics")), json!({ "formId": 0, "calculatedAt": 0 }))
                .to_string()
        };
        std::collections::BTreeSet::from_iter((0..8).map(answer))
    };
    let public = answers("");
    assert_eq!((public.len(), answers("admin/").len()), (1, 8));
    for text in [public.first().unwrap(), &stack.api.reply("forms/0/statistics?format=csv").unwrap().text] {
        assert!(text.contains("open") && !text.contains("secret") && !text.contains("hidden"), "{text}");
    }
    assert!(!answers("admin/").first().unwrap().contains("secret text"));
}

#[test]
fn a_private_form_looks_like_an_unknown_one_and_the_list_finds_it() {
    let mut stack = Stack::offline(json!({}));
    let visibilities = [json!("PUBLIC"), json!("private"), json!({ "to": "members" }), json!(false), json!(null)];
    let forms = (0..).zip(visibilities).map(|(id, it)| {
        form(&format!("f{id}"), json!({ "statisticsVisibility": it, "title": format!("동아리 {id}0%") }))
    });
    stack.replay(&Vec::from_iter(forms.chain(applicants("f5", 1))));
    for (usual, expected) in [("public", [200, 404, 404, 404, 200, 200]), ("private", [200, 404, 404, 404, 404, 404])] {
        stack.configure(json!({ "statistics": { "visibility": usual } }));
        let _api = stack.start("serve");
        let reply = |id: u8| stack.api.reply(&format!("forms/f{id}/statistics")).unwrap();
        assert_eq!([0, 1, 2, 3, 4, 5].map(|id| reply(id).status), expected);
        let [private, unknown] =
            [1, 9].map(reply).map(|mut reply| (reply.headers.remove("date").is_some(), reply.headers, reply.text));
        assert_eq!(private, unknown);
        assert_eq!(stack.api.get("admin/forms/f1/statistics")["title"], "동아리 10%");
        assert_eq!(stack.api.get("admin/forms")["forms"][5]["statisticsVisibility"], usual);
        let found = |query: &str| each(&stack.api.get(&format!("admin/forms?{query}"))["forms"], "formId");
        assert_eq!(
            ["q=F5", "q=%EB%A6%AC+2", "q=%25&after=f2", "q=_"].map(found),
            [json!(["f5"]), json!(["f2"]), json!(["f3", "f4"]), json!([])]
        );
    }
}

#[test]
fn a_rebuild_without_a_form_s_own_event_leaves_it_private() {
    let stack = Stack::new(json!({}));
    stack.replay(&[form("7", json!({ "statisticsVisibility": "private" }))]);
    stack.send(&answering(&[json!({})]));
    stack.cli("replay --rebuild --only statistics --yes").exits(0);
    let _api = stack.start("serve");
    let answer = stack.api.get("admin/forms/7/statistics");
    assert_eq!(answer["totalApplicants"], 1, "{answer}");
    assert_eq!(stack.api.request("GET", "/api/v1/forms/7/statistics", &[], "").unwrap().status, 404);
    assert_eq!(stack.api.request("HEAD", "/api/v1/accommodations/popular?format=csv", &[], "").unwrap().status, 200);
}

#[test]
fn a_survey_s_export_is_read_through_a_mapping() {
    let stack = Stack::offline(json!({}));
    let mapping = "\n[mappings.survey]\ntype = 'application.submitted'\n[mappings.survey.fields]\nformId = 'value:7'\n\
        applicationId = 'record:'\nsubmittedAt = 'Timestamp'\n'answers.shirt' = 'T-shirt size'\nanswers.likes = 'What do you like?'\n";
    stack.write("tallyd.toml", stack.toml() + mapping);
    let (time, essay) = (local(*NOW).format("%Y/%m/%d %I:%M:%S %p GMT+9"), "x".repeat(3000));
    let rows = ["m,\"Food, drink, 등산\"", "S,Chess;등산", ",", &format!("M,{essay}")]
        .map(|answers| format!("{time},{answers}\r\n"));
    stack.write("survey.csv", format!("\u{feff}Timestamp,T-shirt size,What do you like?\r\n{}", rows.concat()));
    stack.cli("replay survey.csv --mapping survey").exits(3).says("line 5: answers.likes: is longer than 2000 bytes");
    let questions = json!([{ "key": "shirt", "options": ["S", "M"] }, { "key": "likes", "options": ["등산", "Food, drink"], "multiple": true }]);
    stack.replay(&[form("7", json!({ "questions": questions }))]);
    let _api = stack.start("serve");
    assert_eq!(
        buckets(&stack.api.get("admin/forms/7/statistics")),
        "shirt: S=1 M=1 UNKNOWN=1 | likes: 등산=2 Food, drink=1 OTHER=1 UNKNOWN=1"
    );
}

#[test]
fn what_is_past_a_limit_rejects_its_record() {
    let stack = Stack::new(json!({ "database": { "url": postgres_database() } }));
    let many = |count: u32| Vec::from_iter((0..count).map(|n| json!({ "key": format!("q{n}"), "options": ["a"] })));
    let noise = |count: usize| String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(count));
    let answers = [
        json!({ "q0": "a", "q1": noise(1999), "q2": { "a": 1 }, "q3": "\0" }),
        json!("none"),
        json!({ "q1": [noise(1996)] }),
    ];
    let longest = with(submission(&noise(512), 1, *NOW), json!({ "answers": { noise(64): noise(1998) } }));
    let forms = [form("7", json!({ "questions": many(100) })), form("8", json!({ "questions": many(101) })), longest];
    stack.send(&[&answering(&answers)[..], &forms].concat());
    let _tallyd = stack.start("run");
    assert_eq!(each(&stack.catches_up()["projections"], "rejected"), json!([0, 0, 0, 3]));
    contains(&buckets(&stack.api.get("admin/forms/7/statistics")), "q0: UNKNOWN=1 | q1: OTHER=1 | q2: UNKNOWN=1")
        .unwrap();
    let letters = stack.cli("dead-letters").exits(0);
    letters
        .says("questions: are more than 100")
        .says("answers: one is longer than 2000")
        .says("answers: must be a JSON object");
}

#[test]
fn answers_are_cut_at_5000_faculties_and_3660_days() {
    let stack = Stack::offline(json!({}));
    let person = |n: i64| with(submission("7", n, *NOW), json!({ "faculty": format!("F{}", n.min(5001)) }));
    let spans = [("old", 3660), ("new", 3659)]
        .map(|(form, days)| [submission(form, 1, *NOW), submission(form, 2, *NOW - days * DAY)]);
    stack.replay(&Vec::from_iter((0..5005).map(person).chain(spans.into_iter().flatten())));
    let _api = stack.start("serve");
    let sizes = |path: &str| {
        let answer = stack.api.get(path);
        (
            answer["truncated"] == true,
            answer["results"][0]["buckets"].as_array().unwrap().len(),
            answer["results"][0]["buckets"][0]["count"].as_u64(),
        )
    };
    assert_eq!(sizes("forms/7/statistics?dimensions=FACULTY"), (true, 5000, Some(4)));
    assert_eq!(
        ["forms/old/statistics", "forms/new/statistics"].map(sizes),
        [(true, 2, Some(1)), (false, 3660, Some(1))]
    );
}

#[test]
fn the_user_s_own_tables_give_the_model_s_answers() {
    for seed in 0..3 {
        let (url, events) = (postgres_database(), traffic(seed, 6000));
        let model = Model::of(&events);
        sql(&url, "create table form (id text, title text, opens_at timestamptz, closes_at timestamptz, questions jsonb, statistics_visibility text);
            create table application (form_id text, id text, gender text, faculty text, admission_year int, submitted_at timestamptz,
                withdrawn_at timestamptz, answers jsonb)");
        for (table, rows) in ["form", "application"].into_iter().zip(model.forms.rows()) {
            sql(&url, &format!("insert into {table} select * from jsonb_populate_recordset(null::{table}, '{rows}')"));
        }
        let queries = json!({ "forms": "select * from form", "applications": "select * from application" });
        let stack = Stack::offline(
            json!({ "features": ["statistics"], "database": { "url": url, "mode": "external", "queries": queries } }),
        )
        .with_default_masking();
        let _api = stack.start("serve");
        model.forms.verify_masked(stack.api, 10, 5).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        sql(&url, r#"insert into form (id, questions) values ('odd', '{"a": 1}')"#);
        assert_eq!(stack.api.get("admin/forms/odd/statistics")["truncated"], true);
        assert_eq!(each(&stack.api.get("admin/forms?q=OD")["forms"], "formId"), json!(["odd"]));
    }
}

#[test]
fn figures_download_as_csv() {
    let stack = Stack::offline(
        json!({ "ranking": { "topics": [] }, "rankings": { "sold": { "item": "/sku", "weight": "/n", "decimals": 2 } } }),
    );
    let hostile = with(accommodation(1, "ACTIVE"), json!({ "name": "=HYPERLINK(\"x\"),\n한옥" }));
    stack.replay(&[&applicants("7", 5)[..], &[hostile, reservation(1, 1, *NOW), timing("@route", 1.5, *NOW)]].concat());
    stack.replay_into("sold", &[sale("-mug", json!({ "n": -1.25 }))]).exits(0);
    let _api = stack.start("serve");
    for (path, column, expected) in [
        (popular(""), "name", "'=HYPERLINK(\"x\"),\n한옥"),
        (board("sold", ""), "item", "'-mug"),
        (board("sold", ""), "score", "-1.25"),
        (board("sold", ""), "state", "ok"),
        (latency("/routes"), "route", "'@route"),
        (latency(""), "avgMs", "1.5"),
        (latency("/series"), "count", "1"),
        ("forms/7/statistics?_=1".into(), "key", "FEMALE"),
    ] {
        let reply = stack.api.reply(&format!("{path}&format=csv")).unwrap();
        assert!(
            reply.text.starts_with('\u{feff}') && reply.header("content-disposition").ends_with(".csv\""),
            "{path}"
        );
        assert_eq!(reply.header("content-type"), "text/csv; charset=utf-8");
        let mut table = csv::Reader::from_reader(&reply.bytes[..]);
        let at = table.headers().unwrap().iter().position(|name| name == column).expect(column);
        assert_eq!(&table.records().next().unwrap().unwrap()[at], expected, "{path}");
    }
    assert_eq!(stack.api.reply(&board("sold", "&format=xml")).unwrap().status, 400);
    let [json, csv] =
        ["", "&format=csv"].map(|format| stack.api.reply(&popular(format)).unwrap().header("etag").to_owned());
    assert!(!csv.is_empty() && csv != json);
}

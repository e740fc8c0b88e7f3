//! What was private stays so until somebody says otherwise.

use crate::harness::events::*;
use crate::harness::*;

fn without_token(stack: &Stack, path: &str) -> u16 {
    stack.api.request("GET", &format!("/api/v1/{path}"), &[], "").unwrap().status
}

fn form(id: &str, hours_ago: i64, fields: Value) -> Value {
    with(json!({ "type": "form.changed", "formId": id, "occurredAt": *NOW - hours_ago * HOUR }), fields)
}

fn says(visibility: &str) -> Value {
    json!({ "statisticsVisibility": visibility })
}

#[test]
fn the_figures_of_a_private_declaration_need_a_token_after_it_is_changed_and_made_public() {
    let by_email = json!({ "item": "/email", "segments": { "email": "/email" } });
    let mut stack = Stack::ranking_files(
        json!({ "private": by_email, "public": with(by_email.clone(), json!({ "public": true })) }),
    );
    let file = stack.write_records(&[sale("mug", json!({ "email": "someone@example.com" }))]);
    stack.cli(&format!("replay {file} --ranking private --ranking public")).exits(0);
    let by_sku = json!({ "item": "/sku", "public": true });
    stack.configure(json!({ "rankings": { "private": by_sku, "public": by_sku } }));
    let _tallyd = stack.start("run");
    pause(1500);
    for route in ["", "/segments", "/items/someone@example.com"] {
        let statuses = ["private", "public"].map(|name| without_token(&stack, &format!("rankings/{name}{route}")));
        assert_eq!(statuses, [401, 200], "{route}");
    }
    assert_eq!(stack.api.get("rankings/private")["state"], "stale");

    stack.cli(&format!("replay --rebuild {file} --ranking private")).exits(0);
    eventually(|| same(without_token(&stack, "rankings/private"), 200));
}

#[test]
fn a_form_stays_private_until_a_newer_event_says_public() {
    for settings in [json!({}), json!({ "database": { "url": postgres_database() } })] {
        let stack = Stack::new(settings);
        stack.send(&[
            form("renamed", 3, says("private")),
            form("renamed", 2, json!({ "title": "New" })),
            form("opened", 3, says("private")),
            form("opened", 2, says("public")),
            form("tied", 2, says("private")),
            form("tied", 2, says("public")),
            form("bad-date", 3, with(says("private"), json!({ "closesAt": "TBD" }))),
            form("no-time", 0, with(says("private"), json!({ "occurredAt": "soon" }))),
            form("still-private", 3, says("private")),
            form("still-private", 2, with(says("public"), json!({ "closesAt": "TBD" }))),
        ]);
        let ids = ["renamed", "opened", "tied", "bad-date", "no-time", "still-private"];
        stack.send(&ids.map(|id| submission(id, 1, *NOW)));
        let _tallyd = stack.start("run");
        stack.catches_up();
        for _ in 0..2 {
            pause(800);
            assert_eq!(
                ids.map(|id| without_token(&stack, &format!("forms/{id}/statistics"))),
                [404, 200, 404, 404, 404, 404]
            );
            stack.cli("replay --rebuild --only statistics").exits(3);
        }
    }
}

#[test]
fn a_rejected_event_makes_its_form_private_however_it_comes() {
    let mut stack = Stack::new(json!({ "http": { "ingest_token": "ingest" } }));
    stack.configure(json!({ "mappings": { "batch": { "each": "/events" } } }));
    let ids = ["posted", "sent", "replayed", "batched"];
    stack.replay(&ids.map(|id| submission(id, 1, *NOW)));
    let _tallyd = stack.start("run");
    let broken = |id: &str| form(id, 1, with(says("private"), json!({ "questions": "none" })));
    let posted =
        stack.api.request("POST", "/api/v1/events", &[("Authorization", "Bearer ingest")], lines(&[broken("posted")]));
    assert_eq!(each(&posted.unwrap().json()["rejected"], "index"), json!([0]));
    stack.write("sent", lines(&[broken("sent")]));
    stack.write("replayed", lines(&[broken("replayed")]));
    stack.write("batched", lines(&[json!({ "events": [form("batched", 1, says("private")), {}] })]));
    for line in ["send sent", "replay replayed", "replay batched --mapping batch"] {
        stack.cli(line).exits(3);
    }
    eventually(|| same(ids.map(|id| without_token(&stack, &format!("forms/{id}/statistics"))), [404; 4]));
}

#[test]
fn a_swap_that_stops_halfway_opens_no_private_figures() {
    let mut stack = Stack::ranking_files(json!({ "r": { "item": "/email", "segments": { "shop": "/shop" } } }));
    let sold = |shop: u32| sale("mug", json!({ "email": "someone@example.com", "shop": shop }));
    let file = stack.write_records(&Vec::from_iter((0..1500).map(sold)));
    stack.cli(&format!("replay {file} --ranking r")).exits(0);
    stack.configure(json!({ "rankings": { "r": { "item": "/sku", "public": true } } }));
    let _api = stack.start("serve");

    let proxy = Proxy::start(stack.redis.port);
    stack.configure(json!({ "redis": { "url": format!("redis://127.0.0.1:{}", proxy.port) } }));
    proxy.swallow_reply("swapped");
    let mut rebuild = stack.spawn(&format!("replay --rebuild {file} --ranking r"));
    eventually(|| same(proxy.is_waiting(), false));
    rebuild.stop(libc::SIGKILL);
    assert_eq!(without_token(&stack, "rankings/r?segment=shop:999"), 401);
    let _worker = stack.spawn("worker");
    eventually(|| same(without_token(&stack, "rankings/r?segment=shop:999"), 200));
}

#[test]
fn a_rejected_row_that_is_sent_makes_its_form_private_and_leaves_its_title() {
    let stack = Stack::new(json!({}));
    stack.send(&[form("7", 2, json!({ "title": "Club" }))]);
    stack.write("f.csv", format!("formId,occurredAt,statisticsVisibility,closesAt\n7,{},private,TBD\n", *NOW));
    stack.cli("send f.csv --type form.changed").exits(3).says("closesAt");
    let _tallyd = stack.start("run");
    stack.catches_up();
    let answer = stack.api.until("admin/forms/7/statistics", "/statisticsVisibility", "private");
    assert_eq!(answer["title"], "Club");
}

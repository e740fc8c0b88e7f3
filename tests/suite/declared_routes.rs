//! The routes of declared rankings.

use crate::harness::events::*;
use crate::harness::*;

fn anonymous(stack: &Stack, path: &str) -> (u16, Value) {
    let reply = stack.api.request("GET", &format!("/api/v1/{path}"), &[], "").unwrap();
    (reply.status, reply.json())
}

#[test]
fn a_ranking_is_private_unless_it_says_otherwise() {
    let stack = Stack::ranking_files(json!({
        "open": { "item": "/sku", "id": "/id", "public": true, "decimals": 2, "periods": ["week", "24h"], "segments": { "shop": "/shop" } },
        "secret": { "item": "/sku" },
    }));
    let _api = stack.start("serve");
    for route in ["", "/items/a", "/segments"] {
        assert_eq!(anonymous(&stack, &format!("rankings/open{route}")).0, 200);
        stack.api.get(&format!("rankings/secret{route}"));
        let (status, problem) = anonymous(&stack, &format!("rankings/secret{route}"));
        assert_eq!((status, &problem["code"]), (401, &json!("UNAUTHORIZED")));
    }
    assert_eq!(anonymous(&stack, "admin/rankings/open/ids/1").0, 401);
    assert_eq!(stack.api.reply("rankings/secret").unwrap().header("cache-control"), "no-store");

    let open = json!({
        "name": "open", "periods": ["week", "24h"], "segments": ["shop"], "decimals": 2, "public": true,
        "score": "sum", "order": "descending", "ties": "shared", "minCount": 1, "hasIds": true,
    });
    let secret = json!({
        "name": "secret", "periods": ["day", "week"], "segments": [], "decimals": 0, "public": false,
        "score": "sum", "order": "descending", "ties": "shared", "minCount": 1, "hasIds": false,
    });
    assert_eq!(anonymous(&stack, "rankings").1, json!({ "rankings": [open] }));
    assert_eq!(stack.api.get("rankings"), json!({ "rankings": [open, secret] }));
}

#[test]
fn a_question_that_cannot_be_answered_is_a_problem_with_a_stable_code() {
    let declaration = json!({ "item": "/sku", "periods": ["day", "all", "7d"], "segments": { "shop": "/shop" } });
    let stack = Stack::ranking_files(json!({ "r": declaration }));
    let _api = stack.start("serve");
    let problem = |path: &str| {
        let reply = stack.api.reply(path).unwrap();
        json!([reply.status, reply.json()["code"]])
    };
    let today = day(*NOW);
    for query in [
        "?period=week",
        "?period=24h",
        "?segment=country:France",
        "?segment=shop",
        "?at=yesterday",
        &format!("?period=7d&at={today}"),
        &format!("?period=all&at={today}"),
        "?limit=0",
        "?limit=1001",
        "?offset=-1",
        "?limt=5",
        "/items/a?around=51",
        "/segments?limit=1001",
    ] {
        assert_eq!(problem(&format!("rankings/r{query}")), json!([400, "INVALID_PARAMETER"]), "{query}");
    }
    for path in ["rankings/other", "rankings/other/items/a", "rankings/other/segments", "admin/rankings/other/ids/1"] {
        assert_eq!(problem(path), json!([404, "RANKING_NOT_FOUND"]), "{path}");
    }
    assert_eq!(problem(&board_at("r", *NOW - 40 * DAY, "")), json!([404, "OUT_OF_RETENTION"]));
    assert_eq!(problem("admin/rankings/r/ids/1")[0], 400);
    stack.cli("explain r 1").exits(2);
    assert_eq!(stack.shows("rankings/r?limit=1000&segment=shop:none&_=123", "")["total"], 0);
}

#[test]
fn every_route_refuses_an_unknown_parameter() {
    let stack = Stack::offline(json!({}));
    stack.replay(&applicants("7", 3));
    let _api = stack.start("serve");
    let paths =
        ["accommodations/popular", "forms/7/statistics", "admin/forms/7/statistics", "admin/forms", "admin/status"];
    for path in paths.into_iter().chain(["admin/latency", "admin/latency/routes", "admin/latency/series"]) {
        let refusal = stack.api.reply(&format!("{path}?regoin=Jeju")).unwrap();
        assert_eq!((refusal.status, refusal.text.contains("regoin")), (400, true), "{path}");
        stack.api.get(&format!("{path}?_=1"));
    }
    assert_eq!(stack.api.reply("accommodations/popular?at=2026-08-26").unwrap().status, 400);
}

#[test]
fn a_board_gives_ten_items_of_its_first_period_and_pages_through_the_rest() {
    let stack = Stack::ranking_files(json!({ "r": { "item": "/sku", "weight": "/n", "periods": ["all", "day"] } }));
    let records: Vec<Value> = (1..=1200).map(|n| sale(&format!("s{n}"), json!({ "n": n }))).collect();
    stack.replay_into("r", &records).exits(0);
    let _api = stack.start("serve");
    let answer = stack.api.get("rankings/r");
    let head = ["ranking", "period", "segment", "state", "complete", "from", "to", "total"];
    assert_eq!(
        json!(head.map(|key| answer.get(key).unwrap())),
        json!(["r", "all", null, "ok", true, null, null, 1200])
    );
    assert!(answer["calculatedAt"].is_string());
    assert_eq!(each(&answer["items"], "rank"), (1..=10).collect::<Value>());
    assert_eq!(
        each(&stack.api.get("rankings/r?limit=1000&offset=100")["items"], "rank"),
        (101..=1100).collect::<Value>()
    );
    stack.shows("rankings/r?offset=1198", "s2=2 s1=1");
    assert_eq!(stack.shows("rankings/r?offset=5000", "")["total"], 1200);
}

#[test]
fn a_standing_comes_with_its_neighbours() {
    let stack = Stack::ranking_files(json!({ "r": { "item": "/sku" } }));
    let yesterday = sale("방/1?", json!({ "occurredAt": *NOW - DAY }));
    stack.replay_into("r", &[sales("a a a a b b b 방/1? 방/1? 방/1? c c d"), vec![yesterday]].concat()).exits(0);
    let _api = stack.start("serve");
    let standing = |item: &str, around: u32| format!("rankings/r/items/{item}?at={}&around={around}", day(*NOW));
    let alone = stack.shows(&standing("%EB%B0%A9%2F1%3F", 0), "방/1?=3");
    assert_eq!(json!([alone["standing"]["rank"], alone["standing"]["previousRank"], alone["total"]]), json!([2, 1, 5]));
    let between = stack.shows(&standing("b", 1), "방/1?=3 b=3 c=2");
    assert_eq!((each(&between["items"], "rank"), &between["standing"]), (json!([2, 2, 4]), &between["items"][1]));
    stack.shows(&standing("a", 1), "a=4 방/1?=3");
    stack.shows(&standing("d", 50), "a=4 방/1?=3 b=3 c=2 d=1");
    assert_eq!(stack.shows(&standing("unsold", 2), "").get("standing"), Some(&json!(null)));
}

#[test]
fn segments_are_listed_in_order_and_paged_without_the_empty_ones() {
    let segments = json!({ "shop": "/shop", "kind": "/kind" });
    let stack = Stack::ranking_files(json!({ "r": { "item": "/sku", "weight": "/n", "segments": segments } }));
    let mut records: Vec<Value> = (100..220).map(|shop| sale("a", json!({ "n": 1, "shop": shop }))).collect();
    records.extend([
        sale("b", json!({ "n": 1, "shop": 100, "kind": "a:b c" })),
        sale("c", json!({ "n": 1 })),
        sale("d", json!({ "n": 1, "kind": "emptied" })),
    ]);
    stack.replay_into("r", &records).exits(0);
    stack.replay_into("r", &[sale("d", json!({ "n": -1, "kind": "emptied" }))]).exits(0);
    let _api = stack.start("serve");
    let list = |more: &str| stack.api.get(&format!("rankings/r/segments?at={}{more}", day(*NOW)));
    let first = json!([{ "segment": "kind:a:b c", "total": 1 }, { "segment": "shop:100", "total": 2 }]);
    assert_eq!(list("&limit=2")["segments"], first);
    assert_eq!(json!([list("")["segments"].as_array().unwrap().len(), list("")["truncated"]]), json!([100, false]));
    assert_eq!(each(&list("&offset=119")["segments"], "segment"), json!(["shop:218", "shop:219"]));
    stack.shows(&board("r", ""), "a=120 c=1 b=1");
    assert_eq!(stack.shows(&board("r", "&segment=kind:a:b%20c"), "b=1")["segment"], "kind:a:b c");
}

#[test]
fn without_redis_a_board_is_unavailable_and_keeps_its_last_items() {
    let mut stack = Stack::ranking_files(json!({ "r": { "item": "/sku" } }));
    stack.replay_into("r", &sales("a a b")).exits(0);
    stack.redis.run(&["SAVE"]);
    let _api = stack.start("serve");
    stack.shows(&board("r", ""), "a=2 b=1");
    stack.redis.kill();
    assert_eq!(listing(&stack.api.until(&board("r", ""), "/state", "unavailable")["items"]), "a=2 b=1");
    let never_read = stack.api.get(&board("r", "&period=week"));
    assert_eq!(json!([never_read["state"], never_read["items"]]), json!(["unavailable", []]));
    stack.redis.restart();
    stack.shows(&board("r", "&period=week"), "a=2 b=1");
}

#[test]
fn openapi_has_the_routes() {
    let stack = Stack::ranking_files(json!({ "r": { "item": "/sku" } }));
    let _api = stack.start("serve");
    let paths = stack.api.get("/openapi.json")["paths"].take();
    for route in [
        "rankings",
        "rankings/{name}",
        "rankings/{name}/items/{item}",
        "rankings/{name}/segments",
        "admin/rankings/{name}/ids/{id}",
    ] {
        assert!(paths[format!("/api/v1/{route}")]["get"].is_object(), "{route}");
    }
}

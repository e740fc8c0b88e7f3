//! The way from the inbox to the boards, when it is blocked or interrupted.

use crate::harness::events::*;
use crate::harness::*;

#[test]
fn a_pass_that_fails_half_way_is_finished_by_another_process_and_adds_each_sum_once() {
    let stack = Stack::ranking_files(json!({ "r": { "item": "/sku", "id": "/id", "label": "/sku" } }));
    let record = |id: u32| sale(&format!("s{}", id % 4000), json!({ "id": id }));
    let day_board = stack.key(&format!("{{rankings:r}}:day:{}", day(*NOW)));
    let week_board = stack.key(&format!("{{rankings:r}}:week:{}", monday(day(*NOW))));
    stack.redis.run(&["SET", &week_board, "in the way"]);

    let file = stack.write_records(&Vec::from_iter((0..8000).map(record)));
    stack.cli(&format!("replay {file} --ranking r")).exits(1).says("WRONGTYPE");
    assert!(stack.redis.get::<u32>(&["ZCARD", &day_board]) > 0, "no step came before the failure");

    stack.redis.run(&["DEL", &week_board]);
    stack.cli(&format!("replay {file} --ranking r")).exits(0);
    for board in [&day_board, &week_board] {
        assert_eq!(stack.redis.get::<u32>(&["ZCOUNT", board, "2", "2"]), 4000, "{board}");
    }
    assert_eq!(stack.redis.get::<u32>(&["HLEN", &stack.key("{rankings:r}:labels")]), 4000);
    let totals = stack.cli(&format!("replay --rebuild {file} --ranking r --dry-run --json")).exits(0).json();
    assert_eq!(each(&totals["totals"], "before"), json!([8000]));
}

#[test]
fn a_rebuild_waits_while_its_inbox_is_long() {
    let declaration = json!({ "id": "/id", "lines": "/items", "item": "line:", "segments": { "note": "/note" } });
    let stack = Stack::ranking_orders(json!({ "r": declaration }));
    // Each of these fills a batch.
    let order = |id: u32| sale("", json!({ "id": id, "items": vec!["a"; 1000], "note": "n".repeat(256) }));
    stack.send_orders(&Vec::from_iter((0..130).map(order)));

    let mut rebuild = stack.spawn("replay --rebuild");
    let mut tokens: Vec<String> = Vec::new();
    while tokens.is_empty() && rebuild.is_running() {
        tokens = stack.redis.get(&["HKEYS", &stack.key("{rankings:r}:stagings")]);
    }
    let staged = |name: &str| stack.key(&format!("{{rankings:r}}:rebuild:{}:{name}", tokens[0]));
    eventually(|| {
        stack.redis.run(&["SET", &staged("settler"), "another process"]);
        same(stack.redis.get::<u32>(&["LLEN", &staged("inbox")]), 96)
    });
    pause(500);
    assert_eq!(stack.redis.get::<u32>(&["LLEN", &staged("inbox")]), 96);

    stack.redis.run(&["DEL", &staged("settler")]);
    assert_eq!(rebuild.exit_code_within(120), Some(0), "{}", rebuild.log());
    let _tallyd = stack.start("run");
    stack.shows(&board("r", ""), "a=130000");
}

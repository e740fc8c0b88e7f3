//! How long a declared ranking keeps its periods, and `prune`.

use crate::harness::events::*;
use crate::harness::*;

fn aged(sku: &str, days: i64) -> Value {
    sale(sku, json!({ "occurredAt": *NOW - days * DAY }))
}

/// How many days after its end a day's board expires, or `None` if it is not stored.
fn days_kept(stack: &Stack, age: i64) -> Option<i64> {
    let date = day(*NOW - age * DAY);
    let expiry: i64 = stack.redis.get(&["EXPIRETIME", &stack.key(&format!("{{rankings:r}}:day:{date}"))]);
    (expiry != -2).then(|| (expiry - midnight(date)) / DAY - 1)
}

#[test]
fn every_key_of_data_expires_and_a_plain_sum_has_no_keys_of_other_scores() {
    let (stack, records) =
        (Stack::ranking_files(every_mode(&["hour", "day", "year", "24h", "7d"])), orders(1, 300, *NOW));
    stack.replay_into("distinct once plain versioned", &records).rejects_nothing();
    let _api = stack.start("serve");
    stack.rankings_settle(&records);
    stack.all_data_expires();
    for name in ["once", "plain", "versioned"] {
        assert_eq!(stack.keys_of_other_scores(name), [""; 0]);
    }
}

#[test]
fn with_all_no_record_is_too_old_and_no_id_is_forgotten() {
    let stack = Stack::ranking_files(json!({
        "bounded": { "item": "/sku", "id": "/sku" },
        "r": { "item": "/sku", "id": "/sku", "periods": ["all", "day"] },
    }));
    for _ in 0..2 {
        let report = stack.replay_into("bounded r", &[aged("ancient", 3000)]).exits(0).json();
        assert_eq!(each(&report["rankings"], "expired"), json!([1, 0]));
    }
    let _api = stack.start("serve");
    stack.shows("rankings/r", "ancient=1");
    assert_eq!(days_kept(&stack, 3000), None);
}

#[test]
fn a_worker_with_a_shorter_retention_follows_the_longest() {
    let mut stack =
        Stack::ranking_orders(json!({ "r": { "item": "/shop", "id": "/sku", "retract": { "/gone": true } } }));
    let worker = Api(free_port());
    let _worker = stack.start_at("run", worker);
    worker.until("admin/status", "/state", "ok");
    stack.declare(json!({ "r": { "retention_days": 365 } }));
    let line = |id: &str| with(aged(id, 100), json!({ "shop": "a" }));
    stack.replay_into("r", &["1", "2", "3"].map(line)).exits(0);
    let _api = stack.start("serve");
    stack.send_orders(&[json!({ "sku": "1", "gone": true })]);
    stack.shows(&board_at("r", *NOW - 100 * DAY, ""), "a=2");
    stack.send_orders(&[line("2"), line("4"), line("5")]);
    stack.shows(&board_at("r", *NOW - 100 * DAY, "&period=week"), "a=4");
    assert_eq!(days_kept(&stack, 100), Some(365));
}

#[test]
fn a_raised_retention_extends_what_is_stored_and_what_it_adds_is_partial_until_rebuilt() {
    let mut stack = Stack::ranking_orders(json!({ "r": { "item": "/sku", "periods": ["day"], "retention_days": 5 } }));
    stack.send_orders(&[aged("a", 2), aged("a", 20)]);
    let mut tallyd = stack.start("run");
    stack.catches_up();
    assert_eq!((days_kept(&stack, 2), days_kept(&stack, 20)), (Some(5), None));
    tallyd.stop(libc::SIGTERM);

    stack.declare(json!({ "r": { "retention_days": 30 } }));
    let _tallyd = stack.start("run");
    eventually(|| same(days_kept(&stack, 2), Some(30)));
    stack.send_orders(&[aged("a", 20), aged("a", 21)]);
    stack.shows(&board_at("r", *NOW - 21 * DAY, ""), "a=1");
    let old = board_at("r", *NOW - 20 * DAY, "");
    let partial = stack.shows(&old, "a=1");
    assert_eq!(json!([partial["complete"], partial["items"][0]["previousRank"]]), json!([false, null]));
    assert_eq!(stack.shows(&board_at("r", *NOW - 2 * DAY, ""), "a=1")["complete"], true);

    stack.cli("replay --rebuild --only rankings.r").exits(0);
    let whole = stack.shows(&old, "a=2");
    assert_eq!(json!([whole["complete"], whole["items"][0]["previousRank"]]), json!([true, 1]));
}

#[test]
fn lines_that_were_counted_fill_a_longer_retention_only_in_a_rebuild() {
    let mut stack =
        Stack::ranking_files(json!({ "r": { "item": "/sku", "periods": ["day", "all"], "retention_days": 5 } }));
    let file = stack.write_records(&[aged("a", 20)]);
    stack.cli(&format!("replay {file} --ranking r")).exits(0);
    stack.configure(json!({ "rankings": { "r": { "retention_days": 30 } } }));
    assert_eq!(stack.cli(&format!("replay {file} --ranking r --json")).exits(0).json()["alreadyCounted"], 1);
    let _api = stack.start("serve");
    let old = board_at("r", *NOW - 20 * DAY, "");
    assert_eq!(stack.shows(&old, "")["complete"], false);
    stack.cli(&format!("replay --rebuild --only rankings.r {file} --ranking r")).exits(0);
    stack.shows(&old, "a=1");
    stack.shows("rankings/r?period=all", "a=1");
}

#[test]
fn only_prune_lowers_a_retention_or_removes_a_ranking_and_only_with_yes() {
    let mut stack = Stack::ranking_files(json!({
        "r": { "item": "/sku", "id": "/sku" },
        "retired": { "item": "/sku", "id": "/sku", "label": "/sku", "periods": ["all", "day"] },
    }));
    stack.replay_into("r retired", &[aged("recent", 1), aged("old", 25)]).exits(0);
    assert_eq!(stack.cli("prune --json").exits(0).json()["changes"], json!([]));
    stack.settings["rankings"].as_object_mut().unwrap().remove("retired");
    stack.configure(json!({ "rankings": { "r": { "retention_days": 5 } } }));
    stack.replay_into("r", &[aged("more", 1)]).exits(0);
    let stored = || (days_kept(&stack, 1), days_kept(&stack, 25), !stack.redis.keys("*{rankings:retired}*").is_empty());

    let shown = stack.cli("prune --json").exits(0).json();
    assert_eq!(shown["pruned"], false);
    for name in ["\"rankings.r\"", "\"rankings.retired\""] {
        contains(&each(&shown["changes"], "projection").to_string(), name).unwrap();
    }
    assert_eq!(stored(), (Some(35), Some(35), true));

    assert_eq!(stack.cli("prune --yes --json").exits(0).json()["pruned"], true);
    assert_eq!(stored(), (Some(5), None, false));
    assert_eq!(stack.cli("prune --json").exits(0).json()["changes"], json!([]));
    stack.replay_into("r", &[aged("recent", 1)]).exits(0);
    let _api = stack.start("serve");
    stack.shows(&board_at("r", *NOW - DAY, ""), "recent=1 more=1");
    assert_eq!(stack.api.reply(&board_at("r", *NOW - 25 * DAY, "")).unwrap().status, 404);
}

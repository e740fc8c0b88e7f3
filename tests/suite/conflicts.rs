//! Records of one id that cannot both be right, and where they are reported.

use crate::harness::events::*;
use crate::harness::*;

fn once() -> Value {
    json!({
        "id": "/id", "item": "/sku", "weight": "/n", "segments": { "country": "/country" },
        "retract": { "/status": "REFUNDED" },
    })
}

fn sold(id: u32, sku: &str, count: i64) -> Value {
    sale(sku, json!({ "id": id, "v": 1, "n": count, "country": "FR", "occurredAt": *NOW - DAY }))
}

/// A day after the record that it repeats.
fn resent(id: u32, sku: &str, count: i64) -> Value {
    with(sold(id, sku, count), json!({ "occurredAt": *NOW }))
}

#[track_caller]
fn conflicts_in(stack: &Stack, ranking: &str, records: &[Value]) -> u64 {
    let report = stack.dry_run(ranking, records).rejects_nothing();
    assert_eq!(report["conflicts"], report["rankings"][0]["conflicts"]["count"].as_u64().unwrap_or(0), "{report}");
    report["conflicts"].as_u64().unwrap()
}

#[test]
fn only_a_different_weight_segment_or_set_of_lines_without_a_version_is_a_conflict() {
    let mut stack = Stack::ranking_files(json!({
        "once": once(),
        "versioned": with(once(), json!({ "version": "/v" })),
        "rows": with(once(), json!({ "topics": ["rows"], "time": "/occurredAt" })),
        "nested": { "id": "/id", "lines": "/items", "item": "line:" },
        "viewers": { "item": "/sku", "distinct": "/id", "segments": { "country": "/country" } },
    }));
    stack.configure(json!({ "mappings": { "rows": { "envelope": "upsert" } } }));
    let first = sold(1, "mug", 2);
    let heavier = [first.clone(), resent(1, "mug", 3)];
    let elsewhere = [first.clone(), with(first.clone(), json!({ "country": "DE" }))];
    assert_eq!(conflicts_in(&stack, "once", &heavier), 1);
    assert_eq!(conflicts_in(&stack, "once", &elsewhere), 1);
    assert_eq!(conflicts_in(&stack, "once", &[first.clone(), resent(1, "mug", 2), resent(1, "rug", 3)]), 0);
    assert_eq!(conflicts_in(&stack, "versioned", &heavier), 0);
    assert_eq!(conflicts_in(&stack, "rows", &heavier), 0);
    assert_eq!(conflicts_in(&stack, "viewers", &elsewhere), 0);

    let order = |items: Value| with(first.clone(), json!({ "items": items }));
    let both = order(json!(["mug", "rug"]));
    assert_eq!(conflicts_in(&stack, "nested", &[both.clone(), order(json!(["rug", "mug"]))]), 0);
    assert_eq!(conflicts_in(&stack, "nested", &[both.clone(), order(json!(["mug"]))]), 1);
    assert_eq!(conflicts_in(&stack, "nested", &[both, order(json!(["mug", "rug", "rug"]))]), 1);
}

#[test]
fn a_replay_its_dry_run_and_a_rebuild_print_the_conflict_and_exit_with_3() {
    let stack = Stack::ranking_files(json!({ "r": once() }));
    stack.write("f", lines(&[resent(1, "mug", 731), sold(1, "mug", 529), sold(2, "rug", 1)]));
    let date = day(*NOW - DAY).to_string();
    for options in [" --dry-run", "", " --rebuild"] {
        let command = format!("replay f --ranking r{options}");
        let mut output = stack.cli(&command).exits(3);
        for part in ["conflict", "mug", &date, "529", "731", "version", "tells the records apart"] {
            output = output.says(part);
        }

        let report = stack.cli(&format!("{command} --json")).exits(3).json();
        let conflicts = &report["rankings"][0]["conflicts"];
        assert_eq!(json!([report["conflicts"], conflicts["count"], report["rejected"]]), json!([1, 1, 0]), "{options}");
        assert_eq!(
            json!(["item", "date", "counted", "other"].map(|key| &conflicts["latest"][0][key])),
            json!(["mug", date, "529 in country:FR", "731 in country:FR"])
        );
    }
    let _api = stack.start("serve");
    stack.shows(&board_at("r", *NOW - DAY, ""), "mug=529 rug=1");
    stack.shows(&board("r", ""), "");
}

#[test]
fn the_status_and_the_metrics_count_the_ids_that_are_in_conflict_now() {
    let stack = Stack::ranking_orders(json!({ "plain": { "item": "/sku" }, "r": once() }));
    let send = |records: &[Value]| stack.produce("orders", &Vec::from_iter(records.iter().map(Record::of)));
    let has_conflicts = |count: u32| {
        let conflicts = eventually(|| {
            let conflicts = stack.projection_status("rankings.r")["conflicts"].take();
            same(&conflicts["count"], count).map(|()| conflicts.clone())
        });
        eventually(|| {
            contains(&stack.api.reply("/metrics")?.text, "tallyd_conflicts{")?;
            same(stack.api.metric(&["tallyd_conflicts", "projection=\"rankings.r\""]), f64::from(count))
        });
        conflicts
    };
    let _tallyd = stack.start("run");
    send(&Vec::from_iter((1..=12).map(|id| sold(id, "mug", 2))));
    stack.shows(&board_at("r", *NOW - DAY, ""), "mug=24");
    assert_eq!(stack.projection_status("rankings.r")["conflicts"], json!({ "count": 0, "latest": [] }));
    assert_eq!(stack.projection_status("rankings.plain").get("conflicts"), Some(&Value::Null));

    send(&Vec::from_iter((1..=12).map(|id| resent(id, "mug", 3))));
    has_conflicts(12);

    send(&[sold(13, "lantern", 5), resent(13, "lantern", 6)]);
    let conflicts = has_conflicts(13);
    let newest = &conflicts["latest"][0];
    assert_eq!(conflicts["latest"].as_array().unwrap().len(), 10);
    assert_eq!(json!([newest["item"], newest["counted"]]), json!(["lantern", "5 in country:FR"]));
    contains(newest["message"].as_str().unwrap(), "version").unwrap();
    assert_eq!(stack.catches_up()["state"], "ok");
    stack.cli("status").exits(0).says("conflict").says("lantern");
    assert_eq!(stack.cli("dead-letters --json").exits(0).json(), json!([]));

    // An id that is in conflict already adds nothing, and a retracted id is in conflict no more.
    send(&[resent(1, "mug", 4), json!({ "id": 13, "status": "REFUNDED", "sku": "lantern" })]);
    has_conflicts(12);
    stack.shows(&board_at("r", *NOW - DAY, ""), "mug=24");
}

#[test]
fn an_id_keeps_its_5000_bytewise_least_items_and_more_are_a_conflict() {
    let stack = Stack::ranking_files(json!({ "r": once() }));
    let items = |numbers: std::ops::Range<u32>| Vec::from_iter(numbers.map(|n| sold(1, &format!("s{n:04}"), 1)));
    stack.replay_into("r", &items(2..5002)).exits(0);
    assert_eq!(stack.replay_into("r", &items(0..2)).exits(3).json()["conflicts"], 2);

    let _api = stack.start("serve");
    assert_eq!(stack.shows(&board_at("r", *NOW - DAY, "&limit=1"), "s4999=1")["total"], 5000);
}

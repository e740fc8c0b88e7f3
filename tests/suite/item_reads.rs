//! Named items, searches and histories. `catalog_properties.rs` compares their figures with the model's.

use crate::harness::events::*;
use crate::harness::*;

fn stack() -> Stack {
    Stack::ranking_files(json!({
        "sold": { "item": "/sku", "label": "/title", "periods": ["7d", "day"], "segments": { "shop": "/shop" } },
        "ever": { "item": "/sku", "periods": ["all"] },
    }))
}

#[test]
fn a_search_ignores_letter_case_takes_its_text_literally_and_follows_new_labels() {
    let stack = stack();
    let titled = |sku, title: &str| sale(sku, json!({ "title": title }));
    let records = [titled("Ä-1", "WALNUT bowl"), titled("b", "100% wool"), titled("c", "Éclair 찻잔")];
    stack.replay_into("sold", &[&records[..], &sales("c c b")].concat()).exits(0);
    let _api = stack.start("serve");
    for (text, expected) in [
        ("walnut", "Ä-1=1"),
        ("%C3%A4-", "Ä-1=1"),
        ("%C3%A9CLAIR", "c=3"),
        ("%EC%9E%94", "c=3"),
        ("%25", "b=2"),
        (".*", ""),
        ("l&offset=1&limit=1", "b=2"),
    ] {
        stack.shows(&format!("rankings/sold?q={text}"), expected);
    }
    assert_eq!(stack.api.get("rankings/sold?q=walnut")["items"][0]["rank"], 3);

    stack.replay_into("sold", &[with(titled("Ä-1", "Oak bowl"), json!({ "occurredAt": *NOW + 1 }))]).exits(0);
    stack.shows("rankings/sold?q=oak", "Ä-1=2");
    stack.shows("rankings/sold?q=walnut", "");
}

#[test]
fn two_hundred_named_items_come_in_one_answer() {
    let stack = stack();
    stack.replay_into("ever", &Vec::from_iter((0..300).map(|number| sale(&number.to_string(), json!({}))))).exits(0);
    let _api = stack.start("serve");
    let named = |count: u32| String::from_iter((0..count).map(|number| format!("&item={number}")));
    let answer = stack.api.get(&format!("rankings/ever?item=7.0{}", named(200)));
    assert_eq!(json!([answer["items"].as_array().unwrap().len(), answer["total"]]), json!([200, 300]));
    assert_eq!(stack.api.reply(&format!("rankings/ever?period=all{}", named(201))).unwrap().status, 400);
}

#[test]
fn a_history_has_a_point_for_each_period_and_says_which_are_not_kept() {
    let stack = stack();
    let ago = |sku, days: i64, shop: u8| sale(sku, json!({ "occurredAt": *NOW - days * DAY, "shop": shop }));
    stack.replay_into("sold", &[ago("a", 2, 1), ago("b", 2, 2), ago("b", 2, 2), ago("a", 0, 2)]).exits(0);
    let _api = stack.start("serve");
    let history = |more: String| stack.api.get(&format!("rankings/sold/items/a/history?to={}{more}", day(*NOW)));
    let figures = |answer: Value| json!(["score", "rank", "complete"].map(|field| each(&answer["points"], field)));

    let from = format!("&from={}", day(*NOW - 2 * DAY));
    assert_eq!(figures(history(from.clone())), json!([[1, null, 1], [2, null, 1], [true, true, true]]));
    assert_eq!(
        figures(history(from + "&segment=shop:1")),
        json!([[1, null, null], [1, null, null], [true, true, true]])
    );
    assert_eq!(history(String::new())["points"].as_array().unwrap().len(), 30);
    let longest = history(format!("&from={}", day(*NOW - 399 * DAY)))["points"].take();
    assert_eq!(json!([longest.as_array().unwrap().len(), longest[0]["complete"]]), json!([400, false]));
}

#[test]
fn a_bad_question_names_its_cause() {
    let stack = stack();
    let _api = stack.start("serve");
    let history = "sold/items/a/history";
    for (path, part) in [
        ("sold?q=a&item=a".to_owned(), "q cannot be given with item"),
        (format!("sold?q={}", "x".repeat(257)), "256"),
        (format!("sold?item={}", "x".repeat(2000)), "item"),
        (format!("{history}?period=7d"), "day"),
        (format!("{history}?from={}&to={}", day(*NOW - 400 * DAY), day(*NOW)), "400"),
        (format!("{history}?from={}", day(*NOW + 2 * DAY)), "after"),
        (format!("{history}?from=soon"), "from"),
        ("ever/items/a/history".to_owned(), "declares none"),
    ] {
        let reply = stack.api.reply(&format!("rankings/{path}")).unwrap();
        assert_eq!(reply.status, 400, "{path}");
        contains(&reply.text, part).unwrap();
    }
}

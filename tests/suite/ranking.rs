use crate::harness::events::*;
use crate::harness::*;

fn scores(answer: &Value) -> Value {
    answer["items"].as_array().unwrap().iter().map(|item| json!([item["accommodationId"], item["score"]])).collect()
}

#[test]
fn a_cancellation_is_final_whenever_it_comes() {
    let stack = Stack::offline(json!({ "ranking": { "list_unknown": true } }));
    let made = [reservation("early", 1, *NOW), reservation("late", 2, *NOW), reservation("kept", 3, *NOW)];
    for batch in [&[cancellation("early")][..], &made, &[cancellation("late")], &made] {
        stack.replay(batch);
    }
    let _api = stack.start("serve");
    for period in ["&period=daily", "&period=WEEKLY"] {
        let answer = stack.api.get(&popular(period));
        assert_eq!((scores(&answer), &answer["items"][0]["name"]), (json!([["3", 1]]), &json!(null)));
    }
}

#[test]
fn ids_that_differ_only_in_their_last_byte_stay_apart() {
    let stack = Stack::offline(json!({ "ranking": { "list_unknown": true } }));
    let ids = ["r", "x", "1", "r.", "r%", "rx", "r1", "r11", "가", "각", "간"];
    let made = ids.map(|id| reservation(id, id, *NOW));
    let moved_to_an_earlier_week = reservation("r1", "r1", *NOW - 8 * DAY);
    for batch in [&made[..], &["x", "r.", "각"].map(cancellation), &[moved_to_an_earlier_week], &made] {
        stack.replay(batch);
    }
    let _api = stack.start("serve");
    let left = ["간", "가", "rx", "r11", "r%", "r", "1"].map(|id| json!([id, 1]));
    assert_eq!(scores(&stack.api.get(&popular("&limit=20"))), json!(left));
}

#[test]
fn candidates_are_read_until_the_list_is_full_or_ten_thousand_were() {
    let stack = Stack::offline(json!({}));
    let mut events: Vec<Value> = (0..10_050).map(|n| reservation(n, format!("{n:05}"), *NOW)).collect();
    events.extend([
        accommodation("10000", "Active"),
        accommodation("10049", "CLOSED"),
        accommodation("00060", "ACTIVE"),
        accommodation("00010", "ACTIVE"),
    ]);
    stack.replay(&events);
    let _api = stack.start("serve");
    let [one, three] = ["&limit=1", "&limit=3"].map(|limit| stack.api.get(&popular(limit)));
    assert_eq!((scores(&one), &one["skipped"]), (json!([["10000", 1]]), &json!(49)));
    assert_eq!((scores(&three), &three["skipped"]), (json!([["10000", 1], ["00060", 1]]), &json!(9998)));
    assert_eq!(each(&three["items"], "rank"), json!([1, 2]));
}

#[test]
fn an_answer_is_kept_until_an_event_makes_it_old() {
    let stack = Stack::offline(json!({}));
    let details = json!({ "price": "120000.00", "imageUrl": "https://a.example/1.jpg", "address": "Seoul" });
    stack.replay(&[with(accommodation(1, "ACTIVE"), details), reservation("a", 1, *NOW)]);
    let _api = stack.start("serve");
    let first = stack.api.get(&popular(""));
    let item = json!({ "rank": 1, "accommodationId": "1", "score": 1, "name": "숙소 1", "price": 120000, "imageUrl": "https://a.example/1.jpg", "address": "Seoul" });
    assert_eq!(first["items"], json!([item]));
    stack.replay(&[reservation("of another week", 1, *NOW - 8 * DAY)]);
    pause(1100);
    assert_eq!(stack.api.get(&popular("")), first);
    assert_eq!(stack.api.metric(&["queries_total", "accommodations"]), 1.0);

    stack.replay(&[reservation("b", 1, *NOW)]);
    stack.api.until(&popular(""), "/items/0/score", 2);
    stack.replay(&[with(accommodation(1, "CLOSED"), json!({ "occurredAt": *NOW }))]);
    within(5, || same(&stack.api.get(&popular(""))["skipped"], 1));
}

#[test]
fn concurrent_first_writes_leave_no_key_without_expiry() {
    let stack = Stack::offline(json!({}));
    let writers: Vec<Process> = (0..8)
        .map(|n| {
            stack.write(&n.to_string(), lines(&traffic(n, 300)));
            stack.spawn(&format!("replay {n}"))
        })
        .collect();
    let lasting = || {
        let is_data =
            |key: &String| ![":meta", ":checkpoints", ":evictions"].iter().any(|marker| key.ends_with(marker));
        stack.redis.keys("*").into_iter().filter(is_data).find(|key| stack.redis.get::<i64>(&["TTL", key]) == -1)
    };
    for mut writer in writers {
        while writer.is_running() {
            assert_eq!(lasting(), None);
        }
        assert_eq!(writer.exit_code_within(1), Some(0), "{}", writer.log());
    }
    assert_eq!(lasting(), None);
    let last_week = monday(day(*NOW - 7 * DAY));
    let end = (last_week + chrono::Days::new(7 + 35)).and_hms_opt(0, 0, 0).unwrap().and_utc().timestamp() - 9 * 3600;
    for key in [format!("weekly:{last_week}"), format!("daily:{}", day(*NOW - 7 * DAY))] {
        assert_eq!(stack.redis.get::<i64>(&["EXPIRETIME", &stack.key(&format!("{{ranking}}:{key}"))]), end);
    }
}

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

/// One reservation for each of that many accommodations, whose ids have six digits.
fn one_each(count: usize) -> Vec<Value> {
    (0..count).map(|n| reservation(n, format!("{n:06}"), *NOW)).collect()
}

fn standing(id: &str, more: &str) -> String {
    format!("accommodations/{id}/standing?date={}{more}", day(*NOW))
}

#[test]
fn a_few_listed_among_many_are_found_and_no_crowd_of_readers_causes_a_fallback() {
    let (stack, mut events) = (Stack::offline(json!({})), one_each(20_000));
    let listed = ["019950", "009000", "000060", "000010"];
    events.extend(listed.map(|id| accommodation(id, "Active")));
    events.push(accommodation("019999", "CLOSED"));
    stack.replay(&events);
    let _api = stack.start("serve");
    let api = stack.api;
    std::thread::scope(|scope| {
        for limit in 1..=100usize {
            scope.spawn(move || {
                for period in ["daily", "weekly", "daily"] {
                    let answer = api.get(&popular(&format!("&period={period}&limit={limit}")));
                    assert_eq!(answer["source"], "ranking");
                    assert_eq!(each(&answer["items"], "accommodationId"), json!(listed[..limit.min(4)]));
                }
            });
        }
    });
    assert_eq!(api.metric(&["fallback_answers_total"]), 0.0);
    let [one, four, five] = ["&limit=1", "&limit=4", "&limit=5"].map(|limit| api.get(&popular(limit)));
    assert_eq!(json!([one["skipped"], four["skipped"], five["skipped"]]), json!([49, 19_986, 19_996]));
    assert_eq!(json!([each(&five["items"], "rank"), five["truncated"]]), json!([[1, 2, 3, 4], false]));
}

#[test]
#[ignore = "needs scripts/test --full"]
fn a_standing_reaches_the_last_of_two_hundred_thousand_accommodations() {
    let stack = Stack::offline(json!({ "ranking": { "list_unknown": true } }));
    stack.replay(&one_each(200_010));
    let _api = stack.start("serve");
    assert_eq!(stack.api.until(&standing("000000", ""), "/rank", 200_010)["truncated"], false);
}

#[test]
fn the_newest_change_moves_a_reservation_unless_it_was_cancelled() {
    let earlier = *NOW - 8 * DAY;
    let mut events = [
        reservation("moved", 1, earlier),
        reservation_change("moved", 2, earlier, *NOW - 20 * DAY),
        reservation_change("moved", 3, *NOW, *NOW - 19 * DAY),
        reservation_change("never created", 3, *NOW, *NOW),
        reservation("cancelled", 1, *NOW),
        cancellation("cancelled"),
        reservation_change("cancelled", 4, *NOW, *NOW),
    ];
    for _ in 0..2 {
        let stack = Stack::offline(json!({ "ranking": { "list_unknown": true } }));
        events.chunks(1).for_each(|event| stack.replay(event));
        let _api = stack.start("serve");
        assert_eq!(scores(&stack.api.get(&popular("&period=weekly"))), json!([["3", 2]]));
        let left = stack.api.get(&format!("accommodations/popular?period=weekly&date={}", day(earlier)));
        assert_eq!(scores(&left), json!([]));
        let moved = stack.cli("explain reservations moved --json").exits(0).json();
        assert_eq!(json!([moved["state"], moved["item"], moved["date"]]), json!(["counted", "3", day(*NOW)]));
        assert_eq!(stack.api.get("admin/rankings/reservations/ids/cancelled")["state"], "retracted");
        events.reverse();
    }
}

#[test]
fn regions_offsets_and_standings_count_the_listed_only() {
    let mut stack = Stack::offline(json!({}));
    let place = |id: &str, status: &str, region: &str| with(accommodation(id, status), json!({ "region": region }));
    let mut events = vec![
        place("a", "ACTIVE", "Seoul"),
        place("b", "ACTIVE", "Jeju"),
        place("c", "ACTIVE", "Jeju"),
        accommodation("d", "ACTIVE"),
        place("x", "CLOSED", "Jeju"),
    ];
    for (time, places) in [(*NOW, "xxxxaaabbcd"), (*NOW - DAY, "xxxcca")] {
        events.extend(places.chars().enumerate().map(|(n, place)| reservation(format!("{time}-{n}"), place, time)));
    }
    stack.replay(&events);
    let _api = stack.start("serve");
    let api = stack.api;
    let rows = |more: &str| {
        let items = api.get(&popular(more))["items"].take();
        json!(["accommodationId", "rank", "previousRank", "region"].map(|field| each(&items, field)))
    };
    assert_eq!(
        rows(""),
        json!([["a", "b", "d", "c"], [1, 2, 3, 4], [2, null, null, 1], ["Seoul", "Jeju", null, "Jeju"]])
    );
    assert_eq!(rows("&offset=1&limit=2"), json!([["b", "d"], [2, 3], [null, null], ["Jeju", null]]));
    assert_eq!(rows("&region=Jeju"), json!([["b", "c"], [1, 2], [null, 1], ["Jeju", "Jeju"]]));
    for nothing in ["&offset=4", "&region=Busan"] {
        assert_eq!(rows(nothing), json!([[], [], [], []]));
    }

    assert_eq!(rows("&q=C&region=Jeju"), json!([["c"], [2], [1], ["Jeju"]]));
    assert_eq!(api.get(&popular("&limit=1"))["total"], 4);

    // Equal scores share no rank in a history either.
    let history = |more: &str| {
        let points = api.get(&format!("accommodations/c/history?from={}{more}", day(*NOW - DAY)))["points"].take();
        json!([each(&points, "rank"), each(&points, "score")])
    };
    assert_eq!(history(""), json!([[1, 4], [2, 1]]));
    assert_eq!(history("&region=Jeju"), json!([[1, 2], [2, 1]]));
    assert_eq!(history("&region=Seoul"), json!([[null, null], [null, null]]));

    let figures = |id: &str, more: &str| {
        let answer = api.get(&standing(id, more));
        assert_eq!(
            json!([answer["accommodationId"], answer["complete"], answer["truncated"]]),
            json!([id, true, false])
        );
        json!([answer["rank"], answer["score"], answer["previousRank"], answer["total"]])
    };
    assert_eq!(figures("c", ""), json!([4, 1, 1, 4]));
    assert_eq!(figures("c", "&region=Jeju"), json!([2, 1, 1, 2]));
    assert_eq!(figures("a", "&region=Jeju"), json!([null, null, null, 2]));
    for unlisted in ["x", "unknown"] {
        assert_eq!(figures(unlisted, ""), json!([null, null, null, 4]));
    }
    assert_eq!(api.reply(&standing("c", "&regoin=Jeju")).unwrap().status, 400);

    stack.replay(&[with(place("a", "ACTIVE", "Jeju"), json!({ "occurredAt": *NOW }))]);
    api.until(&standing("c", "&region=Jeju"), "/rank", 3);
    stack.redis.kill();
    let without_redis = api.until(&standing("c", ""), "/source", "fallback");
    assert_eq!(json!([without_redis["rank"], without_redis["score"]]), json!([null, null]));
}

#[test]
fn further_periods_come_beside_day_and_week() {
    let periods = ["hour", "month", "all", "24h", "7d"];
    let stack = Stack::offline(json!({ "ranking": { "list_unknown": true, "periods": periods } }));
    let made = [("now", *NOW), ("recent", *NOW - 2 * DAY), ("ancient", *NOW - 1000 * DAY), ("gone", *NOW)];
    stack.replay(&made.map(|(id, time)| reservation(id, id, time)));
    stack.replay(&[cancellation("gone")]);
    let _api = stack.start("serve");
    let at = local(*NOW).to_utc().format("%FT%TZ").to_string();
    let in_month = local(*NOW).format("%m").to_string() == local(*NOW - 2 * DAY).format("%m").to_string();
    for (query, expected) in [
        (format!("hour&at={at}"), json!(["now"])),
        ("day".to_owned(), json!(["now"])),
        (format!("DAILY&date={}", day(*NOW)), json!(["now"])),
        (format!("month&date={}", day(*NOW)), if in_month { json!(["recent", "now"]) } else { json!(["now"]) }),
        ("24h".to_owned(), json!(["now"])),
        ("7d".to_owned(), json!(["recent", "now"])),
        ("all".to_owned(), json!(["recent", "now", "ancient"])),
    ] {
        let answer = stack.api.until(&format!("accommodations/popular?period={query}"), "/complete", true);
        assert_eq!(each(&answer["items"], "accommodationId"), expected, "{query}");
    }
    assert_eq!(stack.api.get("accommodations/ancient/standing?period=all")["rank"], 3);
    let statuses = ["&period=week", "&period=year"].map(|period| stack.api.reply(&popular(period)).unwrap().status);
    assert_eq!(statuses, [200, 400]);
}

#[test]
fn an_unreadable_optional_field_rejects_its_record() {
    let stack = Stack::offline(json!({}));
    let place = |region: Value| with(accommodation(1, "ACTIVE"), json!({ "region": region }));
    let timed = |fields: Value| with(timing("/", 1.0, *NOW), fields);
    let odd = [
        place(json!({ "city": "Seoul" })),
        place(json!("x".repeat(257))),
        timed(json!({ "service": { "name": "a" } })),
        timed(json!({ "failed": "maybe" })),
        timed(json!({ "requestId": [] })),
    ];
    stack.write("odd", lines(&odd));
    let output =
        stack.cli("replay odd --json").exits(3).says("region").says("service").says("failed").says("requestId");
    assert_eq!(output.json()["rejected"], 5);
}

#[test]
fn an_answer_is_kept_until_an_event_makes_it_old() {
    let stack = Stack::offline(json!({}));
    let details = json!({ "price": "120000.00", "imageUrl": "https://a.example/1.jpg", "address": "Seoul" });
    stack.replay(&[with(accommodation(1, "ACTIVE"), details), reservation("a", 1, *NOW)]);
    let _api = stack.start("serve");
    let first = stack.api.get(&popular(""));
    let item = json!({ "rank": 1, "accommodationId": "1", "score": 1, "previousRank": null, "region": null, "name": "숙소 1", "price": 120000, "imageUrl": "https://a.example/1.jpg", "address": "Seoul" });
    assert_eq!(first["items"], json!([item]));
    let queries = stack.api.metric(&["queries_total", "accommodations"]);
    stack.replay(&[reservation("of another week", 1, *NOW - 15 * DAY)]);
    pause(1100);
    assert_eq!(stack.api.get(&popular(""))["items"], first["items"]);
    assert_eq!(stack.api.metric(&["queries_total", "accommodations"]), queries);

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
            stack.spawn(&format!("replay {n} --add"))
        })
        .collect();
    let lasting = || {
        let is_data = |key: &String| {
            ![":meta", ":checkpoints", ":evictions", ":declared"].iter().any(|marker| key.ends_with(marker))
        };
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
    let end = midnight(last_week) + (7 + 35) * DAY;
    for key in [format!("weekly:{last_week}"), format!("daily:{}", day(*NOW - 7 * DAY))] {
        assert_eq!(stack.redis.get::<i64>(&["EXPIRETIME", &stack.key(&format!("{{ranking}}:{key}"))]), end);
    }
}

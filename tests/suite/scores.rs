//! Maxima, minima, averages and latest values, and how their boards are ordered.

use crate::harness::events::*;
use crate::harness::*;

/// Noon of yesterday, so that a record some hours from it lies in the same day and in the past.
fn noon() -> i64 {
    midnight(day(*NOW - DAY)) + 12 * HOUR
}

/// A record with the weight `n`, made that many seconds after `noon`.
fn result(sku: &str, weight: i64, seconds: i64) -> Value {
    sale(sku, json!({ "id": format!("{sku}-{weight}-{seconds}"), "n": weight, "occurredAt": noon() + seconds }))
}

fn scored(score: &str, fields: Value) -> Value {
    with(json!({ "item": "/sku", "weight": "/n", "score": score }), fields)
}

fn yesterday(ranking: &str) -> String {
    board_at(ranking, noon(), "")
}

#[test]
fn when_the_best_of_hundreds_of_lines_are_retracted_the_next_best_counts() {
    let common = json!({
        "id": "/id", "retract": { "/void": true }, "periods": ["day", "all", "7d"], "segments": { "track": "/track" },
    });
    let stack = Stack::ranking_files(json!({
        "latest": scored("latest", common.clone()),
        "max": with(scored("max", common.clone()), json!({ "weight": "/negated" })),
        "min": scored("min", common),
    }));
    // In each ranking, the lap with the least number is the best.
    let lap = |number: i64| {
        with(result("busy", number, -number), json!({ "id": number, "negated": -number, "track": "spa" }))
    };
    let voids = |numbers: std::ops::RangeInclusive<i64>| numbers.map(|number| json!({ "id": number, "void": true }));
    let _api = stack.start("serve");
    let leaves_as_best = |records: Vec<Value>, best: Option<i64>| {
        stack.replay_into("latest max min", &records).exits(0);
        for (name, sign) in [("latest", 1), ("max", -1), ("min", 1)] {
            let expected = best.map(|number| format!("busy={}", sign * number)).unwrap_or_default();
            stack.shows(&yesterday(name), &expected);
            stack.shows(&format!("rankings/{name}?period=all"), &expected);
            stack.shows(&format!("rankings/{name}?period=7d&segment=track:spa"), &expected);
        }
    };

    let mut laps = Vec::from_iter((1..=400).map(lap));
    fastrand::Rng::with_seed(1).shuffle(&mut laps);
    leaves_as_best(laps, Some(1));
    leaves_as_best(voids(1..=1).collect(), Some(2));
    // A poor lap comes while there is room among the best, and some middling laps go.
    leaves_as_best(voids(2..=10).chain([lap(900)]).chain(voids(251..=260)).collect(), Some(11));
    leaves_as_best(voids(11..=250).collect(), Some(261));
    leaves_as_best(voids(261..=400).collect(), Some(900));
    leaves_as_best(voids(900..=900).collect(), None);
    for name in ["latest", "max", "min"] {
        assert_eq!(stack.api.get(&format!("rankings/{name}/segments?period=all"))["segments"], json!([]));
    }
}

#[test]
fn a_pass_of_many_steps_finishes_though_each_step_reads_the_spilled_lines_of_many_items() {
    let fields =
        json!({ "id": "/id", "retract": { "/void": true }, "periods": ["hour", "day", "week", "month", "all"] });
    let stack = Stack::ranking_files(json!({ "max": scored("max", fields) }));
    let games = |points: std::ops::Range<i64>| {
        let players = (0..300).map(|player| format!("p{player}"));
        Vec::from_iter(players.flat_map(|player| points.clone().map(move |points| result(&player, points, 0))))
    };
    stack.replay_into("max", &games(0..60)).exits(0);

    let voids = Vec::from_iter(games(20..60).iter().map(|game| json!({ "id": game["id"], "void": true })));
    stack.replay_into("max", &voids).exits(0);

    let _api = stack.start("serve");
    let board = stack.api.get("rankings/max?period=all&limit=100");
    assert_eq!(board["total"], 300);
    assert_eq!(board["items"][0]["score"], 19);
}

#[test]
fn zero_is_listed_unless_it_is_a_sum_and_the_published_keys_hold_what_is_listed() {
    let stack = Stack::ranking_files(json!({
        "average": scored("average", json!({})),
        "frequent": scored("max", json!({ "min_count": 2, "ties": "first" })),
        "latest": scored("latest", json!({})),
        "max": scored("max", json!({ "decimals": 1 })),
        "min": scored("min", json!({})),
        "sum": scored("sum", json!({ "min_count": 2 })),
    }));
    let records =
        [result("nil", 0, 1), result("nil", 0, 2), result("two", 7, 3), result("two", -2, 4), result("one", -1, 5)];
    let dry_run = stack.replay_into_all(&format!("{} --dry-run", stack.write_records(&records))).exits(0).json();
    stack.replay_into(&stack.ranking_names(), &records).exits(0);

    let _api = stack.start("serve");
    for (name, listed, counts, published) in [
        ("average", "two=2.5 nil=0 one=-1", json!([2, 2, 1]), "one -100 nil 0 two 250"),
        ("frequent", "two=7 nil=0", json!([2, 2]), "nil 0 two 7"),
        ("latest", "nil=0 one=-1 two=-2", json!([]), "two -2 one -1 nil 0"),
        ("max", "two=7 nil=0 one=-1", json!([]), "one -10 nil 0 two 70"),
        ("min", "two=-2 one=-1 nil=0", json!([]), "two -2 one -1 nil 0"),
        ("sum", "two=5", json!([2]), "two 5"),
    ] {
        let answer = stack.shows(&yesterday(name), listed);
        let tried = dry_run["rankings"].as_array().unwrap().iter().find(|ranking| ranking["name"] == name).unwrap();
        for rows in [&answer["items"], &tried["top"]] {
            let present = Vec::from_iter(rows.as_array().unwrap().iter().filter_map(|row| row.get("count")));
            assert_eq!(listing(rows), listed, "{name}");
            assert_eq!(json!(present), counts, "{name}");
        }
        assert_eq!(answer["total"], listed.split(' ').count(), "{name}");

        for period in [format!("day:{}", day(noon())), format!("week:{}", monday(day(noon())))] {
            let key = stack.key(&format!("{{rankings:{name}}}:{period}"));
            let members: Vec<String> = stack.redis.get(&["ZRANGE", &key, "0", "-1", "WITHSCORES"]);
            assert_eq!(members.join(" "), published, "{key}");
        }
    }
}

#[test]
fn an_average_rounds_each_line_and_then_the_mean_half_away_from_zero() {
    let stack = Stack::ranking_files(json!({
        "cents": scored("average", json!({})),
        "whole": scored("average", json!({ "decimals": 0 })),
    }));
    let weights = [
        ("half", "0.01 0.02"),
        ("negative-half", "-0.01 -0.02"),
        ("negative-third", "-1 0 0"),
        ("lines-first", "0.005 0.004"),
        ("negative-whole", "-2 -3"),
    ];
    let mut records = Vec::new();
    for (sku, numbers) in weights {
        records.extend(numbers.split(' ').map(|number| sale(sku, json!({ "n": number }))));
    }
    stack.replay_into("cents whole", &records).exits(0);

    let _api = stack.start("serve");
    let cents = "half=0.02 lines-first=0.01 negative-half=-0.02 negative-third=-0.33 negative-whole=-2.5";
    stack.shows(&board("cents", ""), cents);
    assert_eq!(stack.top_of("cents", &records), cents);
    let whole = "negative-third=0 negative-half=0 lines-first=0 half=0 negative-whole=-3";
    assert_eq!(each(&stack.shows(&board("whole", ""), whole)["items"], "rank"), json!([1, 1, 1, 1, 5]));
}

#[test]
fn latest_goes_by_time_then_by_place_in_the_log_then_by_line() {
    let by_lines = json!({ "lines": "/readings", "weight": "line:", "periods": ["day", "7d"] });
    let stack = Stack::ranking_orders(json!({
        "plain": scored("latest", by_lines.clone()),
        "once": with(scored("latest", by_lines), json!({ "id": "/id" })),
    }));
    let readings = |sku: &str, numbers: &[i64], seconds: i64| {
        with(result(sku, numbers[0], seconds), json!({ "readings": numbers }))
    };
    // The winner is neither the greatest nor the least of its item's readings.
    let first_file = [
        readings("time", &[15], 1),
        readings("time", &[10, 19], 0),
        readings("line", &[29, 20, 25], 0),
        readings("record", &[39], 0),
        readings("record", &[30], 0),
        readings("record", &[35], 0),
        readings("file", &[40], 0),
        readings("file", &[49], 0),
    ];
    assert_eq!(stack.top_of("plain", &first_file), "file=49 record=35 line=25 time=15");
    stack.replay_into("plain once", &first_file).exits(0);
    stack.replay_into("plain once", &[readings("file", &[45], 0)]).exits(0);
    stack.send_raw("orders", &[59, 50, 55].map(|number| readings("offset", &[number], 0).to_string()));

    let _tallyd = stack.start("run");
    let expected = "offset=55 file=45 record=35 line=25 time=15";
    for name in ["plain", "once"] {
        stack.shows(&yesterday(name), expected);
        stack.shows(&format!("rankings/{name}?period=7d"), expected);
    }
}

#[test]
fn with_ties_first_the_earlier_time_and_then_the_earlier_place_ranks_higher() {
    let first = json!({ "ties": "first", "periods": ["day", "7d"] });
    let with_ids = with(first.clone(), json!({ "id": "/id", "retract": { "/void": true } }));
    let stack = Stack::ranking_files(json!({ "max": scored("max", first), "min": scored("min", with_ids) }));
    // The order of the names is not that of the ranks, in either direction.
    let records = [
        result("b", 5, 20),
        result("d", 5, 20),
        result("a", 5, 20),
        result("c", 5, 30),
        result("c", 5, 10),
        result("d", 5, -DAY),
        result("b", 5, 1 - DAY),
    ];
    assert_eq!(stack.top_of("min", &records[..5]), "c=5 b=5 d=5 a=5");
    stack.replay_into("max min", &records).exits(0);

    let _api = stack.start("serve");
    for name in ["max", "min"] {
        let rows = stack.shows(&yesterday(name), "c=5 b=5 d=5 a=5")["items"].take();
        assert_eq!(each(&rows, "rank"), json!([1, 2, 3, 4]));
        assert_eq!(each(&rows, "previousRank"), json!([null, 2, 1, null]));
        stack.shows(&format!("rankings/{name}?period=7d"), "d=5 b=5 c=5 a=5");

        let standing = stack.shows(&format!("rankings/{name}/items/d?around=1&at={}", day(noon())), "b=5 d=5 a=5");
        assert_eq!(each(&standing["items"], "rank"), json!([2, 3, 4]));
        assert_eq!(standing["standing"], rows[2]);
    }

    // The score of `c` stays, and has now been reached later.
    stack.replay_into("min", &[json!({ "id": "c-5-10", "void": true })]).exits(0);
    stack.shows(&yesterday("min"), "b=5 d=5 a=5 c=5");
    stack.shows("rankings/min?period=7d", "d=5 b=5 a=5 c=5");
}

#[test]
fn an_ascending_board_has_the_lesser_item_first_within_a_rank() {
    let stack = Stack::ranking_files(json!({
        "min": scored("min", json!({})),
        "sum": scored("sum", json!({ "order": "ascending" })),
    }));
    let records = [("e", -1), ("c", 2), ("b", 2), ("d", 2), ("a", 9)].map(|(sku, weight)| result(sku, weight, 0));
    let day_before = [result("a", 1, -DAY), result("c", 4, -DAY)];
    stack.replay_into("min sum", &[&records[..], &day_before].concat()).exits(0);

    let _api = stack.start("serve");
    for name in ["min", "sum"] {
        assert_eq!(stack.top_of(name, &records), "e=-1 b=2 c=2 d=2 a=9");
        let rows = stack.shows(&yesterday(name), "e=-1 b=2 c=2 d=2 a=9")["items"].take();
        assert_eq!(each(&rows, "rank"), json!([1, 2, 2, 2, 5]));
        assert_eq!(each(&rows, "previousRank"), json!([null, null, 2, null, 1]));

        let page = stack.shows(&board_at(name, noon(), "&offset=2&limit=1"), "c=2");
        assert_eq!(page["items"][0], rows[2]);
        let standing = stack.shows(&format!("rankings/{name}/items/d?around=1&at={}", day(noon())), "c=2 d=2 a=9");
        assert_eq!(each(&standing["items"], "rank"), json!([2, 2, 5]));
        assert_eq!(standing["standing"], rows[3]);
    }
}

#[test]
fn the_list_of_rankings_names_each_score_and_explain_shows_a_line_that_is_not_the_best() {
    let stack = Stack::ranking_files(json!({
        "average": scored("average", json!({ "id": "/id" })),
        "distinct": { "item": "/sku", "distinct": "/n" },
        "max": scored("max", json!({ "order": "ascending" })),
        "min": scored("min", json!({ "id": "/id" })),
    }));
    stack.replay_into("average min", &[result("a", 3, 0), result("a", 8, 0)]).exits(0);

    let _api = stack.start("serve");
    let rankings = stack.api.get("rankings")["rankings"].take();
    assert_eq!(each(&rankings, "score"), json!(["average", "distinct", "max", "min"]));
    assert_eq!(each(&rankings, "order"), json!(["descending", "descending", "ascending", "ascending"]));
    assert_eq!(each(&rankings, "decimals"), json!([2, 0, 0, 0]));
    for name in ["average", "min"] {
        let answer = stack.explain(name, "a-8-0");
        assert_eq!(json!([answer["state"], answer["item"], answer["date"]]), json!(["counted", "a", day(noon())]));
        assert_eq!(answer["weight"].as_f64(), Some(8.0));
        assert_eq!(stack.cli(&format!("explain {name} a-8-0 --json")).exits(0).json(), answer);
    }
}

#[test]
fn minus_is_subtracted_before_the_multiplier_and_no_value_counts_as_0() {
    let revenue = json!({ "minus": "/refunded", "multiplier": "/price", "decimals": 2 });
    let stack = Stack::ranking_files(json!({
        "r": scored("sum", revenue),
        "by-lines": { "lines": "/items", "item": "/sku", "weight": "line:/n", "minus": "line:/refunded" },
    }));
    let line = |sku: &str, quantity: Value, refunded: Value| {
        sale(sku, json!({ "n": quantity, "refunded": refunded, "price": 2.5 }))
    };
    let records = [
        line("part", json!(5), json!(2)),
        line("none", json!(2), json!(null)),
        line("all", json!(3), json!("3")),
        line("more", json!(1), json!(2)),
        // Rounding before the subtraction would give 0.76 - 0.25.
        line("exact", json!(0.302), json!(0.101)),
    ];
    assert_eq!(stack.top_of("r", &records), "part=7.5 none=5 exact=0.5 more=-2.5");
    stack.rejects("r", line("a", json!(1), json!("some")), &["/refunded"]);

    let order = sale("a", json!({ "items": [{ "n": 5, "refunded": 1 }, { "n": 3 }] }));
    assert_eq!(stack.top_of("by-lines", &[order]), "a=7");
}

//! Rankings with a calendar of their own, under the global zone Asia/Seoul.

use chrono::{DateTime, Datelike, Days, NaiveDate};

use crate::harness::events::*;
use crate::harness::*;

/// A ranking whose weeks start on Sunday at 05:00 in UTC, which is 14:00 in Seoul.
fn own_calendar(more: Value) -> Value {
    with(json!({ "item": "/sku", "time_zone": "UTC", "week_starts": "sunday", "day_starts": "05:00" }), more)
}

/// A Sunday that lies 14 to 20 days back.
fn sunday() -> NaiveDate {
    let today = day(*NOW);
    today - Days::new(14 + u64::from(today.weekday().num_days_from_sunday()))
}

/// The start of a day of `own_calendar`.
fn start(date: NaiveDate) -> i64 {
    date.and_hms_opt(5, 0, 0).unwrap().and_utc().timestamp()
}

fn sale_at(sku: &str, time: i64) -> Value {
    sale(sku, json!({ "occurredAt": time }))
}

/// Sales on both sides of the start and of the end of the week of `sunday`.
fn around_the_week() -> Vec<Value> {
    let first = start(sunday());
    let end = first + 7 * DAY;
    vec![sale_at("before", first - 1), sale_at("first", first), sale_at("last", end - 1), sale_at("after", end)]
}

fn period_at(period: &str, at: impl std::fmt::Display) -> String {
    format!("rankings/r?period={period}&at={at}")
}

fn seconds(time: &Value) -> i64 {
    DateTime::parse_from_rfc3339(time.as_str().unwrap()).unwrap().timestamp()
}

/// The first command that stands between backticks.
fn advised_command(text: &str) -> &str {
    let mut quoted = text.split('`').skip(1).step_by(2);
    quoted.find(|code| code.starts_with("tallyd replay")).unwrap_or_else(|| panic!("no command in: {text}"))
}

#[test]
fn periods_dates_answers_and_expiries_follow_the_ranking_s_calendar() {
    let declaration = own_calendar(json!({ "id": "/sku", "periods": ["week", "day", "hour"] }));
    let stack = Stack::ranking_files(json!({ "r": declaration, "global": { "item": "/sku" } }));
    stack.replay_into("r global", &around_the_week()).exits(0);
    let _api = stack.start("serve");

    let sunday = sunday();
    let week = stack.shows(&period_at("week", sunday), "last=1 first=1");
    contains(week["from"].as_str().unwrap(), &format!("{sunday}T05:00:00")).unwrap();
    assert_eq!(seconds(&week["from"]), start(sunday));
    assert_eq!(seconds(&week["to"]), start(sunday) + 7 * DAY);
    assert_eq!(week["complete"], true);

    stack.shows(&period_at("day", sunday), "first=1");
    stack.shows(&period_at("day", sunday.format("%Y/%m/%d")), "first=1");
    stack.shows(&period_at("day", format!("{sunday}T00:00:00")), "before=1");
    stack.shows(&period_at("hour", format!("{sunday}T05:30:00")), "first=1");
    stack.shows(&board_at("global", start(sunday), ""), "first=1 before=1");

    let expiry: i64 = stack.redis.get(&["EXPIRETIME", &stack.key(&format!("{{rankings:r}}:week:{sunday}"))]);
    assert_eq!(expiry, start(sunday) + (7 + 35) * DAY);
}

#[test]
fn a_mistaken_calendar_names_its_key() {
    for (key, value) in [
        ("time_zone", json!("Seoul")),
        ("week_starts", json!("weekend")),
        ("week_starts", json!(7)),
        ("day_starts", json!("05:30")),
        ("day_starts", json!("24:00")),
        ("day_starts", json!(5)),
    ] {
        let stack = Stack::ranking_files(json!({ "r": { "item": "/sku", key: value } }));
        stack.cli("prune").exits(2).says(&format!("rankings.r.{key}"));
    }
}

#[test]
fn a_file_that_is_replayed_in_parts_by_the_ranking_s_days_counts_once() {
    let stack = Stack::ranking_files(json!({ "r": own_calendar(json!({ "periods": ["all", "day"] })) }));
    let replay = format!("replay {} --ranking r --json", stack.write_records(&around_the_week()));
    let _api = stack.start("serve");

    stack.cli(&format!("{replay} --since {} --until {}", sunday(), sunday() + Days::new(6))).exits(0);
    stack.shows("rankings/r", "last=1 first=1");
    assert_eq!(stack.cli(&replay).exits(0).json()["alreadyCounted"], 2);
    assert_eq!(stack.cli(&replay).exits(0).json()["alreadyCounted"], 4);
    stack.shows("rankings/r", "last=1 first=1 before=1 after=1");
}

#[test]
fn the_advice_for_an_overlap_names_the_ranking_s_days() {
    let stack = Stack::ranking_files(json!({ "r": own_calendar(json!({ "periods": ["all", "day"] })) }));
    // In Seoul, this time is already on Monday.
    let shared = sale_at("shared", start(sunday()) + 12 * HOUR);
    stack.replay_into("r", &[sale_at("first", start(sunday()) + 11 * HOUR), shared.clone()]).exits(0);

    let older = stack.write_records(&[sale_at("before", start(sunday()) - 1), shared]);
    let until = format!("--until {}", sunday() - Days::new(1));
    stack.cli(&format!("replay {older} --ranking r")).exits(1).says(&until);
    stack.cli(&format!("replay {older} --ranking r {until}")).exits(0);
    let _api = stack.start("serve");
    stack.shows("rankings/r", "shared=1 first=1 before=1");
}

#[test]
fn a_rebuild_of_one_day_replaces_the_ranking_s_whole_week() {
    let stack = Stack::ranking_files(json!({ "r": own_calendar(json!({ "periods": ["week"] })) }));
    stack.replay_into("r", &around_the_week()).exits(0);
    let tuesday = sunday() + Days::new(2);
    stack.cli(&format!("replay --rebuild --only rankings.r --since {tuesday} --until {tuesday} --yes")).exits(0);

    let _api = stack.start("serve");
    stack.shows(&period_at("week", sunday() - Days::new(1)), "before=1");
    stack.shows(&period_at("week", sunday()), "");
    stack.shows(&period_at("week", sunday() + Days::new(7)), "after=1");
}

#[test]
fn other_weeks_are_stale_until_a_rebuild_that_removes_the_old_weeks() {
    let mut stack = Stack::ranking_files(json!({ "r": own_calendar(json!({ "periods": ["week"] })) }));
    stack.replay_into("r", &around_the_week()).exits(0);
    stack.configure(json!({ "rankings": { "r": { "week_starts": "saturday" } } }));
    let saturday = sunday() - Days::new(1);
    let _api = stack.start("serve");
    let stale = stack.api.until(&period_at("week", saturday), "/state", "stale");
    assert_eq!(listing(&stale["items"]), "last=1 first=1", "the stored week is served");
    assert!(stale["from"].as_str().unwrap().starts_with(&sunday().to_string()), "{stale}");

    stack.shell(advised_command(&stack.cli("check").exits(1).out)).exits(0);
    assert_eq!(stack.shows(&period_at("week", saturday), "first=1 before=1")["complete"], true);
    assert_eq!(stack.redis.keys(&format!("*week:{}*", sunday())), [""; 0]);
}

#[test]
fn a_window_that_was_read_under_a_mistaken_start_of_day_is_right_afterwards() {
    let mut stack = Stack::ranking_files(json!({ "r": own_calendar(json!({ "periods": ["3h"] })) }));
    stack.replay_into("r", &[sale_at("a", *NOW)]).exits(0);
    stack.configure(json!({ "rankings": { "r": { "day_starts": "17:00" } } }));
    let mistaken = stack.start("serve");
    stack.api.until("rankings/r", "/state", "stale");
    drop(mistaken);

    stack.configure(json!({ "rankings": { "r": { "day_starts": "05:00" } } }));
    let _api = stack.start("serve");
    stack.shows("rankings/r", "a=1");
}

#[test]
fn another_zone_of_a_ranking_names_its_key_and_the_rebuild() {
    let mut stack = Stack::ranking_files(json!({ "r": own_calendar(json!({ "periods": ["day"] })) }));
    stack.replay_into("r", &around_the_week()).exits(0);
    stack.configure(json!({ "rankings": { "r": { "time_zone": "Asia/Dubai" } } }));

    let refusal = stack.cli("serve").exits(1).says("counts days in UTC, but rankings.r.time_zone is Asia/Dubai");
    stack.shell(advised_command(&refusal.err)).exits(0);
    let _api = stack.start("serve");
    stack.shows(&period_at("day", sunday()), "first=1 before=1");
}

#[test]
fn a_ranking_with_its_own_zone_goes_on_under_another_global_zone_with_a_warning() {
    let mut stack = Stack::ranking_files(json!({ "r": own_calendar(json!({ "periods": ["day"] })) }));
    let zoneless = sale("zoneless", json!({ "occurredAt": format!("{} 12:00:00", sunday()) }));
    stack.replay_into("r", &[zoneless]).exits(0);
    let warning = "was counted while time_zone was Asia/Seoul";
    assert!(!stack.cli("check").out.contains(warning));

    stack.configure(json!({ "time_zone": "UTC" }));
    let _api = stack.start("serve");
    stack.shows(&period_at("day", sunday() - Days::new(1)), "zoneless=1");

    let check = stack.cli("check").says(warning);
    stack.shell(advised_command(&check.out)).exits(0);
    stack.shows(&period_at("day", sunday()), "zoneless=1");
    assert!(!stack.cli("check").out.contains(warning));
}

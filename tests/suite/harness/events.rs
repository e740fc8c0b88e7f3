//! Events for tests: single ones, and seeded traffic with the duplicates and disorder of a real topic.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, Utc};
use fastrand::Rng;

use super::{Value, json};

pub const HOUR: i64 = 3600;
pub const DAY: i64 = 86_400;

/// In Unix seconds, as are all times here.
pub static NOW: LazyLock<i64> = LazyLock::new(|| Utc::now().timestamp());

/// In the default zone, Asia/Seoul, which has not changed its clocks since 1988.
pub fn local(time: i64) -> DateTime<FixedOffset> {
    DateTime::from_timestamp(time, 0).unwrap().with_timezone(&FixedOffset::east_opt(9 * 3600).unwrap())
}

pub fn day(time: i64) -> NaiveDate {
    local(time).date_naive()
}

pub fn midnight(day: NaiveDate) -> i64 {
    day.and_hms_opt(0, 0, 0).unwrap().and_utc().timestamp() - 9 * HOUR
}

pub fn monday(day: NaiveDate) -> NaiveDate {
    day - chrono::Days::new(day.weekday().num_days_from_monday().into())
}

/// The ranking and the response times of the day of `NOW`, also if midnight passes during a test.
pub fn popular(more: &str) -> String {
    format!("accommodations/popular?date={}{more}", day(*NOW))
}

pub fn latency(more: &str) -> String {
    format!("admin/latency{more}{}date={}", if more.contains('?') { '&' } else { '?' }, day(*NOW))
}

/// A declared ranking's period that holds the day of `time`.
pub fn board_at(ranking: &str, time: i64, more: &str) -> String {
    format!("rankings/{ranking}?at={}{more}", day(time))
}

pub fn board(ranking: &str, more: &str) -> String {
    board_at(ranking, *NOW, more)
}

pub fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

pub fn with(mut event: Value, fields: Value) -> Value {
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    event
}

pub fn accommodation(id: impl ToString, status: &str) -> Value {
    let id = id.to_string();
    json!({ "type": "accommodation.changed", "accommodationId": id, "name": format!("숙소 {id}"), "status": status, "occurredAt": *NOW - 30 * DAY })
}

pub fn reservation(id: impl ToString, place: impl ToString, time: i64) -> Value {
    json!({ "type": "reservation.created", "reservationId": id.to_string(), "accommodationId": place.to_string(), "reservedAt": time })
}

pub fn reservation_change(id: impl ToString, place: impl ToString, time: i64, changed_at: i64) -> Value {
    with(reservation(id, place, time), json!({ "type": "reservation.changed", "occurredAt": changed_at }))
}

pub fn cancellation(id: impl ToString) -> Value {
    json!({ "type": "reservation.cancelled", "reservationId": id.to_string() })
}

pub fn timing(route: &str, millis: f64, time: i64) -> Value {
    json!({ "type": "request.timed", "route": route, "durationMs": millis, "occurredAt": time })
}

/// That many different ones, on the day of `NOW`.
pub fn timings(route: &str, count: usize) -> Vec<Value> {
    (0..count).map(|n| timing(route, n as f64 + 1.0, *NOW)).collect()
}

pub fn submission(form: &str, id: impl ToString, time: i64) -> Value {
    json!({ "type": "application.submitted", "formId": form, "applicationId": id.to_string(), "submittedAt": time })
}

pub fn applicants(form: &str, count: i64) -> Vec<Value> {
    (0..count)
        .map(|n| with(submission(form, n, *NOW - 1000 + n), json!({ "gender": if n % 3 == 0 { "M" } else { "F" } })))
        .collect()
}

/// Ids come from ranges that grow with `scale`, so that later calls duplicate, cancel and replace what
/// earlier ones made.
pub fn random_event(rng: &mut Rng, scale: u64) -> Value {
    let recent = |rng: &mut Rng, days: i64| *NOW - rng.i64(0..days * DAY);
    match rng.u8(..100) {
        0..2 => {
            let (id, age) = (rng.u8(..40), rng.i64(0..20));
            let status = ["ACTIVE", "active", "ACTIVE", "CLOSED"][(i64::from(id) + age) as usize % 4];
            let region = [Some("Seoul"), Some("Jeju"), None][(i64::from(id) + age) as usize % 3];
            with(
                accommodation(id, status),
                json!({ "name": format!("{id} as of {age}"), "region": region, "occurredAt": *NOW - age * DAY }),
            )
        }
        2..29 => {
            // Nearly always the same content for one id; now and then one that disagrees.
            let id = rng.u64(..scale / 2 + 1);
            let own = &mut Rng::with_seed(id + u64::from(rng.u8(..20) == 0) * 1_000_000_007);
            let created = reservation(id, (own.f64().powi(2) * 44.0) as u8, recent(own, 12));
            if rng.u8(..30) == 0 { with(created, json!({ "cancelledAt": *NOW })) } else { created }
        }
        29..32 => {
            // The content follows from the id and the time of the change, so that no two changes tie.
            let (id, age) = (rng.u64(..scale / 8 + 1), rng.u64(..4));
            let own = &mut Rng::with_seed(id * 4 + age + 2_000_000_011);
            reservation_change(id, own.u8(..44), recent(own, 12), *NOW - age as i64 * 5 * DAY)
        }
        32..36 => cancellation(rng.u64(..scale / 2 + 1)),
        36..41 => {
            let (form, id) = (rng.u8(..3).min(rng.u8(..4)), rng.u64(..scale.min(60_000) / 30 + 4));
            let own = &mut Rng::with_seed(id * 8 + u64::from(form) + u64::from(rng.u8(..8) == 0) * 1_000_000_007);
            // The content follows from the time, since two that differ at one time go by order of arrival.
            let time = *NOW - own.i64(0..300) * 3000;
            let own = &mut Rng::with_seed((*NOW - time) as u64 + id);
            let (gender, faculty) = (
                own.choice([json!("M"), json!("여"), json!("x"), json!(null)]),
                own.choice([json!("공과대학"), json!("Arts"), json!(null)]),
            );
            let year = own.choice([
                json!(day(*NOW).year() - 1),
                json!(day(*NOW).year() - 2),
                json!(day(*NOW).year() + 1),
                json!(day(*NOW).year() + 2),
                json!(2001),
                json!(1900),
                json!(null),
            ]);
            let shirt =
                own.choice([json!("S"), json!(" m"), json!("XXL"), json!(["s"]), json!(["S", "M"]), json!(null)]);
            let likes =
                own.choice([json!(["등산", "chess", "등산"]), json!("Go; CHESS, my own"), json!("go"), json!([])]);
            let answers =
                (own.u8(..8) > 0).then(|| json!({ "shirt": shirt, "likes": likes, "note": format!("\"{id}\"") }));
            with(
                submission(&form.to_string(), id, time),
                json!({ "gender": gender, "faculty": faculty, "admissionYear": year, "answers": answers }),
            )
        }
        41 => {
            let (form, id) = (rng.u8(..3).to_string(), rng.u64(..scale.min(60_000) / 12 + 4).to_string());
            if rng.u8(..3) == 0 {
                return json!({ "type": "application.erased", "formId": form, "applicationId": id });
            }
            json!({ "type": "application.withdrawn", "formId": form, "applicationId": id, "withdrawnAt": recent(rng, 10) })
        }
        42 if rng.u8(..4) == 0 => {
            let age = rng.i64(1..15);
            let form =
                json!({ "type": "form.changed", "formId": rng.u8(..5).to_string(), "occurredAt": *NOW - age * DAY });
            let questions = json!([
                { "key": "shirt", "label": format!("Size {age}"), "options": (["S", "M", "L"][..age as usize % 4]), "public": age % 2 == 0 },
                { "key": "likes", "options": ["Go", "등산", "Chess"], "multiple": age % 5 > 0, "public": age % 3 > 0 },
            ]);
            let visibility = [Some("private"), None, Some("public"), None, None][age as usize % 5];
            with(
                form,
                json!({ "opensAt": *NOW - age * DAY, "closesAt": *NOW - DAY, "questions": questions, "statisticsVisibility": visibility }),
            )
        }
        _ => random_timing(rng, scale),
    }
}

/// A third have an id, and with it the same content each time.
pub fn random_timing(rng: &mut Rng, scale: u64) -> Value {
    let id = (rng.u8(..3) == 0).then(|| rng.u64(..scale / 4 + 1));
    let own = &mut Rng::with_seed(id.unwrap_or_else(|| rng.u64(..)));
    let (millis, time) =
        ((2f64.powf(own.f64() * 22.0)).round() / 1000.0, *NOW - own.i64(0..3) * DAY - own.i64(0..3000));
    let (status, failed) = (if own.u8(..20) == 0 { 500 } else { 200 }, (own.u8(..10) == 0).then(|| own.bool()));
    let service = own.choice([None, Some("shop"), Some("검색")]);
    let timed = timing(&format!("/r{}", own.u8(..6)), millis, time);
    with(timed, json!({ "status": status, "failed": failed, "service": service, "requestId": id }))
}

pub fn traffic(seed: u64, count: u64) -> Vec<Value> {
    let mut rng = Rng::with_seed(seed);
    (0..count).map(|_| random_event(&mut rng, count)).collect()
}

/// A record for a declared ranking whose `item` is `/sku`, made at `NOW` unless `fields` say otherwise.
pub fn sale(sku: &str, fields: Value) -> Value {
    with(json!({ "sku": sku, "occurredAt": *NOW }), fields)
}

/// One plain record for each word.
pub fn sales(skus: &str) -> Vec<Value> {
    skus.split(' ').map(|sku| sale(sku, json!({}))).collect()
}

/// A ranking of each mode over the records of `random_order`.
pub fn every_mode(periods: &[&str]) -> Value {
    let common = json!({
        "item": "/sku", "time": "/at", "label": "/title", "periods": periods,
        "segments": { "country": "/ship/country", "shop": "/shop" },
        "where": { "/status": ["PAID", "SHIPPED"], "/test": false },
    });
    let revenue = json!({ "id": "/line", "weight": "/quantity", "multiplier": "/price", "decimals": 2, "retract": { "/status": "REFUNDED" } });
    json!({
        "distinct": with(common.clone(), json!({ "distinct": "/viewer" })),
        "once": with(common.clone(), revenue.clone()),
        "plain": with(common.clone(), json!({ "weight": "/quantity" })),
        "versioned": with(with(common, revenue), json!({ "version": "/revision" })),
    })
}

/// Each kind of score in each mode, over the records of `random_order`. The names are such as `max-versioned`.
/// The records must pass through `without_shared_times`.
pub fn every_score(periods: &[&str]) -> Value {
    let common = json!({
        "item": "/sku", "time": "/at", "periods": periods, "segments": { "country": "/ship/country" },
        "where": { "/status": ["PAID", "SHIPPED"] },
    });
    let comparisons = json!({ "/status": { "not": ["OPEN", "REFUNDED"] }, "/price": { "gte": 2.5, "lt": 18 }, "/viewer": { "exists": true } });
    let scores = json!({
        "average": { "score": "average", "weight": "/quantity", "multiplier": "/price", "min_count": 2, "where": comparisons },
        "daily": { "distinct": "/viewer", "once_per": "day" },
        "distinct": { "distinct": "/viewer", "min_count": 2 },
        "latest": { "score": "latest", "weight": "/quantity", "order": "ascending", "ties": "first" },
        "max": { "score": "max", "weight": "/quantity", "multiplier": "/price", "decimals": 0, "label": "/title" },
        "min": { "score": "min", "weight": "/quantity", "minus": "/shop", "ties": "first", "min_count": 2 },
        "sum": { "weight": "/quantity", "minus": "/revision", "order": "ascending", "min_count": 3 },
    });
    let once = json!({ "id": "/line", "retract": { "/status": "REFUNDED" } });
    let versioned = with(once.clone(), json!({ "version": "/revision" }));
    let modes = json!({ "plain": {}, "once": once, "versioned": versioned });

    let mut rankings = json!({});
    for (score, score_keys) in scores.as_object().unwrap() {
        for (mode, mode_keys) in modes.as_object().unwrap() {
            rankings[format!("{score}-{mode}")] = with(with(common.clone(), score_keys.clone()), mode_keys.clone());
        }
    }
    rankings
}

/// A few rankings of `every_score`, for tests that ask about each ranking many times.
pub fn some_scores(periods: &[&str]) -> Value {
    let names = ["average-versioned", "distinct-once", "latest-versioned", "max-plain", "min-once"];
    let mut rankings = every_score(periods);
    rankings.as_object_mut().unwrap().retain(|name, _| names.contains(&name.as_str()));
    rankings
}

/// Drops each record whose time an earlier, different record has. The place in the log then decides no score or tie.
pub fn without_shared_times(mut records: Vec<Value>) -> Vec<Value> {
    let mut first_by_time = BTreeMap::new();
    records.retain(|record| match record["at"].as_i64() {
        Some(time) => first_by_time.entry(time).or_insert_with(|| record.clone()) == record,
        None => true,
    });
    records
}

/// A revision of an order line, placed in the twelve days up to `now`, or its refund. Records that tie in a
/// ranking agree in what it counts: the content follows from line and revision, no two revisions of a line
/// have one time, and the segments and the title follow from the time. Without a version, revisions that name
/// the same item are in conflict.
pub fn random_order(rng: &mut Rng, scale: u64, now: i64) -> Value {
    let (line, revision) = (rng.u64(..scale / 3 + 1), rng.u64(..4));
    match rng.u8(..40) {
        0 => return json!({ "line": line, "status": "REFUNDED" }),
        1..4 => return json!({ "line": line, "status": "REFUNDED", "revision": revision }),
        _ => {}
    }
    let own = &mut Rng::with_seed(line * 4 + revision);
    let span = own.choice([3 * HOUR, 30 * HOUR, 12 * DAY]).unwrap();
    let at = (now - own.i64(0..span)) / 4 * 4 - revision as i64;
    let sku = format!("s{}", (own.f64().powi(2) * 24.0) as u8);
    let (quantity, price) = (own.choice([-2, -1, 1, 1, 2, 3]), f64::from(own.u32(2..4000) * 5) / 1000.0);
    let price = if own.bool() { json!(price) } else { json!(price.to_string()) };
    let (status, is_test) = (own.choice(["PAID", "PAID", "SHIPPED", "SHIPPED", "OPEN"]), own.u8(..20) == 0);
    let viewer = (own.u8(..10) > 0).then(|| format!("v{}", own.u8(..12)));
    let title = (viewer.is_some() && sku != "s3").then(|| title_at(&sku, at));
    let place = &mut Rng::with_seed(at as u64);
    let (country, shop) = (place.choice([Some("France"), Some("한국"), None]), place.u8(1..3));
    json!({
        "line": line, "revision": revision, "sku": sku, "title": title, "at": at, "quantity": quantity, "price": price,
        "status": status, "test": is_test, "viewer": viewer, "ship": { "country": country }, "shop": shop,
    })
}

pub fn orders(seed: u64, count: u64, now: i64) -> Vec<Value> {
    let mut rng = Rng::with_seed(seed);
    (0..count).map(|_| random_order(&mut rng, count, now)).collect()
}

/// Records of one item and time have one title, since the model does not know the order between partitions.
fn title_at(sku: &str, time: i64) -> String {
    format!("{sku} #{}", Rng::with_seed(time as u64).u8(..100))
}

/// A ranking with a version and one without, over the records of `random_cart`.
pub fn cart_rankings(topic: &str) -> Value {
    let common = json!({
        "topics": [topic], "id": "/id", "time": "/at", "lines": "/items", "item": "line:/sku", "label": "line:/title",
        "weight": "line:/quantity", "multiplier": "line:/price", "decimals": 2,
        "segments": { "country": "/country", "tag": "line:/tags" },
        "where": { "/status": "paid", "line:/gift": false }, "retract": { "/status": "refunded" },
    });
    json!({
        "carts": with(common.clone(), json!({ "version": "/revision", "periods": ["day", "24h"] })),
        "first-carts": with(common, json!({ "periods": ["week"] })),
    })
}

/// A revision of an order with up to five lines, or its refund. A revision comes in two variants, so the
/// records of one id must keep their order. Each variant has its own time, which decides without a version.
pub fn random_cart(rng: &mut Rng, scale: u64, now: i64) -> Value {
    let id = rng.u64(..scale / 4 + 1);
    let revision = rng.u64(..3);
    match rng.u8(..40) {
        0 => return json!({ "id": id, "status": "REFUNDED" }),
        1..3 => return json!({ "id": id, "status": "REFUNDED", "revision": revision }),
        3..6 => return json!({ "id": id, "status": "VOID", "revision": revision }),
        _ => {}
    }

    let variant = revision * 2 + rng.u64(..2);
    let own = &mut Rng::with_seed(id * 8 + variant);
    let span = own.choice([30 * HOUR, 6 * DAY]).unwrap();
    let at = (now - own.i64(0..span)) / 8 * 8 - variant as i64;
    let mut items = Vec::new();
    for position in 0..own.u8(1..=5) {
        let sku = format!("s{}", own.u8(..16));
        items.push(json!({
            "sku": sku, "title": title_at(&sku, at), "gift": position > 0 && own.u8(..6) == 0,
            "quantity": own.choice([-1, 1, 1, 2, 3]), "price": f64::from(own.u32(1..2000)) / 100.0,
            "tags": own.choice([json!("new"), json!(["new", "sale"]), json!([]), Value::Null]),
        }));
    }
    let country = own.choice([Some("France"), None]);
    json!({ "id": id, "revision": revision, "status": "PAID", "at": at, "country": country, "items": items })
}

/// A ranking over the records of `random_row`, whose topic needs the envelope `upsert`.
pub fn row_rankings(topic: &str) -> Value {
    json!({ "rows": {
        "topics": [topic], "id": "/id", "time": "/at", "item": "/sku", "label": "/title", "weight": "/quantity",
        "segments": { "shop": "/shop" }, "where": { "/status": "PAID" }, "periods": ["day", "all"],
    } })
}

/// A table row's next state, or its delete. Nothing but the order of an id's records tells which is the last.
pub fn random_row(rng: &mut Rng, scale: u64, now: i64) -> Value {
    let id = rng.u64(..scale / 4 + 1);
    if rng.u8(..6) == 0 {
        return json!({ "id": id, "__deleted": "true" });
    }

    let sku = format!("s{}", rng.u8(..16));
    let at = now - rng.i64(0..4 * DAY);
    let title = (at % 3 != 0).then(|| title_at(&sku, at));
    json!({
        "id": id, "sku": sku, "title": title, "at": at, "quantity": rng.u8(1..9), "shop": rng.u8(1..3),
        "status": rng.choice(["PAID", "PAID", "PAID", "OPEN"]),
    })
}

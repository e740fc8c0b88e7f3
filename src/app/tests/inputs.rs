//! Records as servers, change-data tools and spreadsheets write them.

use serde_json::{Value as Json, json};

use super::NOW;
use super::events::{Headers, decode_with, decoder, events, field, refused};
use crate::decode::{Metadata, NoMetadata, Value};

const BOOKED: &str = "type = 'reservation.created'\n";

struct Key(&'static str);

impl Metadata for Key {
    fn record_key(&self) -> Option<&[u8]> {
        Some(self.0.as_bytes())
    }
}

fn read(mapping: &str, record: &Json) -> Result<Json, String> {
    decode_with(mapping, &record.to_string(), &NoMetadata)
}

fn booking(more: Json) -> Json {
    let mut record = json!({ "reservationId": 1, "accommodationId": 2, "reservedAt": "2026-08-26T01:00:00Z" });
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    record
}

#[test]
fn spellings_of_no_value_are_passed_over_and_other_early_times_are_not() {
    let zeros = r#"0|"0"|"0001-01-01T00:00:00Z"|"0001-01-01 08:27:52 +0827 LMT"|"0000-00-00 00:00:00.000"|"1970-01-01 09:00:00"|"1970-01-01"|-62135596800000|[1970,1,1,0,0]|"-"|"n/a"|"__debezium_unavailable_value""#;
    for zero in zeros.split('|') {
        let record =
            booking(json!({ "cancelledAt": serde_json::from_str::<Json>(zero).unwrap(), "then": 1_787_706_000 }));
        assert_eq!(read(BOOKED, &record).map(|event| event["cancelledAt"].clone()), Ok(Json::Null), "{zero}");
        let listed = read(&format!("{BOOKED}fields.cancelledAt = ['cancelledAt', 'then']"), &record);
        assert_eq!(listed.unwrap()["cancelledAt"], "2026-08-26T01:00:00Z", "{zero}");
    }
    for early in [json!(1), json!(46_260), json!("1970-01-03")] {
        refused(read(BOOKED, &booking(json!({ "cancelledAt": early }))), "before the year 2000");
    }
    let place = |price: &str| json!({ "type": "accommodation.changed", "accommodationId": 1, "name": "-", "status": "A", "occurredAt": "2026-08-26", "price": price, "address": "__debezium_unavailable_value" });
    for price in ["N/A", "#N/A", " - "] {
        let event = read("", &place(price)).unwrap();
        assert_eq!(json!([event["price"], event["address"], event["name"]]), json!([null, null, "-"]));
    }
    refused(read("", &place("Ask us")), "price: is not a number");
    assert_eq!(read("absent = ['ask us']", &place("Ask us ")).unwrap()["price"], Json::Null);
}

#[test]
fn an_exact_number_in_scientific_notation_needs_all_its_whole_digits() {
    let units = |text: &str| Value::cell(text).unwrap().decimal().ok()?.units(2);
    assert_eq!(["1.234500E+03", "1.23E+05"].map(units), [Some(123_450), None]);
}

#[test]
fn a_duration_s_own_unit_wins() {
    let read = |written: &Json| {
        let record = json!({ "type": "request.timed", "route": "/", "occurredAt": "2026-08-26", "durationMs": written, "else": 9 });
        read("duration_unit = 's'\nfields.durationMs = ['durationMs', 'else']", &record)
            .map(|event| event["durationMs"].clone())
    };
    let cases = json!([
        ["0.123s", 123.0], ["12 ms", 12.0], ["850µs", 0.85], ["1499ns", 0.001], ["2m3.5s", 123_500.0], ["1h0m0s", 36e5],
        ["PT1M0.123S", 60_123.0], ["00:00:01.2500000", 1250.0], ["12,5 ms", 12.5], [{ "seconds": "1", "nanos": 5_000_000 }, 1005.0],
        [{ "nanos": 2000 }, 0.002], ["0.010, 0.120 : 0.004", 134.0], ["-, 0.002", 2.0], ["-", 9000.0], ["- : -", 9000.0],
    ]);
    for case in cases.as_array().unwrap() {
        assert_eq!(read(&case[0]).as_ref(), Ok(&case[1]), "{case}");
    }
    for (written, cause) in [
        ("3 parsecs", "nor a duration"),
        ("PT", "nor a duration"),
        ("1.02:03:04", "nor a duration"),
        ("-5ms", "from 0"),
        ("25h", "from 0"),
        ("1,234 ms", "ambiguous"),
    ] {
        refused(read(&json!(written)), cause);
    }
}

#[test]
fn a_request_line_and_a_status_are_read_as_servers_log_them() {
    let timing = |path: &str, method: &str| {
        let record = json!({ "type": "request.timed", "path": path, "route": "-", "method": method, "durationMs": 1, "occurredAt": "2026-08-26" });
        read("", &record).map(|event| json!([event["method"], event["path"], event["route"]])).unwrap()
    };
    assert_eq!(timing("GET /a b?c HTTP/2.0", "-"), json!(["GET", "/a b?c", null]));
    assert_eq!(timing("POST https://a.example/b HTTP/1.1", ""), json!(["POST", "https://a.example/b", null]));
    assert_eq!(timing("GET /a", "HEAD"), json!(["HEAD", "/a", null]));
    assert_eq!(timing("LOG IN", ""), json!([null, "LOG IN", null]));
    assert_eq!(timing("-", "-"), json!([null, "-", null]));
    let status = |written: &str| field("request.timed", "status", &json!(written).to_string());
    for (written, expected) in [
        ("-", json!(null)),
        ("000", json!(0)),
        ("404 Not Found", json!(404)),
        ("502, 504 : 200", json!(200)),
        ("Non HTTP response code: java.net.SocketException", json!(599)),
    ] {
        assert_eq!(status(written), Ok(expected), "{written}");
    }
    refused(status("OK"), "not a whole number");
}

#[test]
fn times_with_names_and_zones_are_the_same_instant() {
    let time = |mapping: &str, written: &str| {
        read(&format!("{BOOKED}{mapping}"), &booking(json!({ "reservedAt": written })))
            .map(|event| event["reservedAt"].clone())
    };
    let forms = "2026/08/26 3:04:00 PM GMT+9|2026/08/26 3:04:00 오후 GMT+9|2026/08/26 오후 3:04 GMT+09:00|2026-08-26 11:34 UTC+5:30|Aug 26, 2026 3:04 PM|\
        August 26th, 2026 at 3:04\u{202f}pm|Aug 26, 2026, 3:04:00 p.m.|26 Aug 2026 15:04|26-AUG-2026 15:04|2026-Aug-26 15:04|Wed, 26 Aug 2026 06:04:00 GMT|\
        Wed Aug 26 15:04:00 2026|Wed Aug 26 15:04:00 KST 2026|Wed Aug 26 06:04:00 +0000 2026|Wed Aug 26 2026 15:04:00 GMT+0900 (Korean Standard Time)|\
        2026-08-26 15:04:00 +0900 KST";
    for form in forms.split('|') {
        assert_eq!(time("", form), Ok(json!("2026-08-26T06:04:00Z")), "{form}");
    }
    refused(time("", "2026/08/26 2:04:00 AM EDT"), "time_zone");
    assert_eq!(time("time_zone = 'America/New_York'", "2026/08/26 2:04:00 AM EDT").unwrap(), "2026-08-26T06:04:00Z");
    refused(time("", "26-Aug-26"), "time_format");
    refused(time("", "Aug 26 15:04:00"), "not a time");
    refused(time("", "46260.5"), "excel");
    for (number, expected) in [
        ("46260.6277777778", "2026-08-26T06:04:00Z"),
        ("46260,5", "2026-08-26T03:00:00Z"),
        ("2026-08-26", "2026-08-25T15:00:00Z"),
    ] {
        assert_eq!(time("time_format = 'excel'", number).unwrap(), expected);
    }
}

#[test]
fn constants_joins_and_digests_stand_in_for_what_a_record_lacks() {
    let mapping = format!(
        "{BOOKED}fields = {{ reservationId = 'record:', accommodationId = 'value:7', reservedAt = ['join:{{/on/day}} {{clock}}', 'else'] }}"
    );
    let decode = |record: &str| decode_with(&mapping, record, &NoMetadata).unwrap();
    let event = decode(r#"{"on": {"day": "2026-08-26"}, "clock": "10:00"}"#);
    assert_eq!([&event["accommodationId"], &event["reservedAt"]], ["7", "2026-08-26T01:00:00Z"]);
    assert_eq!(decode(r#"{"clock":"10:00","on":{"day":"2026-08-26"}}"#), event);
    // It is stored, so a later release must find the same.
    assert_eq!(event["reservationId"], "5e3711c67b2eb4448e42067c7103039c");
    let other = decode(r#"{"on": {"day": "2026-08-26"}, "else": "2026-08-20"}"#);
    assert_eq!(other["reservedAt"], "2026-08-19T15:00:00Z");
    assert_ne!(other["reservationId"], event["reservationId"]);
}

#[test]
fn each_element_is_an_event_and_one_bad_one_rejects_them_all() {
    let mapping = format!(
        "{BOOKED}each = '/rows'\nfields = {{ reservationId = 'record:', accommodationId = 'inn', reservedAt = 'outer:at' }}"
    );
    let read = |rows: Json| {
        events(&decoder(&mapping), &json!({ "at": "2026-08-26", "rows": rows }).to_string(), &NoMetadata, NOW)
    };
    let all = read(json!([{ "inn": 1 }, { "inn": 1 }, { "inn": 2 }])).unwrap();
    assert_eq!(Vec::from_iter(all.iter().map(|event| &event["accommodationId"])), ["1", "1", "2"]);
    assert!(all[0]["reservationId"] != all[1]["reservationId"] && all[2]["reservedAt"] == "2026-08-25T15:00:00Z");
    for (rows, count) in [(json!([]), 0), (json!(null), 0), (json!({ "inn": 1 }), 1), (json!(r#"[{"inn":1}]"#), 1)] {
        assert_eq!(read(rows).unwrap().len(), count);
    }
    refused(read(json!([{ "inn": 1 }, {}])).map(Json::from), "element 2: accommodationId: is missing");
    refused(read(json!(7)).map(Json::from), "each: is no array");
    refused(read(json!(vec![json!({ "inn": 1 }); 5001])).map(Json::from), "5,000");
    refused(decode_with(&mapping, "{}", &NoMetadata), "is missing, so this record has no events");
}

#[test]
fn a_flattened_delete_is_a_delete_unless_a_source_reads_its_flag() {
    let kind = |mapping: &str, flag: Json| {
        read(mapping, &booking(json!({ "__deleted": flag }))).map(|event| event["type"].clone())
    };
    let mapping = format!("{BOOKED}types.deleted = 'reservation.cancelled'");
    for flag in [json!("true"), json!(true)] {
        assert_eq!(kind(&mapping, flag).unwrap(), "reservation.cancelled");
    }
    assert_eq!(kind(&mapping, json!("false")).unwrap(), "reservation.created");
    refused(kind(BOOKED, json!("true")), "\"deleted\"");
    let own = "type_from = '__deleted'\ntypes = { true = 'reservation.created' }";
    assert_eq!(kind(own, json!("true")).unwrap(), "reservation.created");
}

#[test]
fn mongodb_s_wrapped_values_and_its_delete_are_read() {
    let mapping = format!(
        "{BOOKED}envelope = 'debezium'\ntypes.deleted = 'reservation.cancelled'\nfields.reservationId = ['_id', 'key:/id']"
    );
    let document = json!({ "_id": { "$oid": "66cc" }, "accommodationId": { "$numberLong": "9007199254740993" }, "reservedAt": { "$date": { "$numberLong": "1787706000000" } }, "cancelledAt": { "$date": 0 } });
    let event = read(&mapping, &json!({ "op": "c", "after": document.to_string() })).unwrap();
    assert_eq!(
        json!([event["reservationId"], event["accommodationId"], event["reservedAt"], event["cancelledAt"]]),
        json!(["66cc", "9007199254740993", "2026-08-26T01:00:00Z", null])
    );
    for key in [r#"{"id":"{\"$oid\": \"66cc\"}"}"#, r#"{"schema":{},"payload":{"id":"\"66cc\""}}"#] {
        let deleted = decode_with(&mapping, r#"{"op":"d","before":null,"after":null}"#, &Key(key));
        assert_eq!(deleted, Ok(json!({ "type": "reservation.cancelled", "reservationId": "66cc" })));
    }
}

#[test]
fn a_debezium_timestamp_without_a_zone_is_a_wall_clock_in_the_mapping_s_zone() {
    let time = |options: &str, name: &str, value: Json| {
        let schema = json!({ "fields": [{ "field": "reservedAt", "name": format!("io.debezium.time.{name}") }] });
        let record = json!({ "schema": schema, "payload": booking(json!({ "reservedAt": value })) });
        read(&format!("{BOOKED}envelope = 'connect'\n{options}"), &record).unwrap()["reservedAt"].take()
    };
    let millis = 1_787_706_000_000i64;
    let paris = "time_zone = 'Europe/Paris'";
    for (options, name, value, expected) in [
        ("", "Timestamp", json!(millis), "2026-08-26T01:00:00Z"),
        ("epoch_is_local = true", "Timestamp", json!(millis), "2026-08-25T16:00:00Z"),
        (paris, "MicroTimestamp", json!(millis * 1000), "2026-08-25T23:00:00Z"),
        (&format!("{paris}\nepoch_is_local = true"), "Timestamp", json!(millis), "2026-08-25T23:00:00Z"),
        (paris, "ZonedTimestamp", json!("2026-08-26T01:00:00Z"), "2026-08-26T01:00:00Z"),
    ] {
        assert_eq!(time(options, name, value), expected, "{options} {name}");
    }
}

#[test]
fn a_cloud_event_needs_no_data() {
    let mapping = "envelope = 'cloudevents'\ntype = 'reservation.cancelled'\nfields.reservationId = 'join:{type:}-{outer:subject}'";
    let binary = Headers(&[("ce_type", "gone"), ("ce_subject", "7")]);
    let records: [(&str, &dyn Metadata); 2] =
        [(r#"{"specversion":"1.0","type":"gone","subject":"7"}"#, &NoMetadata), ("", &binary)];
    for (record, metadata) in records {
        assert_eq!(decode_with(mapping, record, metadata).unwrap()["reservationId"], "gone-7");
    }
}

#[test]
fn no_odd_text_makes_a_time_a_duration_or_a_path_panic() {
    let pieces = "2026|08|26|-|/|.|,|, | : |:| |T|Aug|Wed|PM|오후|µs|h|PT|GMT|+|9|99999999999999999999|e9|(|)|th|at |\u{202f}|GET |;|@|HTTP/|{\"$date\":|}";
    let pieces: Vec<&str> = pieces.split('|').collect();
    let mut rng = fastrand::Rng::with_seed(2);
    let decoders = ["", "time_format = 'excel'"].map(decoder);
    let mut accepted = 0;
    for n in 0..40_000 {
        let mut record = json!({ "type": "request.timed", "path": "/", "durationMs": 1, "occurredAt": "2026-08-26" });
        let text: String = (0..rng.usize(1..9)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let (name, start) =
            [("path", ""), ("durationMs", ""), ("status", ""), ("occurredAt", ""), ("occurredAt", "2026/08/26 9:26")]
                [n % 5];
        record[name] = format!("{start}{text}").into();
        accepted += u32::from(events(&decoders[n % 2], &record.to_string(), &NoMetadata, NOW).is_ok());
    }
    assert!((8000..30_000).contains(&accepted), "{accepted}");
}

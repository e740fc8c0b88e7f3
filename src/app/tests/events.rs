use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use serde_json::{Value as Json, json};

use super::{App, NOW, load};
use crate::calendar::Moment;
use crate::decode::{Decoder, Metadata, NoMetadata, Rows, Share};

pub static APP: LazyLock<Arc<App>> = LazyLock::new(|| {
    let _entered = Box::leak(Box::new(tokio::runtime::Runtime::new().unwrap())).enter();
    load("", &[]).unwrap()
});

pub struct Headers(pub &'static [(&'static str, &'static str)]);

impl Metadata for Headers {
    fn header(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(key, _)| *key == name).map(|(_, value)| value.as_bytes())
    }
}

pub fn decoder(mapping: &str) -> Decoder {
    APP.decoder(&toml::from_str(mapping).unwrap(), &APP.built_in_pipelines()).unwrap()
}

fn type_names() -> Vec<&'static str> {
    APP.pipelines.iter().flat_map(|pipeline| pipeline.schema.event_types()).map(|event| event.name).collect()
}

/// The record's events in tallyd's own shape, or why it is rejected.
pub fn events(decoder: &Decoder, record: &str, metadata: &dyn Metadata, now: Moment) -> Result<Vec<Json>, String> {
    events_in(decoder, record.as_bytes(), metadata, now)
}

pub fn events_in(decoder: &Decoder, record: &[u8], metadata: &dyn Metadata, now: Moment) -> Result<Vec<Json>, String> {
    let mut rows = Rows::default();
    let mut events = Vec::new();
    let decoded = decoder.decode(Some(record), metadata, &mut rows).unwrap();
    let explain = |why: String| decoder.explain(why, record, metadata);
    for (reader, pipeline) in APP.built_in_pipelines().iter().enumerate() {
        match decoder.share(reader, &decoded, &rows, now) {
            Share::Events(own) => {
                for fields in own {
                    let inspected = (pipeline.schema.inspect)(fields).map_err(explain)?;
                    events.push(serde_json::from_str(&(inspected.json)()).unwrap());
                }
            }
            Share::Rejected(why) => return Err(explain(why)),
            Share::Ignored | Share::Nothing => {}
        }
    }
    Ok(events)
}

/// The first event, or null if the record is ignored.
pub fn decode_with(mapping: &str, record: &str, metadata: &dyn Metadata) -> Result<Json, String> {
    Ok(events(&decoder(mapping), record, metadata, NOW)?.into_iter().next().unwrap_or_default())
}

/// One field, written as raw JSON into a good event.
pub fn field(kind: &str, name: &str, written: &str) -> Result<Json, String> {
    let rest = r#""reservationId":1,"formId":1,"applicationId":1,"route":"/","durationMs":1,"occurredAt":"2026-08-26""#;
    let record = format!(r#"{{"type":"{kind}",{rest},"{name}":{written}}}"#);
    let name = if name == "studentNumber" { "admissionYear" } else { name };
    decode_with("", &record, &NoMetadata).map(|mut event| event[name].take())
}

#[track_caller]
pub fn refused(result: Result<Json, String>, cause: &str) {
    assert!(result.as_ref().is_err_and(|error| error.contains(cause)), "{result:?} does not say {cause:?}");
}

#[test]
fn ids_in_any_form_are_one_and_keep_every_digit() {
    let id = |written: &str| field("reservation.cancelled", "reservationId", written);
    for written in ["42", "\"42\"", "42.0", "4.2e1", "\" 42 \"", r#""\u00342""#] {
        assert_eq!(id(written).unwrap(), "42");
    }
    for digits in ["18446744073709551615", "-9223372036854775808", "9007199254740993"] {
        assert_eq!(id(digits).unwrap(), digits);
    }
    assert_eq!(id("\"12e45\"").unwrap(), "12e45");
    let long = format!("\"{}\"", "가".repeat(171));
    for (written, cause) in [
        ("4.5", "integer"),
        ("1.23e17", "rounded"),
        ("true", "integer"),
        ("\"\"", "missing"),
        ("\"a\\tb\"", "control"),
        (&long, "512"),
    ] {
        refused(id(written), cause);
    }
}

#[test]
fn times_in_every_form_are_the_same_instant() {
    let time = |written: &str| field("request.timed", "occurredAt", written);
    let texts = "2026-08-26T10:00:00+09:00|2026-08-26t01:00:00z|2026-08-26 10:00:00+0900|2026-08-26T10:00+09|2026-08-26 10:00|2026/8/26 10:00:00|\
        2026.08.26 10:00|26/Aug/2026:10:00:00 +0900|2026-08-25 20:00:00.000 -05:00|2026-08-26T10:00+09:00[Asia/Seoul]|2026-08-26 10:00 AM|1787706000";
    let others =
        ["1787706000", "1787706000000", "1787706000000000", "1787706000000000000", "1.787706e9", "[2026,8,26,10,0]"];
    for written in texts.split('|').map(|text| json!(text).to_string()).chain(others.map(Into::into)) {
        assert_eq!(time(&written), Ok(json!("2026-08-26T01:00:00Z")), "{written}");
    }
    for written in [
        "[2026,8,26,10,0,5,783706186]",
        "1787706005.783706186",
        "1787706005783.706",
        "\"2026-08-26T01:00:05.783706999Z\"",
    ] {
        assert_eq!(time(written), Ok(json!("2026-08-26T01:00:05.783706Z")), "{written}");
    }
    assert_eq!(time("\"2016-12-31T23:59:60Z\"").unwrap(), "2016-12-31T23:59:59.999999Z");
    assert_eq!(time("\"2026-08-26\"").unwrap(), "2026-08-25T15:00:00Z");
    for (written, cause) in [
        ("\"03/04/2026\"", "time_format"),
        ("\"1999-12-31T23:59:59Z\"", "before the year 2000"),
        ("-1787706000", "before the year 2000"),
        ("\"2026-08-28T00:00:01Z\"", "24 hours"),
        ("\"2026-02-30\"", "not a time"),
        ("[2026,13,1]", "not a time"),
        ("1e300", "not a time"),
        ("20260826100000", "time_format"),
    ] {
        refused(time(written), cause);
    }
    assert_eq!(field("form.changed", "closesAt", "\"2031-01-01T00:00Z\"").unwrap(), "2031-01-01T00:00:00Z");
}

#[test]
fn durations_are_exact_to_the_microsecond_and_bounded() {
    let duration = |written: &str| field("request.timed", "durationMs", written);
    for (written, millis) in [
        ("0", 0.0),
        ("1.0005", 1.001),
        ("1e-3", 0.001),
        ("\" 12,5\"", 12.5),
        ("\"1,234.5\"", 1234.5),
        ("86400000", 864e5),
    ] {
        assert_eq!(duration(written).unwrap(), millis);
    }
    for (written, cause) in
        [("-0.0001", "from 0"), ("86400000.001", "from 0"), ("\"NaN\"", "not a number"), ("\"1,234\"", "ambiguous")]
    {
        refused(duration(written), cause);
    }
    refused(field("request.timed", "route", r#""a\u0000""#), "NUL");
}

#[test]
fn the_admission_year_is_read_from_a_student_number() {
    for (written, year) in [
        ("\"271234\"", json!(2027)),
        ("281234", json!(1928)),
        ("\"2019-12345\"", json!(2019)),
        ("\"1234567\"", json!(null)),
        ("\"n/a\"", json!(null)),
    ] {
        assert_eq!(field("application.submitted", "studentNumber", written).unwrap(), year);
    }
}

#[test]
fn a_mapping_s_options_change_how_values_are_read() {
    let record = r#"{"a/b":[{"took":1500}],"at":"03/04/2026 09:00","epoch":1787706000000,"route":"/"}"#;
    let read = |options: &str, at: &str| {
        let mapping = format!(
            "type = 'request.timed'\nfields = {{ durationMs = ['none', '/a~1b/0/took'], occurredAt = '{at}' }}\n{options}"
        );
        decode_with(&mapping, record, &NoMetadata)
            .map(|event| json!([event["durationMs"], event["occurredAt"]]))
            .unwrap()
    };
    assert_eq!(
        read("duration_unit = 'us'\ntime_format = '%d/%m/%Y %H:%M'\ntime_zone = 'UTC'", "at"),
        json!([1.5, "2026-04-03T09:00:00Z"])
    );
    let time = |format: &str, text: &str| {
        let record = json!({ "type": "form.changed", "formId": 1, "occurredAt": text }).to_string();
        decode_with(&format!("time_format = '{format}'"), &record, &NoMetadata).map(|event| event["occurredAt"].clone())
    };
    assert_eq!(time("%Y%m%d%H", "2026082610").unwrap(), "2026-08-26T01:00:00Z");
    assert_eq!(time("%d/%m/%Y", "26/08/2026").unwrap(), "2026-08-25T15:00:00Z");
    refused(time("%d/%m/%Y %I:%M", "26/08/2026 10:00"), "does not match");
    refused(time("%Y-%d-%m %H:%M", "2026-01-02 10:00:05"), "does not match");
    assert_eq!(read("duration_unit = 's'\nepoch_is_local = true", "epoch"), json!([1.5e6, "2026-08-25T16:00:00Z"]));
}

#[test]
fn cloud_events_supply_the_type_and_time_in_both_modes() {
    let mapping = "envelope = 'cloudevents'\ntypes = { 'shop.booked' = 'reservation.created' }";
    let data = r#"{"reservationId":1,"accommodationId":2,"type":"suite"}"#;
    let structured =
        |data: String| format!(r#"{{"specversion":"1.0","type":"shop.booked","time":"2026-08-26T01:00:00Z",{data}}}"#);
    let binary = Headers(&[("ce_type", "shop.booked"), ("ce_time", "2026-08-26T01:00:00Z")]);
    let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, data);
    let records: [(String, &dyn Metadata); 3] = [
        (structured(format!(r#""data":{data}"#)), &NoMetadata),
        (structured(format!(r#""data_base64":"{encoded}""#)), &NoMetadata),
        (data.into(), &binary),
    ];
    for (record, metadata) in records {
        assert_eq!(decode_with(mapping, &record, metadata).unwrap()["reservedAt"], "2026-08-26T01:00:00Z");
        refused(decode_with("", &record, metadata), "envelope = \"cloudevents\"");
    }
}

#[test]
fn debezium_changes_are_read_by_their_operation_and_schema() {
    let mapping =
        "envelope = 'debezium'\ntype = 'accommodation.changed'\ntypes = { deleted = 'reservation.cancelled' }";
    let decode = |record: &Json| decode_with(mapping, &record.to_string(), &NoMetadata);
    let columns = json!([
        { "field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": "2" } },
        { "field": "occurredAt", "name": "io.debezium.time.Date" },
    ]);
    let after = json!({ "accommodationId": 1, "name": "A", "status": "ACTIVE", "price": "MDk=", "occurredAt": 20_691 });
    let update = json!({ "schema": { "fields": [{ "field": "after", "fields": columns }] }, "payload": { "op": "u", "after": after } });
    assert_eq!(
        decode(&update).map(|event| json!([event["price"], event["occurredAt"]])),
        Ok(json!([123.45, "2026-08-25T15:00:00Z"]))
    );
    assert_eq!(
        decode(&json!({ "op": "d", "before": { "reservationId": 7 }, "after": null })).unwrap()["reservationId"],
        "7"
    );
    for nothing in [json!({ "op": "t" }), json!({ "schema": null, "payload": null })] {
        assert_eq!(decode(&nothing), Ok(Json::Null));
    }
    refused(decode_with("", &update.to_string(), &NoMetadata), "envelope = \"debezium\"");
    refused(decode_with("", r#"{"schema":{},"payload":{}}"#, &NoMetadata), "envelope = \"connect\"");
    refused(decode_with("", "\0\0\0\0\u{7}avro", &NoMetadata), "schema-registry");
}

#[test]
fn the_schemas_and_the_decoder_agree() {
    for kind in type_names() {
        let path = |suffix: &str| format!("{}/schemas/events/{kind}.{suffix}.json", env!("CARGO_MANIFEST_DIR"));
        let [schema, example]: [Json; 2] =
            ["schema", "example"].map(|suffix| serde_json::from_slice(&std::fs::read(path(suffix)).unwrap()).unwrap());
        let mut schemas = boon::Schemas::new();
        let compiled = boon::Compiler::new().compile(&path("schema"), &mut schemas).unwrap();
        let decoder = decoder("");
        let agree = |event: &Json| {
            let decodes = events(&decoder, &event.to_string(), &NoMetadata, Moment(NOW.0 + 30 * Moment::DAY)).is_ok();
            assert_eq!(schemas.validate(event, compiled).is_ok(), decodes, "{event}");
            decodes
        };
        assert!(agree(&example));
        let names: Vec<&String> = schema["properties"].as_object().unwrap().keys().collect();
        assert_eq!(example.as_object().unwrap().keys().collect::<Vec<_>>(), names);
        let decoded = decode_with("", &example.to_string(), &NoMetadata).unwrap();
        assert!(decoded.as_object().unwrap().keys().all(|name| names.contains(&name)), "{decoded}");
        for (name, other) in names.iter().flat_map(|name| names.iter().map(move |other| (name, other))) {
            let mut event = example.clone();
            event.as_object_mut().unwrap().remove(*other);
            agree(&event);
            for value in [json!(null), json!(""), json!({})] {
                event[*name] = value;
                agree(&event);
            }
        }
    }
}

#[test]
fn no_combination_of_odd_values_makes_the_decoder_panic() {
    let odd = r#"null|""|"가"|0|-0|1e308|-1e-400|"1e32767"|"."|","|"+"|99999999999999999999|"9999-12-31T23:59:60.9-23:59"|[4294967295,1,1]|[262142,12,31,23,59]|[]|{}|"0000-01-01"|"2026-08-26 오후"|9223372036854775807|"2026-08-26"|"20가0""#;
    let odd: Vec<&str> = odd.split('|').collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let mappings = [
        "",
        "epoch_is_local = true\nduration_unit = 's'\ntime_format = '%s'",
        "envelope = 'connect'\ntime_zone = 'America/Santiago'",
    ];
    let decoders = mappings.map(decoder);
    let names: BTreeSet<&String> =
        APP.pipelines.iter().flat_map(|p| &p.schema.fields).map(|field| &field.name).collect();
    let types = type_names();
    let mut accepted = 0;
    for _ in 0..10_000 {
        let mut value = || if rng.u8(..4) == 0 { odd[rng.usize(..odd.len())] } else { "\"2026-08-26\"" };
        let fields: String = names.iter().map(|name| format!(",\"{name}\":{}", value())).collect();
        let record = format!("{{\"type\":\"{}\"{fields}}}", types[rng.usize(..types.len())]);
        accepted += u32::from(events(&decoders[rng.usize(..3)], &record, &NoMetadata, NOW).is_ok());
    }
    assert!((1000..9000).contains(&accepted), "{accepted}");
}

//! CloudEvents, Kafka Connect and Debezium: taking a record out of them, and knowing them unasked.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::NaiveDate;
use serde_json::Value as Json;

use super::decoder::Metadata;
use super::json::describe;
use crate::config::Envelope;

#[derive(Default)]
pub struct Opened {
    /// Where pointers start.
    pub body: Json,
    pub type_name: Option<String>,
    pub time: Option<Json>,
    /// A Debezium delete, whose type no mapping overrides.
    pub deleted: bool,
}

/// `None`: the record says nothing of any row, as a tombstone or a truncation does.
pub fn open(envelope: Envelope, text: &str, metadata: &dyn Metadata) -> Result<Option<Opened>, String> {
    let json: Json = serde_json::from_str(text).map_err(describe)?;
    let opened = |body: Json| (!body.is_null()).then(|| Opened { body, ..Opened::default() });
    match envelope {
        Envelope::None => Ok(Some(Opened { body: json, ..Opened::default() })),
        Envelope::CloudEvents => cloud_event(json, metadata).map(Some),
        Envelope::Connect => Ok(opened(without_schema(json))),
        Envelope::Debezium => debezium(without_schema(json)),
    }
}

fn cloud_event(mut json: Json, metadata: &dyn Metadata) -> Result<Opened, String> {
    let header = |name: &str| metadata.header(name).map(|value| String::from_utf8_lossy(value).into_owned());
    let structured = header("content-type").is_some_and(|kind| kind.starts_with("application/cloudevents"));
    if let Some(type_name) = header("ce_type").filter(|_| !structured) {
        return Ok(Opened {
            body: json,
            type_name: Some(type_name),
            time: header("ce_time").map(Json::String),
            deleted: false,
        });
    }
    if json.get("specversion").is_none() {
        return Err("the record is not a CloudEvent: it has neither specversion nor a ce_type header".into());
    }
    let body = match json["data_base64"].as_str() {
        Some(encoded) => (BASE64_STANDARD.decode(encoded).ok())
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .ok_or("data_base64: is not JSON in base64")?,
        None => json["data"].take(),
    };
    Ok(Opened {
        body,
        type_name: json["type"].as_str().map(Into::into),
        time: Some(json["time"].take()),
        deleted: false,
    })
}

fn debezium(mut change: Json) -> Result<Option<Opened>, String> {
    let deleted = match change["op"].as_str() {
        Some("c" | "r" | "u") => false,
        Some("d") => true,
        // A truncation or a logical decoding message.
        Some("t" | "m") => return Ok(None),
        Some(_) => return Err("op: is none of Debezium's c, r, u, d, t and m".into()),
        None if change.is_null() => return Ok(None),
        None => {
            return Err("op: is missing, so this is no Debezium change event; \
                flattened and outbox records need envelope = \"connect\""
                .into());
        }
    };
    let side = if deleted { "before" } else { "after" };
    match change[side].take() {
        Json::Null => Err(format!("{side}: is missing from the Debezium change event")),
        body => Ok(Some(Opened { body, deleted, ..Opened::default() })),
    }
}

/// Connect's JSON converter wraps a value in `schema` and `payload`, unless `schemas.enable` is off.
pub fn without_schema(mut json: Json) -> Json {
    if !is_connect(&json) {
        return json;
    }
    let mut payload = json["payload"].take();
    apply_schema(&json["schema"], &mut payload);
    payload
}

fn is_connect(json: &Json) -> bool {
    json.as_object().is_some_and(|keys| keys.len() == 2 && keys.contains_key("schema") && keys.contains_key("payload"))
}

/// Rewrites the logical types that cannot be read without their schema: decimals, which are bytes in
/// base64, and dates, which are counts of days.
fn apply_schema(schema: &Json, value: &mut Json) {
    let plain = match schema["name"].as_str().unwrap_or_default() {
        "org.apache.kafka.connect.data.Decimal" => {
            decimal(value, schema["parameters"]["scale"].as_str().and_then(|scale| scale.parse().ok()))
        }
        "io.debezium.data.VariableScaleDecimal" => decimal(&value["value"], value["scale"].as_i64()),
        "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date" => value
            .as_i64()
            .and_then(|days| NaiveDate::from_epoch_days(days.try_into().ok()?))
            .map(|d| d.to_string().into()),
        _ => None,
    };
    if let Some(plain) = plain {
        *value = plain;
    }
    for field in schema["fields"].as_array().into_iter().flatten() {
        if let Some(value) = field["field"].as_str().and_then(|name| value.get_mut(name)) {
            apply_schema(field, value);
        }
    }
}

/// The bytes are the unscaled value: big-endian, in two's complement.
fn decimal(encoded: &Json, scale: Option<i64>) -> Option<Json> {
    let bytes = BASE64_STANDARD.decode(encoded.as_str()?).ok().filter(|bytes| bytes.len() <= 16)?;
    let sign: i128 = if *bytes.first()? >= 0x80 { -1 } else { 0 };
    let unscaled = bytes.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte));
    match scale? {
        0 => Some(unscaled.to_string().into()),
        scale => serde_json::from_str(&format!("{unscaled}e{}", scale.checked_neg()?)).ok(),
    }
}

/// What a record that could not be read seems to be, and the mend.
pub fn recognise(value: &[u8], metadata: &dyn Metadata, mapped_as: Envelope) -> Option<String> {
    if matches!(value, [0, _, _, _, _, ..]) {
        return Some(
            "the record looks like Avro, Protobuf or JSON Schema behind a schema-registry prefix; \
            tallyd reads plain JSON"
                .into(),
        );
    }
    if mapped_as != Envelope::None {
        return None;
    }
    let json: Json = serde_json::from_slice(value).ok()?;
    let is_change = |json: &Json| json["op"].is_string() && (json.get("after").or(json.get("before"))).is_some();
    let (what, envelope) = if json.get("specversion").is_some() || metadata.header("ce_type").is_some() {
        ("a CloudEvent", "cloudevents")
    } else if is_change(&json) || is_change(&json["payload"]) {
        ("a Debezium change event", "debezium")
    } else if is_connect(&json) {
        ("a Kafka Connect envelope", "connect")
    } else {
        return None;
    };
    Some(format!("the record looks like {what}; give it a mapping with envelope = \"{envelope}\""))
}

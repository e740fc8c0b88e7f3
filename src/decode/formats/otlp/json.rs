//! A span or a resource in OTLP's JSON, as far as it is read. The library's own types cannot be used: they refuse
//! valid JSON, such as an empty list or a null, in members that tallyd has no use for.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::{SPAN_ID_BYTES, TRACE_ID_BYTES, not_otlp, not_otlp_json};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Members<'a> {
    trace_id: Option<&'a str>,
    span_id: Option<&'a str>,
    name: Option<String>,
    kind: Json,
    start_time_unix_nano: Json,
    end_time_unix_nano: Json,
    #[serde(borrow)]
    attributes: Option<Vec<&'a RawValue>>,
    status: Json,
}

/// Numbers may be written as text.
fn number<T: std::str::FromStr + for<'a> Deserialize<'a>>(json: &Json) -> Option<T> {
    match json.as_str() {
        Some(text) => text.parse().ok(),
        None => T::deserialize(json).ok(),
    }
}

/// `None` unless the attribute's value is a text or an integer.
fn attribute(json: &RawValue) -> Option<KeyValue> {
    let json: Json = serde_json::from_str(json.get()).ok()?;
    let value = match json["value"]["stringValue"].as_str() {
        Some(text) => Value::StringValue(text.into()),
        None => Value::IntValue(number(&json["value"]["intValue"])?),
    };
    let key = json["key"].as_str()?;
    Some(KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() })
}

/// Decodes a hexadecimal id of `length` bytes. A missing id is empty.
fn id(hex: Option<&str>, length: usize) -> Result<Vec<u8>, String> {
    let hex = hex.unwrap_or_default();
    if hex.is_empty() {
        return Ok(Vec::new());
    }
    match u128::from_str_radix(hex, 16) {
        Ok(id) if hex.len() == 2 * length => {
            let bytes = id.to_be_bytes();
            Ok(bytes[bytes.len() - length..].to_vec())
        }
        _ => Err(not_otlp("a trace's or a span's id is not hexadecimal, or has the wrong length")),
    }
}

/// A missing time is 0.
fn time(json: &Json) -> Result<u64, String> {
    if json.is_null() {
        return Ok(0);
    }
    number(json).ok_or_else(|| not_otlp("a time is no integer"))
}

/// Also reads a resource, of which the result has only the attributes.
pub fn span(bytes: &[u8]) -> Result<Span, String> {
    let members: Members<'_> = serde_json::from_slice(bytes).map_err(not_otlp_json)?;

    // An enum's value is written as its number or as its name.
    let kind = &members.kind;
    let kind: Option<i32> = number(kind).or_else(|| SpanKind::from_str_name(kind.as_str()?).map(Into::into));
    let code = &members.status["code"];
    let code: Option<i32> = number(code).or_else(|| StatusCode::from_str_name(code.as_str()?).map(Into::into));

    Ok(Span {
        trace_id: id(members.trace_id, TRACE_ID_BYTES)?,
        span_id: id(members.span_id, SPAN_ID_BYTES)?,
        name: members.name.unwrap_or_default(),
        kind: kind.unwrap_or_default(),
        start_time_unix_nano: time(&members.start_time_unix_nano)?,
        end_time_unix_nano: time(&members.end_time_unix_nano)?,
        attributes: members.attributes.unwrap_or_default().into_iter().filter_map(attribute).collect(),
        status: code.map(|code| Status { code, ..Status::default() }),
        ..Span::default()
    })
}

//! A span or a resource in OTLP's JSON, as far as it is read. The library's own types refuse valid JSON, such as an
//! empty list or a null, in members that tallyd has no use for.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::{not_otlp, not_otlp_json};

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
    json.as_str().map_or_else(|| T::deserialize(json).ok(), |text| text.parse().ok())
}

/// `None` unless it is a text or an integer.
fn attribute(json: &RawValue) -> Option<KeyValue> {
    let json: Json = serde_json::from_str(json.get()).ok()?;
    let text = json["value"]["stringValue"].as_str().map(|text| Value::StringValue(text.into()));
    let value = Some(text.or_else(|| number(&json["value"]["intValue"]).map(Value::IntValue))?);
    Some(KeyValue { key: json["key"].as_str()?.into(), value: Some(AnyValue { value }), ..KeyValue::default() })
}

/// Of a resource it has the attributes.
pub fn span(bytes: &[u8]) -> Result<Span, String> {
    let members: Members<'_> = serde_json::from_slice(bytes).map_err(not_otlp_json)?;
    let id = |hex: Option<&str>, length: usize| match hex.unwrap_or_default() {
        "" => Ok(Vec::new()),
        hex => (u128::from_str_radix(hex, 16).ok().filter(|_| hex.len() == 2 * length))
            .map(|id| id.to_be_bytes()[16 - length..].into())
            .ok_or_else(|| not_otlp("a trace's or a span's id is not hexadecimal, or has the wrong length")),
    };
    let time =
        |json: &Json| number(json).or(json.is_null().then_some(0)).ok_or_else(|| not_otlp("a time is no integer"));
    let kind = &members.kind;
    let code = &members.status["code"];
    let kind = number(kind).or_else(|| SpanKind::from_str_name(kind.as_str()?).map(Into::into));
    let code = number(code).or_else(|| StatusCode::from_str_name(code.as_str()?).map(Into::into));
    Ok(Span {
        trace_id: id(members.trace_id, 16)?,
        span_id: id(members.span_id, 8)?,
        name: members.name.unwrap_or_default(),
        kind: kind.unwrap_or_default(),
        start_time_unix_nano: time(&members.start_time_unix_nano)?,
        end_time_unix_nano: time(&members.end_time_unix_nano)?,
        attributes: members.attributes.into_iter().flatten().filter_map(attribute).collect(),
        status: code.map(|code| Status { code, ..Status::default() }),
        ..Span::default()
    })
}

//! The generator's timings as Avro, Protobuf or OTLP. `benches/driver/scenarios/formats.py` has the schemas.

use anyhow::Result;
use chrono::{DateTime, Utc};
use clap::ValueEnum;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData, span::SpanKind};
use prost::Message;
use prost::encoding::{double, encode_varint, int32, message, string};
use prost_reflect::prost_types::Timestamp;
use serde::Deserialize;

use crate::parts::Event;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Encoding {
    Json,
    /// Behind the schema id 1
    Avro,
    /// Behind the schema id 2
    Protobuf,
    /// Server spans, 200 in a record
    Otlp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Timing {
    r#type: String,
    method: String,
    route: String,
    status: i32,
    duration_ms: f64,
    occurred_at: DateTime<Utc>,
}

impl Encoding {
    pub fn events_in_a_record(self) -> usize {
        if self == Self::Otlp { 200 } else { 1 }
    }

    pub fn record(self, events: &[Event]) -> Result<Vec<u8>> {
        let timings =
            || events.iter().map(|event| serde_json::from_str(&event.value)).collect::<Result<Vec<Timing>, _>>();
        Ok(match self {
            Self::Json => events[0].value.clone().into(),
            Self::Avro => timings()?[0].avro(),
            Self::Protobuf => timings()?[0].protobuf(),
            Self::Otlp => {
                let spans = timings()?.into_iter().map(Timing::span).collect();
                let scope_spans = vec![ScopeSpans { spans, ..ScopeSpans::default() }];
                TracesData { resource_spans: vec![ResourceSpans { scope_spans, ..ResourceSpans::default() }] }
                    .encode_to_vec()
            }
        })
    }
}

impl Timing {
    fn avro(&self) -> Vec<u8> {
        let (mut bytes, long) =
            (vec![0, 0, 0, 0, 1], |number: i64, bytes: &mut Vec<u8>| encode_varint(number as u64 * 2, bytes));
        for text in [&self.r#type, &self.method, &self.route] {
            long(text.len() as i64, &mut bytes);
            bytes.extend(text.as_bytes());
        }
        long(self.status.into(), &mut bytes);
        bytes.extend(self.duration_ms.to_le_bytes());
        long(self.occurred_at.timestamp_millis(), &mut bytes);
        bytes
    }

    fn protobuf(&self) -> Vec<u8> {
        let mut bytes = vec![0, 0, 0, 0, 2, 0];
        (1..)
            .zip([&self.r#type, &self.method, &self.route])
            .for_each(|(tag, text)| string::encode(tag, text, &mut bytes));
        int32::encode(4, &self.status, &mut bytes);
        double::encode(5, &self.duration_ms, &mut bytes);
        let time = Timestamp {
            seconds: self.occurred_at.timestamp(),
            nanos: self.occurred_at.timestamp_subsec_nanos() as i32,
        };
        message::encode(6, &time, &mut bytes);
        bytes
    }

    fn span(self) -> Span {
        use any_value::Value::{IntValue, StringValue};
        let attributes = [
            ("http.request.method", StringValue(self.method)),
            ("http.route", StringValue(self.route)),
            ("http.response.status_code", IntValue(self.status.into())),
            ("server.address", StringValue("shop.example.com".into())),
            ("user_agent.original", StringValue("Mozilla/5.0 (X11; Linux x86_64)".into())),
        ];
        let attribute = |(key, value): (&str, _)| KeyValue {
            key: key.into(),
            value: Some(AnyValue { value: Some(value) }),
            ..KeyValue::default()
        };
        let start = self.occurred_at.timestamp_micros() as u64 * 1000;
        Span {
            trace_id: fastrand::u128(..).to_be_bytes().into(),
            span_id: fastrand::u64(1..).to_be_bytes().into(),
            kind: SpanKind::Server.into(),
            start_time_unix_nano: start,
            end_time_unix_nano: start + (self.duration_ms * 1e6) as u64,
            attributes: attributes.map(attribute).into(),
            ..Span::default()
        }
    }
}

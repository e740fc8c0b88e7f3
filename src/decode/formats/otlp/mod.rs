//! OpenTelemetry's traces, in Protobuf or JSON. They are decoded span by span, since an empty span takes two
//! bytes to send and hundreds to hold.

mod json;

use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Json, Members};
use crate::decode::input::MAX_RECORD_BYTES;
use crate::decode::values::value::Value;

pub const MAX_BYTES: usize = 16 << 20;
/// Of one Kafka record, which goes into one commit.
pub const MAX_SERVER_SPANS: usize = 20_000;
const DAY_NANOS: u64 = 86_400_000_000_000;

// The names of each attribute, those of the stable conventions first.
const SERVICE: &[&str] = &["service.name"];
const METHOD: &[&str] = &["http.request.method", "http.method"];
const ROUTE: &[&str] = &["http.route"];
const PATH: &[&str] = &["url.path", "http.target", "http.url"];
const STATUS: &[&str] = &["http.response.status_code", "http.status_code"];
const RPC_SERVICE: &[&str] = &["rpc.service"];
const RPC_METHOD: &[&str] = &["rpc.method"];
const RPC_STATUS: &[&str] = &["rpc.response.status_code", "rpc.status_code", "rpc.grpc.status_code"];

/// The gRPC statuses that are the server's fault.
const RPC_ERRORS: [(i64, &str); 6] = [
    (2, "UNKNOWN"),
    (4, "DEADLINE_EXCEEDED"),
    (12, "UNIMPLEMENTED"),
    (13, "INTERNAL"),
    (14, "UNAVAILABLE"),
    (15, "DATA_LOSS"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// The lists that lead from a request to its spans, and the resource beside the second.
#[derive(Clone, Copy)]
enum Part {
    ResourceSpans,
    Resource,
    ScopeSpans,
    Spans,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonParts<'a> {
    #[serde(borrow, alias = "resource_spans")]
    resource_spans: Option<&'a RawValue>,
    resource: Option<&'a RawValue>,
    #[serde(alias = "scope_spans")]
    scope_spans: Option<&'a RawValue>,
    spans: Option<&'a RawValue>,
}

type Visit<'v> = &'v mut dyn FnMut(&[u8]) -> Result<(), String>;

fn not_otlp(cause: impl std::fmt::Display) -> String {
    format!("it is not OTLP traces: {cause}")
}

/// The library's own message would quote the value.
fn not_otlp_json(error: serde_json::Error) -> String {
    not_otlp(if error.is_data() { "a member has the wrong type or form".into() } else { error.to_string() })
}

fn small(bytes: &[u8]) -> Result<&[u8], String> {
    Some(bytes).filter(|_| bytes.len() <= MAX_RECORD_BYTES).ok_or_else(|| "a span or a resource is over 1 MiB".into())
}

impl Encoding {
    /// Of a Kafka record. In Protobuf the byte `{` would start a group, which OTLP has none of.
    pub fn of(bytes: &[u8]) -> Self {
        if bytes.iter().find(|byte| **byte != b' ') == Some(&b'{') { Self::Json } else { Self::Protobuf }
    }

    /// Visits the bytes of each such part of `message`.
    fn each(self, mut message: &[u8], part: Part, visit: Visit<'_>) -> Result<(), String> {
        if self == Self::Json {
            let parts: JsonParts<'_> = serde_json::from_slice(message).map_err(not_otlp_json)?;
            return match (part, [parts.resource_spans, parts.resource, parts.scope_spans, parts.spans][part as usize]) {
                (_, None) => Ok(()),
                (Part::Resource, Some(resource)) => visit(resource.get().as_bytes()),
                (_, Some(list)) => list.deserialize_seq(Elements(visit)).map_err(not_otlp_json)?,
            };
        }
        while !message.is_empty() {
            match decode_key(&mut message).map_err(not_otlp)? {
                (tag, WireType::LengthDelimited) if tag == [1, 1, 2, 2][part as usize] => {
                    let length = usize::try_from(decode_varint(&mut message).map_err(not_otlp)?).unwrap_or(usize::MAX);
                    visit(message.split_off(..length).ok_or_else(|| not_otlp("it ends too early"))?)?;
                }
                (tag, kind) => skip_field(kind, tag, &mut message, DecodeContext::default()).map_err(not_otlp)?,
            }
        }
        Ok(())
    }

    fn span(self, bytes: &[u8]) -> Result<Span, String> {
        if self == Self::Json { json::span(small(bytes)?) } else { Span::decode(small(bytes)?).map_err(not_otlp) }
    }

    fn attributes(self, resource: &[u8]) -> Result<Vec<KeyValue>, String> {
        match self {
            Self::Json => Ok(self.span(resource)?.attributes),
            Self::Protobuf => Ok(Resource::decode(small(resource)?).map_err(not_otlp)?.attributes),
        }
    }

    /// Visits the server spans of a request, each with its service, up to `most` of them. A span of over a day is
    /// a stream or a socket, and no request.
    pub fn each_server_span(
        self,
        request: &[u8],
        most: usize,
        mut visit: impl FnMut(&Option<KeyValue>, Span) -> Result<(), String>,
    ) -> Result<(), String> {
        if request.len() > MAX_BYTES {
            return Err("the record is over 16 MiB".into());
        }
        let mut count = 0;
        self.each(request, Part::ResourceSpans, &mut |of_resource| {
            let mut service = None;
            self.each(of_resource, Part::Resource, &mut |resource| {
                service = self.attributes(resource)?.into_iter().find(|each| each.key == SERVICE[0]);
                Ok(())
            })?;
            self.each(of_resource, Part::ScopeSpans, &mut |of_scope| {
                self.each(of_scope, Part::Spans, &mut |span| match self.span(span)? {
                    span if span.kind() != SpanKind::Server || nanos(&span) > DAY_NANOS => Ok(()),
                    _ if count == most => Err(format!("it has more than {most} server spans")),
                    span => {
                        count += 1;
                        visit(&service, span)
                    }
                })
            })
        })
    }
}

/// Visits a JSON array's elements without holding them all.
struct Elements<'v>(Visit<'v>);

impl<'de> Visitor<'de> for Elements<'_> {
    type Value = Result<(), String>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut elements: S) -> Result<Self::Value, S::Error> {
        let mut visited = Ok(());
        while let Some(element) = elements.next_element::<&RawValue>()? {
            visited = visited.and_then(|()| self.0(element.get().as_bytes()));
        }
        Ok(visited)
    }
}

/// A clock that was set back may end a span before its start.
fn nanos(span: &Span) -> u64 {
    span.end_time_unix_nano.saturating_sub(span.start_time_unix_nano)
}

fn attribute<'a>(attributes: &'a [KeyValue], names: &[&str]) -> Option<&'a any_value::Value> {
    names.iter().find_map(|name| attributes.iter().find(|each| each.key == *name)?.value.as_ref()?.value.as_ref())
}

fn text<'a>(attributes: &'a [KeyValue], names: &[&str]) -> Option<&'a str> {
    match attribute(attributes, names)? {
        any_value::Value::StringValue(text) => usable(text),
        _ => None,
    }
}

fn number(attributes: &[KeyValue], names: &[&str]) -> Option<i64> {
    match attribute(attributes, names)? {
        any_value::Value::IntValue(number) => Some(*number),
        any_value::Value::StringValue(text) => text.parse().ok(),
        _ => None,
    }
}

/// One caller's odd path must not reject the spans around it.
fn usable(text: &str) -> Option<&str> {
    fitted(text.trim_start(), 2048).split('\0').next().and_then(Value::cell).map(Value::as_written)
}

fn fitted(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// Shows a span as an object.
pub(in crate::decode) fn fill(
    service: &Option<KeyValue>,
    span: &Span,
    members: &mut Members<'_>,
) -> Result<(), String> {
    let all = &span.attributes;
    let mut method = text(all, METHOD);
    let mut path = text(all, PATH);
    let procedure = text(all, RPC_METHOD).map(|name| match text(all, RPC_SERVICE).filter(|_| !name.contains('/')) {
        Some(service) => format!("{service}/{name}"),
        None => name.into(),
    });
    let route = match (text(all, ROUTE), &procedure) {
        (Some(route), _) => Some(route),
        (None, None) if path.is_some() => None,
        (None, _) => {
            method = None;
            path = None;
            Some(procedure.as_deref().or(usable(&span.name)).unwrap_or("(unnamed)"))
        }
    };
    let status = number(all, STATUS).filter(|status| (0..1000).contains(status));
    let rpc_status = number(all, RPC_STATUS);
    let failed = span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error)
        || status >= Some(500)
        || RPC_ERRORS.iter().any(|(code, name)| rpc_status == Some(*code) || text(all, RPC_STATUS) == Some(name));
    let id = <[u8; 16]>::try_from(&span.trace_id[..]).ok().zip(<[u8; 8]>::try_from(&span.span_id[..]).ok());
    let id =
        id.map(|(trace, span)| (u128::from_be_bytes(trace), u64::from_be_bytes(span))).filter(|(_, span)| *span > 0);

    members.json.0.clear();
    members.add("service", &text(service.as_slice(), SERVICE).map(|name| fitted(name, 128)))?;
    members.add("method", &method.map(|method| fitted(method, 64)))?;
    members.add("route", &route.map(|route| fitted(route, 2048)))?;
    members.add("path", &path)?;
    members.add("status", &status)?;
    members.add("failed", &failed)?;
    members.add("start", &span.start_time_unix_nano)?;
    members.add("nanos", &nanos(span))?;
    members.add("id", &id.map(|(trace, span)| format!("{trace:032x}-{span:016x}")))
}

/// Server spans, with no more of each than is read.
#[derive(Default)]
pub struct Traces(pub TracesData);

impl Traces {
    pub fn add(&mut self, service: &Option<KeyValue>, span: Span) {
        let all = &mut self.0.resource_spans;
        if all.last().and_then(|last| last.resource.as_ref()).is_none_or(|last| last.attributes != service.as_slice()) {
            let resource = Some(Resource { attributes: service.as_slice().into(), ..Resource::default() });
            all.push(ResourceSpans { resource, scope_spans: vec![ScopeSpans::default()], ..ResourceSpans::default() });
        }
        if let Some(last) = all.last_mut() {
            last.scope_spans[0].spans.push(span);
        }
    }
}

/// Without what is not read, which may be large or personal.
pub fn trimmed(mut span: Span) -> Span {
    let read = [METHOD, ROUTE, PATH, STATUS, RPC_SERVICE, RPC_METHOD, RPC_STATUS];
    span.attributes.retain(|each| read.iter().any(|names| names.contains(&each.key.as_str())));
    span.attributes.shrink_to_fit();
    for path in span.attributes.iter_mut().filter(|each| PATH.contains(&each.key.as_str())) {
        if let Some(any_value::Value::StringValue(text)) = path.value.as_mut().and_then(|it| it.value.as_mut()) {
            text.truncate(text.find('?').unwrap_or(text.len()));
        }
    }
    span.status.iter_mut().for_each(|status| status.message = String::new());
    Span { events: Vec::new(), links: Vec::new(), trace_state: String::new(), ..span }
}

pub(super) fn server_spans_as_json(request: &[u8]) -> Result<String, String> {
    let mut traces = Traces::default();
    Encoding::of(request).each_server_span(request, MAX_SERVER_SPANS, |service, span| {
        traces.add(service, trimmed(span));
        Ok(())
    })?;
    Json::of(&traces.0)
}

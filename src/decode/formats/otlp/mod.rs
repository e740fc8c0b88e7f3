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

use super::{Members, to_json};
use crate::decode::input::MAX_RECORD_BYTES;
use crate::decode::values::value::Value;

pub const MAX_BYTES: usize = 16 << 20;
/// The limit for one Kafka record, which goes into one commit.
pub const MAX_SERVER_SPANS: usize = 20_000;
const DAY_NANOS: u64 = 86_400_000_000_000;

const TRACE_ID_BYTES: usize = 16;
const SPAN_ID_BYTES: usize = 8;

// Longer texts are truncated.
const MAX_TEXT_BYTES: usize = 2048;
const MAX_SERVICE_BYTES: usize = 128;
const MAX_METHOD_BYTES: usize = 64;

// Each attribute's names. The name in the stable conventions comes first.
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

/// The parts of a request that are read. A request lists `ResourceSpans`. Each of those has a `Resource` and lists
/// `ScopeSpans`, which in turn list `Spans`.
#[derive(Clone, Copy)]
enum Part {
    ResourceSpans,
    Resource,
    ScopeSpans,
    Spans,
}

impl Part {
    /// The number of the Protobuf field that holds this part in the enclosing message.
    fn field_number(self) -> u32 {
        match self {
            Self::ResourceSpans | Self::Resource => 1,
            Self::ScopeSpans | Self::Spans => 2,
        }
    }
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

fn check_size(part: &[u8]) -> Result<(), String> {
    if part.len() > MAX_RECORD_BYTES {
        return Err("a span or a resource is over 1 MiB".into());
    }
    Ok(())
}

impl Encoding {
    /// The encoding of a Kafka record. In Protobuf the byte `{` would start a group, and OTLP has no groups.
    pub fn detect(bytes: &[u8]) -> Self {
        let first_byte = bytes.iter().find(|byte| **byte != b' ');
        if first_byte == Some(&b'{') { Self::Json } else { Self::Protobuf }
    }

    /// Visits the bytes of each such part of `message`.
    fn each_part(self, message: &[u8], part: Part, visit: Visit<'_>) -> Result<(), String> {
        match self {
            Self::Json => each_json_part(message, part, visit),
            Self::Protobuf => each_protobuf_part(message, part, visit),
        }
    }

    fn span(self, bytes: &[u8]) -> Result<Span, String> {
        check_size(bytes)?;
        match self {
            Self::Json => json::span(bytes),
            Self::Protobuf => Span::decode(bytes).map_err(not_otlp),
        }
    }

    fn resource_attributes(self, resource: &[u8]) -> Result<Vec<KeyValue>, String> {
        check_size(resource)?;
        match self {
            Self::Json => Ok(json::span(resource)?.attributes),
            Self::Protobuf => Ok(Resource::decode(resource).map_err(not_otlp)?.attributes),
        }
    }

    /// The attribute that names the service of a `ResourceSpans`.
    fn service(self, resource_spans: &[u8]) -> Result<Option<KeyValue>, String> {
        let mut service = None;
        self.each_part(resource_spans, Part::Resource, &mut |resource| {
            let attributes = self.resource_attributes(resource)?;
            service = attributes.into_iter().find(|attribute| SERVICE.contains(&attribute.key.as_str()));
            Ok(())
        })?;
        Ok(service)
    }

    /// Visits the server spans of a request, each with its service. Fails if there are more than `max_spans`.
    pub fn each_server_span(
        self,
        request: &[u8],
        max_spans: usize,
        mut visit: impl FnMut(&Option<KeyValue>, Span) -> Result<(), String>,
    ) -> Result<(), String> {
        if request.len() > MAX_BYTES {
            return Err("the record is over 16 MiB".into());
        }

        let mut count = 0;
        self.each_part(request, Part::ResourceSpans, &mut |resource_spans| {
            let service = self.service(resource_spans)?;
            self.each_part(resource_spans, Part::ScopeSpans, &mut |scope_spans| {
                self.each_part(scope_spans, Part::Spans, &mut |bytes| {
                    let span = self.span(bytes)?;
                    if !is_served_request(&span) {
                        return Ok(());
                    }
                    if count == max_spans {
                        return Err(format!("it has more than {max_spans} server spans"));
                    }
                    count += 1;
                    visit(&service, span)
                })
            })
        })
    }
}

fn each_protobuf_part(mut message: &[u8], part: Part, visit: Visit<'_>) -> Result<(), String> {
    while !message.is_empty() {
        let (field_number, wire_type) = decode_key(&mut message).map_err(not_otlp)?;
        if field_number != part.field_number() || wire_type != WireType::LengthDelimited {
            skip_field(wire_type, field_number, &mut message, DecodeContext::default()).map_err(not_otlp)?;
            continue;
        }

        let length = decode_varint(&mut message).map_err(not_otlp)?;
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        let bytes = message.split_off(..length).ok_or_else(|| not_otlp("it ends too early"))?;
        visit(bytes)?;
    }
    Ok(())
}

fn each_json_part(message: &[u8], part: Part, visit: Visit<'_>) -> Result<(), String> {
    let parts: JsonParts<'_> = serde_json::from_slice(message).map_err(not_otlp_json)?;
    let member = match part {
        Part::ResourceSpans => parts.resource_spans,
        Part::Resource => parts.resource,
        Part::ScopeSpans => parts.scope_spans,
        Part::Spans => parts.spans,
    };
    let Some(member) = member else { return Ok(()) };

    // The resource is the only part that is not a list.
    if matches!(part, Part::Resource) {
        return visit(member.get().as_bytes());
    }
    match member.deserialize_seq(Elements(visit)).map_err(not_otlp_json)? {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Visits a JSON array's elements without holding them all.
struct Elements<'v>(Visit<'v>);

impl<'de> Visitor<'de> for Elements<'_> {
    /// The error of the visit that failed, if any did. Later elements are parsed, but not visited.
    type Value = Option<String>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut elements: S) -> Result<Self::Value, S::Error> {
        let Self(visit) = self;
        let mut error: Option<String> = None;
        while let Some(element) = elements.next_element::<&RawValue>()? {
            if error.is_none() {
                error = visit(element.get().as_bytes()).err();
            }
        }
        Ok(error)
    }
}

/// A server span of over a day is a stream or a socket, not a request.
fn is_served_request(span: &Span) -> bool {
    span.kind() == SpanKind::Server && duration_nanos(span) <= DAY_NANOS
}

/// A clock that was set back may end a span before its start.
fn duration_nanos(span: &Span) -> u64 {
    span.end_time_unix_nano.saturating_sub(span.start_time_unix_nano)
}

/// The value under the first of `names` that has one.
fn attribute_value<'a>(attributes: &'a [KeyValue], names: &[&str]) -> Option<&'a any_value::Value> {
    names.iter().find_map(|name| {
        let attribute = attributes.iter().find(|attribute| attribute.key == *name)?;
        attribute.value.as_ref()?.value.as_ref()
    })
}

fn text_attribute<'a>(attributes: &'a [KeyValue], names: &[&str]) -> Option<&'a str> {
    match attribute_value(attributes, names)? {
        any_value::Value::StringValue(text) => sanitised(text),
        _ => None,
    }
}

fn number_attribute(attributes: &[KeyValue], names: &[&str]) -> Option<i64> {
    match attribute_value(attributes, names)? {
        any_value::Value::IntValue(number) => Some(*number),
        any_value::Value::StringValue(text) => text.parse().ok(),
        _ => None,
    }
}

/// Cuts a text to what a field accepts, since one caller's odd path must not reject the spans around it.
fn sanitised(text: &str) -> Option<&str> {
    let before_nul = truncated(text.trim_start(), MAX_TEXT_BYTES).split('\0').next()?;
    Value::cell(before_nul).map(Value::as_written)
}

fn truncated(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// The remote procedure that a span served, as `service/method` if its service is known.
fn rpc_procedure(attributes: &[KeyValue]) -> Option<String> {
    let method = text_attribute(attributes, RPC_METHOD)?;
    match text_attribute(attributes, RPC_SERVICE) {
        Some(service) if !method.contains('/') => Some(format!("{service}/{method}")),
        _ => Some(method.into()),
    }
}

fn has_failed(span: &Span, http_status: Option<i64>) -> bool {
    let has_error_status = span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error);
    if has_error_status || http_status.is_some_and(|status| status >= 500) {
        return true;
    }

    let rpc_code = number_attribute(&span.attributes, RPC_STATUS);
    let rpc_name = text_attribute(&span.attributes, RPC_STATUS);
    RPC_ERRORS.iter().any(|(code, name)| rpc_code == Some(*code) || rpc_name == Some(*name))
}

/// The ids of the trace and of the span, in hexadecimal. `None` if either has the wrong length, or the span's id is 0.
fn event_id(span: &Span) -> Option<String> {
    let trace_id = u128::from_be_bytes(<[u8; TRACE_ID_BYTES]>::try_from(&span.trace_id[..]).ok()?);
    let span_id = u64::from_be_bytes(<[u8; SPAN_ID_BYTES]>::try_from(&span.span_id[..]).ok()?);
    if span_id == 0 {
        return None;
    }
    Some(format!("{trace_id:032x}-{span_id:016x}"))
}

/// Shows a span as an object.
pub(in crate::decode) fn fill(
    service: &Option<KeyValue>,
    span: &Span,
    members: &mut Members<'_>,
) -> Result<(), String> {
    let attributes = &span.attributes;
    let service_name = text_attribute(service.as_slice(), SERVICE);
    let status = number_attribute(attributes, STATUS).filter(|status| (0..1000).contains(status));
    let procedure = rpc_procedure(attributes);
    let mut method = text_attribute(attributes, METHOD);
    let mut path = text_attribute(attributes, PATH);
    let mut route = text_attribute(attributes, ROUTE);

    // A span that is not a plain HTTP request takes its procedure, or else its name, as its route.
    if route.is_none() && (procedure.is_some() || path.is_none()) {
        method = None;
        path = None;
        route = Some(procedure.as_deref().or(sanitised(&span.name)).unwrap_or("(unnamed)"));
    }

    members.start_object();
    members.add("service", &service_name.map(|name| truncated(name, MAX_SERVICE_BYTES)))?;
    members.add("method", &method.map(|method| truncated(method, MAX_METHOD_BYTES)))?;
    members.add("route", &route.map(|route| truncated(route, MAX_TEXT_BYTES)))?;
    members.add("path", &path)?;
    members.add("status", &status)?;
    members.add("failed", &has_failed(span, status))?;
    members.add("start", &span.start_time_unix_nano)?;
    members.add("nanos", &duration_nanos(span))?;
    members.add("id", &event_id(span))
}

/// Server spans, with no more of each than is read.
#[derive(Default)]
pub struct Traces(pub TracesData);

impl Traces {
    /// Consecutive spans of the same service share a resource.
    pub fn add(&mut self, service: &Option<KeyValue>, span: Span) {
        let groups = &mut self.0.resource_spans;
        let last_resource = groups.last().and_then(|group| group.resource.as_ref());
        if last_resource.is_none_or(|resource| resource.attributes != service.as_slice()) {
            let resource = Some(Resource { attributes: service.as_slice().into(), ..Resource::default() });
            let scope_spans = vec![ScopeSpans::default()];
            groups.push(ResourceSpans { resource, scope_spans, ..ResourceSpans::default() });
        }

        if let Some(group) = groups.last_mut() {
            group.scope_spans[0].spans.push(span);
        }
    }
}

/// The span without the parts that are not read, which may be large or personal.
pub fn trimmed(mut span: Span) -> Span {
    let wanted = [METHOD, ROUTE, PATH, STATUS, RPC_SERVICE, RPC_METHOD, RPC_STATUS];
    span.attributes.retain(|attribute| wanted.iter().any(|names| names.contains(&attribute.key.as_str())));
    span.attributes.shrink_to_fit();

    for attribute in &mut span.attributes {
        if PATH.contains(&attribute.key.as_str())
            && let Some(value) = &mut attribute.value
            && let Some(any_value::Value::StringValue(path)) = &mut value.value
            && let Some(query_start) = path.find('?')
        {
            path.truncate(query_start);
        }
    }

    if let Some(status) = &mut span.status {
        status.message = String::new();
    }
    Span { events: Vec::new(), links: Vec::new(), trace_state: String::new(), ..span }
}

pub(super) fn server_spans_as_json(request: &[u8]) -> Result<String, String> {
    let mut traces = Traces::default();
    Encoding::detect(request).each_server_span(request, MAX_SERVER_SPANS, |service, span| {
        traces.add(service, trimmed(span));
        Ok(())
    })?;
    to_json(&traces.0)
}

//! `POST /v1/traces`: OTLP over HTTP. Exporters retry a 429 or a 503, and expect every answer in their own encoding.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTracePartialSuccess, ExportTraceServiceResponse};
use prost::Message;
use serde_json::json;

use super::{Accepted, Ingest, MAX_PUBLISHED_BYTES, Posted};
use crate::calendar::Moment;
use crate::decode::otlp::{self, Encoding, Traces};
use crate::web::{Code, Problem};

const MAX_SPANS_PER_REQUEST: usize = 250_000;
/// Of one Kafka record, and so of one commit.
const SPANS_PER_RECORD: usize = 2000;
const MAX_SPAN_BYTES: usize = 100_000;
const MAX_SERVICE_BYTES: usize = 1000;
const MEDIA_TYPES: [(&str, Encoding); 2] =
    [("application/x-protobuf", Encoding::Protobuf), ("application/json", Encoding::Json)];

/// Publishes OpenTelemetry's server spans to the first of `latency.otlp_topics`
#[utoipa::path(post, path = "/v1/traces", tag = "ingest",
    params(("Idempotency-Key" = Option<String>, Header, description = "A request that is repeated with the same key and body within 24 hours takes effect once")),
    request_body(description = "An ExportTraceServiceRequest, gzipped or not", content((String = "application/x-protobuf"), (Object = "application/json"))),
    responses((status = 200, description = "An ExportTraceServiceResponse: Kafka has the spans")))]
pub(super) async fn post_traces(State(ingest): State<Arc<Ingest>>, request: Request) -> Response {
    let given = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    let known = MEDIA_TYPES.into_iter().find(|(name, _)| given.is_some_and(|it| it.trim().eq_ignore_ascii_case(name)));
    let exported = async {
        ingest.app.tokens.authorize_ingest(request.headers())?;
        let wrong =
            || Code::UnsupportedMediaType.because("Content-Type must be application/x-protobuf or application/json");
        let (_, encoding) = known.ok_or_else(wrong)?;
        ingest.handle(request, move |ingest, posted| publish(ingest, encoding, posted)).await
    };
    let exported = exported.await;
    let (media_type, encoding) = known.unwrap_or(MEDIA_TYPES[1]);
    let body = match (&exported, encoding) {
        (Ok(partial), Encoding::Protobuf) => {
            ExportTraceServiceResponse { partial_success: partial.clone() }.encode_to_vec()
        }
        (Ok(None), Encoding::Json) => b"{}".into(),
        (Ok(partial), Encoding::Json) => json!({ "partialSuccess": partial }).to_string().into(),
        // A google.rpc.Status, whose second field is the message.
        (Err(problem), Encoding::Protobuf) => {
            let mut status = Vec::new();
            prost::encoding::string::encode(2, &problem.detail, &mut status);
            status
        }
        (Err(problem), Encoding::Json) => json!({ "message": problem.detail }).to_string().into(),
    };
    let (mut head, _) = exported.map(drop).into_response().into_parts();
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    Response::from_parts(head, body.into())
}

/// Leaves out, and reports, the spans for which a worker would reject all in their record.
fn publish(ingest: &Ingest, encoding: Encoding, posted: Posted) -> Result<Option<ExportTracePartialSuccess>, Problem> {
    let body = &posted.body;
    let topic =
        ingest.app.trace_topic.as_ref().ok_or_else(|| Code::NotFound.because("latency.otlp_topics is empty"))?;
    let plausible = Moment::EARLIEST..Moment(ingest.app.calendar.now().0 + Moment::DAY);
    let mut records = Vec::new();
    let mut traces = Traces::default();
    let mut held = (0, 0);
    let mut rejected = 0;
    let read = encoding.each_server_span(body, MAX_SPANS_PER_REQUEST, |service, span| {
        let span = otlp::trimmed(span);
        let service_bytes = service.as_ref().map_or(0, Message::encoded_len);
        let start = Moment((span.start_time_unix_nano / 1000) as i64);
        let bytes = span.encoded_len();
        if !plausible.contains(&start) || bytes > MAX_SPAN_BYTES || service_bytes > MAX_SERVICE_BYTES {
            rejected += 1;
            return Ok(());
        }
        traces.add(service, span);
        held = (held.0 + 1, held.1 + bytes + service_bytes + 32);
        if held.0 == SPANS_PER_RECORD || held.1 > MAX_PUBLISHED_BYTES / 2 {
            records.push(std::mem::take(&mut traces).0.encode_to_vec());
            held = (0, 0);
        }
        Ok(())
    });
    read.map_err(|why| Code::InvalidBody.because(why))?;
    records.extend((held.0 > 0).then(|| traces.0.encode_to_vec()));
    let accepted = records.iter().enumerate().map(|(index, value)| Accepted { index, topic, key: None, value });
    ingest.publish(posted.digest, accepted)?;
    let why = "spans must start between the year 2000 and a day from now, and have names and paths of at most 100 kB";
    Ok((rejected > 0).then(|| ExportTracePartialSuccess { rejected_spans: rejected, error_message: why.into() }))
}

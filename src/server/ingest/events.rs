//! `POST /api/v1/events`

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use axum::extract::{Request, State};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Accepted, Ingest, MAX_PUBLISHED_BYTES, Posted};
use crate::app::{App, Outgoing, Routed, Router};
use crate::calendar::Moment;
use crate::decode::{Decoder, Metadata, Rows};
use crate::pipeline::Pipeline;
use crate::sources::files::{Ending, in_memory};
use crate::web::{Answer, Code, Problem, Query};

const MAX_RECORDS: usize = 250_000;
const MAX_REJECTED: usize = 10_000;

/// By the parameter `topic`: those who read the records, and their decoder.
pub struct Intakes(HashMap<Option<String>, (Vec<Arc<Pipeline>>, Decoder)>);

impl Intakes {
    /// The app has tried each mapping before, so none is left out for being wrong.
    pub fn new(app: &App) -> Self {
        let of_topic = |topic: String| {
            let readers = app.readers_of(&topic);
            let decoder = app.topic_decoder(&topic, &readers).ok().filter(|_| app.takes_text(&topic))?;
            Some((Some(topic), (readers, decoder)))
        };
        let typed = Some(app.built_in_pipelines()).filter(|typed| !typed.is_empty());
        let own = typed.and_then(|typed| Some((None, (typed.clone(), app.decoder(&Default::default(), &typed).ok()?))));
        Self(app.input_topics().into_iter().filter_map(of_topic).chain(own).collect())
    }
}

/// Stands for the Kafka record that an event will be.
struct SentAt(Moment);

impl Metadata for SentAt {
    fn record_time(&self) -> Option<Moment> {
        Some(self.0)
    }
}

#[derive(Serialize, ToSchema)]
struct Receipt {
    /// How many records Kafka has acknowledged.
    accepted: usize,
    /// No reader accepts these. They are not published, but for a `form.changed` that says `private`.
    rejected: Vec<Rejection>,
}

#[derive(Serialize, ToSchema)]
struct Rejection {
    /// The record's place in the body, from 0. Blank lines do not count.
    index: usize,
    error: String,
}

/// Publishes events to Kafka
#[utoipa::path(post, path = "/api/v1/events", tag = "ingest",
    params(("topic" = Option<String>, Query, description = "A ranking's or a mapping's topic; without it, the records are tallyd's own events"),
        ("Idempotency-Key" = Option<String>, Header, description = "A request that is repeated with the same key and body within 24 hours takes effect once")),
    request_body(description = "JSON Lines or a JSON array, gzipped or not", content((String = "application/x-ndjson"), (Vec<Object> = "application/json"))),
    responses((status = 200, description = "Kafka has the accepted records", body = Receipt)))]
pub(super) async fn post_events(State(ingest): State<Arc<Ingest>>, request: Request) -> Result<Answer, Problem> {
    ingest.app.tokens.authorize_ingest(request.headers())?;
    let topic = Query::of(request.uri()).text("topic")?.map(str::to_owned);
    ingest.handle(request, move |ingest, posted| publish(ingest, &topic, posted)).await
}

/// A record that has passed, and where its value lies among the values of all.
struct Passed<'a> {
    index: usize,
    topic: &'a str,
    key: Option<String>,
    value: Range<usize>,
}

fn publish(ingest: &Ingest, topic: &Option<String>, Posted { body, digest }: Posted) -> Result<Answer, Problem> {
    let (readers, decoder) = ingest.intakes.0.get(topic).ok_or_else(|| {
        let mut topics = Vec::from_iter(ingest.intakes.0.keys().flatten());
        topics.sort();
        Code::InvalidParameter.because(format!("topic must be one of {topics:?}"))
    })?;
    let router = Router { app: &ingest.app, readers, decoder, mapping: None, topic: topic.as_deref() };
    let is_array = body.trim_ascii_start().starts_with(b"[");
    let mut values: Vec<u8> = Vec::with_capacity(body.len());
    let mut records = in_memory(body, decoder);
    let sent_at = SentAt(ingest.app.calendar.now());
    let mut rows = Rows::default();
    let mut passed = Vec::new();
    let mut rejected = Vec::new();
    let mut index = 0;
    // All are checked before any is published, so a request that is refused has left nothing behind.
    while let Some(record) = records.next().map_err(|error| Code::InvalidBody.because(error.to_string()))? {
        if record.ending == Ending::Cut && is_array {
            return Err(Code::InvalidBody.because(format!("the JSON array is cut off at index {index}")));
        }
        rows.clear();
        let Routed { outgoing, rejection } = match record.raw.len() {
            ..=MAX_PUBLISHED_BYTES => router.route(&record.decode(decoder, &sent_at, &mut rows), &rows, true),
            _ => Routed { outgoing: Vec::new(), rejection: Some("the record is over 1 MB".into()) },
        };
        let value = values.len()..values.len() + record.raw.len();
        if !outgoing.is_empty() {
            values.extend_from_slice(record.raw);
        }
        passed.extend(outgoing.into_iter().map(|Outgoing { topic, key, .. }| Passed {
            index,
            topic,
            key,
            value: value.clone(),
        }));
        rejected.extend(rejection.map(|why| Rejection { index, error: decoder.explain(why, record.raw, &sent_at) }));
        index += 1;
        if index > MAX_RECORDS {
            return Err(Code::TooLarge.because("the body has over 250,000 records; send it in parts"));
        }
        if rejected.len() > MAX_REJECTED {
            let Rejection { index, error } = &rejected[0];
            return Err(Code::InvalidBody.because(format!("over 10,000 records are bad; at index {index}, {error}")));
        }
    }
    drop(records);
    let accepted = passed.iter().map(|Passed { index, topic, key, value }| Accepted {
        index: *index,
        topic,
        key: key.as_deref(),
        value: &values[value.clone()],
    });
    ingest.publish(digest, accepted)?;
    Ok(Answer::private(&Receipt { accepted: index - rejected.len(), rejected }))
}

//! `POST /api/v1/events`

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use bytes::Bytes;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Ingest, MAX_PUBLISHED_BYTES};
use crate::app::{App, Outgoing, Router};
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
        let typed = Some(app.typed_pipelines()).filter(|typed| !typed.is_empty());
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
    /// These were not published, and are no dead letters.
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
    params(("topic" = Option<String>, Query, description = "A ranking's or a mapping's topic; without it, the records are tallyd's own events")),
    request_body(description = "JSON Lines or a JSON array, gzipped or not", content((String = "application/x-ndjson"), (Vec<Object> = "application/json"))),
    responses((status = 200, description = "Kafka has the accepted records", body = Receipt)))]
pub(super) async fn post_events(State(ingest): State<Arc<Ingest>>, request: Request) -> Result<Answer, Problem> {
    ingest.app.tokens.authorize_ingest(request.headers())?;
    let topic = Query::of(request.uri()).text("topic")?.map(str::to_owned);
    ingest.handle(request, move |ingest, body| publish(ingest, &topic, body)).await
}

fn publish(ingest: &Ingest, topic: &Option<String>, body: Bytes) -> Result<Answer, Problem> {
    let (readers, decoder) = ingest.intakes.0.get(topic).ok_or_else(|| {
        let mut topics = Vec::from_iter(ingest.intakes.0.keys().flatten());
        topics.sort();
        Code::InvalidParameter.because(format!("topic must be one of {topics:?}"))
    })?;
    let router = Router { app: &ingest.app, readers, decoder, mapping: None, topic: topic.as_deref() };
    let is_array = body.trim_ascii_start().starts_with(b"[");
    let (mut records, sent_at) = (in_memory(body, decoder), SentAt(ingest.app.calendar.now()));
    let (mut rows, mut outgoing, mut rejected, mut index) = (Rows::default(), Vec::new(), Vec::new(), 0);
    // All are checked before any is published, so a request that is refused has left nothing behind.
    while let Some(record) = records.next().map_err(|error| Code::InvalidBody.because(error.to_string()))? {
        if record.ending == Ending::Cut && is_array {
            return Err(Code::InvalidBody.because(format!("the JSON array is cut off at index {index}")));
        }
        rows.clear();
        let routed = match record.raw.len() {
            ..=MAX_PUBLISHED_BYTES => router.route(&record.decode(decoder, &sent_at, &mut rows), &rows, true),
            _ => Err("the record is over 1 MB".into()),
        };
        match routed {
            Ok(all) => {
                outgoing.extend(all.into_iter().map(|Outgoing { topic, key, .. }| (topic, key, record.raw.to_vec())))
            }
            Err(why) => rejected.push(Rejection { index, error: decoder.explain(why, record.raw, &sent_at) }),
        }
        index += 1;
        if index > MAX_RECORDS {
            return Err(Code::TooLarge.because("the body has over 250,000 records; send it in parts"));
        }
        if rejected.len() > MAX_REJECTED {
            let Rejection { index, error } = &rejected[0];
            return Err(Code::InvalidBody.because(format!("over 10,000 records are bad; at index {index}, {error}")));
        }
    }
    ingest
        .publish(|out| outgoing.iter().try_for_each(|(topic, key, value)| out.publish(topic, key.as_deref(), value)))?;
    Ok(Answer::private(&Receipt { accepted: index - rejected.len(), rejected }))
}

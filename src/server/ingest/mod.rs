//! Events and traces over HTTP. Both are only published to Kafka. So Kafka stays the one way in, and a rebuild sees
//! everything.

mod body;
mod events;
mod traces;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use bytes::Bytes;
use rdkafka::producer::Producer as _;
use tokio::runtime::Handle;
use utoipa_axum::routes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use self::body::Room;
use crate::app::App;
use crate::config::UsageError;
use crate::sources::kafka::{PostMark, Producer, Publication, Publisher};
use crate::stores::kafka::Kafka;
use crate::stores::{Outage, StoreError, StoreResult};
use crate::util::lock;
use crate::web::{Code, Problem, Routes};

/// By default a broker accepts slightly larger records than this.
const MAX_PUBLISHED_BYTES: usize = 1_000_000;
/// How long Kafka may take to acknowledge a record.
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(5);
const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
const MAX_KEY_BYTES: usize = 255;

/// A request's body, unpacked.
struct Posted {
    body: Bytes,
    /// A digest of the request's `Idempotency-Key` and body; `None` without such a key.
    digest: Option<u128>,
}

/// One of a request's records that is to be published.
struct Accepted<'a> {
    /// The record's place in the request, which is the same whenever the request is repeated.
    index: usize,
    topic: &'a str,
    key: Option<&'a str>,
    value: &'a [u8],
}

struct Ingest {
    app: Arc<App>,
    kafka: Kafka,
    producer: Mutex<Option<Producer>>,
    room: Room,
    outage: Outage,
    intakes: events::Intakes,
}

pub fn routes(routes: Routes, app: &Arc<App>, kafka: &Kafka) -> Routes {
    let ingest = Arc::new(Ingest {
        app: app.clone(),
        kafka: kafka.clone(),
        producer: Mutex::default(),
        room: Room::new(),
        outage: Outage::new("publishing what came over HTTP"),
        intakes: events::Intakes::new(app),
    });
    routes.add("ingest", &ingest, routes!(events::post_events)).add("ingest", &ingest, routes!(traces::post_traces))
}

fn is_gzipped(headers: &HeaderMap) -> Result<bool, Problem> {
    let Some(encoding) = headers.get(CONTENT_ENCODING) else { return Ok(false) };
    match encoding.as_bytes().to_ascii_lowercase().as_slice() {
        b"identity" | b"" => Ok(false),
        b"gzip" | b"x-gzip" => Ok(true),
        _ => Err(Code::UnsupportedMediaType.because("Content-Encoding must be gzip, or left out")),
    }
}

/// A digest of the request's `Idempotency-Key`, if the request has that header.
fn idempotency_key_digest(headers: &HeaderMap) -> Result<Option<u64>, Problem> {
    let mut keys = headers.get_all(IDEMPOTENCY_KEY).iter();
    let Some(key) = keys.next() else { return Ok(None) };

    let is_repeated = keys.next().is_some();
    if is_repeated || !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        let detail = format!("{IDEMPOTENCY_KEY} must be given once, with 1 to {MAX_KEY_BYTES} bytes");
        return Err(Code::InvalidParameter.because(detail));
    }
    Ok(Some(xxh3_64(key.as_bytes())))
}

/// Every 503 says how to retry.
fn with_retry_advice(mut problem: Problem, has_key: bool) -> Problem {
    if problem.code != Code::Unavailable {
        return problem;
    }

    let advice = if has_key {
        format!(". Send it again with the same {IDEMPOTENCY_KEY} and body, and it takes effect once")
    } else {
        format!(". A request can be repeated without counting twice only if it has the header {IDEMPOTENCY_KEY}")
    };
    problem.detail.push_str(&advice);
    problem
}

impl Ingest {
    /// Hands the unpacked body to `work`, on a thread that may block.
    async fn handle<T: Send + 'static>(
        self: Arc<Self>,
        request: Request,
        work: impl FnOnce(&Self, Posted) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let is_gzip = is_gzipped(request.headers())?;
        let key_digest = idempotency_key_digest(request.headers())?;

        let handled = async {
            let (body, mut share) = self.room.read(request.into_body()).await?;
            let handling = tokio::task::spawn_blocking(move || {
                let body = if is_gzip { share.unpack(&body)? } else { body };
                let digest = key_digest.map(|seed| xxh3_128_with_seed(&body, seed));
                work(&self, Posted { body, digest })
            });
            handling
                .await
                .map_err(|_| Code::Unavailable.because("tallyd is stopping, and may have published a part"))?
        };
        handled.await.map_err(|problem| with_retry_advice(problem, key_digest.is_some()))
    }

    /// The producer is made at the first request. It is replaced after a fatal error, from which it never recovers.
    fn producer(&self) -> Result<Producer, UsageError> {
        let mut current = lock(&self.producer);
        if let Some(producer) = current.as_ref()
            && producer.client().fatal_error().is_none()
        {
            return Ok(producer.clone());
        }

        let producer = Publisher::producer(&self.kafka, ACKNOWLEDGE_TIMEOUT)?;
        *current = Some(producer.clone());
        Ok(producer)
    }

    /// Blocks until Kafka has all the records. `digest` is [`Posted::digest`].
    fn publish<'a>(
        &self,
        digest: Option<u128>,
        records: impl ExactSizeIterator<Item = Accepted<'a>>,
    ) -> Result<(), Problem> {
        let _share = Handle::current().block_on(self.room.for_records(Publisher::overhead_of(records.len())))?;
        let published = self.try_to_publish(digest, records).map_err(|error| StoreError::Transient(error.to_string()));
        self.outage.note(&published);
        published.map_err(|cause| Code::Unavailable.because(format!("Kafka may have all, part or none of it: {cause}")))
    }

    fn try_to_publish<'a>(
        &self,
        digest: Option<u128>,
        records: impl Iterator<Item = Accepted<'a>>,
    ) -> anyhow::Result<()> {
        let runtime = Handle::current();
        let mut publisher = Publisher::on(self.producer()?, &runtime);
        let mut partitions: HashMap<&str, i32> = HashMap::new();
        for Accepted { index, topic, key, value } in records {
            let mut publication = Publication::new(topic, key, value);
            if let Some(digest) = digest {
                publication.headers.push(PostMark::new(digest, index, topic, key).header());
                if key.is_none() {
                    if !partitions.contains_key(topic) {
                        partitions.insert(topic, self.partition_of(digest, topic)?);
                    }
                    publication.partition = partitions.get(topic).copied();
                }
            }
            publisher.publish(publication)?;
        }
        publisher.settle()
    }

    /// The partition for a request's records without a key. A repeated request gets the same partition, so that the
    /// log's order decides which of the two requests counts.
    fn partition_of(&self, digest: u128, topic: &str) -> StoreResult<i32> {
        match self.kafka.topics(&[topic.into()])?.remove(topic) {
            Some(found) if found.partitions > 0 => Ok((digest % found.partitions as u128) as i32),
            _ => Err(StoreError::Transient(format!("the topic {topic} does not exist"))),
        }
    }
}

//! Events and traces over HTTP. They are only published to Kafka, so there is still one way in, and a rebuild
//! sees everything.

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

/// A broker takes a little more, unless it is told otherwise.
const MAX_PUBLISHED_BYTES: usize = 1_000_000;
/// For Kafka to acknowledge a record.
const PATIENCE: Duration = Duration::from_secs(5);
const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
const MAX_KEY_BYTES: usize = 255;

/// A request's body, unpacked.
struct Posted {
    body: Bytes,
    /// Of its `Idempotency-Key` and its body, if it has such a key.
    digest: Option<u128>,
}

/// One of a request's records that is to be published.
struct Accepted<'a> {
    /// The same whenever the request is repeated.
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
    let all = [routes!(events::post_events), routes!(traces::post_traces)];
    all.into_iter().fold(routes, |routes, route| routes.add("ingest", &ingest, route))
}

/// A digest of the header's value, if the request has one.
fn idempotency_key(headers: &HeaderMap) -> Result<Option<u64>, Problem> {
    let mut keys = headers.get_all(IDEMPOTENCY_KEY).iter();
    match (keys.next(), keys.next()) {
        (None, _) => Ok(None),
        (Some(key), None) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(Some(xxh3_64(key.as_bytes()))),
        _ => Err(Code::InvalidParameter
            .because(format!("{IDEMPOTENCY_KEY} must be given once, with 1 to {MAX_KEY_BYTES} bytes"))),
    }
}

/// Every 503 says how to retry.
fn with_retry_advice(mut problem: Problem, has_key: bool) -> Problem {
    if problem.code == Code::Unavailable {
        problem.detail += &match has_key {
            true => format!(". Send it again with the same {IDEMPOTENCY_KEY} and body, and it takes effect once"),
            false => format!(
                ". A request can be repeated without counting twice only if it has the header {IDEMPOTENCY_KEY}"
            ),
        };
    }
    problem
}

impl Ingest {
    /// Hands the unpacked body to `work`, on a thread that may block.
    async fn handle<T: Send + 'static>(
        self: Arc<Self>,
        request: Request,
        work: impl FnOnce(&Self, Posted) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let is_gzip =
            match request.headers().get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
                None | Some(b"identity" | b"") => false,
                Some(b"gzip" | b"x-gzip") => true,
                Some(_) => return Err(Code::UnsupportedMediaType.because("Content-Encoding must be gzip, or left out")),
            };
        let key = idempotency_key(request.headers())?;
        let handled = async {
            let (body, mut share) = self.room.read(request.into_body()).await?;
            let handling = tokio::task::spawn_blocking(move || {
                let body = if is_gzip { share.unpack(&body)? } else { body };
                let digest = key.map(|key| xxh3_128_with_seed(&body, key));
                work(&self, Posted { body, digest })
            });
            handling
                .await
                .map_err(|_| Code::Unavailable.because("tallyd is stopping, and may have published a part"))?
        };
        handled.await.map_err(|problem| with_retry_advice(problem, key.is_some()))
    }

    /// Made at the first request, and anew after a fatal error, from which one never recovers.
    fn producer(&self) -> Result<Producer, UsageError> {
        let mut kept = lock(&self.producer);
        match kept.as_ref().filter(|producer| producer.client().fatal_error().is_none()) {
            Some(producer) => Ok(producer.clone()),
            None => Ok(kept.insert(Publisher::producer(&self.kafka, PATIENCE)?).clone()),
        }
    }

    /// Blocks until Kafka has all the records. `digest` is that of [`Posted`].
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
                if key.is_none() && !partitions.contains_key(topic) {
                    partitions.insert(topic, self.partition_of(digest, topic)?);
                }
                publication.partition = partitions.get(topic).copied().filter(|_| key.is_none());
            }
            publisher.publish(publication)?;
        }
        publisher.settle()
    }

    /// A repeat goes where the request went, so that the log's order decides which of the two counts.
    fn partition_of(&self, digest: u128, topic: &str) -> StoreResult<i32> {
        let found = self.kafka.topics(&[topic.into()])?.remove(topic).filter(|found| found.partitions > 0);
        let found = found.ok_or_else(|| StoreError::Transient(format!("the topic {topic} does not exist")))?;
        Ok((digest % found.partitions as u128) as i32)
    }
}

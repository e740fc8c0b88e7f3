//! Events and traces over HTTP. They are only published to Kafka, so there is still one way in, and a rebuild
//! sees everything.

mod events;
mod traces;

use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::util::lock;
use axum::extract::Request;
use axum::http::header::CONTENT_ENCODING;
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;
use rdkafka::producer::Producer as _;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use utoipa_axum::routes;

use crate::app::App;
use crate::config::UsageError;
use crate::metrics::METRICS;
use crate::sources::kafka::{Producer, Publisher};
use crate::stores::kafka::Kafka;
use crate::stores::{Outage, StoreError};
use crate::web::UnknownParameters::Refused;
use crate::web::{Code, Problem, Routes};

const MAX_MEBIBYTES: usize = 16;
const MAX_BYTES: usize = MAX_MEBIBYTES << 20;
/// Of all the bodies that are being handled, each rounded up.
const MEBIBYTES_AT_ONCE: usize = 128;
/// A broker takes a little more, unless it is told otherwise.
const MAX_PUBLISHED_BYTES: usize = 1_000_000;
/// For room among those bodies, and for Kafka to acknowledge a record.
const PATIENCE: Duration = Duration::from_secs(5);
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

struct Ingest {
    app: Arc<App>,
    kafka: Kafka,
    producer: Mutex<Option<Producer>>,
    mebibytes: Arc<Semaphore>,
    outage: Outage,
    intakes: events::Intakes,
}

pub fn routes(routes: Routes, app: &Arc<App>, kafka: &Kafka) -> Routes {
    let ingest = Arc::new(Ingest {
        app: app.clone(),
        kafka: kafka.clone(),
        producer: Mutex::default(),
        mebibytes: Arc::new(Semaphore::new(MEBIBYTES_AT_ONCE)),
        outage: Outage::new("publishing what came over HTTP"),
        intakes: events::Intakes::new(app),
    });
    let all = [routes!(events::post_events), routes!(traces::post_traces)];
    all.into_iter().fold(routes, |routes, route| routes.add("ingest", Refused, &ingest, route))
}

fn too_large() -> Problem {
    Code::TooLarge.because("the body is over 16 MiB unpacked; send it in parts")
}

impl Ingest {
    /// Hands the unpacked body to `work`, on a thread that may block.
    async fn handle<T: Send + 'static>(
        self: Arc<Self>,
        request: Request,
        work: impl FnOnce(&Self, Bytes) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let is_gzip =
            match request.headers().get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
                None | Some(b"identity" | b"") => false,
                Some(b"gzip" | b"x-gzip") => true,
                Some(_) => return Err(Code::UnsupportedMediaType.because("Content-Encoding must be gzip, or left out")),
            };
        let length = request.body().size_hint().exact().map_or(MAX_BYTES, |length| length as usize);
        // Deflate packs at best 1,032 bytes into one.
        let most = length.saturating_mul(if is_gzip { 1032 } else { 1 }).div_ceil(1 << 20).clamp(1, MAX_MEBIBYTES);
        let room = tokio::time::timeout(PATIENCE, self.mebibytes.clone().acquire_many_owned(most as u32)).await;
        let room = room.map_err(|_| {
            METRICS.http_refused.inc();
            Code::Unavailable.because("too many events are being published")
        })?;
        let body =
            match tokio::time::timeout(BODY_TIMEOUT, Limited::new(request.into_body(), MAX_BYTES).collect()).await {
                Ok(Ok(body)) => body.to_bytes(),
                Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
                Ok(Err(_)) => return Err(Code::InvalidBody.because("the body was cut off")),
                Err(_) => return Err(Code::Unavailable.because("the body took over 30 s to arrive")),
            };
        let handled = tokio::task::spawn_blocking(move || {
            let _room = room;
            work(&self, if is_gzip { unpacked(&body)? } else { body })
        });
        handled.await.map_err(|_| Code::Unavailable.because("tallyd is stopping"))?
    }

    /// Made at the first request, and anew after a fatal error, from which one never recovers.
    fn producer(&self) -> Result<Producer, UsageError> {
        let mut kept = lock(&self.producer);
        match kept.as_ref().filter(|producer| producer.client().fatal_error().is_none()) {
            Some(producer) => Ok(producer.clone()),
            None => Ok(kept.insert(Publisher::producer(&self.kafka, PATIENCE)?).clone()),
        }
    }

    /// Blocks until Kafka has all that `publish` has sent.
    fn publish(&self, publish: impl FnOnce(&mut Publisher<'_>) -> anyhow::Result<()>) -> Result<(), Problem> {
        let published = self.producer().map_err(|error| error.0).and_then(|producer| {
            let runtime = Handle::current();
            let mut publisher = Publisher::on(producer, &runtime);
            publish(&mut publisher).and_then(|()| publisher.settle(0)).map_err(|error| error.to_string())
        });
        self.outage.note(&published.clone().map_err(StoreError::Transient));
        published.map_err(|cause| Code::Unavailable.because(format!("Kafka does not have all of it: {cause}")))
    }
}

fn unpacked(gzip: &[u8]) -> Result<Bytes, Problem> {
    let mut bytes = Vec::new();
    match flate2::read::MultiGzDecoder::new(gzip).take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes) {
        Ok(..=MAX_BYTES) => Ok(bytes.into()),
        Ok(_) => Err(too_large()),
        Err(error) => Err(Code::InvalidBody.because(format!("the body is not gzip: {error}"))),
    }
}

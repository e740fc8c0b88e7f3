//! Sends rejected records to the dead-letter topic, and waits until the broker has them.

use std::time::Duration;

use futures_util::future::join_all;
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::runtime::Handle;

use super::Obstacle;
use crate::config::UsageError;
use crate::stores::kafka::{Context, Kafka, Partition};

pub(super) const ERROR: &str = "tallyd.error";
pub(super) const TOPIC: &str = "tallyd.topic";
pub(super) const PARTITION: &str = "tallyd.partition";
pub(super) const OFFSET: &str = "tallyd.offset";
pub(super) const TIMESTAMP: &str = "tallyd.timestamp";
pub(super) const LOG_TIME: &str = "tallyd.log_time";
pub(super) const NAMESPACE: &str = "tallyd.namespace";
pub(super) const TRUNCATED: &str = "tallyd.truncated";
/// A truncated letter keeps at least this much of the record's value.
pub(super) const ALWAYS_KEPT_BYTES: usize = 200;

pub struct Letter {
    pub record: OwnedMessage,
    pub error: String,
    /// See [`Origin::log_time`](super::Origin::log_time).
    pub log_time: u64,
}

#[derive(Clone)]
pub struct DeadLetters {
    kafka: Kafka,
    producer: FutureProducer<Context>,
}

/// How many bytes of a record's value are sent; `None` is the whole value. Each cut is tried when the broker finds the
/// previous attempt too large. The first retry is whole: sent alone, a letter is not refused for the size of its batch.
const CUTS: [Option<usize>; 6] = [None, Some(900_000), Some(100_000), Some(8_000), Some(500), LAST_CUT];
/// The key or the headers may be what is large, so the last cut drops them too.
const LAST_CUT: Option<usize> = Some(0);
/// How long a letter waits for room in the producer's queue.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);

impl DeadLetters {
    pub fn new(kafka: &Kafka) -> Result<Self, UsageError> {
        let producer =
            kafka.producer(&[("message.timeout.ms", "4000"), ("topic.metadata.propagation.max.ms", "1000")])?;
        Ok(Self { kafka: kafka.clone(), producer })
    }

    /// Blocks. Returns the letters that were not delivered, in their order.
    pub fn send(&self, letters: &[Letter], runtime: &Handle) -> Vec<Obstacle> {
        let results = runtime.block_on(join_all(letters.iter().map(|letter| self.deliver(letter, None))));

        let mut undelivered = Vec::new();
        for (letter, mut result) in letters.iter().zip(results) {
            for cut in CUTS {
                if !result.as_ref().is_err_and(is_too_large) {
                    break;
                }
                result = runtime.block_on(self.deliver(letter, cut));
            }
            if let Err(error) = result {
                let partition = Partition { topic: letter.record.topic().into(), number: letter.record.partition() };
                let cause = format!("the dead-letter topic {} refuses writes: {error}", self.kafka.dead_letter_topic());
                undelivered.push(Obstacle { partition, offset: letter.record.offset(), cause });
            }
        }

        if !undelivered.is_empty()
            && let Err(error) = self.kafka.ensure_dead_letter_topic(runtime)
        {
            for obstacle in &mut undelivered {
                obstacle.cause = error.to_string();
            }
        }
        undelivered
    }

    async fn deliver(&self, letter: &Letter, cut: Option<usize>) -> Result<(), KafkaError> {
        let max_bytes = cut.map_or(usize::MAX, |bytes| bytes.max(ALWAYS_KEPT_BYTES));
        let headers = self.headers(letter, cut);

        let mut outgoing = FutureRecord::<[u8], [u8]>::to(self.kafka.dead_letter_topic()).headers(headers);
        outgoing.payload = letter.record.payload().map(|value| &value[..value.len().min(max_bytes)]);
        if cut != LAST_CUT {
            outgoing.key = letter.record.key();
        }

        self.producer.send(outgoing, QUEUE_TIMEOUT).await.map_err(|(error, _)| error)?;
        Ok(())
    }

    /// The record's own headers, followed by tallyd's headers.
    fn headers(&self, letter: &Letter, cut: Option<usize>) -> OwnedHeaders {
        let Letter { record, error, log_time } = letter;
        let mut headers = match record.headers() {
            Some(headers) if cut != LAST_CUT => headers.clone(),
            _ => OwnedHeaders::new(),
        };

        let added = [
            (ERROR, error.clone()),
            (TOPIC, record.topic().into()),
            (PARTITION, record.partition().to_string()),
            (OFFSET, record.offset().to_string()),
            (TIMESTAMP, record.timestamp().to_millis().map(|millis| millis.to_string()).unwrap_or_default()),
            (LOG_TIME, log_time.to_string()),
            (NAMESPACE, self.kafka.namespace().into()),
        ];
        for (key, value) in added {
            headers = headers.insert(Header { key, value: Some(&value) });
        }
        if cut.is_some() {
            headers = headers.insert(Header { key: TRUNCATED, value: Some("true") });
        }
        headers
    }
}

fn is_too_large(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge)
    )
}

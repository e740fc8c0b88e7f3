//! Sends rejected records to the dead-letter topic, and waits until the broker has them.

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
/// Of a value that is cut.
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

/// How much of a record is sent. Each is tried when the broker finds the one before too large.
const CUTS: [Option<usize>; 6] = [None, Some(900_000), Some(100_000), Some(8_000), Some(500), Some(0)];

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
            // First whole again: alone, it is not refused for the size of a batch that it shared.
            for cut in CUTS {
                match result.as_ref().err().and_then(KafkaError::rdkafka_error_code) {
                    Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge) => {
                        result = runtime.block_on(self.deliver(letter, cut));
                    }
                    _ => break,
                }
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
            undelivered.iter_mut().for_each(|letter| letter.cause = error.to_string());
        }
        undelivered
    }

    async fn deliver(&self, Letter { record, error, log_time }: &Letter, cut: Option<usize>) -> Result<(), KafkaError> {
        // The key or the headers may be what is large, so they go last.
        let mut headers = record.headers().filter(|_| cut != Some(0)).cloned().unwrap_or_else(OwnedHeaders::new);
        let ours = [
            (ERROR, error.clone()),
            (TOPIC, record.topic().into()),
            (PARTITION, record.partition().to_string()),
            (OFFSET, record.offset().to_string()),
            (TIMESTAMP, record.timestamp().to_millis().map(|millis| millis.to_string()).unwrap_or_default()),
            (LOG_TIME, log_time.to_string()),
            (NAMESPACE, self.kafka.namespace().into()),
        ];
        for (key, value) in ours.into_iter().chain(cut.map(|_| (TRUNCATED, "true".into()))) {
            headers = headers.insert(Header { key, value: Some(&value) });
        }
        let mut letter = FutureRecord::<[u8], [u8]>::to(self.kafka.dead_letter_topic()).headers(headers);
        letter.payload = record
            .payload()
            .map(|value| &value[..value.len().min(cut.map_or(usize::MAX, |cut| cut.max(ALWAYS_KEPT_BYTES)))]);
        letter.key = record.key().filter(|_| cut != Some(0));
        self.producer.send(letter, std::time::Duration::from_secs(1)).await.map(drop).map_err(|(error, _)| error)
    }
}

//! Publishes records to Kafka.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use tokio::runtime::Handle;

use crate::config::UsageError;
use crate::stores::kafka::{Context, Kafka};

const MAX_BYTES_IN_FLIGHT: usize = 4 << 20;
/// What librdkafka keeps beside a record, roughly.
const BYTES_PER_RECORD: usize = 400;

pub type Producer = FutureProducer<Context>;

#[derive(Default)]
pub struct Publication<'a> {
    pub topic: &'a str,
    /// `None` leaves it to the key.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
}

impl<'a> Publication<'a> {
    pub fn new(topic: &'a str, key: Option<&'a str>, value: &'a [u8]) -> Self {
        Self { topic, key: key.map(str::as_bytes), value: Some(value), ..Self::default() }
    }
}

/// Publishes without waiting for each record, and knows how many the broker has taken.
pub struct Publisher<'a> {
    producer: Producer,
    runtime: &'a Handle,
    /// Each with its size.
    in_flight: VecDeque<(DeliveryFuture, usize)>,
    bytes_in_flight: usize,
    pub delivered: u64,
}

impl<'a> Publisher<'a> {
    pub fn new(kafka: &Kafka, runtime: &'a Handle) -> Result<Self, UsageError> {
        Ok(Self::on(Self::producer(kafka, Duration::from_secs(60))?, runtime))
    }

    /// It gives a record up after `patience`.
    pub fn producer(kafka: &Kafka, patience: Duration) -> Result<Producer, UsageError> {
        kafka.producer(&[
            ("enable.idempotence", "true"),
            ("compression.type", "lz4"),
            ("message.timeout.ms", &patience.as_millis().to_string()),
            ("topic.metadata.propagation.max.ms", "3000"),
            // Each publisher bounds its own share of them.
            ("queue.buffering.max.messages", "0"),
            // A misspelt topic must not come into being.
            ("allow.auto.create.topics", "false"),
            // A key goes to the partition that a Java client would choose.
            ("partitioner", "murmur2_random"),
        ])
    }

    pub fn on(producer: Producer, runtime: &'a Handle) -> Self {
        Self { producer, runtime, in_flight: VecDeque::new(), bytes_in_flight: 0, delivered: 0 }
    }

    pub fn publish(&mut self, Publication { topic, partition, key, headers, value }: Publication<'_>) -> Result<()> {
        self.settle_down_to(MAX_BYTES_IN_FLIGHT)?;
        let add = |all: OwnedHeaders, (name, value): &(String, Option<Vec<u8>>)| {
            all.insert(Header { key: name, value: value.as_deref() })
        };
        let headers = (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add));
        let record = FutureRecord { topic, partition, payload: value, key, timestamp: None, headers };
        let delivery = self
            .producer
            .send_result(record)
            .map_err(|(error, _)| anyhow!("the topic {topic} did not take a record: {error}"))?;
        let size = BYTES_PER_RECORD + value.map_or(0, <[u8]>::len);
        self.in_flight.push_back((delivery, size));
        self.bytes_in_flight += size;
        Ok(())
    }

    /// The most memory that so many records take in flight, beside their values.
    pub fn overhead_of(records: usize) -> usize {
        (records * BYTES_PER_RECORD).min(MAX_BYTES_IN_FLIGHT)
    }

    /// Waits until the broker has all records.
    pub fn settle(&mut self) -> Result<()> {
        self.settle_down_to(0)
    }

    /// Waits until at most so many bytes are in flight, and notes the records that have arrived besides.
    fn settle_down_to(&mut self, bytes: usize) -> Result<()> {
        loop {
            let must_wait = self.bytes_in_flight > bytes;
            let delivery = self.in_flight.front_mut().map(|(delivery, _)| delivery);
            match delivery.and_then(|delivery| {
                if must_wait { Some(self.runtime.block_on(delivery)) } else { delivery.now_or_never() }
            }) {
                None => return Ok(()),
                Some(result) => result?.map_err(|(error, record)| {
                    let topic = rdkafka::Message::topic(&record);
                    let count = self.delivered;
                    anyhow!("the topic {topic} did not take a record, after {count} were sent: {error}")
                })?,
            };
            self.bytes_in_flight -= self.in_flight.pop_front().map_or(0, |(_, size)| size);
            self.delivered += 1;
        }
    }
}

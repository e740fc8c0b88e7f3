//! Publishes records to Kafka.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use tokio::runtime::Handle;

use crate::config::UsageError;
use crate::stores::kafka::{Context, Kafka};

const MAX_IN_FLIGHT: usize = 20_000;

pub type Producer = FutureProducer<Context>;

/// Publishes without waiting for each record, and knows how many the broker has taken.
pub struct Publisher<'a> {
    producer: Producer,
    runtime: &'a Handle,
    in_flight: VecDeque<DeliveryFuture>,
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
        Self { producer, runtime, in_flight: VecDeque::new(), delivered: 0 }
    }

    pub fn publish(&mut self, topic: &str, key: Option<&str>, value: &[u8]) -> Result<()> {
        self.settle(MAX_IN_FLIGHT)?;
        let mut record = FutureRecord::to(topic).payload(value);
        record.key = key;
        let delivery = self
            .producer
            .send_result(record)
            .map_err(|(error, _)| anyhow!("the topic {topic} did not take a record: {error}"))?;
        self.in_flight.push_back(delivery);
        Ok(())
    }

    /// Waits until at most `left` are in flight, and notes those that have arrived besides.
    pub fn settle(&mut self, left: usize) -> Result<()> {
        loop {
            let must_wait = self.in_flight.len() > left;
            let delivery = self.in_flight.front_mut();
            match delivery.and_then(|delivery| {
                if must_wait { Some(self.runtime.block_on(delivery)) } else { delivery.now_or_never() }
            }) {
                None => return Ok(()),
                Some(result) => result?.map_err(|(error, record)| {
                    let (topic, count) = (rdkafka::Message::topic(&record), self.delivered);
                    anyhow!("the topic {topic} did not take a record, after {count} were sent: {error}")
                })?,
            };
            self.in_flight.pop_front();
            self.delivered += 1;
        }
    }
}

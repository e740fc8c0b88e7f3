//! Creating a topic and writing to it.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

pub const PARTITIONS: usize = 4;
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Topic {
    #[arg(long)]
    pub brokers: String,
    #[arg(long = "topic")]
    pub name: String,
}

impl Topic {
    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.brokers.as_str());
        config
    }

    pub fn create(&self) -> Result<()> {
        let admin: AdminClient<DefaultClientContext> = self.client().create()?;
        let topics = [NewTopic::new(&self.name, PARTITIONS as i32, TopicReplication::Fixed(1))];
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let outcomes = runtime.block_on(admin.create_topics(&topics, &options))?;
        if let Some(Err((name, code))) = outcomes.first() {
            bail!("could not create {name}: {code}");
        }
        Ok(())
    }

    /// A producer with librdkafka's default linger of 5 ms.
    pub fn writer(&self) -> Result<Writer> {
        let producer = self
            .client()
            .set("compression.type", "lz4")
            .set("enable.idempotence", "true")
            // Live producers never fill the default 10,000, and such batches would flatter every reader.
            .set("batch.num.messages", "1000")
            .create()?;
        Ok(Writer { producer, topic: self.name.clone() })
    }
}

pub struct Writer {
    producer: ThreadedProducer<DefaultProducerContext>,
    topic: String,
}

impl Writer {
    /// Without a partition, the key picks one.
    pub fn send(&self, key: Option<&str>, value: &[u8], partition: Option<usize>) -> Result<()> {
        loop {
            let mut record: BaseRecord<'_, str, [u8]> = BaseRecord::to(&self.topic);
            record.key = key;
            record.payload = Some(value);
            record.partition = partition.map(|partition| partition as i32);
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => sleep(Duration::from_millis(2)),
                Err((error, _)) => return Err(error.into()),
            }
        }
    }

    /// Waits for the broker, and returns how many records the topic then holds.
    pub fn finish(&self) -> Result<i64> {
        self.producer.flush(PATIENCE)?;
        let mut records = 0;
        for partition in 0..PARTITIONS {
            let (low, high) = self.producer.client().fetch_watermarks(&self.topic, partition as i32, PATIENCE)?;
            records += high - low;
        }
        Ok(records)
    }
}

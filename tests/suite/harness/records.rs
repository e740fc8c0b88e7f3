//! Kafka records whose key, partition or timestamp matters.

use rdkafka::producer::{FutureProducer, FutureRecord};

use super::{Stack, Value, json};

/// Goes to the first partition unless it is told otherwise.
#[derive(Clone, Default)]
pub struct Record {
    value: Option<String>,
    key: Option<Vec<u8>>,
    partition: i32,
    millis: Option<i64>,
}

impl Record {
    pub fn of(value: &Value) -> Self {
        Self { value: Some(value.to_string()), ..Self::default() }
    }

    pub fn tombstone() -> Self {
        Self::default()
    }

    /// Keyed by the row's numeric `id`, and always in the same partition for that id, however many partitions
    /// the topic gains. The delete of an even id becomes a tombstone.
    pub fn of_row(row: &Value) -> Self {
        let id = row["id"].as_u64().unwrap();
        let is_tombstone = row["__deleted"] == "true" && id.is_multiple_of(2);
        let record = if is_tombstone { Self::tombstone() } else { Self::of(row) };
        record.key(json!({ "id": id })).partition((id / 2 % 4) as i32)
    }

    pub fn key(self, key: Value) -> Self {
        self.raw_key(key.to_string().as_bytes())
    }

    pub fn raw_key(self, key: &[u8]) -> Self {
        Self { key: Some(key.to_vec()), ..self }
    }

    pub fn partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    pub fn timestamp(self, seconds: i64) -> Self {
        Self { millis: Some(seconds * 1000), ..self }
    }

    fn addressed<'a>(&'a self, topic: &'a str) -> FutureRecord<'a, [u8], [u8]> {
        FutureRecord {
            topic,
            partition: Some(self.partition),
            payload: self.value.as_deref().map(str::as_bytes),
            key: self.key.as_deref(),
            timestamp: self.millis,
            headers: None,
        }
    }
}

impl Stack {
    /// Each partition gets its records in the order of the list.
    pub fn produce(&self, topic: &str, records: &[Record]) {
        self.produce_with(&self.broker.producer(&[]), topic, records);
    }

    pub fn produce_with(&self, producer: &FutureProducer, topic: &str, records: &[Record]) {
        let topic = self.topic(topic);
        Self::deliver(producer, records.iter().map(|record| record.addressed(&topic)));
    }

    pub fn produce_rows(&self, producer: &FutureProducer, topic: &str, rows: &[Value]) {
        self.produce_with(producer, topic, &Vec::from_iter(rows.iter().map(Record::of_row)));
    }
}

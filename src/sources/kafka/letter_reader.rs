//! Reads the dead-letter topic.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use chrono::{DateTime, FixedOffset};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use serde::Serialize;
use utoipa::ToSchema;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::dead_letters::{ERROR, LOG_TIME, NAMESPACE, OFFSET, PARTITION, TIMESTAMP, TOPIC, TRUNCATED};
use crate::calendar::{Calendar, Moment};
use crate::decode::Metadata;
use crate::stores::kafka::{Kafka, Partition, failure, offset_list, partitions_of};
use crate::stores::{StoreError, StoreResult};

const PATIENCE: Duration = Duration::from_secs(15);

/// Anybody may write to the topic, so any header may be missing.
pub struct StoredLetter<'a> {
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub rejected_at: Option<Moment>,
    pub error: Option<String>,
    pub truncated: bool,
    pub value: &'a [u8],
    /// With the key and the headers that the rejected record had.
    pub record: &'a BorrowedMessage<'a>,
}

/// A letter is resolved if either id is marked. They are stored, so they must never change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LetterIds {
    /// Of its record and its cause.
    pub own: u128,
    /// Of its record and its rejecter, since a mend also settles the causes that a later rebuild finds.
    pub mended: u128,
}

impl LetterIds {
    pub fn new(record_id: u128, error: &str) -> Self {
        let own = record_id ^ xxh3_128_with_seed(error.as_bytes(), 0);
        Self { own, mended: Self::mended(record_id, StoredLetter::rejecter_in(error)) }
    }

    pub fn mended(record_id: u128, rejecter: &str) -> u128 {
        record_id ^ xxh3_128_with_seed(rejecter.as_bytes(), 1)
    }
}

/// A letter without its value.
#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LetterSummary {
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub rejected_at: Option<DateTime<FixedOffset>>,
    pub error: Option<String>,
    pub truncated: bool,
}

impl StoredLetter<'_> {
    /// The same whenever this record is rejected. It covers the value, since a recreated topic reuses offsets.
    pub fn record_id(&self) -> u128 {
        let origin = serde_json::json!([self.topic, self.partition, self.offset]).to_string();
        xxh3_128_with_seed(self.value, xxh3_64(origin.as_bytes()))
    }

    /// Several rankings may each have a cause of their own.
    pub fn ids(&self) -> LetterIds {
        LetterIds::new(self.record_id(), self.error.as_deref().unwrap_or_default())
    }

    /// A declared ranking starts its errors with its name. The readers of typed events share the empty name.
    pub fn rejecter_in(error: &str) -> &str {
        error.split_once(": ").map(|(name, _)| name).filter(|name| name.starts_with("rankings.")).unwrap_or_default()
    }

    pub fn rejecter(&self) -> &str {
        Self::rejecter_in(self.error.as_deref().unwrap_or_default())
    }

    fn number(&self, header: &str) -> Option<i64> {
        std::str::from_utf8(self.record.header(header)?).ok()?.parse().ok()
    }

    /// The rejected record's Kafka timestamp, if the letter has it.
    pub fn timestamp(&self) -> Option<Moment> {
        Some(Moment::from_millis(self.number(TIMESTAMP)?).clamp(Moment(0), Moment::LAST_WRITTEN))
    }

    pub fn log_time(&self) -> Option<u64> {
        self.number(LOG_TIME)?.try_into().ok()
    }

    pub fn summary(&self, calendar: &Calendar) -> LetterSummary {
        let Self { partition, offset, truncated, .. } = *self;
        let topic = self.topic.clone();
        let error = self.error.clone();
        LetterSummary {
            topic,
            partition,
            offset,
            rejected_at: self.rejected_at.map(|time| calendar.local(time)),
            error,
            truncated,
        }
    }
}

/// The topic's partitions, each with its first offset and its end.
pub fn letter_bounds(kafka: &Kafka) -> StoreResult<Vec<(Partition, i64, i64)>> {
    let partitions = partitions_of(&kafka.topics(&[kafka.dead_letter_topic().into()])?);
    let bounds = kafka.bounds(&partitions)?;
    Ok(partitions.into_iter().zip(bounds).map(|(partition, (first, end))| (partition, first, end)).collect())
}

/// Visits this namespace's letters, and those that name none, up to where the topic ends now.
/// `positions` says by partition where to start, and is moved along.
pub fn read_letters<E: From<StoreError>>(
    kafka: &Kafka,
    positions: &mut HashMap<i32, i64>,
    mut visit: impl FnMut(StoredLetter<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let name = kafka.dead_letter_topic();
    let bounds = letter_bounds(kafka)?;
    let mut starts = Vec::new();
    let mut ends = HashMap::new();
    for &(ref partition, first, end) in &bounds {
        let start = positions.get(&partition.number).copied().filter(|at| (first..=end).contains(at)).unwrap_or(first);
        if start < end {
            starts.push((partition, if start == first { Offset::Beginning } else { Offset::Offset(start) }));
            ends.insert(partition.number, end);
        }
    }
    if ends.is_empty() {
        return Ok(());
    }
    let consumer = kafka.reader("dead-letters").map_err(StoreError::from)?;
    consumer.assign(&offset_list(starts)?).map_err(StoreError::from)?;
    let mut progressed = Instant::now();
    while !ends.is_empty() {
        let ended = match consumer.poll(Duration::from_millis(200)) {
            Some(Ok(record)) if ends.get(&record.partition()).is_some_and(|end| record.offset() < *end) => {
                let header = |name: &str| record.header(name).map(|value| String::from_utf8_lossy(value).into_owned());
                if header(NAMESPACE).is_none_or(|namespace| namespace == kafka.namespace()) {
                    visit(StoredLetter {
                        topic: header(TOPIC),
                        partition: header(PARTITION).and_then(|text| text.parse().ok()),
                        offset: header(OFFSET).and_then(|text| text.parse().ok()),
                        rejected_at: record.record_time(),
                        error: header(ERROR),
                        truncated: header(TRUNCATED).is_some(),
                        value: record.payload().unwrap_or_default(),
                        record: &record,
                    })?;
                }
                None
            }
            Some(Ok(record)) => Some(record.partition()),
            Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition),
            Some(Err(error)) => {
                return Err(failure(error.rdkafka_error_code(), format!("cannot read {name}: {error}")).into());
            }
            None if progressed.elapsed() > PATIENCE => {
                return Err(StoreError::Transient(format!("cannot read {name}: Kafka sends nothing")).into());
            }
            None => continue,
        };
        positions.extend(ended.and_then(|partition| ends.remove_entry(&partition)));
        progressed = Instant::now();
    }
    Ok(())
}

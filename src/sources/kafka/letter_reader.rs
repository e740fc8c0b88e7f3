//! Reads the dead-letter topic.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};

use super::dead_letters::{ERROR, NAMESPACE, OFFSET, PARTITION, TOPIC, TRUNCATED};
use crate::calendar::Moment;
use crate::decode::Metadata;
use crate::stores::StoreError;
use crate::stores::kafka::{Kafka, offset_list, partitions_of};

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
}

/// Visits this namespace's letters, and those that name none, up to where the topic ends now.
/// `positions` says by partition where to start, and is moved along.
pub fn read_letters<E: From<StoreError>>(
    kafka: &Kafka,
    positions: &mut HashMap<i32, i64>,
    mut visit: impl FnMut(StoredLetter<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let name = kafka.dead_letter_topic();
    let partitions = partitions_of(&kafka.topics(&[name.into()])?);
    let bounds =
        kafka.offsets(&partitions, Offset::Beginning)?.into_iter().zip(kafka.offsets(&partitions, Offset::End)?);
    let (mut starts, mut ends) = (Vec::new(), HashMap::new());
    for (partition, (first, end)) in partitions.iter().zip(bounds) {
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
    let failure = |cause: &dyn std::fmt::Display| StoreError::Transient(format!("cannot read {name}: {cause}")).into();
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
                    })?;
                }
                None
            }
            Some(Ok(record)) => Some(record.partition()),
            Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition),
            Some(Err(error)) => return Err(failure(&error)),
            None if progressed.elapsed() > PATIENCE => return Err(failure(&"Kafka sends nothing")),
            None => continue,
        };
        positions.extend(ended.and_then(|partition| ends.remove_entry(&partition)));
        progressed = Instant::now();
    }
    Ok(())
}

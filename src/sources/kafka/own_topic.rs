//! Reads one of tallyd's own topics, which have no checkpoints, up to where the topic ends now.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use crate::stores::kafka::{Bounds, Kafka, Partition, failure, offset_list, partitions_of};
use crate::stores::{StoreError, StoreResult};

const POLL_TIMEOUT: Duration = Duration::from_millis(200);
/// Reading fails if Kafka sends nothing for this long.
const MAX_SILENCE: Duration = Duration::from_secs(15);

/// A topic that does not exist has no partitions.
pub fn topic_bounds(kafka: &Kafka, name: &str) -> StoreResult<Vec<(Partition, Bounds)>> {
    let partitions = partitions_of(&kafka.topics(&[name.into()])?);
    let bounds = kafka.bounds(&partitions)?;
    Ok(partitions.into_iter().zip(bounds).collect())
}

/// `positions` says where to start in each partition. A position moves once its partition is read to the end.
pub fn read_to_end<E: From<StoreError>>(
    kafka: &Kafka,
    name: &str,
    bounds: &[(Partition, Bounds)],
    positions: &mut HashMap<i32, i64>,
    mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let mut starts = Vec::new();
    // The ends of the partitions that are still being read.
    let mut ends = HashMap::new();
    for &(ref partition, Bounds { first, end }) in bounds {
        let start = match positions.get(&partition.number) {
            Some(&position) if (first..=end).contains(&position) => position,
            _ => first,
        };
        if start < end {
            let offset = if start == first { Offset::Beginning } else { Offset::Offset(start) };
            starts.push((partition, offset));
            ends.insert(partition.number, end);
        }
    }
    if ends.is_empty() {
        return Ok(());
    }

    let consumer = kafka.reader("dead-letters").map_err(StoreError::from)?;
    consumer.assign(&offset_list(starts)?).map_err(StoreError::from)?;

    let mut last_progress = Instant::now();
    while !ends.is_empty() {
        let ended_partition = match consumer.poll(POLL_TIMEOUT) {
            Some(Ok(record)) if ends.get(&record.partition()).is_some_and(|end| record.offset() < *end) => {
                visit(&record)?;
                None
            }
            Some(Ok(record)) => Some(record.partition()),
            Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition),
            Some(Err(error)) => {
                return Err(failure(error.rdkafka_error_code(), format!("cannot read {name}: {error}")).into());
            }
            None if last_progress.elapsed() > MAX_SILENCE => {
                return Err(StoreError::Transient(format!("cannot read {name}: Kafka sends nothing")).into());
            }
            None => continue,
        };

        if let Some(partition) = ended_partition
            && let Some(end) = ends.remove(&partition)
        {
            positions.insert(partition, end);
        }
        last_progress = Instant::now();
    }
    Ok(())
}

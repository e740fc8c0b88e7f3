//! Reads partitions from their checkpoints into a projection's batch.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset};

use super::cursor::{Cursor, Verdict};
use super::dead_letters::Letter;
use super::intake::Intake;
use crate::app::App;
use crate::calendar::Calendar;
use crate::config::UsageError;
use crate::decode::{Metadata, Stream};
use crate::pipeline::{Counts, Projection};
use crate::stores::checkpoint::{Checkpoint, Checkpoints, Mark};
use crate::stores::kafka::{Context, Kafka, Partition, Topics, headers_size, offset_list};
use crate::stores::{StoreError, StoreResult};

/// The wait for a batch's first record, for more once none is ready, and for more at the most.
const IDLE: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_millis(5);
const MAX_AGE: Duration = Duration::from_millis(200);
const MAX_LETTERS: usize = 1000;
const MAX_LETTER_BYTES: usize = 8 << 20;

pub struct Feed {
    pub stream: Stream,
    kafka: Kafka,
    consumer: BaseConsumer<Context>,
    calendar: Calendar,
    names: Vec<String>,
    intakes: HashMap<String, Intake>,
    /// As they were at the last seek.
    pub topics: Topics,
    /// Every topic id that `consumer` has known.
    ids: HashMap<String, Option<String>>,
    pub cursors: Vec<Cursor>,
    pub counts: Counts,
    pub letters: Vec<Letter>,
    /// Until some partition has ended, the consumer's positions may be those of an earlier assignment.
    positions_are_new: bool,
}

impl Feed {
    pub fn new(app: &App, kafka: &Kafka, stream: Stream) -> Result<Self, UsageError> {
        let intake = |topic: &String| Ok((topic.clone(), Intake::new(app, stream, topic)?));
        let intakes: HashMap<String, Intake> =
            stream.topics(&app.config).iter().map(intake).collect::<Result<_, _>>()?;
        Ok(Self {
            stream,
            kafka: kafka.clone(),
            consumer: kafka.reader(stream.name())?,
            calendar: app.calendar.clone(),
            names: intakes.keys().cloned().collect(),
            intakes,
            topics: Topics::new(),
            ids: HashMap::new(),
            cursors: Vec::new(),
            counts: Counts::default(),
            letters: Vec::new(),
            positions_are_new: false,
        })
    }

    pub fn current_topics(&self) -> StoreResult<Topics> {
        self.kafka.topics(&self.names)
    }

    pub fn missing_topics(&self) -> Vec<String> {
        self.names.iter().filter(|name| !self.topics.contains_key(*name)).cloned().collect()
    }

    /// Stops fetching and forgets all that was not committed.
    pub fn reset(&mut self) -> StoreResult<()> {
        (self.cursors, self.counts, self.letters) = Default::default();
        self.fetch()?;
        while self.consumer.poll(Duration::ZERO).is_some() {}
        Ok(())
    }

    /// Adds cursors for those of `partitions` that exist. `stored` has to be read before this is
    /// called, so that a checkpoint past a partition's end can only mean that the log shrank.
    pub fn place(&mut self, partitions: &[Partition], stored: &Checkpoints) -> StoreResult<()> {
        self.topics = self.current_topics()?;
        self.renew_consumer()?;
        let exists =
            |partition: &&Partition| self.topics.get(&partition.topic).is_some_and(|t| partition.number < t.partitions);
        let partitions: Vec<Partition> = partitions.iter().filter(exists).cloned().collect();
        let firsts = self.kafka.offsets(&partitions, Offset::Beginning)?;
        let ends = self.kafka.offsets(&partitions, Offset::End)?;
        for (partition, bounds) in partitions.into_iter().zip(firsts.into_iter().zip(ends)) {
            let (text, id) = (stored.get(&partition.to_string()), self.topics[&partition.topic].id.clone());
            self.cursors.push(Cursor::new(
                partition,
                text.cloned().unwrap_or_default(),
                Checkpoint::decode(text)?,
                id,
                bounds,
            ));
        }
        Ok(())
    }

    /// librdkafka keeps a deleted topic's leader epochs, and so would never fetch from a new topic of
    /// that name, whose epochs are lower.
    fn renew_consumer(&mut self) -> StoreResult<()> {
        if self.topics.iter().any(|(name, topic)| self.ids.get(name).is_some_and(|id| *id != topic.id)) {
            let new = self.kafka.reader(self.stream.name()).map_err(|error| StoreError::Transient(error.0))?;
            let old = std::mem::replace(&mut self.consumer, new);
            // Closing may wait for a broker.
            std::thread::spawn(move || drop(old));
        }
        self.ids.extend(self.topics.iter().map(|(name, topic)| (name.clone(), topic.id.clone())));
        Ok(())
    }

    /// Starts fetching where the cursors are. A new assignment, unlike a seek, works in any state of a
    /// partition, and librdkafka discards what it fetched for the old one.
    pub fn fetch(&mut self) -> StoreResult<()> {
        self.positions_are_new = false;
        self.consumer.unassign()?;
        let starts =
            self.cursors.iter().filter_map(|cursor| Some((&cursor.partition, Offset::Offset(cursor.start()?))));
        Ok(self.consumer.assign(&offset_list(starts)?)?)
    }

    pub fn is_at_limits(&self) -> bool {
        self.cursors.iter().all(|cursor| cursor.start().is_none())
    }

    /// Folds records until the batch is full or old, or no more are coming.
    pub fn fill(&mut self, projection: &mut dyn Projection) -> StoreResult<()> {
        let (mut first_at, mut read, mut letter_bytes): (Option<Instant>, u64, usize) = (None, 0, 0);
        let mut now = self.calendar.now();
        // Records come in runs of one partition, so its lookup is kept.
        let mut run: Option<((usize, i32), usize, &Intake)> = None;
        let mut wait = IDLE;
        while !projection.is_full() && self.letters.len() < MAX_LETTERS && letter_bytes < MAX_LETTER_BYTES {
            let record = match self.consumer.poll(wait) {
                Some(Ok(record)) => record,
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    self.positions_are_new = true;
                    continue;
                }
                // librdkafka reconnects by itself; the look at the topics tells if that lasts.
                Some(Err(error)) if is_about_a_connection(&error) => break,
                Some(Err(error)) => return Err(StoreError::from(error)),
                None => {
                    match first_at.and_then(|at| LINGER.checked_sub(at.elapsed())).filter(|left| left.as_millis() > 0) {
                        Some(left) if wait.is_zero() => {
                            wait = left;
                            continue;
                        }
                        _ => break,
                    }
                }
            };
            if first_at.is_none() {
                (first_at, now) = (Some(Instant::now()), self.calendar.now());
            }
            wait = Duration::ZERO;
            let source = (record.topic_ptr() as usize, record.partition());
            if run.is_none_or(|(last, ..)| last != source) {
                let is_source =
                    |cursor: &Cursor| cursor.partition.number == source.1 && cursor.partition.topic == record.topic();
                run = self
                    .cursors
                    .iter()
                    .position(is_source)
                    .zip(self.intakes.get(record.topic()))
                    .map(|(at, intake)| (source, at, intake));
            }
            let Some((_, at, intake)) = run else { continue };
            let cursor = &mut self.cursors[at];
            let hash = xxhash_rust::xxh3::xxh3_64(record.payload().unwrap_or_default()) as u32;
            match cursor.see(Mark { offset: record.offset(), time: record.record_time(), hash }, now) {
                Verdict::Take => {
                    if let Err(error) = intake.take(&record, projection, &mut self.counts, now) {
                        self.counts.rejected += 1;
                        cursor.at.rejected += 1;
                        letter_bytes += record.payload_len() + record.key_len() + headers_size(&record);
                        self.letters.push(Letter { record: record.detach(), error });
                    }
                }
                Verdict::Pass => {}
                Verdict::AtLimit => {
                    // Fails only if the partition is given up already.
                    self.consumer.incremental_unassign(&offset_list([(&cursor.partition, Offset::Invalid)])?).ok();
                }
                Verdict::Refetch => {
                    drop(record);
                    return self.fetch();
                }
            }
            read += 1;
            if read % 1024 == 0 && first_at.is_some_and(|at| at.elapsed() > MAX_AGE) {
                break;
            }
        }
        Ok(())
    }

    /// Transaction markers and aborted records take offsets but never arrive. Without this, a
    /// partition that ends in one would lag for ever.
    pub fn pass_holes(&mut self) -> StoreResult<()> {
        if self.positions_are_new {
            let positions = self.consumer.position()?;
            for cursor in &mut self.cursors {
                let position = positions.find_partition(&cursor.partition.topic, cursor.partition.number);
                if let Some(Offset::Offset(offset)) = position.map(|position| position.offset()) {
                    cursor.advance_to(offset);
                }
            }
        }
        Ok(())
    }
}

fn is_about_a_connection(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(error.rdkafka_error_code(), Some(BrokerTransportFailure | AllBrokersDown | Resolve | OperationTimedOut))
}

//! Reads partitions from their checkpoints into the batches of one or more projections.

mod run;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use self::run::{Intake, Run, Source};
use super::sink::Sink;
use crate::app::{App, TopicSource};
use crate::calendar::Calendar;
use crate::config::UsageError;
use crate::decode::Rows;
use crate::pipeline::Pipeline;
use crate::sources::kafka::{Cursor, PastRejections, RecordAction, RejectionLog};
use crate::stores::checkpoint::{Checkpoint, Checkpoints};
use crate::stores::kafka::{Context, Kafka, Partition, Topics, offset_list};
use crate::stores::{StoreError, StoreResult};

/// How long to wait for a batch's first record.
pub const IDLE: Duration = Duration::from_millis(100);
/// When no record is ready, a batch waits for more until it is this old.
const LINGER: Duration = Duration::from_millis(5);
/// While records keep coming, a batch ends at this age.
pub const MAX_AGE: Duration = Duration::from_millis(200);
const RECORDS_PER_AGE_CHECK: u64 = 1024;

pub struct Feed {
    kafka: Kafka,
    group: String,
    consumer: BaseConsumer<Context>,
    calendar: Calendar,
    topic_names: Vec<String>,
    /// By topic.
    intakes: HashMap<String, Intake>,
    rejection_log: Arc<RejectionLog>,
    past_rejections: Arc<PastRejections>,
    rows: Rows,
    /// The topics as they were at the last `place`.
    pub topics: Topics,
    /// The id of every topic that `consumer` has known, by the topic's name.
    known_topic_ids: HashMap<String, Option<String>>,
    pub sinks: Vec<Sink>,
    /// Until some partition has ended, the consumer's positions may belong to an earlier assignment.
    has_current_positions: bool,
    /// The last `fill` ended because no record was ready.
    pub has_run_dry: bool,
}

impl Feed {
    /// A feed with no sinks yet. It can serve any pipeline in the group of `pipeline`.
    pub fn new(
        app: &App,
        kafka: &Kafka,
        pipeline: &Pipeline,
        rejection_log: &Arc<RejectionLog>,
    ) -> Result<Self, UsageError> {
        let consumer = kafka.reader(&pipeline.group)?;
        let mut intakes = HashMap::new();
        for topic in &pipeline.topics {
            intakes.insert(topic.clone(), Intake::new(app, pipeline, topic)?);
        }

        Ok(Self {
            kafka: kafka.clone(),
            group: pipeline.group.clone(),
            consumer,
            calendar: app.calendar.clone(),
            topic_names: pipeline.topics.clone(),
            intakes,
            rejection_log: rejection_log.clone(),
            past_rejections: Arc::default(),
            rows: Rows::default(),
            topics: Topics::new(),
            known_topic_ids: HashMap::new(),
            sinks: Vec::new(),
            has_current_positions: false,
            has_run_dry: false,
        })
    }

    pub fn current_topics(&self) -> StoreResult<Topics> {
        self.kafka.topics(&self.topic_names)
    }

    pub fn missing_topics(&self) -> Vec<String> {
        self.topic_names.iter().filter(|name| !self.topics.contains_key(*name)).cloned().collect()
    }

    /// The sources that the settings name, each with whether it has had a value. A topic is left out until the feed
    /// has read a record of it.
    pub fn named_sources(&self) -> Vec<(TopicSource, bool)> {
        let mut sources = Vec::new();
        for (topic, intake) in &self.intakes {
            for reader in 0..intake.readers.len() {
                for (named, has_had_value) in intake.decoder.named_sources(reader) {
                    let Some(has_had_value) = has_had_value else { continue };
                    sources.push((TopicSource { topic: topic.clone(), named }, has_had_value));
                }
            }
        }
        sources
    }

    /// Stops fetching, and hands the sinks back. They lose what they have not committed.
    pub fn reset(&mut self) -> Vec<Sink> {
        let sinks = std::mem::take(&mut self.sinks);
        // Without sinks, this assigns no partition. If it fails, the next `fetch` fails too.
        self.fetch().ok();
        while self.consumer.poll(Duration::ZERO).is_some() {}
        sinks.into_iter().map(Sink::emptied).collect()
    }

    /// Gives each sink a cursor for each of `partitions` that exists. `stored` has each sink's checkpoints. They must
    /// have been read before this call, so that a checkpoint past a partition's end can only mean that the log shrank.
    pub fn place(&mut self, partitions: &[Partition], stored: &[Checkpoints]) -> StoreResult<()> {
        debug_assert_eq!(stored.len(), self.sinks.len(), "each sink has its own checkpoints");
        self.topics = self.current_topics()?;
        self.renew_consumer()?;

        let partitions: Vec<Partition> =
            partitions.iter().filter(|partition| self.has_partition(partition)).cloned().collect();
        let bounds = self.kafka.bounds(&partitions)?;
        for (sink, checkpoints) in self.sinks.iter_mut().zip(stored) {
            for (partition, bounds) in partitions.iter().zip(&bounds) {
                let text = checkpoints.get(&partition.to_string());
                let checkpoint = Checkpoint::decode(text)?;
                let text = text.cloned().unwrap_or_default();
                let topic_id = self.topics[&partition.topic].id.clone();
                sink.cursors.push(Cursor::new(partition.clone(), text, checkpoint, topic_id, *bounds));
            }
        }
        debug_assert!(
            self.sinks.iter().all(|sink| sink.partitions().eq(self.sinks[0].partitions())),
            "all sinks have the same partitions, in the same order"
        );

        if self.cursors().any(|cursor| cursor.checkpoint.next < cursor.bounds.end) {
            self.past_rejections = self.rejection_log.refresh(&self.kafka);
        }
        Ok(())
    }

    fn has_partition(&self, partition: &Partition) -> bool {
        self.topics.get(&partition.topic).is_some_and(|topic| partition.number < topic.partitions)
    }

    fn cursors(&self) -> impl Iterator<Item = &Cursor> {
        self.sinks.iter().flat_map(|sink| &sink.cursors)
    }

    /// Replaces the consumer if a topic was recreated. librdkafka keeps a deleted topic's leader epochs, and so would
    /// never fetch from a new topic of the same name, whose epochs are lower.
    fn renew_consumer(&mut self) -> StoreResult<()> {
        let has_recreated_topic = self
            .topics
            .iter()
            .any(|(name, topic)| self.known_topic_ids.get(name).is_some_and(|known_id| *known_id != topic.id));
        if has_recreated_topic {
            let old_consumer = std::mem::replace(&mut self.consumer, self.kafka.reader(&self.group)?);
            // Closing may wait for a broker.
            std::thread::spawn(move || drop(old_consumer));
        }

        for (name, topic) in &self.topics {
            self.known_topic_ids.insert(name.clone(), topic.id.clone());
        }
        Ok(())
    }

    /// Starts fetching each partition at the cursor that is furthest behind. A new assignment, unlike a seek, works in
    /// any state of a partition, and librdkafka discards what it fetched for the old assignment.
    pub fn fetch(&mut self) -> StoreResult<()> {
        self.has_current_positions = false;
        self.consumer.unassign()?;

        let mut starts: HashMap<&Partition, i64> = HashMap::new();
        for cursor in self.cursors() {
            let Some(start) = cursor.start() else { continue };
            let earliest = starts.entry(&cursor.partition).or_insert(start);
            *earliest = start.min(*earliest);
        }

        let assignment = offset_list(starts.into_iter().map(|(partition, start)| (partition, Offset::Offset(start))))?;
        self.consumer.assign(&assignment)?;
        Ok(())
    }

    pub fn is_at_limits(&self) -> bool {
        self.cursors().all(|cursor| cursor.start().is_none())
    }

    /// Folds records until a batch is full or old, or no more are coming. Waits up to `idle` for the first record.
    /// Returns how many records came.
    pub fn fill(&mut self, idle: Duration) -> StoreResult<u64> {
        let mut first_record_at: Option<Instant> = None;
        let mut records_read: u64 = 0;
        let mut timeout = idle;
        let mut now = self.calendar.now();
        let mut run: Option<Run<'_>> = None;
        self.has_run_dry = false;

        while !self.sinks.iter().any(Sink::is_full) {
            let record = match self.consumer.poll(timeout) {
                Some(Ok(record)) => record,
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    self.has_current_positions = true;
                    continue;
                }
                // librdkafka reconnects by itself. If the failure lasts, the next `current_topics` reports it.
                Some(Err(error)) if is_about_a_connection(&error) => break,
                Some(Err(error)) => return Err(StoreError::from(error)),
                None => {
                    if timeout.is_zero()
                        && let Some(time_left) = first_record_at.and_then(time_left_to_linger)
                    {
                        timeout = time_left;
                        continue;
                    }
                    self.has_run_dry = true;
                    break;
                }
            };

            if first_record_at.is_none() {
                first_record_at = Some(Instant::now());
                now = self.calendar.now();
            }
            timeout = Duration::ZERO;
            records_read += 1;

            if run.as_ref().is_none_or(|run| run.source != Source::of(&record)) {
                run = Run::starting_with(&record, &self.intakes, &self.sinks);
            }
            let Some(run) = &run else { continue };
            match run.offer(&record, &mut self.sinks, &mut self.rows, &self.past_rejections, now) {
                RecordAction::Take | RecordAction::Pass => {}
                RecordAction::AtLimit => {
                    let partition = &self.sinks[0].cursors[run.cursor_index].partition;
                    // Fails only if the partition is unassigned already.
                    self.consumer.incremental_unassign(&offset_list([(partition, Offset::Invalid)])?).ok();
                }
                RecordAction::Refetch => {
                    drop(record);
                    self.fetch()?;
                    return Ok(records_read);
                }
            }

            if records_read.is_multiple_of(RECORDS_PER_AGE_CHECK)
                && first_record_at.is_some_and(|start| start.elapsed() > MAX_AGE)
            {
                break;
            }
        }
        Ok(records_read)
    }

    /// Moves the cursors past transaction markers and aborted records, which take offsets but never arrive. Without
    /// this, a partition that ends in such an offset would lag for ever.
    pub fn pass_holes(&mut self) -> StoreResult<()> {
        if !self.has_current_positions {
            return Ok(());
        }

        let positions = self.consumer.position()?;
        for cursor in self.sinks.iter_mut().flat_map(|sink| &mut sink.cursors) {
            let position = positions.find_partition(&cursor.partition.topic, cursor.partition.number);
            if let Some(Offset::Offset(offset)) = position.map(|position| position.offset()) {
                cursor.advance_to(offset);
            }
        }
        Ok(())
    }
}

/// `None` if less than a millisecond is left.
fn time_left_to_linger(first_record_at: Instant) -> Option<Duration> {
    let time_left = LINGER.saturating_sub(first_record_at.elapsed());
    if time_left.as_millis() == 0 { None } else { Some(time_left) }
}

fn is_about_a_connection(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(error.rdkafka_error_code(), Some(BrokerTransportFailure | AllBrokersDown | Resolve | OperationTimedOut))
}

//! Reads partitions from their checkpoints into the batches of one or more projections.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::resends::{Admission, Arrival};
use super::sink::Sink;
use crate::app::App;
use crate::app::TopicSource;
use crate::calendar::{Calendar, Moment};
use crate::config::UsageError;
use crate::decode::{Decoded, Decoder, Metadata, Rows, SchemaUnavailable};
use crate::pipeline::{Outcome, Pipeline, Place, Verdict, topic_order};
use crate::sources::kafka::{Cursor, Mended, PastRejections, RecordAction, RejectionLog, Resend};
use crate::stores::checkpoint::{Checkpoint, Checkpoints, Mark};
use crate::stores::kafka::{Context, Kafka, Partition, Topics, offset_list};
use crate::stores::{StoreError, StoreResult};

/// How long to wait for a batch's first record.
pub const IDLE: Duration = Duration::from_millis(100);
/// When no record is ready, a batch waits for more until it is this old.
const LINGER: Duration = Duration::from_millis(5);
/// While records keep coming, a batch ends at this age.
pub const MAX_AGE: Duration = Duration::from_millis(200);
const RECORDS_PER_AGE_CHECK: u64 = 1024;

/// Decodes a topic's records once for all sinks.
struct Intake {
    decoder: Decoder,
    readers: Vec<Arc<Pipeline>>,
}

impl Intake {
    fn new(app: &App, pipeline: &Pipeline, topic: &str) -> Result<Self, UsageError> {
        let mut readers = Vec::new();
        for other in app.pipelines.iter().filter(|other| other.reads(topic)) {
            // The readers of typed events in other groups also decide who answers for a record.
            if other.group == pipeline.group || other.rejecter() == pipeline.rejecter() {
                readers.push(other.clone());
            }
        }
        Ok(Self { decoder: app.topic_decoder(topic, &readers)?, readers })
    }
}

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

/// A record's partition, in a form that is cheap to compare.
#[derive(PartialEq)]
struct Source {
    /// The address of librdkafka's handle for the topic.
    topic_handle: usize,
    partition: i32,
}

impl Source {
    #[inline]
    fn of(record: &BorrowedMessage<'_>) -> Self {
        Self { topic_handle: record.topic_ptr() as usize, partition: record.partition() }
    }
}

/// A record, with what all sinks need to know of it.
struct Polled<'a> {
    record: &'a BorrowedMessage<'a>,
    value: &'a [u8],
    mark: Mark,
    sent_at: Moment,
    /// When the record counts as read, which decides what lies in the future.
    read_at: Moment,
    resend: Option<Resend>,
}

impl<'a> Polled<'a> {
    #[inline]
    fn new(record: &'a BorrowedMessage<'a>, past_rejections: &PastRejections, now: Moment) -> Self {
        let value = record.payload().unwrap_or_default();
        let mark = Mark {
            offset: record.offset(),
            time: record.record_time(),
            hash: xxhash_rust::xxh3::xxh3_64(value) as u32,
        };
        Self {
            record,
            value,
            mark,
            sent_at: mark.time.unwrap_or(now),
            read_at: past_rejections.first_reading(record).unwrap_or(now),
            resend: Resend::of(record),
        }
    }
}

/// Records come in runs of one partition. This holds what is looked up once for a whole run.
struct Run<'a> {
    source: Source,
    /// The index of the partition's cursor, which is the same in every sink.
    cursor_index: usize,
    topic_order: u16,
    decoder: &'a Decoder,
    /// For each sink, its index among the decoder's readers.
    readers: Vec<usize>,
}

impl<'a> Run<'a> {
    /// `None` if the sinks do not read the record's partition.
    fn starting_with(
        record: &BorrowedMessage<'_>,
        intakes: &'a HashMap<String, Intake>,
        sinks: &[Sink],
    ) -> Option<Self> {
        let cursor_index = sinks
            .first()?
            .partitions()
            .position(|partition| partition.number == record.partition() && partition.topic == record.topic())?;
        let intake = intakes.get(record.topic())?;

        let mut readers = Vec::new();
        for sink in sinks {
            readers.push(intake.readers.iter().position(|reader| Arc::ptr_eq(reader, &sink.pipeline))?);
        }

        Some(Self {
            source: Source::of(record),
            cursor_index,
            topic_order: topic_order(record.topic()),
            decoder: &intake.decoder,
            readers,
        })
    }

    /// Gives the record to each sink that has not had it. Returns `AtLimit` if all sinks are at their limits, and
    /// `Refetch` if any sink needs that.
    #[inline]
    fn offer(
        &self,
        record: &BorrowedMessage<'_>,
        sinks: &mut [Sink],
        rows: &mut Rows,
        past_rejections: &PastRejections,
        now: Moment,
    ) -> RecordAction {
        debug_assert_eq!(sinks.len(), self.readers.len(), "the sinks do not change during a run");
        let polled = Polled::new(record, past_rejections, now);
        // The record is decoded for the first sink that awaits it. An error says why its schema is unavailable.
        let mut decoding: Option<Result<Decoded, SchemaUnavailable>> = None;
        let mut overall_action = RecordAction::AtLimit;

        for (sink, reader) in sinks.iter_mut().zip(&self.readers) {
            let mut admission = Admission::default();
            if sink.cursors[self.cursor_index].awaits(polled.mark.offset) {
                let decoded = decoding.get_or_insert_with(|| self.decode(&polled, rows));
                admission = self.admit(sink, &polled, decoded, past_rejections);
            }

            let action = sink.cursors[self.cursor_index].decide(polled.mark, now);
            overall_action = overall_action.max(action);
            if action != RecordAction::Take {
                continue;
            }

            debug_assert!(matches!(decoding, Some(Ok(_))), "a cursor takes only a record that was decoded");
            if let Some(Ok(decoded)) = &decoding {
                self.take(sink, *reader, &polled, decoded, rows, &admission);
            }
        }
        overall_action
    }

    #[inline]
    fn decode(&self, polled: &Polled<'_>, rows: &mut Rows) -> Result<Decoded, SchemaUnavailable> {
        let record = polled.record;
        rows.clear();
        if let Some(Resend::Mend(mend)) = &polled.resend {
            rows.sent_at = mend.timestamp;
            return self.decoder.decode(record.payload(), &Mended { record, timestamp: mend.timestamp }, rows);
        }
        rows.sent_at = polled.mark.time;
        self.decoder.decode(record.payload(), record, rows)
    }

    /// Asks the sink's shelves whether the record is a repeat. If the record's schema or the shelves are unavailable,
    /// the sink stops before the record.
    #[inline]
    fn admit(
        &self,
        sink: &mut Sink,
        polled: &Polled<'_>,
        decoding: &Result<Decoded, SchemaUnavailable>,
        past_rejections: &PastRejections,
    ) -> Admission {
        let arrival = Arrival {
            partition: &sink.cursors[self.cursor_index].partition,
            offset: polled.mark.offset,
            sent_at: polled.sent_at,
            value: polled.value,
            resend: polled.resend.as_ref(),
            has_letter: past_rejections.has_letter(polled.record, sink.pipeline.rejecter()),
        };
        let admitted = sink.resends.admit(&arrival);

        let cause = match (decoding, admitted) {
            (Ok(_), Ok(admission)) => return admission,
            (Err(error), _) => error.to_string(),
            (Ok(_), Err(error)) => error.to_string(),
        };
        sink.stop_before(self.cursor_index, polled.mark.offset, cause);
        Admission::default()
    }

    /// Folds the record into the sink's batch, or makes a dead letter of it.
    #[inline]
    fn take(
        &self,
        sink: &mut Sink,
        reader: usize,
        polled: &Polled<'_>,
        decoded: &Decoded,
        rows: &Rows,
        admission: &Admission,
    ) {
        let place = self.place(&sink.cursors[self.cursor_index], polled);
        let verdict = if admission.is_passed_over {
            Verdict::Taken(Outcome::Ignored)
        } else {
            let share = self.decoder.share(reader, decoded, rows, polled.read_at);
            Verdict::of(share, |event| sink.fold(self.cursor_index, event, place))
        };
        sink.resends.note(admission, &verdict, &sink.cursors[self.cursor_index].partition, polled.sent_at);
        sink.counts.add(&verdict);

        // With `Nothing`, another reader may have rejected the record for all readers.
        if matches!(verdict, Verdict::Rejected(_) | Verdict::Nothing) {
            for event in self.decoder.salvageable(reader, decoded, rows, polled.read_at) {
                sink.projection.salvage(event);
            }
        }
        if let Verdict::Rejected(why) = verdict {
            let explanation = self.decoder.explain(why, polled.value, polled.record);
            sink.reject(self.cursor_index, polled.record, explanation);
        }
    }

    /// The record's place in the log. A mend takes its original's place, so that it does not undo the later records
    /// of its id.
    #[inline]
    fn place(&self, cursor: &Cursor, polled: &Polled<'_>) -> Place {
        let mut greatest_time = cursor.checkpoint.greatest_time;
        let mut offset = polled.mark.offset;
        if let Some(Resend::Mend(mend)) = &polled.resend {
            greatest_time = greatest_time.min(mend.origin.log_time);
            offset = mend.origin.offset.max(0);
        }
        Place::Kafka {
            greatest_time,
            topic: self.topic_order,
            partition: self.source.partition as u32,
            offset: offset as u64,
        }
    }
}

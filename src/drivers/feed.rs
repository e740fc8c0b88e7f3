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
use crate::calendar::{Calendar, Moment};
use crate::config::UsageError;
use crate::decode::{Decoded, Decoder, Metadata, Rows};
use crate::pipeline::{Outcome, Pipeline, Place, Verdict, topic_order};
use crate::sources::kafka::{Cursor, Mended, PastRejections, RecordAction, RejectionLog, Resend};
use crate::status::sources::TopicSource;
use crate::stores::checkpoint::{Checkpoint, Checkpoints, Mark};
use crate::stores::kafka::{Context, Kafka, Partition, Topics, offset_list};
use crate::stores::{StoreError, StoreResult};

/// The wait for a batch's first record, for more once none is ready, and for more at the most.
pub const IDLE: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_millis(5);
pub const MAX_AGE: Duration = Duration::from_millis(200);

/// Decodes a topic's records once for all sinks.
struct Intake {
    decoder: Decoder,
    readers: Vec<Arc<Pipeline>>,
}

/// Records come in runs of one partition, so what that takes to look up is kept.
struct Run<'a> {
    source: (usize, i32),
    cursor: usize,
    topic_order: u16,
    decoder: &'a Decoder,
    /// For each sink, its place among the decoder's readers.
    readers: Vec<usize>,
}

pub struct Feed {
    kafka: Kafka,
    group: String,
    consumer: BaseConsumer<Context>,
    calendar: Calendar,
    names: Vec<String>,
    intakes: HashMap<String, Intake>,
    rejection_log: Arc<RejectionLog>,
    past_rejections: Arc<PastRejections>,
    rows: Rows,
    /// As they were at the last `place`.
    pub topics: Topics,
    /// Every topic id that `consumer` has known.
    ids: HashMap<String, Option<String>>,
    pub sinks: Vec<Sink>,
    /// Until some partition has ended, the consumer's positions may be those of an earlier assignment.
    positions_are_new: bool,
    /// The last `fill` ended because no record was ready.
    pub has_run_dry: bool,
}

impl Feed {
    /// For any of the pipelines in this one's group. It has no sinks yet.
    pub fn new(
        app: &App,
        kafka: &Kafka,
        member: &Pipeline,
        rejection_log: &Arc<RejectionLog>,
    ) -> Result<Self, UsageError> {
        let intake = |topic: &String| {
            // The readers of typed events in other groups decide too who answers for a record.
            let shares = |other: &Pipeline| other.group == member.group || other.rejecter() == member.rejecter();
            let readers =
                Vec::from_iter(app.pipelines.iter().filter(|other| other.reads(topic) && shares(other)).cloned());
            Ok((topic.clone(), Intake { decoder: app.topic_decoder(topic, &readers)?, readers }))
        };
        Ok(Self {
            kafka: kafka.clone(),
            group: member.group.clone(),
            consumer: kafka.reader(&member.group)?,
            calendar: app.calendar.clone(),
            names: member.topics.clone(),
            intakes: member.topics.iter().map(intake).collect::<Result<_, UsageError>>()?,
            rejection_log: rejection_log.clone(),
            past_rejections: Arc::default(),
            rows: Rows::default(),
            topics: Topics::new(),
            ids: HashMap::new(),
            sinks: Vec::new(),
            positions_are_new: false,
            has_run_dry: false,
        })
    }

    pub fn current_topics(&self) -> StoreResult<Topics> {
        self.kafka.topics(&self.names)
    }

    pub fn missing_topics(&self) -> Vec<String> {
        self.names.iter().filter(|name| !self.topics.contains_key(*name)).cloned().collect()
    }

    /// For the topics of which it has read a record, with whether each has had a value.
    pub fn named_sources(&self) -> Vec<(TopicSource, bool)> {
        let mut sources = Vec::new();
        for (topic, Intake { decoder, readers }) in &self.intakes {
            let named = (0..readers.len()).flat_map(|reader| decoder.named_sources(reader));
            sources
                .extend(named.filter_map(|(named, seen)| Some((TopicSource { topic: topic.clone(), named }, seen?))));
        }
        sources
    }

    /// Stops fetching, and gives the sinks up, without what they have not committed.
    pub fn reset(&mut self) -> Vec<Sink> {
        let sinks = std::mem::take(&mut self.sinks);
        // If this fails, the next `fetch` does too.
        self.fetch().ok();
        while self.consumer.poll(Duration::ZERO).is_some() {}
        sinks.into_iter().map(Sink::emptied).collect()
    }

    /// Adds cursors for those of `partitions` that exist. Each sink's `stored` has to be read before this is
    /// called, so that a checkpoint past a partition's end can only mean that the log shrank.
    pub fn place(&mut self, partitions: &[Partition], stored: &[Checkpoints]) -> StoreResult<()> {
        self.topics = self.current_topics()?;
        self.renew_consumer()?;
        let exists =
            |partition: &&Partition| self.topics.get(&partition.topic).is_some_and(|t| partition.number < t.partitions);
        let partitions: Vec<Partition> = partitions.iter().filter(exists).cloned().collect();
        let bounds = self.kafka.bounds(&partitions)?;
        for (sink, stored) in self.sinks.iter_mut().zip(stored) {
            for (partition, bounds) in partitions.iter().zip(&bounds) {
                let text = stored.get(&partition.to_string());
                let id = self.topics[&partition.topic].id.clone();
                let at = Checkpoint::decode(text)?;
                let text = text.cloned().unwrap_or_default();
                sink.cursors.push(Cursor::new(partition.clone(), text, at, id, *bounds));
            }
        }
        if self.cursors().any(|cursor| cursor.at.next < cursor.bounds.1) {
            self.past_rejections = self.rejection_log.refresh(&self.kafka);
        }
        Ok(())
    }

    fn cursors(&self) -> impl Iterator<Item = &Cursor> {
        self.sinks.iter().flat_map(|sink| &sink.cursors)
    }

    /// librdkafka keeps a deleted topic's leader epochs, and so would never fetch from a new topic of
    /// that name, whose epochs are lower.
    fn renew_consumer(&mut self) -> StoreResult<()> {
        if self.topics.iter().any(|(name, topic)| self.ids.get(name).is_some_and(|id| *id != topic.id)) {
            let old = std::mem::replace(&mut self.consumer, self.kafka.reader(&self.group)?);
            // Closing may wait for a broker.
            std::thread::spawn(move || drop(old));
        }
        self.ids.extend(self.topics.iter().map(|(name, topic)| (name.clone(), topic.id.clone())));
        Ok(())
    }

    /// Starts fetching where the hindmost cursors are. A new assignment, unlike a seek, works in any state of a
    /// partition, and librdkafka discards what it fetched for the old one.
    pub fn fetch(&mut self) -> StoreResult<()> {
        self.positions_are_new = false;
        self.consumer.unassign()?;
        let mut starts: HashMap<&Partition, i64> = HashMap::new();
        for (cursor, start) in self.cursors().filter_map(|cursor| Some((cursor, cursor.start()?))) {
            starts.entry(&cursor.partition).and_modify(|least| *least = start.min(*least)).or_insert(start);
        }
        Ok(self
            .consumer
            .assign(&offset_list(starts.into_iter().map(|(partition, start)| (partition, Offset::Offset(start))))?)?)
    }

    pub fn is_at_limits(&self) -> bool {
        self.cursors().all(|cursor| cursor.start().is_none())
    }

    /// Folds records until a batch is full or old, or no more are coming. It waits `idle` for the first, and
    /// returns how many came.
    pub fn fill(&mut self, idle: Duration) -> StoreResult<u64> {
        let mut first_at: Option<Instant> = None;
        let mut read: u64 = 0;
        let mut wait: Duration = idle;
        let mut now: Moment = self.calendar.now();
        let mut run: Option<Run<'_>> = None;
        self.has_run_dry = false;
        while !self.sinks.iter().any(Sink::is_full) {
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
                        _ => {
                            self.has_run_dry = true;
                            break;
                        }
                    }
                }
            };
            if first_at.is_none() {
                first_at = Some(Instant::now());
                now = self.calendar.now();
            }
            wait = Duration::ZERO;
            read = read + 1;
            if run.as_ref().is_none_or(|run| run.source != (record.topic_ptr() as usize, record.partition())) {
                run = Run::of(&record, &self.intakes, &self.sinks);
            }
            let Some(run) = &run else { continue };
            match run.offer(&record, &mut self.sinks, &mut self.rows, &self.past_rejections, now) {
                RecordAction::Take | RecordAction::Pass => {}
                RecordAction::AtLimit => {
                    let partition = &self.sinks[0].cursors[run.cursor].partition;
                    // Fails only if the partition is given up already.
                    self.consumer.incremental_unassign(&offset_list([(partition, Offset::Invalid)])?).ok();
                }
                RecordAction::Refetch => {
                    drop(record);
                    return self.fetch().map(|()| read);
                }
            }
            if read % 1024 == 0 && first_at.is_some_and(|at| at.elapsed() > MAX_AGE) {
                break;
            }
        }
        Ok(read)
    }

    /// Transaction markers and aborted records take offsets but never arrive. Without this, a
    /// partition that ends in one would lag for ever.
    pub fn pass_holes(&mut self) -> StoreResult<()> {
        if self.positions_are_new {
            let positions = self.consumer.position()?;
            for cursor in self.sinks.iter_mut().flat_map(|sink| &mut sink.cursors) {
                let position = positions.find_partition(&cursor.partition.topic, cursor.partition.number);
                if let Some(Offset::Offset(offset)) = position.map(|position| position.offset()) {
                    cursor.advance_to(offset);
                }
            }
        }
        Ok(())
    }
}

impl<'a> Run<'a> {
    fn of(record: &BorrowedMessage<'_>, intakes: &'a HashMap<String, Intake>, sinks: &[Sink]) -> Option<Self> {
        let is_source =
            |cursor: &Cursor| cursor.partition.number == record.partition() && cursor.partition.topic == record.topic();
        let cursor = sinks.first()?.cursors.iter().position(is_source)?;
        let intake = intakes.get(record.topic())?;
        let reader = |sink: &Sink| intake.readers.iter().position(|reader| Arc::ptr_eq(reader, &sink.pipeline));
        let source = (record.topic_ptr() as usize, record.partition());
        Some(Self {
            source,
            cursor,
            topic_order: topic_order(record.topic()),
            decoder: &intake.decoder,
            readers: sinks.iter().map(reader).collect::<Option<_>>()?,
        })
    }

    /// Gives the record to each sink that has not had it. Returns `AtLimit` if all are, and `Refetch` if any must.
    #[inline]
    fn offer(
        &self,
        record: &BorrowedMessage<'_>,
        sinks: &mut [Sink],
        rows: &mut Rows,
        past_rejections: &PastRejections,
        now: Moment,
    ) -> RecordAction {
        let value = record.payload().unwrap_or_default();
        let mark = Mark {
            offset: record.offset(),
            time: record.record_time(),
            hash: xxhash_rust::xxh3::xxh3_64(value) as u32,
        };
        let sent_at = mark.time.unwrap_or(now);
        let read_at = past_rejections.first_reading(record).unwrap_or(now);
        let resend = Resend::of(record);
        let mut decoded: Option<Result<Decoded, String>> = None;
        let mut overall = RecordAction::AtLimit;
        for (sink, reader) in sinks.iter_mut().zip(&self.readers) {
            let mut admission = Admission::default();
            if sink.cursors[self.cursor].awaits(mark.offset) {
                let arrival = Arrival {
                    partition: &sink.cursors[self.cursor].partition,
                    offset: mark.offset,
                    sent_at,
                    value,
                    resend: resend.as_ref(),
                    has_letter: past_rejections.has_letter(record, sink.pipeline.rejecter()),
                };
                match (
                    decoded.get_or_insert_with(|| self.decode(record, resend.as_ref(), mark, rows)),
                    sink.resends.admit(&arrival),
                ) {
                    (Ok(_), Ok(admitted)) => admission = admitted,
                    (Err(cause), _) => sink.stop_before(self.cursor, mark.offset, cause.clone()),
                    (_, Err(error)) => sink.stop_before(self.cursor, mark.offset, error.to_string()),
                }
            }
            let action = sink.cursors[self.cursor].see(mark, now);
            overall = overall.max(action);
            let (RecordAction::Take, Some(Ok(decoded))) = (action, &decoded) else { continue };

            let place = self.place(&sink.cursors[self.cursor], mark.offset, resend.as_ref());
            let verdict = match admission.is_passed_over {
                true => Verdict::Taken(Outcome::Ignored),
                false => Verdict::of(self.decoder.share(*reader, decoded, rows, read_at), |event| {
                    sink.fold(self.cursor, event, place)
                }),
            };
            sink.resends.note(&admission, &verdict, &sink.cursors[self.cursor].partition, sent_at);
            sink.counts.add(&verdict);
            // With `Nothing`, another reader may have rejected the record for all.
            if matches!(verdict, Verdict::Rejected(_) | Verdict::Nothing) {
                let salvageable = self.decoder.salvageable(*reader, decoded, rows, read_at);
                salvageable.into_iter().for_each(|event| sink.projection.salvage(event));
            }
            if let Verdict::Rejected(why) = verdict {
                sink.reject(self.cursor, record, self.decoder.explain(why, value, record));
            }
        }
        overall
    }

    #[inline]
    fn decode(
        &self,
        record: &BorrowedMessage<'_>,
        resend: Option<&Resend>,
        mark: Mark,
        rows: &mut Rows,
    ) -> Result<Decoded, String> {
        rows.clear();
        if let Some(Resend::Mend(mend)) = resend {
            rows.sent_at = mend.timestamp;
            return self.decoder.decode(record.payload(), &Mended { record, timestamp: mend.timestamp }, rows);
        }
        rows.sent_at = mark.time;
        self.decoder.decode(record.payload(), record, rows)
    }

    /// A mend takes its original's place, so that it does not undo the later records of its id.
    #[inline]
    fn place(&self, cursor: &Cursor, offset: i64, resend: Option<&Resend>) -> Place {
        let (greatest_time, offset) = match resend {
            Some(Resend::Mend(mend)) => (mend.origin.log_time.min(cursor.at.greatest_time), mend.origin.offset.max(0)),
            _ => (cursor.at.greatest_time, offset),
        };
        Place::Kafka { greatest_time, topic: self.topic_order, partition: self.source.1 as u32, offset: offset as u64 }
    }
}

fn is_about_a_connection(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(error.rdkafka_error_code(), Some(BrokerTransportFailure | AllBrokersDown | Resolve | OperationTimedOut))
}

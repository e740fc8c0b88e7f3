//! Decodes each polled record once, and offers it to every sink of the feed.

use std::collections::HashMap;
use std::sync::Arc;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::app::App;
use crate::calendar::Moment;
use crate::config::UsageError;
use crate::decode::{Decoded, Decoder, Metadata, Rows, SchemaUnavailable};
use crate::drivers::resends::{Admission, Arrival};
use crate::drivers::sink::Sink;
use crate::pipeline::{Outcome, Pipeline, Place, Verdict, topic_order};
use crate::sources::kafka::{Cursor, Mended, PastRejections, RecordAction, Resend};
use crate::stores::checkpoint::Mark;

/// Decodes a topic's records once for all sinks.
pub struct Intake {
    pub decoder: Decoder,
    pub readers: Vec<Arc<Pipeline>>,
}

impl Intake {
    pub fn new(app: &App, pipeline: &Pipeline, topic: &str) -> Result<Self, UsageError> {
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

/// A record's partition, in a form that is cheap to compare.
#[derive(PartialEq)]
pub struct Source {
    /// The address of librdkafka's handle for the topic.
    topic_handle: usize,
    pub partition: i32,
}

impl Source {
    #[inline]
    pub fn of(record: &BorrowedMessage<'_>) -> Self {
        Self { topic_handle: record.topic_ptr() as usize, partition: record.partition() }
    }
}

/// A record, with what all sinks need to know of it.
pub struct Polled<'a> {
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
    pub fn new(record: &'a BorrowedMessage<'a>, past_rejections: &PastRejections, now: Moment) -> Self {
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
pub struct Run<'a> {
    pub source: Source,
    /// The index of the partition's cursor, which is the same in every sink.
    pub cursor_index: usize,
    topic_order: u16,
    pub decoder: &'a Decoder,
    /// For each sink, its index among the decoder's readers.
    readers: Vec<usize>,
}

impl<'a> Run<'a> {
    /// `None` if the sinks do not read the record's partition.
    pub fn starting_with(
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
    pub fn offer(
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

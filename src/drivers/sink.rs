//! A projection, its cursor in each partition, and what it has read since its last commit.

use std::sync::Arc;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::file_watch::FileWatch;
use super::resends::Resends;
use crate::calendar::TimeSpan;
use crate::decode::Fields;
use crate::pipeline::{Counts, Outcome, Pipeline, Place, Projection};
use crate::sources::kafka::{Cursor, Letter, Obstacle};
use crate::stores::kafka::{Partition, headers};

const MAX_LETTERS: usize = 1000;
const MAX_LETTER_BYTES: usize = 8 << 20;

pub struct Sink {
    pub pipeline: Arc<Pipeline>,
    pub projection: Box<dyn Projection>,
    /// All sinks of a feed have the same partitions, in the same order.
    pub cursors: Vec<Cursor>,
    pub counts: Counts,
    /// The records before which partitions have stopped, since a schema or the shelves are unavailable.
    pub unavailable: Vec<Obstacle>,
    pub resends: Resends,
    /// `None` if the projection's events have ids.
    pub files: Option<FileWatch>,
    /// The batch's dead letters, which have to be delivered before its commit.
    letters: Vec<Letter>,
    letter_bytes: usize,
}

impl Sink {
    pub fn new(pipeline: &Arc<Pipeline>, projection: Box<dyn Projection>, resends: Resends) -> Self {
        Self {
            pipeline: pipeline.clone(),
            projection,
            cursors: Vec::new(),
            counts: Counts::default(),
            unavailable: Vec::new(),
            resends,
            files: pipeline.lacks_ids().then(FileWatch::default),
            letters: Vec::new(),
            letter_bytes: 0,
        }
    }

    /// The same sink without its cursors, and without what it has not committed.
    pub fn emptied(mut self) -> Self {
        self.resends.clear();
        Self::new(&self.pipeline, self.projection, self.resends)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.cursors.iter().map(|cursor| &cursor.partition)
    }

    pub fn is_full(&self) -> bool {
        self.projection.is_full()
            || self.letters.len() >= MAX_LETTERS
            || self.letter_bytes >= MAX_LETTER_BYTES
            || self.resends.is_full()
    }

    pub fn take_letters(&mut self) -> Vec<Letter> {
        self.letter_bytes = 0;
        std::mem::take(&mut self.letters)
    }

    #[inline]
    pub fn fold(&mut self, cursor_index: usize, event: Fields<'_>, place: Place) -> Result<Outcome, String> {
        let outcome = self.projection.fold(event, place)?;
        if let Some(files) = &mut self.files
            && let Outcome::Applied(Some(when)) = outcome
        {
            TimeSpan::include(&mut self.cursors[cursor_index].checkpoint.span, when.time);
            files.note(when.time);
        }
        Ok(outcome)
    }

    /// Stops a partition before a record that can for now be neither counted nor rejected.
    #[cold]
    pub fn stop_before(&mut self, cursor_index: usize, offset: i64, cause: String) {
        let cursor = &mut self.cursors[cursor_index];
        debug_assert!(cursor.awaits(offset), "a partition stops only before an unread record");
        cursor.limit = offset;
        self.unavailable.push(Obstacle { partition: cursor.partition.clone(), offset, cause });
    }

    /// Adds a dead letter to the batch.
    #[cold]
    pub fn reject(&mut self, cursor_index: usize, record: &BorrowedMessage<'_>, why: String) {
        let checkpoint = &mut self.cursors[cursor_index].checkpoint;
        debug_assert_eq!(checkpoint.next, record.offset() + 1, "the cursor has just taken the rejected record");
        checkpoint.rejected += 1;

        let header_bytes: usize =
            headers(record).iter().map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len)).sum();
        self.letter_bytes += record.payload_len() + record.key_len() + header_bytes;

        let error = self.pipeline.rejection(why);
        self.letters.push(Letter { record: record.detach(), error, log_time: checkpoint.greatest_time });
    }
}

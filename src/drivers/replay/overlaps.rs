//! Finds a replay's new records without ids that lie within the time that another source has covered.

use std::collections::BTreeSet;

use crate::calendar::{Moment, TimeSpan};
use crate::pipeline::covered::Covered;
use crate::pipeline::fed_files::Stamp;
use crate::stores::StoreResult;
use crate::stores::checkpoint::{Checkpoint, Checkpoints};
use crate::stores::kafka::Partition;

/// What one store's other sources have covered, and which records have fallen within that time.
#[derive(Default)]
pub struct OverlapTest {
    /// The store's stamp when `other_files` was last known to be current.
    pub stamp: Option<Stamp>,
    pub other_files: Covered,
    pub kafka: Option<TimeSpan>,
    pub collisions: Collisions,
}

/// The records that lie within the time of another source.
#[derive(Default)]
pub struct Collisions {
    pub records: u64,
    /// Where the first colliding record is.
    pub first: Option<Location>,
    /// Some record lies within the time that Kafka has covered.
    pub has_kafka: bool,
    /// The other files' names on the shelf.
    pub files: BTreeSet<String>,
    /// The time of the latest record whose files were looked up.
    last_time: Option<Moment>,
}

#[derive(Clone, Default)]
pub struct Location {
    /// The input's name.
    pub input: String,
    pub line: u64,
}

/// The time that the store's records from Kafka have covered.
pub fn span_of_kafka(checkpoints: &Checkpoints) -> StoreResult<Option<TimeSpan>> {
    let mut spans = Vec::new();
    for (_, text) in checkpoints.iter().filter(|(field, _)| Partition::parse(field).is_some()) {
        if let Some(span) = Checkpoint::decode(Some(text))?.span {
            spans.push(span);
        }
    }
    Ok(TimeSpan::around(spans))
}

impl OverlapTest {
    /// Makes the target read the list of files again before its next test.
    pub fn expire_other_files(&mut self) {
        self.stamp = None;
    }

    /// `locate` is called only for the first colliding record.
    #[inline]
    pub fn test(&mut self, time: Moment, locate: impl FnOnce() -> Location) {
        let is_within_kafka = self.kafka.is_some_and(|span| span.contains(TimeSpan::at(time)));
        if !is_within_kafka && !self.other_files.holds(time) {
            return;
        }

        let collisions = &mut self.collisions;
        collisions.records += 1;
        collisions.first.get_or_insert_with(locate);
        collisions.has_kafka |= is_within_kafka;

        if collisions.last_time == Some(time) {
            return;
        }
        collisions.last_time = Some(time);
        for key in self.other_files.names_at(time) {
            if !collisions.files.contains(key) {
                collisions.files.insert(key.clone());
            }
        }
    }

    /// The span around all sources that a record has collided with; `None` if no record has collided.
    pub fn collided_span(&self) -> Option<TimeSpan> {
        let mut spans = Vec::new();
        for (key, span) in self.other_files.spans() {
            if self.collisions.files.contains(key) {
                spans.push(*span);
            }
        }
        if self.collisions.has_kafka
            && let Some(span) = self.kafka
        {
            spans.push(span);
        }
        TimeSpan::around(spans)
    }
}

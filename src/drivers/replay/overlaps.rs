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

#[derive(Default)]
pub struct Collisions {
    pub records: u64,
    /// The input's name, and the first such record's line.
    pub first: Option<(String, u64)>,
    pub has_kafka: bool,
    /// The other files' names on the shelf.
    pub files: BTreeSet<String>,
    /// The time of the latest record whose files were looked up.
    last_time: Option<Moment>,
}

/// The time that the store's records from Kafka have covered.
pub fn span_of_kafka(checkpoints: &Checkpoints) -> StoreResult<Option<TimeSpan>> {
    let mut spans = Vec::new();
    for (_, text) in checkpoints.iter().filter(|(field, _)| Partition::parse(field).is_some()) {
        spans.extend(Checkpoint::decode(Some(text))?.span);
    }
    Ok(TimeSpan::around(spans))
}

impl OverlapTest {
    /// `place` gives the record's input and line.
    #[inline]
    pub fn test(&mut self, time: Moment, place: impl FnOnce() -> (String, u64)) {
        let is_within_kafka = self.kafka.is_some_and(|span| span.contains(TimeSpan::at(time)));
        if !is_within_kafka && !self.other_files.holds(time) {
            return;
        }
        let collisions = &mut self.collisions;
        collisions.records += 1;
        collisions.first.get_or_insert_with(place);
        collisions.has_kafka |= is_within_kafka;
        if collisions.last_time.replace(time) != Some(time) {
            for key in self.other_files.names_at(time) {
                if !collisions.files.contains(key) {
                    collisions.files.insert(key.clone());
                }
            }
        }
    }

    /// Around all the sources that a record has collided with; `None` if no record has.
    pub fn collided_span(&self) -> Option<TimeSpan> {
        let files = self.other_files.spans().iter().filter(|(key, _)| self.collisions.files.contains(key));
        let kafka = self.kafka.filter(|_| self.collisions.has_kafka);
        TimeSpan::around(files.map(|(_, span)| *span).chain(kafka))
    }
}

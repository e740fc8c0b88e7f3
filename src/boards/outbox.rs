//! Where the lines go that have left or entered the ledger of ids.

use super::journal::JournalPacket;
use super::line_changes::changed_lines;
use super::queue;
use super::sightings::SightingWriter;
use super::state::{IdHash, IdState};
use crate::pipeline::periods::Layout;

/// Lines with a distinct value go on to the ledger of values. All other changes go to the journal.
pub struct Outbox {
    pub journal: JournalPacket,
    /// Entries for the ledger of values.
    pub sightings: Vec<u8>,
    sighting_writer: SightingWriter,
}

impl Outbox {
    pub fn new(layout: &Layout) -> Self {
        Self {
            journal: JournalPacket::new(layout),
            sightings: Vec::new(),
            sighting_writer: SightingWriter::new(layout),
        }
    }

    pub fn size(&self) -> usize {
        self.journal.size() + self.sightings.len()
    }

    /// Adds the lines that differ between two states of an id.
    #[inline]
    pub fn add_difference<'a>(&mut self, id: &IdHash, before: &IdState<'a>, after: &IdState<'a>) {
        let scoring = self.journal.scorer.scoring;
        changed_lines(before, after, scoring.orders_by_arrival(), |change| {
            if scoring.kind.counts_values() {
                self.sighting_writer.write(&change, &mut self.sightings);
            } else {
                self.journal.add_line(id, &change);
            }
        });
    }

    /// The sightings as a stored packet; empty if there is no sighting.
    pub fn sightings_packet(&self) -> Vec<u8> {
        queue::packet_of_entries(queue::NO_WRITER, &self.sightings)
    }
}

//! An item's tally on one board, as it is stored.
//!
//! ```text
//! cell = length of the arrival (1) | arrival of the item's listing | tally | number of spilled marks
//! ```
//!
//! `page.lua` reads the arrival, and the count with which the tally begins.
//!
//! Where every line is kept, a cell holds only the best marks. The other marks are *spilled* to a sorted set. So a
//! change costs about the same, however many lines the item has.

use super::scorer::Scorer;
use super::tally::{Mark, MarkKey, Tally};
use crate::boards::entry::{put, put_bytes, take};

/// How many bytes of keys a cell holds before it spills. A mark is far smaller in a cell than in a sorted set, but
/// each change rewrites the whole cell.
const MAX_KEY_BYTES: usize = 720;
/// How many marks come back from the sorted set when a cell has lost all its marks.
const REFILL_MARKS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    /// Netted. Each spilled mark sorts after all of these marks.
    pub tally: Tally,
    spilled: u64,
}

/// What the sorted set gains and loses for one item. Both lists are sorted.
#[derive(Default)]
pub struct SpillChanges {
    pub added: Vec<MarkKey>,
    pub removed: Vec<MarkKey>,
}

impl Cell {
    pub fn of(tally: Tally) -> Self {
        Self { tally, spilled: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.tally.is_empty() && self.spilled == 0
    }

    /// `arrival` is that of the item's listing, and empty if the item is not listed.
    pub fn write(&self, arrival: &[u8], out: &mut Vec<u8>) {
        debug_assert!(arrival.len() < 128, "an arrival's length takes one byte");
        put_bytes(out, arrival);
        self.tally.write(out);
        put(out, &self.spilled);
    }

    /// Takes a cell off the front of `bytes`. No bytes are an empty cell.
    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let _arrival: &[u8] = take(bytes)?;
        Some(Self { tally: Tally::take(bytes)?, spilled: take(bytes)? })
    }

    /// Adds a netted change. Afterwards the cell may want a [refill](Self::marks_to_read).
    pub fn add(&mut self, scorer: &Scorer, mut change: Tally) -> SpillChanges {
        let scoring = scorer.scoring;
        if !scoring.keeps_every_line() {
            scorer.add(&mut self.tally, &change);
            self.tally.net();
            // A count that nothing needs would make each line rewrite the cell.
            if scoring.kind.picks_a_line() && !scoring.shows_count() {
                self.tally.count = self.tally.count.min(1);
            }
            return SpillChanges::default();
        }

        let mut spill = self.take_spilled_marks(&mut change);
        self.tally.add_numbers(&change);
        self.tally.marks.append(&mut change.marks);
        self.tally.net();
        // A line can leave without having come only if Redis has evicted the cell.
        self.tally.marks.retain(|mark| mark.count > 0);

        self.spill_surplus(&mut spill);
        spill
    }

    /// Takes the marks that belong in the sorted set out of `change`.
    fn take_spilled_marks(&mut self, change: &mut Tally) -> SpillChanges {
        let mut spill = SpillChanges::default();
        let Some(last) = self.tally.marks.last() else { return spill };
        if self.spilled == 0 {
            return spill;
        }

        let first_spilled = change.marks.partition_point(|mark| mark.key <= last.key);
        for Mark { key, count } in change.marks.drain(first_spilled..) {
            if count > 0 {
                spill.added.push(key);
            } else {
                spill.removed.push(key);
            }
        }
        self.spilled = (self.spilled + spill.added.len() as u64).saturating_sub(spill.removed.len() as u64);
        spill
    }

    fn spill_surplus(&mut self, spill: &mut SpillChanges) {
        let mut key_bytes = 0;
        let first_surplus = self.tally.marks.iter().position(|mark| {
            key_bytes += mark.key.len();
            key_bytes > MAX_KEY_BYTES
        });
        let Some(first_surplus) = first_surplus else { return };

        let surplus = self.tally.marks.drain(first_surplus..).map(|mark| mark.key);
        self.spilled += surplus.len() as u64;
        spill.added.splice(..0, surplus);
    }

    /// How many of the item's first marks must be read from the sorted set for [`Self::refill`]; `None` if the cell
    /// knows its best line. `spill` is not written yet.
    pub fn marks_to_read(&self, spill: &SpillChanges) -> Option<usize> {
        let needs_refill = self.tally.marks.is_empty() && self.spilled > 0;
        needs_refill.then_some(REFILL_MARKS + spill.removed.len())
    }

    /// Takes the best spilled marks back, from among the marks that were read and the marks that were about to be added.
    pub fn refill(&mut self, mut read: Vec<MarkKey>, spill: &mut SpillChanges) {
        read.retain(|key| spill.removed.binary_search(key).is_err());
        let mut best = [read.as_slice(), spill.added.as_slice()].concat();
        best.sort_unstable();
        best.truncate(REFILL_MARKS);

        read.retain(|key| best.contains(key));
        spill.removed.append(&mut read);
        spill.removed.sort_unstable();
        spill.added.retain(|key| !best.contains(key));

        let has_taken_all = best.len() < REFILL_MARKS;
        self.spilled = if has_taken_all { 0 } else { self.spilled.saturating_sub(best.len() as u64) };
        self.tally.marks = best.into_iter().map(|key| Mark { key, count: 1 }).collect();
    }
}

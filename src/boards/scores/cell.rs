//! An item's tally on one board, as it is stored.
//!
//! ```text
//! cell = length of the arrival (1) | arrival of the item's listing | tally | number of spilled marks
//! ```
//!
//! The scripts read only the arrival.
//!
//! Where every line is kept, a cell holds only the best marks. The other marks are *spilled* to pages (see
//! `pages.rs`). So a change costs about the same, however many lines the item has.

use super::scorer::Scorer;
use super::tally::{Mark, MarkKey, Tally};
use crate::boards::entry::{put, put_bytes, take};

/// A cell with more bytes of keys than this spills all but half as many, since each change rewrites the whole cell.
const MAX_KEY_BYTES: usize = 720;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    /// Netted. Each spilled mark sorts after all of these marks.
    pub tally: Tally,
    spilled: u64,
}

/// What an item's pages gain and lose. Both lists are sorted.
#[derive(Default)]
pub struct SpillChanges {
    pub added: Vec<MarkKey>,
    pub removed: Vec<MarkKey>,
}

impl SpillChanges {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }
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

    /// Adds a netted change. Afterwards the cell may want a [refill](Self::needs_refill).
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

    /// Takes the marks that belong in the pages out of `change`.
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
        let marks = &mut self.tally.marks;
        let key_bytes: usize = marks.iter().map(|mark| mark.key.len()).sum();
        if key_bytes <= MAX_KEY_BYTES {
            return;
        }

        let kept_marks = (marks.len() * MAX_KEY_BYTES / 2 / key_bytes).max(1);
        let surplus = marks.drain(kept_marks..).map(|mark| mark.key);
        self.spilled += surplus.len() as u64;
        spill.added.splice(..0, surplus);
    }

    /// The keys of a change of this cell that may belong in a stored page, in order. A key that the cell itself held,
    /// or that sorts before such a key, lies before all pages.
    pub fn keys_among_pages<'s>(&self, spill: &'s SpillChanges) -> Vec<&'s MarkKey> {
        let Some(last) = self.tally.marks.last().filter(|_| self.spilled > 0) else { return Vec::new() };
        let mut keys: Vec<&MarkKey> = spill.added.iter().chain(&spill.removed).filter(|key| **key > last.key).collect();
        keys.sort();
        keys
    }

    /// Whether the item's best line is among the spilled marks.
    pub fn needs_refill(&self) -> bool {
        self.tally.marks.is_empty() && self.spilled > 0
    }

    /// Takes the marks of the item's first page back. Without a page, `keys` is empty.
    pub fn refill(&mut self, keys: Vec<MarkKey>) {
        self.spilled = if keys.is_empty() { 0 } else { self.spilled.saturating_sub(keys.len() as u64) };
        self.tally.marks = keys.into_iter().map(|key| Mark { key, count: 1 }).collect();
    }
}

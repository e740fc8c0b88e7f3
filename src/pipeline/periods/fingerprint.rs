//! Tells whether a file is one that was replayed before, perhaps grown or cut short, or another.
//!
//! A running hash covers every record from the start of the file. For each chunk of records, Redis
//! keeps two bytes of it for each record, and all of it for the last.

use std::collections::BTreeSet;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const CHUNK_RECORDS: usize = 1 << 15;

#[derive(Default, Serialize, Deserialize)]
pub struct Stored {
    /// Makes any two commits of one chunk conflict, even for different days.
    revision: u64,
    /// Those that may have counted lines of this chunk.
    pub days: BTreeSet<NaiveDate>,
    short: Vec<[u8; 2]>,
    last: u64,
    /// The length of a last record that may have been unfinished.
    open: Option<usize>,
}

/// The chunk that is being read.
#[derive(Default)]
pub struct Chunk {
    pub number: u64,
    running: u64,
    hashes: Vec<u64>,
    /// Of the last record, if it may be unfinished.
    open: Option<usize>,
    /// A stored open record's place and length, and the hash that this file has if cut there.
    cut: Option<(usize, usize, u64)>,
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    pub fn next(&mut self) {
        self.hashes.clear();
        self.number = self.number + 1;
        self.cut = None;
    }

    /// Returns whether a new chunk has begun.
    pub fn next_if_full(&mut self) -> bool {
        let is_full = self.len() == CHUNK_RECORDS;
        if is_full {
            self.next();
        }
        is_full
    }

    /// Called before the records that `stored` covers are added.
    pub fn expect(&mut self, stored: &Stored) {
        self.cut = stored.open.map(|length| (stored.short.len().saturating_sub(1), length, 0));
    }

    pub fn add(&mut self, content: &[u8], open: bool) {
        if let Some((_, length, hash)) = self.cut.as_mut().filter(|(at, ..)| *at == self.hashes.len()) {
            *hash = xxh3_64_with_seed(content.get(..*length).unwrap_or(content), self.running);
        }
        self.running = xxh3_64_with_seed(content, self.running);
        self.hashes.push(self.running);
        self.open = open.then_some(content.len());
    }

    /// The place of the first record that differs, as far as both reach.
    pub fn first_difference(&self, stored: &Stored) -> Option<usize> {
        self.hashes.iter().zip(&stored.short).enumerate().position(|(at, (hash, short))| {
            match at + 1 == stored.short.len() {
                true => {
                    *hash != stored.last && self.cut.is_none_or(|(place, _, cut)| (place, cut) != (at, stored.last))
                }
                false => (*hash as u16).to_le_bytes() != *short,
            }
        })
    }

    /// What is to be stored now, given that this chunk agrees with `stored`.
    pub fn extend(&self, stored: &Stored, days: impl IntoIterator<Item = NaiveDate>) -> Stored {
        let revision = stored.revision + 1;
        let days = stored.days.iter().copied().chain(days).collect();
        if self.hashes.len() < stored.short.len() {
            return Stored { revision, days, short: stored.short.clone(), ..*stored };
        }
        let short = self.hashes.iter().map(|hash| (*hash as u16).to_le_bytes()).collect();
        Stored { revision, days, short, last: self.running, open: self.open }
    }
}

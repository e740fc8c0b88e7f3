//! Tells whether a file was replayed before, even if the file has since grown or been cut short.
//!
//! A running hash covers every record from the start of the file. For each chunk of records, Redis keeps two bytes of
//! the running hash at each record, and the whole running hash at the last record.

use std::collections::BTreeSet;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const CHUNK_RECORDS: usize = 1 << 15;

/// What Redis keeps of one chunk.
#[derive(Default, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Makes any two commits of one chunk conflict, even for different days.
    revision: u64,
    /// The days in which lines of this chunk may have been counted.
    pub days: BTreeSet<NaiveDate>,
    /// Two bytes of the running hash at each record.
    short: Vec<[u8; 2]>,
    /// The whole running hash at the last record.
    last: u64,
    /// The length of the last record, if that record may have been unfinished.
    open: Option<usize>,
}

/// The chunk that is being read.
#[derive(Default)]
pub struct Chunk {
    pub number: u64,
    running_hash: u64,
    /// The running hash at each record.
    hashes: Vec<u64>,
    /// The length of the last record, if that record may be unfinished.
    open_length: Option<usize>,
    cut: Option<Cut>,
}

/// Where a stored fingerprint ends with a record that may have been unfinished. The record may be longer now.
#[derive(Clone, Copy)]
struct Cut {
    /// The record's index in the chunk.
    index: usize,
    /// The record's length when the fingerprint was stored.
    length: usize,
    /// The running hash that this file has if the record is cut to `length`. 0 until the record is read.
    hash: u64,
}

fn short_hash(hash: u64) -> [u8; 2] {
    (hash as u16).to_le_bytes()
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    pub fn start_next(&mut self) {
        self.hashes.clear();
        self.number += 1;
        self.cut = None;
    }

    /// Returns whether a new chunk has begun.
    pub fn start_next_if_full(&mut self) -> bool {
        let is_full = self.len() == CHUNK_RECORDS;
        if is_full {
            self.start_next();
        }
        is_full
    }

    /// Prepares a comparison with `stored`. Call this before adding the records that `stored` covers.
    pub fn prepare_for(&mut self, stored: &Fingerprint) {
        let last_index = stored.short.len().saturating_sub(1);
        self.cut = stored.open.map(|length| Cut { index: last_index, length, hash: 0 });
    }

    /// `is_open` says that the record may be unfinished.
    pub fn add(&mut self, content: &[u8], is_open: bool) {
        if let Some(cut) = &mut self.cut
            && cut.index == self.hashes.len()
        {
            let cut_content = content.get(..cut.length).unwrap_or(content);
            cut.hash = xxh3_64_with_seed(cut_content, self.running_hash);
        }

        self.running_hash = xxh3_64_with_seed(content, self.running_hash);
        self.hashes.push(self.running_hash);
        self.open_length = if is_open { Some(content.len()) } else { None };
    }

    /// Whether every record that both the chunk and `stored` cover is the same.
    pub fn agrees_with(&self, stored: &Fingerprint) -> bool {
        for (index, (hash, stored_short)) in self.hashes.iter().zip(&stored.short).enumerate() {
            let is_last_stored = index + 1 == stored.short.len();
            let is_same = if is_last_stored {
                *hash == stored.last || self.cut.is_some_and(|cut| cut.index == index && cut.hash == stored.last)
            } else {
                short_hash(*hash) == *stored_short
            };
            if !is_same {
                return false;
            }
        }
        true
    }

    /// The fingerprint that is to replace `stored`, after lines were counted in `new_days`.
    pub fn next_fingerprint(&self, stored: &Fingerprint, new_days: impl IntoIterator<Item = NaiveDate>) -> Fingerprint {
        debug_assert!(self.agrees_with(stored), "only a fingerprint of the same file is extended");
        let revision = stored.revision + 1;
        let days = stored.days.iter().copied().chain(new_days).collect();
        if self.hashes.len() < stored.short.len() {
            return Fingerprint { revision, days, short: stored.short.clone(), ..*stored };
        }

        let short = self.hashes.iter().copied().map(short_hash).collect();
        Fingerprint { revision, days, short, last: self.running_hash, open: self.open_length }
    }
}

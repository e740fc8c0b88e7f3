//! Sorts the entries of a pass by their bucket. Nothing here knows Redis.

use std::ops::Range;

use super::bucket::{Incoming, bucket_of};
use super::entry::Entry;
use crate::stores::StoreResult;

/// What one writer has committed at once.
pub struct Committed<'a> {
    pub writer: u32,
    /// The entries lie one after another.
    pub entries: &'a [u8],
}

/// The entries that are merged into the ledger together.
pub struct MergePass<'a> {
    pub commits: Vec<Committed<'a>>,
}

impl<'a> MergePass<'a> {
    pub fn of(writer: u32, entries: &'a [u8]) -> Self {
        Self { commits: vec![Committed { writer, entries }] }
    }

    pub fn bytes(&self) -> usize {
        self.commits.iter().map(|committed| committed.entries.len()).sum()
    }

    /// Divides a ledger's buckets into ranges that each get about `part_bytes` of the entries. Sorting small entries
    /// takes twice their own memory, so a large pass is sorted a part at a time.
    pub fn parts(&self, bucket_count: u32, part_bytes: usize) -> Vec<Range<u32>> {
        let part_count = self.bytes().div_ceil(part_bytes).max(1);
        let width = bucket_count.div_ceil(part_count as u32);
        (0..bucket_count).step_by(width as usize).map(|first| first..bucket_count.min(first + width)).collect()
    }

    /// The entries of one part, sorted by bucket. The sort is stable, so that of two records in conflict the later
    /// record is reported.
    pub fn sorted(&self, bucket_count: u32, part: Range<u32>) -> StoreResult<Vec<Incoming<'a>>> {
        let mut incoming = Vec::new();
        for Committed { writer, entries } in &self.commits {
            let mut rest = *entries;
            while let Some(entry) = Entry::take(&mut rest)? {
                let bucket = bucket_of(entry.id(), bucket_count);
                if part.contains(&bucket) {
                    incoming.push(Incoming { entry, writer: *writer, bucket });
                }
            }
        }

        radsort::sort_by_key(&mut incoming, |offer| offer.bucket);
        Ok(incoming)
    }
}

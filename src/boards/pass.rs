//! Sorts the entries of a pass by their bucket. Nothing here knows Redis.

use std::ops::Range;

use super::bucket::{Incoming, bucket_of};
use super::entry::Entry;
use crate::stores::StoreResult;

/// What one writer has committed at once.
pub struct Committed<'a> {
    pub writer: u32,
    /// One after another.
    pub entries: &'a [u8],
}

pub struct MergePass<'a>(pub Vec<Committed<'a>>);

impl<'a> MergePass<'a> {
    pub fn of(writer: u32, entries: &'a [u8]) -> Self {
        Self(vec![Committed { writer, entries }])
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|committed| committed.entries.len()).sum()
    }

    /// Divides a ledger's buckets into ranges that each get about `part_bytes` of the entries. Sorting small entries
    /// takes twice their own memory, so a large pass is sorted a part at a time.
    pub fn parts(&self, buckets: u32, part_bytes: usize) -> Vec<Range<u32>> {
        let count = self.bytes().div_ceil(part_bytes).max(1);
        let width = buckets.div_ceil(count as u32);
        (0..buckets).step_by(width as usize).map(|first| first..buckets.min(first + width)).collect()
    }

    /// The entries of one part, by bucket. The sort is stable, so that of two records in conflict the later is reported.
    pub fn sorted(&self, buckets: u32, part: Range<u32>) -> StoreResult<Vec<Incoming<'a>>> {
        let mut incoming = Vec::new();
        for Committed { writer, entries } in &self.0 {
            let mut rest = *entries;
            while let Some(entry) = Entry::take(&mut rest)? {
                let bucket = bucket_of(entry.id(), buckets);
                if part.contains(&bucket) {
                    incoming.push(Incoming { entry, writer: *writer, bucket });
                }
            }
        }
        radsort::sort_by_key(&mut incoming, |each| each.bucket);
        Ok(incoming)
    }
}

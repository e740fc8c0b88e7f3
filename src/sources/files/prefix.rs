//! Knows a file again by the records that it starts with, whatever its name, and however much was appended.

use std::collections::HashMap;
use std::sync::Arc;

use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Ending, Input, Record};
use crate::decode::Decoder;
use crate::util::without_log;

/// A file's first records. It is stored.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prefix {
    pub records: u64,
    /// Of the first record, unless that may have been unfinished.
    first_digest: Option<u64>,
    digest: u64,
    /// The length of the last record, if that may have been unfinished.
    open_length: Option<usize>,
}

impl Prefix {
    pub fn add(&mut self, record: &Record<'_>) {
        if record.ending == Ending::Cut {
            return;
        }
        self.records += 1;
        self.digest = xxh3_64_with_seed(record.content, self.digest);
        self.open_length = (record.ending == Ending::Open).then_some(record.content.len());
        if self.records == 1 && self.open_length.is_none() {
            self.first_digest = Some(self.digest);
        }
    }

    pub fn starts_like(&self, other: &Self) -> bool {
        self.first_digest == other.first_digest
    }

    /// Whether `earlier` and then `last` are these records.
    fn ends_with(&self, earlier: &Self, last: &Record<'_>) -> bool {
        let content = self.open_length.and_then(|length| last.content.get(..length)).unwrap_or(last.content);
        xxh3_64_with_seed(content, earlier.digest) == self.digest
    }
}

/// What is known of one input: for each prefix that was asked about, whether the input starts with it.
#[derive(Default)]
pub struct Survey(HashMap<Prefix, bool>);

impl Survey {
    pub fn starts_with(&self, prefix: &Prefix) -> bool {
        self.0.get(prefix) == Some(&true)
    }

    /// Reads the input as far as the prefixes reach that start as it does. An error ends the reading, and is
    /// reported when the input is replayed.
    pub fn look_for(&mut self, prefixes: impl Iterator<Item = Prefix>, input: &Input, decoder: &Arc<Decoder>) {
        let mut wanted: Vec<Prefix> = prefixes.filter(|prefix| !self.0.contains_key(prefix)).collect();
        self.0.extend(wanted.iter().map(|prefix| (*prefix, false)));
        wanted.sort_by_key(|prefix| std::cmp::Reverse(prefix.records));
        if !wanted.is_empty() {
            without_log(|| self.read(wanted, input, decoder)).ok();
        }
    }

    /// `wanted` has the shortest prefix last.
    fn read(&mut self, mut wanted: Vec<Prefix>, input: &Input, decoder: &Arc<Decoder>) -> anyhow::Result<()> {
        let mut records = input.open(decoder, &ProgressBar::hidden())?;
        let mut read = Prefix::default();
        while !wanted.is_empty() {
            let Some(record) = records.next()? else { break };
            if record.ending == Ending::Cut {
                continue;
            }
            while let Some(prefix) = wanted.pop_if(|prefix| prefix.records <= read.records + 1) {
                self.0.insert(prefix, prefix.ends_with(&read, &record));
            }
            read.add(&record);
            if read.records == 1 {
                wanted.retain(|prefix| prefix.first_digest == Some(read.digest));
            }
        }
        Ok(())
    }
}

//! Recognises a file by the records that it starts with, whatever its name, and however much was appended.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Ending, Input, Record};
use crate::decode::Decoder;
use crate::util::without_log;

/// A fingerprint of a file's first records. Prefixes are stored.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prefix {
    pub records: u64,
    /// The digest of the first record. A file whose first record has changed is another file, even if that record was
    /// unfinished.
    first_digest: u64,
    /// The digest of all the records. Each record is hashed with the digest of the earlier records as its seed.
    digest: u64,
    /// The length of the last record, if that record may have been unfinished.
    open_length: Option<usize>,
}

impl Prefix {
    pub fn add(&mut self, record: &Record<'_>) {
        if record.ending == Ending::Cut {
            return;
        }

        self.records += 1;
        self.digest = xxh3_64_with_seed(record.content, self.digest);
        self.open_length = if record.ending == Ending::Open { Some(record.content.len()) } else { None };
        if self.records == 1 {
            self.first_digest = self.digest;
        }
    }

    pub fn starts_like(&self, other: &Self) -> bool {
        self.first_digest == other.first_digest
    }

    /// Whether this prefix consists of the records of `earlier`, followed by `last`.
    fn ends_with(&self, earlier: &Self, last: &Record<'_>) -> bool {
        // An unfinished record may have grown since, so only its earlier length is compared.
        let content = match self.open_length {
            Some(length) if length <= last.content.len() => &last.content[..length],
            _ => last.content,
        };
        xxh3_64_with_seed(content, earlier.digest) == self.digest
    }
}

struct NamedPrefix<'a> {
    name: &'a str,
    prefix: Prefix,
}

/// Named prefixes by the digest of their first record. An input is compared only with the prefixes that start alike.
#[derive(Default)]
pub struct PrefixIndex<'a>(HashMap<u64, Vec<NamedPrefix<'a>>>);

impl<'a> PrefixIndex<'a> {
    pub fn insert(&mut self, name: &'a str, prefix: Prefix) {
        self.0.entry(prefix.first_digest).or_default().push(NamedPrefix { name, prefix });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// What is known of how one input starts. An error ends a reading, and is reported when the input is replayed.
#[derive(Default)]
pub struct Survey {
    /// Read on first use. The cell holds `None` if the input has no whole record, or cannot be read.
    first_digest: OnceCell<Option<u64>>,
    /// For each prefix that was looked for, whether the input starts with it.
    findings: HashMap<Prefix, bool>,
}

impl Survey {
    /// The names of the prefixes that the input starts with.
    pub fn matches<'a>(&mut self, index: &PrefixIndex<'a>, input: &Input, decoder: &Arc<Decoder>) -> Vec<&'a str> {
        let read_first = || without_log(|| first_digest(input, decoder)).unwrap_or_default();
        let first_digest = *self.first_digest.get_or_init(read_first);
        let Some(candidates) = first_digest.and_then(|digest| index.0.get(&digest)) else { return Vec::new() };

        self.look_for(candidates, input, decoder);
        let matching = candidates.iter().filter(|candidate| self.findings.get(&candidate.prefix) == Some(&true));
        matching.map(|candidate| candidate.name).collect()
    }

    /// Adds a finding for each candidate that has none yet. Reads the input as far as those candidates reach.
    fn look_for(&mut self, candidates: &[NamedPrefix<'_>], input: &Input, decoder: &Arc<Decoder>) {
        let mut wanted: Vec<Prefix> = candidates.iter().map(|candidate| candidate.prefix).collect();
        wanted.retain(|prefix| !self.findings.contains_key(prefix));
        if wanted.is_empty() {
            return;
        }

        // A prefix that the reading does not reach is no match.
        for prefix in &wanted {
            self.findings.insert(*prefix, false);
        }
        wanted.sort_by_key(|prefix| std::cmp::Reverse(prefix.records));
        without_log(|| self.read(wanted, input, decoder)).ok();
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

            // Compares each prefix that ends with this record.
            while let Some(prefix) = wanted.pop_if(|prefix| prefix.records <= read.records + 1) {
                self.findings.insert(prefix, prefix.ends_with(&read, &record));
            }
            read.add(&record);
        }
        Ok(())
    }
}

/// `None` if the input has no whole record.
fn first_digest(input: &Input, decoder: &Arc<Decoder>) -> anyhow::Result<Option<u64>> {
    let mut records = input.open(decoder, &ProgressBar::hidden())?;
    let mut read = Prefix::default();
    while read.records == 0 {
        let Some(record) = records.next()? else { return Ok(None) };
        read.add(&record);
    }
    Ok(Some(read.first_digest))
}

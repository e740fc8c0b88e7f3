//! A run of a file's records, kept with their decoded rows. One block can be decoded on another thread
//! while the previous block is stored. A block can also be folded again after a conflict.

use std::ops::Range;

use anyhow::Result;

use super::{Body, Ending, Record, Records};
use crate::decode::{Decoded, Decoder, NoMetadata, Rows};

const MAX_BYTES: usize = 8 << 20;

/// One record. Its ranges point into `Block::bytes`.
struct Entry {
    line: u64,
    raw: Range<usize>,
    content: Range<usize>,
    ending: Ending,
    first_of_group: Option<Range<usize>>,
    /// `None` for a value that is yet to be decoded.
    decoded: Option<Decoded>,
}

#[derive(Default)]
pub struct Block {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    pub rows: Rows,
}

impl Block {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Replaces the block's records by up to `max_records` further records. After an error, the block holds the
    /// records before the error.
    pub fn read(&mut self, records: &mut dyn Records, decoder: &Decoder, max_records: usize) -> Result<()> {
        self.bytes.clear();
        self.entries.clear();
        self.rows.clear();

        while self.entries.len() < max_records && self.bytes.len() + self.rows.size() < MAX_BYTES {
            let Some(record) = records.next()? else { break };

            let raw = self.keep(record.raw);
            let content =
                if std::ptr::eq(record.raw, record.content) { raw.clone() } else { self.keep(record.content) };
            // A row's cells are gone once the next record is read, so only a value can be decoded later.
            let decoded =
                if record.is_value() { None } else { Some(record.decode(decoder, &NoMetadata, &mut self.rows)) };
            let first_of_group = record.first_of_group().map(|first| self.keep(first));

            self.entries.push(Entry {
                line: record.line,
                raw,
                content,
                ending: record.ending,
                first_of_group,
                decoded,
            });
        }
        Ok(())
    }

    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        start..self.bytes.len()
    }

    /// Decodes the records that are values and not rows. This is most of a replay's work.
    pub fn decode(&mut self, decoder: &Decoder) {
        for entry in self.entries.iter_mut().filter(|entry| entry.decoded.is_none()) {
            entry.decoded = Some(entry.record(&self.bytes).decode(decoder, &NoMetadata, &mut self.rows));
        }
    }

    pub fn record(&self, index: usize) -> Record<'_> {
        self.entries[index].record(&self.bytes)
    }

    pub fn decoded(&self, index: usize) -> &Decoded {
        self.entries[index].decoded.as_ref().unwrap_or(&Ok(0..0))
    }
}

impl Entry {
    fn record<'a>(&self, bytes: &'a [u8]) -> Record<'a> {
        let raw = &bytes[self.raw.clone()];
        let content = &bytes[self.content.clone()];
        let first_of_group = self.first_of_group.clone().map(|range| &bytes[range]);
        Record { line: self.line, raw, content, ending: self.ending, body: Body::InBlock { first_of_group } }
    }
}

//! A block of a file's records, as all targets are given it.

use serde_json::value::RawValue;

use super::recognition::Inputs;
use crate::calendar::Moment;
use crate::decode::{Decoder, Fields, Inspected, Share};
use crate::sources::files::{Block, Prefix};

/// In the methods, `reader` is a target's index among the decoder's readers, and `index` a record's index in the block.
pub(super) struct Reading<'a> {
    pub block: &'a Block,
    /// How many records the file has before this block.
    pub records_before: u64,
    /// The file's index among `inputs`.
    pub input_index: usize,
    pub inputs: &'a Inputs<'a>,
    /// The file up to the end of this block.
    pub prefix: Prefix,
    pub decoder: &'a Decoder,
    pub now: Moment,
}

impl Reading<'_> {
    pub fn share(&self, reader: usize, index: usize) -> Share<impl Iterator<Item = Fields<'_>>> {
        self.decoder.share(reader, self.block.decoded(index), &self.block.rows, self.now)
    }

    pub fn salvageable(&self, reader: usize, index: usize) -> Vec<Fields<'_>> {
        self.decoder.salvageable(reader, self.block.decoded(index), &self.block.rows, self.now)
    }

    pub fn has_events(&self, reader: usize, index: usize) -> bool {
        match self.share(reader, index) {
            Share::Events(_) => true,
            Share::Rejected(_) | Share::Nothing => !self.salvageable(reader, index).is_empty(),
            Share::Ignored => false,
        }
    }

    /// Whether this is a later row of a record that spans several rows. Such a row ends as the row before it does.
    pub fn continues_record(&self, reader: usize, index: usize) -> bool {
        self.block.decoded(index).as_ref().is_ok_and(|rows| self.block.rows.continues_record(rows, reader))
    }

    /// The record's well-formed events.
    pub fn inspect(&self, reader: usize, index: usize) -> Vec<Inspected<'_>> {
        let Share::Events(events) = self.share(reader, index) else { return Vec::new() };
        events.filter_map(|event| event.inspect().ok()).collect()
    }

    pub fn why_ignored(&self, reader: usize, index: usize) -> String {
        match self.inspect(reader, index).into_iter().next() {
            Some(event) => event.ignored.unwrap_or_else(|| "it lies outside --since and --until".into()),
            None if self.continues_record(reader, index) => "it is a further row of such a record".into(),
            None => "it says nothing of any row".into(),
        }
    }

    /// The record's events as decoded, in JSON.
    pub fn preview(&self, reader: usize, index: usize) -> Vec<Box<RawValue>> {
        let events = self.inspect(reader, index);
        events.into_iter().filter_map(|event| RawValue::from_string((event.json)()).ok()).collect()
    }
}

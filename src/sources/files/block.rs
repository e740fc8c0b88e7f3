//! JSON records that are set aside to be decoded on two threads, since that is most of a replay's work.

use std::ops::Range;

use super::{Body, Ending, Record};
use crate::calendar::Moment;
use crate::decode::{Decoded, Decoder};

const MAX_RECORDS: usize = 8192;
const MAX_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Block {
    bytes: Vec<u8>,
    /// Each record's line, and its place in `bytes`.
    records: Vec<(u64, Range<usize>)>,
}

impl Block {
    /// Only for a record that [`Record::is_json`].
    pub fn push(&mut self, record: &Record<'_>) {
        self.records.push((record.line, self.bytes.len()..self.bytes.len() + record.raw.len()));
        self.bytes.extend_from_slice(record.raw);
    }

    pub fn is_full(&self) -> bool {
        self.records.len() >= MAX_RECORDS || self.bytes.len() >= MAX_BYTES
    }

    /// Hands the records to `take` in their order. The later part is decoded while it takes the earlier.
    pub fn drain<E>(
        &mut self,
        decoder: &Decoder,
        now: Moment,
        mut take: impl FnMut(&Record<'_>, Decoded<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.records.is_empty() {
            return Ok(());
        }
        let record = |(line, place): &(u64, Range<usize>)| {
            let raw = &self.bytes[place.clone()];
            Record { line: *line, raw, content: raw, ending: Ending::Whole, body: Body::Json }
        };
        let (first, second) = self.records.split_at(self.records.len() * 2 / 5);
        let mut decoded: Vec<Decoded<'_>> = Vec::with_capacity(second.len());
        std::thread::scope(|scope| {
            scope.spawn(|| decoded.extend(second.iter().map(|entry| record(entry).decode(decoder, now))));
            first.iter().map(record).try_for_each(|record| take(&record, record.decode(decoder, now)))
        })?;
        second.iter().zip(decoded).try_for_each(|(entry, decoded)| take(&record(entry), decoded))?;
        self.bytes.clear();
        self.records.clear();
        Ok(())
    }
}

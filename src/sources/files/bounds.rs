//! Refuses a file that goes on and on without a record, as a small gzip file of blank lines does.

use std::cell::Cell;
use std::io::{Error, Read, Result};
use std::rc::Rc;

const MAX_BYTES: usize = 256 << 20;
/// A spreadsheet that was formatted to its end saves a million blank rows.
const MAX_LINES: usize = 2_000_000;

#[derive(Clone, Copy, Default)]
struct Amount {
    bytes: usize,
    lines: usize,
}

/// How much has been read since the last record. Clones share the count.
#[derive(Clone, Default)]
pub struct SinceLastRecord(Rc<Cell<Amount>>);

impl SinceLastRecord {
    pub fn reset(&self) {
        self.0.set(Amount::default());
    }
}

/// A reader that fails once it has read too much since the last record.
pub struct Bounded<R> {
    pub reader: R,
    pub since_last_record: SinceLastRecord,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut amount = self.since_last_record.0.get();
        if amount.bytes > MAX_BYTES || amount.lines > MAX_LINES {
            return Err(Error::other("it goes on for over 256 MiB or 2 million lines without a record"));
        }

        let count = self.reader.read(buffer)?;
        let occurrences = |byte: u8| memchr::memchr_iter(byte, &buffer[..count]).count();
        amount.bytes += count;
        // Lines may end in LF, CRLF or CR.
        amount.lines += occurrences(b'\n').max(occurrences(b'\r'));
        self.since_last_record.0.set(amount);
        Ok(count)
    }
}

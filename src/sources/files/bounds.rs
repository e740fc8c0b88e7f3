//! Refuses a file that goes on and on without a record, as a small gzip file of blank lines does.

use std::cell::Cell;
use std::io::{Error, Read, Result};
use std::rc::Rc;

const MAX_BYTES: usize = 256 << 20;
/// A spreadsheet that was formatted to its end saves a million blank rows.
const MAX_LINES: usize = 2_000_000;

/// The bytes and the lines that have been read since the last record.
#[derive(Clone, Default)]
pub struct Gap(Rc<Cell<(usize, usize)>>);

impl Gap {
    pub fn close(&self) {
        self.0.take();
    }
}

pub struct Bounded<R>(pub R, pub Gap);

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let (bytes, lines) = self.1.0.get();
        if bytes > MAX_BYTES || lines > MAX_LINES {
            return Err(Error::other("it goes on for over 256 MiB or 2 million lines without a record"));
        }
        let count = self.0.read(buffer)?;
        let breaks = |byte: u8| memchr::memchr_iter(byte, &buffer[..count]).count();
        self.1.0.set((bytes + count, lines + breaks(b'\n').max(breaks(b'\r'))));
        Ok(count)
    }
}

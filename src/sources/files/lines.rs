//! Lines that end in LF, CRLF or CR.

use std::io::{BufRead, Result};

use super::{Body, Ending, Record, Records, Text};

/// Appends up to `limit` bytes to `line`, and stops after the first line break. Returns how many bytes it appended.
pub fn read_part(text: &mut impl BufRead, line: &mut Vec<u8>, limit: usize) -> Result<usize> {
    let start = line.len();
    loop {
        let room = limit - (line.len() - start);
        let available = text.fill_buf()?;
        let available = &available[..available.len().min(room)];

        let line_break = memchr::memchr2(b'\n', b'\r', available);
        let taken = line_break.map_or(available.len(), |index| index + 1);
        line.extend_from_slice(&available[..taken]);
        text.consume(taken);

        // CRLF is one line break.
        if line_break.is_some() && line.last() == Some(&b'\r') && text.fill_buf()?.first() == Some(&b'\n') {
            line.push(b'\n');
            text.consume(1);
        }

        let appended = line.len() - start;
        if line_break.is_some() || taken == 0 || appended >= limit {
            return Ok(appended);
        }
    }
}

pub fn is_ended(line: &[u8]) -> bool {
    matches!(line.last(), Some(b'\n' | b'\r'))
}

pub fn without_break(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// A file may grow while it is read, and the rest of its last record must not pass for a new record.
pub fn stop_reading(text: &mut Text) {
    *text = Box::new(std::io::empty());
}

/// Reads the lines that are not blank.
pub struct Lines {
    text: Text,
    /// The current line, with its padding and its line break.
    pub whole: Vec<u8>,
    pub number: u64,
    /// The current line is the last line, and has no line break.
    pub is_unended: bool,
}

impl Lines {
    pub fn new(text: Text) -> Self {
        Self { text, whole: Vec::new(), number: 0, is_unended: false }
    }

    /// Moves to the next line that is not blank. Returns whether there is such a line.
    pub fn advance(&mut self) -> Result<bool> {
        self.whole.clear();
        while self.line().is_empty() {
            self.whole.clear();
            if read_part(&mut self.text, &mut self.whole, usize::MAX)? == 0 {
                return Ok(false);
            }
            self.number += 1;
        }

        self.is_unended = !is_ended(&self.whole);
        if self.is_unended {
            stop_reading(&mut self.text);
        }
        Ok(true)
    }

    /// The current line, trimmed.
    pub fn line(&self) -> &[u8] {
        self.whole.trim_ascii()
    }
}

/// For a mapping's pattern, each line is a record. The record keeps any space or tab at its ends.
impl Records for Lines {
    fn next(&mut self) -> anyhow::Result<Option<Record<'_>>> {
        if !self.advance()? {
            return Ok(None);
        }

        let ending = if self.is_unended { Ending::Open } else { Ending::Whole };
        Ok(Some(Record {
            line: self.number,
            raw: without_break(&self.whole),
            content: self.line(),
            ending,
            body: Body::Value,
        }))
    }
}

//! Lines that end in LF, CRLF or CR.

use std::io::{BufRead, Result};

use super::{Body, Ending, Record, Records, Text};

/// Appends up to `limit` bytes, stopping after the first line break, and returns how many.
pub fn read_part(text: &mut impl BufRead, line: &mut Vec<u8>, limit: usize) -> Result<usize> {
    let start = line.len();
    loop {
        let available = text.fill_buf()?;
        let available = &available[..available.len().min(limit - (line.len() - start))];
        let end = memchr::memchr2(b'\n', b'\r', available);
        let taken = end.map_or(available.len(), |end| end + 1);
        line.extend_from_slice(&available[..taken]);
        text.consume(taken);
        if end.is_some() && line.last() == Some(&b'\r') && text.fill_buf()?.first() == Some(&b'\n') {
            line.push(b'\n');
            text.consume(1);
        }
        if end.is_some() || taken == 0 || line.len() - start >= limit {
            return Ok(line.len() - start);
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

/// A file may grow while it is read, and the rest of its last record must not pass for a new one.
pub fn stop_reading(text: &mut Text) {
    *text = Box::new(std::io::empty());
}

/// Those that are not blank.
pub struct Lines {
    text: Text,
    pub whole: Vec<u8>,
    pub number: u64,
    /// This is the last line, and has no line break.
    pub is_unended: bool,
}

impl Lines {
    pub fn new(text: Text) -> Self {
        Self { text, whole: Vec::new(), number: 0, is_unended: false }
    }

    /// Returns whether there is a further line.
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

    pub fn line(&self) -> &[u8] {
        self.whole.trim_ascii()
    }
}

/// For a mapping's pattern, each line is a record, with any space or tab at its ends.
impl Records for Lines {
    fn next(&mut self) -> anyhow::Result<Option<Record<'_>>> {
        let has_line = self.advance()?;
        let ending = if self.is_unended { Ending::Open } else { Ending::Whole };
        Ok(has_line.then(|| Record {
            line: self.number,
            raw: without_break(&self.whole),
            content: self.line(),
            ending,
            body: Body::Value,
        }))
    }
}

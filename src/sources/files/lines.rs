//! Lines that end in LF, CRLF or CR, read without ever holding more than a limit.

use std::io::{BufRead, Result};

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

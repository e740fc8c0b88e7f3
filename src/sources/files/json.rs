//! Cuts JSON into records without parsing it, so that a bad one does not hide those behind it.

use std::io::BufRead;

use anyhow::Result;
use serde::de::IgnoredAny;

use super::lines::{Lines, stop_reading};
use super::{Body, Ending, Record, Records, Text};
use crate::decode::MAX_RECORD_BYTES;

/// A file's fingerprint covers this much of a record.
const FINGERPRINTED_BYTES: usize = MAX_RECORD_BYTES + 4096;

fn record(line: u64, raw: &[u8], cut: bool) -> Option<Record<'_>> {
    let (ending, body) = if cut {
        (Ending::Cut, Body::Bad("the file ends in the middle of the JSON that starts here, or that is not JSON"))
    } else {
        (Ending::Whole, Body::Value)
    };
    Some(Record { line, raw, content: raw.get(..FINGERPRINTED_BYTES).unwrap_or(raw), ending, body })
}

pub struct JsonLines(pub Lines);

impl Records for JsonLines {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        let lines = &mut self.0;
        if !lines.advance()? {
            return Ok(None);
        }
        if let Some(content) = lines.whole.get(..FINGERPRINTED_BYTES) {
            return Ok(record(lines.number, lines.line(), false).map(|long| Record { content, ..long }));
        }
        // Any error, since the parser does not call it an early end when that is inside a number.
        let cut = lines.is_unended && serde_json::from_slice::<IgnoredAny>(lines.line()).is_err();
        Ok(record(lines.number, lines.line(), cut))
    }
}

/// The elements of an array, or objects that each take several lines.
pub struct JsonValues {
    text: Text,
    value: Vec<u8>,
    line: u64,
    in_array: bool,
}

impl JsonValues {
    pub fn new(text: Text) -> Self {
        Self { text, value: Vec::new(), line: 1, in_array: false }
    }
}

impl Records for JsonValues {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        self.value.clear();
        let mut depth = 0usize;
        let mut in_string = false;
        let mut escaped = false;
        let mut first_line = self.line;
        while let Some(&byte) = self.text.fill_buf()?.first() {
            let outside = depth == 0 && !in_string;
            let separates = outside && (byte.is_ascii_whitespace() || matches!(byte, b',' | b']'));
            if separates && !self.value.is_empty() {
                return Ok(record(first_line, &self.value, false));
            }
            self.text.consume(1);
            self.line += u64::from(byte == b'\n');
            if separates || (outside && byte == b'[' && !self.in_array) {
                self.in_array = byte == b'[' || (self.in_array && byte != b']');
                first_line = self.line;
                continue;
            }
            // On one line, it can be saved among JSON Lines.
            self.value.push(if !in_string && matches!(byte, b'\n' | b'\r') { b' ' } else { byte });
            match byte {
                _ if escaped => escaped = false,
                b'\\' if in_string => escaped = true,
                b'"' => in_string = !in_string,
                b'{' | b'[' if !in_string => depth += 1,
                b'}' | b']' if !in_string && depth <= 1 => return Ok(record(first_line, &self.value, false)),
                b'}' | b']' if !in_string => depth -= 1,
                _ => {}
            }
        }
        stop_reading(&mut self.text);
        let unfinished = std::mem::take(&mut self.in_array) || !self.value.is_empty();
        Ok(record(first_line, &self.value, true).filter(|_| unfinished))
    }
}

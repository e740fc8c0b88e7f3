//! Cuts JSON into records without parsing it, so that a bad one does not hide those behind it.

use std::io::BufRead;

use anyhow::Result;
use serde::de::IgnoredAny;

use super::lines::{is_ended, read_part};
use super::{Body, Ending, Record, Records, Text};
use crate::decode::MAX_RECORD_BYTES;

/// Enough of a record for the decoder to see that it is too large.
const KEPT_BYTES: usize = MAX_RECORD_BYTES + 4096;

fn record(line: u64, raw: &[u8], cut: bool) -> Option<Record<'_>> {
    let (ending, body) = if cut {
        (Ending::Cut, Body::Bad("the file ends in the middle of the JSON that starts here, or that is not JSON"))
    } else {
        (Ending::Whole, Body::Json)
    };
    Some(Record { line, raw, content: raw, ending, body })
}

/// A file may grow while it is read, and the rest of its last record must not pass for a new one.
fn stop_reading(text: &mut Text) {
    *text = Box::new(std::io::empty());
}

pub struct JsonLines {
    text: Text,
    line: Vec<u8>,
    number: u64,
}

impl JsonLines {
    pub fn new(text: Text) -> Self {
        Self { text, line: Vec::new(), number: 0 }
    }
}

impl Records for JsonLines {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        self.line.clear();
        while self.line.trim_ascii().is_empty() {
            self.line.clear();
            if read_part(&mut self.text, &mut self.line, KEPT_BYTES)? == 0 {
                return Ok(None);
            }
            self.number += 1;
        }
        if self.line.len() >= KEPT_BYTES {
            let mut rest = vec![self.line[self.line.len() - 1]];
            while !is_ended(&std::mem::take(&mut rest)) && read_part(&mut self.text, &mut rest, KEPT_BYTES)? > 0 {}
            return Ok(record(self.number, &self.line, false));
        }
        let is_last = !is_ended(&self.line);
        if is_last {
            stop_reading(&mut self.text);
        }
        // Any error, since the parser does not call it an early end when that is inside a number.
        let cut = is_last && serde_json::from_slice::<IgnoredAny>(&self.line).is_err();
        Ok(record(self.number, self.line.trim_ascii(), cut))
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
        let (mut depth, mut in_string, mut escaped, mut first_line) = (0usize, false, false, self.line);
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
            if self.value.len() < KEPT_BYTES {
                // On one line, it can be saved among JSON Lines.
                self.value.push(if !in_string && matches!(byte, b'\n' | b'\r') { b' ' } else { byte });
            }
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

//! Cuts JSON into records without parsing it, so that a bad record does not hide the records behind it.

use std::io::BufRead;

use anyhow::Result;
use serde::de::IgnoredAny;

use super::lines::{Lines, stop_reading};
use super::{Body, Ending, Record, Records, Text};
use crate::decode::MAX_RECORD_BYTES;

/// A file's fingerprint covers this much of a record.
const FINGERPRINTED_BYTES: usize = MAX_RECORD_BYTES + 4096;

fn whole_record(line: u64, raw: &[u8]) -> Record<'_> {
    let content = raw.get(..FINGERPRINTED_BYTES).unwrap_or(raw);
    Record { line, raw, content, ending: Ending::Whole, body: Body::Value }
}

fn cut_record(line: u64, raw: &[u8]) -> Record<'_> {
    let body = Body::Bad("the file ends in the middle of the JSON that starts here, or that is not JSON");
    Record { ending: Ending::Cut, body, ..whole_record(line, raw) }
}

pub struct JsonLines(pub Lines);

impl Records for JsonLines {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        let lines = &mut self.0;
        if !lines.advance()? {
            return Ok(None);
        }

        // The fingerprint of an overlong line includes the line's padding.
        if let Some(content) = lines.whole.get(..FINGERPRINTED_BYTES) {
            return Ok(Some(Record { content, ..whole_record(lines.number, lines.line()) }));
        }

        // Any error counts as a cut, since the parser does not report an early end inside a number as such.
        if lines.is_unended && serde_json::from_slice::<IgnoredAny>(lines.line()).is_err() {
            return Ok(Some(cut_record(lines.number, lines.line())));
        }
        Ok(Some(whole_record(lines.number, lines.line())))
    }
}

/// Follows the strings and the brackets of one value, byte by byte.
#[derive(Default)]
struct Nesting {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    fn is_at_top(&self) -> bool {
        self.depth == 0 && !self.is_in_string
    }

    /// Takes the value's next byte. Returns whether the byte is the bracket that closes the value.
    fn feed(&mut self, byte: u8) -> bool {
        if self.is_escaped {
            self.is_escaped = false;
        } else if self.is_in_string {
            self.is_escaped = byte == b'\\';
            self.is_in_string = byte != b'"';
        } else {
            match byte {
                b'"' => self.is_in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth <= 1 => return true,
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
        }
        false
    }
}

/// The elements of an array, or objects that each take several lines.
pub struct JsonValues {
    text: Text,
    value: Vec<u8>,
    line: u64,
    is_in_array: bool,
}

impl JsonValues {
    pub fn new(text: Text) -> Self {
        Self { text, value: Vec::new(), line: 1, is_in_array: false }
    }
}

impl Records for JsonValues {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        self.value.clear();
        let mut nesting = Nesting::default();
        let mut first_line = self.line;

        while let Some(&byte) = self.text.fill_buf()?.first() {
            let is_separator = nesting.is_at_top() && (byte.is_ascii_whitespace() || matches!(byte, b',' | b']'));
            if is_separator && !self.value.is_empty() {
                // A value without brackets ends here. The separator is left for the next call.
                return Ok(Some(whole_record(first_line, &self.value)));
            }

            self.text.consume(1);
            if byte == b'\n' {
                self.line += 1;
            }

            let opens_array = nesting.is_at_top() && byte == b'[' && !self.is_in_array;
            if is_separator || opens_array {
                match byte {
                    b'[' => self.is_in_array = true,
                    b']' => self.is_in_array = false,
                    _ => {}
                }
                first_line = self.line;
                continue;
            }

            // The value is put on one line, so that it can be saved among JSON Lines.
            let is_line_break = !nesting.is_in_string && matches!(byte, b'\n' | b'\r');
            self.value.push(if is_line_break { b' ' } else { byte });
            if nesting.feed(byte) {
                return Ok(Some(whole_record(first_line, &self.value)));
            }
        }

        stop_reading(&mut self.text);
        let was_in_array = std::mem::take(&mut self.is_in_array);
        if was_in_array || !self.value.is_empty() {
            return Ok(Some(cut_record(first_line, &self.value)));
        }
        Ok(None)
    }
}

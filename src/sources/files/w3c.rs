//! The W3C's extended log format, as CloudFront and IIS write it. A `#Fields:` line names the columns of the
//! lines below it, and `-` is no value.

use std::sync::Arc;

use anyhow::{Context, Result};
use csv::{ReaderBuilder, StringRecord};

use super::lines::Lines;
use super::table::columns;
use super::{Body, Ending, NOT_UTF8, Record, Records, Text};
use crate::decode::{Columns, Decoder, MAX_RECORD_BYTES};

/// The names, if this is a `#Fields:` line.
pub fn field_names(line: &[u8]) -> Option<&[u8]> {
    let (directive, names) = line.trim_ascii().split_at_checked("#Fields:".len())?;
    directive.eq_ignore_ascii_case(b"#Fields:").then_some(names.trim_ascii())
}

struct Fields {
    line: Vec<u8>,
    columns: Columns,
    width: usize,
    /// Of a line without tabs.
    delimiter: u8,
}

impl Fields {
    fn parse(line: &[u8], decoder: &Decoder) -> Result<Self> {
        let names = field_names(line).unwrap_or_default().split(|byte| b" \t,".contains(byte));
        let names: csv::ByteRecord = names.filter(|name| !name.is_empty()).collect();
        let lacking = || format!("#Fields does not have the columns {}", decoder.wanted_columns());
        let columns = columns(&names, decoder)?.with_context(lacking)?;
        let width = names.len();
        let delimiter = if line.contains(&b',') { b',' } else { b' ' };
        Ok(Self { line: line.trim_ascii().into(), columns, width, delimiter })
    }

    fn split(&self, line: &str, cells: &mut StringRecord) {
        let delimiter = if line.contains('\t') { b'\t' } else { self.delimiter };
        let mut add = |cell: &str| cells.push_field(if cell == "-" { "" } else { cell });
        if delimiter == b'\t' || !line.contains('"') {
            return line.split(char::from(delimiter)).for_each(add);
        }
        let mut quoted = ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(line.as_bytes());
        quoted.records().flatten().for_each(|record| record.iter().for_each(&mut add));
    }
}

pub struct W3cLog {
    lines: Lines,
    decoder: Arc<Decoder>,
    first_line: Vec<u8>,
    fields: Fields,
    /// Once the columns have changed, a line is saved for mending below its own `#Fields:`.
    with_fields: Option<Vec<u8>>,
    cells: StringRecord,
    not_utf8: String,
}

impl W3cLog {
    /// `text` has only directives above `fields`.
    pub fn new(text: Text, fields: &[u8], decoder: &Arc<Decoder>) -> Result<Self> {
        let fields = Fields::parse(fields, decoder)?;
        let not_utf8 = format!("the line {NOT_UTF8}");
        let lines = Lines::new(text);
        let first_line = fields.line.clone();
        let cells = StringRecord::new();
        Ok(Self { lines, decoder: decoder.clone(), first_line, fields, with_fields: None, cells, not_utf8 })
    }
}

impl Records for W3cLog {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        loop {
            if !self.lines.advance()? {
                return Ok(None);
            }
            match self.lines.line() {
                // One that is still being written has nothing below it.
                line if field_names(line).is_some() && line != self.fields.line && !self.lines.is_unended => {
                    self.fields = Fields::parse(line, &self.decoder).context(format!("line {}", self.lines.number))?;
                    self.with_fields = Some(Vec::new());
                }
                // Logs that were joined may have a byte-order mark in the middle.
                [b'#', ..] | [0xef, 0xbb, 0xbf, b'#', ..] => {}
                _ => break,
            }
        }
        let content = self.lines.line();
        self.cells.clear();
        let text = std::str::from_utf8(content).ok().filter(|text| text.len() <= MAX_RECORD_BYTES);
        text.iter().for_each(|text| self.fields.split(text, &mut self.cells));
        let (ending, body) = match (self.cells.len() == self.fields.width, self.lines.is_unended) {
            (true, is_unended) => {
                (if is_unended { Ending::Open } else { Ending::Whole }, Body::Row(&self.cells, &self.fields.columns))
            }
            (false, true) => (Ending::Cut, Body::Bad("the file ends in the middle of a line")),
            _ if content.len() > MAX_RECORD_BYTES => (Ending::Whole, Body::Bad("the line is over 1 MiB")),
            _ if text.is_none() => (Ending::Whole, Body::Bad(&self.not_utf8)),
            _ => (Ending::Whole, Body::Bad("the line has more or fewer values than #Fields has names")),
        };
        let raw = self.with_fields.as_mut().map_or(content, |raw| {
            *raw = [&self.fields.line, content].join(&b'\n');
            raw
        });
        Ok(Some(Record { line: self.lines.number, raw, content, ending, body }))
    }

    fn header(&self) -> &[u8] {
        &self.first_line
    }
}

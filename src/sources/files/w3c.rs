//! The W3C's extended log format, as CloudFront and IIS write it. A `#Fields:` line names the columns of the
//! lines below it, and `-` is no value.

use std::sync::Arc;

use anyhow::{Context, Result};
use csv::{ReaderBuilder, StringRecord};

use super::lines::Lines;
use super::table::columns;
use super::{Body, Ending, NOT_UTF8, Record, Records, Text, UTF8_BOM};
use crate::decode::{Columns, Decoder, MAX_RECORD_BYTES};

/// The names of the columns, if this is a `#Fields:` line.
pub fn field_names(line: &[u8]) -> Option<&[u8]> {
    let (directive, names) = line.trim_ascii().split_at_checked("#Fields:".len())?;
    if !directive.eq_ignore_ascii_case(b"#Fields:") {
        return None;
    }
    Some(names.trim_ascii())
}

/// Logs that were joined may have a byte-order mark in the middle, before a directive.
fn is_directive(line: &[u8]) -> bool {
    line.strip_prefix(UTF8_BOM).unwrap_or(line).starts_with(b"#")
}

/// A `#Fields:` line, and what it says of the lines below.
struct Fields {
    line: Vec<u8>,
    columns: Columns,
    width: usize,
    /// Separates the cells of a line that has no tabs.
    delimiter: u8,
}

impl Fields {
    fn parse(line: &[u8], decoder: &Decoder) -> Result<Self> {
        let names = field_names(line).unwrap_or_default().split(|byte| b" \t,".contains(byte));
        let names: csv::ByteRecord = names.filter(|name| !name.is_empty()).collect();

        let lacking = || format!("#Fields does not have the columns {}", decoder.wanted_columns());
        let columns = columns(&names, decoder)?.with_context(lacking)?;
        let delimiter = if line.contains(&b',') { b',' } else { b' ' };
        Ok(Self { line: line.trim_ascii().into(), columns, width: names.len(), delimiter })
    }

    fn split(&self, line: &str, cells: &mut StringRecord) {
        let delimiter = if line.contains('\t') { b'\t' } else { self.delimiter };
        let mut add = |cell: &str| cells.push_field(if cell == "-" { "" } else { cell });

        if delimiter == b'\t' || !line.contains('"') {
            for cell in line.split(char::from(delimiter)) {
                add(cell);
            }
            return;
        }

        let mut quoted = ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(line.as_bytes());
        for record in quoted.records().flatten() {
            for cell in &record {
                add(cell);
            }
        }
    }
}

pub struct W3cLog {
    lines: Lines,
    decoder: Arc<Decoder>,
    first_fields_line: Vec<u8>,
    fields: Fields,
    /// The current line below its `#Fields:` line. Once the columns have changed, a line is saved for mending in this
    /// form. `None` until then.
    line_with_fields: Option<Vec<u8>>,
    cells: StringRecord,
    not_utf8_cause: String,
}

impl W3cLog {
    /// `text` has only directives above `fields`.
    pub fn new(text: Text, fields: &[u8], decoder: &Arc<Decoder>) -> Result<Self> {
        let fields = Fields::parse(fields, decoder)?;
        Ok(Self {
            lines: Lines::new(text),
            decoder: decoder.clone(),
            first_fields_line: fields.line.clone(),
            fields,
            line_with_fields: None,
            cells: StringRecord::new(),
            not_utf8_cause: format!("the line {NOT_UTF8}"),
        })
    }

    /// Moves to the next line that is not a directive, and follows any change of columns on the way. Returns whether
    /// there is such a line.
    fn advance(&mut self) -> Result<bool> {
        while self.lines.advance()? {
            let line = self.lines.line();
            if !is_directive(line) {
                return Ok(true);
            }

            // A `#Fields:` line that is still being written has no lines below it.
            if field_names(line).is_some() && line != self.fields.line && !self.lines.is_unended {
                self.fields = Fields::parse(line, &self.decoder).context(format!("line {}", self.lines.number))?;
                self.line_with_fields = Some(Vec::new());
            }
        }
        Ok(false)
    }
}

impl Records for W3cLog {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        if !self.advance()? {
            return Ok(None);
        }

        let content = self.lines.line();
        let is_too_long = content.len() > MAX_RECORD_BYTES;
        let text = std::str::from_utf8(content);
        self.cells.clear();
        if !is_too_long && let Ok(text) = text {
            self.fields.split(text, &mut self.cells);
        }

        let has_all_cells = self.cells.len() == self.fields.width;
        let ending = if !self.lines.is_unended {
            Ending::Whole
        } else if has_all_cells {
            Ending::Open
        } else {
            Ending::Cut
        };

        let body = if has_all_cells {
            Body::Row(&self.cells, &self.fields.columns)
        } else if ending == Ending::Cut {
            Body::Bad("the file ends in the middle of a line")
        } else if is_too_long {
            Body::Bad("the line is over 1 MiB")
        } else if text.is_err() {
            Body::Bad(&self.not_utf8_cause)
        } else {
            Body::Bad("the line has more or fewer values than #Fields has names")
        };

        let raw = match &mut self.line_with_fields {
            Some(line_with_fields) => {
                *line_with_fields = [self.fields.line.as_slice(), content].join(&b'\n');
                line_with_fields.as_slice()
            }
            None => content,
        };
        Ok(Some(Record { line: self.lines.number, raw, content, ending, body }))
    }

    fn header(&self) -> &[u8] {
        &self.first_fields_line
    }
}

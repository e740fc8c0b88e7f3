//! CSV and TSV. The header is the first row that holds the required columns, and the delimiter is the
//! one with which it does.

use std::io::Read;

use anyhow::{Result, anyhow, bail};
use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::lines::{is_ended, read_part};
use super::{Body, Ending, NOT_UTF8, Record, Records, Text};
use crate::event::{Columns, Decoder, MAX_RECORD_BYTES};

/// Past this, there is no telling where the next row starts.
const MAX_ROW_BYTES: usize = 16 * MAX_RECORD_BYTES;

fn reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text)
}

fn columns(row: &ByteRecord, decoder: &Decoder) -> Result<Option<Columns>> {
    let names: Vec<_> = row.iter().map(String::from_utf8_lossy).collect();
    // "a, "b"" keeps its quotes, since they do not start the cell.
    decoder
        .columns(&names.iter().map(|name| name.trim().trim_matches('"')).collect::<Vec<_>>())
        .map_err(|cause| anyhow!(cause))
}

pub struct Header {
    delimiter: u8,
    rows_above: usize,
}

impl Header {
    pub fn find(start: &[u8], decoder: &Decoder) -> Result<Option<Self>> {
        for delimiter in *b",;\t" {
            for (rows_above, row) in reader(start, delimiter).byte_records().flatten().enumerate() {
                if columns(&row, decoder)?.is_some() {
                    return Ok(Some(Self { delimiter, rows_above }));
                }
            }
        }
        Ok(None)
    }
}

/// Gives the CSV parser one line at a time, so that the text and the line of each row are known.
struct LineFeeder {
    text: Text,
    /// Since the last row ended, blank lines aside.
    row: Vec<u8>,
    given: usize,
    lines: u64,
    first_line: u64,
}

impl Read for LineFeeder {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.given == self.row.len() {
            if self.row.iter().all(|byte| matches!(byte, b'\r' | b'\n')) {
                self.row.clear();
                (self.given, self.first_line) = (0, self.lines + 1);
            }
            if self.row.len() > MAX_ROW_BYTES {
                return Err(std::io::Error::other(format!(
                    "line {}: the row is over 16 MiB; is a quote left open?",
                    self.first_line
                )));
            }
            self.lines += u64::from(read_part(&mut self.text, &mut self.row, MAX_ROW_BYTES + 1)? > 0);
        }
        let count = (&self.row[self.given..]).read(buffer)?;
        self.given += count;
        Ok(count)
    }
}

pub struct Table {
    reader: csv::Reader<LineFeeder>,
    header: ByteRecord,
    header_text: Vec<u8>,
    columns: Columns,
    cells: StringRecord,
    content: Vec<u8>,
    delimiter: u8,
}

fn read_row(reader: &mut csv::Reader<LineFeeder>, row: &mut ByteRecord) -> Result<bool> {
    let feeder = reader.get_mut();
    feeder.row.drain(..feeder.given);
    feeder.given = 0;
    Ok(reader.read_byte_record(row)?)
}

impl Table {
    pub fn new(text: Text, found: &Header, decoder: &Decoder) -> Result<Self> {
        let mut reader =
            reader(LineFeeder { text, row: Vec::new(), given: 0, lines: 0, first_line: 1 }, found.delimiter);
        let mut header = ByteRecord::new();
        for _ in 0..=found.rows_above {
            read_row(&mut reader, &mut header)?;
        }
        let Some(columns) = columns(&header, decoder)? else { bail!("a quote in its header is left open") };
        let header_text = without_break(&reader.get_ref().row).to_vec();
        Ok(Self {
            reader,
            header,
            header_text,
            columns,
            cells: StringRecord::new(),
            content: Vec::new(),
            delimiter: found.delimiter,
        })
    }

    /// A quote that is never closed takes the rows after it into one cell.
    fn swallowed_rows(&self) -> bool {
        let is_row =
            |line: &str| line.bytes().filter(|byte| *byte == self.delimiter).count() + 1 >= self.header.len().max(2);
        self.cells.iter().any(|cell| cell.lines().skip(1).any(is_row) && !cell.trim_start().starts_with(['{', '[']))
    }
}

fn without_break(row: &[u8]) -> &[u8] {
    let row = row.strip_suffix(b"\n").unwrap_or(row);
    row.strip_suffix(b"\r").unwrap_or(row)
}

impl Records for Table {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        let mut row = std::mem::take(&mut self.cells).into_byte_record();
        let is_blank = |cell: &[u8]| matches!(cell.trim_ascii(), b"" | b"\x1a");
        loop {
            if !read_row(&mut self.reader, &mut row)? {
                return Ok(None);
            }
            // Exports that were joined repeat their header.
            if !row.iter().all(is_blank) && row != self.header {
                break;
            }
        }
        self.content.clear();
        for cell in &row {
            self.content.extend_from_slice(cell.trim_ascii());
            self.content.push(0x1f);
        }
        self.content.pop();
        let feeder = self.reader.get_ref();
        let (line, raw) = (feeder.first_line, without_break(&feeder.row));
        let ending = match is_ended(&feeder.row) {
            true => Ending::Whole,
            false if row.len() < self.header.len() => Ending::Cut,
            false => Ending::Open,
        };
        let overflows = !row.iter().skip(self.header.len()).all(is_blank);
        // All the rest is in that encoding too, so going on would reject some rows and garble others.
        self.cells = StringRecord::from_byte_record(row).map_err(|_| anyhow!("line {line} {NOT_UTF8}"))?;
        let body = match () {
            () if feeder.lines > line && self.swallowed_rows() => {
                Body::Bad("a quote is left open, and takes in the rows below")
            }
            () if raw.len() > MAX_RECORD_BYTES => Body::Bad("the row is over 1 MiB"),
            () if overflows => Body::Bad("the row has more cells than the header; is a delimiter not quoted?"),
            () if ending == Ending::Cut => Body::Bad("the file ends in the middle of a row"),
            () => Body::Row(&self.cells, &self.columns),
        };
        Ok(Some(Record { line, raw, content: &self.content, ending, body }))
    }

    fn header(&self) -> &[u8] {
        &self.header_text
    }
}

//! CSV and TSV. The header is the first row that holds the required columns, and the delimiter is the
//! one with which it does.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::lines::{is_ended, read_part, without_break};
use super::{Body, Ending, NOT_UTF8, Record, Records, Text};
use crate::decode::{Columns, Decoder, MAX_RECORD_BYTES, is_grouped};

/// Past this, there is no telling where the next row starts.
const MAX_ROW_BYTES: usize = 16 * MAX_RECORD_BYTES;
/// More than a spreadsheet has.
const MAX_COLUMNS: usize = 20_000;

fn reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text)
}

pub fn columns(row: &ByteRecord, decoder: &Decoder) -> Result<Option<Columns>> {
    ensure!(row.len() <= MAX_COLUMNS, "it has a line of over 20,000 columns");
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
    /// Whether the last row of `start` is the header.
    pub fn find(start: &[u8], decoder: &Decoder) -> Result<Option<Self>> {
        for delimiter in *b",;\t" {
            if let Some((rows_above, row)) = reader(start, delimiter).byte_records().flatten().enumerate().last()
                && columns(&row, decoder)?.is_some()
            {
                return Ok(Some(Self { delimiter, rows_above }));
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
    at_end: bool,
    /// The header's width, if tabs separate the cells.
    tab_width: Option<usize>,
}

/// `mysql -B` never quotes, so a line that splits into the right number of cells may have one that just
/// starts with a quote. Returns it with those cells quoted, if it has any.
fn with_stray_quotes_as_text(line: &[u8], width: usize) -> Option<Vec<u8>> {
    let text = std::str::from_utf8(without_break(line)).ok().filter(|text| text.contains('"'))?;
    let is_stray = |at: usize, cell: &str| {
        let Some(rest) = cell.strip_prefix('"').map(|rest| rest.replace("\"\"", "")) else { return false };
        // The last cell may go on in the next line.
        rest.find('"').map_or(at + 1 < width, |closing| closing + 1 < rest.len())
    };
    let cell = |(at, cell): (usize, &str)| {
        if is_stray(at, cell) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell.into() }
    };
    let cells: Vec<String> = text.split('\t').enumerate().map(cell).collect();
    (cells.len() == width).then(|| [cells.join("\t").as_bytes(), &line[text.len()..]].concat())
}

impl Read for LineFeeder {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.given == self.row.len() {
            if self.row.iter().all(|byte| matches!(byte, b'\r' | b'\n')) {
                self.row.clear();
                self.given = 0;
                self.first_line = self.lines + 1;
            }
            if self.row.len() > MAX_ROW_BYTES {
                return Err(std::io::Error::other(format!(
                    "line {}: the row is over 16 MiB; is a quote left open?",
                    self.first_line
                )));
            }
            self.at_end = read_part(&mut self.text, &mut self.row, MAX_ROW_BYTES + 1)? == 0;
            self.lines += u64::from(!self.at_end);
            let width = self.tab_width.filter(|_| self.given == 0);
            if let Some(line) = width.and_then(|width| with_stray_quotes_as_text(&self.row, width)) {
                self.row = line;
            }
        }
        let count = (&self.row[self.given..]).read(buffer)?;
        self.given += count;
        Ok(count)
    }
}

/// Reads the whole file once more, and tells whether it has a decimal comma anywhere.
pub type LookAhead = Box<dyn FnOnce() -> bool>;

pub struct Table {
    name: String,
    reader: csv::Reader<LineFeeder>,
    header: ByteRecord,
    header_text: Vec<u8>,
    columns: Columns,
    cells: StringRecord,
    content: Vec<u8>,
    delimiter: u8,
    decoder: Arc<Decoder>,
    /// Of the first row, which shows whether rows end in a spare delimiter.
    width: Option<usize>,
    has_decimal_commas: bool,
    /// Is used up by the first number like 1.234.
    look_ahead: Option<LookAhead>,
    /// The first line with such a number that was taken for a decimal, until that is warned of. Only a pipe, which has no
    /// look ahead, can bring a decimal comma after it.
    first_point: Option<u64>,
    /// Why the latest row is ambiguous.
    doubt: String,
}

fn read_row(reader: &mut csv::Reader<LineFeeder>, row: &mut ByteRecord) -> Result<bool> {
    let feeder = reader.get_mut();
    feeder.row.drain(..feeder.given);
    feeder.given = 0;
    Ok(reader.read_byte_record(row)?)
}

impl Table {
    pub fn new(
        name: &str,
        text: Text,
        found: &Header,
        decoder: &Arc<Decoder>,
        look_ahead: Option<LookAhead>,
    ) -> Result<Self> {
        let feeder =
            LineFeeder { text, row: Vec::new(), given: 0, lines: 0, first_line: 1, at_end: false, tab_width: None };
        let mut reader = reader(feeder, found.delimiter);
        let mut header = ByteRecord::new();
        for _ in 0..=found.rows_above {
            read_row(&mut reader, &mut header)?;
        }
        let Some(columns) = columns(&header, decoder)? else { bail!("a quote in its header is left open") };
        for field in &columns.missing {
            tracing::warn!("{name} has no column that the settings name for {field}");
        }
        reader.get_mut().tab_width = (found.delimiter == b'\t').then_some(header.len());
        let header_text = without_break(&reader.get_ref().row).to_vec();
        Ok(Self {
            name: name.into(),
            reader,
            header,
            header_text,
            columns,
            cells: StringRecord::new(),
            content: Vec::new(),
            delimiter: found.delimiter,
            decoder: decoder.clone(),
            width: None,
            has_decimal_commas: false,
            look_ahead,
            first_point: None,
            doubt: String::new(),
        })
    }

    /// A quote that is never closed takes the rows after it into one cell.
    fn swallowed_rows(&self, raw: &[u8]) -> bool {
        let is_row =
            |line: &str| line.bytes().filter(|byte| *byte == self.delimiter).count() + 1 >= self.header.len().max(2);
        let is_json = |cell: &str| cell.trim_start().starts_with(['{', '[']);
        self.cells.iter().any(|cell| cell.lines().skip(1).any(is_row) && !is_json(cell))
            || (String::from_utf8_lossy(raw).lines().all(is_row) && !self.cells.iter().any(is_json))
    }

    /// Where decimals have a comma, 1.234 may be a thousand and more.
    fn has_ambiguous_point(&mut self, line: u64) -> bool {
        let numbers =
            self.columns.numbers.iter().filter_map(|number| Some((number, self.cells.get(number.column)?.trim())));
        let has_decimal_comma = |cell: &str| {
            cell.rsplit_once(',').is_some_and(|(_, rest)| rest.len() != 3 && rest.bytes().all(|b| b.is_ascii_digit()))
        };
        self.has_decimal_commas |= numbers.clone().any(|(_, cell)| has_decimal_comma(cell));
        let mut with_point = numbers.filter(|(_, cell)| is_grouped(cell, '.')).map(|(number, _)| number).peekable();
        let has_point = with_point.peek().is_some();
        if let Some(look_ahead) = self.look_ahead.take_if(|_| has_point && !self.has_decimal_commas) {
            self.has_decimal_commas = look_ahead();
        }
        // Semicolons come from a locale with decimal commas.
        let doubted =
            with_point.find(|number| self.has_decimal_commas || (self.delimiter == b';' && !number.is_measurement));
        let is_ambiguous = doubted.is_some();
        if let Some(number) = doubted {
            let field = &number.field;
            self.doubt =
                format!("{field}: is ambiguous: in this file a point may mark thousands; write it without one");
        }
        if has_point && !is_ambiguous {
            self.first_point.get_or_insert(line);
        }
        if let Some(first) = self.first_point.take_if(|_| self.has_decimal_commas) {
            tracing::warn!(
                "{}: line {line} has a decimal comma, but from line {first} up to it, numbers such as 1.234 were read \
                as decimals; if their point marks thousands, they are a thousand times too small",
                self.name
            );
        }
        is_ambiguous
    }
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
        let line = feeder.first_line;
        if self.header.iter().any(|name| name == &row[0]) && columns(&row, &self.decoder)?.is_some() {
            bail!("line {line} is a header with other columns than the first; split the file there");
        }
        let is_cut_character = |cell: &[u8]| std::str::from_utf8(cell).is_err_and(|error| error.error_len().is_none());
        let ending = match (feeder.at_end, is_ended(&feeder.row)) {
            (false, _) => Ending::Whole,
            // Only inside quotes does the parser read on past a line break.
            (true, true) => Ending::Cut,
            _ if row.len() < self.header.len() || row.iter().next_back().is_some_and(is_cut_character) => Ending::Cut,
            _ => Ending::Open,
        };
        let usual_width = *self.width.get_or_insert(row.len());
        let overflows =
            row.len() > usual_width.max(self.header.len()) || !row.iter().skip(self.header.len()).all(is_blank);
        self.cells = match StringRecord::from_byte_record(row) {
            Ok(cells) => cells,
            Err(_) if ending == Ending::Cut => StringRecord::new(),
            // All the rest is in that encoding too, so going on would reject some rows and garble others.
            Err(_) => bail!("line {line} {NOT_UTF8}"),
        };
        let is_ambiguous = self.has_ambiguous_point(line);
        let feeder = self.reader.get_ref();
        let raw = without_break(&feeder.row);
        let row = Body::Row(&self.cells, &self.columns);
        let body = match () {
            () if feeder.lines > line && self.swallowed_rows(raw) => {
                row.rejected("a quote is left open, and takes in the rows below")
            }
            () if raw.len() > MAX_RECORD_BYTES => row.rejected("the row is over 1 MiB"),
            () if overflows => row.rejected("the row has more cells than the header; is a delimiter not quoted?"),
            () if ending == Ending::Cut => row.rejected("the file ends in the middle of a row"),
            () if is_ambiguous => row.rejected(&self.doubt),
            () => row,
        };
        Ok(Some(Record { line, raw, content: &self.content, ending, body }))
    }

    fn header(&self) -> &[u8] {
        &self.header_text
    }

    fn is_table(&self) -> bool {
        true
    }

    fn has_decimal_commas(&self) -> bool {
        self.has_decimal_commas
    }
}

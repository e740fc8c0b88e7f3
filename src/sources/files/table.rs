//! CSV and TSV. The header is the first row that holds the required columns when it is split at commas, semicolons
//! or tabs. The character that splits the header so is the file's delimiter.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::lines::{is_ended, read_part, without_break};
use super::{Body, Ending, NOT_UTF8, Record, Records, Text};
use crate::decode::{Columns, Decoder, MAX_RECORD_BYTES, is_grouped};

/// Past this size, there is no telling where the next row starts.
const MAX_ROW_BYTES: usize = 16 * MAX_RECORD_BYTES;
/// More columns than a spreadsheet has.
const MAX_COLUMNS: usize = 20_000;
/// Separates the cells in a record's `content`. This is ASCII's unit separator.
const CELL_SEPARATOR: u8 = 0x1f;

fn reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text)
}

/// The columns, if `row` is a header that holds the required columns.
pub fn columns(row: &ByteRecord, decoder: &Decoder) -> Result<Option<Columns>> {
    ensure!(row.len() <= MAX_COLUMNS, "it has a line of over 20,000 columns");

    let cells: Vec<_> = row.iter().map(String::from_utf8_lossy).collect();
    // In `a, "b"` the parser leaves the quotes around b, since they do not start the cell.
    let names: Vec<&str> = cells.iter().map(|cell| cell.trim().trim_matches('"')).collect();
    decoder.columns(&names).map_err(|cause| anyhow!(cause))
}

pub struct Header {
    delimiter: u8,
    rows_above: usize,
}

impl Header {
    /// `Some` if the last row of `start` is the header.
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
    /// The text since the last row ended, without any blank lines before it.
    row: Vec<u8>,
    /// How much of `row` the parser has been given.
    bytes_given: usize,
    lines_read: u64,
    /// The line on which `row` starts.
    first_line: u64,
    is_at_end: bool,
    /// The header's width, if tabs separate the cells.
    tab_width: Option<usize>,
}

/// `mysql -B` never quotes, so a cell may start with a quote that is only text. Returns the line with such cells
/// quoted properly. `None` if the line has no quote, or does not split into `width` cells.
fn with_stray_quotes_as_text(line: &[u8], width: usize) -> Option<Vec<u8>> {
    let text = std::str::from_utf8(without_break(line)).ok()?;
    if !text.contains('"') {
        return None;
    }

    let mut cells = Vec::new();
    for (index, cell) in text.split('\t').enumerate() {
        let is_last = index + 1 >= width;
        if has_stray_quote(cell, is_last) {
            cells.push(format!("\"{}\"", cell.replace('"', "\"\"")));
        } else {
            cells.push(cell.to_owned());
        }
    }
    if cells.len() != width {
        return None;
    }

    let line_break = &line[text.len()..];
    Some([cells.join("\t").as_bytes(), line_break].concat())
}

/// Whether the cell starts with a quote that does not enclose the cell.
fn has_stray_quote(cell: &str, is_last: bool) -> bool {
    let Some(rest) = cell.strip_prefix('"') else { return false };
    let rest = rest.replace("\"\"", "");
    match rest.find('"') {
        Some(closing) => closing + 1 < rest.len(),
        // The last cell may go on in the next line.
        None => !is_last,
    }
}

impl LineFeeder {
    fn new(text: Text) -> Self {
        Self { text, row: Vec::new(), bytes_given: 0, lines_read: 0, first_line: 1, is_at_end: false, tab_width: None }
    }

    /// Appends the next line to `row`.
    fn read_line(&mut self) -> std::io::Result<()> {
        if self.row.iter().all(|byte| matches!(byte, b'\r' | b'\n')) {
            self.row.clear();
            self.bytes_given = 0;
            self.first_line = self.lines_read + 1;
        }
        if self.row.len() > MAX_ROW_BYTES {
            return Err(std::io::Error::other(format!(
                "line {}: the row is over 16 MiB; is a quote left open?",
                self.first_line
            )));
        }

        self.is_at_end = read_part(&mut self.text, &mut self.row, MAX_ROW_BYTES + 1)? == 0;
        if !self.is_at_end {
            self.lines_read += 1;
        }

        let starts_row = self.bytes_given == 0;
        if starts_row
            && let Some(width) = self.tab_width
            && let Some(line) = with_stray_quotes_as_text(&self.row, width)
        {
            self.row = line;
        }
        Ok(())
    }
}

impl Read for LineFeeder {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.bytes_given == self.row.len() {
            self.read_line()?;
        }

        let count = (&self.row[self.bytes_given..]).read(buffer)?;
        self.bytes_given += count;
        Ok(count)
    }
}

/// Reads the whole file once more, and tells whether the file has a decimal comma anywhere.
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
    /// The number of cells in the first row, which shows whether rows end in a spare delimiter.
    first_row_width: Option<usize>,
    has_decimal_commas: bool,
    /// The first number like 1.234 uses up the look-ahead.
    look_ahead: Option<LookAhead>,
    /// The first line on which a number like 1.234 was read as a decimal. A later decimal comma causes a warning, which
    /// clears this field. Only a pipe, which has no look-ahead, can bring a decimal comma after such a line.
    first_line_with_point: Option<u64>,
    /// Why the latest row is ambiguous.
    ambiguity: String,
}

fn read_row(reader: &mut csv::Reader<LineFeeder>, row: &mut ByteRecord) -> Result<bool> {
    let feeder = reader.get_mut();
    feeder.row.drain(..feeder.bytes_given);
    feeder.bytes_given = 0;
    Ok(reader.read_byte_record(row)?)
}

/// DOS's end-of-file mark, 0x1a, counts as blank.
fn is_blank(cell: &[u8]) -> bool {
    matches!(cell.trim_ascii(), b"" | b"\x1a")
}

fn ends_in_cut_character(cell: &[u8]) -> bool {
    std::str::from_utf8(cell).is_err_and(|error| error.error_len().is_none())
}

/// A comma before exactly three digits may mark thousands, and so does not count.
fn has_decimal_comma(cell: &str) -> bool {
    let Some((_, fraction)) = cell.rsplit_once(',') else { return false };
    fraction.len() != 3 && fraction.bytes().all(|byte| byte.is_ascii_digit())
}

impl Table {
    pub fn new(
        name: &str,
        text: Text,
        found: &Header,
        decoder: &Arc<Decoder>,
        look_ahead: Option<LookAhead>,
    ) -> Result<Self> {
        let mut reader = reader(LineFeeder::new(text), found.delimiter);
        let mut header = ByteRecord::new();
        for _ in 0..=found.rows_above {
            read_row(&mut reader, &mut header)?;
        }

        let Some(columns) = columns(&header, decoder)? else { bail!("a quote in its header is left open") };
        for field in &columns.missing {
            tracing::warn!("{name} has no column that the settings name for {field}");
        }

        if found.delimiter == b'\t' {
            reader.get_mut().tab_width = Some(header.len());
        }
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
            first_row_width: None,
            has_decimal_commas: false,
            look_ahead,
            first_line_with_point: None,
            ambiguity: String::new(),
        })
    }

    /// Reads the next row that is neither blank nor the header again. Returns whether there is such a row.
    fn read_data_row(&mut self, row: &mut ByteRecord) -> Result<bool> {
        while read_row(&mut self.reader, row)? {
            // Exports that were joined repeat their header.
            if !row.iter().all(is_blank) && *row != self.header {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn set_content(&mut self, row: &ByteRecord) {
        self.content.clear();
        for cell in row {
            self.content.extend_from_slice(cell.trim_ascii());
            self.content.push(CELL_SEPARATOR);
        }
        self.content.pop();
    }

    fn is_other_header(&self, row: &ByteRecord) -> Result<bool> {
        let starts_with_column_name = self.header.iter().any(|name| name == &row[0]);
        Ok(starts_with_column_name && columns(row, &self.decoder)?.is_some())
    }

    fn ending_of(&self, row: &ByteRecord) -> Ending {
        let feeder = self.reader.get_ref();
        if !feeder.is_at_end {
            return Ending::Whole;
        }

        // Only inside quotes does the parser read on past a line break.
        let is_in_quotes = is_ended(&feeder.row);
        let lacks_cells = row.len() < self.header.len();
        if is_in_quotes || lacks_cells || row.iter().next_back().is_some_and(ends_in_cut_character) {
            return Ending::Cut;
        }
        Ending::Open
    }

    /// Blank cells past the header's width are allowed, as far as the first row has such cells too.
    fn has_extra_cells(&mut self, row: &ByteRecord) -> bool {
        let first_row_width = *self.first_row_width.get_or_insert(row.len());
        let header_width = self.header.len();
        row.len() > first_row_width.max(header_width) || !row.iter().skip(header_width).all(is_blank)
    }

    /// A quote that is never closed takes the rows after it into one cell.
    fn has_swallowed_rows(&self, raw: &[u8]) -> bool {
        let looks_like_row = |line: &str| {
            let cell_count = line.bytes().filter(|byte| *byte == self.delimiter).count() + 1;
            cell_count >= self.header.len().max(2)
        };
        let is_json = |cell: &str| cell.trim_start().starts_with(['{', '[']);

        let holds_row = |cell: &str| cell.lines().skip(1).any(looks_like_row) && !is_json(cell);
        if self.cells.iter().any(holds_row) {
            return true;
        }
        String::from_utf8_lossy(raw).lines().all(looks_like_row) && !self.cells.iter().any(is_json)
    }

    /// Where decimals have a comma, the point in 1.234 may mark thousands. Sets `ambiguity` for such a row.
    fn has_ambiguous_point(&mut self, line: u64) -> bool {
        let numbers =
            self.columns.numbers.iter().filter_map(|number| Some((number, self.cells.get(number.column)?.trim())));
        self.has_decimal_commas |= numbers.clone().any(|(_, cell)| has_decimal_comma(cell));

        let mut with_point = numbers.filter(|(_, cell)| is_grouped(cell, '.')).map(|(number, _)| number).peekable();
        if with_point.peek().is_none() {
            return false;
        }

        if !self.has_decimal_commas
            && let Some(look_ahead) = self.look_ahead.take()
        {
            self.has_decimal_commas = look_ahead();
        }

        // Semicolons come from a locale with decimal commas.
        let has_semicolons = self.delimiter == b';';
        let ambiguous = with_point.find(|number| self.has_decimal_commas || (has_semicolons && !number.is_measurement));
        let Some(number) = ambiguous else {
            self.first_line_with_point.get_or_insert(line);
            return false;
        };

        let field = &number.field;
        self.ambiguity =
            format!("{field}: is ambiguous: in this file a point may mark thousands; write it without one");
        true
    }

    /// Warns once if a decimal comma has turned up after numbers like 1.234 were read as decimals.
    fn warn_of_earlier_points(&mut self, line: u64) {
        if self.has_decimal_commas
            && let Some(first) = self.first_line_with_point.take()
        {
            tracing::warn!(
                "{}: line {line} has a decimal comma, but from line {first} up to it, numbers such as 1.234 were read \
                as decimals; if their point marks thousands, they are a thousand times too small",
                self.name
            );
        }
    }
}

impl Records for Table {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        let mut row = std::mem::take(&mut self.cells).into_byte_record();
        if !self.read_data_row(&mut row)? {
            return Ok(None);
        }
        self.set_content(&row);

        let line = self.reader.get_ref().first_line;
        if self.is_other_header(&row)? {
            bail!("line {line} is a header with other columns than the first; split the file there");
        }

        let ending = self.ending_of(&row);
        let has_extra_cells = self.has_extra_cells(&row);
        self.cells = match StringRecord::from_byte_record(row) {
            Ok(cells) => cells,
            Err(_) if ending == Ending::Cut => StringRecord::new(),
            // The rest of the file is in the same encoding, so going on would reject some rows and garble others.
            Err(_) => bail!("line {line} {NOT_UTF8}"),
        };

        let is_ambiguous = self.has_ambiguous_point(line);
        self.warn_of_earlier_points(line);

        let feeder = self.reader.get_ref();
        let raw = without_break(&feeder.row);
        let has_several_lines = feeder.lines_read > line;
        let row = Body::Row(&self.cells, &self.columns);
        let body = if has_several_lines && self.has_swallowed_rows(raw) {
            row.rejected("a quote is left open, and takes in the rows below")
        } else if raw.len() > MAX_RECORD_BYTES {
            row.rejected("the row is over 1 MiB")
        } else if has_extra_cells {
            row.rejected("the row has more cells than the header; is a delimiter not quoted?")
        } else if ending == Ending::Cut {
            row.rejected("the file ends in the middle of a row")
        } else if is_ambiguous {
            row.rejected(&self.ambiguity)
        } else {
            row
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

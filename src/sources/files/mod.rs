//! Files of events, read as streams. A file's content tells whether it is JSON Lines, a JSON array, CSV, TSV, a W3C log
//! or Avro. If the mapping has a pattern, a file is read as lines of text.

mod avro;
mod block;
mod bounds;
mod grouped;
mod json;
mod lines;
mod prefix;
mod rejects;
mod table;
mod w3c;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use encoding_rs::Encoding;
use indicatif::ProgressBar;
pub use prefix::{Prefix, PrefixIndex, Survey};
pub use rejects::Rejects;
use serde::de::IgnoredAny;

pub use self::block::Block;
use self::bounds::{Bounded, SinceLastRecord};
use self::grouped::GroupedRows;
use self::json::{JsonLines, JsonValues};
use self::lines::Lines;
use self::table::{Header, LookAhead, Table};
use self::w3c::W3cLog;
use crate::decode::{Columns, Decoded, Decoder, Metadata, RowGroups, Rows};
use crate::terminal::printable;
use crate::util::without_log;

/// A table's header must lie within so many lines, and so many bytes, of the start of the file.
const MAX_TITLE_LINES: usize = 100;
const MAX_TITLE_BYTES: usize = 4 << 20;
const BUFFER_BYTES: usize = 1 << 16;
const UTF8_BOM: &[u8] = "\u{feff}".as_bytes();
/// What a text decoder puts in place of bytes that are not in its encoding.
const REPLACEMENT_CHARACTER: &[u8] = "\u{fffd}".as_bytes();
const NOT_UTF8: &str = "is not UTF-8 text; name the file's encoding with --encoding, such as --encoding cp949";

type Text = Box<dyn BufRead>;

pub struct Input {
    pub name: String,
    /// `None` is standard input.
    path: Option<PathBuf>,
    encoding: Option<&'static Encoding>,
    /// Known once the input has been opened.
    has_bom: OnceLock<bool>,
    /// Known once a table has had to look ahead.
    has_decimal_commas: Arc<OnceLock<bool>>,
    /// The temporary copy of a pipe, which is deleted with the input.
    copy: Option<tempfile::TempPath>,
}

impl Input {
    pub fn new(path: &Path, encoding: Option<&'static Encoding>) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::unchecked("standard input".into(), None, encoding));
        }

        let name = printable(&path.to_string_lossy());
        let metadata = std::fs::metadata(path).with_context(|| format!("cannot read {name}"))?;
        if metadata.is_dir() {
            bail!("{name} is a folder; name the files in it");
        }
        Ok(Self::unchecked(name, Some(path.into()), encoding))
    }

    fn unchecked(name: String, path: Option<PathBuf>, encoding: Option<&'static Encoding>) -> Self {
        Self { name, path, encoding, has_bom: OnceLock::new(), has_decimal_commas: Arc::default(), copy: None }
    }

    /// The encoding that the user named, unless a byte-order mark overrules it.
    pub fn encoding(&self) -> Option<&'static Encoding> {
        if self.has_bom.get() == Some(&true) {
            return None;
        }
        self.encoding
    }

    fn bytes(&self) -> Result<Box<dyn Read>> {
        let Some(path) = &self.path else { return Ok(Box::new(std::io::stdin())) };
        let file = File::open(path).with_context(|| format!("cannot read {}", self.name))?;
        Ok(Box::new(file))
    }

    fn is_regular_file(&self) -> bool {
        self.path.as_ref().is_some_and(|path| path.is_file())
    }

    /// Copies a pipe to a temporary file, so that the input can be opened again.
    pub fn rereadable(self) -> Result<Self> {
        if self.is_regular_file() {
            return Ok(self);
        }

        let mut copy = tempfile::NamedTempFile::new()?;
        std::io::copy(&mut self.bytes()?, &mut copy)
            .with_context(|| format!("cannot copy {} to a temporary file", self.name))?;
        let copy = copy.into_temp_path();
        Ok(Self { path: Some(copy.to_path_buf()), copy: Some(copy), ..self })
    }

    /// `None` for a pipe.
    pub fn absolute_path(&self) -> Option<String> {
        if self.copy.is_some() {
            return None;
        }
        let path = self.path.as_ref()?;
        std::path::absolute(path).ok()?.into_os_string().into_string().ok()
    }

    pub fn size(&self) -> Option<u64> {
        let metadata = std::fs::metadata(self.path.as_ref()?).ok()?;
        Some(metadata.len())
    }

    pub fn open(&self, decoder: &Arc<Decoder>, progress: &ProgressBar) -> Result<Box<dyn Records>> {
        self.open_with(decoder, progress, self.look_ahead(decoder))
    }

    /// `None` for a pipe, which cannot be read twice. An error ends the look-ahead, and the main reading reports it.
    fn look_ahead(&self, decoder: &Arc<Decoder>) -> Option<LookAhead> {
        if !self.is_regular_file() {
            return None;
        }

        let input = Self::unchecked(self.name.clone(), self.path.clone(), self.encoding);
        let decoder = decoder.clone();
        let find_decimal_comma = move || {
            let mut records = input.open_with(&decoder, &ProgressBar::hidden(), None)?;
            while !records.has_decimal_commas() && records.next()?.is_some() {}
            anyhow::Ok(records.has_decimal_commas())
        };

        let known = self.has_decimal_commas.clone();
        Some(Box::new(move || *known.get_or_init(|| without_log(find_decimal_comma).unwrap_or(false))))
    }

    fn open_with(
        &self,
        decoder: &Arc<Decoder>,
        progress: &ProgressBar,
        look_ahead: Option<LookAhead>,
    ) -> Result<Box<dyn Records>> {
        let mut bytes = self.unpacked_bytes(progress)?;
        if bytes.fill_buf()?.starts_with(&avro::MAGIC) {
            return Ok(Box::new(avro::Container::new(bytes, decoder)?));
        }

        let has_bom = Encoding::for_bom(bytes.fill_buf()?).is_some();
        self.has_bom.set(has_bom).ok();
        let encoding = self.encoding();
        let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let utf8 = builder.encoding(encoding).strip_bom(true).utf8_passthru(true).build(bytes);

        let since_last_record = SinceLastRecord::default();
        let bounded = Bounded { reader: utf8, since_last_record: since_last_record.clone() };
        let text = Box::new(BufReader::with_capacity(BUFFER_BYTES, bounded));
        let records = recognise(&self.name, text, decoder, look_ahead)?;
        let file = TextFile { records, since_last_record, is_transcoded: encoding.is_some() };

        if file.records.is_table()
            && let Some(groups) = RowGroups::new(decoder)
        {
            return Ok(Box::new(GroupedRows::new(file, groups)));
        }
        Ok(Box::new(file))
    }

    /// The input's bytes, unpacked if the input starts with gzip's magic number.
    fn unpacked_bytes(&self, progress: &ProgressBar) -> Result<Box<dyn BufRead>> {
        let mut bytes = BufReader::with_capacity(BUFFER_BYTES, progress.wrap_read(self.bytes()?));
        match bytes.fill_buf()? {
            [0x1f, 0x8b, ..] => Ok(Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(bytes)))),
            [b'P', b'K', 3, 4, ..] => bail!("it is a zip archive or a spreadsheet; unpack it, or save it as CSV"),
            _ => Ok(Box::new(bytes)),
        }
    }
}

/// The records of a file in any text format.
struct TextFile {
    records: Box<dyn Records>,
    since_last_record: SinceLastRecord,
    /// In a transcoded file, a record is rejected if decoding had to replace any of its bytes.
    is_transcoded: bool,
}

impl Records for TextFile {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        self.since_last_record.reset();
        let Some(mut record) = self.records.next()? else { return Ok(None) };

        if self.is_transcoded && memchr::memmem::find(record.raw, REPLACEMENT_CHARACTER).is_some() {
            record.body = record.body.rejected("the line is not in the encoding that --encoding names");
        }
        Ok(Some(record))
    }

    fn header(&self) -> &[u8] {
        self.records.header()
    }

    fn has_decimal_commas(&self) -> bool {
        self.records.has_decimal_commas()
    }
}

/// The records in a request's body: JSON Lines, an array's elements, objects of several lines, or lines for a pattern.
pub fn in_memory(body: Bytes, decoder: &Decoder) -> Box<dyn Records> {
    let body = body.slice_ref(body.strip_prefix(UTF8_BOM).unwrap_or(&body));
    if decoder.reads_lines() {
        return Box::new(Lines::new(Box::new(Cursor::new(body))));
    }

    let first_line = body.trim_ascii_start().split(|byte| *byte == b'\n').next().unwrap_or_default();
    let is_array = first_line.starts_with(b"[");
    let is_json_values = is_array || (!is_valid_json(first_line) && is_valid_json(&body));

    let text = Box::new(Cursor::new(body));
    if is_json_values {
        return Box::new(JsonValues::new(text));
    }
    Box::new(JsonLines(Lines::new(text)))
}

/// Whether `bytes` holds nothing but whole JSON values.
fn is_valid_json(bytes: &[u8]) -> bool {
    serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>().all(|value| value.is_ok())
}

/// Finds the format of `text`. Reads no further than it must, since the input may be a live log.
fn recognise(
    name: &str,
    mut text: Text,
    decoder: &Arc<Decoder>,
    look_ahead: Option<LookAhead>,
) -> Result<Box<dyn Records>> {
    if decoder.reads_lines() {
        return Ok(Box::new(Lines::new(text)));
    }

    let mut start: Vec<u8> = Vec::new();
    let mut has_only_directives = true;
    for _ in 0..MAX_TITLE_LINES {
        let line_start = start.len();
        if line_start > MAX_TITLE_BYTES || lines::read_part(&mut text, &mut start, MAX_TITLE_BYTES)? == 0 {
            break;
        }
        let line = start[line_start..].trim_ascii();

        if opens_json_values(&start, line_start) {
            return Ok(Box::new(JsonValues::new(rejoin(start, text))));
        }
        if line.starts_with(b"{") {
            return Ok(Box::new(JsonLines(Lines::new(rejoin(start, text)))));
        }

        if has_only_directives && w3c::field_names(line).is_some() {
            let fields = line.to_vec();
            return Ok(Box::new(W3cLog::new(rejoin(start, text), &fields, decoder)?));
        }
        has_only_directives &= line.is_empty() || line.starts_with(b"#");

        if let Some(header) = Header::find(&start, decoder)? {
            return Ok(Box::new(Table::new(name, rejoin(start, text), &header, decoder, look_ahead)?));
        }
    }

    if start.trim_ascii().is_empty() && text.fill_buf()?.is_empty() {
        return Ok(Box::new(JsonLines(Lines::new(text))));
    }
    if start.contains(&0) || std::str::from_utf8(&start).is_err() {
        bail!("it {NOT_UTF8}");
    }
    bail!(
        "it is not JSON, and none of its first {MAX_TITLE_LINES} lines is a header with the columns {}; \
        lines of text need a mapping with a pattern",
        decoder.wanted_columns()
    )
}

/// Puts the start that was already read back before the rest of the text.
fn rejoin(start: Vec<u8>, rest: Text) -> Text {
    Box::new(Cursor::new(start).chain(rest))
}

/// Whether `start` opens a JSON array, or an object of several lines. The last line of `start` is at `line_start`.
fn opens_json_values(start: &[u8], line_start: usize) -> bool {
    match start.trim_ascii() {
        [b'{'] => true,
        [b'[', rest @ ..] => {
            // A list that was closed on an earlier line is a bad first line of JSON Lines.
            let is_stray_list = start[..line_start].trim_ascii().ends_with(b"]");
            !is_stray_list && matches!(rest.trim_ascii_start(), [b'{' | b']', ..])
        }
        _ => false,
    }
}

pub trait Records {
    fn next(&mut self) -> Result<Option<Record<'_>>>;

    /// The line that a file of this input's rejected records has to start with.
    fn header(&self) -> &[u8] {
        &[]
    }

    /// Whether the input is CSV or TSV, whose records are all rows.
    fn is_table(&self) -> bool {
        false
    }

    /// Whether a table's rows so far have had a number such as 12,5.
    fn has_decimal_commas(&self) -> bool {
        false
    }
}

pub struct Record<'a> {
    /// The line on which the record starts, counted from 1.
    pub line: u64,
    /// As written, without the line break.
    pub raw: &'a [u8],
    /// The same however the file is saved: without quotes, padding or the choice of delimiter.
    pub content: &'a [u8],
    pub ending: Ending,
    body: Body<'a>,
}

/// The last line of a file that is still being written may be only the start of a record.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Whole,
    /// A row with every column and no line break, whose last cell may yet grow.
    Open,
    /// Plainly unfinished, and so rejected.
    Cut,
}

enum Body<'a> {
    /// JSON, or a line for a pattern.
    Value,
    Row(&'a csv::StringRecord, &'a Columns),
    /// A row that is rejected for this cause. Its cells may still tell which record it belongs to.
    BadRow(&'a csv::StringRecord, &'a Columns, &'a str),
    /// The row at the front of the groups' queue.
    Grouped(&'a RowGroups),
    /// A record that a [`Block`] holds.
    InBlock {
        /// The first row of the record's group, if the record is a later row.
        first_of_group: Option<&'a [u8]>,
    },
    /// A record that is rejected for this cause.
    Bad(&'a str),
}

impl<'a> Body<'a> {
    fn rejected(self, cause: &'a str) -> Self {
        match self {
            Self::Row(cells, columns) | Self::BadRow(cells, columns, _) => Self::BadRow(cells, columns, cause),
            _ => Self::Bad(cause),
        }
    }
}

impl<'a> Record<'a> {
    /// Whether the record could be a Kafka record's value as it stands. A table's row could not.
    pub fn is_value(&self) -> bool {
        matches!(self.body, Body::Value)
    }

    /// The text of an earlier row from which this row takes values.
    fn first_of_group(&self) -> Option<&'a [u8]> {
        match self.body {
            Body::Grouped(groups) => groups.first_of_group(),
            Body::InBlock { first_of_group } => first_of_group,
            _ => None,
        }
    }

    /// Appends the record's decoded rows to `rows`.
    pub fn decode(&self, decoder: &Decoder, metadata: &dyn Metadata, rows: &mut Rows) -> Decoded {
        match self.body {
            Body::Value | Body::InBlock { .. } => decoder
                .decode_line(self.raw, metadata, rows)
                .map_err(|why| if has_invalid_utf8(self.raw) { format!("the line {NOT_UTF8}") } else { why }),
            Body::Row(cells, columns) => decoder.decode_cells(columns, |index| cells.get(index), rows),
            Body::Grouped(groups) => groups.decode(rows),
            Body::BadRow(_, _, cause) | Body::Bad(cause) => Err(cause.into()),
        }
    }
}

/// A character that is only cut off at the end does not count as invalid.
fn has_invalid_utf8(bytes: &[u8]) -> bool {
    std::str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some())
}

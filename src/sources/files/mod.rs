//! Files of events: JSON Lines, a JSON array, CSV, TSV, a W3C log or Avro, told apart by their content and
//! read as a stream; or lines of text, for a mapping's pattern.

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
use self::bounds::{Bounded, Gap};
use self::grouped::GroupedRows;
use self::json::{JsonLines, JsonValues};
use self::lines::Lines;
use self::table::{Header, LookAhead, Table};
use self::w3c::W3cLog;
use crate::decode::{Columns, Decoded, Decoder, Metadata, RowGroups, Rows};
use crate::terminal::printable;
use crate::util::without_log;

/// A table's header is looked for within these.
const MAX_TITLE_LINES: usize = 100;
const MAX_TITLE_BYTES: usize = 4 << 20;
const NOT_UTF8: &str = "is not UTF-8 text; name the file's encoding with --encoding, such as --encoding cp949";

type Text = Box<dyn BufRead>;

pub struct Input {
    pub name: String,
    /// `None` is standard input.
    path: Option<PathBuf>,
    encoding: Option<&'static Encoding>,
    /// Known once it has been opened.
    has_bom: OnceLock<bool>,
    /// Known once a table has had to ask.
    has_decimal_commas: Arc<OnceLock<bool>>,
    copy: Option<tempfile::TempPath>,
}

impl Input {
    pub fn new(path: &Path, encoding: Option<&'static Encoding>) -> Result<Self> {
        let path = Some(path).filter(|path| *path != Path::new("-"));
        let name = path.map_or("standard input".into(), |path| printable(&path.to_string_lossy()));
        if path
            .map(std::fs::metadata)
            .transpose()
            .with_context(|| format!("cannot read {name}"))?
            .is_some_and(|file| file.is_dir())
        {
            bail!("{name} is a folder; name the files in it");
        }
        Ok(Self::at(name, path.map(Into::into), encoding))
    }

    fn at(name: String, path: Option<PathBuf>, encoding: Option<&'static Encoding>) -> Self {
        Self { name, path, encoding, has_bom: OnceLock::new(), has_decimal_commas: Arc::default(), copy: None }
    }

    /// The one that was named, unless a byte-order mark overrules it.
    pub fn encoding(&self) -> Option<&'static Encoding> {
        self.encoding.filter(|_| self.has_bom.get() != Some(&true))
    }

    fn bytes(&self) -> Result<Box<dyn Read>> {
        Ok(match &self.path {
            Some(path) => Box::new(File::open(path).with_context(|| format!("cannot read {}", self.name))?),
            None => Box::new(std::io::stdin()),
        })
    }

    /// Copies a pipe to a temporary file, so that it can be opened again.
    pub fn rereadable(self) -> Result<Self> {
        if self.path.as_ref().is_some_and(|path| path.is_file()) {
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
        let path = self.path.as_ref().filter(|_| self.copy.is_none())?;
        std::path::absolute(path).ok()?.into_os_string().into_string().ok()
    }

    pub fn size(&self) -> Option<u64> {
        Some(std::fs::metadata(self.path.as_ref()?).ok()?.len())
    }

    pub fn open(&self, decoder: &Arc<Decoder>, progress: &ProgressBar) -> Result<Box<dyn Records>> {
        self.open_with(decoder, progress, self.look_ahead(decoder))
    }

    /// `None` for a pipe, which cannot be read twice. An error ends the look, and the reading proper reports it.
    fn look_ahead(&self, decoder: &Arc<Decoder>) -> Option<LookAhead> {
        let path = self.path.clone().filter(|path| path.is_file())?;
        let input = Self::at(self.name.clone(), Some(path), self.encoding);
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
        let mut bytes = BufReader::with_capacity(1 << 16, progress.wrap_read(self.bytes()?));
        let mut bytes: Text = match bytes.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(bytes))),
            [b'P', b'K', 3, 4, ..] => bail!("it is a zip archive or a spreadsheet; unpack it, or save it as CSV"),
            _ => Box::new(bytes),
        };
        if bytes.fill_buf()?.starts_with(&avro::MAGIC) {
            return Ok(Box::new(avro::Container::new(bytes, decoder)?));
        }
        self.has_bom.set(Encoding::for_bom(bytes.fill_buf()?).is_some()).ok();
        let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let text = builder.encoding(self.encoding()).strip_bom(true).utf8_passthru(true).build(bytes);
        let gap = Gap::default();
        let is_transcoded = self.encoding().is_some();
        let text = Box::new(BufReader::with_capacity(1 << 16, Bounded(text, gap.clone())));
        let opened = Opened { records: recognise(&self.name, text, decoder, look_ahead)?, gap, is_transcoded };
        Ok(match RowGroups::new(decoder).filter(|_| opened.records.is_table()) {
            Some(groups) => Box::new(GroupedRows::new(opened, groups)),
            None => Box::new(opened),
        })
    }
}

struct Opened {
    records: Box<dyn Records>,
    gap: Gap,
    /// Then a record is refused if decoding had to replace bytes in it.
    is_transcoded: bool,
}

impl Records for Opened {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        self.gap.close();
        let is_garbled = |raw: &[u8]| self.is_transcoded && memchr::memmem::find(raw, "\u{fffd}".as_bytes()).is_some();
        Ok(self.records.next()?.map(|record| match is_garbled(record.raw) {
            true => {
                Record { body: record.body.rejected("the line is not in the encoding that --encoding names"), ..record }
            }
            false => record,
        }))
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
    let body = body.slice_ref(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body));
    let values =
        |bytes: &[u8]| serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>().all(|it| it.is_ok());
    let first_line = body.trim_ascii_start().split(|byte| *byte == b'\n').next().unwrap_or_default();
    let are_values = first_line.starts_with(b"[") || (!values(first_line) && values(&body));
    let text = Box::new(Cursor::new(body));
    match are_values {
        _ if decoder.reads_lines() => Box::new(Lines::new(text)),
        true => Box::new(JsonValues::new(text)),
        false => Box::new(JsonLines(Lines::new(text))),
    }
}

/// Reads no further than it must, since the input may be a live log.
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
    let mut are_directives: bool = true;
    let whole = |start: Vec<u8>, text: Text| -> Text { Box::new(Cursor::new(start).chain(text)) };
    for _ in 0..MAX_TITLE_LINES {
        let from = start.len();
        if from > MAX_TITLE_BYTES || lines::read_part(&mut text, &mut start, MAX_TITLE_BYTES)? == 0 {
            break;
        }
        match (start.trim_ascii(), start[from..].trim_ascii()) {
            ([b'[', rest @ ..], _)
                if matches!(rest.trim_ascii_start(), [b'{' | b']', ..]) && !is_stray_list(&start, from) =>
            {
                return Ok(Box::new(JsonValues::new(whole(start, text))));
            }
            (b"{", _) => return Ok(Box::new(JsonValues::new(whole(start, text)))),
            (_, [b'{', ..]) => return Ok(Box::new(JsonLines(Lines::new(whole(start, text))))),
            (_, line) if are_directives && w3c::field_names(line).is_some() => {
                let fields = line.to_vec();
                return Ok(Box::new(W3cLog::new(whole(start, text), &fields, decoder)?));
            }
            (_, line) => are_directives &= matches!(line, [] | [b'#', ..]),
        }
        if let Some(header) = Header::find(&start, decoder)? {
            return Ok(Box::new(Table::new(name, whole(start, text), &header, decoder, look_ahead)?));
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

/// Whether the `[` before `from` was closed on a line of its own, as a bad first line of JSON Lines is.
fn is_stray_list(start: &[u8], from: usize) -> bool {
    start[..from].trim_ascii().ends_with(b"]")
}

pub trait Records {
    fn next(&mut self) -> Result<Option<Record<'_>>>;

    /// What a file of this one's rejected records has to start with.
    fn header(&self) -> &[u8] {
        &[]
    }

    /// Whether it is CSV or TSV, whose records are all rows.
    fn is_table(&self) -> bool {
        false
    }

    /// Whether a table's rows so far have had a number such as 12,5.
    fn has_decimal_commas(&self) -> bool {
        false
    }
}

pub struct Record<'a> {
    /// Where it starts, from 1.
    pub line: u64,
    /// As written, without the line break.
    pub raw: &'a [u8],
    /// The same however the file is saved: without quotes, padding or the choice of delimiter.
    pub content: &'a [u8],
    pub ending: Ending,
    body: Body<'a>,
}

/// The last line of a file that is still being written may be only the start of one.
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
    /// The first row of the queue.
    Grouped(&'a RowGroups),
    /// A record in a block, and the first row of its group if it is a later one.
    Kept(Option<&'a [u8]>),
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
    /// Whether it could be a Kafka record's value as it stands, which a table's row cannot.
    pub fn is_value(&self) -> bool {
        matches!(self.body, Body::Value)
    }

    /// The text of an earlier row from which this row takes values.
    fn first_of_group(&self) -> Option<&'a [u8]> {
        match self.body {
            Body::Grouped(groups) => groups.first_of_group(),
            Body::Kept(first) => first,
            _ => None,
        }
    }

    /// Appends its rows.
    pub fn decode(&self, decoder: &Decoder, metadata: &dyn Metadata, rows: &mut Rows) -> Decoded {
        match self.body {
            Body::Value | Body::Kept(_) => {
                decoder.decode_line(self.raw, metadata, rows).map_err(|why| match std::str::from_utf8(self.raw) {
                    Err(error) if error.error_len().is_some() => format!("the line {NOT_UTF8}"),
                    _ => why,
                })
            }
            Body::Row(cells, columns) => decoder.decode_cells(columns, |at| cells.get(at), rows),
            Body::Grouped(groups) => groups.decode(rows),
            Body::BadRow(_, _, cause) | Body::Bad(cause) => Err(cause.into()),
        }
    }
}

//! The one way from a record or a table's row to its events, and to the reader that answers for each.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chrono::format::StrftimeItems;
use serde::Serialize;
use smallvec::SmallVec;
use utoipa::ToSchema;

use super::formats::{AvroSchema, Failure, SchemaSource};
use super::input::Metadata;
use super::mapping::Mapping;
use super::mapping::columns::Columns;
use super::mapping::grouping::Grouping;
use super::mapping::line_items::{LineReader, MAX_LINE_BYTES, MAX_LINES};
use super::record::RecordReader;
use super::schema::Schema;
use super::schema::fields::{Fields, Rules};
use super::sources::derived::Derived;
use super::values::rows::{Content, Decoded, LineRows, Rows, View};
use super::values::time::TimeRules;
use super::{envelopes, formats};
use crate::calendar::Moment;
use crate::config::{Config, MappingSettings};

/// Decodes for several readers at once, each known by its place in the list given to `new`.
pub struct Decoder {
    rules: Rules,
    pub(super) mapping: Mapping,
    records: RecordReader,
    derived: Derived,
    lines: LineReader,
    /// For the readers that group a table's rows.
    pub(super) groupings: Vec<Grouping>,
    /// The slots of the sources that the settings name, and whether each has had a value.
    watched: Vec<(usize, AtomicBool)>,
    has_read: AtomicBool,
    /// The first reader of typed events. It answers for a record that is nobody's.
    first_typed: Option<usize>,
}

/// One that the settings name for a field. If it never has a value, it is probably misspelt.
#[derive(Clone, PartialEq, Serialize, ToSchema)]
pub struct NamedSource {
    pub field: String,
    pub source: String,
}

impl NamedSource {
    pub fn never_had_a_value(&self) -> String {
        format!("{}, the source of {}, has never had a value; is it misspelt?", self.source, self.field)
    }
}

/// What a record is to one reader. Among the readers of typed events exactly one answers for a bad or
/// ignored record; a reader without types answers for every record.
pub enum Share<E> {
    Events(E),
    Ignored,
    /// Names the field and the cause, and quotes no value but an unknown type.
    Rejected(String),
    /// Another reader answers for it.
    Nothing,
}

impl Decoder {
    pub fn new(
        config: &Config,
        settings: &MappingSettings,
        catalog: &[Arc<Schema>],
        readers: &[Arc<Schema>],
        registry: Option<Arc<dyn SchemaSource>>,
    ) -> Result<Self, String> {
        if settings.time_format.as_ref().is_some_and(|format| StrftimeItems::new(format).parse().is_err()) {
            return Err("time_format: is not a strftime pattern, such as %d/%m/%Y %H:%M".into());
        }
        if settings.time_format.as_ref().is_some_and(|format| format.contains("%Z")) {
            return Err("time_format: %Z cannot be read; write the zone's name as it stands, and set time_zone".into());
        }
        let mapping = Mapping::new(settings, catalog, readers)?;
        let times = TimeRules {
            zone: settings.time_zone.unwrap_or(config.time_zone),
            format: settings.time_format.clone(),
            epoch_is_local: settings.epoch_is_local,
        };
        let watched: BTreeSet<usize> =
            mapping.readers.iter().flat_map(|reader| &reader.written).map(|(.., slot)| *slot).collect();
        let is_change_data = settings.envelope.is_change_data();
        let unfit = readers.iter().find_map(|schema| schema.structure.unfit_for_change_data.clone());
        if let Some(cause) = unfit.filter(|_| is_change_data) {
            return Err(cause);
        }
        let grouping = |(reader, binding)| Grouping::of(reader, binding, &mapping, is_change_data);
        Ok(Self {
            rules: Rules {
                times,
                duration_power: settings.duration_unit.to_micros(),
                home_zone: config.time_zone,
                is_change_data,
                each: settings.each.clone().unwrap_or_default(),
                row_key_slot: mapping.row_key_slot,
            },
            lines: LineReader::new(&mapping),
            groupings: mapping.readers.iter().enumerate().filter_map(grouping).collect(),
            records: RecordReader::new(settings, &mapping, registry)?,
            derived: Derived::new(&mapping.sources, &settings.absent),
            watched: watched.into_iter().map(|slot| (slot, AtomicBool::new(false))).collect(),
            has_read: AtomicBool::new(false),
            first_typed: readers.iter().position(|schema| schema.takes_events()),
            mapping,
        })
    }

    pub fn is_change_data(&self) -> bool {
        self.rules.is_change_data
    }

    /// Whether a file's records are lines of text.
    pub fn reads_lines(&self) -> bool {
        self.records.reads_lines()
    }

    /// Appends a Kafka record's rows. `value` is `None` in a tombstone. The outer error says why the record
    /// cannot be read for now.
    #[inline]
    pub fn decode(&self, value: Option<&[u8]>, metadata: &dyn Metadata, rows: &mut Rows) -> Result<Decoded, String> {
        match self.records.read_record(value, metadata, rows) {
            Ok(range) => Ok(Ok(self.complete(range, rows))),
            Err(Failure::Rejected(why)) => Ok(Err(why)),
            Err(Failure::Unavailable(cause)) => Err(cause),
        }
    }

    /// The same for JSON or a line of text, from a file or a request.
    pub fn decode_line(&self, line: &[u8], metadata: &dyn Metadata, rows: &mut Rows) -> Decoded {
        self.records.read_line(line, metadata, rows).map(|range| self.complete(range, rows))
    }

    /// A Kafka record's value as JSON; `None` if it is text already.
    pub fn binary_as_json(&self, value: &[u8], metadata: &dyn Metadata) -> Result<Option<String>, Failure> {
        self.records.formats.open(Some(value), metadata, |content| match content {
            formats::Content::Text(Some(text)) if text.len() == value.len() => Ok(None),
            content => content.into_json().map(Some),
        })
    }

    /// For an Avro container file.
    pub fn avro_schema(&self, text: &str) -> Result<AvroSchema, String> {
        AvroSchema::parse(text, &[], &self.records.formats.style)
    }

    pub fn decode_cells<'a>(
        &self,
        columns: &Columns,
        cell: impl Fn(usize) -> Option<&'a str>,
        rows: &mut Rows,
    ) -> Decoded {
        let row = self.fill_cells(columns, cell, rows);
        self.read_lines(row..row + 1, rows);
        Ok(row..row + 1)
    }

    /// Appends a table's row, without its lines.
    pub(super) fn fill_cells<'a>(
        &self,
        columns: &Columns,
        cell: impl Fn(usize) -> Option<&'a str>,
        rows: &mut Rows,
    ) -> usize {
        let row = rows.add(self.mapping.sources.len());
        columns.fill(cell, rows);
        self.complete_event(row, rows);
        row
    }

    #[inline]
    fn complete(&self, events: Range<usize>, rows: &mut Rows) -> Range<usize> {
        events.clone().for_each(|row| self.complete_event(row, rows));
        if !self.mapping.line_sets.is_empty() {
            self.read_lines(events.clone(), rows);
        }
        events
    }

    #[inline]
    fn complete_event(&self, row: usize, rows: &mut Rows) {
        let flag = rows.get(row, self.mapping.deleted_slot);
        rows.info[row].flagged = flag.is_some_and(|flag| flag.as_written().eq_ignore_ascii_case("true"));
        self.complete_row(row, rows);
        rows.info[row].kind = match rows.info[row].content {
            _ if self.first_typed.is_none() => Ok(None),
            Content::Event => self.mapping.kind_of(rows.first(row, &self.mapping.type_slots), &rows.info[row]),
            Content::MissingElements => Err(self.rules.missing_elements()),
            Content::Tombstone | Content::Truncation | Content::NoElements => Ok(None),
        };
    }

    /// For an event or a line, once its slots are filled.
    #[inline]
    pub(super) fn complete_row(&self, row: usize, rows: &mut Rows) {
        self.derived.complete(row, rows);
        for (slot, has_had_value) in &self.watched {
            if !has_had_value.load(Relaxed) && rows.get(row, *slot).is_some() {
                has_had_value.store(true, Relaxed);
            }
        }
        if rows.info[row].content == Content::Event {
            self.has_read.store(true, Relaxed);
        }
    }

    /// Appends the lines of one record's events.
    pub(super) fn read_lines(&self, events: Range<usize>, rows: &mut Rows) {
        let mut rooms: SmallVec<[usize; 4]> = SmallVec::from_elem(MAX_LINES, self.mapping.line_sets.len());
        for event in events {
            let mut of_event: SmallVec<[LineRows; 4]> = SmallVec::new();
            for (slots, room) in self.mapping.line_sets.iter().zip(&mut rooms) {
                let first = rows.info.len();
                let lines = self.lines.read(event, slots, *room, rows);
                *room = room.saturating_sub(rows.info.len() - first);
                if let LineRows::Rows(lines) = &lines {
                    lines.clone().for_each(|line| self.complete_row(line, rows));
                }
                of_event.push(lines);
            }
            rows.set_lines(event, of_event);
        }
    }

    /// A table's rows have stood in for this array, so its source is not misspelt.
    pub(super) fn note_lines_from_rows(&self, line_set: usize) {
        let watched = self.watched.iter().filter(|(slot, _)| self.mapping.line_sets[line_set].contains(slot));
        watched.for_each(|(_, has_had_value)| has_had_value.store(true, Relaxed));
    }

    /// A reader's sources, each with whether it has had a value; `None` until a record has been read.
    pub fn named_sources(&self, reader: usize) -> impl Iterator<Item = (NamedSource, Option<bool>)> {
        let binding = &self.mapping.readers[reader];
        binding.written.iter().map(|(field, source, slot)| {
            // A declared ranking's field is named with its sources.
            let field = binding.fields[*field].name.split(" (").next().unwrap_or_default().into();
            let has_had_value = self.watched.iter().any(|(watched, seen)| watched == slot && seen.load(Relaxed));
            (NamedSource { field, source: source.clone() }, self.has_read.load(Relaxed).then_some(has_had_value))
        })
    }

    /// Of all readers, leaving out those that only a Kafka record can have.
    pub fn unused_in_files(&self) -> Vec<NamedSource> {
        let mut unused = Vec::new();
        for (named, has_had_value) in (0..self.mapping.readers.len()).flat_map(|reader| self.named_sources(reader)) {
            let needs_kafka = ["header:", "key:", "timestamp:"].iter().any(|kind| named.source.contains(kind));
            if has_had_value == Some(false) && !needs_kafka && !unused.contains(&named) {
                unused.push(named);
            }
        }
        unused
    }

    /// A rejection's message, with what the record seems to be if that explains it.
    pub fn explain(&self, message: String, value: &[u8], metadata: &dyn Metadata) -> String {
        let framing = self.records.formats.unread_framing(value, metadata).map(Into::into);
        match framing.or_else(|| envelopes::recognise(value, metadata, self.records.envelope)) {
            Some(hint) => format!("{hint} ({message})"),
            None => message,
        }
    }

    /// The columns, if `row` is a header that holds the required ones.
    pub fn columns(&self, row: &[&str]) -> Result<Option<Columns>, String> {
        Columns::find(&self.mapping, row)
    }

    /// What [`Self::columns`] looks for, in words.
    pub fn wanted_columns(&self) -> String {
        Columns::wanted(&self.mapping)
    }

    fn fields<'a>(&'a self, reader: usize, rows: &'a Rows, row: usize, now: Moment) -> Fields<'a> {
        Fields { rules: &self.rules, binding: &self.mapping.readers[reader], rows, row, now }
    }

    /// Those of a rejected record's events that have an effect on the reader all the same.
    pub fn salvageable<'a>(&'a self, reader: usize, decoded: &Decoded, rows: &'a Rows, now: Moment) -> Vec<Fields<'a>> {
        let may_salvage = self.mapping.readers[reader].schema.structure.salvage.is_some();
        let Some(range) = decoded.as_ref().ok().filter(|_| may_salvage) else { return Vec::new() };
        let is_own = |row: &usize| matches!(&rows.info[*row].kind, Ok(Some(kind)) if kind.reader == Some(reader));
        let events = range.clone().filter(is_own).map(|row| self.fields(reader, rows, row, now));
        events.filter(|event| event.salvaged_json().is_some()).collect()
    }

    /// `now` is when the record counts as read, which decides what lies in the future.
    #[inline]
    pub fn share<'a>(
        &'a self,
        reader: usize,
        decoded: &Decoded,
        rows: &'a Rows,
        now: Moment,
    ) -> Share<impl Iterator<Item = Fields<'a>> + use<'a>> {
        let is_typed = self.mapping.readers[reader].schema.takes_events();
        let fallback = if is_typed { self.first_typed.unwrap_or(reader) } else { reader };
        let reject = |by: usize, why: String| if by == reader { Share::Rejected(why) } else { Share::Nothing };
        let range = match decoded {
            Ok(range) => range.clone(),
            Err(why) => return reject(fallback, why.clone()),
        };
        let range = match range.clone().next().map(|event| (event, rows.view(event, reader))) {
            Some((_, View::Continuation)) => return Share::Nothing,
            Some((event, View::Row(row))) if row != event => row..row + 1,
            _ => range,
        };
        let reader_of = move |row: usize| match &rows.info[row].kind {
            _ if !is_typed => Ok(Some(reader)),
            Ok(None) => Ok(None),
            Ok(Some(kind)) => kind.reader.map(Some).ok_or_else(|| format!("type: nothing reads {} here", kind.name)),
            Err(why) => Err(why.clone()),
        };
        let mut is_mine = false;
        let mut is_anyones = false;
        let mut bytes = 0;
        for row in range.clone() {
            let owner = match reader_of(row) {
                Ok(Some(owner)) => owner,
                Ok(None) => continue,
                Err(why) => return reject(fallback, why),
            };
            // One bad event rejects the whole record, so all are checked before any is taken.
            if range.len() > 1 {
                match self.fields(owner, rows, row, now).inspect() {
                    Ok(event) => bytes += event.bytes,
                    Err(why) => return reject(owner, format!("element {}: {why}", row - range.start + 1)),
                }
                if bytes > MAX_LINE_BYTES {
                    return reject(owner, "each: has over 4 MiB of items and segments".into());
                }
            }
            is_mine = is_mine || owner == reader;
            is_anyones = true;
        }
        if !is_mine {
            return if !is_anyones && fallback == reader { Share::Ignored } else { Share::Nothing };
        }
        let own = range.filter(move |row| matches!(reader_of(*row), Ok(Some(owner)) if owner == reader));
        Share::Events(own.map(move |row| self.fields(reader, rows, row, now)))
    }
}

//! Fills a row's slots from a Kafka record, or from a line of a file.

use std::ops::Range;
use std::sync::{Arc, Once};

use chrono::{DateTime, Utc};
use regex::Regex;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::envelopes;
use super::envelopes::{Opened, Zoneless};
use super::formats::{Content, Datum, Failure, Formats, Members, SchemaSource, Style, otlp};
use super::input::not_json;
use super::input::{MAX_RECORD_BYTES, Metadata};
use super::mapping::Mapping;
use super::mapping::columns::Columns;
use super::sources::paths::Paths;
use super::sources::source::Source;
use super::sources::{digest, paths, row_key};
use super::values::rows;
use super::values::rows::{Decoded, Rows};
use super::values::value::Shape;
use crate::config::{Envelope, MappingSettings};

/// A record's events go into one commit.
const MAX_ELEMENTS: usize = 5000;

/// What sources read from beside a record's value.
struct Beside<'a> {
    metadata: &'a dyn Metadata,
    /// As JSON, if it is in a registry's framing; or why that cannot be read.
    key: Option<Result<String, String>>,
}

pub struct RecordReader {
    pub envelope: Envelope,
    pub formats: Formats,
    /// For records that are lines of text. Its groups are the columns.
    pattern: Option<(Regex, Columns)>,
    /// The way to the array whose elements are the events.
    each: Option<Vec<String>>,
    width: usize,
    body: Paths,
    outer: Paths,
    digest_slot: Option<usize>,
    row_key_slot: Option<usize>,
    /// The slots that are filled from beside the value, or from its envelope.
    others: Vec<(usize, Source)>,
}

fn compile_pattern(pattern: &str, mapping: &Mapping) -> Result<(Regex, Columns), String> {
    let regex = Regex::new(pattern).map_err(|error| error.to_string())?;
    let names: Vec<&str> = regex.capture_names().skip(1).map(Option::unwrap_or_default).collect();
    if names.iter().all(|name| name.is_empty()) {
        return Err("has no named group, such as (?<durationMs>[0-9.]+)".into());
    }
    let columns = Columns::locate(mapping, &names)?;
    Ok((regex, columns))
}

impl RecordReader {
    pub fn new(
        settings: &MappingSettings,
        mapping: &Mapping,
        registry: Option<Arc<dyn SchemaSource>>,
    ) -> Result<Self, String> {
        if settings.pattern.is_some() && (settings.each.is_some() || settings.envelope != Envelope::None) {
            return Err("pattern: is for lines of text, so it excludes each and envelope".into());
        }
        let pattern = settings.pattern.as_ref().map(|pattern| compile_pattern(pattern, mapping)).transpose();
        let each = settings.each.as_deref().map(|each| match Source::parse(each) {
            _ if matches!(each, "" | "/") => Ok(Vec::new()),
            Ok(Source::Body(steps)) if steps.len() <= 64 => Ok(steps),
            _ => Err("each: must be a key or a JSON pointer, or \"/\" for a record that is the array"),
        });
        let each = each.transpose()?;
        let style = Style {
            epoch_is_local: settings.epoch_is_local,
            names: mapping.sources.iter().flat_map(Source::steps).chain(each.iter().flatten()).cloned().collect(),
            zoneless: match (settings.time_zone, settings.epoch_is_local) {
                (Some(_), _) => Zoneless::WallClock,
                (None, true) => Zoneless::Left,
                (None, false) => Zoneless::Utc(Once::new()),
            },
        };
        let mut reader = Self {
            envelope: settings.envelope,
            formats: Formats::new(settings, style, registry)?,
            pattern: pattern.map_err(|cause| format!("pattern: {cause}"))?,
            each,
            width: mapping.sources.len(),
            body: Paths::default(),
            outer: Paths::default(),
            digest_slot: None,
            row_key_slot: mapping.row_key_slot,
            others: Vec::new(),
        };
        for (slot, source) in mapping.sources.iter().enumerate() {
            match source {
                Source::Body(steps) => reader.body.add(steps, slot),
                Source::Digest => reader.digest_slot = Some(slot),
                Source::Constant(_) | Source::Join(..) | Source::Line(_) | Source::RowKey => {}
                _ => reader.others.push((slot, source.clone())),
            }
            if let Source::Outer(steps) = source {
                reader.outer.add(steps, slot);
            }
        }
        Ok(reader)
    }

    pub fn reads_lines(&self) -> bool {
        self.pattern.is_some()
    }

    /// A record of a topic, in any format. `value` is `None` in a tombstone.
    #[inline]
    pub fn read_record(
        &self,
        value: Option<&[u8]>,
        metadata: &dyn Metadata,
        rows: &mut Rows,
    ) -> Result<Range<usize>, Failure> {
        let has_key_source = value.is_some() && self.others.iter().any(|(_, source)| matches!(source, Source::Key(_)));
        let reads_key = has_key_source || self.row_key_slot(value.is_none()).is_some();
        let key = match if reads_key { self.formats.key(metadata) } else { Ok(None) } {
            Ok(json) => json.map(Ok),
            Err(Failure::Rejected(why)) => Some(Err(format!("the key cannot be read: {why}"))),
            Err(unavailable) => return Err(unavailable),
        };
        let beside = &Beside { metadata, key };
        self.formats.open(value, metadata, |content| match content {
            Content::Text(bytes) => self.read_text(bytes, beside, rows),
            Content::Datum(datum) => self.read_datum(&datum, beside, rows),
            Content::Spans(bytes) => self.read_spans(bytes, beside, rows),
        })
    }

    /// The slot to read the key into as a row's key, if that matters for this record.
    #[inline]
    fn row_key_slot(&self, is_tombstone: bool) -> Option<usize> {
        self.row_key_slot.filter(|_| is_tombstone || self.envelope.is_change_data())
    }

    /// JSON or a line of text, whatever the format of the mapping's topic.
    pub fn read_line(&self, line: &[u8], metadata: &dyn Metadata, rows: &mut Rows) -> Decoded {
        self.read_text(Some(line), &Beside { metadata, key: None }, rows)
    }

    #[inline]
    fn read_text(&self, value: Option<&[u8]>, beside: &Beside<'_>, rows: &mut Rows) -> Decoded {
        let text = match value {
            None | Some([]) if envelopes::is_event_without_data(self.envelope, beside.metadata) => "{}",
            None => return Ok(self.add_row(&Opened::tombstone(self.envelope), None, beside, rows)),
            Some(value) if value.len() > MAX_RECORD_BYTES => return Err("the record is over 1 MiB".into()),
            Some(value) => std::str::from_utf8(value).or(Err("the record is not UTF-8 text"))?,
        };
        self.read_json(text.strip_prefix('\u{feff}').unwrap_or(text), None, beside, rows)
    }

    #[inline]
    fn read_datum(&self, datum: &Datum<'_>, beside: &Beside<'_>, rows: &mut Rows) -> Decoded {
        let is_flat = self.envelope == Envelope::None && self.each.is_none() && self.pattern.is_none();
        if !is_flat || !self.outer.is_empty() || self.digest_slot.is_some() {
            return self.read_json(&datum.json()?, Some(datum), beside, rows);
        }
        let row = rows.add(self.width);
        self.fill_others(&Opened::default(), Some(datum), beside, rows);
        datum.fill(&self.body, rows).map(|()| row..row + 1)
    }

    /// Each server span is a row.
    fn read_spans(&self, bytes: &[u8], beside: &Beside<'_>, rows: &mut Rows) -> Decoded {
        // The first row holds what the spans share, and is no event.
        let row = rows.add(self.width);
        self.fill_others(&Opened::default(), None, beside, rows);
        let members = &mut Members::new(&self.body, rows);
        otlp::Encoding::of(bytes).each_server_span(bytes, otlp::MAX_SERVER_SPANS, |service, span| {
            members.rows.add_copy(row, self.width);
            otlp::fill(service, &span, members)
        })?;
        Ok(row + 1..rows.info.len())
    }

    /// `datum` is what the text was written from, if anything.
    #[inline]
    fn read_json(&self, text: &str, datum: Option<&Datum<'_>>, beside: &Beside<'_>, rows: &mut Rows) -> Decoded {
        let text = envelopes::outer(self.envelope, text, &self.formats.style.zoneless)?;
        let Some(opened) = envelopes::open(self.envelope, &text, beside.metadata)? else { return Ok(0..0) };
        let row = self.add_row(&opened, datum, beside, rows).start;
        if opened.content != rows::Content::Event {
            return Ok(row..row + 1);
        }
        if !self.outer.is_empty() && self.pattern.is_none() {
            self.outer.fill(&text, rows).map_err(not_json)?;
        }
        if let Some((regex, columns)) = &self.pattern {
            let line = text.trim_end_matches(['\r', '\n']);
            let groups = regex.captures(line).ok_or("the line does not match the mapping's pattern")?;
            columns.fill(|at| groups.get(at + 1).map(|group| group.as_str()), rows);
            return Ok(row..row + 1);
        }
        let stable = datum.filter(|_| self.digest_slot.is_some()).map(Datum::stable_json).transpose()?.flatten();
        let digest = self.digest_slot.map(|slot| (slot, digest::of_json(stable.as_deref().unwrap_or(&opened.body))));
        let fill = |json: &str, place: usize, rows: &mut Rows| {
            digest.iter().for_each(|(slot, record)| rows.set(*slot, Shape::Text, &digest::of_element(*record, place)));
            self.fill_body(json, rows)
        };
        let Some(steps) = &self.each else { return fill(&opened.body, 0, rows).map(|()| row..row + 1) };
        // The first row holds what the elements share.
        serde_json::from_str::<IgnoredAny>(&opened.body).map_err(not_json)?;
        let array = paths::find(&opened.body, steps);
        let elements = array.as_deref().map(elements).transpose()?.unwrap_or_default();
        if elements.is_empty() {
            rows.info[row].content =
                if array.is_some() { rows::Content::NoElements } else { rows::Content::MissingElements };
            return Ok(row..row + 1);
        }
        for (place, element) in elements.iter().enumerate() {
            let event = rows.add_copy(row, self.width);
            rows.info[event].is_element = true;
            fill(element.get(), place, rows).map_err(|why| format!("element {}: {why}", place + 1))?;
        }
        Ok(row + 1..row + 1 + elements.len())
    }

    /// Starts a row with all that lies beside the record's value.
    #[inline]
    fn add_row(
        &self,
        opened: &Opened<'_>,
        datum: Option<&Datum<'_>>,
        beside: &Beside<'_>,
        rows: &mut Rows,
    ) -> Range<usize> {
        let row = rows.add(self.width);
        rows.info[row].deleted = opened.deleted;
        rows.info[row].content = opened.content;
        if let Some(slot) = self.row_key_slot(opened.content == rows::Content::Tombstone) {
            self.fill_row_key(slot, opened.deleted, beside, rows);
        }
        self.fill_others(opened, datum, beside, rows);
        row..row + 1
    }

    /// A delete may have nothing but its key, so the key's fields stand in for the row's.
    fn fill_row_key(&self, slot: usize, is_delete: bool, beside: &Beside<'_>, rows: &mut Rows) {
        let json = match (&beside.key, beside.metadata.record_key().map(std::str::from_utf8)) {
            (Some(Ok(json)), _) => json.into(),
            (Some(Err(_)), _) => return rows.set(slot, Shape::Unreadable, "does not fit its schema"),
            (None, None) => return,
            (None, Some(Err(_))) => return rows.set(slot, Shape::Unreadable, "is not UTF-8 text"),
            (None, Some(Ok(text))) => match row_key::as_json(self.envelope, text) {
                Some(json) => json,
                None => return rows.set(slot, Shape::Text, text),
            },
        };
        rows.set_json(slot, &json);
        if is_delete && json.starts_with('{') {
            self.body.fill_if_json(&json, rows);
            if !self.outer.is_empty() {
                self.outer.fill_if_json(&format!("{{\"before\":{json}}}"), rows);
            }
        }
    }

    fn fill_body(&self, json: &str, rows: &mut Rows) -> Result<(), String> {
        self.body.fill(json, rows).map_err(not_json)?;
        match json.trim_ascii_start().as_bytes() {
            [b'{' | b'"', ..] => Ok(()),
            [b'[', ..] if self.body.has_indexes() => Ok(()),
            // The headers or the key may be all that is wanted.
            _ if self.envelope != Envelope::None || !self.others.is_empty() => Ok(()),
            _ => Err("the record is not a JSON object".into()),
        }
    }

    #[inline]
    fn fill_others(&self, opened: &Opened<'_>, datum: Option<&Datum<'_>>, beside: &Beside<'_>, rows: &mut Rows) {
        for (slot, source) in &self.others {
            match (source, &beside.key, datum) {
                (Source::Key(steps), Some(Ok(json)), _) => self.fill_key(*slot, steps, json, true, rows),
                (Source::Key(_), Some(Err(why)), _) => rows.set(*slot, Shape::Unreadable, why),
                (Source::EnvelopeType, _, Some(datum)) if self.envelope == Envelope::None => {
                    rows.set(*slot, Shape::Text, &datum.type_name().unwrap_or_default());
                }
                _ => self.fill_other(*slot, source, opened, beside.metadata, rows),
            }
        }
    }

    fn fill_other(&self, slot: usize, source: &Source, opened: &Opened<'_>, metadata: &dyn Metadata, rows: &mut Rows) {
        let bytes = match source {
            Source::Header(name) => metadata.header(name),
            // In binary mode a CloudEvent's attributes are headers.
            Source::Outer(steps) if opened.is_binary => metadata.header(&format!("ce_{}", steps.join("/"))),
            Source::Key(_) => metadata.record_key(),
            Source::EnvelopeType => opened.type_name.as_deref().map(str::as_bytes),
            Source::EnvelopeTime => return opened.time.iter().for_each(|json| rows.set_json(slot, json)),
            // As text with its offset, so that `epoch_is_local` leaves it alone.
            Source::Timestamp => {
                let time = metadata.record_time().map(|time| DateTime::<Utc>::from(time).to_rfc3339());
                return rows.set(slot, Shape::Text, &time.unwrap_or_default());
            }
            _ => None,
        };
        match (bytes.map(std::str::from_utf8), source) {
            (None, _) => {}
            (Some(Err(_)), _) => rows.set(slot, Shape::Unreadable, "is not UTF-8 text"),
            (Some(Ok(key)), Source::Key(steps)) => {
                // Kafka Connect writes a key as JSON, like the value.
                let is_json = self.envelope.is_from_connect()
                    && key.trim_start().starts_with(['{', '"'])
                    && serde_json::from_str::<IgnoredAny>(key).is_ok();
                self.fill_key(slot, steps, key, is_json, rows);
            }
            (Some(Ok(text)), _) => rows.set(slot, Shape::Text, text),
        }
    }

    fn fill_key(&self, slot: usize, steps: &[String], key: &str, is_json: bool, rows: &mut Rows) {
        match envelopes::outer(self.envelope, key, &Zoneless::Left) {
            Ok(json) if is_json => Paths::single(steps, slot).fill_if_json(&json, rows),
            _ if steps.is_empty() => rows.set(slot, Shape::Text, key),
            _ => Paths::single(steps, slot).fill_if_json(key, rows),
        }
        // Debezium writes a MongoDB id as JSON inside a string, so one that is text keeps its quotes.
        let quoted = rows.filled(slot).filter(|value| self.envelope.is_change_data() && value.text.starts_with('"'));
        if let Some(id) = quoted.and_then(|value| serde_json::from_str::<String>(value.text).ok()) {
            rows.set(slot, Shape::Text, &id);
        }
    }
}

/// Null has none, and an object is the only one.
fn elements(json: &str) -> Result<Vec<&RawValue>, String> {
    let elements: Vec<&RawValue> = match json.as_bytes() {
        b"null" => Vec::new(),
        [b'{', ..] => vec![serde_json::from_str(json).map_err(not_json)?],
        _ => serde_json::from_str(json).or(Err("each: is no array"))?,
    };
    if elements.len() > MAX_ELEMENTS { Err("each: has more than 5,000 elements".into()) } else { Ok(elements) }
}

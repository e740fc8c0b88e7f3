//! Fills a row's slots from a Kafka record, or from a line of a file.

use chrono::{DateTime, Utc};
use serde::de::IgnoredAny;

use super::envelope::{self, Opened};
use super::paths::{Paths, not_json};
use super::rows::{Decoded, Rows};
use super::source::Source;
use super::value::Shape;
use crate::calendar::Moment;
use crate::config::{Envelope, MappingSettings};

pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// What a Kafka record has beside its value.
pub trait Metadata {
    fn header(&self, _name: &str) -> Option<&[u8]> {
        None
    }

    fn record_key(&self) -> Option<&[u8]> {
        None
    }

    fn record_time(&self) -> Option<Moment> {
        None
    }
}

/// For a line of a file.
pub struct NoMetadata;

impl Metadata for NoMetadata {}

pub struct RecordReader {
    pub envelope: Envelope,
    width: usize,
    body: Paths,
    outer: Paths,
    /// The slots that the body does not fill.
    others: Vec<(usize, Source)>,
}

impl RecordReader {
    pub fn new(settings: &MappingSettings, sources: &[Source]) -> Self {
        let (body, outer, others) = Default::default();
        let mut reader = Self { envelope: settings.envelope, width: sources.len(), body, outer, others };
        for (slot, source) in sources.iter().enumerate() {
            match source {
                Source::Body(steps) => reader.body.add(steps, slot),
                Source::Outer(steps) => reader.outer.add(steps, slot),
                _ => {}
            }
            if !matches!(source, Source::Body(_)) {
                reader.others.push((slot, source.clone()));
            }
        }
        reader
    }

    pub fn read(&self, value: &[u8], metadata: &dyn Metadata, rows: &mut Rows) -> Decoded {
        if value.len() > MAX_RECORD_BYTES {
            return Err("the record is over 1 MiB".into());
        }
        let text = std::str::from_utf8(value).or(Err("the record is not UTF-8 text"))?;
        let text = envelope::outer(self.envelope, text.strip_prefix('\u{feff}').unwrap_or(text))?;
        let Some(opened) = envelope::open(self.envelope, &text, metadata)? else { return Ok(0..0) };
        let row = rows.add(self.width);
        rows.info[row].deleted = opened.deleted;
        for (slot, source) in &self.others {
            self.fill_other(*slot, source, &opened, metadata, rows);
        }
        if !self.outer.is_empty() {
            self.outer.fill(&text, rows).map_err(not_json)?;
        }
        self.fill_body(&opened.body, rows)?;
        Ok(row..row + 1)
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
            (Some(Ok(key)), Source::Key(steps)) => self.fill_key(slot, steps, key, rows),
            (Some(Ok(text)), _) => rows.set(slot, Shape::Text, text),
        }
    }

    /// Kafka Connect writes a key as JSON, like the value.
    fn fill_key(&self, slot: usize, steps: &[String], key: &str, rows: &mut Rows) {
        let is_converted = matches!(self.envelope, Envelope::Connect | Envelope::Debezium)
            && key.trim_start().starts_with(['{', '"'])
            && serde_json::from_str::<IgnoredAny>(key).is_ok();
        match envelope::outer(self.envelope, key) {
            Ok(json) if is_converted => Paths::single(steps, slot).fill_if_json(&json, rows),
            _ if steps.is_empty() => rows.set(slot, Shape::Text, key),
            _ => Paths::single(steps, slot).fill_if_json(key, rows),
        }
    }
}

//! `tallyd dead-letters --export`: makes one line of all the letters that a record has.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use indexmap::IndexSet;
use rdkafka::Message;
use smallvec::SmallVec;

use crate::app::App;
use crate::calendar::Moment;
use crate::decode::{Decoder, Metadata};
use crate::sources::kafka::{
    Bytes, ExportedHeader, ExportedLetter, LetterIds, Mend, Origin, StoredLetter, read_letters,
};
use crate::stores::kafka::{Kafka, headers};

const TALLYD_HEADER_PREFIX: &[u8] = b"tallyd.";
/// This header would make a reader take the exported JSON for a binary value.
const SCHEMA_HEADER: &[u8] = b"__value_schema_id";
/// Roughly what an export takes beside its value.
const EXPORT_OVERHEAD_BYTES: usize = 512;

/// What all the letters of one record say together.
#[derive(Default)]
struct Rejections {
    /// Indexes into [`Exporter::errors`].
    error_indexes: SmallVec<[u32; 2]>,
    timestamp: Option<Moment>,
    log_time: Option<u64>,
}

pub struct Exporter<'a> {
    app: &'a App,
    /// Each distinct error, stored once for all records.
    errors: IndexSet<String>,
    /// By the record's id.
    rejections: HashMap<u128, Rejections>,
    /// By topic.
    decoders: HashMap<String, Decoder>,
}

pub struct Export {
    pub record_id: u128,
    letter: ExportedLetter,
}

impl<'a> Exporter<'a> {
    /// Reads the whole dead-letter topic, since a record's letters may lie anywhere in the topic.
    pub fn new(app: &'a App, kafka: &Kafka) -> Result<Self> {
        let mut exporter = Self { app, errors: IndexSet::new(), rejections: HashMap::new(), decoders: HashMap::new() };
        let note = |letter: StoredLetter<'_>| {
            exporter.note(&letter);
            anyhow::Ok(())
        };
        read_letters(kafka, &mut HashMap::new(), note)?;
        Ok(exporter)
    }

    fn note(&mut self, letter: &StoredLetter<'_>) {
        let (error_index, _) = self.errors.insert_full(letter.error.clone().unwrap_or_default());
        let error_index = error_index as u32;

        let rejections = self.rejections.entry(letter.record_id()).or_default();
        if !rejections.error_indexes.contains(&error_index) {
            rejections.error_indexes.push(error_index);
        }
        rejections.timestamp = rejections.timestamp.or(letter.timestamp());
        rejections.log_time = rejections.log_time.or(letter.log_time());
    }

    pub fn export(&mut self, letter: &StoredLetter<'_>) -> Result<Export> {
        // The letter may have been written after `new` read the topic.
        self.note(letter);
        let json = self.binary_as_json(letter)?;
        let record_id = letter.record_id();
        let rejections = &self.rejections[&record_id];

        // A letter without a timestamp was written soon after its record, unless there was a backlog.
        let mut timestamp = rejections.timestamp.or(letter.rejected_at);
        let log_time = rejections.log_time.unwrap_or(timestamp.map_or(0, |time| time.0 as u64 / 1000));
        let mut origin = origin_of(letter, log_time);
        // A mend that was rejected too still stands for the first record.
        if let Some(mend) = Mend::of(letter.record) {
            origin = Some(mend.origin);
            timestamp = mend.timestamp;
        }

        let mut exported = ExportedLetter {
            dead_letter: format!("{record_id:032x}"),
            value: Default::default(),
            value_base64: None,
            truncated: letter.truncated,
            errors: rejections.error_indexes.iter().map(|index| self.errors[*index as usize].clone()).collect(),
            projections: Vec::new(),
            topic: letter.topic.clone(),
            origin,
            timestamp: timestamp.map(|time| self.app.calendar.local(time)),
            key: letter.record.record_key().map(Bytes::of),
            headers: exported_headers(letter, json.is_some()),
        };
        exported.set_value(json.as_ref().map(String::as_bytes).or(letter.record.payload()));
        Ok(Export { record_id, letter: exported })
    }

    /// `None` if the value is text already, or cannot be decoded.
    fn binary_as_json(&mut self, letter: &StoredLetter<'_>) -> Result<Option<String>> {
        let topic = letter.topic.as_deref().unwrap_or_default();
        // A decoder that knows the topic's readers spells each Protobuf field as the readers expect.
        let readers = self.app.readers_of(topic);
        // All topics that nothing reads share one decoder, which has no mapping.
        let topic = if readers.is_empty() { "" } else { topic };
        if !self.decoders.contains_key(topic) {
            self.decoders.insert(topic.into(), self.app.topic_decoder(topic, &readers)?);
        }

        let Some(value) = letter.record.payload() else { return Ok(None) };
        Ok(self.decoders[topic].binary_as_json(value, letter.record).ok().flatten())
    }
}

/// `None` if the letter does not say where its record was.
fn origin_of(letter: &StoredLetter<'_>, log_time: u64) -> Option<Origin> {
    let partition = letter.partition?;
    let offset = letter.offset?;
    Some(Origin { partition, offset, digest: Origin::digest_of(letter.value), log_time })
}

/// The rejected record's own headers. `is_converted` says whether its binary value is exported as JSON.
fn exported_headers(letter: &StoredLetter<'_>, is_converted: bool) -> Vec<ExportedHeader> {
    let mut exported = Vec::new();
    for (name, value) in headers(letter.record) {
        if name.starts_with(TALLYD_HEADER_PREFIX) || (is_converted && name == SCHEMA_HEADER) {
            continue;
        }
        exported.push(ExportedHeader { name: String::from_utf8_lossy(name).into(), value: value.map(Bytes::of) });
    }
    exported
}

impl Export {
    /// Roughly how many bytes the export takes.
    pub fn size(&self) -> usize {
        EXPORT_OVERHEAD_BYTES + self.letter.value.get().len() + self.letter.value_base64.as_ref().map_or(0, String::len)
    }

    /// The ids of all letters of the record.
    pub fn letter_ids(&self) -> impl Iterator<Item = LetterIds> {
        self.letter.errors.iter().map(|error| LetterIds::new(self.record_id, error))
    }

    /// Removes the errors of the given letters.
    pub fn leave_out(&mut self, letters: &HashSet<LetterIds>) {
        self.letter.errors.retain(|error| !letters.contains(&LetterIds::new(self.record_id, error)));
    }

    /// The export as a line of JSON, which names the projections that gave the errors.
    pub fn line(&mut self, app: &App) -> Result<String> {
        let readers = app.readers_of(self.letter.topic.as_deref().unwrap_or_default());
        let mut projections = IndexSet::<String>::new();
        for rejecter in self.letter.errors.iter().map(|error| StoredLetter::rejecter_in(error)) {
            // The built-in pipelines share the empty name.
            if rejecter.is_empty() {
                let built_in = readers.iter().filter(|reader| !reader.is_declared());
                projections.extend(built_in.map(|reader| reader.name.clone()));
            } else {
                projections.insert(rejecter.into());
            }
        }

        self.letter.projections = projections.into_iter().collect();
        Ok(serde_json::to_string(&self.letter)?)
    }
}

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

const OWN_HEADERS: &[u8] = b"tallyd.";
/// It would make a reader take the exported JSON for a binary value.
const SCHEMA_HEADER: &[u8] = b"__value_schema_id";

/// What all the letters of one record say together.
#[derive(Default)]
struct Rejections {
    /// Their places in [`Exporter::errors`].
    errors: SmallVec<[u32; 2]>,
    timestamp: Option<Moment>,
    log_time: Option<u64>,
}

pub struct Exporter<'a> {
    app: &'a App,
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
    /// Reads the whole topic, since a record's letters may lie anywhere in it.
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
        let error = self.errors.insert_full(letter.error.clone().unwrap_or_default()).0 as u32;
        let rejections = self.rejections.entry(letter.record_id()).or_default();
        if !rejections.errors.contains(&error) {
            rejections.errors.push(error);
        }
        rejections.timestamp = rejections.timestamp.or(letter.timestamp());
        rejections.log_time = rejections.log_time.or(letter.log_time());
    }

    pub fn export(&mut self, letter: &StoredLetter<'_>) -> Result<Export> {
        // It may have come after the first reading.
        self.note(letter);
        let json = self.binary_as_json(letter)?;
        let record_id = letter.record_id();
        let rejections = &self.rejections[&record_id];

        // A letter without a timestamp was written soon after its record, unless there was a backlog.
        let timestamp = rejections.timestamp.or(letter.rejected_at);
        let log_time = rejections.log_time.unwrap_or(timestamp.map_or(0, |time| time.0 as u64 / 1000));
        let origin = letter.partition.zip(letter.offset).map(|(partition, offset)| Origin {
            partition,
            offset,
            digest: Origin::digest_of(letter.value),
            log_time,
        });
        // A mend that was rejected too still stands for the first record.
        let mend = Mend::of(letter.record);
        let origin = mend.as_ref().map(|mend| mend.origin).or(origin);
        let timestamp = mend.map_or(timestamp, |mend| mend.timestamp);

        let is_kept = |name: &[u8]| !name.starts_with(OWN_HEADERS) && (json.is_none() || name != SCHEMA_HEADER);
        let header = |(name, value): (&[u8], Option<&[u8]>)| ExportedHeader {
            name: String::from_utf8_lossy(name).into(),
            value: value.map(Bytes::of),
        };
        let mut exported = ExportedLetter {
            dead_letter: format!("{record_id:032x}"),
            value: Default::default(),
            value_base64: None,
            truncated: letter.truncated,
            errors: rejections.errors.iter().map(|error| self.errors[*error as usize].clone()).collect(),
            projections: Vec::new(),
            topic: letter.topic.clone(),
            origin,
            timestamp: timestamp.map(|time| self.app.calendar.local(time)),
            key: letter.record.record_key().map(Bytes::of),
            headers: headers(letter.record).into_iter().filter(|(name, _)| is_kept(name)).map(header).collect(),
        };
        exported.set_value(json.as_ref().map(String::as_bytes).or(letter.record.payload()));
        Ok(Export { record_id, letter: exported })
    }

    /// `None` if the value is text already, or cannot be decoded.
    fn binary_as_json(&mut self, letter: &StoredLetter<'_>) -> Result<Option<String>> {
        let topic = letter.topic.as_deref().unwrap_or_default();
        // With its readers, a Protobuf field is spelt as they expect it.
        let readers = self.app.readers_of(topic);
        let topic = if readers.is_empty() { "" } else { topic };
        if !self.decoders.contains_key(topic) {
            self.decoders.insert(topic.into(), self.app.topic_decoder(topic, &readers)?);
        }
        let decoder = &self.decoders[topic];
        Ok(letter.record.payload().and_then(|value| decoder.binary_as_json(value, letter.record).ok()?))
    }
}

impl Export {
    pub fn size(&self) -> usize {
        512 + self.letter.value.get().len() + self.letter.value_base64.as_ref().map_or(0, String::len)
    }

    pub fn letters(&self) -> impl Iterator<Item = LetterIds> {
        self.letter.errors.iter().map(|error| LetterIds::new(self.record_id, error))
    }

    pub fn leave_out(&mut self, letters: &HashSet<LetterIds>) {
        self.letter.errors.retain(|error| !letters.contains(&LetterIds::new(self.record_id, error)));
    }

    /// Names the projections that gave its errors.
    pub fn line(&mut self, app: &App) -> Result<String> {
        let readers = app.readers_of(self.letter.topic.as_deref().unwrap_or_default());
        let mut projections = IndexSet::<String>::new();
        for rejecter in self.letter.errors.iter().map(|error| StoredLetter::rejecter_in(error)) {
            if rejecter.is_empty() {
                let typed = readers.iter().filter(|reader| !reader.is_declared());
                projections.extend(typed.map(|reader| reader.name.clone()));
            } else {
                projections.insert(rejecter.into());
            }
        }
        self.letter.projections = projections.into_iter().collect();
        Ok(serde_json::to_string(&self.letter)?)
    }
}

//! What the dead letters say of records that are read again, by a rebuild or to refill a store. The letters outlast
//! any store, and a rejected record may have been mended and sent anew meanwhile.
//!
//! A record that was rejected for lying in the future is judged as of its first letter, and so is rejected again.
//! Any other rejected record may be accepted under new settings. The projection then notes that the record has
//! counted, so that no mend counts beside the record.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use rdkafka::Message;

use super::{Origin, StoredLetter, read_letters};
use crate::calendar::Moment;
use crate::decode::Fields;
use crate::stores::kafka::Kafka;
use crate::stores::{Outage, StoreResult};
use crate::util::lock;

/// The most entries in each map of [`PastRejections`].
const MAX_ENTRIES: usize = 1_000_000;
/// An entry of `PastRejections::offsets` has one bit for each of so many offsets.
const OFFSETS_PER_ENTRY: i64 = 64;

#[derive(Clone, Default)]
pub struct PastRejections {
    /// When each record that lay in the future was first read, by [`record_key`].
    first_readings: HashMap<u64, Moment>,
    /// The rejected offsets as bits, by [`offsets_key`].
    offsets: HashMap<u64, u64>,
    /// The digest of each pair of a topic and a rejecter that has any letter.
    rejecters: HashSet<u64>,
}

fn digest(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// Stands for one record.
fn record_key(topic: &str, partition: i32, offset: i64, value: &[u8]) -> u64 {
    digest((topic, partition, offset, Origin::digest_of(value)))
}

/// Stands for one rejecter, and the run of a partition's offsets that holds `offset`.
fn offsets_key(topic: &str, partition: i32, offset: i64, rejecter: &str) -> u64 {
    digest((topic, partition, offset / OFFSETS_PER_ENTRY, rejecter))
}

fn offset_bit(offset: i64) -> u64 {
    1 << offset.rem_euclid(OFFSETS_PER_ENTRY)
}

impl PastRejections {
    #[inline]
    pub fn first_reading(&self, record: &impl Message) -> Option<Moment> {
        if self.first_readings.is_empty() {
            return None;
        }
        let value = record.payload().unwrap_or_default();
        let key = record_key(record.topic(), record.partition(), record.offset(), value);
        self.first_readings.get(&key).copied()
    }

    /// The answer may wrongly be `true`, since a recreated topic uses its offsets again.
    #[inline]
    pub fn has_letter(&self, record: &impl Message, rejecter: &str) -> bool {
        if self.offsets.is_empty() {
            return false;
        }
        let key = offsets_key(record.topic(), record.partition(), record.offset(), rejecter);
        self.offsets.get(&key).is_some_and(|bits| (bits & offset_bit(record.offset())) != 0)
    }

    fn add(&mut self, letter: &StoredLetter<'_>) {
        let Some(topic) = letter.topic.as_deref() else { return };
        let Some(partition) = letter.partition else { return };
        let Some(offset) = letter.offset else { return };

        if self.offsets.len() < MAX_ENTRIES {
            let rejecter = letter.rejecter();
            self.rejecters.insert(digest((topic, rejecter)));
            let bits = self.offsets.entry(offsets_key(topic, partition, offset, rejecter)).or_default();
            *bits |= offset_bit(offset);
        }

        let was_in_future = letter.error.as_ref().is_some_and(|error| error.contains(Fields::TOO_FAR_AHEAD));
        if was_in_future
            && self.first_readings.len() < MAX_ENTRIES
            && let Some(time) = letter.rejected_at
        {
            let key = record_key(topic, partition, offset, letter.value);
            let first_reading = self.first_readings.entry(key).or_insert(time);
            *first_reading = time.min(*first_reading);
        }
    }
}

#[derive(Default)]
struct Known {
    /// By partition, how far the dead-letter topic has been read.
    positions: HashMap<i32, i64>,
    rejections: Arc<PastRejections>,
}

/// A process has one such log, so that the process reads each dead letter once.
pub struct RejectionLog {
    known: Mutex<Known>,
    outage: Outage,
}

impl RejectionLog {
    pub fn new() -> Arc<Self> {
        let outage = Outage::new("looking in the dead letters for records that were rejected before");
        Arc::new(Self { known: Mutex::default(), outage })
    }

    /// Blocks. A worker may lack the right to read the topic, so a failure is logged and stops nothing.
    pub fn refresh(&self, kafka: &Kafka) -> Arc<PastRejections> {
        self.outage.note(&self.read_on(kafka));
        lock(&self.known).rejections.clone()
    }

    /// Whether a letter from `rejecter`, about any of `topics`, has been read.
    pub fn has_any(&self, topics: &[String], rejecter: &str) -> bool {
        let known = lock(&self.known);
        topics.iter().any(|topic| known.rejections.rejecters.contains(&digest((topic.as_str(), rejecter))))
    }

    /// Reads the letters that have come since the last call.
    pub fn read_on(&self, kafka: &Kafka) -> StoreResult<()> {
        let mut known = lock(&self.known);
        let Known { positions, rejections } = &mut *known;
        let note = |letter: StoredLetter<'_>| {
            Arc::make_mut(rejections).add(&letter);
            StoreResult::Ok(())
        };
        read_letters(kafka, positions, note)
    }
}

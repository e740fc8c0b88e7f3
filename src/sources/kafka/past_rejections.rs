//! What the dead letters say of records that are read again, by a rebuild or to refill a store. The letters outlast
//! any store, and such a record may have been mended and sent anew meanwhile.
//!
//! A record that was rejected for lying in the future is judged as of its first letter, and so is rejected again.
//! Any other may be accepted under new settings. The projection then notes that, so that no mend counts beside it.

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

/// Of each map.
const MAX_ENTRIES: usize = 1_000_000;

#[derive(Clone, Default)]
pub struct PastRejections {
    /// When each record that came too early was first read.
    first_readings: HashMap<u64, Moment>,
    /// A bit for each of 64 offsets of one partition that one rejecter has rejected.
    offsets: HashMap<u64, u64>,
    /// For each topic, the rejecters that have any letter.
    rejecters: HashSet<u64>,
}

fn digest(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

impl PastRejections {
    #[inline]
    pub fn first_reading(&self, record: &impl Message) -> Option<Moment> {
        if self.first_readings.is_empty() {
            return None;
        }
        let value_digest = Origin::digest_of(record.payload().unwrap_or_default());
        self.first_readings.get(&digest((record.topic(), record.partition(), record.offset(), value_digest))).copied()
    }

    /// It may err towards `true`, since a recreated topic uses its offsets again.
    #[inline]
    pub fn has_letter(&self, record: &impl Message, rejecter: &str) -> bool {
        if self.offsets.is_empty() {
            return false;
        }
        let key = digest((record.topic(), record.partition(), record.offset() / 64, rejecter));
        self.offsets.get(&key).is_some_and(|bits| bits >> (record.offset() & 63) & 1 == 1)
    }

    fn add(&mut self, letter: &StoredLetter<'_>) {
        let Some(topic) = letter.topic.as_deref() else { return };
        let Some(partition) = letter.partition else { return };
        let Some(offset) = letter.offset else { return };
        if self.offsets.len() < MAX_ENTRIES {
            self.rejecters.insert(digest((topic, letter.rejecter())));
            *self.offsets.entry(digest((topic, partition, offset / 64, letter.rejecter()))).or_default() |=
                1 << (offset & 63);
        }
        let is_early = letter.error.as_ref().is_some_and(|error| error.contains(Fields::TOO_FAR_AHEAD));
        if let Some(time) = letter.rejected_at.filter(|_| is_early && self.first_readings.len() < MAX_ENTRIES) {
            let key = digest((topic, partition, offset, Origin::digest_of(letter.value)));
            let first = self.first_readings.entry(key).or_insert(time);
            *first = time.min(*first);
        }
    }
}

#[derive(Default)]
struct Known {
    /// By partition, how far the dead-letter topic has been read.
    positions: HashMap<i32, i64>,
    rejections: Arc<PastRejections>,
}

/// One for a process, so that it reads each dead letter once.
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

    /// Whether the letters that have been read hold one of this rejecter for any of these topics.
    pub fn has_any(&self, topics: &[String], rejecter: &str) -> bool {
        let known = lock(&self.known);
        topics.iter().any(|topic| known.rejections.rejecters.contains(&digest((topic.as_str(), rejecter))))
    }

    pub fn read_on(&self, kafka: &Kafka) -> StoreResult<()> {
        let Known { positions, rejections } = &mut *lock(&self.known);
        let note = |letter: StoredLetter<'_>| {
            Arc::make_mut(rejections).add(&letter);
            StoreResult::Ok(())
        };
        read_letters(kafka, positions, note)
    }
}

//! A record that was rejected for lying in the future must be rejected again when it is read a day later,
//! by a rebuild or to refill a store: it may have been mended and sent anew meanwhile. So it is judged
//! as of its first dead letter, which outlasts any store.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use rdkafka::Message;

use super::dead_letters::ALWAYS_KEPT_BYTES;
use super::{StoredLetter, read_letters};
use crate::calendar::Moment;
use crate::decode::Fields;
use crate::stores::kafka::Kafka;
use crate::stores::{Outage, StoreResult};
use crate::util::lock;

const MAX_RECORDS: usize = 1_000_000;

/// When each such record was first read.
#[derive(Clone, Default)]
pub struct FirstReadings(Arc<HashMap<u64, Moment>>);

impl FirstReadings {
    #[inline]
    pub fn of(&self, record: &impl Message) -> Option<Moment> {
        if self.0.is_empty() {
            return None;
        }
        let origin = (Some(record.topic()), Some(record.partition()), Some(record.offset()));
        self.0.get(&identity(origin, record.payload().unwrap_or_default())).copied()
    }
}

/// With the start of the value, since a recreated topic uses its offsets again.
fn identity(origin: (Option<&str>, Option<i32>, Option<i64>), value: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (origin, &value[..value.len().min(ALWAYS_KEPT_BYTES)]).hash(&mut hasher);
    hasher.finish()
}

/// One for a process, so that it reads each dead letter once.
pub struct EarlyRecords {
    known: Mutex<(HashMap<i32, i64>, FirstReadings)>,
    outage: Outage,
}

impl EarlyRecords {
    pub fn new() -> Arc<Self> {
        let outage = Outage::new("looking in the dead letters for records that came too early");
        Arc::new(Self { known: Mutex::default(), outage })
    }

    /// Blocks. A worker may lack the right to read the topic, so a failure is logged and stops nothing.
    pub fn refresh(&self, kafka: &Kafka) -> FirstReadings {
        self.outage.note(&self.read_on(kafka));
        lock(&self.known).1.clone()
    }

    pub fn read_on(&self, kafka: &Kafka) -> StoreResult<()> {
        let (positions, readings) = &mut *lock(&self.known);
        let note = |letter: StoredLetter<'_>| {
            let is_early = letter.error.is_some_and(|error| error.contains(Fields::TOO_FAR_AHEAD));
            if let Some(time) = letter.rejected_at.filter(|_| is_early && readings.0.len() < MAX_RECORDS) {
                let identity = identity((letter.topic.as_deref(), letter.partition, letter.offset), letter.value);
                let first = Arc::make_mut(&mut readings.0).entry(identity).or_insert(time);
                *first = time.min(*first);
            }
            StoreResult::Ok(())
        };
        read_letters(kafka, positions, note)
    }
}

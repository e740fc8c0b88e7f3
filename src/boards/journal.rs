//! Changes of sums and labels that are committed and not yet on the boards.
//!
//! A record's body is a run of sums and labels, each as a tag, a key and a value in postcard's encoding.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::entry::{damaged, put, take, take_array};
use super::merge::LineChange;
use super::{label, queue};
use crate::calendar::Unit;
use crate::pipeline::periods::Layout;
use crate::stores::StoreResult;

const SUM: u8 = 0;
const LABEL: u8 = 1;

/// A sum's key. Most are short enough to lie in the map itself, which saves a cache miss on each look-up.
pub type KeyBytes = SmallVec<[u8; 32]>;

/// What a sum is of: item, NUL, day, hour, generation, segments. So sums sort by item.
pub struct SumKey<'a> {
    pub item: &'a [u8],
    pub day: u16,
    pub hour: u8,
    pub generation: u16,
    pub segments: &'a [u8],
}

impl<'a> SumKey<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (item, mut rest) = bytes.split_at(bytes.iter().position(|byte| *byte == 0)?);
        let [_, day_high, day_low, hour, generation_high, generation_low] = take_array(&mut rest)?;
        Some(Self {
            item,
            day: u16::from_be_bytes([day_high, day_low]),
            hour,
            generation: u16::from_be_bytes([generation_high, generation_low]),
            segments: rest,
        })
    }
}

/// Makes the keys of sums.
struct KeyWriter {
    /// Without periods of an hour, the hours of a day share a sum.
    by_hour: bool,
    key: Vec<u8>,
}

impl KeyWriter {
    fn new(layout: &Layout) -> Self {
        Self { by_hour: layout.retention.days.contains_key(&Unit::Hour), key: Vec::new() }
    }

    #[inline]
    fn key_of(&mut self, change: LineChange<'_>) -> &[u8] {
        let [day_high, day_low] = change.worth.day.to_be_bytes();
        let [generation_high, generation_low] = change.generation.to_be_bytes();
        let hour = if self.by_hour { change.worth.hour } else { 0 };
        self.key.clear();
        self.key.extend_from_slice(change.item.as_bytes());
        self.key.extend_from_slice(&[0, day_high, day_low, hour, generation_high, generation_low]);
        self.key.extend_from_slice(change.worth.segments.as_bytes());
        &self.key
    }
}

/// Postcard writes a slice of bytes one by one, and reads this as one.
#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, &bytes.len());
    out.extend_from_slice(bytes);
}

#[inline]
fn put_sum(out: &mut Vec<u8>, key: &[u8], amount: i128) {
    out.push(SUM);
    put_bytes(out, key);
    put(out, &amount);
}

/// A record that is being written. Its changes are not netted.
pub struct JournalRecord {
    keys: KeyWriter,
    body: Vec<u8>,
}

impl JournalRecord {
    pub fn new(layout: &Layout) -> Self {
        Self { keys: KeyWriter::new(layout), body: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.body.len()
    }

    #[inline]
    pub fn add_line(&mut self, change: LineChange<'_>) {
        put_sum(&mut self.body, self.keys.key_of(change), change.worth.weight.into());
    }

    pub fn add_sum(&mut self, key: &[u8], amount: i128) {
        put_sum(&mut self.body, key, amount);
    }

    pub fn add_label(&mut self, item: &str, label: &[u8]) {
        self.body.push(LABEL);
        put(&mut self.body, item);
        put_bytes(&mut self.body, label);
    }

    /// Empty if the record has no change.
    pub fn bytes(&self) -> Vec<u8> {
        if self.body.is_empty() { Vec::new() } else { queue::record_of(&[&self.body]) }
    }
}

/// Net changes. A sum of 0 stays, since its period must begin even so.
pub struct NetChanges {
    keys: KeyWriter,
    pub sums: HashMap<KeyBytes, i128>,
    /// By item, as they are stored.
    pub labels: HashMap<String, Vec<u8>>,
    /// What the keys and the labels take.
    pub bytes: usize,
}

#[inline]
fn add_sum(sums: &mut HashMap<KeyBytes, i128>, key: &[u8], amount: i128) -> usize {
    if let Some(sum) = sums.get_mut(key) {
        *sum = sum.saturating_add(amount);
        return 0;
    }
    sums.insert(KeyBytes::from_slice(key), amount);
    key.len()
}

impl NetChanges {
    pub fn new(layout: &Layout) -> Self {
        Self { keys: KeyWriter::new(layout), sums: HashMap::default(), labels: HashMap::default(), bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.sums.len() + self.labels.len()
    }

    pub fn clear(&mut self) {
        self.sums.clear();
        self.labels.clear();
        self.bytes = 0;
    }

    #[inline]
    pub fn add_line(&mut self, change: LineChange<'_>) {
        self.bytes += add_sum(&mut self.sums, self.keys.key_of(change), change.worth.weight.into());
    }

    pub fn add_label(&mut self, item: &str, offered: &[u8]) {
        match self.labels.get_mut(item) {
            Some(known) if label::replaces(offered, known) => offered.clone_into(known),
            Some(_) => {}
            None => {
                self.bytes += item.len() + offered.len();
                self.labels.insert(item.into(), offered.into());
            }
        }
    }

    /// An empty record has no change.
    pub fn add_record(&mut self, record: &[u8]) -> StoreResult<()> {
        if record.is_empty() {
            return Ok(());
        }
        let mut body = queue::body_of(record)?;
        while let Some([tag]) = take_array(&mut body) {
            if tag == SUM {
                let (key, amount) = take(&mut body).ok_or_else(damaged)?;
                self.bytes += add_sum(&mut self.sums, key, amount);
            } else {
                let (item, label) = take(&mut body).ok_or_else(damaged)?;
                self.add_label(item, label);
            }
        }
        Ok(())
    }

    pub fn record(&self, layout: &Layout) -> Vec<u8> {
        let mut record = JournalRecord::new(layout);
        self.sums.iter().for_each(|(key, sum)| record.add_sum(key, *sum));
        self.labels.iter().for_each(|(item, label)| record.add_label(item, label));
        record.bytes()
    }
}

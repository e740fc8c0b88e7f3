//! Changes of sums and labels that are committed and not yet on the boards.
//!
//! A packet's body is a run of sums and labels, each as a tag, a key and a value in postcard's encoding.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::entry::{damaged, put, take, take_array};
use super::merge::LineChange;
use super::{label, queue};
use crate::calendar::Unit;
use crate::pipeline::periods::Layout;
use crate::stores::StoreResult;

const SUM_TAG: u8 = 0;
const LABEL_TAG: u8 = 1;

/// The bytes of a [`SumKey`]. Most keys are short enough to lie in the map itself, which saves a cache miss on each
/// look-up.
pub type KeyBytes = SmallVec<[u8; 32]>;

/// What a sum belongs to. It is stored as item, NUL, day, hour, generation and segments, so that sums sort by item.
#[derive(PartialEq)]
pub struct SumKey<'a> {
    pub item: &'a [u8],
    pub day: u16,
    pub hour: u8,
    pub generation: u16,
    pub segments: &'a [u8],
}

impl<'a> SumKey<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let item_length = bytes.iter().position(|byte| *byte == 0)?;
        let (item, mut rest) = bytes.split_at(item_length);
        let [_nul, day_high, day_low, hour, generation_high, generation_low] = take_array(&mut rest)?;
        Some(Self {
            item,
            day: u16::from_be_bytes([day_high, day_low]),
            hour,
            generation: u16::from_be_bytes([generation_high, generation_low]),
            segments: rest,
        })
    }

    /// Replaces the contents of `out` with this key.
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        let [day_high, day_low] = self.day.to_be_bytes();
        let [generation_high, generation_low] = self.generation.to_be_bytes();
        out.clear();
        out.extend_from_slice(self.item);
        out.extend_from_slice(&[0, day_high, day_low, self.hour, generation_high, generation_low]);
        out.extend_from_slice(self.segments);

        // An item that was read from damaged bytes can hold a NUL.
        debug_assert!(SumKey::parse(out).as_ref() == Some(self) || self.item.contains(&0), "a key reads back");
    }
}

/// Makes the keys of sums.
struct KeyWriter {
    /// Without periods of an hour, the hours of a day share a sum.
    has_hours: bool,
    buffer: Vec<u8>,
}

impl KeyWriter {
    fn new(layout: &Layout) -> Self {
        Self { has_hours: layout.retention.days.contains_key(&Unit::Hour), buffer: Vec::new() }
    }

    #[inline]
    fn key_of(&mut self, change: LineChange<'_>) -> &[u8] {
        let key = SumKey {
            item: change.item.as_bytes(),
            day: change.worth.day,
            hour: if self.has_hours { change.worth.hour } else { 0 },
            generation: change.generation,
            segments: change.worth.segments.as_bytes(),
        };
        key.write(&mut self.buffer);
        &self.buffer
    }
}

/// Appends a slice in postcard's encoding with one copy. Postcard itself would write the bytes one by one.
#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, &bytes.len());
    out.extend_from_slice(bytes);
}

#[inline]
fn put_sum(out: &mut Vec<u8>, key: &[u8], amount: i128) {
    out.push(SUM_TAG);
    put_bytes(out, key);
    put(out, &amount);
}

/// A packet that is being written. Its changes are not netted.
pub struct JournalPacket {
    keys: KeyWriter,
    body: Vec<u8>,
}

impl JournalPacket {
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
        self.body.push(LABEL_TAG);
        put(&mut self.body, item);
        put_bytes(&mut self.body, label);
    }

    /// The packet as it is stored; empty if the packet has no change.
    pub fn bytes(&self) -> Vec<u8> {
        if self.body.is_empty() {
            return Vec::new();
        }
        queue::packet_of(&[&self.body])
    }
}

/// Net changes. A sum of 0 is kept, because its period must still begin.
pub struct NetChanges {
    keys: KeyWriter,
    pub sums: HashMap<KeyBytes, i128>,
    /// Each item's label, as it is stored.
    pub labels: HashMap<String, Vec<u8>>,
    /// The size of the keys and the labels.
    pub bytes: usize,
}

/// Returns how many bytes of keys the map has gained.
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

    /// Adds the changes of a stored packet. An empty packet has no change.
    pub fn add_packet(&mut self, packet: &[u8]) -> StoreResult<()> {
        if packet.is_empty() {
            return Ok(());
        }

        let mut body = queue::body_of(packet)?;
        while let Some([tag]) = take_array(&mut body) {
            if tag == SUM_TAG {
                let (key, amount) = take(&mut body).ok_or_else(damaged)?;
                self.bytes += add_sum(&mut self.sums, key, amount);
            } else {
                let (item, label) = take(&mut body).ok_or_else(damaged)?;
                self.add_label(item, label);
            }
        }
        Ok(())
    }

    /// All changes as one stored packet; empty if there is no change.
    pub fn packet(&self, layout: &Layout) -> Vec<u8> {
        let mut packet = JournalPacket::new(layout);
        for (key, sum) in &self.sums {
            packet.add_sum(key, *sum);
        }
        for (item, label) in &self.labels {
            packet.add_label(item, label);
        }

        debug_assert!(packet.size() >= self.len(), "every change is recorded, even a sum of 0");
        packet.bytes()
    }
}

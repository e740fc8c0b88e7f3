//! Changes of sums, tallies and labels that are committed and not yet on the boards.
//!
//! A packet's body is a run of changes, each as a tag, a key and a value in postcard's encoding. A ranking that is a
//! plain sum has sums, and any other ranking has tallies.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::entry::{damaged, put, put_bytes, take, take_array};
use super::line_changes::{Direction, LineChange};
use super::scores::{Scorer, Tally};
use super::state::IdHash;
use super::{label, queue};
use crate::calendar::Unit;
use crate::pipeline::periods::Layout;
use crate::stores::StoreResult;

const SUM_TAG: u8 = 0;
const LABEL_TAG: u8 = 1;
const TALLY_TAG: u8 = 2;

/// What a mark counts for in the size of net changes.
const MARK_BYTES: usize = 24;

/// The bytes of a [`ChangeKey`]. Most keys are short enough to lie in the map itself, which saves a cache miss on each
/// look-up.
pub type KeyBytes = SmallVec<[u8; 32]>;

/// What a sum or a tally belongs to. It is stored as item, NUL, day, hour, generation and segments, so that changes
/// sort by item.
#[derive(PartialEq)]
pub struct ChangeKey<'a> {
    pub item: &'a [u8],
    pub day: u16,
    pub hour: u8,
    pub generation: u16,
    /// The boards that change, as their segments with a NUL between them. The overall board's segment is empty.
    pub segments: &'a [u8],
}

impl<'a> ChangeKey<'a> {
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

    /// The segments of the boards that change.
    pub fn boards(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.segments.split(|byte| *byte == 0)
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
        debug_assert!(ChangeKey::parse(out).as_ref() == Some(self) || self.item.contains(&0), "a key reads back");
    }
}

/// Makes the keys of changes.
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
    fn key_of(&mut self, change: &LineChange<'_>) -> &[u8] {
        let line = &change.line;
        let key = ChangeKey {
            item: line.item.as_bytes(),
            day: line.worth.day,
            hour: if self.has_hours { line.worth.hour } else { 0 },
            generation: change.generation,
            // A line's segments end in a NUL, and so with the overall board.
            segments: line.worth.segments.as_bytes(),
        };
        key.write(&mut self.buffer);
        &self.buffer
    }
}

#[inline]
fn put_sum(out: &mut Vec<u8>, key: &[u8], amount: i128) {
    out.push(SUM_TAG);
    put_bytes(out, key);
    put(out, &amount);
}

#[inline]
fn put_tally(out: &mut Vec<u8>, key: &[u8], tally: &Tally) {
    out.push(TALLY_TAG);
    put_bytes(out, key);
    tally.write(out);
}

#[inline]
fn sum_of(change: &LineChange<'_>) -> i128 {
    let weight = i128::from(change.line.worth.weight);
    if change.direction == Direction::Loss { -weight } else { weight }
}

#[inline]
fn directed(mut tally: Tally, direction: Direction) -> Tally {
    if direction == Direction::Loss {
        tally.negate();
    }
    tally
}

/// A packet that is being written. Its changes are not netted.
pub struct JournalPacket {
    keys: KeyWriter,
    pub scorer: Scorer,
    body: Vec<u8>,
}

impl JournalPacket {
    pub fn new(layout: &Layout) -> Self {
        Self { keys: KeyWriter::new(layout), scorer: Scorer::new(layout), body: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.body.len()
    }

    #[inline]
    pub fn add_line(&mut self, id: &IdHash, change: &LineChange<'_>) {
        let key = self.keys.key_of(change);
        if self.scorer.scoring.is_plain_sum() {
            put_sum(&mut self.body, key, sum_of(change));
        } else {
            let tally = directed(self.scorer.tally_of_line(id, &change.line), change.direction);
            put_tally(&mut self.body, key, &tally);
        }
    }

    pub fn add_tally(&mut self, key: &ChangeKey<'_>, tally: Tally, direction: Direction) {
        key.write(&mut self.keys.buffer);
        put_tally(&mut self.body, &self.keys.buffer, &directed(tally, direction));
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
    scorer: Scorer,
    pub sums: HashMap<KeyBytes, i128>,
    pub tallies: HashMap<KeyBytes, Tally>,
    /// Each item's label, as it is stored.
    pub labels: HashMap<String, Vec<u8>>,
    /// The size of the keys, the marks and the labels.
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

/// Returns how many bytes of keys and marks the map has gained.
#[inline]
fn add_tally(tallies: &mut HashMap<KeyBytes, Tally>, scorer: &Scorer, key: &[u8], change: Tally) -> usize {
    if let Some(tally) = tallies.get_mut(key) {
        let room_before = tally.marks.capacity();
        scorer.add(tally, &change);
        return tally.marks.capacity().saturating_sub(room_before) * MARK_BYTES;
    }
    let bytes = key.len() + change.marks.len() * MARK_BYTES;
    tallies.insert(KeyBytes::from_slice(key), change);
    bytes
}

impl NetChanges {
    pub fn new(layout: &Layout) -> Self {
        Self {
            keys: KeyWriter::new(layout),
            scorer: Scorer::new(layout),
            sums: HashMap::default(),
            tallies: HashMap::default(),
            labels: HashMap::default(),
            bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.sums.len() + self.tallies.len() + self.labels.len()
    }

    pub fn clear(&mut self) {
        self.sums.clear();
        self.tallies.clear();
        self.labels.clear();
        self.bytes = 0;
    }

    /// Adds a line that has no id.
    #[inline]
    pub fn add_line(&mut self, change: &LineChange<'_>) {
        debug_assert!(change.direction == Direction::Gain, "a line without an id never leaves");
        let key = self.keys.key_of(change);
        if self.scorer.scoring.is_plain_sum() {
            self.bytes += add_sum(&mut self.sums, key, sum_of(change));
        } else {
            let tally = self.scorer.tally_of_line(&IdHash::default(), &change.line);
            self.bytes += add_tally(&mut self.tallies, &self.scorer, key, tally);
        }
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
            match tag {
                SUM_TAG => {
                    let (key, amount) = take(&mut body).ok_or_else(damaged)?;
                    self.bytes += add_sum(&mut self.sums, key, amount);
                }
                TALLY_TAG => {
                    let key = take(&mut body).ok_or_else(damaged)?;
                    let tally = Tally::take(&mut body).ok_or_else(damaged)?;
                    self.bytes += add_tally(&mut self.tallies, &self.scorer, key, tally);
                }
                _ => {
                    let (item, label) = take(&mut body).ok_or_else(damaged)?;
                    self.add_label(item, label);
                }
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
        for (key, tally) in &self.tallies {
            put_tally(&mut packet.body, key, tally);
        }
        for (item, label) in &self.labels {
            packet.add_label(item, label);
        }

        debug_assert!(packet.size() >= self.len(), "every change is recorded, even a sum of 0");
        packet.bytes()
    }
}

//! What has been committed and is not yet on the boards.
//!
//! A record is 16 random bytes, a byte that is 1 if it is a slice of records that were netted already,
//! its sums and labels, and then the ledger entries that lost, which are to be taken out again.

use foldhash::HashMap;

use super::entry::{Cell, Entry, entries};
use crate::stores::{StoreError, StoreResult};

pub const TOKEN_BYTES: usize = 16;

/// What a sum is of: item, NUL, day, hour, generation, segments. So sums sort by item.
pub struct SumKey<'a> {
    pub item: &'a str,
    pub day: u16,
    pub hour: u8,
    pub generation: u16,
    pub segments: &'a str,
}

impl<'a> SumKey<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (item, [_, d1, d0, hour, g1, g0, segments @ ..]) = bytes.split_at(memchr::memchr(0, bytes)?) else {
            return None;
        };
        let (item, segments) = (std::str::from_utf8(item).ok()?, std::str::from_utf8(segments).ok()?);
        let (day, generation) = (u16::from_be_bytes([*d1, *d0]), u16::from_be_bytes([*g1, *g0]));
        Some(Self { item, day, hour: *hour, generation, segments })
    }
}

/// Bytes that postcard writes and reads as they are, and not one by one.
struct Raw<'a>(&'a [u8]);

impl serde::Serialize for Raw<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

pub type Sums<'a> = [(&'a [u8], i128)];
/// Items, each with its label as it is stored.
pub type Labels<'a> = [(&'a str, &'a [u8])];

pub fn encode(sums: &Sums<'_>, labels: &Labels<'_>, is_slice: bool) -> Vec<u8> {
    let head = [uuid::Uuid::new_v4().as_bytes().as_slice(), &[is_slice.into()]].concat();
    let sums: Vec<(Raw<'_>, i128)> = sums.iter().map(|(key, sum)| (Raw(key), *sum)).collect();
    let labels: Vec<(&str, Raw<'_>)> = labels.iter().map(|(item, label)| (*item, Raw(label))).collect();
    postcard::to_extend(&(sums, labels), head).unwrap_or_default()
}

pub fn is_slice(record: &[u8]) -> bool {
    record.get(TOKEN_BYTES) == Some(&1)
}

/// Net changes. A sum of 0 stays, since its period must begin even so.
#[derive(Default)]
pub struct Delta {
    pub sums: HashMap<Box<[u8]>, i128>,
    pub labels: HashMap<String, Vec<u8>>,
    /// Whether sums keep their hours apart.
    pub by_hour: bool,
    key: Vec<u8>,
}

impl Delta {
    pub fn new(by_hour: bool) -> Self {
        Self { by_hour, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.sums.len() + self.labels.len()
    }

    pub fn clear(&mut self) {
        self.sums.clear();
        self.labels.clear();
    }

    #[inline]
    pub fn add(&mut self, cell: Cell<'_>, generation: u16) {
        let ([d1, d0], [g1, g0]) = (cell.day.to_be_bytes(), generation.to_be_bytes());
        let mut key = std::mem::take(&mut self.key);
        key.clear();
        key.extend_from_slice(cell.item.as_bytes());
        key.extend_from_slice(&[0, d1, d0, if self.by_hour { cell.hour } else { 0 }, g1, g0]);
        key.extend_from_slice(cell.segments.as_bytes());
        self.add_sum(&key, cell.weight.into());
        self.key = key;
    }

    #[inline]
    fn add_sum(&mut self, key: &[u8], amount: i128) {
        match self.sums.get_mut(key) {
            Some(sum) => *sum = sum.saturating_add(amount),
            None => drop(self.sums.insert(key.into(), amount)),
        }
    }

    pub fn take_out(&mut self, entry: Entry<'_>) {
        if let Some(cell) = entry.cell() {
            self.add(Cell { weight: -cell.weight, ..cell }, entry.generation());
        }
    }

    /// A label starts with its time, so the bytewise greater is the one to keep.
    pub fn add_label(&mut self, item: &str, label: &[u8]) {
        match self.labels.get_mut(item) {
            Some(known) if known.as_slice() < label => label.clone_into(known),
            Some(_) => {}
            None => drop(self.labels.insert(item.into(), label.into())),
        }
    }

    pub fn add_record(&mut self, record: &[u8]) -> StoreResult<()> {
        type Body<'a> = (Vec<(&'a [u8], i128)>, Vec<(&'a str, &'a [u8])>);
        let ((sums, labels), losers): (Body<'_>, _) =
            postcard::take_from_bytes(record.get(TOKEN_BYTES + 1..).unwrap_or_default())
                .map_err(|_| StoreError::Transient("a ranking's journal is damaged; rebuild that ranking".into()))?;
        sums.into_iter().for_each(|(key, amount)| self.add_sum(key, amount));
        labels.into_iter().for_each(|(item, label)| self.add_label(item, label));
        entries(losers).for_each(|entry| self.take_out(entry));
        Ok(())
    }

    pub fn sums(&self) -> Vec<(&[u8], i128)> {
        self.sums.iter().map(|(key, sum)| (key.as_ref(), *sum)).collect()
    }

    pub fn labels(&self) -> Vec<(&str, &[u8])> {
        self.labels.iter().map(|(item, label)| (item.as_str(), label.as_slice())).collect()
    }

    pub fn record(&self) -> Vec<u8> {
        encode(&self.sums(), &self.labels(), false)
    }
}

/// The text of a label as it is stored: after its day and time.
pub fn label_text(stored: &[u8]) -> Option<String> {
    stored.get(7..).map(|text| String::from_utf8_lossy(text).into())
}

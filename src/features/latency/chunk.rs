//! What one commit adds to a list. Merging is done here and not in Lua, so adding any number of timings is one
//! push; now and then a list's chunks are replaced by their sum.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::histogram::Histogram;
use super::keys::OTHER;
use crate::calendar::Moment;
use crate::stores::{StoreError, StoreResult};

/// Five minutes. A day's slots are numbered from its start.
pub const SLOT: i64 = 300 * Moment::SECOND;
pub const SLOTS_PER_HOUR: u16 = 12;
/// A stored chunk starts with this many random bytes, by which a script can know it.
pub const ID_BYTES: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Chunk {
    /// Of routes or objectives, in order of first appearance.
    pub names: Vec<String>,
    pub cells: Vec<Cell>,
}

/// In a list that is not by name, or not by five minutes, that number is 0.
#[derive(Serialize, Deserialize)]
pub struct Cell {
    pub name: u32,
    pub slot: u16,
    pub histogram: Histogram,
}

pub fn with_id(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, uuid::Uuid::new_v4().as_bytes().to_vec()).unwrap_or_default()
}

pub fn after_id<'a, T: Deserialize<'a>>(stored: &'a [u8]) -> StoreResult<T> {
    postcard::from_bytes(stored.get(ID_BYTES..).unwrap_or_default()).map_err(|_| {
        StoreError::Transient(
            "a day's histograms are damaged; count again with `tallyd replay --rebuild --only latency`".into(),
        )
    })
}

impl Chunk {
    pub fn encode(mut self) -> Vec<u8> {
        self.cells.iter_mut().for_each(|cell| cell.histogram.pack());
        with_id(&self)
    }

    pub fn decode(stored: &[u8]) -> StoreResult<Self> {
        let mut chunk: Self = after_id(stored)?;
        chunk.cells.iter_mut().for_each(|cell| cell.histogram.unpack());
        Ok(chunk)
    }

    /// The first `max_names` names stay. That depends only on the list's order, so every reader and every
    /// compaction agrees on which they are.
    pub fn sum(chunks: impl Iterator<Item = StoreResult<Self>>, max_names: u32) -> StoreResult<Self> {
        let mut names = IndexSet::<String>::new();
        let mut cells = BTreeMap::<(u32, u16), Histogram>::new();
        for chunk in chunks {
            let chunk = chunk?;
            let mut places = Vec::new();
            for name in chunk.names {
                let has_room = names.len() - usize::from(names.contains(OTHER)) < max_names as usize;
                places.push(names.insert_full(if has_room || names.contains(&name) { name } else { OTHER.into() }).0);
            }
            for Cell { name, slot, histogram } in chunk.cells {
                let place = places.get(name as usize).copied().unwrap_or_default();
                cells.entry((place as u32, slot)).or_default().absorb(histogram);
            }
        }
        let cells = cells.into_iter().map(|((name, slot), histogram)| Cell { name, slot, histogram });
        Ok(Self { names: names.into_iter().collect(), cells: cells.collect() })
    }

    /// Of a sum: whether some have lost their names.
    pub fn is_truncated(&self) -> bool {
        self.names.iter().any(|name| name == OTHER)
    }
}

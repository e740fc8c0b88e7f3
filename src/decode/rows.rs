//! Decoded values. Each event is a row of slots, and all their text lies in one buffer, so that decoding
//! allocates nothing and its result can go to another thread.

use std::ops::Range;

use super::mapping::Kind;
use super::value::{Shape, Value};

/// A record's rows, or why it has none. A record that says nothing, as a tombstone, has an empty range.
pub type Decoded = Result<Range<usize>, String>;

#[derive(Clone, Copy, Default)]
pub struct Slot {
    shape: Option<Shape>,
    start: u32,
    end: u32,
}

pub struct RowInfo {
    first_slot: usize,
    /// It reports a deleted row of a table.
    pub deleted: bool,
    /// Its event type; `None` if that is ignored, or nobody asks.
    pub kind: Result<Option<Kind>, String>,
}

#[derive(Default)]
pub struct Rows {
    text: String,
    slots: Vec<Slot>,
    pub(super) info: Vec<RowInfo>,
}

impl Rows {
    pub fn clear(&mut self) {
        self.text.clear();
        self.slots.clear();
        self.info.clear();
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.text.len() + size_of_val(self.slots.as_slice())
    }

    /// Starts a row, which `set` then fills, and returns its number.
    pub(super) fn add(&mut self, width: usize) -> usize {
        self.info.push(RowInfo { first_slot: self.slots.len(), deleted: false, kind: Ok(None) });
        self.slots.resize(self.slots.len() + width, Slot::default());
        self.info.len() - 1
    }

    /// In the latest row. Blank text is absent.
    #[inline]
    pub(super) fn set(&mut self, slot: usize, shape: Shape, text: &str) {
        let Some(row) = self.info.last() else { return };
        let start = self.text.len() as u32;
        self.text.push_str(text);
        let shape = Value::new(shape, text).map(|_| shape);
        self.slots[row.first_slot + slot] = Slot { shape, start, end: self.text.len() as u32 };
    }

    /// The same, from a JSON value as it was written.
    #[inline]
    pub(super) fn set_json(&mut self, slot: usize, json: &str) {
        match json.as_bytes() {
            [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => {
                self.set(slot, Shape::Text, &json[1..json.len() - 1])
            }
            [b'"', ..] => match serde_json::from_str::<String>(json) {
                Ok(text) => self.set(slot, Shape::Text, &text),
                Err(_) => self.set(slot, Shape::Unreadable, "holds half of a UTF-16 surrogate pair"),
            },
            [b'n', ..] => self.set(slot, Shape::Text, ""),
            [b'-' | b'0'..=b'9', ..] => self.set(slot, Shape::Number, json),
            [b't' | b'f', ..] => self.set(slot, Shape::Boolean, json),
            [b'[', ..] => self.set(slot, Shape::List, json),
            _ => self.set(slot, Shape::Object, json),
        }
    }

    #[inline]
    pub(super) fn get(&self, row: usize, slot: usize) -> Option<Value<'_>> {
        let Slot { shape, start, end } = self.slots[self.info[row].first_slot + slot];
        Some(Value { shape: shape?, text: &self.text[start as usize..end as usize] })
    }

    /// The first of these slots that has a value.
    #[inline]
    pub(super) fn first(&self, row: usize, slots: &[usize]) -> Option<Value<'_>> {
        slots.iter().find_map(|slot| self.get(row, *slot))
    }
}

//! Decoded values. Each event is a row of slots, and all their text lies in one buffer, so that decoding
//! allocates nothing and its result can go to another thread.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::value::RawValue;

use super::mapping::Kind;
use super::value::{Shape, Value};
use crate::calendar::Moment;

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
    /// Its envelope says that it reports a deleted row of a table.
    pub deleted: bool,
    /// Its field `__deleted` says so.
    pub flagged: bool,
    /// Its event type; `None` if that is ignored, or nobody asks.
    pub kind: Result<Option<Kind>, String>,
}

impl RowInfo {
    pub fn is_delete(&self, heeds_flag: bool) -> bool {
        self.deleted || (self.flagged && heeds_flag)
    }
}

#[derive(Default)]
pub struct Rows {
    text: String,
    slots: Vec<Slot>,
    pub(super) info: Vec<RowInfo>,
    /// The first slot of the row that is being filled.
    filling: usize,
    /// The timestamp of the Kafka record, if these are one's rows.
    pub sent_at: Option<Moment>,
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
        self.filling = self.slots.len();
        self.info.push(RowInfo { first_slot: self.filling, deleted: false, flagged: false, kind: Ok(None) });
        self.slots.resize(self.slots.len() + width, Slot::default());
        self.info.len() - 1
    }

    /// Starts a row with the values of an earlier one.
    pub(super) fn add_copy(&mut self, of: usize, width: usize) {
        let (first_slot, deleted, row) = (self.info[of].first_slot, self.info[of].deleted, self.add(width));
        self.info[row].deleted = deleted;
        self.slots.copy_within(first_slot..first_slot + width, self.filling);
    }

    pub(super) fn go_to(&mut self, row: usize) {
        self.filling = self.info[row].first_slot;
    }

    /// Blank text is absent.
    #[inline]
    pub(super) fn set(&mut self, slot: usize, shape: Shape, text: &str) {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        let shape = Value::new(shape, text).map(|_| shape);
        self.slots[self.filling + slot] = Slot { shape, start, end: self.text.len() as u32 };
    }

    /// The same, from a JSON value as it was written.
    #[inline]
    pub(super) fn set_json(&mut self, slot: usize, json: &str) {
        match json.as_bytes() {
            [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => {
                self.set(slot, Shape::Text, &json[1..json.len() - 1])
            }
            [b'"', ..] => match serde_json::from_str::<String>(json) {
                Ok(text) => self.set_unwrapped(slot, Shape::Text, &text),
                Err(_) => self.set(slot, Shape::Unreadable, "holds half of a UTF-16 surrogate pair"),
            },
            [b'n', ..] => self.set(slot, Shape::Text, ""),
            [b'-' | b'0'..=b'9', ..] => self.set(slot, Shape::Number, json),
            [b't' | b'f', ..] => self.set(slot, Shape::Boolean, json),
            [b'[', ..] => self.set(slot, Shape::List, json),
            _ => self.set_unwrapped(slot, Shape::Object, json),
        }
    }

    /// MongoDB wraps ids, dates and numbers in objects, and in a record's key writes those as text.
    fn set_unwrapped(&mut self, slot: usize, shape: Shape, text: &str) {
        match mongo_value(text).map(|inner| mongo_value(inner).unwrap_or(inner)) {
            Some(inner) if !inner.starts_with('{') && !inner.contains('\\') => self.set_json(slot, inner),
            _ => self.set(slot, shape, text),
        }
    }

    #[inline]
    pub(super) fn get(&self, row: usize, slot: usize) -> Option<Value<'_>> {
        self.value_at(self.info[row].first_slot + slot)
    }

    /// In the row that is being filled.
    pub(super) fn filled(&self, slot: usize) -> Option<Value<'_>> {
        self.value_at(self.filling + slot)
    }

    #[inline]
    fn value_at(&self, at: usize) -> Option<Value<'_>> {
        let Slot { shape, start, end } = self.slots[at];
        Some(Value { shape: shape?, text: &self.text[start as usize..end as usize] })
    }

    /// The first of these slots that has a value.
    #[inline]
    pub(super) fn first(&self, row: usize, slots: &[usize]) -> Option<Value<'_>> {
        slots.iter().find_map(|slot| self.get(row, *slot))
    }
}

fn mongo_value(json: &str) -> Option<&str> {
    const WRAPPERS: [&str; 7] =
        ["$oid", "$uuid", "$date", "$numberLong", "$numberInt", "$numberDouble", "$numberDecimal"];
    json.strip_prefix('{')?.trim_start().strip_prefix("\"$")?;
    let mut members: BTreeMap<&str, &RawValue> = serde_json::from_str(json).ok()?;
    members.pop_first().filter(|(name, _)| WRAPPERS.contains(name) && members.is_empty()).map(|(_, value)| value.get())
}

//! Decoded values. Each event is a row of slots, and all their text lies in one buffer, so that decoding
//! allocates nothing and its result can go to another thread.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::value::RawValue;

use super::value::{Cause, Shape, UNAVAILABLE, Value};
use crate::calendar::Moment;

/// A record's rows, or why it has none. A record that says nothing has an empty range.
pub type Decoded = Result<Range<usize>, String>;

#[derive(Clone, Copy, Default)]
pub struct Slot {
    shape: Option<Shape>,
    start: u32,
    end: u32,
}

/// What a row stands for. Readers of typed events are given only events.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Content {
    #[default]
    Event,
    /// A record without a value.
    Tombstone,
    /// Debezium's report that a table was emptied.
    Truncation,
    /// A batch whose array is empty. The row has what lies beside the array.
    NoElements,
    /// The same, for a batch that lacks its array.
    MissingElements,
}

/// The lines that an event has in one array.
pub enum LineRows {
    Missing,
    /// With the cause.
    Unreadable(String),
    Rows(Range<usize>),
}

/// What one reader is given for a table's row.
#[derive(Clone, Copy)]
pub enum View {
    Row(usize),
    /// Nothing: the row is one of the lines of an earlier row's record.
    Continuation,
}

/// An event type, and which of the decoder's readers takes it, if any does.
#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    pub reader: Option<usize>,
}

pub struct RowInfo {
    first_slot: usize,
    /// Where its part of `Rows::lines` starts.
    first_lines: Option<u32>,
    /// Where its part of `Rows::views` starts.
    first_view: Option<u32>,
    pub content: Content,
    /// Its record is a batch of events.
    pub is_element: bool,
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
    pub(in crate::decode) info: Vec<RowInfo>,
    /// For an event, one for each array that readers take lines from.
    lines: Vec<LineRows>,
    /// For a row of a table whose rows are grouped, one for each reader.
    views: Vec<View>,
    /// Where in `text` the latest time was read, and what it was. A record's lines and readers mostly share a time.
    latest_time: Cell<Option<(usize, Moment)>>,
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
        self.lines.clear();
        self.views.clear();
        self.latest_time.set(None);
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.text.len() + size_of_val(self.slots.as_slice())
    }

    /// Starts a row, which `set` then fills, and returns its number.
    pub(in crate::decode) fn add(&mut self, width: usize) -> usize {
        self.filling = self.slots.len();
        self.info.push(RowInfo {
            first_slot: self.filling,
            first_lines: None,
            first_view: None,
            content: Content::Event,
            is_element: false,
            deleted: false,
            flagged: false,
            kind: Ok(None),
        });
        self.slots.resize(self.slots.len() + width, Slot::default());
        self.info.len() - 1
    }

    /// Starts a row with the values of an earlier one, and returns its number.
    pub(in crate::decode) fn add_copy(&mut self, of: usize, width: usize) -> usize {
        let row = self.add(width);
        let first_slot = self.info[of].first_slot;
        self.info[row].deleted = self.info[of].deleted;
        self.info[row].flagged = self.info[of].flagged;
        self.slots.copy_within(first_slot..first_slot + width, self.filling);
        row
    }

    /// The same, with the values of a row of `other`.
    pub(in crate::decode) fn import(&mut self, other: &Self, of: usize, width: usize) -> usize {
        let row = self.add(width);
        self.info[row].flagged = other.info[of].flagged;
        self.info[row].kind.clone_from(&other.info[of].kind);
        for slot in 0..width {
            if let Some(value) = other.get(of, slot) {
                self.set(slot, value.shape, value.text);
            }
        }
        row
    }

    pub(in crate::decode) fn remove_last(&mut self) {
        let first_slot = self.info.pop().map_or(0, |info| info.first_slot);
        self.slots.truncate(first_slot);
    }

    pub(in crate::decode) fn set_lines(&mut self, event: usize, lines: impl IntoIterator<Item = LineRows>) {
        self.info[event].first_lines = Some(self.lines.len() as u32);
        self.lines.extend(lines);
    }

    pub(in crate::decode) fn lines(&self, event: usize, line_set: usize) -> &LineRows {
        self.info[event].first_lines.map_or(&LineRows::Missing, |first| &self.lines[first as usize + line_set])
    }

    pub(in crate::decode) fn set_views(&mut self, event: usize, views: Vec<View>) {
        self.info[event].first_view = Some(self.views.len() as u32);
        self.views.extend(views);
    }

    #[inline]
    pub(in crate::decode) fn view(&self, event: usize, reader: usize) -> View {
        self.info[event].first_view.map_or(View::Row(event), |first| self.views[first as usize + reader])
    }

    /// Whether these rows are, to this reader, a further line of the record before them.
    pub fn continues_record(&self, events: &Range<usize>, reader: usize) -> bool {
        events.clone().any(|event| matches!(self.view(event, reader), View::Continuation))
    }

    /// `value` is one of these rows', and `read` gives its time.
    #[inline]
    pub(in crate::decode) fn time_of<E>(
        &self,
        value: Value<'_>,
        read: impl FnOnce() -> Result<Moment, E>,
    ) -> Result<Moment, E> {
        let start = value.text.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        if let Some((_, time)) = self.latest_time.get().filter(|(known, _)| *known == start) {
            return Ok(time);
        }
        read().inspect(|time| self.latest_time.set(Some((start, *time))))
    }

    pub(in crate::decode) fn unset(&mut self, slot: usize) {
        self.slots[self.filling + slot] = Slot::default();
    }

    /// Whether the slot has Debezium's placeholder for a column that an update left as it was.
    pub(in crate::decode) fn is_unchanged(&self, row: usize, slot: usize) -> bool {
        let Slot { start, end, .. } = self.slots[self.info[row].first_slot + slot];
        &self.text[start as usize..end as usize] == UNAVAILABLE
    }

    pub(in crate::decode) fn go_to(&mut self, row: usize) {
        self.filling = self.info[row].first_slot;
    }

    /// Blank text is absent.
    #[inline]
    pub(in crate::decode) fn set(&mut self, slot: usize, shape: Shape, text: &str) {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        let shape = Value::new(shape, text).map(|_| shape);
        self.slots[self.filling + slot] = Slot { shape, start, end: self.text.len() as u32 };
    }

    /// The same, from a JSON value as it was written.
    #[inline]
    pub(in crate::decode) fn set_json(&mut self, slot: usize, json: &str) {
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
    pub(in crate::decode) fn get(&self, row: usize, slot: usize) -> Option<Value<'_>> {
        self.value_at(self.info[row].first_slot + slot)
    }

    /// In the row that is being filled.
    pub(in crate::decode) fn filled(&self, slot: usize) -> Option<Value<'_>> {
        self.value_at(self.filling + slot)
    }

    #[inline]
    fn value_at(&self, at: usize) -> Option<Value<'_>> {
        let Slot { shape, start, end } = self.slots[at];
        Some(Value { shape: shape?, text: &self.text[start as usize..end as usize] })
    }

    /// The first of these slots that has a value.
    #[inline]
    pub(in crate::decode) fn first(&self, row: usize, slots: &[usize]) -> Option<Value<'_>> {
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

impl Value<'_> {
    /// Visits each element that has a value, or this value itself if it is no array.
    #[inline]
    pub fn for_each_element(self, mut visit: impl FnMut(Value<'_>) -> Result<(), Cause>) -> Result<(), Cause> {
        let elements = self.may_be_array().then(|| serde_json::from_str::<Vec<&RawValue>>(self.text).ok()).flatten();
        let Some(elements) = elements else { return visit(self) };
        let mut scratch = Rows::default();
        scratch.add(1);
        for element in elements {
            scratch.set_json(0, element.get());
            match scratch.filled(0) {
                Some(value) if value.shape == Shape::Unreadable => return Err(value.text.to_owned().into()),
                Some(value) => visit(value)?,
                None => {}
            }
        }
        Ok(())
    }
}

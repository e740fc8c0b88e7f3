//! Makes a row of each element of the arrays that readers take their lines from.

use std::fmt::{self, Formatter};

use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};

use super::Mapping;
use crate::decode::sources::paths::Paths;
use crate::decode::sources::source::Source;
use crate::decode::values::rows::{LineRows, Rows};
use crate::decode::values::value::Shape;

/// The limit for one record, however many events it has.
pub const MAX_LINES: usize = 5000;
/// How much space a record's lines may take in a store.
pub const MAX_LINE_BYTES: usize = 4 << 20;
pub const TOO_MANY_LINES: &str = "has more than 5,000 lines";

pub struct LineReader {
    /// The `line:` sources.
    paths: Paths,
    /// The slots whose value depends on the line.
    slots: Vec<usize>,
    width: usize,
}

impl LineReader {
    pub fn new(mapping: &Mapping) -> Self {
        let mut reader = Self { paths: Paths::default(), slots: Vec::new(), width: mapping.sources.len() };
        for (slot, source) in mapping.sources.iter().enumerate() {
            if let Source::Line(steps) = source {
                reader.paths.add(steps, slot);
            }
            if source.reads_line() {
                reader.slots.push(slot);
            }
        }
        reader
    }

    /// Appends a row for each element of the array that the event has in one of `slots`. `room` is how many lines the
    /// record may still have.
    pub fn read(&self, event: usize, slots: &[usize], room: usize, rows: &mut Rows) -> LineRows {
        let Some(array) = rows.first(event, slots) else { return LineRows::Missing };
        if array.shape == Shape::Unreadable {
            return LineRows::Unreadable(array.text.into());
        }
        let json = array.as_written().to_owned();

        let first = rows.info.len();
        let mut elements = Elements { reader: self, event, room, rows };
        let has_room = if json.starts_with('{') {
            // An object counts as a single line.
            self.paths.fill(&json, elements.start_line()).map(|()| room > 0)
        } else {
            elements.read_array(&json)
        };
        match has_room {
            Ok(true) => LineRows::Rows(first..rows.info.len()),
            Ok(false) => LineRows::Unreadable(TOO_MANY_LINES.into()),
            Err(_) => LineRows::Unreadable("is no array".into()),
        }
    }
}

/// Makes rows of the elements of one event's array.
struct Elements<'a> {
    reader: &'a LineReader,
    event: usize,
    room: usize,
    rows: &'a mut Rows,
}

impl Elements<'_> {
    /// Returns whether there was room for all elements.
    fn read_array(self, json: &str) -> serde_json::Result<bool> {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        let has_room = deserializer.deserialize_seq(self)?;
        deserializer.end()?;
        Ok(has_room)
    }

    /// Starts a row with the event's values.
    fn start_line(&mut self) -> &mut Rows {
        self.rows.add_copy(self.event, self.reader.width);
        // A table may have a column of the same name as a key in the array.
        for slot in &self.reader.slots {
            self.rows.unset(*slot);
        }
        self.rows
    }
}

impl<'de> Visitor<'de> for Elements<'_> {
    /// Whether there was room for all elements.
    type Value = bool;

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut elements: S) -> Result<bool, S::Error> {
        let paths = &self.reader.paths;
        // A row is started before its element is known to exist, so it takes one more round to see the end.
        for _ in 0..=self.room {
            if !paths.fill_next(&mut elements, self.start_line())? {
                self.rows.remove_last();
                return Ok(true);
            }
        }

        // The parser fails unless the rest of the array is read.
        while elements.next_element::<IgnoredAny>()?.is_some() {}
        Ok(false)
    }
}

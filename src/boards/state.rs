//! What an id counts for. Each record gives a state, and the ledger holds the merge of all the states of an id.

use chrono::{Days, NaiveDate};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::calendar::{Calendar, FIRST_DAY, Moment};
use crate::pipeline::Place;
use crate::sources::kafka::ErasedItems;

/// The hour of the lines that format 1 counted. Any known hour wins over this value.
pub const UNKNOWN_HOUR: u8 = u8::MAX;

/// Stands for an erased item in an id's state, so that the id's records still replace and repeat each other as before.
/// Such a line reaches no board. No real item is empty.
pub const ERASED_ITEM: &str = "";

/// What a line counts for beyond its item and its segments.
const LINE_OVERHEAD_BYTES: usize = 32;

/// What a line counts towards the limit on a record's or an id's bytes. A distinct value is stored with its item once
/// for each segment.
pub fn line_bytes(item: &str, segments: &str, has_value: bool) -> usize {
    let copies = if has_value { 1 + segments.matches('\0').count() } else { 1 };
    copies * (item.len() + LINE_OVERHEAD_BYTES) + segments.len()
}

/// A keyed hash of an id or of a distinct value. 96 bits: a billion hashes collide with a chance of one in 10^11.
pub type IdHash = [u8; 12];

/// Days since [`FIRST_DAY`]. The greatest number is a day in 2179.
pub fn day_number(day: NaiveDate) -> u16 {
    let number = (day - FIRST_DAY).num_days().clamp(0, u16::MAX.into()) as u16;
    debug_assert!(number == 0 || number == u16::MAX || day_of_number(number) == day, "a number names its day");
    number
}

pub fn day_of_number(number: u16) -> NaiveDate {
    FIRST_DAY + Days::new(number.into())
}

/// The moment of a line, whose time is stored as a day's number and the microseconds since that day's start.
pub fn moment_in_day(day: u16, micros: i64, calendar: &Calendar) -> Moment {
    Moment(calendar.start_of(day_of_number(day), 0).0 + micros)
}

/// How two states of equal precedence are settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TieRule {
    /// The states are united, and each item's lines come from one record.
    #[default]
    ByItem,
    /// One record counts whole.
    WholeRecord,
    /// One record counts, and records that differ are no conflict.
    OneLine,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StoredVersion {
    #[default]
    None,
    Number(i128),
    /// The version of a retraction that named none.
    Final,
}

/// A state of greater precedence replaces a state of less precedence. The fields are compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Precedence {
    /// The record's place where the log's order is the version, and otherwise [`Place::Unknown`].
    pub log: Place,
    pub version: StoredVersion,
    pub is_retraction: bool,
}

/// What a line adds, and where.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worth<'a> {
    pub day: u16,
    /// Microseconds since the start of the day, kept only where the time can decide.
    pub time: Option<i64>,
    pub hour: u8,
    pub weight: i64,
    pub segments: &'a str,
    /// The line's distinct value.
    pub value: Option<IdHash>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line<'a> {
    pub item: &'a str,
    /// `None`: a record has excluded this item.
    pub worth: Option<Worth<'a>>,
    /// The place of the line's record, kept only where the place can decide.
    pub place: Place,
    /// How many lines of its record came before this line, kept only where the score picks a line.
    pub position: u32,
}

/// A line whose item is not excluded.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CountedLine<'a> {
    pub item: &'a str,
    pub worth: Worth<'a>,
    pub place: Place,
    pub position: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdState<'a> {
    pub precedence: Precedence,
    pub tie_rule: TieRule,
    /// The place of the latest record that spoke for the whole id. No line is from an earlier place.
    pub floor: Option<Place>,
    /// Sorted, and so grouped by item.
    pub lines: SmallVec<[Line<'a>; 1]>,
    /// The lines count only in the periods that began in this generation of the layout or before.
    pub generation: u16,
    /// The id is forgotten once no period holds this day.
    pub last_day: u16,
    pub is_in_conflict: bool,
}

impl<'a> IdState<'a> {
    pub fn counted(&self) -> impl Iterator<Item = CountedLine<'a>> + '_ {
        self.lines.iter().filter_map(|line| {
            Some(CountedLine { item: line.item, worth: line.worth?, place: line.place, position: line.position })
        })
    }

    /// Leaves of each erased item's line only its time and its place. Returns whether there was such a line.
    #[inline]
    pub fn blank_erased_items(&mut self, erased: &ErasedItems) -> bool {
        if !self.lines.iter().any(|line| erased.contains(line.item)) {
            return false;
        }

        for line in self.lines.iter_mut().filter(|line| erased.contains(line.item)) {
            line.item = ERASED_ITEM;
            line.worth = line.worth.map(|worth| Worth { weight: 1, segments: "", value: None, ..worth });
        }
        self.lines.sort_unstable();
        true
    }

    pub fn counts_nothing(&self) -> bool {
        self.counted().next().is_none()
    }

    /// The day of the latest line that counts; 0 if no line counts.
    pub fn latest_day(&self) -> u16 {
        self.counted().map(|line| line.worth.day).max().unwrap_or(0)
    }

    /// Whether the lines are sorted, and a retraction has no line. Every state that a record gives is well formed, but
    /// a state that was read from damaged bytes may not be.
    pub fn is_well_formed(&self) -> bool {
        if self.precedence.is_retraction { self.lines.is_empty() } else { self.lines.is_sorted() }
    }
}

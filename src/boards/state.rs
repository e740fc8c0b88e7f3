//! What an id counts for. A record says a state, and the ledger holds the merge of all the states of an id.

use chrono::{Days, NaiveDate};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::calendar::{FIRST_DAY, Moment};
use crate::pipeline::Place;

/// The hour of what format 1 counted. Any known hour wins over it.
pub const UNKNOWN_HOUR: u8 = u8::MAX;

/// What a line counts towards the limit on a record's or an id's bytes.
pub fn line_bytes(item: &str, segments: &str) -> usize {
    item.len() + segments.len() + 32
}

/// Days since the first; the last is in 2179.
pub fn day_number(day: NaiveDate) -> u16 {
    (day - FIRST_DAY).num_days().clamp(0, u16::MAX.into()) as u16
}

pub fn day_of_number(number: u16) -> NaiveDate {
    FIRST_DAY + Days::new(number.into())
}

/// `time` is in microseconds since the start of a day.
pub fn hour_of(time: i64) -> u8 {
    (time / Moment::HOUR).clamp(0, 47) as u8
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

/// A state of greater precedence replaces a state of less. The fields are compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Precedence {
    /// The record's place where the log's order is the version, and otherwise [`Place::Unknown`].
    pub log: Place,
    pub version: StoredVersion,
    pub is_retraction: bool,
}

/// What a line adds, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worth<'a> {
    pub day: u16,
    /// Microseconds since the start of the day, kept only where the earliest time wins.
    pub time: Option<i64>,
    pub hour: u8,
    pub weight: i64,
    pub segments: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line<'a> {
    pub item: &'a str,
    /// `None`: a record has excluded this item.
    pub worth: Option<Worth<'a>>,
    /// The place of the line's record, kept only where the later record wins.
    pub place: Place,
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
    pub in_conflict: bool,
}

impl<'a> IdState<'a> {
    /// The lines that count, each as its item and worth.
    pub fn counted(&self) -> impl Iterator<Item = (&'a str, Worth<'a>)> + '_ {
        self.lines.iter().filter_map(|line| Some((line.item, line.worth?)))
    }

    /// The day of the latest line that counts; 0 if none does.
    pub fn latest_day(&self) -> u16 {
        self.counted().map(|(_, worth)| worth.day).max().unwrap_or(0)
    }
}

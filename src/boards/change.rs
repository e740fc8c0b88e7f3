//! What a feature tells the engine about a record.

use smallvec::SmallVec;

use super::TieRule;
use crate::calendar::Moment;
use crate::decode::{Fields, Id};

pub trait Rules: Send + Sync {
    /// How an id's records of equal version are settled; `None` if each record counts.
    fn tie_rule(&self) -> Option<TieRule>;

    /// Whether a record's place in the log can decide a figure or a label.
    fn uses_places(&self, _is_change_data: bool) -> bool {
        false
    }

    /// A digest of the settings that say where labels come from; `None` if the ranking has no labels.
    fn label_source(&self) -> Option<u32> {
        None
    }

    /// Returns `None` if the record is ignored, and an error if it is rejected.
    fn read<'a>(&self, record: Fields<'a>) -> Result<Option<Change<'a>>, String>;
}

pub struct Change<'a> {
    pub identity: Identity<'a>,
    pub version: Option<Version>,
    pub action: Action<'a>,
    pub labels: Vec<Label<'a>>,
}

pub enum Identity<'a> {
    /// The record counts whenever it comes. A repeat of a line with a distinct value changes nothing.
    None,
    /// Without a version, the earliest time wins.
    Id(Id<'a>),
    /// Without a version, the earliest day wins, and within a day the bytewise least item.
    IdByDay(Id<'a>),
}

#[derive(Clone, Copy)]
pub enum Version {
    Number(i128),
    /// The record's place in the log.
    Log,
}

pub enum Action<'a> {
    /// Holds at least one line.
    Count(SmallVec<[Contribution<'a>; 1]>),
    /// A retraction without a version is final. A retraction with a version wins a tie. If the record tells the time
    /// of the event that it retracts, the record expires with that time.
    Retract(Option<Moment>),
    /// At this version the item does not count. Without an item, no earlier line counts.
    Exclude(Option<Id<'a>>),
}

/// One line of a record.
pub struct Contribution<'a> {
    pub time: Moment,
    pub item: Id<'a>,
    /// In units of the last decimal.
    pub weight: i64,
    /// Each segment is written as `field:value`, followed by a NUL.
    pub segments: String,
    pub distinct: Option<Id<'a>>,
}

pub struct Label<'a> {
    pub time: Moment,
    pub item: Id<'a>,
    /// Empty text clears the item's label.
    pub text: &'a str,
}

//! The ranking engine, under both the accommodation ranking and those that users declare.
//!
//! A feature's [`Rules`] turn a record into a [`Change`]. Then:
//!
//! 1. The `writer` sums a batch as though every id in it were new.
//! 2. `commit.lua` merges the ids into the **ledger**, which holds each id's winning state. It appends the
//!    sums, and the states that lost, to the **journal**, and moves the checkpoints.
//! 3. `settle` nets the journal's first records and adds them to the **boards**, a sorted set for each period
//!    and segment, in the script that takes those records off the journal.
//!
//! So Lua needs no calendar, and a board costs one `ZINCRBY` for each item that changed in many batches.

mod engine;
mod entry;
mod explain;
mod format_1;
mod interval;
mod journal;
mod keys;
mod merge;
mod reader;
mod settle;
mod window;
mod writer;

use std::borrow::Cow;

pub use engine::Engine;
pub use explain::{Explainer, Explanation};
pub use interval::{Interval, Span, retention_for};
pub use reader::{Reader, Row, Slice};

use crate::calendar::Moment;
use crate::decode::{Fields, Id};

/// Scores are integers that a double holds exactly: their size stays below this.
pub const MAX_SCORE: i128 = 1 << 53;

pub trait Rules: Send + Sync {
    /// Whether its changes have an identity.
    fn has_ids(&self) -> bool;

    /// `None`: the record is ignored.
    fn read<'a>(&self, record: Fields<'a>) -> Result<Option<Change<'a>>, String>;
}

/// What a record says.
pub struct Change<'a> {
    pub identity: Identity<'a>,
    /// The greatest wins, and beats any state without one but a retraction.
    pub version: Option<i128>,
    pub state: State<'a>,
    pub label: Option<Label<'a>>,
}

pub enum Identity<'a> {
    /// Each record counts.
    None,
    /// Of the states without a version, that of the earliest time wins.
    Id(Id<'a>),
    /// The same, but within a day the bytewise least item wins.
    IdByDay(Id<'a>),
    /// This value counts once for an item and a day.
    Distinct(Id<'a>),
}

pub enum State<'a> {
    Counts(Contribution<'a>),
    /// Without a version it is final; with one it wins a tie. If the record tells the time of what it
    /// retracts, it expires with that.
    Retracted(Option<Moment>),
    /// This version does not count.
    Absent,
}

pub struct Contribution<'a> {
    pub time: Moment,
    pub item: Id<'a>,
    /// In units of the last decimal.
    pub weight: i64,
    /// Each as `field:value`, with a NUL after it.
    pub segments: Cow<'a, str>,
}

pub struct Label<'a> {
    pub time: Moment,
    pub item: Id<'a>,
    pub text: &'a str,
}

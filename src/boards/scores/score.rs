//! What a kind of score has to say.

use super::line::ScoredLine;
use super::tally::{MarkKey, Tally};
use crate::calendar::Period;

pub trait Score: Sync {
    /// The tally of one line.
    fn tally(&self, line: &ScoredLine) -> Tally;

    /// `tally` is netted, and counts at least one line. Returns `None` if the item is not listed.
    fn listing(&self, tally: &Tally) -> Option<Listing>;

    /// Makes a tally into the tally for a period or a window that begins with the period `first`.
    fn confine(&self, _tally: &mut Tally, _first: Period) {}
}

/// What puts an item in its place on a board.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// The score, in units of the last decimal.
    pub units: i128,
    /// The arrival of the line that gave the score. Empty where equal scores share a rank.
    pub arrival: MarkKey,
}

impl Listing {
    pub fn of(units: impl Into<i128>) -> Self {
        Self { units: units.into(), arrival: MarkKey::new() }
    }
}

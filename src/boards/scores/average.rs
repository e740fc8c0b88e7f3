//! The mean of the weights, rounded half away from zero. The tally keeps the exact sum and the count.

use super::line::ScoredLine;
use super::score::{Listing, Score};
use super::tally::Tally;

pub struct Average;

impl Score for Average {
    fn tally(&self, line: &ScoredLine) -> Tally {
        Tally::weighing(line.weight)
    }

    fn listing(&self, tally: &Tally) -> Option<Listing> {
        let count = i128::from(tally.count);
        let rounding = tally.sum % count * 2 / count;
        Some(Listing::of(tally.sum / count + rounding))
    }
}

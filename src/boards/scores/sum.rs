//! The sum of the weights. A sum needs a tally only for `min_count`.

use super::line::ScoredLine;
use super::score::{Listing, Score};
use super::tally::Tally;

pub struct Sum;

impl Score for Sum {
    fn tally(&self, line: &ScoredLine) -> Tally {
        Tally::weighing(line.weight)
    }

    fn listing(&self, tally: &Tally) -> Option<Listing> {
        if tally.sum == 0 { None } else { Some(Listing::of(tally.sum)) }
    }
}

//! The greatest weight, which is the least of the negated weights.

use super::line::ScoredLine;
use super::min::Min;
use super::score::{Listing, Score};
use super::tally::Tally;

pub struct Max;

impl Score for Max {
    fn tally(&self, line: &ScoredLine) -> Tally {
        Min.tally(&ScoredLine { weight: -line.weight, arrival: line.arrival.clone(), seen_before: None })
    }

    fn listing(&self, tally: &Tally) -> Option<Listing> {
        let least = Min.listing(tally)?;
        Some(Listing { units: -least.units, ..least })
    }
}
